"""`mixtura distances`: the distances between rows or variables, or a map of them."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

from mixtura.analysis.options import ColumnOptions, FileOptions
from mixtura.cli.options import (
    FileArgument,
    JsonFlag,
    expand_option_groups,
    read_with_notes,
)
from mixtura.cli.output import print_json, print_notes
from mixtura.cli.progress import show_progress
from mixtura.errors import InputError
lazy from mixtura.classical.condensed import as_square
lazy from mixtura.classical.distances import get_distances, read_objects
lazy from mixtura.classical.scaling import scale
lazy from mixtura.classical.spaces import BINARY_METRICS, label_distance_errors
lazy from mixtura.io.distance_table import read_distance_table
lazy from mixtura.io.earlier_outputs import is_distance_output
lazy from mixtura.io.file_set import refuse_foreign_file
lazy from mixtura.io.files import format_matrix_csv, refuse_overwrite, write_marked
lazy from mixtura.io.metric_columns import (
    as_presence,
    compute_pairwise_correlation_distances,
    get_required_kind,
    restore_constant_columns,
)
lazy from mixtura.io.roles import decide_roles
lazy from mixtura.schema.table import Table

MAX_WRITTEN = 20_000  # objects in a matrix, which is then about 7 GB of text
MAX_IN_JSON = 2_000

_PRECOMPUTED = "precomputed"


@expand_option_groups
def distances(
    file: FileArgument,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="euclidean (the default), seuclidean, cityblock, correlation, jaccard, gower, ...; precomputed if "
            "the file holds distances.",
        ),
    ] = None,
    power: Annotated[float | None, typer.Option(help="The power of the minkowski metric.")] = None,
    variables: Annotated[bool, typer.Option("--variables", help="Between columns, not rows.")] = False,
    mds: Annotated[
        int | None,
        typer.Option(min=1, metavar="K", help="Write scaling coordinates in K dimensions instead."),
    ] = None,
    nonmetric: Annotated[
        bool, typer.Option("--nonmetric", help="With --mds: fit only the distances' order.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write this CSV file, not standard output.")
    ] = None,
    as_json: JsonFlag = False,
    *,
    file_options: FileOptions,
    column_options: ColumnOptions,
) -> None:
    """Write the matrix of distances between rows or variables, or their scaling coordinates."""

    if nonmetric and not mds:
        raise InputError("--nonmetric goes with --mds, which gives the number of dimensions.")
    if out:
        refuse_overwrite(out, [file])
        refuse_foreign_file(out, is_distance_output)
    table = read_with_notes(file, file_options)
    data, names, metric = _prepare_objects(table, column_options, metric, variables)
    if metric == _PRECOMPUTED:
        variables = False
    n = len(names)
    limit = MAX_IN_JSON if as_json and not out else MAX_WRITTEN
    result: dict[str, Any] = {"metric": metric, "n_objects": n, "columns": list(data.columns)}
    if not mds and n > limit:
        raise InputError(
            f"{n:,} objects are too many: a matrix is written for at most {MAX_WRITTEN:,}, and printed as JSON "
            f"for at most {MAX_IN_JSON:,}. Give --out, --mds or a sample."
        )
    with show_progress(), label_distance_errors(table.get_row_number, data.columns):
        if mds:
            method = "nonmetric" if nonmetric else "classical"
            scaling = scale(data, mds, method=method, metric=metric, p=power, variables=variables)
            values = scaling.coordinates
            header = [f"dimension_{axis + 1}" for axis in range(mds)]
            result |= {"method": method, **scaling.measures}
            if scaling.eigenvalues is not None:
                result["eigenvalues"] = scaling.eigenvalues[:mds]
        else:
            values = as_square(get_distances(read_objects(data, metric, p=power, variables=variables)))
            header = names.tolist()
    text = format_matrix_csv([str(names.name), *header], names.tolist(), values)
    if out:
        write_marked(out, text, inputs=[file])
    elif not as_json:
        sys.stdout.writelines(text)
    if as_json:
        content = (
            {"file": str(out)}
            if out
            else {"names": names.tolist(), "coordinates" if mds else "distances": values}
        )
        print_json(result | content)
        return
    if mds:
        print_notes(
            "; ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in scaling.measures.items())
            + "."
        )
    if out:
        print(f"Wrote {'coordinates' if mds else 'distances'} of {n:,} objects ({metric}) to {out}.")


def _prepare_objects(
    table: Table, column_options: ColumnOptions, metric: str | None, variables: bool
) -> tuple[pd.DataFrame, pd.Series, str]:
    """The data to compute distances on, the objects' names, and the resolved metric."""

    may_be_matrix = metric == _PRECOMPUTED or (metric is None and not column_options.columns)
    if may_be_matrix and (result := read_distance_table(table, required=metric == _PRECOMPUTED)):
        matrix, note = result
        if variables or column_options != ColumnOptions():
            raise InputError(
                "The file holds distances, so --variables and the choice of columns do not apply."
            )
        if metric is None:
            print_notes(note)
        return matrix, pd.Series(matrix.columns, name="object"), _PRECOMPUTED
    metric = "seuclidean" if metric == "standardized" else metric or "euclidean"
    schema = restore_constant_columns(
        decide_roles(table, **asdict(column_options), treat_as=get_required_kind(metric)),
        table,
        metric,
        variables,
    )
    print_notes(*schema.notes)
    data = schema.prepare(table)
    if variables and metric == "correlation" and data.isna().any(axis=None):
        matrix, note = compute_pairwise_correlation_distances(data)
        print_notes(note)
        return matrix, pd.Series(data.columns, name="variable"), _PRECOMPUTED
    if metric != "gower" and (missing := data.isna().to_numpy()).any():
        row, column = divmod(int(missing.argmax()), missing.shape[1])
        raise InputError(
            f"Row {table.get_row_number(row)} has no value in column {data.columns[column]!r}. Use "
            "--metric gower, which allows that, or leave out the row (--skip-rows) or the column (--ignore)."
        )
    if metric in BINARY_METRICS:
        data = data.apply(as_presence)
    if variables:
        return data, pd.Series(data.columns, name="variable"), metric
    identifiers = schema.select_identifiers(table)
    if len(identifiers.columns):
        return data, identifiers.iloc[:, 0].astype("str").fillna(""), metric
    return data, pd.Series([str(table.get_row_number(row)) for row in range(len(data))], name="row"), metric
