import numpy as np
import pytest

import mixtura as mx
from mixtura import Mixture
from mixtura.assessment.groups import compute_min_gap_evidence, compute_ridgeline, find_groups
from mixtura.metrics.gaps import compute_gap_evidence
from mixtura.mixture.fitting import fit_gaussian

R = np.random.default_rng


def groups_of(X, n_components):
    fit = fit_gaussian(X, n_components=n_components, model="VVV", random_state=0)
    groups = find_groups(
        Mixture.from_parameters(fit.model.to_gaussian()[0]), X, X[:, :0], fit.labels, fit.summary.sizes
    )
    return groups[fit.labels]


@pytest.mark.parametrize("p", [1, 2, 5, 10])
def test_one_skewed_or_heavy_tailed_population_is_one_group(p):
    assert groups_of(R(p).lognormal(size=(800, p)), 5).max() == 0
    assert groups_of(R(p).normal(size=(800, p)) / np.sqrt(R(0).chisquare(3, (800, 1))), 3).max() == 0


@pytest.mark.parametrize("p", [1, 2, 5, 10])
def test_separate_skewed_clusters_stay_apart(p):
    truth = np.arange(800) % 2
    X = R(p).lognormal(sigma=0.6, size=(800, p)) + 8 / np.sqrt(p) * truth[:, None]
    assert mx.metrics.misclassification(truth, groups_of(X, 6)) < 0.01


def test_a_thin_background_does_not_bridge_two_groups():
    truth = np.arange(400) % 2
    X = np.r_[R(0).normal(size=(400, 2)) + 8 * truth[:, None], R(1).uniform(-8, 16, (60, 2))]
    assert mx.metrics.misclassification(truth, groups_of(X, 3)[:400]) < 0.03


def test_the_ridgeline_joins_the_means_where_the_gradients_oppose():
    mixture = mx.simulate(2, 3, max_overlap=0.1, random_state=0)
    points = compute_ridgeline(mixture, 0, 1)
    assert points[[0, -1]] == pytest.approx(mixture.means, abs=1e-3)
    first, second = (
        np.linalg.solve(c, (points - m).T) for m, c in zip(mixture.means, mixture.covariances, strict=True)
    )
    cosines = (first * second).sum(0) / np.linalg.norm(first, axis=0) / np.linalg.norm(second, axis=0)
    assert cosines == pytest.approx(-1, abs=1e-6)


@pytest.mark.parametrize(("size", "p", "distance"), [(4, 2, 30), (6, 1, 14), (10, 15, 12)])
def test_wide_gap_between_few_rows_is_significant(size, p, distance):
    sides = np.arange(2 * size) < size
    X = R(0).normal(size=(2 * size, p)) + distance * np.outer(sides, np.eye(p)[0])
    assert compute_gap_evidence(X, sides) > compute_min_gap_evidence(2)


@pytest.mark.parametrize("distribution", ["normal", "uniform", "lognormal", "standard_cauchy"])
def test_widest_interval_in_few_rows_is_seldom_significant(distribution):
    samples = np.sort(getattr(R(0), distribution)(size=(200, 12)))
    cuts = 3 + np.diff(samples)[:, 2:-2].argmax(1)
    evidence = [
        compute_gap_evidence(x[:, None], np.arange(12) < cut) for x, cut in zip(samples, cuts, strict=True)
    ]
    assert np.mean(np.greater(evidence, compute_min_gap_evidence(2))) < 0.05


def test_a_cut_is_no_gap_even_with_many_columns():
    X = R(0).normal(size=(100, 60))
    assert compute_gap_evidence(X, X[:, 0] > 0) < 2.5
    assert compute_gap_evidence(X, np.arange(100) < 50) < 2.5
    assert compute_gap_evidence(X + (np.arange(100) < 50)[:, None] * 2, np.arange(100) < 50) > 5
