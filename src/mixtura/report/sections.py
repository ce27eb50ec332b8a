"""The tables, figures and sentences of a report, for the parts that an `AnalysisResult` has."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mixtura.analysis.curves import CurveSample
from mixtura.analysis.naming import edit_sentence
from mixtura.analysis.result import AnalysisResult
from mixtura.analysis.sample import MAX_ROWS, PlotSample
from mixtura.analysis.selection import SELECTION_COLUMNS
from mixtura.plot import (
    certainty,
    criteria,
    curves,
    distributions,
    effects,
    items,
    means,
    outlines,
    points,
    style,
    trees,
)
from mixtura.tables.apa import format_statistic
from mixtura.tables.formats import (
    format_quantity,
)
from mixtura.tables.table import ResultTable

_MAX_CANDIDATES = 10
_MAX_PAIRED_COLUMNS = 5  # with more, the report has a projection and the pairs of a subset
_PAIRED_SUBSET_SIZE = 4
_MAX_PLOTTED_CLUSTERS = 60
_MAX_PLOTTED_PREDICTORS = 3
_MAX_PLOTTED_COVARIATES = 8


class Drawing(NamedTuple):
    """A figure, with the stem of its file's `name`, its `title`, and the `note` below it."""

    name: str
    title: str
    figure: Figure
    note: str


Part = ResultTable | Drawing | str


def build_sections(analysis: AnalysisResult) -> dict[str, list[Part]]:
    """The parts under each heading. A table of `analysis` that none of them has is added by `build_report`."""
    has_plots = len(analysis.names) <= _MAX_PLOTTED_CLUSTERS
    sample = analysis.draw_sample() if has_plots else None
    certainty_title = "Uncertainty and stability" if analysis.assessment else "Uncertainty"
    builders = {
        "Choice of the model": _build_selection_section(analysis),
        f"{analysis.assigner.noun.capitalize()} profiles": _build_profiles_section(analysis, sample),
        f"The {analysis.objects}s": _build_objects_section(analysis, sample),
        "Overlap": _build_overlap_section(analysis) if has_plots else (),
        certainty_title: _build_certainty_section(analysis, sample),
        "Covariates and outcomes": _build_effects_section(analysis),
    }
    return {title: list(parts) for title, parts in builders.items()}


def _draw_figure(
    plot: Callable[..., Any], size: tuple[float, float], *arguments: Any, **options: Any
) -> Figure:
    figure, (ax,) = style.create_panels(size=size)
    plot(*arguments, ax=ax, **options)
    return figure


def _build_selection_section(analysis: AnalysisResult) -> Iterator[Part]:
    if (selection := analysis.selection) is None:
        return
    if len(selection.table) > 1:
        yield f"The result was chosen by {selection.rule}."
    if selection.counts.is_unique:
        yield selection.tabulate_all()
    else:
        yield replace(selection.tabulate_best(_MAX_CANDIDATES), name="selection_best")
        if selection.counts.nunique() > 1:
            yield replace(selection.tabulate_best_by_count(), name="selection_by_k")
    yield from (table for table in analysis.extra_tables if table.name.startswith("enumeration"))
    if selection.counts[selection.ranked].nunique() > 1:
        title = f"{SELECTION_COLUMNS[selection.criterion].title} against the number of clusters"
        figure = _draw_figure(criteria.selection, (7.6, 3.6), selection)
        yield Drawing("selection", title, figure, "The ring marks the choice.")


def _build_profiles_section(analysis: AnalysisResult, sample: PlotSample | None) -> Iterator[Part]:
    yield analysis.tabulate_sizes()
    yield from (table for table in analysis.extra_tables if table.name == "proportions")
    if analysis.is_regression and analysis.parameter_table:
        yield analysis.parameter_table
    if (profiles := analysis.shared_profiles) is None:
        return
    n_clusters = len(analysis.names)
    n_columns = len(profiles.columns)
    noun = analysis.assigner.noun
    if sample and n_clusters > 1 and n_columns > 1:
        caption = "The scale is common to all columns."
        if n_columns > means.MAX_LINES:
            caption += f" Shown are the {means.MAX_LINES} of {n_columns:,} columns that differ most."
        figure = _draw_figure(means.profiles, means.get_figure_size(n_columns, n_clusters), sample)
        yield Drawing("profiles", f"Standardized means of each {noun}", figure, caption)
    if sample and profiles.answers:
        yield from _draw_items(sample, noun)
    yield from profiles.build_tables(analysis.names)


