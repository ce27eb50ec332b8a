"""Cluster profiles: the mean of each measurement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mixtura.plot import style
from mixtura.plot.subjects import Columns, add_cluster_legend, as_profiles, format_label, get_column_indices
from mixtura.runtime.arrays import Floats

MAX_LINES = 40
_MIN_AXIS_LIMIT = 0.5  # in standard deviations, so that nearly equal means look equal


def profiles(fit: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's means, in standard deviations from the overall mean.

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    columns : str, int or sequence of them, optional
        By default up to 40 columns.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    cluster_profiles, names = as_profiles(fit, X)
    shown = get_column_indices(cluster_profiles, columns, MAX_LINES)
    ax = style.get_axes(ax, get_figure_size(len(shown), len(names)))
    draw_profile_lines(
        ax, cluster_profiles.scores[:, shown], [cluster_profiles.columns[j] for j in shown], names
    )
    ax.axvline(0, color=style.MUTED_COLOR, linewidth=0.8, zorder=1)
    low, high = ax.get_xlim()
    ax.set_xlim(min(low, -_MIN_AXIS_LIMIT), max(high, _MIN_AXIS_LIMIT))
    ax.set_xlabel("Standard deviations from the overall mean")
    return ax


def get_figure_size(n_lines: int, n_clusters: int) -> tuple[float, float]:
    """A figure's size with room for each line and for the legend."""
    return 7.6, max(1.2 + 0.2 * min(n_lines, MAX_LINES), 0.8 + 0.2 * min(n_clusters, 12), 2.4)


def draw_profile_lines(ax: Axes, values: Floats, titles: list[str], names: Sequence[str]) -> None:
    """A line for each cluster through its row of `values`, which has an entry for each of `titles`."""
    y = np.arange(len(titles))
    for k, x in enumerate(values):
        ax.plot(x, y, color=style.color(k), linewidth=1, alpha=0.5)
        ax.plot(x, y, style.get_marker(k), color=style.color(k), markersize=5.5, markeredgewidth=0)
    ax.set_yticks(y, [format_label(title, 44) for title in titles])
    ax.set_ylim(len(titles) - 0.5, -0.5)
    ax.grid(axis="y", color=style.GRID_COLOR, linewidth=0.4)
    ax.tick_params(axis="y", length=0)
    add_cluster_legend(ax, names)
