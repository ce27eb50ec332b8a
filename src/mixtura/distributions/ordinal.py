"""Ordered items that are independent within a component, under the cumulative logit model (McCullagh 1980)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
lazy from scipy.special import expit

from mixtura.distributions.base import (
    ColumnData,
    Coordinates,
    Distribution,
    NamedOption,
    Parameter,
    Parameterization,
)
from mixtura.distributions.categorical import Categorical, CategoricalModels, FittedCategorical
from mixtura.distributions.categorical_layout import compute_offsets
from mixtura.distributions.details import Details, ReportContext
from mixtura.engine.layout import Field, FieldView, Part
from mixtura.errors import InputError
from mixtura.kernels.distributions import items, ordinal
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.categories import format_category
from mixtura.schema.schema import Column, Kind
from mixtura.tables.table import ResultTable

MAX_CATEGORIES = 101  # a scale from 0 to 100; the M-step is cubic in this number

_OPTION = NamedOption("ordinal")


@dataclass(frozen=True, eq=False)
class FittedOrdinal(FittedCategorical):
    """In component k, item j has a code up to c with the probability logistic(thresholds[j][c] - shifts[k, j])."""

    thresholds: tuple[Floats, ...]
    shifts: Floats

    option = _OPTION
    title = "latent class model of ordered items"
    references = ("latent", "ordinal")

    @classmethod
    def from_thresholds(cls, thresholds: Sequence[Floats], shifts: Floats) -> Self:
        probabilities = tuple(
            np.diff(expit(cuts - shifts[:, [j]]), prepend=0, append=1).clip(0)
            for j, cuts in enumerate(thresholds)
        )
        return cls(probabilities, tuple(thresholds), shifts)

    def make_refit_models(self, weights: Floats, data: ColumnData) -> OrdinalModels:
        return OrdinalModels.from_categorical(super().make_refit_models(weights, data))

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        for j, (column, cuts) in enumerate(zip(columns, self.thresholds, strict=True)):
            yield Parameter(j, "shift", self.shifts[:, j])
            for category, cut in zip(column.categories, cuts, strict=False):
                yield Parameter(
                    j, f"threshold above {format_category(category)}", np.full(len(self.shifts), cut)
                )

    def parameterize(self) -> Parameterization:
        """The first component's shifts are fixed, and the result is centered as a fit is."""
        n_components, n_items = self.shape
        counts = np.array(self.n_categories) - 1
        items = np.arange(n_items)
        is_free = (np.arange(n_components) > 0)[:, None] & (counts > 0)
        coordinates = [
            Coordinates(counts.sum(), True, items.repeat(counts)),
            Coordinates(n_items, False, items, is_free),
        ]

        def build(weights: Floats, cut_offsets: Floats, shift_offsets: Floats) -> FittedOrdinal:
            shifts = self.shifts + shift_offsets
            centers = weights @ shifts
            cuts = np.concatenate(self.thresholds) + cut_offsets[0] - centers.repeat(counts)
            return self.from_thresholds(np.split(cuts, counts.cumsum()[:-1]), shifts - centers)

        return Parameterization(coordinates, build)

    def describe_fit(self, context: ReportContext) -> Details:
        table = ResultTable.from_matrix(
            "ordinal_shifts",
            "Shifts of the ordered items",
            self.shifts.T,
            context.column_names,
            context.names,
            spec=".2f",
            index_heading="Item",
            caption="Log odds of a higher answer, relative to the mean of the clusters.",
        )
        sentence = "Ordered items follow a cumulative logit model, with a shift for each component and item."
        return Details([table], sentences=[sentence])

    def to_dict(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds, "shifts": self.shifts}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        thresholds, shifts = [np.asarray(cuts, float) for cuts in entry["thresholds"]], entry["shifts"]
        if shifts.shape[1:] != (len(thresholds),) or not all(
            cuts.ndim == 1 and (np.diff(cuts) >= -1e-12).all() for cuts in thresholds
        ):
            raise InputError("Each ordered item needs ascending thresholds, and a shift in each component.")
        return cls.from_thresholds(thresholds, shifts)


class OrdinalModels(CategoricalModels):
    """Items whose codes are in the order of their categories."""

    options = (_OPTION,)
    embedding_weight = 1.0

    @classmethod
    def from_categorical(cls, models: CategoricalModels) -> Self:
        return cls(models.columns, models.n_categories, models.counts, models.rarities, models.row_keys)

    def _list_shares(self) -> list[Floats]:
        return np.split(self._shares, self._starts[1:])

    def _count_parameters(self, n_components: int) -> int:
        n_thresholds = self._n_observed - 1
        return int(n_thresholds.sum() + (n_components - 1) * np.count_nonzero(n_thresholds))

    def make_part(self, option: NamedOption, n_components: int) -> Part:
        part = super().make_part(option, n_components)
        cumulative = np.concatenate([[0.5], *(shares.cumsum() for shares in self._list_shares())])
        cumulative = cumulative.clip(items.FLOOR, 1 - items.FLOOR)
        fields = [
            *part.fields,
            Field(cumulative.shape, np.log(cumulative / (1 - cumulative)), 0.2),
            Field((len(self.columns), n_components), None, 0.2),
        ]
        fields[items.ROOTS] = Field((0,))  # the probabilities are no free parameters
        return replace(
            part,
            kernels=part.kernels._replace(maximize=ordinal.maximize, prepare=ordinal.prepare),
            fields=fields,
            n_parameters=self._count_parameters(n_components),
            m_step_flop_count=1500 * len(self.counts),
        )

    def read_fit(
        self, option: NamedOption, view: FieldView, order: Integers, weights: Floats
    ) -> FittedOrdinal:
        shifts = view[ordinal.SHIFTS].T[order]
        centers = weights @ shifts
        spans = pairwise(compute_offsets(self.n_categories))
        thresholds = [
            view[ordinal.THRESHOLDS][first : end - 1] - center
            for (first, end), center in zip(spans, centers, strict=True)
        ]
        return FittedOrdinal.from_thresholds(thresholds, shifts - centers)

    def is_identified(self, n_components: int) -> bool:
        """By counting: the response patterns must have as many degrees of freedom as there are parameters."""
        if self._n_observed.max() <= 2:  # the model is then the latent class model
            return super().is_identified(n_components)
        return self._count_parameters(n_components) + n_components <= math.prod(self._n_observed.tolist())

    def embed_rows(self, values: Floats) -> Floats:
        """Standardized midranks, with 0 for NaN."""
        points = np.empty(values.shape)
        for j, shares in enumerate(self._list_shares()):
            ranks = shares.cumsum() - shares / 2 - 0.5
            scores = np.r_[0, ranks / (np.sqrt(shares @ ranks**2) or 1)]
            points[:, j] = scores[np.fmax(values[:, j] + 1, 0).astype(np.int64)]
        return points


@dataclass(frozen=True)
class Ordinal(Distribution):
    """Items whose categories have an order, and that are independent within each component.

    Each item has thresholds that all components share, and each component shifts it on the logit scale.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
        They may hold numbers, ordered categoricals, or a common text scale such as "Disagree" to "Agree".
    """

    kind = Kind.ITEM
    is_ordered = True
    fitted_class = FittedOrdinal

    def prepare(self, data: ColumnData) -> OrdinalModels:
        for column in data.columns:
            if len(column.categories) > MAX_CATEGORIES:
                raise InputError(
                    f"Column {column.label} has {len(column.categories):,} different answers; an ordered item may "
                    f"have {MAX_CATEGORIES}. Treat it as a measurement."
                )
        return OrdinalModels.from_categorical(Categorical().prepare(data))
