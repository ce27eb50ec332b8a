"""Categorical items that are independent within a class. Cells are codes from 0; NaN is no answer.

Every table has a row for each answer of each item, and a column for each class, padded to whole vectors. A
cell is then one look-up for `WIDTH` classes, however many answers its item has. Row 0 stands for no answer.
"""

import math

import numpy as np

from mixtura.kernels.engine.parts import TILE, matrix, vector
from mixtura.kernels.simd import WIDTH, broadcast, fma, load, log, maximum, sqrt, store, where
from mixtura.runtime.arrays import (
    IntMatrix,
    IntVector,
    Matrix,
    OutIntMatrix,
    OutIntVector,
    OutMatrix,
    OutVector,
    Vector,
)
from mixtura.runtime.jit import inline, kernel

# The free parameters are the ROOTS of the probabilities. No extrapolation can leave their range, though many
# probabilities tend to 0. FIRSTS holds each item's first row. INERTIA is the number of rows that the present
# probabilities count for in the next M-step.
ROOTS, LOGS, FIRSTS, INERTIA, BUNDLES, MEMBERS, COUNTS = range(7)

# Neighbouring items with few answers share one look-up, in a table of their joint patterns. BUNDLES has these
# columns for each item. MEMBERS lists the answers that make up each pattern.
BUNDLE, STRIDE, BASE = range(3)
BUNDLE_SIZE = 3

# Keeps a row possible in every class, and a class's probabilities defined where it has no answers.
FLOOR = 1e-15
# EM multiplies a probability, so one near 0 would seem converged while it grows. If an answer's expected count
# is below _MIN_COUNT and grows by the factor _MIN_GROWTH, it is raised to _RESET_COUNT.
_MIN_COUNT = 1e-4
_MIN_GROWTH = 1.02
_RESET_COUNT = 0.05

_HASH_MULTIPLIER = 6364136223846793005  # Knuth's multiplier for 64 bits


def scratch_rows(n_bundles: int, n_patterns: int) -> int:
    return n_bundles + WIDTH + math.ceil(n_patterns * WIDTH / TILE)


@inline
def _split_scratch(scratch: OutMatrix, n_bundles: int) -> tuple[OutIntMatrix, OutVector, OutVector]:
    """Each bundle's offset in the table, a vector for each row, and an aligned table of one vector's classes."""
    flat = scratch.reshape(scratch.size)
    return scratch.view(np.int64), flat[n_bundles * TILE :], flat[(n_bundles + WIDTH) * TILE :]


@kernel
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    logs = matrix(theta, fields, LOGS)
    members = matrix(theta, fields, MEMBERS)
    firsts = vector(theta, fields, FIRSTS)
    bundles = matrix(theta, fields, BUNDLES)
    n_bundles = int(bundles[len(columns) - 1, BUNDLE]) + 1
    offsets, by_row, table = _split_scratch(scratch, n_bundles)
    for j in range(len(columns)):
        bundle_offsets = offsets[int(bundles[j, BUNDLE])]
        step = bundles[j, STRIDE] * WIDTH
        base = bundles[j, BASE] * WIDTH
        for i in range(length if bundles[j, STRIDE] == 1 else 0):
            bundle_offsets[i] = base
        n_levels = firsts[j + 1] - firsts[j]
        for i in range(length):
            code = columns[j, i]
            bundle_offsets[i] += np.int64((code + 1) * step if (code >= 0) & (code < n_levels) else 0.0)
    for first_class in range(0, len(joint), WIDTH):
        for pattern in range(len(members)):
            total = broadcast(0.0)
            for member in range(BUNDLE_SIZE):
                total += load(logs, (int(members[pattern, member]), first_class))
            store(table, pattern * WIDTH, total)
        for i in range(0, length, 4):
            a = b = c = d = broadcast(0.0)
            for j in range(n_bundles):
                a += load(table, offsets[j, np.uint64(i)])
                b += load(table, offsets[j, np.uint64(i + 1)])
                c += load(table, offsets[j, np.uint64(i + 2)])
                d += load(table, offsets[j, np.uint64(i + 3)])
            store(by_row, i * WIDTH, a)
            store(by_row, (i + 1) * WIDTH, b)
            store(by_row, (i + 2) * WIDTH, c)
            store(by_row, (i + 3) * WIDTH, d)
        for lane in range(min(WIDTH, len(joint) - first_class)):
            for i in range(length):
                joint[np.uint64(first_class + lane), i] += by_row[np.uint64(i * WIDTH + lane)]


