from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mixtura as mx
from mixtura.api import writers

MODELS = Path(__file__).parents[1] / "io" / "models"


def make_table(seed=0, row_count=200):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 2, row_count)
    share = rng.normal(20 + 40 * groups, 8).clip(0)
    return pd.DataFrame({"share": share, "height": rng.normal(160 + 20 * groups, 5)})


@pytest.fixture(scope="module", params=["gaussian", "kmeans"])
def analysis(request):
    return mx.cluster(make_table(), k=2, method=request.param, assess=False)


@pytest.mark.parametrize(
    ("name", "factor", "row_count"),
    [
        ("share", 0.01, 200),
        ("share", 0.01, 3),
        ("share", 100, 1),
        ("height", 1 / 2.54, 20),
        ("height", 0.01, 1),
    ],
)
def test_other_units_raise_input_error(analysis, name, factor, row_count):
    table = make_table(1, row_count)
    table[name] *= factor
    with pytest.raises(mx.InputError, match=rf"'{name}'.*fitted on the range \d+ to \d+"):
        analysis.predict(table)
    assert len(analysis.predict(table, extrapolate=True)) == row_count


def test_outliers_and_batches_from_one_cluster_are_accepted(analysis):
    table = make_table(2)
    low = table[table["share"] < 30]
    outliers = pd.DataFrame({"share": [200.0, 150.0], "height": [90.0, 260.0]})
    for batch in (low, low.head(3), outliers, pd.concat([table.head(8), outliers]), low.assign(share=0.0)):
        assert len(analysis.predict(batch)) == len(batch)


def test_batches_of_skewed_column_are_accepted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"spending": rng.lognormal(0, 2, 1000), "score": rng.normal(size=1000)})
    analysis = mx.cluster(table, k=2, method="kmeans", assess=False)
    for batch in (table.sample(size, random_state=seed) for size in (3, 6, 12) for seed in range(20)):
        assert len(analysis.predict(batch)) == len(batch)


def test_predict_command_checks_stored_range(analysis, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "render_documents", lambda *_: {})
    analysis.save(tmp_path)
    table = make_table(1)
    table.assign(share=table["share"] / 100).to_csv(path := tmp_path / "new.csv", index=False)
    outcome = cli("predict", tmp_path, path)
    assert (outcome.code, outcome.out) == (2, "")
    assert "'share'" in outcome.err
    assert cli("predict", tmp_path, path, "--extrapolate").code == 0


@pytest.mark.parametrize("name", ["cli-gaussian-1.json", "cli-kmeans-1.json", "cli-factor-1.json"])
def test_predict_command_derives_range_of_released_model(cli, tmp_path, name):
    columns = mx.load(MODELS / name).feature_names_in_
    table = pd.DataFrame(np.random.default_rng(0).normal(500, 20, (30, len(columns))), columns=columns)
    table.to_csv(tmp_path / "new.csv", index=False)
    assert "fitted on the range" in cli("predict", MODELS / name, tmp_path / "new.csv").err


@pytest.mark.parametrize(
    "estimator", [mx.GaussianMixture(3, "EEE"), mx.KMeans(3), mx.AutoClusterer(2)], ids=str
)
def test_assess_takes_pipeline_and_refuses_unscaled_rows(iris, estimator):
    pipeline = make_pipeline(StandardScaler(), estimator.set_params(random_state=0)).fit(iris)
    assessment = mx.assess(pipeline, iris, random_state=0)
    np.testing.assert_array_equal(assessment.sizes, np.bincount(pipeline[-1].labels_))
    with pytest.raises(mx.InputError, match=r"Column '?0.*fitted on the range.*Pipeline"):
        mx.assess(pipeline[-1], iris)
