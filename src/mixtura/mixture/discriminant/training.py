"""Labelled rows, checked and summarized: what every discriminant model is fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixtura.distributions.column_statistics import (
    CONSTANT,
    DEPENDENT,
    SCALE_RANGE,
    compute_column_statistics,
    format_left_out_notes,
)
from mixtura.errors import InputError
from mixtura.mixture.discriminant.classes import ClassLabels, encode_classes
from mixtura.mixture.discriminant.moments import ClassMoments, split_by_class, take_rows
from mixtura.runtime.arrays import Floats, Integers, require_finite
from mixtura.runtime.blocks import ArrayRows
from mixtura.search.samples import take_subsample
from mixtura.search.settings import require_counts

_PROBE_ROWS = 500
_JITTER = 1e-9  # of a column's variance


@dataclass(frozen=True)
class TrainingData:
    """A table with known classes.

    groups: the rows of each class. unlabelled: the other rows that join the fit. Neither has rows of weight 0.
    columns: those that are fitted; `moments` has only these.
    is_complete: whether the labelled rows have no missing values. If they have, `moments` serve only as scales.
    outliers: labelled rows that lie too far out to be fitted, and are in no group.
    """

    values: NDArray[Any]
    weights: Floats | None
    classes: NDArray[Any]
    groups: list[Integers]
    unlabelled: Integers
    columns: Integers
    moments: ClassMoments
    is_complete: bool
    notes: tuple[str, ...]
    outliers: tuple[int, ...]

    @classmethod
    def from_rows(
        cls, rows: ArrayRows, y: ArrayLike | ClassLabels, column_labels: Sequence[str], semi_supervised: bool
    ) -> Self:
        values, weights = rows.values, rows.weights
        classes, codes = encode_classes(y, rows.n_rows, weights)
        if weights is not None:
            require_counts(weights.sum(), weights)
        counted = True if weights is None else weights > 0
        unlabelled = np.flatnonzero((codes < 0) & counted) if semi_supervised else np.empty(0, np.int64)
        groups = split_by_class(codes if weights is None else np.where(counted, codes, -1), len(classes))
        if len(unlabelled):
            require_finite(values, allow_missing=True)
        labels = (list(map(repr, classes.tolist())), column_labels)
        moments = ClassMoments.from_rows(values, groups, weights, *labels)
        is_complete = bool(np.isfinite(moments.means).all())
        filled = values
        outliers = []
        reasons: dict[int, str] = {}
        if not is_complete or _may_have_outliers(values, groups, moments):
            require_finite(values, allow_missing=True)
            labelled = ArrayRows(values, np.where(codes < 0, 0.0, 1.0 if weights is None else weights))
            statistics = compute_column_statistics(labelled, take_subsample(labelled), column_labels)
            # A small class may lie far out as a whole.
            outlier_classes = codes[statistics.column_selection.excluded]
            outliers = [
                int(row)
                for row, k in zip(statistics.column_selection.excluded, outlier_classes, strict=True)
                if 2 * sum(outlier_classes == k) < len(groups[k])
            ]
            groups = [rows[~np.isin(rows, outliers)] for rows in groups]
            if not is_complete:
                # Filling breaks a linear relation between columns, but the column statistics have found those.
                reasons = statistics.reasons
                filled = _impute_medians(values, groups, moments, list(reasons))
            moments = ClassMoments.from_rows(filled, groups, weights, *labels)
        has_more_rows = partial(_has_more_rows, filled, groups)
        moments, columns, notes = _drop_unusable_columns(moments, has_more_rows, reasons)
        moments, separation_notes = _add_jitter(moments, has_more_rows)
        # The jitter is in the moments, which a fit with missing values does not use.
        if separation_notes and not is_complete:
            raise InputError(separation_notes[0])
        return cls(
            values,
            weights,
            classes,
            groups,
            unlabelled,
            columns,
            moments,
            is_complete,
            (*notes, *separation_notes),
            tuple(outliers),
        )

    def take(self, rows: Integers) -> tuple[Floats, Floats]:
        """The fitted columns of some rows, and their weights."""
        values = take_rows(self.values, rows)
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return values if values.shape[1] == len(self.columns) else values[:, self.columns], weights


def _may_have_outliers(values: NDArray[Any], groups: list[Integers], moments: ClassMoments) -> bool:
    """Whether a column varies more than the middle of its values can explain. Only then are outliers sought."""
    step = sum(map(len, groups)) // _PROBE_ROWS + 1
    ordered = np.sort(take_rows(values, np.concatenate([rows[::step] for rows in groups])), axis=0)
    tail = -(-len(ordered) // 20)
    halves = (ordered[-1 - tail] - ordered[tail]) / 2
    return bool(((halves > 0) & (moments.within.diagonal() > moments.sizes.sum() * halves**2)).any())


def _impute_medians(
    values: NDArray[Any], groups: list[Integers], moments: ClassMoments, unused: list[int]
) -> Floats:
    """A copy with each class's medians in its missing values, and 0 in the `unused` columns."""
    filled = values.astype(float)
    filled[:, unused] = 0
    for name, rows in zip(moments.classes, groups, strict=True):
        members = filled[rows]
        for j in np.flatnonzero(np.isnan(members).all(0)).tolist():
            raise InputError(
                f"Column {moments.columns[j]} has no values in class {name}. Leave the column out."
            )
        filled[rows] = np.where(np.isnan(members), np.nanmedian(members, 0), members)
    return filled


