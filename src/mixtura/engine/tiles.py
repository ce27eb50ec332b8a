"""Rows in the layout that the EM kernels read, kept in memory or laid out again in each iteration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from mixtura.engine.layout import ParameterLayout
from mixtura.kernels.engine import expectation
from mixtura.kernels.engine.parts import TILE
from mixtura.runtime.arrays import Floats, Integers, allocate_aligned, require_finite
from mixtura.runtime.blocks import Block, Rows
from mixtura.runtime.threads import parallel_map

_NO_LABELS, _NO_PROBABILITIES = np.empty(0), np.empty((0, 0))


@dataclass(frozen=True)
class Tiles:
    """`n_rows` rows, from the row `start` on, as an array of tiles × (columns + 1) × TILE."""

    array: Floats
    weights: Floats
    start: int = 0

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @property
    def n_padded(self) -> int:
        return len(self.array) * TILE

    def sum(self, function: Callable[[Tiles], Floats]) -> Floats:
        return function(self)

    def split(self, n_blocks: int) -> TileBlocks:
        """At most `n_blocks` views, each of whole tiles."""
        length = -(-len(self.array) // n_blocks) * TILE
        return TileBlocks(
            [
                Tiles(self.array[first // TILE :][: length // TILE], self.weights[first:][:length], first)
                for first in range(0, self.n_rows, length)
            ]
        )

    def pad(self, labels: Floats | Integers) -> Floats:
        """Labels, one row of them for each start, as the kernels take them."""
        padded = np.zeros((*labels.shape[:-1], self.n_padded))
        padded[..., : self.n_rows] = labels
        return padded

    def compute_statistics(
        self, layout: ParameterLayout, theta: Floats, labels: Floats | None = None
    ) -> Floats:
        """The sufficient statistics under `theta`, or under the `labels` of the whole table."""
        tile_labels = (
            _NO_LABELS if labels is None else self.pad(labels[self.start : self.start + self.n_rows])
        )
        result = np.empty(layout.n_statistics)
        expectation.compute_statistics(
            layout.table, layout.fields, theta, self.array, self.n_rows, tile_labels, result
        )
        return result

    def compute_posteriors(
        self, layout: ParameterLayout, theta: Floats, probabilities: Floats = _NO_PROBABILITIES
    ) -> Floats:
        """Results × rows, as `kernels.engine.expectation` lists them."""
        results = np.empty((expectation.N_RESULTS, self.n_padded))
        expectation.compute_posteriors(
            layout.table, layout.fields, theta, self.array, self.n_rows, results, probabilities
        )
        return results[:, : self.n_rows]


@dataclass(frozen=True)
class TileBlocks:
    """Rows in memory that several threads read. The sum is in block order, whatever the number of threads."""

    blocks: list[Tiles]

    def sum(self, function: Callable[[Tiles], Floats]) -> Floats:
        return reduce(np.add, parallel_map(function, self.blocks))


@dataclass(frozen=True)
class ColumnSelection:
    """The part of a table that a model reads: some `columns`, less an `origin`, and no weight on `excluded` rows.

    derive: computes the columns from a block, as for a design matrix. Only the length of `columns` then applies.
    """

    columns: Integers
    origin: Floats
    excluded: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    derive: Callable[[Block], Floats] | None = None

    @classmethod
    def from_width(cls, n_columns: int) -> Self:
        """All columns, unshifted."""
        return cls(np.arange(n_columns), np.zeros(n_columns))

    @classmethod
    def concatenate(cls, selections: Sequence[ColumnSelection], columns: Sequence[Integers]) -> Self:
        """One selection of a table, from `selections[i]` of its `columns[i]`."""
        pairs = list(zip(columns, selections, strict=True))
        excluded = np.array(sorted({row for part in selections for row in part.excluded.tolist()}), np.int64)
        origin = np.concatenate([selection.origin for selection in selections])
        if any(selection.derive for selection in selections):
            return cls(np.arange(len(origin)), 0 * origin, excluded, partial(_join_selected_values, pairs))
        return cls(
            np.concatenate([indices[selection.columns] for indices, selection in pairs]), origin, excluded
        )

    def select_values(self, block: Block, rows: Any = slice(None)) -> Floats:
        """What the kernels read of these `rows` of `block`."""
        if self.derive:
            return self.derive(block)[rows]
        return block.values[rows][:, self.columns] - self.origin

    def weights(self, block: Block) -> Floats:
        if not len(self.excluded):
            return block.weights
        return np.where(
            np.isin(block.start + np.arange(len(block.values)), self.excluded), 0.0, block.weights
        )

    def compute_ranges(self, rows: Rows) -> tuple[Floats, Floats]:
        """The minimum and maximum of each selected column among the weighted `rows`; NaN if it has no values."""
        minima, maxima = zip(*rows.map(self._compute_block_ranges), strict=True)
        return np.fmin.reduce(minima), np.fmax.reduce(maxima)

    def _compute_block_ranges(self, block: Block) -> tuple[Floats, Floats]:
        require_finite(block.values, allow_missing=True, first_row=block.start)
        values = block.values[self.weights(block) > 0][:, self.columns]
        return np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)

    def make_tiles(self, block: Block) -> Tiles:
        shape = (-(-len(block.values) // TILE), len(self.columns) + 1, TILE)
        tiles = Tiles(allocate_aligned(shape, allocate=np.empty), self.weights(block), block.start)
        values = np.ascontiguousarray(self.derive(block)) if self.derive else block.values
        expectation.fill_tiles(values, tiles.weights, self.columns, self.origin, tiles.array)
        return tiles


def _join_selected_values(pairs: Sequence[tuple[Integers, ColumnSelection]], block: Block) -> Floats:
    parts = [
        selection.select_values(block._replace(values=block.values[:, indices]))
        for indices, selection in pairs
        if len(indices)
    ]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


@dataclass(frozen=True)
class Stream:
    """Rows that are too many to hold as tiles."""

    rows: Rows
    column_selection: ColumnSelection

    def sum(self, function: Callable[[Tiles], Floats]) -> Floats:
        return self.rows.sum(partial(_apply_to_tiles, function, self.column_selection))


def _apply_to_tiles(
    function: Callable[[Tiles], Floats], column_selection: ColumnSelection, block: Block
) -> Floats:
    return function(column_selection.make_tiles(block))
