"""`fit_partition`: a mixture that reproduces given labels."""

import numpy as np
import pytest

from mixtura.distributions import Categorical, Censored, Gaussian, Poisson
from mixtura.io.models import StoredEstimator, load_parts, save
from mixtura.metrics import adjusted_rand
from mixtura.mixture.partition import fit_partition
from mixtura.runtime.blocks import ArrayRows
from mixtura.schema.schema import Schema


def fit_labels(X, labels, indices=None, weights=None, distributions=None, categories=None, **options):
    indices = np.arange(len(X)) if indices is None else indices
    schema = Schema.from_categories(categories or [None] * X.shape[1])
    rows = ArrayRows(X, weights)
    fit = fit_partition(rows, schema, distributions or [Gaussian()], indices, labels[indices], **options)
    np.testing.assert_array_equal(fit.labels, fit.model.predict(rows))
    np.testing.assert_allclose(fit.summary.sizes, np.bincount(fit.labels, weights, labels.max() + 1))
    assert fit.model.n_clusters == labels.max() + 1
    assert (np.diff(fit.summary.sizes) <= 0).all()
    assert np.isfinite(fit.summary.best.bic)
    return fit


def draw_blobs(n=300, p=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.2, 0.5, 0.3])
    return rng.normal(9 * np.eye(3, p)[labels]), labels


def draw_spirals(n=600, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(2, n, p=[0.4, 0.6])
    radii = rng.uniform(2, 12, n)
    angles = radii + np.pi * labels
    return rng.normal(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], 0.2), labels


def test_compact_cluster_gets_one_component_at_its_mean():
    X, labels = draw_blobs()
    fit = fit_labels(X, labels)
    assert fit.model.n_components == 3
    np.testing.assert_allclose(fit.model.means, [X[labels == k].mean(0) for k in (1, 2, 0)], atol=1e-9)
    assert fit.summary.best.log_likelihood == pytest.approx(fit.model.score_samples(X).sum())


def test_cut_through_one_population_keeps_one_component_for_each_cluster():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    labels = (X[:, 0] > 0).astype(int)
    fit = fit_labels(X, labels)
    assert fit.model.n_components == 2
    assert adjusted_rand(labels, fit.labels) > 0.9


def test_cut_on_log_scale_gets_skewed_components():
    logs = np.random.default_rng(0).normal(size=(1000, 4))
    fit = fit_labels(np.exp(1.5 * logs), (logs.sum(1) > 0).astype(int))
    assert fit.model.title == "skewed mixture"


def test_spirals_are_predicted_on_new_rows_after_loading(tmp_path):
    fit = fit_labels(*draw_spirals())
    X, labels = draw_spirals(seed=1)
    assert fit.model.n_components > 2
    assert adjusted_rand(labels, fit.model.predict(X)) > 0.95
    stored = StoredEstimator("FiniteMixture", {}, {"density_": fit.model, "summary_": fit.summary})
    save(stored, tmp_path / "model.json")
    loaded = load_parts(tmp_path / "model.json", build=False)["model"]
    np.testing.assert_array_equal(loaded.predictor.predict_proba(X), fit.model.predict_proba(X))
    assert loaded.fitted["summary_"].best == fit.summary.best


@pytest.mark.parametrize(("n_rows", "spacing"), [(800, 2), (200, 1)])
def test_rings_with_a_gap_have_little_model_error(n_rows, spacing):
    rng = np.random.default_rng(0)
    labels, angles = rng.integers(2, size=n_rows), rng.uniform(0, 2 * np.pi, n_rows)
    X = rng.normal((1 + spacing * labels[:, None]) * np.c_[np.cos(angles), np.sin(angles)], 0.1)
    assert fit_labels(X, labels).model.estimate_error() < 0.03


@pytest.mark.parametrize("draw", [draw_blobs, draw_spirals])
def test_probabilities_do_not_depend_on_units_or_offsets(draw):
    X, labels = draw()
    converted = X * np.geomspace(1e-3, 1e4, X.shape[1]) + 100
    expected = fit_labels(X, labels).model.predict_proba(X)
    np.testing.assert_allclose(
        fit_labels(converted, labels).model.predict_proba(converted), expected, atol=1e-6
    )


def test_weights_equal_repeated_rows():
    X, labels = draw_blobs()
    counts = np.random.default_rng(0).integers(1, 4, len(X))
    weighted = fit_labels(X, labels, weights=counts.astype(float))
    repeated = fit_labels(X.repeat(counts, 0), labels.repeat(counts))
    np.testing.assert_allclose(weighted.model.moments.covariances, repeated.model.moments.covariances)


@pytest.mark.parametrize("draw", [draw_blobs, draw_spirals])
def test_subsample_is_finished_on_all_rows(draw):
    X, labels = draw(30_000)
    fit = fit_labels(X, labels, np.random.default_rng(0).choice(len(X), 600, replace=False))
    assert fit.summary.searched_rows == 600
    assert adjusted_rand(labels, fit.labels) > 0.95
    np.testing.assert_allclose(fit.model.weights @ fit.model.means, X.mean(0), atol=1e-8)


def add_missing_values(X, labels):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.03, np.nan, X), labels


def add_small_clusters(X, labels):
    return np.r_[X, [[-20, 0, 0], [0, -20, 0], [0, -21, 0]]], np.r_[labels, 3, 4, 4]


DEGENERATE_TABLES = {
    "missing values": add_missing_values,
    "clusters of one and two rows": add_small_clusters,
    "cluster of one outlier": lambda X, labels: (np.r_[X, [[1e7, 0, 0]]], np.r_[labels, 3]),
    "constant and duplicate columns": lambda X, labels: (np.c_[X, np.ones(len(X)), X[:, 0]], labels),
    "column constant within clusters": lambda X, labels: (np.c_[X, labels], labels),
    "missing values and ties": lambda X, labels: add_missing_values(np.c_[X, labels], labels),
    "only tied rows": lambda X, labels: (np.eye(3)[labels], labels),
    "one column": lambda X, labels: (X[:, :1] - X[:, 1:2], labels),
    "one cluster": lambda X, labels: (X, 0 * labels),
    "one row in each cluster": lambda X, labels: (X[:3], np.arange(3)),
    "more columns than rows": lambda X, labels: draw_blobs(40, 120),
}


@pytest.mark.parametrize("name", DEGENERATE_TABLES)
def test_degenerate_table_is_reproduced(name):
    X, labels = DEGENERATE_TABLES[name](*draw_blobs())
    fit = fit_labels(X, labels)
    assert adjusted_rand(labels, fit.labels) > 0.95
    assert fit.summary.sizes.all()


@pytest.mark.parametrize("has_small_cluster", [False, True])
@pytest.mark.parametrize("distribution", [Categorical([2]), Censored([2]), Poisson([2])])
def test_other_distributions_accompany_split_clusters(distribution, has_small_cluster):
    X, labels = draw_spirals()
    X = np.c_[X, np.random.default_rng(0).poisson(0.5 + labels).clip(0, 4)]
    if has_small_cluster:
        X, labels = np.r_[X, [[30, 30, 0]]], np.r_[labels, 2]
    categories = [None, None, list(range(5))] if isinstance(distribution, Categorical) else None
    fit = fit_labels(X, labels, distributions=[Gaussian([0, 1]), distribution], categories=categories)
    assert adjusted_rand(labels, fit.labels) > 0.88
    assert fit.summary.sizes.all()
