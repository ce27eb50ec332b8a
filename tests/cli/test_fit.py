import shlex
import subprocess
import sys
from html import unescape

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import mixtura as mx
from mixtura.datasets import DATA_DIRECTORY

IRIS = DATA_DIRECTORY / "iris.csv"
FAST_JSON = ("--no-assess", "--json")
REFERENCE_DISTANCES = squareform([9, 3, 6, 11, 7, 5, 10, 9, 2, 8])
REQUIRED_KEYS = {
    "method",
    "model",
    "n_components",
    "n_groups",
    "n_rows",
    "columns",
    "log_likelihood",
    "bic",
    "sizes",
}
REQUIRED_KEYS |= {"overlap", "expected_misclassification", "notes"}


@pytest.fixture
def write(tmp_path):
    def write_table(table, name="data.csv", index=False):
        pd.DataFrame(table).to_csv(tmp_path / name, index=index)
        return tmp_path / name

    return write_table


@pytest.fixture
def blobs():
    truth = np.repeat([0, 1, 2], [60, 50, 40])
    values = np.random.RandomState(0).randn(150, 2) + np.array([[0, 0], [9, 0], [0, 9.0]])[truth]
    return pd.DataFrame(values, columns=["x", "y"])


@pytest.fixture
def answers():
    probabilities = np.repeat([0.15, 0.85], 150)[:, None]
    return pd.DataFrame(
        np.where(np.random.RandomState(2).rand(300, 6) < probabilities, "yes", "no")
    ).add_prefix("q")


def test_output_starts_with_verdict(cli, write, blobs):
    lines = cli("fit", write(blobs)).out.splitlines()
    assert "3 groups" in lines[0]
    assert "wrong cluster" in lines[1]


def test_one_population_is_one_group(cli, write):
    skewed = np.random.default_rng(0).lognormal(sigma=0.7, size=(400, 2))
    arguments = ("fit", write({"a": skewed[:, 0], "b": skewed[:, 1]}), "--k", "1-4", "--json")
    default, gaussian = cli(*arguments).json, cli(*arguments, "--method", "gaussian").json
    assert gaussian["n_components"] > gaussian["n_groups"] == default["n_components"] == 1
    assert gaussian["verdict"][0] == default["verdict"][0] == "No evidence of more than one group."


def test_iris_matches_reference_values(cli):
    result = cli("fit", "--model", "VEV", "--k", 3, "--truth", "species", "--json").json
    assert result["log_likelihood"] == pytest.approx(-186.074, abs=0.002)
    assert (result["n_parameters"], result["sizes"], result["n_rows"]) == (38, [55, 50, 45], 150)
    assert result["overlap"]["maximum"] == pytest.approx(0.0495, abs=2e-4)
    assert result["means"][1] == pytest.approx([5.006, 3.428, 1.462, 0.246])
    assert result["agreement"]["misclassification"] == pytest.approx(5 / 150)
    assert 0.005 < result["expected_misclassification"] < 0.1


@pytest.mark.parametrize("method", ["auto", "factor", "kmeans", "ward", "average", "divisive"])
def test_every_method_is_invariant_to_units(cli, write, blobs, tmp_path, method):
    path = write(blobs * [1e4, 1e-3] + [1e9, 0])
    result = cli("fit", path, "--method", method, "--k", "1-4", "--out", tmp_path / "out", "--json").json
    assert result.keys() >= REQUIRED_KEYS
    assert (result["sizes"], result["n_groups"]) == ([60, 50, 40], 3)
    assert np.array(result["means"]) == pytest.approx(
        np.array([[1e9, 0], [1e9 + 9e4, 0], [1e9, 9e-3]]), 1e-5, 4e-4
    )
    labels = pd.read_csv(tmp_path / "out" / "labels.csv")
    assert labels["cluster"].tolist() == [1] * 60 + [2] * 50 + [3] * 40
    assert labels["row"].tolist() == list(range(2, 152))
    assert mx.load(tmp_path / "out" / "model.json").feature_names_in_.tolist() == ["x", "y"]


