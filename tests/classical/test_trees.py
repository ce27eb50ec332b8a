import numpy as np
import pytest
from samples import BLOB_LABELS, BLOBS, LIKERT
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import mixtura as mx
from mixtura.classical.trees import compute_layout, suggest_n_clusters

EVEN = np.arange(6.0)[:, None]


def test_cut_follows_merge_order_at_inversion():
    tree = mx.linkage([[0, 0], [2, 0], [1, 1.8]], "centroid")
    assert tree[:, 2] == pytest.approx([2, 1.8])
    assert mx.cut(tree, 2).tolist() == [0, 0, 1]
    assert mx.cut(tree, height=1.9).tolist() == [0, 1, 2]
    assert mx.cut(tree, height=2).tolist() == [0, 0, 0]


@pytest.mark.parametrize("k", range(1, 7))
def test_tied_heights_give_exactly_k_clusters(k):
    assert np.unique(mx.cut(mx.linkage(EVEN, "single"), k)).tolist() == list(range(k))


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"n_clusters": 7},
        {"n_clusters": 2.5},
        {},
        {"height": np.nan},
        {"n_clusters": 2, "height": 1},
    ],
)
def test_cut_rejects_invalid_arguments(options):
    with pytest.raises(mx.InputError, match=r"n_clusters|height"):
        mx.cut(mx.linkage(EVEN, "single"), **options)


@pytest.mark.parametrize("method", ["average", "centroid", "median"])
def test_cuts_order_and_cophenetic_correlation_agree_with_scipy(method):
    tree = hierarchy.linkage(BLOBS, method)
    for height in np.quantile(tree[:, 2], [0.1, 0.5, 0.9, 0.99]):
        labels = mx.cut(tree, height=height)
        assert mx.metrics.adjusted_rand(labels, hierarchy.fcluster(tree, height, "distance")) == 1
        assert (np.diff(np.bincount(labels)) <= 0).all()
    np.testing.assert_array_equal(compute_layout(tree).leaves, hierarchy.leaves_list(tree))
    expected = hierarchy.cophenet(tree, pdist(BLOBS))[0]
    assert mx.cophenetic_correlation(tree, BLOBS) == pytest.approx(expected, rel=1e-12)
    assert mx.cophenetic_correlation(tree, pdist(BLOBS) * 1e200) == pytest.approx(expected, rel=1e-12)


def test_cophenetic_correlation_requires_variance_and_same_objects():
    assert np.isnan(mx.cophenetic_correlation(mx.linkage(EVEN, "single"), EVEN))
    with pytest.raises(mx.InputError, match="6 objects, but the data have 300"):
        mx.cophenetic_correlation(mx.linkage(EVEN), LIKERT)


def test_cut_handles_deep_tree_without_recursion():
    tree = mx.linkage(np.arange(1500.0)[:, None] ** 2, "single")
    assert mx.cut(tree, 3).tolist() == [0] * 1498 + [1, 2]


@pytest.mark.parametrize(
    "row", [[0, 2, 1, 2], [2, 4, 1, 3], [2, 2.5, 1, 3], [2, 3, -1, 3], [2, np.nan, 1, 3]]
)
def test_cut_rejects_invalid_linkage_matrix(row):
    with pytest.raises(mx.InputError, match="not a linkage matrix"):
        mx.cut([[0, 1, 1, 2], row], 2)


@pytest.mark.parametrize("method", ["ward", "complete", "average"])
def test_suggest_n_clusters_finds_three_blobs(method):
    tree = mx.linkage(BLOBS, method)
    assert suggest_n_clusters(tree) == 3
    np.testing.assert_array_equal(mx.cut(tree, 3), BLOB_LABELS)


def test_suggest_n_clusters_exceeds_twelve_only_at_a_decisive_ratio():
    rng = np.random.default_rng(0)
    centers = 20 * np.eye(25).repeat(12, axis=0)
    assert suggest_n_clusters(mx.linkage(centers + rng.normal(size=centers.shape), "ward")) == 25
    assert suggest_n_clusters(mx.linkage(rng.normal(size=centers.shape), "ward")) <= 12


def test_suggest_n_clusters_respects_candidates():
    tree = mx.linkage(BLOBS)
    assert suggest_n_clusters(tree, range(1, 500)[:12]) == 3
    assert suggest_n_clusters(tree, [5, 6]) in (5, 6)
    assert suggest_n_clusters(tree, [1]) == 1
    assert suggest_n_clusters(mx.linkage(np.ones((9, 2)))) == 1
    assert suggest_n_clusters(mx.linkage(np.repeat(EVEN[:4], 5, axis=0))) == 4
    with pytest.raises(mx.InputError, match="150 objects"):
        suggest_n_clusters(tree, [151])
