"""`Skewed` against a general optimiser of its likelihood, and on populations of known shape."""

import numpy as np
import pytest
from missing_values import with_missing_values
from scipy import optimize, special, stats

import mixtura as mx
from mixtura.distributions import Skewed
from mixtura.distributions.covariance_models import MODELS
from mixtura.errors import InputError
from mixtura.metrics import adjusted_rand

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def draw_groups(n, seed=0):
    """Two groups whose first column is log-normal, and whose second is skewed to the left."""
    rng = np.random.default_rng(seed)
    labels = (np.arange(n) % 3 == 0).astype(int)
    z = rng.multivariate_normal([0, 0], [[0.4, 0.2], [0.2, 0.3]], n) + np.outer(labels, [2.5, -1.0])
    return np.exp(z) * [1, -1], labels


def fit_skewed(X, n_components, model="VVV", **options):
    return mx.FiniteMixture([Skewed(model=model)], n_components, random_state=0, **options).fit(X)


def compute_naive_log_likelihood(vector, X, signs, is_shared):
    """The textbook shifted Box-Cox form, for two components of two columns."""
    powers, thresholds, means, factors, logit = np.split(vector, [2, 4, 8, 14])
    distances = signs * (X - thresholds)
    y = special.boxcox(distances, powers)
    joint = np.tile(special.log_expit([logit[0], -logit[0]]), (len(X), 1))
    for k in range(2):
        a, b, c = factors[:3] if is_shared or k == 0 else factors[3:]
        covariance = np.array([[a * a, a * b], [a * b, b * b + c * c]])
        for pattern in ([True, True], [True, False], [False, True]):
            rows = (np.isfinite(X) == pattern).all(1)
            normal = stats.multivariate_normal(
                means.reshape(2, 2)[k, pattern], covariance[np.ix_(pattern, pattern)]
            )
            joint[rows, k] += normal.logpdf(y[rows][:, pattern])
    return special.logsumexp(joint, 1).sum() + np.nansum((powers - 1) * np.log(distances))


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")  # in the optimiser's first line search
@pytest.mark.parametrize(("model", "missing_share"), [("VVV", 0), ("VVV", 0.15), ("EEE", 0.15)])
def test_agrees_with_a_general_optimiser(model, missing_share):
    X = with_missing_values(draw_groups(600)[0], missing_share)
    signs = np.array([1, -1])
    truth = np.array([0, 0, 0, 0, 0, 0, 2.5, -1, *[0.63, 0.32, 0.45] * 2, 0.7])
    bounds = [(None, None)] * len(truth)
    bounds[2:4] = [(None, np.nanmin(X[:, 0]) - 1e-4), (np.nanmax(X[:, 1]) + 1e-4, None)]
    expected = optimize.minimize(
        lambda vector: -compute_naive_log_likelihood(vector, X, signs, model == "EEE"),
        truth,
        method="SLSQP",
        bounds=bounds,
        options={"ftol": 1e-9, "maxiter": 300},
    )
    fit = fit_skewed(X, 2, model)
    assert fit.log_likelihood_ == pytest.approx(-expected.fun, abs=1e-3)
    assert fit.n_parameters_ == len(truth) - 3 * (model == "EEE")
    np.testing.assert_allclose(fit.density_.distributions[0].transform.power, expected.x[:2], atol=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_em_never_lowers_the_likelihood_of_any_model(model):
    X = with_missing_values(draw_groups(200)[0], 0.1 * (MODELS.index(model) % 2))
    fits = [
        fit_skewed(X, 2, model, init=np.arange(200) % 2, tol=0, max_iter=count) for count in range(0, 30, 2)
    ]
    assert np.diff([fit.log_likelihood_ for fit in fits]).min() > -1e-8


@pytest.mark.parametrize("model", ["VVV", "VII"])
def test_units_and_offsets_do_not_matter(model):
    X = draw_groups(300)[0]
    factors = np.array([1e4, -1e-2])
    expected = fit_skewed(X, 2, model)
    fit = fit_skewed(X * factors + [-1e6, 7], 2, model)
    np.testing.assert_array_equal(fit.labels_, expected.labels_)
    assert fit.log_likelihood_ + 300 * np.log(100) == pytest.approx(expected.log_likelihood_, abs=1e-4)


@pytest.mark.parametrize("population", [stats.lognorm(1), stats.lognorm(2), stats.gamma(2), stats.norm()])
def test_one_skewed_population_takes_one_component(population):
    X = population.rvs((1000, 2), random_state=0) * [1, -1]
    assert fit_skewed(X, [1, 2, 3], ["EEI", "VVV"]).n_components_ == 1


def test_two_skewed_populations_take_two_components():
    X, labels = draw_groups(1000)
    fit = fit_skewed(X, [1, 2, 3, 4], ["EEE", "VVV"])
    assert fit.n_components_ == 2
    assert adjusted_rand(labels, fit.labels_) > 0.95


def test_density_beyond_the_fitted_range_matches_its_samples():
    """With few rows, much of the probability lies where the transform is linear."""
    model = fit_skewed(np.random.default_rng(0).gamma(2, size=(15, 1)), 1).density_
    (fitted,) = model.distributions
    grid = np.linspace(-20, 60, 80_001)
    density = np.exp(model.score_samples(grid[:, None]))
    np.testing.assert_allclose(fitted.compute_marginal(0, grid).densities[0], density, rtol=1e-9, atol=1e-200)
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=1e-5)
    sample = model.sample(20_000, 0)[0][:, 0]
    assert stats.kstest(sample, lambda x: np.interp(x, grid, density.cumsum() / density.sum())).pvalue > 0.01


def test_moments_are_those_of_a_sample():
    model = fit_skewed(draw_groups(300)[0], 2).density_
    X, labels = model.sample(400_000, 0)
    for k in range(2):
        np.testing.assert_allclose(model.moments.means[k], X[labels == k].mean(0), rtol=0.01)
        np.testing.assert_allclose(model.moments.covariances[k], np.cov(X[labels == k].T), rtol=0.04)


def test_tied_column_is_not_transformed():
    X = np.column_stack([draw_groups(300)[0], np.arange(300) % 10 == 0])
    fit = fit_skewed(X, 1)
    assert fit.density_.distributions[0].transform.is_fitted.tolist() == [True, True, False]
    assert fit.n_parameters_ == 3 + 6 + 4


def test_shrunken_model_is_rejected():
    with pytest.raises(InputError, match="no shrunken models"):
        fit_skewed(draw_groups(50)[0], 2, "shrunken")


def test_transform_does_not_flatten_a_few_rows_into_a_component():
    samples = np.random.default_rng(0).lognormal(size=(10, 200, 3))
    assert sum(fit_skewed(X, [1, 2]).n_components_ > 1 for X in samples) <= 1
