"""Frequencies, sampling weights and duplicates, from the rule to every entry point."""

import json

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura import datasets
from mixtura.errors import DataWarning, InputError
from mixtura.runtime.sources import as_rows
from mixtura.schema.duplicates import compute_row_keys
from mixtura.schema.weighting import resolve_weights

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def describe_weights(X, weights=None, weight_type="auto"):
    return resolve_weights(as_rows(np.asarray(X, float), weights), weight_type)[1]


def compute_kish_size(weights):
    return weights.sum() ** 2 / np.square(weights).sum()


def draw_clusters(n_rows, n_clusters, seed=0, separation=6):
    rng = np.random.default_rng(seed)
    labels = np.arange(n_rows) % n_clusters
    return rng.normal(size=(n_rows, 2)) + separation * np.array([[0, 0], [1, 0], [0, 1]])[labels], labels


def draw_weights(n_rows, spread=0.6, seed=0):
    return np.random.default_rng([1, seed]).lognormal(0, spread, n_rows)


def draw_answers(n_rows, n_items, n_levels):
    rng = np.random.default_rng(0)
    return rng.binomial(n_levels - 1, np.where(np.arange(n_rows) % 2, 0.15, 0.85)[:, None], (n_rows, n_items))


def test_row_keys_differ_exactly_where_rows_do():
    grid = np.stack(np.meshgrid(*[np.arange(-20, 21) * 0.3] * 3), axis=-1).reshape(-1, 3)
    assert len(np.unique(compute_row_keys(as_rows(grid)))) == len(grid)
    assert len(np.unique(compute_row_keys(as_rows([[0.0, np.nan], [-0.0, np.nan]])))) == 1


@pytest.mark.parametrize("scale", [1e-200, 1 / 300, 1e3, 1e200])
def test_scale_of_sampling_weights_changes_nothing(scale):
    X, weights = draw_clusters(300, 3)[0], draw_weights(300)
    expected, fit = (
        mx.GaussianMixture(range(1, 5), random_state=0).fit(X, sample_weight=weights * factor)
        for factor in (1, scale)
    )
    assert (fit.n_components_, fit.weight_type_) == (3, "sampling")
    assert fit.effective_sample_size_ == pytest.approx(compute_kish_size(weights))
    assert fit.bic_ == pytest.approx(expected.bic_)
    penalty = fit.n_parameters_ * np.log(compute_kish_size(weights))
    assert fit.bic_ == pytest.approx(penalty - 2 * fit.log_likelihood_)
    assert fit.weights_ @ fit.means_ == pytest.approx(np.average(X, axis=0, weights=weights))


@pytest.mark.parametrize("estimator", [mx.GaussianMixture, mx.MixedMixture, mx.KMeans, mx.AutoClusterer])
def test_weights_that_add_up_to_three_find_three_clusters(estimator):
    X, truth = draw_clusters(150, 3)
    weights = draw_weights(150)
    labels = estimator(random_state=0).fit(X, sample_weight=3 * weights / weights.sum()).labels_
    assert len(set(labels)) == 3
    assert mx.metrics.adjusted_rand(truth, labels) > 0.95


@pytest.mark.parametrize("spread", [1, 1.5, 2])
def test_heavy_rows_form_no_cluster_in_noise(spread):
    """Scaling to the effective sample size alone gives a second cluster in a quarter to a half of these."""
    for seed in range(4):
        X = draw_clusters(400, 1, seed)[0]
        fit = mx.GaussianMixture(range(1, 4), random_state=0)
        assert fit.fit(X, sample_weight=draw_weights(400, spread, seed)).n_components_ == 1


@pytest.mark.parametrize(("n_items", "n_levels"), [(5, 2), (5, 5), (20, 5)])
def test_sampling_weights_are_distinguished_from_pattern_counts(n_items, n_levels):
    answers = draw_answers(400, n_items, n_levels)
    weights = np.random.default_rng(0).integers(1200, 48_000, 400).astype(float)
    assert describe_weights(answers, weights).effective_size == pytest.approx(compute_kish_size(weights))
    assert describe_weights(answers, weights, "frequency").effective_size == weights.sum()
    patterns, counts = np.unique(draw_answers(20_000, n_items, n_levels), axis=0, return_counts=True)
    assert describe_weights(patterns, counts).effective_size == 20_000
    assert describe_weights(patterns, counts, "sampling").is_sampling


@pytest.mark.parametrize("n_columns", [1, 2, 6])
@pytest.mark.parametrize("n_rows", [100, 25_000])
def test_duplicates_of_continuous_rows_count_once(n_rows, n_columns):
    X = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    for weighting in (describe_weights(np.tile(X, (3, 1))), describe_weights(X, np.full(n_rows, 3))):
        assert weighting.effective_size == pytest.approx(n_rows, rel=0.02)
        assert "duplicates" in weighting.notes[0]
    assert describe_weights(np.tile(X, (3, 1)), weight_type="frequency").effective_size == 3 * n_rows


@pytest.mark.parametrize("n_columns", [1, 2, 3])
@pytest.mark.parametrize("step", [0.01, 0.1, 0.3, 1])
@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_rounded_and_binned_rows_keep_their_counts(n_rows, step, n_columns):
    X = np.round(np.random.default_rng(0).normal(size=(n_rows, n_columns)) / step) * step
    assert describe_weights(X).effective_size == n_rows
    assert describe_weights(*np.unique(X, axis=0, return_counts=True)).effective_size == n_rows


