"""The linearly independent columns of a table, from which the others follow, and normal distributions of them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.distributions.base import FittedDistribution, Moments
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class ColumnBasis:
    """A row is `offset + expansion @ row[columns]`."""

    columns: Integers
    expansion: Floats
    offset: Floats

    @classmethod
    def from_subset(cls, columns: Integers, n_columns: int) -> Self:
        """The basis `columns`, with every other column 0."""
        return cls(columns, np.eye(n_columns)[:, columns], np.zeros(n_columns))

    @property
    def is_identity(self) -> bool:
        return len(self.columns) == len(self.offset)

    def expand_rows(self, rows: Floats) -> Floats:
        """Rows of the basis as rows of the table."""
        return rows if self.is_identity else self.offset + rows @ self.expansion.T

    def expand_covariances(self, covariances: Floats) -> Floats:
        return covariances if self.is_identity else self.expansion @ covariances @ self.expansion.T

    def to_dict(self) -> dict[str, Any]:
        if self.is_identity:
            return {"n_columns": len(self.columns)}
        return {"columns": self.columns, "expansion": self.expansion, "offset": self.offset}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        if "n_columns" in entry:
            return cls.from_subset(np.arange(entry["n_columns"]), entry["n_columns"])
        columns, expansion, offset = entry["columns"], entry["expansion"], entry["offset"]
        if expansion.shape != (len(offset), len(columns)) or not 0 <= columns.min() <= columns.max() < len(
            offset
        ):
            raise InputError("The columns, expansion and offset of a distribution must have matching shapes.")
        return cls(columns, expansion, offset)


class FittedNormal(FittedDistribution):
    """Normal components, with the `means` (K×p) and `covariances` (K×p×p) of the columns of `basis`."""

    means: Floats
    covariances: Floats
    basis: ColumnBasis

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.means), len(self.basis.offset)

    def _select_columns(self, weights: Floats) -> ColumnSelection:
        return ColumnSelection(self.basis.columns, self.means[weights.argmax()])

    def replace_means(self, means: Floats) -> Self:
        return replace(self, means=means[:, self.basis.columns].copy())  # type: ignore[type-var]

    def compute_means(self) -> Floats:
        return self.basis.expand_rows(self.means)

    def compute_moments(self) -> Moments:
        return Moments(self.compute_means(), self.basis.expand_covariances(self.covariances))

    def to_gaussian(self, weights: Floats) -> tuple[GaussianParameters, Integers]:
        return GaussianParameters.unchecked(weights.copy(), self.means, self.covariances), self.basis.columns
