"""The E-step's results for each row of a block, at fixed parameters."""

from typing import NamedTuple

import numpy as np

from mixtura.engine.layout import ParameterLayout, Part
from mixtura.engine.membership import make_layout
from mixtura.engine.tiles import ColumnSelection, Tiles
from mixtura.kernels.engine.components import add_log_densities
from mixtura.kernels.engine.expectation import LABEL, ROW_DENSITY
from mixtura.runtime.arrays import Floats, allocate_aligned
from mixtura.runtime.blocks import Block


def compute_part_log_densities(part: Part, n_components: int, tiles: Tiles) -> Floats:
    """K×n: the log-density of one distribution at its initial parameters, without mixing weights."""
    layout = make_layout(np.ones(n_components), part)
    joint = allocate_aligned((len(tiles.array), n_components, tiles.array.shape[2]), allocate=np.zeros)
    add_log_densities(layout.table[-1], layout.fields, layout.prepare_parameters(), tiles.array, joint)
    return joint.swapaxes(0, 1).reshape(n_components, -1)[:, : tiles.n_rows]


class Evaluator(NamedTuple):
    """A prepared `theta` in its `layout`, applied to the `column_selection` of each block."""

    layout: ParameterLayout
    theta: Floats
    column_selection: ColumnSelection

    def compute_labels(self, block: Block) -> Floats:
        """The most probable component of each row."""
        return self._compute_result(LABEL, block)

    def compute_log_densities(self, block: Block) -> Floats:
        return self._compute_result(ROW_DENSITY, block)

    def compute_probabilities(self, block: Block) -> Floats:
        """The posterior probability of each component, n×K, and in a last column that of any noise."""
        tiles = self.column_selection.make_tiles(block)
        probabilities = np.empty((self.layout.n_labels, tiles.n_padded))
        tiles.compute_posteriors(self.layout, self.theta, probabilities)
        return probabilities[:, : tiles.n_rows].T

    def _compute_result(self, result: int, block: Block) -> Floats:
        tiles = self.column_selection.make_tiles(block)
        return tiles.compute_posteriors(self.layout, self.theta)[result].copy()
