"""Distances, trees and scaling against SciPy, fastcluster, scikit-learn and R's cluster package."""

import numpy as np
from harness import Timing, measure_best_time, measure_warm_time, run_r

import mixtura as mx

VECTOR_LINKAGES = ("single", "ward", "centroid", "median")
MATRIX_LINKAGES = ("complete", "average", "weighted")


def generate_noise(n, p):
    """Rows without clusters, on which a search tree prunes least."""
    return np.random.default_rng(n + p).normal(size=(n, p))


def compare_linkages(n, p, methods=VECTOR_LINKAGES + MATRIX_LINKAGES):
    import fastcluster

    X = generate_noise(n, p)
    for method in methods:
        mx.linkage(X[:2500], method)
        peers = {"linkage": fastcluster.linkage} if n <= 20_000 else {}
        if method in VECTOR_LINKAGES:
            peers["linkage_vector"] = fastcluster.linkage_vector
        yield Timing(
            f"{method} linkage, n={n:,}, p={p}",
            measure_best_time(lambda method=method: mx.linkage(X, method), 0.3),
            {
                f"fastcluster {name}": measure_best_time(
                    lambda peer=peer, method=method: peer(X, method), 0.3
                )
                for name, peer in peers.items()
            },
            target=2 if n <= 20_000 else 10,
        )


def time_small_linkage():
    for p in (2, 10, 50):
        yield from compare_linkages(2_000, p)


def time_medium_linkage():
    for p in (2, 10, 50):
        yield from compare_linkages(20_000, p)


def time_large_linkage():
    for p in (2, 5):
        yield from compare_linkages(200_000, p, ("single", "ward"))


def time_distances():
    from scipy.spatial.distance import pdist

    cases = [("euclidean", 2), ("euclidean", 10), ("euclidean", 50), ("cityblock", 10), ("cosine", 10)]
    for metric, p in [*cases, ("jaccard", 50)]:
        X = generate_noise(10_000, p) > 0 if metric == "jaccard" else generate_noise(10_000, p)
        yield Timing(
            f"{metric} distances, n=10,000, p={p}",
            measure_warm_time(lambda X=X, metric=metric: mx.distances(X, metric), 0.2),
            {"SciPy pdist": measure_best_time(lambda X=X, metric=metric: pdist(X, metric), 0.2)},
        )


def time_divisive():
    X = generate_noise(2_000, 5)
    peer = run_r("cluster", "measure_best_time(function() diana(X, keep.diss = FALSE))", X=X)
    seconds = measure_warm_time(lambda: mx.linkage(X, "divisive"))
    yield Timing("divisive tree, n=2,000, p=5", seconds, {"R diana": peer}, target=10)


def time_scaling():
    from scipy.spatial.distance import squareform
    from sklearn.manifold import ClassicalMDS

    square = squareform(mx.distances(generate_noise(2_000, 10), "cityblock"))
    peer = measure_best_time(lambda: ClassicalMDS(metric="precomputed").fit_transform(square))
    yield Timing(
        "classical scaling, n=2,000", measure_warm_time(lambda: mx.mds(square)), {"scikit-learn": peer}
    )
