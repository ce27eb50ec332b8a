"""The verdict, the headline figures and the methods sentences of an assessment."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mixtura.analysis.options import Options
from mixtura.analysis.result import AnalysisResult, ObjectKind
from mixtura.assessment.bootstrap import Intervals
from mixtura.assessment.result import Assessment
from mixtura.assessment.stability import N_RESAMPLES
from mixtura.assessment.verdict import MIN_CLUSTER_ROWS
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.schema.names import format_list
from mixtura.tables.formats import (
    choose_unit_spec,
    format_count,
    format_number,
    format_quantity,
)
from mixtura.tables.table import ResultTable

_MAX_NAMED_CLUSTERS = 3


def add_assessment(
    analysis: AnalysisResult, options: Options, assess: Callable[[], Assessment] | None
) -> AnalysisResult:
    """The analysis with its verdict. A fit that cannot be assessed is still a result."""
    if assess is None or not options.assess:
        return _add_unassessed_verdict(analysis)
    if len(analysis.names) == 1 and (options.k == (1,) or options.height is not None) and not options.test:
        return replace(
            analysis, verdict=("One cluster was asked for, so this says nothing on the number of groups.",)
        )
    try:
        assessment = assess()
    except InputError as error:
        if options.test or options.intervals:
            raise
        return _add_unassessed_verdict(
            replace(analysis, notes=(*analysis.notes, f"There is no assessment. {error}"))
        )
    verdict = [*assessment.verdict(first=1), *_name_isolated_rows(analysis)]
    if (
        options.k != (1,)
        and (selection := analysis.selection)
        and selection.counts[selection.ranked].max() == 1
    ):
        verdict.append(
            "No model with more clusters could be fitted to these rows, so there may still be several."
        )
    has_merged = assessment.n_groups < len(analysis.names)
    return replace(
        analysis,
        assessment=assessment,
        assigner=replace(analysis.assigner, groups=assessment.groups if has_merged else None),
        overlap=analysis.overlap or assessment.overlap,
        verdict=tuple(verdict),
        headlines=tuple(_format_headlines(assessment, _get_reported_sizes(analysis))),
        methods=(
            *analysis.methods,
            *_describe_assessment(assessment, is_fitted=analysis.overlap is not None),
        ),
        extra_tables=(
            *analysis.extra_tables,
            *([_tabulate_intervals(analysis, assessment.intervals)] if assessment.intervals else []),
        ),
    )


def _name_isolated_rows(analysis: AnalysisResult) -> Iterator[str]:
    """A sentence with the rows of the clusters that are too small to be groups, so that the user can look them up."""
    is_small = analysis.member_counts < MIN_CLUSTER_ROWS
    if analysis.objects != ObjectKind.ROW or is_small.all():
        return
    for cluster in np.flatnonzero(is_small & (analysis.row_counts > 0))[:_MAX_NAMED_CLUSTERS].tolist():
        indices = np.flatnonzero(analysis.labels == cluster).tolist()
        numbers = list(map(analysis.inputs.table.get_global_row_number, indices))
        noun = "rows" if len(numbers) > 1 else "row"
        yield f"Cluster {cluster + 1} is only {noun} {format_list(numbers)}. Check the values there for errors."


def _add_unassessed_verdict(analysis: AnalysisResult) -> AnalysisResult:
    n_clusters = len(analysis.names)
    objects = format_quantity(_get_reported_sizes(analysis).sum(), analysis.objects)
    verdict: tuple[str, ...] = (
        f"The {objects} were put into {format_quantity(n_clusters, 'cluster')}.",
        f"Whether these are real groups, and how many {analysis.objects}s are misassigned, was not assessed.",
    )
    verdict = verdict[:n_clusters]
    if analysis.assigner.has_noise:
        share = analysis.noise_size / (analysis.noise_size + analysis.sizes.sum())
        verdict = (*verdict, f"The other {share:.1%} of the rows are noise, and belong to no cluster.")
    return replace(analysis, verdict=verdict)


def _get_reported_sizes(analysis: AnalysisResult) -> Floats:
    """Sentences count rows, which sampling weights do not."""
    return analysis.sizes if analysis.weights_count_rows else analysis.row_counts


def _format_headlines(assessment: Assessment, sizes: Floats) -> Iterator[tuple[str, str, str]]:
    n_clusters = len(assessment.sizes)
    n_rows = format_count(assessment.n_rows)
    if n_clusters == 1:
        yield "Groups", "1", ""
        yield "Rows", n_rows, ""
        return
    composition = f"made of {n_clusters} clusters" if n_clusters > assessment.n_groups else "one cluster each"
    yield "Groups", str(assessment.n_groups), composition
    yield "Rows", n_rows, f"{format_count(sizes.min())} in the smallest cluster"
    low, high = assessment.interval
    yield (
        "In the wrong cluster",
        f"{assessment.misclassification:.1%}",
        f"90% interval {low:.1%} to {high:.1%}",
    )
    least_stable = int(np.nan_to_num(assessment.stability).argmin())
    stability = format_number(assessment.stability[least_stable], ".2f")
    yield "Lowest stability", stability, f"cluster {least_stable + 1}; 1 is best"


def _describe_assessment(assessment: Assessment, *, is_fitted: bool) -> Iterator[str]:
    low, high = assessment.interval
    estimate = f"{assessment.misclassification:.1%} (90% interval {low:.1%} to {high:.1%})"
    if len(assessment.sizes) > 1 and assessment.n_alternatives:
        partitions = format_quantity(assessment.n_alternatives, "plausible partition")
        yield (
            f"The share of misassigned rows was estimated from the disagreement with {partitions}, together with the "
            f"model's membership probabilities: {estimate}. Stability is a cluster's mean Jaccard index in that "
            "comparison [stability]."
        )
    elif len(assessment.sizes) > 1:
        if not is_fitted:
            yield "Overlap [overlap] and misassignment were judged under a model fitted to each cluster."
        yield (
            "The share of misassigned rows was estimated from simulated partitions that allow for the error in the "
            f"parameters: {estimate}. Stability is a cluster's mean Jaccard index over {N_RESAMPLES} bootstrap "
            "samples [stability]."
        )
    if assessment.is_one_trait:
        yield (
            "The clusters count as one group, since a nominal response model with one normally distributed trait "
            "fitted better and the rows had no gap along that trait."
        )
    elif assessment.n_groups < len(assessment.sizes):
        groups = format_quantity(assessment.n_groups, "group")
        yield f"Clusters with no clear gap between them were merged [merging], which left {groups}."
    if assessment.assessed_rows:
        yield f"This assessment used {assessment.assessed_rows:,} of the rows."
    if test := assessment.test:
        yield (
            f"A bootstrap likelihood-ratio test [test] of {test.n_components} against {test.n_components + 1} "
            f"components gave the statistic {test.statistic:.2f}, p = {test.p_value:.2g} "
            f"({len(test.replicates)} samples)."
        )


def _tabulate_intervals(analysis: AnalysisResult, intervals: Intervals) -> ResultTable:
    row_names = ["Weight"]
    row_specs = [".1%"]
    bounds = intervals.weights[None]
    if intervals.means is not None and (profiles := analysis.profiles):
        row_names += profiles.columns
        row_specs += map(choose_unit_spec, profiles.spread)
        means = np.where((analysis.member_counts == 1)[:, None, None], np.nan, intervals.means)
        bounds = np.concatenate([bounds, means.swapaxes(0, 1)])
    return ResultTable.from_matrix_pair(
        "intervals",
        f"{intervals.level:.0%} intervals of the weights and means",
        {"lower": bounds[..., 0], "upper": bounds[..., 1]},
        row_names,
        analysis.names,
        row_specs=row_specs,
        index_heading="Parameter",
        template="{} to {}",
        caption=f"Percentile intervals from {intervals.n_replicates} bootstrap samples.",
    )
