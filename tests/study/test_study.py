from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import cluster, metrics, mixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mixtura as mx
from mixtura import InputError
from mixtura.study import Method, Study
from mixtura.study.results import compute_median_interval

GRID = {"n_components": 3, "n_features": [2, 3], "average_overlap": [0.01, 0.1], "n_samples": 60}
ONE_CELL = GRID | {"n_features": 2, "average_overlap": 0.01}


def run_study(methods, grid=ONE_CELL, replicates=2, **options):
    return Study(grid, methods, replicates, **options).run(n_jobs=1)


def split_at_mean(X):
    return X[:, 0] > X[:, 0].mean()


def test_replicate_regenerates_result_row():
    results = run_study([split_at_mean], GRID, seed=5)
    assert len(results.table) == 8
    for row in results.table.itertuples():
        data = results.study.replicate(
            row.replicate, n_features=row.n_features, average_overlap=row.average_overlap
        )
        assert data.X.shape == (60, row.n_features)
        assert row.ari == pytest.approx(metrics.adjusted_rand_score(data.y, split_at_mean(data.X)))
        assert row.achieved_average_overlap == pytest.approx(row.average_overlap, rel=1e-6)
        assert row.achieved_max_overlap == data.mixture.overlap().maximum
    assert results.table["ari"].nunique() == 8
    assert not set(run_study([split_at_mean], GRID, seed=6).table["ari"]) & set(results.table["ari"])


def test_results_are_invariant_to_grid_extension():
    small = run_study(["kmeans"]).table.drop(columns="seconds")
    extended_grid = {
        "spherical": [True, False],
        "bounds": (0, 1),
        **GRID,
        "average_overlap": [0.2, 0.1 * 0.1],
    }
    large = run_study([split_at_mean, "kmeans"], extended_grid, replicates=3).table
    assert len(small.merge(large)) == len(small) == 2


def test_methods_receive_copies_of_inputs():
    def overwrite_inputs(X, truth):
        X[:], truth[:] = 0, 0
        return truth

    alone = run_study(["kmeans"]).table
    after = run_study([overwrite_inputs, "kmeans"]).table
    assert list(after["ari"]) == [0, 0, *alone["ari"]]


@pytest.mark.parametrize(
    ("method", "expected_count"),
    [
        (cluster.KMeans(), 3),
        (cluster.KMeans, 3),
        (cluster.KMeans(n_clusters=5), 5),
        (Method("sklearn.cluster.KMeans", {"n_clusters": 8}), 8),
        (Method(cluster.KMeans(), k_known=False), 8),
        (mixture.GaussianMixture(), 3),
        (make_pipeline(StandardScaler(), cluster.KMeans()), 3),
        (cluster.AgglomerativeClustering(None, distance_threshold=1e6), 1),
        (cluster.DBSCAN(eps=1e-9), 0),
        (lambda X, k: np.arange(len(X)) % k, 3),
        (lambda X, n_clusters=2, seed=None: cluster.KMeans(n_clusters, random_state=seed).fit(X), 3),
        (Method(lambda X, n_clusters=2: np.arange(len(X)) % n_clusters, k_known=False), 2),
        (partial(lambda X, k: np.arange(len(X)) % k, k=4), 4),
        (lambda X: np.random.choice(["a", "b"], len(X)), 2),  # noqa: NPY002
        (Method("kmeans", {"n_clusters": 4}), 4),
        (Method("gaussian-mixture", {"model": "EII", "n_components": [1]}, k_known=False), 1),
        (Method("hierarchical", {"linkage": "single"}), 3),
        (mx.KMeans(2), 2),
        (mx.Hierarchical(2), 2),
    ],
)
def test_method_types_receive_cluster_count_and_seed(method, expected_count):
    first, second = run_study(method).table, run_study(method).table
    assert list(first["n_clusters"]) == [expected_count, expected_count], first["failure"][0]
    assert list(first["ari"]) == list(second["ari"])


def test_built_in_methods_can_choose_the_number_of_clusters():
    methods = [Method("kmeans", k_known=False), Method("gaussian-mixture", {"model": "VII"}, k_known=False)]
    methods.append(Method("hierarchical", k_known=False))
    grid = ONE_CELL | {
        "average_overlap": [1e-8, 0.8],
        "spherical": True,
        "homogeneous": True,
        "n_samples": 150,
    }
    assert list(run_study(methods, grid, replicates=3).summary()["median_n_clusters"])[:5] == [3, 1, 3, 1, 3]


def test_em_from_truth_matches_scikit_learn():
    grid = {"n_components": 3, "n_features": 4, "average_overlap": 0.2, "n_samples": 400, "bounds": (0, 100)}
    data = Study(grid, "EM-from-truth").replicate(0)
    groups = [data.X[data.y == k] for k in range(3)]
    reference = mixture.GaussianMixture(
        3,
        tol=1e-10,
        max_iter=5000,
        weights_init=np.bincount(data.y) / 400,
        means_init=[rows.mean(0) for rows in groups],
        precisions_init=[np.linalg.inv(np.cov(rows.T, bias=True)) for rows in groups],
    )
    assert metrics.adjusted_rand_score(Method("EM-from-truth")(data), reference.fit_predict(data.X)) > 0.99


