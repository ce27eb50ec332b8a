from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

import mixtura as mx
from mixtura.assessment.methods import assess_mixture
from mixtura.mixture.fitting import MixtureFit
from mixtura.mixture.summary import Alternatives
from mixtura.runtime.sources import as_rows

LABELS = np.repeat([0, 1, 2], [150, 100, 50])
X = np.random.default_rng(0).standard_normal((300, 2)) + np.array([[0, 0], [15, 0], [0, 15]])[LABELS]


def make_fit(values, n_components, component_to_cluster=None):
    estimator = mx.GaussianMixture(n_components, "EII", random_state=0).fit(values)
    model = estimator.density_
    if component_to_cluster is not None:
        model = replace(model, component_to_cluster=np.array(component_to_cluster))
    return MixtureFit(model, model.predict(values), estimator.summary_)


def assess_with(fit, values, partitions, indices=None, **options):
    indices = np.arange(len(values)) if indices is None else indices
    alternatives = Alternatives(indices, np.array(partitions)[:, indices], np.arange(fit.model.n_clusters))
    return assess_mixture(fit, values, alternatives=alternatives, random_state=0, **options)


def move_rows(count):
    """`LABELS` under other numbers, with `count` rows of cluster 0 in cluster 1."""
    return np.array([2, 0, 1])[np.where(np.arange(300) < count, 1, LABELS)]


def test_error_is_mean_disagreement_with_aligned_alternatives():
    result = assess_with(make_fit(X, 3), X, [move_rows(0), move_rows(30)])
    assert result.misclassification == pytest.approx(0.05)
    assert result.interval == pytest.approx((0, 0.1))
    assert result.confusion[0, 1] == pytest.approx(0.05)
    assert result.stability == pytest.approx([(1 + 120 / 150) / 2, (1 + 100 / 130) / 2, 1])
    assert result.overlap.matrix[1, 0] == pytest.approx(15 / 115)
    assert result.neighbours.tolist() == [1, 0, -1]
    assert result.groups.tolist() == [0, 1, 2]
    assert "across other plausible partitions" in result.verdict()[-1]
    assert result.verdict()[0] == "The 300 rows fall into 3 groups."


def test_disagreement_identifies_rows_that_alternatives_move():
    result = assess_with(make_fit(X, 3), X, [move_rows(0), move_rows(30)])
    assert result.compared_rows.tolist() == list(range(300))
    assert result.disagreement.tolist() == [0.5] * 30 + [0] * 270
    assert result.verdict()[2].startswith("The model's own probabilities account for none.")


@pytest.mark.parametrize("n_moved", [0, 60])
def test_alternative_that_misses_distant_cluster_is_dropped(n_moved):
    """Cluster 2 is joined with a part of cluster 0: all of it if `n_moved` is 0, with cluster 1 bisected instead."""
    partition = LABELS.copy()
    if n_moved:
        partition[:n_moved] = 2
    else:
        partition[200:] = np.repeat([2, 0], 50)
    result = assess_with(make_fit(X, 3), X, [LABELS, partition])
    assert result.misclassification == 0
    assert result.stability.tolist() == [1, 1, 1]


def test_unanimous_alternatives_leave_the_model_uncertainty():
    values = np.random.default_rng(0).standard_normal((2000, 2)) + [3, 0] * (np.arange(2000) % 2)[:, None]
    fit = make_fit(values, 2)
    result = assess_with(fit, values, [1 - fit.labels])
    assert result.misclassification == pytest.approx(norm.cdf(-1.5), abs=0.01)


def test_alternatives_on_a_subsample_stand_for_the_table():
    result = assess_with(make_fit(X, 3), X, [move_rows(30)], np.arange(300)[::-2])
    assert result.sizes.tolist() == [150, 100, 50]
    assert result.assessed_rows == 150
    assert result.interval[0] < result.misclassification == pytest.approx(0.1)


def test_weights_count_rows_of_alternatives():
    weights = np.where(np.arange(300) < 30, 3, 1)
    result = assess_with(make_fit(X, 3), as_rows(X, weights), [move_rows(30)], np.arange(300))
    assert result.misclassification == pytest.approx(90 / 360)
    assert result.assessed_rows is None


@pytest.mark.parametrize("has_alternatives", [False, True])
def test_components_of_one_cluster_are_not_confused(has_alternatives):
    means = make_fit(X, 6).model.means
    fit = make_fit(X, 6, (means > 7) @ [1, 2])
    result = assess_with(fit, X, [LABELS]) if has_alternatives else assess_mixture(fit, X, random_state=0)
    assert result.sizes.tolist() == [150, 100, 50]
    assert result.confusion == pytest.approx(np.diag([150, 100, 50]) / 300, abs=0.002)
    assert result.overlap.matrix.shape == (3, 3)
    assert result.groups.tolist() == [0, 1, 2]
    assert result.stability.min() > 0.97


def test_intervals_are_available_beside_alternatives():
    result = assess_with(make_fit(X, 3), X, [LABELS], intervals=True, n_bootstrap=39)
    assert result.intervals.weights[0, 0] < 0.5 < result.intervals.weights[0, 1]


def test_invalid_alternatives_and_options_are_named():
    with pytest.raises(mx.InputError, match=r"shape \(m, 3\)"):
        Alternatives(np.arange(3), np.zeros((2, 4), int), np.arange(1))
    with pytest.raises(mx.InputError, match="from 0 to 2"):
        assess_with(make_fit(X, 3), X, [LABELS + 1])
    with pytest.raises(mx.InputError, match="one component for each cluster"):
        assess_mixture(make_fit(X, 3, [0, 1, 1]), X, test=True)
