"""`select_consensus`: the default clustering of measurements, from the choice of a partition to its model."""

from dataclasses import replace

import numpy as np

from mixtura.assessment.posterior import align_labels
from mixtura.assessment.subsample import draw_subsample
from mixtura.consensus.density_groups import DensityGroups
from mixtura.consensus.level_sets import MIN_GROUP_SIZE
from mixtura.consensus.pool import LINEAR_VIEW, TRANSFORMED_VIEW
from mixtura.consensus.problem import MAX_SAMPLE_ROWS, MAX_SELECTION_ROWS, ConsensusProblem
from mixtura.consensus.result import Basis, Consensus
from mixtura.consensus.robust import fit_robust_models
from mixtura.consensus.scores import SAME_PARTITION, Scores
from mixtura.consensus.structure import (
    Evidence,
    explains_more_items,
    find_clustered_columns,
    group_clusters,
    is_completely_separated,
    weigh_evidence,
)
from mixtura.consensus.views import Views
from mixtura.errors import InputError
from mixtura.metrics.indices import adjusted_rand
from mixtura.mixture.fitting import MixtureFit
from mixtura.mixture.summary import Alternatives
from mixtura.runtime.arrays import Integers
from mixtura.runtime.blocks import ArrayRows
from mixtura.schema.design import find_complete_rows

_MIN_COMPARED_COUNT = 4  # rows for fewer clusters than this leave nothing to compare
_MAX_UNTESTABLE_ROWS = 50  # so few rows can lie in far groups without a significant gap
_MIN_GAP_ROWS = 20
_MAX_SEPARATED_OVERLAP = 0.002
_MIN_ADEQUACY_ROWS = 500  # with fewer, BIC adds no components even for clusters that are far from Gaussian


def select_consensus(problem: ConsensusProblem, rank: int | None) -> Consensus:
    """The result of the rule, or the distinct candidate with this `rank`."""
    problem = _screen_columns(problem)
    consensus = _select_model(problem) if rank is None or rank == 1 else _fit_ranked_candidate(problem, rank)
    sample = problem.sample
    return replace(
        consensus,
        alternatives=_add_incomplete_rows(problem, consensus),
        outliers=tuple(sample.outliers.tolist()),
        sample_labels=consensus.fit.labels[sample.indices],
        compared_columns=problem.compared_columns,
    )


def _add_incomplete_rows(problem: ConsensusProblem, consensus: Consensus) -> Alternatives | None:
    """The alternatives, with the model's labels for rows that they omit for a missing value. Those err most often."""
    alternatives, labels = consensus.alternatives, consensus.fit.labels
    if not alternatives or not (consensus.basis is Basis.DENSITY or problem.compared_columns):
        return alternatives
    drawn = problem.draw_row_indices(
        MAX_SELECTION_ROWS if consensus.basis is Basis.DENSITY else MAX_SAMPLE_ROWS
    )
    is_complete = find_complete_rows(problem.rows.take(drawn).values[:, problem.pool.columns])
    omitted = np.setdiff1d(drawn[~is_complete], alternatives.indices)
    if not omitted.size:
        return alternatives
    partitions = [
        np.r_[
            align_labels(partition, labels[alternatives.indices], consensus.fit.model.n_clusters),
            labels[omitted],
        ]
        for partition in alternatives.partitions
    ]
    return replace(
        alternatives, indices=np.r_[alternatives.indices, omitted], partitions=np.array(partitions)
    )


