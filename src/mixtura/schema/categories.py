"""The categories of an item, and the one rule that matches answers to them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Integers
from mixtura.schema.cells import MISSING, parse_number
from mixtura.schema.frames import ColumnArray
from mixtura.schema.names import format_list
lazy from mixtura.schema.table import Table

type Category = str | float | bool

MAX_CATEGORIES = 1000

_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+", re.I)  # in AA, Aa and aa, case tells the alleles apart


def factorize_column(column: ColumnArray, label: str) -> tuple[Integers, list[Category]]:
    """Each row's index into the sorted distinct answers of `column` (-1 if missing), and those answers."""
    try:
        indices, distinct = pd.factorize(column, sort=True)
    except TypeError as error:
        raise TypeError(f"Column {label}: each argument must be a string or a number ({error}).") from error
    answers = [answer.item() if isinstance(answer, np.generic) else answer for answer in distinct.tolist()]
    # Intervals, dates and other objects become strings, which a model file can store.
    return indices, [answer if isinstance(answer, int | float) else str(answer) for answer in answers]


def format_category(category: Category) -> str:
    """The text of a category, in which 2.0 is "2"."""
    return category if isinstance(category, str) else str(category).removesuffix(".0")


def match_categories(answers: Sequence[Category], categories: Sequence[Category]) -> list[int]:
    """The code of each of `answers`, or -1 if it matches none of `categories`.

    An answer matches an equal category, or else one with the same text (2 and "2"), or else the only one that
    differs from it just in case, spacing, a final period or number format.
    """
    by_value = {category: code for code, category in enumerate(categories)}
    codes = [by_value.get(answer, -1) for answer in answers]
    if -1 not in codes:
        return codes
    texts = [format_category(category) for category in categories]
    by_text = {text: code for code, text in enumerate(texts)}
    spellings = _group_spellings(texts)

    def match_text(text: str) -> int:
        candidates = [text] if text in by_text else spellings.get(_normalize_text(text), [])
        return by_text[candidates[0]] if len(candidates) == 1 else -1

    return [
        match_text(format_category(answer)) if code < 0 else code
        for answer, code in zip(answers, codes, strict=True)
    ]


def find_categories(table: Table, name: str) -> tuple[tuple[str, ...], list[str]]:
    """The sorted categories of a file's column as text, and a note for each set of merged spellings.

    Of "yes", "Yes" and "YES.", the most frequent represents all.
    """
    indices, distinct = factorize_column(table.data[name], repr(name))
    if len(distinct) > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(distinct):,} different values; an item may have {MAX_CATEGORIES:,}. "
            "Leave it out with --ignore."
        )
    if name in table.codes:  # value labels keep the order of their numeric codes
        return tuple(table.codes[name].groupby(table.data[name]).first().sort_values().index), []
    answers = [format_category(answer) for answer in distinct]
    groups = list(_group_spellings(answers).values())
    if len(groups) == 1:  # case is all that tells the answers apart
        return tuple(answers), []
    counts = dict(zip(answers, np.bincount(indices[indices >= 0]).tolist(), strict=True))
    notes = [f"In {name!r}, {format_list(group)} are one answer." for group in groups if len(group) > 1]
    return tuple(max(group, key=counts.__getitem__) for group in groups), notes


def has_one_answer(column: pd.Series) -> bool:
    """Whether all values of `column` are spellings of one answer."""
    return len(_group_spellings(map(format_category, column.dropna().unique().tolist()))) == 1


def convert_to_categorical(table: Table, name: str, categories: Sequence[Category]) -> pd.Categorical:
    """A file's column as a categorical of `categories`. Any other answer is an error that gives its row."""
    column = table.data[name]
    # Whether "NA" is a category, and whether value labels are shown, was decided on the fitted table.
    if name in table.verbatim and (markers := MISSING.intersection(categories)):
        column = table.verbatim[name].where(column.notna() | table.verbatim[name].isin(markers))
    if name in table.codes and not column.dropna().isin(categories).all():
        numbers = table.codes[name].dropna().unique().tolist()
        if -1 not in match_categories(numbers, categories):
            column = table.codes[name]
    indices, answers = factorize_column(column, repr(name))
    codes = match_categories(answers, categories)
    if unseen := [index for index, code in enumerate(codes) if code < 0 and answers[index] not in MISSING]:
        index = unseen[0]
        raise InputError(
            f"Item {name!r} has the answer {format_category(answers[index])!r} in row "
            f"{table.get_row_number(int((indices == index).argmax()))}, which the model has not seen. It knows "
            f"{format_list(categories)}. Correct the cell, or declare it with --missing."
        )
    return pd.Categorical.from_codes(np.array([*codes, -1])[indices], categories=list(categories))


def _group_spellings(texts: Iterable[str]) -> dict[str | float, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[_normalize_text(text)].append(text)
    return dict(groups)


def _normalize_text(text: str) -> str | float:
    if text[-1:].isdecimal() and (number := parse_number(text, ".")) is not None and abs(number) < 2**53:
        return number
    if _GENOTYPE.fullmatch(text):
        return text
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
