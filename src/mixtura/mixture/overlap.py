"""The overlap of components or clusters that have no closed form: by enumeration, or by Monte Carlo."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from mixtura.difficulty.bayes_error import DRAWS
from mixtura.difficulty.overlap import Overlap
from mixtura.engine.evaluator import Evaluator
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block, get_block_length

MAX_ENUMERATED_ROWS = 2**18
N_DRAWS = 100_000

_MIN_DRAWS = 10_000  # these suffice if no draw could have come from two components
_TIE_TOLERANCE = 1e-9
_MIN_DENSITY_RATIO = 1e-16  # of a component to the mixture; it bounds the absolute error of an overlap

Draw = Callable[[Integers, np.random.Generator], Floats]  # a row from each of the given components


def _iterate_losses(probabilities: Floats, weights: Floats) -> Iterator[tuple[Integers, Floats]]:
    """For each component i, the indices of the rows that it could have produced, and their losses (rows × K).

    A loss is 1 where j is more probable than i, and a half where they tie. Without the other rows, the time is
    linear in K for separate components.
    """
    for column, weight in zip(probabilities.T, weights, strict=True):
        indices = np.flatnonzero(column > _MIN_DENSITY_RATIO * weight)
        rows, threshold = probabilities[indices], column[indices, None]
        upper, lower = threshold * (1 + _TIE_TOLERANCE), threshold * (1 - _TIE_TOLERANCE)
        yield indices, np.add(rows > upper, rows >= lower, dtype=float) / 2


def enumerate_overlap(evaluator: Evaluator, weights: Floats, support_sizes: Sequence[int]) -> Overlap:
    """Exactly, from every row whose column j has one of the values 0 to `support_sizes[j]` - 1."""
    n_rows = math.prod(support_sizes)
    strides = np.cumprod([1, *support_sizes[:-1]])
    length = get_block_length(len(strides))
    total = np.zeros((len(weights), len(weights)))
    for start in range(0, n_rows, length):
        block = Block.from_values(
            np.arange(start, min(start + length, n_rows))[:, None] // strides % support_sizes
        )
        probabilities = evaluator.compute_probabilities(block)
        masses = np.exp(evaluator.compute_log_densities(block))
        for i, (indices, losses) in enumerate(_iterate_losses(probabilities, weights)):
            total[i] += (probabilities[indices, i] * masses[indices]) @ losses
    return Overlap(total / weights[:, None])


def estimate_overlap(
    evaluator: Evaluator, weights: Floats, draw: Draw, n_columns: int, rng: np.random.Generator
) -> Overlap:
    """From equally many draws of each component. Every draw counts for each, by its share of the density.

    With those shares w and the losses L, an entry is R = Σ wL / Σ w, and by the delta method its variance is
    Σ w²(L - R)² / (Σ w)². That ignores the stratification by component, and so errs on the high side.
    """
    n_components = len(weights)
    labels = np.arange(n_components).repeat(max(1, get_block_length(n_columns) // n_components))
    totals, total_squares = np.zeros((2, n_components, 1))
    sums, cross_sums, squares = np.zeros((3, n_components, n_components))
    n_contributions = 0
    for n_drawn in range(0, N_DRAWS, len(labels)):
        if n_contributions == n_drawn >= _MIN_DRAWS:
            break
        probabilities = np.ascontiguousarray(
            evaluator.compute_probabilities(Block.from_values(draw(labels, rng)))
        )
        masses = 1 / (probabilities @ (1 / weights))
        for i, (indices, losses) in enumerate(_iterate_losses(probabilities, weights)):
            n_contributions += len(indices)
            shares = probabilities[indices, i] * masses[indices] / weights[i]
            totals[i] += shares.sum()
            total_squares[i] += shares @ shares
            sums[i] += shares @ losses
            cross_sums[i] += shares**2 @ losses
            squares[i] += shares**2 @ losses**2
    matrix = sums / totals
    variances = squares - 2 * matrix * cross_sums + matrix**2 * total_squares
    return Overlap(matrix, np.sqrt(variances.clip(0)) / totals)


def estimate_cluster_overlap(draws: Iterable[tuple[int, float, Floats]], n_clusters: int) -> Overlap:
    """From the `draws` of `draw_cluster_probabilities`. Each entry is a binomial proportion."""
    matrix = np.zeros((n_clusters, n_clusters))
    for cluster, share, probabilities in draws:
        matrix[cluster] += share * (probabilities > probabilities[:, [cluster]]).sum(0)
    return Overlap(matrix, np.sqrt((share * matrix * (1 - matrix)).clip(0)))


def draw_cluster_probabilities(
    evaluator: Evaluator, weights: Floats, membership: Floats, draw: Draw, rng: np.random.Generator
) -> Iterator[tuple[int, float, Floats]]:
    """Blocks of rows drawn from each cluster: the cluster, one row's share of it, and the rows' probabilities.

    `membership` is components × clusters, with one 1 in each row.
    """
    n_components, n_clusters = membership.shape
    length = get_block_length(max(n_components, len(evaluator.column_selection.columns)))
    n_blocks = -(-DRAWS // (length * n_clusters))
    for cluster, shares in enumerate(membership.T * weights):
        for _ in range(n_blocks):
            labels = np.arange(n_components).repeat(rng.multinomial(length, shares / shares.sum()))
            probabilities = evaluator.compute_probabilities(Block.from_values(draw(labels, rng)))
            yield cluster, 1 / (length * n_blocks), probabilities @ membership
