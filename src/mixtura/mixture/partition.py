"""`fit_partition`: the simplest mixture whose predictions reproduce a given partition.

The parameters are estimated given the labels, since free EM would drift from the clusters to their shapes.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from mixtura.distributions.base import ColumnData, Distribution
from mixtura.distributions.covariance_models import UNIT_FREE_MODELS
from mixtura.distributions.gaussian import Gaussian
from mixtura.distributions.skewed import Skewed
from mixtura.errors import InputError
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.fitting import MixtureFit, prepare_models
from mixtura.mixture.labelled import LabelledFit, LabelledSample
from mixtura.mixture.models import MixtureModels
from mixtura.mixture.summary import FitSummary
from mixtura.runtime.arrays import Floats, Integers, number_by_size
from mixtura.runtime.blocks import ArrayRows, Block, Rows
from mixtura.schema.schema import Schema
from mixtura.search.grid import Candidate, Key
from mixtura.search.samples import take_subsample

TARGET_AGREEMENT = 0.97
# Bounds on `_Trial.uncertainty`. Many components can sharpen a cut through a dense region, but not below the second.
_NEGLIGIBLE_UNCERTAINTY, _GAP_UNCERTAINTY = 0.01, 0.001

_WIDE_MODELS = ("EEI", "VEI", "shrunken-EEI")
_RIDGE_MODELS = ("shrunken-EEE", "shrunken-EEI", "shrunken-E", "EEI", "E")  # in order of preference
_MAX_NARROW_COLUMNS = 50

# Half a ring is no more Gaussian than the whole, so BIC can rise in the first rounds and fall afterwards.
_MIN_SPLIT_ROUNDS, _MAX_SPLIT_ROUNDS = 3, 7
_MIN_COMPONENT_ROWS = 5  # or one for each column, if that is more
_MAX_ITERATION_FLOPS = 5e8  # of a model with split clusters
_MIN_GAIN = 0.01  # in agreement, for which a more complex model is preferred


@dataclass(frozen=True, eq=False)
class _Trial:
    """A `fit`, and how well it reproduces the labels of `sample`."""

    fit: LabelledFit
    sample: LabelledSample

    @cached_property
    def probabilities(self) -> Floats:
        return self.fit.model.predict_proba(ArrayRows(self.sample.values))

    @cached_property
    def uncertainty(self) -> float:
        """The mean probability of the clusters other than a row's label."""
        label_probabilities = self.probabilities[np.arange(len(self.probabilities)), self.sample.labels]
        return 1 - float(np.average(label_probabilities, weights=self.sample.weights))

    @cached_property
    def agreement(self) -> float:
        """The share of the labels that are predicted, less 1 for each cluster that is never predicted."""
        predictions = self.probabilities.argmax(1)
        n_empty = self.fit.model.n_clusters - len(np.unique(predictions))
        is_reproduced = predictions == self.sample.labels
        return float(np.average(is_reproduced, weights=self.sample.weights)) - n_empty

    @cached_property
    def bic(self) -> float:
        weights = self.sample.weights
        log_likelihood = weights @ self.fit.model.score_samples(ArrayRows(self.sample.values))
        bic = self.fit.count_parameters(weights.sum()) * math.log(weights.sum()) - 2 * log_likelihood
        return float(bic)


def fit_partition(
    rows: Rows,
    schema: Schema,
    distributions: Sequence[Distribution],
    indices: Integers,
    labels: Integers,
    *,
    row_weight: float = 1.0,
) -> MixtureFit:
    """The simplest mixture that predicts `TARGET_AGREEMENT` of `labels`, or else nearly the most.

    `labels` (0 to K - 1) are the clusters of the `rows` at `indices`. The models are, in order: one component for
    each cluster, by BIC; the same with `Skewed` in place of `Gaussian`; and more and more components. The
    covariance model of a `Gaussian` among `distributions` is ignored. The fit is deterministic.
    `row_weight` is that of `SearchSettings`.
    """
    data = ColumnData(rows, take_subsample(rows), schema.columns)
    is_wide = len(schema.columns) > _MAX_NARROW_COLUMNS
    covariance_models = _WIDE_MODELS if is_wide else UNIT_FREE_MODELS
    models = prepare_models(
        data,
        schema,
        [Gaussian(d.columns, covariance_models) if isinstance(d, Gaussian) else d for d in distributions],
    )
    sample = _take_sample(rows, schema, indices, labels, models.column_selection.excluded, row_weight)

    trials = _fit_single_components(models, sample)
    if not (is_wide or _find_reproducing(trials)) and any(isinstance(d, Gaussian) for d in distributions):
        skewed = [
            Skewed(d.columns, UNIT_FREE_MODELS) if isinstance(d, Gaussian) else d for d in distributions
        ]
        trials += _fit_single_components(prepare_models(data, schema, skewed), sample)
    splits = () if is_wide and _find_reproducing(trials) else _generate_splits(models, sample)
    fit = _select_trial(trials, splits).fit
    if len(indices) < rows.n_rows:
        return _summarize_fit(fit.refit_to_predictions(rows), rows, len(indices))
    return _summarize_fit(fit, rows, None)


