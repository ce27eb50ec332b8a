"""What shared outputs withhold: the values of a cluster of one row, and notes that quote unused columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixtura.analysis.result import AnalysisResult
from mixtura.classical.kmeans import KMeansModel
from mixtura.io.models import StoredEstimator
from mixtura.runtime.arrays import Floats
from mixtura.tables.table import ResultTable

_RESOLUTIONS = 0.5 ** np.arange(16)  # in standard deviations of a column


def coarsen_single_rows(result: AnalysisResult) -> StoredEstimator:
    """The estimator to save, in which the centre of each component of one row is the middle of its grid cell.

    The grid is the coarsest on which every fitted row keeps its label.
    """
    estimator, assigner = result.estimator, result.assigner
    if assigner.model is None or result.profiles is None:
        return estimator
    if not (is_single := _find_single_row_components(assigner.model, result.member_counts)).any():
        return estimator
    for resolution in _RESOLUTIONS:
        steps = dict(zip(result.profiles.columns, resolution * result.profiles.spread, strict=True))
        column_steps = np.array([steps.get(name, 0) for name in result.inputs.schema.names])
        model = _quantize_model(assigner.model, is_single, column_steps)
        candidate = replace(assigner, model=model)
        parts = ((data, result.covariates[span]) for span, _, data in result.inputs.iter_parts())
        if all(np.array_equal(candidate.assign(*part)[0], assigner.assign(*part)[0]) for part in parts):
            break
    if isinstance(model, KMeansModel):
        return replace(
            estimator, fitted=estimator.fitted | {"model_": model, "cluster_centers_": model.centers}
        )
    attribute = "density_" if "density_" in estimator.fitted else "model_"
    return replace(estimator, fitted=estimator.fitted | {attribute: model})


def _find_single_row_components(model: Any, member_counts: Floats) -> np.ndarray:
    """Within a cluster of several components, the rows are divided by the mixing weights."""
    if isinstance(model, KMeansModel):
        return np.asarray(member_counts == 1)
    clusters = model.component_to_cluster
    counts = member_counts[clusters]
    shares = model.weights / np.bincount(clusters, model.weights)[clusters]
    return np.asarray((counts == 1) | ((shares < 1) & (np.rint(counts * shares) == 1)))


def _quantize_model(model: Any, is_single: np.ndarray, steps: Floats) -> Any:
    if isinstance(model, KMeansModel):
        centers = _quantize_centers(model.centers, is_single, steps)
        # The origin is the mean of all rows, from which the other centres could be subtracted.
        origin = model.origin if model.metric == "euclidean" else centers[0]
        return replace(model, centers=centers, origin=origin)
    distributions = []
    for distribution, indices, _ in model.list_distributions():
        if (means := distribution.compute_means()) is not None:
            means = _quantize_centers(means, is_single, steps[indices])
            distribution = distribution.replace_means(means)
        distributions.append(distribution)
    return replace(model, distributions=tuple(distributions))


def _quantize_centers(centers: Floats, is_single: np.ndarray, steps: Floats) -> Floats:
    """The grid starts at another cluster's centre, so that it moves with the offset of a column."""
    origin = 0 if is_single.all() else centers[is_single.argmin()]
    cells = np.floor((centers - origin) / np.where(steps > 0, steps, 1))
    return np.where(is_single[:, None] & (steps > 0), origin + (cells + 0.5) * steps, centers)


def mask_single_rows(result: AnalysisResult, table: ResultTable) -> ResultTable:
    """`table`, a distribution's parameters with a column for each cluster, without those of a cluster of one row."""
    names = [name for name, count in zip(result.names, result.member_counts, strict=True) if count == 1]
    keys = [key for key in table.columns if key.rpartition("cluster ")[2] in names]
    return replace(table, data=table.data.assign(**dict.fromkeys(keys, np.nan)))


def select_shared_notes(result: AnalysisResult) -> tuple[str, ...]:
    """The warnings of `result` for the report, less the reader's notes on unused columns, which quote cells."""
    table = result.inputs.table
    used = set(result.inputs.schema.names)

    def is_about_unused_columns(note: str) -> bool:
        mentioned = {name for name in table.names if repr(name) in note}
        return bool(mentioned) and mentioned.isdisjoint(used)

    withheld = set(filter(is_about_unused_columns, table.notes))
    return tuple(note for note in result.warnings if note not in withheld)
