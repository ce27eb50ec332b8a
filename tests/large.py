"""A table of several blocks that is too long to be searched whole, and the fits to hold others against."""

from functools import cache

import numpy as np
import pandas as pd

import mixtura as mx

COLUMNS = list("abcdefghijkl")


@cache
def frame():
    rng = np.random.default_rng(5)
    centers = rng.normal(size=(3, len(COLUMNS)))
    labels = rng.choice(3, 45_000, p=[0.5, 0.3, 0.2])
    return pd.DataFrame(centers[labels] + rng.normal(size=(len(labels), len(COLUMNS))), columns=COLUMNS)


def weights():
    return np.random.default_rng(6).integers(0, 4, len(frame())).astype(float)


def mixture(**options):
    return mx.GaussianMixture((2, 3), ("EII", "VVI"), init="kmeans", random_state=0, **options)


def assert_same_mixture(result, expected):
    """Another process may run other machine code for a kernel, and so differ in the last digit."""
    np.testing.assert_array_equal(result.labels_, expected.labels_)
    np.testing.assert_allclose(result.means_, expected.means_, rtol=0, atol=1e-12)
    np.testing.assert_allclose(result.covariances_, expected.covariances_, rtol=0, atol=1e-12)
    pd.testing.assert_frame_equal(result.selection_, expected.selection_, rtol=1e-12)


def assert_same_centers(result, expected):
    """In memory, k-means updates its sums from the rows that moved, so only the rounding may differ."""
    np.testing.assert_array_equal(result.labels_, expected.labels_)
    np.testing.assert_allclose(result.cluster_centers_, expected.cluster_centers_, rtol=0, atol=1e-12)
    assert result.n_iter_ == expected.n_iter_
