"""The interface of a distribution: its specification, its candidate models for given data, and its fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.distributions.details import Details, ReportContext
from mixtura.engine.layout import FieldView, Part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, as_list, require_finite
from mixtura.runtime.blocks import Block, MappedRows, Rows
from mixtura.schema.schema import Column, Kind
from mixtura.search.grid import Candidate, Status
from mixtura.search.selection import SelectedModel
from mixtura.search.settings import SearchSettings
from mixtura.tables.table import ResultTable

AT_BOUNDARY = "an estimate is at a boundary"
SHRUNKEN = "the model is shrunken"
ALL_COLUMNS = -1  # the group of a coordinate that is not confined to one independent column


def select_block_columns(indices: Integers, block: Block) -> Block:
    """The columns `indices` of `block`, not copied if they are all of them in order."""
    if len(indices) == block.values.shape[1] and (indices == np.arange(len(indices))).all():
        return block
    return block._replace(values=block.values.take(indices, axis=1))


def _select_finite_columns(indices: Integers, block: Block) -> Block:
    # Before the selection, so that the message has the column's index in the whole table.
    require_finite(block.values, allow_missing=True, first_row=block.start)
    return select_block_columns(indices, block)


def require_support(
    block: Block,
    columns: Sequence[Column],
    is_invalid: NDArray[np.bool],
    describe_support: Callable[[int], str],
) -> None:
    """Raise InputError for the first cell of `block` that `is_invalid`, with `describe_support` of its column."""
    if is_invalid.any():
        row, j = divmod(int(is_invalid.argmax()), len(columns))
        raise InputError(
            f"Column {columns[j].label} has {block.values[row, j]:.15g} in row {block.start + row} (counted from 0), "
            f"but {describe_support(j)}. Correct the cell, or make it missing."
        )


def take_distinct_rows(rows: Rows, keys: Integers) -> Block:
    """The first row with each of the `keys`, weighted by all rows that have it."""
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = first_rows.argsort()
    weights = np.bincount(inverse, rows.weights).astype(float)
    return Block(rows.take(first_rows[order]).values, weights[order], 0)


@dataclass(frozen=True)
class ColumnData:
    """Encoded `rows`, their `columns`, and a `sample` of them in memory: all rows of a small table."""

    rows: Rows
    sample: Block
    columns: Sequence[Column]

    @property
    def labels(self) -> list[str]:
        """How messages name the columns."""
        return [column.label for column in self.columns]

    @property
    def total_weight(self) -> float:
        return float(self.rows.n_rows if self.rows.weights is None else self.rows.weights.sum())

    def select(self, indices: Integers) -> ColumnData:
        """The same rows in the columns `indices`."""
        if indices.tolist() == list(range(len(self.columns))):
            return self
        rows = MappedRows(self.rows, partial(_select_finite_columns, indices), len(indices))
        columns = [self.columns[index] for index in indices.tolist()]
        return ColumnData(rows, select_block_columns(indices, self.sample), columns)


@dataclass(frozen=True)
class Distribution(ABC):
    """The immutable specification of a distribution of some columns within a component.

    `columns` are names or indices; None stands for all columns that no other distribution names.
    """

    columns: Sequence[str | int] | str | int | None = None

    kind: ClassVar[Kind] = Kind.MEASUREMENT  # how the schema encodes the columns
    is_ordered: ClassVar[bool] = False  # whether the codes of its items must ascend with their categories
    is_conditional: ClassVar[bool] = False  # whether some columns are predictors, which it does not model
    fitted_class: ClassVar[type[FittedDistribution]]

    def __post_init__(self) -> None:
        if self.columns is not None:
            vars(self)["columns"] = tuple(as_list(self.columns))

    @property
    def repeating_columns(self) -> slice:
        """Those of its numeric columns whose values repeat by design, as predictors do."""
        return slice(0)

    def select_items(self, is_numeric: Sequence[bool]) -> list[int]:
        """The indices of the items among its columns, given which of those hold numbers."""
        return list(range(len(is_numeric))) if self.kind is Kind.ITEM else []

    @abstractmethod
    def prepare(self, data: ColumnData) -> DistributionModels:
        """Check the distribution's columns, which are those of `data`, and compute what a fit needs of them."""


class Option(Protocol):
    """One of the structures that a distribution can take, such as a covariance model. It is immutable."""

    @property
    def name(self) -> str: ...


class NamedOption(NamedTuple):
    """The option of a distribution that has only one."""

    name: str


