import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mixtura as mx
from mixtura.assessment import standard_errors, weighted_sample
from mixtura.distributions import Poisson
from mixtura.inference import first_step

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def draw_measurements(n, seed=0, distance=3.0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 2)) + distance * (rng.random((n, 1)) < 0.3)


def draw_items(n, probabilities, seed=0):
    rng = np.random.default_rng(seed)
    return rng.binomial(1, np.array(probabilities)[(rng.random(n) < 0.3).astype(int)])


def fit_errors(X, sample_weight=None, model="VVV", **options):
    fit = mx.GaussianMixture(2, model=model, random_state=0, **options).fit(X, sample_weight=sample_weight)
    return fit.parameters_["standard_error"].to_numpy()


def test_one_gaussian_matches_closed_form():
    X = draw_measurements(200)
    (a, c), (_, b) = np.cov(X.T, bias=True)
    table = mx.GaussianMixture(1, model="VVV").fit(X).parameters_
    expected = np.sqrt(np.array([0, a, 2 * a**2, b, 2 * b**2, a * b + c**2]) / 200)
    np.testing.assert_allclose(table["standard_error"], expected, rtol=1e-5)
    assert table.attrs["note"] == "Standard errors are from the observed information."


def test_univariate_mixture_matches_hessian_in_reported_parameters():
    x = draw_measurements(400)[:, :1]
    table = mx.GaussianMixture(2, model="V", random_state=0).fit(x).parameters_.drop(3)

    def compute_log_likelihood(step):
        weight, mean, variance, other_mean, other_variance = table["estimate"] + step
        first, second = norm.pdf(x, [mean, other_mean], np.sqrt([variance, other_variance])).T
        return np.log(weight * first + (1 - weight) * second).sum()

    steps = 1e-4 * np.eye(5)
    hessian = [
        [
            sum(s * t * compute_log_likelihood(s * u + t * v) for s in (1, -1) for t in (1, -1)) / 4e-8
            for u in steps
        ]
        for v in steps
    ]
    np.testing.assert_allclose(
        table["standard_error"], np.sqrt(-np.linalg.inv(hessian).diagonal()), rtol=1e-3
    )


