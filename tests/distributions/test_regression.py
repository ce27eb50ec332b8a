"""Regression mixtures against statsmodels and direct likelihoods, and their formulas."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import mixtura as mx
from mixtura.distributions import Regression
from mixtura.errors import DataWarning, InputError
from mixtura.io.models import _compute_checksum

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def make_frame(n=300, seed=0):
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < 0.35).astype(int)
    x, exposure = rng.uniform(1, 5, (2, n))
    group = rng.choice(list("abc"), n)
    predictor = np.where(labels, 2.5 - 0.6 * x, 0.7 * x - 1) + 0.4 * (group == "b")
    successes = rng.binomial(12, special.expit(predictor))
    responses = {
        "y": rng.normal(predictor, 0.2 + 0.1 * labels),
        "count": rng.poisson(exposure * np.exp(predictor)),
        "successes": successes,
        "failures": 12 - successes,
        "answer": np.where(successes > 6, "yes", "no"),
    }
    return pd.DataFrame({"x": x, "exposure": exposure, "group": group, "truth": labels, **responses})


FRAME = make_frame()


def fit_formula(formula, family="gaussian", k=2, frame=FRAME):
    return mx.FiniteMixture([Regression(formula, family=family)], k, random_state=0).fit(frame)


def get_estimates(fit):
    return fit.parameters_.pivot(index="parameter", columns="component", values="estimate")


@pytest.mark.parametrize(
    ("formula", "family", "response", "options"),
    [
        ("y ~ x + group", "gaussian", FRAME["y"], {}),
        (
            "count ~ x + group + offset(log(exposure))",
            "poisson",
            FRAME["count"],
            {"exposure": FRAME["exposure"]},
        ),
        ("cbind(successes, failures) ~ x + group", "binomial", FRAME[["successes", "failures"]], {}),
        ("answer ~ x + group", "binomial", FRAME["answer"] == "yes", {}),
    ],
)
def test_one_component_equals_statsmodels(formula, family, response, options):
    design = np.c_[np.ones(len(FRAME)), FRAME["x"], FRAME["group"] == "b", FRAME["group"] == "c"]
    expected = sm.GLM(response, design, getattr(sm.families, family.title())(), **options).fit()
    fit = fit_formula(formula, family, 1)
    estimates = get_estimates(fit).loc[["Intercept", "x", "group[b]", "group[c]"], 0]
    np.testing.assert_allclose(estimates, expected.params, atol=1e-6)
    assert fit.log_likelihood_ == pytest.approx(expected.llf, abs=1e-6)


def test_likelihood_of_logarithmic_response_includes_jacobian():
    frame = FRAME.assign(y=np.exp(FRAME["y"]))
    fit = fit_formula("log(y) ~ x", frame=frame)
    estimates = get_estimates(fit).T
    medians = np.exp(estimates["Intercept"].values + np.outer(frame["x"], estimates["x"]))
    densities = stats.lognorm.pdf(frame[["y"]], estimates["residual sd"], scale=medians)
    assert fit.log_likelihood_ == pytest.approx(np.log(densities @ fit.weights_).sum(), abs=1e-8)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x * group", "Intercept x group[b] group[c] x:group[b] x:group[c]"),
        ("0 + group / x", "group[a] group[b] group[c] group[a]:x group[b]:x group[c]:x"),
        ("C(truth) + np.log(x)", "Intercept truth[1] log(x)"),
        ("poly(x, 2) - 1", "poly(x,2)[1] poly(x,2)[2]"),
    ],
)
def test_terms_are_coded_as_in_r(terms, names):
    parameters = fit_formula(f"y ~ {terms}", k=1).parameters_["parameter"]
    assert [name.replace(" ", "") for name in parameters[1:-1]] == names.split()


def test_polynomials_are_orthonormal_and_span_the_powers():
    fit = fit_formula("y ~ poly(x, 3)", k=1)
    powers = fit_formula("y ~ x + I(x^2) + I(x**3)", k=1)
    assert fit.log_likelihood_ == pytest.approx(powers.log_likelihood_, abs=1e-8)
    centered = FRAME["x"] - FRAME["x"].mean()
    expected = centered @ FRAME["y"] / np.linalg.norm(centered)
    assert get_estimates(fit).loc["poly(x, 3)[1]", 0] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_result_does_not_depend_on_units_or_offsets(family):
    formula = f"{'y' if family == 'gaussian' else 'count'} ~ x + I(x**2) + group"
    expected = fit_formula(formula, family)
    fit = fit_formula(
        formula, family, frame=FRAME.assign(x=1e-9 * (FRAME["x"] + 1e4), y=1e7 * FRAME["y"] - 1e13)
    )
    np.testing.assert_array_equal(fit.labels_, expected.labels_)
    jacobian = len(FRAME) * np.log(1e7) if family == "gaussian" else 0
    assert fit.log_likelihood_ + jacobian == pytest.approx(expected.log_likelihood_, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["a b", "class", "v0", "1", "I(x)", "a`b", "x~'|\"", "größe ½", "print(1) [em]"]
)
def test_any_column_name_works(name):
    quoted = f"`{name.replace('`', '``')}`"
    frame = FRAME.rename(columns={"x": name, "y": "y.1"})
    fit = fit_formula(f"y.1 ~ {quoted} + log({quoted})", k=1, frame=frame)
    assert fit.log_likelihood_ == pytest.approx(fit_formula("y ~ x + log(x)", k=1).log_likelihood_)
    assert {name, f"log({name})"} < set(fit.parameters_["parameter"])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ print(x)", "gaussian", r"print\(x\) is not supported"),
        ("y ~ I([x][0])", "gaussian", "is not supported"),
        ("y ~ x^2", "gaussian", r"I\(x\*\*2\)"),
        ("y ~ x +", "gaussian", "not valid"),
        ("y ~ .", "gaussian", "Name each predictor"),
        ("x + y", "gaussian", "start with a response"),
        ("y ~ x + log(y)", "gaussian", "also a predictor"),
        ("y ~ xx", "gaussian", "no column 'xx'"),
        ("y ~ successes + failures", "gaussian", "'failures' is constant, or collinear"),
        ("successes ~ failures", "gaussian", "no residual variance"),
        ("y ~ log(x - 2)", "gaussian", r"'log\(x - 2\)' is nan in row"),
        ("y ~ sqrt(group)", "gaussian", "'group' is categorical"),
        ("y ~ C(count) * C(successes)", "gaussian", "limit of 100 coefficients"),
        ("y ~ x", "poisson", "a count is an integer"),
        ("count ~ x", "binomial", "0 or 1"),
        ("y ~ x", "gamma", "family must be one of"),
    ],
)
def test_invalid_formula_is_refused(formula, family, message):
    with pytest.raises(InputError, match=message):
        fit_formula(formula, family)


def test_model_file_with_foreign_operation_is_refused(tmp_path):
    path = tmp_path / "model.json"
    mx.save(fit_formula("y ~ log(x)"), path)
    document = json.loads(path.read_text().replace('"log"', '"load"'))
    path.write_text(json.dumps(document | {"checksum": _compute_checksum(document["parts"])}))
    with pytest.raises(InputError, match="is damaged"):
        mx.load(path)


def test_saved_model_omits_predictors_and_samples_given_them(tmp_path):
    fit = fit_formula("y ~ x + group")
    mx.save(fit, tmp_path / "model.json")
    loaded = mx.load(tmp_path / "model.json")
    with pytest.raises(InputError, match="holds no values of its predictors"):
        loaded.sample(5)
    rows, _ = loaded.sample(20, X=FRAME)
    sample = pd.DataFrame(rows, columns=loaded.feature_names_in_).infer_objects()
    assert sample["group"].tolist() == FRAME["group"].tolist() * 20
    pd.testing.assert_frame_equal(
        get_estimates(fit_formula("y ~ x + group", frame=sample)), get_estimates(fit), atol=0.05
    )
    assert mx.assess(loaded, FRAME, random_state=0).n_groups == 2


def test_incomplete_rows_do_not_count():
    frame = FRAME.copy()
    for row, column in enumerate(["y", "x", "group"]):
        frame.loc[row, column] = None
    with pytest.warns(DataWarning, match=r"lack a variable of a formula \(3\)"):
        fit = fit_formula("y ~ log(x) + group", frame=frame)
    assert fit.bic_ == pytest.approx(fit_formula("y ~ log(x) + group", frame=FRAME[3:]).bic_, abs=1e-5)
    with pytest.raises(InputError, match=r"Row 1 .* lacks a predictor"):
        fit.impute(frame)
    result = mx.cluster(frame, formula="y ~ log(x) + group", k=2, assess=False)
    assert result.labels.tolist() == result.predict(frame).tolist() == [-1] * 3 + fit.labels_[3:].tolist()


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("answer", "binomial")])
def test_separating_term_is_named_and_has_no_estimate(response, family):
    frame = FRAME.copy()
    frame.loc[frame["group"] == "c", ["count", "answer"]] = 0, "no"
    with pytest.warns(DataWarning, match=r"no estimate of 'group\[c\]': they separate"):
        estimates = get_estimates(fit_formula(f"{response} ~ x + group", family, 1, frame))
    expected = get_estimates(fit_formula(f"{response} ~ x + group", family, 1, frame[frame["group"] != "c"]))
    pd.testing.assert_frame_equal(estimates.dropna(), expected, atol=1e-5)


def test_replicates_of_a_design_are_not_duplicates():
    doses = np.geomspace(0.1, 50, 30).repeat(10)
    frame = pd.DataFrame({"dose": doses, "y": np.random.default_rng(0).random(300) < doses / (doses + 2)})
    assert fit_formula("y ~ log(dose)", "binomial", 1, frame).effective_sample_size_ == 300
    # Copies of the smallest and the largest response count, since those may be a floor and a ceiling.
    assert 300 <= fit_formula("y ~ x", frame=pd.concat([FRAME, FRAME])).effective_sample_size_ <= 302


@pytest.mark.parametrize("seed", range(4))
def test_few_rows_near_a_hyperplane_are_no_component(seed):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(80, 5)), columns=list("yabcd"))
    assert fit_formula("y ~ a + b + c + d", k="auto", frame=frame).n_components_ == 1


def test_values_of_a_rounded_response_are_no_components():
    frame = FRAME.assign(y=np.random.default_rng(5).normal(0.3 * FRAME["x"], 0.4).round())
    assert fit_formula("y ~ x", k="auto", frame=frame).n_components_ == 1


def test_far_response_is_left_out():
    frame = FRAME.assign(y=np.r_[1e6, FRAME["y"][1:]])
    fit = fit_formula("y ~ x + group", frame=frame)
    assert mx.assess(fit, frame, random_state=0).n_groups == 2
    assert fit.outliers_.tolist() == [0]
    assert fit.bic_ == pytest.approx(fit_formula("y ~ x + group", frame=FRAME[1:]).bic_, abs=1e-5)


def test_cluster_finds_crossing_lines_and_writes_a_report(tmp_path):
    frame = FRAME.rename(columns={"x": "dose [mg]"})
    result = mx.cluster(frame, formula="y ~ `dose [mg]` + group", k="1-3", truth="truth", out=tmp_path)
    assert result.n_groups == 2
    error = mx.metrics.misclassification(FRAME["truth"], result.labels)
    assert result.misclassification == pytest.approx(error, abs=0.03)
    np.testing.assert_array_equal(mx.load(tmp_path / "model.json").predict(frame), result.labels)
    assert "DeSarbo, 1995" in (tmp_path / "report.html").read_text()