def _draw_items(sample: PlotSample, noun: str) -> Iterator[Drawing]:
    """As few figures as hold every item, each on one page."""
    names = list(sample.profiles.answers)
    n_figures = math.ceil(len(names) / means.MAX_LINES)
    for index, shown in enumerate(batched(names, math.ceil(len(names) / n_figures), strict=False), 1):
        size = items.get_figure_size(len(shown), len(sample.names))
        figure = _draw_figure(items.item_profiles, size, sample, columns=shown)
        title = f"The probability of each answer in each {noun}"
        if n_figures > 1:
            title += f", part {index} of {n_figures}"
        answers = {name: sample.profiles.answers[name] for name in shown}
        note = "" if items.uses_lines(answers, len(sample.names)) else "A full bar is a probability of 1."
        yield Drawing("item_profiles", title, figure, note)


def _build_objects_section(analysis: AnalysisResult, sample: PlotSample | None) -> Iterator[Part]:
    n_clusters = len(analysis.names)
    if tree := analysis.tree:
        naming = {"labels": tree.leaves, "cluster_names": analysis.names}
        figure = _draw_figure(trees.dendrogram, (8.4, 4.4), tree.linkage, n_clusters, **naming)
        yield Drawing(
            "dendrogram",
            "The tree",
            figure,
            "Colours show its cut. Branches that join higher are less alike.",
        )
        if sample is None and tree.objects is not None:
            options = {"n_clusters": n_clusters, "labels": tree.leaves, **tree.distance_options}
            figure = _draw_figure(trees.distance_heatmap, (7, 6), tree.linkage, tree.objects, **options)
            yield Drawing(
                "distances", "The distances, in the order of the tree", figure, "Each cluster is outlined."
            )
    if sample and sample.profiles.columns:
        for drawing in _draw_rows(sample, analysis.assigner.noun):
            yield drawing._replace(
                title=edit_sentence(analysis, drawing.title), note=edit_sentence(analysis, drawing.note)
            )
    if sample and analysis.is_regression:
        yield from _draw_curves(analysis.draw_curve_sample())


def _draw_curves(sample: CurveSample) -> Iterator[Drawing]:
    note = "Points are rows, in the colour of their most probable cluster."
    if sample.subjects is not None:
        note = "Thin lines are subjects, in the colour of their most probable cluster."
    if len(sample.predictors) > 1:
        note += " The curves hold the other predictors at their median or most frequent category."
    if sample.subjects is not None and sample.predictors:
        figure = _draw_figure(curves.trajectories, (7.2, 4.2), sample)
        yield Drawing("trajectories", "Each cluster's trajectory", figure, note)
        return
    for number, index in enumerate(sample.predictors[:_MAX_PLOTTED_PREDICTORS], 1):
        name = sample.columns[index].name
        figure = _draw_figure(curves.regression, (7.2, 4.2), sample, predictor=name)
        yield Drawing(f"regression_{number}", f"Each cluster's regression on {name}", figure, note)


def _draw_rows(sample: PlotSample, noun: str) -> Iterator[Drawing]:
    n_clusters = len(sample.names)
    n_columns = len(sample.profiles.columns)
    if n_columns == 1:
        caption = f"The values, stacked by {noun}."
        if sample.profiles.covariances is not None:
            caption += " The curves are the fitted densities and their sum."
        yield Drawing(
            "density",
            "The distribution of the values",
            _draw_figure(distributions.density, (7.6, 3.8), sample),
            caption,
        )
        return
    legend = f"An ellipse holds {outlines.COVERAGE:.0%} of a Gaussian with its {noun}'s mean and covariance."
    if sample.profiles.components:
        legend = f"An outline holds the densest {outlines.COVERAGE:.0%} of its {noun} under the model."
    if np.isfinite([sample.profiles.get_bounds(column) for column in range(n_columns)]).any():
        legend += " It stops at a column's bounds."
    if len(sample.noise_values):
        legend += " Grey crosses are noise."
    if len(sample.labels) > points.MAX_POINTS:
        legend += " Only a random sample of the rows is drawn."
    columns = list(range(n_columns))
    subject = "Each pair of measurements"
    if n_columns > _MAX_PAIRED_COLUMNS:
        columns = sample.profiles.select_discriminating_columns(_PAIRED_SUBSET_SIZE).tolist()
        subject = f"Pairs of {len(columns)} measurements"
        plane = "with the most variance"
        if n_clusters > 1:
            subject += ", those that differ most"
            plane = f"that best separates the {format_quantity(n_clusters, noun)}, which overstates their separation"
        caption = f"All {n_columns:,} measurements, projected on the plane {plane}. {legend}"
        yield Drawing(
            "projection",
            "The rows in two dimensions",
            _draw_figure(points.projection, (7.2, 4.8), sample),
            caption,
        )
    figure = Figure(points.get_pairs_figure_size(len(columns)), layout="constrained")
    caption = f"{subject}, and each one's distribution. {legend}"
    yield Drawing(
        "pairs",
        "The rows in pairs of measurements",
        points.pairs(sample, columns=columns, figure=figure),
        caption,
    )


