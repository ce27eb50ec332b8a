"""Starts for k-means, and the search beyond them, on a sample that is held in memory as tiles."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from mixtura.classical.kmeans_lloyd import (
    LloydRun,
    TooFewRowsError,
    add_inertia,
    assign_block,
    compute_cluster_totals,
    compute_column_means,
    run_lloyd,
)
from mixtura.classical.spaces import rank_rows
from mixtura.kernels.kmeans.lloyd import run_lloyd_starts
from mixtura.kernels.kmeans.nearest import tile_rows
from mixtura.kernels.kmeans.seeding import seed_centers
from mixtura.runtime.arrays import Floats, require_finite
from mixtura.runtime.blocks import ArrayRows, Block, Rows
from mixtura.runtime.threads import parallel_map, raise_if_cancelled

# Flops are counted as rows × columns × centres, of which a core does about 10¹⁰ a second.
_FLOPS_PER_BATCH = 2**20  # of one iteration of the starts that share a call
_MAX_UNBOUNDED_FLOPS = 2**24  # of one iteration; above it, distance bounds are faster
_SEEDING_FLOPS_PER_CALL = 2**28
_SEARCH_START_FLOPS = 2**21

_MAX_BREATHING_DEPTH = 5
_SEARCH_TOL = 3e-3
_MIN_RELATIVE_GAIN = 1e-4


class WeightedSample:
    """Weighted rows in memory, also held as tiles."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        self.values = values
        self.weights = weights
        self.rows = ArrayRows(values, weights)
        self._tiles = tile_rows(values)
        self._tile_weights = np.zeros(len(self._tiles) // values.shape[1])
        self._tile_weights[: len(values)] = weights

    def deduplicate(self) -> WeightedSample:
        """Each row once, with the weight of its copies, and sorted.

        Random draws from it depend neither on the order of the rows nor on whether copies came as weights.
        """
        require_finite(self.values)  # while the rows still have their original indices
        ranks = rank_rows(self.values)
        weights = np.bincount(ranks, self.weights)
        rows = np.empty(len(ranks), np.int64)
        rows[ranks] = np.arange(len(ranks))
        (kept,) = weights.nonzero()
        return WeightedSample(self.values.take(rows[kept], 0), weights[kept].astype(float))

    def count_flops(self, n_clusters: int) -> int:
        """The cost of one iteration."""
        return len(self.values) * (self.rows.n_columns + 2) * (n_clusters + 2)

    def draw_starts(
        self, n_starts: int, n_clusters: int, by_distance: bool, rng: np.random.Generator
    ) -> Floats:
        """Starts × K × p: distinct random rows, or greedy k-means++ (Arthur and Vassilvitskii 2007)."""
        n_trials = 2 + int(math.log(n_clusters)) if by_distance else 1
        uniforms = rng.random((n_starts, n_clusters, n_trials))
        starts = np.empty((n_starts, n_clusters, self.rows.n_columns))
        step = max(1, _SEEDING_FLOPS_PER_CALL // self.count_flops(n_trials))

        def seed_batch(batch: slice) -> None:
            masses = np.empty(len(self._tile_weights))
            for first in range(0, n_clusters, step):
                raise_if_cancelled()
                span = first, min(first + step, n_clusters)
                data = self.values, self._tiles, self._tile_weights
                seed_centers(*data, uniforms[batch], by_distance, *span, masses, starts[batch])

        parallel_map(seed_batch, self._split_starts(n_starts, n_clusters))
        return starts

    def _split_starts(self, n_starts: int, n_clusters: int) -> list[slice]:
        n_batches = min(n_starts, 1 + n_starts * self.count_flops(n_clusters) // _FLOPS_PER_BATCH)
        return [slice(n_starts * i // n_batches, n_starts * (i + 1) // n_batches) for i in range(n_batches)]

    def select_best_run(self, starts: Floats, max_iter: int, tol: float) -> LloydRun:
        """The run of Lloyd's algorithm from `starts` with the lowest inertia; ties go to the first."""
        n_starts, n_clusters, _ = starts.shape
        centers = starts.copy()
        outcomes = np.zeros((n_starts, 3))

        def run_batch(batch: slice) -> None:
            if is_small := self.count_flops(n_clusters) <= _MAX_UNBOUNDED_FLOPS:
                data = self.values, self._tiles, self._tile_weights
                run_lloyd_starts(*data, max_iter, tol, centers[batch], outcomes[batch])
            for start, (inertia, n_used_iterations, _) in enumerate(outcomes[batch].tolist(), batch.start):
                if not (is_small and inertia < math.inf):
                    result = add_inertia(
                        self.rows,
                        run_lloyd(self.rows, centers[start], max_iter - int(n_used_iterations), tol),
                    )
                    centers[start] = result.centers
                    outcomes[start] = result.inertia, n_used_iterations + result.n_iter, result.converged

        parallel_map(run_batch, self._split_starts(n_starts, n_clusters))
        best_index = find_first_minimum(outcomes[:, 0].tolist())
        inertia, n_iter, converged = outcomes[best_index].tolist()
        return LloydRun(centers[best_index], int(n_iter), bool(converged), inertia)

    def search_centers(
        self, n_clusters: int, max_iter: int, rng: np.random.Generator, n_starts: int = 0
    ) -> LloydRun:
        """The best of several k-means++ starts, improved by moving centres to where they are needed.

        This is breathing k-means (Fritzke 2020): add centres in the clusters of highest inertia, run Lloyd's
        algorithm, remove as many of lowest utility, and run it again. After a cycle without improvement, the
        number of added centres decreases by 1.
        """
        n_starts = n_starts or int(np.clip(_SEARCH_START_FLOPS // self.count_flops(n_clusters), 2, 30))
        best = self.select_best_run(self.draw_starts(n_starts, n_clusters, True, rng), max_iter, _SEARCH_TOL)
        depth = min(n_clusters, _MAX_BREATHING_DEPTH) if n_clusters > 1 else 0
        while depth and best.inertia:
            raise_if_cancelled()
            try:
                expanded = self.select_best_run(
                    self._add_centers(best.centers, depth, rng)[None], max_iter, 10 * _SEARCH_TOL
                )
                run = self.select_best_run(
                    self._remove_centers(expanded.centers, depth)[None], max_iter, _SEARCH_TOL
                )
            except TooFewRowsError:
                run = best
            if run.inertia < best.inertia * (1 - _MIN_RELATIVE_GAIN):
                best = run
            else:
                depth -= 1
        return best

    def _add_centers(self, centers: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Each new centre is a row of its cluster, drawn as k-means++ would."""
        labels, distances, totals = assign_block(centers, Block(self.values, self.weights, 0))
        # The argmax of rate / Exponential(1) is a draw in proportion to the rate.
        keys = self.weights * distances / rng.standard_exponential(len(labels))
        largest_clusters = np.argsort(-totals[1], kind="stable")[:count]
        return np.r_[
            centers, self.values[[(keys * (labels == cluster)).argmax() for cluster in largest_clusters]]
        ]

    def _remove_centers(self, centers: Floats, count: int) -> Floats:
        """Two adjacent centres both have a low utility, so removing one protects its nearest neighbour."""
        removed: list[int] = []
        protected = set()
        for center in np.argsort(compute_cluster_totals(self.rows, centers).utilities, kind="stable"):
            if center not in protected:
                removed.append(center)
                if len(removed) == count:
                    break
                distances = ((centers - centers[center]) ** 2).sum(1)
                distances[removed] = np.inf
                protected.add(distances.argmin())
        return np.delete(centers, removed, axis=0)


def find_first_minimum(inertias: list[float]) -> int:
    """The first index within rounding of the minimum, so that rounding does not break ties."""
    limit = min(inertias) * (1 + 1e-12)
    return next(index for index, inertia in enumerate(inertias) if inertia <= limit)


def get_sample_size(n_clusters: int, n_columns: int) -> int:
    """The number of rows up to which starts and the search use them all."""
    return max(min(10_000, 2**21 // n_columns), 100 * n_clusters)


def take_subsample(
    rows: Rows, n_clusters: int, rng: np.random.Generator, size: int | None = None
) -> WeightedSample:
    """All rows, up to `size`. Otherwise a weighted coreset, which includes small, distant groups.

    Half of the sample is spread evenly over rough clusters and half in proportion to the squared distances
    from their centres, with weights that undo this (Bachem, Lucic and Krause 2017). A first such sample,
    around the mean, gives the rough clusters.
    """
    size = size or get_sample_size(n_clusters, rows.n_columns)
    if rows.n_rows <= size:
        blocks = list(rows.map(_get_block))
        return (
            WeightedSample(*blocks[0][:2])
            if len(blocks) == 1
            else _concatenate_samples(block[:2] for block in blocks)
        )
    pilot = _draw_coreset(rows, compute_column_means(rows)[None], size, rng)
    return _draw_coreset(rows, pilot.draw_starts(1, n_clusters, True, rng)[0], size, rng)


def _get_block(block: Block) -> Block:
    return block


def _concatenate_samples(parts: Iterable[tuple[Floats, Floats]]) -> WeightedSample:
    return WeightedSample(*map(np.concatenate, zip(*parts, strict=True)))


def _draw_coreset(rows: Rows, centers: Floats, size: int, rng: np.random.Generator) -> WeightedSample:
    sizes, inertias, *_ = compute_cluster_totals(rows, centers)
    by_cluster = size / 2 / np.count_nonzero(sizes) / np.where(sizes, sizes, 1)
    by_distance = size / 2 / (inertias.sum() or 1)
    draw = partial(_sample_block, centers, by_cluster, by_distance, int(rng.integers(2**63)))
    return _concatenate_samples(rows.map(draw))


def _sample_block(
    centers: Floats, by_cluster: Floats, by_distance: float, seed: int, block: Block
) -> tuple[Floats, Floats]:
    labels, distances, _ = assign_block(centers, block)
    probabilities = np.minimum(block.weights * (by_cluster[labels] + by_distance * distances), 1)
    # Row i always gets the i-th number of the stream, however the rows are cut into blocks.
    uniforms = np.random.Generator(np.random.PCG64(seed).advance(int(block.start))).random(len(labels))
    (kept,) = (uniforms < probabilities).nonzero()
    return block.values[kept], block.weights[kept] / probabilities[kept]
