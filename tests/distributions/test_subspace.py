"""`Subspace` against the closed form of probabilistic PCA, a general optimiser, and known subspaces."""

import numpy as np
import pytest
from missing_values import with_missing_values
from scipy import optimize, special, stats

import mixtura as mx
from mixtura.distributions import Subspace
from mixtura.errors import InputError
from mixtura.metrics import adjusted_rand


def draw_subspaces(n, p, dimension, noise_deviations, separation=0.5):
    rng = np.random.default_rng(0)
    labels = np.arange(n) % len(noise_deviations)
    X = rng.standard_normal((n, p))
    for k, deviation in enumerate(noise_deviations):
        common = rng.standard_normal(((labels == k).sum(), dimension)) @ rng.standard_normal((dimension, p))
        X[labels == k] = deviation * X[labels == k] + 0.6 * common + separation * rng.standard_normal(p)
    return X, labels


def fit_subspace(X, n_components, *arguments, **options):
    return mx.FiniteMixture([Subspace(None, *arguments)], n_components, random_state=0, **options).fit(X)


@pytest.mark.parametrize("dimension", range(8))
def test_one_component_is_probabilistic_pca(dimension):
    X = draw_subspaces(300, 12, 7, [0.5])[0]
    variances = np.linalg.eigvalsh(np.cov(X.T, bias=True))[::-1]
    variances[dimension:] = variances[dimension:].mean()
    fit = fit_subspace(X, 1, dimension)
    assert fit.log_likelihood_ == pytest.approx(-150 * np.log(2 * np.pi * np.e * variances).sum(), abs=1e-3)
    assert fit.n_parameters_ == 12 + 12 * dimension - dimension * (dimension - 1) // 2 + 1


@pytest.mark.parametrize(("noise_variance", "missing_share"), [("varying", 0), ("shared", 0.03)])
def test_agrees_with_a_general_optimiser(noise_variance, missing_share):
    complete, labels = draw_subspaces(160, 4, 1, [0.4, 0.6], separation=1.5)
    X = with_missing_values(complete, missing_share)
    patterns, inverse = np.unique(np.isfinite(X), axis=0, return_inverse=True)

    def compute_loss(vector):
        means, loadings = vector[:16].reshape(2, 2, 4)
        noise = np.exp(vector[[16, 16 if noise_variance == "shared" else 17]])
        joint = np.tile(special.log_expit([vector[18], -vector[18]]), (len(X), 1))
        for k in range(2):
            covariance = np.outer(loadings[k], loadings[k]) + noise[k] * np.eye(4)
            for index, pattern in enumerate(patterns):
                normal = stats.multivariate_normal(means[k, pattern], covariance[np.ix_(pattern, pattern)])
                joint[inverse == index, k] += normal.logpdf(X[inverse == index][:, pattern])
        return -special.logsumexp(joint, 1).sum()

    start = np.r_[complete[labels == 0].mean(0), complete[labels == 1].mean(0), np.full(8, 0.3), -1, -1, 0]
    expected = optimize.minimize(compute_loss, start, method="BFGS", options={"gtol": 1e-3})
    assert fit_subspace(X, 2, 1, noise_variance).log_likelihood_ == pytest.approx(-expected.fun, abs=1e-3)


@pytest.mark.parametrize(
    ("n", "p", "dimension", "noise_deviations", "expected"),
    [
        (300, 10, 2, [0.3, 0.3], "S2-VE"),
        (600, 60, 5, [0.5, 0.7, 0.9], "S5-VV"),
        (120, 200, 3, [0.7] * 2, "S3-VE"),
    ],
)
def test_search_finds_the_dimension_and_the_components(n, p, dimension, noise_deviations, expected):
    X, labels = draw_subspaces(n, p, dimension, noise_deviations, separation=0.8)
    fit = fit_subspace(X, range(1, 5))
    assert (fit.model_, fit.n_components_) == (expected, len(noise_deviations))
    assert adjusted_rand(labels, fit.labels_) > 0.95
    assert fit.converged_


def test_wide_table_with_a_given_dimension_and_any_number_of_components():
    X, labels = draw_subspaces(300, 40, 3, [0.5, 0.5])
    assert adjusted_rand(labels, fit_subspace(with_missing_values(X, 0.05), "auto", 3).labels_) > 0.95


def test_components_with_one_mean_are_told_apart_by_their_directions():
    X, labels = draw_subspaces(400, 50, 3, [0.5, 0.5], separation=0)
    assert adjusted_rand(labels, fit_subspace(X, 2).labels_) > 0.9


def test_rotation_and_a_common_unit_do_not_matter():
    X = draw_subspaces(200, 8, 2, [0.5, 0.5])[0]
    expected = fit_subspace(X, 2, 2)
    fit = fit_subspace(1e3 * X @ stats.ortho_group.rvs(8, random_state=0) + 1e5, 2, 2)
    assert fit.log_likelihood_ + X.size * np.log(1e3) == pytest.approx(expected.log_likelihood_, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"), [((4,), "dimension is 4"), ((1, "equal"), "noise_variance must")]
)
def test_invalid_option_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_subspace(draw_subspaces(50, 4, 1, [1])[0], 2, *arguments)


@pytest.mark.parametrize(("n_clusters", "p"), [(3, 200), (10, 36), (18, 36)])
def test_spherical_clusters_are_not_merged_into_directions(n_clusters, p):
    rng = np.random.default_rng(5)
    labels = np.arange(n_clusters).repeat(50)
    X = rng.normal(0, 2, (n_clusters, p))[labels] + rng.normal(size=(len(labels), p))
    assert adjusted_rand(labels, mx.FiniteMixture([Subspace()], random_state=0).fit(X).labels_) == 1
