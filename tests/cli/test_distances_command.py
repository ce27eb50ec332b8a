import io

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

from mixtura import datasets
from mixtura.cli.commands import distances as command

TRIANGLE = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]


@pytest.fixture
def file(tmp_path):
    def write(text):
        path = tmp_path / "data.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def flowers(file):
    return file(datasets.iris().to_csv(index=False))


def test_variable_distances_go_to_standard_output(cli, flowers, iris):
    matrix = pd.read_csv(io.StringIO(cli("distances", flowers, "--variables").out), index_col="variable")
    assert list(matrix.index) == list(matrix.columns) == list(datasets.iris().columns[:4])
    np.testing.assert_allclose(matrix, squareform(pdist(iris.T)))


def test_written_matrix_is_valid_scaling_input(cli, flowers, tmp_path):
    assert cli("distances", flowers, "--out", tmp_path / "matrix.csv", "--json").json["n_objects"] == 150
    from_matrix = cli("distances", tmp_path / "matrix.csv", "--mds", 2, "--json").json
    from_rows = cli("distances", flowers, "--mds", 2, "--json").json
    assert (from_matrix["metric"], from_matrix["names"]) == ("precomputed", from_rows["names"])
    assert from_matrix["goodness_of_fit"] == pytest.approx(0.977685, abs=1e-6)
    np.testing.assert_allclose(from_matrix["coordinates"], from_rows["coordinates"], atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n0,3,4\n3,0,5\n4,5,0\n",
        "0,3,4\n3,0,5\n4,5,0\n",
        ",a,b,c\na,0,3,4\nb,3,0,5\nc,4,5,0\n",
        "town,a,b,c\nc,4,5,0\na,0,3,4\nb,3,0,5\n",
        "town,a,b,c\na,0,,\nb,3,0,\nc,4,5,0\n",
        "town,a,b,c\na,,3,4\nb,,,5\nc,,,\n",
        "town,a,b,c\na,,,\nb,3,,\nc,4,5,\n",
        '"","1","2","3"\n"1",0,3,4\n"2",3,0,5\n"3",4,5,0\n',
    ],
)
def test_reads_exported_matrix_layouts(cli, file, text):
    assert cli("distances", file(text), "--json").json["distances"] == TRIANGLE


def test_binary_and_mixed_column_metrics(cli, file):
    answers = file("id,a,b,c\np,yes,no,yes\nq,yes,yes,no\nr,no,no,no\n")
    result = cli("distances", answers, "--metric", "jaccard", "--json").json
    assert result["names"] == ["p", "q", "r"]
    assert squareform(result["distances"]) == pytest.approx([2 / 3, 1, 1])
    mixed = file("size,kind\n1.5,a\n,b\n5.5,a\n2.5,b\n")
    result = cli("distances", mixed, "--metric", "gower", "--items", "kind", "--json").json
    assert result["distances"][0] == pytest.approx([0, 1, 0.5, 0.625])


def test_csv_escapes_object_names(cli, file):
    lines = cli("distances", file('name,x\n=1+1,0.5\n"a,b",3.5\nc,4.5\n'), "--mds", 1).out.splitlines()
    assert [line.rpartition(",")[0] for line in lines] == ["name", "'=1+1", '"a,b"', "c"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,y\n1.5,2.5\n2.5,\n3.5,1.5\n", [], "Row 3 has no value in column 'y'"),
        ("x,y\n1.5,2.5\n0,0\n3.5,1.5\n", ["--metric", "cosine"], "Row 3 is all zeros"),
        ("x,y\n1.5,2.5\n0,0\n3.5,1.5\n", ["--metric", "precomputed"], "3 rows and 2 columns"),
        ("a,b,c\n0,3,4\n3,0,5\n4,6,0\n", ["--metric", "precomputed"], "not symmetric"),
        ("a,b,c\n0,3,4\n3,0,5\n4,5,0\n", ["--variables"], "holds distances"),
        ("a,b\n1,2\n2,1\n1,1\n", ["--metric", "dice"], "needs 1 and 0"),
        ("x,y\n1.5,2.5\n0,0\n", ["--nonmetric"], "--mds"),
    ],
)
def test_invalid_input_error_names_cause(cli, file, text, options, message):
    outcome = cli("distances", file(text), *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_rejects_input_overwrite_and_oversized_matrix(cli, flowers, monkeypatch):
    assert "is an input" in cli("distances", flowers, "--out", flowers).err
    monkeypatch.setattr(command, "MAX_WRITTEN", 100)
    assert "150 objects are too many" in cli("distances", flowers).err


@pytest.mark.parametrize("metric", ["cosine", "correlation", "braycurtis", "jaccard", "matching", "hamming"])
def test_constant_column_is_kept_if_metric_uses_it(cli, file, metric):
    X = np.array([[1, 1, 0, 0, 1], [0, 1, 1, 0, 1], [0, 1, 0, 0, 0], [1, 1, 1, 0, 0]])
    path = file(pd.DataFrame(X, columns=list("abcde")).to_csv(index=False))
    result = cli("distances", path, "--metric", metric, "--json").json
    assert result["columns"] == list("abcde")
    assert squareform(result["distances"]) == pytest.approx(pdist(X, metric))


def test_constant_column_is_dropped_if_metric_rejects_it(cli, file):
    path = file("a,b,wave,site\n1,1,7,x\n0,1,7,x\n1,0,7,x\n")

    def used(*options):
        return cli("distances", path, "--json", *options).json["columns"]

    assert used("--metric", "jaccard") == used("--metric", "seuclidean") == ["a", "b"]
    assert used("--metric", "correlation", "--variables") == ["a", "b"]
    assert used("--metric", "cosine") == used("--variables") == ["a", "b", "wave"]
