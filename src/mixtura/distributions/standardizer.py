"""Standard scores of independent columns, for the starts of a search."""

from typing import NamedTuple, Self

import numpy as np

from mixtura.runtime.arrays import Floats


class Standardizer(NamedTuple):
    """The mean and the standard deviation of each column. A constant or empty column has the scale 1."""

    centers: Floats
    scales: Floats

    @classmethod
    def from_sample(cls, values: Floats, weights: Floats) -> Self:
        """From the cells of `values` that are not NaN."""
        totals = (weights @ ~np.isnan(values)).clip(1e-300)
        centers = weights @ np.nan_to_num(values) / totals
        scales = np.sqrt(weights @ np.nan_to_num(values - centers) ** 2 / totals)
        return cls(centers, np.where(scales > 1e-14 * np.abs(centers), scales, 1.0))

    def standardize(self, values: Floats) -> Floats:
        """Standard scores, with 0 for NaN."""
        return np.nan_to_num((values - self.centers) / self.scales)
