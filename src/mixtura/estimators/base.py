"""What all estimators share: `summary`, and `assess`."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.pipeline import Pipeline

from mixtura.assessment.bootstrap import N_BOOTSTRAP
from mixtura.assessment.ranges import check_ranges, derive_ranges
from mixtura.assessment.result import Assessment
from mixtura.errors import InputError
from mixtura.estimators.validation import feature_names, get_frame_names
from mixtura.runtime.arrays import Floats, as_count
from mixtura.runtime.blocks import Rows
from mixtura.runtime.seeds import Seed
from mixtura.runtime.threads import limit_threads

_N_BEST_CANDIDATES = 3
_MAX_CHECKED_ROWS = 2000


class Summary(str):
    """Text that a prompt or a notebook shows as it would be printed."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class WrappingEstimator(BaseEstimator):
    """An estimator that prepares its rows and passes them to an `Estimator`."""

    def _unwrap(self, X: Any) -> tuple[Estimator, Any]:
        """The fitted inner estimator, and `X` as it takes it."""
        raise NotImplementedError


class Estimator(BaseEstimator):
    """A scikit-learn estimator that describes its fit."""

    n_jobs: int | None
    _selects_columns: ClassVar[bool] = False  # whether it finds its columns by name in a wider table

    def summary(self, parameters: bool = False) -> Summary:
        """Describe the fit.

        Parameters
        ----------
        parameters : bool
            Whether to list every parameter, such as covariances and loadings.

        Returns
        -------
        The model, its criteria and its clusters, as text.
        """
        check_is_fitted(self)
        return Summary("\n\n".join(self._list_sections(parameters)))

    def _list_sections(self, parameters: bool) -> Iterator[str]:
        raise NotImplementedError

    def _assess(
        self, X: Any, sample_weight: ArrayLike | None, weight_type: str, random_state: Seed, **bootstrap: Any
    ) -> Assessment:
        """`bootstrap` has the options `test`, `intervals` and `n_bootstrap`, if either of the first two is set."""
        raise InputError(f"assess takes one of mixtura's clusterers, and {type(self).__name__} is not one.")

    def _check_ranges(self, model: Any, rows: Rows) -> None:
        """Refuse `rows` that are in other units than those that `model` was fitted to."""
        indices: Any = range(rows.n_rows) if rows.weights is None else np.flatnonzero(rows.weights)
        sample = rows.take(np.asarray(indices[:: len(indices) // _MAX_CHECKED_ROWS + 1]))
        names = self._get_column_names()
        check_ranges(
            pd.DataFrame(sample.values, columns=names),
            derive_ranges(model, vars(self), names),
            "Give assess the rows as they were fitted or, if a Pipeline transforms them, the whole Pipeline.",
        )

    def _refuse_bootstrap(self, bootstrap: Mapping[str, Any]) -> None:
        if bootstrap:
            raise InputError(
                f"test and intervals need a likelihood, which {type(self).__name__} does not have."
            )

    def _get_column_names(self) -> list[Any]:
        """The names of the fitted columns, or their indices if they had none."""
        return list(vars(self).get("feature_names_in_", range(self.n_features_in_)))


def format_frame(frame: pd.DataFrame, max_rows: int = 60) -> str:
    return frame.to_string(max_rows=max_rows, max_cols=20, line_width=110, float_format="{:.6g}".format)


def format_figures(figures: Mapping[str, float]) -> str:
    return pd.DataFrame([figures]).to_string(index=False, float_format="{:.7g}".format)


def format_cluster_table(columns: Mapping[str, Any], clusters: Any = None) -> str:
    """A line for each of `columns`, with a value for each cluster."""
    return format_frame(pd.DataFrame(columns, clusters).astype(object).T)


def format_means(means: Floats, columns: Any, clusters: Any = None) -> str:
    return f"Means:\n{format_frame(pd.DataFrame(means.T, columns, clusters))}"


def list_best_candidates(selection: pd.DataFrame, criterion: str) -> Iterator[str]:
    """A section on the leading rows of a selection table, if more than one was fitted."""
    if len(fitted := selection.dropna(subset="bic")) > 1:
        best = fitted.nsmallest(_N_BEST_CANDIDATES, criterion)[["model", "n_components", criterion]]
        yield f"Best by {criterion.upper()} (lower is better):\n{best.round(2).to_string(index=False)}"


def format_parameters(parameters: pd.DataFrame) -> str:
    """A tidy table of parameters, with a column for each component."""
    table = parameters.dropna(subset="column").pivot_table(
        "estimate", ["column", "parameter"], "component", sort=False
    )
    return f"Parameters:\n{format_frame(table, max_rows=500)}"


def assess(
    fit: Any,
    X: Any,
    *,
    sample_weight: ArrayLike | None = None,
    weight_type: str | None = None,
    test: bool = False,
    intervals: bool = False,
    n_bootstrap: int = N_BOOTSTRAP,
    random_state: Seed = None,
) -> Assessment:
    """Estimate how far the clusters of a fit can be trusted.

    Parameters
    ----------
    fit : a fitted mixture, `KMeans`, `Hierarchical` or `AutoClusterer`, or a `Pipeline` that ends in one
    X, sample_weight : the rows and weights that it was fitted to
    weight_type : "auto", "frequency" or "sampling", optional
        By default the `weight_type` of `fit`.
    test : bool
        For a mixture: add the bootstrap likelihood-ratio test of K against K + 1 components.
    intervals : bool
        For a mixture: add bootstrap intervals of the weights and means.
    n_bootstrap : int
        The number of samples for each of those two.
    random_state : int, Generator or None

    Returns
    -------
    Assessment
    """
    while isinstance(fit, Pipeline):
        X = fit[:-1].transform(X) if len(fit) > 1 else X
        fit = fit[-1]
    if isinstance(fit, WrappingEstimator) and "n_features_in_" in vars(fit):
        fit, X = fit._unwrap(X)
    if not isinstance(fit, Estimator) or "n_features_in_" not in vars(fit):
        raise InputError(
            f"assess takes one of mixtura's clusterers after `fit`, and this {type(fit).__name__} is not one, or is "
            "not fitted yet."
        )
    names, fitted_names = get_frame_names(X), feature_names(fit)
    if names and fitted_names and not fit._selects_columns and names != fitted_names:
        raise InputError(
            f"X must have the columns that were fitted, in their order: {', '.join(fitted_names)}."
        )
    n_bootstrap = as_count(n_bootstrap, "n_bootstrap")
    bootstrap = (
        {"test": test, "intervals": intervals, "n_bootstrap": n_bootstrap} if test or intervals else {}
    )
    if weight_type is None:
        # Frequencies stay so even where the rule would infer otherwise, as for a model file of version 1.
        has_frequencies = vars(fit).get("weight_type_") == "frequency"
        weight_type = "frequency" if has_frequencies else vars(fit).get("weight_type", "auto")
    with limit_threads(fit.n_jobs):
        return fit._assess(X, sample_weight, weight_type, random_state, **bootstrap)
