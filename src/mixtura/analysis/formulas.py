"""The columns that --formula names, and their kinds."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import pandas as pd

from mixtura.analysis.inputs import Inputs, read_row_weights
from mixtura.analysis.options import Options
from mixtura.errors import InputError
from mixtura.io.roles import decide_roles, resolve_weight_column
from mixtura.schema.formula import Formula, parse_formula
from mixtura.schema.names import format_list, match_name, match_names, match_required_names
from mixtura.schema.schema import Schema
from mixtura.schema.subjects import reject_repeated_measures
from mixtura.schema.supports import SupportType
from mixtura.schema.table import Table
lazy from mixtura.analysis.subjects import SubjectData, group_visits
lazy from mixtura.distributions.growth import Growth


def prepare_formula_inputs(
    table: Table, options: Options, column_names: dict[str, Collection[str]]
) -> tuple[Inputs, Options]:
    """`prepare_inputs` for a regression, or with --subject for a growth mixture."""
    if options.formula is None:
        raise InputError(f"The method {options.method} needs --formula, such as 'y ~ time'.")
    if not options.subject and (options.random is not None or options.method == "growth"):
        raise InputError("A growth mixture needs --subject, the column that identifies the subjects.")
    method = "growth" if options.subject else "regression"
    if options.method not in ("auto", method):
        raise InputError(f"These options fit the method {method}, not {options.method}. Leave out --method.")
    # --ignore does no harm, and holds the covariates by now.
    for name in [*column_names.keys() - {"ignore"}, *filter(partial(getattr, options), SupportType)]:
        raise InputError(
            f"--{name} does not go with --formula, which names the columns. Write C(name) for categories."
        )
    formula = parse_formula(options.formula)
    growth = None
    if options.subject:
        growth = Growth(options.formula, match_name(options.subject, table.names), options.random)
        # A growth mixture has only this family, so any other fails the check of the applicable options.
        options = replace(
            options, subject=growth.subject, family=None if options.family == "gaussian" else options.family
        )
    schema = _decide_schema(table, growth.parse() if growth else formula, options)
    if not growth:
        named = (*schema.names, *match_names(column_names.get("ignore", ()), table.names), options.truth)
        reject_repeated_measures(table, [name for name in table.names if name not in named])
    schema, weights = resolve_weight_column(schema, options.weights)
    if growth:
        _reject_varying_columns(table, growth.subject, [*options.covariates, *options.outcomes, weights])
    inputs = (
        _group_subjects(table, schema, growth, weights)
        if growth
        else Inputs.from_table(table, schema, weights)
    )
    if not inputs.complete.any():
        raise InputError(f"No row has a value in every column of the formula {options.formula!r}.")
    return replace(inputs, requires_complete_rows=True), replace(options, method=method, weights=weights)


def _reject_varying_columns(table: Table, subject: str, names: Iterable[str | None]) -> None:
    """The mean of such a column would depend on the visits that a subject has missed."""
    for name in filter(None, names):
        counts = table.data[name].groupby(table.data[subject], observed=True).transform("nunique")
        if (is_varying := (counts > 1).to_numpy(bool, na_value=False)).any():
            raise InputError(
                f"Column {name!r} varies within the subject of row {table.get_row_number(int(is_varying.argmax()))}, "
                "but a covariate, an outcome or a weight needs one value for each subject, such as that of the "
                "first visit. A predictor that varies belongs in --formula."
            )


def _group_subjects(table: Table, schema: Schema, growth: Growth, weights: str | None) -> Inputs:
    frame = schema.prepare(table)
    subjects, visits = group_visits(table, frame, schema, growth.subject)
    growth = replace(growth, columns=(*schema.names, growth.subject))
    model = growth.build_subject_model(Schema(schema.columns), visits)
    note = f"The {table.n_rows:,} rows are visits of {subjects.n_rows:,} subjects, and the results count subjects."
    return Inputs(
        subjects,
        replace(schema, identifiers=(growth.subject,), warnings=(note, *schema.warnings)),
        pd.DataFrame(model.summarize(visits)),
        None if weights is None else read_row_weights(subjects, weights),
        subjects=SubjectData(growth, model, frame, visits),
    )


def _decide_schema(table: Table, formula: Formula, options: Options) -> Schema:
    """The schema of the formula's variables, in their order. Numbers are categories only inside C()."""
    names = match_required_names(formula.variables, table.names)
    reserved = [name for name in (options.weights, options.truth, options.subject) if name]
    if both := [name for name in names if name in reserved]:
        raise InputError(
            f"{format_list(both)} cannot be both in --formula and in --weights, --truth or --subject."
        )
    if names[0] in (*options.covariates, *options.outcomes):
        raise InputError(f"{names[0]!r} is the response, so it cannot be a covariate or an outcome.")
    numeric = formula.numeric if options.family == "binomial" else formula.numeric | {0}
    items = [names[index] for index in formula.categorical]
    measurements = [
        name
        for index, name in enumerate(names)
        if name not in items and (index in numeric or table.is_numeric(name))
    ]
    schema = decide_roles(table, columns=names, measurements=measurements, items=items, reserved=reserved)
    for name, reason in schema.left_out:
        if name in names:
            raise InputError(f"Column {name!r} is {reason}. Remove it from --formula.")
    return replace(schema, columns=tuple(schema.columns[schema.names.index(name)] for name in names))
