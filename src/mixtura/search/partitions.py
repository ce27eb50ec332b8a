"""New starts from a fitted partition: splits, merges and swaps of its clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mixtura.kernels.engine import expectation, moves
from mixtura.runtime.arrays import Floats, Integers
from mixtura.search.grid import CandidateFit
from mixtura.search.samples import SearchSample

Move = tuple[int, int, int, int]  # in the format of `kernels.engine.moves`

_NOISE = -2  # in a move, which takes the label K for its new cluster and -1 for no cluster
_SWAP_KINDS = (moves.HALVE, moves.HALVE, moves.HALVE, moves.CUT, moves.CORE, moves.BIRTH)


@dataclass(frozen=True)
class Partition:
    """A fit's `posteriors` for the rows of `sample`. Starts are labels of shape (n_starts, n_padded)."""

    sample: SearchSample
    posteriors: Floats
    n_clusters: int
    min_count: float
    has_noise: bool = False

    @classmethod
    def from_fit(cls, fit: CandidateFit, sample: SearchSample) -> Self:
        assert fit.layout
        posteriors = sample.tiles.compute_posteriors(fit.layout, fit.theta)
        return cls(sample, posteriors, fit.key.n_components, fit.layout.min_count, fit.layout.has_noise)

    @cached_property
    def labels(self) -> Integers:
        return self.posteriors[expectation.LABEL].astype(np.int64)

    def compute_fingerprint(self) -> bytes:
        """Each cluster's sum of squared row numbers, sorted, which does not depend on the clusters' numbering."""
        return np.sort(np.bincount(self.labels, np.arange(1.0, len(self.labels) + 1) ** 2)).tobytes()

    def draw_splits(self, n_starts: int, rng: np.random.Generator) -> Floats:
        """Starts with one cluster more: most split a cluster, and about a quarter create one around a row."""
        clusters = self._rank_by_density()
        n_births = n_starts // 4 + 1
        splits = [(-1, kind, k, 0) for kind in (moves.HALVE, moves.CORE, moves.CUT) for k in clusters]
        births = [self._draw_birth(-1, rng) for _ in range(n_births)]
        return self._apply_moves(splits[: n_starts - n_births] + births, rng)

    def draw_merges(self, n_starts: int, rng: np.random.Generator) -> Floats:
        """Starts with one cluster fewer."""
        clusters = self._rank_by_removal_cost()[:n_starts]
        return self._apply_moves([(k, moves.NOTHING, 0, 0) for k in clusters], rng)

    def draw_swaps(self, n_starts: int, rng: np.random.Generator) -> Floats:
        """Starts in which a cluster with a low removal cost is relocated to a region of low density."""
        by_cost = self._rank_by_removal_cost()
        by_density = self._rank_by_density()
        swaps = []
        for removal_draw, target_draw, kind_draw in rng.random((n_starts, 3)):
            removed = by_cost[_draw_rank(self.n_clusters, removal_draw)]
            target = [k for k in by_density if k != removed][_draw_rank(self.n_clusters - 1, target_draw)]
            kind = _SWAP_KINDS[int(len(_SWAP_KINDS) * kind_draw)]
            swaps.append(
                self._draw_birth(removed, rng) if kind == moves.BIRTH else (removed, kind, target, 0)
            )
        return self._apply_moves(swaps, rng)

    def _rank_clusters(self, row_values: Floats) -> list[int]:
        totals = np.bincount(self.labels, row_values * self.sample.weights, self.n_clusters)
        return np.argsort(totals[: self.n_clusters], kind="stable").tolist()

    def _rank_by_removal_cost(self) -> list[int]:
        """The clusters, by the increasing loss from assigning their rows to the second most probable cluster."""
        return self._rank_clusters(self.posteriors[expectation.MARGIN])

    def _rank_by_density(self) -> list[int]:
        """The clusters, by the increasing sum of their rows' log densities relative to the maximum."""
        densities = self.posteriors[expectation.ROW_DENSITY]
        return self._rank_clusters(densities - densities.max())

    def _draw_birth(self, removed: int, rng: np.random.Generator) -> Move:
        """A small new cluster around a row, most often one of low density."""
        rank = _draw_rank(len(self.labels), rng.random())
        row = int(np.argpartition(self.posteriors[expectation.ROW_DENSITY], rank)[rank])
        return removed, moves.BIRTH, row, int(1.5 * self.min_count * 4 ** rng.random()) + 1

    def _apply_moves(self, move_list: Sequence[Move], rng: np.random.Generator) -> Floats:
        sample = self.sample
        labels = np.zeros((len(move_list), sample.tiles.n_padded))
        current = self.posteriors[[expectation.LABEL, expectation.RUNNER_UP]]
        if self.has_noise:
            current[current == self.n_clusters] = _NOISE
        normals = rng.standard_normal(2 * len(sample.weights))
        moves.apply_moves(
            sample.points,
            sample.weights,
            current[0],
            current[1],
            self.n_clusters,
            np.array(move_list),
            normals,
            labels,
        )
        if self.has_noise:
            for start, (removed, kind, _, _) in zip(labels, move_list, strict=True):
                start[start == _NOISE] = self.n_clusters - (removed >= 0) + (kind != moves.NOTHING)
        return labels


def _draw_rank(length: int, uniform: float) -> int:
    """An index below `length`, with a probability about proportional to 1 / (index + 1)."""
    return min(int((length + 1) ** uniform), length) - 1
