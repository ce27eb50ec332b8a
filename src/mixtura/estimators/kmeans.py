"""The k-means estimator."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from mixtura.assessment.methods import assess_kmeans
from mixtura.assessment.result import Assessment
from mixtura.classical.kmeans import fit_kmeans
from mixtura.classical.kmeans_choice import choose_n_clusters
from mixtura.errors import DataWarning
from mixtura.estimators import base
from mixtura.estimators.validation import validate_rows
from mixtura.runtime.arrays import Floats, Integers, as_count, as_matrix
from mixtura.runtime.blocks import Rows
from mixtura.runtime.seeds import Seed
from mixtura.runtime.sources import as_rows
from mixtura.runtime.threads import limit_threads
from mixtura.schema.weighting import check_weight_type, resolve_weights
from mixtura.tables.formats import format_quantity


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, base.Estimator):
    """K-means clustering. By default it escapes the local optima in which restarts alone end.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" is the number of centres in `init`, or else the choice of `choose_n_clusters`, which can be 1.
    init : "k-means++", "random" or an array of centres
    n_init : int or "auto"
        A number runs Lloyd's algorithm from that many starts and keeps the best. "auto" is the search with
        "k-means++", and 10 starts with "random". Given centres are run once.
    max_iter : int
        The maximum number of iterations of one run.
    tol : float
        A run ends when no centre moves more than this fraction of its distance from the nearest other centre.
        With 0 it ends when no row changes cluster.
    metric : "euclidean", "standardized" or "mahalanobis"
        Distances in the data's units, between columns of variance 1, or by the covariance within clusters.
    weight_type : "auto", "frequency" or "sampling"
        Whether `sample_weight` counts observations or gives relative shares. "auto" infers it from the data.
        It affects the choice of K and `assess`; the centres and `inertia_` use the weights as given.
    random_state : int, Generator or None
    n_jobs : int or None
        Threads; the result does not depend on their number.

    Attributes
    ----------
    labels_ : the cluster of each row, numbered largest first
    n_clusters_ : K, as given or chosen
    cluster_centers_ : K×p, in the data's units
    inertia_ : the weighted sum of squared distances from the centres, in the chosen metric
    n_iter_, converged_ : of the last run of Lloyd's algorithm
    searched_rows_ : the number of rows that the starts came from; the fit always ends on all rows
    model_ : the centres and metric as a frozen `KMeansModel`
    """

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        metric: str = "euclidean",
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows. A Parquet path or a Dask collection is read block by block.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row; see `weight_type`.

        Returns
        -------
        self
        """
        rows = as_rows(validate_rows(self, X, reset=True), sample_weight)
        check_weight_type(self.weight_type)
        with limit_threads(self.n_jobs):
            fit = fit_kmeans(
                rows,
                self._count_clusters(rows),
                init=self.init,
                n_init=self.n_init,
                max_iter=self.max_iter,
                tol=self.tol,
                metric=self.metric,
                random_state=self.random_state,
            )
        self.model_ = fit.model
        self.labels_ = fit.labels
        self.cluster_centers_ = fit.centers
        self.inertia_ = fit.inertia
        self.n_iter_ = fit.n_iter
        self.converged_ = fit.converged
        self.searched_rows_ = fit.searched_rows
        return self

    def _count_clusters(self, rows: Rows) -> int:
        if not (isinstance(self.n_clusters, str) and self.n_clusters == "auto"):
            return as_count(self.n_clusters, "n_clusters, unless it is 'auto',")
        if not isinstance(self.init, str):
            return len(as_matrix(self.init, "init"))
        rows, weighting = resolve_weights(rows, self.weight_type)
        for note in weighting.notes:
            warnings.warn(note, DataWarning, stacklevel=3)
        return choose_n_clusters(rows, metric=self.metric, random_state=self.random_state).n_clusters

    @property
    def n_clusters_(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def predict(self, X: Any) -> Integers:
        """Assign each row to its nearest centre.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows. A Parquet path or a Dask collection is read block by block.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        values = validate_rows(self, X, reset=False)
        with limit_threads(self.n_jobs):
            return self.model_.predict(values)

    def transform(self, X: Any) -> Floats:
        """Compute the distance of each row from each centre.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows. A Parquet path or a Dask collection is read block by block.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            The distances, in the model's metric.
        """
        values = validate_rows(self, X, reset=False)
        with limit_threads(self.n_jobs):
            return self.model_.distances(values)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Floats:
        """Find the clusters, and compute the distance of each row from each centre.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the negative inertia of `X`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The rows. A Parquet path or a Dask collection is read block by block.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            The factor of each row's squared distance.

        Returns
        -------
        float
            Higher is better.
        """
        values = validate_rows(self, X, reset=False)
        with limit_threads(self.n_jobs):
            return -self.model_.inertia(values, sample_weight)

    def _assess(
        self, X: Any, sample_weight: ArrayLike | None, weight_type: str, random_state: Seed, **bootstrap: Any
    ) -> Assessment:
        self._refuse_bootstrap(bootstrap)
        values = validate_rows(self, X, reset=False)
        self._check_ranges(self.model_, as_rows(values, sample_weight))
        labels = self.model_.predict(values)
        rows, weighting = resolve_weights(as_rows(values, sample_weight), weight_type)
        return assess_kmeans(self.model_, labels, rows, weighting=weighting, random_state=random_state)

    def _list_sections(self, parameters: bool) -> Iterator[str]:
        yield f"K-means ({self.metric} metric), with {format_quantity(self.n_clusters_, 'cluster')}"
        yield base.format_figures({"inertia": self.inertia_})
        if "labels_" in vars(self):  # a saved fit has none
            yield base.format_cluster_table({"size": np.bincount(self.labels_)})
        yield base.format_means(self.cluster_centers_, self._get_column_names())
