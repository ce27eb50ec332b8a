"""Multidimensional scaling: a map whose distances resemble those given."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigsh
lazy from sklearn.manifold import smacof

from mixtura.classical import condensed
from mixtura.classical.distances import count_objects, distances, get_distances, read_objects
from mixtura.classical.spaces import Metric, Space, round_to_power_of_two
from mixtura.errors import InputError
from mixtura.kernels.pairwise import EUCLIDEAN
from mixtura.runtime.arrays import Floats, as_count

MAX_FULL_SPECTRUM = 2_000  # all eigenvalues take O(n³) time
MAX_NONMETRIC = 3_000

_MIN_EIGENVALUE_RATIO = 1e-12  # relative to the largest eigenvalue; a smaller one is rounding error


@dataclass(frozen=True, repr=False)
class Scaling:
    """A map of n objects in k dimensions.

    Classical scaling has `eigenvalues`, descending, and `goodness_of_fit`: the sum of the k largest over the sum
    of all absolute values. Of more than `MAX_FULL_SPECTRUM` objects that are not Euclidean rows, only the k
    largest are found, and `goodness_of_fit` is None. `squared_fit` is the same fraction of their squares (Mardia
    1978). Non-metric scaling has Kruskal's `stress`.
    """

    coordinates: Floats
    eigenvalues: Floats | None = None
    goodness_of_fit: float | None = None
    squared_fit: float | None = None
    stress: float | None = None

    @property
    def measures(self) -> dict[str, float]:
        """The measures of fit that this map has."""
        named = {
            "goodness_of_fit": self.goodness_of_fit,
            "squared_fit": self.squared_fit,
            "stress": self.stress,
        }
        return {name: value for name, value in named.items() if value is not None}

    def __repr__(self) -> str:
        measures = "".join(f", {name}={value:.4f}" for name, value in self.measures.items())
        return "Scaling({} objects, {} dimensions{})".format(*self.coordinates.shape, measures)


def mds(
    D: Any,
    n_components: int = 2,
    *,
    method: str = "classical",
    metric: Metric = "precomputed",
    p: float | None = None,
    variables: bool = False,
) -> Floats:
    """Multidimensional scaling: coordinates whose distances approximate those given.

    Parameters
    ----------
    D : array-like or DataFrame
        Square or condensed distances, or rows of data if `metric` names a metric.
    n_components : int
        The number of dimensions.
    method : "classical" or "nonmetric"
        "classical" (Torgerson 1952) takes the leading eigenvectors of B = -J D² J / 2, where J centres,
        times the roots of their eigenvalues. "nonmetric" (Kruskal 1964) starts there and fits the order
        of the distances.
    metric : str or callable
        A metric of `distances`, or "precomputed".
    p : float, optional
        The power of the "minkowski" metric.
    variables : bool
        Whether the objects are the columns instead of the rows.

    Returns
    -------
    ndarray of shape (n, n_components)
        The coordinates.
    """
    return _compute_scaling(
        read_objects(D, metric, p=p, variables=variables), n_components, method, False
    ).coordinates


def scale(
    D: Any,
    n_components: int = 2,
    *,
    method: str = "classical",
    metric: Metric = "precomputed",
    p: float | None = None,
    variables: bool = False,
) -> Scaling:
    """Multidimensional scaling, with the eigenvalues and measures of fit.

    Parameters
    ----------
    D, n_components, method, metric, p, variables
        As in `mds`.

    Returns
    -------
    Scaling
        The coordinates and their measures of fit.
    """
    return _compute_scaling(read_objects(D, metric, p=p, variables=variables), n_components, method, True)


def _compute_scaling(objects: Space | Floats, k: int, method: str, full_spectrum: bool) -> Scaling:
    if method not in ("classical", "nonmetric"):
        raise InputError(f"method must be 'classical' or 'nonmetric', not {method!r}.")
    n = count_objects(objects)
    if as_count(k, "n_components") > n:
        raise InputError(f"n_components is {k}, but there are only {n} objects.")
    if method == "nonmetric":
        if n > MAX_NONMETRIC:
            raise InputError(
                f"Non-metric scaling takes at most {MAX_NONMETRIC:,} objects, not {n:,}. "
                "Use classical scaling or a sample."
            )
        return _scale_nonmetric(get_distances(objects), k)
    if isinstance(objects, Space) and objects.rule == EUCLIDEAN:
        return _scale_points(objects, k)
    n_values = n * n
    if isinstance(objects, Space):
        n_values += n * n // 2  # the condensed distances are computed too
    condensed.require_memory(n, n_values)
    return _scale_distances(get_distances(objects), k, full_spectrum)


def _scale_points(space: Space, k: int) -> Scaling:
    """B is the Gram matrix of the centred points, so its eigenvectors are their principal components."""
    centred = space.points - space.points.mean(axis=0)
    n, width = centred.shape
    values, vectors = np.linalg.eigh(centred.T @ centred if width < n else centred @ centred.T)
    values = np.maximum(values[::-1], 0)
    vectors = vectors[:, ::-1][:, :k]
    axes = centred @ vectors if width < n else vectors * np.sqrt(values[:k])
    return _build_scaling(axes, np.pad(values, (0, n - len(values))), float(values @ values), k, space.unit)


def _scale_distances(dissimilarities: Floats, k: int, full_spectrum: bool) -> Scaling:
    products = condensed.as_square(dissimilarities)
    unit = round_to_power_of_two(condensed.get_max_distance(dissimilarities))
    n = len(products)
    bands = np.array_split(products, 1 + n * n // 2**17)
    for band in bands:
        band /= unit
        band *= -0.5 * band
    means = np.concatenate([band.mean(axis=1) for band in bands])
    for band in bands:
        band -= band.mean(axis=1, keepdims=True) + (means - means.mean())
    squares = sum(float(np.vdot(band, band)) for band in bands)
    if n <= max(100, 8 * k):
        values, vectors = np.linalg.eigh(products)
    elif squares == 0:
        values = np.zeros(n)
        vectors = np.zeros((n, k))
    else:
        # Shifted, since the test of convergence is relative and an eigenvalue may be 0.
        shift = math.sqrt(squares)
        shifted = LinearOperator((n, n), lambda vector: products @ vector + shift * vector, dtype=float)
        values, vectors = eigsh(shifted, k, which="LA", v0=np.random.default_rng(0).normal(size=n), tol=1e-13)
        values = np.linalg.eigvalsh(products) if full_spectrum and n <= MAX_FULL_SPECTRUM else values - shift
    values = values[::-1]
    return _build_scaling(
        vectors[:, ::-1][:, :k] * np.sqrt(np.maximum(values[:k], 0)), values, squares, k, unit
    )


def _build_scaling(axes: Floats, values: Floats, squares: float, k: int, unit: float) -> Scaling:
    """Axes without a positive eigenvalue are 0, and each other points toward its farthest object."""
    values = np.where(np.abs(values) > _MIN_EIGENVALUE_RATIO * values[0], values, 0.0)
    kept = values[:k][values[:k] > 0]
    coordinates = np.zeros((len(axes), k))
    axes = axes[:, : len(kept)]
    coordinates[:, : len(kept)] = axes * (unit * np.sign(axes[np.abs(axes).argmax(axis=0), range(len(kept))]))
    goodness_of_fit = float(kept.sum() / np.abs(values).sum()) if squares else 1.0
    return Scaling(
        coordinates,
        values * unit * unit,
        goodness_of_fit=goodness_of_fit if len(values) == len(axes) else None,
        squared_fit=min(1.0, float(kept @ kept / squares)) if squares else 1.0,
    )


def _scale_nonmetric(dissimilarities: Floats, k: int) -> Scaling:
    start = _scale_distances(dissimilarities, k, False).coordinates
    max_distance = condensed.get_max_distance(dissimilarities)
    if max_distance == 0 or len(start) < 3:
        return Scaling(start, stress=0.0)
    # Only the order counts. Ranks from 1 also keep a distance of 0 from being taken for a missing one.
    ranks = np.unique(np.round(dissimilarities / max_distance, 12), return_inverse=True)[1].astype(float) + 1
    coordinates, stress = smacof(
        condensed.as_square(ranks),
        metric=False,
        n_components=k,
        init=start / max_distance,
        n_init=1,
        normalized_stress=True,
    )
    coordinates = (coordinates - coordinates.mean(axis=0)) * (
        dissimilarities.mean() / distances(coordinates).mean()
    )
    return Scaling(coordinates, stress=float(stress))
