"""The error of a discriminant analysis on rows that it has not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.mixture.discriminant.classes import (
    ClassLabels,
    as_priors,
    encode_classes,
    has_keys,
    order_by_class,
)
from mixtura.mixture.discriminant.fitting import fit_discriminant
from mixtura.mixture.discriminant.moments import split_by_class, take_rows
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers, as_count, as_matrix, as_weights
from mixtura.runtime.seeds import Seed, make_rng

FOLDS = 10


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """The predictions for each row while it was held out.

    confusion: the weight of the rows of each class (down) that were given to each class (across).
    predicted: each row's index in `classes`; -1 for a row without a label or weight.
    priors: what each class counts for in `error`: the given priors, or else its share of the rows.
    """

    classes: NDArray[Any]
    confusion: Floats
    predicted: Integers
    priors: Floats
    n_folds: int

    @property
    def class_errors(self) -> Floats:
        """The share of each class that was misclassified."""
        return 1 - self.confusion.diagonal() / self.confusion.sum(1)

    @property
    def error(self) -> float:
        return float(self.priors @ self.class_errors)

    @property
    def standard_error(self) -> float:
        """The binomial standard error of `error`."""
        errors = self.class_errors
        return float(np.sqrt(self.priors**2 @ (errors * (1 - errors) / self.confusion.sum(1))))

    def table(self) -> Any:
        """`confusion` as a DataFrame."""
        table = pd.DataFrame(self.confusion, self.classes, self.classes)
        return table.rename_axis(index="true", columns="predicted")

    def _format_title(self) -> str:
        return f"CrossValidation(error={self.error:.4g} ± {self.standard_error:.2g}, n_folds={self.n_folds})"

    def __repr__(self) -> str:
        cells = self.table().to_string(float_format="{:.10g}".format, max_rows=20, max_cols=20)
        return f"{self._format_title()}\n{cells}"

    def _repr_html_(self) -> str:
        cells = self.table().to_html(float_format="{:.10g}".format, max_rows=20, max_cols=20)
        return f"<p><b>{self._format_title()}</b></p>{cells}"


def cross_validate(
    X: ArrayLike,
    y: ArrayLike | ClassLabels,
    *,
    n_folds: int = FOLDS,
    n_components: Any = 1,
    priors: Any = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
    **options: Any,
) -> CrossValidation:
    """Stratified cross-validation of `fit_discriminant`, which takes the other arguments.

    Each fold repeats the choice of the model, so that the choice cannot bias the error. With as many folds as
    labelled rows, each row is left out alone.
    """
    values, rng = as_matrix(X, allow_missing=True), make_rng(random_state)
    checked_weights = as_weights(sample_weight, len(values))
    weights = np.ones(len(values)) if checked_weights is None else checked_weights
    classes, codes = encode_classes(y, len(values), checked_weights)
    shares = as_priors(priors, classes)
    counts = order_by_class(n_components, classes, "n_components") if has_keys(n_components) else None

    groups = split_by_class(np.where(weights > 0, codes, -1), len(classes))
    shuffled = np.concatenate([rng.permutation(rows) for rows in groups])
    n_folds = min(as_count(n_folds, "n_folds", minimum=2), len(shuffled))
    predicted = np.full(len(values), -1)
    with progress.stage("Cross-validating", n_folds) as advance, progress.listening(None):
        for fold in range(n_folds):
            test_rows = np.sort(shuffled[fold::n_folds])
            training_weights = weights.copy()
            training_weights[test_rows] = 0
            present = [k for k, rows in enumerate(groups) if training_weights[rows].any()]
            try:
                fit = fit_discriminant(
                    values,
                    ClassLabels(classes, codes),
                    n_components=n_components if counts is None else {classes[k]: counts[k] for k in present},
                    priors=None if shares is None else shares[present],
                    sample_weight=training_weights,
                    random_state=rng,
                    **options,
                )
            except InputError as error:
                raise InputError(f"Without the rows of fold {fold + 1} of {n_folds}: {error}") from None
            predicted[test_rows] = np.array(present)[fit.model.predict(take_rows(values, test_rows))]
            advance(1)
    size = len(classes)
    confusion = np.bincount(codes[shuffled] * size + predicted[shuffled], weights[shuffled], size**2).reshape(
        size, size
    )
    shares = confusion.sum(1) / confusion.sum() if shares is None else shares
    return CrossValidation(classes, confusion.astype(float), predicted, shares, n_folds)
