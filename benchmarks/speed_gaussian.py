"""Gaussian mixtures against scikit-learn, mclust and EMCluster."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time, measure_warm_time, run_r
from sklearn.mixture import GaussianMixture as PeerMixture

import mixtura as mx
from mixtura.distributions.covariance_models import MODELS

warnings.simplefilter("ignore")


def generate_sample(n, p, n_components, overlap=0.02):
    return mx.simulate(n_components, p, average_overlap=overlap, spherical=p > 50, random_state=n + p).sample(
        n, 0
    )


def measure_per_iteration(measure_fit, iteration_count):
    """The time of one more iteration, so that setup is excluded."""
    return (measure_fit(1 + iteration_count) - measure_fit(1)) / iteration_count


def compare_iteration(n, p, n_components, target, model="VVV", with_mclust=True):
    X, labels = generate_sample(n, p, n_components)
    means = np.array([X[labels == k].mean(0) for k in range(n_components)])
    iteration_count = int(np.clip(2e6 / (n * p), 3, 50))

    def measure_mixtura(max_iter):
        return measure_warm_time(
            partial(mx.GaussianMixture(model=model, init=labels, tol=0, max_iter=max_iter).fit, X), 0.3
        )

    def measure_scikit_learn(max_iter):
        options = {"init_params": "random_from_data", "means_init": means, "tol": 0, "max_iter": max_iter}
        return measure_best_time(partial(PeerMixture(n_components, **options).fit, X), 0.3)

    # mclust may stop before `itmax`, so its own count of iterations divides its time.
    code = f"""z <- unmap(labels[, 1])
        run <- function(m) me(X, "{model}", z, control = emControl(tol = c(0, 1.5e-8), itmax = c(m, 1e9)))
        iterations <- attr(run({iteration_count + 1}), "info")[[1]]
        total <- measure_best_time(function() run({iteration_count + 1}), 0.3)
        (total - measure_best_time(function() run(1), 0.3)) / (abs(iterations) - 1)"""
    peers = {"mclust": run_r("mclust", code, X=X, labels=labels)} if with_mclust else {}
    if model == "VVV":
        peers["scikit-learn"] = measure_per_iteration(measure_scikit_learn, iteration_count)
    description = f"One {model} iteration, n={n:,}, p={p}, K={n_components}"
    return Timing(description, measure_per_iteration(measure_mixtura, 10 * iteration_count), peers, target)


def time_iteration_small():
    for shape in [
        (1000, 2, 3),
        (1000, 5, 10),
        (1000, 10, 5),
        (10_000, 3, 4),
        (10_000, 10, 8),
        (100_000, 6, 5),
    ]:
        yield compare_iteration(*shape, target=20)


def time_iteration_large():
    for shape in [(1_000_000, 2, 4), (1_000_000, 10, 5)]:
        yield compare_iteration(*shape, target=20)


def time_iteration_wide():
    jobs = [(3000, 31, 4, 5), (50_000, 30, 6, 5), (5000, 97, 3, 3), (15_000, 90, 4, 4), (50_000, 100, 5, 3)]
    for *shape, target in jobs:
        yield compare_iteration(*shape, target=target, with_mclust=False)


def time_each_model():
    for model in MODELS[:-1]:
        yield compare_iteration(2500, 7, 6, target=2, model=model)


def compare_search(n, p, n_components, target):
    X, _ = generate_sample(n, p, n_components)
    seconds = measure_warm_time(partial(mx.GaussianMixture(random_state=0).fit, X))
    code = (
        "Mclust(X[1:100, ], G = 2, verbose = FALSE); measure_best_time(function() Mclust(X, verbose = FALSE))"
    )
    return Timing(
        f"The default search, n={n:,}, p={p}", seconds, {"Mclust": run_r("mclust", code, X=X)}, target
    )


def time_search_small():
    for shape in [(180, 2, 3, 2), (200, 5, 3, 2), (240, 9, 4, 2), (1000, 3, 4, 3), (1100, 8, 5, 3)]:
        yield compare_search(*shape)


def time_search_large():
    yield compare_search(10_000, 5, 4, 10)


def generate_cytometry(n_rows):
    """Four markers on integer channels, in overlapping skewed populations of very unequal sizes."""
    rng = np.random.default_rng(0)
    shares = [0.4, 0.25, 0.15, 0.1, 0.05, 0.03, 0.02]
    populations = []
    for size in rng.multinomial(n_rows, shares):
        noise = rng.normal(size=(size, 4)) @ (30 * np.eye(4) + rng.normal(0, 12, (4, 4)))
        skew = rng.exponential(size=(size, 2)) @ rng.normal(0, 35, (2, 4))
        populations.append(rng.uniform(100, 450, 4) + noise + skew)
    return np.abs(rng.permutation(np.vstack(populations))).round()


def time_search_skewed():
    X = generate_cytometry(9000)
    seconds = measure_warm_time(partial(mx.GaussianMixture(range(1, 10), random_state=0).fit, X))
    peer = run_r("mclust", "measure_best_time(function() Mclust(X, verbose = FALSE))", X=X)
    yield Timing("The search for K from 1 to 9, skewed groups, n=9,000, p=4", seconds, {"Mclust": peer}, 15)


def time_em_em():
    for p in (2, 5, 10):
        X, _ = generate_sample(1000, p, 10, overlap=0.05)

        def fit_five_seeds(X=X):
            for seed in range(5):
                mx.GaussianMixture(10, "VVV", init="emEM", random_state=seed).fit(X)

        code = "set.seed(1); measure_best_time(function() for (i in 1:5) em.EM(X, nclass = 10), 0)"
        peer = run_r("EMCluster", code, X=X)
        yield Timing(
            f"emEM, n=1,000, K=10, p={p}",
            measure_warm_time(fit_five_seeds) / 5,
            {"em.EM": peer and peer / 5},
            30,
        )


def time_input_types():
    """A whole fit with its search, against ten starts. scikit-learn takes weights only as repeated rows."""
    for n in (700, 70_000):
        X, _ = generate_sample(n, 6, 5)
        counts = np.random.default_rng(0).integers(1, 4, n)
        inputs = {"float64": X, "float32": X.astype("f4"), "DataFrame": pd.DataFrame(X), "weights": X}
        for input_type, rows in inputs.items():
            weights, peer_rows = (counts, X.repeat(counts, 0)) if input_type == "weights" else (None, rows)
            seconds = measure_warm_time(
                partial(mx.GaussianMixture(5, "VVV", random_state=0).fit, rows, None, weights), 0.3
            )
            peer = measure_best_time(partial(PeerMixture(5, n_init=10, random_state=0).fit, peer_rows), 0.3)
            yield Timing(f"VVV, K=5, n={n:,}, p=6, {input_type}", seconds, {"scikit-learn": peer})
