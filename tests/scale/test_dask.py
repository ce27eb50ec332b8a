import os

import dask
import dask.array as da
import dask.dataframe as dd
import large
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, futures_of, wait
from hypothesis import given
from hypothesis import strategies as st

import mixtura as mx
from mixtura.errors import DataWarning
from mixtura.runtime.cluster import DaskRows
from mixtura.runtime.resources import get_core_count
from mixtura.runtime.sources import as_rows
from mixtura.runtime.threads import get_thread_count

UNEVEN = ((3, 10_749, 0, 5, 20_000, 14_243), (5, 7))


@pytest.fixture(scope="module")
def cluster():
    # Even without a dashboard the scheduler serves its status, by default on a fixed port.
    private = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # which moves chunks by the clock
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, **private) as started,
    ):
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@given(st.lists(st.integers(0, 900), min_size=1, max_size=8).filter(sum))
def test_blocks_and_sums_do_not_depend_on_the_chunks(lengths):
    values = np.random.default_rng(0).normal(size=(sum(lengths), 600))  # so wide that a block has 256 rows
    weights = np.arange(1.0, len(values) + 1)
    actual, expected = (
        as_rows(X, weights) for X in (da.from_array(values, (tuple(lengths), -1), name=False), values)
    )
    for function in (lambda block: block.weights @ block.values, lambda block: np.array([block.start])):
        np.testing.assert_array_equal(list(actual.map(function)), list(expected.map(function)))
        np.testing.assert_array_equal(actual.sum(function), expected.sum(function))


def test_masked_value_is_missing():
    X = da.ma.masked_equal(da.arange(6, chunks=2).reshape(3, 2), 3)
    np.testing.assert_array_equal(
        as_rows(X).gather(lambda block: block.values), [[0, 1], [2, np.nan], [4, 5]]
    )


def merge_halves(**options):
    keyed = large.frame().iloc[:6000].reset_index(names="key")
    left, right = (dd.from_pandas(keyed[["key", *names]], 6) for names in ("abc", "def"))
    return left.merge(right, on="key", **options).drop(columns="key")


@pytest.mark.parametrize("shuffle_method", [None, "disk"])
def test_merged_frame_has_one_row_order_without_client(shuffle_method):
    X = merge_halves(shuffle_method=shuffle_method)
    expected = large.mixture().fit(merge_halves(shuffle_method="tasks").compute())
    with pytest.warns(DataWarning, match="persist"):
        actual = large.mixture().fit(X)
    large.assert_same_mixture(actual, expected)
    with pytest.warns(DataWarning, match="persist"):
        np.testing.assert_array_equal(actual.predict(X), actual.labels_)


def test_merged_frame_has_one_row_order_on_cluster(client):
    X = merge_halves()
    fit = large.mixture().fit(X)
    np.testing.assert_array_equal(fit.predict(X.compute()), fit.labels_)


@pytest.mark.skipif("OMP_NUM_THREADS" in psutil.Process().environ(), reason="the user has set a thread count")
def test_local_cluster_limits_threads_of_workers_only(client, monkeypatch):
    assert os.environ["OMP_NUM_THREADS"] == "1"
    assert get_thread_count() == get_core_count()
    assert set(client.run(get_thread_count).values()) == {1}
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert get_thread_count() == 7


def test_array_on_a_cluster_gives_the_local_result(client):
    values = large.frame().to_numpy(np.float32)
    weights = large.weights()
    X = da.from_array(values, UNEVEN)
    actual, expected = (large.mixture().fit(rows, sample_weight=weights) for rows in (X, values))
    large.assert_same_mixture(actual, expected)
    np.testing.assert_allclose(actual.score_samples(X), expected.score_samples(values), rtol=1e-12)


def test_filtered_dask_dataframe_matches_local_result(client):
    whole = large.frame().astype({"c": "Float64"})
    X, kept = (frame[frame["a"] > -2] for frame in (dd.from_pandas(whole, 5), whole))
    actual, expected = (mx.KMeans(3, metric="standardized", random_state=0).fit(rows) for rows in (X, kept))
    large.assert_same_centers(actual, expected)
    assert actual.feature_names_in_.tolist() == large.COLUMNS
    np.testing.assert_array_equal(actual.predict(X), expected.labels_)


def test_rows_stay_on_their_workers(client):
    def received():
        logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
        return sum(entry["total"] for log in logs.values() for entry in log)

    X = da.random.default_rng(0).normal(size=(800_000, 10), chunks=(200_000, 10)).persist()
    wait(X)
    assert len({worker for holders in client.who_has(futures_of(X)).values() for worker in holders}) == 2
    before = received()
    mx.GaussianMixture(2, "EII", init="kmeans", tol=0, max_iter=5, random_state=0).fit(X)
    assert received() - before < X.nbytes / 10


def test_fit_is_unchanged_after_worker_failure(client, monkeypatch):
    plain = DaskRows.sum
    passes = []
    killed = []

    def sum_after_worker_failure(rows, function):
        passes.append(function)
        if len(passes) == 4:
            held = client.run(lambda dask_worker: len(dask_worker.data))
            killed.append(client.run(lambda: psutil.Process().pid)[max(held, key=held.get)])
            psutil.Process(killed[0]).kill()
        return plain(rows, function)

    monkeypatch.setattr(DaskRows, "sum", sum_after_worker_failure)
    values = large.frame().to_numpy()
    large.assert_same_mixture(large.mixture().fit(da.from_array(values, UNEVEN)), large.mixture().fit(values))
    assert len(passes) > 4
    assert killed[0] not in client.run(lambda: psutil.Process().pid).values()


def test_invalid_collections_raise_input_error(client):
    values = large.frame().to_numpy(copy=True)
    values[30_000, 2] = np.inf
    for X, cause in [
        (da.from_array(values, UNEVEN), "infinity in row 30000, column 2"),
        (dd.from_pandas(large.frame().assign(city="Ames"), 2), "'city'.*not numbers"),
        (da.ones(10), "of rows and"),
        (da.ones((0, 3)), "no rows"),
    ]:
        with pytest.raises(mx.InputError, match=cause):
            large.mixture().fit(X)
