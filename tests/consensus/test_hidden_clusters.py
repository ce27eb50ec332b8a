"""Clusters that the candidate partitions alone would miss."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import mixtura as mx
from mixtura.consensus.candidates import Partition, Source
from mixtura.consensus.density import Composition, classify_components
from mixtura.consensus.scores import MIN_CLUSTERED_SCORE, Scores
from mixtura.consensus.structure import explains_more_items, find_clustered_columns
from mixtura.consensus.views import find_bimodal_columns


def test_clusters_in_two_of_many_columns_are_recovered():
    truth = np.arange(300) % 3
    values = np.random.default_rng(0).normal(size=(300, 60))
    values[:, [7, 40]] += np.array([[0, 0], [6, 0], [3, 5.2]])[truth]
    analysis = mx.cluster(pd.DataFrame(values).add_prefix("x"), assess=False)
    assert adjusted_rand_score(truth, analysis.labels) > 0.95
    assert "(x7, x40)" in " ".join(analysis.result.methods)


def test_bimodal_column_with_missing_values_is_recovered():
    truth = np.arange(400) % 2
    values = np.random.default_rng(0).normal(size=(400, 40))
    values[:, 30] += 7 * truth
    values[:40, 30] = np.nan
    analysis = mx.cluster(values)
    assert adjusted_rand_score(truth[40:], analysis.labels[40:]) > 0.95
    assert 0.02 < analysis.misclassification < 0.06  # the 40 rows can only be guessed


def test_best_of_many_uniform_columns_is_not_clustered():
    rng = np.random.default_rng(2)
    assert not any(find_clustered_columns(rng.random((300, 30)), rng) for _ in range(10))


def test_bimodal_columns_exclude_constant_normal_and_skewed_ones():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=500)
    columns = [np.ones(500), normal, np.exp(normal), normal + 7 * (np.arange(500) < 100)]
    assert find_bimodal_columns(np.column_stack(columns)).tolist() == [3]


@pytest.mark.parametrize("k", [None, 3])
def test_classes_that_only_items_show_are_recovered(k):
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 3
    answers = np.where(rng.random((300, 4)) < 0.85, truth[:, None], rng.integers(3, size=(300, 4)))
    frame = pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x")
    frame["x0"] += 6 * (truth == 0)
    frame = frame.join(pd.DataFrame(np.array(list("abc"))[answers]).add_prefix("q"))
    assert adjusted_rand_score(truth, mx.cluster(frame, k=k, assess=False).labels) > 0.9


def test_one_item_alone_does_not_overrule_the_measurements():
    labels, baseline = np.arange(200) % 2, np.arange(200) // 100
    assert not explains_more_items(np.c_[labels, baseline].astype(float), labels, baseline)
    assert explains_more_items(np.c_[labels, labels].astype(float), labels, baseline)


def test_curved_clusters_survive_a_missing_value():
    values, truth = make_moons(300, noise=0.06, random_state=0)
    values[7, 0] = np.nan
    assert adjusted_rand_score(truth, mx.cluster(values, assess=False).labels) > 0.95


def test_cluster_that_lacks_a_column_is_not_absorbed_by_density_groups():
    moons = make_moons(200, noise=0.05, random_state=0)[0]
    incomplete = np.c_[np.random.default_rng(0).normal(6, 0.2, 70), np.full(70, np.nan)]
    labels = mx.cluster(np.vstack([moons, incomplete]), assess=False).labels
    assert not set(labels[:200]) & set(labels[200:])


def test_row_of_touching_clusters_in_one_column_is_not_merged():
    truth = np.arange(200) % 5
    for seed in range(3):
        values = 5 * truth + np.random.default_rng(seed).normal(size=200)
        assert adjusted_rand_score(truth, mx.cluster(values[:, None], assess=False).labels) > 0.9


@pytest.mark.parametrize(
    ("is_uniform", "gap", "expected"),
    [
        (False, 0, Composition.TOUCHING_CLUSTERS),
        (True, 9, Composition.SLICES),
        (True, 0, Composition.UNKNOWN),
    ],
)
def test_touching_components_differ_from_slices_of_a_uniform_band(is_uniform, gap, expected):
    rng = np.random.default_rng(0)
    centers = 4.0 * np.arange(12) + gap * (np.arange(12) >= 6)
    offsets = rng.uniform(-2, 2, 1200) if is_uniform else rng.normal(size=1200)
    points = np.c_[centers[np.arange(1200) % 12] + offsets, rng.normal(size=1200)]
    densities = np.exp(-((points[:, :1] - centers) ** 2) / 2)
    groups = (points[:, 0] > centers.mean()).astype(np.int64)
    assert classify_components(points, groups, densities / densities.sum(1, keepdims=True)) is expected


def test_count_penalty_does_not_hide_many_clusters_when_no_score_is_high():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 1))
    fine = np.arange(2000) % 60
    partitions = [Partition(Source.WARD, "", rng.permutation(fine % 2)) for _ in range(4)]
    partitions += [Partition(Source.MIXTURE, "", fine), Partition(Source.WARD, "", fine)]
    points[:, 0] += 3.5 * fine
    scores = Scores.from_partitions(partitions, points, [{1: 100.0, 2: 99.0, 60: 20.0, 61: 0.0}])
    (best, *_) = scores.rank([2, 60])
    assert partitions[best].n_clusters == 60
    assert scores.total[best] > MIN_CLUSTERED_SCORE


def test_search_by_bic_does_not_depend_on_units():
    truth = np.arange(90) % 3
    values = 12 * np.eye(3)[truth] + np.random.default_rng(0).normal(size=(90, 3))
    original, converted = (mx.cluster(values * scale, assess=False) for scale in (1, [1, 1, 1000]))
    assert original.result.json_fields["basis"] == "likelihood"
    assert original.result.model_name == converted.result.model_name
