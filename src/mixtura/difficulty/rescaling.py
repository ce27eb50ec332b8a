"""Multiply the covariances of a mixture until it has the requested overlap (Maitra and Melnykov 2010)."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from mixtura.difficulty.bayes_error import DRAWS, estimate_bayes_error
from mixtura.difficulty.checks import as_share
from mixtura.difficulty.overlap import (
    Overlap,
    compute_average_overlap,
    compute_generalized_overlap,
    compute_maximum_overlap,
)
from mixtura.difficulty.pairs import Pairs
from mixtura.difficulty.parameters import GaussianParameters
from mixtura.errors import InputError

SMALLEST_TARGET = 1e-100
# With unequal weights the overlap can peak at a finite factor, so a given mixture is tried at these too.
THOROUGH_STARTS = (0.0, *(2 ** (step / 4) for step in range(-64, 17)))
_TOLERANCE = 1e-8
_MONTE_CARLO_TOLERANCE = 1e-5  # far below the standard error
_LOG_NEGLIGIBLE = math.log(1e-13)  # of a pair's overlap, relative to the target
_MAX_SEARCH_FACTOR = 1e40
_SUMMARIES = {
    "average_overlap": compute_average_overlap,
    "max_overlap": compute_maximum_overlap,
    "generalized_overlap": compute_generalized_overlap,
}
_normal_quantile = NormalDist().inv_cdf


class UnreachableTargetError(Exception):
    """No factor meets a target. The arguments are its name, and the lowest and highest reachable value."""


def as_targets(n_components: int, *values: float | None) -> dict[str, float]:
    """The given ones of the average, maximum and generalized overlap and the Bayes error, checked."""
    names = (*_SUMMARIES, "bayes_error")
    targets = {
        name: as_share(value, name) for name, value in zip(names, values, strict=True) if value is not None
    }
    if len(targets) != 1 and tuple(targets) != names[:2]:
        raise InputError(
            f"Give one target of {', '.join(names)}, or the first two together; "
            f"got {' and '.join(targets) or 'none'}."
        )
    if n_components < 2:
        raise InputError("A target needs at least 2 components: a single one overlaps with nothing.")
    for name, value in targets.items():
        if value < SMALLEST_TARGET:
            raise InputError(f"{name} must be at least {SMALLEST_TARGET:g}, not {value:g}.")
    if len(targets) == 2:
        average, maximum = targets.values()
        lowest = maximum / math.comb(n_components, 2)
        if average == maximum == lowest:
            del targets["average_overlap"]
        elif not lowest < average < maximum:
            allowed = f"lie between {lowest:.4g} and" if lowest < maximum else "equal"
            raise InputError(
                f"With {n_components} components and max_overlap={maximum:g}, average_overlap must "
                f"{allowed} {maximum:g}, not {average:g}."
            )
    return targets


def rescale_to_target[Parameters: GaussianParameters](
    mixture: Parameters, targets: dict[str, float], rng: np.random.Generator, starts: Sequence[float] = (0.0,)
) -> Parameters:
    """`mixture` rescaled to `targets`, which come from `as_targets`. Raises `UnreachableTargetError`.

    The covariances are divided by a precision above the first of `starts` at which the target is exceeded.
    """
    if len(targets) == 2:
        average, maximum = targets.values()
        return _rescale_to_both_targets(
            rescale_to_target(mixture, {"max_overlap": maximum}, rng, starts), average, maximum
        )
    ((name, target),) = targets.items()
    pairs = Pairs.from_mixture(mixture)
    log_floor = math.log(target) + _LOG_NEGLIGIBLE
    if name in _SUMMARIES:
        summary = _SUMMARIES[name]
        tolerance = _TOLERANCE

        def evaluate(precision: float) -> float:
            matrix = pairs.compute_misassignment(precision, log_floor)
            return summary(matrix + matrix.T)
    else:
        seed = rng.integers(2**63)
        tolerance = _MONTE_CARLO_TOLERANCE

        # Contracting the means equals widening the covariances, and has a limit at precision 0.
        def evaluate(precision: float) -> float:
            means = (mixture.means - mixture.means[0]) * math.sqrt(precision)
            trial = mixture.unchecked(mixture.weights, means, mixture.covariances)
            matrix = pairs.compute_misassignment(precision, log_floor)
            return estimate_bayes_error(trial, matrix, DRAWS, np.random.default_rng(seed)).estimate

    # Two equal components at Mahalanobis distance D overlap by 2Φ(-D/2), which gives the first guess.
    squared_distances = (pairs.distances / (1 + pairs.ratios)).sum(1) * 2
    nearest = float(squared_distances.min() or squared_distances.max() or 1)
    precision = _solve_precision(
        evaluate, name, target, starts, 4 * _compute_separation(target) / nearest, tolerance
    )
    return mixture.unchecked(mixture.weights, mixture.means, mixture.covariances / precision)


def _rescale_to_both_targets[Parameters: GaussianParameters](
    mixture: Parameters, average: float, maximum: float
) -> Parameters:
    """Keep the overlap of the worst pair, which is `maximum`, and shrink the others to meet `average`."""
    pairs = Pairs.from_mixture(mixture)
    frozen = np.isin(np.arange(mixture.n_components), Overlap(pairs.compute_misassignment()).pair or ())
    homogeneous = (mixture.covariances == mixture.covariances[0]).all()
    centre = mixture.means[frozen].mean(0)

    def shrink_mixture(precision: float) -> Parameters:
        if not homogeneous:
            factors = np.where(frozen, 1, 1 / precision)[:, None, None]
            return mixture.unchecked(mixture.weights, mixture.means, mixture.covariances * factors)
        # To keep the covariances equal, the pair shrinks too, and its means move closer to compensate.
        closer = centre + (mixture.means - centre) / math.sqrt(precision)
        means = np.where(frozen[:, None], closer, mixture.means)
        return mixture.unchecked(mixture.weights, means, mixture.covariances / precision)

    def compute_overlap(precision: float) -> Overlap:
        trial = (
            Pairs.from_mixture(shrink_mixture(precision))
            if homogeneous
            else pairs.scale_covariances(np.where(frozen, 1, 1 / precision))
        )
        return Overlap(trial.compute_misassignment())

    precision = _solve_precision(
        lambda x: compute_overlap(x).average, "average_overlap", average, [1.0], 2.0, _TOLERANCE
    )
    # Shrinking can raise the overlap of a pair, as when it makes two covariances more alike.
    reached = compute_overlap(precision).maximum
    if reached > maximum * (1 + 10 * _TOLERANCE):
        raise UnreachableTargetError("max_overlap", reached, 1)
    return shrink_mixture(precision)


def _compute_separation(overlap: float) -> float:
    """Φ⁻¹(overlap / 2)², which grows almost in proportion to the precision."""
    return _normal_quantile(min(max(overlap, 1e-300), 1) / 2) ** 2


def _solve_precision(
    evaluate: Callable[[float], float],
    name: str,
    target: float,
    starts: Sequence[float],
    guess: float,
    tolerance: float,
) -> float:
    """The precision at which `evaluate` falls to `target`, after the first of `starts` where it is higher.

    Interpolation of `_compute_separation` through the last points takes about five evaluations. A step that leaves
    the bracket, or follows one that gained little, is replaced by bisection.
    """
    highest_value = 0.0
    for low in starts:
        highest_value = max(highest_value, evaluate(low))
        if highest_value > target:
            break
    else:
        raise UnreachableTargetError(name, evaluate(guess * _MAX_SEARCH_FACTOR), highest_value)
    goal = _compute_separation(target)
    high = math.inf
    precision = guess = max(guess, 2 * low)
    points = [(low, _compute_separation(highest_value) - goal)]
    while precision < guess * _MAX_SEARCH_FACTOR:
        value = evaluate(precision)
        if abs(value - target) <= tolerance * target or high - low < 1e-15 * low:
            return precision
        low, high = (precision, high) if value > target else (low, precision)
        points = [*points[-2:], (precision, _compute_separation(value) - goal)]
        stalled = len(points) == 3 and abs(points[2][1]) > abs(points[0][1]) / 2
        precision = math.nan if stalled else _interpolate_root(points)
        if not low < precision < high:
            precision = 16 * low if high == math.inf else math.sqrt(low * high) or high / 16
        precision = min(precision, 1000 * max(low, guess))
    raise UnreachableTargetError(name, value, highest_value)


def _interpolate_root(points: list[tuple[float, float]]) -> float:
    """The x at y = 0 of the polynomial x(y) through two or three points; NaN if two have one y."""
    try:
        (x1, y1), (x2, y2) = points[-2:]
        slope = (x2 - x1) / (y2 - y1)
        if len(points) == 2:
            return x2 - slope * y2
        x0, y0 = points[0]
        return x2 - slope * y2 + (slope - (x1 - x0) / (y1 - y0)) / (y2 - y0) * y1 * y2
    except ZeroDivisionError:
        return math.nan
