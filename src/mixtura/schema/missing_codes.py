"""Detection of numbers that stand for a missing value, such as -99."""

from collections.abc import Iterable

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.cells import parse_any_number
from mixtura.schema.names import format_list
lazy from mixtura.schema.table import Table, parse_column_codes

_NINES = [10**length - 1 for length in range(2, 10)]
COMMON_CODES = frozenset(
    [-1, -7, -8, -9, 7, 8, 9]
    + [sign * code for sign in (1, -1) for code in (99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99)]
    + [sign * (nines - offset) for sign in (1, -1) for nines in _NINES for offset in range(4)]
    + [sign * nines // 9 * digit for sign in (1, -1) for nines in _NINES for digit in (6, 7, 8)]
)

_MIN_REPEATS = 3  # an extreme value in this many rows is unlikely to be the tail of a distribution
_MIN_ENDPOINT_SHARE = 0.02
_MIN_SHORT_CODE_ROWS = 6
_MIN_ABRUPT_END_ROWS = 8
_MIN_ABRUPT_END_SHARE = 0.08
_MAX_SCALE_END = 10
_MIN_LONG_CODE = 996
_MAX_CODES = 12  # at each end of a column


def find_suspected_codes(values: Floats) -> list[float]:
    """The codes among `values`: conventional numbers that a gap separates from all others."""
    if not may_hold_codes(values):
        return []
    return find_codes_in_counts(*np.unique(values[~np.isnan(values)], return_counts=True))


def may_hold_codes(values: Floats) -> bool:
    """Whether an extreme of `values` is a conventional code, or the minimum is a negative integer."""
    if not values.size:
        return False
    low, high = (_round_float32(function.reduce(values)) for function in (np.fmin, np.fmax))
    return low in COMMON_CODES or high in COMMON_CODES or (low < 0 and low.is_integer())


def find_codes_in_counts(distinct: Floats, counts: Integers | None = None) -> list[float]:
    """`find_suspected_codes` from the ascending `distinct` values. Without `counts`, each is frequent."""
    if counts is None:
        counts = np.full(len(distinct), _MIN_SHORT_CODE_ROWS)
    # Codes at one end must not widen the range against which those at the other end are judged.
    start = _count_outlying_codes(-distinct[::-1], counts[::-1])
    stop = len(distinct) - _count_outlying_codes(distinct[start:], counts[start:])
    start = max(
        _count_outlying_codes(-distinct[:stop][::-1], counts[:stop][::-1]),
        _count_negative_codes(distinct[:stop], counts[:stop]),
        start,
    )
    stop = min(stop, len(distinct) - _count_outlying_codes(distinct[start:], counts[start:]))
    return [_round_float32(code) for code in (*distinct[:start], *distinct[stop:])]


def _round_float32(value: float) -> float:
    """999.9 for the 999.900024 that single precision stores."""
    return float(value) if float(value).is_integer() else float(f"{value:.7g}")


def _is_rating_scale(distinct: Floats) -> bool:
    """Whether `distinct` are consecutive integers from 0 or 1, up to at most `_MAX_SCALE_END`."""
    is_consecutive = bool((np.diff(distinct) == 1).all())
    return len(distinct) > 1 and distinct[0] in (0, 1) and distinct[-1] <= _MAX_SCALE_END and is_consecutive


def _has_abrupt_end(counts: Integers, end_index: int, code_row_count: int) -> bool:
    """Whether a scale's endpoint, or the codes beyond it, are too frequent for the thinning tail of counts."""
    if counts[end_index] >= max(_MIN_ABRUPT_END_ROWS, _MIN_ABRUPT_END_SHARE * counts.sum()):
        return True
    return bool(code_row_count >= _MIN_SHORT_CODE_ROWS)


def _count_outlying_codes(distinct: Floats, counts: Integers) -> int:
    """How many of the largest values are positive `COMMON_CODES` beyond a gap."""
    code_count = 0
    for index in range(len(distinct) - 1, max(1, len(distinct) - 1 - _MAX_CODES), -1):
        code = _round_float32(distinct[index])
        if code <= 0 or code not in COMMON_CODES:
            break
        others = distinct[:index]
        gap = code - others[-1]
        span = others[-1] - others[0]
        code_row_count = int(counts[index:].sum())
        is_repeated = code_row_count >= _MIN_REPEATS
        # Counts thin out towards their maximum, so a gap in their tail is no evidence. A scale ends abruptly.
        is_bounded = counts[index - 1] >= max(_MIN_REPEATS, _MIN_ENDPOINT_SHARE * counts.sum())
        if code <= _MAX_SCALE_END:
            has_gap = gap >= 3 or (gap == 2 and code == 9 and code_row_count >= _MIN_SHORT_CODE_ROWS)
            is_code = (
                has_gap and _is_rating_scale(others) and _has_abrupt_end(counts, index - 1, code_row_count)
            )
        elif is_repeated:
            is_code = gap > span / 2 or (code in _NINES and gap > span / 10 and len(others) > _MAX_SCALE_END)
        else:
            is_code = gap > span and (is_bounded or code >= _MIN_LONG_CODE or code in _NINES)
            is_code &= is_bounded or gap > 3 * span or bool((others % 1).any())
        if is_code:
            code_count = len(distinct) - index
    return code_count


def _count_negative_codes(distinct: Floats, counts: Integers) -> int:
    """The number of negative values, if they are a few integer codes in a column that has no other."""
    count = int(np.searchsorted(distinct, 0))
    codes, others = distinct[:count], distinct[count:]
    if not 0 < count <= _MAX_CODES or not others.size or (codes % 1).any():
        return 0
    is_bipolar = codes[0] == -others[-1] and count == np.count_nonzero(others)  # -2, -1, 1, 2
    if is_bipolar or (codes[-1] == -1 and others[0] < 1):
        return 0
    is_common = COMMON_CODES.issuperset(codes.tolist())
    if is_common and codes[-1] < -_MAX_SCALE_END and (count == 1 or others.size > 1):
        # In a wide range of signed values, such as profits, -98 can be the only negative one by chance.
        return count if -codes[0] in _NINES or counts[:count].sum() >= _MIN_REPEATS else 0
    if _is_rating_scale(others) and (is_common or counts[:count].sum() >= _MIN_REPEATS):
        return count if _has_abrupt_end(counts, count, int(counts[:count].sum())) else 0
    is_repeated = counts[:count].max() >= _MIN_REPEATS and others.size > _MAX_SCALE_END
    return count if is_repeated and (is_common or (others % 1).any()) else 0


def find_suspected_columns(table: Table, names: Iterable[str]) -> dict[float, list[str]]:
    """Each suspected code that `table.not_missing` does not list, and those of `names` that contain it."""
    accepted = parse_column_codes(table.not_missing, table.names)
    columns_by_code: dict[float, list[str]] = {}
    for name in names:
        if table.is_numeric(name) or name in table.codes:
            codes = find_suspected_codes(table.get_numbers(name))
        else:  # among words, only a code such as -99 is unmistakable
            codes = [-nines for nines in _NINES[:3] if (table.data[name] == str(-nines)).any()]
        for code in codes:
            if code not in map(parse_any_number, accepted[name]):
                columns_by_code.setdefault(code, []).append(name)
    return dict(sorted(columns_by_code.items()))


def format_suspected_codes(table: Table, columns_by_code: dict[float, list[str]]) -> str:
    """The message for a result of `find_suspected_columns`, with the options that settle it."""
    entries = []
    for code, names in columns_by_code.items():
        others = (name for name in table.names if name not in names and table.is_numeric(name))
        # A code that is an ordinary value in another column, as 9 or 99 can be, is declared by column.
        if code > 0 and any((table.data[name] == code).any() for name in others):
            entries += [f"{name}={code:.10g}" for name in names]
        else:
            entries.append(f"{code:.10g}")
    argument = ",".join(entries)
    if " " in argument:
        argument = f'"{argument}"'
    codes = ", ".join(f"{code:.10g}" for code in columns_by_code)
    columns = list(dict.fromkeys(name for names in columns_by_code.values() for name in names))
    return (
        f"Suspected codes for a missing value in {format_list(columns)}: {codes}. A gap separates them from the "
        f"other values. Give --missing={argument} if they are codes, or --not-missing={argument} if they are values."
    )


def reject_suspected_codes(table: Table, names: Iterable[str]) -> None:
    """Raise InputError for an undeclared code in `names`, whose rows would form a false cluster."""
    if columns_by_code := find_suspected_columns(table, names):
        raise InputError(format_suspected_codes(table, columns_by_code))
