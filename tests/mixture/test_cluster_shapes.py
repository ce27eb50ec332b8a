"""Samples with heavy tails, skew and missing values."""

import numpy as np
import pytest
from scipy import stats

import mixtura as mx
from mixtura.errors import InputError

MIXTURE = mx.Mixture([0.5, 0.5], [[0, 0], [5, 30]], [[[1, 6], [6, 100]], [[4, 0], [0, 9]]])


@pytest.mark.parametrize("shape", [{"df": 9}, {"skew": 1.5}, {"skew": -1, "df": 12}])
def test_clusters_keep_their_means_and_covariances(shape):
    X, labels = MIXTURE.sample(200_000, 0, **shape)
    for k in range(2):
        whitened = (X[labels == k] - MIXTURE.means[k]) @ np.linalg.inv(MIXTURE.cholesky[k]).T
        np.testing.assert_allclose(whitened.mean(0), 0, atol=0.015)
        np.testing.assert_allclose(np.cov(whitened.T), np.eye(2), atol=0.03)


def test_df_gives_multivariate_t():
    X, labels = MIXTURE.sample(20_000, 0, df=4)
    distances = MIXTURE.squared_distances(X[labels == 0])[0]
    assert stats.kstest(distances, stats.f(2, 4, scale=2 * (4 - 2) / 4).cdf).pvalue > 0.01


@pytest.mark.parametrize("skew", [-1, 0.3, 2])
def test_skew_is_the_skewness_of_uncorrelated_columns(skew):
    X, labels = MIXTURE.sample(400_000, 0, skew=skew)
    np.testing.assert_allclose(stats.skew(X[labels == 1]), skew, rtol=0.07)


def test_missing_rate_only_blanks_cells():
    X = MIXTURE.sample(10_000, 0, missing_rate=0.2)[0]
    is_missing = np.isnan(X)
    assert is_missing.mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(X[~is_missing], MIXTURE.sample(10_000, 0)[0][~is_missing])


def test_heavy_tails_lower_a_large_overlap_and_raise_a_small_one():
    for distance, sign in ((1.5, -1), (6, 1)):
        mixture = mx.Mixture([0.5, 0.5], [0, distance], [1, 1])
        X, labels = mixture.sample(200_000, 0, df=4)
        error = (mixture.predict(X) != labels).mean()
        assert error == pytest.approx(stats.t(4).sf(distance / 2 * np.sqrt(2)), rel=0.1)
        assert sign * (2 * error - mixture.overlap().average) > 0


@pytest.mark.parametrize(
    ("name", "value"), [("df", 2), ("df", "4"), ("df", np.nan), ("skew", np.inf), ("missing_rate", 1.5)]
)
def test_invalid_shape_is_rejected(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        MIXTURE.sample(10, 0, **{name: value})
