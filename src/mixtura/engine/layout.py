"""The parameters and statistics of a mixture as flat vectors, laid out for `kernels.engine.parts`."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixtura.kernels.distributions import noise
from mixtura.kernels.distributions.proportions import LOG_WEIGHTS, WEIGHTS
from mixtura.kernels.engine import em
from mixtura.kernels.engine.expectation import COUNTS
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.jit import kernel

PASSIVE_METRIC = 1e-12  # of a field that is extrapolated but does not affect the step length
_CALL_FLOP_COUNT = 2000
_WEIGHT_COLUMN = (-1, sys.maxsize)  # the slice of a tile's last column


class Field(NamedTuple):
    """An array among the parameters, with its initial value.

    A free parameter has a `metric`: the factor that makes a change in it free of units. Only those are
    extrapolated. The other fields hold constants and derived values.

    A field `is_guarded` if its M-step can overshoot, as a Newton step from summed derivatives can. The EM loop
    shortens such a step when the likelihood falls.
    """

    shape: tuple[int, ...]
    initial: ArrayLike | None = None
    metric: ArrayLike | None = None
    is_guarded: bool = False


class Statistic(NamedTuple):
    """An array among the sufficient statistics."""

    shape: tuple[int, ...]


class Kernels(NamedTuple):
    """The four kernels of a part. `kernels.engine.parts` gives their signatures."""

    log_density: kernel
    accumulate: kernel
    maximize: kernel
    prepare: kernel


@dataclass(frozen=True)
class Part:
    """One factor of a component's joint density.

    fields: in the order in which the kernels number them.
    n_columns: the columns of a tile that it reads. They follow those of the parts before it.
    reads_weights: whether it reads the row weights in place of columns.
    n_scratch: rows of scratch space that it needs for a tile.
    min_count: a component with fewer rows has collapsed.
    label_steps: the M-steps that it takes to fit a given partition.
    flop_count, m_step_flop_count: the cost of one row in one component, and of one component's M-step, in
        multiplications at full vector speed. The search allocates its effort by them.
    has_prior: whether `prepare` adds a term to the log-likelihood.
    is_noise: whether it is the noise component, which is the last membership part and reads all later columns.
    """

    kernels: Kernels
    fields: Sequence[Field | Statistic]
    n_parameters: int
    n_columns: int = 0
    reads_weights: bool = False
    n_scratch: int = 0
    min_count: float = 0.5
    label_steps: int = 1
    flop_count: float = 20
    m_step_flop_count: float = 0
    has_prior: bool = False
    is_noise: bool = False


@dataclass(frozen=True, slots=True)
class FieldView:
    """One part's arrays within a flat `vector` of parameters or statistics: `view[MEANS]`."""

    part: Part
    fields: Integers
    vector: Floats

    def __getitem__(self, field: int) -> Floats:
        shape = self.part.fields[field].shape
        offset = self.fields[field, 0]
        return self.vector[offset : offset + math.prod(shape)].reshape(shape)


