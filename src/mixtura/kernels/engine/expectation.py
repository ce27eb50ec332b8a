"""One pass over the rows: the E-step, fused with the sufficient statistics or with each row's results."""

import numpy as np

from mixtura.kernels.engine.parts import (
    ACCUMULATE,
    END_COLUMN,
    END_SCRATCH,
    FIRST_COLUMN,
    FIRST_FIELD,
    FIRST_SCRATCH,
    LOG_DENSITY,
    N_LABELS,
    TILE,
    call_accumulate,
    call_log_density,
)
from mixtura.kernels.memory import allocate_zeros
from mixtura.kernels.simd import (
    STRIP,
    Lanes,
    absolute,
    broadcast_strip,
    exp,
    fma,
    lane_sum,
    load_strip,
    log,
    maximum,
    store,
    where,
)
from mixtura.runtime.arrays import (
    Cube,
    IntMatrix,
    IntVector,
    Matrix,
    OutCube,
    OutMatrix,
    OutVector,
    Vector,
)
from mixtura.runtime.jit import borrowing, device, inline, kernel

# A vector of statistics starts with the log-likelihood and the K counts.
LOG_LIKELIHOOD = 0
COUNTS = 1
# The rows of what `compute_posteriors` gives.
ROW_DENSITY, LABEL, RUNNER_UP, MARGIN, LOG_CERTAINTY, ENTROPY = range(6)
N_RESULTS = 6

# Under given labels, this share of each row also counts as noise, since EM never leaves a weight of 0.
_MIN_NOISE_SHARE = 0.01


@kernel
@borrowing
def fill_tiles(values: Matrix, weights: Vector, columns: IntVector, origin: Vector, tiles: OutCube) -> None:
    """Lay out `values[:, columns] - origin` tile by tile. The weights follow as a last column."""
    for t in range(len(tiles)):
        first = t * TILE
        length = min(TILE, len(values) - first)
        for j in range(len(columns)):
            column = np.uint64(columns[j])
            shift = origin[j]
            for i in range(length):
                tiles[t, j, i] = values[np.uint64(first + i), column] - shift
        for i in range(length):
            tiles[t, len(columns), i] = weights[first + i]
        for i in range(length, TILE):
            for j in range(len(columns) + 1):
                tiles[t, j, i] = 0.0


@inline
@borrowing
def _count_labels(parts: IntMatrix) -> int:
    """K, or K + 1 with a noise component."""
    n_labels = parts[0, N_LABELS]
    for index in range(1, len(parts)):
        n_labels = max(n_labels, parts[index, N_LABELS])
    return n_labels


@inline
def _get_padded_length(n_rows: int, tile: int) -> int:
    return (min(TILE, n_rows - tile * TILE) + STRIP - 1) // STRIP * STRIP


@device
@borrowing
def _compute_log_joint(
    parts: IntMatrix,
    fields: IntMatrix,
    theta: Vector,
    tile: Matrix,
    length: int,
    joint: OutMatrix,
    scratch: OutMatrix,
) -> None:
    for part in parts:
        columns = tile[part[FIRST_COLUMN] : part[END_COLUMN]]
        part_scratch = scratch[part[FIRST_SCRATCH] : part[END_SCRATCH]]
        part_joint = joint[: part[N_LABELS]]
        call_log_density(
            part[LOG_DENSITY], (fields[part[FIRST_FIELD] :], theta, columns, length, part_joint, part_scratch)
        )


@inline
@borrowing
def _exponentiate(joint: OutMatrix, i: int) -> tuple[Lanes, Lanes]:
    """Turn a strip of log joint densities into relative ones. Returns the largest, and their sum."""
    max_log_joint = load_strip(joint, (0, i))
    for k in range(1, len(joint)):
        max_log_joint = maximum(max_log_joint, load_strip(joint, (k, i)))
    total = broadcast_strip(0.0)
    for k in range(len(joint)):
        relative = exp(load_strip(joint, (k, i)) - max_log_joint)
        store(joint, (k, i), relative)
        total += relative
    return max_log_joint, total


