"""The documents of an output directory: the report in two formats, and each table and figure in its own files."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import count

import pandas as pd

from mixtura.analysis.result import AnalysisResult
from mixtura.io.earlier_outputs import FIGURES_DIRECTORY, REPORT_FILE, TABLES_DIRECTORY, WORD_FILE
from mixtura.io.files import encode_csv
from mixtura.runtime.processes import defer_locally, get_max_workers, start_worker
from mixtura.tables.latex import format_latex_table
from mixtura.tables.table import ResultTable
lazy from mixtura.report.analysis import build_report, lay_out_result_table
lazy from mixtura.report.content import Report
lazy from mixtura.report.page import render
lazy from mixtura.report.word import render_word

_MAX_STEM_LENGTH = 60
_WORKER_MODULES = (
    "mixtura.report.images",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
)


def render_documents(result: AnalysisResult, source: str, command: str) -> dict[str, bytes]:
    """The content of each file, by its relative path. `source` and `command` are as in `build_report`."""
    # A worker starts while this process imports Matplotlib. It would lack settings made since an earlier import.
    uses_worker = get_max_workers() > 0 and "matplotlib" not in sys.modules
    with start_worker(*_WORKER_MODULES) if uses_worker else nullcontext(defer_locally) as defer:
        return _render_files(result, *build_report(result, source, command, defer))


def _render_files(result: AnalysisResult, report: Report, tables: list[ResultTable]) -> dict[str, bytes]:
    files = {
        REPORT_FILE: render("analysis.html", report=report).encode(),
        WORD_FILE: render_word(report),
    }
    for stem, table in zip(_make_file_stems(table.name for table in tables), tables, strict=True):
        files[f"{TABLES_DIRECTORY}/{stem}.csv"] = encode_csv(_include_index(table))
        latex = format_latex_table(lay_out_result_table(result, table), stem)
        files[f"{TABLES_DIRECTORY}/{stem}.tex"] = latex.encode()
    figures = list(report.iter_figures())
    for stem, figure in zip(_make_file_stems(figure.name for figure in figures), figures, strict=True):
        for extension, content in figure.image.vector_files.items():
            files[f"{FIGURES_DIRECTORY}/{stem}.{extension}"] = content
    return files


def _include_index(table: ResultTable) -> pd.DataFrame:
    if table.index_heading is None and table.data.index.name is None:
        return table.data
    name = table.data.index.name or (table.index_heading or "name").lower()
    return table.data.reset_index(names=name, allow_duplicates=True)


def _make_file_stems(names: Iterable[str]) -> Iterator[str]:
    """Distinct stems that are valid on any file system and in LaTeX, though a name may contain a column's."""
    used = set()
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower())[:_MAX_STEM_LENGTH].strip("_")
        suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
        stem += next(suffix for suffix in suffixes if stem + suffix not in used)
        used.add(stem)
        yield stem
