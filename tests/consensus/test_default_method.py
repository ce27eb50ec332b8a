"""The default method on data that no Gaussian mixture generated."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mixtura as mx
from mixtura.consensus.candidates import Partition, Source
from mixtura.consensus.scores import compute_rand_indices
from mixtura.consensus.views import apply_power_transform, standardize
from mixtura.metrics import misclassification

CENTERS = np.array([[0, 0, 0, 0], [5, 0, 2, 0], [0, 5, 0, 2]])


def make_frame(values):
    return pd.DataFrame(values).add_prefix("x")


def draw_clusters(kind, row_count=450):
    rng = np.random.default_rng(3)
    truth = np.arange(row_count) % 3
    errors = rng.normal(size=(row_count, 4))
    match kind:
        case "heavy tails":
            values = 1.3 * CENTERS[truth] + errors / np.sqrt(rng.chisquare(3, (row_count, 1)) / 3)
        case "skew":
            values = np.exp(0.3 * (CENTERS[truth] + errors))
        case "gamma":
            values = CENTERS[truth] + rng.gamma(2, 0.7, (row_count, 4))
        case "wide":
            values = (CENTERS[truth] + errors) @ rng.normal(size=(4, 60)) + rng.normal(size=(row_count, 60))
    return make_frame(values), truth


def test_rand_indices_equal_those_of_each_pair():
    rng = np.random.default_rng(0)
    labels = [rng.permutation(np.arange(80) % count) for count in (2, 3, 7)]
    labels.append(np.where(rng.random(80) < 0.1, 0, labels[1]))
    expected = [[adjusted_rand_score(first, second) for first in labels] for second in labels]
    actual = compute_rand_indices([Partition(Source.WARD, "", item) for item in labels])
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_power_transform_removes_skew_of_either_sign():
    values = np.random.default_rng(0).gamma(2, size=(2000, 1)) * [1, -1]
    assert abs((standardize(values) ** 3).mean(0)).min() > 1
    assert abs((apply_power_transform(standardize(values)) ** 3).mean(0)).max() < 0.3


@pytest.mark.parametrize("kind", ["heavy tails", "skew", "gamma", "wide"])
def test_default_recovers_non_gaussian_clusters_and_their_error(kind):
    frame, truth = draw_clusters(kind)
    analysis = mx.cluster(frame)
    assert analysis.n_clusters == 3
    assert adjusted_rand_score(truth, analysis.labels) > 0.8
    assert (
        abs(analysis.result.assessment.misclassification - misclassification(truth, analysis.labels)) < 0.05
    )
    np.testing.assert_array_equal(analysis.predict(frame), analysis.labels)


@pytest.mark.parametrize("kind", ["gamma", "wide"])
def test_result_does_not_depend_on_units_or_offsets(kind):
    frame, _ = draw_clusters(kind)
    converted = frame * np.geomspace(1e-3, 1e4, frame.shape[1]) + 100
    assert adjusted_rand_score(mx.cluster(frame).labels, mx.cluster(converted).labels) == 1


@pytest.mark.parametrize("kind", ["normal", "uniform", "lognormal", "t", "heaped"])
def test_one_population_is_one_cluster(kind):
    rng = np.random.default_rng(5)
    normal = rng.normal(size=(400, 3)) + rng.normal(size=(400, 1))
    values = {
        "normal": normal,
        "uniform": rng.random((400, 3)),
        "lognormal": np.exp(normal / 2),
        "t": normal / np.sqrt(rng.chisquare(3, (400, 1))),
        "heaped": np.where(rng.random((400, 3)) < 0.3, (normal / 2).round(), (normal * 2).round() / 4),
    }[kind]
    analysis = mx.cluster(make_frame(values))
    assert analysis.n_clusters == 1
    assert analysis.result.verdict[0] == "No evidence of more than one group."


def test_concentric_rings_come_out_whole_and_are_saved(tmp_path):
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 2
    angles, radii = rng.uniform(0, 2 * np.pi, 600), 1 + truth + rng.normal(0, 0.07, 600)
    frame = make_frame(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])
    clusterer = mx.AutoClusterer(random_state=0).fit(frame)
    assert adjusted_rand_score(truth, clusterer.labels_) == 1
    mx.save(clusterer, tmp_path / "model.json")
    np.testing.assert_array_equal(mx.load(tmp_path / "model.json").predict(frame), clusterer.labels_)


def draw_close_pair(row_count, seed):
    """Two Gaussians, 3.5 standard deviations apart on the diagonal."""
    truth = np.arange(row_count) % 2
    return make_frame(np.random.default_rng(seed).normal(size=(row_count, 2)) + 2.5 * truth[:, None]), truth


def test_few_rows_without_a_significant_gap_give_clusters_in_one_group():
    frame, truth = draw_close_pair(60, 1)
    analysis = mx.cluster(frame)
    assert (analysis.n_clusters, analysis.n_groups) == (2, 1)
    assert analysis.verdict[0] == "No evidence of more than one group."
    assert adjusted_rand_score(truth, analysis.labels) > 0.6
    assert mx.cluster(draw_close_pair(600, 1)[0]).n_groups == 2


def test_requested_slices_of_one_population_are_one_group():
    analysis = mx.cluster(make_frame(np.random.default_rng(0).normal(size=(300, 3))), k=3)
    assert (analysis.n_clusters, analysis.n_groups) == (3, 1)
    assert analysis.verdict[0] == "No evidence of more than one group."


def test_one_far_row_does_not_take_a_requested_cluster():
    frame, truth = draw_close_pair(180, 0)
    frame.iloc[0] = [30, -30]
    assert adjusted_rand_score(truth, mx.cluster(frame, k=2).labels) > 0.7


def test_verdict_names_an_equally_good_partition_and_the_option_gives_it():
    corners = np.column_stack([np.arange(400) % 2, np.arange(400) // 200])
    frame = make_frame(3 * corners + np.random.default_rng(0).normal(size=(400, 2)))
    best, second = mx.cluster(frame, k=2), mx.cluster(frame, k=2, partition=2)
    assert any("--partition 2 gives it" in sentence for sentence in best.verdict)
    indices = [[adjusted_rand_score(side, result.labels) for side in corners.T] for result in (best, second)]
    assert sorted(np.argmax(indices, axis=1)) == [0, 1]
    assert np.max(indices, axis=1).min() > 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [({"partition": 0}, "must be from 1 to"), ({"partition": 2, "method": "gaussian"}, "does not apply")],
)
def test_invalid_partition_is_refused(options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.cluster(draw_close_pair(40, 0)[0], **options)


def test_many_clusters_in_a_wide_table_are_counted():
    rng = np.random.default_rng(0)
    truth = np.arange(420) % 14
    frame = make_frame(4 * rng.normal(size=(14, 20))[truth] + rng.normal(size=(420, 20)))
    assert adjusted_rand_score(truth, mx.cluster(frame, assess=False).labels) == 1


def test_large_table_is_searched_on_a_sample_and_labelled_whole():
    frame, truth = draw_clusters("wide", 4000)
    analysis = mx.cluster(frame, k=3)
    assert adjusted_rand_score(truth, analysis.labels) > 0.9
    assert analysis.result.json_fields["searched_rows"] < 4000


@pytest.mark.parametrize(("kind", "basis"), [("gamma", "score"), ("heavy tails", "robust")])
def test_result_from_a_sample_is_finished_on_all_rows(kind, basis):
    frame, truth = draw_clusters(kind, 12_000)
    analysis = mx.cluster(frame)
    assert analysis.to_dict()["basis"] == basis
    assert analysis.n_clusters == 3
    assert abs(analysis.misclassification - misclassification(truth, analysis.labels)) < 0.03
    np.testing.assert_array_equal(analysis.predict(frame), analysis.labels)


def test_named_method_keeps_the_choice_by_bic():
    frame, _ = draw_clusters("heavy tails")
    assert mx.cluster(frame, method="gaussian", assess=False).n_clusters > 3


def test_counts_that_exceed_the_comparable_range_fall_back_to_likelihood():
    frame = make_frame(np.random.default_rng(0).normal(size=(20, 2)))
    result = mx.cluster(frame, k=[1, 7], assess=False).result
    assert result.json_fields["basis"] == "likelihood"
    assert len(result.names) in (1, 7)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_missing_values_neither_hide_nor_create_clusters(seed):
    rng = np.random.default_rng(seed)
    truth = np.arange(200) % 3
    frame = make_frame(CENTERS[truth] + rng.normal(size=(200, 4)))
    is_missing = rng.random(frame.shape) < 0.3
    is_missing[is_missing.all(1), 0] = False
    default, gaussian = (
        adjusted_rand_score(truth, mx.cluster(frame.mask(is_missing), method=method, assess=False).labels)
        for method in ("auto", "gaussian")
    )
    assert default > gaussian - 0.05


def test_separate_cluster_too_rare_for_the_sample_is_kept():
    rng = np.random.default_rng(0)
    values = CENTERS[np.arange(30_000) % 3] + rng.normal(size=(30_000, 4))
    values[:20] = rng.normal(size=(20, 4)) + np.array([-9, -9, 9, 9])
    labels = np.asarray(mx.cluster(make_frame(values), assess=False).labels)
    assert np.flatnonzero(labels == labels[0]).tolist() == list(range(20))


def test_output_for_rings_counts_clusters_and_distinct_partitions():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 600), 1 + 2 * (np.arange(600) % 2)
    values = np.c_[radii * np.cos(angles), radii * np.sin(angles)] + rng.normal(0, 0.1, (600, 2))
    analysis = mx.cluster(make_frame(values))
    fields = analysis.to_dict()
    assert fields["n_components"] == len(fields["sizes"]) == 2 < sum(fields["components_per_cluster"])
    assert "with 1 plausible partition," in " ".join(analysis.result.methods)
    assert "resampled" not in str(analysis)
    assert "at gaps in the density" in " ".join(analysis.verdict)
    assert f"with {sum(fields['components_per_cluster'])} components" in " ".join(analysis.verdict)
    low, high = analysis.plot("profiles").get_xlim()
    assert high - low >= 1


def test_arbitrary_merging_of_density_groups_counts_as_error():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 800)
    centers = np.c_[np.arange(800) % 2, np.arange(800) // 400]
    values = rng.normal(3 * centers + np.c_[np.cos(angles), np.sin(angles)], 0.05)
    analysis = mx.cluster(values, k=2)
    assert analysis.to_dict()["basis"] == "density"
    assert analysis.misclassification > 0.05


@pytest.mark.parametrize("row_count", [15, 18, 20])
@pytest.mark.parametrize("seed", range(3))
def test_few_rows_in_many_columns_show_far_groups_but_not_noise(row_count, seed):
    rng = np.random.default_rng(seed)
    truth, noise = np.arange(row_count) % 3, rng.normal(size=(row_count, 40))
    labels = mx.cluster(make_frame(3 * rng.normal(size=(3, 40))[truth] + noise), assess=False).labels
    assert adjusted_rand_score(truth, labels) == 1
    assert mx.cluster(make_frame(noise), assess=False).n_clusters == 1


def test_small_distant_cluster_has_gap_and_no_errors():
    values = np.random.default_rng(0).normal(size=(6000, 16))
    values[:3000] += 4
    values[:15, ::2] -= 8
    analysis = mx.cluster(values, k=3)
    assert np.bincount(analysis.labels)[-1] == 15
    assert analysis.n_groups == 3
    assert analysis.misclassification < 0.001


def test_stated_rand_index_of_second_partition_refers_to_result():
    rng = np.random.default_rng(0)
    is_small = rng.permutation(np.arange(1000) >= 950)
    values = np.outer(is_small, [4, 3]) + rng.normal(size=(1000, 2))
    best, second = mx.cluster(values, k=4), mx.cluster(values, k=4, partition=2, assess=False)
    (stated,) = re.findall(r"adjusted Rand index (\S+)\)", " ".join(best.verdict))
    assert float(stated) == pytest.approx(adjusted_rand_score(best.labels, second.labels), abs=0.05)
