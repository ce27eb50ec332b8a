"""K-means against scikit-learn and R's `kmeans`."""

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time, measure_warm_time, run_r
from sklearn import cluster

import mixtura as mx


def generate_blobs(n, p, k, separation=4):
    """K groups that overlap a little in any dimension, so that Lloyd's algorithm needs several iterations."""
    rng = np.random.default_rng(n + p + k)
    means = rng.normal(size=(k, p)) * separation * k ** (1 / p) / p**0.5
    rows = rng.standard_normal((n, p))
    rows += means[rng.integers(k, size=n)]
    return rows


def compare_with_scikit_learn(
    description, X, k, options, peer_options=None, target=2, peers=None, budget=0.4
):
    fit = mx.KMeans(k, **options).fit
    peer_fit = cluster.KMeans(k, **(peer_options or options)).fit
    seconds = measure_warm_time(lambda: fit(X), budget)
    peers = {"scikit-learn": measure_best_time(lambda: peer_fit(X), budget), **(peers or {})}
    return Timing(f"k-means, {description}, n={len(X):,}, p={X.shape[1]}, K={k}", seconds, peers, target)


def time_restarts():
    for n, p, k in [(1000, 2, 2), (1000, 10, 2), (900, 5, 5), (1200, 3, 12), (1000, 10, 10)]:
        X = generate_blobs(n, p, k)
        code = f"measure_best_time(function() suppressWarnings(kmeans(X, {k}, 300, nstart = 100)), 0.3)"
        options = {"init": "random", "n_init": 100, "random_state": 0}
        yield compare_with_scikit_learn(
            "100 starts", X, k, options, target=10, peers={"R": run_r("stats", code, X=X)}
        )


def compare_from_same_centers(description, X, k):
    options = {"init": np.asarray(X)[:k].copy(), "n_init": 1, "tol": 0}
    elkan = cluster.KMeans(k, algorithm="elkan", **options)
    peers = {"scikit-learn (Elkan)": measure_best_time(lambda: elkan.fit(X), 0.2)}
    return compare_with_scikit_learn(description, X, k, options, peers=peers)


def time_convergence():
    sizes = [(50_000, 2, 5), (50_000, 2, 100), (50_000, 50, 5), (50_000, 50, 100), (200_000, 10, 20)]
    for n, p, k in sizes:
        yield compare_from_same_centers("same centres", generate_blobs(n, p, k), k)
    yield compare_from_same_centers("overlapping groups", generate_blobs(80_000, 40, 60, separation=2.5), 60)
    yield compare_from_same_centers("no groups", np.random.default_rng(0).normal(size=(50_000, 50)), 100)
    yield compare_from_same_centers("float32", generate_blobs(200_000, 20, 30).astype("f4"), 30)
    yield compare_from_same_centers("DataFrame", pd.DataFrame(generate_blobs(200_000, 20, 30)), 30)


def time_million_rows():
    for p, k in [(2, 5), (10, 10), (50, 5)]:
        yield compare_from_same_centers("same centres", generate_blobs(1_000_000, p, k), k)


def time_largest():
    yield compare_from_same_centers("same centres", generate_blobs(1_000_000, 50, 100), 100)


def time_defaults():
    """The search against ten k-means++ starts, the nearest that scikit-learn has, and then `predict`."""
    for n, p, k in [(150, 4, 3), (5000, 2, 30), (20_000, 30, 50), (1_000_000, 10, 8)]:
        X = generate_blobs(n, p, k)
        yield compare_with_scikit_learn(
            "default search", X, k, {"random_state": 0}, {"n_init": 10, "random_state": 0}
        )
    estimator = mx.KMeans(k).fit(X[:5000])
    peer = cluster.KMeans(k).fit(X[:5000])
    peers = {"scikit-learn": measure_best_time(lambda: peer.predict(X), 0.3)}
    yield Timing(
        f"k-means, predict, n={n:,}, p={p}, K={k}",
        measure_warm_time(lambda: estimator.predict(X), 0.3),
        peers,
    )
