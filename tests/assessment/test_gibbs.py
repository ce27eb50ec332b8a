import numpy as np
import pytest

from mixtura.kernels import gibbs

R = np.random.default_rng
COVARIANCE = np.array([[2.0, 0.8, -0.5], [0.8, 1.0, 0.2], [-0.5, 0.2, 1.5]])


def test_labels_follow_their_probabilities():
    labels, uniforms = np.empty(1000), (np.arange(1000) + 0.5) / 1000
    gibbs.draw_labels(np.array([[0.2], [0.0], [0.5], [0.3]]).repeat(1000, axis=1), uniforms, labels)
    assert np.bincount(labels.astype(int)).tolist() == [200, 0, 500, 300]


def test_missing_values_have_the_conditional_distribution():
    given, mean = np.tile([np.nan, 3.0, np.nan], (20_000, 1)), np.array([1.0, 2.0, 3.0])
    rows, precision = given.copy(), np.linalg.inv(COVARIANCE)
    gibbs.draw_missing_values(
        given, np.zeros(20_000), mean[None], precision[None], R(0).normal(size=40_000), rows
    )
    assert rows.mean(0) == pytest.approx(mean + COVARIANCE[1], abs=0.03)
    assert np.cov(rows.T) == pytest.approx(COVARIANCE - np.outer(COVARIANCE[1], COVARIANCE[1]), abs=0.04)


def test_parameters_have_the_conjugate_moments():
    rng, labels, moments = R(0), np.repeat([0.0, 1.0], [20, 40]), np.empty((2, 4, 4))
    rows, nu = rng.multivariate_normal(np.zeros(3), COVARIANCE, 60), 3 + 4
    gibbs.accumulate_moments(rows, labels, np.zeros((2, 3)), np.zeros((3, 3)), moments)
    draws = []
    for normals in rng.normal(size=(4000, 3, 5, 3)):
        weights, covariances = np.empty(2), np.empty((2, 3, 3))
        gibbs.draw_parameters(
            moments, np.array([5.0, 4.0]), normals, np.eye(3), weights, np.zeros((2, 3)), covariances
        )
        draws.append(np.r_[weights[0], covariances[0].ravel()])
    assert np.mean(draws, 0)[0] == pytest.approx(25 / 70, abs=0.005)
    assert np.var(draws, 0)[0] == pytest.approx(25 * 45 / 70**2 / 71, rel=0.1)
    expected = (nu * np.eye(3) + rows[:20].T @ rows[:20]) / (nu + 20 - 4)
    assert np.mean(draws, 0)[1:] == pytest.approx(expected.ravel(), abs=0.03)


@pytest.mark.parametrize(
    ("scales", "sizes", "alike"),
    [([1] * 6, [100] * 6, True), ([1, 2, 4, 8, 0.5, 0.2], [400, 100, 50, 20, 20, 10], False)],
)
def test_the_strengths_follow_how_alike_the_components_are(scales, sizes, alike):
    rng, labels, moments, strengths = (
        R(0),
        np.arange(6).repeat(sizes),
        np.empty((6, 3, 3)),
        np.full(2, 8.0),
    )
    rows = rng.normal(size=(600, 2)) * np.array(scales)[labels, None]
    gibbs.accumulate_moments(rows, labels.astype(float), np.zeros((6, 2)), np.zeros((2, 2)), moments)
    for _ in range(300):
        gibbs.draw_strengths(moments, np.eye(2), rng.normal(size=2), rng.exponential(size=2), strengths)
    assert (strengths > 20).all() if alike else (strengths < 4).all()
