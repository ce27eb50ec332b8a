"""`CurveSample`: rows of a regression with their clusters, and its fitted curves, for plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mixtura.analysis.sample import sample_row_indices
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block, Rows
from mixtura.schema.design import find_complete_rows
from mixtura.schema.schema import Column, Kind
lazy from mixtura.distributions.subject_model import Visits

_GRID_SIZE = 101


@dataclass(frozen=True, eq=False)
class CurveSample:
    """Complete rows of the encoded `values` of a formula's `columns`, and their `labels`. `names` are the clusters'.

    subjects: the subject of each row, in a growth mixture.
    """

    distribution: Any  # a `FittedConditional`, whose module loads kernels that other methods do not need
    columns: Sequence[Column]
    values: Floats
    labels: Integers
    names: tuple[str, ...]
    subjects: Integers | None = None

    @classmethod
    def from_rows(cls, model: FittedMixture, rows: Rows, labels: Integers, names: tuple[str, ...]) -> Self:
        """For the first regression of `model`."""
        distribution, indices, columns = next(
            part for part in model.list_distributions() if part[0].is_conditional
        )
        sampled = sample_row_indices(rows.n_rows)
        values = rows.take(sampled).values[:, indices]
        is_complete = find_complete_rows(values)
        return cls(distribution, columns, values[is_complete], labels[sampled][is_complete], names)

    @classmethod
    def from_visits(
        cls, model: FittedMixture, visits: Visits, labels: Integers, names: tuple[str, ...]
    ) -> Self:
        """For a growth mixture, whose subjects have these `labels`."""
        values, subjects = visits
        kept = find_complete_rows(values) & np.isin(subjects, sample_row_indices(len(labels)))
        columns = model.subject_model.schema.columns
        return cls(
            model.distributions[0], columns, values[kept], labels[subjects[kept]], names, subjects[kept]
        )

    @property
    def predictors(self) -> list[int]:
        """The indices of the predictors among `columns`, numbers first."""
        first = 1 + (self.distribution.model.response_function == "cbind")
        return sorted(range(first, len(self.columns)), key=lambda j: self.columns[j].kind is Kind.ITEM)

    @property
    def responses(self) -> Floats:
        """Each row's response, or its share of successes."""
        if self.distribution.model.response_function == "cbind":
            return self.values[:, 0] / self.values[:, :2].sum(1).clip(1)
        return self.values[:, 0]

    def compute_curves(self, predictor: int) -> tuple[Floats, Floats]:
        """A grid of the `predictor`, and each cluster's fit on it, with the others at their median or mode."""
        typical = [
            np.bincount(values.astype(np.int64)).argmax()
            if column.kind is Kind.ITEM
            else np.quantile(values, 0.5, method="lower")
            for column, values in zip(self.columns, self.values.T, strict=True)
        ]
        grid = np.unique(self.values[:, predictor])
        if self.columns[predictor].kind is Kind.MEASUREMENT:
            grid = np.linspace(grid[0], grid[-1], _GRID_SIZE)
        rows = np.tile(np.array(typical, float), (len(grid), 1))
        rows[:, predictor] = grid
        model = self.distribution.model
        block = Block.from_values(rows)
        return grid, model.invert_link(model.compute_predictors(self.distribution.coefficients, block))
