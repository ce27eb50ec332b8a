import tracemalloc

import naive_trees
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import BLOBS, LIKERT
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import mixtura as mx
from mixtura.classical import condensed
from mixtura.classical.linkage import MAX_OBJECTS
from mixtura.classical.trees import structure_coefficient
from mixtura.runtime.threads import limit_threads

WITHOUT_MATRIX = ["single", "ward", "centroid", "median"]
IN_SCIPY = [*WITHOUT_MATRIX, "complete", "average", "weighted"]
EVERY = [*IN_SCIPY, "ward.D", "divisive"]
FIVE_OBJECTS = [9, 3, 6, 11, 7, 5, 10, 9, 2, 8]


@pytest.fixture(autouse=True)
def force_search_tree(monkeypatch):
    monkeypatch.setattr("mixtura.classical.linkage._ROWS_PER_COLUMN", 0)
    monkeypatch.setattr("mixtura.classical.linkage._MIN_SEARCH_TREE_ROWS", 0)


def assert_same_tree(ours, theirs):
    np.testing.assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])
    np.testing.assert_allclose(ours[:, 2], theirs[:, 2], rtol=1e-8)


def test_linkage_matches_lecture_example():
    assert mx.linkage(FIVE_OBJECTS, "single")[:, 2].tolist() == [2, 3, 5, 6]
    assert mx.linkage(FIVE_OBJECTS, "complete")[:, 2].tolist() == [2, 5, 9, 11]


def test_ward_matches_lecture_example(iris):
    tree = mx.linkage(iris, "ward.D")
    assert tree[-1, 2] == pytest.approx(199.6205, abs=5e-5)
    assert np.bincount(mx.cut(tree, 3)).tolist() == [64, 50, 36]


def test_divisive_matches_lecture_example(iris):
    tree = mx.linkage(iris, "divisive")
    assert structure_coefficient(tree) == pytest.approx(0.953798, abs=5e-7)
    assert np.bincount(mx.cut(tree, 3)).tolist() == [60, 53, 37]


def test_ward_d_and_ward_d2_follow_their_definitions():
    points = [[0], [1], [3]]
    assert mx.linkage(points, "ward")[:, 2] == pytest.approx([1, 2.886751])
    assert mx.linkage(points, "ward.D2")[:, 2] == pytest.approx([1, 2.886751])
    assert mx.linkage(points, "ward.D")[:, 2] == pytest.approx([1, 3])


@pytest.mark.parametrize("method", IN_SCIPY)
@pytest.mark.parametrize(("n", "p"), [(2, 1), (33, 3), (257, 1), (2100, 2), (600, 7), (700, 41)])
def test_linkage_matches_scipy_without_ties(method, n, p):
    X = np.random.default_rng(n).normal(size=(n, p))
    expected = hierarchy.linkage(X, method)
    assert_same_tree(mx.linkage(X, method), expected)
    assert_same_tree(mx.linkage(pdist(X), method), expected)


@pytest.mark.parametrize("method", WITHOUT_MATRIX)
def test_wide_table_uses_distance_matrix(method, monkeypatch):
    monkeypatch.undo()
    X = np.random.default_rng(6).normal(size=(60, 500))
    assert_same_tree(mx.linkage(X, method), hierarchy.linkage(X, method))


def test_equidistant_rows_merge_at_one_height():
    tree = mx.linkage(np.eye(150), "ward")
    assert hierarchy.is_valid_linkage(tree)
    np.testing.assert_allclose(tree[:, 2], 2**0.5)


@pytest.mark.parametrize("method", WITHOUT_MATRIX)
@pytest.mark.parametrize("spread", [1e2, 1e4, 1e6])
def test_float32_sketch_never_prunes_nearest_neighbour(method, spread):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, 12)) + spread * rng.normal(size=(3, 12))[rng.integers(3, size=500)]
    assert_same_tree(mx.linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", [*IN_SCIPY, "ward.D"])
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=10))
def test_each_merge_joins_a_nearest_pair_also_with_ties(method, rows):
    naive_trees.replay(mx.linkage(rows, method), pdist(rows), method)
    naive_trees.replay(mx.linkage(pdist(rows), method), pdist(rows), method)


