"""`MixtureParameters`: a mixture as a function of one unconstrained vector, and its derivatives.

theta has an entry for each of the m free parameters: first the log odds of the components and of any noise against the
largest one, then the coordinates of each distribution's `parameterize`. It holds offsets from the estimate, in units
that do not depend on those of the data. Derivatives without a closed form are central differences of the
distribution's log-density kernel, which also integrates out missing values.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mixtura.distributions.base import ALL_COLUMNS, FittedDistribution, select_block_columns
from mixtura.engine.evaluator import compute_part_log_densities
from mixtura.errors import InputError
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block

_STEP = 2.0**-10  # of central differences: the truncation error is about 1e-7, and rounding is smaller
_FIXED = -1  # the index of a coordinate that is no parameter


def _sum_rows(weights: Floats, values: Floats) -> Floats:
    """Without BLAS, whose threads would take longer to wake than the sum takes."""
    return np.einsum("kn,kn->k", weights, values)


class _Term:
    """One distribution's term of the log-density, as a function of its K×q offsets.

    indices: K×q, the entry of theta at each offset, counted from `first_index`, or `_FIXED`.
    """

    def __init__(
        self, distribution: FittedDistribution, columns: Integers, weights: Floats, first_index: int
    ):
        if not (parameterization := distribution.parameterize()):
            raise InputError(f"A {distribution.title} has no unconstrained parameters.")
        self.parameterization = parameterization
        self.columns = columns
        self.weights = weights
        self.end_index = first_index
        indices, groups = [], []
        for count, is_shared, group, is_free in parameterization.coordinates:
            is_parameter = np.broadcast_to(is_free, (len(weights), count))[: 1 if is_shared else None]
            numbers = self.end_index + is_parameter.cumsum().reshape(is_parameter.shape) - 1
            indices.append(np.broadcast_to(np.where(is_parameter, numbers, _FIXED), (len(weights), count)))
            groups.append(np.broadcast_to(group, count))
            self.end_index += int(is_parameter.sum())
        self.indices = np.hstack(indices)
        self._starts = np.cumsum([len(group) for group in groups[:-1]], dtype=np.int64)
        self.groups = np.concatenate(groups)

    def list_pairs(self) -> Iterator[tuple[int, int]]:
        """The coordinates whose mixed derivative is not 0 by independence."""
        groups = self.groups.tolist()
        for first, second in combinations(np.flatnonzero((self.indices != _FIXED).any(0)).tolist(), 2):
            if groups[first] == groups[second] or ALL_COLUMNS in (groups[first], groups[second]):
                yield first, second

    def count_evaluations(self) -> int:
        if self.parameterization.differentiate:
            return 1
        return 2 * (self.indices.shape[1] + sum(1 for _ in self.list_pairs()))

    def build_distribution(self, offsets: Floats, weights: Floats) -> FittedDistribution:
        offsets = np.where(self.indices == _FIXED, 0.0, offsets)
        return self.parameterization.build(weights, *np.split(offsets, self._starts, axis=1))

    def compute_log_densities(self, offsets: Floats, block: Block, has_missing: bool) -> Floats:
        """K×n, for a `block` of the distribution's own columns."""
        part, selection = self.build_distribution(offsets, self.weights).make_part(self.weights, has_missing)
        return compute_part_log_densities(part, len(self.weights), selection.make_tiles(block))

    def differentiate(self, block: Block, responsibilities: Floats | None, out: Floats) -> Floats:
        """Write the gradients to `out` (K×q×n). Returns K×q×q Hessians, summed by any `responsibilities` (K×n).

        A component's density depends on its own offsets alone, so one evaluation moves those of all components.
        """
        block = select_block_columns(self.columns, block)
        if closed_form := self.parameterization.differentiate:
            return closed_form(block, responsibilities, out)
        has_missing = bool(np.isnan(block.values).any())
        n_components, q = self.indices.shape

        def evaluate_step(step: float, *coordinates: int) -> Floats:
            offsets = np.zeros(q)
            offsets[list(coordinates)] = step
            return self.compute_log_densities(offsets, block, has_missing)

        centers = 2 * evaluate_step(0.0)
        hessians = np.zeros((n_components, q, q))
        for j in range(q):
            above, below = evaluate_step(_STEP, j), evaluate_step(-_STEP, j)
            out[:, j] = (above - below) / (2 * _STEP)
            if responsibilities is not None:
                hessians[:, j, j] = _sum_rows(responsibilities, above + below - centers)
        if responsibilities is not None:
            for i, j in self.list_pairs():
                differences = evaluate_step(_STEP, i, j) + evaluate_step(-_STEP, i, j) - centers
                total = _sum_rows(responsibilities, differences)
                hessians[:, i, j] = hessians[:, j, i] = (total - hessians[:, i, i] - hessians[:, j, j]) / 2
        return hessians / _STEP**2


