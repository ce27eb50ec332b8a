import subprocess
import sys

import numpy as np
import pytest

from mixtura import datasets


@pytest.fixture
def classify(cli, tmp_path):
    def run(table, *options):
        table.to_csv(tmp_path / "table.csv", index=False)
        return cli("classify", tmp_path / "table.csv", "--label", "species", *options)

    return run


def test_classify_iris_matches_reference(classify):
    result = classify(datasets.iris(), "--model", "linear", "--folds", 150, "--json").json
    assert result["classes"] == ["setosa", "versicolor", "virginica"]
    assert result["confusion"] == [[50, 0, 0], [0, 48, 2], [0, 1, 49]]
    assert (result["n_training_errors"], result["cross_validated_error"]) == (3, pytest.approx(0.02))
    assert result["expected_misclassification"] == pytest.approx(result["overlap"]["maximum"] / 3, rel=1e-3)


@pytest.mark.parametrize(
    "options", [[], ["--semi-supervised"], ["--k", "1-2", "--model", "EEE,VEV", "--folds", 2]]
)
def test_rows_without_a_class_are_predicted(classify, options):
    table = datasets.iris()
    table.loc[[0, 149], "Species"], table.iloc[[0, 60], 1] = None, np.nan
    result = classify(table, *options, "--json").json
    assert [(each["row"], each["class"]) for each in result["predictions"]] == [
        (2, "setosa"),
        (151, "virginica"),
    ]
    assert np.sum(result["confusion"]) == result["n_labelled"] == 148
    text = classify(table, *options).out
    assert "Always guessing the largest class would get 66.2% wrong." in " ".join(text.split())


def test_priors_and_weights(classify):
    table = datasets.iris().assign(count=2, Species=np.repeat([1, 2, 3], 50))
    result = classify(table, "--priors", "3=8, 1=1,2=1", "--weights", "count", "--json").json
    assert (result["sizes"], result["priors"]) == ([100] * 3, pytest.approx([0.1, 0.1, 0.8]))
    assert "count" not in result["columns"]


def test_failed_cross_validation_keeps_fit(classify):
    outcome = classify(datasets.iris()[:105], "--model", "quadratic", "--json")
    assert outcome.json["cross_validated_error"] is None
    assert "needs 5 rows in class 'virginica', not 4" in outcome.err


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table[:50], [], "1 different values"),
        (lambda table: table.assign(Species=range(150)), [], "150 different values"),
        (lambda table: table, ["--k", "3-1"], "--k takes"),
        (lambda table: table, ["--priors", "setosa=half"], "--priors takes"),
        (lambda table: table, ["--priors", "setosa=1"], "must name each of the classes"),
    ],
)
def test_invalid_input_error_names_cause(classify, change, options, message):
    outcome = classify(change(datasets.iris()), *options)
    assert outcome.code == 2
    assert message in outcome.err


def test_scikit_learn_is_not_imported():
    code = "import sys, mixtura.mixture.discriminant.cross_validation, mixtura.distributions.factor"
    code += "; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "sklearn" not in loaded.split()


def test_outlier_note_uses_file_row_number(classify):
    table = datasets.iris()
    table.iloc[9, 0] = 1e6
    assert any(
        note.startswith("Row 11 lies far") for note in classify(table, "--folds", 0, "--json").json["notes"]
    )
