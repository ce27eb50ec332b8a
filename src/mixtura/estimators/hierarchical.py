"""The hierarchical clustering estimator."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags, validation

from mixtura.assessment.methods import assess_tree
from mixtura.assessment.result import Assessment
from mixtura.classical.linkage import linkage
from mixtura.classical.spaces import CATEGORY_METRICS, Metric
from mixtura.classical.trees import cut, suggest_n_clusters
from mixtura.errors import InputError
from mixtura.estimators import base
from mixtura.estimators.validation import validate_data
from mixtura.runtime.arrays import as_count
from mixtura.runtime.seeds import Seed
from mixtura.runtime.threads import limit_threads
from mixtura.tables.formats import format_quantity


class Hierarchical(ClusterMixin, base.Estimator):
    """Agglomerative or divisive clustering: a tree of all rows, and its cut.

    Parameters
    ----------
    n_clusters : int, "auto" or None
        "auto" or None cuts where the merge heights jump by the greatest factor, or at `height` if that is given.
    linkage : "ward", "ward.D", "single", "complete", "average", "weighted", "centroid", "median" or "divisive"
    metric : a name that `distances` takes, a function of two rows, or "precomputed" for a square matrix
    height : float or None
        Cut at this height instead.
    p : float or None
        The power of the "minkowski" metric.
    n_jobs : int or None
        Threads; the result does not depend on their number.

    Attributes
    ----------
    labels_ : the cluster of each row, numbered largest first
    tree_ : SciPy's linkage matrix
    n_clusters_ : the number of clusters in `labels_`
    """

    def __init__(
        self,
        n_clusters: int | str | None = "auto",
        linkage: str = "ward",
        metric: Metric = "euclidean",
        *,
        height: float | None = None,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.height = height
        self.p = p
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree and cut it.

        Parameters
        ----------
        X : array-like or DataFrame
            The rows, or with `metric="precomputed"` a square matrix of distances.
        y : ignored

        Returns
        -------
        self
        """
        n_clusters = None if self.n_clusters in (None, "auto") else as_count(self.n_clusters, "n_clusters")
        if n_clusters and self.height is not None:
            raise InputError("Give either n_clusters or height to cut the tree, not both.")
        if self.metric in CATEGORY_METRICS:
            validation.validate_data(self, X, skip_check_array=True)
        else:
            X = validate_data(self, X, reset=True, min_rows=2)
        with limit_threads(self.n_jobs):
            tree = linkage(X, self.linkage, self.metric, p=self.p)
        if n_clusters is None and self.height is None:
            n_clusters = suggest_n_clusters(tree)
        labels = cut(tree, n_clusters, height=self.height)
        self.tree_ = tree
        self.labels_ = labels
        self.n_clusters_ = int(labels.max()) + 1
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "gower"
        return tags

    def _assess(
        self, X: Any, sample_weight: ArrayLike | None, weight_type: str, random_state: Seed, **bootstrap: Any
    ) -> Assessment:
        self._refuse_bootstrap(bootstrap)
        if sample_weight is not None:
            raise InputError("A tree takes no weights, so sample_weight must be None.")
        labels = cut(self.tree_, self.n_clusters_)  # a saved fit has no labels_
        return assess_tree(
            labels, X, method=self.linkage, metric=self.metric, p=self.p, random_state=random_state
        )

    def _list_sections(self, parameters: bool) -> Iterator[str]:
        metric = getattr(self.metric, "__name__", self.metric)
        clusters = format_quantity(self.n_clusters_, "cluster")
        yield f"Hierarchical clustering ({self.linkage} linkage, {metric} metric), with {clusters}"
        yield base.format_cluster_table({"size": np.bincount(cut(self.tree_, self.n_clusters_))})