@pytest.mark.parametrize("method", ["single", "complete", "weighted"])
@given(st.lists(st.integers(1, 3), min_size=36, max_size=36))
def test_ties_break_by_object_index(method, given_distances):
    naive_trees.replay(
        mx.linkage(given_distances, method), np.array(given_distances), method, first_of_ties=True
    )


def test_row_ties_break_by_sorted_order():
    grid = np.indices((20, 20)).reshape(2, -1).T
    np.testing.assert_array_equal(mx.linkage(grid, "ward")[:200, :2].ravel(), np.arange(400))
    corner = np.indices((4, 5)).reshape(2, -1).T
    naive_trees.replay(mx.linkage(corner, "median"), pdist(corner), "median", first_of_ties=True)
    # Single linkage goes by pairs of rows: (0, 1), (0, 5), (1, 2), (1, 6), (2, 3).
    assert mx.linkage(corner, "single")[1:5, 0].tolist() == [5, 2, 6, 3]


@given(st.integers(2, 30), st.integers(0, 1000))
def test_divisive_matches_naive_implementation(n, seed):
    given_distances = pdist(np.random.default_rng(seed).standard_cauchy((n, 2)))
    tree = mx.linkage(given_distances, "divisive")[::-1]
    splits, diameters = zip(*naive_trees.divide(given_distances), strict=True)
    assert naive_trees.as_sets(tree[::-1])[::-1] == list(splits)
    assert tree[:, 2].tolist() == list(diameters)


@pytest.mark.parametrize("method", EVERY)
def test_tied_rows_give_one_tree_in_any_order_unit_and_offset(method):
    tree = mx.linkage(LIKERT, method)
    order = np.random.default_rng(0).permutation(len(LIKERT))
    np.testing.assert_array_equal(mx.linkage(LIKERT[order], method)[:, 2:], tree[:, 2:])
    assert mx.metrics.adjusted_rand(mx.cut(mx.linkage(LIKERT[order], method), 4), mx.cut(tree, 4)[order]) == 1
    assert_same_tree(mx.linkage(LIKERT * 0.1 + [0.7, 1000, -3, 0], method), tree * [1, 1, 0.1, 1])


@pytest.mark.parametrize("method", EVERY)
def test_tree_is_invariant_to_units_offsets_and_outlier(method):
    tree = mx.linkage(BLOBS, method)
    for unit in (1e-200, 1e-8, 1e200):
        assert_same_tree(mx.linkage(BLOBS * unit, method), tree * [1, 1, unit, 1])
        assert_same_tree(mx.linkage(pdist(BLOBS) * unit, method), tree * [1, 1, unit, 1])
    np.testing.assert_array_equal(mx.cut(mx.linkage(BLOBS + 1e9, method), 3), mx.cut(tree, 3))
    with_outlier = mx.linkage(np.r_[BLOBS, [[-1e18, 1e18]]], method)
    np.testing.assert_allclose(with_outlier[:-1, 2], tree[:, 2])


@pytest.mark.parametrize("method", EVERY)
def test_linkage_handles_deep_trees(method):
    tree = mx.linkage(np.r_[np.zeros(1500), 1.0][:, None], method)
    assert hierarchy.is_valid_linkage(tree)
    assert mx.cut(tree, 2).tolist() == [0] * 1500 + [1]
    assert not mx.linkage(np.ones((5, 2)), method)[:, 2].any()


@pytest.mark.parametrize("method", ["single", "ward"])
def test_linkage_handles_neighbour_chain(method):
    chain = np.arange(1500.0)[:, None] ** 2.01
    assert_same_tree(mx.linkage(chain, method), hierarchy.linkage(chain, method))


