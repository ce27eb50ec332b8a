"""The set of values that a column can take, where it is neither the real line nor unordered categories."""

import math
from enum import StrEnum, auto
from typing import Any, NamedTuple, Self

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
lazy from mixtura.schema.table import Table

_MIN_BOUND_SHARE = 0.01
_N_NEIGHBORS = 3


class SupportType(StrEnum):
    """The value is the name of the option that declares it."""

    COUNTS = auto()
    CENSORED = auto()
    ORDINAL = auto()


class Support(NamedTuple):
    """A censored column has a point mass at each of `lower` and `upper` that is not None."""

    type: SupportType
    lower: float | None = None
    upper: float | None = None

    def format_bounds(self) -> str:
        pairs = (("floor", self.lower), ("ceiling", self.upper))
        return " and ".join(f"a {noun} at {bound:.15g}" for noun, bound in pairs if bound is not None)

    def check_values(self, values: Floats, table: Table, name: str) -> None:
        """Raise InputError for the first of `values`, the column `name` of `table`, that lies outside."""
        if self.type is SupportType.COUNTS:
            is_invalid = (values < 0) | (values > np.floor(values))
            rule = "it is fitted as counts, which are integers of 0 or more"
        else:
            lower = -math.inf if self.lower is None else self.lower
            upper = math.inf if self.upper is None else self.upper
            is_invalid = (values < lower) | (values > upper)
            rule = f"it is fitted with {self.format_bounds()}"
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise InputError(
                f"Column {name!r} has {values[index]:.15g} in row {table.get_row_number(index)}, but {rule}. "
                "Correct the cell, declare it with --missing, or fit with the column in --measurements."
            )

    def to_dict(self) -> dict[str, Any]:
        return {"type": self.type.value, "lower": self.lower, "upper": self.upper}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(SupportType(fields["type"]), fields["lower"], fields["upper"])


def has_mass_at_minimum(
    values: Floats, weights: Floats, minimum: float, min_share: float = _MIN_BOUND_SHARE, min_ratio: float = 1
) -> bool:
    """Whether more rows equal `minimum` than rounding explains.

    Their weight must exceed the median weight of the next distinct values by two Poisson standard deviations and
    by the factor `min_ratio`, and must exceed `min_share` of the weight of all larger values.
    """
    is_larger = (values > minimum) & (weights > 0)
    if not is_larger.any():
        return False
    weight = weights @ (values == minimum)
    last_neighbor = minimum
    for _ in range(_N_NEIGHBORS):  # sorting all values would allocate several times their size
        last_neighbor = values.min(where=is_larger & (values > last_neighbor), initial=np.inf)
    is_neighbor = is_larger & (values <= last_neighbor)
    indices = np.unique(values[is_neighbor], return_inverse=True)[1]
    expected = np.median(np.bincount(indices, weights[is_neighbor]))
    threshold = max(expected + 2 * np.sqrt(expected), min_ratio * expected)
    return bool(weight > max(threshold, min_share * weights[is_larger].sum()))
