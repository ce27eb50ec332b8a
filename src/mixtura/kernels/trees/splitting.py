"""The steps of a divisive tree (Kaufman and Rousseeuw 1990, "Finding Groups in Data", chapter 6)."""

import numpy as np

from mixtura.kernels.pairwise import get_row_offset
from mixtura.runtime.arrays import IntVector, OutIntVector, OutVector, Vector
from mixtura.runtime.jit import inline, kernel

_MAX_FLOPS_PER_CALL = 10_000_000
_TIE_TOLERANCE = 1e-12  # sums of the same distances in another order differ by rounding, and count as equal


@inline
def _get_distance(condensed: Vector, n: int, i: int, j: int) -> float:
    return 0.0 if i == j else condensed[get_row_offset(n, min(i, j)) + max(i, j)]


@kernel
def compute_distance_totals(
    condensed: Vector,
    members: IntVector,
    objects: IntVector,
    totals: OutVector,
    max_distances: OutVector,
    farthest: OutIntVector,
) -> None:
    """For each of `objects`: the sum of its distances to `members`, their maximum, and its last argmax."""
    for i in objects:
        total = 0.0
        max_distance = 0.0
        last = i
        for j in members:
            distance = _get_distance(condensed, len(totals), i, j)
            total += distance
            if distance >= max_distance:
                max_distance = distance
                last = j
        totals[i] = total
        max_distances[i] = max_distance
        farthest[i] = last


@kernel
def grow_splinter(
    condensed: Vector,
    members: IntVector,
    totals: Vector,
    to_splinter: OutVector,
    moved: OutIntVector,
    count: int,
) -> int:
    """Move members to a splinter group of `count`. Returns its new size, negated once it is complete.

    The next to move is the one whose mean distance to the remaining members most exceeds its mean distance to
    the splinter group; among equals, the first. `to_splinter` and `moved` have one value for each member.
    """
    size = len(members)
    for _ in range(1 + _MAX_FLOPS_PER_CALL // size):
        if count == size - 1:
            return -count
        selected = -1
        max_gain = 0.0 if count else -np.inf
        remainder_weight = 1 / (size - count - 1)
        splinter_weight = 1 / max(count, 1)
        for index in range(size):
            to_remainder = (totals[members[index]] - to_splinter[index]) * remainder_weight
            gain = to_remainder - to_splinter[index] * splinter_weight
            if gain - _TIE_TOLERANCE * to_remainder > max_gain and not moved[index]:
                selected = index
                max_gain = gain
        if selected < 0:
            return -count
        moved[selected] = 1
        count += 1
        for index in range(size):
            to_splinter[index] += _get_distance(condensed, len(totals), members[selected], members[index])
    return count
