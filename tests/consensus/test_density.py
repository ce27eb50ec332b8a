import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from mixtura.consensus.density import add_jitter, is_continuous, merge_groups, score_valley, split_by_density
from mixtura.consensus.level_sets import NeighborGraph, split_at_gaps
from mixtura.mixture.fitting import fit_gaussian


def make_arc(rng, row_count, radius, angle=2 * np.pi, noise=0.05):
    angles = rng.uniform(0, angle, row_count)
    return radius * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, noise, (row_count, 2))


def make_spiral(rng, phase):
    radii = 9 * np.sqrt(rng.uniform(0.05, 1, 400))
    directions = np.column_stack([np.cos(radii + phase), np.sin(radii + phase)])
    return radii[:, None] * directions + rng.normal(0, 0.1, (400, 2))


def make_blobs(rng, centers, row_count=150):
    return [rng.normal(center, 1, (row_count, len(center))) for center in centers]


def stack_groups(groups):
    return np.vstack(groups), np.repeat(np.arange(len(groups)), [len(group) for group in groups])


def split_rows(values, n_clusters=None):
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    model = "VVV" if values.shape[1] > 1 else "auto"
    components = fit_gaussian(values, model=model, brief=True).labels
    return split_by_density(values, components, n_clusters, np.random.default_rng(0))


SHAPES = {
    "moons": lambda rng: [make_arc(rng, 200, 1, np.pi), [1, 0.5] - make_arc(rng, 200, 1, np.pi)],
    "rings": lambda rng: [make_arc(rng, 300, radius) for radius in (1, 2)],
    "spirals": lambda rng: [make_spiral(rng, phase) for phase in (0, np.pi)],
    "touching_blobs": lambda rng: make_blobs(rng, [(5 * i, 5 * j) for i in range(3) for j in range(3)]),
    "one_column": lambda rng: make_blobs(rng, [(0,), (8,)]),
    "rounded": lambda rng: [np.round(4 * blob) for blob in make_blobs(rng, [(0, 0), (8, 8)])],
}

POPULATIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "student_t": lambda rng, shape: rng.standard_t(3, shape),
    "ring": lambda rng, shape: make_arc(rng, shape[0], 1, noise=0.08),
    "integer": lambda rng, shape: np.round(rng.normal(0, 6, shape)),
    "likert": lambda rng, shape: np.clip(np.round(rng.normal(3, 1, shape)), 1, 5),
    "binary": lambda rng, shape: np.column_stack([rng.normal(size=shape), rng.integers(2, size=shape[0])]),
    "zero_inflated": lambda rng, shape: rng.gamma(9, size=shape) * (rng.uniform(size=shape) > 0.3),
    "duplicates": lambda rng, shape: np.repeat(rng.normal(size=shape)[::4], 4, axis=0),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("is_count_given", [False, True])
def test_separated_shapes_are_recovered(name, is_count_given):
    groups = SHAPES[name](np.random.default_rng(1))
    values, expected = stack_groups(groups)
    labels = split_rows(values, len(groups) if is_count_given else None)
    assert labels.max() + 1 == len(groups)
    assert adjusted_rand_score(expected, labels) > 0.93


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("shape", [(40, 2), (300, 1), (400, 2), (200, 8)])
def test_one_population_returns_none(name, shape):
    assert split_rows(POPULATIONS[name](np.random.default_rng(2), shape)) is None


def test_outliers_are_assigned_to_the_groups():
    rng = np.random.default_rng(3)
    values, expected = stack_groups(SHAPES["rings"](rng))
    labels = split_rows(np.vstack([values, rng.uniform(-3, 3, (40, 2))]))
    assert set(labels) == {0, 1}
    assert adjusted_rand_score(expected, labels[: len(expected)]) > 0.98


def test_n_clusters_merges_the_nearest_groups_or_returns_none():
    values, blobs = stack_groups(make_blobs(np.random.default_rng(4), [(0, 0), (9, 9), (40, 40), (49, 31)]))
    assert adjusted_rand_score(blobs // 2, split_rows(values, 2)) == 1
    assert split_rows(values, 7) is None


def test_rows_outside_the_subsample_are_labelled_reproducibly():
    values, expected = stack_groups(make_blobs(np.random.default_rng(5), [(0,) * 15, (4,) * 15], 1500))
    values, expected = values[500:], expected[500:]
    first, second = (split_by_density(values, 0 * expected, None, np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_array_equal(first, 1 - expected)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("values", [np.zeros((50, 2)), np.eye(3), np.ones((1, 1))])
def test_degenerate_input_returns_none(values):
    assert split_by_density(values, np.zeros(len(values), np.int64), None, np.random.default_rng(0)) is None


def test_gaps_separate_rings_without_components():
    values, expected = stack_groups(SHAPES["rings"](np.random.default_rng(6)))
    assert adjusted_rand_score(expected, split_at_gaps(NeighborGraph(values), 3.2)) == 1


def test_valley_score_of_an_empty_gap_matches_the_closed_form():
    rows = np.linspace(0, 1, 50)[:, None]
    assert score_valley(rows, rows + 20) == pytest.approx(np.sqrt(2) * (np.sqrt(50.375) - np.sqrt(0.375)))


def test_hollow_center_of_nested_components_is_not_a_valley():
    inner = np.concatenate([np.linspace(-2, -1, 600), np.linspace(1, 2, 400)])
    outer = np.concatenate([np.linspace(-3, -2, 80), np.linspace(2, 3, 120)])
    assert score_valley(inner[:, None], outer[:, None]) == 0


def test_point_mass_makes_a_column_discrete():
    column = np.random.default_rng(7).gamma(9, size=1000)
    assert is_continuous(column.round(1))
    column[:30] = 0
    assert not is_continuous(column)


def test_jitter_fills_the_rounding_intervals_and_preserves_a_gap():
    jittered = add_jitter(np.repeat([0.0, 1, 2, 20, 21], 500), np.random.default_rng(8))
    steps = np.sort(np.diff(np.sort(jittered)))
    assert steps[-1] >= 16
    assert steps[-2] < 0.05


def test_merge_absorbs_a_small_group_before_joining_large_ones():
    groups = np.repeat([0, 1, 2], [100, 100, 10])
    points = np.array([[0.0], [1.0], [3.0]])[groups]
    np.testing.assert_array_equal(merge_groups(points, groups, 2), np.minimum(groups, 1))