def _find_reproducing(trials: Sequence[_Trial]) -> _Trial | None:
    """The first of `trials` that reaches the target, and nearly the best agreement among them."""
    required = max([TARGET_AGREEMENT, *(trial.agreement - _MIN_GAIN for trial in trials)])
    return next((trial for trial in trials if trial.agreement >= required), None)


def _select_trial(trials: list[_Trial], splits: Iterable[_Trial]) -> _Trial:
    """The first of `trials` and `splits` that reaches the target, unless a later split reveals gaps.

    Two concentric Gaussians predict two rings, but with probabilities that state an overlap where there is none.
    A split with a lower BIC, under which the labels are nearly certain, is preferred to such a fit.
    """
    simplest = _find_reproducing(trials)
    if simplest and simplest.uncertainty < _NEGLIGIBLE_UNCERTAINTY:
        return simplest
    for n_rounds, trial in enumerate(splits):
        if simplest and n_rounds and trial.bic >= simplest.bic:
            if n_rounds >= _MIN_SPLIT_ROUNDS:
                break
            continue
        if trial.uncertainty < _GAP_UNCERTAINTY and trial.agreement >= TARGET_AGREEMENT:
            return trial
        trials = [*trials, trial]
        simplest = _find_reproducing(trials)
    if not trials:
        raise InputError("No model could be fitted to these clusters. Try fewer.")
    required = max(trial.agreement for trial in trials) - _MIN_GAIN
    return simplest or next(trial for trial in trials if trial.agreement >= required)


def _take_sample(
    rows: Rows, schema: Schema, indices: Integers, labels: Integers, outliers: Integers, row_weight: float
) -> LabelledSample:
    order = np.argsort(indices)
    indices, labels = indices[order], labels[order].astype(np.int64)
    block = rows.take(indices)
    weights = np.where(np.isin(indices, outliers), 0.0, block.weights)
    # A cluster of outliers, or of rows without weight, needs parameters too.
    weights[np.bincount(labels, weights)[labels] == 0] = row_weight
    return LabelledSample(schema, block.values, weights, labels, row_weight)


def _is_eligible(models: MixtureModels, name: str, n_components: int, sample: LabelledSample) -> bool:
    return not models.get_skip_reason(name, n_components, int(np.count_nonzero(sample.weights)))


def _fit_single_components(models: MixtureModels, sample: LabelledSample) -> list[_Trial]:
    """Each of `models` that does not collapse with one component for each cluster, by ascending BIC."""
    names = [name for name in models.names if _is_eligible(models, name, sample.n_clusters, sample)]
    fits = (LabelledFit.from_components(models, name, sample, sample.labels, False) for name in names)
    trials = [_Trial(fit, sample) for fit in fits if fit]
    # Rounding must not order equivalent models, of which K=1 has many: the simplest comes first.
    tie_bic = min((trial.bic for trial in trials), default=0.0) + 1e-9 * sample.weights.sum()
    return sorted(trials, key=lambda trial: max(trial.bic, tie_bic))


