"""A shifted Box-Cox transform of each column, made a bijection of the real line.

With t = (x - center) / scale, it is y = ((1 + κt)^λ - 1) / (λκ) between `low` and `high`, the range of the
fitted rows in t, and continues along its tangents beyond them. So no probability is lost outside its image. The
threshold t = -1/κ lies below the range if κ > 0 and above it if κ < 0, which serves skew to either side.

The parameters stay finite as the threshold recedes and passes from one side to the other:

    bend = (λ - 1)κ, which is y'' at the center        asymmetry = ln((1 + κ high) / (1 + κ low))
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.special import exprel

from mixtura.engine.tiles import ColumnSelection
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Rows

# With fewer values or more ties, a transform would raise the likelihood by stretching the axis at a tied value.
MIN_DISTINCT_VALUES = 10
_MAX_TIED_SHARE = 1 / 3
_MAX_ASYMMETRY = 16.0  # beyond this, 1 + κt is lost in rounding at the end of the range

_QUANTILE_LEVELS = (np.arange(101) + 0.5) / 101
_INITIAL_POWERS = (0.0, 0.33, 0.67)
_INITIAL_ASYMMETRY_FRACTIONS = (0.25, 0.5, 0.75)


def _compute_scaled_log(values: Floats, rates: Floats) -> Floats:
    """ln(1 + rates × values) / rates, with its limit at a rate of 0."""
    return np.where(rates == 0, values, np.log1p(rates * values) / np.where(rates == 0, 1, rates))


@dataclass(frozen=True, eq=False)
class PowerTransform:
    """Every field has a value for each column. A column whose asymmetry has equal bounds is only standardized."""

    center: Floats
    scale: Floats
    low: Floats
    high: Floats
    min_asymmetry: Floats
    max_asymmetry: Floats
    bend: Floats
    asymmetry: Floats

    @classmethod
    def from_data(
        cls, rows: Rows, values: Floats, weights: Floats, selection: ColumnSelection, scale: Floats
    ) -> tuple[Self, Floats]:
        """An initial transform of the columns `selection` of `rows`, and their standard deviations after it.

        `values` and `weights` are a sample of those columns.
        """
        low, high = selection.compute_ranges(rows)
        summaries = [
            _summarize_column(column, weights, *ends)
            for column, *ends in zip(values.T, low, high, strict=True)
        ]
        center, min_asymmetry, max_asymmetry, quantiles = (
            np.array(part) for part in zip(*summaries, strict=True)
        )
        zeros = np.zeros(len(scale))
        ends = ((low - center) / scale, (high - center) / scale)
        transform = cls(center, scale, *ends, min_asymmetry, max_asymmetry, zeros, zeros)._fit_grid(
            quantiles.T
        )
        return transform, np.where(transform.bend == 0, 1.0, transform.apply(quantiles.T)[0].std(0))

    def _fit_grid(self, values: Floats) -> Self:
        """For each column, the parameters on a coarse grid under which `values` are most nearly one Gaussian."""
        candidates = [self]
        for bound in (self.min_asymmetry, self.max_asymmetry):
            for fraction in _INITIAL_ASYMMETRY_FRACTIONS:
                shifted = replace(self, asymmetry=fraction * bound)
                candidates += [replace(shifted, bend=(power - 1) * shifted.rate) for power in _INITIAL_POWERS]
        results = (candidate.apply(values) for candidate in candidates)
        likelihoods = [logs.mean(0) - np.log(y.std(0).clip(1e-300)) for y, logs in results]
        best = np.argmax(likelihoods, axis=0), np.arange(len(self.scale))
        bends = np.array([candidate.bend for candidate in candidates])
        asymmetries = np.array([candidate.asymmetry for candidate in candidates])
        return replace(self, bend=bends[best], asymmetry=asymmetries[best])

    @cached_property
    def rate(self) -> Floats:
        """κ."""
        return np.expm1(self.asymmetry) / (self.high - np.exp(self.asymmetry) * self.low)

    @property
    def is_fitted(self) -> np.ndarray:
        return self.min_asymmetry < self.max_asymmetry

    @property
    def power(self) -> Floats:
        """λ."""
        return 1 + self.bend / np.where(self.rate == 0, np.inf, self.rate)

    @property
    def threshold(self) -> Floats:
        """In the units of the data. NaN for a column that is only standardized."""
        return self.center - self.scale / np.where(self.rate == 0, np.nan, self.rate)

    def apply(self, values: Floats) -> tuple[Floats, Floats]:
        """y and ln dy/dx, for `values` whose last axis is the columns."""
        t = (values - self.center) / self.scale
        clipped = t.clip(self.low, self.high)
        m = _compute_scaled_log(clipped, self.rate)
        y = m * exprel((self.bend + self.rate) * m) + (t - clipped) * np.exp(self.bend * m)
        return y, self.bend * m - np.log(self.scale)

    def invert(self, y: Floats) -> Floats:
        """The values that `apply` maps to `y`."""
        clipped = y.clip(*self.apply(self.center + self.scale * np.array([self.low, self.high]))[0])
        m = _compute_scaled_log(clipped, self.bend + self.rate)
        return self.center + self.scale * (m * exprel(self.rate * m) + (y - clipped) * np.exp(-self.bend * m))


def _summarize_column(
    values: Floats, weights: Floats, low: float, high: float
) -> tuple[float, float, float, Floats]:
    """The center, the bounds of the asymmetry, and quantiles, from a sample of a column with this range."""
    is_observed = ~np.isnan(values) & (weights > 0)
    distinct, inverse = np.unique(values[is_observed], return_inverse=True)
    shares = np.bincount(inverse, weights[is_observed]) / weights[is_observed].sum()
    if len(distinct) < MIN_DISTINCT_VALUES or shares.max() > _MAX_TIED_SHARE:
        center = shares @ distinct if len(distinct) > 1 else (low + high) / 2
        return float(center), 0.0, 0.0, np.linspace(low, high, len(_QUANTILE_LEVELS))
    quantiles = distinct[shares.cumsum().searchsorted(_QUANTILE_LEVELS)]
    lower = -_limit_asymmetry(-distinct[::-1], shares[::-1], high - low)
    return float(shares @ distinct), lower, _limit_asymmetry(distinct, shares, high - low), quantiles


def _limit_asymmetry(distinct: Floats, shares: Floats, width: float) -> float:
    """The likelihood is unbounded as the threshold approaches the smallest value, so they stay a gap apart.

    The gap is half the distance over which the next values add up to the share of the smallest.
    """
    gap = (distinct[shares.cumsum().searchsorted(1.999 * shares[0])] - distinct[0]) / 2
    return min(np.log1p(width / gap), _MAX_ASYMMETRY)
