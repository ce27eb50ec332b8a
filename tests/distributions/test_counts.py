"""Poisson and negative binomial mixtures against SciPy's distributions and optimizer."""

import numpy as np
import pandas as pd
import pytest
from known_mixtures import make_mixture
from matplotlib.figure import Figure
from missing_values import with_missing_values
from naive_likelihood import maximize_likelihood
from scipy import optimize, stats
from scipy.special import expit

import mixtura as mx
from mixtura.distributions import NegativeBinomial, Poisson
from mixtura.distributions.counts import FittedNegativeBinomial, FittedPoisson
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.kernels.distributions import counts
from mixtura.kernels.engine import em
from mixtura.kernels.engine.parts import TILE
from mixtura.runtime.blocks import Block

MEANS = np.array([[2.0, 12], [11, 3]])


def make_truth(is_overdispersed=False, is_inflated=False, means=MEANS):
    entry = {"means": means}
    if is_overdispersed:
        entry["sizes"] = np.full(means.shape, 3.0)
    if is_inflated:
        entry["extra_zeros"] = np.full(means.shape, 0.2)
    fitted_class = FittedNegativeBinomial if is_overdispersed else FittedPoisson
    return make_mixture([0.6, 0.4], fitted_class.from_dict(entry))


@pytest.mark.parametrize("is_inflated", [False, True])
@pytest.mark.parametrize("distribution", [Poisson, NegativeBinomial])
def test_fit_matches_naive_optimizer(distribution, is_inflated):
    is_overdispersed = distribution is NegativeBinomial
    X = with_missing_values(make_truth(is_overdispersed, is_inflated).sample(300, 0)[0], 0.1)
    weights = 1 + np.arange(300) % 3

    def compute_log_densities(x):
        x = x.reshape(-1, 2, 1, 2)
        means, sizes = np.exp(x[0]), np.exp(x[1 % len(x)])
        base = stats.nbinom(sizes, sizes / (sizes + means)) if is_overdispersed else stats.poisson(means)
        extra_zeros = expit(x[-1]) if is_inflated else 0
        return np.log((1 - extra_zeros) * base.pmf(X) + extra_zeros * (X == 0))

    initial = [np.log(MEANS), *np.zeros((is_overdispersed + is_inflated, 2, 2))]
    expected, n_parameters = maximize_likelihood(compute_log_densities, initial, weights)
    fit = mx.FiniteMixture([distribution(zero_inflated=is_inflated)], 2, tol=1e-10, random_state=0)
    fit.fit(X, sample_weight=weights)
    assert fit.log_likelihood_ == pytest.approx(expected, abs=1e-4)
    assert fit.n_parameters_ == n_parameters


def test_sizes_match_naive_optimizer_across_table_limit():
    X = make_truth(True, means=np.full((2, 1), float(TILE))).sample(300, 0)[0]
    expected = optimize.minimize_scalar(
        lambda size: -stats.nbinom(size, size / (size + X.mean())).logpmf(X).sum(), bounds=(0.1, 100)
    )
    fit = mx.FiniteMixture([NegativeBinomial()], 1).fit(X)
    assert fit.log_likelihood_ == pytest.approx(-expected.fun, abs=1e-6)


def test_large_counts_have_scipy_probabilities():
    X = np.array([0, 1, TILE - 1, TILE, TILE + 1, 1e4, 1e6])[:, None]
    means = np.full((2, 1), 300.0)
    for model, expected in [
        (make_truth(means=means), stats.poisson(300)),
        (make_truth(True, means=means), stats.nbinom(3, 3 / 303)),
    ]:
        np.testing.assert_allclose(model.score_samples(X), expected.logpmf(X[:, 0]), rtol=1e-11)


@pytest.mark.parametrize("is_inflated", [False, True])
def test_criterion_decides_zero_inflation(is_inflated):
    X = make_truth(is_inflated=is_inflated).sample(500, 1)[0]
    fit = mx.FiniteMixture([Poisson(zero_inflated="auto")], [1, 2, 3], random_state=0).fit(X)
    assert (fit.model_, fit.n_components_) == ("zero-inflated-poisson" if is_inflated else "poisson", 2)


def test_underdispersed_counts_reach_poisson_limit():
    X = np.random.default_rng(0).binomial(8, 0.5, (400, 1))
    fits = [mx.FiniteMixture([family()], 1).fit(X) for family in (Poisson, NegativeBinomial)]
    assert fits[1].log_likelihood_ == pytest.approx(fits[0].log_likelihood_, abs=1e-2)


def test_overshooting_newton_step_is_shortened():
    model = make_truth(is_overdispersed=True)
    layout, theta, selection = model.evaluator
    tiles = selection.make_tiles(Block(model.sample(500, 0)[0], np.ones(500), 0))
    run = Runs.from_parameters(layout, theta)
    run.advance(tiles, StoppingCriteria(0.0), 1)
    objectives = [run.objectives[0]]
    layout.get_view(run.slots[0, em.NEXT], 0)[counts.LOG_SIZES][:] -= 6
    run.slots[0, em.NEXT] = layout.prepare_parameters(run.slots[0, em.NEXT])
    for count in range(2, 12):
        run.advance(tiles, StoppingCriteria(0.0), count)
        objectives.append(run.objectives[0])
    assert objectives[1] == objectives[0] < objectives[-1]
    assert np.diff(objectives).min() > -1e-9


@pytest.mark.parametrize("distribution", [Poisson, NegativeBinomial])
@pytest.mark.parametrize("value", [-1, 2.5, 1e10])
def test_invalid_count_names_row_and_column(distribution, value):
    frame = pd.DataFrame(make_truth().sample(50, 0)[0], columns=["calls", "visits"])
    fit = mx.FiniteMixture([distribution()], 1).fit(frame)
    frame.loc[7, "visits"] = value
    for method in (fit.predict, fit.fit):
        with pytest.raises(mx.errors.InputError, match=r"'visits' has .* in row 7"):
            method(frame)


def test_overlap_is_enumerated():
    values = np.arange(100)
    first, second = stats.poisson.pmf(values, [[2], [7]])
    is_second = 0.4 * second > 0.6 * first
    matrix = make_truth(means=np.array([[2.0], [7]])).overlap().matrix
    assert [matrix[0, 1], matrix[1, 0]] == pytest.approx([first @ is_second, second @ ~is_second], abs=1e-10)


def test_density_plot_shows_probability_masses():
    X = make_truth(is_inflated=True).sample(300, 0)[0]
    fit = mx.FiniteMixture([Poisson([0], zero_inflated=True)], 1).fit(X[:, :1])
    values, masses = mx.plot.density(fit, X[:, :1], ax=Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(masses, np.exp(fit.score_samples(values[:, None])))
