from decimal import Decimal

import large
import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

import mixtura as mx


@pytest.fixture
def file(tmp_path):
    large.frame().to_parquet(tmp_path / "rows.parquet", row_group_size=7001)
    return tmp_path / "rows.parquet"


@pytest.mark.parametrize("row_group_size", [997, 45_000])
def test_parquet_fit_matches_in_memory_fit(tmp_path, row_group_size):
    X = large.frame().mask(large.frame() > 4)
    path = tmp_path / "rows.parquet"
    X.to_parquet(path, row_group_size=row_group_size)
    actual = large.mixture().fit(path)
    expected = large.mixture().fit(X)
    large.assert_same_mixture(actual, expected)
    assert actual.feature_names_in_.tolist() == large.COLUMNS
    np.testing.assert_array_equal(actual.predict_proba(str(path)), expected.predict_proba(X))


@pytest.mark.parametrize("metric", ["euclidean", "standardized", "mahalanobis"])
def test_weighted_kmeans_on_parquet_matches_in_memory_fit(file, metric):
    actual, expected = (
        mx.KMeans(3, metric=metric, random_state=0).fit(X, sample_weight=large.weights())
        for X in (file, large.frame())
    )
    large.assert_same_centers(actual, expected)
    np.testing.assert_array_equal(actual.predict(file), expected.labels_)


def test_factor_mixtures_and_assess_read_a_file(file):
    actual, expected = (
        mx.FactorMixture(3, 1, loadings="shared", init="kmeans", max_iter=3, tol=0, random_state=0).fit(X)
        for X in (file, large.frame())
    )
    assert actual.log_likelihood_ == expected.log_likelihood_
    fit = large.mixture().fit(file)
    on_file, in_memory = (mx.assess(fit, X, random_state=0) for X in (file, large.frame()))
    assert on_file.misclassification == in_memory.misclassification > 0


def test_predict_and_assess_select_columns_by_name(tmp_path):
    fit = large.mixture().fit(large.frame())
    path = tmp_path / "more.parquet"
    large.frame().iloc[:, ::-1].assign(note="text").to_parquet(path)
    np.testing.assert_array_equal(fit.predict(path), fit.labels_)
    np.testing.assert_array_equal(mx.assess(fit, path, random_state=0).sizes, np.bincount(fit.labels_))
    for use in (fit.predict, lambda X: mx.assess(fit, X)):
        with pytest.raises(mx.InputError, match="order"):
            use(mx.open_parquet(path, large.COLUMNS[::-1]))


def test_directory_has_files_and_row_order_of_pandas(tmp_path):
    (tmp_path / "more").mkdir()
    names = [*(f"part-{part}.parquet" for part in range(12)), "more/a.pq", "_tmp.parquet", ".hidden.parquet"]
    for number, name in enumerate(names):
        pd.DataFrame({"x": [number, number]}, index=[7, 3]).to_parquet(tmp_path / name)
    (tmp_path / "_SUCCESS").touch()
    expected = pd.read_parquet(tmp_path).to_numpy()
    assert len(expected) == 26
    np.testing.assert_array_equal(mx.open_parquet(tmp_path).gather(lambda block: block.values), expected)
    np.testing.assert_array_equal(mx.read_table(tmp_path), expected)


def test_partition_keys_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "year": [2024, 2023, 2024], "site": ["b", "a", "a"]})
    frame.to_parquet(tmp_path, partition_cols=["year", "site"], index=False)
    expected = pd.read_parquet(tmp_path)
    assert mx.read_table(tmp_path).to_dict("list") == expected.to_dict("list")
    years = mx.open_parquet(tmp_path, ["year"]).gather(lambda block: block.values)
    assert years.ravel().tolist() == expected["year"].tolist()


def test_every_numeric_type_is_read_and_a_null_is_missing(tmp_path):
    columns = {
        "flag": [True, None],
        "whole": [2**60 + 1, None],
        "price": [Decimal("1.25"), None],
        "single": pyarrow.array([0.5, None], pyarrow.float32()),
    }
    parquet.write_table(pyarrow.table(columns), tmp_path / "types.parquet")
    values = mx.open_parquet(tmp_path / "types.parquet").gather(lambda block: block.values)
    np.testing.assert_array_equal(values, [[1, 2.0**60, 1.25, 0.5], [np.nan] * 4])


def test_invalid_files_raise_input_error(tmp_path, file):
    pd.DataFrame({"x": [1.0, 2.0], "city": ["a", "b"]}).to_parquet(tmp_path / "text.parquet")
    large.frame().iloc[:0].to_parquet(tmp_path / "empty.parquet")
    large.frame().replace(large.frame().iloc[30_000, 2], np.inf).to_parquet(tmp_path / "infinite.parquet")
    (tmp_path / "cut.parquet").write_bytes(file.read_bytes()[:5000])
    for name, cause in {
        "text.parquet": "'city'.*not numbers",
        "empty.parquet": "0 rows",
        "infinite.parquet": "infinity in row 30000, column 2",
        "cut.parquet": "damaged",
        "absent.parquet": "no file",
    }.items():
        for estimator in (large.mixture(), mx.KMeans()):
            with pytest.raises(mx.InputError, match=cause):
                estimator.fit(tmp_path / name)
    with pytest.raises(mx.InputError, match="no column 'z'"):
        mx.open_parquet(file, ["a", "z"])
    with pytest.raises(mx.InputError, match="in memory"):
        mx.Hierarchical().fit(file)


def test_modified_file_raises_input_error(file):
    rows = mx.open_parquet(file)
    large.frame().iloc[:100].to_parquet(file)
    with pytest.raises(mx.InputError, match="has changed"):
        large.mixture().fit(rows)


@pytest.mark.parametrize("estimator", [mx.LatentClass, mx.MixedMixture])
def test_items_are_encoded_from_parquet(tmp_path, estimator):
    X = (large.frame().iloc[:, :5] > 0) * 2 + 1
    X = X if estimator is mx.LatentClass else X.assign(size=large.frame()["l"])
    X.to_parquet(path := tmp_path / "answers.parquet")
    options = {"init": "kmeans", "random_state": 0} | ({"model": "E"} if "size" in X else {})
    actual, expected = (
        estimator(2, **options).fit(rows, sample_weight=large.weights()) for rows in (path, X)
    )
    assert (actual.levels_, actual.bic_) == (expected.levels_, expected.bic_)
    np.testing.assert_array_equal(actual.predict(path), expected.labels_)
    np.testing.assert_array_equal(mx.assess(actual, path, random_state=0).sizes, np.bincount(actual.labels_))
    X.loc[40_000, "b"] = 2
    X.to_parquet(path)
    with pytest.raises(mx.InputError, match="row 40000"):
        actual.predict(path)
