"""A worker's job: draw a replicate, run each method on it, and score the labels."""

import time
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mixtura.difficulty.sampling import OUTLIER
from mixtura.errors import InputError
from mixtura.metrics import agreement
from mixtura.runtime.threads import limit_threads
from mixtura.study.design import DEPARTURES, PARAMETERS, Cell, Replicate
from mixtura.study.methods import Method
from mixtura.study.tables import TableCell

type Task = tuple[Cell | TableCell, int]
type Record = dict[str, Any]  # one replicate with the outcomes of all methods, as it is stored

OVERLAPS = ("achieved_average_overlap", "achieved_max_overlap")
SCORES = ("ari", "misclassification", "n_clusters", "seconds")
# A departure is reserved only in a grid that has it: a method may well return its own `n_noise`.
_RESERVED_COLUMNS = {"method", "replicate", "failure", "true_k", *PARAMETERS, *OVERLAPS, *SCORES} - {
    *DEPARTURES
}


def run_batch(
    methods: Mapping[str, Method], seed: int, tasks: Sequence[Task], time_budget: float
) -> list[Record]:
    """Run `tasks` in order until `time_budget` seconds have passed, and at least one of them."""
    records = []
    deadline = time.perf_counter() + time_budget
    # The workers already use every core, and one thread gives bit-identical results and comparable times.
    with limit_threads(1), threadpool_limits(1):
        for cell, index in tasks:
            records.append({"cell": cell.key, "replicate": index} | _run_trial(methods, cell, seed, index))
            if time.perf_counter() > deadline:
                break
    return records


def _run_trial(methods: Mapping[str, Method], cell: Cell | TableCell, seed: int, index: int) -> Record:
    try:
        replicate = cell.draw_replicate(seed, index)
    except InputError as error:
        return {"overlap": [], "methods": {name: {"failure": f"No data: {error}"} for name in methods}}
    outcomes = {name: _run_method(method, replicate, cell) for name, method in methods.items()}
    if replicate.mixture is None:
        return {"methods": outcomes}
    overlap = replicate.mixture.overlap()
    return {"overlap": [overlap.average, overlap.maximum], "methods": outcomes}


def _run_method(method: Method, replicate: Replicate, cell: Cell | TableCell) -> dict[str, Any]:
    start_time = time.perf_counter()
    try:
        output = method(replicate)
        seconds = time.perf_counter() - start_time
        return {"seconds": round(seconds, 7)} | _compute_scores(output, replicate, cell)
    except (Exception, SystemExit) as error:  # any error in a method is recorded as its outcome
        message = f"{type(error).__name__}: {error}"[:500].encode(errors="replace").decode()
        return {"seconds": round(time.perf_counter() - start_time, 7), "failure": " ".join(message.split())}


def _compute_scores(output: Any, replicate: Replicate, cell: Cell | TableCell) -> dict[str, Any]:
    extras = dict(output) if isinstance(output, Mapping) else {"labels": output}
    labels = _extract_labels(extras.pop("labels", None), replicate)
    for name, value in extras.items():
        if name in _RESERVED_COLUMNS or name in cell.parameters or not isinstance(name, str):
            raise InputError(f"The results cannot have a further column named {name!r}. Rename it.")
        if not isinstance(value, Real | np.bool_):
            raise InputError(f"The further result {name!r} must be one number, not {type(value).__name__}.")
    is_scored = replicate.y != OUTLIER
    scores = agreement(replicate.y[is_scored], labels[is_scored])
    clusters = (scores if is_scored.all() else agreement(replicate.y, labels)).table.column_labels
    return {
        "ari": scores.adjusted_rand,
        "misclassification": scores.misclassification,
        "n_clusters": int((clusters != -1).sum()),  # -1 is scikit-learn's noise label
    } | {name: float(value) for name, value in extras.items()}


def _extract_labels(output: Any, replicate: Replicate) -> np.ndarray:
    if hasattr(output, "labels_"):
        output = output.labels_
    elif hasattr(output, "predict"):
        output = output.predict(replicate.X.copy())
    labels = np.asarray(output)
    if labels.shape != replicate.y.shape:
        raise InputError(
            f"A method must return a label for each of the {len(replicate.y)} rows, or a dict with them "
            f'under "labels", not {type(output).__name__} of shape {labels.shape}.'
        )
    if labels.dtype.kind == "f" and not (labels == np.round(labels)).all():
        raise InputError("The labels are not all integers.")
    return labels