@pytest.mark.parametrize("method", EVERY)
def test_result_is_independent_of_thread_count(method):
    X = np.random.default_rng(2).integers(6, size=(1500, 9))
    with limit_threads(1):
        alone = mx.linkage(X, method)
    with limit_threads(4):
        np.testing.assert_array_equal(mx.linkage(X, method), alone)


@pytest.mark.parametrize("method", WITHOUT_MATRIX)
def test_memory_is_linear(method):
    X = np.random.default_rng(3).normal(size=(10_000, 3))
    mx.linkage(X[:500], method)
    tracemalloc.start()
    mx.linkage(X, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(X)


def test_linkage_does_not_modify_input():
    given_distances = pdist(BLOBS)
    given_distances.flags.writeable = False
    for method in EVERY:
        tree = mx.linkage(given_distances, method)
        assert_same_tree(mx.linkage(np.asfortranarray(BLOBS), method), tree)
        assert_same_tree(mx.linkage(squareform(given_distances), method, "precomputed"), tree)


def test_linkage_supports_other_metrics_and_variables():
    X = np.random.default_rng(4).normal(size=(40, 6))
    for metric in ("cityblock", "correlation", "mahalanobis", "sqeuclidean"):
        assert_same_tree(mx.linkage(X, "single", metric), hierarchy.linkage(X, "single", metric))
    assert_same_tree(mx.linkage(X, "average", variables=True), hierarchy.linkage(X.T, "average"))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (squareform(FIVE_OBJECTS), {}, "a distance matrix, not rows"),
        (BLOBS, {"method": "wart"}, "method must be one of"),
        (BLOBS, {"metric": "precomputed"}, "square matrix or a condensed"),
        (BLOBS[:1], {}, "at least 2 objects"),
        ([], {}, "at least 2 objects"),
        ([1, 2, 3, 4], {}, "one column"),
        ([1, 2, 3], {"metric": "cosine"}, "read as given distances"),
        ([1, 1, 1, 1, -1, 1], {}, "objects 1 and 3"),
        ([1, np.nan, 1], {}, "objects 0 and 2"),
        ([[0, 1], [2, 0]], {"metric": "precomputed"}, "not symmetric"),
        (np.eye(3), {"metric": "precomputed"}, "similarities"),
        ([[0, 1], [np.nan, 2]], {}, "row 1, column 0"),
        (np.broadcast_to(0.0, (MAX_OBJECTS + 1, 1000)), {}, "at most 2,000,000"),
    ],
)
def test_invalid_input_raises_input_error(X, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.linkage(X, **options)


def test_memory_error_lists_alternatives(monkeypatch):
    assert condensed.get_available_memory() > 0
    monkeypatch.setattr(condensed, "get_available_memory", lambda: 10**9)
    X = np.random.default_rng(5).normal(size=(20_000, 2))
    for job in (lambda: mx.linkage(X, "average"), lambda: mx.linkage(X, "divisive"), lambda: mx.distances(X)):
        with pytest.raises(mx.InputError, match=r"20,000 objects need 1.6 GB.*1.0 GB is free.*single, ward"):
            job()
    assert len(mx.linkage(X, "ward")) == 19_999


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_precomputed_matrix_tolerates_rounding(dtype):
    X = np.random.default_rng(7).normal(size=(40, 6))
    X = np.r_[X, 3 * X, X + 1e-5 * X[::-1]].astype(dtype)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    for square, metric in ((1 - unit @ unit.T, "cosine"), (1 - np.corrcoef(X, dtype=dtype), "correlation")):
        heights = mx.linkage(square, "average", "precomputed")[:, 2]
        assert heights == pytest.approx(mx.linkage(X, "average", metric)[:, 2], abs=1e-5)
        with pytest.raises(mx.InputError, match="a distance matrix, not rows"):
            mx.linkage(square)


def test_series_is_read_as_column():
    assert mx.linkage(pd.Series([1, 5, 10]), "single")[:, 2].tolist() == [4, 5]
    assert mx.linkage(pd.Series([1, 5, 10]), "single", "precomputed")[:, 2].tolist() == [1, 5]
