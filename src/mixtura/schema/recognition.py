"""Recognition of counts, floors, ceilings and ordered answers.

A count or a censored column is fitted as independent of the others within a component. The rules therefore hold only
where ties are so frequent that a Gaussian component would collapse onto them.

Ordered answers are sorted, but get the ordinal model only on request: its cheaper classes cut a continuous trait into
more slices than latent classes do.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.schema.categories import Category
from mixtura.schema.names import format_list
from mixtura.schema.scales import order_answers
from mixtura.schema.schema import Column, Kind, Schema
from mixtura.schema.supports import Support, SupportType, has_mass_at_minimum
from mixtura.schema.table import Table

MAX_MEASUREMENTS = 30  # in a wider table, such as of pixels or spectra, correlations matter more than bounds

_MIN_ROWS = 30
_MIN_TIED_SHARE = 0.15  # of the rows at a bound, or at a count of 0
_MIN_BOUND_RATIO = 4  # of the rows at a bound to those at a neighbouring value
_MAX_RATING_POINTS = 11  # a scale from 0 to 10
_MIN_SMALL_COUNT_SHARE = 0.05  # of the rows at 1, 2 or 3
_MAX_TAIL_SHARE = 0.02  # of the rows at the largest count
_MIN_QUARTILE_RATIO = 10  # of the third quartile to the first; an exponential distribution has 4.8
_MIN_TAIL_RATIO = 2  # of the 95th percentile to the third quartile
_MAX_MEAN_COUNT = 20  # larger integers are amounts, such as of money
_SCALE_MAXIMA = (100, 255)  # percentages and grey levels


def add_supports(
    schema: Schema,
    table: Table,
    declared: Mapping[str, SupportType],
    candidates: Collection[str],
    weights: Floats | None = None,
) -> Schema:
    """Give the columns of `schema` their `Support`, with a note on each that was recognised.

    Parameters
    ----------
    schema : as from `decide_roles`
    table : the table of `schema`
    declared : the columns whose type the user gave
    candidates : the columns to which the rules apply
    weights : of the rows of `table.data`
    """
    is_wide = len(schema.measurements) > MAX_MEASUREMENTS
    columns, scales, recognised = [], [], {}
    for name, column in zip(schema.names, schema.columns, strict=True):
        if name in declared:
            column = _declare_support(column, name, declared[name], table, weights)
        elif name in candidates and column.kind is Kind.ITEM:
            if ordered := _order_text_scale(column, name, table):
                column = replace(column, categories=tuple(ordered))
                scales.append(name)
        elif name in candidates and not is_wide:
            column = replace(column, support=_infer_support(*_select_observed(table, name, weights)))
        if column.support and name not in declared:
            recognised[name] = column.support
        columns.append(column)
    notes = _format_notes(recognised, scales)
    return replace(schema, columns=tuple(columns), warnings=(*schema.warnings, *notes))


def find_skewed_columns(table: Table, names: Collection[str], weights: Floats | None = None) -> list[str]:
    """Those of the measurements `names` whose distances from the minimum span orders of magnitude, as amounts do.

    Groups that lie far apart give either a wide ratio of the quartiles or a long upper tail, but seldom both.
    """

    def is_skewed(name: str) -> bool:
        values, frequencies = _select_observed(table, name, weights)
        if frequencies.sum() < _MIN_ROWS:
            return False
        lower, upper, tail = np.quantile(
            values - values.min(),
            [0.25, 0.75, 0.95],
            weights=None if weights is None else frequencies,  # weighted quantiles sort several copies
            method="inverted_cdf",
        )
        return bool(0 < _MIN_QUARTILE_RATIO * lower < upper < tail / _MIN_TAIL_RATIO)

    return list(filter(is_skewed, names))


def _select_observed(table: Table, name: str, weights: Floats | None) -> tuple[Floats, Floats]:
    """The observed values, and their weights. Each positive one is 1 if any is fractional."""
    values = table.get_numbers(name)
    is_observed = ~np.isnan(values)  # a row of weight 0 gets a label, so it must lie within the support too
    if weights is None:
        return values[is_observed], np.broadcast_to(1.0, int(is_observed.sum()))
    weights = weights[is_observed].clip(0)
    # Sampling weights have no unit, and one large weight must not pass for many tied rows.
    return values[is_observed], np.sign(weights) if (weights % 1).any() else weights


def _infer_support(values: Floats, weights: Floats) -> Support | None:
    if weights.sum() < _MIN_ROWS:
        return None
    if _are_counts(values, weights):
        return Support(SupportType.COUNTS)
    support = _find_bounds(
        values, weights, min_share=_MIN_TIED_SHARE / (1 - _MIN_TIED_SHARE), min_ratio=_MIN_BOUND_RATIO
    )
    return support if support and len(np.unique(values)) > _MAX_RATING_POINTS else None


def _are_counts(values: Floats, weights: Floats) -> bool:
    """Whether integers start at 0 or 1, thin out toward the top, and are often 0 or vary by more than their mean."""
    if values.min() not in (0, 1) or values.max() in _SCALE_MAXIMA or (values % 1).any():
        return False
    shares = weights / weights.sum()
    mean = shares @ values
    is_maximum = values == values.max()
    has_tail = shares @ is_maximum <= _MAX_TAIL_SHARE or weights @ is_maximum <= 2
    has_small_counts = shares @ ((values >= 1) & (values <= 3)) >= _MIN_SMALL_COUNT_SHARE
    is_rating = values.min() == 1 and values.max() < _MAX_RATING_POINTS
    is_concentrated = shares @ (values == 0) >= _MIN_TIED_SHARE or shares @ (values - mean) ** 2 > mean**2
    return bool(
        has_tail and has_small_counts and is_concentrated and mean <= _MAX_MEAN_COUNT and not is_rating
    )


def _find_bounds(values: Floats, weights: Floats, **thresholds: float) -> Support | None:
    lower, upper = (
        float(bound) if has_mass_at_minimum(sign * values, weights, sign * bound, **thresholds) else None
        for sign, bound in ((1, values.min()), (-1, values.max()))
    )
    return None if lower is None and upper is None else Support(SupportType.CENSORED, lower, upper)


def _order_categories(column: Column, name: str, table: Table) -> list[Category] | None:
    """Value labels are in the order of their codes already."""
    return order_answers(column.categories) or (list(column.categories) if name in table.codes else None)


def _order_text_scale(column: Column, name: str, table: Table) -> list[Category] | None:
    """The sorted categories, if they are three or more answers of a text scale. Numbers may be mere codes."""
    if table.is_numeric(name) or len(column.categories) < 3:
        return None
    return order_answers(column.categories)


def _declare_support(
    column: Column, name: str, support_type: SupportType, table: Table, weights: Floats | None
) -> Column:
    if support_type is SupportType.COUNTS:
        return replace(column, support=Support(support_type))
    if support_type is SupportType.CENSORED:
        if (support := _find_bounds(*_select_observed(table, name, weights))) is None:
            raise InputError(
                f"Column {name!r} has no floor or ceiling: neither its minimum nor its maximum is more frequent than "
                "the values beside it. Remove it from --censored."
            )
        return replace(column, support=support)
    if (ordered := _order_categories(column, name, table)) is None:
        raise InputError(
            f"The order of the answers {format_list(column.categories)} in column {name!r} is unknown. Code them as "
            'numbers, or declare an answer outside the scale, such as "Don\'t know", with --missing.'
        )
    return replace(column, categories=tuple(ordered), support=Support(support_type))


def _format_notes(supports: Mapping[str, Support], scales: Sequence[str]) -> Iterator[str]:
    for support in dict.fromkeys(supports.values()):
        names = format_list([name for name, other in supports.items() if other == support])
        if support.type is SupportType.COUNTS:
            yield f"Treated as counts: {names} (else give --measurements)."
        else:
            yield f"Treated as censored, with {support.format_bounds()}: {names} (else give --measurements)."
    if scales:
        yield f"Ordered answers, listed from low to high: {format_list(scales)} (--ordinal fits that order)."
