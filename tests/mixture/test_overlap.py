import pickle

import mpmath as mp
import numpy as np
import pytest
from scipy.stats import multivariate_normal, ortho_group

from mixtura import Mixture, simulate
from mixtura.difficulty.overlap import Overlap
from mixtura.runtime.threads import limit_threads


def pair_with_standard_normal(mean, variances, weight=0.5):
    """N(0, I) with `weight`, and a second component with a diagonal covariance."""
    variances = np.broadcast_to(variances, len(mean))
    return Mixture([weight, 1 - weight], [np.zeros(len(mean)), mean], [np.eye(len(mean)), np.diag(variances)])


def transform_mixture(mixture, matrix, shift=0.0):
    return Mixture(mixture.weights, mixture.means @ matrix.T + shift, matrix @ mixture.covariances @ matrix.T)


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, np.array(expected, dtype=float), rtol=tolerance, atol=0)


def find_roots(a, b, c):
    if a == 0:
        return [-c / b] if b else []
    if b * b <= 4 * a * c:
        return []
    larger = -(b + (1 if b > 0 else -1) * mp.sqrt(b * b - 4 * a * c)) / 2
    return sorted([larger / a, c / larger])


def compute_positive_probability(a, b, c):
    """P(az² + bz + c > 0), from the normal distribution function."""
    ends = [min(max(root, -100), 100) for root in find_roots(a, b, c)]
    if len(ends) < 2:
        return mp.ncdf(c / abs(b)) if ends else int((a or c) > 0)
    if a > 0:
        return mp.ncdf(ends[0]) + mp.ncdf(-ends[1])
    return mp.ncdf(ends[1]) - mp.ncdf(ends[0]) if ends[0] < 0 else mp.ncdf(-ends[0]) - mp.ncdf(-ends[1])


def compute_joint_axes(mixture, i, j):
    """The standard deviations and the mean of i, on axes in which j is standard and i is diagonal."""
    first_factor, second_factor = (
        mp.cholesky(mp.matrix(mixture.covariances[k].tolist()), tol=0) for k in (i, j)
    )
    start, end = (mp.matrix(mixture.means[k].tolist()) for k in (i, j))
    left, values, _ = mp.svd_r(second_factor**-1 * first_factor)
    return values, left.T * second_factor**-1 * (start - end)


@mp.workdps(40)
def compute_reference(mixture, i, j):
    """matrix[i, j] for p ≤ 2 in 40 digits: one axis in closed form, and the other by quadrature."""
    values, shifts = compute_joint_axes(mixture, i, j)
    c = mp.log(mp.mpf(mixture.weights[j]) / mixture.weights[i])
    c += sum(mp.log(s) - d * d / 2 for s, d in zip(values, shifts, strict=True))
    axes = sorted((((1 - s * s) / 2, -s * d) for s, d in zip(values, shifts, strict=True)), key=mp.norm)
    if len(axes) == 1:
        return compute_positive_probability(*axes[0], c)
    (outer_a, outer_b), (a, b) = axes

    def density(z):
        return mp.npdf(z) * compute_positive_probability(a, b, c + outer_a * z * z + outer_b * z)

    grid = [(z, density(mp.mpf(z))) for z in range(-36, 37, 3)]
    peak = max(value for _, value in grid)
    cuts = [z + side for z, value in grid if value > peak * 1e-13 for side in (-3, 0, 3)]
    kinks = [z for z in find_roots(outer_a, outer_b, c - b * b / (4 * a)) if abs(z) < 36] if a else []
    return peak * mp.quad(lambda z: density(z) / peak, sorted({*cuts, *kinks}), maxdegree=4)


def assert_matches_reference(mixture):
    matrix = mixture.overlap().matrix
    assert_close(
        [matrix[0, 1], matrix[1, 0]], [compute_reference(mixture, 0, 1), compute_reference(mixture, 1, 0)]
    )


