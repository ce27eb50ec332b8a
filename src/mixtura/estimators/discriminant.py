"""The discriminant analysis estimator."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from mixtura.difficulty.overlap import Overlap
from mixtura.errors import DataWarning, InputError
from mixtura.estimators import base
from mixtura.estimators.mixture_attributes import delegate
from mixtura.estimators.validation import feature_names, validate_data
from mixtura.mixture.discriminant.classes import ClassLabels, encode_classes
from mixtura.mixture.discriminant.classifier import DiscriminantModel
from mixtura.mixture.discriminant.cross_validation import FOLDS, CrossValidation, cross_validate
from mixtura.mixture.discriminant.fitting import fit_discriminant
from mixtura.mixture.discriminant.weighting import resolve_class_weights
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.seeds import Seed
from mixtura.runtime.threads import limit_threads
from mixtura.schema.weighting import Weighting

_OPTIONS = ("model", "n_components", "priors", "semi_supervised", "weight_type", "random_state")


class DiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, base.Estimator
):
    """Classification by a Gaussian, or a mixture of Gaussians, for each class. NaN is a missing cell.

    Parameters
    ----------
    model : str or sequence of str
        "linear" (one covariance, divisor n - K), "quadratic" (one each, divisor nₖ - 1), any model of
        `GaussianMixture`, or "auto" to choose among those by BIC.
    n_components : int, sequence of int, "auto", or a mapping from each class to one of these
        The components of each class. BIC chooses from a sequence; "auto" is 1 to 5.
    priors : None, "equal", a number for each class in sorted order, or a mapping
        By default the classes' shares. They are scaled to add up to 1.
    semi_supervised : bool
        Whether rows without a label (None or NaN; -1 if there is neither) join the fit, by EM.
    weight_type : "auto", "frequency" or "sampling"
        Whether `sample_weight` counts observations or gives relative shares. "auto" infers it from the data.
    random_state : int, Generator or None
        For the search within classes, and for the folds of `cross_validate`.
    n_jobs : int or None
        Threads; the result does not depend on their number.

    Attributes
    ----------
    classes_, priors_, means_, n_components_ : of each class
    model_ : the winner's name
    log_likelihood_, n_parameters_, bic_ : its figures, for the rows together with their labels
    selection_ : a DataFrame with a row for each candidate
    mixture_, owners_ : all components as a `Mixture` of the columns `columns_`, and the class of each
    scalings_, explained_variance_ratio_ : the canonical coordinates of `transform`
    weight_type_, effective_sample_size_ : how the rows were counted, and the n of BIC
    notes_ : what was left out, and why
    """

    classes_ = delegate("density_.classes")
    priors_ = delegate("density_.cluster_weights")
    means_ = delegate("density_.class_means")
    owners_ = delegate("density_.component_to_cluster")
    model_ = delegate("density_.name")
    log_likelihood_ = delegate("summary_.best.log_likelihood")
    n_parameters_ = delegate("summary_.best.n_parameters")
    bic_ = delegate("summary_.best.bic")
    notes_ = delegate("summary_.notes")

    def __init__(
        self,
        model: str | Sequence[str] = "auto",
        n_components: int | Sequence[int] | str | Mapping[Any, Any] = 1,
        *,
        priors: ArrayLike | Mapping[Any, float] | None = None,
        semi_supervised: bool = False,
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.n_components = n_components
        self.priors = priors
        self.semi_supervised = semi_supervised
        self.weight_type = weight_type
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every candidate and keep the best. `weight_type` gives the meaning of `sample_weight`."""
        fit, weighting = self._run(fit_discriminant, X, y, sample_weight)
        self.density_ = fit.model
        self.summary_ = replace(fit.summary, notes=(*weighting.notes, *fit.summary.notes))
        self.__dict__.update(weighting.to_attributes())
        for note in self.notes_:
            warnings.warn(note, DataWarning, stacklevel=2)
        return self

    def cross_validate(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, n_folds: int = FOLDS
    ) -> CrossValidation:
        """The error and confusion table of these settings on held-out rows. The estimator is left as it is."""
        return clone(self)._run(cross_validate, X, y, sample_weight, n_folds=n_folds)[0]

    def _run(
        self, function: Any, X: Any, y: Any, sample_weight: ArrayLike | None, **more: Any
    ) -> tuple[Any, Weighting]:
        values = validate_data(self, X, reset=True, allow_missing=True, checks_cells=True)
        parameters = {name: getattr(self, name) for name in _OPTIONS}
        with limit_threads(self.n_jobs):
            labels = self._encode_labels(y, len(values))
            options, weighting = resolve_class_weights(values, labels.codes, sample_weight, parameters)
            return function(values, labels, names=feature_names(self), **options, **more), weighting

    def _encode_labels(self, y: Any, n_rows: int) -> ClassLabels:
        if y is None:
            raise InputError("DiscriminantAnalysis requires y to be passed, but the target y is None.")
        if getattr(y, "ndim", None) != 1 and np.asarray(y).shape == (n_rows, 1):
            message = "A column-vector y was passed when a 1d array was expected. Its one column is used."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
            y = np.asarray(y)[:, 0]
        classes, codes = labels = encode_classes(y, n_rows)
        if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == classes.round())).all():
            raise InputError("Unknown label type: y is continuous. Give classes as whole numbers or as text.")
        if self.semi_supervised and len(classes) > 2 and classes[0] == -1 and codes.min() == 0:
            return ClassLabels(classes[1:], codes - 1)
        return labels

    @property
    def selection_(self) -> pd.DataFrame:
        return self.summary_.make_table()

    @property
    def n_components_(self) -> Integers:
        return np.bincount(self.density_.component_to_cluster)

    @property
    def mixture_(self) -> Mixture:
        return Mixture.from_parameters(self.density_.gaussian[0])

    @property
    def columns_(self) -> Integers:
        return self.density_.gaussian[1]

    @property
    def scalings_(self) -> Floats:
        return self.density_.canonical_axes[0]

    @property
    def explained_variance_ratio_(self) -> Floats:
        return self.density_.canonical_axes[1]

    @property
    def _n_features_out(self) -> int:
        return self.scalings_.shape[1]

    def _list_sections(self, parameters: bool) -> Iterator[str]:
        model, names = self.density_, self._get_column_names()
        title = model.format_title()
        yield f"{title[0].upper()}{title[1:]}, with {len(self.classes_)} classes"
        yield base.format_figures(
            {"log-likelihood": self.log_likelihood_, "parameters": self.n_parameters_, "BIC": self.bic_}
        )
        yield from base.list_best_candidates(self.selection_, "bic")
        yield base.format_cluster_table(
            {"prior": self.priors_, "components": self.n_components_}, self.classes_
        )
        yield base.format_means(self.means_, [names[index] for index in self.columns_], self.classes_)
        if parameters:
            yield base.format_parameters(model.make_parameter_table())
        yield from (f"Note: {note}" for note in self.notes_)

    def _apply(self, method: Callable[[DiscriminantModel, Any], Any], X: Any) -> Any:
        values = validate_data(self, X, reset=False, allow_missing=True, checks_cells=True)
        with limit_threads(self.n_jobs):
            return method(self.density_, values)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        return self._apply(DiscriminantModel.predict_classes, X)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_` for each row, n×K."""
        return self._apply(DiscriminantModel.predict_proba, X)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the rows that have a label: not None, NaN, or -1 if `semi_supervised` took it so."""
        predicted = self.predict(X)
        labels = column_or_1d(np.asarray(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y))
        check_consistent_length(predicted, labels, sample_weight)
        has_label = pd.notna(labels)
        if self.semi_supervised and -1 not in self.classes_.tolist():
            has_label[has_label] = labels[has_label] != -1
        weights = has_label if sample_weight is None else np.where(has_label, sample_weight, 0)
        if not weights.any():
            raise InputError("score needs a row that has a label in y and a positive weight.")
        return float(np.average(predicted[has_label] == labels[has_label], weights=weights[has_label]))

    def transform(self, X: Any) -> Floats:
        """Canonical coordinates, n × min(K - 1, p): the directions that best separate the classes' means."""
        return self._apply(DiscriminantModel.transform, X)

    def overlap(self) -> Overlap:
        """How often the fitted classes are mistaken for each other."""
        check_is_fitted(self)
        return self.density_.overlap()

    def expected_error(self) -> float:
        """The error rate that the overlap predicts. If `cross_validate` finds far more, the model fits badly."""
        check_is_fitted(self)
        return self.density_.estimate_error()
