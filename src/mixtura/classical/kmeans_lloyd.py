"""Lloyd's algorithm on any `Rows`: in memory, in a file or on a cluster."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from mixtura.errors import InputError
from mixtura.kernels.kmeans.lloyd import find_stale_rows, move_centers, reassign_rows
from mixtura.kernels.kmeans.nearest import OutLabels, label_rows, summarize_rows
from mixtura.runtime.arrays import Floats, Integers, require_finite
from mixtura.runtime.blocks import ArrayRows, Block, MappedRows, Rows, get_block_length
from mixtura.runtime.threads import parallel_map, raise_if_cancelled

_MIN_FLOPS_PER_TASK = 2**21  # rows × columns × centres that amortize the start of a thread
_MAX_FLOPS_PER_CALL = 2**31  # and that return soon enough for Ctrl-C
MIN_SPREAD = 1e-150  # its square is near the smallest normal float
_NO_WEIGHTS = np.empty(0)


class TooFewRowsError(InputError):
    """There are fewer distinct rows than clusters."""


class LloydRun(NamedTuple):
    """The result of Lloyd's algorithm. The inertia is NaN until a pass has measured it."""

    centers: Floats
    n_iter: int
    converged: bool
    inertia: float = math.nan


class ClusterTotals(NamedTuple):
    """For each centre: its weight, its inertia, the increase in inertia if it is removed, its first row."""

    sizes: Floats
    inertias: Floats
    utilities: Floats
    first_rows: Floats


class ScaledRows(MappedRows):
    """The rows of `source` under a linear map, which is applied block by block."""

    def __init__(self, source: Rows, scale: Callable[[Floats], Floats]) -> None:
        super().__init__(
            source, partial(_scale_block, scale), scale(np.zeros((1, source.n_columns))).shape[1]
        )
        self.scale = scale


def _scale_block(scale: Callable[[Floats], Floats], block: Block) -> Block:
    return block._replace(values=scale(block.values))


def raise_non_finite_error(rows: Rows) -> NoReturn:
    """Raise InputError with the cause of a non-finite sum over `rows`: NaN, infinity or overflow."""
    for _ in (rows.source if isinstance(rows, ScaledRows) else rows).map(_require_finite):
        pass
    raise InputError("The squared distances between the rows of X overflow. Divide X by a power of ten.")


def require_no_underflow(rows: Rows) -> None:
    """Reject a column whose values differ by so little that it would look constant in squared distances."""
    ranges = np.ptp(np.vstack(list(rows.map(_compute_bounds))), axis=0)
    for j in np.flatnonzero((ranges > 0) & (ranges < MIN_SPREAD)):
        raise InputError(
            f"The squared distances in column {j} (counted from 0) underflow. Multiply it by a power of ten."
        )


def _compute_bounds(block: Block) -> Floats:
    return np.stack([block.values.min(0), block.values.max(0)])


def _require_finite(block: Block) -> None:
    require_finite(block.values, first_row=block.start)


def _sum_weighted_rows(block: Block) -> Floats:
    with np.errstate(all="ignore"):
        return np.append(block.weights @ block.values, block.weights.sum())


def compute_column_means(rows: Rows) -> Floats:
    sums = rows.sum(_sum_weighted_rows)
    if not np.isfinite(sums).all():
        raise_non_finite_error(rows)
    return sums[:-1] / sums[-1]


def assign_block(centers: Floats, block: Block) -> tuple[OutLabels, Floats, Floats]:
    """The labels, squared distances and totals of `summarize_rows`."""
    n_rows = len(block.values)
    labels = np.empty(n_rows, np.int16)
    distances = np.empty(n_rows)
    totals = np.zeros((4, len(centers)))
    summarize_rows(block.values, block.weights, centers, labels, distances, totals)
    return labels, distances, totals


def _summarize_block(
    centers: Floats, with_labels: bool, block: Block
) -> tuple[OutLabels | None, int, Floats]:
    labels, _, totals = assign_block(centers, block)
    totals[3] = np.where(totals[3], block.start + len(labels) - totals[3], np.inf)
    return labels if with_labels else None, block.start, totals


def compute_cluster_totals(rows: Rows, centers: Floats, labels: Integers | None = None) -> ClusterTotals:
    """One pass that computes the totals of each cluster, and fills `labels` if they are given."""
    totals = None
    for block_labels, start, part in rows.map(partial(_summarize_block, centers, labels is not None)):
        if labels is not None and block_labels is not None:
            labels[start : start + len(block_labels)] = block_labels
        if totals is None:
            totals = part
        else:
            totals[:3] += part[:3]
            np.minimum(totals[3], part[3], out=totals[3])
    assert totals is not None
    if not totals[1].sum() < np.inf:
        raise_non_finite_error(rows)
    return ClusterTotals(*totals)


def _label_block(centers: Floats, center_labels: Integers, block: Block) -> OutLabels | None:
    labels = np.empty(len(block.values), np.int16)
    return labels if label_rows(block.values, centers, center_labels, labels) else None


def predict_labels(rows: Rows, centers: Floats, center_labels: Integers) -> Integers:
    """For each row, `center_labels` of its nearest centre."""
    labels = np.empty(rows.n_rows, np.int64)
    start = 0
    for block_labels in rows.map(partial(_label_block, centers, center_labels)):
        if block_labels is None:
            raise_non_finite_error(rows)
        labels[start : start + len(block_labels)] = block_labels
        start += len(block_labels)
    return labels


def add_inertia(rows: Rows, run: LloydRun) -> LloydRun:
    """`run` with its inertia."""
    return (
        run._replace(inertia=compute_cluster_totals(rows, run.centers).inertias.sum())
        if math.isnan(run.inertia)
        else run
    )


