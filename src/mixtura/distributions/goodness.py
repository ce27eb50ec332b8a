"""How well a latent class model fits the contingency table of its items, as a whole and pair by pair."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy.special import chdtrc

from mixtura.distributions.base import take_distinct_rows
from mixtura.distributions.categorical_layout import compute_offsets, count_categories
from mixtura.distributions.details import Details, ReportContext
from mixtura.kernels.distributions.items import cross_tabulate
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Block, Rows
from mixtura.schema.schema import Column
from mixtura.tables.formats import P_VALUE, format_count
from mixtura.tables.table import DisplayColumn, ResultTable

_MIN_ROWS_PER_CELL = 5  # in a sparser table neither statistic follows the chi-square distribution
_ZERO_PROBABILITY = 1e-12
_MAX_RESIDUALS = 5


class Goodness(NamedTuple):
    """G² = 2 Σ O ln(O/E) and χ² = Σ (O - E)²/E over all response patterns, on the `n_rows` complete rows.

    p_value: of G²; NaN where the table is sparse or there are no degrees of freedom.
    """

    g_squared: float
    chi_square: float
    degrees_of_freedom: float
    p_value: float
    n_rows: float


class LatentClasses(NamedTuple):
    """The class `weights`, the category `probabilities` of each item (classes × categories), and the items."""

    weights: Floats
    probabilities: Sequence[Floats]
    columns: Sequence[Column]

    def _get_offsets(self) -> Integers:
        return compute_offsets([table.shape[1] for table in self.probabilities])

    def _hash_rows(self, block: Block) -> Integers:
        """This also checks the codes."""
        return count_categories(self._get_offsets(), self.columns, block)[1]

    def _count_observed_categories(self) -> Integers:
        return np.array([(self.weights @ table > _ZERO_PROBABILITY).sum() for table in self.probabilities])

    def compute_goodness(self, rows: Rows, score_samples: Callable[[Rows], Floats]) -> Goodness:
        """Compare the counts of the patterns in `rows` with those that their log-densities imply."""
        patterns, counts, _ = take_distinct_rows(rows, rows.gather(self._hash_rows, np.int64))
        counts = counts * ~np.isnan(patterns @ np.ones(rows.n_columns))
        n_observed = self._count_observed_categories().tolist()
        n_cells = min(math.prod(map(float, n_observed)), sys.float_info.max)
        freedom = n_cells - len(self.weights) * (1 + sum(n_observed) - len(n_observed))
        if not (n := float(counts.sum())):
            return Goodness(math.nan, math.nan, freedom, math.nan, n)
        log_densities = score_samples(ArrayRows(patterns))[counts > 0]
        counts = counts[counts > 0]
        log_ratios = np.log(counts / n) - log_densities
        with np.errstate(over="ignore"):  # Σ (O - E)²/E is Σ O²/E - n, which needs the observed patterns only
            g_squared, chi_square = np.maximum(0, [2 * counts @ log_ratios, counts @ np.expm1(log_ratios)])
        p_value = (
            chdtrc(freedom, g_squared) if freedom > 0 and n >= _MIN_ROWS_PER_CELL * n_cells else math.nan
        )
        return Goodness(float(g_squared), float(chi_square), freedom, float(p_value), n)

    def compute_bivariate_residuals(self, rows: Rows) -> Floats:
        """For each pair of items, Pearson's χ² of their two-way table against the model's, per degree of freedom.

        A pair is counted on the rows that have both (Vermunt and Magidson 2005). Values well above 4 suggest
        that the two items are dependent within a class.
        """
        rows.gather(self._hash_rows, np.int64)  # `cross_tabulate` does not check the codes
        offsets = self._get_offsets()
        joined = np.hstack(self.probabilities)
        freedom = self._count_observed_categories() - 1
        residuals = np.zeros((rows.n_columns, rows.n_columns))
        for item in range(1, rows.n_columns):
            observed = rows.sum(partial(_cross_tabulate, item, offsets))
            starts = offsets[:item] - 1
            totals = np.add.reduceat(observed.sum(0), starts).repeat(np.diff(offsets)[:item])
            expected = totals * ((self.probabilities[item].T * self.weights) @ joined[:, : offsets[item] - 1])
            terms = (observed - expected) ** 2 / expected.clip(_ZERO_PROBABILITY)
            residuals[item, :item] = np.add.reduceat(terms.sum(0), starts) / (
                freedom[item] * freedom[:item]
            ).clip(1)
        return residuals + residuals.T


def _cross_tabulate(item: int, offsets: Integers, block: Block) -> Floats:
    table = np.zeros((offsets[item + 1] - offsets[item], offsets[item]))
    cross_tabulate(block.values, block.weights, offsets, item, table)
    return table[:, 1:]


def describe_goodness(classes: LatentClasses, rows: Rows, context: ReportContext) -> Details:
    """The fit to the response patterns, and the bivariate residual of each pair of items."""
    goodness = classes.compute_goodness(rows, context.score_samples)
    residuals = classes.compute_bivariate_residuals(rows)
    tables = []
    if goodness.n_rows:
        tables.append(_tabulate_goodness(goodness))
    if len(residuals) > 1:
        tables.append(_tabulate_residuals(residuals, context.column_names))
    return Details(tables, {"goodness_of_fit": goodness._asdict(), "bivariate_residuals": residuals})


def _tabulate_goodness(goodness: Goodness) -> ResultTable:
    statistics = {
        "G²": goodness.g_squared,
        "Chi-square": goodness.chi_square,
        "Degrees of freedom": goodness.degrees_of_freedom,
        "p-value of G²": goodness.p_value,
    }
    caption = f"On the {format_count(goodness.n_rows)} complete rows."
    if np.isnan(goodness.p_value):
        caption += " There is no p-value if the patterns are too many for the rows."
    return ResultTable(
        "goodness_of_fit",
        "Fit to the patterns of answers",
        pd.DataFrame(statistics.items(), columns=["statistic", "value"]),
        {"statistic": DisplayColumn("Statistic"), "value": DisplayColumn("Value")},
        caption,
        row_specs=[",.2f", ",.2f" if goodness.chi_square < 1e9 else ".3g", ",.9g", P_VALUE],
    )


def _tabulate_residuals(residuals: Floats, items: Sequence[str]) -> ResultTable:
    first, second = np.triu_indices(len(items), 1)
    largest = np.argsort(-residuals[first, second], kind="stable")[:_MAX_RESIDUALS]
    pairs = [
        (items[i], items[j], residuals[i, j]) for i, j in zip(first[largest], second[largest], strict=True)
    ]
    return ResultTable(
        "bivariate_residuals",
        "The largest bivariate residuals",
        pd.DataFrame(pairs, columns=["item", "other_item", "residual"]),
        {
            "item": DisplayColumn("Items", paired_with="other_item", template="{} and {}"),
            "residual": DisplayColumn("Residual", ",.2f"),
        },
        "A pair well above 4 is related in a way that the clusters do not explain.",
    )