class Gradients(NamedTuple):
    """The derivatives of each component's log-density by theta, for n rows. Component k depends on `indices[k]`.

    values: for each component, len(indices[k]) × n.
    hessians: for each component, its second derivatives, summed over the rows by given responsibilities.
    """

    size: int
    indices: list[Integers]
    values: list[Floats]
    hessians: list[Floats]

    def combine(self, coefficients: Floats) -> Floats:
        """Σₖ coefficients[i, k] ∂ log fₖ(xᵢ) / ∂theta, n×m. The noise, in any last column, has no derivative."""
        result = np.zeros((self.size, len(coefficients)))
        for indices, values, column in zip(self.indices, self.values, coefficients.T, strict=False):
            result[indices] += values * column
        return result.T


class MixtureParameters:
    """The `model` at offsets theta from its estimate, which is at theta = 0.

    free_labels: the components, and any noise, whose log weights are the first entries of theta.
    """

    def __init__(self, model: FittedMixture) -> None:
        self.model = model
        shares = model.shares_with_noise
        self.free_labels = np.delete(np.arange(len(shares)), shares.argmax())
        self.size = len(self.free_labels)
        self._terms: list[_Term] = []
        for distribution, columns, _ in model.list_distributions():
            self._terms.append(_Term(distribution, columns, model.weights, self.size))
            self.size = self._terms[-1].end_index

    @property
    def irregularity(self) -> str:
        """Why the information does not give the estimate's covariance, if a distribution knows a reason."""
        return next(filter(None, (term.parameterization.irregularity for term in self._terms)), "")

    def count_evaluations(self) -> int:
        """How often the information evaluates a distribution on all rows."""
        return sum(term.count_evaluations() for term in self._terms)

    def build_model(self, theta: Floats) -> FittedMixture:
        model = self.model
        shares = model.shares_with_noise.copy()
        shares[self.free_labels] *= np.exp(theta[: len(self.free_labels)])
        shares /= shares.sum()
        weights = shares[: model.n_components] / shares[: model.n_components].sum()
        distributions = tuple(term.build_distribution(theta[term.indices], weights) for term in self._terms)
        noise = model.noise and replace(model.noise, weight=float(shares[-1]))
        return replace(model, weights=weights, distributions=distributions, noise=noise)

    def compute_table_jacobian(self) -> Floats:
        """The derivatives of `model.flatten_parameters()` (rows) by theta (columns).

        Entries of theta that move different rows share one difference (Curtis, Powell and Reid 1974).
        """
        is_moved = self._find_moved_rows()
        is_covered = np.zeros(is_moved.shape, bool)  # by the entries of each batch
        batches = np.empty(self.size, np.int64)
        for index, rows in enumerate(is_moved):
            batches[index] = is_covered[: index + 1, rows].any(1).argmin()
            is_covered[batches[index], rows] = True
        differences = np.zeros(is_moved.shape)
        for batch in np.unique(batches):
            step = _STEP * (batches == batch)
            differences[batch] = self._build_table(step) - self._build_table(-step)
        return np.where(is_moved, differences[batches] / (2 * _STEP), 0.0).T

    def _build_table(self, theta: Floats) -> Floats:
        return self.build_model(theta).flatten_parameters()

    def _find_moved_rows(self) -> np.ndarray:
        """m × rows: whether a row changes under random offsets of the entry's component, and also of its group."""
        components, groups = np.full((2, self.size), _FIXED)
        for term in self._terms:
            k, j = np.nonzero(term.indices != _FIXED)
            components[term.indices[k, j]] = k
            groups[term.indices[k, j]] = term.end_index + term.groups[j]
        center = self._build_table(np.zeros(self.size))
        offsets = _STEP * np.random.default_rng(0).uniform(1, 2, self.size)
        is_moved = np.ones((self.size, len(center)), bool)
        for labels in (components, groups):
            for is_member in labels == np.unique(labels)[:, None]:
                is_moved[is_member] &= self._build_table(offsets * is_member) != center
        return is_moved

    def compute_gradients(self, block: Block, responsibilities: Floats | None = None) -> Gradients:
        """At the estimate. The `hessians` are computed only with `responsibilities` (n×K), and are otherwise 0."""
        indices = np.hstack([term.indices for term in self._terms])
        n_components, q = indices.shape
        values = np.empty((n_components, q, len(block.values)))
        hessians = np.zeros((n_components, q, q))
        if responsibilities is not None:
            responsibilities = np.ascontiguousarray(responsibilities.T[:n_components])
        span = slice(0, 0)
        for term in self._terms:
            span = slice(span.stop, span.stop + term.indices.shape[1])
            hessians[:, span, span] = term.differentiate(block, responsibilities, values[:, span])
        is_free = indices != _FIXED
        if is_free.all():
            return Gradients(self.size, list(indices), list(values), list(hessians))
        masks = list(enumerate(is_free))
        return Gradients(
            self.size,
            [indices[k, mask] for k, mask in masks],
            [values[k, mask] for k, mask in masks],
            [hessians[k][np.ix_(mask, mask)] for k, mask in masks],
        )