def _select_model(problem: ConsensusProblem) -> Consensus:
    counts = problem.counts
    if not _has_candidates(problem):
        return _keep_search(problem, problem.reference or problem.search_likelihood(counts))
    groups = DensityGroups.find(problem)
    if groups and groups.is_decisive():
        return groups.fit_model()
    reference = problem.reference
    if reference and not counts and is_separated(problem, reference):
        return _keep_search(problem, reference)
    if reference and not problem.is_continuous and reference.model.n_components == 1:
        return _keep_search(problem, reference)
    scores, selected = problem.scores, problem.best_index
    indices, labels = problem.sample.indices, scores.partitions[selected].labels
    if reference and (
        adds_rare_clusters(problem, reference, indices, labels)
        or explains_more_items(
            problem.sample.values[:, problem.item_columns], reference.labels[indices], labels
        )
    ):
        return _keep_search(problem, reference)
    evidence = Evidence.CLEAR if groups and groups.is_low_dimensional else problem.evidence
    if evidence is not Evidence.CLEAR and min(counts or [1]) == 1:
        if (separated := _find_separated_candidate(problem, scores)) is not None:
            selected = separated
            evidence = Evidence.CLEAR
        elif reference and not problem.is_continuous:
            return _keep_search(problem, reference)
        elif evidence is Evidence.NONE:
            return _fit_one_population(problem)
        else:
            return _fit_candidate(problem, scores, selected, evidence)
    if groups and groups.replaces(scores, selected):
        return groups.fit_model()
    free_fit = _find_free_fit(problem, scores, selected)
    return free_fit or _fit_candidate(problem, scores, selected, evidence)


def _fit_ranked_candidate(problem: ConsensusProblem, rank: int) -> Consensus:
    if not _has_candidates(problem):
        raise InputError("--partition needs enough distinct rows, and a --k above 1, to compare partitions.")
    scores = problem.scores
    distinct = scores.rank_distinct(problem.counts)
    if not 1 <= rank <= len(distinct):
        raise InputError(f"--partition must be from 1 to {len(distinct)} for this table, not {rank}.")
    evidence = weigh_evidence(problem.pool.measurements, scores, distinct[rank - 1], problem.rng)
    return _fit_candidate(problem, scores, distinct[rank - 1], evidence)


def _has_candidates(problem: ConsensusProblem) -> bool:
    pool = problem.pool
    is_comparable = any(1 < count < pool.max_count for count in problem.counts or [2])
    return is_comparable and pool.max_count > _MIN_COMPARED_COUNT and pool.linear_search is not None


def _screen_columns(problem: ConsensusProblem) -> ConsensusProblem:
    """Principal components dilute clusters that lie in a few of many columns. Compare those alone if that shows any."""
    if not (problem.is_wide and _has_candidates(problem)) or problem.evidence is Evidence.CLEAR:
        return problem
    columns = [problem.columns[j] for j in find_clustered_columns(problem.pool.measurements, problem.rng)]
    screened = replace(problem, compared_columns=columns)
    return (
        screened if columns and _has_candidates(screened) and screened.evidence is Evidence.CLEAR else problem
    )


def _keep_search(problem: ConsensusProblem, fit: MixtureFit) -> Consensus:
    return Consensus(fit, problem.distributions, Basis.LIKELIHOOD)


def is_separated(problem: ConsensusProblem, fit: MixtureFit) -> bool:
    """Such clusters need no second opinion, and the sample may be too small to show the smallest."""
    if fit.model.n_clusters == 1 or fit.summary.sizes.min() <= 2 * len(problem.columns):
        return False
    return bool(fit.model.overlap().pairwise.max() < _MAX_SEPARATED_OVERLAP)


def adds_rare_clusters(
    problem: ConsensusProblem, fit: MixtureFit, indices: Integers, labels: Integers
) -> bool:
    """Whether `fit` has the partition `labels` of the rows at `indices`, and separate clusters too rare for those."""
    sampled, sizes = fit.labels[indices], fit.summary.sizes
    is_rare = np.bincount(sampled, minlength=len(sizes)) < MIN_GROUP_SIZE
    if not is_rare.any() or sizes.min() <= max(MIN_GROUP_SIZE, 2 * len(problem.columns)):
        return False
    if np.count_nonzero(~is_rare) != labels.max() + 1 or adjusted_rand(sampled, labels) < SAME_PARTITION:
        return False
    return bool(fit.model.overlap().pairwise[is_rare].max() < _MAX_SEPARATED_OVERLAP)


def _find_separated_candidate(problem: ConsensusProblem, scores: Scores) -> int | None:
    points = problem.pool.views[LINEAR_VIEW]
    indices = scores.rank(problem.counts) if len(points) <= _MAX_UNTESTABLE_ROWS else []
    return next((i for i in indices if is_completely_separated(points, scores.partitions[i].labels)), None)