class Selector(Protocol):
    """Fits the whole mixture with given options of one distribution, and with the others' held fixed."""

    @property
    def settings(self) -> SearchSettings: ...

    def without_search(self) -> Selector:
        """For one component: the same selector with a single start, since all starts are the same."""

    def select(self, options: Sequence[Any], **changes: Any) -> SelectedModel:
        """The best fit among `options`, under `settings` with these `changes`."""

    def get_option(self, candidate: Candidate) -> Any:
        """The distribution's option in a row of a selection table."""

    def compute_labels(self, selection: SelectedModel) -> Integers:
        """The most probable component of each searched row, which can be the `init` of a further selection."""


# Adds prior counts to a distribution's statistics (the first view), given its current parameters (the second).
PriorSampler = Callable[[FieldView, FieldView, np.random.Generator], None]


class DistributionModels[OptionType: Option](ABC):
    """The candidate `options` of a distribution for given data.

    column_selection: the columns that the kernels read, with their origin, and the rows to leave out.
    row_keys: a hash of each row's values, if few distinct rows are expected.
    """

    options: Sequence[OptionType]
    column_selection: ColumnSelection
    row_keys: Integers | None = None

    embedding_weight: ClassVar[float] = 1.0  # of `embed_rows`, beside other distributions
    is_discrete: ClassVar[bool] = False  # whether numeric columns have probabilities on the whole numbers

    @abstractmethod
    def make_part(self, option: OptionType, n_components: int) -> Part:
        """The kernels and initial parameters. The kernels must take NaN if the data have missing values."""

    @abstractmethod
    def embed_rows(self, values: Floats) -> Floats:
        """Rows of `column_selection` as points without NaN, whose distances depend on no unit or coding."""

    @abstractmethod
    def read_fit(
        self, option: OptionType, view: FieldView, order: Integers, weights: Floats
    ) -> FittedDistribution:
        """The parameters in `view`, with the components in `order`, which have the mixing `weights`."""

    def get_skip_reason(self, option: OptionType, n_components: int, n_rows: float) -> str | None:
        """Why this candidate is not fitted, if so."""
        return Status.TOO_FEW_ROWS if n_rows < n_components else None

    def is_identified(self, n_components: int) -> bool:
        """Whether these columns alone determine the parameters of so many components."""
        return True

    def get_censoring_limits(self) -> Floats | None:
        """2×p: the lower and upper value at which each column has a point mass, or an infinity."""
        return None

    def make_equivalent_rows(self) -> Block | None:
        """A few weighted rows to which one component gives the likelihood of the data, if there are such."""
        return None

    def search(self, selector: Selector) -> SelectedModel:
        """Choose among the options."""
        return selector.select(self.options)

    def get_notes(self, fitted: Any) -> list[str]:
        """Sentences on columns that were left out, and on doubtful estimates."""
        return []

    def make_prior_sampler(self, statistics: FieldView, n_components: int) -> PriorSampler | None:
        """For posterior draws, where the weighted likelihood bootstrap alone would keep estimates at a bound."""
        return None


class Moments(NamedTuple):
    """Each component's mean (K×p) and covariance (K×p×p)."""

    means: Floats
    covariances: Floats


class Marginal(NamedTuple):
    """The distribution of one column in each component.

    densities: K × grid points. None for a distribution on the integers.
    atoms, masses: the values that have a positive probability, if any, and those probabilities (K × atoms).
    """

    densities: Floats | None
    atoms: Floats = np.empty(0)
    masses: Floats = np.empty((1, 0))


def compute_normal_density(scores: Floats) -> Floats:
    return np.exp(-0.5 * scores**2) / np.sqrt(2 * np.pi)


class Parameter(NamedTuple):
    """A parameter of the column with this index, and its estimate in each component."""

    column: int
    name: str
    estimates: Floats


class Coordinates(NamedTuple):
    """`size` unconstrained coordinates of each component. An offset of 1 is a large change, in any units.

    is_shared: whether all components have the same offsets.
    groups: for each, the independent column that it belongs to. Mixed derivatives across groups are 0.
    is_free: broadcasts to K × size. The other offsets are always 0.
    """

    size: int
    is_shared: bool = False
    groups: ArrayLike = ALL_COLUMNS
    is_free: ArrayLike = True


class Parameterization(NamedTuple):
    """A minimal set of `coordinates` around an estimate.

    build: takes the mixing weights and, for each entry of `coordinates`, K × size offsets from the estimate.
        The density of component k must depend on row k of the offsets alone.
    irregularity: why the observed information does not give the covariance, such as `AT_BOUNDARY`. A limit at
        which a coordinate is infinite, as at a probability of 0, is detected without it.
    differentiate: a closed form of the derivatives, with the contract of `inference.parameters._Term.differentiate`.
    """

    coordinates: Sequence[Coordinates]
    build: Callable[..., Any]
    irregularity: str = ""
    differentiate: Callable[[Block, Floats | None, Floats], Floats] | None = None


