"""Studies of a directory of labelled tables."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mixtura as mx
from mixtura.errors import InputError
from mixtura.plot import study as plots
from mixtura.study import Method, Study, builtin


def create_table(class_count=2, row_count=60):
    classes = np.arange(row_count) % class_count
    values = np.random.default_rng(class_count).normal(size=(row_count, 2)) + 12 * classes[:, None]
    return pd.DataFrame(values.round(3), columns=["a", "b"]).assign(truth=np.array(list("xyz"))[classes])


def create_mixed_table():
    table = create_table()
    table["colour"] = table["truth"].map({"x": "red", "y": "blue"}).mask(table.index == 3)
    table["shape"] = np.random.default_rng(0).choice(["round", "flat"], len(table))
    table.loc[5, "a"] = np.nan
    return table


def split_rows(X, random_state, n_clusters=1):
    labels = X[:, 0].argsort().argsort() * n_clusters // len(X)
    return {"labels": labels, "received_seed": random_state, "row_count": len(X)}


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "labelled"
    directory.mkdir()
    create_table(2).to_csv(directory / "two.csv", index=False)
    create_table(3).to_parquet(directory / "three.parquet")
    (directory / "peers.csv").write_text("name,kmeans\ntwo,0.5\nthree,0.6\n")
    return directory


def test_each_labelled_file_is_a_cell(directory):
    methods = {"given": split_rows, "withheld": Method(split_rows, k_known=False)}
    results = Study(tables=directory, methods=methods, replicates=2).run(n_jobs=1)
    summary = results.summary()
    assert list(summary["table"]) == ["three", "two"] * 2
    assert list(summary["median_n_clusters"]) == [3, 2, 1, 1]
    assert list(summary["median_ari"]) == [1, 1, 0, 0]
    assert list(summary["true_k"]) == [1, 1, 0, 0]
    assert results.notes() == ["Skipped peers.csv, which has no column 'truth'."]
    assert results.compare()["pairs"].item() == 2  # tables, not replicates
    assert list(results.compare(by_cell=True)["table"]) == ["three", "two"]

    ax = plots.medians(results, ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["three", "two"]
    assert [list(line.get_xdata()) for line in ax.lines] == [[1, 1], [0, 0]]


def test_seeds_depend_only_on_table_and_replicate(directory):
    study = Study(tables=directory, methods=[split_rows], replicates=2)
    seeds = list(study.run(n_jobs=1).table["received_seed"])
    assert len(set(seeds)) == 4
    assert list(replace(study, grid={"table": "two"}).run(n_jobs=1).table["received_seed"]) == seeds[2:]
    assert study.replicate(1, table="two").random_state == seeds[3]


def test_rows_without_truth_are_clustered_but_not_scored(tmp_path):
    table = create_table()
    table["truth"] = table["truth"].map({"x": -1, "y": 1}).mask(table.index < 10)
    table.to_csv(tmp_path / "partial.csv", index=False)
    results = Study(tables=tmp_path, methods=[split_rows], replicates=1).run(n_jobs=1)
    assert results.table.loc[0, ["n_components", "row_count", "ari"]].tolist() == [2, 60, 1]
    assert "missing in 10 of 60 rows" in results.notes()[0]


def test_identifier_is_not_passed_to_methods(tmp_path):
    create_table().sort_values("truth").assign(id=range(1, 61)).to_csv(tmp_path / "sorted.csv", index=False)
    study = Study(tables=tmp_path, methods="kmeans")
    assert study.replicate(0).X.shape == (60, 2)
    assert "'id' is left out" in study.table_notes[0]


def test_tables_with_one_stem_keep_their_extensions(directory):
    create_table().to_parquet(directory / "two.parquet")
    assert Study(tables=directory, methods="kmeans").grid == {"table": ("three", "two.csv", "two.parquet")}


def test_unsupported_table_is_a_failure_of_that_table_only(directory):
    create_mixed_table().to_csv(directory / "mixed.csv", index=False)
    create_mixed_table()[["a", "b", "truth"]].to_csv(directory / "missing.csv", index=False)
    results = Study(tables=directory, methods=["kmeans", "true-parameters"], replicates=1).run(n_jobs=1)
    assert list(results.summary()["failures"]) == [1, 1, 0, 0, 1, 1, 1, 1]
    assert "kmeans failed in 2 of 4 replicates (on missing, mixed)" in results.notes()[-2]
    assert "needs the true mixture" in results.notes()[-1]


def test_auto_clusterer_accepts_categories_and_missing_values(tmp_path, monkeypatch):
    monkeypatch.setitem(builtin.BUILT_IN, "registered", "mixtura:AutoClusterer")
    create_mixed_table().to_csv(tmp_path / "mixed.csv", index=False)
    study = Study(tables=tmp_path, methods=[mx.AutoClusterer(), "registered"], replicates=1)
    assert list(study.replicate(0).X.select_dtypes("category")) == ["colour", "shape"]
    assert all(method.is_given_k for method in study.methods.values())
    assert list(study.run(n_jobs=1).table["ari"]) == [1, 1]


def test_resume_survives_a_move_and_a_format_change(directory, tmp_path):
    first = Study(tables=directory, methods=[split_rows], replicates=1).run(tmp_path / "out", n_jobs=1)
    moved = directory.rename(tmp_path / "moved")
    (moved / "two.csv").unlink()
    create_table(2).to_parquet(moved / "two.parquet")
    second = Study(tables=moved, methods=[split_rows], replicates=2).run(tmp_path / "out", n_jobs=1)
    pd.testing.assert_frame_equal(second.table[::2].reset_index(drop=True), first.table)


@pytest.mark.parametrize(("column", "value"), [("b", 0.5), ("truth", "y"), ("colour", "blue")])
def test_resume_rejects_a_changed_table(directory, tmp_path, column, value):
    table = create_mixed_table()
    table.to_csv(directory / "mixed.csv", index=False)
    Study(tables=directory, methods=[split_rows], replicates=1).run(tmp_path / "out", n_jobs=1)
    table.loc[0, column] = value
    table.to_csv(directory / "mixed.csv", index=False)
    with pytest.raises(InputError, match=r"differs in table mixed\."):
        Study(tables=directory, methods=[split_rows], replicates=1).run(tmp_path / "out", n_jobs=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"truth": "species"}, "no table with known classes in a column 'species'"),
        ({"grid": {"n_samples": 10}}, "only parameter of grid"),
        ({"grid": {"table": ["four"]}}, "no table 'four'"),
        ({"tables": "no-such-directory"}, "must be a directory"),
        ({"tables": 3}, "must be a directory"),
        ({"tables": None, "truth": "species"}, "has no tables"),
        ({"methods": None}, "needs a method"),
    ],
)
def test_invalid_settings_are_rejected(directory, settings, message):
    with pytest.raises(InputError, match=message):
        Study(**{"tables": directory, "methods": "kmeans"} | settings)


def test_command_reads_toml_and_stores_no_path(cli, directory, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    create_table().to_csv(directory / "<b>$x$.csv", index=False)
    (directory / "damaged.parquet").write_bytes(b"PAR1\x15 truncated")
    (tmp_path / "design.toml").write_text('tables = "labelled"\nmethods = ["kmeans", "hierarchical"]\n')
    out = tmp_path / "out"
    outcome = cli("study", tmp_path / "design.toml", "--out", out, "--replicates", 2, "--jobs", 1, "--json")
    assert [row["table"] for row in outcome.json["summary"]] == ["<b>$x$", "three", "two"] * 2
    assert "Skipped damaged.parquet" in outcome.err
    assert "&lt;b&gt;$x$" in (out / "report.html").read_text(encoding="utf-8")
    assert "table two" in json.loads((out / "study.json").read_text())["design"]
    assert [path.name for path in out.iterdir() if tmp_path.name.encode() in path.read_bytes()] == []


def test_command_takes_a_directory_and_a_truth_column(cli, tmp_path):
    create_table().rename(columns={"truth": "kind"}).to_csv(tmp_path / "two.csv", index=False)
    outcome = cli("study", tmp_path, "--truth", "kind", "--replicates", 1, "--jobs", 1)
    assert ["two", *["1.000"] * 4] in [line.split() for line in outcome.out.splitlines()]
