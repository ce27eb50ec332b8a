"""Every registered distribution passes the same checks, alone and beside another."""

import itertools
import pickle
from dataclasses import replace
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from known_mixtures import make_categorical, make_mixture
from matplotlib.figure import Figure
from missing_values import with_missing_values
from naive_information import check_information

import mixtura as mx
from mixtura.assessment import standard_errors
from mixtura.distributions.bounds import Bounds
from mixtura.distributions.censored import CensoredOption, FittedCensored
from mixtura.distributions.column_basis import ColumnBasis
from mixtura.distributions.counts import FittedNegativeBinomial, FittedPoisson
from mixtura.distributions.covariance_models import COVARIANCE_MODELS
from mixtura.distributions.factor import FittedFactor
from mixtura.distributions.factor_layout import FactorStructure
from mixtura.distributions.growth import FittedGrowth, SubjectGrowth
from mixtura.distributions.ordinal import FittedOrdinal
from mixtura.distributions.power_transform import PowerTransform
from mixtura.distributions.skewed import FittedSkewed
from mixtura.distributions.student import FittedStudentT
from mixtura.distributions.subject_model import Visits
from mixtura.distributions.subspace import FittedSubspace
from mixtura.metrics import adjusted_rand
from mixtura.runtime.blocks import Block
from mixtura.runtime.sources import as_rows
from mixtura.schema.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")

WEIGHTS = [0.65, 0.35]


class Case(NamedTuple):
    """A specification, true parameters for two components, and a quadrature rule that suits every column."""

    distribution: Any
    truth: Any
    nodes: np.ndarray
    masses: np.ndarray


def make_trapezoid_rule(low, high, count):
    nodes, step = np.linspace(low, high, count, retstep=True)
    return nodes, np.full(count, step)


def make_gaussian_case():
    mixture = mx.Mixture(WEIGHTS, [[0, 0], [4, 3]], [[[1, 0.5], [0.5, 1]], [[0.5, -0.2], [-0.2, 1.5]]])
    truth = mixture.fitted.distributions[0]
    return Case(mx.distributions.Gaussian(model="VVV"), truth, *make_trapezoid_rule(-9, 13, 111))


def make_student_case():
    gaussian = make_gaussian_case().truth
    # With df=4, half of a covariance matrix is the scale matrix that has this covariance.
    truth = FittedStudentT(replace(gaussian, covariances=gaussian.covariances / 2), np.array([4.0, 4.0]))
    # The substitution x = 2 + 3 sinh(t) reaches far into the tails.
    steps, masses = make_trapezoid_rule(-6, 6, 241)
    nodes = 2 + 3 * np.sinh(steps)
    return Case(mx.distributions.StudentT(model="VVV"), truth, nodes, 3 * np.cosh(steps) * masses)


def make_categorical_case():
    tables = [[[0.8, 0.1, 0.1], [0.1, 0.2, 0.7]], [[0.1, 0.85, 0.05], [0.6, 0.1, 0.3]]] * 3
    return Case(mx.distributions.Categorical(), make_categorical(tables), np.arange(3.0), np.ones(3))


def make_factor_case():
    loadings = np.array([[0.9, 0.7, 0.8], [0.6, 0.8, 0.7]])[:, :, None]
    parameters = (np.array([[0.0, 0, 0], [4, -3, 3]]), loadings, np.full((2, 3), 0.5))
    refit = (np.ones(3), np.zeros(3), loadings[0], False)
    truth = FittedFactor(
        FactorStructure(1, False, False), *parameters, ColumnBasis.from_subset(np.arange(3), 3), *refit
    )
    return Case(
        mx.distributions.Factor(None, 1, "varying", "varying"), truth, *make_trapezoid_rule(-11, 12, 47)
    )


def make_poisson_case():
    truth = FittedPoisson.from_dict({"means": np.array([[1.0, 9, 0.5], [7, 2, 4]])})
    return Case(mx.distributions.Poisson(), truth, np.arange(40.0), np.ones(40))