def test_sampling_weights_give_the_sandwich():
    rng = np.random.default_rng(0)
    counts, weights = rng.negative_binomial(2, 0.3, 300), rng.uniform(0.2, 5, 300)
    table = mx.FiniteMixture([Poisson()], 1).fit(counts[:, None], sample_weight=weights).parameters_
    expected = np.linalg.norm(weights * (counts - np.average(counts, weights=weights))) / weights.sum()
    assert table["standard_error"][1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model", ["VVV", "shrunken-EEE"])
def test_frequencies_count_as_rows(model):
    X, counts = draw_measurements(200), np.arange(200) % 3
    expected = fit_errors(X.repeat(counts, axis=0), model=model, weight_type="frequency")
    np.testing.assert_allclose(fit_errors(X, counts, model, weight_type="frequency"), expected, rtol=1e-2)


@pytest.mark.parametrize("model", ["VVV", "EVI", "shrunken-EEI"])
def test_standard_errors_follow_units_and_ignore_offsets(model):
    X, (a, b) = draw_measurements(300), (1e-20, 1e20)
    factors = [1, a, a * a, b, b * b, a * b][: 5 if model == "EVI" else 6] * 2
    actual = fit_errors((X + 1e6) * [a, b], model=model)
    np.testing.assert_allclose(actual / factors, fit_errors(X, model=model), rtol=1e-2)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_bootstrap_agrees_with_information(monkeypatch, is_weighted):
    X = draw_measurements(2000)
    weights = np.random.default_rng(1).exponential(size=2000) if is_weighted else None
    expected = fit_errors(X, weights)
    monkeypatch.setattr(standard_errors, "_MAX_EVALUATIONS", 0)
    np.testing.assert_allclose(fit_errors(X, weights), expected, rtol=0.15)


def test_thinning_keeps_a_rare_component(monkeypatch):
    X = draw_measurements(40_000, distance=0)
    X[:100] += 10
    expected = fit_errors(X)
    monkeypatch.setattr(weighted_sample, "_MAX_ROWS", 4000)
    table = mx.GaussianMixture(2, model="VVV", random_state=0).fit(X).parameters_
    assert "sampled rows" in table.attrs["note"]
    np.testing.assert_allclose(table["standard_error"], expected, rtol=0.05)


def test_intervals_cover_the_true_parameters():
    truth = [0.7, 0, 1, 0, 1, 0.3, 3, 1, 3, 1]
    fits = (
        mx.GaussianMixture(2, model="VVI", random_state=0).fit(draw_measurements(500, seed))
        for seed in range(60)
    )
    z_scores = np.array(
        [(fit.parameters_["estimate"] - truth) / fit.parameters_["standard_error"] for fit in fits]
    )
    assert 0.92 < np.mean(np.abs(z_scores) < 1.96) < 0.98


def test_one_step_covariates_sharpen_the_estimates():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(1500)
    labels = rng.logistic(size=1500) < 3 * z - 1
    frame = pd.DataFrame({"x": rng.standard_normal(1500) + 2 * labels, "z": z})
    fit = mx.FiniteMixture([mx.distributions.Gaussian(["x"], "E")], 2, covariates=["z"], random_state=0).fit(
        frame
    )
    table = fit.parameters_
    marginal = mx.GaussianMixture(2, model="E", random_state=0).fit(frame[["x"]]).parameters_
    assert (table["standard_error"] < 0.9 * marginal["standard_error"]).all()
    # With known classes, these would be the standard errors of the weight and the first mean.
    assert (table["standard_error"][:2] > [labels.std() / 1500**0.5, (~labels).sum() ** -0.5]).all()


def test_boundary_parameter_triggers_bootstrap_and_has_no_standard_error():
    X = draw_items(500, [[0.0, 0.2, 0.1, 0.2, 0.2], [0.8, 0.9, 0.8, 0.8, 0.8]])
    X[:, 0] *= X[:, 1:].sum(1) >= 2
    table = mx.LatentClass(2, random_state=0).fit(X).parameters_
    assert "bootstrap samples, since an estimate is at a boundary" in table.attrs["note"]
    is_at_boundary = ~table["estimate"].between(1e-5, 1 - 1e-5)
    assert is_at_boundary.sum() == 2
    assert table["standard_error"][is_at_boundary].isna().all()
    assert table["standard_error"][~is_at_boundary].between(0.01, 0.06).all()


def test_unidentified_classes_have_no_standard_errors():
    table = mx.LatentClass(3, random_state=0).fit(draw_items(500, [[0.2] * 4, [0.8] * 4])).parameters_
    assert table["standard_error"].isna().all()
    assert "not identified" in table.attrs["note"]


def test_unidentified_loadings_leave_the_means_their_errors():
    X = draw_measurements(300)
    table = mx.FactorMixture(1, n_factors=1, random_state=0).fit(X).parameters_
    assert set(table["parameter"][table["standard_error"].isna()]) == {"loading on factor 1", "uniqueness"}
    np.testing.assert_allclose(
        table.query("parameter == 'mean'")["standard_error"], X.std(0) / 300**0.5, rtol=1e-4
    )


def test_estimate_that_is_no_maximum_has_no_standard_errors():
    labels = (np.arange(300) % 2) * (draw_measurements(300)[:, 0] > 0)
    assert np.isnan(fit_errors(draw_measurements(300), init=labels, tol=0, max_iter=0)).all()


def test_bootstrap_that_would_take_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(standard_errors, "_MAX_BOOTSTRAP_FLOP_COUNT", 1e6)
    table = mx.GaussianMixture(2, model="shrunken", random_state=0).fit(draw_measurements(300)).parameters_
    assert table["standard_error"].isna().all()
    assert "shrunken, and its bootstrap would take too long" in table.attrs["note"]


def test_errors_are_computed_on_first_use_from_a_copy_of_the_rows(monkeypatch, tmp_path):
    def make_copies():
        mx.save(fit, tmp_path / "model.json")
        return [mx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)]

    X = draw_measurements(300)
    expected = fit_errors(X)
    with monkeypatch.context() as patch:
        patch.setattr(standard_errors, "_estimate", None)
        fit = mx.GaussianMixture(2, model="VVV", random_state=0).fit(X)
        assert "variance" in fit.summary(parameters=True)
        assert "means_" in dir(fit)
        assert "GaussianMixture" in fit._repr_html_()
        assert mx.cluster(X, k=2, model="VVV").to_dict()["n_clusters"] == 2
        assert X[0].tobytes() not in pickle.dumps(fit)
        for table in (model.parameters_ for model in make_copies()):
            assert table["standard_error"].isna().all()
            assert "Read parameters_ before saving" in table.attrs["note"]
    X[:] = 0
    np.testing.assert_array_equal(fit.parameters_["standard_error"], expected)
    for model in make_copies():
        np.testing.assert_array_equal(model.parameters_["standard_error"], expected)


