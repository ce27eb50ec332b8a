"""Covariates and outcomes against direct maximisation, closed forms and the jackknife."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression

import mixtura as mx
from mixtura.distributions import Categorical, Gaussian
from mixtura.errors import DataWarning, InputError
from mixtura.io import streaming

ITEMS = list("abcde")
APPROACHES = ["one-step", "two-step", "ml", "bch"]
FAST = {"k": 2, "assess": False}


def simulate_questionnaire(n=400, seed=0):
    """Two classes with the log odds -0.5 + x + 0.7 [site is west], and outcomes that differ between them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    site = rng.choice(["east", "north", "west"], n, p=[0.3, 0.45, 0.25])
    classes = (rng.random(n) < special.expit(-0.5 + x + 0.7 * (site == "west"))).astype(int)
    frame = pd.DataFrame(rng.random((n, 5)) < 0.2 + 0.6 * classes[:, None], columns=ITEMS).astype(int)
    smoker = np.where(rng.random(n) < 0.2 + 0.4 * classes, "yes", "no")
    return frame.assign(x=x, site=site, score=10 + 2 * classes + rng.normal(size=n), smoker=smoker), classes


def simulate_separated_clusters(n=300):
    """Three clusters whose membership is certain."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=n)
    classes = (np.outer(x, [0, 0.8, -0.5]) + np.array([1, 0.4, 0]) + rng.gumbel(size=(n, 3))).argmax(1)
    frame = pd.DataFrame(rng.normal(size=(n, 2)) + 30 * classes[:, None], columns=["u", "v"])
    return frame.assign(x=x, score=classes + (1 + classes) * rng.normal(size=n)), classes


def fit_classes(frame, sample_weight=None, n_components=2, **options):
    fit = mx.FiniteMixture([Categorical(ITEMS)], n_components, random_state=0, tol=1e-12, **options)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return fit.fit(frame, sample_weight=sample_weight)


def fit_profiles(frame, **options):
    return mx.FiniteMixture([Gaussian(["u", "v"], "EEI")], 3, random_state=0, **options).fit(frame)


def compute_hessian(function, point, step=1e-4):
    steps = step * np.eye(len(point))
    return np.array(
        [
            [
                function(point + a + b)
                - function(point + a - b)
                - function(point - a + b)
                + function(point - a - b)
                for b in steps
            ]
            for a in steps
        ]
    ) / (4 * step**2)


def compute_naive_log_likelihood(values, coefficients, item_logits):
    """`values` are x and the items."""
    priors = special.expit(coefficients[0] + coefficients[1] * values[:, 0])
    probabilities = special.expit(item_logits.reshape(2, 5))
    densities = np.exp(
        values[:, 1:] @ np.log(probabilities.T) + (1 - values[:, 1:]) @ np.log1p(-probabilities.T)
    )
    return np.log((1 - priors) * densities[:, 0] + priors * densities[:, 1]).sum()


def get_parameters(fit):
    return np.r_[
        fit.covariates_["estimate"], special.logit([table[:, 1] for table in fit.probabilities_]).T.ravel()
    ]


@pytest.fixture(scope="module")
def questionnaire():
    return simulate_questionnaire()[0]


def test_one_step_matches_direct_maximization(questionnaire):
    fit = fit_classes(questionnaire, covariates="x")
    values = questionnaire[["x", *ITEMS]].to_numpy()

    def compute_loss(theta):
        return -compute_naive_log_likelihood(values, theta[:2], theta[2:])

    optimum = optimize.minimize(compute_loss, get_parameters(fit) + 0.1)
    errors = np.sqrt(np.linalg.inv(compute_hessian(compute_loss, optimum.x)).diagonal())
    assert fit.log_likelihood_ == pytest.approx(-optimum.fun, abs=1e-5)
    assert fit.n_parameters_ == 12
    assert get_parameters(fit) == pytest.approx(optimum.x, abs=1e-3)
    assert fit.covariates_["standard_error"].to_numpy() == pytest.approx(errors[:2], rel=1e-3)
    assert fit.score_samples(questionnaire).sum() == pytest.approx(fit.log_likelihood_)


def test_two_step_covariance_matches_the_formula_of_bakk_and_kuha(questionnaire):
    fit = fit_classes(questionnaire, covariates="x", approach="two-step")
    values = questionnaire[["x", *ITEMS]].to_numpy()
    theta = get_parameters(fit)
    joint = compute_hessian(lambda t: -compute_naive_log_likelihood(values, t[:2], t[2:]), theta)
    first = compute_hessian(
        lambda t: -compute_naive_log_likelihood(values, [t[0], 0], t[1:]),
        np.r_[special.logit(fit.weights_[1]), theta[2:]],
    )
    fixed = np.linalg.inv(joint[:2, :2])
    expected = fixed + fixed @ joint[:2, 2:] @ np.linalg.inv(first)[1:, 1:] @ joint[2:, :2] @ fixed
    assert fit.covariates_["standard_error"].to_numpy() == pytest.approx(
        np.sqrt(expected.diagonal()), rel=1e-3
    )
    assert fit.log_likelihood_ == pytest.approx(fit_classes(questionnaire).log_likelihood_)


@pytest.mark.parametrize("approach", APPROACHES)
def test_sandwich_matches_the_infinitesimal_jackknife(approach):
    """The variance under sampling weights is Σ (w ∂estimate/∂w)², here over a table of few distinct rows."""
    frame, _ = simulate_questionnaire(600, seed=2)
    frame = frame.assign(x=frame["x"] > 0)[["a", "b", "c", "x", "smoker"]]
    patterns = frame.value_counts().reset_index()
    counts = patterns.pop("count").to_numpy(float)
    options = {
        "covariates": "x",
        "approach": approach,
        "outcomes": "smoker",
        "tol": 1e-14,
        "init": "kmeans",
        "random_state": 0,
    }

    def estimate(table, weights, weight_type):
        fit = mx.FiniteMixture([Categorical(["a", "b", "c"])], 2, weight_type=weight_type, **options)
        fit.fit(table, sample_weight=weights)
        tables = [fit.covariates_] if approach == "one-step" else [fit.covariates_, fit.outcomes_]
        return pd.concat(tables)[["estimate", "standard_error"]].to_numpy().T

    center, errors = estimate(frame, np.full(len(frame), 3.5), "sampling")
    moved = [estimate(patterns, counts + 0.2 * step, "frequency")[0] for step in np.eye(len(counts))]
    assert errors == pytest.approx(np.sqrt(counts @ ((moved - center) / 0.2) ** 2), rel=0.02)


@pytest.mark.parametrize("approach", APPROACHES)
def test_certain_clusters_give_the_ordinary_multinomial_logit(approach):
    frame, _ = simulate_separated_clusters()
    fit = fit_profiles(frame, covariates="x", approach=approach)

    def compute_loss(theta):
        predictors = np.column_stack([np.ones(len(frame)), frame["x"]]) @ np.r_[0, 0, theta].reshape(3, 2).T
        return -special.log_softmax(predictors, 1)[np.arange(len(frame)), fit.labels_].sum()

    optimum = optimize.minimize(compute_loss, np.zeros(4))
    errors = np.sqrt(np.linalg.inv(compute_hessian(compute_loss, optimum.x)).diagonal())
    assert fit.covariates_["estimate"].to_numpy() == pytest.approx(optimum.x, abs=1e-4)
    tolerance = (
        1e-4 if approach.endswith("step") else 0.15
    )  # a sandwich only converges to the inverse information
    assert fit.covariates_["standard_error"].to_numpy() == pytest.approx(errors, rel=tolerance)


def test_certain_clusters_give_welch_statistics():
    frame, _ = simulate_separated_clusters()
    frame.loc[:9, "score"] = np.nan
    with pytest.warns(DataWarning, match=r"lack the outcome 'score' \(10\)"):
        fit = fit_profiles(frame, outcomes="score")
    groups = frame["score"].groupby(fit.labels_)
    assert fit.outcomes_["estimate"].to_numpy() == pytest.approx(groups.mean())
    assert fit.outcomes_["standard_error"].to_numpy() == pytest.approx(groups.sem())
    welch = stats.ttest_ind(groups.get_group(0).dropna(), groups.get_group(1).dropna(), equal_var=False)
    assert fit.outcome_tests_["df"].tolist() == [2, 1, 1, 1]
    assert fit.outcome_tests_["statistic"][1] == pytest.approx(welch.statistic**2)


@pytest.mark.parametrize("approach", APPROACHES)
def test_estimates_are_consistent_in_a_large_table(approach):
    frame, _ = simulate_questionnaire(40_000)
    fit = fit_classes(frame, covariates=["x", "site"], outcomes=["score", "smoker"], approach=approach)
    assert fit.covariates_["term"].tolist() == ["Intercept", "x", "site[east]", "site[west]"]
    for table, expected in [
        (fit.covariates_, [-0.5, 1, 0, 0.7]),
        (fit.outcomes_, [10, 12, 0.8, 0.4, 0.2, 0.6]),
    ]:
        assert (abs(table["estimate"] - expected) < 3.5 * table["standard_error"]).all()
        assert table["standard_error"].max() < 0.04


@pytest.mark.parametrize("approach", APPROACHES)
def test_results_do_not_depend_on_units_or_coding(questionnaire, approach):
    options = {"covariates": ["x", "site"], "outcomes": "score", "approach": approach}
    fit = fit_classes(questionnaire, **options)
    sites = questionnaire["site"].map({"north": "z", "east": "b", "west": "c"})
    other = fit_classes(
        questionnaire.assign(
            x=1e9 + 1e4 * questionnaire["x"], site=sites, score=1e-8 * questionnaire["score"]
        ),
        **options,
    )
    for column in ("estimate", "standard_error"):
        assert other.covariates_[column][1:].to_numpy() * [1e4, 1, 1] == pytest.approx(
            fit.covariates_[column][1:], 1e-4
        )
    assert other.covariate_tests_["statistic"].to_numpy() == pytest.approx(
        fit.covariate_tests_["statistic"], 1e-4
    )
    assert other.outcome_tests_["statistic"].to_numpy() == pytest.approx(
        fit.outcome_tests_["statistic"], 1e-4
    )


@pytest.mark.parametrize("approach", APPROACHES)
def test_frequency_weights_equal_repeated_rows(questionnaire, approach):
    counts = np.arange(len(questionnaire)) % 3
    options = {"covariates": "x", "outcomes": "smoker", "approach": approach, "weight_type": "frequency"}
    weighted = fit_classes(questionnaire, counts, **options)
    repeated = fit_classes(questionnaire.loc[questionnaire.index.repeat(counts)], **options)
    pd.testing.assert_frame_equal(weighted.covariates_, repeated.covariates_, rtol=1e-3)
    pd.testing.assert_frame_equal(weighted.outcomes_, repeated.outcomes_, rtol=1e-3)


@pytest.mark.parametrize("approach", APPROACHES)
@pytest.mark.parametrize("scale", ["binary", "continuous"])
def test_perfect_separation_is_named_and_has_no_estimate(approach, scale):
    frame, classes = simulate_questionnaire()
    frame["marker"] = classes + (scale == "continuous") * np.random.default_rng(0).uniform(0, 0.9, len(frame))
    fit = fit_classes(frame, covariates=["x", "marker"], approach=approach)
    assert any("separation by 'marker':" in note for note in fit.notes_)
    assert fit.covariates_.iloc[2, 2:].isna().all()


@pytest.mark.parametrize("approach", APPROACHES)
def test_quasi_separation_leaves_the_other_estimates(approach):
    frame, classes = simulate_separated_clusters()
    frame["ward"] = np.where((classes < 2) & (frame.index % 4 == 0), "special", "general")
    with pytest.warns(DataWarning, match="separation by 'ward':"):
        fit = fit_profiles(frame, covariates=["x", "ward"], approach=approach)
    assert fit.covariates_["estimate"].isna().tolist() == [False] * 5 + [True]
    assert fit.covariates_["standard_error"].max() < 0.5
    assert fit.covariate_tests_["p_value"].isna().tolist() == [False, True]


@pytest.mark.parametrize("n_rows", [400, 6000])
def test_unidentified_mixture_gives_no_standard_errors(n_rows):
    questionnaire, _ = simulate_questionnaire(n_rows)
    fit = mx.FiniteMixture([Categorical(["a", "b"])], 2, covariates="x", approach="two-step", random_state=0)
    with pytest.warns(DataWarning, match="not identified"):
        fit.fit(questionnaire)
    assert fit.covariates_["standard_error"].isna().all()


def test_one_step_labels_rows_that_lack_a_covariate_without_fitting_them(questionnaire, tmp_path):
    frame = questionnaire.assign(x=questionnaire["x"].mask(questionnaire.index < 60))
    fit = fit_classes(frame, covariates=["x", "site"], outcomes="smoker")
    assert fit.log_likelihood_ == pytest.approx(
        fit_classes(frame[60:], covariates=["x", "site"]).log_likelihood_
    )
    mx.save(fit, tmp_path / "model.json")
    loaded = mx.load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(frame), fit.labels_)
    assert np.array_equal(loaded.predict_proba(frame), fit.predict_proba(frame))
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.outcome_tests_, fit.outcome_tests_)
    with pytest.raises(InputError, match="'site'"):
        loaded.predict(frame.drop(columns="site"))
    shifted = frame.assign(x=100 + frame["x"])
    for predict in (fit.predict, loaded.predict_proba):
        with pytest.raises(InputError, match=r"'x'.*other units"):
            predict(shifted)
        assert len(predict(shifted, extrapolate=True)) == len(frame)


def test_pairwise_test_ignores_a_category_that_neither_cluster_has():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [120, 100, 80])
    answers = np.where(labels == 2, "c", rng.choice(["a", "b"], 300))
    frame = pd.DataFrame({"u": 100 * labels + rng.standard_normal(300), "answer": answers})
    fit = mx.FiniteMixture([Gaussian(["u"], "E")], 3, outcomes="answer", random_state=0).fit(frame)
    first_pair = fit.outcome_tests_.iloc[1]
    expected = stats.ttest_ind(*(answers[labels == k] == "a" for k in (0, 1)), equal_var=False)
    assert first_pair["df"] == 1
    assert first_pair["statistic"] == pytest.approx(expected.statistic**2)


def test_array_columns_are_given_by_index(questionnaire):
    values = questionnaire[["x", *ITEMS]].to_numpy()
    fit = mx.FiniteMixture([Categorical()], 2, covariates=[0], random_state=0).fit(values)
    assert fit.log_likelihood_ == pytest.approx(fit_classes(questionnaire, covariates="x").log_likelihood_)
    assert np.array_equal(fit.predict(values), fit.labels_)


@pytest.mark.parametrize("approach", APPROACHES)
def test_noise_rows_do_not_change_the_estimates(approach):
    frame, _ = simulate_separated_clusters()
    noise = pd.DataFrame(
        {"u": np.linspace(-20, 80, 12), "v": np.linspace(80, -20, 12), "x": 0.5, "score": 90.0}
    )
    options = {"covariates": "x", "outcomes": "score", "approach": approach}
    fit = fit_profiles(pd.concat([frame, noise], ignore_index=True), noise=True, **options)
    expected = fit_profiles(frame, **options)
    assert fit.covariates_["estimate"].to_numpy() == pytest.approx(expected.covariates_["estimate"], abs=0.05)
    assert fit.outcomes_["estimate"].to_numpy() == pytest.approx(expected.outcomes_["estimate"], abs=0.3)


def test_clusters_of_several_components_take_covariates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    is_inner = rng.random(500) < special.expit(x - 0.7)
    angles = rng.uniform(0, 2 * np.pi, 500)
    radii = np.where(is_inner, 2, 5) + 0.25 * rng.normal(size=500)
    frame = pd.DataFrame(
        {"u": radii * np.cos(angles), "v": radii * np.sin(angles), "x": x, "z": x + is_inner}
    )
    result = mx.cluster(frame, covariates="x", outcomes="z", **FAST)
    assert result.model.density_.has_composite_clusters
    slope = result.tables["covariates"].iloc[1]
    expected = LogisticRegression(alpha=0).fit(x[:, None], is_inner).coef_.item()
    assert slope["estimate"] == pytest.approx(expected, abs=0.01)
    assert 0.1 < slope["standard_error"] < 0.2
    assert result.tables["outcomes"]["estimate"].to_numpy() == pytest.approx(
        frame.groupby(is_inner)["z"].mean(), abs=0.02
    )


def test_command_reports_saves_and_predicts(questionnaire, cli, tmp_path):
    frame = questionnaire.assign(x=questionnaire["x"].mask(questionnaire.index < 5)).rename(
        columns={"x": "age [years]"}
    )
    frame.loc[7, ITEMS] = np.nan
    frame.to_csv(path := tmp_path / "survey.csv", index=False)
    arguments = ["--covariates", "age [years],site", "--outcomes", "score,smoker", "--approach", "one-step"]
    arguments += ["--names", "Low,High", "--reference", "High", "--out", tmp_path / "out"]
    document = cli("fit", path, "-k", 2, *arguments, "--json").json
    assert document["columns"] == ITEMS
    slope = document["covariates"][1]
    assert (slope["cluster"], slope["term"]) == ("Low", "age [years]")
    assert slope["odds_ratio_lower"] < slope["odds_ratio"] == pytest.approx(np.exp(slope["estimate"]))
    assert slope["odds_ratio_upper"] < 1
    assert [test["other_cluster"] for test in document["outcome_tests"]] == [None, "High"] * 2
    report = (tmp_path / "out" / "report.html").read_text()
    assert all(text in report for text in ["Concomitant-variable", "lack a covariate (5)", "Cluster by site"])
    assert cli("predict", tmp_path / "out", path).out == (tmp_path / "out" / "labels.csv").read_text()
    frame.assign(**{"age [years]": 100 + frame["age [years]"]}).to_csv(
        shifted := tmp_path / "new.csv", index=False
    )
    assert "other units" in " ".join(cli("predict", tmp_path / "out", shifted).err.split())
    with pytest.raises(InputError, match="other units"):
        mx.load(tmp_path / "out" / "model.json").predict(pd.read_csv(shifted)[8:])
    labels = pd.read_csv(tmp_path / "out" / "labels.csv")
    assert labels["cluster"].value_counts().tolist() == document["sizes"]
    probabilities = mx.load(tmp_path / "out" / "model.json").predict_proba(frame[8:])
    assert probabilities[:, 0] == pytest.approx(labels["probability_Low"][8:], abs=1e-6)


def test_streamed_file_gives_the_loaded_result(questionnaire, tmp_path, monkeypatch):
    questionnaire.to_parquet(path := tmp_path / "survey.parquet")
    options = {"covariates": "x,site", "outcomes": "score,smoker", "approach": "one-step", **FAST}
    loaded = mx.cluster(path, **options)
    monkeypatch.setattr(streaming, "LOADED_CELLS", 0)
    streamed = mx.cluster(path, **options)
    assert isinstance(streamed.result.inputs.table, streaming.StreamedTable)
    assert streamed.predict_proba(path) == pytest.approx(loaded.probabilities)
    for name in ("covariates", "outcomes"):
        pd.testing.assert_frame_equal(streamed.tables[name], loaded.tables[name])


def test_default_approach_leaves_the_clusters_unchanged(questionnaire):
    frame = questionnaire[[*ITEMS, "x"]].assign(dose=questionnaire.index % 3)
    result = mx.cluster(frame, covariates=["x", "dose"], items="dose", **FAST)
    assert np.array_equal(result.labels, mx.cluster(frame[ITEMS], **FAST).labels)
    assert np.array_equal(result.predict(frame[ITEMS]), result.labels)
    assert result.tables["covariates"]["term"].tolist() == ["Intercept", "x", "dose[1]", "dose[2]"]
    assert json.loads(json.dumps(result.to_dict()))["approach"] == "two-step"
    curves = [line.get_ydata() for line in result.plot("covariate", name="x").lines]
    assert curves[0] + curves[1] == pytest.approx(1)
    assert (np.diff(curves[1]) > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "x", "method": "kmeans"}, "kmeans does not give"),
        ({"outcomes": "x", "method": "ward"}, "ward does not give"),
        ({"covariates": "x", "approach": "four-step"}, "one-step, two-step, ml, bch"),
        ({"approach": "ml"}, "only with --covariates"),
        ({"covariates": "x", "reference": 3}, "1 to 2"),
        ({"covariates": ["x", "double"]}, "'double' is a linear function"),
        ({"covariates": "one"}, "'one' is constant"),
        ({"outcomes": "one"}, "'one' is constant"),
        ({"covariates": "coded"}, "-99"),
    ],
)
def test_invalid_options_name_their_cause(questionnaire, options, message):
    frame = questionnaire.assign(
        double=2 * questionnaire["x"],
        one=1,
        coded=np.where(questionnaire.index % 20, questionnaire.index % 5, -99),
    )
    with pytest.raises(InputError, match=message):
        mx.cluster(frame, columns=ITEMS, **FAST, **options)