def _generate_splits(models: MixtureModels, sample: LabelledSample) -> Iterator[_Trial]:
    """From one component for each cluster, bisect in each round the components that cause errors."""
    selection = models.column_selection
    points = models.embed_rows(sample.values[:, selection.columns] - selection.origin)
    min_rows = max(_MIN_COMPONENT_ROWS, len(selection.columns))
    components = sample.labels
    for _ in range(_MAX_SPLIT_ROUNDS + 1):
        if not (fit := _fit_with_ridge(models, sample, components)):
            return
        yield _Trial(fit, sample)
        if 2 * fit.layout.count_iteration_flops(len(points)) > _MAX_ITERATION_FLOPS:
            return
        components, errors = _assign_components(fit.model, sample)
        n_components = len(errors)
        for k in np.flatnonzero(errors > errors.mean() / 2).tolist():
            members = np.flatnonzero((components == k) & (sample.weights > 0))
            if len(members) >= 2 * min_rows:
                is_upper = _bisect_points(points[members], sample.weights[members])
                components[members[is_upper]] = n_components + k
        if components.max() < n_components:
            return
        components = np.unique(components, return_inverse=True)[1]


def _fit_with_ridge(
    models: MixtureModels, sample: LabelledSample, components: Integers
) -> LabelledFit | None:
    """The first of `_RIDGE_MODELS` that can be fitted, with the simplest options of the other distributions."""
    names = [name for model in _RIDGE_MODELS for name in models.names if model in name.split("+")]
    for name in names or models.names:
        is_diagonal = "shrunken" not in name  # with a ridge, it needs no minimum of rows
        if not (is_diagonal or _is_eligible(models, name, int(components.max()) + 1, sample)):
            continue
        if fit := LabelledFit.from_components(models, name, sample, components, True):
            return fit
    return None


def _assign_components(model: FittedMixture, sample: LabelledSample) -> tuple[Integers, Floats]:
    """Each row's most probable component within its cluster, and the weight of the errors of each component.

    A row's probability of other clusters counts against its component, and against the most probable other one.
    """
    block = Block(sample.values, sample.weights, 0)
    probabilities = model.get_evaluator(block).compute_probabilities(block)
    is_in_cluster = model.component_to_cluster == sample.labels[:, None]
    components = np.where(is_in_cluster, probabilities, -1.0).argmax(1)
    foreign = np.where(is_in_cluster, 0.0, probabilities)
    errors = np.tile(sample.weights * foreign.sum(1), 2)
    return components, np.bincount(np.r_[components, foreign.argmax(1)], errors, model.n_components)


def _bisect_points(points: Floats, weights: Floats) -> NDArray[np.bool]:
    """Which `points` lie beyond their mean on the first principal axis."""
    centered = points - np.average(points, 0, weights)
    axis = np.linalg.eigh((centered.T * weights) @ centered)[1][:, -1]
    scores = centered @ axis
    # The farthest point fixes the sign, and the margin keeps rounding from moving a point at the mean.
    return scores * np.sign(scores[np.abs(scores).argmax()]) > 1e-9


def _summarize_fit(fit: LabelledFit, rows: Rows, searched_rows: int | None) -> MixtureFit:
    """Label all `rows`, and number the clusters by size."""
    models = fit.models
    labels = fit.model.predict(rows)
    order, sizes = number_by_size(labels, fit.model.n_clusters, rows.weights)
    model = fit.make_model(order)
    n_rows, *totals = rows.sum(partial(_sum_posteriors, model, models.column_selection.excluded)).tolist()
    best = Candidate.from_totals(
        Key(model.name, model.n_components), fit.count_parameters(n_rows), n_rows, totals, len(sizes)
    )._replace(smallest=float(sizes.min() / sizes.sum()))
    pairs = zip(models.distributions, model.distributions, strict=True)
    notes = tuple(note for prepared, fitted in pairs for note in prepared.get_notes(fitted))
    outliers = models.column_selection.excluded
    summary = FitSummary(best, (best,), "bic", sizes, 0, 1, 1, searched_rows, outliers, notes)
    return MixtureFit(model, labels, summary)


def _sum_posteriors(model: FittedMixture, outliers: Integers, block: Block) -> Floats:
    """The weighted sums of 1, the log density, and the log certainty and entropy of the cluster."""
    probabilities = model.compute_probabilities(block)
    terms = [
        np.ones(len(probabilities)),
        model.compute_log_densities(block),
        np.log(probabilities.max(1)),
        -(probabilities * np.log(probabilities.clip(1e-300))).sum(1),
    ]
    return np.array(terms) @ replace(model.evaluator.column_selection, excluded=outliers).weights(block)
