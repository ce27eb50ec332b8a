"""Heaping: an excess of round values, such as whole numbers among scale means. The dips between heaps are no gaps."""

import numpy as np

from mixtura.runtime.arrays import Floats

_MIN_EXCESS = 1.5  # the count of a heap over that of either adjacent value
_MIN_ADJACENT_COUNT = 3  # below it, the column is continuous or the value is a cluster of its own


def spread_heaps(column: Floats, rng: np.random.Generator) -> Floats:
    """`column`, with the excess rows of each heap spread uniformly over the values that round to it."""
    levels, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
    heaps = levels[2:-2][_find_heaps(counts)] if len(levels) > 4 else levels[:0]
    if len(heaps) < 2:
        return column
    spacing = np.diff(heaps).min()
    positions = (levels - heaps[0]) / spacing
    padded = np.pad(counts, 1, mode="reflect")
    excess_shares = 1 - (padded[:-2] + padded[2:]) / (2 * counts)
    excess_shares[~np.isclose(positions, positions.round(), rtol=0, atol=1e-6)] = 0
    is_spread = rng.random(len(column)) < excess_shares[indices]
    return np.where(is_spread, column + spacing * rng.uniform(-0.5, 0.5, len(column)), column)


def _find_heaps(counts: np.ndarray) -> np.ndarray:
    """Which of the `counts[2:-2]` are spikes on a flat base. The mode of a rounded cluster is log-concave instead."""
    windows = np.lib.stride_tricks.sliding_window_view(counts, 5)
    center, adjacent, outer = windows[:, 2], windows[:, [1, 3]], windows[:, [0, 4]]
    return (
        (center > _MIN_EXCESS * adjacent.max(1))
        & (adjacent.min(1) >= _MIN_ADJACENT_COUNT)
        & (center * outer.mean(1) > adjacent.mean(1) ** 2)
    )
