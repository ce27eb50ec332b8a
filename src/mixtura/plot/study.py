"""Plots of a simulation study and its regressions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mixtura.errors import InputError
from mixtura.plot import style
lazy from mixtura.study import Regression, Results

TABLE_ROW_HEIGHT = 0.3  # inches
_MAX_LEGEND_ENTRIES = 12


def medians(
    results: Results, measure: str | None = None, x: str | None = None, ax: Axes | None = None, **cell: Any
) -> Axes:
    """Plot each method's median against a parameter, with its 95% interval. References are dashed.

    A study of labelled tables has a row of points for each table.

    Parameters
    ----------
    results : Results
        As returned by `Study.run`.
    measure : str, optional
        A column of the results; by default, the study's response.
    x : str, optional
        By default, the parameter with the most values.
    ax : Axes, optional
        By default, those of a new figure.
    **cell
        A value for each other parameter that varies.

    Returns
    -------
    Axes
    """
    study = results.study
    summary = results.summary()
    measure = measure or study.response
    free = [name for name in study.varying if name not in cell]
    x = x or max(free or study.grid, key=lambda name: len(study.grid[name]))
    _validate_choice(measure, results.measures)
    for name in (x, *cell):
        _validate_choice(name, list(study.grid))
    if unfixed := [name for name in free if name != x]:
        example = f"{unfixed[0]}={study.grid[unfixed[0]][0]}"
        raise InputError(f"Give {' and '.join(unfixed)} a value, such as {example}.")
    for name, value in cell.items():
        _validate_choice(value, list(study.grid[name]))
        summary = summary[summary[name].isna() if value is None else summary[name].isin([value])]

    if study.tables is not None:
        return _plot_table_medians(summary, measure, ax)
    ax = style.get_axes(ax)
    is_numeric = summary[x].dtype.kind in "if" and summary[x].notna().all()
    lines = []
    for index, (name, method) in enumerate(study.methods.items()):
        rows = summary[summary["method"] == name].sort_values(x)
        x_values = rows[x] if is_numeric else list(map(str, rows[x]))
        color = style.color(index)
        ax.fill_between(
            x_values, rows[f"{measure}_low"], rows[f"{measure}_high"], color=color, alpha=0.13, lw=0
        )
        line_style = style.get_marker(index) + ("--" if method.is_reference else "-")
        lines += ax.plot(x_values, rows[f"median_{measure}"], line_style, color=color, lw=1.3, ms=4)
    if is_numeric:
        ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel=x, ylabel=style.escape_text(f"median {measure}"))
    ax.set_title(", ".join(f"{name} = {value}" for name, value in cell.items()), fontsize=10)
    style.add_legend(ax, lines, study.methods)
    return ax


def _plot_table_medians(summary: pd.DataFrame, measure: str, ax: Axes | None) -> Axes:
    """Tables have no order, so their points are not joined."""
    names = summary["table"].unique()
    methods = summary["method"].unique()
    ax = style.get_axes(ax, (style.FIGURE_SIZE[0], 1.5 + TABLE_ROW_HEIGHT * len(names)))
    offsets = np.linspace(-0.4, 0.4, len(methods) + 2)[1:-1]
    lines = []
    for index, method in enumerate(methods):
        rows = summary[summary["method"] == method]
        positions = np.arange(len(names)) + offsets[index]
        color = style.color(index)
        ax.hlines(positions, rows[f"{measure}_low"], rows[f"{measure}_high"], color=color, alpha=0.4)
        lines += ax.plot(rows[f"median_{measure}"], positions, style.get_marker(index), color=color, ms=4)
    ax.set_yticks(range(len(names)), [style.escape_text(name) for name in names])
    ax.set_yticks(np.arange(len(names) - 1) + 0.5, minor=True)
    ax.tick_params(axis="y", which="both", length=0)
    ax.grid(axis="y", which="minor", color=style.GRID_COLOR, lw=0.5)
    ax.set(xlabel=style.escape_text(f"median {measure}"), ylim=(len(names) - 0.5, -0.5))
    style.add_legend(ax, lines, methods, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def published(results: Results, ax: Axes | None = None) -> Axes:
    """Plot the study's medians, with their intervals, against the published ones.

    Parameters
    ----------
    results : Results
        As returned by `Study.run`.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    comparison = results.compare_published()
    ax = style.get_axes(ax, (4.4, 4.0))
    ax.axline((comparison["published"].mean(),) * 2, slope=1, color=style.GRID_COLOR, zorder=0)
    ax.vlines(
        comparison["published"],
        comparison["low"],
        comparison["high"],
        color=style.color(0),
        alpha=0.4,
        lw=1,
    )
    ax.plot(comparison["published"], comparison["median"], "o", color=style.color(0), ms=3.5)
    ax.set(xlabel=f"published median {results.study.response}", ylabel="this study")
    return ax


def fitted_curves(regression: Regression, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the observed medians against a predictor, with a fitted curve for each setting of the others.

    Parameters
    ----------
    regression : Regression
        A fitted model.
    x : str, optional
        By default, the predictor with the most values.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    predictors = regression.predictors
    x = x or predictors.nunique().idxmax()
    _validate_choice(x, list(predictors))
    others = [name for name in predictors if name != x]
    groups = list(predictors.groupby(others)) if others else [((), predictors)]
    x_values = np.linspace(predictors[x].min(), predictors[x].max(), 80)
    ax = style.get_axes(ax)
    handles = []
    labels = []
    for index, (values, rows) in enumerate(groups):
        curve = regression.predict({x: x_values, **dict(zip(others, values, strict=True))})["fitted"]
        line_style: dict[str, Any] = {
            "color": style.color(index),
            "marker": style.get_marker(index),
            "ms": 4,
        }
        ax.plot(x_values, curve, color=line_style["color"], lw=1.2)
        ax.plot(rows[x], regression.observed[rows.index], ls="", **line_style)
        handles.append(Line2D([], [], lw=1.2, **line_style))
        labels.append(", ".join(f"{value:g}" for value in values))
    if others and len(groups) <= _MAX_LEGEND_ENTRIES:
        style.add_legend(ax, handles, labels, ", ".join(others), ncols=1 + len(groups) // 7)
    ax.set(xlabel=style.escape_text(x), ylabel=style.escape_text(regression.observed.name))
    return ax


def residuals(regression: Regression, against: str = "fitted", ax: Axes | None = None) -> Axes:
    """Plot the residuals. A trend or a changing variance shows a poor model.

    Parameters
    ----------
    regression : Regression
        A fitted model.
    against : str, default "fitted"
        "fitted", or the name of a predictor.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    columns = pd.DataFrame({"fitted": regression.fitted}).join(regression.predictors)
    _validate_choice(against, list(columns))
    ax = style.get_axes(ax)
    ax.axhline(0, color=style.GRID_COLOR)
    ax.plot(columns[against], regression.residuals, "o", color=style.color(0), ms=3.5)
    ax.set(xlabel=style.escape_text(against), ylabel="residual")
    return ax


def residual_histogram(regression: Regression, ax: Axes | None = None) -> Axes:
    """Plot the histogram of the residuals.

    Parameters
    ----------
    regression : Regression
        A fitted model.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    ax = style.get_axes(ax)
    ax.hist(regression.residuals, bins="sturges", color=style.color(0), edgecolor="white")
    ax.set(xlabel="residual", ylabel="grid cells")
    ax.locator_params(axis="y", integer=True)
    return ax


def _validate_choice(value: Any, choices: list[Any]) -> None:
    if value not in choices:
        raise InputError(f"Cannot plot {value!r}. Choose from {', '.join(map(str, choices))}.")