def test_extra_outputs_become_columns():
    def return_extras(X, truth):
        return {"labels": truth, "first": X[0, 0], "covered": np.True_}

    results = run_study([return_extras, split_at_mean], replicates=3)
    expected = [results.study.replicate(index).X[0, 0] for index in range(3)]
    np.testing.assert_array_equal(results.table["first"], [*expected, *[np.nan] * 3])
    assert results.summary().loc[0, ["median_first", "mean_covered"]].tolist() == [np.median(expected), 1]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda X: 1 / 0, "ZeroDivisionError"),
        (lambda X: None, "a label for each of the 60 rows"),
        (lambda X: X[:, 0], "not all integers"),
        (lambda X: np.full(len(X), np.nan), "not all integers"),
        (lambda X, truth: {"labels": truth, "ari": 1}, "column named 'ari'"),
        (lambda X, truth: {"labels": truth, "note": "text"}, "must be one number"),
    ],
)
def test_method_failure_is_recorded(method, message):
    results = run_study(method)
    assert results.table["failure"].str.contains(message).all()
    assert results.summary().loc[0, ["replicates", "failures", "true_k"]].tolist() == [2, 2, 0]
    assert "failed in 2 of 2" in results.notes()[0]


def test_infeasible_cell_is_recorded_and_infeasible_grid_raises():
    results = run_study(["kmeans"], ONE_CELL | {"average_overlap": [0.999, 0.01], "max_draws": 3})
    assert list(results.summary()["failures"]) == [2, 0]
    assert len(results.medians()) == 1
    with pytest.raises(InputError, match="out of reach"):
        run_study(["kmeans"], ONE_CELL | {"average_overlap": 0.999, "max_draws": 3})


def test_summary_and_comparison_against_scipy():
    def fail_randomly(X, seed):
        return split_at_mean(X) if seed % 4 else None

    results = run_study(["true-parameters", fail_randomly], GRID, replicates=20)
    table, summary = results.table, results.summary()
    grouped = table.groupby(["method", *GRID], sort=False)
    np.testing.assert_array_equal(summary["median_ari"], grouped["ari"].median())
    np.testing.assert_array_equal(summary["failures"], 20 - grouped["ari"].count())

    first, second = table["ari"].to_numpy().reshape(2, -1)
    row = results.compare().iloc[0]
    assert row.failures == np.isnan(second).sum() == 80 - row.pairs > 0
    interval = stats.ttest_rel(first, second, nan_policy="omit").confidence_interval()
    assert (row.low, row.high) == pytest.approx(interval)
    assert row.higher == (first > second).sum()
    assert row.p_value == pytest.approx(stats.binomtest(row.higher, row.higher + row.lower).pvalue)
    cells = results.compare("fail_randomly", "true-parameters", by_cell=True)
    assert np.average(cells["difference"], weights=cells["pairs"]) == pytest.approx(-row.difference)


@pytest.mark.parametrize("n", [1, 5, 6, 7, 30, 1001])
def test_median_interval_matches_scipy(n):
    values = np.random.default_rng(n).random(n)
    np.testing.assert_array_equal(
        compute_median_interval(values), stats.quantile_test(values).confidence_interval()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": GRID | {"overlap": 0.1}}, "no parameter 'overlap'"),
        ({"grid": {"n_components": 2}}, "needs n_features"),
        ({"grid": GRID | {"n_features": [2, 2]}}, "no duplicates"),
        ({"grid": GRID | {"n_features": []}}, "at least one value"),
        ({"grid": GRID | {"n_samples": 1.5}}, "n_samples must be a whole number"),
        ({"grid": GRID | {"average_overlap": "0.1"}}, "must be a number"),
        ({"grid": GRID | {"spherical": "no"}}, "true or false"),
        ({"methods": []}, "needs a method"),
        ({"methods": ["k-means"]}, "no method 'k-means'. Choose from"),
        ({"methods": ["nowhere.method"]}, "Cannot import"),
        ({"methods": [lambda X: 0, lambda X: 1]}, "same name"),
        ({"methods": [lambda X, eps: 0]}, "needs eps"),
        ({"methods": [3]}, "cannot be used as a method"),
        ({"replicates": 0}, "replicates must be"),
        ({"replicates": 10**9}, "limit is 5,000,000"),
    ],
)
def test_invalid_specification_raises(change, message):
    with pytest.raises(InputError, match=message):
        Study(**{"grid": GRID, "methods": ["kmeans"]} | change)


@pytest.mark.parametrize("use", ["kmeans", "sklearn.cluster.Birch", cluster.Birch(), split_at_mean])
def test_unknown_parameter_raises_at_construction(use):
    with pytest.raises(InputError, match="n_inits"):
        Method(use, {"n_inits": 3})


def test_presets_match_published_design():
    two, many = Study.load("two-clusters"), Study.load("many-clusters")
    assert [len(study.cells) * study.replicates for study in (two, many)] == [42_000, 4_500]
    for study in (two, many):
        cells = pd.DataFrame([cell.parameters for cell in study.cells])
        assert len(cells.merge(study.published.table)) == len(cells)


@pytest.mark.parametrize(
    ("preset", "replicates", "limit"), [("two-clusters", 40, 0.006), ("many-clusters", 3, 0.05)]
)
def test_short_run_approximates_published_medians(preset, replicates, limit):
    study = Study.load(preset)
    methods = {study.published.method: study.methods[study.published.method]}
    gaps = replace(study, methods=methods, replicates=replicates).run(n_jobs=1).compare_published()["gap"]
    assert gaps.abs().mean() < limit