@device
@borrowing
def _accumulate_tile(
    parts: IntMatrix,
    fields: IntMatrix,
    theta: Vector,
    tile: Matrix,
    length: int,
    labels: Vector,
    work: OutMatrix,
    statistics: OutVector,
) -> None:
    n_components = fields[0, 1]
    n_labels = _count_labels(parts)
    weight = len(tile) - 1
    max_log_joints = work[0]
    factors = work[1]
    joint = work[2 : 2 + n_labels]
    scratch = work[2 + n_labels :]
    # Also with labels, since a part may leave in its scratch what it then accumulates.
    _compute_log_joint(parts, fields, theta, tile, length, joint, scratch)
    for i in range(0, length, STRIP):
        if len(labels):
            for k in range(n_labels):
                min_share = 0.0 if k < n_components else _MIN_NOISE_SHARE
                store(joint, (k, i), where(absolute(load_strip(labels, i) - k) < 0.5, 1.0, min_share))
            max_log_joint = broadcast_strip(0.0)
            total = broadcast_strip(1.0)
        else:
            max_log_joint, total = _exponentiate(joint, i)
        store(max_log_joints, i, max_log_joint)
        store(factors, i, total)
    # A loop of its own lets the processor overlap the long chains of several strips.
    log_likelihood = broadcast_strip(0.0)
    for i in range(0, length, STRIP):
        weights = load_strip(tile, (weight, i))
        total = load_strip(factors, i)
        log_likelihood = fma(weights, load_strip(max_log_joints, i) + log(total), log_likelihood)
        store(factors, i, weights / total)
    statistics[LOG_LIKELIHOOD] += lane_sum(log_likelihood)
    for k in range(n_labels):
        count = broadcast_strip(0.0)
        for i in range(0, length, STRIP):
            responsibilities = load_strip(joint, (k, i)) * load_strip(factors, i)
            store(joint, (k, i), responsibilities)
            count += responsibilities
        if k < n_components:  # the noise count is a statistic of its part
            statistics[COUNTS + k] += lane_sum(count)
    for part in parts:
        columns = tile[part[FIRST_COLUMN] : part[END_COLUMN]]
        part_scratch = scratch[part[FIRST_SCRATCH] : part[END_SCRATCH]]
        part_joint = joint[: part[N_LABELS]]
        call_accumulate(
            part[ACCUMULATE],
            (fields[part[FIRST_FIELD] :], theta, columns, length, part_joint, part_scratch, statistics),
        )


@kernel
def compute_statistics(
    parts: IntMatrix,
    fields: IntMatrix,
    theta: Vector,
    tiles: Cube,
    n_rows: int,
    labels: Vector,
    statistics: OutVector,
) -> None:
    """The log-likelihood and sufficient statistics of the rows under `theta`.

    `labels`, unless empty, replace the E-step's memberships; a row labelled -1 is left out, and K is noise.
    """
    work = allocate_zeros((2 + _count_labels(parts) + parts[-1, END_SCRATCH], TILE))
    for j in range(len(statistics)):
        statistics[j] = 0.0
    for t in range(len(tiles)):
        _accumulate_tile(
            parts,
            fields,
            theta,
            tiles[t],
            _get_padded_length(n_rows, t),
            labels[t * TILE :],
            work,
            statistics,
        )


@kernel
def compute_posteriors(
    parts: IntMatrix,
    fields: IntMatrix,
    theta: Vector,
    tiles: Cube,
    n_rows: int,
    results: OutMatrix,
    probabilities: OutMatrix,
) -> None:
    """Each row's log-density, two most probable components, their log odds, the first's log-probability, and
    the entropy.

    `probabilities`, unless empty, gets all of them. Both outputs have a column for each row of the tiles.
    A noise component has the label K.
    """
    n_labels = _count_labels(parts)
    work = allocate_zeros((n_labels + parts[-1, END_SCRATCH], TILE))
    joint = work[:n_labels]
    scratch = work[n_labels:]
    for t in range(len(tiles)):
        length = _get_padded_length(n_rows, t)
        _compute_log_joint(parts, fields, theta, tiles[t], length, joint, scratch)
        for i in range(0, length, STRIP):
            row = t * TILE + i
            max_log_joint = second = broadcast_strip(-np.inf)
            label = runner_up = total = moment = broadcast_strip(0.0)
            for k in range(n_labels):
                value = load_strip(joint, (k, i))
                runner_up = where(value > max_log_joint, label, where(value > second, k, runner_up))
                second = where(value > max_log_joint, max_log_joint, maximum(value, second))
                label = where(value > max_log_joint, k, label)
                max_log_joint = maximum(value, max_log_joint)
            for k in range(n_labels):
                log_ratio = load_strip(joint, (k, i)) - max_log_joint
                ratio = exp(log_ratio)
                store(joint, (k, i), ratio)
                total += ratio
                moment = fma(ratio, maximum(log_ratio, -1e300), moment)  # 0 × -inf is NaN
            if len(probabilities):
                for k in range(n_labels):
                    store(probabilities, (k, row), load_strip(joint, (k, i)) / total)
            log_total = log(total)
            store(results, (ROW_DENSITY, row), max_log_joint + log_total)
            store(results, (LABEL, row), label)
            store(results, (RUNNER_UP, row), runner_up)
            store(results, (MARGIN, row), max_log_joint - second)
            store(results, (LOG_CERTAINTY, row), 0.0 - log_total)
            store(results, (ENTROPY, row), log_total - moment / total)
