"""Traversals of a linkage matrix. A child comes before its parent, so each is a loop, however deep the tree."""

import numpy as np

from mixtura.kernels.pairwise import get_row_offset
from mixtura.runtime.arrays import IntVector, Matrix, OutIntVector, OutVector, Vector
from mixtura.runtime.jit import kernel


@kernel
def compute_node_positions(
    tree: Matrix, starts: OutIntVector, sizes: OutIntVector, max_heights: OutVector
) -> None:
    """For each node: the position of its first leaf, its leaf count, and the maximum height in its subtree."""
    n = len(tree) + 1
    for leaf in range(n):
        sizes[leaf] = 1
        max_heights[leaf] = 0.0
    for step in range(n - 1):
        left, right = int(tree[step, 0]), int(tree[step, 1])
        sizes[n + step] = sizes[left] + sizes[right]
        max_heights[n + step] = max(tree[step, 2], max_heights[left], max_heights[right])
    starts[2 * n - 2] = 0
    for step in range(n - 2, -1, -1):
        left, right = int(tree[step, 0]), int(tree[step, 1])
        starts[left], starts[right] = starts[n + step], starts[n + step] + sizes[left]


@kernel
def compute_cophenetic_sums(
    condensed: Vector,
    heights: Vector,
    positions: IntVector,
    joins: IntVector,
    mean: float,
    unit: float,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Σ d h and Σ d² over the pairs of the objects `start` to `stop` with later ones; d = (distance - mean) / unit.

    h is the height at which a pair is joined. `joins[k]` is the merge between the leaves at positions k and
    k + 1, so two leaves are joined by the latest merge between their positions.
    """
    n = len(positions)
    merge_heights = np.empty(n)
    products = squares = 0.0
    for i in range(start, stop):
        latest = 0
        for position in range(positions[i] + 1, n):
            latest = max(latest, joins[position - 1])
            merge_heights[position] = heights[latest]
        latest = 0
        for position in range(positions[i] - 1, -1, -1):
            latest = max(latest, joins[position])
            merge_heights[position] = heights[latest]
        offset = get_row_offset(n, i)
        for j in range(i + 1, n):
            distance = (condensed[offset + j] - mean) / unit
            products += distance * merge_heights[positions[j]]
            squares += distance * distance
    return products, squares
