"""The agreement of the clusters with known classes from a column."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mixtura.analysis.assignment import iter_row_slices
from mixtura.analysis.result import AnalysisResult
from mixtura.errors import InputError
from mixtura.metrics.counts import Contingency
from mixtura.metrics.indices import compute_agreement
from mixtura.runtime.arrays import Integers
from mixtura.schema.categories import convert_to_categorical, find_categories
from mixtura.schema.table import Table
from mixtura.tables.table import ResultTable

_MAX_TOTAL_FREQUENCY = 10**9


def read_known_classes(table: Table, name: str) -> pd.Categorical:
    """A column of classes, in which "Setosa" and "setosa" are one."""
    if table.data[name].isna().all():
        raise InputError(f"Column {name!r} is empty, so it has no classes.")
    levels = find_categories(table, name)[0]
    codes = np.concatenate(
        [convert_to_categorical(part, name, levels).codes for part in table.iter_parts([name])]
    )
    return pd.Categorical.from_codes(codes, list(levels))


def _count_pairs(
    classes: pd.Categorical, analysis: AnalysisResult, frequencies: np.ndarray | None
) -> Integers:
    """Classes × clusters: the rows that have both, each counted `frequencies` times. Noise is a last cluster."""
    cells = np.zeros((len(classes.categories) + 1, len(analysis.assigner.names_with_noise) + 1), np.int64)
    for rows in iter_row_slices(len(classes)):  # the code -1 indexes the extra row or column
        increments = 1 if frequencies is None else frequencies[rows].astype(np.int64)
        labels = np.where(analysis.is_noise[rows], len(analysis.names), analysis.labels[rows])
        np.add.at(cells, (classes.codes[rows], labels), increments)
    return cells[:-1, :-1]


def add_agreement(
    analysis: AnalysisResult, name: str, classes: pd.Categorical, *, is_truth: bool
) -> AnalysisResult:
    """Add the table of counts and the agreement. If `is_truth`, also add it to the verdict."""
    weights = analysis.inputs.weights
    is_frequency = (
        weights is not None
        and analysis.weights_count_rows
        and not (weights % 1).any()
        and weights.sum() <= _MAX_TOTAL_FREQUENCY
    )
    cells = _count_pairs(classes, analysis, weights if weights is None or is_frequency else weights > 0)
    if not cells.any():
        return replace(
            analysis, notes=(*analysis.notes, f"No row has both a cluster and a value of {name!r}.")
        )
    agreement = compute_agreement(Contingency.from_counts(cells))
    table = agreement.table
    counts = table.to_array()
    rows = classes.categories[table.row_labels].tolist()
    columns = [analysis.assigner.names_with_noise[index] for index in table.column_labels]
    sentence = (
        f"Against {name!r}, the adjusted Rand index is {agreement.adjusted_rand:z.3f}, and under the best matching "
        f"{round(agreement.misclassification * table.total):,} of {table.total:,} {analysis.objects}s "
        f"({agreement.misclassification:.1%}) are in another cluster than their class."
    )
    caption = sentence
    if weights is not None and not is_frequency:
        caption += " Each row counts once, whatever its weight."
    entry = {
        "column": name,
        **agreement.indices(),
        "table": {"rows": rows, "columns": columns, "counts": counts},
    }
    key = "agreement" if is_truth else f"grouping_{name}"
    cross_table = ResultTable.from_matrix(
        key, f"{name} by cluster", counts, rows, columns, caption=caption, index_heading=name
    )
    if not is_truth:
        return analysis.extend([cross_table], groupings=[*analysis.json_fields.get("groupings", ()), entry])
    return replace(
        analysis.extend([cross_table], agreement=entry),
        verdict=(*analysis.verdict, sentence),
        methods=(*analysis.methods, "Agreement with the known classes is the adjusted Rand index [rand]."),
    )
