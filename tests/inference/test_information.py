import numpy as np
import pytest
from missing_values import with_missing_values
from naive_information import check_information

import mixtura as mx
from mixtura.distributions import Categorical, Factor, Gaussian, Skewed, StudentT, Subspace
from mixtura.distributions.covariance_models import MODELS
from mixtura.inference.information import compute_information

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def draw_measurements(n=300):
    rng = np.random.default_rng(1)
    labels = np.arange(n) % 3 == 0
    first, second = rng.standard_normal((2, n, 3)) @ (np.eye(3) + 0.3 * rng.standard_normal((2, 3, 3)))
    return np.where(labels[:, None], first + 3, second), labels


@pytest.mark.parametrize("missing_share", [0, 0.1])
@pytest.mark.parametrize("model", MODELS)
def test_information_of_each_covariance_model_matches_differences(model, missing_share):
    X, labels = draw_measurements()
    X = with_missing_values(X, missing_share)
    fit = mx.GaussianMixture(2, model=model, init=labels.astype(int), tol=1e-12).fit(X)
    assert check_information(fit, X).null_space.size == 0


def test_information_of_a_product_with_noise_matches_differences():
    X, labels = draw_measurements()
    rng = np.random.default_rng(2)
    X[:30] = rng.uniform(-8, 10, (30, 3))
    X = with_missing_values(np.hstack([X, rng.binomial(2, 0.3 + 0.4 * labels[:, None], (300, 2))]), 0.05)
    distributions = [Gaussian([0, 1, 2], "VEE"), Categorical()]
    fit = mx.FiniteMixture(distributions, 2, noise=True, tol=1e-12, random_state=0).fit(X)
    assert check_information(fit, X).null_space.size == 0


def test_two_items_do_not_identify_two_classes():
    rng = np.random.default_rng(0)
    X = rng.binomial(1, np.where(rng.random((500, 1)) < 0.5, 0.3, 0.7), (500, 2))
    model = mx.LatentClass(2, random_state=0).fit(X).density_
    # Four patterns determine three of the five parameters.
    assert compute_information(model, model.as_rows(X)).null_space.shape == (5, 2)


@pytest.mark.parametrize(
    "distribution",
    [
        Factor(None, 2, "shared", "varying"),
        Factor(None, 2, "varying", "shared"),
        Subspace(None, 2, "shared"),
        StudentT([0, 1], "VEV", "varying"),
        Skewed([0, 1], "VVI"),
        Skewed([0, 1], "EEV"),
    ],
    ids=repr,
)
def test_information_under_shared_parameters_matches_differences(distribution):
    rng = np.random.default_rng(3)
    labels = (np.arange(1000) % 3 == 0).astype(int)
    X = rng.standard_normal((1000, 2)) @ rng.standard_normal((2, 7)) + rng.standard_t(5, (1000, 7))
    X = np.exp((X + 6 * labels[:, None]) / 10)
    fit = mx.FiniteMixture([distribution], 2, init=labels, tol=1e-13).fit(X)
    assert check_information(fit, X).null_space.size == 0
