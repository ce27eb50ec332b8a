"""`fit_mixture`: from encoded rows and distributions to the chosen `FittedMixture`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.distributions.base import (
    ColumnData,
    Distribution,
    DistributionModels,
    FittedDistribution,
    take_distinct_rows,
)
from mixtura.distributions.categorical import UNIQUE_VALUES, Categorical
from mixtura.distributions.column_statistics import ConstantDataError
from mixtura.distributions.gaussian import Gaussian
from mixtura.engine.evaluator import Evaluator
from mixtura.engine.layout import ParameterLayout
from mixtura.engine.membership import LogitMembership
from mixtura.errors import InputError
from mixtura.mixture.covariates import Covariates, MembershipLogit
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.models import MixtureModels
from mixtura.mixture.noise import NOISE_LABEL, UniformNoise
from mixtura.mixture.option_search import search_options
from mixtura.mixture.summary import FitSummary
from mixtura.runtime.arrays import Floats, Integers, number_by_size, renumber, require_finite
from mixtura.runtime.blocks import ArrayRows, Block, MappedRows, Rows
from mixtura.runtime.sources import as_rows, is_streamed
from mixtura.runtime.threads import limit_blas_threads
from mixtura.schema.design import find_complete_rows
from mixtura.schema.frames import holds_numbers, split_columns
from mixtura.schema.inference import infer_schema
from mixtura.schema.names import format_list, format_suggestion
from mixtura.schema.ordering import order_categories
from mixtura.schema.schema import Kind, Schema
from mixtura.search.samples import MAX_IN_MEMORY_ROWS, take_subsample
from mixtura.search.selection import SelectedModel, select_model
from mixtura.search.settings import SearchSettings

_KEY_MULTIPLIER = 0x1E3779B97F4A7C15
_MIN_ROWS_PER_COLUMN = 10  # with fewer, equivalent rows cost more to compute than they save


@dataclass(frozen=True, eq=False)
class MixtureFit:
    """The chosen `model`, each row's label (largest component first, noise -1), and the record of the search.

    evaluators: the best fit for each number of components that the search tried. A saved model has none.
    """

    model: FittedMixture
    labels: Integers
    summary: FitSummary
    evaluators: dict[int, Evaluator] = field(default_factory=dict)


@limit_blas_threads()
def fit_mixture(
    values: Floats | Rows,
    schema: Schema,
    distributions: Sequence[Distribution],
    *,
    sample_weight: ArrayLike | None = None,
    model_name: str | None = None,
    covariates: Covariates | None = None,
    **options: Any,
) -> MixtureFit:
    """Fit every candidate to `values`, which `schema` has encoded, and choose. `options` are `SearchSettings`'.

    With `covariates`, membership is a logit of them. A row that lacks one is labelled, but not fitted.
    """
    rows = as_rows(values, sample_weight)
    settings = SearchSettings.checked(rows.n_rows, **options)
    rows, row_notes = _apply_conditions(rows, schema, distributions, settings)
    row_weights = rows.weights
    if covariates and covariates.n_missing:
        rows = rows.exclude(~covariates.is_complete)
    data = ColumnData(rows, take_subsample(rows), schema.columns)
    is_empty = all(column.kind is Kind.ITEM and not column.categories for column in schema.columns)
    if is_empty and settings.counts and settings.counts[0] > 1:
        raise InputError(
            f"Every column {UNIQUE_VALUES}, so none is an item. GaussianMixture takes measurements."
        )
    models = prepare_models(data, schema, distributions)
    prepared, columns = models.distributions, models.columns
    column_selection = models.column_selection
    if settings.noise:
        models = replace(models, noise=UniformNoise.from_data(data, column_selection, prepared, columns))
    excluded = column_selection.excluded
    total_weight = (
        rows.n_rows - len(excluded) if rows.weights is None else np.delete(rows.weights, excluded).sum()
    )
    searched: Rows
    if covariates:
        n_terms = len(covariates.transform)
        models = models.with_membership(LogitMembership(n_columns=n_terms))
        column_selection = models.column_selection
        searched = rows = MappedRows(rows, covariates.prepend_matrix, n_terms + rows.n_columns)
        sample = take_subsample(rows)
    else:
        searched, sample = _reduce_rows(data, prepared, settings)

    def select(models: MixtureModels, settings: SearchSettings) -> SelectedModel:
        return select_model(searched, sample, column_selection, float(total_weight), models, settings)

    if model_name:  # the one model to fit, by its name in a selection table
        models = replace(models, options=[[option] for option in models.candidates[model_name]])
        selection = select(models, settings)
    else:
        selection, models = search_options(models, settings, select, searched)
    layout, theta, best = selection.layout, selection.theta, selection.best
    labels = rows.gather(Evaluator(layout, theta, column_selection).compute_labels, np.int64)
    if covariates and covariates.n_missing:
        _label_incomplete_rows(labels, covariates, data.rows, Evaluator(layout, theta, column_selection))
    order, sizes = _number_components(labels, layout, row_weights)
    fitted = models.read_distributions(best.model, layout, theta, order)
    notes = [note for part, fit in zip(prepared, fitted, strict=True) for note in part.get_notes(fit)]
    notes += row_notes
    if not (covariates or models.is_identified(best.n_components)):
        notes.append(
            f"{best.n_components} components are not identified by these items: other weights and probabilities fit "
            "exactly as well. Use fewer components or more items."
        )
    noise = models.noise and replace(models.noise, weight=layout.get_noise_weight(theta))
    model = FittedMixture(
        layout.get_weights(theta)[order], fitted, tuple(columns), schema, np.arange(len(order)), noise=noise
    )
    if covariates:
        coefficients = LogitMembership.read_coefficients(layout, theta)[order] @ covariates.transform.T
        model = replace(model, logit=MembershipLogit(covariates.design, coefficients - coefficients[0]))
    search = (selection.n_iter, selection.n_starts, selection.n_best_starts, selection.searched_rows)
    summary = FitSummary(
        best, selection.candidates, settings.criterion, sizes, *search, excluded, tuple(notes)
    )
    evaluators = {count: Evaluator(*fit, column_selection) for count, fit in selection.fits_by_count.items()}
    return MixtureFit(model, labels, summary, evaluators)


def prepare_models(data: ColumnData, schema: Schema, distributions: Sequence[Distribution]) -> MixtureModels:
    """Every candidate model of `distributions` for `data`, which `schema` has encoded."""
    columns = resolve_columns(distributions, schema.names, data.rows.n_columns)
    prepared = [
        _prepare(distribution, data, indices)
        for distribution, indices in zip(distributions, columns, strict=True)
    ]
    return MixtureModels.from_distributions(prepared, columns)


def fit_gaussian(X: ArrayLike | Rows, *, model: str | Sequence[str] = "auto", **options: Any) -> MixtureFit:
    """`fit_mixture` with one `Gaussian` of all columns of the numbers `X`."""
    rows = as_rows(X)
    return fit_mixture(
        rows, Schema.from_categories([None] * rows.n_columns), [Gaussian(model=model)], **options
    )


def make_mixed_distributions(schema: Schema, model: str | Sequence[str] = "auto") -> list[Distribution]:
    """A `Gaussian` with this covariance `model` for the measurements, and a `Categorical` for the items."""
    candidates = [
        Gaussian(schema.get_indices(Kind.MEASUREMENT), model),
        Categorical(schema.get_indices(Kind.ITEM)),
    ]
    return [distribution for distribution in candidates if distribution.columns]


def infer_table_schema(
    X: Any,
    distributions: Sequence[Distribution],
    names: Sequence[str] | None,
    n_columns: int,
    sample_weight: ArrayLike | None = None,
) -> tuple[Schema, Floats | Rows]:
    """The schema in which each column has the kind that its distribution takes, and `X` encoded by it."""
    columns = resolve_columns(distributions, names or (), n_columns)
    pairs = list(zip(distributions, columns, strict=True))
    is_numeric = np.ones(n_columns, bool)
    if any(distribution.is_conditional for distribution in distributions) and not is_streamed(X):
        is_numeric[:] = list(map(holds_numbers, split_columns(X)[1]))
    items = [
        int(indices[j])
        for distribution, indices in pairs
        for j in distribution.select_items(is_numeric[indices].tolist())
    ]
    if not items:
        return Schema.from_categories([None] * n_columns, names), X
    schema, values = infer_schema(X, sorted(items), sample_weight)
    if isinstance(values, np.ndarray):  # streamed items are numbers, whose categories ascend
        ordered = [j for distribution, indices in pairs if distribution.is_ordered for j in indices.tolist()]
        schema = order_categories(schema, values, X, ordered)
    return schema, values


def list_discrete_columns(
    schema: Schema, distributions: Sequence[Distribution | FittedDistribution], columns: Sequence[Integers]
) -> list[int]:
    """The columns in which equal values are no sign of duplicated rows: items, and all that a design repeats."""
    pairs = zip(distributions, columns, strict=True)
    repeated = {
        int(index) for distribution, indices in pairs for index in indices[distribution.repeating_columns]
    }
    return sorted(repeated.union(schema.get_indices(Kind.ITEM)))


def check_distributions(distributions: Any) -> None:
    is_list = isinstance(distributions, Sequence) and len(distributions) > 0
    if not (is_list and all(isinstance(distribution, Distribution) for distribution in distributions)):
        raise InputError(
            f"distributions must be a list of those in mixtura.distributions, not {distributions!r}."
        )


def resolve_columns(distributions: Any, names: Sequence[str], n_columns: int) -> list[Integers]:
    """The indices of each distribution's columns in a table with these `names`, which may be empty."""
    check_distributions(distributions)
    indices: dict[Any, int] = {index: index for index in range(n_columns)}
    indices |= {name: index for index, name in enumerate(names)}
    requested = [column for distribution in distributions for column in distribution.columns or ()]
    for column in requested:
        if isinstance(column, bool | np.bool_) or column not in indices:
            available = (
                f"It has {format_list(names)}" if names else f"It has {n_columns} columns without names"
            )
            raise InputError(
                f"X has no column {column!r}{format_suggestion(str(column), names)}. {available}."
            )
    remaining = sorted(set(range(n_columns)) - {indices[column] for column in requested})
    columns = [
        np.array(
            remaining if distribution.columns is None else [indices[c] for c in distribution.columns],
            np.int64,
        )
        for distribution in distributions
    ]
    for index in np.flatnonzero(np.bincount(np.concatenate(columns)) > 1).tolist():
        raise InputError(
            f"Column {names[index] if names else index!r} is given twice. Give it to one distribution."
        )
    for distribution in (d for d, indices in zip(distributions, columns, strict=True) if not len(indices)):
        raise InputError(f"{distribution!r} has no columns. Name some, or remove it.")
    return columns


