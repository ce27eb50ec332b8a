import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_mixtures import make_categorical, make_mixture
from missing_values import with_missing_values
from samples import GROUPS, LIKERT, YES_NO, R
from scipy.stats import chi2_contingency
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx
from mixtura import datasets
from mixtura.distributions.identification import is_identified
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.errors import DataWarning
from mixtura.metrics import adjusted_rand
from mixtura.mixture.overlap import estimate_overlap
from mixtura.runtime.blocks import ArrayRows, Block


def fitted(X, n_components=2, **weights):
    return mx.LatentClass(n_components, random_state=0).fit(X, **weights)


def random_model(n_classes, n_levels, concentration=1.0):
    rng = R(0)
    tables = tuple(rng.dirichlet([concentration] * count, n_classes) for count in n_levels)
    return make_mixture(rng.dirichlet([8] * n_classes), make_categorical(tables))


def naive_joint(model, codes):
    joint = np.tile(model.weights, (len(codes), 1))
    for column, table in zip(codes.T, model.category_probabilities.values(), strict=True):
        given = ~np.isnan(column)
        joint[given] *= table.T[column[given].astype(int)]
    return joint


def all_patterns(model):
    return np.array(list(itertools.product(*map(range, model.distributions[0].n_categories))), dtype=float)


@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
@parametrize_with_checks([mx.LatentClass(), mx.MixedMixture(model=["VVI", "EEE"])])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("table", "n_classes", "log_likelihood", "n_parameters"),
    [
        (datasets.carcinoma, 2, -317.2568, 15),
        (datasets.carcinoma, 3, -293.7050, 23),
        (datasets.carcinoma, 4, -289.2858, 31),
        (datasets.values, 2, -504.4677, 9),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_reaches_polcas_optima(table, n_classes, log_likelihood, n_parameters, seed):
    fit = mx.LatentClass(n_classes, random_state=seed).fit(table())
    assert fit.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-4)
    assert fit.n_parameters_ == n_parameters


CODINGS = {
    "from 1": YES_NO + 1,
    "signs": 2 * YES_NO - 1,
    "gaps": YES_NO * 9,
    "reversed": 1 - YES_NO,
    "fractions": (YES_NO / 4).astype("f4"),
    "booleans": YES_NO == 1,
    "text": np.where(YES_NO, "yes", "no"),
    "lists": np.where(YES_NO, "yes", "no").tolist(),
    "pandas": pd.DataFrame(np.where(YES_NO, "yes", "no")).add_prefix("q"),
    "spare category": pd.DataFrame(YES_NO).astype(pd.CategoricalDtype([1, 7, 0])),
    "intervals": pd.DataFrame(YES_NO).apply(pd.cut, bins=2),
    "polars": pl.DataFrame(np.where(YES_NO, "yes", "no")),
}


@pytest.mark.parametrize("coding", CODINGS)
def test_the_coding_changes_nothing(coding):
    fit = fitted(CODINGS[coding], "auto")
    assert (fit.n_components_, fit.n_parameters_) == (2, 13)
    assert (round(fit.log_likelihood_, 3), round(fit.bic_, 2)) == (-965.098, 2004.35)
    np.testing.assert_array_equal(fit.labels_, fitted(YES_NO).labels_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(CODINGS[coding]), fit.labels_)


def test_the_coding_does_not_steer_the_search():
    X = R(0).randint(4, size=(120, 6))  # noise, which has many optima
    first, second = (
        mx.LatentClass(4, tol=1e-13, random_state=0).fit(each) for each in (X, np.array([5, 0, 3, 1])[X])
    )
    np.testing.assert_allclose(first.summary_.best[2:8], second.summary_.best[2:8], rtol=1e-8)


@pytest.mark.parametrize("copies", [1, 100])  # a large table is reduced to its patterns
def test_weights_equal_repeated_rows(copies):
    patterns, counts = np.unique(YES_NO, axis=0, return_counts=True)
    weighted, repeated = (
        fitted(patterns, sample_weight=counts * copies),
        fitted(YES_NO.repeat(copies, axis=0)),
    )
    assert weighted.log_likelihood_ == pytest.approx(-965.098 * copies, rel=1e-6)
    assert weighted.bic_ == pytest.approx(repeated.bic_)
    assert len(repeated.labels_) == 300 * copies


@pytest.mark.parametrize("dtype", [float, "Int64", "string", "category", object])
def test_missing_answers(dtype):
    X = YES_NO.astype(float)
    X[np.arange(1, 300), np.arange(1, 300) % 6] = np.nan
    table = pd.DataFrame(X).astype(dtype)
    fit = fitted(table)
    assert fit.n_parameters_ == 13
    assert fit.log_likelihood_ == pytest.approx(np.log(naive_joint(fit.density_, X).sum(1)).sum())
    np.testing.assert_allclose(fit.predict_proba([[None] * 6])[0], fit.weights_)
    assert np.mean(fit.impute(table).astype(float)[np.isnan(X)] == YES_NO[np.isnan(X)]) > 0.75


