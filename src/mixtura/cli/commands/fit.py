"""`mixtura fit`."""

from pathlib import Path
from typing import Annotated

import typer

from mixtura.analysis.options import ColumnOptions, FileOptions, Options
from mixtura.cli.options import FILE_HELP, JsonFlag, OutOption, expand_option_groups, format_command
from mixtura.cli.output import output_analysis, print_notes
from mixtura.cli.progress import show_progress
lazy from mixtura import datasets
lazy from mixtura.api.analysis import Analysis
lazy from mixtura.api.clustering import analyse_source
lazy from mixtura.api.writers import Invocation, check_output_directory


@expand_option_groups
def fit(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(help=f"{FILE_HELP} Without one, iris.", show_default=False)
    ] = None,
    *,
    options: Options,
    out: OutOption = None,
    as_json: JsonFlag = False,
    file_options: FileOptions,
    column_options: ColumnOptions,
) -> None:
    """Find the groups in a table, and say how far they can be trusted."""
    if file is None:
        file = datasets.DATA_DIRECTORY / "iris.csv"
        print_notes("No file was given, so this is the iris data. For your own: mixtura fit FILE")
    if out is not None:
        check_output_directory(out, file)
    with show_progress():
        result = analyse_source(file, options, file_options, column_options, print_notes)
    output_analysis(Analysis(result, Invocation(file, format_command(context))), out, as_json=as_json)