def test_real_tables_keep_their_counts_until_they_are_repeated(iris):
    for X in (iris, datasets.faithful().to_numpy()):
        assert describe_weights(X).effective_size == len(X)
        assert 0.85 * len(X) < describe_weights(X.repeat(2, axis=0)).effective_size <= len(X)


def test_rows_at_a_floor_are_no_duplicates():
    assert describe_weights(draw_clusters(400, 2)[0].clip(0.5)).effective_size == 400


def test_one_repeated_row_neither_forms_nor_hides_a_cluster():
    X = draw_clusters(300, 2)[0]
    with pytest.warns(DataWarning, match="60 of the 360 rows"):
        fit = mx.GaussianMixture(range(1, 5), random_state=0).fit(np.vstack([X, X[[7] * 60]]))
    assert fit.n_components_ == 2
    assert fit.effective_sample_size_ > 290


def test_assessment_rests_on_effective_sample_size():
    X, weights = draw_clusters(400, 2)[0], 1000 * draw_weights(400, 1)
    fit = mx.GaussianMixture(2, "VVV", random_state=0).fit(X, sample_weight=weights)
    result = mx.assess(
        fit, X, sample_weight=weights, test=True, intervals=True, n_bootstrap=99, random_state=0
    )
    size = compute_kish_size(weights)
    assert (result.n_rows, result.sizes.sum()) == (400, pytest.approx(size))
    assert result.test.p_value > 0.05
    expected_width = 2 * 1.96 * np.sqrt(fit.weights_.prod() / size)
    assert np.ptp(result.intervals.weights[0]) == pytest.approx(expected_width, rel=0.25)


def test_cross_validation_does_not_train_on_duplicates_of_held_out_rows():
    X, truth = draw_clusters(90, 2, separation=2)
    estimator = mx.DiscriminantAnalysis("linear", random_state=0)
    expected = estimator.cross_validate(X, truth)
    for result in (
        estimator.cross_validate(np.tile(X, (4, 1)), np.tile(truth, 4)),
        estimator.cross_validate(X, truth, np.full(90, 2500.5)),
    ):
        assert (result.error, result.standard_error) == pytest.approx(
            (expected.error, expected.standard_error)
        )


def test_oversampled_class_is_estimated_from_all_its_rows():
    X, truth = draw_clusters(200, 2)
    weights = np.where(truth, 1.5, 500.5)
    fit = mx.DiscriminantAnalysis("quadratic").fit(X, truth, weights)
    assert fit.priors_ == pytest.approx(np.array([500.5, 1.5]) / 502)
    assert fit.mixture_.covariances[1] == pytest.approx(np.cov(X[truth == 1].T))
    assert fit.cross_validate(X, truth, weights).priors == pytest.approx(fit.priors_)


@pytest.mark.parametrize("method", ["gaussian", "kmeans"])
def test_sizes_are_reported_in_rows_and_weighted(cli, tmp_path, method):
    X = draw_clusters(200, 2, separation=12)[0] @ [[1, 1], [1, -1]]
    weights = 100 * draw_weights(200)
    path = tmp_path / "survey.csv"
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "wt": weights}).to_csv(path, index=False)
    arguments = ("fit", path, "--weights", "wt", "--method", method, "--k", "1-3")
    document = json.loads(cli(*arguments, "--json", "--out", tmp_path / "out").out)
    assert document["row_counts"] == [100, 100]
    assert sorted(document["sizes"]) == pytest.approx(sorted([weights[::2].sum(), weights[1::2].sum()]))
    assert document["weight_type"] == "sampling"
    assert document["effective_sample_size"] == pytest.approx(compute_kish_size(weights))
    for text in (cli(*arguments).out, (tmp_path / "out" / "report.html").read_text()):
        assert "The 200 rows fall into 2 groups." in text
        assert "Weighted size" in text


def test_weight_type_overrides_inference_and_is_saved(cli, tmp_path):
    X, truth = draw_clusters(60, 2)
    path = tmp_path / "counts.csv"
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": truth, "n": 3}).to_csv(path, index=False)
    for command in (("fit", path, "--k", 2, "--ignore", "kind"), ("classify", path, "--label", "kind")):
        for weight_type, expected in (("auto", 60), ("frequency", 180)):
            directory = tmp_path / f"{command[0]}-{weight_type}"
            outcome = cli(
                *command, "--weights", "n", "--weight-type", weight_type, "--json", "--out", directory
            )
            assert json.loads(outcome.out)["effective_sample_size"] == pytest.approx(expected)
            assert mx.load(directory / "model.json").weight_type == weight_type


def test_streamed_duplicates_equal_those_in_memory(tmp_path):
    frame = pd.DataFrame(np.tile(draw_clusters(8000, 2)[0], (3, 1)), columns=["a", "b"])
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=5000)
    expected, fit = (
        mx.GaussianMixture(2, "EII", random_state=0).fit(X) for X in (frame, tmp_path / "rows.parquet")
    )
    assert fit.effective_sample_size_ == pytest.approx(8000, rel=1e-3)
    assert fit.bic_ == expected.bic_


@pytest.mark.parametrize("estimator", [mx.GaussianMixture, mx.KMeans, mx.AutoClusterer])
def test_unknown_weight_type_raises_input_error(estimator, iris):
    with pytest.raises(InputError, match="weight_type must be"):
        estimator(2, weight_type="counts").fit(iris)
