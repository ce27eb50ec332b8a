import inspect
import json
from html import unescape

import numpy as np
import pandas as pd
import polars as pl
import pytest
import typer

import mixtura as mx
from mixtura.cli.app import app

FAST = {"k": 2, "assess": False}


@pytest.fixture
def questionnaire():
    """Two groups, with an identifier, a constant, items, missing values and a missing code."""
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], [70, 50])
    table = pd.DataFrame(
        {
            "id": np.arange(1000, 1120),
            "smokes": np.where(rng.random(120) < 0.2 + 0.6 * group, "yes", "no"),
            "x": rng.normal(7 * group).round(3),
            "site": "a",
            "y": rng.normal(5 * group).round(3),
            "sex": rng.choice(["f", "m"], 120),
        }
    )
    table.loc[3, "x"] = np.nan
    table.loc[4, "y"] = -99
    table.loc[5, "smokes"] = None
    return table


@pytest.fixture
def questionnaire_path(questionnaire, tmp_path):
    questionnaire.to_csv(tmp_path / "survey.csv", index=False)
    return tmp_path / "survey.csv"


@pytest.mark.parametrize(
    "convert",
    [
        lambda path: path,
        pd.read_csv,
        pl.read_csv,
        pl.scan_csv,
        lambda path: pd.read_csv(path).convert_dtypes(),
        lambda path: pd.read_csv(path, dtype=object),
        lambda path: pd.read_csv(path, dtype={"smokes": "category"}, index_col="id"),
    ],
    ids=["path", "pandas", "polars", "lazy", "nullable", "text", "categorical"],
)
def test_result_equals_command_line(cli, questionnaire_path, convert):
    expected = cli("fit", questionnaire_path, "--k", "1-2", "--model", "EEE", "--missing=-99", "--json").json
    assert expected["left_out"].keys() == {"id", "site"}
    assert (
        mx.cluster(convert(questionnaire_path), k=range(1, 3), model="EEE", missing=-99).to_dict() == expected
    )


def test_every_command_line_option_is_a_parameter():
    parameters = typer.main.get_command(app).commands["fit"].params
    names = {parameter.opts[0].removeprefix("--").replace("-", "_") for parameter in parameters}
    assert names - {"file", "json"} == inspect.signature(mx.cluster).parameters.keys() - {
        "table",
        "random_state",
    }


def test_attributes_agree_with_json(iris):
    result = mx.cluster(iris, k=3, model="VEV")
    document = result.to_dict()
    assert json.loads(json.dumps(document, allow_nan=False)) == document
    assert np.bincount(result.labels).tolist() == document["sizes"] == [55, 50, 45]
    assert (result.n_clusters, result.n_groups) == (document["n_clusters"], document["n_groups"]) == (3, 2)
    assert result.interval[0] < result.misclassification < result.interval[1]
    assert result.misclassification == document["expected_misclassification"]
    np.testing.assert_array_equal(result.probabilities.argmax(1), result.labels)
    assert result.tables["sizes"]["size"].tolist() == document["sizes"]
    assert result.tables["means"]["mean_2"].tolist() == document["means"][1]
    assert result.tables["overlap"].loc["1", "3"] == document["overlap"]["matrix"][0][2]
    assert isinstance(result.model, mx.GaussianMixture)
    np.testing.assert_array_equal(result.model.predict(iris), result.labels)


@pytest.mark.parametrize("k", ["2-3", "3,2", range(2, 4), [2, 3], np.array([3, 2])])
def test_k_accepts_text_and_python_values(iris, k):
    selection = mx.cluster(iris, k=k, model=["EII"], assess=False).tables["selection"]
    assert selection["n_components"].tolist() == [2, 3]


def test_array_takes_column_indices_and_per_row_values(iris, species):
    weights = np.tile([1, 2, 3], 50)
    result = mx.cluster(iris, ignore=0, truth=species, weights=weights, model="EEE", **FAST).to_dict()
    frame = mx.datasets.iris().assign(n=weights)
    expected = mx.cluster(frame, ignore=[0], truth="Species", weights="n", model="EEE", **FAST).to_dict()
    assert (result["columns"], expected["columns"][0]) == (["1", "2", "3"], "Sepal.Width")
    assert result["bic"] == expected["bic"]
    assert result["agreement"]["table"] == expected["agreement"]["table"]


@pytest.mark.parametrize("index", [np.random.default_rng(0).permutation(999)[:150], np.tile(["a", "b"], 75)])
def test_index_is_not_fitted(iris, index):
    frame = pd.DataFrame(iris, pd.Index(index, name="person"), list("wxyz"))
    assert mx.cluster(frame, model="EII", **FAST).to_dict()["columns"] == list("wxyz")


def test_labelled_square_frame_is_distance_matrix():
    distances = pd.DataFrame([[0, 1, 8], [1, 0, 9], [8, 9, 0]], list("abc"), list("abc"))
    assert mx.cluster(distances, **FAST).to_dict()["members"] == [["a", "b"], ["c"]]


