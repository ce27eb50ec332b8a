"""Starting centres for k-means, drawn from rows that are held as tiles."""

import numpy as np

from mixtura.kernels.kmeans.nearest import TILE, compute_distance_pair
from mixtura.kernels.memory import allocate_zeros
from mixtura.kernels.simd import broadcast_strip, lane_sum, load_strip, minimum, store, where
from mixtura.runtime.arrays import Cube, Matrix, OutCube, OutVector, Vector
from mixtura.runtime.jit import device, kernel


@device
def _draw_row(masses: Vector, uniform: float) -> int:
    """A row drawn in proportion to its mass; row 0 if there is no mass."""
    total = broadcast_strip(0.0)
    for first in range(0, len(masses), TILE):
        total += load_strip(masses, first)
    remaining = uniform * lane_sum(total)
    selected = 0
    for first in range(0, len(masses), TILE):
        mass = lane_sum(load_strip(masses, first))
        if remaining < mass:
            selected = first
            break
        remaining -= mass
    for row in range(selected, selected + TILE):
        if masses[row] > 0:
            selected = row
            remaining = remaining - masses[row]
            if remaining < 0:
                break
    return selected


@device
def _select_candidate(
    tiles: Vector,
    weights: Vector,
    candidates: Matrix,
    by_distance: bool,
    masses: Vector,
    remaining: OutVector,
) -> int:
    """Fill `remaining` with the masses that each candidate would leave, and return the argmin of their sums."""
    n_padded = len(weights)
    (n_trials, n_columns) = candidates.shape
    best = 0
    min_mass = np.inf
    for trial in range(0, n_trials, 2):
        other = min(trial + 1, n_trials - 1)
        one_total = other_total = broadcast_strip(0.0)
        for row in range(0, n_padded, TILE):
            to_one, to_other = compute_distance_pair(tiles, row * n_columns, candidates, trial, other)
            weight = load_strip(weights, row)
            old_mass = load_strip(masses, row)
            mass = minimum(weight * (to_one if by_distance else where(to_one > 0, 1.0, 0.0)), old_mass)
            store(remaining, trial * n_padded + row, mass)
            one_total += mass
            if other > trial:
                mass = minimum(weight * to_other, old_mass)
                store(remaining, other * n_padded + row, mass)
            other_total += mass
        for candidate, total in ((trial, lane_sum(one_total)), (other, lane_sum(other_total))):
            if total < min_mass * (1 - 1e-12):  # rounding must not break ties
                best = candidate
                min_mass = total
    return best


@kernel
def seed_centers(
    values: Matrix,
    tiles: Vector,
    weights: Vector,
    uniforms: Cube,
    by_distance: bool,
    first: int,
    last: int,
    masses: OutVector,
    centers: OutCube,
) -> None:
    """Draw the centres `first` to `last - 1` of each start, from `uniforms` (starts × K × trials).

    A row's mass is its weight, times its squared distance from the nearest centre so far if `by_distance`,
    else times 0 or 1 for whether it differs from them all. Of the trials, the one that leaves the least mass
    is kept. `masses` carries a single start over from one call to the next.
    """
    n_starts, n_centers, n_trials = uniforms.shape
    n_padded = len(weights)
    n_columns = values.shape[1]
    candidates = allocate_zeros((n_trials, n_columns))
    remaining = allocate_zeros(n_trials * n_padded)
    for start in range(n_starts):
        if first == 0:
            for row in range(n_padded):
                masses[row] = np.inf
        for center in range(first, last):
            trials = n_trials if center else 1
            for trial in range(trials):
                row = _draw_row(masses if center else weights, uniforms[start, center, trial])
                row = min(row, len(values) - 1)  # infinite cells can give mass to the padding
                for column in range(n_columns):
                    candidates[trial, column] = values[row, column]
            best = 0
            if trials > 1 or center < n_centers - 1:
                best = _select_candidate(tiles, weights, candidates[:trials], by_distance, masses, remaining)
                for row in range(0, n_padded, TILE):
                    store(masses, row, load_strip(remaining, best * n_padded + row))
            for column in range(n_columns):
                centers[start, center, column] = candidates[best, column]
