import large
import numpy as np
import pandas as pd
import pytest

from mixtura.api import writers
from mixtura.io import streaming
from mixtura.io import table as table_module
from mixtura.report import files

QUICK = ("--k", 3, "--init", "kmeans", "--model", "EII")


@pytest.fixture
def table():
    """A sorted file: its first rows show neither the last answer nor that `late` varies."""
    rows = large.frame().iloc[:24_000, :3].copy()
    position = np.arange(len(rows))
    rows.insert(0, "n", position + 1)
    rows["late"] = np.where(position < 5000, np.nan, large.frame()["d"][: len(rows)])
    rows["answer"] = np.where(position == 23_000, "rare", np.where(rows["a"] > 0, "yes", "no"))
    rows["kind"] = np.where(position > 20_000, "old", "young")
    rows["count"] = position % 3
    return rows


@pytest.fixture
def both(cli, tmp_path, monkeypatch):
    """Run a command on a file that is loaded, and again on the same file streamed in small parts."""

    def run(command, *arguments, report=False):
        draw = files.render_documents
        with monkeypatch.context() as patch:
            patch.setattr(writers, "render_documents", lambda *_: {})  # its plots take seconds
            loaded = cli(command, *arguments, "--out", tmp_path / "loaded", "--json").json
            if report:
                patch.setattr(writers, "render_documents", draw)
            patch.setattr(streaming, "LOADED_CELLS", 0)
            patch.setattr(streaming, "_MAX_PART_ROWS", 4000)
            patch.setattr(table_module, "read_parquet", None)
            streamed = cli(command, *arguments, "--out", tmp_path / "streamed", "--json").json
        labels = [
            (tmp_path / name / "labels.csv").read_text().splitlines() for name in ("loaded", "streamed")
        ]
        assert labels[0] == labels[1]
        return loaded, streamed

    return run


def test_streamed_fit_and_prediction_equal_the_loaded_ones(both, table, tmp_path):
    table.drop(columns="answer").to_parquet(file := tmp_path / "rows.parquet", row_group_size=7001)
    loaded, streamed = both(
        "fit",
        file,
        *QUICK,
        "--weights",
        "count",
        "--weight-type",
        "frequency",
        "--truth",
        "kind",
        report=True,
    )
    assert streamed == loaded
    assert streamed["columns"] == ["a", "b", "c", "late"]
    assert "rests on a sample of" in " ".join(streamed["verdict"])
    report = (tmp_path / "streamed" / "report.html").read_text()
    assert "24,000; 5,000 with a missing value" in report
    assert "rows drawn at random" in report
    model = (tmp_path / "streamed" / "model.json").rename(tmp_path / "model.json")
    (tmp_path / "loaded" / "model.json").unlink()
    loaded, streamed = both("predict", model, file)
    assert streamed == loaded


def test_items_missing_codes_and_skipped_rows_are_streamed(both, table, tmp_path):
    table.loc[[9, 15_000], "b"], table.loc[22_000, "c"] = -99, 1e6
    table.set_index("r" + table.pop("n").astype(str)).to_parquet(file := tmp_path / "rows.parquet")
    options = ("--missing=-99", "--skip-rows", "2,9000-9100", "--no-assess")
    loaded, streamed = both("fit", file, *QUICK, *options)
    assert streamed == loaded
    assert (streamed["method"], streamed["n_rows"], streamed["outliers"]) == ("mixed", 23_898, [22_001])
    assert "rare" in streamed["item_probabilities"]["answer"]


def test_streamed_kmeans_drops_incomplete_rows(both, table, tmp_path):
    table.to_parquet(file := tmp_path / "rows.parquet")
    options = ("--method", "kmeans", "--k", 3, "--columns", "a:late", "--weights", "count", "--no-assess")
    loaded, streamed = both("fit", file, *options)
    assert (streamed["sizes"], streamed["notes"]) == (loaded["sizes"], loaded["notes"])
    for name in ("means", "standard_deviations", "weights", "inertia"):
        np.testing.assert_allclose(streamed[name], loaded[name], rtol=1e-10)


