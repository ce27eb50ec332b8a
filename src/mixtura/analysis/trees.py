"""Trees: of rows, of variables, or of the objects of a distance matrix."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mixtura.analysis.assignment import (
    Assigner,
    expand_labels,
    format_incomplete_row_notes,
    get_row_keys,
    make_cluster_names,
    require_complete_rows,
)
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.options import Options
from mixtura.analysis.outliers import find_outliers, format_outlier_notes
from mixtura.analysis.profiles import Profiles
from mixtura.analysis.result import AnalysisResult, ObjectKind, Tree
from mixtura.analysis.selection import Selection
from mixtura.analysis.verdict import add_assessment
from mixtura.assessment.methods import assess_tree
from mixtura.classical.linkage import linkage
from mixtura.classical.spaces import BINARY_METRICS, CATEGORY_METRICS, label_distance_errors
from mixtura.classical.trees import (
    cophenetic_correlation,
    cut,
    list_candidate_counts,
    structure_coefficient,
    suggest_n_clusters,
)
from mixtura.errors import InputError
from mixtura.io.metric_columns import as_presence, compute_pairwise_correlation_distances
from mixtura.io.models import StoredEstimator
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.sources import as_rows
from mixtura.schema.schema import Schema
from mixtura.tables.formats import (
    format_quantity,
    format_range,
)
from mixtura.tables.table import DisplayColumn, ResultTable

PRECOMPUTED = "precomputed"

_RULE = "the largest ratio of the next merge's height to the last one's"
_MAX_COPHENETIC_OBJECTS = 5000  # it needs every distance, which the tree itself may not
_DISTANCES = {
    "seuclidean": "Euclidean distances between columns standardized to variance 1",
    "euclidean": "Euclidean distances on unscaled columns",
    PRECOMPUTED: "the given distances",
}
_LINKAGES = {
    "ward": ("Ward's method", "ward"),
    "ward.D2": ("Ward's method", "ward"),
    "ward.D": ("Ward's update without squaring (ward.D)", "ward"),
    "divisive": ("divisive clustering", "divisive"),
}


def fit_tree(method: str, inputs: Inputs, options: Options) -> AnalysisResult:
    options.check_applicable(method, ("metric", "power", "height", "variables"))
    metric = get_tree_metric(inputs.schema, options)
    clusters_rows = metric != PRECOMPUTED and not options.variables
    complete = inputs.data.notna().any(axis=1).to_numpy() if metric == "gower" else inputs.complete
    is_pairwise = options.variables and metric == "correlation" and not complete.all()
    if is_pairwise:
        complete = np.ones_like(complete)
    elif options.variables and 2 * complete.sum() < len(complete):
        raise InputError(
            f"The {metric} distance between columns needs complete rows, and only {complete.sum():,} of "
            f"{len(complete):,} are. Use --metric correlation, which takes each pair's own rows."
        )
    require_complete_rows(complete, method)
    notes = format_incomplete_row_notes(inputs.table, complete)
    outliers = np.empty(0, np.int64)
    if clusters_rows and options.metric is None and inputs.schema.measurements:
        outliers = find_outliers(as_rows(inputs.values, complete))
        notes += format_outlier_notes(inputs.table, outliers, "is left out of the tree")
        complete = complete.copy()
        complete[outliers] = False
    data: Any = inputs.data[complete] if metric in CATEGORY_METRICS else inputs.values[complete]
    if metric in BINARY_METRICS:
        data = inputs.data[complete].apply(as_presence).to_numpy(dtype=float)
    distance_options: dict[str, Any] = {"metric": metric, "p": options.power, "variables": options.variables}
    pairwise_notes = []
    if is_pairwise:
        matrix, note = compute_pairwise_correlation_distances(inputs.data)
        data = matrix.to_numpy()
        distance_options |= {"metric": PRECOMPUTED, "variables": False}
        pairwise_notes.append(note)
    used = np.flatnonzero(complete)
    with label_distance_errors(lambda index: inputs.table.get_row_number(used[index]), inputs.schema.names):
        tree = linkage(data, method, **distance_options)
    tree_labels, selection, cut_sentence = _cut_tree(tree, options)
    n_clusters = int(tree_labels.max()) + 1
    labels = tree_labels if options.variables else expand_labels(complete, tree_labels)
    if clusters_rows:
        objects = ObjectKind.ROW
        keys = get_row_keys(inputs.table, inputs.schema)
        # An identifier that the user excluded is not in `left_out`. It names rows in labels.csv, but no leaves.
        detected = tuple(name for name in inputs.schema.identifiers if name in dict(inputs.schema.left_out))
        leaves = get_row_keys(inputs.table, replace(inputs.schema, identifiers=detected)).iloc[:, 0]
    else:
        objects = ObjectKind.VARIABLE if options.variables else ObjectKind.OBJECT
        keys = pd.DataFrame({objects.value: inputs.schema.names})
        leaves = keys[objects.value]
    name, citation = _LINKAGES.get(method, (f"{method} linkage", "linkage"))
    description = f"{name} with {_DISTANCES.get(metric, f'the {metric} distance')}"
    methods = [
        f"We built a tree of the {objects}s by {description} [{citation}].",
        *pairwise_notes,
        cut_sentence,
    ]
    json_fields: dict[str, Any] = {
        "metric": metric,
        "outliers": [inputs.table.get_row_number(row) for row in outliers.tolist()],
        "structure_coefficient": structure_coefficient(tree),
        "cophenetic_correlation": np.nan,
    }
    if len(tree_labels) <= _MAX_COPHENETIC_OBJECTS:
        json_fields["cophenetic_correlation"] = cophenetic_correlation(tree, data, **distance_options)
    if not np.isnan(json_fields["cophenetic_correlation"]):
        methods.append(f"The cophenetic correlation was {json_fields['cophenetic_correlation']:.3f}.")
    parameters = {"n_clusters": n_clusters, "linkage": method, "metric": metric, "p": options.power}
    analysis = AnalysisResult(
        inputs,
        method,
        metric,
        description,
        labels,
        Assigner(None, make_cluster_names(n_clusters)),
        StoredEstimator.from_fit(
            "Hierarchical", parameters, inputs.schema.names, tree_=tree, n_clusters_=n_clusters
        ),
        tuple(methods),
        selection=selection,
        tree=Tree(tree, leaves[labels >= 0], data, distance_options),
        keys=keys,
        objects=objects,
        json_fields=json_fields,
    )
    assess = partial(
        assess_tree,
        tree_labels,
        data,
        method=method,
        metric=metric,
        p=options.power,
        random_state=options.seed,
    )
    if clusters_rows:
        profiles = Profiles.from_rows(inputs.data, labels, n_clusters, None)
        analysis = replace(analysis, profiles=profiles, notes=notes)
        return add_assessment(analysis, options, assess)
    analysis = _add_members(analysis, leaves, int((~complete).sum()))
    return add_assessment(
        replace(analysis, notes=(*analysis.notes, *pairwise_notes)),
        options,
        None if options.variables else assess,
    )


def get_tree_metric(schema: Schema, options: Options) -> str:
    """The requested metric, or else one that does not depend on the columns' units."""
    if options.metric is None:
        return "correlation" if options.variables else "gower" if schema.items else "seuclidean"
    return "seuclidean" if options.metric == "standardized" else options.metric