def _apply_conditions(
    rows: Rows, schema: Schema, distributions: Sequence[Distribution], settings: SearchSettings
) -> tuple[Rows, list[str]]:
    """A row that lacks a variable of a formula has no density there. If it has no other, it must not count in BIC."""
    if not any(distribution.is_conditional for distribution in distributions):
        return rows, []
    if settings.noise:
        raise InputError(
            "noise does not go with a formula: its density covers predictors, which a regression omits."
        )
    columns = resolve_columns(distributions, schema.names, rows.n_columns)
    indices = np.concatenate(
        [part for d, part in zip(distributions, columns, strict=True) if d.is_conditional]
    )
    is_complete = rows.gather(partial(_find_complete_rows, indices), bool)
    if is_complete.all():
        return rows, []
    if len(distributions) == 1:
        rows = rows.exclude(~is_complete)
    return rows, [
        f"Rows that lack a variable of a formula ({(~is_complete).sum():,}) are left out of its regression."
    ]


def _find_complete_rows(indices: Integers, block: Block) -> np.ndarray:
    require_finite(block.values, allow_missing=True, first_row=block.start)
    return find_complete_rows(block.values[:, indices])


def _number_components(
    labels: Integers, layout: ParameterLayout, weights: Floats | None
) -> tuple[Integers, Floats]:
    """`number_by_size`, in which the noise gets `NOISE_LABEL` whatever its size."""
    order, sizes = number_by_size(labels, layout.n_labels, weights)
    is_component = order < layout.n_components
    if layout.has_noise:
        renumber(labels, np.where(is_component, is_component.cumsum() - 1, NOISE_LABEL))
    return order[is_component], sizes[is_component]


