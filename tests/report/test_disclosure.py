import zipfile
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import mixtura as mx

SINGLE_ROW = {"x": 17.123, "y": -9.876}


@pytest.fixture
def path(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(30, 2)) + 6 * (np.arange(30) % 2)[:, None], columns=["x", "y"])
    table.loc[30] = SINGLE_ROW
    table["patient_id"] = [f"Secret{index}" for index in range(31)]
    table["dose"] = ["refused", *map(str, range(30))]
    table.to_csv(tmp_path / "patients.csv", index=False)
    return tmp_path / "patients.csv"


@pytest.mark.parametrize("method", [("ward",), ("kmeans",), ("gaussian", "--model", "EII")], ids=str)
def test_shared_files_omit_ignored_columns_single_rows_and_paths(cli, path, tmp_path, method):
    directory = tmp_path / "result"
    options = ("--k", 3, "--ignore", "patient_id,dose", "--no-assess", "--out", directory)
    outcome = cli("fit", path, "--method", *method, *options)
    labels = pd.read_csv(directory / "labels.csv")
    assert labels["cluster"].value_counts().tolist() == [15, 15, 1]
    assert "17.12" not in outcome.out
    shared = [directory / "report.html", directory / "model.json", *directory.glob("tables/*")]
    texts = {path.name: path.read_text() for path in shared}
    texts["report.docx"] = zipfile.ZipFile(directory / "report.docx").read("word/document.xml").decode()
    for figure in directory.glob("figures/*.svg"):  # a PDF draws the same figure
        texts[figure.name] = " ".join(ElementTree.parse(figure).getroot().itertext())
    for name, content in texts.items():
        text = content.replace("\N{MINUS SIGN}", "-").replace("$-$", "-")
        for secret in ("Secret", "refused", "17.12", "-9.87", "-9.88", str(tmp_path)):
            assert secret not in text, name
    if method != ("ward",):
        assert cli("predict", directory, path, "--json").json["labels"] == labels["cluster"].tolist()


def test_leaves_have_identifiers_unless_excluded(path):
    def get_first_leaf(**options):
        return mx.cluster(path, method="ward", k=3, assess=False, **options).result.tree.leaves.iloc[0]

    assert get_first_leaf(ignore="dose") == "Secret0"
    assert get_first_leaf(ignore=["dose", "patient_id"]) == get_first_leaf(columns=["x", "y"]) == 2


@pytest.mark.parametrize("column_count", [1, 6])
def test_report_draws_clusters_of_one_and_two_rows(tmp_path, column_count):
    centers = np.repeat([0, 10, 20], [20, 2, 1])[:, None]
    X = centers + np.random.default_rng(0).normal(size=(23, column_count))
    analysis = mx.cluster(X, method="kmeans", metric="euclidean", k=3, assess=False, out=tmp_path)
    assert analysis.tables["means"].isna().sum(axis=None) == 3 * column_count
    np.testing.assert_allclose(analysis.to_dict()["means"][2], X[-1])
    assert "are withheld" in (tmp_path / "report.html").read_text()


def test_parameter_tables_withhold_single_row():
    visits = np.append(np.random.default_rng(0).poisson(3, 60), 61)
    analysis = mx.cluster(
        pd.DataFrame({"visits": visits}), counts="visits", k=2, criterion="bic", assess=False
    )
    assert analysis.tables["sizes"]["size"].tolist() == [60, 1]
    for name, table in analysis.tables.items():
        assert not np.isclose(table.select_dtypes("number").astype(float), 61, atol=0.01).any(), name
