"""Inputs on which other tools go wrong, most of them silently."""

import numpy as np
import pytest
from samples import BLOB_LABELS, BLOBS, GROUPS, LIKERT, R

import mixtura as mx
from mixtura.errors import DataWarning
from mixtura.metrics import adjusted_rand


def fit(X, *args, random_state=0, sample_weight=None, **options):
    return mx.GaussianMixture(*args, random_state=random_state, **options).fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize(
    ("scale", "bound"), [(1e200, "above"), (1e100, "above"), (1e-100, "below"), (1e-200, "below")]
)
def test_extreme_scale_is_rejected_and_not_taken_as_constant(scale, bound, has_missing):
    X = BLOBS * [1, scale]
    if has_missing:
        X[0, 0] = np.nan
    with pytest.raises(mx.InputError, match=f"Column 1 .* standard deviation {bound}"):
        fit(X)


@pytest.mark.parametrize("scale", [1e-8, 1e-3, 1, 1e8])
def test_fit_is_scale_invariant(scale):
    result = fit(BLOBS * scale, "auto", "VVV")
    assert result.log_likelihood_ == pytest.approx(-588.2165 - 300 * np.log(scale), abs=1e-3)
    np.testing.assert_array_equal(result.labels_, BLOB_LABELS)
    np.testing.assert_array_equal(fit(BLOBS * scale).labels_, BLOB_LABELS)


@pytest.mark.parametrize("init", ["search", "emEM", "RndEM", "kmeans"])
def test_search_recovers_clusters_in_low_variance_column(init):
    truth = np.repeat([0, 1], 100)
    result = fit(R(0).randn(200, 2) * [1000, 1] + np.c_[0 * truth, 8 * truth], 2, "VVV", init=init)
    assert result.log_likelihood_ == pytest.approx(-2079.2717, abs=1e-3)
    assert adjusted_rand(truth, result.labels_) == 1


@pytest.mark.parametrize("shifted", [BLOBS + 1e9, (BLOBS + 1e4).astype("f4")])
def test_fit_is_translation_invariant(shifted):
    result = fit(shifted, 3, "VVV")
    np.testing.assert_array_equal(result.labels_, BLOB_LABELS)
    np.testing.assert_allclose(result.covariances_, fit(BLOBS, 3, "VVV").covariances_, atol=1e-3)


def test_distant_clusters_lose_no_precision():
    far = BLOBS + np.array([[0, 0], [1e9, 0], [0, 1e9]])[BLOB_LABELS]
    assert fit(far, 3, "VVV").log_likelihood_ == pytest.approx(-588.2165, abs=1e-3)


@pytest.mark.parametrize(
    ("column", "cause"), [(BLOBS.sum(1), "linear function"), (np.full(150, 0.1), "constant")]
)
def test_redundant_column_is_excluded_with_warning(column, cause):
    X = np.c_[BLOBS, column]
    with pytest.warns(DataWarning, match=f"Column 2 .*{cause}"):
        result = fit(X)
    np.testing.assert_array_equal(result.labels_, BLOB_LABELS)
    np.testing.assert_array_equal(result.predict(X), BLOB_LABELS)
    np.testing.assert_allclose(result.means_, [X[k == BLOB_LABELS].mean(0) for k in range(3)], atol=1e-4)
    assert result.covariances_.shape == (3, 3, 3)
    assert result.log_likelihood_ == pytest.approx(fit(BLOBS).log_likelihood_)


@pytest.mark.parametrize("options", [(), (3, "VVV")])
def test_extreme_outlier_is_reported(options):
    with pytest.warns(DataWarning, match="Row 150"):
        result = fit(np.r_[BLOBS, [[1e6, 1e6]]], *options)
    assert adjusted_rand(BLOB_LABELS, result.labels_[:150]) == 1
    assert (result.outliers_.tolist(), len(result.labels_)) == ([150], 151)


