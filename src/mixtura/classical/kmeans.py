"""K-means: the partition into K clusters with the least sum of squared distances from their means."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.spatial.distance import cdist

from mixtura.classical.kmeans_lloyd import (
    LloydRun,
    ScaledRows,
    TooFewRowsError,
    add_inertia,
    compute_cluster_totals,
    predict_labels,
    raise_non_finite_error,
    run_lloyd,
)
from mixtura.classical.kmeans_metrics import (
    METRICS,
    AffineTransform,
    fit_standardization,
    fit_whitening,
    run_adaptive_lloyd,
    validate_metric,
)
from mixtura.classical.kmeans_search import (
    WeightedSample,
    find_first_minimum,
    get_sample_size,
    take_subsample,
)
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, as_count, as_matrix, order_by_size, renumber
from mixtura.runtime.blocks import Block, Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import as_rows

MAX_CLUSTERS = 20_000  # the kernels' labels have 16 bits

_DEFAULT_N_INIT = 10


@dataclass(frozen=True, eq=False)
class KMeansModel:
    """Centres (K×p, in the data's units) and the distance by which rows are assigned to them.

    Unless the metric is Euclidean, distances are taken after the map x → (x - origin) · factors, where
    `factors` has one value for each column or is a matrix. A row at the same distance from several centres
    goes to the one that comes first in `precedence`, as it did in the fit.
    """

    centers: Floats
    metric: str
    origin: Floats
    factors: Floats
    precedence: Integers

    def __post_init__(self) -> None:
        """A model may come from a file, and the kernels do not check shapes."""
        if not (
            self.metric in METRICS
            and self.centers.ndim == 2
            and self.centers.shape[1:] == self.origin.shape == self.factors.shape[:1]
            and sorted(self.precedence.tolist()) == list(range(len(self.centers)))
            and self.centers.size
        ):
            raise InputError("The centres, metric and scaling of the k-means model are inconsistent.")

    @property
    def n_clusters(self) -> int:
        return len(self.centers)

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("centers", "metric", "origin", "factors", "precedence")}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        return cls(**entry)

    def predict(self, X: ArrayLike | Rows) -> Integers:
        """Assign each row to its nearest centre.

        Parameters
        ----------
        X : array-like or Rows of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return predict_labels(
            self._scale_rows(as_rows(X)), self._scale_centers()[self.precedence], self.precedence
        )

    def inertia(self, X: ArrayLike | Rows, sample_weight: ArrayLike | None = None) -> float:
        """The weighted sum of the rows' squared distances from their nearest centres.

        Parameters
        ----------
        X : array-like or Rows of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        rows = self._scale_rows(as_rows(X, sample_weight))
        return float(compute_cluster_totals(rows, self._scale_centers()).inertias.sum())

    def distances(self, X: ArrayLike | Rows) -> Floats:
        """The distance of each row from each centre.

        Parameters
        ----------
        X : array-like or Rows of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
        """
        rows = self._scale_rows(as_rows(X))
        centers = self._scale_centers()
        result = rows.gather(partial(_compute_block_distances, centers))
        if not result.max() < np.inf:
            raise_non_finite_error(rows)
        return result

    def _scale_rows(self, rows: Rows) -> Rows:
        if rows.n_columns != self.centers.shape[1]:
            raise InputError(f"X has {rows.n_columns} columns, but the model has {self.centers.shape[1]}.")
        if self.metric == "euclidean":
            return rows
        return ScaledRows(rows, AffineTransform(self.origin, self.factors))

    def _scale_centers(self) -> Floats:
        if self.metric == "euclidean":
            return self.centers
        return AffineTransform(self.origin, self.factors)(self.centers)


@dataclass(frozen=True, eq=False, repr=False)
class KMeansFit:
    """A k-means partition, numbered largest cluster first.

    `sizes` are the clusters' weights and `inertias` their sums of squared distances, in the model's metric.
    `searched_rows` is the size of the sample that the starts came from; the fit always ends on all rows.
    """

    model: KMeansModel
    labels: Integers
    sizes: Floats
    inertias: Floats
    n_iter: int
    converged: bool
    searched_rows: int

    @property
    def centers(self) -> Floats:
        return self.model.centers

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())

    def __repr__(self) -> str:
        return (
            f"KMeansFit({len(self.sizes)} clusters of {len(self.labels)} rows, {self.model.metric} inertia "
            f"{self.inertia:.6g}, {'' if self.converged else 'not '}converged in {self.n_iter} iterations)"
        )


def fit_kmeans(
    X: ArrayLike | Rows,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: str | ArrayLike = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: str = "euclidean",
    random_state: Seed = None,
) -> KMeansFit:
    """Partition the rows of `X` to minimise Σᵢ wᵢ ‖xᵢ - centre of i‖².

    Parameters
    ----------
    X : array-like or Rows of shape (n_samples, n_features)
        The rows: an array, a Parquet path, a Dask collection or any `Rows`.
    n_clusters : int
        The number of clusters.
    sample_weight : array-like of shape (n_samples,), optional
        The weights wᵢ.
    init : "k-means++", "random" or array-like of shape (n_clusters, n_features)
        How the initial centres are drawn, or the centres. "random" draws distinct rows.
    n_init : int or "auto"
        The number of starts of Lloyd's algorithm, of which the best is kept. "auto" runs the search with
        "k-means++", and means 10 with "random".
    max_iter : int
        The maximum number of iterations of one run.
    tol : float
        A run converges when no centre moves more than `tol` times its distance from the nearest other.
    metric : "euclidean", "standardized" or "mahalanobis"
        Distances in the data's units, between columns of variance 1, or by the covariance within
        clusters.
    random_state : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    KMeansFit
        The model, the labels, and each cluster's size and inertia.
    """
    rows = as_rows(X, sample_weight)
    options = _KMeansOptions.from_arguments(
        rows, n_clusters, init, n_init, max_iter, tol, make_rng(random_state)
    )
    if validate_metric(metric) == "euclidean":
        run, searched_rows = _fit_euclidean(rows, options, options.centers)
        origin = np.zeros(rows.n_columns)
        factors = np.ones(rows.n_columns)
        centers = run.centers
        scaled_centers = centers
    else:
        scaling = standardization = fit_standardization(rows)
        if metric == "standardized":
            initial_centers = None if options.centers is None else standardization(options.centers)
            run, searched_rows = _fit_euclidean(ScaledRows(rows, standardization), options, initial_centers)
        else:
            scaling, run, searched_rows = _fit_mahalanobis(rows, options, standardization)
        origin = scaling.origin
        factors = scaling.factors
        centers = scaling.invert(run.centers, standardization.factors)
        rows = ScaledRows(rows, scaling)
        scaled_centers = scaling(centers)

    labels = np.empty(rows.n_rows, np.int64)
    sizes, inertias, _, first_rows = compute_cluster_totals(rows, scaled_centers, labels)
    order = order_by_size(sizes, first_rows)
    new_labels = order.argsort()
    model = KMeansModel(centers[order], metric, origin, factors, new_labels)
    labels = renumber(labels, new_labels)
    return KMeansFit(model, labels, sizes[order], inertias[order], run.n_iter, run.converged, searched_rows)


@dataclass(slots=True)
class _KMeansOptions:
    """The validated options. `n_starts` is None for the search."""

    n_clusters: int
    centers: Floats | None
    by_distance: bool
    n_starts: int | None
    max_iter: int
    tol: float
    rng: np.random.Generator

    @classmethod
    def from_arguments(
        cls,
        rows: Rows,
        n_clusters: Any,
        init: Any,
        n_init: Any,
        max_iter: Any,
        tol: Any,
        rng: np.random.Generator,
    ) -> _KMeansOptions:
        n_clusters = as_count(n_clusters, "n_clusters")
        if n_clusters > MAX_CLUSTERS:
            raise InputError(f"n_clusters is {n_clusters}, above the limit of {MAX_CLUSTERS}.")
        if n_clusters > rows.n_rows:
            raise TooFewRowsError(f"X has too few rows (n_samples={rows.n_rows}) for {n_clusters} clusters.")
        if not (isinstance(tol, Real) and 0 <= float(tol) < np.inf):
            raise InputError(f"tol must be a number of at least 0, not {tol!r}.")
        centers = None
        by_distance = isinstance(init, str) and init == "k-means++"
        if not isinstance(init, str):
            centers = as_matrix(init, "init")
            if centers.shape != (n_clusters, rows.n_columns):
                raise InputError(
                    f"init must hold {n_clusters} centres of {rows.n_columns} columns, "
                    f"not shape {centers.shape}."
                )
        elif not by_distance and init != "random":
            raise InputError(f"init must be 'k-means++', 'random' or an array of centres, not {init!r}.")
        n_starts = (
            (None if by_distance else _DEFAULT_N_INIT) if n_init == "auto" else as_count(n_init, "n_init")
        )
        return cls(
            n_clusters, centers, by_distance, n_starts, as_count(max_iter, "max_iter"), float(tol), rng
        )


def _fit_euclidean(
    rows: Rows, options: _KMeansOptions, initial_centers: Floats | None
) -> tuple[LloydRun, int]:
    """The best Euclidean run, and the number of rows that its start came from."""
    fits_in_sample = rows.n_rows <= get_sample_size(options.n_clusters, rows.n_columns)
    if initial_centers is not None and not fits_in_sample:
        return run_lloyd(rows, initial_centers, options.max_iter, options.tol), rows.n_rows
    sample = take_subsample(rows, options.n_clusters, options.rng)
    if initial_centers is not None:
        starts = initial_centers[None]
    elif options.n_starts is None:
        run = sample.deduplicate().search_centers(options.n_clusters, options.max_iter, options.rng)
        starts = run.centers[None]
    else:
        starts = sample.draw_starts(options.n_starts, options.n_clusters, options.by_distance, options.rng)
    if fits_in_sample:
        return sample.select_best_run(starts, options.max_iter, options.tol), rows.n_rows
    runs = [run_lloyd(rows, start, options.max_iter, options.tol) for start in starts]
    best_index = find_first_minimum([add_inertia(rows, run).inertia for run in runs]) if len(runs) > 1 else 0
    return runs[best_index], len(sample.values)


def _fit_mahalanobis(
    rows: Rows, options: _KMeansOptions, standardization: AffineTransform
) -> tuple[AffineTransform, LloydRun, int]:
    whitening = fit_whitening(rows, standardization)
    if options.centers is not None:
        start = whitening(options.centers)
        return *run_adaptive_lloyd(rows, whitening, start, options.max_iter, options.tol), rows.n_rows
    sample = take_subsample(ScaledRows(rows, whitening), options.n_clusters, options.rng)
    searched_rows = len(sample.values)
    if options.n_starts is None:
        sample = sample.deduplicate()
    starts = sample.draw_starts(
        options.n_starts or _DEFAULT_N_INIT, options.n_clusters, options.by_distance, options.rng
    )
    n_axes = sample.rows.n_columns
    transform = AffineTransform(np.zeros(n_axes), np.eye(n_axes))

    def select_best_start(starts: Floats) -> tuple[AffineTransform, LloydRun]:
        results = [
            run_adaptive_lloyd(sample.rows, transform, start, options.max_iter, options.tol)
            for start in starts
        ]
        return results[find_first_minimum([run.inertia for _, run in results])]

    if options.n_starts is None:
        # Whitening shrinks the directions in which clusters differ, so one start is found without it.
        standardized_run, _ = _fit_euclidean(ScaledRows(rows, standardization), options, None)
        starts[0] = whitening(standardization.invert(standardized_run.centers, standardization.factors))
        # More starts are then drawn in the metric that the best of these has found.
        transform, run = select_best_start(starts)
        transformed = WeightedSample(transform(sample.values), sample.weights)
        starts = np.r_[
            run.centers[None], transformed.draw_starts(_DEFAULT_N_INIT, options.n_clusters, True, options.rng)
        ]
    transform, run = select_best_start(starts)
    scaling = AffineTransform(whitening.origin, whitening.factors @ transform.factors)
    if searched_rows < rows.n_rows:
        scaling, run = run_adaptive_lloyd(rows, scaling, run.centers, options.max_iter, options.tol)
    return scaling, run, searched_rows


def _compute_block_distances(centers: Floats, block: Block) -> Floats:
    return cdist(block.values, centers)
