"""The uniform noise component, against a naive likelihood and on data with known noise."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from missing_values import with_missing_values
from scipy import optimize, special, stats

import mixtura as mx
from mixtura.distributions import Categorical, Censored, Gaussian, Poisson
from mixtura.errors import InputError
from mixtura.metrics import adjusted_rand

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")

CENTERS = np.array([[0.0, 0], [7, 1], [2, 8]])


def draw_rows(n=600, noise_share=0.1, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 2, -1], n, p=[*np.array([0.5, 0.3, 0.2]) * (1 - noise_share), noise_share])
    rows = np.where(labels[:, None] < 0, rng.uniform(-15, 20, (n, 2)), rng.normal(CENTERS[labels]))
    return rows, labels


def fit_noise(X, n_components=3, model="VVV", sample_weight=None, **options):
    estimator = mx.FiniteMixture([Gaussian(model=model)], n_components, noise=True, random_state=0, **options)
    return estimator.fit(X, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def fit():
    return fit_noise(draw_rows()[0])


@pytest.mark.parametrize("missing_share", [0, 0.2])
def test_mixed_fit_agrees_with_a_naive_optimiser(missing_share):
    rng = np.random.default_rng(1)
    labels = rng.choice(3, 400, p=[0.5, 0.3, 0.2])
    clustered = np.c_[
        rng.normal(6 * labels), rng.poisson(2 + 5 * labels), rng.random(400) < 0.2 + 0.6 * labels
    ]
    noise = np.c_[rng.uniform(-20, 25, 400), rng.integers(25, size=400), rng.integers(2, size=400)]
    X = with_missing_values(np.where(labels[:, None] == 2, noise, clustered), missing_share)
    widths = np.nanmax(X, 0) - np.nanmin(X, 0) + [0, 1, 1]

    def compute_loss(vector):
        logits, means, log_deviations, log_rates, item_logits = vector.reshape(5, 2, 1)
        terms = [
            stats.norm.logpdf(X[:, 0], means, np.exp(log_deviations)),
            stats.poisson.logpmf(X[:, 1], np.exp(log_rates)),
            stats.bernoulli.logpmf(X[:, 2], special.expit(item_logits)),
        ]
        joint = np.vstack([np.nansum(terms, 0), ~np.isnan(X) @ -np.log(widths)])
        return -special.logsumexp(joint + special.log_softmax(np.r_[logits, [[0]]]), axis=0).sum()

    expected = optimize.minimize(compute_loss, np.array([1.0, 0, 0, 6, 0, 0, 1, 2, -1, 1]))
    distributions = [Gaussian(0, model="V"), Poisson(1), Categorical(2)]
    fit = mx.FiniteMixture(distributions, 2, noise=True, random_state=0).fit(X)
    assert fit.log_likelihood_ == pytest.approx(-expected.fun, abs=1e-4)
    assert fit.n_parameters_ == len(expected.x) + 1
    np.testing.assert_allclose(
        [*fit.weights_, fit.noise_weight_], special.softmax([*expected.x[:2], 0]), atol=1e-3
    )


@pytest.mark.parametrize("noise_share", [0, 0.05, 0.7])
def test_search_finds_the_clusters_and_the_noise(noise_share):
    X, labels = draw_rows(1500, noise_share)
    fit = fit_noise(X, range(1, 6), ["EII", "VVV", "shrunken-EII"])
    assert fit.n_components_ == 3
    assert fit.noise_weight_ == pytest.approx(noise_share, abs=0.03)
    assert fit.weights_.sum() + fit.noise_weight_ == pytest.approx(1)
    np.testing.assert_allclose(fit.means_, CENTERS, atol=0.3)
    assert (fit.labels_ == labels).mean() > 0.88
    assert fit.selection_.query("model == 'EII'").n_parameters.tolist() == [5, 8, 11, 14, 17]
    assert fit.summary_.best.smallest == pytest.approx((fit.labels_ == 2).mean())


@pytest.mark.parametrize("init", ["emEM", "RndEM", "kmeans", "hierarchical", "labels"])
def test_every_start_reaches_the_optimum(fit, init):
    X, labels = draw_rows()
    other = fit_noise(X, init=labels if init == "labels" else init)
    assert other.log_likelihood_ == pytest.approx(fit.log_likelihood_, abs=1e-4)


def test_em_never_lowers_the_likelihood():
    X = with_missing_values(draw_rows()[0], 0.1)
    trace = [
        fit_noise(X, init=np.arange(600) % 3, tol=0, max_iter=count).log_likelihood_ for count in range(10)
    ]
    assert np.diff(trace).min() > 0


def test_predictions_and_parameters_show_the_noise(fit):
    X = draw_rows()[0]
    probabilities = fit.predict_proba(X)
    np.testing.assert_array_equal(fit.predict(X), fit.labels_)
    np.testing.assert_array_equal(probabilities[np.arange(len(X)), fit.labels_], probabilities.max(1))
    np.testing.assert_allclose(probabilities.mean(0), [*fit.weights_, fit.noise_weight_], atol=1e-4)
    weights = fit.parameters_.query("parameter == 'weight'")
    assert dict(zip(weights.component, weights.estimate, strict=True)) == {
        **dict(enumerate(fit.weights_)),
        -1: fit.noise_weight_,
    }
    assert "noise" in fit.summary(parameters=True)


def test_rows_outside_the_box_are_noise(fit):
    rows = np.array([[100.0, 0], [-1e12, 1e12], [np.nan, 500]])
    widths = np.ptp(draw_rows()[0], axis=0)
    assert fit.predict(rows).tolist() == [-1, -1, -1]
    expected = np.log(fit.noise_weight_ / np.array([widths.prod(), widths.prod(), widths[1]]))
    np.testing.assert_allclose(fit.score_samples(rows), expected)
    assert fit.impute(rows)[2, 0] == pytest.approx(draw_rows()[0][:, 0].min() + widths[0] / 2)


def test_excluded_rows_do_not_widen_the_box(fit):
    X = np.vstack([draw_rows()[0], [[1e9, 0], [60, 60]]])
    other = fit_noise(X, sample_weight=np.r_[np.ones(601), 0])
    assert other.log_likelihood_ == pytest.approx(fit.log_likelihood_, abs=1e-4)
    assert other.labels_[-2:].tolist() == [-1, -1]


def test_fit_depends_on_no_unit_or_redundant_column(fit):
    X = draw_rows()[0] * [1e-3, 1e3] + 50
    other = fit_noise(np.c_[X, X @ [1e6, 1], np.full(len(X), 4.0)])
    assert other.log_likelihood_ == pytest.approx(fit.log_likelihood_, abs=1e-4)
    rows, labels = other.sample(2000)
    assert (labels == -1).mean() == pytest.approx(fit.noise_weight_, abs=0.02)
    np.testing.assert_allclose(rows[:, 2:], np.c_[rows[:, :2] @ [1e6, 1], np.full(2000, 4.0)])
    assert (
        stats.kstest(rows[labels == -1, 0], stats.uniform(X[:, 0].min(), np.ptp(X[:, 0])).cdf).pvalue > 0.01
    )


def test_a_floor_has_a_probability_and_not_a_density():
    X = draw_rows()[0].clip(0)
    first, second = (
        mx.FiniteMixture([Censored(None, 0, None, "tobit")], 3, noise=True, random_state=0).fit(rows)
        for rows in (X, 1000 * X)
    )
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(1000 * X), atol=1e-3)
    rows, labels = first.sample(20_000)
    assert (rows[labels == -1] == 0).mean() == pytest.approx(0.5, abs=0.05)


def test_weights_equal_repeated_rows():
    X, counts = draw_rows()[0], np.arange(600) % 3
    assert fit_noise(X, sample_weight=counts).bic_ == pytest.approx(fit_noise(X.repeat(counts, axis=0)).bic_)


def test_streams_equal_one_array(tmp_path):
    X, labels = draw_rows(21_000)
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=3000)
    expected = fit_noise(frame)
    assert adjusted_rand(labels, expected.labels_) > 0.95
    for source in (tmp_path / "rows.parquet", dd.from_pandas(frame, npartitions=3)):
        fit = fit_noise(source)
        np.testing.assert_array_equal(fit.labels_, expected.labels_)
        assert fit.log_likelihood_ == pytest.approx(expected.log_likelihood_, rel=1e-12)


def test_save_and_load_keep_every_bit(fit, tmp_path):
    X = with_missing_values(draw_rows(seed=1)[0])
    expected = fit.parameters_
    mx.save(fit, tmp_path / "model.json")
    for copy in (mx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.noise
        pd.testing.assert_frame_equal(copy.parameters_, expected, check_exact=True)
        np.testing.assert_array_equal(copy.predict_proba(X), fit.predict_proba(X))
        np.testing.assert_array_equal(copy.sample(50)[0], fit.sample(50)[0])


@pytest.mark.parametrize("n_components", [1, 3])
def test_assessment_counts_confusion_with_noise(n_components):
    X, labels = draw_rows(1200, 0.4)
    kept = labels < n_components
    X, labels = X[kept], labels[kept]
    fit = fit_noise(X, n_components)
    assessment = mx.assess(fit, X, test=True, intervals=True, n_bootstrap=19, random_state=0)
    actual = (fit.labels_ != labels).mean()
    assert assessment.misclassification == pytest.approx(actual, abs=0.015)
    assert fit.density_.estimate_error() == pytest.approx(actual, abs=0.015)
    assert (assessment.n_rows, assessment.noise_size) == (len(X), (fit.labels_ == -1).sum())
    assert assessment.n_groups == len(assessment.table()) == n_components
    assert assessment.test.p_value > 0.05
    low, high = assessment.intervals.weights.T
    assert ((low < fit.weights_) & (fit.weights_ < high)).all()
    assert "are noise" in repr(assessment)


@pytest.mark.parametrize("name", ["scatter", "projection", "density"])
def test_plots_draw_the_noise_rows(fit, name):
    options = {"columns": [0, 1]} if name == "density" else {}
    ax = getattr(mx.plot, name)(fit, draw_rows()[0], ax=Figure().subplots(), **options)
    assert [len(line.get_xdata()) for line in ax.lines if line.get_marker() == "x"] == [
        (fit.labels_ == -1).sum()
    ]
    assert ax.get_legend().get_texts()[-1].get_text() == "noise"


def test_noise_must_be_a_boolean():
    with pytest.raises(InputError, match="noise must be True or False"):
        mx.FiniteMixture([Gaussian()], 2, noise=0.1).fit(draw_rows()[0])
