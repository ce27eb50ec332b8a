import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import BLOB_LABELS, BLOBS, LIKERT, R
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx
from mixtura.classical.kmeans import fit_kmeans
from mixtura.classical.kmeans_choice import choose_n_clusters
from mixtura.classical.kmeans_lloyd import run_lloyd
from mixtura.classical.kmeans_search import WeightedSample, take_subsample
from mixtura.metrics import adjusted_rand
from mixtura.runtime.blocks import ArrayRows, Block, Rows

METRICS = ["euclidean", "standardized", "mahalanobis"]


class RemoteRows(Rows):
    """Rows in blocks of another length, whose functions and results pass through pickle."""

    def __init__(self, values):
        self.values = values
        (self.n_rows, self.n_columns) = values.shape

    def map(self, function):
        for start in range(0, self.n_rows, 7001):
            values = self.values[start : start + 7001].copy()
            yield pickle.loads(pickle.dumps(function))(Block(values, np.ones(len(values)), start))


def run_naive_lloyd(X, weights, centers, max_iter):
    for n_iter in range(1, max_iter + 1):
        labels = cdist(X, centers).argmin(1)
        means = np.array([np.average(X[labels == k], 0, weights[labels == k]) for k in range(len(centers))])
        if (means == centers).all():
            return centers, n_iter
        centers = means
    return centers, max_iter


