"""Detecting a changed method from its results, where fingerprints cannot be compared."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from mixtura.errors import DataWarning
from mixtura.study.specification import StudySpecification
from mixtura.study.trial import SCORES, Record, run_batch

_MAX_REPLAYED_REPLICATES = 24

type _Outcome = dict[str, Any]


def reproduces_records(
    study: StudySpecification, method_name: str, records: Mapping[tuple[str, int], Record]
) -> bool:
    """Whether the method gives its stored results again, on a sample of `records` spread over the grid.

    A column that also differs between two new runs is nondeterministic, and is not evidence of a change.
    """
    cells = {cell.key: cell for cell in study.cells}
    keys = sorted(key for key in records if key[0] in cells)
    keys = keys[:: max(1, math.ceil(len(keys) / _MAX_REPLAYED_REPLICATES))]
    tasks = [(cells[cell_key], index) for cell_key, index in keys]

    def replay_tasks() -> list[_Outcome]:
        replayed = run_batch({method_name: study.methods[method_name]}, study.seed, tasks, math.inf)
        return [record["methods"][method_name] for record in replayed]

    outcomes = replay_tasks()
    changed = _find_unequal_columns([records[key]["methods"][method_name] for key in keys], outcomes)
    if not changed:
        return True
    if changed - _find_unequal_columns(outcomes, replay_tasks()):
        return False
    warnings.warn(
        f"The method {method_name} is nondeterministic in its {', '.join(sorted(changed))}, so its stored results "
        "cannot be verified. It is assumed to be unchanged.",
        DataWarning,
        stacklevel=2,
    )
    return True


def _find_unequal_columns(first: list[_Outcome], second: list[_Outcome]) -> set[str]:
    """The columns that differ beyond rounding in any replicate. All scores of the labels count as "labels"."""
    unequal = set()
    for left, right in zip(first, second, strict=True):
        # The text of an error changes between Python versions, and a failure leaves the scores absent anyway.
        for column in (left.keys() | right.keys()) - {"seconds", "failure"}:
            a = left.get(column, math.nan)
            b = right.get(column, math.nan)
            if not (math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(a) and math.isnan(b))):
                unequal.add("labels" if column in SCORES else column)
    return unequal
