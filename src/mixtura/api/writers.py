"""An `AnalysisResult` as text, as HTML, as JSON and as the files of an output directory."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mixtura.analysis.assignment import downcast_counts
from mixtura.analysis.disclosure import coarsen_single_rows
from mixtura.analysis.naming import edit_sentence
from mixtura.analysis.overlap import overlap_to_json, tabulate_overlap_briefly
from mixtura.analysis.result import AnalysisResult
from mixtura.io.earlier_outputs import (
    LABELS_FILE,
    MODEL_FILE,
    REPORT_FILE,
    WORD_FILE,
    is_fitted_labels,
    is_fitted_model,
    is_report,
    refuse_study_directory,
)
from mixtura.io.files import STANDARD_INPUT, write_csv, write_new_file
from mixtura.io.models import save
from mixtura.tables.html import format_html_table
from mixtura.tables.json_values import to_json_value
from mixtura.tables.table import ResultTable
from mixtura.tables.terminal import format_table, wrap_paragraph
lazy from mixtura.analysis.prediction import collect_model_parts
lazy from mixtura.io.file_set import Writer, find_replaceable_files, write_file_set
lazy from mixtura.io.manifest import MANIFEST_FILE, format_manifest, make_recognizers
lazy from mixtura.report.files import render_documents

# Each file that a result can have, and the test of whether an existing file of that name may be replaced.
_RECOGNIZERS = {LABELS_FILE: is_fitted_labels, MODEL_FILE: is_fitted_model, REPORT_FILE: is_report}
_MAX_CANDIDATES = 5


class Invocation(NamedTuple):
    """The input file of a run, or None for a table in memory, and the command or Python call that repeats it."""

    path: Path | None
    code: str

    @property
    def source_name(self) -> str:
        if self.path is None:
            return "a table"
        return "standard input" if str(self.path) == STANDARD_INPUT else self.path.name


def format_text(result: AnalysisResult, emphasize: Callable[[str], str] = str) -> str:
    """The verdict, the method and the main tables. `emphasize` styles the first sentence and the titles."""
    headline, *details = map(wrap_paragraph, result.verdict)
    tables = (format_table(table, emphasize) for table in _build_main_tables(result))
    return "\n".join([emphasize(headline), *details, "", wrap_paragraph(result.method_line), *tables])


def format_html(result: AnalysisResult) -> str:
    """The content of `format_text` as an HTML fragment."""
    headline, *details = map(escape, (*result.verdict, result.method_line))
    tables = map(format_html_table, _build_main_tables(result))
    return "\n".join([f"<p><b>{headline}</b></p>", *(f"<p>{text}</p>" for text in details), *tables])


def _build_main_tables(result: AnalysisResult) -> Iterator[ResultTable]:
    if result.selection:
        yield result.selection.tabulate_best(_MAX_CANDIDATES, omit=("aic", "sabic"))
    yield result.tabulate_sizes()
    if result.shared_profiles:
        yield from result.shared_profiles.build_tables(result.names)
    if result.overlap and len(result.names) > 1:
        yield tabulate_overlap_briefly(result.overlap, result.names, ".4f")
    yield from result.extra_tables
    if table := result.requested_parameter_table:
        yield table


def build_json(result: AnalysisResult) -> dict[str, Any]:
    """The document that `--json` prints."""
    assessment = result.assessment
    schema = result.inputs.schema
    document: dict[str, Any] = {
        "verdict": result.verdict,
        "method": result.method,
        "model": result.model_name,
        "n_components": len(result.names),
        "n_clusters": len(result.names),
        "names": result.names,
        "n_groups": result.n_groups,
        "n_rows": result.inputs.n_rows,
        "columns": schema.names,
        "left_out": {name: reason.value for name, reason in schema.left_out},
        "log_likelihood": None,
        "bic": None,
        "sizes": downcast_counts(result.sizes),
        "row_counts": downcast_counts(result.row_counts),
        "overlap": result.overlap and overlap_to_json(result.overlap),
        "expected_misclassification": assessment and assessment.misclassification,
        "assessment": assessment and assessment.to_dict(first=1),
    }
    if fields := document["assessment"]:
        fields["verdict"] = [edit_sentence(result, sentence) for sentence in fields["verdict"]]
    if result.assigner.has_noise:
        document["noise_size"] = downcast_counts(np.array([result.noise_size]))[0]
    if result.profiles:
        document |= result.profiles.to_json()
    if table := result.requested_parameter_table:
        document |= {"parameters": table.to_records(), "standard_error_note": table.caption}
    if result.selection:
        document |= result.selection.to_json()
    return to_json_value(document | result.json_fields | {"seed": result.seed, "notes": result.all_notes})


def check_output_directory(
    directory: Path, input_path: Path | None, new_names: Iterable[str] = (WORD_FILE,)
) -> list[str]:
    """The files of an earlier result. Raises InputError if `write_results` would, so call it before a fit."""
    refuse_study_directory(directory)
    return find_replaceable_files(
        directory, _RECOGNIZERS | make_recognizers(directory, new_names), [input_path]
    )


def write_results(result: AnalysisResult, directory: Path, invocation: Invocation) -> None:
    """Replace the earlier result in `directory`, if any, as one set."""
    documents = render_documents(result, invocation.source_name, invocation.code)
    documents[MANIFEST_FILE] = format_manifest(documents)
    earlier_names = check_output_directory(directory, invocation.path, documents)
    model_parts: dict[str, Any] = collect_model_parts(result) | {"model": coarsen_single_rows(result)}
    writers: dict[str, Writer] = {
        LABELS_FILE: lambda path: write_csv(path, result.iter_label_frames()),
        MODEL_FILE: lambda path: save(path=path, **model_parts),
        **{name: partial(write_new_file, content) for name, content in documents.items()},
    }
    write_file_set(directory, writers, obsolete=earlier_names)
