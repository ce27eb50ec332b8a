"""The separation of clusters: their overlap, the uncertainty of their rows, and their stability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from mixtura.assessment.findings import Findings
from mixtura.assessment.result import Assessment
from mixtura.assessment.verdict import MIN_STABILITY
from mixtura.difficulty.overlap import Overlap
from mixtura.errors import InputError
from mixtura.plot import style
from mixtura.plot.subjects import add_cluster_legend, as_sample, format_label, get_cluster_names, get_mixture

_MAX_ANNOTATED_CLUSTERS = 15
_MAX_TICKS = 40
_DISSOLVED = 0.5  # Hennig (2007)


def overlap(fit: Any, *, names: Sequence[object] | None = None, ax: Axes | None = None) -> Axes:
    """Draw a heat map of the probability that a point of one cluster is assigned to another.

    Parameters
    ----------
    fit : fitted mixture, Mixture, Overlap or the result of `assess`
        The source of the overlap matrix.
    names : sequence, optional
        The name of each cluster.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    if isinstance(fit, Overlap | Findings):
        result = fit if isinstance(fit, Overlap) else fit.overlap
    elif model := get_mixture(fit):
        result = model.overlap()
        names = get_cluster_names(model) if names is None else names
    else:
        raise InputError("This plot needs a fitted mixture, a Mixture, an Overlap or the result of `assess`.")
    count = len(result.matrix)
    indices, titles = _make_ticks(names, count)
    probabilities = np.ma.array(result.matrix, mask=np.eye(count, dtype=bool))
    upper_limit = max(0.1, probabilities.filled(0).max())
    ax = style.get_axes(ax, get_overlap_figure_size(titles))
    ax.set_facecolor("#e4e7eb")
    image = ax.imshow(probabilities, cmap="Oranges", aspect="auto", norm=PowerNorm(0.5, 0, upper_limit))
    ax.figure.colorbar(image, ax=ax, shrink=0.8, format=PercentFormatter(1, 0)).outline.set_visible(False)
    style.apply_style(image.colorbar.ax)  # type: ignore[union-attr]
    for i, j in np.argwhere(~probabilities.mask) if count <= _MAX_ANNOTATED_CLUSTERS else ():
        text = f"{100 * probabilities[i, j]:.1f}" if probabilities[i, j] >= 0.0005 else "·"
        text_color = "white" if probabilities[i, j] > 0.45 * upper_limit else style.TEXT_COLOR
        ax.text(j, i, text, ha="center", va="center", fontsize=9 if count < 9 else 7.5, color=text_color)
    ax.set_xticks(indices, titles, rotation=90 if len("".join(titles)) > 36 else 0)
    ax.set_yticks(indices, titles)
    ax.set(xlabel="… is taken for", ylabel="A point of …")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def get_overlap_figure_size(names: Sequence[str]) -> tuple[float, float]:
    side = float(np.clip(2.4 + 0.25 * len(names), 3.2, 6) + 0.06 * min(18, max(map(len, names))))
    return side + 1, side


def uncertainty(fit: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw each row's probability of belonging to another cluster, ascending within each cluster.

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
    if sample.uncertainty is None:
        raise InputError(
            "Uncertainty needs probabilities, which only a mixture or a discriminant analysis gives."
        )
    ax = style.get_axes(ax, (6.4, 3.2))
    is_known = ~np.isnan(sample.uncertainty)
    start = 0.0
    for k in range(len(sample.names)):
        members = np.flatnonzero((sample.labels == k) & is_known)
        members = members[np.argsort(sample.uncertainty[members])]
        edges = start + np.append(0, sample.weights[members].cumsum()) / sample.weights[is_known].sum()
        heights = sample.uncertainty[members].repeat(2)
        ax.fill_between(edges.repeat(2)[1:-1], heights, color=style.color(k), linewidth=0)
        ax.plot(
            [start, edges[-1]],
            [0, 0],
            color=style.color(k),
            linewidth=3,
            solid_capstyle="butt",
            clip_on=False,
            zorder=3,
        )
        start = edges[-1]
    upper_limit = max(0.5, 1.02 * sample.uncertainty[is_known].max(initial=0))
    ax.set(
        xlim=(0, 1), ylim=(0, upper_limit), xlabel="Share of the rows", ylabel="Chance of belonging elsewhere"
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    add_cluster_legend(ax, sample.names)
    return ax


def stability(
    assessment: Assessment, *, names: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each cluster's mean Jaccard similarity under resampling.

    Parameters
    ----------
    assessment : Assessment
        The result of `assess`.
    names : sequence, optional
        The name of each cluster.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    if not isinstance(assessment, Assessment):
        raise InputError("This plot needs the result of `assess(fit, X)`.")
    values = np.asarray(assessment.stability)
    ax = style.get_axes(ax, (6.4, 3.2))
    ax.bar(range(len(values)), values, 0.7, color=[style.color(k) for k in range(len(values))])
    for level, word in ((_DISSOLVED, "dissolves"), (MIN_STABILITY, "stable")):
        ax.axhline(level, color=style.MUTED_COLOR, linewidth=0.8, linestyle=(0, (4, 3)))
        side = "top" if level == _DISSOLVED else "bottom"
        ax.text(
            1.01,
            level,
            word,
            transform=ax.get_yaxis_transform(),
            va=side,
            fontsize=9,
            color=style.MUTED_COLOR,
        )
    indices, titles = _make_ticks(names, len(values))
    is_crowded = max(5, len(titles)) * max(map(len, titles)) > 75
    ax.set_xticks(indices, titles, rotation=30 if is_crowded else 0, ha="right" if is_crowded else "center")
    margin = 0.6 + max(0, 5 - len(values)) / 2
    ax.set(
        xlim=(-margin, len(values) - 1 + margin),
        ylim=(0, 1),
        xlabel="Cluster",
        ylabel="Stability (mean Jaccard)",
    )
    return ax


def _make_ticks(names: Sequence[object] | None, count: int) -> tuple[range, list[str]]:
    names = range(count) if names is None else names
    if len(names) != count:
        raise InputError(f"names must have one name for each of {count} clusters, not {len(names)}.")
    indices = range(0, count, 1 + (count - 1) // _MAX_TICKS)
    return indices, [format_label(names[index], 18) for index in indices]
