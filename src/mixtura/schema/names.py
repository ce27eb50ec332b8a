"""Column names: deduplication, matching of user input, and the hints that a name gives about its column."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from mixtura.errors import InputError

_MAX_LISTED_VALUES = 12
_IDENTIFIER_WORD = re.compile(
    "identifier|(u|uu|gu|case|user|u?subj|subject|study|participant|patient|person|resp|respondent|response|record"
    "|sample|student|school|household|hh|customer|session)?id"
)


def deduplicate_names(names: Iterable[object]) -> list[str]:
    """Distinct names on one line each. A nameless third column is "column 3", and a second "x" is "x (2)"."""
    unique: dict[str, None] = {}
    for position, raw in enumerate(names, 1):
        name = base = " ".join(str(raw).split()) or f"column {position}"
        copy_number = 1
        while name in unique:
            copy_number += 1
            name = f"{base} ({copy_number})"
        unique[name] = None
    return list(unique)


def is_nameless(name: str) -> bool:
    return re.fullmatch(r"(column|Unnamed:) \d+", name) is not None


def split_words(name: str) -> list[str]:
    """The words of a name in lower case: "patientID_2" has patient, id and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold()) or [name]


def is_identifier_name(name: str) -> bool:
    """Whether the name alone marks a column of identifiers, as "ID", "subject_id" and "id number" do."""
    words = [word for word in split_words(name) if word not in ("no", "nr", "num", "number", "code")]
    return bool(words) and _IDENTIFIER_WORD.fullmatch(words[-1]) is not None


def find_name(requested: str, names: Sequence[str]) -> str | None:
    """The name that is `requested`, or the only one that differs from it just in case, spaces or dots."""
    if requested in names:
        return requested
    key = _normalize_name(requested)
    matches = [name for name in names if _normalize_name(name) == key]
    return matches[0] if len(matches) == 1 else None


def match_name(requested: str, names: Sequence[str], noun: str = "column") -> str:
    """`find_name`, or the name at a position counted from 1, or an error that suggests the nearest name."""
    if (match := find_name(requested, names)) is not None:
        return match
    if requested.strip().isdecimal() and 1 <= int(requested) <= len(names):
        return names[int(requested) - 1]
    raise InputError(
        f"There is no {noun} {requested!r}{format_suggestion(requested, names)}. There are: {format_list(names)}."
    )


def match_names(requested: Iterable[str], names: Sequence[str]) -> list[str]:
    """The columns that a user means. Each entry is a name, a range "first:last", or several with commas."""
    matched: list[str] = []
    for entry in [requested] if isinstance(requested, str) else requested:
        for part in [entry] if find_name(entry, names) else filter(str.strip, entry.split(",")):
            if part.count(":") == 1 and not find_name(part, names):
                first, last = sorted(names.index(match_name(end, names)) for end in part.split(":"))
                matched += names[first : last + 1]
            else:
                matched.append(match_name(part.strip(), names))
    return list(dict.fromkeys(matched))


def format_suggestion(requested: str, names: Sequence[str]) -> str:
    by_key = {_normalize_name(name): name for name in names}
    nearest = difflib.get_close_matches(_normalize_name(requested), by_key, n=1)
    return f" (did you mean {by_key[nearest[0]]!r}?)" if nearest else ""


def format_list(values: Sequence[object]) -> str:
    """The first few of `values`, for a message."""
    shown = ", ".join(map(repr, values[:_MAX_LISTED_VALUES]))
    return (
        shown
        if len(values) <= _MAX_LISTED_VALUES
        else f"{shown} and {len(values) - _MAX_LISTED_VALUES:,} more"
    )


def _normalize_name(name: str) -> str:
    # Signs and breaks between digits stay: "CD4+" is not "CD4-", and "Q1.1" is not "Q11".
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    numbered = re.sub(r"(?<=\d)[\s._-]+(?=\d)", "\0", folded)
    return re.sub(r"[\s._()\[\]]|-(?=\w)", "", numbered)


def format_column_labels(names: Sequence[str] | None, n_columns: int) -> list[str]:
    """How messages name the columns."""
    if names is None:
        return [f"{index} (counted from 0)" for index in range(n_columns)]
    return [repr(str(name)) for name in names]


def match_required_names(required: Sequence[str], names: Sequence[str]) -> list[str]:
    """The entry of `names` for each of `required`, by `find_name`. One error lists all that are absent."""
    available, reserved = set(names), set(required)
    unused = [name for name in names if name not in reserved]
    matches = {name: name if name in available else find_name(name, unused) for name in required}
    if absent := [f"{name!r}{format_suggestion(name, unused)}" for name in matches if matches[name] is None]:
        raise InputError(
            f"The file lacks columns that the model needs: {', '.join(absent)}. It has: {format_list(names)}."
        )
    return [match for match in matches.values() if match is not None]