def test_partition_of_rounded_data_is_order_invariant():
    results = [fit(LIKERT), fit(LIKERT[::-1]), fit(LIKERT[:, ::-1])]
    assert [result.n_components_ for result in results] == [2, 2, 2]
    assert adjusted_rand(results[0].labels_, results[1].labels_[::-1]) == 1
    assert adjusted_rand(results[0].labels_, results[2].labels_) == 1
    assert adjusted_rand(results[0].labels_, GROUPS) > 0.9


def test_too_few_distinct_rows_raise_error():
    with pytest.raises(mx.InputError, match="only 3 distinct rows"):
        fit(np.repeat(BLOBS[:3], 10, axis=0), 5)


def test_collapsed_candidate_is_reported_and_not_selected():
    X = np.r_[BLOBS, np.full((30, 2), 20.0)]
    result = fit(X, model=["EII", "VVV"], init=np.r_[BLOB_LABELS, np.full(30, 3)])
    assert result.selection_.status.tolist() == ["ok", "collapsed: no spread"]
    assert result.model_ == "EII"
    with pytest.raises(mx.InputError, match="collapsed: no spread"):
        fit(X, model="VVV", init=np.r_[BLOB_LABELS, np.full(30, 3)])


@pytest.mark.parametrize("init", ["search", "emEM", "kmeans"])
def test_em_converges_on_flat_likelihood(init):
    result = fit(np.r_[R(0).randn(1600), R(1).randn(400) + 2][:, None], 2, "V", init=init)
    assert result.log_likelihood_ == pytest.approx(-3294.811, abs=1e-3)
    np.testing.assert_allclose(result.weights_, [0.768, 0.232], atol=1e-3)


@pytest.mark.parametrize("init", ["search", "emEM"])
def test_iris_avoids_spurious_optima(iris, init):
    for seed in range(20):
        result = fit(iris, 3, "VVV", init=init, random_state=seed)
        assert result.log_likelihood_ == pytest.approx(-180.185, abs=0.01)


def test_weights_equal_repeated_rows(iris):
    counts = R(0).randint(0, 4, 150)
    weighted, repeated = (
        fit(iris, range(1, 5), sample_weight=counts),
        fit(iris.repeat(counts, 0), range(1, 5)),
    )
    np.testing.assert_allclose(weighted.selection_.bic, repeated.selection_.bic, atol=1e-3)
    np.testing.assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)


def test_more_columns_than_rows_skips_full_covariances():
    truth = np.repeat([0, 1], 15)
    result = fit(R(0).randn(30, 60) + 3 * truth[:, None])
    assert adjusted_rand(truth, result.labels_) == 1
    assert set(result.selection_.query("model == 'VVV'").status) == {"too few rows"}


def test_small_noise_tables_have_one_cluster():
    rng = np.random.default_rng(2)
    shapes = zip(rng.integers(20, 61, 20), rng.integers(2, 11, 20), strict=True)
    counts = [fit(rng.normal(size=shape)).n_components_ for shape in shapes]
    assert counts.count(1) >= 19


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_clusters"), [(25, 9, 2), (20, 3, 2), (24, 4, 3), (45, 10, 3)]
)
def test_search_recovers_clusters_of_small_tables(n_rows, n_columns, n_clusters):
    truth = np.arange(n_rows) % n_clusters
    result = fit(R(0).randn(n_rows, n_columns) + 6 * np.eye(n_columns)[truth])
    assert adjusted_rand(truth, result.labels_) == 1


@pytest.mark.parametrize(("distance", "expected_count"), [(4.5, 1), (12, 2)])
def test_small_cluster_is_selected_only_with_decisive_lead(distance, expected_count):
    result = fit(np.r_[R(0).randn(40), distance + R(1).randn(3) / 4][:, None], [1, 2], "E")
    one, two = result.selection_.itertuples()
    assert two.bic < one.bic
    assert result.n_components_ == expected_count
    assert two.status == ("small cluster" if expected_count == 1 else "ok")
