"""A mixture's density over one or two columns, and over all of them on parallel axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from mixtura.analysis.profiles import Profiles
from mixtura.analysis.sample import PlotSample
from mixtura.distributions.base import Marginal, compute_normal_density
from mixtura.errors import InputError
from mixtura.plot import style
from mixtura.plot.outlines import PlaneMixture, find_density_levels
from mixtura.plot.subjects import (
    Columns,
    add_cluster_legend,
    as_profiles,
    as_sample,
    draw_noise,
    format_label,
    get_column_indices,
)
from mixtura.runtime.arrays import Floats

_MASSES = (0.95, 0.75, 0.5, 0.25)
_BANDS = np.linspace(0.25, 2, 8)  # in standard deviations
_MAX_PARALLEL_AXES = 20


def density(fit: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None) -> Axes:
    """Draw one column's histogram under the fitted clusters, or the density of two columns as contours.

    The contours hold 25%, 50%, 75% and 95% of the mixture.

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    columns : str, int or sequence of them, optional
        One or two columns. The default is the one that best separates the clusters.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    sample = as_sample(fit, X)
    shown = get_column_indices(sample.profiles, columns, 1)
    if len(shown) not in (1, 2):
        raise InputError(f"A density plot takes 1 or 2 columns, not {len(shown)}.")
    if len(shown) == 2 and sample.profiles.covariances is None:
        raise InputError(
            "Contours need a mixture's density. For other clusters, give one column or use `scatter`."
        )
    ax = style.get_axes(ax)
    names = [format_label(sample.profiles.columns[j], 50) for j in shown]
    has_rows = X is not None or fit is sample
    if len(shown) == 1:
        draw_marginal(ax, sample, shown[0], with_rows=has_rows)
    else:
        _draw_contours(ax, sample, shown, with_rows=has_rows)
    ax.set(xlabel=names[0], ylabel=[*names, "Density"][1])
    add_cluster_legend(
        ax, sample.names, with_noise=has_rows and len(shown) == 2 and len(sample.noise_values) > 0
    )
    return ax


def draw_marginal(ax: Axes, sample: PlotSample, column: int, *, with_rows: bool = True) -> None:
    """A histogram stacked by cluster. A model adds each cluster's density and their sum."""
    profiles = sample.profiles
    values = sample.values[:, column]
    low, high = sample.compute_axis_limits(column)
    present = ~np.isnan(values)
    bin_width = (high - low) / 30
    if with_rows and present.any():
        edges = _compute_bin_edges(values[present], low, high)
        weights = sample.weights * present / (sample.weights @ present) / (edges[1] - edges[0])
        below = np.zeros(len(edges) - 1)
        for k in range(len(sample.names)):
            in_cluster = present & (sample.labels == k)
            above = below + np.histogram(values[in_cluster], edges, weights=weights[in_cluster])[0]
            ax.fill_between(
                edges.repeat(2)[1:-1], below.repeat(2), above.repeat(2), color=style.color(k), alpha=0.4, lw=0
            )
            below = above
        bin_width = edges[1] - edges[0]
    if profiles.covariances is not None:
        _draw_densities(ax, profiles, column, np.linspace(low, high, 200), bin_width)
    ax.set_ylim(bottom=0)


def _draw_densities(ax: Axes, profiles: Profiles, column: int, grid: Floats, bin_width: float) -> None:
    """Each cluster's weighted density as a curve and its point masses as markers, with their sums."""
    components, component_to_cluster = profiles.get_components()
    means = components.means[:, column, None]
    deviations = components.deviations[:, column, None]
    # Points around each mean too, or a narrow component could fall between those of the grid.
    grid = np.union1d(grid, (means + deviations * np.linspace(-4, 4, 41)).clip(grid[0], grid[-1]))
    compute_marginal = components.marginals.get(profiles.columns[column])
    marginal = compute_marginal(grid) if compute_marginal else None
    if marginal is None:
        with np.errstate(invalid="ignore", divide="ignore"):  # a constant column has no density
            marginal = Marginal(compute_normal_density((grid - means) / deviations) / deviations)

    def sum_by_cluster(values: Floats) -> Floats:
        weighted = components.weights[:, None] * values
        return np.array([weighted[component_to_cluster == k].sum(0) for k in range(len(profiles.weights))])

    if marginal.densities is None:
        _draw_curves(ax, marginal.atoms, sum_by_cluster(marginal.masses), marker="o", markersize=2.5)
        return
    _draw_curves(ax, grid, sum_by_cluster(marginal.densities))
    if len(marginal.atoms):  # at the height that the mass adds to its bin
        heights = sum_by_cluster(marginal.masses) / bin_width
        _draw_curves(ax, marginal.atoms, heights, marker="o", markersize=4, linestyle="none")


