"""The floor and ceiling of columns: given or found, checked, and mapped to the whole real line."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.special import expit

from mixtura.distributions.base import ColumnData, require_support
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, is_sequence
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column
from mixtura.schema.supports import has_mass_at_minimum


class Bounds(NamedTuple):
    """The `lower` and `upper` bound of each column, infinite where there is none."""

    lower: Floats
    upper: Floats

    @classmethod
    def from_data(cls, data: ColumnData, lower: Any, upper: Any) -> Self:
        """`lower` and `upper` are as in `Censored`."""
        minima, maxima = ColumnSelection.from_width(len(data.columns)).compute_ranges(data.rows)
        for j in np.flatnonzero(np.isnan(minima)).tolist():
            raise InputError(f"Column {data.labels[j]} has no values. Drop it.")
        bounds = cls(
            _resolve_bounds("lower", lower, 1, minima, data.sample),
            _resolve_bounds("upper", upper, -1, -maxima, data.sample),
        )
        for j in np.flatnonzero(bounds.lower >= bounds.upper).tolist():
            raise InputError(f"Column {data.labels[j]} needs lower < upper, not {bounds.format_range(j)}.")
        if (minima < bounds.lower).any() or (maxima > bounds.upper).any():
            for _ in data.rows.map(partial(_check_weighted_rows, bounds, data.columns)):
                pass
        return bounds

    def format_range(self, column: int) -> str:
        return f"{self.lower[column]:.15g} to {self.upper[column]:.15g}"

    def check_block(self, block: Block, columns: Sequence[Column]) -> None:
        is_invalid = (block.values < self.lower) | (block.values > self.upper)
        require_support(block, columns, is_invalid, lambda j: f"its bounds are {self.format_range(j)}")

    def mask_bounds(self, values: Floats) -> Floats:
        """`values` with NaN at and beyond the bounds."""
        return np.where((values > self.lower) & (values < self.upper), values, np.nan)

    def transform(self, values: Floats) -> tuple[Floats, Floats]:
        """ln(x - lower) - ln(upper - x) without the term of an infinite bound, or x; and its derivative."""
        has_lower, has_upper = np.isfinite(self)
        values = self.mask_bounds(values)
        above, below = values - self.lower, self.upper - values
        logits = np.where(has_lower, np.log(above), 0) - np.where(has_upper, np.log(below), 0)
        is_bounded = has_lower | has_upper
        return np.where(is_bounded, logits, values), np.where(is_bounded, 1 / above + 1 / below, 1)

    def invert_transform(self, scores: Floats) -> Floats:
        has_lower, has_upper = np.isfinite(self)
        with np.errstate(invalid="ignore", over="ignore"):  # in the cases that are not selected
            between = self.lower + (self.upper - self.lower) * expit(scores)
            cases = [between, self.lower + np.exp(scores), self.upper - np.exp(-scores)]
        return np.select([has_lower & has_upper, has_lower, has_upper], cases, scores)


def _check_weighted_rows(bounds: Bounds, columns: Sequence[Column], block: Block) -> None:
    values = np.where(block.weights[:, None] > 0, block.values, np.nan)
    bounds.check_block(block._replace(values=values), columns)


def _resolve_bounds(name: str, requested: Any, sign: int, minima: Floats, sample: Block) -> Floats:
    """One side's bounds. `minima` are those of the columns times `sign`."""
    entries = list(requested) if is_sequence(requested) else [requested] * len(minima)
    if len(entries) != len(minima):
        raise InputError(f"{name} has {len(entries)} bounds for {len(minima)} columns.")
    bounds = np.full(len(minima), -sign * np.inf)
    for j, entry in enumerate(entries):
        if isinstance(entry, str) and entry == "auto":
            if has_mass_at_minimum(sign * sample.values[:, j], sample.weights, minima[j]):
                bounds[j] = sign * minima[j]
        elif isinstance(entry, int | float | np.number) and not np.isnan(entry):
            bounds[j] = entry
        elif entry is not None:
            raise InputError(
                f"{name} must be a number, None or 'auto', or one for each column, not {entry!r}."
            )
    return bounds
