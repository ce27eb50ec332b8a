"""`StudentT` against scipy's density, a naive optimiser and the Gaussian limit."""

import numpy as np
import pytest
from known_mixtures import make_mixture
from missing_values import with_missing_values
from scipy import optimize, special, stats

import mixtura as mx
from mixtura.distributions import Gaussian, StudentT
from mixtura.distributions.covariance_models import MODELS
from mixtura.distributions.student import FittedStudentT
from mixtura.errors import InputError

WEIGHTS = [0.6, 0.4]
MEANS = [[0, 0, 0], [5, 3, -2]]
SCALES = [[[1, 0.5, 0.2], [0.5, 1, 0], [0.2, 0, 2]], [[0.5, -0.2, 0], [-0.2, 1.5, 0.4], [0, 0.4, 1]]]


def make_truth(df=(3.0, 8.0), p=3):
    gaussian = mx.Mixture(WEIGHTS, np.array(MEANS)[:, :p], np.array(SCALES)[:, :p, :p]).fitted.distributions[
        0
    ]
    return make_mixture(WEIGHTS, FittedStudentT(gaussian, np.array(df), "varying"))


def compute_naive_log_densities(X, weights, means, scales, df):
    """By scipy, from the marginal distribution of each pattern of observed columns."""
    joint = np.tile(np.log(weights), (len(X), 1))
    is_observed = ~np.isnan(X)
    for pattern in np.unique(is_observed[is_observed.any(1)], axis=0):
        rows = (is_observed == pattern).all(1)
        for k in range(len(weights)):
            marginal = stats.multivariate_t(means[k][pattern], scales[k][np.ix_(pattern, pattern)], df[k])
            joint[rows, k] += marginal.logpdf(X[rows][:, pattern])
    return special.logsumexp(joint, axis=1)


@pytest.mark.parametrize("missing_share", [0, 0.3])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_ascends_to_the_density_of_scipy(model, missing_share):
    X, labels = make_truth().sample(300, 1)
    X = with_missing_values(X, missing_share)

    def fit_model(distribution, **options):
        return mx.FiniteMixture([distribution], init=labels, **options).fit(X)

    distribution = StudentT(model=model, df="varying")
    fit, gaussian = fit_model(distribution), fit_model(Gaussian(model=model))
    fitted = fit.density_.distributions[0]
    expected = compute_naive_log_densities(
        X, fit.weights_, fit.means_, fitted.gaussian.covariances, fitted.df
    )
    np.testing.assert_allclose(fit.score_samples(X), expected, atol=1e-9)
    assert fit.log_likelihood_ == pytest.approx(expected.sum(), abs=1e-7)
    assert fit.n_parameters_ == gaussian.n_parameters_ + 2
    trace = [fit_model(distribution, tol=0, max_iter=count).log_likelihood_ for count in range(6)]
    assert np.diff([*trace, fit.log_likelihood_]).min() > -1e-9
    limit = fit_model(StudentT(model=model, df=1e6))
    assert limit.log_likelihood_ == pytest.approx(gaussian.log_likelihood_, abs=0.05)
    assert limit.n_parameters_ == gaussian.n_parameters_


@pytest.mark.parametrize(
    ("model", "df", "missing_share"),
    [
        ("VVV", "varying", 0),
        ("VVV", "shared", 0.2),
        ("EEE", "varying", 0.2),
        ("VVI", "varying", 0.2),
        ("EEE", 1, 0),
    ],
)
def test_fit_agrees_with_a_naive_optimiser(model, df, missing_share):
    X = with_missing_values(make_truth((3.0, 5.0), p=2).sample(250, 2)[0], missing_share)

    def compute_loss(vector):
        logit, means, factors, log_df = np.split(vector, [1, 5, 11])
        factors = np.array([[[a, 0], [0 if model == "VVI" else b, c]] for a, b, c in factors.reshape(2, 3)])
        scales = (factors @ factors.mT)[[0, 0] if model == "EEE" else [0, 1]]
        degrees = {"varying": np.exp(log_df), "shared": np.exp(log_df[[0, 0]])}.get(df, [df, df])
        weights = special.softmax([logit[0], 0])
        return -compute_naive_log_densities(X, weights, means.reshape(2, 2), scales, degrees).sum()

    start = [0.4, 0, 0, 5, 3, 1, 0, 1, 1, 0, 1, 1.5, 1.5]
    bounds = [(None, None)] * 11 + [np.log([2, 200])] * 2
    expected = optimize.minimize(compute_loss, start, method="SLSQP", bounds=bounds, tol=1e-7)
    fit = mx.FiniteMixture([StudentT(model=model, df=df)], 2, random_state=0).fit(X)
    assert fit.log_likelihood_ == pytest.approx(-expected.fun, abs=1e-3)


def test_search_recovers_the_number_of_components_and_their_df():
    X = make_truth().sample(12_000, 3)[0]
    fit = mx.FiniteMixture([StudentT(model=["EEE", "VVV"], df="varying")], [1, 2, 3], random_state=0).fit(X)
    assert (fit.model_, fit.n_components_) == ("VVV", 2)
    np.testing.assert_allclose(fit.parameters_.query("parameter == 'df'").estimate, [3, 8], rtol=0.15)
    np.testing.assert_allclose(fit.covariances_[1], np.array(SCALES[1]) * 8 / 6, atol=0.1)


def test_light_tails_reach_the_upper_bound_in_few_iterations():
    X = np.random.default_rng(0).uniform(size=(500, 1))
    fit = mx.FiniteMixture([StudentT()], 1, init=np.zeros(500)).fit(X)
    assert fit.density_.distributions[0].df.tolist() == [200]
    assert fit.n_iter_ < 20


def test_fit_does_not_depend_on_units():
    X = make_truth().sample(300, 4)[0]
    factors = np.array([1e-6, 1, 1e8])
    first, second = (
        mx.FiniteMixture([StudentT(model="VVV")], 2, random_state=0).fit(rows)
        for rows in (X, (X + 1e4) * factors)
    )
    np.testing.assert_array_equal(first.labels_, second.labels_)
    assert first.log_likelihood_ - second.log_likelihood_ == pytest.approx(
        300 * np.log(factors).sum(), abs=1e-5
    )


def test_marginal_is_the_density_of_one_observed_column():
    truth, grid = make_truth(), np.linspace(-10, 10, 21)
    rows = np.where(np.arange(3) == 1, grid[:, None], np.nan)
    densities = truth.distributions[0].compute_marginal(1, grid).densities
    np.testing.assert_allclose(truth.weights @ densities, np.exp(truth.score_samples(rows)))


@pytest.mark.parametrize(
    "options", [{"df": 0}, {"df": "equal"}, {"df": np.inf}, {"df": True}, {"model": "shrunken"}]
)
def test_invalid_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        mx.FiniteMixture([StudentT(**options)], 2).fit(make_truth().sample(50, 0)[0])


def test_monte_carlo_overlap_has_a_calibrated_standard_error():
    gaussian = mx.Mixture([0.5, 0.5], [[0], [3]], [[[1]], [[1]]]).fitted
    assert gaussian.overlap().standard_error is None
    model = make_mixture([0.5, 0.5], FittedStudentT(gaussian.distributions[0], np.array([4.0, 4.0])))
    overlaps = [model.overlap(seed) for seed in range(30)]
    scores = [
        (overlap.matrix[0, 1] - stats.t.sf(1.5, 4)) / overlap.standard_error[0, 1] for overlap in overlaps
    ]
    assert abs(np.mean(scores)) < 0.6
    assert 0.6 < np.std(scores) < 1.3
