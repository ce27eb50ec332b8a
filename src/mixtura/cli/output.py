"""Results go to standard output; notes go to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import typer

from mixtura.tables.json_values import to_json_value
from mixtura.tables.layout import TableSection
from mixtura.tables.terminal import format_section
lazy from mixtura.api.analysis import Analysis
lazy from mixtura.api.writers import format_text
lazy from mixtura.io.earlier_outputs import LABELS_FILE, MODEL_FILE, REPORT_FILE, WORD_FILE


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON: arrays become lists, and NaN becomes null."""
    print(json.dumps(to_json_value(result), indent=2))


def format_bold(text: str) -> str:
    """`typer.echo` removes the style unless it writes to a terminal."""
    return typer.style(text, bold=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print cells that are already text, in full."""
    typer.echo(format_section(TableSection(title, list(header), list(map(list, rows))), format_bold))


def print_notes(*messages: str) -> None:
    for message in messages:
        print(f"Note: {message}", file=sys.stderr)


def output_analysis(analysis: Analysis, output_directory: Path | None, *, as_json: bool) -> None:
    """Write the files of `analysis` if there is an `output_directory`, and print it."""
    result = analysis.result
    print_notes(*result.notes)
    if output_directory is not None:  # first, since a reader such as `head` may close standard output
        analysis.save(output_directory)
    if as_json:
        print_json(analysis.to_dict())
        return
    typer.echo(format_text(result, format_bold))
    if output_directory is None:
        noun = result.assigner.noun
        print(f"\nGive --out DIRECTORY for each {result.objects}'s {noun}, the model and a report.")
    else:
        files = ", ".join([LABELS_FILE, MODEL_FILE, REPORT_FILE, WORD_FILE])
        print(f"\nWrote {files}, and each table and figure in {output_directory}.")