def _build_overlap_section(analysis: AnalysisResult) -> Iterator[Part]:
    if (overlap := analysis.overlap) is None or overlap.pair is None:
        return
    noun = analysis.assigner.noun
    average, maximum = (format_statistic(value, ".3f") for value in (overlap.average, overlap.maximum))
    summary = f"It is {average}"
    if overlap.maximum < 0.001:
        summary = "It is below 0.001 for every pair"
    elif len(analysis.names) > 2:
        first, second = (analysis.names[index] for index in overlap.pair)
        pair = (
            f"“{first}” and “{second}”" if analysis.assigner.has_names else f"clusters {first} and {second}"
        )
        summary += f" on average, and greatest for {pair}, at {maximum}"
    yield f"A pair's overlap is the sum of its two chances of being taken for each other. {summary}."
    figure = _draw_figure(
        certainty.overlap, certainty.get_overlap_figure_size(analysis.names), overlap, names=analysis.names
    )
    figure.axes[0].set_ylabel(f"A {analysis.objects} of …")
    yield Drawing(
        "overlap",
        f"Overlap of each {noun} with the others",
        figure,
        f"The chance, in percent, that a {analysis.objects} of one {noun} is taken for another. A dot is under 0.05%.",
    )


def _build_certainty_section(analysis: AnalysisResult, sample: PlotSample | None) -> Iterator[Part]:
    if not 1 < len(analysis.names) <= _MAX_PLOTTED_CLUSTERS:
        return
    yield from (table for table in analysis.extra_tables if table.name == "average_probabilities")
    if sample and sample.uncertainty is not None:
        caption = f"Each {analysis.objects}'s uncertainty, sorted within its {analysis.assigner.noun}. "
        if analysis.disagreement is not None:
            caption += (
                "It includes the disagreement of other plausible partitions, for the rows that they cover."
            )
        else:
            caption += "It takes the fitted model for the truth, so it tends to be too low."
        if analysis.disagreement is None and len(analysis.labels) > MAX_ROWS:
            caption += f" From {MAX_ROWS:,} {analysis.objects}s drawn at random."
        figure = _draw_figure(certainty.uncertainty, (7.6, 3), sample)
        figure.axes[0].set_xlabel(f"Share of the {analysis.objects}s")
        yield Drawing("uncertainty", "Uncertainty of the assignment", figure, caption)
    if analysis.assessment:
        caption = f"How much of each cluster is found again when the {analysis.objects}s are resampled and refitted."
        if analysis.assessment.n_alternatives:
            caption = "How much of each cluster is found again in the plausible partitions."
        yield Drawing(
            "stability",
            "Stability of each cluster",
            _draw_figure(certainty.stability, (7.6, 2.6), analysis.assessment, names=analysis.names),
            caption,
        )


def _build_effects_section(analysis: AnalysisResult) -> Iterator[Part]:
    tables = {table.name: table for table in analysis.extra_tables}
    if fit := analysis.covariate_effects:
        yield from (tables["covariates"], tables["covariate_tests"])
        names = fit.design.schema.names
        note = "With 95% intervals where the estimates are finite."
        if len(names) > 1:
            note += " The other covariates are held at their means."
        for number, name in enumerate(names[:_MAX_PLOTTED_COVARIATES], 1):
            figure = _draw_figure(effects.covariate, (7.2, 3.6), fit, name, names=analysis.names)
            yield Drawing(f"covariate_{number}", f"Probability of each cluster by {name}", figure, note)
    if "outcomes" in tables:
        yield from (tables["outcomes"], tables["outcome_tests"])
