"""Rows as points, each cluster with its outline."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
lazy from matplotlib import pyplot

from mixtura.analysis.sample import PlotSample
from mixtura.errors import InputError
from mixtura.plot import style
from mixtura.plot.distributions import draw_marginal
from mixtura.plot.outlines import PlaneMixture
from mixtura.plot.subjects import (
    Columns,
    add_cluster_legend,
    as_sample,
    draw_noise,
    format_label,
    get_column_indices,
)
from mixtura.runtime.arrays import Floats

MAX_POINTS = 3000
_MIN_POINTS_PER_CLUSTER = 30
_TICK_STEPS = (1, 2, 5, 10)
_DEFAULT_PAIR_COLUMNS = 5
_MAX_PAIR_COLUMNS = 12


def scatter(fit: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None) -> Axes:
    """Draw the rows in two columns, with an outline that holds 90% of each cluster.

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    columns : str, int or sequence of them, optional
        Two columns. The default is those that best separate the clusters.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    sample = as_sample(fit, X)
    pair = get_column_indices(sample.profiles, columns, 2)
    if len(pair) != 2:
        raise InputError(
            f"A scatter plot takes 2 columns, not {len(pair)}. `density` draws one, and `pairs` several."
        )
    ax = style.get_axes(ax, (6.4, 4.6))
    _draw_pair(ax, sample, pair, 22)
    ax.set(
        xlabel=format_label(sample.profiles.columns[pair[0]], 60),
        ylabel=format_label(sample.profiles.columns[pair[1]], 50),
    )
    add_cluster_legend(ax, sample.names, with_noise=len(sample.noise_values) > 0)
    return ax


def pairs(fit: Any, X: Any = None, columns: Columns = None, *, figure: Figure | None = None) -> Figure:
    """Draw each pair of columns, with each column's distribution on the diagonal.

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    columns : str, int or sequence of them, optional
        Up to 12 columns. The default is the 5 that best separate the clusters.
    figure : Figure, optional
        The figure to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Figure
    """
    sample = as_sample(fit, X)
    shown = get_column_indices(sample.profiles, columns, _DEFAULT_PAIR_COLUMNS)
    p = len(shown)
    if not 0 < p <= _MAX_PAIR_COLUMNS:
        raise InputError(
            f"A pairs plot takes 1 to {_MAX_PAIR_COLUMNS} columns, not {p}. `projection` takes any number."
        )
    if figure is None:
        figure = pyplot.figure(figsize=get_pairs_figure_size(p), layout="constrained")
    grid = figure.add_gridspec(p, p)
    for i, j in np.argwhere(np.tri(p)).tolist():
        ax = style.apply_style(figure.add_subplot(grid[i, j]))
        if i == j:
            draw_marginal(ax, sample, shown[j])
            ax.set_yticks([])
            ax.spines["left"].set_visible(False)
        else:
            _draw_pair(ax, sample, [shown[j], shown[i]], 36 / p)
            ax.set_ylim(sample.compute_axis_limits(shown[i]))
            ax.yaxis.set_major_locator(MaxNLocator(4, steps=_TICK_STEPS))
        ax.ticklabel_format(axis="x" if i == j else "both", useOffset=False, scilimits=(-6, 12))
        ax.set_xlim(sample.compute_axis_limits(shown[j]))
        ax.xaxis.set_major_locator(MaxNLocator(4 if p > 3 else 5, steps=_TICK_STEPS))
        ax.tick_params(labelbottom=i == p - 1, labelleft=j == 0, labelsize=8)
        if i == p - 1:
            ax.set_xlabel(format_label(sample.profiles.columns[shown[j]], 90 // p, 2), fontsize=9)
        if j == 0 < i:
            ax.set_ylabel(format_label(sample.profiles.columns[shown[i]], 80 // p, 2), fontsize=9)
    add_cluster_legend(figure, sample.names, with_noise=len(sample.noise_values) > 0)
    return figure


def get_pairs_figure_size(n_columns: int) -> tuple[float, float]:
    side = 3.8 + 0.8 * n_columns
    return side + 1, side


def projection(fit: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the rows on the plane that best separates the clusters; for one cluster, on principal components.

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    sample = as_sample(fit, X)
    profiles = sample.profiles
    covariances = sample.covariances
    if len(profiles.columns) < 2:
        raise InputError("A projection needs at least 2 measurements. `density` draws one.")
    spread = np.where(profiles.spread > 0, profiles.spread, 1)
    means = np.nan_to_num(profiles.scores)
    covariances = np.nan_to_num(covariances) / spread / spread[:, None]
    plane = _find_discriminant_plane(profiles.weights, means, covariances, len(sample.labels))
    scores = (sample.values - profiles.center) / spread
    points = np.where(np.isnan(scores), means[sample.labels], scores) @ plane
    ax = style.get_axes(ax, (6.4, 4.6))
    components = profiles.get_components()[0]
    slopes = plane / spread[:, None]
    mixture = PlaneMixture(
        components.weights,
        np.nan_to_num(components.means - profiles.center) @ slopes,
        slopes.T @ np.nan_to_num(sample.component_covariances) @ slopes,
    )
    _draw_clusters(ax, sample, points, mixture, 22)
    draw_noise(ax, np.nan_to_num((sample.noise_values - profiles.center) / spread) @ plane, 4)
    ax.set(xlabel="Direction 1", ylabel="Direction 2")
    add_cluster_legend(ax, sample.names, with_noise=len(sample.noise_values) > 0)
    return ax


def _find_discriminant_plane(weights: Floats, means: Floats, covariances: Floats, n_rows: int) -> Floats:
    """Fisher's first two discriminant directions, p×2, completed by the directions of highest variance."""
    p = means.shape[1]
    within = np.tensordot(weights, covariances, 1)
    between = (means.T * weights) @ means
    # Without the ridge, many columns would seem to separate any clusters of few rows.
    variances, axes = np.linalg.eigh(within + (0.01 + p / n_rows) * np.eye(p))
    whitening = axes / np.sqrt(variances)
    plane = whitening @ np.linalg.eigh(whitening.T @ (between + 1e-6 * within) @ whitening)[1][:, :-3:-1]
    return plane * np.sign(plane[np.abs(plane).argmax(0), [0, 1]])


def _draw_pair(ax: Axes, sample: PlotSample, pair: list[int], size: float) -> None:
    _draw_clusters(ax, sample, sample.values[:, pair], PlaneMixture.from_columns(sample, pair), size)
    draw_noise(ax, sample.noise_values[:, pair], 0.85 * size**0.5)


def _draw_clusters(ax: Axes, sample: PlotSample, points: Floats, mixture: PlaneMixture, size: float) -> None:
    """The rows of `sample` at `points`, and the outlines of `mixture`, which has its components in that plane."""
    component_to_cluster = sample.profiles.get_components()[1]
    fraction = min(1, MAX_POINTS / max(1, len(points)))
    size *= float(np.clip(300 / max(1, fraction * len(points)), 0.25, 1))
    for k in range(len(sample.names)):
        cluster_points = points[sample.labels == k]
        n_drawn = min(
            len(cluster_points), max(_MIN_POINTS_PER_CLUSTER, round(fraction * len(cluster_points)))
        )
        cluster_points = cluster_points[np.linspace(0, len(cluster_points) - 1, n_drawn, dtype=int)]
        ax.plot(
            *cluster_points.T,
            style.get_marker(k),
            color=style.color(k),
            markersize=size**0.5,
            markeredgewidth=0,
            alpha=0.7,
        )
        mixture.select(component_to_cluster == k).draw_outline(ax, style.color(k))
