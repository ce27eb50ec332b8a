import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from mixtura import Mixture, datasets, load, save


@pytest.fixture
def write_table(tmp_path):
    def write(table):
        table.to_csv(tmp_path / "table.csv", index=False)
        return tmp_path / "table.csv"

    return write


def test_simulation_has_requested_overlap(cli, tmp_path):
    options = ["--k", 4, "--p", 3, "--n", 20_000, "--average-overlap", 0.05, "--out", tmp_path]
    made = cli("simulate", *options, "--json").json
    assert made["overlap"]["average"] == pytest.approx(0.05)
    assert load(tmp_path / "model.json").covariances.tolist() == made["covariances"]
    saved = cli("overlap", tmp_path / "model.json", "--json").json
    assert saved == {name: made[name] for name in saved}
    estimated = cli("overlap", tmp_path / "data.csv", "--json").json
    assert estimated["sizes"] == made["sizes"]
    assert estimated["overlap"]["pair"] == made["overlap"]["pair"]
    np.testing.assert_allclose(estimated["overlap"]["matrix"], made["overlap"]["matrix"], atol=0.015)


def test_rows_go_to_standard_output_or_to_a_file(cli, tmp_path):
    options = ["simulate", "--max-overlap", 0.1, "--n", 50, "--noise", 1, "--outliers", 4, "--box-cox", 0.5]
    printed = cli(*options).out
    table = pd.read_csv(io.StringIO(printed))
    assert list(table.columns) == ["x1", "x2", "noise1", "truth"]
    assert (len(table), set(table["truth"]), (table["truth"] == 0).sum()) == (54, {0, 1, 2, 3}, 4)
    assert "maximum 0.1 " in cli(*options, "--out", tmp_path / "rows.csv").out
    assert (tmp_path / "rows.csv").read_text() == printed
    assert cli(*options, "--seed", 1).out != printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--average-overlap 0.05"),
        (["--k", 4, "--p", 5, "--average-overlap", 0.95], "reachable range"),
        (["--max-overlap", 0.1, "--box-cox", "half"], "--box-cox takes numbers"),
    ],
)
def test_failed_simulation_writes_no_files(cli, tmp_path, options, message):
    outcome = cli("simulate", *options, "--out", tmp_path)
    assert (outcome.code, outcome.out, list(tmp_path.iterdir())) == (2, "", [])
    assert message in outcome.err


def test_overlap_of_the_iris_species(cli, write_table, iris, species):
    path = write_table(datasets.iris())
    classes = [iris[species == name] for name in np.unique(species)]
    means, covariances = [rows.mean(0) for rows in classes], [np.cov(rows.T) for rows in classes]
    result = cli("overlap", path, "--label", "Species", "--json").json
    expected = Mixture(np.ones(3) / 3, means, covariances).overlap().matrix
    np.testing.assert_allclose(result["overlap"]["matrix"], expected, rtol=1e-9)
    assert result["overlap"]["pair"] == [2, 3]
    assert "(versicolor and virginica)" in cli("overlap", path).out

    shift = means[1] - means[2]
    distance = np.sqrt(shift @ np.linalg.solve(np.mean(covariances, 0), shift))
    pooled = cli("overlap", path, "--pooled", "--json").json
    assert pooled["overlap"]["maximum"] == pytest.approx(2 * norm.cdf(-distance / 2))


def test_redundant_columns_and_incomplete_rows_are_left_out_with_a_note(cli, write_table):
    table = datasets.iris()
    clean = cli("overlap", write_table(table[2:]), "--json").json
    table["total"] = table.iloc[:, :4].sum(axis=1)
    table.iloc[0, 0] = table.iloc[1, 4] = None
    outcome = cli("overlap", write_table(table), "--label", "Species", "--json")
    np.testing.assert_allclose(outcome.json["overlap"]["matrix"], clean["overlap"]["matrix"], rtol=1e-9)
    assert "'total'" in outcome.err
    assert "2, the first of them row 2" in outcome.err


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table[:103], [], "needs 5 rows in class 'virginica', not 3"),
        (lambda table: table[:50], ["--label", "Species"], "have 1."),
        (lambda table: table.iloc[:, :4], [], "Name the column of classes"),
        (lambda table: table.assign(dose=np.maximum(np.arange(150) ** 2, 2500) / 7), [], "column 'dose'"),
    ],
)
def test_overlap_rejects_invalid_tables(cli, write_table, change, options, message):
    outcome = cli("overlap", write_table(change(datasets.iris())), *options)
    assert outcome.code == 2
    assert message in outcome.err


def test_models_of_one_cluster_and_of_many(cli, tmp_path):
    path = tmp_path / "model"
    save(Mixture([1], [0], [1]), path)
    assert "nothing overlaps" in cli("overlap", path).out
    assert cli("overlap", path, "--label", "x").code == 2
    save(Mixture(np.ones(20) / 20, np.arange(20) ** 2, np.ones(20)), path)
    assert cli("overlap", path).out.splitlines()[3].split() == ["1", "and", "2", f"{2 * norm.cdf(-0.5):.3g}"]


@pytest.mark.parametrize("name", ["data.csv", "model.json"])
def test_simulation_overwrites_only_simulation_files(cli, tmp_path, name):
    (tmp_path / name).write_text("height,weight\n")
    assert "would be overwritten" in cli("simulate", "--max-overlap", 0.1, "--out", tmp_path).err
    assert (tmp_path / name).read_text() == "height,weight\n"
    (tmp_path / name).unlink()
    for target in (0.1, 0.2):
        cli("simulate", "--max-overlap", target, "--noise", 1, "--out", tmp_path)
    assert "maximum 0.2 " in cli("overlap", tmp_path).out
