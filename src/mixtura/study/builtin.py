"""The built-in methods of a study. Each has the interface of a user's function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mixtura.classical.kmeans import fit_kmeans
from mixtura.classical.kmeans_choice import choose_n_clusters
from mixtura.classical.linkage import linkage as compute_linkage
from mixtura.classical.trees import cut, suggest_n_clusters
from mixtura.difficulty.sampling import OUTLIER
from mixtura.distributions.base import Distribution
from mixtura.errors import InputError
from mixtura.mixture.fitting import fit_gaussian, fit_mixture
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.schema import Schema
from mixtura.search.settings import MAX_ITER, TOLERANCE
lazy from mixtura.distributions.skewed import Skewed
lazy from mixtura.distributions.student import StudentT
lazy from mixtura.distributions.subspace import Subspace


def run_gaussian_mixture(
    X: Floats,
    *,
    random_state: int,
    n_components: Any = "auto",
    model: Any = "auto",
    init: str = "search",
    criterion: str = "bic",
    max_iter: int = MAX_ITER,
    tol: float = TOLERANCE,
    noise: bool = False,
) -> Integers:
    options: dict[str, Any] = {"init": init, "criterion": criterion, "max_iter": max_iter, "tol": tol}
    return fit_gaussian(
        X, model=model, n_components=n_components, noise=noise, random_state=random_state, **options
    ).labels


def _fit_labels(X: Floats, distribution: Distribution, **settings: Any) -> Integers:
    return fit_mixture(X, Schema.from_categories([None] * X.shape[1]), [distribution], **settings).labels


def run_student_mixture(
    X: Floats,
    *,
    random_state: int,
    n_components: Any = "auto",
    model: Any = "auto",
    df: Any = "shared",
    criterion: str = "bic",
) -> Integers:
    return _fit_labels(
        X,
        StudentT(model=model, df=df),
        n_components=n_components,
        criterion=criterion,
        random_state=random_state,
    )


def run_skewed_mixture(
    X: Floats, *, random_state: int, n_components: Any = "auto", model: Any = "auto", criterion: str = "bic"
) -> Integers:
    return _fit_labels(
        X, Skewed(model=model), n_components=n_components, criterion=criterion, random_state=random_state
    )


def run_subspace_mixture(
    X: Floats,
    *,
    random_state: int,
    n_components: Any = "auto",
    dimension: Any = "auto",
    criterion: str = "bic",
) -> Integers:
    return _fit_labels(
        X,
        Subspace(dimension=dimension),
        n_components=n_components,
        criterion=criterion,
        random_state=random_state,
    )


def run_kmeans(
    X: Floats,
    *,
    random_state: int,
    n_clusters: int | None = None,
    init: str = "k-means++",
    n_init: int | str = "auto",
    metric: str = "euclidean",
) -> Integers:
    if n_clusters is None:
        n_clusters = choose_n_clusters(X, metric=metric, random_state=random_state).n_clusters
    return fit_kmeans(
        X, n_clusters, init=init, n_init=n_init, metric=metric, random_state=random_state
    ).labels


def run_hierarchical(
    X: Floats, n_clusters: int | None = None, linkage: str = "ward", metric: str = "euclidean"
) -> Integers:
    tree = compute_linkage(X, linkage, metric)
    return cut(tree, suggest_n_clusters(tree) if n_clusters is None else n_clusters)


def apply_bayes_rule(X: Floats, mixture: Mixture | None) -> Integers:
    """The Bayes rule, which has the lowest expected misclassification if the clusters are Gaussian."""
    if mixture is None:
        raise InputError("This method needs the true mixture, which a labelled table does not have.")
    return mixture.predict(X[:, : mixture.n_features])  # noise columns follow those of the mixture


def run_em_from_truth(X: Floats, truth: Integers, mixture: Mixture | None, model: str = "VVV") -> Integers:
    """Maximum likelihood, initialized with the true labels. An outlier starts in its most probable component."""
    if (truth == OUTLIER).any():
        truth = np.where(truth == OUTLIER, apply_bayes_rule(X, mixture), truth)
    return fit_gaussian(X, model=model, init=truth).labels


REFERENCES: dict[str, Callable[..., Any]] = {
    "true-parameters": apply_bayes_rule,
    "EM-from-truth": run_em_from_truth,
}
# A value is anything that `Method` accepts as `use`: a function, an estimator's class, or an import path.
BUILT_IN: dict[str, Any] = {
    "auto": "mixtura:AutoClusterer",  # by name, since it belongs to a higher layer
    "gaussian-mixture": run_gaussian_mixture,
    "emEM": partial(run_gaussian_mixture, model="VVV", init="emEM"),
    "t": run_student_mixture,
    "skewed": run_skewed_mixture,
    "subspace": run_subspace_mixture,
    "kmeans": run_kmeans,
    "hierarchical": run_hierarchical,
    **REFERENCES,
}