class FittedDistribution(ABC):
    """The parameters of one distribution in each of K components. Its blocks hold its own columns only."""

    option: Option

    title: ClassVar[str]  # of a mixture of this distribution alone
    references: ClassVar[tuple[str, ...]] = ()  # keys of `analysis.references.WORKS`
    has_gibbs_sampler: ClassVar[bool] = False
    is_conditional: ClassVar[bool] = False
    # The `SubjectModel` that makes its rows, if each summarizes several of the table.
    subject_model: Any = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of components and of columns."""

    @property
    def description(self) -> str:
        """The meaning of `option` in words, if it needs any."""
        return ""

    @property
    def repeating_columns(self) -> slice:
        """As of the `Distribution`."""
        return slice(0)

    @abstractmethod
    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        """The kernels at these parameters, and the columns that they read. `weights` are the mixing weights."""

    @abstractmethod
    def make_refit_models(self, weights: Floats, data: ColumnData) -> DistributionModels:
        """The models in which to fit `option` again, to `data` and to resamples of it."""

    @abstractmethod
    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        """A row from each of the components `labels`."""

    @abstractmethod
    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        """The values of `block` with each NaN estimated, given the posterior `probabilities` (n×K)."""

    @abstractmethod
    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        """Every parameter, in the units of the data."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The entry in a model file: numbers, text, arrays, and lists and dictionaries of those."""

    @classmethod
    @abstractmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""

    def sample(self, weights: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """`n` rows of a mixture with these `weights`, and the component of each."""
        labels = rng.choice(len(weights), n, p=weights / weights.sum())
        return self.draw(labels, rng), labels

    def redraw(self, values: Floats, labels: Integers, rng: np.random.Generator) -> Floats:
        """`draw`, given any predictors in the rows `values`."""
        return self.draw(labels, rng)

    def condition_on(self, block: Block) -> Self:
        """A copy whose `draw` takes any predictors from the rows of `block`."""
        return self

    def describe_fit(self, context: ReportContext) -> Details:
        """By default, a table of all parameters."""
        names = context.column_names
        rows = {f"{names[j]}: {name}": values for j, name, values in self.list_parameters(context.columns)}
        name = f"{self.title.removesuffix(' mixture').lower().replace(' ', '_')}_parameters"
        title = f"Parameters of the {self.title}"
        table = ResultTable.from_matrix(
            name, title, list(rows.values()), list(rows), context.names, spec=".4g", index_heading="Parameter"
        )
        return Details([table])

    def parameterize(self) -> Parameterization | None:
        """The free parameters, for the observed information. Without them, standard errors are bootstrapped."""
        return None

    def align_to(self, reference: Any) -> Self:
        """The same density, with any arbitrary signs of its parameters as in the nearby fit `reference`."""
        return self

    def check_block(self, block: Block, columns: Sequence[Column]) -> None:  # noqa: B027
        """Refuse a value that lies outside the support."""

    def compute_moments(self) -> Moments | None:
        """The moments of numeric columns. None for items."""
        return None

    def replace_means(self, means: Floats) -> Self:
        """A copy whose `compute_means` gives `means`. Without location parameters, the distribution itself."""
        return self

    def compute_means(self) -> Floats | None:
        """The means alone, where they cost less than `compute_moments`."""
        moments = self.compute_moments()
        return None if moments is None else moments.means

    def compute_marginal(self, column: int, grid: Floats) -> Marginal | None:
        """The marginal distribution of `column` over the ascending `grid`, for plots. None if it is Gaussian."""
        return None

    def get_bounds(self, column: int) -> tuple[float, float]:
        """The lowest and the highest value that `column` can have, for plots."""
        return -np.inf, np.inf

    def get_category_probabilities(self) -> Sequence[Floats] | None:
        """For each item, the probability of each category, K × categories. None for numeric columns."""
        return None

    def get_support_sizes(self) -> Sequence[int] | None:
        """For each column, the m for which its values are 0 to m - 1. Overlap can then be enumerated."""
        return None

    def to_gaussian(self, weights: Floats) -> tuple[GaussianParameters, Integers] | None:
        """The same density as a Gaussian mixture, whose overlap is exact, and the columns that it covers."""
        return None
