"""Resolve the method, and decide which columns it takes and of which kind."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from mixtura.analysis.auxiliary import (
    infer_auxiliary_schema,
    reserve_auxiliary_columns,
    resolve_auxiliary_names,
)
from mixtura.analysis.families import FAMILIES, GENERAL_ESTIMATOR
from mixtura.analysis.inputs import Inputs
from mixtura.analysis.options import ColumnOptions, Options
from mixtura.analysis.trees import PRECOMPUTED, get_tree_metric
from mixtura.classical.linkage import METHODS as LINKAGES
from mixtura.errors import InputError
from mixtura.io.distance_table import read_distance_table
from mixtura.io.metric_columns import get_required_kind, restore_constant_columns
from mixtura.io.roles import decide_roles, resolve_weight_column
from mixtura.io.streaming import StreamedTable
from mixtura.runtime.arrays import Floats
from mixtura.schema.names import format_list, format_suggestion, match_name, match_names
from mixtura.schema.recognition import MAX_MEASUREMENTS, add_supports, find_skewed_columns
from mixtura.schema.schema import Kind, Schema
from mixtura.schema.subjects import average_subjects, reject_repeated_measures
from mixtura.schema.supports import SupportType
from mixtura.schema.surveys import convert_checkboxes
from mixtura.schema.table import Table
lazy from mixtura.analysis.formulas import prepare_formula_inputs
lazy from mixtura.analysis.streamed import StreamedInputs

METHODS = (*FAMILIES, "kmeans", *LINKAGES)

_METHOD_ALIASES = {"gmm": "gaussian", "mclust": "gaussian", "lca": "latent", "latentclass": "latent"}
_METHOD_ALIASES |= {"hierarchical": "ward", "diana": "divisive", "student": "t", "studentt": "t"}


def prepare_inputs(table: Table, options: Options, column_options: ColumnOptions) -> tuple[Inputs, Options]:
    """The inputs of a fit, and `options` with the method and the column names resolved."""
    options = resolve_auxiliary_names(table, options)
    covariates = infer_auxiliary_schema(table, options.covariates, column_options)
    outcomes = infer_auxiliary_schema(table, options.outcomes, column_options)
    listed = match_names(column_options.columns, table.names)
    column_options = reserve_auxiliary_columns(table, options, column_options)
    inputs, options = _prepare_clustered_columns(table, options, column_options)
    if (covariates or outcomes) and options.method not in FAMILIES:
        raise InputError(
            f"--covariates and --outcomes need each row's probability of each cluster, which the method "
            f"{options.method} does not give. Leave out --method, or name a mixture, such as gaussian."
        )
    notes = [note for schema in (covariates, outcomes) if schema for note in schema.warnings]
    if reserved := [name for name in listed if name in (*options.covariates, *options.outcomes)]:
        notes.append(f"A covariate or an outcome is not clustered: {format_list(reserved)}.")
    schema = replace(inputs.schema, warnings=(*inputs.schema.warnings, *notes))
    return replace(inputs, schema=schema, covariates=covariates, outcomes=outcomes), options


def _prepare_clustered_columns(
    table: Table, options: Options, column_options: ColumnOptions
) -> tuple[Inputs, Options]:
    weights, truth = (name and match_name(name, table.names) for name in (options.weights, options.truth))
    options = replace(
        options, method=_resolve_method(options.method), weights=weights or None, truth=truth or None
    )
    column_names = {key: names for key, names in asdict(column_options).items() if names}
    if options.formula is not None or options.method in ("regression", "growth"):
        return prepare_formula_inputs(table, options, column_names)
    if options.metric == PRECOMPUTED and (column_names or options.variables):
        raise InputError(
            "A distance matrix is used whole, so --variables and the choice of columns do not apply."
        )
    if (
        options.metric in (None, PRECOMPUTED)
        and not column_names
        and (matrix_inputs := _read_distance_matrix(table, options))
    ):
        method = options.method.replace("auto", "average")
        return matrix_inputs, replace(options, method=method, metric=PRECOMPUTED, variables=False)
    if options.method == "auto" and (options.variables or options.height is not None):
        options = replace(options, method="average" if options.variables else "ward")
    elif options.method == "auto" and options.factors:
        options = replace(options, method="factor")
    declared = _match_declared_supports(table, options, column_options)
    for name, support_type in declared.items():
        key = "items" if support_type is SupportType.ORDINAL else "measurements"
        column_names[key] = (*column_names.get(key, ()), name)
    if options.subject:
        table, schema = _prepare_subjects(
            table, match_name(options.subject, table.names), options, column_names
        )
    else:
        schema = _decide_schema(table, options, column_names)
        if not options.variables:
            ignored = match_names(column_options.ignore, table.names)
            named = (*schema.names, *ignored, options.truth)
            reject_repeated_measures(table, [name for name in table.names if name not in named])
    if options.method not in LINKAGES:
        schema, weights = resolve_weight_column(schema, options.weights)
        options = replace(options, weights=weights)
    candidates = _select_recognition_candidates(table, schema, options, column_options)
    row_weights = np.nan_to_num(table.get_numbers(options.weights)) if options.weights else None
    if declared or candidates:
        schema = add_supports(schema, table, declared, candidates, row_weights)
    uses_consensus = _uses_consensus(schema, options)
    if options.method in LINKAGES:
        schema = restore_constant_columns(schema, table, get_tree_metric(schema, options), options.variables)
    elif options.method == "auto":
        method, notes = _choose_method(table, schema, candidates, row_weights)
        options = replace(options, method=method)
        schema = replace(schema, warnings=(*schema.warnings, *notes))
    inputs = (
        StreamedInputs.read(table, schema, options.weights)
        if isinstance(table, StreamedTable)
        else Inputs.from_table(table, schema, options.weights)
    )
    return replace(inputs, uses_consensus=uses_consensus), options


def _uses_consensus(schema: Schema, options: Options) -> bool:
    """Not if an option refers to a search by likelihood, nor if items, which have no distances, prevail."""
    likelihood_options = (
        options.model,
        options.criterion,
        options.init,
        options.noise,
        options.test,
        options.intervals,
        options.enumerate,
        options.approach == "one-step",
    )
    return (
        options.method == "auto"
        and not any(likelihood_options)
        and len(schema.measurements) >= len(schema.items)
    )


def can_stream(options: Options) -> bool:
    """Whether the method works block by block, which a tree does not."""
    implies_tree = options.variables or options.height is not None or options.metric == PRECOMPUTED
    return not (
        implies_tree or options.subject or options.formula or _resolve_method(options.method) in LINKAGES
    )


def _choose_method(
    table: Table, schema: Schema, candidates: set[str], weights: Floats | None
) -> tuple[str, list[str]]:
    """The method that suits the columns, with a note unless it is plain. "auto" is a product of distributions."""
    hint = "(--method chooses otherwise)"
    continuous = [
        name
        for name, column in zip(schema.names, schema.columns, strict=True)
        if column.kind is Kind.MEASUREMENT and not column.support
    ]
    if len(schema.measurements) <= MAX_MEASUREMENTS:
        skewed = find_skewed_columns(table, [name for name in continuous if name in candidates], weights)
        if 2 * len(skewed) > len(continuous):
            return "skewed", [
                f"Strongly skewed: {format_list(skewed)}, so a skewed mixture is fitted {hint}."
            ]
    if any(column.support for column in schema.columns):
        return "auto", []
    if not schema.items:
        return "gaussian", []
    if schema.measurements:
        return "mixed", [f"There are measurements and items, so a mixture of both is fitted {hint}."]
    return "latent", [f"All columns are items, so a latent class model is fitted {hint}."]


def _resolve_method(requested: str) -> str:
    names = {name.lower(): name for name in METHODS} | _METHOD_ALIASES
    key = requested.lower().replace("-", "").replace("_", "")
    if key not in names:
        raise InputError(
            f"There is no method {requested!r}{format_suggestion(requested, METHODS)}. There are: {', '.join(METHODS)}."
        )
    return names[key]


def _is_general(method: str) -> bool:
    """Whether the method gives each type of column its own distribution."""
    family = FAMILIES.get(method)
    return family is not None and family.estimator == GENERAL_ESTIMATOR and "formula" not in family.options


def _match_declared_supports(
    table: Table, options: Options, column_options: ColumnOptions
) -> dict[str, SupportType]:
    """The columns of --counts, --censored and --ordinal."""
    flags = dict.fromkeys(match_names(column_options.measurements, table.names), "measurements")
    flags |= dict.fromkeys(match_names(column_options.items, table.names), "items")
    declared = {}
    for support_type in SupportType:
        for name in match_names(getattr(options, support_type), table.names):
            if not _is_general(options.method):
                raise InputError(
                    f"--{support_type} does not apply to the method {options.method}. Leave it out, or choose the "
                    f"method {', '.join(filter(_is_general, FAMILIES))}."
                )
            if name in flags:
                raise InputError(f"{name!r} cannot be among both --{flags[name]} and --{support_type}.")
            flags[name] = declared[name] = support_type
    return declared


def _select_recognition_candidates(
    table: Table, schema: Schema, options: Options, column_options: ColumnOptions
) -> set[str]:
    """The columns whose support is inferred: none if the user names a method or a covariance model."""
    if options.method != "auto" or options.model:
        return set()
    fixed = match_names((*column_options.measurements, *column_options.items), table.names)
    return set(schema.names) - set(fixed)


def _decide_schema(table: Table, options: Options, column_names: dict[str, Any]) -> Schema:
    reserved = [name for name in (options.weights, options.truth) if name]
    decide = partial(decide_roles, table, reserved=reserved)
    if options.method == "latent" or get_required_kind(options.metric or "") == "items":
        return decide(treat_as="items", **column_names)
    if options.method in LINKAGES and options.metric in (None, "gower") and not options.variables:
        # Numeric items are ordinal: the distance between 1 and 2 must be less than that between 1 and 5.
        declared_items = match_names(column_names.get("items", ()), table.names)
        scales = [
            name
            for name in decide(**column_names).items
            if table.is_numeric(name) and name not in declared_items
        ]
        column_names = column_names | {"measurements": [*column_names.get("measurements", ()), *scales]}
        return decide(**column_names)
    if options.method in ("auto", "mixed") or (_is_general(options.method) and "items" in column_names):
        schema = decide(**column_names)
        if schema.measurements or not options.model:  # a covariance model implies measurements
            return schema
    if "items" in column_names:
        raise InputError(
            f"--items does not apply here: with these options, {options.method} takes measurements alone."
        )
    return decide(treat_as="measurements", **column_names)


def _prepare_subjects(
    table: Table, subject: str, options: Options, column_names: dict[str, Any]
) -> tuple[Table, Schema]:
    """The table with one row for each subject, and its schema."""
    column_names = column_names | {"ignore": [*column_names.get("ignore", ()), subject]}
    row_schema = _decide_schema(table, options, column_names)  # a mean would hide a missing code
    subjects = average_subjects(convert_checkboxes(table, row_schema.checkboxes), subject)
    column_names["ignore"] += [name for name, _ in row_schema.left_out if name in row_schema.identifiers]
    schema = _decide_schema(subjects, options, column_names)
    note = (
        f"The {table.n_rows:,} rows became one for each of the {subjects.n_rows:,} subjects in {subject!r}: the mean "
        "of each column of numbers, and the most frequent answer in any other."
    )
    return subjects, replace(schema, identifiers=(subject,), warnings=(note, *schema.warnings))


def _read_distance_matrix(table: Table, options: Options) -> Inputs | None:
    is_required = options.metric == PRECOMPUTED
    without_truth = replace(table, data=table.data.drop(columns=options.truth or []))
    if (result := read_distance_table(without_truth, required=is_required)) is None:
        return None
    matrix, note = result
    if options.method not in ("auto", *LINKAGES):
        raise InputError(
            f"The table is a distance matrix or a similarity matrix, and the method {options.method} needs rows of "
            "data. Choose a tree, such as --method average. If the rows really are data, name their columns "
            "with --columns."
        )
    schema = replace(Schema.from_names(list(matrix.columns)), warnings=() if is_required else (note,))
    return Inputs(table, schema, matrix)
