"""`PlotSample`: a random sample of rows with their labels, for plots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mixtura.analysis.profiles import Profiles
from mixtura.runtime.arrays import Floats, Integers

MAX_ROWS = 20_000

_MAX_DEVIATIONS = 50  # in standard deviations; a more distant row would dominate the axis limits


@dataclass(frozen=True, eq=False)
class PlotSample:
    """Rows drawn at random: their measurements (m×p, as in `profiles.columns`), labels, weights, and uncertainty
    (1 - the largest probability × (1 - any disagreement); NaN where that is unknown). `names` are the clusters'.
    `noise_values` are the measurements of the rows that a model labels as noise, which the other arrays leave out.
    """

    values: Floats
    labels: Integers
    weights: Floats
    uncertainty: Floats | None
    profiles: Profiles
    names: tuple[str, ...]
    noise_values: Floats

    @classmethod
    def from_rows(
        cls,
        data: pd.DataFrame,
        labels: Integers,
        weights: Floats | None,
        probabilities: Floats | None,
        profiles: Profiles,
        names: tuple[str, ...],
        disagreement: Floats | float = 0.0,
    ) -> PlotSample:
        """The rows that have a label and a weight, and are neither far outliers nor a masked cluster."""
        weights = np.ones(len(labels)) if weights is None else weights
        values = data[list(profiles.columns)].to_numpy(dtype=float)
        # Distances are from the row's own cluster mean, so that a small, distant cluster is kept.
        distances = np.abs(values - profiles.means[labels])
        is_outlier = (
            distances > _MAX_DEVIATIONS * np.where(profiles.spread > 0, profiles.spread, np.inf)
        ).any(1)
        is_withheld = np.isnan(profiles.means).all(1)[labels] if profiles.columns else False
        kept = (labels >= 0) & (weights > 0) & ~(is_outlier | is_withheld)
        uncertainty = None if probabilities is None else 1 - ((1 - disagreement) * probabilities.max(1))[kept]
        has_noise = probabilities is not None and probabilities.shape[1] > len(names)
        is_noise = has_noise & (labels < 0) & ~np.isnan(values).all(1)
        noise_values = values[is_noise & (weights > 0) & ~is_outlier]
        return cls(values[kept], labels[kept], weights[kept], uncertainty, profiles, names, noise_values)

    def compute_axis_limits(self, column: int) -> tuple[float, float]:
        """A range that holds a column's values and most of each cluster's outline."""
        components = self.profiles.get_components()[0]
        means, radii = components.means[:, column], 2.3 * components.deviations[:, column]
        extremes = np.concatenate(
            [self.values[:, column], self.noise_values[:, column], means - radii, means + radii]
        )
        low, high = np.clip([np.nanmin(extremes), np.nanmax(extremes)], *self.profiles.get_bounds(column))
        margin = 0.04 * (high - low) or 0.04 * abs(low) or 1
        return low - margin, high + margin

    @property
    def component_covariances(self) -> Floats:
        """Those of `profiles.get_components`."""
        covariances = self.profiles.get_components()[0].covariances
        return self.covariances if covariances is None else covariances

    @cached_property
    def covariances(self) -> Floats:
        """The model's, or else those of each cluster's rows."""
        if self.profiles.covariances is not None:
            return self.profiles.covariances
        matrices = []
        for cluster, mean in enumerate(self.profiles.means):
            is_member = self.labels == cluster
            offsets, weights = np.nan_to_num(self.values[is_member] - mean), self.weights[is_member]
            matrices.append(offsets.T @ (offsets * (weights / weights.sum())[:, None]))
        return np.array(matrices)


def sample_row_indices(n_rows: int) -> Integers:
    """The ascending indices of all rows, or of a deterministic sample of `MAX_ROWS`."""
    if n_rows <= MAX_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, MAX_ROWS, replace=False))
