"""A million rows and more: the default search against scikit-learn's loop, and files and clusters against memory."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time
from sklearn import cluster, mixture

import mixtura as mx


def generate_rows(n_rows=1_000_000):
    return mx.simulate(5, 10, average_overlap=0.02, random_state=11).sample(n_rows, random_state=12)[0]


def measure_call(function, clock):
    start_time = clock()
    return function(), clock() - start_time


def fit_default_search(X):
    return mx.GaussianMixture(random_state=0).fit(X)


def time_default_search(clock=time.perf_counter):
    X = generate_rows()
    fit_default_search(X[:21_000])
    fit, seconds = measure_call(lambda: fit_default_search(X), clock)
    loop = (mixture.GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 10))
    bic, peer_seconds = measure_call(lambda: min(loop), clock)
    description = f"default search, 1,000,000 × 10: BIC {fit.bic_:,.0f} against {bic:,.0f}"
    yield Timing(description, seconds, {"scikit-learn (K 1 to 9, full)": peer_seconds}, target=1)


def time_tenfold_rows(clock=time.perf_counter):
    X = generate_rows(10_000_000)
    for name, fit in {
        "default search": fit_default_search,
        "k-means": mx.KMeans(5, random_state=0).fit,
    }.items():
        fit(X[:21_000])
        small, large = (
            measure_call(lambda n=n, fit=fit: fit(X[:n]), clock)[1] for n in (len(X) // 10, len(X))
        )
        yield Timing(
            f"{name}, 10,000,000 × 10", large, {"ten times a tenth of the rows": 10 * small}, target=1
        )


def time_file_and_cluster():
    """No peer streams, so scikit-learn loads the file, or gathers the chunks, first."""
    import dask.array as da
    from distributed import Client, wait

    X = generate_rows()
    jobs = {
        "mixture": (mx.GaussianMixture(5, "VVV", random_state=0), mixture.GaussianMixture(5, random_state=0)),
        "k-means": (mx.KMeans(5, random_state=0), cluster.KMeans(5, n_init=10, random_state=0)),
    }

    def compare_source(location, source, load):
        for name, (estimator, peer) in jobs.items():
            estimator.fit(source)
            peers = {"scikit-learn": measure_best_time(lambda peer=peer: peer.fit(load()), 0)}
            seconds = measure_best_time(lambda estimator=estimator: estimator.fit(source), 0)
            yield Timing(f"{name}, K=5, 1,000,000 × 10 {location}", seconds, peers)

    with tempfile.TemporaryDirectory() as directory:
        pd.DataFrame(X).rename(columns=str).to_parquet(file := Path(directory, "rows.parquet"))
        yield from compare_source("in a Parquet file", file, lambda: np.asarray(pd.read_parquet(file)))
    loopback_options = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(threads_per_worker=1, dashboard_address=None, **loopback_options):
        wait(chunks := da.from_array(X, (250_000, -1)).persist())
        yield from compare_source("on a local cluster", chunks, chunks.compute)
