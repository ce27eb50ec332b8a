"""Factor mixtures against the factor analyses of R and scikit-learn, and against full covariances."""

import numpy as np
from harness import Timing, measure_best_time, measure_warm_time, run_r
from sklearn.decomposition import FactorAnalysis
from sklearn.mixture import GaussianMixture

import mixtura as mx


def generate_factor_rows(n, p, k, q):
    rng = np.random.default_rng(n + p + k + q)
    labels = rng.integers(k, size=n)
    rows = rng.normal(size=(n, p)) * rng.uniform(0.5, 1.2, p)
    for mask in (labels == component for component in range(k)):
        rows[mask] += rng.normal(size=p) + rng.normal(size=(mask.sum(), q)) @ rng.normal(size=(q, p))
    return rows, labels


def time_one_component():
    for n, p, q in [(300, 12, 2), (2000, 50, 5), (2000, 300, 5), (100_000, 30, 3)]:
        X = generate_factor_rows(n, p, 1, q)[0]
        estimator = mx.FactorMixture(1, q, random_state=0)
        peers = {
            "factanal": run_r(
                "stats",
                f"tryCatch(measure_best_time(function() factanal(X, {q}), 0.3), error = function(e) NA)",
                X=X,
            ),
            "scikit-learn": measure_best_time(lambda X=X, q=q: FactorAnalysis(q).fit(X), 0.3),
        }
        seconds = measure_warm_time(lambda X=X, estimator=estimator: estimator.fit(X), 0.3)
        yield Timing(f"factor analysis, n={n:,}, p={p}, q={q}", seconds, peers)


def time_iterations():
    """No peer has factor mixtures, so the baseline is the full covariance that their users would use."""
    for p in (50, 200, 400):
        X, labels = generate_factor_rows(5000, p, 3, 4)
        estimator = mx.FactorMixture(
            3, 4, loadings="varying", uniquenesses="varying", init=labels, tol=0, max_iter=20
        )
        peer = GaussianMixture(3, tol=0, max_iter=20, init_params="random")
        peers = {
            "scikit-learn (full covariances)": measure_best_time(lambda X=X, peer=peer: peer.fit(X), 0.3)
        }
        seconds = measure_warm_time(lambda X=X, estimator=estimator: estimator.fit(X), 0.3)
        yield Timing(f"factor mixture, 20 iterations, n=5,000, p={p}, K=3, q=4", seconds, peers)
