import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import BLOB_LABELS, BLOBS
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_samples

from mixtura import InputError
from mixtura.metrics import silhouette, silhouette_widths


@given(st.integers(8, 120), st.integers(1, 11), st.integers(2, 7))
def test_widths_match_sklearn_from_rows_and_distances(n, p, k):
    rng = np.random.default_rng([n, p, k])
    X = rng.normal(size=(n, p))
    labels = 3 * np.r_[0, 1, rng.integers(k, size=n - 2)]
    expected = silhouette_samples(squareform(pdist(X)), labels, metric="precomputed")
    assert silhouette_widths(X, labels) == pytest.approx(expected)
    for distances in (pdist(X), squareform(pdist(X))):
        assert silhouette_widths(distances, labels, metric="precomputed") == pytest.approx(expected)


@pytest.mark.parametrize("X", [BLOBS, BLOBS + 1e9, (BLOBS + 1e4).astype("f4"), BLOBS * 1e-200, BLOBS * 1e200])
def test_result_is_invariant_to_units_and_offsets(X):
    assert silhouette(X, BLOB_LABELS) == pytest.approx(0.768004, abs=1e-5)


def test_singletons_and_equal_rows_have_width_zero():
    assert silhouette_widths([0, 1, 3], list("aab")) == pytest.approx([2 / 3, 1 / 2, 0])
    assert silhouette(np.ones((4, 2)), [0, 0, 1, 1]) == 0


def test_sampled_silhouette_includes_small_neighbour_cluster():
    X = np.random.default_rng(0).normal(size=(6003, 2)) + np.repeat([0, 100, 4], [3000, 3000, 3])[:, None]
    labels = np.repeat([0, 1, 2], [3000, 3000, 3])
    exact = silhouette(X, labels)
    assert silhouette(X, labels, sample_size=400, random_state=0) == pytest.approx(exact, abs=0.03)
    assert silhouette(X[:-3], labels[:-3]) > exact + 0.1
    assert silhouette(X, labels, sample_size=10_000) == exact


def test_silhouette_allocates_no_square_matrix():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    silhouette(BLOBS, BLOB_LABELS)
    tracemalloc.start()
    silhouette(X, X[:, 0] > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes


@pytest.mark.parametrize(
    ("X", "labels", "metric", "message"),
    [
        ([0, 1, 2], [0, 0, 0], "euclidean", "at least two clusters"),
        ([0, 1, 2], [0, 1], "euclidean", "3 rows, but there are 2 labels"),
        ([0, np.nan, 2], [0, 1, 1], "euclidean", "row 1, column 0"),
        ([0, 1, 2], [0, 1, 1], "cosine", "precomputed"),
        ([1, 2], [0, 1, 1], "precomputed", "condensed"),
        ([1, -2, 1], [0, 1, 1], "precomputed", "negative"),
        (np.ones((3, 3)), [0, 1, 1], "precomputed", "similarities"),
    ],
)
def test_invalid_input_raises_input_error(X, labels, metric, message):
    with pytest.raises(InputError, match=message):
        silhouette(X, labels, metric=metric)


def test_symmetric_pair_sums_match_full_matrix(monkeypatch):
    monkeypatch.setattr("mixtura.metrics.widths._FLOPS_PER_TASK", 1)
    monkeypatch.setattr("mixtura.metrics.widths._TASKS_PER_ROUND", 5)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(701, 3))
    labels = np.r_[3, rng.integers(3, size=700)]
    square = squareform(pdist(X))
    assert silhouette_widths(X, labels) == pytest.approx(
        silhouette_widths(square, labels, metric="precomputed")
    )
    with pytest.raises(InputError, match="a distance matrix, not rows"):
        silhouette(square, labels)
