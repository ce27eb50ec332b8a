import numpy as np
import pandas as pd
import pytest
from missing_values import naive_e_step, with_missing_values
from samples import BLOB_LABELS, BLOBS, R

import mixtura as mx
from mixtura.distributions.covariance_models import MULTIVARIATE_MODELS
from mixtura.distributions.gaussian_layout import read_gaussian
from mixtura.errors import DataWarning
from mixtura.kernels.distributions import gaussian
from mixtura.kernels.engine.expectation import COUNTS
from mixtura.metrics import adjusted_rand, relabel
from mixtura.mixture.fitting import fit_gaussian
from mixtura.runtime.blocks import Block


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    ("n_components", "p", "share"),
    [(1, 1, 0.3), (1, 4, 0.9), (2, 2, 0.5), (3, 13, 0.2), (8, 5, 0.01), (11, 6, 0.4)],
)
def test_a_pass_equals_the_textbook_e_step(n_components, p, share, diagonal):
    rng = R(p)
    roots = rng.randn(n_components, p, p + 2)
    covariances = roots @ roots.mT * (np.eye(p) if diagonal else 1)
    mixture = mx.Mixture(rng.dirichlet([5] * n_components), rng.randn(n_components, p), covariances)
    X, weights = with_missing_values(mixture.sample(170, 0)[0], share), rng.rand(170)
    densities, shares, completed, spreads = naive_e_step(X, mixture.weights, mixture.means, covariances)
    np.testing.assert_allclose(mixture.score_samples(X), densities, atol=1e-10)
    np.testing.assert_allclose(mixture.predict_proba(X), shares, atol=1e-10)

    block = Block(X, weights, 0)
    layout, theta, column_selection = mixture.fitted._incomplete_evaluator
    statistics = column_selection.make_tiles(block).compute_statistics(layout, theta)
    view = layout.get_view(theta, 0)
    view.part.kernels.maximize(view.fields, theta, statistics[COUNTS:][:n_components], statistics)
    shares *= weights[:, None] / (weights @ shares)
    means = np.einsum("ik,ika->ka", shares, completed)
    spreads += (completed - means)[..., None] * (completed - means)[..., None, :]
    actual = read_gaussian(view)
    np.testing.assert_allclose(actual[0] + column_selection.origin, means, atol=1e-9)
    expected = np.einsum("ik,ikab->kab", shares, spreads) * (np.eye(p) if diagonal else 1)
    np.testing.assert_allclose(actual[1], expected, atol=1e-9)


@pytest.mark.parametrize("model", [model.name for model in MULTIVARIATE_MODELS])
def test_every_model_reports_the_likelihood_of_what_is_observed(iris, model):
    X = with_missing_values(iris)
    fit = mx.GaussianMixture(2, model, random_state=0).fit(X)
    densities, shares, completed, _ = naive_e_step(X, fit.weights_, fit.means_, fit.covariances_)
    assert fit.converged_
    assert fit.log_likelihood_ == pytest.approx(densities.sum(), abs=1e-7)
    np.testing.assert_array_equal(fit.labels_, shares.argmax(1))
    np.testing.assert_allclose(fit.impute(X), np.einsum("ik,ika->ia", shares, completed), atol=1e-9)
    np.testing.assert_array_equal(fit.impute(X)[~np.isnan(X)], X[~np.isnan(X)])


def test_one_incomplete_column_has_andersons_closed_form():
    X = R(0).randn(400, 2) @ [[1, 0.8], [0, 0.6]]
    X[X[:, 0] > 0.3, 1] = np.nan  # missing at random, but far from completely so
    seen = ~np.isnan(X[:, 1])
    slope, intercept = np.polyfit(*X[seen].T, 1)
    fit = mx.GaussianMixture(1, "VVV", tol=1e-13).fit(X)
    assert fit.means_[0, 1] == pytest.approx(intercept + slope * X[:, 0].mean(), abs=1e-5)
    assert fit.covariances_[0, 0, 1] == pytest.approx(slope * X[:, 0].var(), abs=1e-5)


def test_recovers_known_parameters_with_a_fifth_missing():
    truth = mx.simulate(3, 6, average_overlap=0.01, random_state=1)
    X, labels = truth.sample(24_000, 0)
    fit = mx.GaussianMixture(3, "VVV", init="emEM", random_state=0).fit(with_missing_values(X))
    order = [np.bincount(fit.labels_[labels == k]).argmax() for k in range(3)]
    scale = truth.covariances.max()
    np.testing.assert_allclose(fit.weights_[order], truth.weights, atol=0.015)
    np.testing.assert_allclose(fit.means_[order], truth.means, atol=0.06 * scale**0.5)
    np.testing.assert_allclose(fit.covariances_[order], truth.covariances, atol=0.08 * scale)
    assert (
        np.mean(relabel(labels, fit.labels_) != labels)
        < np.mean(truth.predict(with_missing_values(X)) != labels) + 0.002
    )


def test_complete_data_keeps_the_kernels_for_complete_data():
    def kernel(X):
        models = fit_gaussian(X, model="VVV", n_components=1).model.make_refit_models(X)
        return models.make_layout("VVV", 1).parts[1].kernels.log_density

    assert kernel(BLOBS) is gaussian.log_density
    assert kernel(with_missing_values(BLOBS)) is not gaussian.log_density


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
def test_units_and_offsets_change_nothing(scale, offset):
    X = with_missing_values(BLOBS)
    plain, moved = (
        mx.GaussianMixture(3, "VVV", random_state=0).fit(each) for each in (X, X * scale + offset)
    )
    shift = np.count_nonzero(~np.isnan(X)) * np.log(scale)
    assert moved.log_likelihood_ == pytest.approx(plain.log_likelihood_ - shift, abs=1e-4)
    np.testing.assert_array_equal(moved.labels_, plain.labels_)


