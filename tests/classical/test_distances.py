import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import BLOBS, YES_NO
from scipy.spatial.distance import pdist, squareform

import mixtura as mx
from mixtura.classical import condensed
from mixtura.classical.spaces import rank_rows

NUMERIC = [
    "euclidean",
    "sqeuclidean",
    "seuclidean",
    "cityblock",
    "chebyshev",
    "canberra",
    "braycurtis",
    "cosine",
    "correlation",
    "mahalanobis",
]
MIXED = {
    "age": [20, 30, np.nan, 60],
    "colour": ["red", "blue", "red", None],
    "member": [True, True, False, False],
}


def test_variable_distances_match_lecture_example(iris):
    expected = [36.15785, 28.96619, 57.18304, 25.77809, 25.86407, 33.86473]
    assert mx.distances(iris, variables=True) == pytest.approx(expected, abs=5e-6)


@pytest.mark.parametrize("metric", NUMERIC)
@pytest.mark.parametrize(("n", "p"), [(5, 3), (64, 4), (1100, 5), (170, 131)])
def test_distances_match_scipy(metric, n, p):
    X = np.random.default_rng(n).normal(size=(n, p))
    X[:2, 0] = 0
    np.testing.assert_allclose(mx.distances(X, metric), pdist(X, metric), rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_minkowski_matches_reference(p):
    np.testing.assert_allclose(mx.distances(BLOBS, "minkowski", p=p), pdist(BLOBS, "minkowski", p=p))


@pytest.mark.parametrize(
    "metric", ["hamming", "jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]
)
def test_binary_distances_match_scipy(metric):
    X = YES_NO[YES_NO.any(axis=1)].astype(bool)
    np.testing.assert_allclose(mx.distances(X, metric), pdist(X, metric), atol=1e-15)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("matching", 3 / 9),
        ("gowerlegendre", 3 / 15),
        ("ochiai", 1 - 2 / 12**0.5),
        ("kulczynski", 1 - (2 / 3 + 2 / 4) / 2),
        ("dice", 3 / 7),
    ],
)
def test_binary_coefficients_match_known_values(metric, expected):
    assert mx.distances([[1, 1, 1, 0, 0, 0, 0, 0, 0], [1, 1, 0, 1, 1, 0, 0, 0, 0]], metric) == pytest.approx(
        [expected]
    )
    assert mx.distances(np.zeros((2, 3)), metric).tolist() == [0]


def test_gower_skips_missing_values():
    expected = [(1 / 4 + 1) / 3, 1 / 2, 1, 1, (3 / 4 + 1) / 2, 0]
    assert mx.distances(pd.DataFrame(MIXED), "gower") == pytest.approx(expected)
    assert mx.distances(pl.DataFrame(MIXED, strict=False), "gower") == pytest.approx(expected)
    assert mx.distances([list(row) for row in zip(*MIXED.values(), strict=True)], "gower") == pytest.approx(
        expected
    )


def test_gower_keeps_the_order_of_ordered_categories_and_dates():
    levels = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    assert mx.distances(pd.DataFrame({"x": levels}), "gower").tolist() == [1, 0.5, 0.5]
    assert mx.distances(pd.DataFrame({"x": levels.as_unordered()}), "gower").tolist() == [1, 1, 1]
    dates = pd.to_datetime(["2020-01-01", "2020-01-05", "2020-01-02"])
    assert mx.distances(pd.DataFrame({"x": dates}), "gower").tolist() == [1, 0.25, 0.75]


def test_hamming_is_invariant_to_category_codes():
    answers = pd.DataFrame(
        {"a": pd.Categorical(["x", "y"], ordered=True), "b": pd.Categorical(["y", "y"], ordered=True)}
    )
    assert mx.distances(answers, "hamming", variables=True).tolist() == [0.5]
    assert mx.distances([[0.1, 1e18], [0.2, 1e18]], "hamming").tolist() == [0.5]


def test_distances_keep_precision_under_offset():
    assert mx.distances(1.7e9 + np.array([[0], [1], [3.0]])).tolist() == [1, 3, 2]
    np.testing.assert_allclose(mx.distances(BLOBS + 1e9), pdist(BLOBS + 1e9), rtol=1e-12)


