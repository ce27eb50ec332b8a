"""The candidate models of a mixture: every combination of its distributions' options."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from mixtura.distributions.base import DistributionModels, FittedDistribution, NamedOption, Option
from mixtura.engine.layout import ParameterLayout
from mixtura.engine.membership import Membership
from mixtura.engine.tiles import ColumnSelection
from mixtura.mixture.noise import UniformNoise
from mixtura.runtime.arrays import Floats, Integers


def format_options(options: Sequence[Option]) -> str:
    """The name of a model, such as "VVV" or "VVV+F2-EE". A distribution without a choice is named only if all are."""
    structured = [option.name for option in options if not isinstance(option, NamedOption)]
    return "+".join(structured or dict.fromkeys(option.name for option in options))


@dataclass(frozen=True)
class MixtureModels:
    """The `search.grid.Models` of a product: `distributions[i]` reads the table's `columns[i]` and has `options[i]`.

    `membership` reads the table's first columns.
    """

    distributions: Sequence[DistributionModels]
    columns: Sequence[Integers]
    options: Sequence[Sequence[Option]]
    membership: Membership = field(default_factory=Membership)
    noise: UniformNoise | None = None

    @classmethod
    def from_distributions(
        cls,
        distributions: Sequence[DistributionModels],
        columns: Sequence[Integers],
        membership: Membership | None = None,
    ) -> MixtureModels:
        """With every option of every distribution."""
        return cls(
            distributions, columns, [models.options for models in distributions], membership or Membership()
        )

    def with_membership(self, membership: Membership) -> MixtureModels:
        """The same models for a table that has the columns of `membership` before the present ones."""
        columns = [indices + membership.n_columns for indices in self.columns]
        return replace(self, columns=columns, membership=membership)

    @cached_property
    def candidates(self) -> dict[str, tuple[Option, ...]]:
        """The option of each distribution, by the name of the model."""
        return {format_options(options): options for options in product(*self.options)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.candidates)

    @cached_property
    def column_selection(self) -> ColumnSelection:
        n_columns = self.membership.n_columns
        selections = [
            ColumnSelection.from_width(n_columns),
            *(models.column_selection for models in self.distributions),
        ]
        return ColumnSelection.concatenate(selections, [np.arange(n_columns), *self.columns])

    def get_skip_reason(self, name: str, n_components: int, n_rows: float) -> str | None:
        pairs = zip(self.distributions, self.candidates[name], strict=True)
        reasons = (models.get_skip_reason(option, n_components, n_rows) for models, option in pairs)
        return next(filter(None, reasons), None)

    def is_identified(self, n_components: int) -> bool:
        return any(models.is_identified(n_components) for models in self.distributions)

    def make_layout(self, name: str, n_components: int) -> ParameterLayout:
        pairs = zip(self.distributions, self.candidates[name], strict=True)
        parts = [models.make_part(option, n_components) for models, option in pairs]
        membership = self.membership.make_parts(n_components, parts)
        if self.noise:
            membership.append(self.noise.make_part(self.column_selection, self.membership.n_columns))
        return ParameterLayout(membership, parts)

    def embed_rows(self, values: Floats) -> Floats:
        widths = [len(models.column_selection.columns) for models in self.distributions]
        spans = pairwise(np.cumsum([self.membership.n_columns, *widths]))
        pairs = list(zip(self.distributions, spans, strict=True))
        points = [models.embed_rows(values[:, start:end]) for models, (start, end) in pairs]
        if len(points) == 1:
            return points[0]
        return np.hstack(
            [models.embedding_weight * part for (models, _), part in zip(pairs, points, strict=True)]
        )

    def read_distributions(
        self, name: str, layout: ParameterLayout, theta: Floats, order: Integers
    ) -> tuple[FittedDistribution, ...]:
        """The distributions of the model `name` at `theta`, with their components in `order`."""
        weights = layout.get_weights(theta)[order]
        return tuple(
            models.read_fit(self.candidates[name][index], layout.get_view(theta, index), order, weights)
            for index, models in enumerate(self.distributions)
        )
