"""Membership models: the probability of each component before a row's distributions are evaluated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mixtura.engine.layout import PASSIVE_METRIC, Field, Kernels, ParameterLayout, Part, Statistic
from mixtura.kernels.distributions import classes, logit, noise, proportions, shrinkage
from mixtura.runtime.arrays import Floats, Integers

_WEIGHT_KERNELS = Kernels(
    proportions.log_density, proportions.accumulate, proportions.maximize, proportions.prepare
)
_SHRUNKEN_WEIGHT_KERNELS = Kernels(
    proportions.log_density,
    shrinkage.accumulate_squares,
    shrinkage.maximize_weights,
    shrinkage.prepare_weights,
)
_NOISE_KERNELS = Kernels(noise.log_density, noise.accumulate, noise.maximize, noise.prepare)
_CLASS_KERNELS = Kernels(classes.log_density, proportions.accumulate, classes.maximize, classes.prepare)
_LOGIT_KERNELS = Kernels(logit.log_density, logit.accumulate, logit.maximize, classes.prepare)
_LOGIT_METRIC = 0.25  # the most that a probability changes with a coefficient


def make_weights_part(weights: Floats) -> Part:
    """Mixing weights by maximum likelihood, starting from `weights`."""
    return Part(_WEIGHT_KERNELS, [Field(weights.shape, weights, 1.0), Field(weights.shape)], len(weights) - 1)


def make_layout(weights: Floats, *distributions: Part) -> ParameterLayout:
    """The product of constant mixing weights, starting from `weights`, and `distributions`."""
    return ParameterLayout([make_weights_part(weights)], distributions)


def make_noise_part(
    weight: float, log_densities: Floats, log_masses: Floats, limits: Floats, n_parameters: int
) -> Part:
    """A component with the constant `log_densities` of each column, and `log_masses` at its `limits` (2×p)."""
    densities = np.column_stack([log_densities, log_masses, *limits])
    fields: list[Field | Statistic] = [
        Field((1,), weight, 1.0),
        Field((2,)),
        Field(densities.shape, densities),
        Statistic((1,)),
    ]
    return Part(_NOISE_KERNELS, fields, n_parameters, flop_count=5, is_noise=True)


def _make_shrunken_weights_part(weights: Floats) -> Part:
    """Mixing weights that are shrunk toward equal ones. Their one parameter is the strength."""
    fields = [
        *make_weights_part(weights).fields,
        Field((1,), math.log(10), 0.01),
        Field(weights.shape, None, PASSIVE_METRIC),
        Statistic(weights.shape),
    ]
    return Part(_SHRUNKEN_WEIGHT_KERNELS, fields, 1, reads_weights=True, n_scratch=1, has_prior=True)


@dataclass(frozen=True)
class Membership:
    """Constant mixing weights. A subclass may read `n_columns` columns, which come first in each tile."""

    n_columns: int = field(default=0, kw_only=True)

    def make_parts(self, n_components: int, distributions: Sequence[Part]) -> list[Part]:
        """The initial parts. The weights are shrunk if a distribution's parameters are."""
        weights = np.full(n_components, 1 / n_components)
        if any(part.has_prior for part in distributions):
            return [_make_shrunken_weights_part(weights)]
        return [make_weights_part(weights)]

    def _make_shares_part(self, n_components: int, distributions: Sequence[Part]) -> Part:
        """Weights that are the components' shares, also beside shrunken covariances, which need the statistics."""
        (weights,) = Membership().make_parts(n_components, distributions)
        kernels = weights.kernels._replace(maximize=proportions.maximize, prepare=proportions.prepare)
        return replace(weights, kernels=kernels, n_parameters=n_components - 1, has_prior=False)


@dataclass(frozen=True)
class KnownMembership(Membership):
    """A column gives each row's class, counted from 1, or 0 for none. The row belongs to a component of it."""

    component_to_class: Integers
    n_columns: int = field(default=1, kw_only=True)

    def make_parts(self, n_components: int, distributions: Sequence[Part]) -> list[Part]:
        weights = self._make_shares_part(n_components, distributions)
        fields = [Field((n_components,), self.component_to_class + 1)]
        return [weights, Part(_CLASS_KERNELS, fields, 0, n_columns=1, flop_count=2)]


@dataclass(frozen=True)
class LogitMembership(Membership):
    """A multinomial logit of `n_columns` orthonormal columns, of which one is constant."""

    def make_parts(self, n_components: int, distributions: Sequence[Part]) -> list[Part]:
        size = (n_components - 1) * self.n_columns
        fields: list[Field | Statistic] = [
            Field((n_components - 1, self.n_columns), 0.0, _LOGIT_METRIC, is_guarded=True),
            Statistic((size,)),
            Statistic((size, size)),
        ]
        part = Part(
            _LOGIT_KERNELS,
            fields,
            size,
            n_columns=self.n_columns,
            n_scratch=n_components + logit.N_WORK_ROWS,
            flop_count=20 + size * self.n_columns,
            m_step_flop_count=4 * size**2 * self.n_columns,
        )
        return [replace(self._make_shares_part(n_components, distributions), n_parameters=0), part]

    @staticmethod
    def read_coefficients(layout: ParameterLayout, theta: Floats) -> Floats:
        """Components × columns, with zeros for the first component."""
        coefficients = layout.get_part_view(theta, 1)[logit.COEFFICIENTS]
        return np.vstack([np.zeros(coefficients.shape[1]), coefficients])
