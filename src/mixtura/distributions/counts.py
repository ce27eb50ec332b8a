"""Counts that are independent within a component: Poisson or negative binomial, with or without extra zeros."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
lazy from scipy import stats

from mixtura.distributions.base import (
    ColumnData,
    Coordinates,
    Distribution,
    DistributionModels,
    FittedDistribution,
    Marginal,
    Moments,
    Parameter,
    Parameterization,
    require_support,
)
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.standardizer import Standardizer
from mixtura.engine.layout import PASSIVE_METRIC, Field, FieldView, Kernels, Part, Statistic
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import counts
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column

MAX_COUNT = 1e9  # above it, rounding in y ln μ - ln y! exceeds 1e-6

_TAIL_PROBABILITY = 1e-12  # that the enumeration of the overlap leaves out
_INITIAL_SIZE = 3.0
_POISSON_KERNELS = Kernels(counts.log_density, counts.accumulate, counts.maximize, counts.prepare)
_NEGATIVE_BINOMIAL_KERNELS = _POISSON_KERNELS._replace(
    log_density=counts.log_density_negative_binomial, accumulate=counts.accumulate_negative_binomial
)


class CountOption(NamedTuple):
    """Whether the variance may exceed the mean, and whether there are extra zeros."""

    is_overdispersed: bool
    is_inflated: bool

    @property
    def name(self) -> str:
        family = "negative-binomial" if self.is_overdispersed else "poisson"
        return f"zero-inflated-{family}" if self.is_inflated else family


def check_counts(block: Block, columns: Sequence[Column]) -> None:
    values = block.values
    is_invalid = (values < 0) | (values > np.floor(values)) | (values > MAX_COUNT)
    require_support(block, columns, is_invalid, lambda _: f"a count is an integer from 0 to {MAX_COUNT:,.0f}")


def _summarize_counts(columns: Sequence[Column], block: Block) -> tuple[Floats, Integers]:
    """Each column's observed weight and its sum of counts, and a hash of each row."""
    check_counts(block, columns)
    totals = np.zeros((2, len(columns)))
    keys = np.empty(len(block.values), np.int64)
    counts.summarize_counts(block.values, block.weights, totals, keys)
    return totals, keys


def _make_count_part(
    option: CountOption, means: Floats, sizes: Floats | float, extra_zeros: Floats | float
) -> Part:
    shape = means.shape
    is_overdispersed = option.is_overdispersed
    fields: list[Field | Statistic] = [
        Field(shape, means, 1 / (1 + means.mean(0))),
        Field(shape, np.log(sizes), 0.1 if is_overdispersed else None, is_guarded=is_overdispersed),
        Field(shape, extra_zeros, PASSIVE_METRIC),
        Field((1,), option.is_inflated),
        *[Field(shape)] * 3,
        *[Statistic(shape)] * 5,
    ]
    return Part(
        _NEGATIVE_BINOMIAL_KERNELS if is_overdispersed else _POISSON_KERNELS,
        fields,
        means.size * (1 + is_overdispersed + option.is_inflated),
        n_columns=shape[1],
        n_scratch=counts.N_SCRATCH,
        label_steps=3 if is_overdispersed else 1,
        flop_count=shape[1] * (250 if is_overdispersed else 12),
        m_step_flop_count=shape[1] * 1000,
    )


