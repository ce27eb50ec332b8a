import os
import time

import pandas as pd
import pytest

from mixtura.study import Study

GRID = {"n_components": 3, "n_features": [2, 3], "average_overlap": 0.05, "n_samples": 50}


def assert_results_equal(results, expected):
    first, second = (result.table.drop(columns=["seconds", "process"]) for result in (results, expected))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_parallel_results_equal_serial(tmp_path):
    parent_pid = os.getpid()
    marker_file = tmp_path / "worker-ran"

    def wait_for_worker(X, truth):
        if os.getpid() != parent_pid:
            marker_file.touch()
        elif not marker_file.exists():
            time.sleep(0.2)  # leaves work for the workers, however slowly they start
        return {"labels": truth, "process": os.getpid()}

    study = Study(GRID, ["kmeans", wait_for_worker], replicates=100)
    parallel = study.run(n_jobs=2)
    assert parallel.table["process"].nunique() > 1
    assert_results_equal(parallel, study.run(n_jobs=1))


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0", n_workers=2, threads_per_worker=1
    ) as cluster:
        yield cluster


def test_cluster_results_equal_serial_after_worker_crash(cluster, tmp_path):
    from distributed import Client

    parent_pid = os.getpid()
    marker_file = tmp_path / "worker-exited"

    def exit_worker_once(X, truth, seed):
        if seed % 10 == 0 and os.getpid() != parent_pid and not marker_file.exists():
            marker_file.touch()
            os._exit(1)
        return {"labels": truth, "process": os.getpid()}

    study = Study(GRID, ["kmeans", exit_worker_once], replicates=40)
    expected = study.run(n_jobs=1)
    by_address = study.run(tmp_path / "out", scheduler=cluster.scheduler_address)
    assert marker_file.exists()
    assert parent_pid not in set(by_address.table["process"])
    assert_results_equal(by_address, expected)
    with Client(cluster) as client:
        assert_results_equal(study.run(scheduler=client), expected)
        assert client.status == "running"


def test_cluster_import_error_names_module(cluster, tmp_path, monkeypatch):
    (tmp_path / "local_module.py").write_text("def method(X, truth):\n    return truth\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ChildProcessError, match=r"local_module.*must be able to import"):
        Study(GRID, ["local_module.method"], replicates=2).run(scheduler=cluster.scheduler_address)