def test_report_command_reproduces_result(cli, write, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the report shows no absolute path
    path, out = write(blobs.assign(other=blobs["x"] ** 2), "my data.csv"), tmp_path / "out"
    first = cli("fit", path, "--ignore", "other", "--missing=-99", "--k", "2,4", "--out", out, *FAST_JSON)
    page = (out / "report.html").read_text()
    words = shlex.split(unescape(page.split("<pre>")[1].split("</pre>")[0]))
    assert "--seed" in words
    assert cli(*words[1:]).json == first.json
    assert (out / "report.html").read_text() == page


def test_auto_method_depends_on_column_kinds(cli, write, answers):
    result = cli("fit", write(answers), "--k", "1-3", *FAST_JSON).json
    assert (result["method"], result["n_components"], result["n_parameters"]) == ("latent", 2, 13)
    assert result["log_likelihood"] == pytest.approx(-965.098, abs=0.001)
    assert sorted(result["item_probabilities"]["q0"]["yes"]) == pytest.approx([0.15, 0.85], abs=0.08)
    assert result["goodness_of_fit"]["degrees_of_freedom"] == 50
    assert any("latent class model" in note for note in result["notes"])
    mixed = answers.assign(score=np.random.default_rng(0).normal(np.repeat([0, 3], 150)))
    result = cli("fit", write(mixed), "--k", 2, *FAST_JSON).json
    assert (result["method"], result["measurements"]) == ("mixed", ["score"])
    assert sorted(np.ravel(result["means"])) == pytest.approx([0, 3], abs=0.25)


def test_independent_scales_are_one_group_unless_overridden(cli, write):
    path = write(pd.DataFrame(np.random.default_rng(0).integers(1, 6, (400, 4))).add_prefix("q"))
    result = cli("fit", path, "--k", "1-4", "--json").json
    assert (result["method"], result["n_groups"]) == ("latent", 1)
    assert (
        cli("fit", path, "--k", 1, "--method", "gaussian", *FAST_JSON).json["measurements"]
        == result["columns"]
    )


@pytest.mark.parametrize(("method", "n_labelled"), [("auto", 150), ("kmeans", 148), ("ward", 148)])
def test_each_input_row_has_an_output_row(cli, write, blobs, tmp_path, method, n_labelled):
    blobs.loc[3, "x"] = blobs.loc[70, "y"] = np.nan
    identifiers = ["007", "07", "=1+1", *(f"p{row}" for row in range(147))]
    path = write(blobs.assign(id=identifiers))
    result = cli("fit", path, "--method", method, "--k", 3, "--out", tmp_path, "--json").json
    labels = pd.read_csv(tmp_path / "labels.csv", dtype={"id": str})
    assert labels["id"].tolist() == ["007", "07", "'=1+1", *identifiers[3:]]
    assert labels["cluster"].count() == sum(result["sizes"]) == n_labelled
    assert any("row 5" in note for note in result["notes"]) == (n_labelled < 150)


@pytest.mark.parametrize(
    ("options", "figure"), [(("--model", "VVV"), "bic"), (("--method", "kmeans"), "inertia")]
)
def test_weights_equal_repeated_rows(cli, write, blobs, options, figure):
    counts = np.random.default_rng(0).integers(0, 4, 150)
    blobs["kind"] = np.tile(["a", "b"], 75)
    weighted = cli(
        "fit", write(blobs.assign(n=counts)), "--weights", "n", "--k", 3, *options, *FAST_JSON
    ).json
    repeated = cli("fit", write(blobs.loc[blobs.index.repeat(counts)]), "--k", 3, *options, *FAST_JSON).json
    assert (weighted["sizes"], weighted["groupings"]) == (repeated["sizes"], repeated["groupings"])
    assert weighted[figure] == pytest.approx(repeated[figure])
    assert np.array(weighted["standard_deviations"]) == pytest.approx(
        np.array(repeated["standard_deviations"])
    )


def test_bootstrap_test_and_intervals_options(cli, write, blobs):
    options = ("fit", write(blobs), "--k", 2, "--model", "EII", "--test", "--intervals")
    result = cli(*options, "--json").json["assessment"]
    assert result["test"]["p_value"] < 0.02
    assert np.shape(result["intervals"]["means"]) == (2, 2, 2)
    assert "intervals of the weights and means" in cli(*options).out


def test_kmeans_reports_selection_rule_and_scaling(cli, write, blobs):
    text = " ".join(cli("fit", write(blobs), "--method", "k-means", "--no-assess").out.split())
    assert "3 clusters" in text
    assert "standardized to variance 1" in text
    assert "gap statistic" in text


def test_trees_match_reference_and_scipy(cli, iris):
    options = ("--metric", "euclidean", "--k", 3, *FAST_JSON)
    assert cli("fit", "--method", "ward.D", *options).json["sizes"] == [64, 50, 36]
    assert cli("fit", "--method", "divisive", *options).json["sizes"] == [60, 53, 37]
    tree = hierarchy.linkage(iris, "average")
    result = cli("fit", "--method", "average", "--metric", "euclidean", "--height", 1.9, *FAST_JSON).json
    assert result["sizes"] == sorted(np.bincount(hierarchy.fcluster(tree, 1.9, "distance"))[1:], reverse=True)


def test_binary_metric_accepts_yes_and_no(cli, write, answers):
    options = ("--method", "average", "--metric", "jaccard", "--k", 2, *FAST_JSON)
    words, digits = (cli("fit", write(table), *options).json for table in (answers, (answers == "yes") * 1))
    assert words["cophenetic_correlation"] == digits["cophenetic_correlation"] > 0.5


def test_constant_column_is_kept_if_metric_uses_it(cli, write, answers):
    path, options = write(answers.assign(always="yes")), ("--method", "average", "--k", 2, *FAST_JSON)
    assert "always" in cli("fit", path, "--metric", "jaccard", *options).json["columns"]
    assert "always" in cli("fit", path, "--k", 2, *FAST_JSON).json["left_out"]


def test_verdict_for_requested_single_cluster(cli):
    assert "says nothing" in cli("fit", "--k", 1, "--json").json["verdict"][0]


def test_variables_are_clustered(cli, tmp_path):
    result = cli("fit", "--variables", "--k", 2, "--out", tmp_path, "--json").json
    assert result["members"] == [["Sepal.Length", "Petal.Length", "Petal.Width"], ["Sepal.Width"]]
    assert (tmp_path / "labels.csv").read_text().splitlines()[:3] == [
        "variable,cluster",
        "Sepal.Length,1",
        "Sepal.Width,2",
    ]


def test_distance_matrix_is_detected(cli, write, tmp_path):
    path = write(pd.DataFrame(REFERENCE_DISTANCES, list("abcde"), list("abcde")), index=True)
    result = cli("fit", path, "--method", "complete", "--k", 2, "--out", tmp_path, "--json").json
    assert result["members"] == [["a", "b", "d"], ["c", "e"]]
    assert mx.load(tmp_path / "model.json").tree_[:, 2].tolist() == [2, 5, 9, 11]
    assert cli("fit", path, "--json").json["method"] == "average"
    assert "distance matrix" in cli("fit", path, "--method", "kmeans").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--method", "wart"), "did you mean 'ward'"),
        (("--k", "0"), "--k takes"),
        (("--k", "5-2"), "--k takes"),
        (("--k", "1-99999999"), "at most"),
        (("--k", "151", "--method", "ward"), "150"),
        (("--model", "XYZ"), "XYZ"),
        (("--method", "kmeans", "--model", "VVV"), "--model does not apply"),
        (("--method", "kmeans", "--metric", "cosine"), "cosine"),
        (("--method", "ward", "--test"), "--test does not apply"),
        (("--method", "ward", "--k", 2, "--height", 1), "either"),
        (("--method", "ward", "--metric", "precomputed"), "distance matrix"),
        (("--metric", "cityblock"), "--metric does not apply"),
        (("--truth", "speces"), "did you mean 'Species'"),
        (("--weights", "Species"), "should hold numbers"),
        (("--no-assess", "--test"), "--no-assess"),
        (("--out", IRIS), "must be a directory"),
    ],
)
def test_invalid_option_exits_with_message(cli, options, message):
    outcome = cli("fit", IRIS, *options)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err.splitlines()[-1]


