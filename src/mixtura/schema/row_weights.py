"""Detection of the column that holds the rows' frequencies or sampling weights."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from mixtura.errors import InputError
from mixtura.schema.names import split_words
from mixtura.schema.schema import Exclusion, Kind
from mixtura.schema.table import Table

# The patterns match a name in lower case without punctuation.
_WEIGHT = "(weights?|weighting|wts?|wgh?ts?|gewicht(ung)?|poids|pond(eration)?|peso)"
_SAMPLING_WEIGHT_NAME = re.compile(
    rf"(sampling|survey|svy|design|raking|raked|poststrat[a-z]*|calibrat[a-z]*|analysis|pop|population|freq"
    rf"|frequency|probability|case|hh|household|psp|an|[pf]){_WEIGHT}\d*"
    r"|dweight|(per|fnl|final)wg?t|wt(mec|int)\dyr|wtss[a-z]*|iptw|ipw|wt(final|fin|fa)"
)
_WEIGHT_NAME = re.compile(rf"w|.*{_WEIGHT}\d*|{_WEIGHT}.*")  # may also be a body weight
_PLAIN_WEIGHT_NAME = re.compile(rf"(sample|final|person)?{_WEIGHT}")
_COUNT_NAME = re.compile(
    r"(cell|pattern|obs|observed)?(freqs?|frequency|frequencies|counts?)"
    r"|(n|num|number|no)(of)?(obs|cases|people|persons|respondents|subjects|rows)|n|cases|observed"
    r"|anzahl|h(ä|ae)ufigkeit|effectifs?|fr[eé](cuencia|quence)"
)
_MIN_EXPECTED_DUPLICATES = 3  # respondents then all differ with a probability of at most about 5%
_MAX_BODY_WEIGHT_VARIATION = 0.35  # as a coefficient of variation
_MAX_SMALLEST_FREQUENCY = 5  # a measured weight is seldom rounded to so few units


def find_weight_columns(table: Table, roles: Mapping[str, Kind | Exclusion], fixed: set[str]) -> list[str]:
    """The columns that hold weights, given all inferred `roles`. The user has set the use of those in `fixed`.

    Raises InputError for a column that is as plausibly a variable.
    """
    included = [name for name, role in roles.items() if isinstance(role, Kind)]
    measurements = {name for name in included if roles[name] is Kind.MEASUREMENT}
    weight_names = []
    for name in included:
        if name in fixed or len(included) < 2 or not table.is_numeric(name):
            continue
        key = "".join(split_words(name))
        is_named = any(
            pattern.fullmatch(key) for pattern in (_SAMPLING_WEIGHT_NAME, _WEIGHT_NAME, _COUNT_NAME)
        )
        if not (is_named or measurements == {name}) or table.data[name].min() < 0:
            continue
        other_measurements = measurements - {name}
        items = [other for other in included if other != name and other not in measurements]
        is_beside_items = len(items) >= 2 and not other_measurements
        is_weight = _is_sampling_weight(
            table.data[name], key, len(items) > len(other_measurements), is_beside_items
        )
        if not is_weight and is_beside_items and not (table.data[name] % 1).any():
            is_pattern_count = _is_pattern_count(table.data[name], table.data[items], key)
            is_weight = is_weight if is_pattern_count is False else is_pattern_count
        if not is_weight and other_measurements and _resembles_frequencies(table.data[name], key):
            is_weight = None
        if is_weight is None:
            raise InputError(
                f"Column {name!r} may hold the rows' weights or counts, or be a variable. Name it in --weights if "
                "it weights the rows, in --measurements if it is a variable, or in --ignore."
            )
        if is_weight:
            weight_names.append(name)
    return weight_names


def _is_sampling_weight(
    column: pd.Series, key: str, has_many_items: bool, has_only_items: bool
) -> bool | None:
    """Whether the name and the mean mark sampling weights. None if that is undecided."""
    if _SAMPLING_WEIGHT_NAME.fullmatch(key):
        return True
    if not _WEIGHT_NAME.fullmatch(key) or {"body", "birth"} & set(split_words(str(column.name))):
        return False
    is_fractional = bool((column % 1).any())
    if is_fractional and abs(column.mean() - 1) <= (0.15 if has_many_items else 0.005):
        return True
    is_dispersed = column.std() > _MAX_BODY_WEIGHT_VARIATION * column.mean()
    is_plain_name = _PLAIN_WEIGHT_NAME.fullmatch(key) is not None
    return None if is_plain_name and has_only_items and is_dispersed and column.nunique() > 10 else False


def _resembles_frequencies(column: pd.Series, key: str) -> bool:
    """Whether `column` is named like a weight and holds integers that start near 1.

    "frequency" and "count" are not such names: beside measurements, they are common variables.
    """
    is_named = key in ("freq", "freqs") or _PLAIN_WEIGHT_NAME.fullmatch(key)
    return bool(is_named and column.min() <= _MAX_SMALLEST_FREQUENCY and not (column % 1).any())


def _is_pattern_count(column: pd.Series, items: pd.DataFrame, key: str) -> bool | None:
    """Whether each row is a distinct pattern of `items` that `column` counts. None if that is undecided."""
    if items.duplicated().any():
        return False
    # Two respondents with independent answers agree on all items with this probability.
    match_probability = np.prod(
        [(item.value_counts(normalize=True, dropna=False) ** 2).sum() for _, item in items.items()]
    )
    is_tabulated = match_probability * len(items) * (len(items) - 1) / 2 >= _MIN_EXPECTED_DUPLICATES
    if _COUNT_NAME.fullmatch(key):
        is_full_table = len(items) == np.prod(items.nunique().to_numpy(float))
        if is_tabulated or is_full_table:
            return True
        return None if (column == 1).mean() >= 0.5 and column.max() > 2 else False
    if is_tabulated and re.fullmatch(rf"w|{_WEIGHT}|total|num|number", key):
        return True
    return None if is_tabulated and items.shape[1] >= 3 and column.std() > column.mean() / 2 else False