class ParameterLayout:
    """The product of the `membership` parts, of which the first holds the mixing weights, and `distributions`.

    `n_labels` is `n_components`, plus one if it `has_noise`. The noise has the label `n_components`.
    """

    def __init__(self, membership: Sequence[Part], distributions: Sequence[Part]) -> None:
        self.parts = parts = (*membership, *distributions)
        self._n_membership_parts = len(membership)
        self.n_components = parts[0].fields[WEIGHTS].shape[0]
        self.has_noise = membership[-1].is_noise
        self.n_labels = self.n_components + self.has_noise
        self.n_parameters = sum(part.n_parameters for part in parts)
        self.min_count = max(part.min_count for part in parts)
        self.label_steps = max(part.label_steps for part in parts)
        self.flop_count = self.n_components * sum(part.flop_count for part in parts)
        self._m_step_flop_count = sum(_CALL_FLOP_COUNT + part.m_step_flop_count for part in parts)
        self.has_prior = any(part.has_prior for part in parts)

        ends = {Field: em.PRIOR + 1, Statistic: COUNTS + self.n_components}
        rows: list[tuple[int, ...]] = []
        initialized = []
        self._first_fields = []
        for part in parts:
            self._first_fields.append(len(rows))
            for field in part.fields:
                start = ends[type(field)]
                ends[type(field)] += math.prod(field.shape)
                rows.append((start, *field.shape, 1, 1)[:4])
                if isinstance(field, Field) and (field.initial is not None or field.metric is not None):
                    initialized.append((slice(start, ends[Field]), field))
        self.fields: Integers = np.array(rows)
        self.n_statistics = ends[Statistic]
        self.initial, self.metric = np.zeros((2, ends[Field]))
        guarded = [j for span, field in initialized if field.is_guarded for j in range(span.start, span.stop)]
        self.guarded: Integers = np.array(guarded, np.int64)
        for span, field in initialized:
            for vector, value in ((self.initial, field.initial), (self.metric, field.metric)):
                if value is not None:
                    vector[span].reshape(field.shape)[...] = value

    @cached_property
    def table(self) -> Integers:
        """The parts as the kernels take them."""
        rows = []
        column = scratch = 0
        for part, first_field in zip(self.parts, self._first_fields, strict=True):
            addresses = [function.address for function in part.kernels]
            columns = _WEIGHT_COLUMN if part.reads_weights else (column, column + part.n_columns)
            if part.is_noise:
                columns = (column, -1)
            n_labels = self.n_labels if part.is_noise else self.n_components
            rows.append([*addresses, first_field, *columns, scratch, scratch + part.n_scratch, n_labels])
            column += part.n_columns
            scratch += part.n_scratch
        return np.array(rows)

    def __getstate__(self) -> dict[str, Any]:
        # The addresses in the table are valid in this process only.
        return {name: value for name, value in vars(self).items() if name != "table"}

    def count_iteration_flops(self, n_rows: int) -> float:
        """The cost of one iteration."""
        return self.flop_count * n_rows + self.n_components * self._m_step_flop_count

    def count_start_flops(self, n_rows: int) -> float:
        """The cost of fitting a given partition."""
        return self.label_steps * self.count_iteration_flops(n_rows)

    def get_view(self, vector: Floats, distribution: int) -> FieldView:
        """The fields of the distribution with this index. Only that distribution knows their numbers."""
        return self.get_part_view(vector, self._n_membership_parts + distribution)

    def get_part_view(self, vector: Floats, index: int) -> FieldView:
        """The fields of `parts[index]`."""
        return FieldView(self.parts[index], self.fields[self._first_fields[index] :], vector)

    def get_weights(self, theta: Floats) -> Floats:
        """A view of the mixing weights, among the rows that are not noise."""
        return self.get_part_view(theta, 0)[WEIGHTS]

    def set_weights(self, theta: Floats, weights: Floats) -> None:
        """Replace the mixing weights in a prepared `theta`."""
        view = self.get_part_view(theta, 0)
        view[WEIGHTS][:] = weights
        view[LOG_WEIGHTS][:] = np.log(weights)

    def get_noise_weight(self, theta: Floats) -> float:
        if not self.has_noise:
            return 0.0
        return float(self.get_part_view(theta, self._n_membership_parts - 1)[noise.WEIGHT][0])

    def set_noise_weight(self, theta: Floats, weight: float) -> None:
        """Replace the weight of the noise in a prepared `theta`."""
        view = self.get_part_view(theta, self._n_membership_parts - 1)
        view[noise.WEIGHT][:] = weight
        noise.prepare(view.fields, theta)

    def prepare_parameters(self, theta: Floats | None = None) -> Floats:
        """A copy of `theta`, or of the initial parameters, with the derived fields that an E-step needs."""
        theta = (self.initial if theta is None else theta).copy()
        em.prepare(self.table, self.fields, theta)
        return theta
