"""The default method on synthetic tables for which a Gaussian search by BIC gives too many or too few clusters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mixtura as mx


def cluster_table(name):
    path = Path(__file__).with_name("tables") / f"{name}.csv"
    truth = pd.read_csv(path).get("truth")
    return mx.cluster(path, ignore=[] if truth is None else ["truth"]), truth


@pytest.mark.parametrize(
    ("name", "cluster_count"), [("spending", 1), ("heaped_scale_means", 1), ("two_segments", 2)]
)
def test_skewed_and_heaped_columns_add_no_clusters(name, cluster_count):
    analysis, _ = cluster_table(name)
    assert analysis.n_clusters == analysis.n_groups == cluster_count
    assert not any("far from all others" in sentence for sentence in analysis.verdict)


@pytest.mark.parametrize(
    ("name", "cluster_count", "min_index"), [("heavy_tails", 3, 0.83), ("grid_of_25", 25, 0.99)]
)
def test_classes_are_recovered(name, cluster_count, min_index):
    analysis, truth = cluster_table(name)
    assert analysis.n_clusters == cluster_count
    assert adjusted_rand_score(truth, analysis.labels) > min_index


def test_scattered_rows_become_noise():
    analysis, truth = cluster_table("outliers")
    assert analysis.n_clusters == 3
    assert 25 <= np.count_nonzero(analysis.labels == -1) <= 35
    assert adjusted_rand_score(truth, analysis.labels) > 0.95


def test_verdict_names_far_rows():
    analysis, _ = cluster_table("four_far_rows")
    assert "Rows 1002, 1003, 1004, 1005 lie far from all others: check for errors." in analysis.verdict
