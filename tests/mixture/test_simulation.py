import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from mixtura import InputError, Mixture, simulate

SUMMARIES = {"average_overlap": "average", "max_overlap": "maximum", "generalized_overlap": "generalized"}


def assert_meets(mixture, targets):
    for name, target in targets.items():
        assert getattr(mixture.overlap(), SUMMARIES[name]) / target == pytest.approx(1, abs=1e-6)


def compute_component_scores(mixture, n):
    """[i, j, point]: the log of j's weighted density at points of i, by SciPy alone."""
    components = list(map(multivariate_normal, mixture.means, mixture.covariances, strict=True))
    samples = (component.rvs(n, random_state=seed) for seed, component in enumerate(components))
    scores = np.array([[component.logpdf(points) for component in components] for points in samples])
    return scores + np.log(mixture.weights)[:, None]


def estimate_error_rate(mixture, n=40_000):
    rates = (compute_component_scores(mixture, n).argmax(1) != np.arange(mixture.n_components)[:, None]).mean(
        1
    )
    return mixture.weights @ rates, np.sqrt(mixture.weights**2 @ (rates * (1 - rates)) / n)


@pytest.mark.parametrize("name", SUMMARIES)
@pytest.mark.parametrize("target", [0.2, 0.01, 1e-8, 1e-10, 1e-100])
@pytest.mark.parametrize("options", [{}, {"spherical": True}, {"homogeneous": True}, {"min_weight": 0.02}])
def test_targets_are_met(name, target, options):
    for seed, shape in enumerate([(2, 1), (3, 2), (6, 5)]):
        assert_meets(simulate(*shape, **{name: target}, **options, random_state=seed), {name: target})


@pytest.mark.parametrize("homogeneous", [False, True])
@pytest.mark.parametrize(("average", "maximum"), [(0.05, 0.15), (2e-10, 1e-9)])
def test_both_targets_are_met(homogeneous, average, maximum):
    targets = {"average_overlap": average, "max_overlap": maximum}
    mixture = simulate(4, 5, **targets, homogeneous=homogeneous, max_draws=1000, random_state=0)
    assert_meets(mixture, targets)
    assert (mixture.covariances == mixture.covariances[0]).all() == homogeneous
    assert ((mixture.means >= 0) & (mixture.means <= 1)).all()


def test_two_components_take_two_equal_targets():
    targets = {"average_overlap": 0.1, "max_overlap": 0.1}
    assert_meets(simulate(2, 2, **targets, random_state=0), targets)


def test_targets_match_monte_carlo():
    mixture = simulate(4, 3, average_overlap=0.05, max_overlap=0.15, min_weight=0.1, random_state=3)
    scores = compute_component_scores(mixture, 100_000)
    counted = np.array([(component > component[i]).mean(1) for i, component in enumerate(scores)])
    assert counted.sum() / 6 == pytest.approx(0.05, abs=0.0015)
    assert (counted + counted.T).max() == pytest.approx(0.15, abs=0.005)


def test_simulate_respects_shapes_weights_and_bounds():
    mixture = simulate(
        8, 4, max_overlap=0.1, max_eccentricity=0.6, min_weight=0.05, bounds=(-9, -4), random_state=0
    )
    eigenvalues = np.linalg.eigvalsh(mixture.covariances)
    np.testing.assert_allclose(np.sqrt(1 - eigenvalues[:, 0] / eigenvalues[:, -1]), 0.6)
    assert (np.diff(mixture.weights) < 0).all()
    assert mixture.weights[-1] >= 0.05
    assert mixture.weights.sum() == pytest.approx(1)
    assert -9 <= mixture.means.min() < -8 < -5 < mixture.means.max() <= -4


def test_spherical_components_differ_in_size_only():
    mixture = simulate(3, 4, max_overlap=0.1, spherical=True, random_state=0)
    variances = mixture.covariances[:, :1, :1]
    assert (mixture.covariances == variances * np.eye(4)).all()
    assert len(np.unique(variances)) == 3
    assert (mixture.weights == 1 / 3).all()


