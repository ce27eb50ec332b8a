"""The mean distances that the silhouette needs, without a matrix of distances."""

import numpy as np

from mixtura.kernels.kmeans.nearest import TILE, compute_distance_pair, fill_tile
from mixtura.kernels.memory import allocate_zeros
from mixtura.kernels.simd import broadcast_strip, lane_sum, load_strip, sqrt, store
from mixtura.runtime.arrays import IntVector, Matrix, OutMatrix, OutVector
from mixtura.runtime.jit import kernel


@kernel
def sum_distances(
    queries: Matrix, values: Matrix, bounds: IntVector, sums: OutMatrix, reverse_sums: OutVector
) -> None:
    """`sums[i, k]` is the summed distance of query i from the rows `bounds[k]` to `bounds[k + 1] - 1`.

    Unless `reverse_sums` is empty, each of those rows adds to it its own summed distance from the queries.
    """
    tile = allocate_zeros(TILE * values.shape[1])
    buffer = allocate_zeros(TILE)
    for first in range(0, len(queries), TILE):
        fill_tile(queries, None, first, len(queries) - 1, tile, 0)
        for lane in range(TILE):
            buffer[lane] = first + lane < len(queries)
        is_query = load_strip(buffer, 0)
        for cluster in range(len(bounds) - 1):
            total = broadcast_strip(0.0)
            last = bounds[cluster + 1] - 1
            for row in range(bounds[cluster], last + 1, 2):
                to_one, to_other = compute_distance_pair(tile, 0, values, row, min(row + 1, last))
                to_one, to_other = sqrt(to_one), sqrt(to_other)
                total += to_one
                if len(reverse_sums):
                    reverse_sums[np.uint64(row)] += lane_sum(to_one * is_query)
                if row < last:
                    total += to_other
                    if len(reverse_sums):
                        reverse_sums[np.uint64(row + 1)] += lane_sum(to_other * is_query)
            store(buffer, 0, total)
            for lane in range(min(TILE, len(queries) - first)):
                sums[first + lane, cluster] = buffer[lane]