def _fit_one_population(problem: ConsensusProblem) -> Consensus:
    reference, indices = problem.reference, problem.sample.indices
    if reference and reference.model.n_components == 1:
        return _keep_search(problem, reference)
    fit = problem.search_likelihood([1]) if reference else problem.fit_labels(indices, np.zeros_like(indices))
    return Consensus(fit, problem.distributions, Basis.ONE_POPULATION, problem.scores, problem.best_index)


def _find_free_fit(problem: ConsensusProblem, scores: Scores, selected: int) -> Consensus | None:
    """An optimum of the likelihood that has the `selected` partition: a robust model, or the search's own."""
    partition, reference, counts = scores.partitions[selected], problem.reference, problem.counts
    count = partition.n_clusters
    if not reference:
        return None
    if problem.is_gaussian and not counts and (robust := _fit_robust(problem, scores, count, reference)):
        return robust
    if reference.model.n_components != count:
        return None
    indices = problem.sample.indices
    # The candidates label imputed values as if they were observed, so the most incomplete rows are not compared.
    missing_counts = np.isnan(problem.sample.values).sum(1)
    is_compared = missing_counts <= np.quantile(missing_counts, 0.25)
    labels = reference.labels[indices]
    is_confirmed = adjusted_rand(labels[is_compared], partition.labels[is_compared]) >= SAME_PARTITION
    if counts:
        # Gaussians are adequate if no view needs more components than clusters. Their optimum is then best.
        free_counts = [fit.model.n_components for fit in problem.pool.searches.values()]
        is_adequate = 1 < min(free_counts) <= max(free_counts) <= count
        is_confirmed = is_adequate and (is_confirmed or len(indices) >= _MIN_ADEQUACY_ROWS)
    return (
        Consensus(reference, problem.distributions, Basis.CONFIRMED, scores, selected)
        if is_confirmed
        else None
    )


def _fit_robust(
    problem: ConsensusProblem, scores: Scores, count: int, reference: MixtureFit
) -> Consensus | None:
    """A model that beats every Gaussian mixture by BIC. Tails or noise may have made one of `count` clusters."""
    results = [(reference, problem.distributions)]
    counts = [k for k in (count, count - 1) if k < reference.model.n_components]
    for index in (index for k in counts for index in scores.rank([k])[:1]):
        start = problem.fit_labels(problem.sample.indices, scores.partitions[index].labels)
        results += fit_robust_models(problem, start)
    fit, distributions = min(results, key=lambda pair: pair[0].summary.best.bic)
    return None if fit is reference else Consensus(fit, distributions, Basis.ROBUST)


def _fit_candidate(problem: ConsensusProblem, scores: Scores, selected: int, evidence: Evidence) -> Consensus:
    """A model that is estimated given the `selected` partition. Without clear `evidence`, it has one group."""
    indices = problem.sample.indices
    fit = problem.fit_labels(indices, scores.partitions[selected].labels)
    groups = np.zeros(fit.model.n_clusters, np.int64)
    if evidence is Evidence.CLEAR or not problem.is_continuous:
        groups = _find_groups(problem, fit)
    alternatives = Alternatives(
        indices, scores.draw_alternatives(selected), groups, evidence is Evidence.CLEAR
    )
    return Consensus(fit, problem.distributions, Basis.SCORE, scores, selected, alternatives)


def _find_groups(problem: ConsensusProblem, fit: MixtureFit) -> Integers:
    """The group of each cluster, from the sample unless that has too few rows of a cluster to show its gap."""
    values, labels = problem.sample.values, fit.labels[problem.sample.indices]
    points = problem.pool.views[TRANSFORMED_VIEW]
    if problem.rows.n_rows > MAX_SAMPLE_ROWS and np.bincount(labels).min() < _MIN_GAP_ROWS:
        stratified = draw_subsample(problem.rows, fit.labels, problem.rng, MAX_SAMPLE_ROWS).drop_repetitions()
        values, labels = stratified.values, stratified.labels
        imputed = ArrayRows(values).gather(fit.model.impute_block)
        points = Views.from_values(imputed[:, problem.pool.columns]).transformed
    return group_clusters(points, values[:, problem.item_columns], labels, fit.summary.sizes, problem.rng)
