"""`mixtura compare`: the agreement of two partitions."""

from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from mixtura.analysis.options import FileOptions
from mixtura.cli.options import FileArgument, JsonFlag, expand_option_groups, read_with_notes
from mixtura.cli.output import print_json, print_notes, print_table
from mixtura.errors import InputError
lazy from mixtura.metrics import Agreement, agreement
lazy from mixtura.schema.names import format_list, is_identifier_name, is_nameless, match_names
lazy from mixtura.schema.table import Table

_LABEL_COLUMNS = ("cluster", "label", "labels", "class", "group", "truth")
_MAX_PRINTED_LABELS = 40  # in each dimension of the contingency table
_MAX_JSON_LABELS = 1000
_TITLES = {
    "adjusted_rand": "Adjusted Rand (1 equal, 0 chance)",
    "misclassification": "Misclassification (0 equal)",
    "rand": "Rand",
    "fowlkes_mallows": "Fowlkes-Mallows",
    "jaccard": "Jaccard",
    "mirkin": "Mirkin (0 equal)",
    "variation_of_information": "Variation of information (0 equal)",
    "normalized_mutual_information": "Normalised mutual information",
}


@expand_option_groups
def compare(
    file: FileArgument,
    other: Annotated[Path | None, typer.Argument(help="A second file, if the partitions are in two.")] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The two columns; with two files, one of each.")
    ] = None,
    key: Annotated[
        str | None, typer.Option("--id", metavar="NAME", help="Pair the rows of two files by this column.")
    ] = None,
    as_json: JsonFlag = False,
    *,
    file_options: FileOptions,
) -> None:
    """Measure how far two partitions of the same rows agree."""

    if other is None and key is not None:
        raise InputError("--id pairs the rows of two files, but only one was given.")
    if other is None:
        first, second = _read_columns_of_one_table(read_with_notes(file, file_options), columns)
    else:
        first, second = _read_columns_of_two_tables(
            (file, other),
            (read_with_notes(file, file_options), read_with_notes(other, file_options)),
            columns,
            key,
        )
    labelled = first.notna().to_numpy() & second.notna().to_numpy()
    if not labelled.any():
        raise InputError(f"No row has a label in both {first.name!r} and {second.name!r}.")
    if n_unlabelled := int((~labelled).sum()):
        print_notes(f"Left out for lack of a label: {n_unlabelled} of {len(labelled)} rows.")
    result = agreement(_downcast_to_integers(first[labelled]), _downcast_to_integers(second[labelled]))
    if as_json:
        _print_json(result, first.name, second.name, n_unlabelled)
    else:
        _print_text(result, first.name, second.name)


def _read_columns_of_one_table(table: Table, columns: list[str] | None) -> list[pd.Series]:

    names = match_names(columns, table.names) if columns else _list_non_identifiers(table)
    if len(names) != 2:
        raise InputError(f"Name two columns with --columns A,B. The file has {format_list(table.names)}.")
    return [table.data[name] for name in names]


def _read_columns_of_two_tables(
    paths: tuple[Path, Path], tables: tuple[Table, Table], columns: list[str] | None, key: str | None
) -> list[pd.Series]:
    names = columns if columns and len(columns) > 1 else columns and columns[0].split(",")
    if names and len(names) > 2:
        raise InputError(f"--columns takes one column of each file, not {len(names)}.")
    requested = (names[0], names[-1]) if names else (None, None)
    labels = [_find_label_column(*arguments, key) for arguments in zip(paths, tables, requested, strict=True)]
    key = key or _find_reordered_key(tables, [column.name for column in labels])
    if key is not None:
        return _align_by_key(paths, tables, labels, key)
    if len(labels[0]) != len(labels[1]):
        raise InputError(
            f"{paths[0]} has {len(labels[0])} rows and {paths[1]} has {len(labels[1])}. "
            "Pair them with --id NAME, or say with --header whether the first row holds names."
        )
    return labels


