"""The default method for measurements: its fit, selection table, methods sentences and verdict."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from mixtura.analysis.inputs import Inputs
from mixtura.analysis.mixtures import build_result, prepare_problem
from mixtura.analysis.options import Options
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.selection import Selection
from mixtura.consensus.density_groups import N_SUBSAMPLES
from mixtura.consensus.large_tables import fit_consensus
from mixtura.consensus.problem import ConsensusProblem
from mixtura.consensus.reassessment import record_options
from mixtura.consensus.result import Basis, Consensus
from mixtura.consensus.scores import DIFFERENT_PARTITION, SAME_PARTITION, Scores
from mixtura.metrics.indices import adjusted_rand
from mixtura.mixture.noise import NOISE_LABEL

_MAX_NAMED_ROWS = 8
_SCORE_TIE = 0.1
_SEPARATION_TIE = 0.25  # two partitions that are equal by symmetry differ by up to this in 400 rows

_RULE = (
    "We partitioned the rows by k-means, Ward's method [ward], spectral clustering [spectral] and Gaussian "
    "mixtures, for several numbers of clusters, both after standardising the columns and after a power transform "
    "[yeo-johnson]. Each partition was scored by its agreement with the others, the support of BIC for its number "
    "of clusters, and its separation, less a penalty for each cluster."
)
_DENSITY_RULE = (
    "We divided the rows wherever the density between two groups was significantly below that in both."
)


def fit_consensus_analysis(method: str, inputs: Inputs, options: Options) -> AnalysisResult:
    """`method` is the family of mixtures that suits the columns."""
    problem = prepare_problem(method, inputs, replace(options, partition=None))
    consensus_problem = ConsensusProblem(
        problem.rows, problem.schema, problem.distributions, problem.weighting, options.k, options.seed
    )
    consensus = fit_consensus(consensus_problem, options.partition)
    if consensus.alternatives:
        consensus = replace(
            consensus, fit=record_options(consensus.fit, consensus_problem, options.partition)
        )
    if consensus.distributions is not problem.distributions:
        method, problem = "auto", problem._replace(distributions=consensus.distributions)
    analysis = build_result(
        method,
        inputs,
        options,
        problem,
        consensus.fit,
        _make_selection(consensus, options),
        consensus.alternatives,
    )
    return replace(
        analysis,
        selection=analysis.selection or Selection.from_summary(consensus.fit.summary),
        methods=(
            *_describe_screening(consensus, inputs),
            *_describe_rule(consensus, options),
            *analysis.methods,
        ),
        verdict=(
            *analysis.verdict,
            *_describe_density_groups(consensus),
            *_describe_outliers(consensus, inputs),
            *_describe_rivals(consensus, options),
        ),
        json_fields=analysis.json_fields | {"basis": consensus.basis.value},
    )


def _make_selection(consensus: Consensus, options: Options) -> Selection | None:
    if consensus.basis is Basis.SCORE and consensus.scores:
        return _tabulate_scores(consensus.scores, consensus.selected, options)
    if consensus.basis is Basis.ONE_POPULATION:  # the verdict would blame the search for the lack of larger K
        return None
    return Selection.from_summary(consensus.fit.summary)


def _tabulate_scores(scores: Scores, selected: int, options: Options) -> Selection:
    """The best partition for each number of clusters."""
    best = {scores.partitions[index].n_clusters: index for index in reversed(scores.rank(options.k))}
    best[scores.partitions[selected].n_clusters] = selected
    counts = sorted(best)
    indices = [best[count] for count in counts]
    table = pd.DataFrame(
        {
            "n_clusters": counts,
            "source": [scores.partitions[index].format_source() for index in indices],
            "agreement": scores.agreement[indices],
            "support": scores.support[indices],
            "separation": scores.separation[indices],
            "score": scores.total[indices],
        }
    )
    return Selection(table, "score", indices.index(selected), "the highest score among many partitions")


def _describe_screening(consensus: Consensus, inputs: Inputs) -> Iterator[str]:
    if consensus.compared_columns:
        names = ", ".join(inputs.schema.names[index] for index in consensus.compared_columns)
        yield f"The principal components showed no clusters, so we compared the most bimodal columns ({names})."


def _describe_rule(consensus: Consensus, options: Options) -> Iterator[str]:
    match consensus.basis:
        case Basis.DENSITY:
            yield _DENSITY_RULE
            yield f"The same rule on {N_SUBSAMPLES} subsamples gave other plausible partitions."
        case Basis.ONE_POPULATION:
            yield _RULE
            yield "The best showed no gap and no dependence that one population would lack, so none was kept."
        case Basis.CONFIRMED:
            yield _RULE
            yield "The best had as many clusters as the mixture with the lowest BIC, so that mixture was kept."
        case Basis.ROBUST:
            yield _RULE
            yield "From the best, a model for heavy tails or noise reached a lower BIC than any Gaussian mixture."
        case Basis.SCORE if consensus.scores:
            partition = consensus.scores.partitions[consensus.selected]
            yield _RULE
            subject = (
                f"We took the distinct partition of rank {options.partition}, which"
                if options.partition
                else "The best"
            )
            yield f"{subject} had {partition.n_clusters} clusters ({partition.format_source()})."


def _describe_density_groups(consensus: Consensus) -> Iterator[str]:
    if consensus.basis is Basis.DENSITY and consensus.alternatives:
        yield "The clusters were found at gaps in the density, so they can have any shape."
        model = consensus.fit.model
        if model.has_composite_clusters:
            yield f"The model follows their shapes with {model.n_components} components, which are not subgroups."
        if n_failed := N_SUBSAMPLES + 1 - len(consensus.alternatives.partitions):
            yield f"One of the gaps is weak: {n_failed} of {N_SUBSAMPLES} subsamples show fewer clusters."


def _describe_outliers(consensus: Consensus, inputs: Inputs) -> Iterator[str]:
    """Far rows that the model has put into a cluster of ordinary rows."""
    fit = consensus.fit
    numbers = [
        str(inputs.table.get_global_row_number(index))
        for index in consensus.outliers
        if fit.labels[index] != NOISE_LABEL
        and fit.summary.sizes[fit.labels[index]] > 2 * len(consensus.outliers)
    ]
    if numbers:
        listed = ", ".join(numbers[:_MAX_NAMED_ROWS]) + (
            " and more" if len(numbers) > _MAX_NAMED_ROWS else ""
        )
        subject = f"Rows {listed} lie" if len(numbers) > 1 else f"Row {listed} lies"
        yield f"{subject} far from all others: check for errors."


def _describe_rivals(consensus: Consensus, options: Options) -> Iterator[str]:
    """A clearly different result that is nearly as good, with the option that gives it."""
    if not (scores := consensus.scores) or options.partition:
        return
    selected, count = consensus.selected, scores.partitions[consensus.selected].n_clusters
    if consensus.basis is Basis.ONE_POPULATION:
        yield f"To divide the rows into segments all the same, give their number: --k {count} scores highest."
        return

    def compare_with_result(index: int) -> float:
        """The result's labels are the model's, which can be far from the selected candidate's."""
        return adjusted_rand(consensus.sample_labels, scores.partitions[index].labels)

    # A given K is compared with the others only if the rows have clusters at all.
    is_clustered = consensus.alternatives is None or consensus.alternatives.is_clustered
    for index in scores.rank(None if is_clustered else options.k):
        other_count, gain = scores.partitions[index].n_clusters, scores.total[index] - scores.total[selected]
        if gain > -_SCORE_TIE and other_count != count and compare_with_result(index) < SAME_PARTITION:
            comparison = "scores higher" if gain > _SCORE_TIE else "is nearly as good"
            yield f"A partition into {other_count} clusters {comparison}: --k {other_count} gives it."
            break
    for index in scores.rank_distinct(options.k)[1:2]:
        # Candidates that split their votes between two equally separated partitions give the two unequal scores.
        is_close = (
            scores.total[index] > scores.total[selected] - _SCORE_TIE
            or scores.separation[index] > scores.separation[selected] - _SEPARATION_TIE
        )
        rand_index = compare_with_result(index)
        if is_close and scores.partitions[index].n_clusters == count and rand_index < DIFFERENT_PARTITION:
            yield (
                f"A clearly different partition (adjusted Rand index {rand_index:.2f}) is "
                "nearly as good: --partition 2 gives it."
            )
