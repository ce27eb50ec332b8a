"""`--noise`, and the methods t, skewed and subspace, through `fit` and `predict`."""

import numpy as np
import pandas as pd
import pytest

import mixtura as mx
from mixtura.distributions import Skewed, StudentT, Subspace

NOISE_COUNT = 20


@pytest.fixture
def path(tmp_path):
    """Two clusters of 100 rows, noise on a wide ring around them, and a last row without a value."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, NOISE_COUNT, endpoint=False)
    ring = rng.uniform(20, 40, (NOISE_COUNT, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    values = np.r_[rng.normal(-4, 1, (100, 2)), rng.normal(4, 1, (100, 2)), ring, [[np.nan, np.nan]]]
    frame = pd.DataFrame(values, columns=["x", "y"])
    frame["truth"] = np.repeat(["a", "b", "c"], [100, 100, NOISE_COUNT + 1])
    frame.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def test_noise_differs_from_a_row_without_values(cli, path, tmp_path):
    directory = tmp_path / "result"
    result = cli("fit", path, "--noise", "-k", 2, "--truth", "truth", "--out", directory, "--json").json
    assert (result["sizes"], result["noise_size"]) == ([100, 100], NOISE_COUNT)
    assert result["agreement"]["table"]["columns"] == ["1", "2", "noise"]
    assert result["agreement"]["adjusted_rand"] == 1
    labels = pd.read_csv(directory / "labels.csv")
    assert labels.cluster[200:].fillna("empty").tolist() == ["noise"] * NOISE_COUNT + ["empty"]
    np.testing.assert_allclose(labels.filter(like="probability_").sum(axis=1)[:-1], 1, atol=1e-5)
    assert "Fraley" in (directory / "report.html").read_text(encoding="utf-8")

    assert cli("predict", directory, path).out == (directory / "labels.csv").read_text(encoding="utf-8-sig")
    predicted = cli("predict", directory, path, "--json").json
    assert (predicted["sizes"], predicted["noise_size"]) == ([100, 100], NOISE_COUNT)
    assert predicted["labels"][-2:] == ["noise", None]
    assert len(predicted["probabilities"][0]) == 3
    assert mx.load(directory / "model.json").noise


def test_cluster_labels_noise_with_minus_one(path):
    result = mx.cluster(path, k=2, noise=True, method="gaussian", assess=False)
    np.testing.assert_array_equal(np.flatnonzero(result.labels == -1), np.arange(200, 221))
    np.testing.assert_array_equal(result.predict(path), result.labels)
    assert result.probabilities.shape == (221, 3)
    assert result.tables["sizes"]["size"].tolist() == [100, 100, NOISE_COUNT]
    assert "9.1% of the rows are noise" in " ".join(result.verdict)
    assert len(result.result.draw_sample().noise_values) == NOISE_COUNT


def test_noise_needs_a_mixture(cli, path):
    assert "--noise does not apply" in cli("fit", path, "--noise", "--method", "kmeans").err


@pytest.mark.parametrize(
    ("method", "distribution", "table", "author"),
    [
        ("t", StudentT, "degrees_of_freedom", "Peel"),
        ("skewed", Skewed, "transforms", "Cox, 1964"),
        ("subspace", Subspace, "subspaces", "Bouveyron"),
    ],
)
def test_method_is_reported_saved_and_refitted(iris, tmp_path, method, distribution, table, author):
    frame = pd.DataFrame(iris, columns=list("abcd"))
    result = mx.cluster(frame, method=method, k=2, assess=False, out=tmp_path)
    assert table in result.tables
    assert author in (tmp_path / "report.html").read_text(encoding="utf-8")
    model = mx.load(tmp_path / "model.json")
    assert list(map(type, model.distributions)) == [distribution]
    np.testing.assert_array_equal(model.predict(frame), result.labels)
    assert model.fit(frame).bic_ == pytest.approx(result.to_dict()["bic"])