def _find_reordered_key(tables: tuple[Table, Table], excluded: list[str]) -> str | None:
    """A column that names the rows of both files, and shows that they are not in one order."""

    shared = [name for name in tables[0].names if name in tables[1].names and name not in excluded]
    for name in sorted(shared, key=is_identifier_name, reverse=True):
        first, second = (table.data[name] for table in tables)
        if is_identifier_name(name) and not first.equals(second):
            return name
        # Any unique text column can be a key, such as countries. A numeric one may hold ranks or results.
        is_unique_text = (
            first.dtype.kind == "O" and first.nunique() == len(first) and second.nunique() == len(second)
        )
        if (
            is_unique_text
            and not first.equals(second)
            and 2 * first.isin(second).sum() > min(len(first), len(second))
        ):
            return name
    return None


def _list_non_identifiers(table: Table) -> list[str]:

    names = [name for name in table.names if not is_identifier_name(name)]
    return names if len(names) < 3 else [name for name in names if not is_nameless(name)]


def _find_label_column(path: Path, table: Table, requested: str | None, key: str | None) -> pd.Series:

    if requested is not None:
        return table.get_column(requested)
    names = [name for name in _list_non_identifiers(table) or table.names if name != key]
    if len(names) > 1:
        names = [name for name in names if name.casefold() in _LABEL_COLUMNS]
    if names == ["cluster", "group"]:  # as `fit` writes them where clusters were merged
        names = ["cluster"]
    if len(names) != 1:
        raise InputError(
            f"Name a column of each file with --columns A,B. {path} has {format_list(table.names)}."
        )
    return table.data[names[0]]


def _align_by_key(
    paths: tuple[Path, Path], tables: tuple[Table, Table], labels: list[pd.Series], key: str
) -> list[pd.Series]:
    """Both partitions over all identifiers, with a missing label where a file lacks one."""
    indexed = []
    for path, table, column in zip(paths, tables, labels, strict=True):
        keys = table.get_column(key)
        if (is_invalid := (keys.isna() | keys.duplicated()).to_numpy()).any():
            raise InputError(
                f"Rows cannot be paired by {key!r}: in {path} it is missing or repeated in row "
                f"{table.get_row_number(is_invalid.argmax())}."
            )
        indexed.append(column.set_axis(_downcast_to_integers(keys).astype(str)))
    print_notes(f"Rows are paired by {key!r}.")
    return list(indexed[0].align(indexed[1]))


def _downcast_to_integers(column: pd.Series) -> pd.Series:
    """A missing value turns integers into floats, which would print as 1.0."""
    is_integral = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype("int64") if is_integral else column


def _print_json(result: Agreement, first: str, second: str, n_unlabelled: int) -> None:
    table = result.table
    counts = {
        "rows": list(map(str, table.row_labels)),
        "columns": list(map(str, table.column_labels)),
        "counts": table.to_array() if max(table.shape) <= _MAX_JSON_LABELS else None,
    }
    json_fields = {"columns": [first, second], "n_rows": table.total, "n_left_out": n_unlabelled}
    print_json({**json_fields, **result.indices(), "table": counts})


def _print_text(result: Agreement, first: str, second: str) -> None:
    table = result.table
    if max(table.shape) <= _MAX_PRINTED_LABELS:
        lines = zip(table.row_labels, table.to_array(), table.row_totals, strict=True)
        rows = [[label, *counts, total] for label, counts, total in lines]
        rows.append(["Total", *table.column_totals, table.total])
        header = ["", *map(str, table.column_labels), "Total"]
        print_table(f"{first} (down) by {second} (across)", header, [list(map(str, row)) for row in rows])
    else:
        print_notes(
            f"The table of counts, {table.shape[0]} by {table.shape[1]} labels, is too large to print."
        )
    values = [
        [_TITLES[name], f"{value:.4f}" if isinstance(value, float) else str(value)]
        for name, value in result.indices().items()
    ]
    print_table(f"Agreement over {table.total} rows", ["Index", "Value"], values)
    print(f"\nRows that differ under the best matching: {round(result.misclassification * table.total)}")
