"""Mixtures of probabilistic PCA: Σₖ = ΛₖΛₖᵀ + σₖ²I (Tipping and Bishop 1999; Bouveyron, Girard and Schmid 2007).

These are factor analyzers with one uniqueness for all columns, so they run on the factor kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mixtura.distributions.base import ColumnData, Distribution, Selector
from mixtura.distributions.column_statistics import compute_column_statistics
from mixtura.distributions.continuation import ContinuationSelector
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.factor import FactorModels, FittedFactor
from mixtura.distributions.factor_layout import FactorStructure
from mixtura.distributions.factor_options import parse_sharing, prepare_dimensions
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.search.selection import SelectedModel
from mixtura.tables.table import ResultTable

_MIN_WIDE_COLUMNS = 30  # with fewer, the default search from many starts is affordable


class FittedSubspace(FittedFactor):
    """Each component's `loadings` are orthogonal, longest first, and its `uniquenesses` are all equal."""

    title = "subspace mixture"
    references = ("ppca", "hddc")
    factor_noun = "direction"
    uniqueness_noun = "noise variance"

    def make_refit_models(self, weights: Floats, data: ColumnData) -> SubspaceModels:
        statistics = super().make_refit_models(weights, data).statistics
        return SubspaceModels([self.option], statistics, self.initial_loadings, self.has_missing, data.labels)

    def describe_fit(self, context: ReportContext) -> Details:
        """The share of each component's variance that lies along each of its directions, and outside them."""
        p, dimension = self.loadings.shape[1:]
        noise = self.uniquenesses[:, 0]
        variances = (self.loadings**2).sum(1) + noise[:, None]
        parts = np.column_stack([variances, (p - dimension) * noise])
        table = ResultTable.from_matrix(
            "subspaces",
            "Variance along each cluster's directions",
            parts.T / parts.sum(1),
            [*(f"Direction {j + 1}" for j in range(dimension)), "All other directions"],
            context.names,
            spec=".1%",
            caption="Shares of the cluster's total variance. Each cluster has its own directions.",
        )
        return Details(
            [table], {"dimension": dimension, "direction_variances": variances, "noise_variances": noise}
        )

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        fitted = super().from_dict(entry)
        return replace(fitted, option=fitted.option._replace(is_isotropic=True))


class SubspaceModels(FactorModels):
    """Isotropic factor structures. All columns have one scale in `statistics`."""

    fitted_class = FittedSubspace
    min_dimension = 0  # no direction is shared, so BIC would join two spherical clusters to save one

    def search(self, selector: Selector, defer_options: bool = False) -> SelectedModel:
        settings = selector.settings
        is_default_search = isinstance(settings.init, str) and settings.init == "search"
        if not is_default_search or len(self.statistics.scales) < _MIN_WIDE_COLUMNS:
            return super().search(selector, defer_options)
        selector = ContinuationSelector(selector)
        # A given dimension is also approached by doubling. For "auto", the first option has the dimension 0.
        first = self.options[0]
        for exponent in range(max(first.n_factors - 1, 0).bit_length()):
            try:
                selector.select([first._replace(n_factors=2**exponent)], brief=True)
            except InputError:  # the requested dimensions report their own failure
                break
        # At a low dimension, varying noise variances would sort the rows by their residuals, and not by subspace.
        return super().search(selector, defer_options=True)

    def get_notes(self, fitted: FittedFactor) -> list[str]:
        return list(self.statistics.notes)


@dataclass(frozen=True)
class Subspace(Distribution):
    """Many measurements in one unit, which vary mostly along a few directions of each component.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    dimension : int, sequence of int or "auto"
        The number of directions. "auto" doubles it while the criterion improves, then bisects, up to
        half the number of columns.
    noise_variance : "shared", "varying" or "auto"
        Whether all components have the same variance outside their directions; "auto" tries both.
    """

    dimension: int | Sequence[int] | str = "auto"
    noise_variance: str = "auto"

    fitted_class = FittedSubspace

    def prepare(self, data: ColumnData) -> SubspaceModels:
        sharing = parse_sharing(self.noise_variance, "noise_variance")
        statistics = compute_column_statistics(data.rows, data.sample, data.labels)
        p = len(statistics.scales)
        statistics = replace(statistics, scales=np.full(p, np.sqrt(np.mean(statistics.scales**2))))
        dimensions, initial, n_distinct_rows = prepare_dimensions(
            self.dimension, "dimension", p // 2, data, statistics
        )
        options = [FactorStructure(q, not q, shared, True) for q in dimensions for shared in sharing]
        return SubspaceModels(
            options, statistics, initial, statistics.has_missing, data.labels, n_distinct_rows
        )
