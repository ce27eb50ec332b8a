"""`fit_discriminant`: Gaussian classes, or a mixture for each, chosen by BIC.

The likelihood is that of the rows together with their labels. One Gaussian per class under the 14 models is
due to Bensmail and Celeux (1996), a mixture per class to Hastie and Tibshirani (1996) and Fraley and Raftery
(2002), and the use of unlabelled rows to Dean, Murphy and Downey (2006).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.distributions.column_basis import ColumnBasis
from mixtura.distributions.column_statistics import ColumnStatistics
from mixtura.distributions.covariance_models import COVARIANCE_MODELS, CovarianceModel, parse_models
from mixtura.distributions.gaussian import GaussianModels
from mixtura.distributions.relations import make_equivalent_rows
from mixtura.engine.membership import KnownMembership
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.mixture.discriminant.classes import ClassLabels, as_priors, has_keys, order_by_class
from mixtura.mixture.discriminant.classifier import DiscriminantModel
from mixtura.mixture.discriminant.training import TrainingData
from mixtura.mixture.fitting import MixtureFit, fit_gaussian
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.mixture.models import MixtureModels
from mixtura.mixture.summary import format_outlier_notes
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers, as_list
from mixtura.runtime.blocks import ArrayRows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import as_rows
from mixtura.schema.schema import Schema
from mixtura.search.grid import Candidate, Status
from mixtura.search.samples import take_subsample
from mixtura.search.selection import select_model
from mixtura.search.settings import SearchSettings, as_component_counts

CLASSIC_MODELS = {"linear": "EEE", "quadratic": "VVV"}
AUTO_COMPONENTS = (1, 2, 3, 4, 5)

_MAX_AUTO_ROTATED_COLUMNS = 100  # with more, "auto" leaves out the rotating models
_UNUSED_RNG = make_rng(0)  # a fit from labels draws nothing, and a new generator costs a tenth of a small fit
_PILOT_MODELS = ("EEI", "EEE")
_VARIANCE_FLOOR = 1e-12  # the share of a column's variance within classes below which a class has collapsed


class DiscriminantCandidate(NamedTuple):
    """A row of the selection table. `n_components` counts those of all classes."""

    model: str
    n_components: int
    log_likelihood: float = math.nan
    n_parameters: float = math.nan
    bic: float = math.nan
    status: str = Status.OK.value

    @classmethod
    def from_likelihood(
        cls, model: str, n_components: int, log_likelihood: float, n_parameters: float, n_rows: float
    ) -> Self:
        return cls(
            model,
            n_components,
            log_likelihood,
            n_parameters,
            n_parameters * math.log(n_rows) - 2 * log_likelihood,
        )

    @classmethod
    def from_candidate(cls, candidate: Candidate) -> Self:
        return cls(*(getattr(candidate, name) for name in cls._fields))


@dataclass(frozen=True, eq=False)
class DiscriminantSummary:
    """The winner's row of the selection table, all rows, and notes on what was left out."""

    best: DiscriminantCandidate
    candidates: tuple[DiscriminantCandidate, ...]
    notes: tuple[str, ...]

    def make_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.candidates)

    def to_dict(self) -> dict[str, Any]:
        return {
            "best": self.best._asdict(),
            "candidates": [row._asdict() for row in self.candidates],
            "notes": self.notes,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        candidates = tuple(DiscriminantCandidate(**row) for row in entry["candidates"])
        return cls(DiscriminantCandidate(**entry["best"]), candidates, entry["notes"])


class DiscriminantFit(NamedTuple):
    model: DiscriminantModel
    summary: DiscriminantSummary


class _Solution(NamedTuple):
    components: GaussianParameters
    component_to_class: Integers
    best: DiscriminantCandidate
    candidates: tuple[DiscriminantCandidate, ...]
    outliers: tuple[int, ...] = ()


def fit_discriminant(
    X: ArrayLike,
    y: ArrayLike | ClassLabels,
    *,
    model: str | Sequence[str] = "auto",
    n_components: Any = 1,
    priors: Any = None,
    semi_supervised: bool = False,
    sample_weight: ArrayLike | None = None,
    row_weight: float = 1.0,
    names: Sequence[str] | None = None,
    row_number: Callable[[int], int] | None = None,
    random_state: Seed = None,
) -> DiscriminantFit:
    """Fit the classes `y` of the rows `X`, with the options of `DiscriminantAnalysis`.

    Notes refer to the columns by their `names`, and to a row by the `row_number` of its index.
    `row_weight` is that of `SearchSettings`.
    """
    rows = as_rows(X, sample_weight)
    if not isinstance(rows, ArrayRows):
        raise InputError("Discriminant analysis needs X as an array or a memory map.")
    schema = Schema.from_categories([None] * rows.n_columns, names)
    training = TrainingData.from_rows(rows, y, [column.label for column in schema.columns], semi_supervised)
    prior_shares = as_priors(priors, training.classes)
    counts = _parse_component_counts(n_components, training)
    models = _parse_discriminant_models(model, len(training.columns))
    classic = model.lower() if isinstance(model, str) and model.lower() in CLASSIC_MODELS else None

    solutions, failures, failure_notes = [], [], []
    if all(1 in class_counts for class_counts in counts):
        if classic and training.is_complete and not len(training.unlabelled):
            solutions.append(_fit_closed_form(training, classic))
        else:
            solutions.append(_fit_jointly(training, models))
    if max(map(max, counts)) > 1:
        try:
            fits = _fit_each_class(training, models, counts, row_weight, make_rng(random_state))
            is_joint = classic == "linear" or len(training.unlabelled)
            solutions.append(
                _fit_jointly(training, models, fits) if is_joint else _combine_fits(training, fits)
            )
        except InputError as error:
            if not solutions:
                raise
            failure_notes = [f"No mixture per class was fitted. {error}"]
            failures = [DiscriminantCandidate("per class", sum(map(max, counts)), status=str(error))]
    winner = min(solutions, key=lambda solution: round(solution.best.bic, 6))
    components, component_to_class = winner.components, winner.component_to_class
    if prior_shares is not None:
        factors = prior_shares / np.bincount(component_to_class, components.weights)
        weights = components.weights * factors[component_to_class]
        components = GaussianParameters.unchecked(weights, components.means, components.covariances)
    classifier = DiscriminantModel.from_gaussian(
        components,
        training.columns,
        schema,
        component_to_class,
        training.classes,
        classic or winner.best.model,
    )
    candidates = (*(row for solution in solutions for row in solution.candidates), *failures)
    outlier_notes = format_outlier_notes(sorted(training.outliers + winner.outliers), row_number)
    notes = (*training.notes, *outlier_notes, *failure_notes)
    return DiscriminantFit(classifier, DiscriminantSummary(winner.best, candidates, notes))


def _parse_component_counts(n_components: Any, training: TrainingData) -> list[tuple[int, ...]]:
    """The numbers of components to try in each class."""
    per_class = has_keys(n_components)
    requested = (
        order_by_class(n_components, training.classes, "n_components") if per_class else [n_components]
    )
    counts = [as_component_counts(entry) for entry in requested]
    if not per_class:
        counts *= len(training.classes)
    # Without a bound, BIC would give a tiny class a component for every row or two.
    return [
        class_counts or AUTO_COMPONENTS[: max(1, int(size) // 3)]
        for class_counts, size in zip(counts, training.moments.sizes, strict=True)
    ]


def _parse_discriminant_models(model: Any, p: int) -> tuple[CovarianceModel, ...]:
    requested = as_list(model)
    try:
        models = parse_models([CLASSIC_MODELS.get(str(name).lower(), name) for name in requested], p)
    except InputError as error:
        raise InputError(str(error).replace("must be", "must be 'linear', 'quadratic',", 1)) from None
    if requested == ["auto"] and p > _MAX_AUTO_ROTATED_COLUMNS:
        return tuple(option for option in models if not option.is_rotating)
    return models


def _fit_closed_form(training: TrainingData, name: str) -> _Solution:
    """The textbook rules. Their covariances are unbiased; the likelihood is given at its maximum, for BIC."""
    moments, sizes = training.moments, training.moments.sizes
    pooled = name == "linear"
    components = moments.to_mixture(
        pooled=pooled, advice=", or let the model 'auto' find one that needs less"
    )
    n_classes, p = moments.means.shape
    scatters, n = (moments.within[None], sizes.sum(keepdims=True)) if pooled else (moments.scatters, sizes)
    log_volumes = np.log(np.linalg.cholesky(scatters / n[:, None, None]).diagonal(axis1=1, axis2=2)).sum(1)
    log_likelihood = sizes @ np.log(components.weights) - n @ (
        log_volumes + p * (1 + math.log(2 * math.pi)) / 2
    )
    model = COVARIANCE_MODELS[CLASSIC_MODELS[name]]
    n_parameters = n_classes - 1 + model.count_parameters(n_classes, p)
    best = DiscriminantCandidate.from_likelihood(
        model.name, n_classes, float(log_likelihood), n_parameters, float(sizes.sum())
    )
    return _Solution(components, np.arange(n_classes), best, (best,))


def _fit_each_class(
    training: TrainingData,
    models: Sequence[CovarianceModel],
    counts: list[tuple[int, ...]],
    row_weight: float,
    rng: np.random.Generator,
) -> list[MixtureFit]:
    fits = []
    options: Mapping[str, Any] = {
        "model": [option.name for option in models],
        "random_state": rng,
        "brief": True,
        "row_weight": row_weight,
    }
    with progress.stage("Fitting the classes", len(counts)) as advance, progress.listening(None):
        for name, rows, class_counts in zip(training.moments.classes, training.groups, counts, strict=True):
            values, weights = training.take(rows)
            try:
                fit = fit_gaussian(values, n_components=class_counts, sample_weight=weights, **options)
            except InputError as error:
                raise InputError(f"In class {name}: {error}") from None
            for j in np.setdiff1d(
                np.arange(values.shape[1]), fit.model.evaluator.column_selection.columns
            ).tolist():
                raise InputError(
                    f"Within class {name}, column {training.moments.columns[j]} is constant, is nearly empty, or "
                    "follows from the others."
                )
            fits.append(fit)
            advance(1)
    return fits


def _combine_fits(training: TrainingData, fits: list[MixtureFit]) -> _Solution:
    """The classes' mixtures as one. Each keeps its covariance model."""
    sizes = training.moments.sizes
    shares = sizes / sizes.sum()
    winners = [fit.summary.best for fit in fits]
    components = GaussianParameters.unchecked(
        np.concatenate([share * fit.model.weights for share, fit in zip(shares, fits, strict=True)]),
        np.concatenate([fit.model.means for fit in fits]),
        np.concatenate([fit.model.moments.covariances for fit in fits]),
    )
    best = DiscriminantCandidate.from_likelihood(
        ", ".join(f"{winner.model}×{winner.n_components}" for winner in winners),
        components.n_components,
        float(sizes @ np.log(shares)) + sum(winner.log_likelihood for winner in winners),
        len(sizes) - 1 + sum(winner.n_parameters for winner in winners),
        float(sizes.sum()),
    )
    outliers = [rows[fit.summary.outliers] for rows, fit in zip(training.groups, fits, strict=True)]
    return _Solution(
        components, _map_components(fits), best, (best,), tuple(np.concatenate(outliers).tolist())
    )


def _map_components(fits: list[MixtureFit]) -> Integers:
    """The class of each component."""
    return np.repeat(np.arange(len(fits)), [fit.model.n_components for fit in fits])


def _fit_jointly(
    training: TrainingData, options: Sequence[CovarianceModel], fits: list[MixtureFit] | None = None
) -> _Solution:
    """One covariance model for all components: one per class, or those of `fits`. EM starts from the labels."""
    moments, p = training.moments, len(training.columns)
    component_to_class = np.arange(len(training.groups)) if fits is None else _map_components(fits)
    scales = np.sqrt(moments.within.diagonal() / moments.sizes.sum())
    pieces: list[tuple[Floats, Floats, int, Any]] = []  # values, weights, class from 1, initial components
    if len(training.unlabelled):
        # A few labelled rows may not support the model, so a simple rule gives the others their initial class.
        values, weights = training.take(training.unlabelled)
        labelled = replace(training, unlabelled=training.unlabelled[:0])
        pilot = (
            _combine_fits(labelled, fits) if fits else _fit_jointly(labelled, parse_models(_PILOT_MODELS, p))
        )
        pieces.append((values, weights, 0, Mixture.from_parameters(pilot.components).predict(values)))
    for k, rows in enumerate(training.groups):
        if fits:
            pieces.append((*training.take(rows), k + 1, fits[k].labels + component_to_class.searchsorted(k)))
        else:
            values, weights = (
                make_equivalent_rows(moments.sizes[k], moments.means[k], moments.scatters[k], scales)
                if training.is_complete
                else training.take(rows)
            )
            pieces.append((values, weights, k + 1, k))
    table = np.vstack([np.c_[np.full(len(values), label), values] for values, _, label, _ in pieces])
    weights = np.concatenate([piece[1] for piece in pieces])
    start = np.concatenate([np.broadcast_to(labels, len(values)) for values, _, _, labels in pieces])

    statistics = ColumnStatistics(
        ColumnSelection(np.arange(p), moments.means[moments.sizes.argmax()]),
        ColumnBasis.from_subset(np.arange(p), p),
        scales,
        _VARIANCE_FLOOR * scales**2,
        observed_share=1 - float(np.average(np.isnan(table).sum(1), weights=weights)) / p,
    )
    models = MixtureModels.from_distributions(
        [GaussianModels(options, statistics)], [np.arange(1, p + 1)], KnownMembership(component_to_class)
    )
    joined = ArrayRows(table, weights)
    settings = replace(
        SearchSettings.checked(0, len(component_to_class), random_state=_UNUSED_RNG), init=start
    )
    try:
        selection = select_model(
            joined, take_subsample(joined), models.column_selection, float(weights.sum()), models, settings
        )
    except InputError:
        # The closed form fails too, with a message that names the class and the cause.
        _fit_closed_form(training, "linear" if models.names == ("EEE",) else "quadratic")
        raise
    layout, theta, order = selection.layout, selection.theta, np.arange(len(component_to_class))
    (distribution,) = models.read_distributions(selection.best.model, layout, theta, order)
    gaussian = distribution.to_gaussian(layout.get_weights(theta))
    assert gaussian
    best, *candidates = map(DiscriminantCandidate.from_candidate, (selection.best, *selection.candidates))
    return _Solution(gaussian[0], component_to_class, best, tuple(candidates))
