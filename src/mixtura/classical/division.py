"""Divisive trees: DIANA (Kaufman and Rousseeuw 1990, "Finding Groups in Data", chapter 6)."""

import heapq

import numpy as np

from mixtura.classical.agglomeration import PROGRESS_LABEL
from mixtura.classical.condensed import get_object_count
from mixtura.kernels.trees.splitting import compute_distance_totals, grow_splinter
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.threads import parallel_map


def build_divisive_tree(condensed: Floats) -> Floats:
    """Split the widest cluster until none is left. Returns rows (object, object, diameter), last split first."""
    n = get_object_count(condensed)
    totals = np.empty(n)
    max_distances = np.empty(n)
    farthest = np.empty(n, np.int64)
    in_splinter = np.zeros(n, bool)
    heap: list[tuple[float, int, Integers]] = []
    splits = []

    def enqueue(members: Integers, stale: Integers) -> None:
        if len(members) > 1:
            step = max(1, 2**19 // len(members))
            parallel_map(
                lambda start: compute_distance_totals(
                    condensed, members, stale[start : start + step], totals, max_distances, farthest
                ),
                range(0, len(stale), step),
            )
            heapq.heappush(heap, (-max_distances[members].max(), members[0], members))

    with progress.stage(PROGRESS_LABEL, n - 1) as advance:
        enqueue(np.arange(n), np.arange(n))
        while heap:
            negated_diameter, _, members = heapq.heappop(heap)
            if negated_diameter == 0 or len(members) == 2:
                splits += [(members[0], other, abs(negated_diameter)) for other in members[1:]]
                advance(len(members) - 1)
                continue
            to_splinter = np.zeros(len(members))
            moved = np.zeros(len(members), np.int64)
            count = 0
            while count >= 0:
                count = grow_splinter(condensed, members, totals, to_splinter, moved, count)
            in_splinter[members] = is_moved = moved == 1
            splinter = members[is_moved]
            remainder = members[~is_moved]
            splits.append((splinter[0], remainder[0], -negated_diameter))
            totals[members] -= to_splinter
            enqueue(splinter, splinter)
            # Only objects whose farthest object was removed are recomputed, so splitting off outliers is cheap.
            enqueue(remainder, remainder[in_splinter[farthest[remainder]]])
            advance(1)
    return np.array(splits[::-1], dtype=float)
