"""`Report`: the content of a report, which the HTML page, the Word file and the separate files all present."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import NamedTuple

from mixtura.analysis.option_types import format_flag
from mixtura.analysis.options import OPTION_GROUPS
from mixtura.analysis.references import Reference
from mixtura.report.images import Image
from mixtura.tables.apa import ApaTable, format_statistic
from mixtura.tables.formats import P_VALUE, QUOTED_TEXT, typeset_minus_signs

_FLAGS = [format_flag(option.name) for group in OPTION_GROUPS for option in fields(group)]
_FLAG = rf"(?<![\w'\"“-])(?:{'|'.join([*_FLAGS, '--no-assess', '--out', '--json'])})\b"
_MINOR_WORDS = frozenset("a an and as at but by for if in nor of on or per the to".split())  # noqa: SIM905


class NumberedTable(NamedTuple):
    number: int
    table: ApaTable


class NumberedFigure(NamedTuple):
    """`name` is the stem of its file."""

    number: int
    name: str
    title: str
    note: str
    image: Image


type Block = NumberedTable | NumberedFigure | str


@dataclass(frozen=True, eq=False)
class Report:
    """The parts are in reading order.

    headlines: (label, value, detail). data: (term, text). sections: the blocks under each heading.
    command: the shell command or Python call that repeats the run.
    """

    title: str
    subtitle: str
    verdict: Sequence[str]
    headlines: Sequence[tuple[str, str, str]]
    data: Sequence[tuple[str, str]]
    notes: Sequence[str]
    sections: dict[str, list[Block]]
    methods: str
    references: Sequence[Reference]
    command: str

    def iter_figures(self) -> Iterator[NumberedFigure]:
        return (
            block
            for blocks in self.sections.values()
            for block in blocks
            if isinstance(block, NumberedFigure)
        )


def edit_prose(text: str) -> str:
    """`text` for a reader of the report: without hints at options, and with APA's p-values and minus signs."""
    text = re.sub(r"\bp = (\d[\d.]*(?:e-\d+)?)(?<!\.)", _format_p_value, remove_hints(text))
    return typeset_minus_signs(text)


def _format_p_value(match: re.Match[str]) -> str:
    text = format_statistic(float(match[1]), P_VALUE)
    return f"p = {text}" if text.startswith(".") else f"p {text}"


def remove_hints(text: str) -> str:
    """`text` without each parenthesis, final clause or sentence that names an option. Quoted text is not parsed."""
    inner = rf"(?>{QUOTED_TEXT}|[^()])*?"
    text = re.sub(rf"{QUOTED_TEXT}| \({inner}\)", lambda match: _remove_parenthesis(match[0]), text)
    sentences = []
    for sentence in re.findall(rf"(?>{QUOTED_TEXT}|.)+?(?:\.(?= [A-Z])|$)", text, re.DOTALL):
        clauses = re.findall(rf"(?>{QUOTED_TEXT}|[^;:])+[;:]?", sentence)
        if not any(map(_has_flag, clauses)):
            sentences.append(sentence)
        elif kept := "".join(takewhile(lambda clause: not _has_flag(clause), clauses)):
            sentences.append(kept[:-1] + ".")
    return "".join(sentences).strip()


def _remove_parenthesis(text: str) -> str:
    return "" if text.startswith(" (") and _has_flag(text) else text


def _has_flag(text: str) -> bool:
    return bool(re.search(_FLAG, re.sub(QUOTED_TEXT, "", text)))


def format_title_case(title: str, user_names: Collection[str]) -> str:
    """`title` in APA's title case, in which the `user_names` of columns and clusters stay as typed."""
    names = sorted((name for name in user_names if name and name in title), key=len, reverse=True)
    protected = "".join(rf"(?<!\w){re.escape(name)}(?!\w)|" for name in names)

    def capitalize_word(match: re.Match[str]) -> str:
        word = match["word"]
        is_first = match.start() == 0 or title[: match.start()].endswith(": ")
        if word is None or (word in _MINOR_WORDS and not is_first):
            return match[0]
        return word.capitalize()

    return re.sub(rf"{protected}(?<![\w'’])(?P<word>[a-z]{{2,}})\b", capitalize_word, title)
