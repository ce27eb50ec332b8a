import numpy as np
import pytest
from samples import BLOBS
from scipy.spatial.distance import pdist, squareform
from scipy.stats import spearmanr

import mixtura as mx
from mixtura.classical import scaling
from mixtura.classical.scaling import scale


@pytest.mark.parametrize("n", [3, 40, 150])
def test_mds_recovers_plane(n):
    given = pdist(BLOBS[:n])
    coordinates = mx.mds(given)
    np.testing.assert_allclose(pdist(coordinates), given)
    np.testing.assert_allclose(mx.mds(squareform(given)), coordinates)
    np.testing.assert_allclose(mx.mds(BLOBS[:n] + 1e4, metric="euclidean"), coordinates, atol=1e-9)
    assert not mx.mds(given, 3)[:, 2].any()


def test_mds_finds_repeated_eigenvalues():
    angles = np.arange(240) * np.pi / 120
    given = pdist(np.c_[np.cos(angles), np.sin(angles)])
    np.testing.assert_allclose(pdist(mx.mds(given)), given)


def test_eigenvalues_and_fit_follow_their_definitions(iris):
    square = squareform(pdist(iris, "cityblock"))
    centring = np.eye(150) - 1 / 150
    values = np.linalg.eigvalsh(-centring @ square**2 @ centring / 2)[::-1]
    result = scale(iris, metric="cityblock")
    assert values[-1] < -1
    np.testing.assert_allclose(result.eigenvalues, values, atol=1e-8)
    np.testing.assert_allclose((result.coordinates**2).sum(axis=0), values[:2])
    assert result.goodness_of_fit == pytest.approx(values[:2].sum() / np.abs(values).sum())
    assert result.squared_fit == pytest.approx((values[:2] ** 2).sum() / (values**2).sum())


def test_euclidean_scaling_needs_no_distance_matrix(iris):
    assert repr(scale(iris, metric="euclidean")).startswith(
        "Scaling(150 objects, 2 dimensions, goodness_of_fit=0.9777"
    )
    np.testing.assert_allclose(mx.mds(iris, metric="euclidean", variables=True), mx.mds(pdist(iris.T)))


def test_large_matrix_returns_only_leading_eigenvalues(iris, monkeypatch):
    full = scale(pdist(iris))
    monkeypatch.setattr(scaling, "MAX_FULL_SPECTRUM", 100)
    leading = scale(pdist(iris))
    np.testing.assert_allclose(leading.eigenvalues, full.eigenvalues[:2])
    assert leading.measures == pytest.approx({"squared_fit": full.squared_fit})


def test_nonmetric_scaling_recovers_order_of_transformed_distances():
    given = pdist(np.random.default_rng(0).uniform(size=(40, 2))) ** 3
    result = scale(given, method="nonmetric")
    assert result.stress < 0.01
    assert spearmanr(pdist(result.coordinates), given)[0] > max(
        0.999, spearmanr(pdist(mx.mds(given)), given)[0]
    )


@pytest.mark.parametrize("method", ["classical", "nonmetric"])
@pytest.mark.parametrize("n", [4, 120])
def test_coinciding_objects_stay_at_the_origin(method, n):
    assert not mx.mds(np.zeros((n, n)), method=method).any()


@pytest.mark.parametrize(
    ("D", "options", "message"),
    [
        (BLOBS, {}, "name a metric"),
        ([1, 1, 1], {"n_components": 4}, "only 3 objects"),
        ([1, 1, 1], {"method": "sammon"}, "method must be"),
        (np.arange(3001.0)[:, None], {"method": "nonmetric", "metric": "euclidean"}, "at most 3,000"),
    ],
)
def test_invalid_input_raises_input_error(D, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.mds(D, **options)
