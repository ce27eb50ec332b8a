"""`AutoClusterer`: the default result of `cluster` as a scikit-learn estimator."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mixtura.analysis.options import FileOptions
from mixtura.analysis.prediction import Predictor, collect_model_parts
from mixtura.api.clustering import cluster
from mixtura.api.reading import convert_to_frame, open_table
from mixtura.errors import DataWarning, InputError
from mixtura.estimators.base import Estimator, WrappingEstimator
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.seeds import Seed


class AutoClusterer(ClusterMixin, WrappingEstimator):
    """Clustering by the default method of `cluster`, for measurements, items and missing values.

    A column that `cluster` leaves out, such as an identifier, is left out here too, with a `DataWarning`.

    Parameters
    ----------
    n_clusters : int, iterable of int or "auto"
        The number of clusters, or those to try.
    weight_type : "auto", "frequency" or "sampling"
        Whether `sample_weight` counts observations or gives relative shares. "auto" infers it from the data.
    random_state : int, Generator or None

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Each row's cluster, largest first; -1 for noise, and for a row without a value.
    n_clusters_ : int
    analysis_ : Analysis
        The whole result, with the verdict and the tables. It holds the fitted rows, so `save` omits it.
    """

    def __init__(
        self,
        n_clusters: int | Iterable[int] | str = "auto",
        *,
        weight_type: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.weight_type = weight_type
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters. `weight_type` gives the meaning of `sample_weight`, and `y` is ignored."""
        frame = self._validate_table(X, reset=True)
        weights = None if sample_weight is None else np.array(sample_weight, ndmin=1)
        self.analysis_ = cluster(
            frame,
            k=self.n_clusters,
            weights=weights,
            weight_type=self.weight_type,
            random_state=self.random_state,
        )
        self.labels_ = self.analysis_.labels
        self.n_clusters_ = self.analysis_.n_clusters
        self._parts = collect_model_parts(self.analysis_.result)
        if left_out := self.analysis_.result.inputs.schema.left_out:
            reasons = "; ".join(f"{name!r} ({reason})" for name, reason in left_out)
            warnings.warn(f"Columns left out of the fit: {reasons}.", DataWarning, stacklevel=2)
        return self

    def predict(self, X: Any, *, extrapolate: bool = False) -> Integers:
        """The most probable cluster of each row. `extrapolate` accepts a column far outside its fitted range."""
        return np.concatenate([labels for labels, _ in self._assign_parts(X, extrapolate)])

    def predict_proba(self, X: Any, *, extrapolate: bool = False) -> Floats:
        """Each row's probability of each cluster, and of any noise in a last column. See `predict`."""
        return np.concatenate([probabilities for _, probabilities in self._assign_parts(X, extrapolate)])

    def _assign_parts(self, X: Any, extrapolate: bool) -> Iterator[tuple[Integers, Any]]:
        table = open_table(self._validate_table(X, reset=False), FileOptions())
        return Predictor.from_parts(self._parts).assign_parts(table, extrapolate)

    def _unwrap(self, X: Any) -> tuple[Estimator, Any]:
        table = open_table(self._validate_table(X, reset=False), FileOptions())
        return self._parts["model"].build(), self._parts["roles"].prepare(table)

    def _validate_table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """`X` under the column names of the fit. As in scikit-learn, columns match by position, and no index counts."""
        if not reset:
            check_is_fitted(self)
        is_frame = nw.dependencies.is_into_dataframe(X)
        try:
            if is_frame:  # conversion to one array would lose the types of its columns
                validate_data(self, X, reset=reset, skip_check_array=True)
            else:
                X = validate_data(
                    self,
                    X,
                    reset=reset,
                    dtype=None,
                    ensure_all_finite=False,
                    ensure_min_samples=2 if reset else 1,
                )
        except ValueError as error:
            raise InputError(str(error)) from error
        frame = convert_to_frame(X).reset_index(drop=True)
        return frame.set_axis(getattr(self, "feature_names_in_", range(frame.shape[1])), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags
