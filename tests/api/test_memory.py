import tracemalloc

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.analysis.options import ColumnOptions, FileOptions, Options
from mixtura.analysis.preparation import prepare_inputs
from mixtura.api.reading import open_table
from mixtura.errors import InputError


@pytest.mark.parametrize(
    ("convert", "copy_count"),
    [(np.asarray, 0), (lambda X: pd.DataFrame(dict(enumerate(X.T)), copy=False), 1)],
)
def test_preparation_allocates_under_half_the_data_size_beyond_its_copies(convert, copy_count):
    X = np.random.default_rng(0).normal(size=(200_000, 10))
    source = convert(X)
    tracemalloc.start()
    try:
        inputs, _ = prepare_inputs(open_table(source, FileOptions()), Options(), ColumnOptions())
        values = inputs.values
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_size < (copy_count + 0.5) * X.nbytes
    np.testing.assert_array_equal(values, X)


def test_estimator_keeps_read_only_view_and_detects_modification(iris, tmp_path, monkeypatch):
    monkeypatch.setattr("mixtura.api.reading._MAX_COPIED_BYTES", 0)
    X = iris.copy()
    analysis = mx.AutoClusterer(3, random_state=0).fit(X).analysis_
    values = analysis.result.inputs.values
    assert np.shares_memory(values, X)
    assert X.flags.writeable
    assert not values.flags.writeable
    X[[0, 100]] = X[[100, 0]]
    for read_rows in (lambda: analysis.probabilities, analysis.plot, lambda: analysis.save(tmp_path)):
        with pytest.raises(InputError, match="modified after the fit"):
            read_rows()
    np.testing.assert_array_equal(analysis.predict(iris), analysis.labels)


def test_small_array_may_be_modified_after_the_fit(iris):
    X = iris.copy()
    analysis = mx.cluster(X, k=3, method="gaussian", assess=False)
    X[:] = 0
    np.testing.assert_array_equal(np.asarray(analysis.probabilities).argmax(1), analysis.labels)


@pytest.mark.parametrize("method", ["auto", "kmeans", "ward"])
def test_float32_table_is_not_converted_and_gives_the_result_of_float64(iris, method):
    X = (iris + 1000).astype(np.float32)
    single, double = (mx.cluster(values, k=3, method=method, assess=False) for values in (X, X.astype(float)))
    assert single.result.inputs.values.dtype == np.float32
    np.testing.assert_array_equal(single.labels, double.labels)
    for name, table in double.tables.items():
        assert single.tables[name].equals(table)
