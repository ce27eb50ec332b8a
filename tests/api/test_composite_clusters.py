"""Every output refers to clusters where these consist of several components."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mixtura as mx
from mixtura.analysis.prediction import Predictor
from mixtura.mixture import fitting
from mixtura.mixture.partition import fit_partition

ROW_COUNT = 600
LABELS = (np.arange(ROW_COUNT) % 3 == 0).astype(int)


def make_rings():
    """Cluster 0 is a ring of radius 3 around cluster 1, a ring of radius 1."""
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, ROW_COUNT)
    values = rng.normal((3 - 2 * LABELS[:, None]) * np.c_[np.cos(angles), np.sin(angles)], 0.1)
    answers = np.where(rng.random(ROW_COUNT) < 0.3 + 0.4 * LABELS, "yes", "no")
    return pd.DataFrame(values, columns=["x", "y"]).assign(answer=answers)


def analyze_partition(frame, labels, **options):
    def fit_labels(rows, schema, distributions, **search_options):
        return fit_partition(rows, schema, distributions, np.arange(len(labels)), labels)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "fit_mixture", fit_labels)
        return mx.cluster(frame, method="mixed", items=["answer"], **{"assess": False} | options)


@pytest.fixture(scope="module")
def analysis():
    analysis = analyze_partition(make_rings(), LABELS)
    assert analysis.model.n_components_ > analysis.n_clusters == 2
    return analysis


def test_profiles_equal_those_of_the_clusters_rows(analysis):
    groups = make_rings().groupby(LABELS)
    fields = analysis.result.profiles.to_json()
    np.testing.assert_allclose(fields["weights"], [2 / 3, 1 / 3])
    np.testing.assert_allclose(fields["means"], groups[["x", "y"]].mean(), atol=1e-6)
    np.testing.assert_allclose(fields["standard_deviations"], groups[["x", "y"]].std(ddof=0), rtol=0.03)
    expected = groups["answer"].agg(lambda answers: (answers == "yes").mean())
    np.testing.assert_allclose(fields["item_probabilities"]["answer"]["yes"], expected, atol=0.01)


def test_estimator_attributes_refer_to_clusters(analysis):
    model = analysis.model
    np.testing.assert_array_equal(model.means_, analysis.result.profiles.means)
    assert len(model.weights_) == len(model.covariances_) == model.response_table_.shape[1] == 2
    assert "in 2 clusters" in str(model.summary())
    weights = model.parameters_.query("parameter == 'weight'").groupby("cluster")["estimate"].sum()
    np.testing.assert_allclose(weights, model.weights_)


def test_saved_outputs_refer_to_clusters(analysis, tmp_path):
    analysis.save(tmp_path)
    assert "An outline holds" in (tmp_path / "report.html").read_text()
    fields = analysis.to_dict()
    assert np.shape(fields["overlap"]["matrix"]) == (2, 2)
    assert "K = 2\n" in str(analysis)
    assert sum(fields["components_per_cluster"]) == analysis.model.n_components_
    labels, probabilities = Predictor.load(tmp_path / "model.json").assigner.assign(make_rings())
    np.testing.assert_array_equal(labels, LABELS)
    np.testing.assert_array_equal(probabilities, analysis.probabilities)


def test_outline_of_the_outer_ring_excludes_the_inner_ring(analysis):
    ax = analysis.plot("scatter", ax=Figure().subplots())
    outer, _ = ax.collections
    radii = np.hypot(*outer.get_paths()[0].vertices.T)
    assert 1.5 < radii.min() < 3 < radii.max() < 4.5


def test_density_has_one_curve_for_each_cluster(analysis):
    total, *curves = analysis.plot("density", ax=Figure().subplots()).lines
    areas = [np.trapezoid(np.nan_to_num(curve.get_ydata()), total.get_xdata()) for curve in curves]
    np.testing.assert_allclose(areas, [2 / 3, 1 / 3], atol=0.02)


def test_saved_model_withholds_a_component_of_one_row(tmp_path):
    frame = make_rings()
    frame.loc[0, ["x", "y"]] = 14.37, 12.91
    analysis = analyze_partition(frame, LABELS)
    analysis.save(tmp_path)
    for model, has_row in ((analysis.model, True), (mx.load(tmp_path / "model.json"), False)):
        assert np.isclose(model.density_.means, [14.37, 12.91], atol=1e-3).all(1).any() == has_row


def test_power_counts_clusters_of_several_components(analysis):
    power = mx.estimate_power(analysis, [2, 300], n_replicates=2)
    assert "recover 2 clusters" in power.attrs["verdict"][0].replace("recovers", "recover")
    assert power["k_too_small_rate"].tolist() == [1, 0]
    with pytest.raises(mx.InputError, match="criterion='aic' does not apply"):
        mx.estimate_power(analysis, 100, criterion="aic")
