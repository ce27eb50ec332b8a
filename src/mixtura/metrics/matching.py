"""The best one-to-one matching of clusters to classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse
lazy from scipy.optimize import linear_sum_assignment

from mixtura.metrics.counts import Contingency, Labels, contingency, count_cells, encode
from mixtura.runtime.arrays import Integers

_MAX_DENSE_CELLS = 2**20


def best_matching(table: Contingency) -> tuple[Integers, Integers, int]:
    """The one-to-one matching of rows to columns whose cells hold the most items.

    Parameters
    ----------
    table : Contingency
        The counts of two partitions.

    Returns
    -------
    rows, columns : ndarray
        The indices of the matched cells.
    n_matched : int
        The number of items in those cells.
    """
    if table.shape[0] * table.shape[1] > _MAX_DENSE_CELLS:
        return _match_sparse(table)
    counts = table.to_array()
    height, width = table.shape
    if height <= width:
        rows, columns = np.arange(height), counts.argmax(1)
    else:
        columns = counts.argmax(0).argsort()
        rows = counts.argmax(0)[columns]
    # Maxima that share no row or column are the best matching, and SciPy need not load.
    if len(set(rows.tolist())) != len(set(columns.tolist())):
        rows, columns = linear_sum_assignment(counts, maximize=True)
    return rows, columns, sum(counts[rows, columns].tolist())


def _match_sparse(table: Contingency) -> tuple[Integers, Integers, int]:
    height, width = table.shape
    # A cell that exceeds the rest of its row and column together is in every best matching. Fixing these
    # first leaves little to solve when two fine partitions mostly agree.
    dominant = 3 * table.counts > table.row_totals[table.rows] + table.column_totals[table.columns]
    remaining = ~(np.isin(table.rows, table.rows[dominant]) | np.isin(table.columns, table.columns[dominant]))
    remaining_rows, row_indices = np.unique(table.rows[remaining], return_inverse=True)
    # The solver must match every row, so each gets a dummy column; it reads a weight of 0 as no edge.
    edges = sparse.csr_array(
        (table.counts[remaining] + 1.0, (row_indices, table.columns[remaining])), (len(remaining_rows), width)
    )
    graph = sparse.hstack([edges, sparse.eye_array(len(remaining_rows))], format="csr")
    row_indices, columns = sparse.csgraph.min_weight_full_bipartite_matching(graph, maximize=True)
    rows = np.r_[table.rows[dominant], remaining_rows[row_indices[columns < width]]]
    columns = np.r_[table.columns[dominant], columns[columns < width]]
    matches = np.full(height, -1)
    matches[rows] = columns
    return rows, columns, int(table.counts[matches[table.rows] == table.columns].sum())


def compute_misclassification_rate(table: Contingency) -> float:
    return (table.total - best_matching(table)[2]) / table.total


def misclassification(truth: Labels, labels: Labels) -> float:
    """The fraction of misclassified items under the best one-to-one matching of clusters to classes.

    Parameters
    ----------
    truth, labels : iterable of hashable
        The class and the cluster of each item.

    Returns
    -------
    float
        From 0 to 1. All items of an unmatched cluster or class count as misclassified.
    """
    return compute_misclassification_rate(contingency(truth, labels))


def relabel(truth: Labels, labels: Labels) -> NDArray[Any]:
    """Rename the clusters to the classes that they match best. The partition stays the same.

    Parameters
    ----------
    truth, labels : iterable of hashable
        The class and the cluster of each item.

    Returns
    -------
    ndarray
        The new labels. Clusters beyond the number of classes get the next integers if the classes are
        integers, else "unmatched 1", "unmatched 2" and so on.
    """
    levels, codes = encode(labels)
    table = count_cells(*encode(truth, "truth"), np.arange(len(levels)), codes)
    rows, columns, _ = best_matching(table)
    height, width = table.shape
    matches = np.full(width, -1)
    matches[columns] = rows
    unmatched = matches < 0
    matches[unmatched] = np.setdiff1d(np.arange(max(height, width)), rows)[: unmatched.sum()]
    names = _extend_names(table.row_labels, width - height)
    return names[matches][table.column_labels.searchsorted(codes)]


def _extend_names(names: NDArray[Any], count: int) -> NDArray[Any]:
    if count <= 0:
        return names
    if names.dtype.kind in "iu":
        return np.r_[names, names.max() + 1 + np.arange(count, dtype=names.dtype)]
    used_names = set(names.tolist())
    new = [name for i in range(count + len(names)) if (name := f"unmatched {i + 1}") not in used_names]
    return np.fromiter([*names, *new[:count]], dtype=object)