def test_simulate_is_deterministic_given_seed():
    first, again, other = (simulate(3, 2, max_overlap=0.1, random_state=seed) for seed in (5, 5, 6))
    assert (first.covariances == again.covariances).all()
    assert (first.covariances != other.covariances).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"average_overlap": 0.95}, r"reachable range of average_overlap was 0 to 0\.[4-8]"),
        ({"average_overlap": 0.149, "max_overlap": 0.15}, r"range of average_overlap was 0\.025 to 0\.1"),
        ({"average_overlap": 0.2, "max_overlap": 0.1}, "between 0.01667 and 0.1, not 0.2"),
        ({"n_components": 2, "average_overlap": 0.05, "max_overlap": 0.1}, "must equal 0.1"),
        ({"n_components": 3, "max_overlap": 0.1, "min_weight": 0.5}, "from 0 to 1/3"),
        ({"bayes_error": 0.74, "max_draws": 2}, "reachable range of bayes_error"),
        ({}, "Give one target"),
        ({"max_overlap": 0.1, "bayes_error": 0.1}, "got max_overlap and bayes_error"),
        ({"max_overlap": 0}, "max_overlap must be a number above 0 and below 1"),
        ({"max_overlap": float("nan")}, "max_overlap must be a number"),
        ({"max_overlap": 1e-200}, "at least 1e-100"),
        ({"n_components": 1, "max_overlap": 0.1}, "n_components"),
        ({"n_features": 10**6, "max_overlap": 0.1}, "exceed the limits"),
        ({"max_overlap": 0.1, "max_eccentricity": 2}, "max_eccentricity"),
        ({"max_overlap": 0.1, "bounds": (1, 0)}, "bounds"),
        ({"max_overlap": 0.1, "bounds": (0, 1e200)}, "1e100 apart"),
    ],
)
def test_invalid_targets_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"n_components": 4, "n_features": 5, "random_state": 0} | arguments)


def test_rescaling_multiplies_the_covariances_by_one_factor():
    mixture = Mixture([0.5, 0.5], [1e9, 1e9 + 2], [1, 1])
    rescaled = mixture.rescale(max_overlap=2 * norm.cdf(-4))
    np.testing.assert_allclose(rescaled.covariances, 1 / 16, rtol=1e-8)
    assert (rescaled.means == mixture.means).all()


def test_rescaling_reaches_an_overlap_that_peaks_at_a_finite_factor():
    covariances = [[[17, 3.3], [3.3, 4.2]], [[3.1, -2.5], [-2.5, 4.3]]]
    assert Mixture([0.712, 0.288], np.zeros((2, 2)), covariances).overlap().maximum < 0.575
    mixture = Mixture([0.712, 0.288], [[0, 0], [0.5, -10]], covariances)
    assert_meets(mixture.rescale(max_overlap=0.58), {"max_overlap": 0.58})


def test_rescaling_names_the_reachable_range():
    concentric = Mixture([0.5, 0.5], np.zeros((2, 2)), [np.eye(2), 4 * np.eye(2)])
    for target in (0.1, 0.9):
        with pytest.raises(InputError, match=r"range is 0\.5275 to 0\.5275"):
            concentric.rescale(average_overlap=target)
    with pytest.raises(InputError, match="at least 2 components"):
        Mixture([1], [0], [1]).rescale(max_overlap=0.1)


def test_bayes_error_of_two_components_is_exact():
    assert float(Mixture([0.5, 0.5], [0, 16], [1, 1]).bayes_error()) / norm.cdf(-8) == pytest.approx(1)


@pytest.mark.parametrize("spacing", [1, 3, 12])
def test_bayes_error_of_collinear_components_is_within_standard_error(spacing):
    mixture = Mixture(np.full(4, 0.25), spacing * np.arange(4), np.ones(4))
    errors = [mixture.bayes_error(2000, seed) for seed in range(100)]
    misses = np.array([(e.estimate - 1.5 * norm.cdf(-spacing / 2)) / e.standard_error for e in errors])
    assert abs(misses).max() < 5
    assert spacing > 1 or 0.75 < misses.std() < 1.25


def test_target_bayes_error_matches_monte_carlo():
    mixture = simulate(6, 3, bayes_error=0.15, min_weight=0.05, random_state=0)
    counted, standard_error = estimate_error_rate(mixture)
    assert counted == pytest.approx(0.15, abs=4 * standard_error)
    assert mixture.bayes_error().standard_error < 0.001
