"""The parameters of a Gaussian mixture, with the factorizations that overlap and sampling need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixtura.difficulty.checks import as_parameters
from mixtura.runtime.arrays import Floats


def _make_read_only(values: NDArray[Any]) -> Floats:
    values.setflags(write=False)
    return values


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GaussianParameters:
    """Read-only `weights`, `means` and `covariances` of shapes K, K×p and K×p×p."""

    weights: Floats
    means: Floats
    covariances: Floats

    def __init__(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> None:
        self._store(*as_parameters(weights, means, covariances))

    @classmethod
    def unchecked(cls, weights: Floats, means: Floats, covariances: Floats) -> Self:
        """A mixture of arrays that are valid by construction. They are not copied, and become read-only."""
        mixture = cls.__new__(cls)
        mixture._store(weights, means, covariances)
        return mixture

    def _store(self, weights: Floats, means: Floats, covariances: Floats) -> None:
        vars(self).update(
            weights=_make_read_only(weights),
            means=_make_read_only(means),
            covariances=_make_read_only(covariances),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.unchecked, (self.weights, self.means, self.covariances)

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_features(self) -> int:
        return self.means.shape[1]

    @cached_property
    def cholesky(self) -> Floats:
        """The lower triangular L with L·Lᵀ = covariance, for each component."""
        return _make_read_only(np.linalg.cholesky(self.covariances))

    @cached_property
    def whitening(self) -> Floats:
        """The inverse of each `cholesky`."""
        # An upper triangle is inverted without exchanging rows, which would mix columns of different units.
        return _make_read_only(np.ascontiguousarray(np.linalg.inv(self.cholesky.mT).mT))

    @property
    def log_heights(self) -> Floats:
        """The log of each component's weighted density at its own mean."""
        log_volumes = np.log(self.cholesky.diagonal(axis1=1, axis2=2)).sum(1)
        return np.log(self.weights) - log_volumes - self.n_features * np.log(2 * np.pi) / 2

    def squared_distances(self, rows: Floats) -> Floats:
        """The squared Mahalanobis distances, K×n, of a block of checked rows from the means."""
        distances = np.empty((self.n_components, len(rows)))
        columns = np.ascontiguousarray(rows.T)
        for mean, whitening, out in zip(self.means, self.whitening, distances, strict=True):
            whitened = whitening @ (columns - mean[:, None])
            np.einsum("ij,ij->j", whitened, whitened, out=out)
        return distances
