"""Categorical items that are independent within a component: the latent class model (Goodman 1974)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np

from mixtura.distributions.base import (
    ColumnData,
    Coordinates,
    Distribution,
    DistributionModels,
    FittedDistribution,
    NamedOption,
    Parameter,
    Parameterization,
    PriorSampler,
)
from mixtura.distributions.categorical_layout import (
    compute_offsets,
    count_categories,
    make_categorical_part,
    make_dirichlet_sampler,
    read_probabilities,
)
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.goodness import LatentClasses, describe_goodness
from mixtura.distributions.identification import is_identified
from mixtura.engine.layout import FieldView, Part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.categories import MAX_CATEGORIES, format_category
from mixtura.schema.schema import Column, Kind

MAX_ITEMS = 2000
MAX_TOTAL_CATEGORIES = 20_000
UNIQUE_VALUES = "differs in every row, as measurements and identifiers do"

_OPTION = NamedOption("latent-class")
_MAX_EMBEDDED_CATEGORIES = 12  # starts distinguish only an item's most frequent categories
_MAX_EMBEDDING_WIDTH = 200
_PRINCIPAL_AXES, _MIN_CELLS_TO_REDUCE = 16, 50_000


@dataclass(frozen=True, eq=False)
class FittedCategorical(FittedDistribution):
    """In component k, item j has the code c with probability `probabilities[j][k, c]`."""

    probabilities: tuple[Floats, ...]

    option = _OPTION
    title = "latent class model"
    references: ClassVar[tuple[str, ...]] = ("latent",)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.probabilities[0]), len(self.probabilities)

    @cached_property
    def n_categories(self) -> tuple[int, ...]:
        return tuple(table.shape[1] for table in self.probabilities)

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        n_items = len(self.n_categories)
        part = make_categorical_part(
            self.n_categories, np.hstack(self.probabilities), sum(self.n_categories) - n_items
        )
        return part, ColumnSelection.from_width(n_items)

    def make_refit_models(self, weights: Floats, data: ColumnData) -> CategoricalModels:
        shares = weights @ np.hstack(self.probabilities)
        return CategoricalModels(data.columns, self.n_categories, shares, 0 * shares)

    def check_block(self, block: Block, columns: Sequence[Column]) -> None:
        count_categories(compute_offsets(self.n_categories), columns, block)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        codes = np.empty((len(labels), len(self.probabilities)))
        for j, table in enumerate(self.probabilities):
            # The cumulative probabilities of component k are shifted by k, so one search serves all components.
            bounds = table.cumsum(1)
            bounds = (bounds / bounds[:, -1:] + np.arange(len(table))[:, None]).ravel()
            indices = np.searchsorted(bounds, labels + rng.random(len(labels)), side="right")
            codes[:, j] = np.minimum(indices - labels * table.shape[1], table.shape[1] - 1)
        return codes

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        codes = block.values.copy()
        for column, table in zip(codes.T, self.probabilities, strict=True):
            column[np.isnan(column)] = (probabilities[np.isnan(column)] @ table).argmax(1)
        return codes

    def get_category_probabilities(self) -> Sequence[Floats]:
        return self.probabilities

    def get_support_sizes(self) -> Sequence[int]:
        return self.n_categories

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        for j, (column, table) in enumerate(zip(columns, self.probabilities, strict=True)):
            for code, category in enumerate(column.categories):
                yield Parameter(j, f"probability of {format_category(category)}", table[:, code])

    def parameterize(self) -> Parameterization:
        """The log odds of each category against the component's most probable one."""
        probabilities = np.hstack(self.probabilities)
        starts = compute_offsets(self.n_categories)[:-1] - 1
        is_free = np.hstack([np.arange(t.shape[1]) != t.argmax(1)[:, None] for t in self.probabilities])
        items = np.arange(len(starts)).repeat(np.array(self.n_categories) - 1)

        def build(_: Floats, log_odds: Floats) -> FittedCategorical:
            moved = probabilities.copy()
            moved[is_free] *= np.exp(log_odds).ravel()
            moved /= np.add.reduceat(moved, starts, axis=1).repeat(self.n_categories, axis=1)
            return replace(self, probabilities=tuple(np.split(moved, starts[1:], axis=1)))

        def differentiate(block: Block, responsibilities: Floats | None, out: Floats) -> Floats:
            """For an observed item, the gradient is 1[x = c] - p_c and the Hessian is p pᵀ - diag(p)."""
            answers = np.ascontiguousarray(block.values.T)[items]
            is_observed = ~np.isnan(answers)
            codes = np.nonzero(is_free)[1].reshape(len(is_free), -1) - starts[items]
            free = probabilities[is_free].reshape(codes.shape)
            np.equal(answers, codes[:, :, None], out=out, casting="unsafe")
            out -= free[:, :, None]
            out *= is_observed
            counts = np.zeros(free.shape) if responsibilities is None else responsibilities @ is_observed.T
            factors = free[:, None] * (items[:, None] == items) - np.eye(len(items))
            return (counts * free)[:, :, None] * factors

        return Parameterization([Coordinates(len(items), groups=items)], build, differentiate=differentiate)

    def describe_fit(self, context: ReportContext) -> Details:
        if context.rows is None:
            return Details()
        return describe_goodness(
            LatentClasses(context.weights, self.probabilities, context.columns), context.rows, context
        )

    def to_dict(self) -> dict[str, Any]:
        return {"probabilities": self.probabilities}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        tables = tuple(entry["probabilities"])
        if not all((table >= 0).all() and np.allclose(table.sum(1), 1) for table in tables):
            raise InputError("In each component, an item's probabilities must be at least 0 and sum to 1.")
        return cls(tables)


