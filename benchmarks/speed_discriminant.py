"""Discriminant analysis against scikit-learn and mclust's `MclustDA`."""

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time, measure_warm_time, run_r
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

import mixtura as mx
from mixtura import datasets

PEERS = {
    "linear": {f"scikit-learn ({name})": LinearDiscriminantAnalysis(name) for name in ("svd", "lsqr")},
    "quadratic": {"scikit-learn": QuadraticDiscriminantAnalysis()},
}
if "solver" in QuadraticDiscriminantAnalysis().get_params():
    PEERS["quadratic"]["scikit-learn (eigen)"] = QuadraticDiscriminantAnalysis(solver="eigen")


def generate_classes(n, p, k):
    rng = np.random.default_rng(n + p + k)
    y = rng.integers(k, size=n)
    return rng.standard_normal((n, p)) + rng.normal(size=(k, p))[y] * 2 / p**0.5, y


def compare_with_scikit_learn(X, y, suffix=""):
    for model, peers in PEERS.items():
        estimator = mx.DiscriminantAnalysis(model)
        seconds = measure_warm_time(lambda estimator=estimator: estimator.fit(X, y).predict(X), 0.4)
        peer_seconds = {
            name: measure_best_time(lambda peer=peer: peer.fit(X, y).predict(X), 0.4)
            for name, peer in peers.items()
        }
        sizes = f"n={len(X):,}, p={X.shape[1]}, K={len(estimator.classes_)}"
        yield Timing(f"{model} discriminant, fit and predict, {sizes}{suffix}", seconds, peer_seconds)


def time_million_rows():
    for k in (2, 10):
        yield from compare_with_scikit_learn(*generate_classes(1_000_000, 20, k))


def time_shapes():
    for n, p, k in [(150, 4, 3), (50_000, 200, 5), (50_000, 16, 100)]:
        yield from compare_with_scikit_learn(*generate_classes(n, p, k))
    X, y = generate_classes(300_000, 20, 3)
    yield from compare_with_scikit_learn(
        pd.DataFrame(X), pd.Series(np.array(["a", "b", "c"])[y]), ", DataFrame and text"
    )


def compare_with_mclust(description, X, y, options, arguments):
    estimator = mx.DiscriminantAnalysis(**options, random_state=0)
    code = f"measure_best_time(function() MclustDA(X, y[, 1], {arguments}verbose = FALSE), 0.5)"
    peers = {"MclustDA": run_r("mclust", code, X=X, y=y[:, None])}
    return Timing(
        f"{description}, n={len(X):,}, p={X.shape[1]}",
        measure_warm_time(lambda: estimator.fit(X, y), 0.5),
        peers,
        3,
    )


def time_mixtures():
    tables = [(datasets.iris().iloc[:, :4].to_numpy(), np.repeat([0, 1, 2], 50))]
    for n, p in [(600, 2), (1500, 5), (2000, 10)]:
        X, components = mx.simulate(6, p, average_overlap=0.02, random_state=0).sample(n, random_state=0)
        tables.append((X, components % 3))
    for X, y in tables:
        yield compare_with_mclust(
            "a mixture per class, 1 to 5 components", X, y, {"n_components": "auto"}, ""
        )
    yield compare_with_mclust("one Gaussian per class, all models", X, y, {}, 'modelType = "EDDA", ')