def test_streamed_invalid_value_error_names_row(cli, table, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "LOADED_CELLS", 0)
    monkeypatch.setattr(streaming, "_MAX_PART_ROWS", 4000)
    table.loc[17_000, "b"] = np.inf
    table.to_parquet(tmp_path / "rows.parquet")
    outcome = cli("fit", tmp_path / "rows.parquet")
    assert outcome.code == 2
    assert "'b' has infinity in row 17001" in " ".join(outcome.err.split())


@pytest.mark.parametrize(
    ("index", "key"),
    [
        (pd.Index(np.arange(24_000) % 977, name="__null_dask_index__"), "row"),
        (pd.RangeIndex(100, 48_100, 2, name="customer"), "customer"),
        (pd.Index(np.arange(24_000) ** 2 % 10_007, name="household"), "household"),
    ],
)
def test_index_names_rows_and_is_not_fitted(both, table, tmp_path, index, key):
    table[["a", "b"]].set_axis(index).to_parquet(file := tmp_path / "rows.parquet")
    loaded, streamed = both("fit", file, *QUICK, "--no-assess")
    assert streamed == loaded
    assert streamed["columns"] == ["a", "b"]
    keys = pd.read_csv(tmp_path / "streamed" / "labels.csv")[key]
    assert keys.tolist() == list(range(1, 24_001) if key == "row" else index)


def test_column_types_and_shuffled_row_numbers_match_when_streamed(both, table, tmp_path):
    ids = pd.array(10**17 + np.arange(len(table)), "Int64")
    ids[20_000] = pd.NA
    rng = np.random.default_rng(0)
    frame = table[["a", "b"]].assign(
        half=table["c"].astype("float16"),
        id=ids,
        digest=[rng.bytes(16) for _ in range(len(table))],
        shuffled=rng.permutation(len(table)),
    )
    frame.to_parquet(file := tmp_path / "rows.parquet")
    loaded, streamed = both("fit", file, *QUICK, "--no-assess")
    assert streamed == loaded
    assert streamed["columns"] == ["a", "b", "half"]
    labels = pd.read_csv(tmp_path / "streamed" / "labels.csv", dtype=str)
    assert labels["id"].nunique() == len(table) - 1


@pytest.mark.parametrize(("code", "rows"), [(-999, [23_456]), (-5, [9001, 17_003, 23_456])])
def test_late_missing_code_is_detected_when_streamed(cli, table, tmp_path, monkeypatch, code, rows):
    table["b"] = table["b"].abs()
    table.loc[rows, "b"] = code
    table[["a", "b"]].to_parquet(file := tmp_path / "rows.parquet")
    loaded = cli("fit", file, *QUICK, "--no-assess")
    monkeypatch.setattr(streaming, "LOADED_CELLS", 0)
    monkeypatch.setattr(streaming, "_MAX_PART_ROWS", 2000)
    assert cli("fit", file, *QUICK, "--no-assess") == loaded
    assert f"--missing={code}" in loaded.err


def test_directory_rows_have_order_of_pandas(both, cli, table, tmp_path):
    (directory := tmp_path / "parts").mkdir()
    for part in range(12):
        table[["n", "a", "b"]].iloc[part::12].to_parquet(directory / f"part-{part}.parquet", index=False)
    loaded, streamed = both("fit", directory, *QUICK, "--no-assess")
    assert streamed == loaded
    assert pd.read_csv(tmp_path / "streamed" / "labels.csv")["n"].equals(pd.read_parquet(directory)["n"])
    assert "part of the input" in cli("fit", directory, "--out", directory / "result").err


def test_not_missing_applies_when_streamed(both, table, tmp_path):
    table[["a", "answer", "kind"]].replace("rare", "NA").to_parquet(file := tmp_path / "rows.parquet")
    loaded, streamed = both("fit", file, "--k", 2, "--init", "kmeans", "--no-assess", "--not-missing", "NA")
    assert streamed == loaded
    assert "NA" in streamed["item_probabilities"]["answer"]
