"""Row sources. Functions run block by block, and the results are combined in block order.

Block bounds, and the order in which their results are added, depend on the shape of the data alone. So results
do not depend on the number of workers, nor on how a file or a cluster has divided the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.threads import get_thread_count, parallel_map

_BLOCK_CELLS = 2**17  # one megabyte of float64, which stays in a core's cache
_BLOCKS_PER_THREAD = 16  # the results of a round are buffered in memory
_READ_PER_THREAD = 4  # so are the blocks that are read from a file


class Block(NamedTuple):
    """Consecutive rows as C-contiguous float64, their weights, and the index of the first."""

    values: Floats
    weights: Floats
    start: int

    @classmethod
    def from_values(cls, values: NDArray[Any], weights: Floats | None = None) -> Self:
        """A whole table, by default with the weight 1 for each row."""
        weights = np.ones(len(values)) if weights is None else weights
        return cls(np.ascontiguousarray(values, dtype=np.float64), weights, 0)


def get_block_length(n_columns: int) -> int:
    """The number of rows in a full block."""
    return min(max(_BLOCK_CELLS // int(n_columns) // 256 * 256, 256), 16384)


class Subtotal(NamedTuple):
    """The sum over `n_blocks` blocks, starting at block index `first`."""

    first: int
    n_blocks: int
    value: Floats


def add_pairwise(subtotals: Iterable[Subtotal]) -> list[Subtotal]:
    """Add consecutive subtotals as far as one fixed binary tree over the blocks allows.

    A worker can reduce its own range of blocks first, and the total is still bitwise identical.
    """
    stack: list[Subtotal] = []
    for right in subtotals:
        while stack and stack[-1].n_blocks == right.n_blocks and stack[-1].first % (2 * right.n_blocks) == 0:
            left = stack.pop()
            right = Subtotal(left.first, 2 * left.n_blocks, left.value + right.value)
        stack.append(right)
    return stack


def sum_subtotals(subtotals: Iterable[Subtotal]) -> Floats:
    first, *others = add_pairwise(subtotals)
    return sum((item.value for item in others), start=first.value)


class Rows(ABC):
    """A numeric table that is accessed one block at a time. `weights` and column `names` may be None."""

    n_rows: int
    n_columns: int
    weights: Floats | None = None
    names: list[str] | None = None

    @abstractmethod
    def map[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """The results of `function` on each block, in order. It may be pickled and run elsewhere."""

    def sum(self, function: Callable[[Block], Floats]) -> Floats:
        """The sum of `function` over the blocks."""
        return sum_subtotals(Subtotal(index, 1, value) for index, value in enumerate(self.map(function)))

    def weighted(self, weights: Floats | None) -> Self:
        """The same rows with these weights."""
        rows = copy(self)
        rows.weights = weights
        return rows

    def exclude(self, selection: NDArray[Any]) -> Self:
        """The same rows, with the weight 0 at `selection`: indices, or a mask."""
        weights = np.ones(self.n_rows) if self.weights is None else self.weights.copy()
        weights[selection] = 0
        return self.weighted(weights)

    def gather(self, function: Callable[[Block], NDArray[Any]], dtype: DTypeLike = float) -> NDArray[Any]:
        """Concatenate the per-row results of `function` on each block."""
        result = np.empty(0)
        start = 0
        for part in self.map(function):
            if not start:
                result = np.empty((self.n_rows, *part.shape[1:]), dtype)
            result[start : start + len(part)] = part
            start += len(part)
        return result

    def take(self, indices: Integers) -> Block:
        """The rows at the ascending `indices`."""

        def select(block: Block) -> tuple[Floats, Floats]:
            first, last = np.searchsorted(indices, [block.start, block.start + len(block.values)])
            offsets = indices[first:last] - block.start
            return block.values[offsets], block.weights[offsets]

        values, weights = zip(*self.map(select), strict=True)
        return Block(np.concatenate(values), np.concatenate(weights), 0)


class ArrayRows(Rows):
    """The rows of an array or memory map of any layout and numeric type. It is never copied whole.

    `map` buffers the results of `blocks_per_thread` blocks for each thread, so large results need a small number.
    """

    def __init__(
        self, values: NDArray[Any], weights: Floats | None = None, blocks_per_thread: int = _BLOCKS_PER_THREAD
    ) -> None:
        self.blocks_per_thread = blocks_per_thread
        self.values = values
        self.weights = weights
        self.n_rows, self.n_columns = values.shape

    def get_block(self, start: int) -> Block:
        return join_pieces(
            [self.values[start : start + get_block_length(self.n_columns)]], self.weights, start
        )

    def take(self, indices: Integers) -> Block:
        return join_pieces([self.values[indices]], None if self.weights is None else self.weights[indices], 0)

    def map[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        starts = range(0, self.n_rows, get_block_length(self.n_columns))
        round_size = self.blocks_per_thread * get_thread_count()
        for first in range(0, len(starts), round_size):
            yield from parallel_map(
                lambda start: function(self.get_block(start)), starts[first : first + round_size]
            )


class MappedRows(Rows):
    """The rows of `source`, with `transform` applied to each block as it is read."""

    def __init__(self, source: Rows, transform: Callable[[Block], Block], n_columns: int) -> None:
        self.source = source
        self.transform = transform
        self.n_rows = source.n_rows
        self.n_columns = n_columns
        self.weights = source.weights

    def map[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        return self.source.map(partial(_apply_transformed, self.transform, function))

    def sum(self, function: Callable[[Block], Floats]) -> Floats:
        return self.source.sum(partial(_apply_transformed, self.transform, function))

    def weighted(self, weights: Floats | None) -> Self:
        rows = super().weighted(weights)
        rows.source = self.source.weighted(weights)
        return rows


def _apply_transformed[Result](
    transform: Callable[[Block], Block], function: Callable[[Block], Result], block: Block
) -> Result:
    return function(transform(block))


class BatchRows(Rows):
    """Rows that are read again for each pass, in batches of any lengths."""

    @abstractmethod
    def batches(self) -> Iterator[NDArray[Any]]: ...

    def map[Result](self, function: Callable[[Block], Result]) -> Iterator[Result]:
        length = get_block_length(self.n_columns)
        blocks = enumerate(regroup_batches(self.batches(), length))
        while buffered := list(islice(blocks, _READ_PER_THREAD * get_thread_count())):
            yield from parallel_map(
                lambda item: function(join_pieces(item[1], self.weights, item[0] * length)), buffered
            )


def regroup_batches(batches: Iterable[NDArray[Any]], length: int) -> Iterator[list[NDArray[Any]]]:
    """The slices of `batches` that make up each run of `length` rows. The last run may be shorter."""
    pieces = []
    remaining = length
    for batch in batches:
        while len(batch):
            piece = batch[:remaining]
            batch = batch[remaining:]
            pieces.append(piece)
            remaining -= len(piece)
            if not remaining:
                yield pieces
                pieces = []
                remaining = length
    if pieces:
        yield pieces


def join_pieces(pieces: Sequence[NDArray[Any]], weights: Floats | None, start: int) -> Block:
    """The block that begins at the row `start`. `weights` are those of the whole table."""
    values = np.ascontiguousarray(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), dtype=np.float64)
    block_weights = np.ones(len(values)) if weights is None else weights[start : start + len(values)]
    return Block(values, block_weights, start)
