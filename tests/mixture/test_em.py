"""The EM loop and the covariance models, held against slow and obviously right versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.special import gammaln, logsumexp, multigammaln
from scipy.stats import multivariate_normal

import mixtura as mx
from mixtura.distributions.covariance_models import COVARIANCE_MODELS, MODELS


def volume(matrix):
    return np.linalg.det(matrix) ** (1 / len(matrix))


def naive_covariances(model, scatter, counts):
    """The closed forms of Celeux and Govaert (1995)."""
    p = scatter.shape[1]
    if model.endswith("II"):
        scatter = np.trace(scatter, axis1=1, axis2=2)[:, None, None] * np.eye(p) / p
    elif model.endswith("I"):
        scatter = scatter * np.eye(p)
    if model == "EEV":
        spectra, axes = np.linalg.eigh(scatter)
        return axes * (spectra.sum(0) / counts.sum()) @ axes.mT
    if model[0] == "V":
        return scatter / counts[:, None, None]
    if model[1] == "V":
        volumes = np.array([volume(each) for each in scatter])
        return scatter / volumes[:, None, None] * volumes.sum() / counts.sum()
    return np.repeat([scatter.sum(0) / counts.sum()], len(counts), axis=0)


def moments(X, responsibilities):
    counts = responsibilities.sum(0)
    means = responsibilities.T @ X / counts[:, None]
    deviations = X - means[:, None]
    return counts, means, (deviations * responsibilities.T[:, :, None]).mT @ deviations


def naive_em(model, X, weights, labels, steps):
    responsibilities = np.eye(labels.max() + 1)[labels]
    for _ in range(steps + 1):
        counts, means, scatter = moments(X, responsibilities * weights[:, None])
        parts = zip(counts / counts.sum(), means, naive_covariances(model, scatter, counts), strict=True)
        joint = np.array([np.log(share) + multivariate_normal(*rest).logpdf(X) for share, *rest in parts]).T
        responsibilities = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    return weights @ logsumexp(joint, axis=1)


def clusters(seed, n, p, n_components, distance=1.5):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % n_components
    mixing = np.eye(p) + rng.normal(size=(n_components, p, p)) / (2 * np.sqrt(p))
    centers = distance * rng.normal(size=(n_components, p))
    return np.einsum("ijk,ik->ij", mixing[labels], rng.normal(size=(n, p))) + centers[labels], labels


@pytest.mark.parametrize("model", ["EII", "VII", "EEI", "EVI", "VVI", "EEE", "EEV", "EVV", "VVV"])
@given(seed=st.integers(0, 999), n=st.integers(150, 500), p=st.integers(2, 7), n_components=st.integers(1, 4))
def test_plain_steps_equal_the_naive_ones(model, seed, n, p, n_components):
    X, labels = clusters(seed, n, p, n_components)
    weights = np.random.default_rng(seed).uniform(0.5, 2, n)
    fit = mx.GaussianMixture(model=model, init=labels, tol=0, max_iter=3, weight_type="frequency")
    fit.fit(X, sample_weight=weights)
    assert fit.n_iter_ == 3
    # EEV's eigenvectors are refined from step to step, not solved anew.
    tolerance = 1e-5 if model == "EEV" else 1e-11
    assert fit.log_likelihood_ == pytest.approx(naive_em(model, X, weights, labels, 3), rel=tolerance)


def test_a_table_of_many_blocks_takes_the_same_steps():
    X, labels = clusters(0, 45_001, 3, 2)
    fit = mx.GaussianMixture(model="VVV", init=labels, tol=0, max_iter=4).fit(X)
    assert fit.log_likelihood_ == pytest.approx(naive_em("VVV", X, np.ones(len(X)), labels, 4), rel=1e-12)


@pytest.mark.parametrize("p", [8, 9, 10, 12])
def test_register_blocks_cover_the_lower_triangle(p):
    X, labels = clusters(p, 333, p, 2)
    fit = mx.GaussianMixture(model="VVV", init=labels, tol=0, max_iter=2).fit(X)
    assert fit.log_likelihood_ == pytest.approx(naive_em("VVV", X, np.ones(len(X)), labels, 2), rel=1e-12)


def test_split_run_equals_naive_steps_on_any_thread_count():
    X, labels = clusters(0, 9001, 60, 3, distance=0.1)
    one, three = (
        mx.GaussianMixture(model="VVV", init=labels, tol=0, max_iter=2, n_jobs=n_jobs).fit(X)
        for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(one.covariances_, three.covariances_)
    assert one.log_likelihood_ == pytest.approx(naive_em("VVV", X, np.ones(len(X)), labels, 2), rel=1e-12)


def constrained(model, free, n_components, p):
    """Covariances of the model from unconstrained numbers, exactly as many as it has parameters."""
    numbers, pieces = iter(free), []
    for letter, size in zip(model, (1, p - 1, p * (p - 1) // 2), strict=True):
        copies = {"I": 0, "E": 1, "V": n_components}[letter]
        taken = [[next(numbers) for _ in range(size)] for _ in range(copies)] or np.zeros((1, size))
        pieces.append(np.broadcast_to(taken, (n_components, size)))
    assert next(numbers, None) is None
    turns = np.zeros((n_components, p, p))
    turns[:, *np.triu_indices(p, 1)] = pieces[2]
    axes = expm(turns - turns.mT)
    return axes * np.exp(pieces[0] + np.c_[pieces[1], -pieces[1].sum(1)])[:, None] @ axes.mT


@pytest.mark.parametrize("model", MODELS)
def test_each_model_reaches_the_optimum_of_a_general_optimiser(model):
    X, labels = clusters(1, 240, 3, 2, distance=100)
    counts, _, scatter = moments(X, np.eye(2)[labels])

    def deviance(covariances):
        traces = np.trace(np.linalg.solve(covariances, scatter), axis1=1, axis2=2)
        return counts @ np.linalg.slogdet(covariances)[1] + traces.sum()

    starts = (
        np.random.default_rng(0).normal(size=(4, COVARIANCE_MODELS[model].count_parameters(2, 3) - 6)) / 2
    )
    options = {"bounds": [(-4, 4)] * starts.shape[1], "tol": 1e-12}
    best = min(
        minimize(lambda free: deviance(constrained(model, free, 2, 3)), x, **options).fun for x in starts
    )
    fit = mx.GaussianMixture(model=model, init=labels).fit(X)
    assert deviance(fit.covariances_) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_plain_steps_never_lose_likelihood(model):
    X, labels = clusters(2, 300, 4, 3, distance=0.5)
    fits = [mx.GaussianMixture(model=model, init=labels, tol=0, max_iter=steps).fit(X) for steps in range(12)]
    assert (np.diff([fit.log_likelihood_ for fit in fits]) > 0).all()


def test_acceleration_reaches_the_optimum_of_plain_em_in_far_fewer_passes():
    X, labels = clusters(3, 1500, 2, 3, distance=0.7)
    quick = mx.GaussianMixture(model="VVV", init=labels).fit(X)
    same_passes, patient = (
        mx.GaussianMixture(model="VVV", init=labels, tol=0, max_iter=steps).fit(X)
        for steps in (2 * quick.n_iter_, 20_000)
    )
    assert quick.log_likelihood_ == pytest.approx(patient.log_likelihood_, abs=1e-5)
    assert same_passes.log_likelihood_ < quick.log_likelihood_


def test_the_shrunken_criterion_is_the_marginal_likelihood_where_memberships_are_certain():
    X, labels = clusters(4, 300, 2, 4, distance=200)
    labels = labels[keep := np.arange(300) > 60 * labels]
    X, (n, p) = X[keep], X[keep].shape
    counts, _, scatter = moments(X, np.eye(4)[labels])

    def deviance(free):
        alpha, nu, psi = np.exp(free) + np.array([0, p, 0])
        weights = (
            gammaln(4 * alpha) - gammaln(4 * alpha + n) + (gammaln(alpha + counts) - gammaln(alpha)).sum()
        )
        covariances = (
            multigammaln((nu + counts) / 2, p)
            - multigammaln(nu / 2, p)
            + nu * p / 2 * np.log(nu * psi)
            - (nu + counts) / 2 * np.linalg.slogdet(nu * psi * np.eye(p) + scatter)[1]
        )
        return -2 * (weights + covariances.sum() - n * p / 2 * np.log(np.pi))

    fit = mx.GaussianMixture(model="shrunken-EII", init=labels).fit(X)
    assert fit.bic_ == pytest.approx(minimize(deviance, np.zeros(3)).fun + (4 * p + 3) * np.log(n), abs=1e-3)