def _label_incomplete_rows(
    labels: Integers, covariates: Covariates, rows: Rows, evaluator: Evaluator
) -> None:
    """Relabel the rows that lack a covariate under the average weights. Their zero design gave equal priors."""
    indices = np.flatnonzero(~covariates.is_complete)
    values = np.hstack([covariates.matrix[indices], rows.take(indices).values])
    posteriors = evaluator.compute_probabilities(Block.from_values(values))
    weights = evaluator.layout.get_weights(evaluator.theta)
    posteriors[:, : len(weights)] *= weights * len(weights)
    labels[indices] = posteriors.argmax(1)


def _prepare(distribution: Distribution, data: ColumnData, indices: Integers) -> DistributionModels:
    selected = data.select(indices)
    try:
        return distribution.prepare(selected)
    except ConstantDataError:
        if len(indices) == len(data.columns):
            raise
        raise InputError(
            f"Every measurement is constant: {', '.join(selected.labels)}. Fit the other columns alone."
        ) from None


def _reduce_rows(
    data: ColumnData, prepared: Sequence[DistributionModels], settings: SearchSettings
) -> tuple[Rows, Block]:
    """The rows to search, and their sample: where that saves work, fewer rows with the same likelihood."""
    if not isinstance(settings.init, str):
        return data.rows, data.sample
    is_one_component = settings.counts == (1,) and len(prepared) == 1 and not settings.noise
    is_long = data.rows.n_rows > _MIN_ROWS_PER_COLUMN * data.rows.n_columns
    if is_one_component and is_long and (equivalent := prepared[0].make_equivalent_rows()):
        return ArrayRows(equivalent.values, equivalent.weights), equivalent
    keys = [models.row_keys for models in prepared if models.row_keys is not None]
    if len(keys) == len(prepared) and data.rows.n_rows > MAX_IN_MEMORY_ROWS:
        combined = reduce(lambda first, second: first * _KEY_MULTIPLIER + second, keys)
        if np.count_nonzero(np.diff(np.sort(combined))) < MAX_IN_MEMORY_ROWS:
            distinct = take_distinct_rows(data.rows, combined)
            return ArrayRows(distinct.values, distinct.weights), distinct
    return data.rows, data.sample
