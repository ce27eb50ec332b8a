"""The user's names in place of the clusters' numbers, and subjects in place of rows.

A result is built with numbers, and renamed afterwards. A cluster is recognized in

- text outside quotes, as "cluster 2" or "clusters 1, 2 and 4";
- a table's column or index, or a JSON record's field, whose key matches `_CLUSTER_KEY`;
- a table's heading that is a `ClusterNumber`.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mixtura.analysis.assignment import NOISE_NAME
from mixtura.analysis.result import AnalysisResult, ObjectKind
from mixtura.errors import InputError
from mixtura.tables.formats import QUOTED_TEXT, format_quantity, format_range, quote_text
from mixtura.tables.table import ClusterNumber, ResultTable

_CLUSTER_KEY = re.compile(r"(\w+_)?cluster|component|nearest|reference")
_NUMBER = r"\d+\b(?![.,]\d|%| more)"
_MENTION = re.compile(
    rf"{QUOTED_TEXT}|\b(?P<mention>cluster {_NUMBER}|clusters {_NUMBER}(?:, {_NUMBER})*(?: and {_NUMBER})?)"
    r"(?: \(counted from 1\))?",
    re.IGNORECASE,
)
# Before a number, as in "row 12", the word refers to the file.
_ROW_NOUN = re.compile(rf"{QUOTED_TEXT}|\b(?P<initial>[Rr])ow(?=s?\b(?! \d))")


def check_names(names: Sequence[str], cluster_counts: Sequence[int] | None) -> None:
    """Raise InputError unless `names` are distinct, and as many as one of `cluster_counts`, if those are known."""
    if not all(names):
        raise InputError(f"--names has an empty name: {list(names)}.")
    if NOISE_NAME in names:
        raise InputError(f"--names cannot have {NOISE_NAME!r}, which labels the rows in no cluster.")
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--names has {duplicates[0]!r} more than once.")
    if cluster_counts and len(names) not in cluster_counts:
        raise InputError(
            f"--names has {format_quantity(len(names), 'name')}, but the number of clusters is "
            f"{format_range(cluster_counts)}. Give one for each cluster, largest first."
        )


def name_clusters(result: AnalysisResult, names: Sequence[str]) -> AnalysisResult:
    """A copy of `result` in which the clusters have these `names`, in place of numbers or earlier names."""
    check_names(names, [len(result.names)])
    numbered = result.numbered or result
    mapping = dict(zip(numbered.names, names, strict=True))
    edited = _edit_sentences(numbered, partial(_rename_text, mapping))
    return replace(
        edited,
        numbered=numbered,
        assigner=replace(numbered.assigner, names=tuple(names)),
        extra_tables=tuple(_rename_table(mapping, table) for table in edited.extra_tables),
        json_fields=_rename_json(mapping, numbered.json_fields),
    )


def name_subjects(result: AnalysisResult) -> AnalysisResult:
    """A copy of `result`, whose fitted rows each stand for a subject, in which the sentences say so."""
    return replace(_edit_sentences(result, replace_row_nouns), objects=ObjectKind.SUBJECT)


def replace_row_nouns(text: str) -> str:
    """`text` with "subject" for "row"."""
    nouns = {"r": "subject", "R": "Subject"}
    return _ROW_NOUN.sub(lambda match: nouns.get(match["initial"], match[0]), text)


def edit_sentence(result: AnalysisResult, text: str) -> str:
    """`text`, which has rows and the clusters' numbers, in the terms of `result`."""
    if result.objects is ObjectKind.SUBJECT:
        text = replace_row_nouns(text)
    if result.numbered:
        text = _rename_text(dict(zip(result.numbered.names, result.names, strict=True)), text)
    return text


def _edit_sentences(result: AnalysisResult, edit: Callable[[str], str]) -> AnalysisResult:
    return replace(
        result,
        verdict=tuple(map(edit, result.verdict)),
        headlines=tuple((edit(label), value, edit(detail)) for label, value, detail in result.headlines),
        methods=tuple(map(edit, result.methods)),
        notes=tuple(map(edit, result.notes)),
        extra_tables=tuple(replace(table, caption=edit(table.caption)) for table in result.extra_tables),
    )


def _rename_text(mapping: Mapping[str, str], text: str) -> str:
    def quote_name(number: re.Match[str]) -> str:
        return quote_text(mapping[number[0]]) if number[0] in mapping else number[0]

    def rename_mention(match: re.Match[str]) -> str:
        return re.sub(r"\d+", quote_name, match["mention"]) if match["mention"] else match[0]

    return _MENTION.sub(rename_mention, text)


def _rename_value(mapping: Mapping[str, str], value: Any) -> Any:
    """An integer column that has a missing value holds floats."""
    return mapping.get(str(value).removesuffix(".0"), value)


def _rename_json(mapping: Mapping[str, str], value: Any, key: str = "") -> Any:
    match value:
        case dict():
            return {name: _rename_json(mapping, item, str(name)) for name, item in value.items()}
        case list():
            return [_rename_json(mapping, item) for item in value]
    return _rename_value(mapping, value) if _CLUSTER_KEY.fullmatch(key) else value


def _rename_table(mapping: Mapping[str, str], table: ResultTable) -> ResultTable:
    rename_value = partial(_rename_value, mapping)
    data = table.data.copy()
    if _CLUSTER_KEY.fullmatch(str(data.index.name)):
        data.index = data.index.map(rename_value)
    for key in filter(_CLUSTER_KEY.fullmatch, map(str, data.columns)):
        data[key] = data[key].map(rename_value)
    keys = {}
    columns = {}
    for key, column in table.columns.items():
        heading = _rename_text(mapping, column.heading)
        if isinstance(column.heading, ClusterNumber):
            heading = mapping[column.heading]
        for old_key in filter(None, [key, column.paired_with]):
            if old_key.endswith(column.heading):
                keys[old_key] = old_key.removesuffix(column.heading) + heading
        paired_key = column.paired_with and keys.get(column.paired_with, column.paired_with)
        columns[keys.get(key, key)] = column._replace(heading=heading, paired_with=paired_key)
    return replace(
        table,
        # The title of a cross-table begins with the name of the user's column.
        title=table.title if table.title.endswith(" by cluster") else _rename_text(mapping, table.title),
        data=data.rename(columns=keys),
        columns=columns,
    )