def _compute_block_sums(centers: Floats, anchors: Floats, block: Block) -> Floats:
    n_rows = len(block.values)
    sums = np.zeros((len(centers), centers.shape[1] + 2))
    state = np.zeros(len(centers)), np.full(n_rows, -1, np.int16), np.empty(n_rows)
    reassign_rows(block.values, np.arange(n_rows), True, block.weights, centers, anchors, *state, sums)
    return sums


class _FullAccumulator:
    """The clusters' sums, from every row each time: for row sources that cannot store per-row bounds."""

    def __init__(self, rows: Rows, anchors: Floats) -> None:
        self.rows = rows
        self.anchors = anchors
        self.drifts = np.zeros(len(anchors))

    def compute_sums(self, centers: Floats) -> Floats:
        return self.rows.sum(partial(_compute_block_sums, centers, self.anchors))


class _BoundedAccumulator:
    """The same sums for an array, from only the rows that may have changed cluster. 10 bytes a row."""

    def __init__(self, rows: ArrayRows, scale: Callable[[Floats], Floats] | None, anchors: Floats) -> None:
        self.values = rows.values
        self.weights = rows.weights
        self.scale = scale
        self.anchors = anchors
        n_rows = rows.n_rows
        n_centers, n_columns = anchors.shape
        self.labels = np.full(n_rows, -1, np.int16)
        self.margins = np.zeros(n_rows)
        self.drifts = np.zeros(n_centers)
        self.total = np.zeros((n_centers, n_columns + 2))
        self.is_contiguous = (
            scale is None and self.values.dtype == np.float64 and self.values.flags.c_contiguous
        )
        flops_per_row = (n_columns + 2) * (n_centers + 8)
        self.step = min(
            2**16 if self.is_contiguous else 2 * get_block_length(rows.n_columns),
            1 + _MAX_FLOPS_PER_CALL // flops_per_row,
        )
        # The tasks depend on the shape alone, so the sums do not depend on the number of threads.
        n_tasks = max(1, min(n_rows * flops_per_row // _MIN_FLOPS_PER_TASK, 8 + n_rows // 2**18))
        self.rows_per_task = -(-n_rows // n_tasks)

    def compute_sums(self, centers: Floats) -> Floats:
        for change in parallel_map(
            partial(self._compute_change, centers), range(0, len(self.values), self.rows_per_task)
        ):
            self.total += change
        return self.total

    def _compute_change(self, centers: Floats, first: int) -> Floats:
        change = np.zeros_like(self.total)
        last = min(first + self.rows_per_task, len(self.values))
        index_buffer = np.empty(min(self.step, self.rows_per_task), np.int64)
        for start in range(first, last, self.step):
            raise_if_cancelled()
            span = slice(start, min(start + self.step, last))
            values = self.values[span]
            labels = self.labels[span]
            margins = self.margins[span]
            stale = index_buffer[: find_stale_rows(labels, margins, self.drifts, index_buffer)]
            if not self.is_contiguous:
                values = values.take(stale, 0) if values.flags.c_contiguous else values[stale]
                values = np.ascontiguousarray(values, dtype=np.float64)
                values = self.scale(values) if self.scale else values
            weights = _NO_WEIGHTS if self.weights is None else self.weights[span]
            state = self.drifts, labels, margins
            reassign_rows(
                values, stale, not self.is_contiguous, weights, centers, self.anchors, *state, change
            )
        return change


def _make_accumulator(rows: Rows, anchors: Floats) -> _FullAccumulator | _BoundedAccumulator:
    source, scale = (rows.source, rows.scale) if isinstance(rows, ScaledRows) else (rows, None)
    return (
        _BoundedAccumulator(source, scale, anchors)
        if isinstance(source, ArrayRows)
        else _FullAccumulator(rows, anchors)
    )


def _find_farthest_row(centers: Floats, block: Block) -> tuple[float, Floats]:
    distances = np.where(block.weights > 0, assign_block(centers, block)[1], 0)
    return distances.max(), block.values[distances.argmax()].copy()


def _relocate_empty_center(rows: Rows, centers: Floats, empty: np.ndarray) -> None:
    """Put the first empty centre on the row that lies farthest from the others, which lowers the inertia."""
    distance, row = max(
        rows.map(partial(_find_farthest_row, centers[~empty])), key=lambda candidate: candidate[0]
    )
    if distance == 0:
        require_no_underflow(rows)
        distinct = (~empty).sum()
        count = f"{distinct} distinct rows" if distinct > 1 else "1 distinct row"
        raise TooFewRowsError(f"X has only {count}, too few for {len(centers)} clusters. Reduce n_clusters.")
    if distance == np.inf:
        raise_non_finite_error(rows)
    centers[empty.argmax()] = row


def run_lloyd(rows: Rows, start: Floats, max_iter: int, tol: float) -> LloydRun:
    """Alternate assigning rows to centres and moving centres to their means, until convergence (Lloyd 1982)."""
    centers = start.copy()
    n_iter = 0
    converged = False
    accumulator = _make_accumulator(rows, start)
    while True:
        raise_if_cancelled()
        sums = accumulator.compute_sums(centers)
        if not np.isfinite(sums).all():
            raise_non_finite_error(rows)
        if not sums[:, -1].all():
            _relocate_empty_center(rows, centers, sums[:, -1] == 0)
            del accumulator  # so that two sets of bounds never exist at once
            accumulator = _make_accumulator(rows, centers.copy())
            converged = False
        elif converged or n_iter == max_iter:
            return LloydRun(centers, n_iter, converged)
        else:
            old_centers = centers.copy()
            n_iter = n_iter + 1
            converged = move_centers(accumulator.anchors, sums, tol, centers, accumulator.drifts)
            if converged and (old_centers == centers).all():
                return LloydRun(centers, n_iter, True)