def _has_more_rows(values: NDArray[Any], groups: list[Integers], count: int) -> bool:
    """With `count` distinct rows or fewer, columns follow from each other by accident."""
    first = np.concatenate([rows[: 100 * count] for rows in groups])
    return len(np.unique(values[first], axis=0)) > count


def _drop_unusable_columns(
    moments: ClassMoments, has_more_rows: Callable[[int], bool], reasons: dict[int, str]
) -> tuple[ClassMoments, Integers, tuple[str, ...]]:
    """Leave out the columns that add nothing, some for known `reasons`. Returns the others' numbers, and notes."""
    total = moments.total
    spreads = np.sqrt(total.diagonal() / moments.sizes.sum())
    in_range = (spreads > SCALE_RANGE[0]) & (spreads < SCALE_RANGE[1])
    for j in np.flatnonzero(~in_range & ((spreads != 0) | np.ptp(moments.means, 0).astype(bool))).tolist():
        raise InputError(
            f"Column {moments.columns[j]} has a spread of {spreads[j]:.1e}. Rescale it nearer to 1."
        )
    constant, dropped = moments.find_constant_columns(total), moments.find_redundant_columns(total)
    if (dropped > constant).any() and not has_more_rows(int((~dropped).sum()) + 1):
        dropped = constant
    dropped_reasons = {j: CONSTANT if constant[j] else DEPENDENT for j in np.flatnonzero(dropped).tolist()}
    return *moments.drop_columns(dropped), format_left_out_notes(dropped_reasons | reasons, moments.columns)


def _add_jitter(
    moments: ClassMoments, has_more_rows: Callable[[int], bool]
) -> tuple[ClassMoments, list[str]]:
    """Columns that vary between the classes alone get a tiny variance within them, and so decide the class."""
    within, n_classes = moments.within, len(moments.sizes)
    exact = moments.find_redundant_columns(within)
    if not exact.any():
        return moments, []
    if not has_more_rows(int((~exact).sum()) + n_classes):
        exact = moments.find_constant_columns(within)
    if moments.sizes.sum() <= n_classes:
        raise InputError("No class has more than one row, so nothing shows how the classes vary.")
    noise = np.diag(_JITTER * exact * moments.total.diagonal() / moments.sizes.sum())
    notes = [
        f"Column {moments.columns[j]} is constant within each class, or there follows from other columns, so it "
        "gives the classes away. If it only restates them, leave it out."
        for j in np.flatnonzero(exact).tolist()
    ]
    return replace(moments, scatters=moments.scatters + moments.sizes[:, None, None] * noise), notes
