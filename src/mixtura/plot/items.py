"""The probability of each answer to each item, in each cluster."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from mixtura.errors import InputError
from mixtura.plot import style
from mixtura.plot.means import draw_profile_lines
from mixtura.plot.subjects import as_profiles, format_label
from mixtura.runtime.arrays import as_list
from mixtura.schema.names import match_name
from mixtura.tables.formats import truncate_text

type _Answers = Mapping[str, pd.DataFrame]  # as in `Profiles.answers`

_MAX_LINE_CLUSTERS = 4  # more lines cross too often to be followed
_MAX_LEGEND_ANSWERS = 12
_BAR_WIDTH = 0.86
_BAR_HEIGHT = 0.8


def item_profiles(
    fit: Any, X: Any = None, columns: Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a stacked bar of the answers' probabilities for each item and cluster.

    If all items are binary, each of up to four clusters is instead a line through the second answers' probabilities.

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    columns : sequence of str, optional
        The items to draw. By default all.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    profiles, names = as_profiles(fit, X)
    answers = profiles.answers
    if not answers:
        raise InputError("The fit has no items. `profiles` draws measurements.")
    if columns:
        shown = (match_name(column, list(answers)) for column in as_list(columns))
        answers = {item: answers[item] for item in shown}
    ax = style.get_axes(ax, get_figure_size(len(answers), len(names)))
    if uses_lines(answers, len(names)):
        titles = [f"{item}: {table.index[1]}" for item, table in answers.items()]
        draw_profile_lines(ax, np.array([table.iloc[1] for table in answers.values()]).T, titles, names)
        ax.set(xlim=(-0.03, 1.03), xlabel="Probability of the answer")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        _draw_bars(ax, answers, names)
    return ax


def uses_lines(answers: _Answers, n_clusters: int) -> bool:
    return n_clusters <= _MAX_LINE_CLUSTERS and all(len(table) == 2 for table in answers.values())


def get_figure_size(n_items: int, n_clusters: int) -> tuple[float, float]:
    return max(7.6, 2.5 + 0.3 * n_clusters), max(2.4, 1.2 + 0.19 * n_items, min(0.9 + 0.3 * n_items, 5))


def _draw_bars(ax: Axes, answers: _Answers, names: Sequence[str]) -> None:
    """Items that share a scale have a legend. Otherwise each item's answers are listed beside it."""
    longest = max((table.index for table in answers.values()), key=len)
    has_legend = len(longest) <= _MAX_LEGEND_ANSWERS and all(
        table.index.isin(longest).all() for table in answers.values()
    )
    rectangles, colors = [], []
    for row, table in enumerate(answers.values()):
        scale = longest if has_legend else table.index
        palette = _make_palette(len(scale))[scale.get_indexer(table.index)]
        top, bottom = row - _BAR_HEIGHT / 2, row + _BAR_HEIGHT / 2
        for k, probabilities in enumerate(np.nan_to_num(table.to_numpy().T)):
            edges = k + _BAR_WIDTH * (np.append(0, probabilities.cumsum()) - 0.5)
            rectangles += [[(a, top), (b, top), (b, bottom), (a, bottom)] for a, b in pairwise(edges)]
            colors += list(palette)
    ax.add_collection(PolyCollection(rectangles, facecolors=colors, linewidths=0))
    ax.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(answers) - 0.5, -0.5))
    _label_clusters(ax, names, n_characters=72 if has_legend else 56)
    ax.set_yticks(range(len(answers)), [format_label(item, 30) for item in answers])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if has_legend:
        handles = [Patch(color=color) for color in _make_palette(len(longest))]
        labels = [truncate_text(str(answer), 24) for answer in longest]
        options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1}
        style.add_legend(ax, handles, labels, "Answer", **options)
        return
    scales = ax.secondary_yaxis("right")
    labels = [format_label(" | ".join(map(str, table.index)), 40) for table in answers.values()]
    scales.set_yticks(range(len(answers)), labels)
    scales.set_ylabel("Answers, in order", color=style.MUTED_COLOR, fontsize=9)
    scales.tick_params(length=0, labelsize=8, labelcolor=style.MUTED_COLOR)
    scales.spines[:].set_visible(False)


def _label_clusters(ax: Axes, names: Sequence[str], n_characters: int) -> None:
    """Above the columns, which have about `n_characters` in all: on up to three lines, or else rotated."""
    width = n_characters // len(names)
    is_rotated = any(len(word) > width for name in names for word in name.split())
    labels = [
        format_label(name, 24) if is_rotated else format_label(name, max(width, 4), 3) for name in names
    ]
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    if all(name.isdigit() for name in names):
        ax.set_xlabel("Cluster")
    rotation: dict[str, Any] = {"rotation": 40, "ha": "left", "rotation_mode": "anchor"} if is_rotated else {}
    ax.set_xticks(range(len(names)), labels, **rotation)


def _make_palette(n_answers: int) -> np.ndarray:
    """From light to dark, so that the order of the answers survives printing in grey."""
    return np.asarray(colormaps["YlGnBu"](np.linspace(0.14, 0.9, n_answers)))
