import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx
from mixtura.errors import DataWarning


@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
@parametrize_with_checks([mx.AutoClusterer(2)])
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


def test_labels_equal_those_of_cluster():
    table = mx.datasets.iris()
    with pytest.warns(DataWarning, match="'Species'"):
        estimator = mx.AutoClusterer(random_state=0).fit(table)
    expected = mx.cluster(table)
    np.testing.assert_array_equal(estimator.labels_, expected.labels)
    np.testing.assert_array_equal(estimator.predict_proba(table), expected.probabilities)
    assert (estimator.n_clusters_, estimator.analysis_.verdict) == (expected.n_clusters, expected.verdict)


def test_pipeline_passes_missing_values(iris, species):
    X = iris.copy()
    X[0, 0] = np.nan
    pipeline = make_pipeline(StandardScaler(), mx.AutoClusterer(3, random_state=0))
    labels = pipeline.fit_predict(X)
    np.testing.assert_array_equal(pipeline.predict(X), labels)
    assert mx.metrics.adjusted_rand(labels, species) > 0.85


def test_weighted_fit_predicts_with_left_out_column(iris):
    X = np.column_stack([np.ones(150), iris])
    with pytest.warns(DataWarning, match="constant"):
        estimator = mx.AutoClusterer(2, random_state=0).fit(X, sample_weight=np.tile([1, 2], 75))
    np.testing.assert_array_equal(estimator.predict(X), estimator.labels_)


@pytest.mark.filterwarnings("ignore:Columns left out")
@pytest.mark.parametrize("as_array", [False, True])
def test_saved_estimator_predicts_and_assesses_as_before(cli, tmp_path, as_array):
    table = mx.datasets.iris()
    X = table.iloc[:, :4].to_numpy() if as_array else table
    estimator = mx.AutoClusterer(3, random_state=0).fit(X)
    mx.save(estimator, tmp_path / "model.json")
    loaded = mx.load(tmp_path / "model.json")
    assert (type(loaded), loaded.get_params(), loaded.n_clusters_) == (
        mx.AutoClusterer,
        estimator.get_params(),
        3,
    )
    np.testing.assert_array_equal(loaded.predict_proba(X), estimator.analysis_.probabilities)
    assert repr(mx.assess(loaded, X, random_state=0)) == repr(mx.assess(estimator, X, random_state=0))
    if not as_array:
        table.to_csv(tmp_path / "new.csv", index=False)
        outcome = cli("predict", tmp_path / "model.json", tmp_path / "new.csv", "--json")
        assert outcome.json["labels"] == (estimator.labels_ + 1).tolist()


def test_rows_in_other_units_need_extrapolate():
    X = mx.datasets.iris().iloc[:, :4]
    estimator = mx.AutoClusterer(2, random_state=0).fit(X)
    with pytest.raises(mx.InputError, match="extrapolate=True"):
        estimator.predict(100 * X)
    assert estimator.predict(100 * X, extrapolate=True).shape == (150,)


@pytest.fixture(scope="module")
def skewed_fit():
    """An estimator whose model is estimated given a partition, and its rows, the first of them empty."""
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(150, 4)) / 2 + 0.6 * (np.arange(150) % 2)[:, None])
    X[0] = np.nan
    estimator = mx.AutoClusterer(2, random_state=0).fit(X)
    assert estimator.analysis_.to_dict()["basis"] == "score"
    return estimator, X


def test_assess_repeats_assessment_of_selected_partition(skewed_fit, tmp_path):
    estimator, X = skewed_fit
    analysis = estimator.analysis_
    mx.save(estimator, tmp_path / "model.json")
    for fit in (estimator, analysis.model, mx.load(tmp_path / "model.json")):
        result = mx.assess(fit, X, random_state=0)
        assert result.verdict() == analysis.result.assessment.verdict()
        np.testing.assert_array_equal(result.disagreement, analysis.disagreement[result.compared_rows])


def test_assess_refuses_rows_with_other_partition(skewed_fit):
    estimator, X = skewed_fit
    other = np.random.default_rng(0).permuted(X[1:], axis=0)
    other[::2, 0] += 5
    with pytest.raises(mx.InputError, match="selects other clusters"):
        mx.assess(estimator, other)


def test_label_columns_add_up_to_stated_misclassification(skewed_fit):
    analysis = skewed_fit[0].analysis_
    (rows,) = analysis.result.iter_label_frames()
    errors = rows["disagreement"] + (1 - rows["disagreement"]) * rows["uncertainty"]
    assert np.isnan(rows["disagreement"].iloc[0])
    assert rows["uncertainty"].mean() < 0.8 * errors.mean()
    assert errors.mean() == pytest.approx(analysis.misclassification, abs=0.005)
    assert analysis.result.draw_sample().uncertainty.mean() == pytest.approx(errors.mean(), abs=1e-5)