def test_fit_keeps_no_rows_if_the_bootstrap_would_be_refused(monkeypatch):
    monkeypatch.setattr(standard_errors, "_MAX_BOOTSTRAP_FLOP_COUNT", 1e6)
    monkeypatch.setattr(standard_errors, "MAX_PARAMETERS", 10)
    monkeypatch.setattr(weighted_sample.WeightedSample, "from_fit", None)
    table = mx.GaussianMixture(2, model="VVV", random_state=0).fit(draw_measurements(300)).parameters_
    assert "11 parameters, and its bootstrap would take too long" in table.attrs["note"]


def test_output_directory_stores_the_errors_in_the_model(tmp_path):
    result = mx.cluster(X := draw_measurements(300), k=2, model="VVV", assess=False)
    pickle.loads(pickle.dumps(result)).save(tmp_path)
    errors = mx.load(tmp_path / "model.json").parameters_["standard_error"]
    np.testing.assert_allclose(errors, fit_errors(X), rtol=1e-3)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_joint_information_agrees_with_the_bootstrap(monkeypatch, is_weighted):
    rng = np.random.default_rng(0)
    z = rng.standard_normal(3000)
    labels = (np.outer(z, [0, 2, -2]) - np.arange(3) + rng.gumbel(size=(3000, 3))).argmax(1)
    X = np.column_stack([z, rng.standard_normal((3000, 2)) + 3 * np.eye(3, 2)[labels]])
    weights = rng.uniform(0.2, 3, 3000) if is_weighted else None
    fit = mx.FiniteMixture([mx.distributions.Gaussian(model="EEI")], 3, covariates=[0], random_state=0)
    actual = fit.fit(X, sample_weight=weights).parameters_
    assert "jointly with the covariates" in actual.attrs["note"]
    monkeypatch.setattr(first_step, "_MAX_EVALUATIONS", 0)
    expected = fit.fit(X, sample_weight=weights).parameters_
    assert "bootstrap samples, since the covariates are fitted jointly" in expected.attrs["note"]
    np.testing.assert_allclose(actual["standard_error"], expected["standard_error"], rtol=0.12)


def test_analysis_has_the_table_and_shows_it_on_request():
    frame = pd.DataFrame(draw_measurements(300), columns=["x", "y"])
    result = mx.cluster(frame, k=2, model="VVV", names=["low", "high"], intervals=True)
    table = result.tables["parameters"]
    assert list(table) == ["cluster", "column", "parameter", "estimate", "standard_error"]
    assert list(table["cluster"].unique()) == ["low", "high"]
    np.testing.assert_allclose(table["standard_error"], fit_errors(frame), rtol=1e-3)
    np.testing.assert_array_equal(result.model.parameters_["standard_error"], table["standard_error"])
    assert "Parameters and standard errors" in str(result)
    assert (
        json.loads(json.dumps(result.to_dict()))["parameters"][1]["standard_error"]
        == table["standard_error"][1]
    )
