import dataclasses
import pickle

import numpy as np
import pytest
from scipy.stats import chi2, multivariate_normal

from mixtura import InputError, Mixture

EYE = np.eye(2)
MIXTURE = Mixture([0.7, 0.3], [[0, 0], [3, 100]], [[[1, 8], [8, 100]], [[2, -30], [-30, 900]]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.5, 0.9]}, "sum to 1, not 1.4"),
        ({"weights": [1.5, -0.5]}, r"weights\[1\] must be positive"),
        ({"weights": []}, "weights must be a list"),
        ({"means": [[0, 0]]}, "means must have a row for each of 2"),
        ({"means": [[0, 0], [np.nan, 0]]}, r"means\[1\] must be finite"),
        ({"means": [[0, 0], [1]]}, "means must hold numbers"),
        ({"covariances": EYE}, r"shape \(2, 2, 2\)"),
        ({"covariances": [EYE, [[1, 0.5], [0, 1]]]}, r"covariances\[1\] is not symmetric"),
        ({"covariances": [EYE, [[1e-8, 3], [3, 9e8]]]}, r"covariances\[1\] is singular"),
        ({"covariances": [[[0, 0], [0, 1]], EYE]}, r"covariances\[0\] is singular"),
        ({"covariances": [EYE, [[1, 2], [2, 1]]]}, r"covariances\[1\] is not positive definite"),
        ({"covariances": [-EYE, EYE]}, r"covariances\[0\] is not positive definite"),
    ],
)
def test_invalid_parameters_raise_input_error(change, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(MIXTURE, **change)


def test_mixture_is_immutable_and_copies_arguments():
    means = np.array([0.0, 1.0])
    mixture = Mixture([0.5, 0.5], means, [1, 2])
    means[0] = 9
    for instance in (mixture, pickle.loads(pickle.dumps(mixture))):
        assert instance.means.tolist() == [[0], [1]]
        with pytest.raises(ValueError, match="read-only"):
            instance.covariances[0] = 3
        with pytest.raises(dataclasses.FrozenInstanceError):
            instance.weights = None


def test_repr_shows_the_shape_and_the_components():
    assert repr(MIXTURE).splitlines()[0] == "Mixture(n_components=2, n_features=2)"
    assert repr(MIXTURE).splitlines()[-1].split() == ["1", "0.3", "3", "100"]
    assert "<td>0.7</td>" in MIXTURE._repr_html_()


def test_predict_takes_the_highest_weighted_density():
    X, _ = MIXTURE.sample(2000, random_state=0)
    parts = zip(MIXTURE.weights, MIXTURE.means, MIXTURE.covariances, strict=True)
    assert (
        MIXTURE.predict(X) == np.argmax([w * multivariate_normal(m, c).pdf(X) for w, m, c in parts], 0)
    ).all()
    with pytest.raises(InputError, match="1 columns"):
        MIXTURE.predict(X[:, :1])


def test_sample_has_the_moments_of_the_mixture_in_random_order():
    X, y = MIXTURE.sample(100_000, random_state=0)
    assert y.mean() == pytest.approx(0.3, abs=0.006)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.015
    for k in range(2):
        whitened = np.linalg.solve(
            np.linalg.cholesky(MIXTURE.covariances[k]), (X[y == k] - MIXTURE.means[k]).T
        )
        np.testing.assert_allclose(whitened.mean(1), 0, atol=0.025)
        np.testing.assert_allclose(np.cov(whitened), EYE, atol=0.035)
    assert (MIXTURE.sample(100_000, random_state=0)[0] == X).all()


def test_every_component_gets_a_row_if_there_are_enough():
    mixture = Mixture([1 - 2e-9, 1e-9, 1e-9], [0, 1, 2], [1, 1, 1])
    assert np.bincount(mixture.sample(10, random_state=0)[1]).tolist() == [8, 1, 1]
    assert mixture.sample(2, random_state=0)[1].tolist() == [0, 0]


@pytest.mark.parametrize("bounds", [None, (-50, 50)])
def test_sample_adds_outliers_and_noise_columns(bounds):
    X, y = MIXTURE.sample(500, 0, n_outliers=100, outlier_alpha=0.01, n_noise=2, bounds=bounds)
    assert X.shape == (600, 4)
    assert (y == -1).sum() == 100
    assert 30 < (y[:300] == -1).sum() < 70
    for mean, covariance in zip(MIXTURE.means, MIXTURE.covariances, strict=True):
        centred = X[y == -1, :2] - mean
        assert ((centred @ np.linalg.inv(covariance) * centred).sum(1) > chi2.ppf(0.99, 2)).all()
    low, high = bounds or (X[:, :2].min(), X[:, :2].max())
    np.testing.assert_allclose(
        np.quantile((X[:, 2:] - low) / (high - low), [0, 0.5, 1]), [0, 0.5, 1], atol=0.05
    )


def test_sample_applies_inverse_box_cox():
    mixture = Mixture([1], [[9, 0, 0, 0]], [np.eye(4)])
    plain, skewed = (mixture.sample(200, 0, box_cox=powers)[0].T for powers in (None, [0.5, 0, 1, 3]))
    expected = [(plain[0] / 2 + 1) ** 2 - 1, np.exp(plain[1]) - 1, plain[2], np.cbrt(3 * plain[3] + 1) - 1]
    np.testing.assert_allclose(skewed, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "n must be a whole number"),
        ({"n": 10**12}, "exceeds the limit"),
        ({"n_outliers": 5, "bounds": (0, 0.1)}, "Widen bounds"),
        ({"box_cox": [1, 1, 1]}, "each of the 2 columns"),
        ({"box_cox": [1, -1]}, "in column 1"),
    ],
)
def test_invalid_sample_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        MIXTURE.sample(**{"n": 100, "random_state": 0} | arguments)
