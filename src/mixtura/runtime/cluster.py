"""Rows in a Dask array or DataFrame. Functions run on the workers, and only their results are transferred."""

import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from operator import getitem
from typing import Any, NamedTuple, Self

import cloudpickle
import dask
import narwhals.dependencies
import numpy as np
from dask.array import ma as masked
from dask.array.utils import meta_from_array
from numpy.typing import NDArray
lazy from dask.dataframe.dask_expr import _shuffle, new_collection
lazy from distributed import Client, wait

from mixtura.errors import DataWarning, InputError
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import (
    Block,
    Rows,
    Subtotal,
    add_pairwise,
    get_block_length,
    join_pieces,
    regroup_batches,
    sum_subtotals,
)
from mixtura.runtime.threads import limit_threads


class _BlockRange(NamedTuple):
    """The blocks that begin in one chunk: the rows from `start` up to `stop` or the table's end.

    `pieces` are that chunk, less the `skip` rows that end an earlier block, and the heads of later chunks.
    """

    start: int
    stop: int
    skip: int
    pieces: list[Any]
    weights: Any = None


class DaskRows(Rows):
    """Blocks have the bounds that they have in memory, so less than a block of each chunk changes worker.

    On a cluster the chunks are computed once and kept. The scheduler computes those of a lost worker again.
    """

    def __init__(self, collection: Any) -> None:
        if getattr(collection, "ndim", 0) != 2 or np.isnan(collection.shape[1]) or not collection.shape[1]:
            raise InputError("X must be a Dask array or DataFrame of rows and a known number of columns.")
        if narwhals.dependencies.is_dask_dataframe(collection):
            if all(isinstance(name, str) for name in collection.columns):
                self.names = list(collection.columns)
            collection = _as_array(collection)
        if collection.dtype.kind not in "biuf":
            raise InputError(f"X must hold real numbers, not {collection.dtype}.")
        if np.ma.isMaskedArray(meta_from_array(collection)):  # a block would show the values under the mask
            collection = masked.filled(collection.astype(np.float64), np.nan)
        (array,) = _persist_on_cluster(
            collection.rechunk({1: -1}) if collection.numblocks[1] > 1 else collection
        )
        self._array = array  # the cluster keeps the chunks while this lives
        chunks = array.to_delayed(optimize_graph=False).ravel().tolist()
        lengths = array.chunks[0]
        if np.isnan(lengths).any():
            lengths = dask.compute(*map(dask.delayed(len), chunks))
        self.n_rows = int(sum(lengths))
        self.n_columns = array.shape[1]
        if not self.n_rows:
            raise InputError("X has no rows.")
        self._ranges = _assign_blocks(chunks, lengths, get_block_length(self.n_columns))

    def weighted(self, weights: Floats | None) -> Self:
        rows = super().weighted(weights)
        if weights is not None:
            parts = (
                dask.delayed(np.array)(weights[block_range.start : block_range.stop])
                for block_range in self._ranges
            )
            pairs = zip(self._ranges, _persist_on_cluster(*parts), strict=True)
            rows._ranges = [block_range._replace(weights=part) for block_range, part in pairs]
        return rows

    def map[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        return self._run_tasks(partial(_map_blocks, function))

    def sum(self, function: Callable[[Block], Floats]) -> Floats:
        return sum_subtotals(self._run_tasks(partial(_sum_blocks, function)))

    def _run_tasks(self, process_blocks: Callable[[Iterator[Block]], list[Any]]) -> Iterator[Any]:
        # As bytes, the function is pickled once for all tasks, and Dask does not search it for collections.
        payload = dask.delayed(cloudpickle.dumps(partial(_run_on_range, process_blocks)), traverse=False)
        # A worker shuts down if a task names a module that it lacks; a lambda turns that into an error here.
        task = dask.delayed(lambda payload, *block_range: pickle.loads(payload)(*block_range), name="mixtura")
        workers_by_key = _locate_chunks(self._array)
        tasks = []
        for block_range in self._ranges:
            # Without the annotation, the scheduler prefers moving a chunk to delaying its task.
            workers = workers_by_key.get(block_range.pieces[0].key)
            with dask.annotate(workers=workers, allow_other_workers=True) if workers else nullcontext():
                tasks.append(
                    task(
                        payload, block_range.start, block_range.skip, block_range.weights, *block_range.pieces
                    )
                )
        return chain.from_iterable(dask.compute(*tasks, optimize_graph=False))


def _as_array(frame: Any) -> Any:
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(
                f"Column {name!r} of X holds {dtype}, not numbers. Drop it or code it as numbers."
            )
    numbers = frame if (frame.dtypes == np.float32).all() else frame.astype(np.float64)
    return _replace_disk_shuffles(numbers).to_dask_array()


def _replace_disk_shuffles(frame: Any) -> Any:
    """`frame` with one row order in every pass.

    The disk shuffle, Dask's default without a cluster, appends rows in the order in which its tasks finish.
    """
    original = expression = frame.optimize(fuse=False).expr
    while (shuffle := next(expression.find_operations(_shuffle.DiskShuffle), None)) is not None:
        expression = expression.substitute(shuffle, _shuffle.TaskShuffle(*shuffle.operands))
    if expression is original:
        return frame
    warnings.warn(
        "X comes from a disk shuffle, so X.compute() has no fixed row order. labels_ and predict(X) have that "
        "of Dask's task shuffle. To join them to other columns by position, persist() the frame first, or set "
        "dask.config's dataframe.shuffle.method to 'tasks'.",
        DataWarning,
        stacklevel=2,
    )
    return new_collection(expression)


def _persist_on_cluster(*collections: Any) -> tuple[Any, ...]:
    """Persist the collections on the workers. Without a cluster they stay lazy, to bound local memory."""
    return dask.persist(*collections) if _get_client() else collections


def _get_client() -> Any:
    """The cluster's client, or None if Dask computes in this process."""
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return scheduler if "distributed" in sys.modules and isinstance(scheduler, Client) else None


def _locate_chunks(array: Any) -> dict[Any, list[str]]:
    """The workers that hold each chunk, once all are computed."""
    if not (client := _get_client()):
        return {}
    futures = client.futures_of(array)
    wait(futures)
    return client.who_has(futures)


def _assign_blocks(chunks: list[Any], lengths: tuple[int, ...], length: int) -> list[_BlockRange]:
    ranges: list[_BlockRange] = []
    heads = []
    head_targets = []
    first = 0
    for chunk, n_rows in zip(chunks, lengths, strict=True):
        skip = min(-first % length, n_rows)
        if skip:
            heads.append(dask.delayed(np.array)(dask.delayed(getitem)(chunk, slice(skip))))
            head_targets.append(ranges[-1].pieces)
        if skip < n_rows:
            ranges.append(_BlockRange(first + skip, -(-(first + n_rows) // length) * length, skip, [chunk]))
        first += n_rows
    for pieces, head in zip(head_targets, _persist_on_cluster(*heads), strict=True):
        pieces.append(head)
    return ranges


def _run_on_range(
    process_blocks: Callable[[Iterator[Block]], list[Any]],
    start: int,
    skip: int,
    weights: Floats | None,
    chunk: NDArray[Any],
    *heads: NDArray[Any],
) -> list[Any]:
    length = get_block_length(chunk.shape[1])
    blocks = (
        join_pieces(pieces, weights, index * length)._replace(start=start + index * length)
        for index, pieces in enumerate(regroup_batches([chunk[skip:], *heads], length))
    )
    with limit_threads(1):  # Dask has given each thread a task
        return process_blocks(blocks)


def _map_blocks[Result](function: Callable[[Block], Result], blocks: Iterator[Block]) -> list[Result]:
    return list(map(function, blocks))


def _sum_blocks(function: Callable[[Block], Floats], blocks: Iterator[Block]) -> list[Subtotal]:
    return add_pairwise(
        Subtotal(block.start // get_block_length(block.values.shape[1]), 1, function(block))
        for block in blocks
    )