def make_negative_binomial_case():
    parameters = {
        "means": [[3.0, 30], [25, 4]],
        "sizes": [[5.0, 8], [6, 10]],
        "extra_zeros": [[0.1, 0.05]] * 2,
    }
    truth = FittedNegativeBinomial.from_dict({name: np.array(values) for name, values in parameters.items()})
    return Case(mx.distributions.NegativeBinomial(zero_inflated=True), truth, np.arange(250.0), np.ones(250))


def make_censored_case(form):
    extra_masses = np.array([[[0.2, 0.1], [0.1, 0.15]], [[0.05, 0.1], [0.1, 0.05]]]) * (form != "tobit")
    means = np.array([[-2.0, 1.5], [2, -2]] if form == "two-part" else [[1.0, 6], [7, 1]])
    bounds = Bounds(np.zeros(2), np.full(2, 8.0))
    deviations = np.array([[1.0, 0.8], [0.7, 0.9]])
    truth = FittedCensored(CensoredOption(form, "varying"), bounds, means, deviations, extra_masses)
    nodes, masses = np.polynomial.legendre.leggauss(200)
    distribution = mx.distributions.Censored(None, 0, 8, form, "varying")
    return Case(distribution, truth, np.r_[0, 4 * nodes + 4, 8], np.r_[1, 4 * masses, 1])


def make_ordinal_case():
    shifts = np.outer([-0.35, 0.65], [4, -3, 3.5, 3, -4])
    truth = FittedOrdinal.from_thresholds([np.array([-2.0, -0.8, 1.5])] * 5, shifts)
    return Case(mx.distributions.Ordinal(), truth, np.arange(4.0), np.ones(4))


def make_subspace_case():
    factor = make_factor_case()
    truth = FittedSubspace.from_dict(factor.truth.to_dict())
    return factor._replace(distribution=mx.distributions.Subspace(None, 1, "varying"), truth=truth)


def make_skewed_case():
    """Log-normal components: y = ln x from 1e-6 to 1e6."""
    span = np.log(1e12)
    transform = PowerTransform(*np.outer([1, 1, 1e-6 - 1, 1e6 - 1, -span, span, -1, span], np.ones(2)))
    covariances = np.array([[[0.8, 0.4], [0.4, 0.8]], [[0.3, -0.1], [-0.1, 0.4]]])
    basis = ColumnBasis.from_subset(np.arange(2), 2)
    means = np.array([[-1.0, -1.0], [2.0, 1.5]])
    truth = FittedSkewed(COVARIANCE_MODELS["VVV"], means, covariances, transform, basis, np.zeros(2))
    logs, steps = make_trapezoid_rule(-9, 9, 91)
    return Case(mx.distributions.Skewed(model="VVV"), truth, np.exp(logs), np.exp(logs) * steps)


def make_regression_case(family, formula, *quadrature):
    """The response comes first. The design, and the predictors to resample, are those of a fit to any rows."""
    distribution = mx.distributions.Regression(formula, family)
    n_columns = len(distribution.columns)
    distribution = replace(distribution, columns=list(range(n_columns)))
    rng = np.random.default_rng(0)
    successes = rng.integers(21, size=500)
    X = np.c_[successes, 20 - successes, rng.uniform(-1, 1, 500)][:, -n_columns:]
    fitted = mx.FiniteMixture([distribution], 1).fit(X).density_.distributions[0]
    coefficients = np.linalg.solve(fitted.model.design.to_terms, [[0.5, 3.0], [0.8, -0.6]]).T
    deviations = np.array([0.5, 0.4]) if family == "gaussian" else np.ones(2)
    truth = replace(
        fitted, coefficients=coefficients, deviations=deviations, is_determined=np.ones((2, 2), bool)
    )
    return Case(distribution, truth, *quadrature)


def make_growth_case():
    """The rows are the statistics of subjects with one to six visits."""
    rng = np.random.default_rng(0)
    subjects = np.arange(300).repeat(rng.integers(1, 7, 300))
    visits = Visits(rng.uniform(-1, 1, (len(subjects), 2)), subjects)
    growth = mx.distributions.Growth("y ~ time", "id", "time")
    model = growth.build_subject_model(Schema.from_names(["y", "time"]), visits)
    coefficients = np.linalg.solve(model.fixed.design.to_terms, [[0.5, 4.0], [1.5, -1.5]]).T
    loadings = np.array([[0.6, 0.0], [0.15, 0.3]])
    conditions = Block(model.summarize(visits), np.ones(300), 0)
    parameters = (coefficients, np.ones((2, 2), bool), model, loadings, 0.5)
    truth = FittedGrowth(model.fixed, *parameters, conditions=conditions)
    return Case(SubjectGrowth(model=model), truth, None, None)