@dataclass(frozen=True, eq=False)
class FittedCounts(FittedDistribution):
    """A count is 0 with the probability `extra_zeros`, and otherwise has the mean μ and the variance μ + μ²/size.

    All arrays are K×p. The `sizes` of a Poisson distribution are infinite.
    """

    option: CountOption
    means: Floats
    sizes: Floats
    extra_zeros: Floats

    references = ("counts",)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.means), self.means.shape[1]

    @property
    def description(self) -> str:
        return "counts with extra zeros" if self.option.is_inflated else ""

    def _get_base_distribution(self, index: Any) -> Any:
        """The SciPy distribution without extra zeros, at `index` of the parameters."""
        means, sizes = self.means[index].clip(counts.MIN_MEAN), self.sizes[index]
        if not self.option.is_overdispersed:
            return stats.poisson(means)
        return stats.nbinom(sizes, (sizes / (sizes + means)).clip(max=1 - 1e-15))

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        part = _make_count_part(self.option, self.means, self.sizes, self.extra_zeros)
        return part, ColumnSelection.from_width(self.shape[1])

    def make_refit_models(self, weights: Floats, data: ColumnData) -> CountModels:
        return CountModels([self.option], type(self), weights @ self.compute_means(), data.sample)

    def check_block(self, block: Block, columns: Sequence[Column]) -> None:
        check_counts(block, columns)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        rates = self.means[labels]
        if self.option.is_overdispersed:
            rates = rng.gamma(self.sizes[labels], rates / self.sizes[labels])
        return np.where(rng.random(rates.shape) < self.extra_zeros[labels], 0.0, rng.poisson(rates))

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        """The expected count, rounded so that the model accepts its own output."""
        return np.where(np.isnan(block.values), np.rint(probabilities @ self.compute_means()), block.values)

    def compute_means(self) -> Floats:
        return (1 - self.extra_zeros) * self.means

    def compute_moments(self) -> Moments:
        means = self.compute_means()
        variances = means * (1 + self.means * (self.extra_zeros + 1 / self.sizes))
        return Moments(means, variances[:, None] * np.eye(self.shape[1]))

    def compute_marginal(self, column: int, grid: Floats) -> Marginal:
        atoms = np.unique(np.floor(grid).clip(0))
        index = np.s_[:, [column]]
        extra_zeros = self.extra_zeros[index]
        masses = (1 - extra_zeros) * self._get_base_distribution(index).pmf(atoms) + extra_zeros * (
            atoms == 0
        )
        return Marginal(None, atoms, masses)

    def get_bounds(self, column: int) -> tuple[float, float]:
        return 0, np.inf

    def get_support_sizes(self) -> Sequence[int]:
        return [int(count) + 1 for count in self._get_base_distribution(...).isf(_TAIL_PROBABILITY).max(0)]

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        for j in range(self.shape[1]):
            yield Parameter(j, "mean", self.means[:, j])
            if self.option.is_overdispersed:
                yield Parameter(j, "dispersion", 1 / self.sizes[:, j])
            if self.option.is_inflated:
                yield Parameter(j, "extra zeros", self.extra_zeros[:, j])

    def parameterize(self) -> Parameterization:
        """The logarithms of the means and sizes, and the logits of the extra zeros."""
        p = self.shape[1]

        def build(_: Floats, log_means: Floats, log_sizes: Floats, logits: Floats) -> FittedCounts:
            odds = self.extra_zeros * np.exp(logits)
            return replace(
                self,
                means=self.means * np.exp(log_means),
                sizes=self.sizes * np.exp(log_sizes),
                extra_zeros=odds / (odds + 1 - self.extra_zeros),
            )

        return Parameterization(
            [Coordinates(p, False, range(p), is_free) for is_free in (True, *self.option)], build
        )

    def describe_fit(self, context: ReportContext) -> Details:
        sentence = "Counts are Poisson within a component."
        if self.option.is_overdispersed:
            sentence = (
                "Counts are negative binomial within a component, with variance mean + dispersion × mean²."
            )
        if self.option.is_inflated:
            sentence += " A share of extra zeros is added, which the mean parameter leaves out."
        return super().describe_fit(context)._replace(sentences=[sentence])

    def to_dict(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"means": self.means}
        if self.option.is_overdispersed:
            entry["sizes"] = self.sizes
        if self.option.is_inflated:
            entry["extra_zeros"] = self.extra_zeros
        return entry

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        means = entry["means"]
        sizes = entry.get("sizes", np.full_like(means, np.inf))
        extra_zeros = entry.get("extra_zeros", np.zeros_like(means))
        if not (
            means.shape == sizes.shape == extra_zeros.shape
            and ((means >= 0) & (sizes > 0) & (extra_zeros >= 0) & (extra_zeros < 1)).all()
        ):
            raise InputError("Counts need means ≥ 0, sizes > 0 and extra_zeros in [0, 1), all of one shape.")
        return cls(CountOption("sizes" in entry, "extra_zeros" in entry), means, sizes, extra_zeros)


