import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import BLOB_LABELS, BLOBS, R
from sklearn.base import clone

import mixtura as mx
from mixtura.distributions import Categorical, Factor, Gaussian

COLUMNS = {
    "name": [f"row {index}" for index in range(150)],
    "x": BLOBS[:, 0],
    "colour": np.array(["red", "green", "blue"])[np.where(R(0).rand(150) < 0.8, BLOB_LABELS, 0)].tolist(),
    "y": BLOBS[:, 1],
}
TABLE = pd.DataFrame(COLUMNS)
DISTRIBUTIONS = [Gaussian(["x", "y"], model="EEE"), Categorical("colour")]


@pytest.mark.parametrize("table", [TABLE, pl.DataFrame(COLUMNS)])
def test_uses_only_the_named_columns(table):
    fit = clone(mx.FiniteMixture(DISTRIBUTIONS, range(1, 5), random_state=0)).fit(table)
    preset = mx.MixedMixture(range(1, 5), "EEE", random_state=0).fit(TABLE.drop(columns="name"))
    pd.testing.assert_frame_equal(fit.selection_, preset.selection_)
    assert (fit.measurements_, fit.items_) == (("x", "y"), ("colour",))
    np.testing.assert_array_equal(fit.predict(TABLE[["y", "colour", "x"]]), preset.labels_)
    assert mx.assess(fit, table, random_state=0).n_groups == 3


def test_columns_of_an_array_go_by_index():
    X = np.c_[R(1).randn(150), BLOBS]
    fit = mx.FiniteMixture([Gaussian([2, 1], "VVV")], 3, random_state=0).fit(X)
    expected = mx.GaussianMixture(3, "VVV", random_state=0).fit(BLOBS)
    np.testing.assert_allclose(fit.means_, expected.means_, atol=1e-4)
    np.testing.assert_allclose(fit.covariances_, expected.covariances_, atol=1e-4)
    intervals = mx.assess(fit, X, intervals=True, n_bootstrap=40, random_state=0).intervals.means
    assert ((intervals[..., 0] < fit.means_) & (fit.means_ < intervals[..., 1])).all()


def test_parameters_are_a_tidy_table():
    fit = mx.FiniteMixture(DISTRIBUTIONS, 3, random_state=0).fit(TABLE)
    table = fit.parameters_
    assert list(table) == ["component", "column", "parameter", "estimate", "standard_error"]
    estimates = table.set_index(["parameter", "column", "component"])["estimate"].sort_index()
    np.testing.assert_array_equal(estimates["weight"], fit.weights_)
    np.testing.assert_array_equal(estimates["mean"]["y"], fit.means_[:, 1])
    np.testing.assert_array_equal(estimates["covariance with 'x'"]["y"], fit.covariances_[:, 0, 1])
    np.testing.assert_array_equal(
        estimates["probability of red"]["colour"], fit.response_table_.loc[("colour", "red")]
    )


def test_options_of_several_distributions_are_searched_in_turn():
    rng = R(0)
    labels = rng.randint(2, size=600)
    correlated = rng.randn(600, 2) @ [[1, 0.9], [0, 0.4]] + 5 * labels[:, None]
    spherical = rng.randn(600, 2) * (1 + 2 * labels[:, None])
    X = np.c_[correlated, spherical]
    models = ["EII", "VII", "EEE", "VVV"]
    fit = mx.FiniteMixture(
        [Gaussian([0, 1], models), Gaussian([2, 3], models)], [1, 2, 3], random_state=0
    ).fit(X)
    assert (fit.model_, fit.n_components_) == ("EEE+VII", 2)
    assert fit.selection_["model"].nunique() < len(models) ** 2
    assert fit.bic_ == fit.selection_["bic"].min()


def test_number_of_factors_is_searched_beside_items():
    rng = R(0)
    X = np.c_[rng.randn(400, 2) @ rng.randn(2, 8) + rng.randn(400, 8) / 2, rng.randint(2, size=400)]
    fit = mx.FiniteMixture([Factor(), Categorical(8)], [1, 2], random_state=0).fit(X)
    assert (fit.model_, fit.n_components_) == ("F2-EE", 1)


@pytest.mark.parametrize(
    ("distributions", "message"),
    [
        ([Gaussian(["x", "z"])], "no column 'z'"),
        ([Gaussian(["x", "y"]), Categorical("x")], "'x' is given twice"),
        ([Gaussian([])], "has no columns"),
        ([Gaussian(["x", "colour"])], "'colour'"),
        (Gaussian("x"), "must be a list"),
        ([], "must be a list"),
    ],
)
def test_invalid_distributions_are_named(distributions, message):
    with pytest.raises(mx.InputError, match=message):
        mx.FiniteMixture(distributions).fit(TABLE)


def test_absent_column_is_named():
    fit = mx.FiniteMixture(DISTRIBUTIONS, 2, random_state=0).fit(TABLE)
    with pytest.raises(mx.InputError, match="lacks columns that the model needs: 'y'"):
        fit.predict(TABLE.drop(columns="y"))
