import numpy as np
import pytest
from scipy.stats import norm

from mixtura.assessment.methods import assess_mixture
from mixtura.mixture.fitting import fit_gaussian

R = np.random.default_rng


def bootstrapped(X, n_components, model, **options):
    fit = fit_gaussian(X, n_components=n_components, model=model, random_state=0)
    return assess_mixture(fit, X, random_state=0, **options)


def test_the_statistic_is_twice_the_gain_in_likelihood(iris):
    result = bootstrapped(iris, 2, "VEV", test=True, n_bootstrap=99)
    assert result.test.statistic == pytest.approx(2 * (215.726 - 186.074), abs=0.05)  # mclust's optima
    assert result.test.p_value == 0.01
    assert "favours 3 components rather than 2 (p = 0.01)" in result.verdict()[-1]


def test_the_p_value_is_uniform_when_there_is_one_component():
    samples = R(0).normal(size=(40, 80, 2))
    p_values = np.array([bootstrapped(X, 1, "EEE", test=True, n_bootstrap=19).test.p_value for X in samples])
    assert p_values.mean() == pytest.approx(0.525, abs=0.12)
    assert (p_values <= 0.1).mean() <= 0.2


@pytest.mark.parametrize("n", [600, 60_000])
def test_intervals_of_separate_clusters_are_the_textbook_ones(n):
    small = np.arange(n) % 3 == 0
    X = R(0).normal(size=(n, 2)) * [1, 5] + 100 * small[:, None]
    X = np.c_[X, 2 * X[:, 0]]
    result = bootstrapped(X, 2, "VVI", intervals=True, n_bootstrap=400).intervals
    z = norm.ppf(0.975)
    assert np.diff(result.weights)[:, 0] == pytest.approx(2 * z * np.sqrt(2 / 9 / n), rel=0.15)
    errors = np.array([1, 5, 2]) / np.sqrt([[2 * n / 3], [n / 3]])
    assert np.diff(result.means)[..., 0] == pytest.approx(2 * z * errors, rel=0.2)
    centers = np.array([X[~small].mean(0), X[small].mean(0)])
    assert (np.abs(result.means.mean(2) - centers) < errors / 2).all()
