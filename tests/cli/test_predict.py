import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.analysis import assignment

SAVED = Path(__file__).parents[1] / "io" / "models"
# A file of version 1 for each kind. It was written by `mixtura fit` or `classify` from `table`, with two clusters.
KINDS = {
    "gaussian": (mx.GaussianMixture, ["x", "y", "z"]),
    "factor": (mx.FactorMixture, ["x", "y", "z"]),
    "kmeans": (mx.KMeans, ["x", "y", "z"]),
    "latent": (mx.LatentClass, ["p", "q", "r"]),
    "mixed": (mx.MixedMixture, ["x", "y", "z", "p", "q", "r"]),
    "discriminant": (mx.DiscriminantAnalysis, ["x", "y", "z"]),
}
TRUTH = np.repeat([0, 1], [50, 30])

pytestmark = pytest.mark.filterwarnings("ignore:A uniqueness")


@pytest.fixture
def table():
    rng = np.random.RandomState(0)
    table = pd.DataFrame(rng.randn(80, 3) + 8 * TRUTH[:, None], columns=["x", "y", "z"]).round(3)
    p, q = np.array(["no", "yes"])[TRUTH], np.where(TRUTH, 5, rng.randint(1, 3, 80))
    return table.assign(p=p, q=q, r=np.where(TRUTH, rng.randint(2, 4, 80), 0), kind=TRUTH + 1)


@pytest.fixture
def predict(cli, tmp_path):
    def run(model, rows, *options):
        rows.to_csv(tmp_path / "new.csv", index=False)
        return cli("predict", model, tmp_path / "new.csv", *options)

    return run


def new_estimator(kind):
    cls = KINDS[kind][0]
    return cls(random_state=0) if kind == "discriminant" else cls(2, random_state=0)


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_model_predicts_and_loads(predict, table, kind):
    path, (cls, columns) = SAVED / f"{kind}-1.json", KINDS[kind]
    assert json.loads(path.read_text())["version"] == 1
    shuffled = table[table.columns[::-1]].rename(columns=str.upper)
    assert list(map(int, predict(path, shuffled, "--json").json["labels"])) == (TRUTH + 1).tolist()
    loaded = mx.load(path)
    assert type(loaded) is cls
    assert loaded.predict(table[columns]).astype(int).tolist() == (TRUTH + (kind == "discriminant")).tolist()
    fitted = new_estimator(kind).fit(table[columns], TRUTH)
    assert vars(loaded).keys() == vars(fitted).keys() - {"labels_", "_standard_errors"}
    assert "with 2 c" in loaded.summary()
    if kind == "kmeans":
        assert loaded.weight_type == "frequency"
    else:
        assert (loaded.weight_type_, loaded.effective_sample_size_) == ("frequency", len(TRUTH))


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"kmeans"}))
def test_overlap_of_saved_model(cli, kind):
    path = SAVED / f"{kind}-1.json"
    assert cli("overlap", path, "--json").json["overlap"]["matrix"] == mx.load(path).overlap().matrix.tolist()


def test_version_1_tree_loads_but_does_not_predict(predict, table):
    assert mx.cut(mx.load(SAVED / "tree-1.json").tree_, 2).tolist() == TRUTH.tolist()
    assert "no rule for new rows" in predict(SAVED / "tree-1.json", table).err


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_saved_estimator_gives_same_predictions(predict, table, tmp_path, kind, named):
    rows = table[KINDS[kind][1][::-1]]
    X = rows if named else rows.to_numpy()
    fit = new_estimator(kind).fit(X, TRUTH + 1)
    mx.save(fit, tmp_path / "model.json")
    method = "transform" if kind == "kmeans" else "predict_proba"
    np.testing.assert_array_equal(
        getattr(mx.load(tmp_path / "model.json"), method)(X), getattr(fit, method)(X)
    )
    result = predict(tmp_path, rows, "--json").json
    assert list(map(int, result["labels"])) == (TRUTH + 1).tolist()
    assert any("in this order" in note for note in result["notes"]) != named


@pytest.mark.parametrize("command", [("fit", "--k", 3), ("fit", "--k", 3, "--method", "kmeans")])
def test_predict_reproduces_training_labels(cli, tmp_path, monkeypatch, command):
    iris = mx.datasets.iris().assign(id=[f"{row:04}" for row in range(150)])
    iris.loc[7, "Sepal.Width"] = -99
    iris.to_csv(tmp_path / "iris.csv", index=False)
    assert cli(*command, tmp_path / "iris.csv", "--missing=-99", "--out", tmp_path / "out").code == 0
    monkeypatch.setattr(assignment, "_CHUNK_ROWS", 64)
    written = (tmp_path / "out" / "labels.csv").read_text()
    assert cli("predict", tmp_path / "out", tmp_path / "iris.csv").out == written
    assert cli("predict", tmp_path / "out", tmp_path / "iris.csv", "--out", tmp_path / "again").code == 0
    assert (tmp_path / "again" / "labels.csv").read_text() == written


def test_classify_writes_each_row_with_its_known_and_predicted_class(cli, predict, table, tmp_path):
    table["kind"] = np.array(["=low", "high"], object)[TRUTH]
    table.loc[[0, 79], "kind"] = None
    table.to_csv(tmp_path / "data.csv", index=False)
    assert (
        cli("classify", tmp_path / "data.csv", "--label", "kind", "--columns", "x:z", "--out", tmp_path).code
        == 0
    )
    labels = pd.read_csv(tmp_path / "labels.csv")
    assert labels["kind"].count() == 78
    assert labels["predicted"].tolist() == ["'=low"] * 50 + ["high"] * 30
    again = pd.read_csv(io.StringIO(predict(tmp_path, table).out))
    pd.testing.assert_frame_equal(again, labels.drop(columns="kind"))


def test_error_names_absent_column_or_unseen_category(predict, table):
    outcome = predict(SAVED / "mixed-1.json", table.drop(columns=["y", "q"]))
    assert (outcome.code, outcome.out) == (2, "")
    assert "'y', 'q'" in outcome.err
    table.loc[4, "p"] = "maybe"
    assert "'maybe' in row 6" in predict(SAVED / "mixed-1.json", table).err


def test_checksum_rejects_edits_and_ignores_line_endings(predict, table, tmp_path):
    text = (SAVED / "gaussian-1.json").read_text()
    (tmp_path / "model.json").write_bytes(text.replace("\n", "\r\n").encode())
    assert predict(tmp_path, table).code == 0
    (tmp_path / "model.json").write_text(text.replace('"values": [0, 1, 2]', '"values": [0, 1, 9]'))
    assert "damaged" in predict(tmp_path, table).err


def test_neither_input_is_overwritten(predict, table, tmp_path):
    assert (
        "would be overwritten" in predict(SAVED / "gaussian-1.json", table, "--out", tmp_path / "new.csv").err
    )


def test_training_labels_are_not_overwritten(cli, tmp_path):
    mx.datasets.faithful().to_csv(path := tmp_path / "rows.csv", index=False)
    assert cli("fit", path, "--k", 2, "--model", "VVV", "--no-assess", "--out", tmp_path / "fit").code == 0
    outcome = cli("predict", tmp_path / "fit", path, "--out", tmp_path / "fit")
    assert (outcome.code, "labels of the fit" in outcome.err) == (2, True)