CASES = {
    "growth": make_growth_case(),
    "regression_gaussian": make_regression_case("gaussian", "y ~ x", *make_trapezoid_rule(-6, 9, 151)),
    "regression_poisson": make_regression_case("poisson", "y ~ x", np.arange(150.0), np.ones(150)),
    "regression_binomial": make_regression_case("binomial", "cbind(s, f) ~ x", np.arange(21.0), np.ones(21)),
    "skewed": make_skewed_case(),
    "subspace": make_subspace_case(),
    "censored_tobit": make_censored_case("tobit"),
    "censored_inflated": make_censored_case("inflated"),
    "censored_two_part": make_censored_case("two-part"),
    "ordinal": make_ordinal_case(),
    "poisson": make_poisson_case(),
    "negative_binomial": make_negative_binomial_case(),
    "gaussian": make_gaussian_case(),
    "categorical": make_categorical_case(),
    "factor": make_factor_case(),
    "student": make_student_case(),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(params=[name for name, case in CASES.items() if not case.truth.is_conditional])
def joint_case(request):
    """A distribution that models all of its columns."""
    return CASES[request.param]


@pytest.fixture(params=[name for name, case in CASES.items() if not case.truth.subject_model])
def row_case(request):
    """A distribution of the table's own rows. test_growth.py has the same checks on tables of visits."""
    return CASES[request.param]


def draw_rows(case, n, missing_share=0.0):
    rows, labels = make_mixture(WEIGHTS, case.truth).sample(n, 0)
    if case.truth.subject_model:  # a subject has all of its statistics, or none
        missing_share /= rows.shape[1]
    return with_missing_values(rows, missing_share), labels


def fit_case(case, X, sample_weight=None, **options):
    return mx.FiniteMixture([case.distribution], 2, random_state=0, **options).fit(
        X, sample_weight=sample_weight
    )


def test_every_registered_distribution_has_a_case():
    expected = {getattr(mx.distributions, name).fitted_class for name in mx.distributions.__all__}
    assert {type(case.truth) for case in CASES.values()} == expected


def test_density_integrates_to_one(joint_case):
    indices = np.array(
        list(itertools.product(range(len(joint_case.nodes)), repeat=joint_case.truth.shape[1]))
    )
    densities = np.exp(make_mixture(WEIGHTS, joint_case.truth).score_samples(joint_case.nodes[indices]))
    assert densities @ joint_case.masses[indices].prod(1) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_regression_integrates_to_one_and_imputes_its_mean(family):
    case = CASES[f"regression_{family}"]
    model = make_mixture(WEIGHTS, case.truth)
    rows = np.c_[case.nodes, 20 - case.nodes, np.full(len(case.nodes), 0.3)]
    if family != "binomial":
        rows = rows[:, [0, 2]]
        imputed = model.impute([[np.nan, 0.3]])[0, 0]
        mean = (np.exp(model.score_samples(rows)) * case.masses) @ case.nodes
        assert imputed == pytest.approx(mean if family == "gaussian" else round(mean))
    assert np.exp(model.score_samples(rows)) @ case.masses == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(model.predict_proba(rows[:1] * np.nan)[0], WEIGHTS)


def test_missing_values_are_integrated_out(joint_case):
    model = make_mixture(WEIGHTS, joint_case.truth)
    rows = draw_rows(joint_case, 5)[0]
    for column in range(rows.shape[1]):
        grid = rows.repeat(len(joint_case.nodes), axis=0)
        grid[:, column] = np.tile(joint_case.nodes, len(rows))
        expected = np.exp(model.score_samples(grid)).reshape(len(rows), -1) @ joint_case.masses
        incomplete = np.where(np.arange(rows.shape[1]) == column, np.nan, rows)
        np.testing.assert_allclose(np.exp(model.score_samples(incomplete)), expected, rtol=1e-5)
    np.testing.assert_allclose(model.predict_proba(rows[:1] * np.nan)[0], WEIGHTS)


@pytest.mark.parametrize("missing_share", [0, 0.2])
def test_em_never_lowers_the_likelihood(case, missing_share):
    X = draw_rows(case, 300, missing_share)[0]
    fits = [fit_case(case, X, init=np.arange(300) % 2, tol=0, max_iter=count) for count in range(12)]
    steps = np.diff([fit.log_likelihood_ for fit in fits])
    assert steps.min() > -1e-9
    assert steps.sum() > 0
    assert fits[-1].score_samples(X).sum() == pytest.approx(fits[-1].log_likelihood_, abs=1e-7)


@pytest.mark.parametrize("missing_share", [0, 0.15])
def test_sample_gives_back_its_parameters(case, missing_share):
    fit = fit_case(case, draw_rows(case, 15_000, missing_share)[0])
    expected = make_mixture(WEIGHTS, case.truth).make_parameter_table()
    pd.testing.assert_frame_equal(fit.parameters_[expected.columns], expected, rtol=0.1, atol=0.05)


def test_power_recovers_separated_components(case):
    table = mx.estimate_power(fit_case(case, draw_rows(case, 500)[0]), 500, n_replicates=2)
    assert table["k_recovery_rate"].tolist() == [1]
    assert table["misclassification"].item() < 0.1


@pytest.mark.parametrize("missing_share", [0, 0.15])
def test_information_matches_differences_of_the_likelihood(case, missing_share):
    X = draw_rows(case, 1000, missing_share)[0]
    assert check_information(fit_case(case, X, tol=1e-12), X).null_space.size == 0


def test_standard_errors_match_the_actual_errors_and_the_bootstrap(case, monkeypatch):
    X = draw_rows(case, 2000, 0.1)[0]
    table = fit_case(case, X).parameters_
    expected = make_mixture(WEIGHTS, case.truth).make_parameter_table()["estimate"]
    z_scores = ((table["estimate"] - expected) / table["standard_error"]).abs()
    assert z_scores.isna().mean() < 0.2
    # A tail probability far below 1 / n has a log-normal error.
    assert z_scores[~expected.between(0, 1e-5, inclusive="neither")].max() < 4
    monkeypatch.setattr(standard_errors, "_MAX_EVALUATIONS", 0)
    monkeypatch.setattr(standard_errors, "MAX_BOOTSTRAP", 100)
    ratios = fit_case(case, X).parameters_["standard_error"] / table["standard_error"]
    assert ratios.median() == pytest.approx(1, abs=0.2)


def test_enumeration_rejects_one_component(case):
    estimator = mx.FiniteMixture([case.distribution], 2, random_state=0)
    one, two = estimator.enumerate_components(draw_rows(case, 300, 0.05)[0], n_bootstrap=4).itertuples()
    assert two.bic < one.bic
    assert two.blrt_p == 1 / 5
    assert two.vlmr_p < 0.01


def test_weights_equal_repeated_rows(case):
    X = draw_rows(case, 400, 0.1)[0]
    counts = np.arange(400) % 3
    assert fit_case(case, X, counts).bic_ == pytest.approx(
        fit_case(case, X.repeat(counts, axis=0)).bic_, rel=1e-7
    )


def test_blocks_equal_one_array(row_case, tmp_path):
    frame = pd.DataFrame(draw_rows(row_case, 21_000, 0.05)[0]).add_prefix("x")
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    expected = fit_case(row_case, frame)
    for X in (tmp_path / "rows.parquet", dd.from_pandas(frame, npartitions=3)):
        fit = fit_case(row_case, X)
        np.testing.assert_array_equal(fit.labels_, expected.labels_)
        assert fit.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-12)