def test_small_distances_between_far_rows_keep_their_precision():
    X = np.array([[1e-9], [3e-9], [5.0], [6.1], [7.3]])
    np.testing.assert_allclose(mx.distances(X), pdist(X), rtol=1e-13)


def test_mahalanobis_does_not_depend_on_units():
    np.testing.assert_allclose(mx.distances(BLOBS * [1e-9, 1e9], "mahalanobis"), pdist(BLOBS, "mahalanobis"))


@pytest.mark.parametrize(
    ("X", "metric", "options", "message"),
    [
        ([[1, 2], [0, 0]], "cosine", {}, "Row 1 .* all zeros"),
        ([[1, 2, 3], [0.1, 0.1, 0.1]], "correlation", {}, "Row 1 .* constant"),
        ([[1, 2], [3, 2]], "correlation", {"variables": True}, "Column 1 .* constant"),
        (np.c_[BLOBS, BLOBS.sum(1)], "mahalanobis", {}, "Column 2 .* linear function"),
        ([[1, 2, 4], [2, 7, 3]], "mahalanobis", {}, "linear function"),
        ([[1, 2], [3, 2]], "seuclidean", {}, "Column 1 .* constant"),
        ([[0, 1], [1, 2]], "jaccard", {}, "Row 1 .* other than 0 and 1"),
        ([[1, 1], [np.nan, 2], [3, np.nan]], "gower", {}, "Rows 1 and 2 .* no value is observed in both"),
        ([[1, 1], [0, 0], [0, 0]], "braycurtis", {}, "Rows 1 and 2 .* nan"),
        (BLOBS, "euclidian", {}, "metric must be"),
        (BLOBS, "euclidean", {"p": 3}, "power of the minkowski"),
        (BLOBS, "minkowski", {"p": 0}, "positive"),
        ([["a", "b"]], "euclidean", {}, "numbers only"),
    ],
)
def test_undefined_distance_error_names_cause(X, metric, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.distances(X, metric, **options)


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "maximum", "canberra", "mahalanobis", "gower"])
def test_check_metric_accepts_metrics(metric):
    assert mx.check_metric(mx.distances(BLOBS, metric))


def test_check_metric_reports_violating_objects():
    squared = mx.check_metric(mx.distances([[0], [1], [2]], "sqeuclidean"))
    assert not squared
    assert repr(squared) == "Not a metric. It breaks the triangle inequality: d(0, 2) > d(0, 1) + d(1, 2)."
    assert mx.check_metric([1, 1, 0]).identity == (1, 2)
    assert mx.check_metric([[0, 1], [1, 1]]).identity == (1, 1)
    assert mx.check_metric([1, -1, 1]).non_negativity == (0, 2)
    assert mx.check_metric([[0, 1], [2, 0]]).symmetry == (0, 1)
    assert mx.check_metric(mx.distances(np.arange(20)[:, None] ** 0.5)).is_metric


@given(st.integers(2, 40))
def test_condensed_layout_matches_scipy(n):
    values = np.arange(n * (n - 1) // 2, dtype=float)
    assert [condensed.get_pair(n, index) for index in range(len(values))] == list(
        zip(*np.triu_indices(n, 1), strict=True)
    )
    np.testing.assert_array_equal(condensed.as_square(values), squareform(values))
    some = np.arange(n)[::-2]
    np.testing.assert_array_equal(
        condensed.select_distances(values, some), squareform(squareform(values)[np.ix_(some, some)])
    )


@pytest.mark.parametrize("shape", [(1, 1), (50, 3), (20_000, 5), (6, 20_000)])
def test_rank_rows_uses_lexicographic_order(shape):
    rows = np.random.default_rng(0).binomial(1, 1 / shape[1], shape).astype(float)
    np.testing.assert_array_equal(rank_rows(rows), np.unique(rows, axis=0, return_inverse=True)[1])


def test_high_minkowski_power_avoids_overflow_and_underflow():
    rows = [[0, 0], [1e-3, 1e-3], [5, 7000.1], [0, 0]]
    expected = [1e-3 * 2 ** (1 / 200), 7000.1, 0, 7000.099, 1e-3 * 2 ** (1 / 200), 7000.1]
    assert mx.distances(rows, "minkowski", p=200) == pytest.approx(expected)
