"""`decide_roles`: the schema of a file's table, from the inference rules and the user's options."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal

from mixtura.errors import InputError
from mixtura.schema.categories import find_categories
from mixtura.schema.cells import parse_any_number
from mixtura.schema.exclusions import infer_role
from mixtura.schema.missing_codes import reject_suspected_codes
from mixtura.schema.names import format_list, is_nameless, match_names
from mixtura.schema.row_weights import find_weight_columns
from mixtura.schema.schema import Exclusion, Kind, Schema
from mixtura.schema.surveys import (
    convert_checkboxes,
    find_checkboxes,
    find_metadata_columns,
    find_paradata_columns,
)
from mixtura.schema.table import Table, sample_cells

type Role = Kind | Exclusion

_GROUPING_NAMES = frozenset(["class", "cluster", "group", "label", "labels", "species", "target", "truth"])
_FLAGS = {"c": Exclusion.KNOWN_GROUPING, "w": Exclusion.WEIGHTS}


def decide_roles(
    table: Table,
    *,
    columns: Iterable[str] = (),
    ignore: Iterable[str] = (),
    measurements: Iterable[str] = (),
    items: Iterable[str] = (),
    reserved: Iterable[str] = (),
    treat_as: Literal["measurements", "items"] | None = None,
) -> Schema:
    """Decide whether each column is a measurement, an item, or left out.

    Parameters
    ----------
    table : as from `read_file`
    columns : limits the fit to these columns, and includes them even if a rule would leave them out
    ignore : columns to leave out
    measurements, items : columns of a fixed kind
    reserved : columns that the caller uses otherwise, such as labels or weights
    treat_as : the kind to which all columns are converted, for a method that takes only one

    Returns
    -------
    A `Schema` whose columns are the measurements, followed by the items.
    """
    columns, ignore, measurements, items, reserved = (
        match_names(names, table.names) for names in (columns, ignore, measurements, items, reserved)
    )
    if both := [name for name in items if name in measurements]:
        raise InputError(f"{format_list(both)} cannot be among both --measurements and --items.")
    requested = {*columns, *measurements, *items} - {*ignore, *reserved}
    candidates = requested if columns else set(table.names) - {*ignore, *reserved}
    inferred = _infer_roles(table, reserved)
    checkboxes = find_checkboxes(table, _select_names(inferred, Exclusion.CONSTANT, Kind.ITEM))
    table = convert_checkboxes(table, checkboxes)
    inferred |= dict.fromkeys(checkboxes, Kind.ITEM)
    retained = {name: role for name, role in inferred.items() if name not in ignore}
    item_count = len(_select_names(retained, Kind.ITEM))
    paradata = find_paradata_columns(_select_names(retained, Kind.MEASUREMENT), item_count)
    inferred |= dict.fromkeys(paradata, Exclusion.METADATA)
    weights = find_weight_columns(table, inferred, fixed={*requested, *ignore})
    inferred |= dict.fromkeys(weights, Exclusion.WEIGHTS)
    # The weights apply to any choice of columns.
    roles = {name: role for name, role in inferred.items() if name in candidates or name in weights}
    declared = dict.fromkeys(measurements, Kind.MEASUREMENT) | dict.fromkeys(items, Kind.ITEM)
    for name, role in roles.items():
        if name in requested and role not in (Exclusion.CONSTANT, Exclusion.EMPTY):
            roles[name] = declared.get(name) or _get_requested_kind(table, name, role)
    if not _select_names(roles, *Kind):  # a lone column 1, 2, 3, ... is the data
        numbered = [name for name in _select_names(roles, Exclusion.ROW_NUMBER) if not is_nameless(name)]
        roles |= dict.fromkeys(numbered, Kind.MEASUREMENT)
    roles |= _find_groupings(table, roles, requested, treat_as)
    if treat_as == "items":
        roles |= dict.fromkeys(_select_names(roles, Kind.MEASUREMENT), Kind.ITEM)
    elif treat_as == "measurements":
        for name in _select_names(roles, Kind.ITEM):
            is_convertible = table.is_numeric(name) or name in table.codes or name in requested
            roles[name] = Kind.MEASUREMENT if is_convertible else Exclusion.UNSUPPORTED_TEXT
    identifiers = _select_names(inferred, Exclusion.IDENTIFIER, Exclusion.ROW_NUMBER)
    schema = Schema(
        columns=(),
        identifiers=tuple(name for name in identifiers if not isinstance(roles.get(name), Kind)),
        left_out=tuple((name, role) for name, role in roles.items() if isinstance(role, Exclusion)),
        missing=table.missing,
        accepts_items=treat_as != "measurements",
        not_missing=table.not_missing,
        checkboxes=tuple(name for name in checkboxes if isinstance(roles.get(name), Kind)),
    )
    if not _select_names(roles, *Kind):
        message = ["No column is left to fit.", *schema.notes, "Choose columns with --columns."]
        raise InputError(" ".join(message))
    return _add_columns(schema, table, roles, declared_items=roles if treat_as else items)


def resolve_weight_column(schema: Schema, requested: str | None) -> tuple[Schema, str | None]:
    """The column of weights: the `requested` one, or else the one that `schema` left out as such, with a note."""
    detected = [name for name, reason in schema.left_out if reason is Exclusion.WEIGHTS]
    if requested or not detected:
        return schema, requested
    if len(detected) > 1:
        raise InputError(
            f"Several columns hold weights: {format_list(detected)}. Choose one with --weights, or give all to "
            "--ignore for an unweighted fit."
        )
    note = (
        f"Column {detected[0]!r} is used as the rows' weights (else give --measurements to cluster it, or --ignore "
        "for an unweighted fit)."
    )
    left_out = tuple((name, reason) for name, reason in schema.left_out if name not in detected)
    return replace(schema, left_out=left_out, warnings=(note, *schema.warnings)), detected[0]


def _infer_roles(table: Table, reserved: Collection[str]) -> dict[str, Role]:
    roles = {name: infer_role(table, name) for name in table.names if name not in reserved}
    declared = dict.fromkeys(find_metadata_columns(table), Exclusion.METADATA)
    declared |= {name: _FLAGS.get(flag, Exclusion.METADATA) for name, flag in table.flags.items()}
    for name, exclusion in declared.items():
        if roles.get(name) in (*Kind, Exclusion.CONSTANT):
            roles[name] = exclusion
    return roles


def _select_names(roles: dict[str, Role], *selected: Role) -> list[str]:
    return [name for name, role in roles.items() if role in selected]


def _get_requested_kind(table: Table, name: str, role: Role) -> Kind:
    """The kind of a column with the inferred `role` that the user includes without declaring its kind."""
    if role in (Exclusion.METADATA, Exclusion.KNOWN_GROUPING):
        role = infer_role(table, name)
    if isinstance(role, Kind):
        return role
    if table.is_numeric(name) or None not in map(parse_any_number, sample_cells(table.data[name])):
        return Kind.MEASUREMENT
    raise InputError(
        f"Column {name!r} is {role}, so it cannot be a measurement. Leave it out, or give it to --items "
        "if each value is a category."
    )


def _find_groupings(
    table: Table, roles: dict[str, Role], requested: set[str], treat_as: str | None
) -> dict[str, Exclusion]:
    """The columns of known classes. They would bias the fit, and are more useful to validate it."""
    included = _select_names(roles, *Kind)
    if len(included) < 2:
        return {}
    groupings = {}
    for name in included:
        if name not in requested and name.casefold() in _GROUPING_NAMES:
            column = table.data[name]
            if roles[name] is Kind.ITEM or (column.dtype.kind == "i" and 2 * column.nunique() <= len(column)):
                groupings[name] = Exclusion.KNOWN_GROUPING
    text_items = [name for name in _select_names(roles, Kind.ITEM) if not table.is_numeric(name)]
    if len(text_items) == 1 and text_items[0] not in requested and treat_as != "items":
        groupings[text_items[0]] = Exclusion.ONLY_TEXT_COLUMN
    return groupings


def _add_columns(
    schema: Schema, table: Table, roles: dict[str, Role], declared_items: Collection[str]
) -> Schema:
    """`schema` with the measurements and items of `roles`, and the warnings about their values."""
    measurements = _select_names(roles, Kind.MEASUREMENT)
    items = _select_names(roles, Kind.ITEM)
    numeric_items = [name for name in items if table.is_numeric(name) and name not in schema.checkboxes]
    for name in measurements:
        table.get_numbers(name)  # reports an invalid cell
    # A code with a value label is a category like any other, unless its number is used or is negative.
    unlabelled = [name for name in items if name not in table.codes or table.codes[name].min() < 0]
    reject_suspected_codes(table, [*measurements, *unlabelled])
    warnings = []
    if schema.checkboxes:
        warnings.append(
            f"Read as checkboxes, with 1 for a mark and 0 for a blank: {format_list(schema.checkboxes)} (else "
            "give --ignore)."
        )
    if inferred := [name for name in numeric_items if name not in declared_items]:
        warnings.append(
            f"Few distinct values, so treated as items: {format_list(inferred)} (else give --measurements)."
        )
    categories = {}
    for name in items:
        categories[name], notes = find_categories(table, name)
        warnings += notes
    return replace(
        schema, columns=Schema.from_names(measurements, categories).columns, warnings=tuple(warnings)
    )