@pytest.mark.parametrize(
    ("mean", "variances", "expected", "tolerance"),
    [
        ((2, 1), (1, 4), 0.2564638111, 1e-9),
        ((2, 0), (1, 4), 0.2731304262, 1e-9),
        *(((2, 0), 1 + e, 0.3173105079, 1e-9) for e in (0, 1e-14, 1e-13, 1e-12, 1e-11, 1e-10)),
        ((0, 0), 4, 0.5275296063, 1e-9),
        ((11.4614577365, 0), 1, 1e-8, 1e-9),
        ((14, 0), 2, 6.373080e-9, 1e-7),
    ],
)
def test_overlap_matches_known_values(mean, variances, expected, tolerance):
    assert_close(pair_with_standard_normal(mean, variances).overlap().maximum, expected, tolerance)


def test_overlap_matches_mixsim():
    mixture = Mixture(
        [0.62079126, 0.0969294, 0.28227934],
        [[0.72383933, 0.51291065], [0.64470537, 0.66039129], [0.69773493, 0.4382733]],
        [
            [[5.1257548e-05, 7.5430248e-05], [7.5430248e-05, 0.00016684232]],
            [[0.00099693992, -0.0012087619], [-0.0012087619, 0.001989341]],
            [[0.00082821, 0.00036992283], [0.00036992283, 0.0013820242]],
        ],
    )
    overlap = mixture.overlap()
    matrix = [[1, 4.2819e-05, 0.00516403], [0.003253343, 1, 0.005564354], [0.044823732, 0.001149263, 1]]
    np.testing.assert_allclose(overlap.matrix, matrix, rtol=0, atol=2e-6)
    summaries = (overlap.average, overlap.maximum, overlap.generalized)
    assert summaries == pytest.approx((0.01999918, 0.04998776, 0.02548587), abs=2e-6)
    assert overlap.pair == (0, 2)


def test_identical_components_split_ties_or_assign_by_weight():
    covariances = [[[2, 0.3], [0.3, 1]]] * 2
    means = [[1, 2]] * 2
    assert Mixture([0.5, 0.5], means, covariances).overlap().matrix.tolist() == [[1, 0.5], [0.5, 1]]
    assert Mixture([0.6, 0.4], means, covariances).overlap().matrix.tolist() == [[1, 0], [1, 1]]


def test_univariate_overlap_matches_closed_form():
    rng = np.random.default_rng(0)
    for _ in range(150):
        variance = np.exp(rng.choice([-1, 1]) * 10 ** rng.uniform(-14, 1.5))
        mean = rng.choice([0, 1e-6, 1, 25]) * rng.random() * max(1, variance) ** 0.5
        assert_matches_reference(pair_with_standard_normal([mean], variance, rng.choice([0.5, 0.3, 1e-6])))


@pytest.mark.parametrize(
    ("mean", "variances", "weight"),
    [
        ((1e-5, 0.5), (1 + 1e-12, 9), 0.5),
        ((3, 0), (1 - 1e-9, 1e-6), 0.3),
        ((0.3, 1.0), (1.0001, 1.1), 0.5),
        ((40, 20), (1 + 1e-7, 3), 0.9),
        ((0, 1e3), (1e-10, 1e8), 0.5),
        ((1e-8, 0), (1 + 1e-14, 1 - 3e-14), 0.5),
    ],
)
def test_extreme_coefficients_match_mpmath(mean, variances, weight):
    assert_matches_reference(pair_with_standard_normal(mean, variances, weight))


@pytest.mark.parametrize(
    "second",
    [[[1e-14, 6e-8], [6e-8, 1]], [[1e12, -0.5], [-0.5, 1e-12]], [[1 + 1e-13, 0.5], [0.5, 1 - 1e-13]]],
)
def test_overlap_handles_distant_and_nearly_equal_covariances(second):
    assert_matches_reference(Mixture([0.5, 0.5], [[0, 0], [1e-13, 0]], [[[1, 0.5], [0.5, 1]], second]))


def test_overlap_handles_ill_scaled_columns():
    rng = np.random.default_rng(0)
    for _ in range(10):
        scales = 10.0 ** rng.choice([-12, -5, 0, 0, 9], (2, 5, 1))
        points = scales * rng.standard_normal((2, 5, 8))
        means = [np.zeros(5), scales.max(0)[:, 0] * rng.standard_normal(5)]
        mixture = Mixture([0.5, 0.5], means, points @ points.mT)
        with mp.workdps(100):
            values, shifts = (np.array(list(item), dtype=float) for item in compute_joint_axes(mixture, 0, 1))
        diagonal = pair_with_standard_normal(shifts / values, values**-2)
        assert_close(mixture.overlap().matrix, diagonal.overlap().matrix)