class FittedPoisson(FittedCounts):
    title = "Poisson mixture"


class FittedNegativeBinomial(FittedCounts):
    title = "negative binomial mixture"


class CountModels(DistributionModels[CountOption]):
    """Counts with these overall `means`. `sample` gives the scale of the embedding."""

    is_discrete = True

    def __init__(
        self,
        options: Sequence[CountOption],
        fitted_class: type[FittedCounts],
        means: Floats,
        sample: Block,
        row_keys: Integers | None = None,
    ) -> None:
        self.options = options
        self.fitted_class = fitted_class
        self.means = means
        self.row_keys = row_keys
        self.column_selection = ColumnSelection.from_width(len(means))
        # The square root makes the variance of a Poisson count independent of its mean.
        self._standardizer = Standardizer.from_sample(np.sqrt(sample.values), sample.weights)

    def make_part(self, option: CountOption, n_components: int) -> Part:
        size = _INITIAL_SIZE if option.is_overdispersed else np.inf
        return _make_count_part(option, np.tile(self.means, (n_components, 1)), size, 0.0)

    def embed_rows(self, values: Floats) -> Floats:
        return self._standardizer.standardize(np.sqrt(values))

    def read_fit(
        self, option: CountOption, view: FieldView, order: Integers, weights: Floats
    ) -> FittedCounts:
        sizes = np.exp(view[counts.LOG_SIZES][order])
        return self.fitted_class(
            option, view[counts.MEANS][order], sizes, view[counts.EXTRA_ZEROS][order].clip(0)
        )

    def get_notes(self, fitted: FittedCounts) -> list[str]:
        if fitted.option.is_inflated and fitted.shape[0] > 1 and fitted.shape[1] == 1:
            return [
                "One zero-inflated column cannot tell to which component an extra zero belongs. Unless other "
                "columns do, the weights and the shares of extra zeros are not identified."
            ]
        return []


@dataclass(frozen=True)
class _Counts(Distribution):
    zero_inflated: bool | Literal["auto"] = False

    is_overdispersed: ClassVar[bool]
    fitted_class: ClassVar[type[FittedCounts]]

    def prepare(self, data: ColumnData) -> CountModels:
        if self.zero_inflated not in (False, True, "auto"):
            raise InputError(f"zero_inflated must be True, False or 'auto', not {self.zero_inflated!r}.")
        choices = [False, True] if self.zero_inflated == "auto" else [bool(self.zero_inflated)]
        totals, keys = zip(*data.rows.map(partial(_summarize_counts, data.columns)), strict=True)
        observed, sums = np.sum(totals, axis=0)
        for j in np.flatnonzero(observed == 0).tolist():
            raise InputError(f"Column {data.labels[j]} has no values. Drop it.")
        options = [CountOption(self.is_overdispersed, is_inflated) for is_inflated in choices]
        return CountModels(options, self.fitted_class, sums / observed, data.sample, np.concatenate(keys))


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts that are Poisson and independent within each component.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    zero_inflated : bool or "auto"
        Whether each column has a share of extra zeros in each component. With "auto" the criterion decides.
    """

    is_overdispersed = False
    fitted_class = FittedPoisson


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Counts that are independent within each component, with the variance mean + dispersion × mean².

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    zero_inflated : bool or "auto"
        Whether each column has a share of extra zeros in each component. With "auto" the criterion decides.
    """

    is_overdispersed = True
    fitted_class = FittedNegativeBinomial
