"""K-means."""

from functools import partial

import numpy as np
import pandas as pd

from mixtura.analysis.assignment import (
    UNASSIGNED,
    Assigner,
    count_cluster_sizes,
    expand_labels,
    format_incomplete_row_notes,
    make_cluster_names,
    require_complete_rows,
)
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.options import Options
from mixtura.analysis.outliers import find_outliers, format_outlier_notes
from mixtura.analysis.profiles import Profiles
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.selection import Selection
from mixtura.analysis.verdict import add_assessment
from mixtura.assessment.methods import assess_kmeans
from mixtura.classical.kmeans import fit_kmeans
from mixtura.classical.kmeans_choice import choose_n_clusters
from mixtura.io.models import StoredEstimator
from mixtura.runtime.arrays import Integers
from mixtura.runtime.sources import as_rows
from mixtura.schema.weighting import resolve_weights
from mixtura.tables.formats import (
    format_range,
)

_SCALINGS = {
    "standardized": "on columns standardized to variance 1",
    "euclidean": "on unscaled columns",
    "mahalanobis": "with the Mahalanobis distance within clusters",
}


def fit_kmeans_analysis(method: str, inputs: Inputs, options: Options) -> AnalysisResult:
    options.check_applicable(method, ("metric", "weights", "weight_type"))
    complete = inputs.complete
    metric = options.metric or "standardized"
    require_complete_rows(complete, method)
    kept = slice(None) if complete.all() else complete
    values = inputs.complete_values()
    weights = None if inputs.weights is None else inputs.weights[kept]
    rows, weighting = resolve_weights(as_rows(values, weights), options.weight_type)
    outliers = np.empty(0, np.int64) if options.metric else find_outliers(rows)
    if outliers.size:
        rows = rows.exclude(outliers)
        weights = as_rows(values, weights).exclude(outliers).weights
        outliers = np.flatnonzero(complete)[outliers]
    selection = None
    sentences = []
    if options.k and len(options.k) == 1:
        n_clusters = options.k[0]
    else:
        choice = choose_n_clusters(rows, options.k, metric=metric, random_state=options.seed)
        n_clusters = choice.n_clusters
        table = pd.DataFrame(choice.table)
        selection = Selection(table, "gap", table["n_clusters"].tolist().index(n_clusters), choice.rule)
        sentences.append(
            f"Of {format_range(selection.counts)} clusters, {n_clusters} was chosen by {choice.rule} [gap silhouette]."
        )
    fit = fit_kmeans(values, n_clusters, sample_weight=weights, metric=metric, random_state=options.seed)
    labels = expand_labels(complete, fit.labels)
    description = f"k-means {_SCALINGS[metric]}"
    fitted_labels = labels.copy()
    fitted_labels[outliers] = UNASSIGNED
    results = {
        "inertia": fit.inertia,
        "n_iter": fit.n_iter,
        "converged": fit.converged,
        "searched_rows": fit.searched_rows,
    }
    analysis = AnalysisResult(
        inputs,
        method,
        metric,
        description,
        labels,
        Assigner(fit.model, make_cluster_names(n_clusters)),
        StoredEstimator.from_fit(
            "KMeans",
            {
                "n_clusters": n_clusters,
                "metric": metric,
                "weight_type": options.weight_type,
                "random_state": options.seed,
            },
            inputs.schema.names,
            model_=fit.model,
            cluster_centers_=fit.centers,
            **{f"{name}_": value for name, value in results.items()},
        ),
        (f"We partitioned the rows by {description} [kmeans], searching from several starts.", *sentences),
        profiles=_compute_profiles(inputs, fitted_labels, n_clusters),
        selection=selection,
        json_fields={
            "metric": metric,
            "outliers": [inputs.table.get_global_row_number(row) for row in outliers.tolist()],
            **results,
        },
        notes=(
            *format_incomplete_row_notes(inputs.table, complete),
            *format_outlier_notes(inputs.table, outliers, "is labelled but left out of the fit"),
        ),
    )
    return add_assessment(
        analysis.with_weighting(weighting),
        options,
        partial(assess_kmeans, fit.model, fit.labels, rows, weighting=weighting, random_state=options.seed),
    )


def _compute_profiles(inputs: Inputs, labels: Integers, n_clusters: int) -> Profiles:
    """The profiles of each part of the rows, pooled by the law of total variance."""
    sizes, parts = [], []
    for rows, _, data in inputs.iter_parts():
        weights = None if inputs.weights is None else inputs.weights[rows]
        if (part_sizes := count_cluster_sizes(labels[rows], n_clusters, weights)).any():
            sizes.append(part_sizes)
            parts.append(Profiles.from_rows(data, labels[rows], n_clusters, weights))
    totals = np.sum(sizes, axis=0)
    shares = (sizes / totals)[:, :, None]
    means = np.array([part.means for part in parts])
    pooled = np.nansum(shares * means, axis=0)
    squares = np.array([part.deviations for part in parts]) ** 2 + (means - pooled) ** 2
    return Profiles(
        totals / totals.sum(), parts[0].columns, pooled, np.sqrt(np.nansum(shares * squares, axis=0))
    )