def _draw_curves(ax: Axes, x: Floats, curves: Floats, **line_style: Any) -> None:
    ax.plot(x, curves.sum(0), color=style.TEXT_COLOR, linewidth=0.8, **line_style)
    for k, curve in enumerate(curves):
        visible = np.where(curve > 0.002 * curve.max(), curve, np.nan)
        ax.plot(x, visible, color=style.color(k), linewidth=1.2, **line_style)


def _compute_bin_edges(values: Floats, low: float, high: float) -> Floats:
    """Bins of a whole number of the column's steps each, or rounded data would alias."""
    width = (high - low) / np.clip(2 * np.sqrt(len(values)), 8, 60)
    step = np.diff(np.unique(values)).min(initial=high - low)
    width = step * max(1, round(width / step)) if step > width / 20 else width
    return values.min() - min(step, width) / 2 + width * np.arange(np.ptp(values) // width + 3)


def _draw_contours(ax: Axes, sample: PlotSample, pair: list[int], *, with_rows: bool) -> None:
    profiles = sample.profiles
    mixture = PlaneMixture.from_columns(sample, pair)
    if not mixture.has_density:
        raise InputError(
            "These two columns have no joint density: one is constant or follows from the other."
        )
    x, y = (np.linspace(*sample.compute_axis_limits(j), 200) for j in pair)
    densities = mixture.compute_densities(x, y)
    levels = find_density_levels(densities, _MASSES)
    ax.contourf(
        x, y, densities, [*levels, np.inf], colors=["#eef1f4", "#dde2e7", "#c5cdd5", "#a7b2bd"][: len(levels)]
    )
    if with_rows:
        draw_noise(ax, sample.noise_values[:, pair], 3)
    step = 1 + len(sample.labels) // 2000
    for k in range(len(sample.names)):
        points = sample.values[sample.labels == k][::step] if with_rows else profiles.means[k, None]
        ax.plot(
            *points[:, pair].T,
            style.get_marker(k),
            color=style.color(k),
            markersize=3.5 if with_rows else 7,
            mew=0,
        )


def parallel_distribution(
    fit: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None
) -> Axes:
    """Draw each cluster as a band across parallel axes that fades with its density (Maitra and Melnykov 2010).

    Parameters
    ----------
    fit : fitted estimator or Mixture
        The clusters to draw.
    X : array-like or DataFrame, optional
        The rows that were fitted.
    columns : str, int or sequence of them, optional
        The axes, standardized. The default is the principal components of the standardized columns.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    profiles, names = as_profiles(fit, X)
    shown = get_column_indices(profiles, columns, _MAX_PARALLEL_AXES)
    if columns is None and profiles.covariances is not None:
        means, deviations = (
            values[:, :_MAX_PARALLEL_AXES]
            for values in _project_principal_components(profiles, profiles.covariances)
        )
        titles = [f"PC{j + 1}" for j in range(means.shape[1])]
    else:
        means = profiles.scores[:, shown]
        deviations = (profiles.deviations / profiles.spread)[:, shown]
        titles = [format_label(profiles.columns[j], 24) for j in shown]
    ax = style.get_axes(ax, (7.2, 4.2))
    x = np.arange(len(titles), dtype=float)
    ax.set_xticks(x, titles, rotation=90 if len("".join(titles)) > 60 else 0)
    if len(x) == 1:
        x = np.array([-0.5, 0.5])
        means = means.repeat(2, 1)
        deviations = deviations.repeat(2, 1)
    for k, (mean, deviation) in enumerate(zip(means, deviations, strict=True)):
        bands = [
            np.c_[np.r_[x, x[::-1]], np.r_[mean - z * deviation, (mean + z * deviation)[::-1]]]
            for z in _BANDS
        ]
        opacity = 0.09 * (profiles.weights[k] / profiles.weights.max()) ** 0.5
        ax.add_collection(PolyCollection(bands, facecolors=style.color(k), alpha=opacity, linewidths=0))
        ax.plot(
            x, mean, color=style.color(k), marker=style.get_marker(k), markersize=4, linewidth=1.2, zorder=3
        )
    ax.grid(axis="x", color=style.GRID_COLOR, linewidth=0.6)
    ax.set_ylabel("Standardized value")
    add_cluster_legend(ax, names)
    return ax


def _project_principal_components(profiles: Profiles, covariances: Floats) -> tuple[Floats, Floats]:
    """The clusters' means and standard deviations along the principal components."""
    spread = np.where(profiles.spread > 0, profiles.spread, 1)
    means = profiles.scores
    covariances = covariances / spread / spread[:, None]
    total = np.tensordot(profiles.weights, covariances, 1) + (means.T * profiles.weights) @ means
    axes = np.linalg.eigh(total)[1][:, : -_MAX_PARALLEL_AXES - 1 : -1]
    return means @ axes, np.sqrt(((covariances @ axes) * axes).sum(1).clip(0))