def test_predict_applies_schema_of_fit(questionnaire, questionnaire_path):
    original = questionnaire.copy()
    result = mx.cluster(questionnaire, missing=-99, model="EEE", **FAST)
    used = ["smokes", "x", "y", "sex"]
    for table in (
        questionnaire_path,
        questionnaire.iloc[:, ::-1],
        questionnaire.to_numpy(),
        questionnaire[used].to_numpy(),
    ):
        np.testing.assert_allclose(result.predict_proba(table), result.probabilities)
    assert result.predict(questionnaire.iloc[[4]]).tolist() == [0]
    pd.testing.assert_frame_equal(questionnaire, original)
    with pytest.raises(mx.InputError, match="'y'"):
        result.predict(questionnaire.drop(columns="y"))
    with pytest.raises(mx.InputError, match="3 unnamed columns"):
        result.predict(np.ones((2, 3)))


def test_kmeans_and_trees_leave_incomplete_rows_unassigned(questionnaire):
    kmeans, tree = (
        mx.cluster(questionnaire, method=name, columns="x", **FAST) for name in ("kmeans", "ward")
    )
    assert kmeans.labels[3] == tree.labels[3] == kmeans.predict(questionnaire)[3] == -1
    assert kmeans.probabilities is kmeans.misclassification is tree.interval is None
    with pytest.raises(mx.InputError, match="no rule for new rows"):
        tree.predict(questionnaire)


def test_save_writes_files_of_command_line(cli, questionnaire_path, tmp_path, monkeypatch):
    monkeypatch.chdir(questionnaire_path.parent)  # the report names the file without its directory
    cli(
        "fit",
        questionnaire_path,
        "--k",
        2,
        "--no-assess",
        "--columns",
        "x",
        "--seed",
        4,
        "--out",
        tmp_path / "cli",
    )
    result = mx.cluster(questionnaire_path, columns=["x"], random_state=4, out=tmp_path / "python", **FAST)
    for name in ("labels.csv", "model.json"):
        assert (tmp_path / "python" / name).read_bytes() == (tmp_path / "cli" / name).read_bytes()
    page = (tmp_path / "python" / "report.html").read_text(encoding="utf-8")
    call = unescape(page.split("<pre>")[1].split("</pre>")[0])
    assert eval(call).to_dict() == result.to_dict()


def test_save_refuses_to_overwrite_input(questionnaire_path, tmp_path, monkeypatch):
    questionnaire_path.rename(tmp_path / "labels.csv")
    monkeypatch.chdir(tmp_path)
    result = mx.cluster("labels.csv", columns="x", **FAST)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(mx.InputError, match="would be overwritten"):
        result.save(tmp_path)


def test_drawn_seed_is_recorded(iris):
    result = mx.cluster(iris, k=2, model="EII", random_state=np.random.default_rng(1)).to_dict()
    assert mx.cluster(iris, k=2, model="EII", seed=result["seed"]).to_dict() == result


def test_text_and_html_show_verdict_tables_and_notes(questionnaire):
    result = mx.cluster(questionnaire.rename(columns={"x": "<i>"}), model="EEE", missing=-99, **FAST)
    assert str(result).startswith(result.verdict[0])
    for text in (str(result), unescape(result._repr_html_())):
        assert all(part in text for part in ("Sizes", "smokes: yes", "<i>", "Left out 'id'"))
    assert "<i>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "kind", "label"),
    [
        ({"columns": ["x", "y"]}, None, "y"),
        ({"columns": "x"}, None, "x"),
        ({"columns": ["smokes", "sex"]}, None, "smokes"),
        ({"columns": ["x", "y"], "method": "ward"}, None, "Height"),
        ({"columns": "x", "method": "gaussian"}, "selection", "BIC"),
        ({"columns": "x"}, "selection", "Score"),
    ],
)
def test_plot_suits_method_and_columns(questionnaire, options, kind, label):
    ax = mx.cluster(questionnaire, missing=-99, **options, **FAST).plot(kind)
    texts = [ax.get_xlabel(), ax.get_ylabel(), *(tick.get_text() for tick in ax.get_yticklabels())]
    assert any(text.startswith(label) for text in texts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 2.5}, "--k takes"),
        ({"k": []}, "--k takes"),
        ({"k": range(3)}, "--k takes"),
        ({"k": range(1, 10**9)}, "at most"),
        ({"assess": "no"}, "True or False"),
        ({"random_state": -1}, "at least 0"),
        ({"random_state": 1, "seed": 2}, "not both"),
        ({"ignore": [4]}, "no column 4"),
        ({"weights": [1, 2]}, "2 values"),
        ({"sheet": 1}, "applies to a file"),
        ({"method": "kmeans", "model": "VVV"}, "In Python, --model is model="),
    ],
)
def test_invalid_option_raises_input_error(iris, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.cluster(iris, **options)


def test_unknown_option_raises_type_error(iris):
    with pytest.raises(TypeError, match="did you mean 'ignore'"):
        mx.cluster(iris, ignored="a")


def test_tree_is_cut_into_more_than_twelve_clusters_only_at_a_decisive_ratio():
    rng = np.random.default_rng(3)
    noise = rng.normal(size=(340, 20))
    X = rng.normal(0, 3, (17, 20)).repeat(20, axis=0) + noise
    assert mx.cluster(X, method="ward", assess=False).n_clusters == 17
    assert mx.cluster(noise[:, :2], method="ward", assess=False).n_clusters <= 12
