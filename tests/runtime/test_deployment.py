"""The same results wherever the package runs."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from samples import BLOBS

import mixtura as mx


def summarize_fit(X=BLOBS, n_jobs=None):
    fit = mx.GaussianMixture(range(1, 5), random_state=0, n_jobs=n_jobs).fit(X)
    return fit.selection_.bic.fillna(0).tolist(), fit.means_.tolist(), fit.labels_.tolist()


@pytest.mark.parametrize("n", [300, 5000, 45_000])
def test_fit_is_independent_of_thread_count(n):
    X, _ = mx.simulate(3, 2, average_overlap=0.1, random_state=0).sample(n, 0)
    assert summarize_fit(X, 1) == summarize_fit(X, 2) == summarize_fit(X, 5)


def test_fit_is_independent_of_layout_and_dtype():
    whole = np.round(BLOBS * 1000)
    read_only = whole.copy()
    read_only.flags.writeable = False
    strided = np.repeat(whole, 2, axis=1)[:, ::2]
    for X in (
        read_only,
        np.asfortranarray(whole),
        strided,
        whole.astype(int),
        whole.astype("f4"),
        whole.tolist(),
    ):
        assert summarize_fit(X) == summarize_fit(whole)


def test_concurrent_fits_match():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(summarize_fit, [BLOBS] * 4)) == [summarize_fit()] * 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_runs_in_forked_child():
    expected = summarize_fit(n_jobs=2)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(summarize_fit(n_jobs=2)), daemon=True).start()
    assert results.get(timeout=120) == expected


def test_fit_runs_in_joblib_and_dask_workers():
    estimator = mx.GaussianMixture(3, "VVV", random_state=0)
    expected = estimator.fit(BLOBS).log_likelihood_
    (by_joblib,) = joblib.Parallel(2)([joblib.delayed(estimator.fit)(BLOBS)])
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        by_dask = client.submit(estimator.fit, BLOBS).result()
    assert by_joblib.log_likelihood_ == by_dask.log_likelihood_ == expected


def compute_overlap_with_cache(directory, **variables):
    code = "import mixtura; print(mixtura.Mixture([0.5, 0.5], [0, 2], [1, 2]).overlap().average)"
    environment = {**os.environ, "MIXTURA_CACHE_DIR": str(directory), **variables}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def test_kernel_compiles_without_writable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    expected = mx.Mixture([0.5, 0.5], [0, 2], [1, 2]).overlap().average
    assert compute_overlap_with_cache(tmp_path / "file" / "cache") == expected


def test_cpu_types_use_separate_cache_files(tmp_path):
    native = compute_overlap_with_cache(tmp_path)
    native_count = len(list(tmp_path.iterdir()))
    assert compute_overlap_with_cache(tmp_path, NUMBA_CPU_NAME="generic") == pytest.approx(native)
    assert len(list(tmp_path.iterdir())) == 2 * native_count


def test_kernel_recompiles_after_cache_corruption(tmp_path):
    expected = compute_overlap_with_cache(tmp_path)
    files = list(tmp_path.iterdir())
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:40])
    assert compute_overlap_with_cache(tmp_path) == expected
    assert all(path.stat().st_size > 40 for path in files)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_interrupts_fit():
    code = """
import signal, threading, numpy as np, mixtura as mx
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(5000, 4))
options = {"model": ["EEE", "EII"], "init": np.arange(5000) % 3, "tol": 0, "n_jobs": 2}
mx.GaussianMixture(max_iter=1, **options).fit(X)
threading.Timer(0.3, lambda: print(flush=True)).start()
mx.GaussianMixture(max_iter=10**12, **options).fit(X)
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=120)[1]
        finally:
            child.kill()
