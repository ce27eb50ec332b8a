"""Outliers so extreme that they would dominate their columns' variance, and merge all other rows into one cluster."""

import numpy as np

from mixtura.analysis.sample import sample_row_indices
from mixtura.distributions.column_statistics import compute_column_statistics
from mixtura.errors import InputError
from mixtura.runtime.arrays import Integers
from mixtura.runtime.blocks import Rows
from mixtura.schema.table import Table


def find_outliers(rows: Rows) -> Integers:
    """The indices of the rows that a mixture would leave out of its fit."""
    sample = rows.take(sample_row_indices(rows.n_rows))
    if not sample.weights.any():
        return np.empty(0, np.int64)
    try:
        return compute_column_statistics(rows, sample).column_selection.excluded
    except InputError:  # a table that no mixture takes, such as a very wide one, may still suit the method
        return np.empty(0, np.int64)


def format_outlier_notes(table: Table, indices: Integers, outcome: str) -> tuple[str, ...]:
    return tuple(
        f"Row {table.get_global_row_number(index)} lies far beyond all others, so it {outcome}. Check it for errors; "
        "naming a --metric keeps it in."
        for index in indices.tolist()
    )
