"""Numbers, quantities and ranges as text."""

import math
import re
from collections.abc import Iterable
from typing import Any

lazy import pandas as pd

COUNT = "count"  # in place of a format specification: the value is formatted by `format_count`
P_VALUE = "p-value"  # likewise: three significant digits, or APA style in a document

# How sentences quote users' text, which no pattern may parse.
QUOTED_TEXT = r"(?<!\w)'[^']*'|\"[^\"]*\"|“[^”]*”"

# No font has these, and XML forbids most of them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class BoundedSpec(str):
    """The format specification of a statistic that cannot exceed 1, which APA style writes without a leading zero."""

    __slots__ = ()


def format_number(value: Any, spec: str) -> str:
    """`value` in the format `spec`. A missing value is a hyphen, and zero has no sign."""
    if pd.isna(value):
        return "-"
    if spec == COUNT:
        spec = ",.0f" if value % 1 == 0 else ",.1f"
    if spec == P_VALUE:
        return "<1e-300" if value < 1e-300 else format(value, ".3g")  # a smaller one underflows to 0
    return format(value, f"z{spec}")


def format_count(value: float) -> str:
    """A count, with one decimal if weights or a prior made it fractional."""
    return format_number(value, COUNT)


def choose_unit_spec(spread: float) -> str:
    """The format specification that resolves a hundredth of a column's `spread` or less, at any offset."""
    if not 0 < spread < math.inf:
        return ".6g"
    return f",.{max(0, 1 - math.floor(math.log10(spread / 5)))}f"


def choose_estimate_spec(standard_error: float) -> str:
    """Three decimals, as journals print them, unless the units make `standard_error` very small or large."""
    if not 0 < standard_error < math.inf:
        return ".3g"
    if 0.005 <= standard_error < 10:
        return ",.3f"
    return f",.{max(0, 1 - math.floor(math.log10(standard_error)))}f"


def quote_text(text: str) -> str:
    """Users' `text` as `QUOTED_TEXT`."""
    return "“" + text.replace("”", '"') + "”"


def format_quantity(count: float, noun: str) -> str:
    """`count` and the singular or plural of `noun`: "1 row", "3 classes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{format_count(count)} {noun}{'es' if noun.endswith('s') else 's'}"


def format_range(counts: Iterable[int]) -> str:
    """A set of integers: "3", "1 to 9" or "2, 4, 8"."""
    ordered = sorted(set(counts))
    is_contiguous = len(ordered) > 2 and ordered[-1] - ordered[0] == len(ordered) - 1
    return f"{ordered[0]} to {ordered[-1]}" if is_contiguous else ", ".join(map(str, ordered))


def typeset_minus_signs(text: str) -> str:
    """`text` with U+2212 before negative numbers, and an en dash for the lone hyphen of a missing value."""
    return "–" if text == "-" else re.sub(r"(?<![^ (\[])-(?=\.?\d)", "−", text)


def replace_control_characters(text: str) -> str:
    """`text` with a space for each control character but the line feed."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def truncate_text(text: str, max_length: int) -> str:
    """At most `max_length` characters. The middle is dropped, since long names tend to differ at their ends."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[len(text) - (max_length - 1) // 2 :]}"