class CategoricalModels(DistributionModels[NamedOption]):
    """Items with `n_categories` each.

    counts: the weight of each category, item after item.
    rarities: how unusual the rows with each category are, which orders equally frequent ones in any coding.
    """

    options = (_OPTION,)
    embedding_weight = 0.5  # at their full distance, items would decide every start and hide other groups

    def __init__(
        self,
        columns: Sequence[Column],
        n_categories: tuple[int, ...],
        counts: Floats,
        rarities: Floats,
        row_keys: Integers | None = None,
    ) -> None:
        self.columns = columns
        self.n_categories = n_categories
        self.counts = counts
        self.rarities = rarities
        self.row_keys = row_keys
        self.column_selection = ColumnSelection.from_width(len(columns))
        self._starts = compute_offsets(n_categories)[:-1] - 1
        self._totals = np.add.reduceat(counts, self._starts)
        self._shares = counts / self._totals.repeat(n_categories)
        # A category that no row has takes no parameter.
        self._n_observed = np.add.reduceat((counts > 0).astype(np.int64), self._starts)

    def make_part(self, option: NamedOption, n_components: int) -> Part:
        shares = np.broadcast_to(self._shares, (n_components, len(self.counts)))
        return make_categorical_part(
            self.n_categories, shares, int(self._n_observed.sum()) - len(self.columns)
        )

    def read_fit(
        self, option: NamedOption, view: FieldView, order: Integers, weights: Floats
    ) -> FittedCategorical:
        return FittedCategorical(read_probabilities(view, order))

    def is_identified(self, n_components: int) -> bool:
        return is_identified(tuple(self._n_observed.tolist()), n_components)

    def make_prior_sampler(self, statistics: FieldView, n_components: int) -> PriorSampler:
        return make_dirichlet_sampler(statistics, self.n_categories, n_components)

    def get_notes(self, fitted: FittedCategorical) -> list[str]:
        notes = [
            f"Column {column.label} {UNIQUE_VALUES}, so it is left out of the fit."
            for column in self.columns
            if not column.categories
        ]
        max_categories = max(_MAX_EMBEDDED_CATEGORIES, self._totals.max() / 10)
        return notes + [
            f"Column {column.label} has {count} different answers, too many to estimate from these rows. "
            "It may be a measurement or an identifier."
            for column, count in zip(self.columns, self._n_observed, strict=True)
            if count > max_categories
        ]

    @cached_property
    def _contrasts(self) -> tuple[Integers, Floats]:
        """For each column of the embedding, its item, and its value for NaN and for each category.

        An item's categories are the vertices of a regular simplex, by Helmert contrasts, centered on NaN.
        """
        n_items = len(self.columns)
        n_embedded = max(2, min(_MAX_EMBEDDED_CATEGORIES, _MAX_EMBEDDING_WIDTH // n_items + 1))
        widths = np.minimum(self._n_observed, n_embedded) - 1
        items = np.arange(n_items).repeat(widths)
        steps = (np.arange(len(items)) - (widths.cumsum() - widths)[items] + 1)[:, None]
        codes = np.arange(max(self.n_categories))
        exists = codes < np.array(self.n_categories)[items, None]
        categories = np.where(exists, self._starts[items, None] + codes, 0)
        category_items = np.arange(n_items).repeat(self.n_categories)
        order = np.lexsort((self.rarities.astype(np.float32), -self.counts, category_items))
        ranks = (order.argsort() - self._starts[category_items])[categories]
        contrasts = ((ranks < steps) - steps * (ranks == steps)) * np.sqrt(4 / (steps * (steps + 1)))
        contrasts -= (contrasts * self._shares[categories] * exists).sum(1, keepdims=True)
        return items, np.hstack([np.zeros_like(steps), contrasts])

    def embed_rows(self, values: Floats) -> Floats:
        """Any two categories lie as far apart as standard scores of 0 and 2.8."""
        items, contrasts = self._contrasts
        indices = np.fmax(values.T + 1, 0).astype(np.int32, order="C")
        points = np.zeros((max(1, len(items)), len(values)))
        for item, contrast, out in zip(items.tolist(), contrasts, points, strict=False):
            contrast.take(indices[item], out=out, mode="clip")
        if len(points) <= _PRINCIPAL_AXES or points.size <= _MIN_CELLS_TO_REDUCE:
            return points.T
        # Classes differ along the leading principal axes. The others would only slow the search.
        return (np.linalg.eigh(points @ points.T)[1][:, -_PRINCIPAL_AXES:].T @ points).T


@dataclass(frozen=True)
class Categorical(Distribution):
    """Items whose categories have no order, and that are independent within each component.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
        They may hold numbers, text, booleans or categories.
    """

    kind = Kind.ITEM
    fitted_class = FittedCategorical

    def prepare(self, data: ColumnData) -> CategoricalModels:
        n_categories = tuple(len(column.categories) or 1 for column in data.columns)
        _check_sizes(n_categories, data.labels)
        offsets = compute_offsets(n_categories)
        count = partial(count_categories, offsets, data.columns)
        counts = np.zeros(offsets[-1])
        keys = []
        for block_counts, block_keys in data.rows.map(count):
            counts += block_counts
            keys.append(block_keys)
        for j in np.flatnonzero(np.add.reduceat(counts, offsets[:-1]) == 0).tolist():
            raise InputError(f"Column {data.labels[j]} has no answers. Drop it.")
        surprisals = np.log(counts.sum()) - np.log(counts.clip(1e-300))
        row_rarities = surprisals[np.fmax(data.sample.values + offsets[:-1], 0).astype(np.int64)].sum(1)
        rarities = count(data.sample._replace(weights=data.sample.weights * row_rarities))[0]
        return CategoricalModels(data.columns, n_categories, counts[1:], rarities[1:], np.concatenate(keys))


def _check_sizes(n_categories: Sequence[int], labels: Sequence[str]) -> None:
    for label, count in zip(labels, n_categories, strict=True):
        if count > MAX_CATEGORIES:
            raise InputError(
                f"Column {label} has {count:,} different answers; an item may have {MAX_CATEGORIES:,}. "
                "Drop it, or treat it as a measurement."
            )
    if len(n_categories) > MAX_ITEMS or sum(n_categories) > MAX_TOTAL_CATEGORIES:
        raise InputError(
            f"X has {len(n_categories):,} items with {sum(n_categories):,} answers in all, above the limit of "
            f"{MAX_ITEMS:,} items or {MAX_TOTAL_CATEGORIES:,} answers."
        )
