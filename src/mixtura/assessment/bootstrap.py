"""The bootstrap likelihood-ratio test of K against K + 1, and bootstrap intervals for weights and means."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mixtura.assessment.refits import Refitter, compute_log_likelihood, draw_bootstrap_counts
from mixtura.assessment.subsample import Subsample
from mixtura.engine.runs import Runs
from mixtura.errors import InputError
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.runtime.threads import parallel_map

N_BOOTSTRAP = 999
N_SEQUENTIAL_BOOTSTRAP = 199  # for each test of an enumeration
LEVEL = 0.95
_MIN_SPLITS = 3
_BATCH_FLOP_COUNT, _MAX_BATCH_LENGTH = 2e6, 32


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatioTest:
    """Twice the gain in log-likelihood from one more component: in the rows, and in samples from the fit."""

    n_components: int
    statistic: float
    replicates: Floats

    @property
    def p_value(self) -> float:
        return float(1 + (self.replicates >= self.statistic).sum()) / (1 + len(self.replicates))

    def __repr__(self) -> str:
        return (
            f"LikelihoodRatioTest({self.n_components} against {self.n_components + 1} components: statistic "
            f"{self.statistic:.4g}, p = {self.p_value:.3g}, {len(self.replicates)} replicates)"
        )


@dataclass(frozen=True, eq=False)
class Intervals:
    """Percentile intervals: `weights` is K×2, and `means` is K×p×2, or None if the model has no means."""

    weights: Floats
    means: Floats | None
    n_replicates: int
    level: float = LEVEL


def run_likelihood_ratio_test(
    model: FittedMixture,
    refitter: Refitter,
    sample: Subsample,
    n_bootstrap: int,
    rng: np.random.Generator,
    max_exceedances: int | None = None,
) -> LikelihoodRatioTest:
    """McLachlan's (1987) test. The rows and the samples get the same search, which keeps the level.

    It stops at the sample L with which `max_exceedances` have reached the statistic, and keeps the earlier samples.
    The p-value is then `max_exceedances` / L, which is still exact (Besag and Clifford 1991).
    """
    n_components, selection = refitter.n_components, refitter.column_selection
    larger = replace(refitter, n_components=n_components + 1)
    if reason := refitter.models.get_skip_reason(refitter.name, n_components + 1, len(sample.labels)):
        raise InputError(f"There is no test against {n_components + 1} components: {reason}.")
    is_missing = np.isnan(sample.values)
    n_rows, n_columns = is_missing.shape

    def compute_statistics(values: Floats, labels: Integers, rng: np.random.Generator) -> list[float]:
        """Of tables × n × p `values`, less the tables on which the smaller model collapses."""
        all_tables = [refitter.make_tiles(table) for table in values]
        fits = refitter.fit_best_starts(all_tables, labels[:, None])
        if not (indices := [index for index, fit in enumerate(fits) if fit]):
            return []
        tables, nulls = [all_tables[index] for index in indices], list(filter(None, fits))
        rows = selection.select_values(Block.from_values(values[indices].reshape(-1, n_columns)))
        points = refitter.models.embed_rows(rows).reshape(len(indices), n_rows, -1)
        null_labels = np.array(list(map(refitter.compute_labels, tables, nulls, strict=True)))
        alternatives = larger.fit_best_starts(tables, _split_clusters(points, null_labels, n_components, rng))
        return [
            max(0.0, 2 * (compute_log_likelihood(tiles, run) - compute_log_likelihood(tiles, null)))
            if run
            else 0.0
            for tiles, null, run in zip(tables, nulls, alternatives, strict=True)
        ]

    def simulate_statistics(count: int, rng: np.random.Generator) -> list[float]:
        values, labels = model.simulate_tables(sample.values, count, rng)
        values = np.where(is_missing, np.nan, values.reshape(count, n_rows, n_columns))
        return compute_statistics(np.ascontiguousarray(values), labels.reshape(count, -1), rng)

    if not (observed := compute_statistics(sample.values[None], sample.labels[None], rng)):
        raise InputError(
            f"test=True failed: {refitter.name} with n_components={n_components} collapses when it is refitted."
        )
    statistic = float(observed[0])
    replicates = np.empty(0)
    n_remaining = n_bootstrap
    n_needed = max_exceedances or n_bootstrap + 1
    while n_remaining:
        count = min(n_remaining, max(n_needed, len(replicates) // 2))
        n_remaining -= count
        replicates = np.append(
            replicates, _replicate("Testing", simulate_statistics, count, refitter, n_rows, rng)
        )
        if len(exceedances := np.flatnonzero(replicates >= statistic)) >= n_needed:
            return LikelihoodRatioTest(n_components, statistic, replicates[: exceedances[n_needed - 1]])
    return LikelihoodRatioTest(n_components, statistic, replicates)


def _split_clusters(points: Floats, labels: Integers, n_clusters: int, rng: np.random.Generator) -> Integers:
    """For each table, partitions that halve one cluster, across a random direction near its principal axis.

    The new cluster has the label `n_clusters`, so any noise moves from that label to the next.
    """
    members = labels[:, None] == np.arange(max(n_clusters, _MIN_SPLITS))[:, None] % n_clusters
    masks = members.astype(float)
    centers = masks @ points / masks.sum(2, keepdims=True).clip(1)

    def project(directions: Floats) -> Floats:
        return (directions @ points.mT - (directions * centers).sum(2, keepdims=True)) * masks

    scores = project(project(rng.standard_normal(centers.shape)) @ points)
    return np.where(scores > 0, n_clusters, (labels + (labels == n_clusters))[:, None])


def compute_intervals(
    model: FittedMixture, refitter: Refitter, sample: Subsample, n_bootstrap: int, rng: np.random.Generator
) -> Intervals:
    """Intervals around the weights and means of `model`, from refits to resampled rows. Those start at the fit."""
    n_rows, layout = len(sample.values), refitter.layout
    if not (center := refitter.fit_labels(refitter.make_tiles(sample.values), sample.labels)):
        raise InputError(
            f"intervals=True failed: {refitter.name} with n_components={model.n_components} collapses when it is "
            "refitted."
        )

    def read_estimates(run: Runs) -> Floats:
        shares = layout.get_weights(run.theta) * (1 - layout.get_noise_weight(run.theta))
        return np.concatenate([shares[:, None], model.stack_means(refitter.read_distributions(run))], axis=1)

    draw_counts = partial(draw_bootstrap_counts, n_rows)
    deviations = resample_estimates(
        refitter, center, sample.values, draw_counts, read_estimates, n_bootstrap, rng
    )
    shifts = np.quantile(deviations, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0).transpose(1, 2, 0)
    # The table's estimates vary less than a subsample's, by the root of the ratio of their sizes.
    masses = np.ones(layout.n_labels)
    masses[sample.labels] = sample.masses
    masses = masses[: model.n_components]
    weights = (
        model.component_shares[:, None] + shifts[:, 0] * (np.sqrt(masses) / sample.masses.mean())[:, None]
    )
    means = None
    if model.measurement_columns.size:
        means = model.means[..., None] + shifts[:, 1:] / np.sqrt(masses)[:, None, None]
    return Intervals(weights.clip(0, 1), means, len(deviations))


def resample_estimates(
    refitter: Refitter,
    center: Runs,
    values: Floats,
    draw_weights: Callable[[np.random.Generator], Floats],
    read_estimates: Callable[[Runs], Floats],
    n_bootstrap: int,
    rng: np.random.Generator,
) -> Floats:
    """The estimates of each refit to the reweighted `values`, less those of `center`, at which the refits start."""

    def refit_resamples(count: int, rng: np.random.Generator) -> list[Floats]:
        estimates = []
        for _ in range(count):
            weights = draw_weights(rng)
            drawn = weights.nonzero()[0]  # over a third of the rows are not
            tiles = refitter.make_tiles(values.take(drawn, 0), weights[drawn])
            if run := refitter.fit_parameters(tiles, center.theta):
                estimates.append(read_estimates(run))
        return estimates

    estimates = _replicate("Resampling", refit_resamples, n_bootstrap, refitter, len(values), rng)
    return estimates - read_estimates(center)


def _replicate(
    stage: str,
    compute_batch: Callable[[int, np.random.Generator], list[Any]],
    count: int,
    refitter: Refitter,
    n_rows: int,
    rng: np.random.Generator,
) -> Floats:
    """The results that `compute_batch` gives for `count` samples, in batches that spread Python's overhead."""
    length = int(np.clip(_BATCH_FLOP_COUNT / (refitter.layout.flop_count * n_rows), 1, _MAX_BATCH_LENGTH))
    sizes = np.diff(np.r_[0:count:length, count]).tolist()
    with progress.stage(stage, count) as advance, refitter.limit_threads(n_rows):

        def run_batch(job: tuple[int, np.random.Generator]) -> list[Any]:
            results = compute_batch(*job)
            advance(job[0])
            return results

        batches = parallel_map(run_batch, list(zip(sizes, rng.spawn(len(sizes)), strict=True)))
    if not (results := [result for batch in batches for result in batch]):
        raise InputError("The model collapsed in every bootstrap sample. Try fewer components.")
    return np.array(results)
