"""Growth mixtures against the multivariate normal density of each subject's visits."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.regression.mixed_linear_model import MixedLM

import mixtura as mx
from mixtura.distributions import Gaussian, Growth
from mixtura.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def make_visits(n_subjects=120, seed=0):
    """One to six visits of each subject, in shuffled rows."""
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(np.arange(n_subjects).repeat(rng.integers(1, 7, n_subjects)))
    age = rng.normal(size=n_subjects)
    labels = (rng.logistic(size=n_subjects) + age > 0.7).astype(int)
    lines = np.array([[10, 1.0], [15, -1.5]])[labels] + rng.normal(0, [1.0, 0.3], (n_subjects, 2))
    times = rng.uniform(0, 4, len(subjects))
    y = rng.normal(lines[subjects, 0] + lines[subjects, 1] * times, 0.6)
    columns = {"id": [f"s{subject}" for subject in subjects], "time": times, "y": y}
    return pd.DataFrame(columns | {"age": age[subjects], "truth": labels[subjects]})


VISITS = make_visits()


def fit_growth(frame=VISITS, random="time", k=2, formula="y ~ time", sample_weight=None, **options):
    estimator = mx.FiniteMixture([Growth(formula, subject="id", random=random)], k, random_state=0, **options)
    return estimator.fit(frame, sample_weight=sample_weight)


def get_estimates(fit):
    return fit.parameters_.pivot(index="component", columns="parameter", values="estimate")


def compute_naive_log_densities(estimates, frame):
    shared = estimates.iloc[0]
    intercept, slope, product = (
        shared.get(name, 0)
        for name in ("variance of Intercept", "variance of time", "covariance of Intercept and time")
    )
    densities = []
    for _, visits in frame.groupby("id", sort=False):
        design = np.c_[np.ones(len(visits)), visits["time"]]
        covariance = design @ [[intercept, product], [product, slope]] @ design.T
        covariance += shared["residual sd"] ** 2 * np.eye(len(visits))
        residuals = visits["y"].to_numpy() - estimates[["Intercept", "time"]].to_numpy() @ design.T
        densities.append(
            estimates["weight"].to_numpy() @ stats.multivariate_normal(cov=covariance).pdf(residuals)
        )
    return np.log(densities)


@pytest.mark.parametrize(("random", "n_parameters"), [(None, 6), ("1", 7), ("0 + time", 7), ("~ time", 9)])
def test_likelihood_equals_that_of_the_visits(random, n_parameters):
    fit = fit_growth(random=random)
    expected = compute_naive_log_densities(get_estimates(fit), VISITS)
    np.testing.assert_allclose(fit.score_samples(VISITS), expected, atol=1e-9)
    assert fit.bic_ == pytest.approx(n_parameters * np.log(120) - 2 * expected.sum())


def test_one_component_equals_statsmodels():
    formula = "y ~ time + I(time**2) + age"
    expected = MixedLM.from_formula(formula, VISITS, re_formula="time", groups="id").fit(reml=False)
    fit = fit_growth(k=1, formula=formula)
    assert fit.log_likelihood_ == pytest.approx(expected.llf, abs=1e-4)
    table = fit.parameters_.set_index("parameter").loc[expected.fe_params.index]
    np.testing.assert_allclose(table["standard_error"], expected.bse_fe, rtol=0.01)


def test_result_does_not_depend_on_units_or_offsets():
    expected = fit_growth()
    fit = fit_growth(VISITS.assign(time=86400 * VISITS["time"] + 1.7e9, y=1e-6 * VISITS["y"] - 5))
    np.testing.assert_array_equal(fit.labels_, expected.labels_)
    assert fit.log_likelihood_ + len(VISITS) * np.log(1e-6) == pytest.approx(
        expected.log_likelihood_, abs=1e-4
    )


def test_superfluous_random_effects_converge_to_the_boundary():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"id": np.arange(60).repeat(5), "time": np.tile(np.arange(5.0), 60)})
    noise = rng.normal(size=(60, 5))
    frame["y"] = frame["time"] + (noise - 0.5 * noise.mean(1, keepdims=True)).ravel()
    fit = fit_growth(frame, "1", 1)
    assert fit.converged_
    assert fit.log_likelihood_ == pytest.approx(fit_growth(frame, None, 1).log_likelihood_, abs=1e-6)
    errors = fit.parameters_.set_index("parameter")["standard_error"]
    assert np.isnan(errors["variance of Intercept"])
    assert errors["time"] == pytest.approx(frame["y"].sub(frame["time"]).std() / np.sqrt(600), rel=0.25)


def test_incomplete_visits_and_subjects_do_not_count():
    frame = VISITS.copy()
    frame.loc[frame["id"] == frame["id"][0], "y"] = np.nan
    frame.loc[5::9, "time"] = np.nan
    assert fit_growth(frame).bic_ == pytest.approx(fit_growth(frame.dropna()).bic_, abs=1e-5)
    result = mx.cluster(frame, formula="y ~ time", subject="id", random="time", k=2, assess=False)
    np.testing.assert_array_equal(
        result.labels < 0, ~frame["id"].drop_duplicates().isin(frame.dropna()["id"])
    )


def test_subject_with_a_far_response_is_left_out():
    fit = fit_growth(VISITS.assign(y=np.r_[1e6, VISITS["y"][1:]]))
    assert fit.outliers_.tolist() == [0]
    assert fit.bic_ == pytest.approx(fit_growth(VISITS[VISITS["id"] != VISITS["id"][0]]).bic_, abs=1e-5)


def test_repeated_measures_need_a_subject():
    with pytest.raises(InputError, match="Give --subject 'id'"):
        mx.cluster(VISITS, formula="y ~ time")


def test_weights_are_those_of_the_subjects():
    weights = 1 + VISITS["truth"]
    copies = VISITS.query("truth == 1").assign(id=lambda frame: frame["id"] + " again")
    fit = fit_growth(sample_weight=weights, weight_type="frequency")
    np.testing.assert_allclose(fit.compute_average_probabilities(VISITS, weights).sum(1), 1)
    assert fit.bic_ == pytest.approx(fit_growth(pd.concat([VISITS, copies])).bic_, abs=1e-5)
    with pytest.raises(InputError, match="one value for each subject"):
        fit_growth(sample_weight=VISITS["time"])


def test_saved_model_keeps_every_bit_and_samples_given_visits(tmp_path):
    fit = fit_growth()
    expected = fit.parameters_
    mx.save(fit, tmp_path / "model.json")
    loaded = mx.load(tmp_path / "model.json")
    for copy in (loaded, pickle.loads(pickle.dumps(fit))):
        assert list(copy.distributions) == fit.distributions
        pd.testing.assert_frame_equal(copy.parameters_, expected, check_exact=True)
        np.testing.assert_array_equal(copy.score_samples(VISITS), fit.score_samples(VISITS))
    rows, labels = loaded.sample(60, X=VISITS)
    refit = fit_growth(pd.DataFrame(rows, columns=loaded.feature_names_in_))
    pd.testing.assert_frame_equal(get_estimates(refit), get_estimates(fit), atol=0.06)
    assert mx.metrics.misclassification(labels, refit.labels_) == pytest.approx(
        fit.density_.estimate_error(), abs=0.01
    )
    assert mx.assess(loaded, VISITS, random_state=0).n_groups == 2
    assert len(mx.plot.trajectories(loaded, VISITS, ax=Figure().subplots()).lines) == 120 + 2


def test_covariates_are_those_of_the_subjects():
    fit = fit_growth(covariates=["age"])
    assert fit.log_likelihood_ > fit_growth().log_likelihood_ + 5
    assert fit.score_samples(VISITS).sum() == pytest.approx(fit.log_likelihood_)
    options = {"formula": "y ~ time", "subject": "id", "random": "time", "k": 2, "assess": False}
    result = mx.cluster(VISITS, covariates="age", approach="one-step", **options)
    np.testing.assert_array_equal(result.predict(VISITS), fit.labels_)


@pytest.mark.parametrize(
    ("distributions", "frame", "message"),
    [
        ([Growth("y ~ time", "id"), Gaussian("age")], VISITS, "only distribution"),
        ([Growth("y ~ time", "id")], VISITS.to_numpy(), "DataFrame in memory"),
        ([Growth("y ~ time", "person")], VISITS, "'person'"),
        ([Growth("y ~ time", "id")], VISITS.assign(id=VISITS["id"].shift()), "Row 0 .* subject column"),
        ([Growth("y ~ time", "id", "time")], VISITS.groupby("id").head(2), "fewer random effects"),
        ([Growth("y ~ time", "id", "time + I(2 * time)")], VISITS, "collinear"),
    ],
)
def test_invalid_input_is_refused(distributions, frame, message):
    with pytest.raises(InputError, match=message):
        mx.FiniteMixture(distributions, 2).fit(frame)


def test_command_labels_each_subject_and_predicts(cli, tmp_path):
    path, output_directory = tmp_path / "visits.csv", tmp_path / "results"
    VISITS.to_csv(path, index=False)
    options = (
        "--formula",
        "y ~ time",
        "--subject",
        "id",
        "--random",
        "time",
        "-k",
        "1-3",
        "--truth",
        "truth",
    )
    outcome = cli("fit", path, *options, "--json", "--out", output_directory)
    document = json.loads(outcome.out)
    assert document["n_groups"] == 2
    assert document["log_likelihood"] == pytest.approx(fit_growth().log_likelihood_)
    assert all(row["standard_error"] > 0 for row in document["parameters"])
    labels = pd.read_csv(output_directory / "labels.csv")
    assert labels["id"].tolist() == VISITS["id"].unique().tolist()
    assert cli("predict", output_directory, path).out == (output_directory / "labels.csv").read_text(
        "utf-8-sig"
    )
    np.testing.assert_array_equal(
        mx.load(output_directory / "model.json").predict(VISITS) + 1, labels["cluster"]
    )
    assert "trajectory" in (output_directory / "report.html").read_text().lower()
    VISITS.assign(time=365 * VISITS["time"]).to_csv(path, index=False)
    assert "other units" in cli("predict", output_directory, path).err