@pytest.mark.parametrize(("p", "distance", "variance"), [(100, 2, 1.2), (300, 30, 1.5), (400, 0, 4)])
def test_high_dimensional_overlap_matches_noncentral_chi_square(p, distance, variance):
    # The second component wins outside a ball around -mean / (variance - 1).
    centre = distance / (variance - 1)
    radius2 = variance * (centre**2 + p * np.log(variance) / (variance - 1))

    def chance(noncentrality, *ends):
        half = mp.mpf(noncentrality) / 2
        terms = range(int(half + 30 * mp.sqrt(half)) + 1)
        poisson = (mp.exp(-half) * half**k / mp.factorial(k) for k in terms)
        return mp.fsum(w * mp.gammainc(p / 2 + k, *ends, regularized=True) for k, w in enumerate(poisson))

    expected = [chance(centre**2, radius2 / 2), chance(variance * centre**2, 0, radius2 / variance / 2)]
    mixture = pair_with_standard_normal(distance * np.eye(p)[0], variance)
    shear = ortho_group.rvs(p, random_state=0) * np.linspace(1, 2, p)
    for item in (
        mixture,
        transform_mixture(mixture, 1e-4 * shear),
        transform_mixture(mixture, 1e4 * np.eye(p)),
    ):
        assert_close(item.overlap().matrix[[0, 1], [1, 0]], expected)


@pytest.mark.parametrize("target", [0.1, 1e-30])
def test_overlap_is_invariant_to_units_offsets_and_column_order(target):
    mixture = simulate(4, 6, average_overlap=target, min_weight=0.05, max_eccentricity=1, random_state=1)
    units = np.array([1e-100, 3e7, 1, 7e-9, 1e90, 0.1])
    changed = transform_mixture(mixture, np.diag(units)[::-1], 5 * units[::-1])
    assert_close(changed.overlap().matrix, mixture.overlap().matrix)


def test_overlap_matches_monte_carlo():
    mixture = simulate(3, 4, average_overlap=0.15, min_weight=0.1, random_state=2)
    components = list(map(multivariate_normal, mixture.means, mixture.covariances, strict=True))
    for i, row in enumerate(mixture.overlap().matrix):
        points = components[i].rvs(100_000, random_state=i)
        scores = np.log(mixture.weights)[:, None] + [item.logpdf(points) for item in components]
        assert (abs((scores >= scores[i]).mean(1) - row) <= 4 * np.sqrt(row * (1 - row) / 100_000)).all()


def test_overlap_is_independent_of_thread_count():
    mixture = simulate(30, 20, average_overlap=0.01, random_state=0)
    with limit_threads(1):
        matrix = mixture.overlap().matrix
    with limit_threads(3):
        assert (mixture.overlap().matrix == matrix).all()
    last = Mixture([0.5, 0.5], mixture.means[-2:], mixture.covariances[-2:])
    assert_close(matrix[-2:, -2:], last.overlap().matrix)


def test_overlap_summaries_match_matrix():
    overlap = Overlap([[0, 1e-30, 0], [2e-30, 0, 4e-30], [0, 0, 0]])
    assert_close([overlap.average, overlap.maximum, overlap.generalized], [7e-30 / 3, 4e-30, 5e-30 / 2])
    assert overlap.pair == (1, 2)
    assert overlap.matrix.diagonal().tolist() == [1, 1, 1]
    assert not pickle.loads(pickle.dumps(overlap)).matrix.flags.writeable
    assert "maximum=4e-30" in repr(overlap)
    assert "<td>2e-30</td>" in overlap._repr_html_()


def test_single_component_has_zero_overlap():
    overlap = Mixture([1], [[0, 0]], [[[1, 0.5], [0.5, 1]]]).overlap()
    assert (overlap.average, overlap.maximum, overlap.generalized, overlap.pair) == (0, 0, 0, None)