def test_chooses_the_number_and_gives_an_empty_row_the_weights():
    X = with_missing_values(BLOBS)
    fit = mx.GaussianMixture(random_state=0).fit(X)
    complete = ~np.isnan(X).any(1)
    assert adjusted_rand(BLOB_LABELS[complete], fit.labels_[complete]) == 1
    np.testing.assert_allclose(fit.predict_proba([[np.nan, np.nan]])[0], fit.weights_)


def test_one_column_is_imputed_by_its_mean():
    X = with_missing_values(BLOBS[:, :1])
    np.testing.assert_allclose(
        mx.GaussianMixture(2, random_state=0).fit(X).impute([[np.nan]]), np.nanmean(X), atol=0.1
    )


def test_weights_equal_repeated_rows():
    X, counts = with_missing_values(BLOBS), R(1).randint(4, size=150)
    weighted = mx.GaussianMixture(3, "VVV", random_state=0).fit(X, sample_weight=counts)
    repeated = mx.GaussianMixture(3, "VVV", random_state=0).fit(X.repeat(counts, axis=0))
    assert weighted.bic_ == pytest.approx(repeated.bic_, abs=1e-5)


def test_missing_value_in_row_without_weight_changes_nothing():
    fit = mx.GaussianMixture(3, "VVV", random_state=0)
    fit.fit(np.r_[BLOBS, [[np.nan, 0]]], sample_weight=[1] * 150 + [0])
    assert fit.log_likelihood_ == pytest.approx(-588.2165, abs=1e-4)


@pytest.mark.parametrize("n_noise", [0, 22])  # with 22, hardly a row is complete
def test_redundant_column_is_detected_with_missing_values(n_noise):
    rows = np.r_[BLOBS, BLOBS + R(5).randn(150, 2) / 2]
    X = with_missing_values(np.c_[rows, R(3).randn(300, n_noise), rows.sum(1) + 5])
    with pytest.warns(DataWarning, match=f"Column {2 + n_noise} .* linear function"):
        fit = mx.GaussianMixture(3, "EEE", random_state=0).fit(X)
    np.testing.assert_allclose(fit.means_[:, -1], fit.means_[:, :2].sum(1) + 5)


def test_constant_column_and_outlier_are_detected_with_missing_values():
    X = np.r_[with_missing_values(np.c_[BLOBS, np.full(150, 0.1)], 0.1), [[1e6, np.nan, 0.1]]]
    with pytest.warns(DataWarning):
        fit = mx.GaussianMixture(random_state=0).fit(X)
    assert (fit.n_components_, fit.outliers_.tolist(), fit.columns_.tolist()) == (3, [150], [0, 1])
    np.testing.assert_allclose(fit.impute(X)[:, 2], 0.1)


def test_accepts_pandas_na():
    X = with_missing_values(BLOBS)
    fits = [
        mx.GaussianMixture(3, "EII", random_state=0).fit(each)
        for each in (X, pd.DataFrame(X, dtype="Float64"))
    ]
    assert fits[0].log_likelihood_ == fits[1].log_likelihood_


@pytest.mark.parametrize(
    ("cell", "message"), [(np.nan, "Column 2 .* no values"), (np.inf, "infinity in row 0")]
)
def test_an_unusable_column_is_named(cell, message):
    with pytest.raises(mx.InputError, match=message):
        mx.GaussianMixture().fit(np.c_[with_missing_values(BLOBS), np.full(150, cell)])


@pytest.mark.parametrize("n_values", [1, 2, 5])
@pytest.mark.parametrize("estimator", [mx.GaussianMixture(3, "VVV"), mx.FactorMixture(3, 0)])
def test_a_nearly_empty_column_is_left_out(estimator, n_values):
    column = np.where(np.arange(150) < n_values, R(1).randn(150), np.nan)
    expected = estimator.set_params(random_state=0).fit(BLOBS).bic_
    with pytest.warns(DataWarning, match="Column 2 .* nearly empty"):
        estimator.fit(np.c_[BLOBS, column])
    assert estimator.bic_ == pytest.approx(expected)
    assert estimator.impute([[0, 0, np.nan]])[0, 2] == pytest.approx(np.nanmean(column))


def test_a_classifier_leaves_out_a_column_that_one_class_alone_shows_twice():
    X = np.c_[BLOBS, np.r_[1.0, 2.0, np.full(148, np.nan)]]
    with pytest.warns(DataWarning, match="Column 2 .* nearly empty"):
        assert mx.DiscriminantAnalysis("quadratic").fit(X, BLOB_LABELS).score(X, BLOB_LABELS) == 1


def test_units_shift_the_likelihood_by_the_observed_cells_alone():
    X, units = with_missing_values(BLOBS, 0.2), np.array([1e-9, 1e7])
    plain, scaled = (
        fit_gaussian(each, n_components=3, model="VVV", random_state=0) for each in (X, X * units)
    )
    shift = (~np.isnan(X)).sum(0) @ np.log(units)
    assert scaled.summary.best.log_likelihood + shift == pytest.approx(plain.summary.best.log_likelihood)
