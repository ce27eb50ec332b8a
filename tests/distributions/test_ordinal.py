"""Ordered items against a general optimizer, and the order of their categories."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_mixtures import make_mixture
from missing_values import with_missing_values
from naive_likelihood import maximize_likelihood
from scipy.special import expit

import mixtura as mx
from mixtura.distributions import Categorical, Ordinal
from mixtura.distributions.ordinal import FittedOrdinal

SHIFTS = np.array([[0.0, 0, 0, 0], [3, -2, 2.5, 2]])
TRUTH = make_mixture([0.6, 0.4], FittedOrdinal.from_thresholds([np.array([-1.0, 0.5, 2])] * 4, SHIFTS))
CODES = TRUTH.sample(400, 0)[0].astype(int)
AGREEMENT = ["Strongly disagree", "Disagree", "Agree", "Strongly agree"]
RANKS = ["private", "corporal", "sergeant", "captain"]


def fit_ordinal(X, n_components=2, sample_weight=None):
    return mx.FiniteMixture([Ordinal()], n_components, tol=1e-10, random_state=0).fit(
        X, sample_weight=sample_weight
    )


def test_fit_matches_naive_optimizer():
    X = with_missing_values(CODES.astype(float), 0.1)

    def compute_log_densities(x):
        first, *log_gaps, shifts = x.reshape(4, 4)
        thresholds = np.cumsum([first, *np.exp(log_gaps)], axis=0)
        tables = np.diff(expit([thresholds, thresholds - shifts]), axis=1, prepend=0, append=1)
        return np.where(np.isnan(X), np.nan, np.log(tables[:, CODES, np.arange(4)]))

    expected, n_parameters = maximize_likelihood(compute_log_densities, [*np.zeros((3, 4)), SHIFTS[1]])
    fit = fit_ordinal(X)
    assert fit.log_likelihood_ == pytest.approx(expected, abs=1e-4)
    assert fit.n_parameters_ == n_parameters


def test_binary_items_give_latent_class_model():
    expected = mx.FiniteMixture([Categorical()], 2, tol=1e-10, random_state=0).fit(CODES // 2)
    assert fit_ordinal(CODES // 2).bic_ == pytest.approx(expected.bic_, abs=1e-4)


@pytest.mark.parametrize("category", [0, 1, 3])
def test_category_without_weight_takes_no_parameter(category):
    is_kept = CODES[:, 0] != category
    assert fit_ordinal(CODES, 2, is_kept * 1.0).bic_ == pytest.approx(
        fit_ordinal(CODES[is_kept]).bic_, abs=1e-4
    )


@pytest.mark.parametrize(
    "X",
    [
        10.0**CODES,
        np.array(AGREEMENT)[CODES],
        pd.DataFrame(np.array(AGREEMENT)[CODES]).astype("category"),
        pd.DataFrame(np.array(RANKS)[CODES]).astype(pd.CategoricalDtype(RANKS, ordered=True)),
        pl.DataFrame(np.array(RANKS)[CODES].tolist(), orient="row").cast(pl.Enum(RANKS)),
    ],
    ids=["numbers", "text", "unordered", "ordered", "enum"],
)
def test_fit_ignores_coding(X):
    expected, fit = fit_ordinal(CODES), fit_ordinal(X)
    np.testing.assert_allclose(fit.parameters_["estimate"], expected.parameters_["estimate"])
    np.testing.assert_allclose(fit.score_samples(X), expected.score_samples(CODES))


@pytest.mark.parametrize("dtype", [str, pd.CategoricalDtype(RANKS)])
def test_unknown_order_is_refused(dtype):
    with pytest.raises(mx.errors.InputError, match=r"column 'rank' is unknown.*ordered=True"):
        fit_ordinal(pd.DataFrame({"rank": np.array(RANKS)[CODES[:, 0]]}).astype(dtype))
