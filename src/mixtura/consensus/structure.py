"""Whether a partition shows clusters, or only slices of one population."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import ndtri

from mixtura.assessment.gaussian_view import GaussianView
from mixtura.assessment.subsample import Subsample
from mixtura.consensus.candidates import EARLY_STOPPING, get_searched_models
from mixtura.consensus.density import add_jitter, is_continuous
from mixtura.consensus.scores import MIN_CLUSTERED_SCORE, Scores
from mixtura.consensus.views import Views, find_bimodal_columns, reduce_dimension, standardize
from mixtura.distributions.student import StudentT
from mixtura.errors import InputError
from mixtura.metrics.counts import contingency
from mixtura.metrics.gaps import compute_gap_evidence
from mixtura.metrics.heaping import spread_heaps
from mixtura.mixture.fitting import fit_gaussian, fit_mixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.schema import Schema

# Simulated single populations stay below these; see docs/default-method.md.
_MIN_GAP_EVIDENCE = 3.4
_MIN_GAIN_PER_ROW, _MIN_BIC_GAIN = 0.04, 6.0
_DECISIVE_BIC_DIFFERENCE = 10.0  # "very strong" evidence (Kass and Raftery 1995)


class Evidence(Enum):
    """How far the rows show clusters. `INCONCLUSIVE` rows suit a mixture about as well as one population."""

    NONE = auto()
    INCONCLUSIVE = auto()
    CLEAR = auto()


def weigh_evidence(values: Floats, scores: Scores, selected: int, rng: np.random.Generator) -> Evidence:
    """The evidence of a gap or of dependence for the `selected` partition of the measurements `values`."""
    if not scores.support.any():  # no mixture is better than one component
        return Evidence.NONE
    labels = scores.partitions[selected].labels
    if has_gap(values, [labels, scores.partitions[scores.rank([2])[0]].labels], rng):
        return Evidence.CLEAR
    return weigh_dependence(values, labels, scores.total[selected], rng)


def group_clusters(
    points: Floats, item_codes: Floats, labels: Integers, sizes: Floats, rng: np.random.Generator
) -> Integers:
    """The group of each cluster: see `assessment.groups`. `sizes` are those in the whole table."""
    (n_rows, n_columns), values = points.shape, np.hstack([points, item_codes])
    sample = Subsample(values, labels, np.ones(n_rows), np.arange(n_rows))
    view = GaussianView.from_sample(sample, np.arange(n_columns), range(n_columns, values.shape[1]))
    return view.find_groups(view.fit_clusters(len(sizes)), sizes, rng)


def is_completely_separated(points: Floats, labels: Integers) -> bool:
    """Whether all distances within clusters are below all between them. A few rows can show this, but no gap."""
    distances, is_within = pdist(points), pdist(labels[:, None]) == 0
    return bool(np.bincount(labels).min() > 2 and distances[is_within].max() < distances[~is_within].min())


def explains_more_items(item_codes: Floats, labels: Integers, baseline: Integers) -> bool:
    """Whether BIC decisively prefers `labels` to `baseline` for two items. One alone may merely be a grouping."""

    def compute_gain(codes: Floats, partition: Integers) -> float:
        table = contingency(partition[~np.isnan(codes)], codes[~np.isnan(codes)])
        return table.deviance - table.degrees_of_freedom * np.log(table.total)

    observed = [codes for codes in item_codes.T if not np.isnan(codes).all()]
    gains = [compute_gain(codes, labels) - max(compute_gain(codes, baseline), 0) for codes in observed]
    return sum(gain > _DECISIVE_BIC_DIFFERENCE for gain in gains) > 1


def find_clustered_columns(values: Floats, rng: np.random.Generator) -> list[int]:
    """The indices of the bimodal columns, if one has a gap that is significant although it is the best of all."""
    observed = {j: values[~np.isnan(values[:, j]), j] for j in find_bimodal_columns(values).tolist()}
    continuous = {j: column for j, column in observed.items() if is_continuous(column)}
    min_evidence = np.sqrt(_MIN_GAP_EVIDENCE**2 + 2 * np.log(values.shape[1]))
    for column in continuous.values():
        scores = _jitter_columns(column[:, None], rng)
        if compute_gap_evidence(scores, scores[:, 0] > (scores.min() + scores.max()) / 2) > min_evidence:
            return list(continuous)
    return []


def has_gap(values: Floats, partitions: Sequence[Integers], rng: np.random.Generator) -> bool:
    """Whether the density is significantly thinner between some cluster and the other rows than on both sides."""
    if not (scores := _jitter_columns(values, rng)).size:
        return False
    points = Views.from_values(scores).transformed
    return any(
        compute_gap_evidence(points, labels == k) > _MIN_GAP_EVIDENCE
        for labels in partitions
        for k in np.unique(labels)
    )


def weigh_dependence(values: Floats, labels: Integers, score: float, rng: np.random.Generator) -> Evidence:
    """Compare a mixture from `labels`, which have this `score`, with one t distribution on the normal scores.

    Normal scores remove each column's own shape, and the t distribution absorbs heavy tails. Clusters that touch
    leave no gap, but they still show in how the columns depend on each other.
    """
    ranks = _jitter_columns(values, rng).argsort(0).argsort(0)
    n_rows, n_columns = ranks.shape
    if n_columns < 2 or score <= MIN_CLUSTERED_SCORE:
        return Evidence.NONE
    points = reduce_dimension(ndtri((ranks + 0.5) / n_rows))
    schema = Schema.from_categories([None] * points.shape[1])
    try:
        single = fit_mixture(points, schema, [StudentT(model=("EEI", "EEE"))], n_components=1)
        # The shrunken models' criterion is comparable only with their own for one component.
        gaussian, several = (
            fit_gaussian(points, model=get_searched_models(points), init=start, **EARLY_STOPPING)
            for start in (np.zeros_like(labels), labels)
        )
    except InputError:  # the clusters are too small for any mixture
        return Evidence.NONE
    gain = min(single.summary.best.bic, gaussian.summary.best.bic) - several.summary.best.bic
    if gain > max(_MIN_BIC_GAIN, 2 * _MIN_GAIN_PER_ROW * n_rows):
        return Evidence.CLEAR
    return Evidence.INCONCLUSIVE if gain > -_DECISIVE_BIC_DIFFERENCE else Evidence.NONE


def _jitter_columns(values: Floats, rng: np.random.Generator) -> Floats:
    """Standardised columns without ties or heaps, between which there would be gaps."""
    scores = standardize(values)
    for column in scores.T:
        column[:] = add_jitter(column, rng) + (spread_heaps(column, rng) - column)
    return scores