def _cut_tree(tree: Floats, options: Options) -> tuple[Integers, Selection | None, str]:
    """The labels, the selection of their number if there was one, and a sentence for the methods paragraph."""
    if options.height is not None:
        if options.k:
            raise InputError("Give either --k or --height to cut the tree, not both.")
        return cut(tree, height=options.height), None, f"It was cut at the height {options.height:g}."
    if options.k and len(options.k) == 1:
        return cut(tree, options.k[0]), None, f"It was cut into {format_quantity(options.k[0], 'cluster')}."
    n = len(tree) + 1
    heights = np.maximum.accumulate(tree[:, 2])
    candidates = options.k or list_candidate_counts(heights)
    n_clusters = suggest_n_clusters(tree, candidates)
    counts = np.array([k for k in candidates if 1 < k < n], int)
    if n_clusters not in counts or len(counts) == 1:
        return cut(tree, n_clusters), None, f"It was cut into {format_quantity(n_clusters, 'cluster')}."
    table = pd.DataFrame({"n_clusters": counts, "height": heights[n - counts]})
    table["ratio"] = table["height"] / heights[n - counts - 1]
    selection = Selection(table, "ratio", counts.tolist().index(n_clusters), _RULE)
    return (
        cut(tree, n_clusters),
        selection,
        f"Of {format_range(counts)} clusters, {n_clusters} was chosen by {_RULE}.",
    )


def _add_members(analysis: AnalysisResult, objects: pd.Series, n_incomplete: int) -> AnalysisResult:
    members = [objects[analysis.labels == cluster].tolist() for cluster in range(len(analysis.names))]
    noun = analysis.objects.value
    data = pd.DataFrame({noun: objects, "cluster": analysis.labels + 1})
    table = ResultTable(
        "members",
        "Members",
        data.sort_values("cluster", kind="stable", ignore_index=True),
        {noun: DisplayColumn(noun.capitalize()), "cluster": DisplayColumn("Cluster", ".0f")},
    )
    note = f"Rows left out of the distances, for a missing value: {n_incomplete:,}."
    return replace(analysis.extend([table], members=members), notes=(note,) if n_incomplete else ())
