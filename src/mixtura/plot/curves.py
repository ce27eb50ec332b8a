"""Plots of regression and growth mixtures: the data, and each cluster's fitted curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from mixtura.analysis.curves import CurveSample
from mixtura.errors import InputError
from mixtura.plot import style
from mixtura.plot.subjects import add_cluster_legend, format_label, get_cluster_names, get_mixture
from mixtura.schema.categories import format_category
from mixtura.schema.names import match_name
from mixtura.schema.schema import Kind
lazy from mixtura.estimators.subjects import encode_visits

_MAX_POINTS = 3000
_MAX_SUBJECTS = 300
_MARKERS_PER_CURVE = 6


def regression(fit: Any, X: Any = None, *, predictor: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the response against one predictor, with each cluster's regression curve.

    Parameters
    ----------
    fit : a `FiniteMixture` with a `Regression`
    X : the rows to draw
    predictor : str, optional
        By default the first numeric one. The curves hold the others at their median or most frequent category.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    sample = _as_curve_sample(fit, X)
    index = _get_predictor_index(sample, predictor)
    ax = style.get_axes(ax)
    shown = slice(None, None, 1 + len(sample.labels) // _MAX_POINTS)
    x, y, labels = sample.values[shown, index], sample.responses[shown], sample.labels[shown]
    for k in range(len(sample.names)):
        options: dict[str, Any] = {
            "color": style.color(k),
            "marker": style.get_marker(k),
            "markeredgewidth": 0,
        }
        ax.plot(x[labels == k], y[labels == k], linestyle="none", markersize=4, alpha=0.5, **options)
    return _draw_curves(ax, sample, index)


def trajectories(fit: Any, X: Any = None, *, predictor: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each subject's responses over time, with each cluster's mean trajectory.

    Parameters
    ----------
    fit : a `FiniteMixture` with a `Growth`
    X : the visits to draw
    predictor : str, optional
        The time; by default the first numeric predictor. The curves hold the others at their median or mode.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    sample = _as_curve_sample(fit, X)
    if sample.subjects is None:
        raise InputError("This plot needs a Growth. For a Regression, use `regression`.")
    index = _get_predictor_index(sample, predictor)
    ax = style.get_axes(ax)
    x, y = sample.values[:, index], sample.responses
    order = np.lexsort((x, sample.subjects))
    members = np.split(order, np.flatnonzero(np.diff(sample.subjects[order])) + 1)
    for rows in members[:: 1 + len(members) // _MAX_SUBJECTS]:
        marker = "." if len(rows) == 1 else ""
        ax.plot(
            x[rows],
            y[rows],
            marker=marker,
            color=style.color(sample.labels[rows[0]]),
            linewidth=0.7,
            alpha=0.35,
        )
    return _draw_curves(ax, sample, index)


def _as_curve_sample(fit: Any, X: Any) -> CurveSample:
    if isinstance(fit, CurveSample):
        return fit
    if (model := get_mixture(fit)) is None or not model.is_conditional or X is None:
        raise InputError("This plot needs a FiniteMixture with a Regression or Growth, and its rows as X.")
    labels, names = fit.predict(X), get_cluster_names(model)
    if model.subject_model:
        return CurveSample.from_visits(
            model, encode_visits(X, model.subject_model, fit.unseen), labels, names
        )
    return CurveSample.from_rows(model, fit._encode(X), labels, names)


def _get_column_names(sample: CurveSample) -> list[str]:
    return [column.name or f"column {j}" for j, column in enumerate(sample.columns)]


def _get_predictor_index(sample: CurveSample, predictor: str | None) -> int:
    if not sample.predictors:
        raise InputError(f"The formula {sample.distribution.model.formula!r} has no predictor to plot.")
    if predictor is None:
        return sample.predictors[0]
    names = [_get_column_names(sample)[j] for j in sample.predictors]
    return sample.predictors[names.index(match_name(predictor, names, "predictor"))]


def _draw_curves(ax: Axes, sample: CurveSample, index: int) -> Axes:
    """The curves, axis labels and legend. The limits stay those of the data, which a curve can leave far behind."""
    ax.set_ylim(ax.get_ylim())
    halo = [withStroke(linewidth=4.5, foreground="white")]
    grid, curves = sample.compute_curves(index)
    for k, curve in enumerate(curves):
        ax.plot(grid, curve, color=style.color(k), linewidth=2.2, zorder=3, path_effects=halo)
        # The markers of the legend tell the curves apart in grey.
        marked = np.linspace(0, len(grid) - 1, _MARKERS_PER_CURVE).round().astype(int)
        markers: dict[str, Any] = {"marker": style.get_marker(k), "edgecolors": "white", "zorder": 4}
        ax.scatter(grid[marked], curve[marked], 56, color=style.color(k), **markers)
    for axis, column in ((ax.xaxis, sample.columns[index]), (ax.yaxis, sample.columns[0])):
        if column.kind is Kind.ITEM:
            labels = [format_label(format_category(category), 16) for category in column.categories]
            axis.set_ticks(range(len(labels)), labels)
    names = _get_column_names(sample)
    is_share = sample.distribution.model.response_function == "cbind"
    ax.set_xlabel(format_label(names[index]))
    ax.set_ylabel(format_label(f"share of {names[0]}" if is_share else names[0]))
    add_cluster_legend(ax, sample.names)
    return ax