def make_grid(side, per_cluster):
    labels = np.arange(side**2).repeat(per_cluster)
    return R(0).randn(len(labels), 2) + 8 * np.c_[labels // side, labels % side], labels


@given(st.integers(40, 400), st.integers(1, 19), st.integers(1, 9), st.sampled_from([1, 3, 300]))
def test_lloyd_variants_match_naive_implementation(n, p, k, max_iter):
    rng = np.random.default_rng([n, p, k])
    X = rng.normal(size=(n, p))
    weights = rng.random(n)
    centers, n_iter = run_naive_lloyd(X, weights, X[:k], max_iter)
    tiled = WeightedSample(X, weights).select_best_run(X[None, :k], max_iter, 0.0)
    for run in (tiled, run_lloyd(ArrayRows(X, weights), X[:k], max_iter, 0.0)):
        assert run.centers == pytest.approx(centers, abs=1e-12)
        assert run.n_iter == n_iter
    assert tiled.inertia == pytest.approx(weights @ cdist(X, centers, "sqeuclidean").min(1))


def test_bounds_skip_no_row_that_should_move():
    X = R(0).randn(40_000, 3)
    centers, _ = run_naive_lloyd(X, np.ones(len(X)), X[:20], 25)
    fit = fit_kmeans(X, 20, init=X[:20], max_iter=25, tol=0)
    assert fit.centers[fit.model.precedence] == pytest.approx(centers, abs=1e-12)
    assert (fit.n_iter, fit.converged) == (25, False)
    assert fit_kmeans(X, 20, init=X[:20], max_iter=25, tol=0.05).n_iter < 25


def test_iris_reaches_the_known_optimum(iris):
    fit = mx.KMeans(3, random_state=0).fit(iris)
    distances = cdist(iris, fit.cluster_centers_)
    assert fit.inertia_ == pytest.approx(78.851441) == -fit.score(iris)
    assert np.bincount(fit.labels_).tolist() == [62, 50, 38]
    assert fit.transform(iris) == pytest.approx(distances)
    assert (fit.labels_ == distances.argmin(1)).all()


def test_search_recovers_grid_where_single_start_fails():
    X, truth = make_grid(5, 20)

    def scores(**options):
        return [adjusted_rand(truth, fit_kmeans(X, 25, random_state=s, **options).labels) for s in range(100)]

    assert min(scores()) == 1
    assert min(scores(n_init=1)) < 1


@pytest.mark.parametrize("by_distance", [False, True])
def test_starts_are_distinct_rows_drawn_by_weight(by_distance):
    sample = WeightedSample(np.array([[0.0], [0], [1], [2], [50]]), np.array([1.0, 2, 1, 4, 0]))
    starts = sample.draw_starts(4000, 3, by_distance, np.random.default_rng(0))[:, :, 0]
    assert (np.sort(starts) == [0, 1, 2]).all()
    assert np.bincount(starts[:, 0].astype(int)) / 4000 == pytest.approx([3 / 8, 1 / 8, 1 / 2], abs=0.025)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("X", [BLOBS * 1e-8, BLOBS * 1e8, BLOBS + 1e9, (BLOBS + 1e4).astype("f4")])
def test_result_is_invariant_to_units_and_offsets(X, metric):
    fit = mx.KMeans(3, metric=metric, random_state=0).fit(X)
    assert (fit.labels_ == BLOB_LABELS).all()
    assert (fit.predict(X) == BLOB_LABELS).all()
    assert fit.cluster_centers_ == pytest.approx(X.astype(float).reshape(3, 50, 2).mean(1), rel=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("extra", [BLOBS.sum(1), np.full(150, 0.1)], ids=["sum", "constant"])
def test_redundant_column_preserves_result(extra, metric):
    X = np.c_[BLOBS, extra]
    fit = fit_kmeans(X, 3, metric=metric, random_state=0)
    assert (fit.labels == BLOB_LABELS).all()
    assert fit.centers == pytest.approx(X.reshape(3, 50, 3).mean(1))


def test_outlier_preserves_precision_of_other_rows():
    assert fit_kmeans(np.r_[[[1e15, 1e15]], BLOBS], 4, random_state=0).labels.tolist() == [3, *BLOB_LABELS]


def test_mahalanobis_separates_correlated_clusters():
    truth = np.repeat([0, 1], 100)
    X = (R(0).randn(200, 2) * [30, 1] + np.c_[0 * truth, 10 * truth]) @ [[1, 1], [-1, 1]]
    fit = fit_kmeans(X, 2, metric="mahalanobis", random_state=0)
    assert adjusted_rand(truth, fit.labels) == 1
    assert adjusted_rand(truth, fit_kmeans(X, 2, metric="standardized", random_state=0).labels) < 0.1
    within = np.cov((X - fit.centers[fit.labels]).T, bias=True)
    ratios = fit.model.distances(X) / cdist(X, fit.centers, "mahalanobis", VI=np.linalg.inv(within))
    wilks = np.linalg.det(within) / np.linalg.det(np.cov(X.T, bias=True))
    assert ratios == pytest.approx(wilks**0.25)
    assert fit.inertia == pytest.approx(X.size * wilks**0.5)


@pytest.mark.parametrize("metric", METRICS)
def test_weights_equal_repeated_rows(metric):
    weights = np.r_[1, 1, 1, R(0).randint(4, size=147)]
    X = R(1).randn(150, 3)
    weighted = fit_kmeans(X, 3, sample_weight=weights, init=X[:3], metric=metric)
    repeated = fit_kmeans(X.repeat(weights, 0), 3, init=X[:3], metric=metric)
    assert weighted.centers == pytest.approx(repeated.centers)
    assert weighted.inertias == pytest.approx(repeated.inertias)


@pytest.mark.parametrize("metric", ["euclidean", "standardized"])
def test_search_matches_for_weights_and_shuffled_copies(metric):
    """Noise has many local optima, so only the same draws end in the same one."""
    for seed in range(10):
        X = R(seed).rand(60, 30)
        weights = R(seed).randint(4, size=60)
        copies = R(0).permutation(X.repeat(weights, 0))
        weighted = fit_kmeans(X, 6, sample_weight=weights, metric=metric, random_state=seed)
        repeated = fit_kmeans(copies, 6, metric=metric, random_state=seed)
        assert adjusted_rand(weighted.model.predict(X), repeated.model.predict(X)) == 1


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize("init", [np.zeros((3, 2)), [[0, 0], [1e9, 0], [0, -1e9]]])
def test_empty_cluster_relocates_to_farthest_row(init, copies):
    labels = fit_kmeans(np.tile(BLOBS, (copies, 1)), 3, init=init).labels
    assert (labels == np.tile(BLOB_LABELS, copies)).all()


def test_predict_matches_fit_on_tied_rows():
    fit = fit_kmeans([0, 2, 3, 3, 3], 2, init=[1, 3])
    assert fit.labels.tolist() == fit.model.predict([0, 2, 3, 3, 3]).tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("copies", [10, 5000])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows_raise_input_error(init, copies):
    X = np.repeat([[0.1, 0.7], [0.3, 0.2], [5.1, 0.9]], copies, axis=0)
    with pytest.raises(mx.InputError, match="only 3 distinct rows"):
        fit_kmeans(X, 5, init=init, random_state=0)
    assert fit_kmeans(X, 3, init=init, random_state=0).inertia == 0


def test_result_is_independent_of_layout_and_dtype():
    X = np.tile(LIKERT, (100, 1))
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = fit_kmeans(X, 5, random_state=0)
    for other in (frozen, np.asfortranarray(X), X.repeat(2, 1)[:, ::2], X.astype("i1"), X.astype("f4")):
        assert (fit_kmeans(other, 5, random_state=0).centers == expected.centers).all()


@pytest.mark.parametrize(("n", "n_init"), [(2000, 50), (80_000, "auto")])
def test_result_is_independent_of_thread_count(n, n_init):
    X = R(0).randn(n, 5)
    one, three = (mx.KMeans(6, n_init=n_init, random_state=0, n_jobs=jobs).fit(X) for jobs in (1, 3))
    assert (one.cluster_centers_ == three.cluster_centers_).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [9000, 30_000])
def test_stateless_rows_match_in_memory_result(n, metric):
    X = R(0).randn(n, 3) + 3 * np.eye(3)[np.arange(n) % 3]
    local, remote = (fit_kmeans(rows, 3, metric=metric, random_state=0) for rows in (X, RemoteRows(X)))
    assert (remote.labels == local.labels).all()
    assert (remote.model.predict(RemoteRows(X)) == local.labels).all()
    assert remote.centers == pytest.approx(local.centers, abs=1e-10)
    assert remote.n_iter == local.n_iter


def test_subsample_search_keeps_five_row_cluster():
    truth = np.repeat([0, 1, 2], [200_000, 100_000, 5])
    X = R(0).randn(len(truth), 2) + np.array([[0, 0], [15, 0], [0, 400]])[truth]
    for seed in range(5):
        fit = fit_kmeans(X, 3, random_state=seed)
        assert (fit.labels == truth).all()
        assert fit.searched_rows < 12_000
    assert take_subsample(ArrayRows(X), 3, np.random.default_rng(0)).weights.sum() == pytest.approx(
        len(X), rel=0.05
    )


@pytest.mark.parametrize("metric", ["euclidean", "standardized"])
def test_float32_memmap_allocates_under_half_its_size(tmp_path, metric):
    X = np.memmap(tmp_path / "rows", "f4", "w+", shape=(3_000_000, 10))
    np.random.default_rng(0).standard_normal(dtype="f4", out=X)
    X[::3] += 5
    estimator = mx.KMeans(2, metric=metric, random_state=0, n_jobs=2)
    estimator.fit(X[:20_000]).predict(X[:10])
    tracemalloc.start()
    estimator.fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert np.bincount(estimator.labels_).tolist() == [2_000_000, 1_000_000]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [50, 30_000])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_non_finite_value_error_names_position(bad, n, metric):
    X = R(0).randn(n, 2)
    fitted = mx.KMeans(2, metric=metric, n_init=1, max_iter=2).fit(X)
    X[n - 1, 1] = bad
    given_centers = mx.KMeans(2, metric=metric, init=X[:2])
    for call in (
        fitted.predict,
        fitted.transform,
        fitted.score,
        given_centers.fit,
        mx.KMeans(metric=metric).fit,
        mx.KMeans(2, metric=metric).fit,
    ):
        with pytest.raises(mx.InputError, match=f"row {n - 1}, column 1"):
            call(X)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (BLOBS, {"n_clusters": 0}, "n_clusters"),
        (BLOBS, {"n_clusters": 151}, "too few rows"),
        (BLOBS, {"n_clusters": 10**6}, "limit"),
        (BLOBS, {"init": "forgy"}, "init must be"),
        (BLOBS, {"n_clusters": "many"}, "unless it is 'auto'"),
        (BLOBS, {"n_clusters": 2, "init": np.zeros((3, 2))}, "2 centres of 2 columns"),
        (BLOBS, {"n_init": 0}, "n_init"),
        (BLOBS, {"tol": -1}, "tol"),
        (BLOBS, {"metric": "cosine"}, "metric must be"),
        (BLOBS * 1e200, {}, "overflow"),
        (BLOBS * 1e-200, {}, "column 0 .* underflow"),
        (BLOBS * [1, 1e-200], {"metric": "standardized"}, "column 1 .* underflow"),
        (BLOBS * 1e200, {"n_clusters": 2}, "overflow"),
        (pd.DataFrame({"a": [1, 2], "b": [1, None]}), {}, "'b'.*row 1"),
        (pd.DataFrame({"a": [1, 2], "b": ["1", "x"]}), {}, "'x'.*row 1.*column 'b'"),
        (np.ma.masked_greater(BLOBS, 9), {}, "missing"),
    ],
)
def test_invalid_input_raises_input_error(X, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.KMeans(**options).fit(X)


def test_predict_rejects_reordered_columns():
    table = pd.DataFrame(BLOBS, columns=["x", "y"])
    with pytest.raises(mx.InputError, match="same order"):
        mx.KMeans(3).fit(table).predict(table[["y", "x"]])


@pytest.mark.parametrize("metric", METRICS)
def test_loaded_model_preserves_predictions(tmp_path, iris, metric):
    fit = mx.KMeans(3, metric=metric, random_state=0).fit(iris)
    mx.save(fit, tmp_path / "model.json")
    assert (mx.load(tmp_path / "model.json").predict(iris) == fit.labels_).all()


@parametrize_with_checks([mx.KMeans(2), mx.KMeans()])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        (BLOBS, 3),
        (BLOBS * [1e6, 1] + 1e9, 3),
        (LIKERT, 2),
        (make_grid(5, 20)[0], 25),
        (np.tile(BLOBS, (100, 1)) + R(0).randn(15_000, 2), 3),
        (np.eye(3).repeat(10, 0), 3),
        (np.eye(9).repeat(3, 0), 1),
        (R(0).rand(400, 4) < 0.5, 1),
        (R(0).rand(400, 8) < np.linspace(0.1, 0.7, 8), 1),
        (R(0).rand(400, 6) < np.repeat([0.15, 0.85], 200)[:, None], 2),
        (R(0).randn(300, 1), 1),
        (R(0).randn(300, 4) + 2 * R(1).randn(300, 1), 1),
        (R(0).rand(300, 2), 1),
        (np.ones((9, 2)), 1),
        (np.ones((1, 2)), 1),
    ],
)
def test_choose_n_clusters_finds_true_count(X, expected):
    assert choose_n_clusters(X, metric="standardized", random_state=0).n_clusters == expected


