"""Regions of a plane that hold a given share of a Gaussian, or of a mixture of Gaussians."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes

from mixtura.analysis.sample import PlotSample
from mixtura.runtime.arrays import Floats

COVERAGE = 0.9

_LINE_WIDTH = 1.1
_GRID_SIZE = 150
_GRID_RADIUS = 4  # in standard deviations of a component
_MIN_RESIDUAL_VARIANCE = 1e-12  # 1 - correlation²


class PlaneMixture(NamedTuple):
    """Gaussian components in a plane: `weights` (m), `means` (m×2) and `covariances` (m×2×2).

    An outline is clipped to the `bounds`, which are the lower and the upper one of each coordinate.
    """

    weights: Floats
    means: Floats
    covariances: Floats
    bounds: Floats = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])

    @classmethod
    def from_columns(cls, sample: PlotSample, pair: list[int]) -> Self:
        """The components of `sample` in two of its columns."""
        components = sample.profiles.get_components()[0]
        covariances = sample.component_covariances[:, *np.ix_(pair, pair)]
        bounds = np.transpose([sample.profiles.get_bounds(column) for column in pair])
        return cls(components.weights, components.means[:, pair], covariances, bounds)

    def select(self, is_selected: np.ndarray) -> Self:
        return type(self)(
            self.weights[is_selected], self.means[is_selected], self.covariances[is_selected], self.bounds
        )

    @property
    def deviations(self) -> Floats:
        return np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))

    @property
    def correlations(self) -> Floats:
        """1 where a column is constant, since that component lies on a line too."""
        products = self.deviations.prod(1)
        return np.divide(self.covariances[:, 0, 1], products, out=np.ones(len(products)), where=products > 0)

    @property
    def has_density(self) -> bool:
        return bool((1 - self.correlations**2 > _MIN_RESIDUAL_VARIANCE).all())

    def compute_densities(self, x: Floats, y: Floats) -> Floats:
        """On the grid of `x` and `y`, with a row for each y. It requires `has_density`."""
        densities = np.zeros((len(y), len(x)))
        components = zip(self.weights, self.means, self.deviations, self.correlations, strict=True)
        for weight, mean, deviations, correlation in components:
            u = (x - mean[0]) / deviations[0]
            v = (y[:, None] - mean[1]) / deviations[1]
            residual_variance = 1 - correlation**2
            height = weight / (2 * np.pi * deviations.prod() * np.sqrt(residual_variance))
            densities += height * np.exp(-(u**2 + (v - correlation * u) ** 2 / residual_variance) / 2)
        return densities

    def draw_outline(self, ax: Axes, color: str) -> None:
        """The boundary of the densest region that holds `COVERAGE`: an ellipse for one component."""
        if len(self.weights) == 1:
            ax.plot(
                *self._compute_ellipse().clip(*self.bounds).T, color=color, linewidth=_LINE_WIDTH, zorder=3
            )
        elif self.has_density:
            self._draw_contour(ax, color)

    def _draw_contour(self, ax: Axes, color: str) -> None:
        radii = _GRID_RADIUS * self.deviations
        x, y = np.linspace((self.means - radii).min(0), (self.means + radii).max(0), _GRID_SIZE).T
        densities = self.compute_densities(x, y)
        limits = ax.dataLim.frozen()
        levels = find_density_levels(densities, [COVERAGE])
        contours = ax.contour(x, y, densities, levels, colors=[color], linewidths=_LINE_WIDTH, zorder=3)
        # The axes must cover the curves, and not the whole grid.
        contours.sticky_edges.x.clear()
        contours.sticky_edges.y.clear()
        ax.dataLim.set(limits)
        outline = contours.get_paths()[0]
        outline.vertices = np.clip(outline.vertices, *self.bounds)
        ax.update_datalim(outline.vertices)
        ax.autoscale_view()

    def _compute_ellipse(self) -> Floats:
        """By the correlation, not by eigenvectors, which fail on columns of very different units."""
        angles = np.linspace(0, 2 * np.pi, 73)
        radius = np.sqrt(-2 * np.log(1 - COVERAGE))
        phase = np.arccos(self.correlations[0].clip(-1, 1))
        return self.means + radius * self.deviations * np.cos(angles[:, None] + [0, phase])


def find_density_levels(densities: Floats, masses: Sequence[float]) -> Floats:
    """The distinct ascending levels above which `densities`, on a regular grid, have these shares of their sum."""
    ordered = np.sort(densities, axis=None)[::-1]
    return np.unique(ordered[np.searchsorted(ordered.cumsum(), np.multiply(masses, ordered.sum()))])
