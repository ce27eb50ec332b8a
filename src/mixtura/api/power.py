"""`estimate_power`: how many rows a model needs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixtura.analysis.naming import replace_row_nouns
from mixtura.analysis.options import FileOptions
from mixtura.analysis.prediction import Predictor, collect_model_parts
from mixtura.api.analysis import Analysis
from mixtura.api.clustering import cluster
from mixtura.api.reading import open_table
from mixtura.assessment.power import describe_power, refit_sample, simulate_power
from mixtura.errors import InputError
from mixtura.io.earlier_outputs import MODEL_FILE
from mixtura.io.models import StoredEstimator, is_model, load_parts
from mixtura.mixture.discriminant.classifier import DiscriminantModel
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers, as_count, as_list
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import is_path
from mixtura.runtime.threads import limit_threads
from mixtura.schema.schema import Kind, Schema
from mixtura.search.samples import take_subsample
from mixtura.tables.table import DisplayColumn, ResultTable

_N_REPLICATES = 200
_N_DEFAULT_METHOD_REPLICATES = 25  # each takes about as long as `cluster`


class PowerResult(NamedTuple):
    verdict: list[str]
    table: ResultTable
    n_replicates: int


def estimate_power(
    model: Any,
    n_samples: int | Iterable[int],
    *,
    data: Any = None,
    n_replicates: int | None = None,
    criterion: str = "bic",
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Estimate how many rows are needed to recover a model's clusters. This is `mixtura power`.

    Each sample from `model` is fitted with 1 to K + 1 components of the same model, and `criterion` selects one.
    Where a cluster has several components, no criterion counts the clusters, so the default method is run instead.

    Parameters
    ----------
    model : Analysis, fitted mixture estimator, Mixture, or the path of a model file or of its directory
        A `Mixture` is refitted under the simplest of EII, VII, EEI, VVI, EEE and VVV that it satisfies.
    n_samples : int or iterable of int
        The numbers of rows to try.
    data : path or DataFrame, optional
        For a model with a formula: a table of its variables, whose predictors are resampled. By default the fitted
        table, which a model file does not hold.
    n_replicates : int, optional
        The number of samples of each size: by default 200, or 25 for the slower default method.
    criterion : "bic", "icl", "aic" or "sabic"
    random_state : int, Generator or None
    n_jobs : int or None
        Threads; the result does not depend on their number.

    Returns
    -------
    DataFrame
        A row for each of `n_samples`. `k_recovery_rate` and `k_too_small_rate` are the shares of samples in which
        K and fewer than K components are selected. `ari` and `misclassification` are the means for the selected
        fit. Each has its Monte Carlo error in a column that ends in `_error`. `attrs["verdict"]` has the
        conclusion in words.
    """
    with limit_threads(n_jobs):
        verdict, table, _ = analyse_power(model, n_samples, data, n_replicates, criterion, random_state)
    table.data.attrs["verdict"] = verdict
    return table.data


def analyse_power(
    source: Any, n_samples: Any, data: Any, n_replicates: int | None, criterion: str, random_state: Seed
) -> PowerResult:
    """`estimate_power`, with the table's formats and caption."""
    sizes = {as_count(size, "n_samples", minimum=2) for size in as_list(n_samples)}
    if not sizes:
        raise InputError(f"n_samples must include at least one number, not {n_samples!r}.")
    model = _resolve_model(source, data)
    cluster_sample = partial(refit_sample, model, criterion)
    rule = f"{str(criterion).upper()} selects among 1 to {model.n_components + 1} components of that model"
    if model.has_composite_clusters:
        if str(criterion).lower() != "bic":
            raise InputError(f"criterion={criterion!r} does not apply to clusters of several components.")
        cluster_sample = partial(_run_default_method, model.schema)
        rule = "the default method chooses the number of clusters"
    if n_replicates is None:
        n_replicates = _N_DEFAULT_METHOD_REPLICATES if model.has_composite_clusters else _N_REPLICATES
    n_replicates = as_count(n_replicates, "n_replicates", minimum=2)
    table = simulate_power(model, sorted(sizes), n_replicates, cluster_sample, rule, make_rng(random_state))
    verdict = list(describe_power(model, table.data))
    if model.subject_model:
        verdict = list(map(replace_row_nouns, verdict))
        table = replace(table, columns={**table.columns, "n_samples": DisplayColumn("Subjects")})
    return PowerResult(verdict, table, n_replicates)


def _run_default_method(schema: Schema, values: Floats, rng: np.random.Generator) -> tuple[int, Integers]:
    """A `Clusterer`. A sample that is too small to fit counts as one cluster."""
    frame = pd.DataFrame(values).add_prefix("x")
    items = frame.columns[schema.get_indices(Kind.ITEM)].tolist()
    try:
        analysis = cluster(frame, items=items, assess=False, random_state=int(rng.integers(2**31)))
    except InputError:
        return 1, np.zeros(len(values), np.int64)
    return analysis.n_clusters, analysis.labels


def _resolve_model(source: Any, data: Any) -> FittedMixture:
    parts = _collect_parts(source)
    saved = parts["model"]
    model = saved.to_simplest_model() if isinstance(saved, Mixture) else saved.predictor
    if not isinstance(model, FittedMixture) or isinstance(model, DiscriminantModel):
        raise InputError(f"Power needs a mixture of clusters to sample from, and a {saved.kind} is not one.")
    if data is None:
        if model.is_conditional and is_path(source):
            raise InputError("A model file has no values of the predictors. Give their table with --data.")
        return model
    if not model.is_conditional:
        raise InputError(f"--data gives the predictors of a formula, and this {model.title} has none.")
    predictor = Predictor.from_parts(parts)
    table = open_table(data, FileOptions())
    _, frame = predictor.reduce_rows(table, predictor.prepare(table)[1])
    return model.condition_on(take_subsample(model.as_rows(frame)))


def _collect_parts(source: Any) -> dict[str, Any]:
    """As `load_parts` gives them without `build`."""
    if isinstance(source, Analysis):
        return collect_model_parts(source.result)
    if is_path(source):
        path = Path(source).expanduser()
        return load_parts(path / MODEL_FILE if path.is_dir() else path, build=False)
    if not is_model(source):
        raise InputError(
            f"model must be an Analysis, a fitted mixture, a Mixture or a path, not a {type(source).__name__}."
        )
    return {"model": source if isinstance(source, Mixture) else StoredEstimator.from_estimator(source)}
