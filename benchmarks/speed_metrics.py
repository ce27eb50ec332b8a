"""The indices of agreement and the silhouette against scikit-learn."""

from functools import partial

import numpy as np
from harness import Timing, measure_best_time, measure_warm_time
from scipy.optimize import linear_sum_assignment
from sklearn import metrics as peer

from mixtura import metrics


def compare_with_scikit_learn(description, function, peer_function, *arguments, target=2):
    seconds = measure_warm_time(partial(function, *arguments), 0.2)
    return Timing(
        description,
        seconds,
        {"scikit-learn": measure_best_time(partial(peer_function, *arguments), 0.2)},
        target,
    )


def generate_partitions(n, k):
    rng = np.random.default_rng(0)
    truth = rng.integers(k, size=n)
    return truth, np.where(rng.random(n) < 0.3, rng.integers(k, size=n), truth)


def compute_matched_accuracy(a, b):
    counts = peer.cluster.contingency_matrix(a, b)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(a)


def time_agreement():
    rand = metrics.adjusted_rand, peer.adjusted_rand_score
    for n, k in [(1000, 10), (10_000_000, 10), (1_000_000, 5000)]:
        yield compare_with_scikit_learn(
            f"Adjusted Rand, n={n:,}, K={k}", *rand, *generate_partitions(n, k), target=5
        )
    a, b = generate_partitions(100_000, 10)
    yield compare_with_scikit_learn("Adjusted Rand, text, n=100,000", *rand, a.astype(str).astype(object), b)
    yield compare_with_scikit_learn("Adjusted Rand, lists, n=100,000", *rand, a.tolist(), b.tolist())
    description = "Misclassification, n=1,000, K=10"
    yield compare_with_scikit_learn(
        description, metrics.misclassification, compute_matched_accuracy, *generate_partitions(1000, 10)
    )


def time_silhouette():
    for n, p in [(1000, 5), (20_000, 2), (20_000, 50), (5000, 500)]:
        X = np.random.default_rng(0).normal(size=(n, p))
        labels = generate_partitions(n, 10)[0]
        description = f"Silhouette, n={n:,}, p={p}"
        yield compare_with_scikit_learn(description, metrics.silhouette, peer.silhouette_score, X, labels)
