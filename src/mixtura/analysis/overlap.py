"""An `Overlap` as a result table and as JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from mixtura.difficulty.overlap import Overlap
from mixtura.tables.table import DisplayColumn, ResultTable

_MAX_MATRIX_SIZE = 12
_MAX_PAIRS = 15


def overlap_to_json(overlap: Overlap) -> dict[str, Any]:
    """The clusters of `pair` count from 1."""
    return {
        "matrix": overlap.matrix,
        "average": overlap.average,
        "maximum": overlap.maximum,
        "pair": overlap.pair and [index + 1 for index in overlap.pair],
        "generalized": overlap.generalized,
    }


def tabulate_overlap(overlap: Overlap, names: Sequence[str], spec: str) -> ResultTable:
    """The matrix of at least two clusters, with NaN on its diagonal."""
    return ResultTable.from_matrix(
        "overlap",
        "Overlap: the chance that a point of one (down) is taken for another (across)",
        np.where(np.eye(len(names), dtype=bool), np.nan, overlap.matrix),
        names,
        names,
        spec=spec,
        caption=_summarize_overlap(overlap, names),
    )


def tabulate_overlap_briefly(overlap: Overlap, names: Sequence[str], spec: str) -> ResultTable:
    """The matrix or, if it is too large for a terminal, the pairs with the largest overlap."""
    if len(names) <= _MAX_MATRIX_SIZE:
        return tabulate_overlap(overlap, names, spec)
    pairwise = np.triu(overlap.pairwise)
    largest = (divmod(index, len(names)) for index in np.argsort(-pairwise, None, kind="stable")[:_MAX_PAIRS])
    pairs = [(names[i], names[j], pairwise[i, j]) for i, j in largest if pairwise[i, j]]
    return ResultTable(
        "overlap_pairs",
        "The pairs that overlap most (the JSON has all)",
        pd.DataFrame(pairs, columns=["first", "second", "overlap"]),
        {
            "first": DisplayColumn("pair", paired_with="second", template="{} and {}"),
            "overlap": DisplayColumn("overlap", ".3g"),
        },
        _summarize_overlap(overlap, names),
    )


def _summarize_overlap(overlap: Overlap, names: Sequence[str]) -> str:
    assert overlap.pair
    first, second = (names[index] for index in overlap.pair)
    return (
        f"Both ways together: average {overlap.average:.4g}, maximum {overlap.maximum:.4g} "
        f"({first} and {second}), generalized {overlap.generalized:.4g}"
    )
