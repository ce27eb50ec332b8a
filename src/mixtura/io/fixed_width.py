"""Space-separated text in which a blank field is a missing value."""

import re
from collections import Counter

import numpy as np

from mixtura.schema.cells import is_mostly_numeric, is_number

_MAX_HEADER_LINES = 10
_BLOCK_LINES = 2**14


def convert_aligned_fields(text: str) -> str | None:
    """`text` with tabs between its fields, if splitting at spaces would shift some. Otherwise None."""
    if '"' in text or "\t" in text:
        return None
    lines = text.split("\n")
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    field_counts = Counter(len(line.split()) for line in filled)
    if len(field_counts) <= 1:
        return None
    # One space follows each field, even a blank one.
    if {line.count(" ") + 1 for line in filled} == {max(field_counts)}:
        return text.replace(" ", "\t")
    # Titles and names need not be aligned with the data.
    first_data = next(
        (index for index, line in enumerate(lines[:_MAX_HEADER_LINES]) if is_mostly_numeric(line.split())), 0
    )
    for start in dict.fromkeys([first_data, 0]):
        spans = _find_field_spans(lines[start:])
        if len(spans) < max(2, field_counts.most_common(1)[0][0]):
            continue
        rows = [[line[span].strip() for span in spans] for line in lines[start:]]
        if not any(" " in cell and all(map(is_number, cell.split())) for row in rows for cell in row):
            header = [line.split() for line in lines[:start]]
            if not any(header) or len(next(filter(None, reversed(header)))) == len(spans):
                return "\n".join(map("\t".join, [*header, *rows]))
    return None


def _find_field_spans(lines: list[str]) -> list[slice]:
    """The runs of character positions at which any line has something other than a space."""
    width = max(map(len, lines))
    is_used = np.zeros(width, dtype=bool)
    for start in range(0, len(lines), _BLOCK_LINES):
        characters = np.array(lines[start : start + _BLOCK_LINES], dtype=f"U{width}").view(np.uint32)
        is_used |= (characters.reshape(-1, width) > ord(" ")).any(axis=0)
    return [slice(*match.span()) for match in re.finditer(b"\x01+", is_used.tobytes())]
