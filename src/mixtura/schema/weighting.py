"""`resolve_weights`: from the given weights to weights that count independent observations.

Every entry point calls it once. The search, the criteria and `assess` then treat each weight as a frequency.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Rows
from mixtura.schema.duplicates import RowGroups, compute_row_keys, find_duplicates
from mixtura.tables.formats import format_count

_MAX_DUPLICATE_WEIGHT = 2.0  # the most observations that the duplicates of one row count for
# Counts of patterns have rare patterns: their first decile is at most this, unless the table is dense.
_MAX_RARE_COUNT = 5
_MIN_SPARSE_PATTERNS = 30
_MAX_PROBED_PATTERNS = 20_000
_OVERRIDE = "give --weight-type frequency (weight_type in Python)"


class WeightType(StrEnum):
    """What a weight means: a number of observations, or a relative share of the population."""

    FREQUENCY = auto()
    SAMPLING = auto()


@dataclass(frozen=True)
class Weighting:
    """How the rows were counted.

    effective_size: the sum of the weights that the fit sees, which is the n of its criteria.
    n_rows: the number of rows that sentences state: the sum of the given weights if `counts_rows`, which means
        that they are numbers of equal rows, and otherwise the rows of positive weight.
    n_duplicates: the rows that were merged into an equal row.
    row_weight: the most weight that one observation has. A heavy row counts as several equal ones, so a search
        must measure minimum sizes in this unit, or a tight component would fit two or three such rows.
    notes: the inferences that the user may want to override.
    """

    type: WeightType
    effective_size: float
    n_rows: int
    n_duplicates: int = 0
    row_weight: float = 1.0
    counts_rows: bool = True
    notes: tuple[str, ...] = ()

    @property
    def is_sampling(self) -> bool:
        return self.type is WeightType.SAMPLING

    def to_attributes(self) -> dict[str, Any]:
        """The fitted attributes of an estimator."""
        return {"weight_type_": self.type.value, "effective_sample_size_": self.effective_size}

    def to_dict(self) -> dict[str, Any]:
        return {
            "weight_type": self.type.value,
            "effective_sample_size": self.effective_size,
            "n_duplicates": self.n_duplicates,
        }


def check_weight_type(weight_type: Any) -> None:
    if not isinstance(weight_type, str) or weight_type not in ("auto", *WeightType):
        raise InputError(f"weight_type must be 'auto', 'frequency' or 'sampling', not {weight_type!r}.")


def resolve_weights(
    rows: Rows, weight_type: Any = "auto", *, items: Sequence[int] = (), classes: Integers | None = None
) -> tuple[Rows, Weighting]:
    """`rows` with the weights that a fit sees, and their description.

    Frequencies are unchanged. Sampling weights w are scaled to add up to Kish's (1965) effective sample size
    (Σw)² / Σw². Duplicates of a continuous row are one observation with the sum of their weights: the
    first takes that sum, and the others take 0.

    `items` are the indices of the categorical columns. Rows of different `classes` are never duplicates.
    """
    check_weight_type(weight_type)
    weights = rows.weights
    n_rows = rows.n_rows if weights is None else int(np.count_nonzero(weights))
    total = float(n_rows if weights is None else weights.sum())
    unchanged = rows, Weighting(WeightType.FREQUENCY, total, round(total))
    if weight_type == WeightType.FREQUENCY:
        return unchanged

    is_sampling = weight_type == WeightType.SAMPLING or (weights is not None and bool((weights % 1).any()))
    notes = []
    if not is_sampling and weights is not None and _are_sampling_weights(rows, weights):
        is_sampling = True
        notes.append(
            "The weights are whole numbers, but do not look like counts of distinct patterns, so they are taken "
            f"as sampling weights. If they are counts, {_OVERRIDE}."
        )
    groups = find_duplicates(rows, items, classes, has_frequencies=not is_sampling)
    n_duplicates = 0
    if groups is not None:
        n_duplicates = n_rows - len(groups.first_rows)
        notes.append(_format_duplicate_note(n_duplicates, n_rows))
        totals = _truncate_counts(groups) if weights is None else groups.totals
        scaled = np.zeros(rows.n_rows)
        scaled[groups.first_rows], row_weight = _scale_to_effective_size(totals, groups.n_observations)
    elif is_sampling and weights is not None:
        scaled, row_weight = _scale_to_effective_size(weights)
    else:
        return unchanged
    weighting = Weighting(
        WeightType.SAMPLING,
        float(scaled.sum()),
        n_rows if is_sampling else round(total),
        n_duplicates,
        row_weight,
        counts_rows=not is_sampling,
        notes=tuple(notes),
    )
    return rows.weighted(scaled), weighting


def format_effective_size(weighting: Weighting) -> str:
    """The sentence that reports sampling weights."""
    return (
        f"Under sampling weights, the {weighting.n_rows:,} rows have an effective sample size of "
        f"{format_count(round(weighting.effective_size))}, on which criteria and uncertainty rest."
    )


def _format_duplicate_note(n_duplicates: int, n_rows: int) -> str:
    subject = "Whole-number weights stand for"
    if n_duplicates:
        subject = f"{n_duplicates:,} of the {n_rows:,} rows are"
    return (
        f"{subject} exact duplicates of continuous rows. Duplicates are no evidence of a cluster, so they are "
        f"taken as sampling weights. If each is an independent observation, {_OVERRIDE}."
    )


def _scale_to_effective_size(totals: Floats, n_observations: Floats | float = 1.0) -> tuple[Floats, float]:
    """The scaled `totals`, each of which is shared by `n_observations`, and the largest weight of one observation."""
    relative = totals / totals.max()  # squares of the given weights could overflow
    relative *= relative.sum() / (np.square(relative) / n_observations).sum()
    return relative, max(1.0, float((relative / n_observations).max()))


def _truncate_counts(groups: RowGroups) -> Floats:
    """The sizes c of `groups`, truncated at the largest t for which t Σc / Σc² ≤ `_MAX_DUPLICATE_WEIGHT`.

    One row that is repeated very often would otherwise take the effective sample size down to a few rows.
    """
    counts = (groups.totals / groups.n_observations).astype(np.int64)
    limits = np.arange(1.0, counts.max() + 1)
    n_equal = np.bincount(counts, groups.n_observations)[1:]
    n_larger = n_equal.sum() - n_equal.cumsum()
    sums, squares = ((n_equal * limits**power).cumsum() + n_larger * limits**power for power in (1, 2))
    limit = limits[limits * sums <= _MAX_DUPLICATE_WEIGHT * squares].max()
    return np.minimum(counts, limit) * groups.n_observations


def _are_sampling_weights(rows: Rows, weights: Floats) -> bool:
    """Whether whole-number `weights` belong to respondents, rather than count the distinct patterns.

    A table of counts lists each pattern equally often (more than once if a column was left out). If it lacks
    most of the possible patterns, then some of those that it has are rare.
    """
    positive = np.flatnonzero(weights)
    if np.quantile(weights[positive], 0.1) <= _MAX_RARE_COUNT:
        return False
    repeats = np.unique(compute_row_keys(rows)[positive], return_counts=True)[1]
    if repeats.min() < repeats.max():
        return True
    if len(repeats) < _MIN_SPARSE_PATTERNS:
        return False
    values = rows.take(positive[:: -(-len(positive) // _MAX_PROBED_PATTERNS)]).values
    log_n_cells = sum(np.log(len(np.unique(column))) for column in values.T)
    return bool(np.log(2 * len(repeats)) < log_n_cells)