@pytest.mark.parametrize("n_classes", [1, 3, 11])
@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
def test_a_step_equals_the_textbook_one(n_classes):
    X = with_missing_values(random_model(3, [2, 2, 2, 2, 5, 3, 4, 40, 1, 2]).sample(700, 0)[0])
    weights, start = R(1).rand(700), np.arange(700) % n_classes
    before, after = (
        mx.LatentClass(init=start, tol=0, max_iter=steps).fit(X, sample_weight=weights).density_
        for steps in (1, 2)
    )
    codes = before.schema.encode(X)
    joint = naive_joint(before, codes)
    shares = joint / joint.sum(1, keepdims=True)
    np.testing.assert_allclose(before.predict_proba(X), shares, atol=1e-12)
    shares *= weights[:, None]
    old, new = shares.sum(0).argsort(), after.weights.argsort()
    for column, table in zip(codes.T, after.category_probabilities.values(), strict=True):
        counts = shares.T @ (column[:, None] == np.arange(table.shape[1]))
        np.testing.assert_allclose(table[new], (counts / counts.sum(1, keepdims=True))[old], atol=1e-10)


@pytest.mark.parametrize("share", [0, 0.2])
def test_recovers_known_parameters(share):
    truth = random_model(3, [2, 3, 4, 5] * 3)
    X, labels = truth.sample(30_000, 0)
    fit = mx.LatentClass([2, 3, 4], init="emEM", random_state=0).fit(with_missing_values(X, share))
    order = [np.bincount(fit.labels_[labels == k]).argmax() for k in range(3)]
    assert fit.n_components_ == 3
    np.testing.assert_allclose(fit.weights_[order], truth.weights, atol=0.015)
    np.testing.assert_allclose(
        fit.response_table_.T.to_numpy()[order], np.hstack(truth.distributions[0].probabilities), atol=0.025
    )


def test_an_answer_that_a_class_has_lost_comes_back():
    best = fitted(YES_NO)
    lost = best.probabilities_[0].copy()
    lost[0] = lost[0].round()
    model = make_mixture(best.weights_, make_categorical([lost, *best.probabilities_[1:]]))
    layout, theta, column_selection = model.evaluator
    runs = Runs.from_parameters(layout, theta)
    runs.advance(
        column_selection.make_tiles(Block(YES_NO * 1.0, np.ones(300), 0)), StoppingCriteria(1e-3), 500
    )
    assert runs.objectives[0] == pytest.approx(-965.098, abs=0.01)


def test_scales_give_their_groups_and_no_more():
    assert adjusted_rand(GROUPS, fitted(LIKERT, "auto").labels_) > 0.85
    one_population = np.clip(np.round(R(0).randn(500, 4) + 3), 1, 5)
    assert fitted(one_population, "auto").n_components_ == 1
    assert mx.MixedMixture(random_state=0).fit(one_population).n_components_ == 1


def test_goodness_of_fit_has_goodmans_figures():
    values = datasets.values()
    result = fitted(values).goodness_of_fit(values)
    assert result == pytest.approx((2.720, 2.720, 6, 0.843, 216), abs=1e-3)


def test_goodness_of_fit_counts_the_patterns_that_nobody_gave():
    X = with_missing_values(LIKERT - 1, 0.05)
    fit = fitted(X)
    complete, patterns = X[~np.isnan(X).any(1)], all_patterns(fit.density_)
    observed = (complete == patterns[:, None]).all(2).sum(1)
    expected = len(complete) * naive_joint(fit.density_, patterns).sum(1)
    result = fit.goodness_of_fit(X)
    assert result.chi_square == pytest.approx(((observed - expected) ** 2 / expected.clip(1e-99)).sum())
    assert np.isnan(result.p_value)


def test_bivariate_residuals_of_one_class_are_the_test_of_independence():
    residuals = fitted(LIKERT, 1).bivariate_residuals(LIKERT)
    test = chi2_contingency(pd.crosstab(LIKERT[:, 0], LIKERT[:, 2]))
    assert residuals.loc[0, 2] == residuals.loc[2, 0] == pytest.approx(test.statistic / test.dof)


def test_bivariate_residuals_point_out_a_dependent_pair():
    X = with_missing_values(
        np.c_[YES_NO, np.where(R(7).rand(300) < 0.7, YES_NO[:, 1], YES_NO[:, 1][::-1])], 0.1
    )
    residuals = fitted(X).bivariate_residuals(X).stack()
    assert residuals[residuals > 8].index.tolist() == [(1, 6), (6, 1)]


@pytest.mark.parametrize(
    ("n_levels", "most"),
    [([9], 1), ([5, 5], 1), ([2] * 3, 2), ([2] * 4, 2), ([2] * 5, 5), ([3] * 3, 3), ([2] * 6, 9)],
)
def test_knows_how_many_classes_are_identified(n_levels, most):
    assert is_identified(n_levels, most)
    assert not is_identified(n_levels, most + 1)


