import pytest


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "both.csv": "id,kind,cluster\n1,a,2\n2,a,2\n3,a,1\n4,b,1\n5,b,1\n6,b,\n",
        "truth.csv": "id,kind\n1,a\n2,a\n3,b\n4,b\n",
        "shuffled.csv": "id,cluster,uncertainty\n1,1,0.1\n3,2,0.2\n2,1,0.1\n4,2,0.3\n9,2,0.1\n",
        "plain.csv": "cluster\n1\n2\n1\n2\n",
        "repeated.csv": "id,cluster\n1,1\n2,1\n2,2\n",
        "wide.csv": "a,b,c\n" + "".join(f"{i},{i // 2},0\n" for i in range(1200)),
    }.items():
        (tmp_path / name).write_text(text)


def test_two_columns_of_one_file(cli):
    outcome = cli("compare", "both.csv", "--json")
    result = outcome.json
    assert (result["n_rows"], result["n_left_out"], result["misclassification"]) == (5, 1, 0.2)
    assert result["adjusted_rand"] == pytest.approx(1 / 6)
    assert result["table"] == {"rows": ["a", "b"], "columns": ["1", "2"], "counts": [[1, 2], [2, 0]]}
    assert "1 of 6 rows" in outcome.err


def test_text_output_has_counts_and_indices(cli):
    lines = [
        line.split() for line in cli("compare", "both.csv", "--columns", "cluster,kind").out.splitlines()
    ]
    assert ["2", "2", "0", "2"] in lines
    assert ["Rand", "0.6000"] in lines


def test_two_files_align_by_identifier_or_position(cli):
    result = cli("compare", "truth.csv", "shuffled.csv", "--json").json
    assert (result["adjusted_rand"], result["n_rows"], result["n_left_out"]) == (1, 4, 1)
    assert cli("compare", "truth.csv", "plain.csv", "--json").json["misclassification"] == 0.5


def test_large_contingency_table_is_omitted(cli):
    assert cli("compare", "wide.csv", "--columns", "a,b", "--json").json["table"]["counts"] is None
    assert "too large to print" in cli("compare", "wide.csv", "--columns", "a,b").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("wide.csv", "Name two columns"),
        ("both.csv --columns kind,clutser", "did you mean 'cluster'"),
        ("both.csv --id id", "only one"),
        ("wide.csv plain.csv", "Name a column of each"),
        ("wide.csv plain.csv --columns a,cluster", "has 1200 rows and plain.csv has 4"),
        ("truth.csv repeated.csv", "repeated in row 4"),
    ],
)
def test_invalid_input_error_names_cause(cli, arguments, message):
    outcome = cli("compare", *arguments.split())
    assert outcome.code == 2
    assert message in outcome.err


def test_reordered_rows_align_by_unique_text_column(cli, tmp_path):
    (tmp_path / "a.csv").write_text("country,rank,cluster\nPeru,1,1\nChad,2,1\nMali,3,2\nIran,4,2\n")
    (tmp_path / "b.csv").write_text("country,rank,cluster\nPeru,4,1\nMali,3,2\nChad,1,1\nIran,2,2\n")
    assert cli("compare", tmp_path / "a.csv", tmp_path / "b.csv", "--json").json["adjusted_rand"] == 1
