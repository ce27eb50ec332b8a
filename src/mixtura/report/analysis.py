"""The report of `mixtura fit` and `mixtura classify`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from mixtura.analysis.disclosure import select_shared_notes
from mixtura.analysis.references import resolve_citations
from mixtura.analysis.result import AnalysisResult, ObjectKind
from mixtura.report.content import (
    Block,
    NumberedFigure,
    NumberedTable,
    Report,
    edit_prose,
    format_title_case,
    remove_hints,
)
from mixtura.report.images import Image
from mixtura.report.sections import Drawing, Part, build_sections
from mixtura.runtime.processes import Defer
from mixtura.schema.supports import SupportType
from mixtura.tables.apa import ApaTable, lay_out_table
from mixtura.tables.formats import (
    format_count,
    format_quantity,
    truncate_text,
)
from mixtura.tables.table import ResultTable
from mixtura.version import __version__

_MAX_LIST_LENGTH = 600
_MAX_PARAMETERS = 100
_SUMMARIZED_TABLES = ("selection", "overlap")  # the report has their best rows or a figure
_SUPPORT_LABELS = {
    SupportType.COUNTS: "Counts",
    SupportType.CENSORED: "Censored",
    SupportType.ORDINAL: "Ordinal",
}


def build_report(
    analysis: AnalysisResult, source: str, command: str, defer: Defer
) -> tuple[Report, list[ResultTable]]:
    """The report, and each table of it or of `analysis`.

    `source` names the input, and `command`, a shell command or a Python call, repeats the run. `defer` takes the
    rendering of the vector images.
    """
    sections = build_sections(analysis)
    tables = [part for parts in sections.values() for part in parts if isinstance(part, ResultTable)]
    shown_names = {table.name for table in tables}
    remaining = [table for table in analysis.build_tables() if table.name not in shown_names]
    sections["Further results"] = [table for table in remaining if not _is_only_file(analysis, table)]
    paragraph, references = resolve_citations(analysis.methods)
    provenance = f"The analysis was run in mixtura {__version__} with the seed {analysis.seed}."
    report = Report(
        title=f"{analysis.title} of {source}",
        subtitle=analysis.description[0].upper() + analysis.description[1:],
        verdict=list(filter(None, map(edit_prose, analysis.verdict))),
        headlines=analysis.headlines,
        data=[(term, truncate_text(text, _MAX_LIST_LENGTH)) for term, text in _describe_data(analysis)],
        notes=list(filter(None, map(remove_hints, select_shared_notes(analysis)))),
        sections=_number_parts(analysis, sections, defer),
        methods=f"{edit_prose(paragraph)} {provenance}",
        references=references,
        command=command,
    )
    return report, [*tables, *remaining]


def _is_only_file(analysis: AnalysisResult, table: ResultTable) -> bool:
    """Whether the report has a summary of `table`, or would be dominated by it."""
    if table is analysis.parameter_table and not analysis.requested_parameter_table:
        return len(table.data) > _MAX_PARAMETERS
    return table.name in _SUMMARIZED_TABLES


def lay_out_result_table(analysis: AnalysisResult, table: ResultTable) -> ApaTable:
    title = _format_title(analysis, table.title)
    return lay_out_table(replace(table, title=title, caption=edit_prose(table.caption)))


def _format_title(analysis: AnalysisResult, title: str) -> str:
    return format_title_case(title, [*analysis.inputs.table.names, *analysis.names])


def _number_parts(
    analysis: AnalysisResult, sections: dict[str, list[Part]], defer: Defer
) -> dict[str, list[Block]]:
    table_numbers = count(1)
    figure_numbers = count(1)

    def make_block(part: Part) -> Block:
        match part:
            case ResultTable():
                return NumberedTable(next(table_numbers), lay_out_result_table(analysis, part))
            case Drawing(name, title, figure, note):
                return NumberedFigure(
                    next(figure_numbers), name, _format_title(analysis, title), note, Image(figure, defer)
                )
        return part

    return {heading: list(map(make_block, parts)) for heading, parts in sections.items() if parts}


def _describe_data(analysis: AnalysisResult) -> Iterator[tuple[str, str]]:
    inputs, schema = analysis.inputs, analysis.inputs.schema
    rows = [f"{inputs.n_rows:,}"]
    if incomplete := np.count_nonzero(~inputs.complete):
        rows.append(f"{incomplete:,} with a missing value")
    if inputs.weights is not None:
        rows.append(f"weighted, to a total of {format_count(inputs.weights.sum())}")
    if analysis.weighting and analysis.weighting.is_sampling:
        rows.append(f"effective sample size {round(analysis.weighting.effective_size):,}")
    yield "Subjects" if analysis.objects is ObjectKind.SUBJECT else "Rows", "; ".join(rows)
    kinds = (
        ("object" if analysis.objects is ObjectKind.OBJECT else "measurement", schema.measurements),
        ("item", schema.items),
    )
    for kind, names in kinds:
        if names:
            yield format_quantity(len(names), kind), ", ".join(names)
    for support_type, label in _SUPPORT_LABELS.items():
        entries = [
            f"{column.name} ({bounds})" if (bounds := column.support.format_bounds()) else str(column.name)
            for column in schema.columns
            if column.support and column.support.type is support_type
        ]
        if entries:
            yield label, ", ".join(entries)
    for label, auxiliary in (("Covariates", inputs.covariates), ("Outcomes", inputs.outcomes)):
        if auxiliary:
            yield label, ", ".join(auxiliary.names)
    if schema.left_out:
        yield "Left out", "; ".join(f"{name} ({reason})" for name, reason in schema.left_out)
