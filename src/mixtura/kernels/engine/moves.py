"""Changes to a partition, from which the search restarts EM."""

import math

import numpy as np

from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import device, kernel

# A move empties the cluster DROP, unless that is -1. It then makes a new cluster, unless KIND is NOTHING.
DROP, KIND, TARGET, SIZE = range(4)
# HALVE cuts the cluster TARGET across its long axis, and CUT across a random one. CORE takes the rows near
# its centre. BIRTH takes about SIZE rows around the row TARGET.
NOTHING, HALVE, CUT, CORE, BIRTH = range(5)


@device
def _compute_squared_distances(columns: Matrix, center: Vector, out: OutVector) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(len(columns)):
        for i in range(len(out)):
            out[i] += (columns[j, i] - center[j]) ** 2


@device
def _dot(a: Vector, b: Vector) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@device
def _estimate_radius(distances: Vector, size: int) -> float:
    """About the `size`-th smallest distance, by bisection."""
    low, high = 0.0, 0.0
    for i in range(len(distances)):
        high += distances[i] * 2 / len(distances)
    for _ in range(14):
        middle = (low + high) / 2
        count = 0
        for i in range(len(distances)):
            count += distances[i] < middle
        low, high = (middle, high) if count < size else (low, middle)
    return high


@device
def _project_members(
    columns: Matrix, members: Vector, center: Vector, direction: OutVector, steps: int, out: OutVector
) -> None:
    """The members' offsets along `direction`, after `steps` of power iteration toward their long axis."""
    for step in range(steps + 1):
        for j in range(len(columns) if step else 0):
            direction[j] = _dot(out, columns[j])
        for i in range(len(out)):
            out[i] = 0.0
        norm = math.sqrt(_dot(direction, direction))
        for j in range(len(columns)):
            factor = direction[j] / norm
            for i in range(len(out)):
                out[i] += members[i] * factor * (columns[j, i] - center[j])


@kernel
def apply_moves(
    columns: Matrix,
    weights: Vector,
    labels: Vector,
    runners_up: Vector,
    n_clusters: int,
    moves: IntMatrix,
    noise: Vector,
    out: OutMatrix,
) -> None:
    """The labels after each move, numbered without gaps. `columns` is p×n; `noise` has 2n normal values."""
    p, n = columns.shape
    members = np.empty(n)
    scores = np.empty(n)
    center = np.empty(p)
    direction = np.empty(p)
    for m in range(len(moves)):
        drop = moves[m, DROP]
        kind = moves[m, KIND]
        target = moves[m, TARGET]
        total = 0.0
        for i in range(n):
            out[m, i] = runners_up[i] if labels[i] == drop else labels[i]
            members[i] = weights[i] if out[m, i] == target else 0.0
            total += members[i]
        for j in range(p):
            center[j] = columns[j, target] if kind == BIRTH else _dot(members, columns[j]) / total
        threshold = 0.0
        if kind in (HALVE, CUT):
            # A random combination of the members is a direction that does not depend on the order of the columns.
            for j in range(p):
                direction[j] = 0.0
                for i in range(n):
                    direction[j] += noise[m % n + i] * members[i] * (columns[j, i] - center[j])
            _project_members(columns, members, center, direction, 4 if kind == HALVE else 0, scores)
        else:
            _compute_squared_distances(columns, center, scores)
            threshold = (
                _estimate_radius(scores, moves[m, SIZE]) if kind == BIRTH else _dot(members, scores) / total
            )
        for i in range(n):
            if kind != NOTHING and scores[i] < threshold and (kind == BIRTH or members[i] > 0):
                out[m, i] = n_clusters
            if 0 <= drop < out[m, i]:
                out[m, i] -= 1
