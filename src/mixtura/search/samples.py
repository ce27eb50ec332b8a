"""The rows that a search runs on: all of a small table, and a weighted sample of a large one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mixtura.engine.layout import ParameterLayout
from mixtura.engine.tiles import ColumnSelection, Tiles
from mixtura.kernels.engine.expectation import ROW_DENSITY
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block, Rows

Embedding = Callable[[Floats], Floats]

MAX_IN_MEMORY_ROWS = 20_000  # up to this size, the best candidates are refined on all rows

_N_REFERENCE_ROWS = 400
_NEIGHBOUR_RANK = 4


def take_subsample(rows: Rows) -> Block:
    """All of a small table, or rows spread evenly over a large one."""
    if rows.n_rows <= MAX_IN_MEMORY_ROWS:
        return rows.take(np.arange(rows.n_rows))
    # One random row from each interval, since a fixed stride could coincide with a period of the table.
    edges = np.linspace(0, rows.n_rows, MAX_IN_MEMORY_ROWS + 1).astype(np.int64)
    return rows.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))


@dataclass(frozen=True)
class SearchSample:
    """Distinct rows, with their counts as weights.

    values: the selected columns, minus their origin.
    points: the rows in a space without units, in which starts are drawn; stored as columns, p×n.
    row_weight: the weight of a row that represents one observation.
    """

    values: Floats
    points: Floats
    tiles: Tiles
    row_weight: float = 1.0

    @classmethod
    def from_block(cls, block: Block, column_selection: ColumnSelection, embed: Embedding) -> SearchSample:
        """The rows of `block`, merged and ordered so that the order of rows and columns cannot matter."""
        weights = column_selection.weights(block)
        values = column_selection.select_values(block, weights > 0)
        weights = weights[weights > 0]
        points = embed(values)
        centered = points - weights @ points / weights.sum()
        # Single precision keeps rounding from reordering equal distances; the second key breaks those ties.
        distances = np.einsum("ij,ij->i", centered, centered).astype(np.float32)
        order = np.lexsort(
            (np.einsum("ij,j->i", points, np.sqrt(np.arange(2.0, points.shape[1] + 2))), distances)
        )
        bits = np.ascontiguousarray(values[order] + 0.0).view(np.int64)
        first_indices = np.flatnonzero(np.r_[True, (bits[1:] != bits[:-1]).any(1)])
        return cls.from_arrays(
            values[order[first_indices]],
            points[order[first_indices]],
            np.add.reduceat(weights[order], first_indices),
        )

    @classmethod
    def from_arrays(
        cls, values: Floats, points: Floats, weights: Floats, row_weight: float = 1.0
    ) -> SearchSample:
        all_columns = ColumnSelection(np.arange(values.shape[1]), np.zeros(values.shape[1]))
        tiles = all_columns.make_tiles(Block.from_values(values, weights))
        return cls(values, np.ascontiguousarray(points.T), tiles, row_weight)

    @property
    def weights(self) -> Floats:
        return self.tiles.weights

    @cached_property
    def density_quantiles(self) -> Floats:
        """For each row, the share of the weight in sparser regions, by the distance to a near neighbour.

        Such distances separate clusters from uniform noise (Byers and Raftery 1998). The neighbours are a
        systematic sample, so that the cost is linear in the rows.
        """
        targets = (np.arange(_N_REFERENCE_ROWS) + 0.5) * self.weights.sum() / _N_REFERENCE_ROWS
        references = self.points[:, np.unique(self.weights.cumsum().searchsorted(targets))]
        rank = min(_NEIGHBOUR_RANK, references.shape[1] - 1)
        offsets = (references**2).sum(0) - 2 * self.points.T @ references
        offsets.partition(rank, axis=1)
        # Single precision keeps rounding from reordering equal distances.
        distances = (offsets[:, rank] + (self.points**2).sum(0)).astype(np.float32)
        order = np.argsort(-distances, kind="stable")
        quantiles = np.empty(len(order))
        quantiles[order] = self.weights[order].cumsum() / self.weights.sum()
        return quantiles

    @cached_property
    def whitened(self) -> Floats:
        """The decorrelated points, in which elongated parallel clusters are closer to spherical."""
        centered = self.points - (self.points @ self.weights / self.weights.sum())[:, None]
        variances, axes = np.linalg.eigh((centered * self.weights) @ centered.T)
        spanned = variances > 1e-10 * variances[-1]
        return (axes[:, spanned] / np.sqrt(variances[spanned])).T @ centered


@dataclass(frozen=True)
class Sampler:
    """Importance sampling that favours rows of low density under a pilot fit.

    The rows of a small cluster have a low density, so most are kept where a uniform sample would miss them.
    `densities` are the pilot's sorted log densities on a uniform sample, which map a density to its rank.
    """

    column_selection: ColumnSelection
    layout: ParameterLayout
    theta: Floats
    densities: Floats

    def draw_sample(
        self, rows: Rows, total_weight: float, size: int, seed: int, embed: Embedding
    ) -> SearchSample:
        """About `size` rows, weighted to represent all.

        The weights add up to the number of rows drawn, so that the likelihood reflects the size of the sample.
        """
        ranks = np.linspace(0, rows.n_rows, len(self.densities) + 1)[1:]
        # Half of the sample is uniform, and half in inverse proportion to the rank.
        rates = size / 2 / total_weight * (1 + rows.n_rows / np.log(rows.n_rows) / ranks)
        parts = rows.map(partial(self._draw_block, rates, seed))
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        factor = len(weights) / weights.sum()
        return SearchSample.from_arrays(values, embed(values), weights * factor, factor)

    def _draw_block(self, rates: Floats, seed: int, block: Block) -> tuple[Floats, Floats]:
        tiles = self.column_selection.make_tiles(block)
        densities = tiles.compute_posteriors(self.layout, self.theta)[ROW_DENSITY]
        probabilities = np.minimum(1.0, tiles.weights * np.interp(densities, self.densities, rates))
        is_drawn = np.random.default_rng([seed, block.start]).random(len(probabilities)) < probabilities
        values = self.column_selection.select_values(block, is_drawn)
        return values, tiles.weights[is_drawn] / probabilities[is_drawn]
