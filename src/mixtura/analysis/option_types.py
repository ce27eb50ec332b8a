"""How an option is declared, and how its value is parsed from command-line text or from a Python value."""

import csv
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from mixtura.errors import InputError
lazy from mixtura.runtime.arrays import as_list

_MAX_COUNTS = 1000
_MAX_SKIPPED_ROWS = 1_000_000


class OptionType(NamedTuple):
    """The type that the command line passes, and `parse(value, flag)`, which validates and normalizes a value."""

    cli_type: Any
    parse: Callable[[Any, str], Any]


class OptionSpec(NamedTuple):
    """An option's type, and its entry in `--help`."""

    type: OptionType
    help: str
    metavar: str | None
    panel: str | None
    short_flag: str | None


def declare_option(
    option_type: OptionType,
    description: str,
    metavar: str | None = None,
    panel: str | None = None,
    *,
    default: Any = None,
    short_flag: str | None = None,
) -> Any:
    """A dataclass field that is both a command-line option and a keyword argument of `cluster`."""
    spec = OptionSpec(option_type, description, metavar, panel, short_flag)
    return field(default=default, metadata={"spec": spec})


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_options[Group](group: type[Group], values: Mapping[str, Any]) -> Group:
    """The dataclass `group` from its entries in `values`. An entry that is absent or None takes the default."""
    return group(
        **{
            option.name: option.metadata["spec"].type.parse(values[option.name], format_flag(option.name))
            for option in fields(group)  # type: ignore[arg-type]
            if values.get(option.name) is not None
        }
    )


def parse_counts(value: Any, flag: str) -> tuple[int, ...] | None:
    """Ascending positive integers from 3, `range(1, 13)`, "1-12" or "2,4,8". None for "auto"."""
    if isinstance(value, str) and value.lower() == "auto":
        return None
    ranges = _parse_ranges(value)
    if not ranges or not all(part and min(part[0], part[-1]) >= 1 for part in ranges):
        raise InputError(
            f"{flag} takes a number of at least 1, a range such as 1-12, or a list; not {value!r}."
        )
    if (total := sum(map(len, ranges))) > _MAX_COUNTS:
        raise InputError(f"{flag} can try at most {_MAX_COUNTS:,} numbers, not {total:,}.")
    return tuple(sorted({count for part in ranges for count in part}))


def _parse_rows(value: Any, flag: str) -> tuple[int, ...]:
    ranges = _parse_ranges(value)
    if not all(0 < len(part) <= _MAX_SKIPPED_ROWS and min(part[0], part[-1]) >= 1 for part in ranges):
        raise InputError(f"{flag} takes rows such as 2,150-152, from 1 and up to a million, not {value!r}.")
    return tuple(row for part in ranges for row in part)


def _parse_ranges(value: Any) -> list[range]:
    """A range for each entry of `value`, which is empty if the entry is invalid. Long ranges are not expanded."""
    if isinstance(value, range):
        return [value]
    if isinstance(value, str):
        value = value.split(",") if value else []
    matches = (
        re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–:]\s*(\d{1,9})\s*)?", str(entry)) for entry in as_list(value)
    )
    return [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]


def _parse_text(value: Any, flag: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{flag} takes a string, not a value of type {type(value).__name__}.")
    return value


def _parse_names(value: Any, flag: str) -> tuple[str, ...]:
    """Commas are not split here, since a column's name may contain one."""
    return tuple(_parse_text(entry, flag) for entry in as_list(value))


def _parse_keywords(value: Any, flag: str) -> tuple[str, ...]:
    return tuple(part.strip() for entry in as_list(value) for part in str(entry).split(","))


def parse_labels(value: Any, flag: str) -> tuple[str, ...]:
    """Names with normalized whitespace, from a sequence or from a line of CSV, whose quotes protect a comma."""
    if isinstance(value, Mapping | set):
        raise InputError(f"{flag} takes a list in the order of the clusters, not a {type(value).__name__}.")
    if isinstance(value, str):
        value = next(csv.reader([" ".join(value.split())], skipinitialspace=True))
    return tuple(" ".join(name.split()) for name in _parse_names(value, flag))


def _parse_integer(value: Any, flag: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{flag} takes an integer of at least 0, not {value!r}.")
    return int(value)


def _parse_number(value: Any, flag: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(f"{flag} takes a number, not {value!r}.")
    return float(value)


def _parse_boolean(value: Any, flag: str) -> bool:
    if isinstance(value, Iterable) or value not in (True, False):
        raise InputError(f"{flag} takes True or False, not {value!r}.")
    return bool(value)


TEXT = OptionType(str, _parse_text)
LOWERCASE_TEXT = OptionType(str, lambda value, flag: _parse_text(value, flag).lower())
TEXT_OR_NUMBER = OptionType(str, lambda value, _: str(value))
COLUMNS = OptionType(list[str], _parse_names)
KEYWORDS = OptionType(str, _parse_keywords)
LABELS = OptionType(str, parse_labels)
CODES = OptionType(list[str], _parse_keywords)
COUNTS = OptionType(str, parse_counts)
ROWS = OptionType(str, _parse_rows)
INTEGER = OptionType(int, _parse_integer)
NUMBER = OptionType(float, _parse_number)
BOOLEAN = OptionType(bool, _parse_boolean)
