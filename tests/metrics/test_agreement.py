import itertools
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn import metrics as peer

from mixtura import InputError, metrics

two_partitions = st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 4)), min_size=2, max_size=30).map(
    lambda items: np.array(items).T
)


@given(two_partitions)
def test_pair_indices_match_brute_force(partitions):
    a, b = partitions
    pairs = list(itertools.combinations(range(len(a)), 2))
    first, second = ({(i, j) for i, j in pairs if labels[i] == labels[j]} for labels in (a, b))
    assert metrics.rand(a, b) == pytest.approx(1 - len(first ^ second) / len(pairs))
    assert metrics.mirkin(a, b) == 2 * len(first ^ second)
    if first and second:
        both = len(first & second)
        assert metrics.jaccard(a, b) == pytest.approx(both / len(first | second))
        assert metrics.fowlkes_mallows(a, b) == pytest.approx(both / math.sqrt(len(first) * len(second)))


@given(two_partitions)
def test_indices_match_sklearn(partitions):
    a, b = partitions
    information = peer.mutual_info_score
    assert metrics.adjusted_rand(a, b) == pytest.approx(peer.adjusted_rand_score(a, b))
    assert metrics.normalized_mutual_information(a, b) == pytest.approx(
        peer.normalized_mutual_info_score(a, b)
    )
    assert metrics.variation_of_information(a, b) == pytest.approx(
        information(a, a) + information(b, b) - 2 * information(a, b)
    )
    assert (metrics.contingency(a, b).to_array() == peer.cluster.contingency_matrix(a, b)).all()


@given(two_partitions)
def test_agreement_contains_each_index_and_is_symmetric(partitions):
    a, b = partitions
    for name, value in metrics.agreement(a, b).indices().items():
        assert getattr(metrics, name)(b, a) == pytest.approx(value)


@given(two_partitions)
def test_matching_is_the_best_of_all_permutations(partitions):
    truth, labels = partitions
    fewest = min(np.mean(np.array(names)[labels] != truth) for names in itertools.permutations(range(-1, 4)))
    renamed = metrics.relabel(truth, labels)
    assert metrics.misclassification(truth, labels) == pytest.approx(fewest)
    assert np.mean(renamed != truth) == pytest.approx(fewest)
    assert metrics.mirkin(renamed, labels) == 0


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_matching_handles_large_sparse_table(noise):
    rng = np.random.default_rng(0)
    truth = rng.integers(1100, size=6000)
    labels = np.where(rng.random(6000) < noise, rng.integers(1300, size=6000), truth * 7 % 1100)
    counts = peer.cluster.contingency_matrix(truth, labels)
    wrong = 1 - counts[linear_sum_assignment(counts, maximize=True)].sum() / 6000
    assert metrics.misclassification(truth, labels) == pytest.approx(wrong)
    assert np.mean(metrics.relabel(truth, labels) != truth) == pytest.approx(wrong)


@pytest.mark.parametrize("labels", [[5], [0] * 9, np.arange(200_000)], ids=["one item", "one", "singletons"])
def test_trivial_partitions_agree_with_themselves(labels):
    distances = {"misclassification", "mirkin", "variation_of_information"}
    for name, value in metrics.agreement(labels, labels[::-1]).indices().items():
        assert value == (0 if name in distances else 1), name


def test_single_cluster_has_zero_agreement_with_singletons():
    actual = metrics.agreement([0, 0, 0, 0], [0, 1, 2, 3])
    assert (actual.adjusted_rand, actual.fowlkes_mallows, actual.normalized_mutual_information) == (0, 0, 0)


def test_large_counts_do_not_overflow():
    i = np.arange(400_000)
    assert metrics.adjusted_rand(i % 2, i % 4) == pytest.approx(0.49999812498828117, abs=2e-16)


@pytest.mark.parametrize(
    "labels",
    [
        [1, "1", 1, None],
        [1, 1.5, 1, 2**70],
        [0, 10**12, 0, -5],
        [(0, 1), (1, 0), (0, 1), ()],
        np.array([-128, 127, -128, 0], dtype="i1"),
        np.array([2**64 - 1, 2**64 - 2, 2**64 - 1, 2**64 - 3], dtype="u8"),
        np.array([[0.5], [0.25], [0.5], [np.inf]]),
        np.array(["b", "a", "b", ""]),
        pd.Series(["x", "y", "x", "z"], index=[3, 2, 1, 0], dtype=pd.CategoricalDtype(list("wxyz"))),
        pl.Series(["x", "y", "x", "z"]),
    ],
)
def test_labels_may_be_any_hashable_values(labels):
    assert metrics.contingency(labels, [0, 1, 0, 2]).shape == (3, 3)
    assert metrics.adjusted_rand(labels, [0, 1, 0, 2]) == 1


@pytest.mark.parametrize("recode", [lambda labels: 3 * labels - 7, lambda labels: labels / 7])
def test_many_labels_are_invariant_to_coding(recode):
    a, b = np.arange(5000) % 900, np.arange(5000) % 600
    assert metrics.adjusted_rand(recode(a), recode(b)) == pytest.approx(peer.adjusted_rand_score(a, b))


def test_extra_clusters_get_new_names():
    assert metrics.relabel([4, 4, 4, 7, 7], [2, 2, 1, 0, 0]).tolist() == [4, 4, 8, 7, 7]
    assert metrics.relabel(list("aaabb"), [2, 2, 1, 0, 0]).tolist() == ["a", "a", "unmatched 1", "b", "b"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "one has 2 labels and the other 3"),
        (np.array([0, np.nan, 1]), "missing value in row 1"),
        (pd.Series(["a", "b", None], dtype="string"), "missing value in row 2"),
        (pd.Series(["a", None, "b"]), "missing value in row 1"),
        (np.zeros((3, 2)), r"shape \(3, 2\)"),
        ([], r"shape \(0,\)"),
        ([[0], [1], [2]], "hashable"),
        ("abc", "sequence of labels"),
    ],
)
def test_invalid_labels_raise_input_error(labels, message):
    with pytest.raises(InputError, match=message):
        metrics.adjusted_rand(labels, [0, 1, 2])


def test_repr_html_escapes_labels():
    actual = metrics.agreement(["<b>", "c"], [0, 1])
    assert "&lt;b&gt;" in actual._repr_html_()
    assert "<b>" in repr(actual.table)


def test_indices_import_no_heavy_library():
    code = "import sys, mixtura; mixtura.metrics.agreement([0, 1], [1, 0]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "pandas", "scipy", "sklearn"} & set(loaded.split())
