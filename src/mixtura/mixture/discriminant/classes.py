"""Class labels, and the options that are given for each class."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.metrics.counts import encode
from mixtura.mixture.discriminant.moments import MAX_CLASSES
from mixtura.runtime.arrays import Floats, Integers, as_floats


class ClassLabels(NamedTuple):
    """The sorted `classes`, and each row's index among them: -1 for a row without a label."""

    classes: NDArray[Any]
    codes: Integers


def encode_classes(y: Any, n_rows: int, weights: Floats | None = None) -> ClassLabels:
    """The classes that have some weight. None, NaN and pandas' NA are no label."""
    classes, codes = y if isinstance(y, ClassLabels) else _factorize(y, n_rows)
    present = np.bincount(codes + 1, weights, len(classes) + 1)[1:] > 0
    if not 2 <= present.sum() <= MAX_CLASSES:
        description = (
            f"one class, {classes[present].tolist()[0]!r}"
            if present.sum() == 1
            else f"{present.sum():,} classes"
        )
        raise InputError(
            f"The labelled rows have {description}. A classifier needs from 2 to {MAX_CLASSES:,}."
        )
    if present.all():
        return ClassLabels(classes, codes)
    return ClassLabels(classes[present], np.r_[np.where(present, present.cumsum() - 1, -1), -1][codes])


def _factorize(y: Any, n_rows: int) -> tuple[NDArray[Any], Integers]:
    labels = np.asarray(y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):  # NaN among text would have become "nan"
        labels = np.asarray(y, dtype=object)
    if labels.shape != (n_rows,):
        raise InputError(f"y must have one label for each of {n_rows} rows, not shape {labels.shape}.")
    if labels.dtype.kind in "iub":
        classes, codes = encode(labels, "y")
        return classes.astype(labels.dtype), codes
    codes, classes = pd.factorize(labels, sort=True)
    numbers = classes.dtype == object and all(isinstance(label, Real) for label in classes)
    return np.array(classes.tolist()) if numbers else classes, codes


def as_priors(priors: Any, classes: NDArray[Any]) -> Floats | None:
    """A prior for each class, from "equal", a mapping, or numbers in the order of `classes`."""
    if priors is None:
        return None
    if isinstance(priors, str):
        if priors != "equal":
            raise InputError(f"priors must be 'equal', or a number for each class, not {priors!r}.")
        priors = np.ones(len(classes))
    values = as_floats(order_by_class(priors, classes, "priors") if has_keys(priors) else priors, "priors")
    if values.shape != classes.shape or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(
            f"priors must be a positive number for each of the {len(classes)} classes, not {values.tolist()}."
        )
    return values / values.sum()


def has_keys(value: Any) -> bool:
    """Whether `value` gives its entries by class, as a mapping or a pandas Series does."""
    return isinstance(value, Mapping | pd.Series)


def order_by_class(given: Mapping[Any, Any], classes: NDArray[Any], name: str) -> list[Any]:
    """The entries of a mapping in the order of `classes`."""
    given = dict(given)
    known = classes.tolist()
    if set(given) != set(known):
        raise InputError(f"{name} must name each of the classes {known} once, not {list(given)}.")
    return [given[label] for label in known]
