"""The moments of known classes: sizes, means and scatter, and the Gaussians that these define."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixtura.distributions.column_statistics import MAX_COLUMNS, ROUNDING
from mixtura.distributions.relations import REDUNDANT_SHARE, find_independent_columns
from mixtura.errors import InputError
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import get_block_length
from mixtura.runtime.threads import limit_blas_threads, limit_threads, parallel_map, raise_if_cancelled

MAX_CLASSES = 1000
MAX_CELLS = 10**8  # of all classes' covariances together

_BLOCKS_PER_TASK = 8
_MIN_PARALLEL_CELLS = 10_000


def split_by_class(codes: Integers, n_classes: int) -> list[Integers]:
    """The indices of each class's rows. The code -1 is in no class."""
    order = codes.astype(np.int16).argsort(kind="stable")  # a radix sort
    ends = np.bincount(codes + 1, minlength=n_classes + 1).cumsum()
    return [order[start:end] for start, end in pairwise(ends.tolist())]


@dataclass(frozen=True)
class ClassMoments:
    """Each class's total weight, mean, and scatter Σ w (x - mean)(x - mean)ᵀ: K, K×p and K×p×p.

    `classes` and `columns` are their names as messages give them.
    """

    sizes: Floats
    means: Floats
    scatters: Floats
    classes: Sequence[str]
    columns: Sequence[str]

    @classmethod
    def from_rows(
        cls,
        values: NDArray[Any],
        groups: Sequence[Integers],
        weights: Floats | None,
        classes: Sequence[str],
        columns: Sequence[str],
    ) -> Self:
        """The moments of the rows at each of `groups`. A cell that is not finite makes its column NaN."""
        p = values.shape[1]
        if p > MAX_COLUMNS or len(groups) * p * p > MAX_CELLS:
            raise InputError(
                f"{len(groups):,} classes of {p:,} columns are above the limit ({MAX_COLUMNS:,} columns; "
                f"{MAX_CELLS:,} for classes × columns²). Reduce the columns first, as by PCA."
            )
        # Around one of the class's own rows nothing cancels, and a constant column is exactly 0.
        heaviest = [rows[0 if weights is None else weights[rows].argmax()] for rows in groups]
        origins, step = values[heaviest].astype(float), get_block_length(p) // 2
        span = max(_BLOCKS_PER_TASK * step, 8 * p)
        tasks = [(k, rows[i : i + span]) for k, rows in enumerate(groups) for i in range(0, len(rows), span)]

        def sum_moments(task: tuple[int, Integers]) -> tuple[float, Floats, Floats]:
            k, indices = task
            size, total, products = 0.0, np.zeros(p), np.zeros((p, p))
            for start in range(0, len(indices), step):
                raise_if_cancelled()
                rows = indices[start : start + step]
                block = take_rows(values, rows)
                row_weights = np.ones(len(rows)) if weights is None else weights[rows]
                block -= origins[k]
                size += row_weights.sum()
                total += row_weights @ block
                products += (block if weights is None else block * row_weights[:, None]).T @ block
            return size, total, products

        sizes, sums, scatters = np.zeros(len(groups)), np.zeros(origins.shape), np.zeros((len(groups), p, p))
        # Threads cost more than the moments of a small table, and those of BLAS would compete with them.
        with (
            np.errstate(invalid="ignore", over="ignore"),
            limit_threads(1) if values.size < _MIN_PARALLEL_CELLS else limit_blas_threads(),
        ):
            for (k, _), (size, total, products) in zip(tasks, parallel_map(sum_moments, tasks), strict=True):
                sizes[k] += size
                sums[k] += total
                scatters[k] += products
            shifts = sums / sizes[:, None]
            scatters -= sums[:, :, None] * shifts[:, None, :]
            return cls(sizes, origins + shifts, (scatters + scatters.mT) / 2, classes, columns)

    @cached_property
    def within(self) -> Floats:
        return self.scatters.sum(0)

    @cached_property
    def total(self) -> Floats:
        """The scatter of all rows around their one mean."""
        offsets = self.means - self.means[0]
        offsets -= self.sizes @ offsets / self.sizes.sum()
        return self.within + (offsets.T * self.sizes) @ offsets

    def find_constant_columns(self, scatter: Floats) -> NDArray[np.bool_]:
        """Which columns vary in `scatter` by no more than the rounding of their values."""
        return scatter.diagonal() <= self.sizes.sum() * (ROUNDING * np.abs(self.means).max(0)) ** 2

    def find_redundant_columns(self, scatter: Floats) -> NDArray[np.bool_]:
        """Which columns are constant or linear in earlier ones, by a Cholesky factorisation that skips."""
        thresholds = np.where(
            self.find_constant_columns(scatter), np.inf, REDUNDANT_SHARE * scatter.diagonal()
        )
        return np.bincount(find_independent_columns(scatter, thresholds), minlength=len(scatter)) == 0

    def drop_columns(self, dropped: NDArray[np.bool_]) -> tuple[Self, Integers]:
        """The moments less some columns, and the numbers of those that are kept."""
        kept = np.flatnonzero(~dropped)
        if not kept.size:
            raise InputError("Every column is constant in the rows that have a class.")
        if len(kept) == len(dropped):
            return self, kept
        columns = [self.columns[j] for j in kept.tolist()]
        scatters = self.scatters[:, kept[:, None], kept]
        return replace(self, means=self.means[:, kept], scatters=scatters, columns=columns), kept

    def to_mixture(self, *, pooled: bool, advice: str) -> Mixture:
        """The classes with unbiased covariances: divisor nₖ - 1, or n - K if `pooled`.

        `advice` ends the message if a covariance is singular.
        """
        parts = (
            [(self.within, self.sizes.sum(), len(self.sizes), "the pooled classes")]
            if pooled
            else [
                (scatter, size, 1, f"class {name}")
                for scatter, size, name in zip(self.scatters, self.sizes, self.classes, strict=True)
            ]
        )
        for scatter, size, n_means, where in parts:
            if size - n_means < len(scatter):
                raise InputError(
                    f"A covariance of {len(scatter)} columns needs {len(scatter) + n_means} rows in {where}, "
                    f"not {size:g}. Choose fewer columns{advice}."
                )
            if (redundant := self.find_redundant_columns(scatter)).any():
                raise InputError(
                    f"Within {where}, column {self.columns[int(redundant.argmax())]} is constant or follows from "
                    f"the others. Leave it out{advice}."
                )
        covariances = np.empty(self.scatters.shape)
        covariances[:] = [scatter / (size - n_means) for scatter, size, n_means, _ in parts]
        return Mixture.unchecked(self.sizes / self.sizes.sum(), self.means.copy(), covariances)


def take_rows(values: NDArray[Any], rows: Integers) -> Floats:
    """A copy of some rows, as floats. `take` is the faster way, but first copies all of any other layout."""
    return (values.take(rows, 0) if values.flags.c_contiguous else values[rows]).astype(float, copy=False)


def make_class_mixture(
    classes: dict[str, Floats], columns: Sequence[str], *, pooled: bool = False
) -> tuple[Mixture, list[str]]:
    """The share, mean and unbiased covariance of each class's rows, and the columns that were used.

    A column that follows from earlier ones in all rows is left out. `pooled` gives all one covariance.
    """
    codes = np.repeat(np.arange(len(classes)), [len(rows) for rows in classes.values()])
    values, groups = np.concatenate(list(classes.values())), split_by_class(codes, len(classes))
    moments = ClassMoments.from_rows(values, groups, None, list(map(repr, classes)), list(map(repr, columns)))
    moments, kept = moments.drop_columns(moments.find_redundant_columns(moments.total))
    advice = " with --columns or --ignore" + ("" if pooled else ", or share one covariance with --pooled")
    return moments.to_mixture(pooled=pooled, advice=advice), [columns[j] for j in kept.tolist()]
