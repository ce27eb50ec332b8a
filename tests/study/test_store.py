import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.cluster import KMeans

from mixtura import InputError
from mixtura.study import Method, Study

GRID = {"n_components": 2, "n_features": [2, 3], "max_overlap": 0.1, "n_samples": 40}
STUDY = Study(GRID, ["kmeans"], replicates=3)
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")


def snapshot_directory(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.iterdir()}


def assert_results_equal(results, expected):
    pd.testing.assert_frame_equal(
        results.table.drop(columns="seconds"), expected.table.drop(columns="seconds"), check_exact=True
    )


def test_changing_replicates_reuses_stored_records(tmp_path):
    calls = []
    last = {}

    def count_calls(X, truth):
        calls.append(1)
        last["first"] = X[0, 0]
        return {"labels": truth, "first": X[0, 0]}

    study = Study(GRID, [count_calls], replicates=2)
    for replicates, total in ((2, 4), (5, 10), (1, 10), (5, 10)):
        results = replace(study, replicates=replicates).run(tmp_path, n_jobs=1)
        assert len(calls) == total
        assert len(pd.read_csv(tmp_path / "results.csv")) == 2 * replicates
    assert_results_equal(results, replace(study, replicates=5).run(n_jobs=1))


def test_truncated_journal_is_completed(tmp_path):
    expected = STUDY.run(tmp_path, n_jobs=1)
    journal = tmp_path / "replicates.jsonl"
    complete = journal.read_bytes()
    for length in (0, 1, 30, len(complete) // 2, len(complete) - 1):
        journal.write_bytes(complete[:length] + (b"\0\xff" if length == 30 else b""))
        assert_results_equal(STUDY.run(tmp_path, n_jobs=1), expected)
        repaired = journal.read_bytes()
        STUDY.run(tmp_path, n_jobs=1)
        assert journal.read_bytes() == repaired


def make_threshold_method(threshold):
    return lambda X: X[:, 0] > threshold


def define_module_method(limit=0, column=0):
    names = {"__name__": "mine", "LIMIT": limit}
    exec(
        f"def pick(X): return pick(X[:, {column}]) if X.ndim > 1 else X\ndef f(X): return pick(X) > LIMIT",
        names,
    )
    return {"methods": [names["f"]]}


def define_global_reader(setting):
    names = {"__name__": "mine", "SETTING": setting}
    exec("def f(X): return X[:, 0] > len(repr(SETTING))", names)
    return {"methods": [names["f"]]}


@pytest.mark.parametrize(
    ("before", "after", "changed_key"),
    [
        ({}, {"seed": 1}, "seed"),
        (define_module_method(), define_module_method(limit=1), "method f"),
        (define_module_method(), define_module_method(column=1), "method f"),
        (define_global_reader({"eps": 0.1}), define_global_reader({"eps": 0.2}), "method f"),
        (define_global_reader([1, 2]), define_global_reader([1, 3]), "method f"),
        (define_global_reader(KMeans(2)), define_global_reader(KMeans(3)), "method f"),
        ({}, {"grid": GRID | {"n_features": [2, 4]}}, "n_features"),
        ({}, {"methods": ["kmeans", "true-parameters"]}, "method true-parameters"),
        ({}, {"methods": [Method("kmeans", {"n_init": 2})]}, "method kmeans"),
        ({"methods": [KMeans(max_iter=1)]}, {"methods": [KMeans(max_iter=2)]}, "method KMeans"),
        ({"methods": [lambda X: X[:, 0] > 0]}, {"methods": [lambda X: X[:, 0] < 0]}, "method <lambda>"),
        (
            {"methods": [make_threshold_method(0.5)]},
            {"methods": [make_threshold_method(0.6)]},
            "method <lambda>",
        ),
    ],
)
def test_changed_design_raises_without_modifying_directory(tmp_path, before, after, changed_key):
    replace(STUDY, **before).run(tmp_path, n_jobs=1)
    snapshot = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match=f"differs in {changed_key}"):
        replace(STUDY, **after).run(tmp_path)
    assert snapshot_directory(tmp_path) == snapshot
    replace(STUDY, title="Renamed", grid=GRID | {"n_features": [3, 2]}, **before).run(tmp_path)
    assert snapshot_directory(tmp_path)["replicates.jsonl"] == snapshot["replicates.jsonl"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("results.csv", "mine", "would overwrite"),
        ("study.json", "[1", "damaged"),
        ("study.json", '{"format_version": 3}', "format version 3"),
    ],
)
def test_unrelated_directory_raises_without_modification(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    snapshot = snapshot_directory(tmp_path)
    with pytest.raises(InputError, match=message):
        STUDY.run(tmp_path)
    assert snapshot_directory(tmp_path) == snapshot


SCRIPT = """
import os, resource, sys, time
from mixtura.study import Study

def sleep_and_label(X, truth):
    time.sleep(float(os.environ["SLEEP_SECONDS"]))
    return {"labels": truth, "first": X[0, 0]}

grid = {"n_components": 2, "n_features": [2, 3], "max_overlap": 0.1, "n_samples": 40}
study = Study(grid, [sleep_and_label], replicates=100)
if __name__ == "__main__":
    if len(sys.argv) > 2:
        study.replicate(0, n_features=2).mixture.overlap()
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    study.run(sys.argv[1], n_jobs=2)
"""


@pytest.fixture
def script_study(monkeypatch):
    """The script's study, which runs here without sleeping."""
    monkeypatch.setenv("SLEEP_SECONDS", "0")
    names = {"__name__": "script"}
    exec(SCRIPT, names)
    return names["study"]


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_run_locks_directory_and_resumes_after_signal(tmp_path, script_study, name):
    journal = tmp_path / "replicates.jsonl"
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            "import signal; signal.signal(2, signal.default_int_handler)" + SCRIPT,
            tmp_path,
        ],
        env=os.environ | {"SLEEP_SECONDS": "0.5"},
        stderr=subprocess.PIPE,
    ) as process:
        while not journal.exists() and process.poll() is None:
            time.sleep(0.02)
        with pytest.raises(InputError, match="in use by another run"):
            script_study.run(tmp_path)
        process.send_signal(getattr(signal, name))
        process.communicate(timeout=60)  # the pipe closes only when the workers are gone too
    assert process.returncode == -getattr(signal, name)
    resumed = script_study.run(tmp_path, n_jobs=1)
    assert resumed.table["seconds"][0] >= 0.5  # it was kept, not run again
    assert_results_equal(resumed, script_study.run(n_jobs=1))


@posix_only
def test_run_resumes_after_full_disk(tmp_path, script_study):
    stopped = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path, "full"], capture_output=True, text=True)
    assert "Completed replicates are saved" in stopped.stderr
    assert (tmp_path / "replicates.jsonl").stat().st_size == 9000
    assert_results_equal(script_study.run(tmp_path, n_jobs=1), script_study.run(n_jobs=1))
