from functools import partial

import numpy as np
import pandas as pd
import pytest
from known_mixtures import make_categorical, make_mixture
from scipy.stats import norm

import mixtura as mx
from mixtura.assessment.power import describe_power, refit_sample, simulate_power

MIXTURE = mx.Mixture([0.5, 0.5], [0.0, 3.0], [1.0, 1.0])


def test_large_samples_recover_k_at_the_bayes_error():
    table = mx.estimate_power(MIXTURE, [1000, 30], n_replicates=40)
    small, large = table.itertuples()
    assert (small.n_samples, large.n_samples) == (30, 1000)
    assert small.k_recovery_rate < 0.7 < 0.95 <= large.k_recovery_rate
    assert small.ari < large.ari
    assert large.misclassification == pytest.approx(norm.cdf(-1.5), abs=4 * large.misclassification_error)
    rate = small.k_recovery_rate
    assert small.k_recovery_rate_error == pytest.approx(np.sqrt(rate * (1 - rate) / 39))
    assert "1,000 rows is the smallest that recovers 2 clusters" in table.attrs["verdict"][0]


def test_row_depends_on_neither_threads_nor_other_sizes():
    alone = mx.estimate_power(MIXTURE, 60, n_replicates=8, n_jobs=1)
    among_others = mx.estimate_power(MIXTURE, [40, 60], n_replicates=8, n_jobs=3)
    np.testing.assert_array_equal(alone.iloc[0], among_others.iloc[1])
    assert not alone.equals(mx.estimate_power(MIXTURE, 60, n_replicates=8, random_state=1))


def test_command_analysis_and_estimator_agree(cli, tmp_path):
    analysis = mx.cluster(mx.datasets.carcinoma(), k=3, assess=False)
    mx.save(analysis.model, tmp_path / "model.json")
    printed = cli("power", tmp_path, "--n", "40,200", "--replicates", 5, "--json").json
    for model in (analysis, analysis.model, tmp_path / "model.json"):
        table = mx.estimate_power(model, n_samples=[40, 200], n_replicates=5)
        assert table.to_dict("records") == printed["power"]
    assert "K recovered" in cli("power", tmp_path, "--n", 40, "--replicates", 2).out


def test_saved_regression_resamples_given_predictors(cli, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    frame = pd.DataFrame({"x": x, "y": rng.normal(x * rng.choice([-2, 2], 200), 0.5)})
    frame.to_csv(tmp_path / "data.csv", index=False)
    fit = mx.FiniteMixture([mx.distributions.Regression("y ~ x")], 2, random_state=0).fit(frame)
    mx.save(fit, tmp_path / "model.json")
    arguments = ["power", tmp_path, "--n", 100, "--replicates", 3, "--json"]
    assert "--data" in cli(*arguments).err
    printed = cli(*arguments, "--data", tmp_path / "data.csv").json["power"]
    pd.testing.assert_frame_equal(pd.DataFrame(printed), mx.estimate_power(fit, 100, n_replicates=3))


@pytest.mark.parametrize("n_columns", [1, 3])
def test_shrunken_model_competes_with_one_component(n_columns):
    X = np.random.default_rng(0).normal(size=(300, n_columns))
    fit = mx.GaussianMixture(2, "shrunken-EEI", random_state=0).fit(X)
    assert mx.estimate_power(fit, 100, n_replicates=5)["k_too_small_rate"].item() >= 0.8


def test_samples_too_small_to_fit_count_as_failures():
    mixture = mx.simulate(2, 5, average_overlap=0.01, random_state=0)
    table = mx.estimate_power(mixture, 3, n_replicates=2)
    assert table["k_too_small_rate"].tolist() == [1]
    assert table.attrs["verdict"][0].startswith("Even 3 rows")


def test_verdict_skips_a_size_if_a_larger_one_fails():
    rates = {"k_recovery_rate": [0.81, 0.79, 0.9], "k_recovery_rate_error": 0.03, "misclassification": 0.1}
    table = pd.DataFrame({"n_samples": [100, 110, 120], **rates})
    assert "120 rows is the smallest" in next(describe_power(MIXTURE.fitted, table))


def test_category_that_a_sample_lacks_is_allowed():
    items = make_categorical([[[0.9, 0.1, 0], [0.1, 0.899, 0.001]]] * 6)
    model = make_mixture([0.5, 0.5], items)
    table = simulate_power(model, [80], 4, partial(refit_sample, model, "bic"), "", np.random.default_rng(0))
    assert table.data["k_recovery_rate"].tolist() == [1]


@pytest.mark.parametrize(
    ("covariances", "expected"),
    [
        ([np.eye(2), np.eye(2)], "EII"),
        ([np.eye(2), 2 * np.eye(2)], "VII"),
        ([np.diag([1, 2])] * 2, "EEI"),
        ([np.diag([1, 2]), np.eye(2)], "VVI"),
        ([[[2, 1], [1, 2]]] * 2, "EEE"),
        ([[[2, 1], [1, 2]], np.eye(2)], "VVV"),
    ],
)
def test_mixture_is_refitted_under_its_simplest_model(covariances, expected):
    assert mx.Mixture([0.5, 0.5], [[0, 0], [1, 1]], covariances).to_simplest_model().name == expected


def test_bad_input_is_named(iris):
    for model, options, message in [
        (MIXTURE, {"n_samples": []}, "at least one number"),
        (MIXTURE, {"n_samples": [100, 0.5]}, "n_samples must be a whole number"),
        (MIXTURE, {"n_samples": 10**10}, "exceeds the limit"),
        (MIXTURE, {"n_samples": 50, "criterion": "gap"}, "criterion must be"),
        (mx.GaussianMixture(), {"n_samples": 50}, "not fitted yet"),
        (mx.KMeans(2).fit(iris), {"n_samples": 50}, "a KMeans is not one"),
        (iris, {"n_samples": 50}, "not a ndarray"),
    ]:
        with pytest.raises(mx.InputError, match=message):
            mx.estimate_power(model, **options)
