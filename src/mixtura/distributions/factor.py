"""Factor analyzers: normal distributions with the covariance ΛΛᵀ + Ψ (McLachlan, Peel and Bean 2003)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
lazy from scipy.linalg import lu

from mixtura.distributions.base import (
    AT_BOUNDARY,
    ColumnData,
    Coordinates,
    Distribution,
    DistributionModels,
    Parameter,
    Parameterization,
    Selector,
)
from mixtura.distributions.column_basis import ColumnBasis, FittedNormal
from mixtura.distributions.column_statistics import ColumnStatistics, compute_column_statistics
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.dimension_search import search_dimension
from mixtura.distributions.factor_layout import FactorStructure, make_factor_part, read_factors
from mixtura.distributions.factor_options import parse_sharing, prepare_dimensions
from mixtura.engine.layout import FieldView, Part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions.factor_steps import HEYWOOD
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column
from mixtura.search.grid import Status
from mixtura.search.selection import SelectedModel
from mixtura.tables.formats import BoundedSpec
from mixtura.tables.table import ResultTable


@dataclass(frozen=True, eq=False)
class FittedFactor(FittedNormal):
    """`means` (K×p), `loadings` (K×p×q) and `uniquenesses` (K×p) of the columns of `basis`.

    scales, floors, initial_loadings, has_missing: what `FactorModels` needs to fit it again.
    """

    option: FactorStructure
    means: Floats
    loadings: Floats
    uniquenesses: Floats
    basis: ColumnBasis
    scales: Floats
    floors: Floats
    initial_loadings: Floats
    has_missing: bool

    title = "factor mixture"
    references: ClassVar[tuple[str, ...]] = ("factor",)
    factor_noun = "factor"
    uniqueness_noun = "uniqueness"

    @property
    def description(self) -> str:
        return self.option.description

    @cached_property
    def covariances(self) -> Floats:  # type: ignore[override]
        return self.loadings @ self.loadings.mT + self.uniquenesses[:, None] * np.eye(self.means.shape[1])

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        selection = self._select_columns(weights)
        structure = FactorStructure(self.option.n_factors, False, False)
        parameters = (self.means - selection.origin, self.loadings, self.uniquenesses)
        return make_factor_part(structure, *parameters, self.scales, 0 * self.floors, has_missing), selection

    def make_refit_models(self, weights: Floats, data: ColumnData) -> FactorModels:
        statistics = ColumnStatistics(self._select_columns(weights), self.basis, self.scales, self.floors)
        return FactorModels([self.option], statistics, self.initial_loadings, self.has_missing, data.labels)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        rows = rng.standard_normal((len(labels), self.means.shape[1]))
        for k, loadings in enumerate(self.loadings):
            members = np.flatnonzero(labels == k)
            common = rng.standard_normal((len(members), self.option.n_factors)) @ loadings.T
            rows[members] = self.means[k] + common + rows[members] * np.sqrt(self.uniquenesses[k])
        return self.basis.expand_rows(rows)

    def compute_scores(self, values: Floats, k: int) -> Floats:
        """The expected factors (I + ΛᵀΨ⁻¹Λ)⁻¹ΛᵀΨ⁻¹(x - μ) in component k, given each row's observed values."""
        deviations = values[:, self.basis.columns] - self.means[k]
        loadings = self.loadings[k]
        weighted = loadings / self.uniquenesses[k, :, None]
        observed = ~np.isnan(deviations)
        identity = np.eye(self.option.n_factors)
        if observed.all():
            return np.linalg.solve(identity + weighted.T @ loadings, (deviations @ weighted).T).T
        information = identity + np.tensordot(observed, weighted[:, :, None] * loadings[:, None], 1)
        return np.linalg.solve(information, (np.nan_to_num(deviations) @ weighted)[..., None])[..., 0]

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        values = block.values.copy()
        rows = np.flatnonzero(np.isnan(values).any(1))
        estimates = np.zeros((len(rows), self.means.shape[1]))
        for k, loadings in enumerate(self.loadings):
            conditional_means = self.means[k] + self.compute_scores(values[rows], k) @ loadings.T
            estimates += probabilities[rows, k, None] * conditional_means
        values[rows] = np.where(np.isnan(values[rows]), self.basis.expand_rows(estimates), values[rows])
        return values

    def expand_loadings(self) -> tuple[Floats, Floats]:
        """The loadings and uniquenesses of all columns, dependent ones included."""
        return self.basis.expansion @ self.loadings, self.uniquenesses @ self.basis.expansion.T**2

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        for j, index in enumerate(self.basis.columns.tolist()):
            yield Parameter(index, "mean", self.means[:, j])
            for factor in range(self.option.n_factors):
                yield Parameter(
                    index, f"loading on {self.factor_noun} {factor + 1}", self.loadings[:, j, factor]
                )
            yield Parameter(index, self.uniqueness_noun, self.uniquenesses[:, j])

    @property
    def is_heywood(self) -> np.ndarray:
        """K×p: whether a uniqueness is at its lower bound, a share of the column's variance given the others."""
        scaled = self.loadings / np.sqrt(self.uniquenesses)[:, :, None]
        information = np.eye(self.option.n_factors) + scaled.mT @ scaled
        return 1 - (scaled * np.linalg.solve(information, scaled.mT).mT).sum(2) < 2 * HEYWOOD

    def parameterize(self) -> Parameterization:
        """A rotation changes no density, so factor j keeps its loadings in the first j pivot rows of Λ."""
        option, (n_components, p, q) = self.option, self.loadings.shape
        deviations = np.sqrt((self.loadings**2).sum(2) + self.uniquenesses)
        units = deviations.mean(0)[:, None]
        pivots = lu(self.loadings / units, p_indices=True)[0] if q else np.zeros((n_components, p))
        is_free = pivots[:, :, None] >= np.arange(q)
        shared_axes = np.flatnonzero([option.shared_uniquenesses, option.is_isotropic])
        is_bounded = self.is_heywood.any(tuple(shared_axes), keepdims=True)
        coordinates = [
            Coordinates(p),
            Coordinates(p * q, option.shared_loadings, is_free=is_free.reshape(n_components, -1)),
            Coordinates(is_bounded.shape[1], option.shared_uniquenesses, is_free=~is_bounded),
        ]

        def build(
            weights: Floats, shifts: Floats, loading_shifts: Floats, log_ratios: Floats
        ) -> FittedFactor:
            uniquenesses = self.uniquenesses * np.exp(log_ratios)
            loadings = self.loadings + units * loading_shifts.reshape(self.loadings.shape)
            loadings = _rotate_loadings(option, loadings, uniquenesses, weights)
            means = self.means + shifts * deviations
            return replace(self, means=means, loadings=loadings, uniquenesses=uniquenesses).align_to(self)

        return Parameterization(coordinates, build, AT_BOUNDARY if is_bounded.any() else "")

    def align_to(self, reference: FittedFactor) -> Self:
        products = (self.loadings * reference.loadings / reference.uniquenesses[:, :, None]).sum(
            1, keepdims=True
        )
        return replace(self, loadings=np.where(products < 0, -self.loadings, self.loadings))

    def describe_fit(self, context: ReportContext) -> Details:
        """The standardized loadings: one table, or one for each component if they differ."""
        loadings, uniquenesses = self.expand_loadings()
        deviations = np.sqrt(self.compute_moments().covariances.diagonal(axis1=1, axis2=2))
        standardized = loadings / np.where(deviations > 0, deviations, np.nan)[:, :, None]
        titles = {f"loadings_{name}": f"Loadings in cluster {name}" for name in context.names}
        if np.allclose(standardized, standardized[0], equal_nan=True):
            titles = {"loadings": "Loadings"}
        tables = [
            ResultTable.from_matrix(
                name,
                title,
                np.column_stack([matrix, 1 - (matrix**2).sum(1)]),
                context.column_names,
                [*(f"Factor {j + 1}" for j in range(self.option.n_factors)), "Uniqueness"],
                spec=BoundedSpec(".2f"),
                index_heading="Measurement",
                caption="Standardized within the cluster, and not rotated.",
            )
            for (name, title), matrix in zip(titles.items(), standardized, strict=False)
        ]
        return Details(
            tables, {"n_factors": self.option.n_factors, "loadings": loadings, "uniquenesses": uniquenesses}
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "shared_loadings": self.option.shared_loadings,
            "shared_uniquenesses": self.option.shared_uniquenesses,
            "means": self.means,
            "loadings": self.loadings,
            "uniquenesses": self.uniquenesses,
            "basis": self.basis.to_dict(),
            "scales": self.scales,
            "variance_floors": self.floors,
            "initial_loadings": self.initial_loadings,
            "has_missing": self.has_missing,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        means, loadings, uniquenesses = entry["means"], entry["loadings"], entry["uniquenesses"]
        basis = ColumnBasis.from_dict(entry["basis"])
        shape = (len(means), len(basis.columns))
        if not (
            means.shape == uniquenesses.shape == loadings.shape[:-1] == shape and (uniquenesses > 0).all()
        ):
            raise InputError("A factor model needs arrays of matching shapes, and positive uniquenesses.")
        structure = FactorStructure(loadings.shape[2], entry["shared_loadings"], entry["shared_uniquenesses"])
        refit = (entry["scales"], entry["variance_floors"], entry["initial_loadings"], entry["has_missing"])
        return cls(structure, means, loadings, uniquenesses, basis, *refit)


@dataclass
class FactorModels(DistributionModels[FactorStructure]):
    """Factor structures for columns with these `statistics` and `labels`.

    initial_loadings: those of the first principal components, p×q, from which every fit starts.
    n_distinct_rows: given if the number of factors is to be searched, up to the width of `initial_loadings`.
    """

    options: Sequence[FactorStructure]
    statistics: ColumnStatistics
    initial_loadings: Floats
    has_missing: bool
    labels: Sequence[str]
    n_distinct_rows: int | None = None
    column_selection: ColumnSelection = field(init=False)

    fitted_class: ClassVar[type[FittedFactor]] = FittedFactor
    min_dimension = 1  # of an automatic search

    def __post_init__(self) -> None:
        self.column_selection = self.statistics.column_selection

    def get_skip_reason(self, option: FactorStructure, n_components: int, n_rows: float) -> str | None:
        p = len(self.statistics.scales)
        min_rows = max(n_components * option.min_count, option.count_parameters(n_components, p) / p + 1)
        return Status.TOO_FEW_ROWS if n_rows < min_rows else None

    def make_part(self, option: FactorStructure, n_components: int) -> Part:
        scales, floors = self.statistics.scales, self.statistics.floors
        initial = (
            np.zeros((n_components, len(scales))),
            self.initial_loadings[:, : option.n_factors],
            scales**2 / 2,
        )
        return make_factor_part(option, *initial, scales, floors, self.has_missing)

    def embed_rows(self, values: Floats) -> Floats:
        points = values / self.statistics.scales
        return np.nan_to_num(points, copy=False) if self.has_missing else points

    def make_equivalent_rows(self) -> Block | None:
        return self.statistics.make_equivalent_rows()

    def search(self, selector: Selector, defer_options: bool = False) -> SelectedModel:
        is_one_component = selector.settings.counts == (1,)
        if is_one_component:
            selector = selector.without_search()

        def list_options(n_factors: int) -> list[FactorStructure]:
            options = [option for option in self.options if option.n_factors == n_factors]
            # With one component, every way of sharing is the same model.
            return options[:1] if is_one_component else options

        if self.n_distinct_rows is None:
            counts = dict.fromkeys(option.n_factors for option in self.options)
            options = [option for count in counts for option in list_options(count)]
            return selector.select(options, has_named_models=len(options) == len(counts))
        max_dimension = self.initial_loadings.shape[1]
        return search_dimension(
            selector, list_options, max_dimension, self.n_distinct_rows, defer_options, self.min_dimension
        )

    def read_fit(
        self, option: FactorStructure, view: FieldView, order: Integers, weights: Floats
    ) -> FittedFactor:
        means, loadings, uniquenesses = (array[order] for array in read_factors(view))
        return self.fitted_class(
            option,
            means + self.column_selection.origin,
            _rotate_loadings(option, loadings, uniquenesses, weights),
            uniquenesses,
            self.statistics.basis,
            self.statistics.scales,
            self.statistics.floors,
            self.initial_loadings[:, : option.n_factors].copy(),
            self.has_missing,
        )

    def get_notes(self, fitted: FittedFactor) -> list[str]:
        notes = list(self.statistics.notes)
        p, q = fitted.loadings.shape[1:]
        if q > (max_factors := count_identified_factors(p)):
            notes.append(
                f"{p} columns identify at most {max_factors} of the {q} factors, so other loadings fit as well."
            )
        if bounded := [self.labels[j] for j in fitted.basis.columns[fitted.is_heywood.any(0)].tolist()]:
            notes.append(
                f"A uniqueness is at its lower bound (a Heywood case) in column {', '.join(bounded)}: a factor "
                "there is the column itself. The clusters are not affected, but interpret the loadings with care."
            )
        return notes


@dataclass(frozen=True)
class Factor(Distribution):
    """Measurements whose correlations within each component come from a few factors.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    n_factors : int, sequence of int or "auto"
        "auto" doubles the number while the criterion improves, then bisects.
    loadings, uniquenesses : "shared", "varying" or "auto"
        Whether all components have the same, or each its own; "auto" tries both.
    """

    n_factors: int | Sequence[int] | str = "auto"
    loadings: str = "auto"
    uniquenesses: str = "auto"

    fitted_class = FittedFactor

    def prepare(self, data: ColumnData) -> FactorModels:
        loadings = parse_sharing(self.loadings, "loadings")
        uniquenesses = parse_sharing(self.uniquenesses, "uniquenesses")
        statistics = compute_column_statistics(data.rows, data.sample, data.labels)
        p = len(statistics.scales)
        counts, initial, n_distinct_rows = prepare_dimensions(
            self.n_factors, "n_factors", count_identified_factors(p), data, statistics
        )
        structures = (
            FactorStructure(q, shared_loadings or not q, shared_uniquenesses)
            for q in counts
            for shared_loadings in loadings
            for shared_uniquenesses in uniquenesses
        )
        options = list(dict.fromkeys(structures))
        return FactorModels(
            options, statistics, initial, statistics.has_missing, data.labels, n_distinct_rows
        )


def count_identified_factors(p: int) -> int:
    """The most factors that p columns identify, which have (p - q)² ≥ p + q (Ledermann 1937)."""
    return int((2 * p + 1 - np.sqrt(8 * p + 1)) / 2)


def _rotate_loadings(
    structure: FactorStructure, loadings: Floats, uniquenesses: Floats, weights: Floats
) -> Floats:
    """The rotation in which ΛᵀΨ⁻¹Λ is diagonal and decreasing, and each factor's loadings are mostly positive."""
    if structure.shared_loadings:
        uniquenesses = (weights @ uniquenesses)[None]
    scaled = loadings / np.sqrt(uniquenesses)[:, :, None]
    rotations = np.linalg.eigh(scaled.mT @ scaled)[1][:, :, ::-1]
    return loadings @ rotations * np.where((scaled @ rotations).sum(1, keepdims=True) < 0, -1, 1)
