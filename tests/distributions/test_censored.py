"""Mixtures with a floor or ceiling against SciPy's distributions and optimizer."""

import numpy as np
import pandas as pd
import pytest
from missing_values import with_missing_values
from naive_likelihood import maximize_likelihood
from scipy import stats
from scipy.special import expit

import mixtura as mx
from mixtura.distributions import Censored
from mixtura.metrics import adjusted_rand

FORMS = ["tobit", "inflated", "two-part"]


def draw_rows(form, n=400):
    """Two columns with a floor at 0, and the components."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=n)
    X = rng.normal(np.array([[0.5, 4], [4, 0.5]])[labels])
    X = np.exp(X) if form == "two-part" else X.clip(0)
    return np.where(rng.random(X.shape) < (0 if form == "tobit" else 0.25), 0, X), labels


def fit_censored(X, n_components=2, **options):
    return mx.FiniteMixture([Censored(**options)], n_components, tol=1e-10, random_state=0).fit(X)


@pytest.mark.parametrize("variance", ["shared", "varying"])
@pytest.mark.parametrize("form", FORMS)
def test_fit_matches_naive_optimizer(form, variance):
    X = with_missing_values(draw_rows(form)[0], 0.1)
    n_deviations = 2 if variance == "shared" else 4

    def compute_log_densities(x):
        means, log_deviations, logits = (
            part.reshape(-1, 1, 2) for part in np.split(x, [4, 4 + n_deviations])
        )
        extra_mass = 0 if form == "tobit" else expit(logits)
        base = stats.norm(means, np.exp(log_deviations))
        if form == "two-part":
            base = stats.lognorm(np.exp(log_deviations), scale=np.exp(means))
        return np.log((1 - extra_mass) * np.where(X == 0, base.cdf(0), base.pdf(X)) + extra_mass * (X == 0))

    initial = np.r_[0.5, 4, 4, 0.5, np.zeros(n_deviations + (0 if form == "tobit" else 4))]
    expected, n_parameters = maximize_likelihood(compute_log_densities, initial)
    fit = fit_censored(X, model=form, variance=variance)
    assert fit.log_likelihood_ == pytest.approx(expected, abs=1e-4)
    assert fit.n_parameters_ == n_parameters


@pytest.mark.parametrize("form", FORMS)
def test_search_finds_bound_form_and_components(form):
    fit = fit_censored(draw_rows(form)[0], range(1, 5))
    assert (fit.model_, fit.n_components_) == (f"{form}-shared", 2)
    np.testing.assert_array_equal(fit.density_.distributions[0].bounds, [[0, 0], [np.inf, np.inf]])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (-30, 1e5)])
def test_fit_ignores_units_offsets_and_direction(form, scale, offset):
    X = draw_rows(form)[0]
    expected, fit = (fit_censored(values, model=form) for values in (X, X * scale + offset))
    np.testing.assert_array_equal(fit.labels_, expected.labels_)
    jacobian = np.count_nonzero(X) * np.log(abs(scale))
    assert fit.log_likelihood_ + jacobian == pytest.approx(expected.log_likelihood_, abs=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sign", [1, -1])
def test_moments_and_marginal_match_draws(form, sign):
    model = fit_censored(sign * draw_rows(form)[0], model=form).density_
    rows = model.draw(np.zeros(400_000, np.int64), np.random.default_rng(0))
    np.testing.assert_allclose(model.moments.means[0], rows.mean(0), rtol=0.01)
    np.testing.assert_allclose(model.moments.covariances[0].diagonal(), rows.var(0), rtol=0.08)
    marginal = model.distributions[0].compute_marginal(0, grid := np.sort(sign * np.linspace(0.5, 5, 9)))
    points = np.c_[np.r_[grid, marginal.atoms], np.full(10, np.nan)]
    densities = model.weights @ np.hstack([marginal.densities, marginal.masses])
    np.testing.assert_allclose(densities, np.exp(model.score_samples(points)), rtol=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_component_may_lie_wholly_at_bound(form):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    X = np.c_[rng.normal(5 * labels), labels * rng.normal(20, 3, 300)]
    assert adjusted_rand(labels, fit_censored(X, model=form, variance="varying").labels_) == 1


def test_components_do_not_collapse_onto_rounded_values():
    fit = fit_censored(np.rint(draw_rows("tobit")[0]), range(1, 7), lower=0, upper=None)
    assert fit.n_components_ == 2


def test_rounding_alone_gives_no_bound():
    X = np.random.default_rng(0).normal(size=(500, 10)).round(1)
    with pytest.warns(mx.errors.DataWarning, match="No floor or ceiling"):
        assert np.isinf(fit_censored(X, 1).density_.distributions[0].bounds).all()


def test_value_beyond_bound_names_row_and_column():
    frame = pd.DataFrame(draw_rows("tobit")[0], columns=["hours", "spending"])
    fit = fit_censored(frame, lower=[None, 0])
    frame.loc[7, "spending"] = -1
    for method in (fit.predict, fit.fit):
        with pytest.raises(mx.errors.InputError, match="'spending' has -1 in row 7"):
            method(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": [0]}, "1 bounds for 2 columns"),
        ({"lower": "zero"}, "lower must be"),
        ({"lower": 5, "upper": 1}, "lower < upper"),
        ({"model": "probit"}, "model must be"),
        ({"variance": "equal"}, "variance must be"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(mx.errors.InputError, match=message):
        fit_censored(draw_rows("tobit")[0], **options)
