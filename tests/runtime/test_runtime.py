import numpy as np
import pytest

from mixtura import InputError, distances
from mixtura.runtime import jit
from mixtura.runtime.arrays import as_weights, number_by_size
from mixtura.runtime.blocks import ArrayRows
from mixtura.runtime.sources import as_rows
from mixtura.runtime.threads import (
    _get_blas_controller,
    get_thread_count,
    limit_blas_threads,
    limit_threads,
    parallel_map,
)


def test_parallel_map_keeps_the_order_and_does_not_nest():
    with limit_threads(3):
        assert parallel_map(lambda item: (item, get_thread_count()), range(50)) == [(i, 1) for i in range(50)]
        assert get_thread_count() == 3


def test_parallel_map_raises_the_error_of_any_item():
    with limit_threads(3), pytest.raises(ZeroDivisionError):
        parallel_map(lambda item: 1 / (item - 37), range(50))


def test_omp_num_threads_sets_the_default(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert get_thread_count() == 7


def test_blocks_cover_the_rows_in_order():
    values = np.arange(150_000, dtype="f4").reshape(-1, 3)
    rows = ArrayRows(values)
    indices = np.array([0, 16_383, 16_384, 49_999])
    np.testing.assert_array_equal(rows.gather(lambda block: block.values), values)
    np.testing.assert_array_equal(rows.sum(lambda block: block.values.sum(0)), values.sum(0, dtype=float))
    np.testing.assert_array_equal(rows.take(indices).values, values[indices])


def test_clusters_are_numbered_by_size_and_then_by_first_row():
    labels = np.array([3, 1, 1, 3, 0, 0, 0])
    order, sizes = number_by_size(labels, 4)
    assert (labels.tolist(), order.tolist(), sizes.tolist()) == (
        [1, 2, 2, 1, 0, 0, 0],
        [0, 3, 1, 2],
        [3, 2, 2, 0],
    )


@pytest.mark.parametrize(("weights", "message"), [([1, -1], "row 1"), ([0, 0], "zero"), ([1], "2 rows")])
def test_invalid_weights_raise_input_error(weights, message):
    with pytest.raises(InputError, match=message):
        as_weights(weights, 2)


def test_editing_callee_changes_caller_cache_key(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_KERNELS", tmp_path)
    (tmp_path / "caller.py").write_text("from mixtura.kernels.callee import step\n")
    keys = set()
    for source in ("step = 1", "step = 2"):
        (tmp_path / "callee.py").write_text(source)
        jit._hash_source.cache_clear()
        keys.add(jit._hash_source(tmp_path / "caller.py"))
    assert len(keys) == 2


def test_masked_values_are_missing_and_complex_values_are_rejected():
    masked = np.ma.masked_equal([[1.0, 2.0], [-99.0, 4.0]], -99)
    assert np.isnan(next(as_rows(masked).map(lambda block: block.values))[1, 0])
    with pytest.raises(InputError, match="row 1"):
        distances(masked)
    with pytest.raises(InputError, match="complex"):
        distances(np.array([[1j, 2], [3, 4]]))


def test_overlapping_blas_limits_restore_the_original_thread_count():
    def get_counts():
        return {library["num_threads"] for library in _get_blas_controller().select(user_api="blas").info()}

    with _get_blas_controller().limit(limits=2):
        first, second = limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_counts() == {1}
        assert get_counts() == {2}
