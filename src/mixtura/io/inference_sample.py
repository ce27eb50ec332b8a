"""The rows of a streamed table on which schema inference gives the result that it gives on all rows."""

import math
from itertools import chain

import numpy as np
import pandas as pd

from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.categories import MAX_CATEGORIES
from mixtura.schema.exclusions import MAX_ROW_NUMBER_SPAN, is_row_numbering
from mixtura.schema.missing_codes import COMMON_CODES
from mixtura.schema.table import Table

_SEED = 0
_MAX_EXAMPLE_ROWS = 8  # of one value: at least each row count that `find_suspected_codes` requires
_RUN_LENGTH = 64  # consecutive rows keep the structure of sorted and repeated identifiers


class RowSelector:
    """Selects, in one pass over the parts of a table:

    - a `sample_fraction` of each part, in runs of consecutive rows, for the rules that rest on proportions;
    - a row for each value of a column, up to more values than an item may have;
    - a few rows for each numeric column's minimum and maximum, and for each common missing code beyond them.
    """

    def __init__(self, sample_fraction: float) -> None:
        self._sample_fraction = sample_fraction
        self._rng = np.random.default_rng(_SEED)
        self._selected: list[Integers] = []
        self._distinct: dict[str, pd.Index] = {}
        self._code_rows: dict[tuple[str, float], list[int]] = {}
        self._extremes: dict[tuple[str, int], tuple[float, list[int]]] = {}

    def add_part(self, part: Table) -> None:
        rows = np.asarray(part.rows)
        run_indices = np.arange(len(rows)) // _RUN_LENGTH
        is_sampled = self._rng.random(math.ceil(len(rows) / _RUN_LENGTH)) < self._sample_fraction
        self._selected.append(rows[is_sampled[run_indices]])
        for name, column in part.data.items():
            self._add_new_values(name, column, rows)
            if part.is_numeric(name):
                self._add_extremes(name, column.to_numpy(dtype=float), rows)

    def get_row_numbers(self) -> Integers:
        """The selected rows, ascending."""
        examples = [*self._code_rows.values(), *(rows for _, rows in self._extremes.values())]
        return np.unique(np.concatenate([*self._selected, np.fromiter(chain(*examples), np.int64)]))

    def _add_new_values(self, name: str, column: pd.Series, rows: Integers) -> None:
        seen = self._distinct.get(name, pd.Index([]))
        if len(seen) > MAX_CATEGORIES:
            return
        distinct = column.drop_duplicates().dropna()
        if len(new := distinct[~distinct.isin(seen)].iloc[: MAX_CATEGORIES + 1 - len(seen)]):
            self._selected.append(rows[new.index])
            self._distinct[name] = seen.append(pd.Index(new))

    def _add_extremes(self, name: str, values: Floats, rows: Integers) -> None:
        for sign in (1, -1):
            maximum, _ = self._extremes.get((name, sign), (-np.inf, []))
            beyond = np.flatnonzero(sign * values >= maximum)
            # A code that was stored as float32 equals it only in that precision.
            with np.errstate(over="ignore"):
                is_code = np.isin(values[beyond].astype("f4"), np.array(list(COMMON_CODES), "f4"))
            for code in np.unique(values[beyond[is_code]]):
                _extend_examples(self._code_rows.setdefault((name, code), []), rows[values == code])
            if (others := values[beyond[~is_code]]).size:
                if (extreme := (sign * others).max()) > maximum or (name, sign) not in self._extremes:
                    self._extremes[name, sign] = extreme, []
                _extend_examples(self._extremes[name, sign][1], rows[sign * values == extreme])


def _extend_examples(examples: list[int], rows: Integers) -> None:
    """Keep enough of the `rows` of one value to show whether it repeats."""
    examples[:] = sorted({*examples, *rows[:_MAX_EXAMPLE_ROWS].tolist()})[:_MAX_EXAMPLE_ROWS]


def is_row_number_column(table: Table, name: str) -> bool:
    """`is_row_numbering` on all rows of a streamed `table`. A column that its sample rules out is not read."""
    if not table.is_numeric(name):
        return False
    sample = table.data[name].dropna().to_numpy(dtype=float)
    if not sample.size or not np.isfinite(sample).all() or (sample % 1).any():
        return False
    low = sample.min()
    span = sample.max() - low + 1
    if span > MAX_ROW_NUMBER_SPAN * table.n_rows or len(pd.unique(sample)) < len(sample):
        return False
    is_seen = np.zeros(int(span), bool)
    count = 0
    is_increasing = True
    previous = -np.inf
    for part in table.iter_parts([name]):
        if not part.is_numeric(name):
            return False
        values = part.data[name].dropna().to_numpy(dtype=float)
        if (values % 1).any():
            return False
        is_seen[(values - low).astype(np.int64)] = True
        count += len(values)
        is_increasing &= bool((np.diff(values, prepend=previous) > 0).all())
        previous = values.max(initial=previous)
    is_unique = np.count_nonzero(is_seen) == count
    return is_unique and is_row_numbering(name, count, span, is_increasing, name == table.names[0])
