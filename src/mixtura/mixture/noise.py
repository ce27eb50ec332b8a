"""The uniform noise component: its box, and its density on columns of each kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mixtura.distributions.base import ColumnData, DistributionModels
from mixtura.engine.layout import Part
from mixtura.engine.membership import make_noise_part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.schema import Kind

NOISE_LABEL = -1

_INITIAL_WEIGHT = 0.05


@dataclass(frozen=True, eq=False)
class UniformNoise:
    """A component of this `weight` whose columns are independent and uniform within `bounds`.

    The arrays have an entry for each column of the table.
    bounds: 2×p, the lowest and highest value. The density keeps its value beyond them, so that a new row which is
        far from every cluster is noise.
    is_discrete: whether the values are the whole numbers within the bounds.
    is_censored: 2×p, whether a bound is a point mass. Each such point is as probable as the interval.
    n_parameters: the weight, and the volume if it is estimated, as mclust counts them.
    """

    weight: float
    bounds: Floats
    is_discrete: np.ndarray
    is_censored: np.ndarray
    n_parameters: int

    @classmethod
    def from_data(
        cls,
        data: ColumnData,
        selection: ColumnSelection,
        distributions: Sequence[DistributionModels],
        columns: Sequence[Integers],
    ) -> Self:
        """On the bounding box of the rows and columns of `selection`. `distributions[i]` reads `columns[i]`."""
        n_columns = len(data.columns)
        bounds = np.zeros((2, n_columns))
        bounds[:, selection.columns] = selection.compute_ranges(data.rows)
        is_item = np.array([column.kind is Kind.ITEM for column in data.columns])
        for j in np.flatnonzero(is_item).tolist():
            bounds[:, j] = 0, max(len(data.columns[j].categories) - 1, 0)
        is_discrete = is_item.copy()
        limits = np.full((2, n_columns), np.inf)
        for models, indices in zip(distributions, columns, strict=True):
            is_discrete[indices] |= models.is_discrete
            if (censoring_limits := models.get_censoring_limits()) is not None:
                limits[:, indices] = censoring_limits
        has_volume = not is_item[selection.columns].all()
        return cls(_INITIAL_WEIGHT, bounds, is_discrete, bounds == limits, 1 + has_volume)

    @property
    def means(self) -> Floats:
        lower, upper = self.bounds
        return ((lower + upper) / 2 + (self.bounds * self.is_censored).sum(0)) / self._n_regions

    @property
    def _n_regions(self) -> Integers:
        return 1 + self.is_censored.sum(0)

    def _compute_log_constants(self, columns: Integers) -> tuple[Floats, Floats]:
        """Each column's log-density between its bounds, and the log-probability of a censored bound."""
        widths = (self.bounds[1] - self.bounds[0] + self.is_discrete)[columns]
        log_masses = -np.log(self._n_regions[columns])
        return log_masses - np.log(np.where(widths > 0, widths, 1.0)), log_masses

    def make_part(self, selection: ColumnSelection, first_column: int = 0) -> Part:
        """The kernels for tiles of `selection`, whose columns from `first_column` on are the distributions'."""
        columns = selection.columns[first_column:] - first_column
        log_densities, log_masses = self._compute_log_constants(columns)
        limits = np.where(self.is_censored, self.bounds, [[-np.inf], [np.inf]])[:, columns]
        limits -= selection.origin[first_column:]
        return make_noise_part(self.weight, log_densities, log_masses, limits, self.n_parameters)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """`n` rows in all columns of the table."""
        lower, upper = self.bounds
        values = rng.uniform(lower, upper + self.is_discrete, (n, len(lower)))
        values = np.where(self.is_discrete, np.floor(values), values)
        regions = rng.integers(self._n_regions, size=values.shape)
        values = np.where(self.is_censored[0] & (regions == 0), lower, values)
        return np.where(self.is_censored[1] & (regions == self._n_regions - 1), upper, values)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, entry: dict[str, Any], n_columns: int) -> Self:
        noise = cls(**entry)
        shapes = [noise.bounds.shape, noise.is_censored.shape, (2, *noise.is_discrete.shape)]
        if not (0 < noise.weight < 1 and shapes == [(2, n_columns)] * 3):
            raise InputError(
                f"The noise must have a weight between 0 and 1, and bounds for {n_columns} columns."
            )
        return noise
