"""The rows that an assessment works on: each stands for one observation, however the table was weighted."""

from dataclasses import dataclass

import numpy as np

from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Rows

_MIN_ROWS, MAX_ROWS = 2000, 20_000
_FLOP_COUNT = 2e7  # of one iteration on a subsample
_MIN_CLUSTER_ROWS = 50


@dataclass(frozen=True)
class Subsample:
    """`values` and `labels` of the rows at `indices`. A row of weight 3 is there three times.

    masses: how many of the table's rows each stands for. They are all 1 if the table is there whole.
    """

    values: Floats
    labels: Integers
    masses: Floats
    indices: Integers

    @property
    def is_whole(self) -> bool:
        return bool((self.masses == 1).all())

    def filter_rows(self, rows: np.ndarray) -> Subsample:
        return Subsample(self.values[rows], self.labels[rows], self.masses[rows], self.indices[rows])

    def drop_repetitions(self) -> Subsample:
        return self.filter_rows(np.unique(self.indices, return_index=True)[1])


def draw_subsample(
    rows: Rows, labels: Integers, rng: np.random.Generator, max_rows: int = MAX_ROWS
) -> Subsample:
    """All of a small table, or the same share of each cluster of a large one, and more of a tiny cluster."""
    weights, p = rows.weights, rows.n_columns
    sizes = np.bincount(labels, weights)
    limit = np.clip(_FLOP_COUNT / (len(sizes) * p * (p + 5)), _MIN_ROWS, max_rows)
    targets = np.minimum(sizes, np.maximum(sizes * limit / sizes.sum(), max(_MIN_CLUSTER_ROWS, 5 * p)))
    counts = np.where(sizes > 0, np.rint(targets).clip(1), 0).astype(np.int64)
    # One at a time, since there may be no room for a second array of this length.
    clusters = (np.flatnonzero(labels == cluster) for cluster in range(len(sizes)))
    drawn = []
    for members, size, count, is_whole in zip(clusters, sizes, counts, targets == sizes, strict=True):
        # One row from each of `count` intervals of equal weight, which gives a whole weight its own copies.
        offsets = (np.arange(count) + (0.5 if is_whole else rng.random(count))) * size / max(count, 1)
        within = (
            offsets.astype(np.int64) if weights is None else weights[members].cumsum().searchsorted(offsets)
        )
        drawn.append(members[within.clip(max=len(members) - 1)])
    indices = np.sort(np.concatenate(drawn))
    masses = np.where(targets == sizes, 1.0, sizes / counts.clip(1))
    return Subsample(rows.take(indices).values, labels[indices], masses[labels[indices]], indices)
