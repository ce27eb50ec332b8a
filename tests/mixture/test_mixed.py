import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_mixtures import make_categorical, make_mixture
from missing_values import naive_e_step, with_missing_values
from samples import BLOB_LABELS, BLOBS, YES_NO, R
from scipy.stats import norm

import mixtura as mx
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.errors import DataWarning
from mixtura.metrics import adjusted_rand
from mixtura.runtime.blocks import Block

ANSWERS = np.where(R(0).rand(150) < 0.8, BLOB_LABELS, R(1).randint(3, size=150))
COLUMNS = {
    "colour": np.array(["red", "green", "blue"])[ANSWERS],
    "x": BLOBS[:, 0],
    "scale": R(2).randint(1, 6, 150),
    "y": BLOBS[:, 1],
}
TABLE = pd.DataFrame(COLUMNS)


def mixed_model(mixture, tables):
    return make_mixture(mixture.weights, *mixture.fitted.distributions, make_categorical(tables))


@pytest.mark.parametrize("table", [TABLE, pl.DataFrame(COLUMNS), TABLE.to_numpy(), TABLE.convert_dtypes()])
def test_tells_items_from_measurements(table):
    fit = mx.MixedMixture(model="EII", random_state=0).fit(table)
    assert fit.levels_ == (("blue", "green", "red"), (1, 2, 3, 4, 5))
    assert fit.means_.shape == (3, 2)
    assert fit.n_parameters_ == 2 + 3 * 2 + 1 + 3 * (2 + 4)
    assert adjusted_rand(BLOB_LABELS, fit.predict(table)) == 1


def test_the_user_may_name_the_items():
    fit = mx.MixedMixture(3, "VVI", items=["colour"], random_state=0).fit(TABLE)
    assert (fit.items_, fit.measurements_) == (("colour",), ("x", "scale", "y"))


def test_likelihood_and_imputation_are_those_of_the_product():
    X = with_missing_values(np.c_[BLOBS[:, 0], ANSWERS, BLOBS[:, 1]])
    fit = mx.MixedMixture(3, "VVV", random_state=0).fit(X)
    densities, shares, completed, _ = naive_e_step(X[:, ::2], fit.weights_, fit.means_, fit.covariances_)
    given = ~np.isnan(X[:, 1])
    shares[given] *= fit.probabilities_[0].T[ANSWERS[given]]
    assert fit.log_likelihood_ == pytest.approx((densities + np.log(shares.sum(1))).sum())
    shares /= shares.sum(1, keepdims=True)
    np.testing.assert_allclose(fit.impute(X)[:, ::2], np.einsum("ik,ika->ia", shares, completed), atol=1e-9)
    np.testing.assert_array_equal(
        fit.impute(X)[~given, 1], (shares @ fit.probabilities_[0]).argmax(1)[~given]
    )


@pytest.mark.parametrize("share", [0, 0.2])
def test_recovers_groups_that_only_the_items_tell_apart(share):
    mixture = mx.Mixture([0.5, 0.3, 0.2], [[0, 0], [0, 0], [4, 1]], [[[1, 0.5], [0.5, 1]]] * 3)
    truth = mixed_model(mixture, ([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.4, 0.4, 0.2]],) * 4)
    X = with_missing_values(truth.sample(8000, 0)[0], share)
    fit = mx.MixedMixture([2, 3, 4], ["EII", "EEE"], items=range(2, 6), random_state=0).fit(X)
    assert (fit.model_, fit.n_components_) == ("EEE", 3)
    np.testing.assert_allclose(fit.weights_, mixture.weights, atol=0.02)
    np.testing.assert_allclose(fit.means_, mixture.means, atol=0.1)
    np.testing.assert_allclose(fit.probabilities_, truth.distributions[1].probabilities, atol=0.05)


def test_weights_units_and_coding():
    counts = R(3).randint(4, size=150)
    weighted = mx.MixedMixture(3, "VVV", random_state=0).fit(TABLE, sample_weight=counts)
    other = TABLE.assign(colour=ANSWERS * 9, x=TABLE.x * 1e6, y=TABLE.y / 1e6).iloc[
        np.arange(150).repeat(counts)
    ]
    assert mx.MixedMixture(3, "VVV", random_state=0).fit(other).bic_ == pytest.approx(weighted.bic_)


def test_overlap_has_its_closed_form():
    model = mixed_model(mx.Mixture([0.5, 0.5], [0, 2], [1, 1]), ([[0.8, 0.2], [0.2, 0.8]],))
    one_way = 0.8 * norm.sf(1 + np.log(4) / 2) + 0.2 * norm.sf(1 - np.log(4) / 2)
    assert model.overlap().maximum == pytest.approx(2 * one_way, abs=0.003)


def test_one_kind_of_column_gives_that_kinds_fit():
    assert mx.MixedMixture(2, random_state=0).fit(YES_NO).bic_ == pytest.approx(2004.35, abs=0.01)
    fit = mx.MixedMixture(3, "VVV", random_state=0).fit(BLOBS)
    assert fit.log_likelihood_ == pytest.approx(-588.2165, abs=1e-4)
    assert fit.response_table_.empty


def test_a_redundant_measurement_is_named_and_sampled():
    with pytest.warns(DataWarning, match="'total' is a linear function"):
        fit = mx.MixedMixture(3, "EII", random_state=0).fit(TABLE.assign(total=TABLE.x + TABLE.y))
    rows, _ = fit.sample(20)
    np.testing.assert_allclose((rows[:, 1] + rows[:, 3] - rows[:, 4]).astype(float), 0, atol=1e-9)
    assert set(rows[:, 0]) == {"red", "green", "blue"}


def test_refit_from_the_model_alone_reaches_the_same_optimum():
    X = with_missing_values(np.c_[ANSWERS, BLOBS])
    fit = mx.MixedMixture(3, "EEE", items=[0], random_state=0).fit(X)
    models = fit.density_.make_refit_models(X)
    tiles = models.column_selection.make_tiles(Block(X, np.ones(150), 0))
    runs = Runs.from_labels(models.make_layout("EEE", 3), tiles.pad(fit.labels_[None]))
    runs.advance(tiles, StoppingCriteria(1e-7), 500)
    assert runs.objectives[0] == pytest.approx(fit.log_likelihood_, abs=1e-4)


@pytest.mark.parametrize(
    ("table", "items", "message"),
    [
        (TABLE, ["color"], "not 'color'"),
        (TABLE, [4], "not 4"),
        (TABLE, ["scale"], "'colour' is a measurement"),
        (TABLE.assign(x=1.5, y=0.0), "auto", "Every measurement is constant: 'x', 'y'"),
        (TABLE.assign(y=np.inf), "auto", "infinity in row 0, column 3"),
        (TABLE.assign(y=pd.Timestamp(0)), "auto", "'y' holds dates"),
    ],
)
def test_bad_input_is_named(table, items, message):
    with pytest.raises(mx.InputError, match=message):
        mx.MixedMixture(items=items).fit(table)