def test_input_file_is_not_overwritten(cli, write, blobs, tmp_path):
    path = write(blobs, "labels.csv")
    before = path.read_bytes()
    assert "would be overwritten" in cli("fit", path, "--out", tmp_path).err
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_fit_and_predict_avoid_slow_imports(tmp_path):
    script = f"""
import contextlib, sys
from mixtura.cli.app import main
def loaded(*arguments):
    with contextlib.suppress(SystemExit):
        main(list(arguments))
    return [name for name in ("sklearn", "statsmodels", "scipy.stats", "joblib", "matplotlib") if name in sys.modules]
assert loaded("fit", "--k", "3") == []
assert loaded("fit", "--k", "3", "--out", {str(tmp_path)!r}) == ["matplotlib"]
assert loaded("predict", {str(tmp_path)!r}, {str(IRIS)!r}) == ["matplotlib"]
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "row,cluster" in process.stdout


@pytest.mark.parametrize(("method", "last"), [("kmeans", True), ("ward", False), ("gaussian", True)])
def test_extreme_outlier_does_not_change_groups(cli, write, blobs, tmp_path, method, last):
    blobs.loc[150] = 1e6
    result = cli("fit", write(blobs), "--method", method, "--json", "--out", tmp_path / "out").json
    assert (result["n_groups"], result["outliers"]) == (3, [152])
    assert "Row 152 lies far" in " ".join(result["notes"])
    assert pd.read_csv(tmp_path / "out" / "labels.csv")["cluster"].notna().tolist() == [True] * 150 + [last]
    assert "far beyond all others (1)" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_explicit_metric_keeps_outlier(cli, write, blobs):
    blobs.loc[150] = 1e6
    options = ("--method", "single", "--metric", "euclidean", "--k", 2)
    assert cli("fit", write(blobs), *options, *FAST_JSON).json["sizes"] == [150, 1]


def test_fit_rejects_suspected_missing_code(cli, write, blobs):
    blobs.loc[::25, "x"] = -99
    assert "--missing=-99" in cli("fit", write(blobs), "--k", 3, *FAST_JSON).err
    assert "-99" not in str(cli("fit", write(blobs), "--k", 3, "--missing=-99", *FAST_JSON).json["verdict"])


def test_verdict_reports_that_only_one_cluster_was_feasible(cli, write):
    path = write({"x": [1.5, 3.1, 7.2] * 10, "y": [2.2, 4.5, 1.2] * 10})
    assert "may still be several" in cli("fit", path, "--json").json["verdict"][-1]


def test_control_characters_in_names_are_replaced(cli, write, blobs):
    printed = cli("fit", write(blobs.rename(columns={"x": "a\x1b[2Jb"})), "--k", 3, "--no-assess").out
    assert "a [2Jb" in printed
