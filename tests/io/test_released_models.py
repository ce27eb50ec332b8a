"""Model files of format version 1, written by mixtura 0.1.0 from `models/rows.csv` (synthetic).

`models/expected.json` has what that version computed from each file: predictions for the first rows, and the
assessment on all rows. A name that starts with "cli" is the `model.json` of the entry's `command`.
"""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixtura as mx

MODELS = Path(__file__).with_name("models")
EXPECTED = json.loads((MODELS / "expected.json").read_bytes())
PREDICTED_ROW_COUNT = 6
MISSING_CODES = {"x_coded": {-99: np.nan}, "r_coded": {9: np.nan}}

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


def select_input(table, expected):
    """The rows and columns that the model was fitted to, as its estimator takes them."""
    X = table[expected["columns"]][: expected.get("rows")]
    if expected.get("array"):
        return X.to_numpy()
    X = X.replace(MISSING_CODES)
    return X.dropna() if expected.get("complete_rows") else X


def get_cluster_count(model):
    if isinstance(model, mx.DiscriminantAnalysis):
        return len(model.classes_)
    return model.n_clusters_ if isinstance(model, mx.KMeans | mx.Hierarchical) else model.n_components_


def check_predictions(model, X, expected):
    if isinstance(model, mx.Hierarchical):
        assert mx.cut(model.tree_, model.n_clusters_).tolist() == expected["labels"]
        return
    rows = X[:PREDICTED_ROW_COUNT]
    assert model.predict(rows).tolist() == expected["labels"]
    for method in expected.keys() & {"predict_proba", "score_samples", "transform"}:
        np.testing.assert_allclose(getattr(model, method)(rows), expected[method], rtol=1e-9, atol=1e-12)
    for attribute in expected.keys() & {"bic_", "inertia_"}:
        assert getattr(model, attribute) == pytest.approx(expected[attribute], rel=1e-12)


@pytest.mark.parametrize("name", EXPECTED)
def test_version_1_model_reproduces_recorded_results(cli, tmp_path, name):
    expected = EXPECTED[name]
    path = MODELS / f"{name}-1.json"
    table = pd.read_csv(MODELS / "rows.csv")
    X = select_input(table, expected)

    model = mx.load(path)
    assert type(model) is getattr(mx, expected["type"])
    check_predictions(model, X, expected)

    mx.save(model, tmp_path / "saved-again.json")
    check_predictions(mx.load(tmp_path / "saved-again.json"), X, expected)

    new_rows = table[expected["columns"]] if expected.get("array") else table
    new_rows[:PREDICTED_ROW_COUNT].to_csv(tmp_path / "new.csv", index=False)
    outcome = cli("predict", path, tmp_path / "new.csv")
    if isinstance(model, mx.Hierarchical):
        assert outcome.code == 2
        assert "tree" in outcome.err
    else:
        assert outcome.code == 0, outcome.err
        pd.testing.assert_frame_equal(
            pd.read_csv(io.StringIO(outcome.out)), pd.read_csv(io.StringIO(expected["labels_csv"]))
        )

    if not isinstance(model, mx.Mixture):
        assert str(get_cluster_count(model)) in re.findall(r"\d+", str(model.summary(parameters=True)))
    if "expected_error" in expected:
        assert model.expected_error() == pytest.approx(expected["expected_error"], abs=1e-6)
    if "misclassification" in expected:
        weights = table[expected["weights"]] if "weights" in expected else None
        assessment = mx.assess(model, X, sample_weight=weights, random_state=0)
        assert list(assessment.sizes) == expected["sizes"]
        # A Monte Carlo estimate: the chains may take another path where rounding differs.
        assert assessment.misclassification == pytest.approx(expected["misclassification"], abs=0.05)
