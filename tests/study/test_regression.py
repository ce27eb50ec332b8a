"""The figures of the thesis's printed tables, as R 4.2 fits them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formulas

from mixtura import InputError
from mixtura.study import Study, compare_models, regress


def load_published_table(preset):
    return Study.load(preset).published.table.set_axis(["w", "p", "y"], axis=1)


@pytest.fixture(scope="module")
def two_clusters():
    return load_published_table("two-clusters")


@pytest.fixture(scope="module")
def many_clusters():
    return load_published_table("many-clusters")


def test_logistic_models(two_clusters, many_clusters):
    fit = regress(two_clusters, "y", ["w", "p"], "logistic")
    assert list(fit.uncentred) == pytest.approx([-3.622416, 7.211372, 0.006436], abs=1e-6)
    assert fit.deviance == pytest.approx(0.18209, abs=1e-5)
    fit = regress(many_clusters, "y", ["w", "p"], "logistic")
    assert list(fit.uncentred) == pytest.approx([2.1510, -24.1801, -0.1140], abs=1e-4)
    assert fit.deviance == pytest.approx(1.1413, abs=1e-4)


def test_linear_model(two_clusters):
    fit = regress(two_clusters, "y", "w", "linear")
    assert list(fit.uncentred) == pytest.approx([0.007164, 0.554580], abs=1e-6)
    assert fit.shapiro_p_value == pytest.approx(0.7137, abs=1e-4)
    assert "Residual standard error: 0.003566 on 40 degrees of freedom" in fit.summary()
    assert "R-squared: 0.9959, adjusted: 0.9958\nF-statistic: 9734 on 1 and 40 DF" in fit.summary()


def test_quadratic_model(two_clusters):
    fit = regress(two_clusters, "y", "w", "quadratic")
    assert list(fit.uncentred) == pytest.approx([0.004017, 0.623199, -0.222804], abs=1e-6)
    assert list(fit.coefficients["standard_error"]) == pytest.approx([0.001213, 0.018862, 0.059164], abs=1e-6)
    assert fit.residual_standard_error == pytest.approx(0.003093, abs=1e-6)
    assert fit.shapiro_p_value == pytest.approx(0.8071, abs=1e-4)


def test_dimension_is_significant_with_two_clusters(two_clusters):
    for model, p_value in (("linear", 0.0105), ("quadratic", 0.0027)):
        fit = regress(two_clusters, "y", ["w", "p"], model).pruned()
        assert fit.coefficients.loc["p", "p_value"] == pytest.approx(p_value, abs=1e-4)


def test_second_order_model_ranks_first_with_one_square_pruned(many_clusters):
    choice = compare_models(many_clusters, "y", ["w", "p"])
    assert list(choice.table["model"]) == ["second-order", "quadratic", "logistic", "linear"]
    assert choice.best.equation == "y = 0.979525 - 8.65095·w + 32.0164·w² - 0.0143158·p - 0.148708·w·p"
    assert choice.best.r_squared == pytest.approx(0.9901, abs=1e-4)


def test_pruning_preserves_term_hierarchy(two_clusters):
    noise = np.random.default_rng(0).normal(0, 1e-3, len(two_clusters))
    table = two_clusters.assign(
        y=(two_clusters.w - two_clusters.w.mean()) * (two_clusters.p - two_clusters.p.mean()) + noise
    )
    fit = regress(table, "y", ["w", "p"]).pruned(0.001)
    assert list(fit.coefficients.index) == ["(Intercept)", "w", "p", "w·p"]
    assert fit.coefficients.loc[["w", "p"], "p_value"].min() > 0.001


@pytest.mark.parametrize(("model", "tolerance"), [("second-order", 1e-9), ("logistic", 0.005)])
def test_leave_one_out_error_against_refits(many_clusters, model, tolerance):
    errors = [
        regress(many_clusters.drop(row), "y", ["w", "p"], model).predict(many_clusters.loc[[row]])["fitted"][
            0
        ]
        - many_clusters.y[row]
        for row in many_clusters.index
    ]
    error = regress(many_clusters, "y", ["w", "p"], model).leave_one_out_error
    assert error == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=tolerance)


def test_predictions_against_least_squares(many_clusters):
    points = pd.DataFrame({"w": [0.02, 0.15], "p": [3, 10]})
    expected = (
        formulas.ols("y ~ w * p + I(w**2) + I(p**2)", many_clusters)
        .fit()
        .get_prediction(points)
        .summary_frame(0.1)
    )
    predicted = regress(many_clusters, "y", ["w", "p"]).predict(points, level=0.9)
    np.testing.assert_allclose(predicted.iloc[:, 2:], expected.drop(columns="mean_se"), atol=1e-10)


def test_predict_outside_grid_requires_extrapolate(many_clusters):
    fit = regress(many_clusters, "y", ["w", "p"], "logistic")
    with pytest.raises(InputError, match="p = 11 is outside the grid, which runs from 2 to 10"):
        fit.predict(w=0.1, p=[5, 11])
    with pytest.raises(InputError, match="needs a value of p"):
        fit.predict(w=0.1)
    row = fit.predict(w=0.5, p=11, extrapolate=True).iloc[0]
    assert 0 < row.prediction_low < row.low < row.fitted < row.high < row.prediction_high <= 1


@pytest.mark.parametrize("model", ["logistic", "quadratic", "second-order"])
def test_t_values_are_scale_invariant(many_clusters, model):
    unscaled = regress(many_clusters, "y", ["w", "p"], model)
    scaled = regress(
        many_clusters.assign(w=many_clusters.w * 1e-6, p=many_clusters.p * 1e6), "y", ["w", "p"], model
    )
    np.testing.assert_allclose(scaled.coefficients["t"], unscaled.coefficients["t"], rtol=1e-7)


def test_exact_fit_emits_no_warning(many_clusters, recwarn):
    choice = compare_models(many_clusters.assign(y=2 - many_clusters.w), "y", ["w", "p"])
    assert choice.best.leave_one_out_error < 1e-12
    assert "between 0 and 1" in choice.skipped["logistic"]
    assert "y = 2 - 1·w" in choice.best.summary()
    assert not recwarn.list


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(y=1), "y does not vary"),
        (lambda table: table.assign(y=table.y.where(table.index != 3)), "y has no value in row 3"),
        (lambda table: table.assign(p=2 * table.w), "are collinear"),
        (lambda table: table.iloc[[0, 6, 12]], "needs 8 grid cells"),
        (lambda table: table.drop(columns="p"), "no column 'p'"),
    ],
)
def test_invalid_table_raises(many_clusters, change, message):
    with pytest.raises(InputError, match=message):
        regress(change(many_clusters), "y", ["w", "p"])
