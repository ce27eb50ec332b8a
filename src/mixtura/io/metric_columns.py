"""The columns of a table as a metric needs them."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from mixtura.classical.spaces import BINARY_METRICS, CATEGORY_METRICS
from mixtura.errors import InputError
from mixtura.schema.categories import find_categories
from mixtura.schema.names import format_list
from mixtura.schema.schema import Exclusion, Schema
from mixtura.schema.table import Table

_MIN_PAIRED_ROWS = 3
_PRESENT = ("1", "yes", "y", "true", "present")
_ABSENT = ("0", "no", "n", "false", "absent")
_ITEM_METRICS = (*BINARY_METRICS, "hamming")
_METRICS_USING_CONSTANTS = (*BINARY_METRICS, *CATEGORY_METRICS, "cosine", "correlation", "braycurtis")


def get_required_kind(metric: str) -> Literal["measurements", "items"] | None:
    """The `treat_as` of `decide_roles`."""
    return None if metric == "gower" else "items" if metric in _ITEM_METRICS else "measurements"


def restore_constant_columns(schema: Schema, table: Table, metric: str, variables: bool) -> Schema:
    """`schema` with the constant columns restored that count under `metric`, in the table's order.

    Such a column distinguishes no rows, but a species found at every site still makes the sites more alike.
    Among variables it is an object like any other, except that it has no correlation.
    """
    if metric == "correlation" if variables else metric not in _METRICS_USING_CONSTANTS:
        return schema
    constants = [name for name, reason in schema.left_out if reason is Exclusion.CONSTANT]
    restored = [name for name in constants if _supports_column(metric, table, name)]
    if not restored:
        return schema
    categories = dict(zip(schema.items, schema.levels, strict=True))
    for name in restored:
        if metric in _ITEM_METRICS or not table.is_numeric(name):
            categories[name], _ = find_categories(table, name)
    included = {*schema.names, *restored}
    measurements = [name for name in table.names if name in included and name not in categories]
    items = {name: categories[name] for name in table.names if name in categories}
    note = (
        f"Kept {format_list(restored)}: constant, but the {metric} distance counts it (else give --ignore)."
    )
    return replace(
        schema,
        columns=Schema.from_names(measurements, items).columns,
        left_out=tuple((name, reason) for name, reason in schema.left_out if name not in restored),
        warnings=(*schema.warnings, note),
    )


def _supports_column(metric: str, table: Table, name: str) -> bool:
    if metric in BINARY_METRICS:
        categories, _ = find_categories(table, name)
        return categories[0].casefold() in _PRESENT + _ABSENT
    return metric in CATEGORY_METRICS or table.is_numeric(name)


def compute_pairwise_correlation_distances(data: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """1 minus the correlation of each pair of columns, in the rows where both have a value, and a note."""
    distances = 1 - data.corr(min_periods=_MIN_PAIRED_ROWS).clip(-1, 1)
    if (is_undefined := distances.isna().to_numpy()).any():
        first, second = data.columns[list(divmod(int(is_undefined.argmax()), len(distances)))]
        raise InputError(
            f"Columns {first!r} and {second!r} have no correlation: they need {_MIN_PAIRED_ROWS} rows in which both "
            "have a value, and must vary in those. Leave one out with --ignore."
        )
    is_observed = data.notna().to_numpy(dtype=float)
    min_row_count = int((is_observed.T @ is_observed).min())
    note = f"Each correlation uses the rows in which both columns have a value: at least {min_row_count:,}."
    return distances.mask(np.eye(len(distances), dtype=bool), 0), note


def as_presence(column: pd.Series) -> pd.Series:
    """An item of 1 and 0, or yes and no, as Booleans."""
    answers = column.astype(str).str.casefold()
    if not (is_known := answers.isin(_PRESENT + _ABSENT)).all():
        raise InputError(
            f"Column {column.name!r} has {column[~is_known].iloc[0]!r}, but this metric needs 1 and 0, or yes and no. "
            "Recode the column, leave it out, or use --metric gower."
        )
    return answers.isin(_PRESENT)
