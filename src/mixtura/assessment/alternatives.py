"""The assessment of a partition that was chosen among several: the others stand for doubt about the model."""

from dataclasses import replace

import numpy as np

from mixtura.assessment.error_rates import compute_confusion, find_majority_labels, summarize_draws
from mixtura.assessment.posterior import PosteriorDraws, align_labels
from mixtura.assessment.result import Assessment
from mixtura.assessment.stability import compute_best_jaccard
from mixtura.assessment.subsample import Subsample, draw_subsample
from mixtura.difficulty.overlap import Overlap
from mixtura.errors import InputError
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.summary import Alternatives
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Rows

_MIN_DRAWS = 240
_MAX_DISTANT_OVERLAP = 1e-6  # of spherical clusters about 10 standard deviations apart
_MIN_WHOLE_SHARE = 0.98  # a table without its few outliers is not reported as a sample


def assess_alternatives(
    model: FittedMixture,
    rows: Rows,
    labels: Integers,
    sizes: Floats,
    alternatives: Alternatives,
    rng: np.random.Generator,
) -> Assessment:
    """Compare `labels` with `alternatives`. Nothing is refitted."""
    n_clusters, n_labels = model.n_clusters, len(sizes)
    if not np.isin(alternatives.partitions, np.arange(n_labels)).all():
        raise InputError(f"The labels of alternatives.partitions must be from 0 to {n_labels - 1}.")
    sample, partitions = _take_compared_rows(rows, labels, sizes, alternatives, rng)
    aligned = np.array([align_labels(partition, sample.labels, n_labels) for partition in partitions])
    groups = alternatives.groups
    aligned = _drop_implausible(sample.labels, aligned, model, groups)
    probabilities = model.predict_proba(ArrayRows(sample.values))
    drawn = draw_around_alternatives(sample.labels, aligned, probabilities, rng)
    jaccard = np.mean([compute_best_jaccard(sample.labels, other, n_labels) for other in aligned], axis=0)
    # The model's own overlap ignores the alternatives, so it would contradict the error estimate.
    joint = compute_confusion(sample, drawn, n_labels).T[:n_clusters]
    overlap = Overlap(joint[:, :n_clusters] / joint.sum(1, keepdims=True).clip(np.finfo(float).tiny))
    result = summarize_draws(sample, sizes, PosteriorDraws(drawn), jaccard[:n_clusters], overlap, groups)
    if len(sample.labels) >= _MIN_WHOLE_SHARE * sizes.sum():
        result = replace(result, assessed_rows=None)
    compared_rows, positions = np.unique(sample.indices, return_index=True)
    return replace(
        result,
        n_alternatives=len(np.unique(aligned, axis=0)),
        compared_rows=compared_rows,
        disagreement=(aligned != sample.labels).mean(0)[positions],
        model_misclassification=float(np.average(1 - probabilities.max(1), weights=sample.masses)),
        is_clustered=alternatives.is_clustered,
    )


def _drop_implausible(
    labels: Integers, aligned: Integers, model: FittedMixture, groups: Integers
) -> Integers:
    """`aligned` without the partitions in which a cluster joins rows of a distant one, or `labels` alone if all do.

    A method that misses a small cluster bisects a large one instead, which is no evidence against either.
    """
    n_labels = model.n_clusters + 1  # the last is that of any noise
    clusters = np.setdiff1d(labels, [model.n_clusters])

    def is_plausible(partition: Integers) -> bool:
        destinations = find_majority_labels(labels, partition, n_labels)[clusters]
        hosts = find_majority_labels(partition, labels, n_labels)[destinations]
        # The overlap of some models is slow to simulate, so it is the last condition.
        return not any(
            host < model.n_clusters
            and groups[cluster] != groups[host]
            and model.overlap().pairwise[cluster, host] < _MAX_DISTANT_OVERLAP
            for cluster, host in zip(clusters, hosts, strict=True)
        )

    is_kept = list(map(is_plausible, aligned))
    return aligned[is_kept] if any(is_kept) else labels[None]


def draw_around_alternatives(
    labels: Integers, aligned: Integers, probabilities: Floats, rng: np.random.Generator
) -> Integers:
    """Possible true partitions, draws × n, equally many from each of the m × n `aligned` alternatives.

    A row that an alternative moves out of its cluster keeps that label. Any other row is drawn from the model's
    `probabilities` (n × K), so a row that both put in doubt counts once.
    """
    repeated = aligned.repeat(-(-_MIN_DRAWS // len(aligned)), axis=0)
    uniforms = rng.random(repeated.shape)
    drawn = np.zeros_like(repeated)
    for bounds in probabilities.cumsum(1).T[:-1]:
        drawn += uniforms >= bounds
    return np.where(repeated == labels, drawn, repeated)


def _take_compared_rows(
    rows: Rows, labels: Integers, sizes: Floats, alternatives: Alternatives, rng: np.random.Generator
) -> tuple[Subsample, Integers]:
    """A subsample of the rows at `alternatives.indices` that stands for the table, and its alternative labels."""
    indices, positions = np.unique(alternatives.indices, return_index=True)
    block = rows.take(indices)
    sample = draw_subsample(ArrayRows(block.values, block.weights), labels[indices], rng)
    partitions = alternatives.partitions[:, positions[sample.indices]]
    masses = sample.masses
    if len(indices) < rows.n_rows:
        masses = (sizes[sample.labels] / np.bincount(sample.labels)[sample.labels]).clip(1)
    return replace(sample, masses=masses, indices=indices[sample.indices]), partitions