def test_warns_of_a_model_that_is_not_identified():
    with pytest.warns(DataWarning, match="3 components are not identified"):
        fitted(datasets.values(), 3)


def test_overlap_is_exact_and_simulation_agrees():
    model = random_model(3, [2, 3, 4, 2])
    joint = naive_joint(model, all_patterns(model))
    expected = np.einsum("ni,nij->ij", joint / model.weights, joint[:, None] > joint[:, :, None]) + np.eye(3)
    np.testing.assert_allclose(model.overlap().matrix, expected, atol=1e-12)
    np.testing.assert_allclose(
        estimate_overlap(model.evaluator, model.weights, model.draw, 4, np.random.default_rng(0)).matrix,
        expected,
        atol=0.01,
    )


@pytest.mark.parametrize("n_items", [3, 40])
def test_identical_classes_split_their_ties(n_items):
    twins = make_mixture([0.5, 0.5], make_categorical(([[0.3, 0.7]] * 2,) * n_items))
    assert twins.overlap().maximum == pytest.approx(1)


def test_samples_hold_the_answers_as_given():
    fit = fitted(CODINGS["text"])
    rows, labels = fit.sample(20_000)
    assert np.mean(rows[labels == 1, 0] == "yes") == pytest.approx(
        fit.response_table_.loc[(0, "yes"), 1], abs=0.02
    )


def test_an_unseen_answer_is_named():
    table = CODINGS["pandas"].copy()
    fit = fitted(table)
    table.loc[7, "q2"] = "maybe"
    with pytest.raises(mx.InputError, match="Item 'q2' has the answer 'maybe' in row 7"):
        fit.predict(table)
    expected = fit.predict_proba(table.replace("maybe", None))
    np.testing.assert_array_equal(fit.set_params(unseen="missing").predict_proba(table), expected)


@pytest.mark.parametrize("cell", [2, -1, 0.5])
def test_a_cell_that_is_no_code_is_named(cell):
    with pytest.raises(mx.InputError, match=f"Column 5 .* has {cell} in row 0"):
        fitted(YES_NO, 1).density_.predict(ArrayRows(np.array([[0, 0, 0, 0, 0, cell]])))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.c_[np.arange(2002) // 2, np.arange(2002) % 2], "1,001 different answers"),
        (np.zeros((3, 2001)), "limit of 2,000 items"),
        (np.c_[YES_NO, np.full(300, np.nan)], "Column 6 .* no answers"),
        (np.c_[YES_NO, np.full(300, np.inf)], "infinity in row 0"),
        (np.zeros((9, 3)), "only 1 distinct"),
    ],
)
def test_bad_tables_are_refused(X, message):
    with pytest.raises(mx.InputError, match=message):
        fitted(X)


@pytest.mark.parametrize("column", [R(3).randn(300), np.arange(300), [f"p{i}" for i in range(300)]])
def test_a_column_that_differs_in_every_row_is_left_out(column):
    table = pd.DataFrame(YES_NO, columns=list("abcdef")).assign(extra=column)
    with pytest.warns(DataWarning, match="'extra' differs in every row"):
        fit = fitted(table, "auto")
    assert (fit.n_parameters_, fit.bic_) == (13, pytest.approx(2004.35, abs=0.01))
    assert len(fit.response_table_) == 12
    np.testing.assert_array_equal(fit.predict(table.assign(extra=0.5)), fit.labels_)
    np.testing.assert_array_equal(fit.impute(table)[:, -1], column)
    with pytest.raises(ValueError, match="'a' has the answer 7"):
        fit.predict(table.assign(a=7))


def test_fractional_codes_and_a_lone_item_of_many_answers_stay_items():
    assert fitted(YES_NO + 0.5).bic_ == pytest.approx(2004.35, abs=0.01)
    assert fitted(np.arange(30).repeat(20)[:, None], 1).n_parameters_ == 29


def test_measurements_alone_have_no_classes():
    with pytest.raises(ValueError, match="none is an item"):
        fitted(R(0).randn(50, 3))


@pytest.mark.parametrize("estimator", [mx.LatentClass, mx.GaussianMixture, mx.DiscriminantAnalysis])
def test_shares_are_refused_as_frequencies(estimator):
    with pytest.raises(ValueError, match="weights add up to 1, which is too few"):
        estimator(weight_type="frequency").fit(YES_NO, GROUPS, sample_weight=np.full(300, 1 / 300))


def test_huge_weights_overflow_nothing():
    with np.errstate(over="raise"):
        fit = mx.LatentClass(2, weight_type="frequency", random_state=0).fit(
            YES_NO, sample_weight=np.full(300, 1e9)
        )
    assert fit.log_likelihood_ == pytest.approx(-965.098e9, rel=1e-6)
