"""Random Gaussian mixtures of a chosen difficulty (Maitra and Melnykov 2010)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mixtura.difficulty.checks import as_bounds, as_share
from mixtura.difficulty.rescaling import UnreachableTargetError, as_targets, rescale_to_target
from mixtura.errors import InputError
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, as_count
from mixtura.runtime.seeds import Seed, make_rng

MAX_COMPONENTS = 1000
MAX_FEATURES = 1000
MAX_COVARIANCE_CELLS = 10**7


def simulate(
    n_components: int,
    n_features: int,
    *,
    average_overlap: float | None = None,
    max_overlap: float | None = None,
    generalized_overlap: float | None = None,
    bayes_error: float | None = None,
    spherical: bool = False,
    homogeneous: bool = False,
    max_eccentricity: float = 0.9,
    min_weight: float | None = None,
    bounds: ArrayLike = (0.0, 1.0),
    max_draws: int = 100,
    random_state: Seed = None,
) -> Mixture:
    """Draw a random Gaussian mixture that meets one target, or `average_overlap` and `max_overlap` together.

    Parameters
    ----------
    n_components, n_features : int
        The number of components, and of columns.
    average_overlap, max_overlap, generalized_overlap : float, optional
        The target overlap, which is met to a relative 1e-6.
    bayes_error : float, optional
        The target Bayes error, which is met to within its Monte Carlo error.
    spherical : bool
        Whether each covariance is a multiple of the identity.
    homogeneous : bool
        Whether all components share one covariance.
    max_eccentricity : float
        The limit on √(1 - smallest / largest eigenvalue) of each covariance.
    min_weight : float, optional
        Each weight is this plus a flat Dirichlet fraction of the remainder. None gives equal weights.
    bounds : pair of float
        The interval on which each coordinate of a mean is uniform.
    max_draws : int
        The number of mixtures that are drawn before the target counts as unreachable.
    random_state : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    Mixture
        The mixture, with its largest weight first.
    """
    n_components, n_features = _validate_shape(n_components, n_features)
    eccentricity = as_share(max_eccentricity, "max_eccentricity", closed=True)
    smallest = 1 / n_components if min_weight is None else as_share(min_weight, "min_weight", closed=True)
    if smallest > (1 + 1e-12) / n_components:
        raise InputError(
            f"With {n_components} components, min_weight must be from 0 to 1/{n_components} = "
            f"{1 / n_components:.4g}, not {smallest:g}. Leave it out for equal weights."
        )
    targets = as_targets(n_components, average_overlap, max_overlap, generalized_overlap, bayes_error)
    (low, high) = as_bounds(bounds)
    rng = make_rng(random_state)

    failures = []
    for _ in range(as_count(max_draws, "max_draws")):
        weights = _draw_weights(n_components, smallest, rng)
        means = rng.uniform(low, high, (n_components, n_features))
        n_distinct = 1 if homogeneous else n_components
        if spherical:
            covariances = (1 - rng.random((n_distinct, 1, 1))) * np.eye(n_features)
        else:
            covariances = _draw_covariances(n_distinct, n_features, eccentricity, rng)
        if homogeneous:
            covariances = covariances.repeat(n_components, axis=0)
        try:
            return rescale_to_target(Mixture.unchecked(weights, means, covariances), targets, rng)
        except UnreachableTargetError as failure:
            failures.append(failure.args)
    raise _make_unreachable_error(failures, targets)


def _validate_shape(n_components: int, n_features: int) -> tuple[int, int]:
    n_components = as_count(n_components, "n_components", 2)
    n_features = as_count(n_features, "n_features")
    cells = n_components * n_features**2
    if n_components > MAX_COMPONENTS or n_features > MAX_FEATURES or cells > MAX_COVARIANCE_CELLS:
        raise InputError(
            f"{n_components:,} components in {n_features:,} dimensions exceed the limits of simulation: "
            f"{MAX_COMPONENTS:,} components, {MAX_FEATURES:,} features, and {MAX_COVARIANCE_CELLS:,} values "
            "in all covariances."
        )
    return n_components, n_features


def _draw_weights(n_components: int, smallest: float, rng: np.random.Generator) -> Floats:
    """Largest first, as clusters are numbered everywhere."""
    if math.isclose(smallest, 1 / n_components, rel_tol=1e-12):
        return np.full(n_components, 1 / n_components)
    return smallest + (1 - n_components * smallest) * np.sort(rng.dirichlet(np.ones(n_components)))[::-1]


def _draw_covariances(count: int, n_features: int, eccentricity: float, rng: np.random.Generator) -> Floats:
    """Sample covariances of p + 1 standard normal points, made rounder where they exceed the limit."""
    # Centring p + 1 points leaves the scatter of p independent ones.
    points = rng.standard_normal((count, n_features, n_features))
    covariances = points @ points.mT / n_features
    eigenvalues = np.linalg.eigvalsh(covariances)[:, :, None, None]
    smallest = eigenvalues[:, 0]
    largest = eigenvalues[:, -1]
    # Mixing with largest·I maps the eigenvalues linearly, and keeps the largest one and all eigenvectors.
    spread = largest - smallest
    allowed = eccentricity**2 * largest
    kept = np.divide(allowed, spread, out=np.ones_like(spread), where=spread > allowed)
    return kept * covariances + (1 - kept) * largest * np.eye(n_features)


def _make_unreachable_error(
    failures: list[tuple[str, float, float]], targets: dict[str, float]
) -> InputError:
    """The error for a target that no draw reached, with the union of their reachable ranges."""
    name = next(name for name in targets if any(failure[0] == name for failure in failures))
    _, lows, highs = zip(*(failure for failure in failures if failure[0] == name), strict=True)
    requested = " with ".join(f"{name}={value:g}" for name, value in targets.items())
    return InputError(
        f"{requested} is out of reach: in {len(failures)} random mixtures, the reachable range of {name} was "
        f"{min(lows):.4g} to {max(highs):.4g}. Choose a target well inside it, or raise max_draws. "
        "Components can overlap more when they are homogeneous or rounder, and have fewer features."
    )
