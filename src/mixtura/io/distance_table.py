"""A table that holds distances or similarities between objects, not rows of data."""

import numpy as np
import pandas as pd

from mixtura.classical.condensed import as_condensed, is_distance_matrix
from mixtura.errors import InputError
from mixtura.schema.table import Table


def read_distance_table(table: Table, *, required: bool = False) -> tuple[pd.DataFrame, str] | None:
    """The distances that a table holds, with the objects' names as columns, and a note. None if it holds none.

    The first column may name the rows. One triangle, and the diagonal, may be left empty. With `required`, a
    table that is no distance matrix is an error that says why.
    """
    row_count = len(table.data)
    names = table.names[-row_count:]
    if len(table.names) - row_count not in (0, 1):
        if not required:
            return None
        raise InputError(
            f"A distance matrix has a column for each row, and may have one of names before them. This table has "
            f"{row_count:,} rows and {len(table.names):,} columns."
        )
    if not required and not all(table.is_numeric(name) or table.data[name].isna().all() for name in names):
        return None
    square = np.column_stack([table.get_numbers(name) for name in names])
    if (
        np.isnan(square[0, 0])
        and row_count > 1
        and not square.diagonal()[1:].any()
        and (square[0, 1:] == square[1:, 0]).all()
    ):
        # R and pandas number unnamed objects, and leave the corner empty: that header looks like a row of data.
        names, square = [f"{number:.15g}" for number in square[0, 1:]], square[1:, 1:]
    elif len(table.names) > row_count:
        rows = pd.Index(table.data.iloc[:, 0].astype(str))
        if set(rows) == set(names):
            square = square[rows.get_indexer(names)]
    square = np.where(np.isnan(square), square.T, square)
    np.fill_diagonal(square, np.nan_to_num(square.diagonal()))
    if required:
        as_condensed(square)
    if required or is_distance_matrix(square):
        note = "The table is square and symmetric with a zero diagonal, so it is read as a distance matrix."
        return pd.DataFrame(square, columns=names), note
    if not (square.diagonal() > 0).all():
        return None
    # Scaling to a unit diagonal also covers percentages and covariances.
    scales = np.sqrt(square.diagonal())
    distances = 1 - square / np.outer(scales, scales)
    np.fill_diagonal(distances, 0)
    if not is_distance_matrix(distances):
        return None
    note = (
        "The table is square and symmetric with a dominant diagonal, so it is read as similarities: a distance is 1 "
        "minus the similarity, scaled to a diagonal of 1 (if the rows are data, give --columns)."
    )
    return pd.DataFrame(distances, columns=names), note
