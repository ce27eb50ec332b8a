"""The probability of each cluster against a covariate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from mixtura.errors import InputError
from mixtura.inference.effects import CovariateEffects
from mixtura.plot import style
from mixtura.plot.subjects import add_cluster_legend, format_label
from mixtura.schema.names import match_name

_MAX_UPRIGHT_LABELS = 6


def covariate(
    fit: Any, name: str | None = None, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the probability of each cluster against a covariate, with 95% intervals and the others at their means.

    Parameters
    ----------
    fit : FiniteMixture
        A fit with `covariates`.
    name : str, optional
        The covariate. By default the first.
    names : sequence of str, optional
        The clusters' names. By default their labels.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    effects = fit if isinstance(fit, CovariateEffects) else getattr(fit, "covariate_effects_", None)
    if effects is None:
        raise InputError("This plot needs a fit with covariates and at least two clusters.")
    covariates = effects.design.schema.names
    name = covariates[0] if name is None else match_name(str(name), covariates)
    points, probabilities, lower, upper = effects.compute_curves(name)
    ax = style.get_axes(ax)
    n_clusters = len(probabilities)
    for k, estimates in enumerate(probabilities):
        color, marker = style.color(k), style.get_marker(k)
        if isinstance(points, list):
            positions = np.arange(len(points)) + 0.5 * (k - (n_clusters - 1) / 2) / n_clusters
            ax.vlines(positions, lower[k], upper[k], color=color, linewidth=1.2)
            ax.plot(positions, estimates, color=color, marker=marker, linestyle="none", clip_on=False)
        else:
            ax.fill_between(points, lower[k], upper[k], color=color, alpha=0.15, linewidth=0)
            ax.plot(points, estimates, color=color, marker=marker, markevery=len(points) // 5, clip_on=False)
    if isinstance(points, list):
        rotation = 0 if len(points) <= _MAX_UPRIGHT_LABELS else 90
        ax.set_xticks(range(len(points)), [format_label(point, 14, 2) for point in points], rotation=rotation)
        ax.set_xlim(-0.5, len(points) - 0.5)
    ax.set(xlabel=format_label(name, 60), ylabel="Probability of the cluster", ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    add_cluster_legend(ax, names or list(map(str, range(n_clusters))))
    return ax
