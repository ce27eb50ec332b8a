"""The columns of --covariates and --outcomes, which are related to the clusters but are not clustered."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixtura.analysis.options import ColumnOptions, Options
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.schema.categories import find_categories
from mixtura.schema.exclusions import infer_role
from mixtura.schema.missing_codes import reject_suspected_codes
from mixtura.schema.names import match_names, match_required_names
from mixtura.schema.schema import Exclusion, Schema
from mixtura.schema.supports import SupportType
from mixtura.schema.table import Table


def resolve_auxiliary_names(table: Table, options: Options) -> Options:
    """`options` with the names of the covariates and outcomes as `table` has them."""
    covariates = match_names(options.covariates, table.names)
    outcomes = match_names(options.outcomes, table.names)
    if not covariates and (options.approach or options.reference):
        raise InputError(
            f"--{'approach' if options.approach else 'reference'} applies only with --covariates."
        )
    for support_type in SupportType:
        for name in match_names(getattr(options, support_type), table.names):
            if name in (*covariates, *outcomes):
                raise InputError(
                    f"{name!r} is a covariate or an outcome, so --{support_type} does not apply to it."
                )
    return replace(options, covariates=tuple(covariates), outcomes=tuple(outcomes))


def reserve_auxiliary_columns(table: Table, options: Options, column_options: ColumnOptions) -> ColumnOptions:
    """`column_options` for the clustered columns. A formula names its own."""
    if not (reserved := (*options.covariates, *options.outcomes)):
        return column_options

    def remove_reserved(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in match_names(names, table.names) if name not in reserved)

    return replace(
        column_options,
        ignore=column_options.ignore if options.formula else (*column_options.ignore, *reserved),
        measurements=remove_reserved(column_options.measurements),
        items=remove_reserved(column_options.items),
    )


def infer_auxiliary_schema(
    table: Table, names: Sequence[str], column_options: ColumnOptions
) -> Schema | None:
    """Numbers are continuous, however few, and text is categorical, unless --items or --measurements lists them."""
    if not names:
        return None
    declared_items = match_names(column_options.items, table.names)
    declared_measurements = match_names(column_options.measurements, table.names)
    categories: dict[str, Sequence[str] | None] = {}
    notes = []
    for name in names:
        is_numeric = (
            table.is_numeric(name) or table.has_invalid_numbers(name) or name in declared_measurements
        )
        if is_numeric and name not in declared_items:
            categories[name] = None
            continue
        role = infer_role(table, name)
        if role is Exclusion.EMPTY or (
            role in (Exclusion.DATE, Exclusion.FREE_TEXT, Exclusion.IDENTIFIER) and name not in declared_items
        ):
            raise InputError(f"Column {name!r} is {role}, so it cannot be a covariate or an outcome.")
        categories[name], merged = find_categories(table, name)
        notes += merged
    reject_suspected_codes(
        table, [name for name in names if categories[name] is None or name not in table.codes]
    )
    schema = Schema.from_categories(list(categories.values()), names)
    return replace(schema, missing=table.missing, not_missing=table.not_missing, warnings=tuple(notes))


def read_auxiliary_values(table: Table, schema: Schema) -> Floats:
    """The encoded columns of `schema` in all rows of `table`."""
    parts = table.iter_parts(match_required_names(schema.names, table.names))
    return np.concatenate([schema.encode(schema.prepare(part)) for part in parts])