@kernel
def accumulate(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """The expected number of rows of each class that give each answer."""
    counts = matrix(statistics, fields, COUNTS)
    members = matrix(theta, fields, MEMBERS)
    n_bundles = int(matrix(theta, fields, BUNDLES)[len(columns) - 1, BUNDLE]) + 1
    offsets, by_row, table = _split_scratch(scratch, n_bundles)
    for first_class in range(0, len(responsibilities), WIDTH):
        for pattern in range(len(members)):
            store(table, pattern * WIDTH, broadcast(0.0))
        for i in range(length):
            store(by_row, i * WIDTH, broadcast(0.0))
        for lane in range(min(WIDTH, len(responsibilities) - first_class)):
            for i in range(length):
                by_row[np.uint64(i * WIDTH + lane)] = responsibilities[np.uint64(first_class + lane), i]
        for i in range(length):
            weights = load(by_row, i * WIDTH)
            for j in range(n_bundles):
                store(table, offsets[j, i], load(table, offsets[j, i]) + weights)
        for pattern in range(len(members)):
            for member in range(BUNDLE_SIZE):
                if members[pattern, member] > 0:
                    element = (int(members[pattern, member]), first_class)
                    store(counts, element, load(counts, element) + load(table, pattern * WIDTH))


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    roots = matrix(theta, fields, ROOTS)
    answers = matrix(statistics, fields, COUNTS)
    firsts = vector(theta, fields, FIRSTS)
    inertia = vector(theta, fields, INERTIA)
    for k in range(0, roots.shape[1], WIDTH):
        for j in range(len(firsts) - 1):
            first, end = int(firsts[j]), int(firsts[j + 1])
            answered = total = broadcast(0.0)
            for answer in range(first, end):
                answered += load(answers, (answer, k))
            for answer in range(first, end):
                old_probability = maximum(load(roots, (answer, k)) * load(roots, (answer, k)), FLOOR)
                count = fma(old_probability, inertia[0], load(answers, (answer, k)))
                reset_count = where(count > old_probability * answered * _MIN_GROWTH, _RESET_COUNT, count)
                count = where(count < _MIN_COUNT, where(answered > 1.0, reset_count, count), count)
                store(roots, (answer, k), count)
                total += count
            for answer in range(first, end):
                store(roots, (answer, k), sqrt(load(roots, (answer, k)) / total))
    inertia[0] = FLOOR


@kernel
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    roots = matrix(theta, fields, ROOTS)
    logs = matrix(theta, fields, LOGS)
    firsts = vector(theta, fields, FIRSTS)
    for k in range(0, roots.shape[1], WIDTH):
        for j in range(len(firsts) - 1):
            first, end = int(firsts[j]), int(firsts[j + 1])
            total = broadcast(0.0)
            for answer in range(first, end):
                total = fma(load(roots, (answer, k)), load(roots, (answer, k)), total)
            for answer in range(first, end):
                root = load(roots, (answer, k)) / sqrt(total)
                store(roots, (answer, k), root)
                store(logs, (answer, k), log(maximum(root * root, FLOOR)))
    return 0.0


@inline
def extend_hash(key: np.uint64, code: int) -> np.uint64:
    """The hash of a row's codes, from the `key` of those before `code`."""
    key = (key + np.uint64(code + 1)) * np.uint64(_HASH_MULTIPLIER)
    return key ^ (key >> np.uint64(32))


@kernel
def count_categories(
    values: Matrix,
    weights: Vector,
    columns: IntVector,
    firsts: IntVector,
    counts: OutVector,
    keys: OutIntVector,
) -> int:
    """Add up the weight of each answer, and give each row a 64-bit hash of its answers.

    Returns the flat position of the first value that is not a valid code, or -1.
    """
    for i in range(len(values)):
        key = np.uint64(0)
        for j in range(len(columns)):
            code = values[i, np.uint64(columns[j])]
            answer = 0
            if not math.isnan(code):
                if not (0 <= code < firsts[j + 1] - firsts[j] and code == math.floor(code)):
                    return i * values.shape[1] + columns[j]
                answer = firsts[j] + int(code)
            counts[np.uint64(answer)] += weights[i]
            key = extend_hash(key, answer)
        keys[i] = key
    return -1


@kernel
def cross_tabulate(values: Matrix, weights: Vector, firsts: IntVector, item: int, table: OutMatrix) -> None:
    """Add up the weight of each answer to `item` (a row of `table`) with each answer to an earlier item."""
    for i in range(len(values)):
        if values[i, item] >= 0:
            row = table[int(values[i, item])]
            for j in range(item):
                row[np.uint64(firsts[j] + values[i, j] if values[i, j] >= 0 else 0.0)] += weights[i]
