"""The options that several commands share.

@expand_option_groups
def show(file: FileArgument, seed: SeedOption = 0, *, file_options: FileOptions) -> None:
    table = read_with_notes(file, file_options)
"""

import functools
import inspect
import shlex
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from mixtura.analysis.option_types import format_flag, parse_options
from mixtura.analysis.options import OPTION_GROUPS, FileOptions
from mixtura.cli.output import print_notes
lazy from mixtura.api.reading import open_file
lazy from mixtura.io.files import format_shared_path
lazy from mixtura.runtime.arrays import as_list
lazy from mixtura.schema.table import Table

FILE_HELP = "A CSV, TSV, Excel, Parquet, SPSS or Stata file, or - for standard input."

_PATH_PARAMETERS = ("file", "out")

FileArgument = Annotated[Path, typer.Argument(help=FILE_HELP, show_default=False)]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Seed of the random numbers.")]
OutOption = Annotated[
    Path | None,
    typer.Option(metavar="DIRECTORY", help="Write the labels, model, report, tables and figures here."),
]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter whose type is in `OPTION_GROUPS` by a Typer option for each of its fields."""
    declared = inspect.signature(command).parameters
    groups = {name: entry.annotation for name, entry in declared.items() if entry.annotation in OPTION_GROUPS}
    parameters: list[inspect.Parameter] = []
    for name, parameter in declared.items():
        if name in groups:
            parameters += map(_build_parameter, fields(groups[name]))
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        parsed = {name: parse_options(group, values) for name, group in groups.items()}
        command(**{name: value for name, value in values.items() if name in declared} | parsed)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_parameter(option: Field[Any]) -> inspect.Parameter:
    spec = option.metadata["spec"]
    flags = [format_flag(option.name)]
    if option.default is True:
        flags[0] += "/" + format_flag(f"no_{option.name}")
    if spec.short_flag:
        flags.append(spec.short_flag)
    declaration = typer.Option(*flags, help=spec.help, metavar=spec.metavar, rich_help_panel=spec.panel)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if option.default == () else option.default,
        annotation=Annotated[spec.type.cli_type | None, declaration],
    )


def read_with_notes(path: Path, options: FileOptions, *, allow_streaming: bool = False) -> Table:
    """`open_file`, which also prints what was skipped or assumed."""
    table = open_file(path, options, allow_streaming=allow_streaming)
    print_notes(*table.notes)
    return table


def format_command(context: typer.Context) -> str:
    """The command that repeats this run: the options that were given, and the seed."""
    words = ["mixtura", str(context.info_name)]
    for parameter in context.command.params:
        name = str(parameter.name)
        source = context.get_parameter_source(name)
        if name != "seed" and (source is None or source.name == "DEFAULT"):
            continue
        flag = parameter.opts[0]
        value = context.params[name]
        if isinstance(value, bool):
            words.append(flag if value else parameter.secondary_opts[0])
            continue
        for entry in as_list(value):
            text = format_shared_path(entry) if name in _PATH_PARAMETERS else str(entry)
            words += [flag, text] if flag.startswith("--") else [text]
    return shlex.join(words)