def test_choose_n_clusters_respects_candidates_and_returns_table(iris):
    choice = choose_n_clusters(iris, [4, 2, 3], random_state=0)
    assert choice.table["n_clusters"].tolist() == [2, 3, 4]
    assert choice.table["inertia"] == pytest.approx([152.348, 78.851, 57.228], rel=1e-3)
    assert choice.table["explained"][1] == pytest.approx(0.884, abs=1e-3)
    assert choose_n_clusters(BLOBS, range(1, 3), random_state=0).n_clusters <= 2
    with pytest.raises(mx.InputError, match="too few distinct rows"):
        choose_n_clusters(np.eye(3).repeat(10, 0), [5, 6])


def test_choose_n_clusters_is_deterministic(iris):
    X = np.asarray(iris)
    gaps = [choose_n_clusters(R(s).permutation(X), range(1, 7), random_state=s).table["gap"] for s in (0, 1)]
    assert gaps[0] == pytest.approx(gaps[1])


def test_estimator_chooses_k_by_default():
    assert (mx.KMeans().fit(BLOBS).labels_ == BLOB_LABELS).all()
    assert mx.KMeans(init=BLOBS[:4]).fit(BLOBS).n_clusters_ == 4
    assert mx.KMeans().fit(np.eye(3), sample_weight=[1000] * 3).n_clusters_ == 3
    assert mx.KMeans().fit(BLOBS, sample_weight=np.full(150, 1e-200)).n_clusters_ == 3