def test_save_and_load_keep_every_bit(row_case, tmp_path):
    X = draw_rows(row_case, 300, 0.1)[0]
    fit = fit_case(row_case, X)
    expected = fit.parameters_
    mx.save(fit, tmp_path / "model.json")
    for copy in (mx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert list(copy.distributions) == [row_case.distribution]
        pd.testing.assert_frame_equal(copy.parameters_, expected, check_exact=True)
        np.testing.assert_array_equal(copy.score_samples(X), fit.score_samples(X))
        if not row_case.truth.is_conditional:
            np.testing.assert_array_equal(copy.impute(X), fit.impute(X))


def test_imputation_fills_only_the_missing_values(joint_case):
    complete = draw_rows(joint_case, 1000)[0]
    X = with_missing_values(complete, 0.1)
    imputed, is_missing = fit_case(joint_case, X).impute(X), np.isnan(X)
    np.testing.assert_array_equal(imputed[~is_missing], X[~is_missing])
    baseline = np.broadcast_to(complete.mean(0), X.shape)
    assert np.abs(imputed - complete)[is_missing].mean() < np.abs(baseline - complete)[is_missing].mean()


def test_assessment_is_near_the_actual_error(case):
    X, labels = draw_rows(case, 600, 0.1)
    fit = fit_case(case, X)
    assessment = mx.assess(fit, X, test=True, intervals=True, n_bootstrap=9, random_state=0)
    assert assessment.misclassification == pytest.approx(
        mx.metrics.misclassification(labels, fit.labels_), abs=0.03
    )
    assert len(assessment.test.replicates) == 9
    assert (np.diff(assessment.intervals.weights) > 0).all()


def test_fit_is_summarized_tabulated_and_plotted(row_case):
    X = draw_rows(row_case, 300)[0]
    fit = fit_case(row_case, X)
    assert row_case.truth.title.lower() in fit.summary(parameters=True).lower()
    details = fit.density_.describe_fit(["1", "2"], as_rows(X))
    assert all(table.data.size for table in details.tables)
    ax = Figure().subplots()
    if fit.items_:
        bars = mx.plot.item_profiles(fit, X, ax=ax).collections[0].get_paths()
        widths = np.array([np.ptp(bar.vertices[:, 0]) for bar in bars])
        expected = np.concatenate([table.ravel() for table in fit.probabilities_])
        np.testing.assert_allclose(widths / widths.sum(), expected / expected.sum())
    else:
        plot = mx.plot.regression if row_case.truth.is_conditional else mx.plot.profiles
        assert plot(fit, X, ax=ax).lines


def test_noise_is_a_density_whose_weight_is_recovered(joint_case):
    X = draw_rows(joint_case, 2000)[0]
    noise = fit_case(joint_case, X, noise=True, max_iter=0, tol=0).density_.noise
    truth = replace(make_mixture(WEIGHTS, joint_case.truth), noise=replace(noise, weight=0.2))
    # The box is that of these very rows, since further draws from a heavy tail would lie outside it.
    X = np.vstack([X, truth.draw(np.full(500, 2), np.random.default_rng(1))])
    X = with_missing_values(X, 0.05)
    # Under draws from the model, each posterior probability has the mean of its weight.
    np.testing.assert_allclose(truth.predict_proba(X).mean(0), [0.52, 0.28, 0.2], atol=0.025)
    fit = fit_case(joint_case, X, noise=True)
    assert fit.noise_weight_ == pytest.approx(0.2, abs=0.06)
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum(), abs=1e-6)


@pytest.mark.parametrize("other", ["gaussian", "categorical"])
def test_combines_with_another_distribution(row_case, other):
    truth = make_mixture(WEIGHTS, row_case.truth, CASES[other].truth)
    X, labels = truth.sample(1500, 0)
    X = with_missing_values(X, 0.05)
    pairs = zip((row_case, CASES[other]), truth.columns, strict=True)
    distributions = [replace(part.distribution, columns=indices.tolist()) for part, indices in pairs]
    fit = mx.FiniteMixture(distributions, [1, 2, 3], random_state=0).fit(X)
    assert fit.n_components_ == 2
    assert adjusted_rand(labels, fit.labels_) > adjusted_rand(labels, truth.predict(X)) - 0.02
    assert 0 < fit.log_likelihood_ - truth.score_samples(X).sum() < fit.n_parameters_
