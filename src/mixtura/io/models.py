"""Saved models: versioned, plain JSON. Loading builds only the classes listed here, and runs nothing else."""

import dataclasses
import json
import math
import pkgutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

import mixtura.distributions
from mixtura.errors import InputError
from mixtura.io.files import FilePath, write_text
from mixtura.version import __version__
lazy from mixtura.distributions.base import Distribution
lazy from mixtura.io.migration import migrate_version_1

FORMAT = "mixtura-model"
VERSION = 2

_ESTIMATORS = {
    "AutoClusterer": "mixtura.api.estimator:AutoClusterer",
    "DiscriminantAnalysis": "mixtura.estimators.discriminant:DiscriminantAnalysis",
    "FactorMixture": "mixtura.estimators.presets:FactorMixture",
    "FiniteMixture": "mixtura.estimators.finite_mixture:FiniteMixture",
    "GaussianMixture": "mixtura.estimators.presets:GaussianMixture",
    "Hierarchical": "mixtura.estimators.hierarchical:Hierarchical",
    "KMeans": "mixtura.estimators.kmeans:KMeans",
    "LatentClass": "mixtura.estimators.presets:LatentClass",
    "MixedMixture": "mixtura.estimators.presets:MixedMixture",
}
# These write their own entries, through `to_dict` and `from_dict`.
_VALUES = {
    "Mixture": "mixtura.mixture.gaussian_mixture:Mixture",
    "classifier": "mixtura.mixture.discriminant.classifier:DiscriminantModel",
    "classifier_search": "mixtura.mixture.discriminant.fitting:DiscriminantSummary",
    "covariate_effects": "mixtura.inference.effects:CovariateEffects",
    "finite_mixture": "mixtura.mixture.fitted:FittedMixture",
    "kmeans": "mixtura.classical.kmeans:KMeansModel",
    "mixture_search": "mixtura.mixture.summary:FitSummary",
    "schema": "mixtura.schema.schema:Schema",
    "standard_errors": "mixtura.assessment.standard_errors:DeferredStandardErrors",
}
# The class of each "type" in a file. A module is imported only when a file names its class.
CLASSES = _ESTIMATORS | _VALUES
_TYPES = {path: name for name, path in CLASSES.items()}

# The key of each fitted attribute that is saved. `labels_` is not, since the file would grow with the data.
_FITTED_KEYS = {
    "n_features_in_": "n_columns",
    "feature_names_in_": "column_names",
    "density_": "mixture",
    "summary_": "search",
    "_standard_errors": "standard_errors",
    "covariate_effects_": "covariate_effects",
    "_covariate_ranges": "covariate_ranges",
    "_outcome_tables": "outcome_tables",
    "model_": "rule",
    "cluster_centers_": "centers",
    "inertia_": "inertia",
    "n_iter_": "n_iterations",
    "converged_": "converged",
    "searched_rows_": "searched_rows",
    "weight_type_": "weight_type",
    "effective_sample_size_": "effective_sample_size",
    "tree_": "tree",
    "n_clusters_": "n_clusters",
    "_parts": "parts",  # of an `AutoClusterer`: the estimator that it chose, with its schema and ranges
}
_ARRAY_KINDS = "biufUO"


@dataclasses.dataclass(frozen=True, eq=False)
class StoredEstimator:
    """An estimator's class name, parameters and fitted attributes. Using one does not import scikit-learn."""

    kind: str
    parameters: dict[str, Any]
    fitted: dict[str, Any]

    @classmethod
    def from_fit(cls, kind: str, parameters: dict[str, Any], columns: Sequence[str], **fitted: Any) -> Self:
        """The estimator `kind` as if it had been fitted to a table with these columns."""
        names = np.array(columns, dtype=object)
        return cls(kind, parameters, {"n_features_in_": len(names), "feature_names_in_": names, **fitted})

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        kind = type(estimator).__name__
        if not (fitted := {name: value for name, value in vars(estimator).items() if name in _FITTED_KEYS}):
            raise InputError(f"This {kind} is not fitted yet. Call `fit` first.")
        parameters = estimator.get_params(deep=False)
        if isinstance(parameters.get("random_state"), np.random.Generator | np.random.RandomState):
            parameters["random_state"] = None  # the fit has advanced it, so it could not repeat the fit
        return cls(kind, parameters, fitted)

    @property
    def predictor(self) -> Any:
        """The `FittedMixture` or `KMeansModel` that assigns rows. None for a tree."""
        if "_parts" in self.fitted:
            return self.fitted["_parts"]["model"].predictor
        return self.fitted.get("density_", self.fitted.get("model_"))

    def build(self) -> Any:
        estimator = pkgutil.resolve_name(CLASSES[self.kind])(**self.parameters)
        vars(estimator).update(self.fitted)
        return estimator


def save(model: Any, path: FilePath, *, inputs: Iterable[FilePath | None] = (), **parts: Any) -> None:
    """Write a model as JSON, atomically.

    Parameters
    ----------
    model : a fitted estimator or a `Mixture`
    path : str or Path
    inputs : paths that must not be overwritten
    **parts : further values, such as `roles=`, that are stored beside the model
    """
    if not is_model(model):
        raise InputError(f"A {type(model).__name__} cannot be saved. Give a Mixture or a fitted estimator.")
    entries = {name: _encode(part) for name, part in {"model": model, **parts}.items()}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"mixtura {__version__}",
        "parts": entries,
    }
    if "fitted" in entries["model"]:  # a `Mixture` is checked when it is built, and may be edited
        document["checksum"] = _compute_checksum(entries)
    write_text(path, _format_json(document) + "\n", inputs=inputs)


def load(path: FilePath) -> Any:
    """Read the model that `save` or `mixtura fit --out` wrote, in this or any earlier release.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    The fitted estimator or `Mixture`.
    """
    return load_parts(path)["model"]


def load_parts(path: FilePath, *, build: bool = True) -> dict[str, Any]:
    """All that `save` wrote, by name: "model" and other parts. Without `build`, an estimator stays a stored one."""
    document = _read_document(path)
    try:
        version, entries = document.get("version"), document["parts"]
        if version not in (1, VERSION):
            raise ValueError(f"its version is {version!r}")
        # A changed digit would silently give wrong labels.
        if "fitted" in entries["model"] and document["checksum"] != _compute_checksum(entries):
            raise ValueError("it was changed after it was written")
        if version == 1:
            entries = migrate_version_1(entries)
        parts = {name: _decode(entry) for name, entry in entries.items()}
        if not is_model(parts["model"]):
            raise ValueError("it holds no model")
        if build and isinstance(parts["model"], StoredEstimator):
            parts["model"] = parts["model"].build()
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {cause}. Save the model again.") from error
    return parts


def _read_document(path: FilePath) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a model file: it is not JSON ({error}).") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a model file. `mixtura fit --out` and `save` write one.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer mixtura; this one reads up to version {VERSION}. "
            "Upgrade mixtura."
        )
    return document


def _get_type(value: Any) -> str | None:
    return _TYPES.get(f"{type(value).__module__}:{type(value).__name__}")


def is_model(value: Any) -> bool:
    return isinstance(value, StoredEstimator) or _get_type(value) in (*_ESTIMATORS, "Mixture")


def _compute_checksum(entries: dict[str, Any]) -> int:
    """Of the content, so that a change of line ends or of indentation does no harm."""
    return zlib.crc32(json.dumps(entries, sort_keys=True).encode())


def _encode(value: Any) -> Any:
    """JSON values stand for themselves, a tuple is a list, and anything else is an object with a "type"."""
    match value:
        case np.generic():
            return _encode(value.item())
        case float() if not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        case None | int() | float() | str():
            return value
        case tuple() | list() | range():
            return list(map(_encode, value))
        case dict() if all(isinstance(key, str) and key != "type" for key in value):
            return _map_values(_encode, value)
        case dict():
            return {"type": "dict", "items": _encode(list(value.items()))}
        case np.ndarray() if value.dtype.kind in _ARRAY_KINDS:
            dtype = "str" if value.dtype.kind == "U" else value.dtype.name
            return {
                "type": "array",
                "dtype": dtype,
                "shape": list(value.shape),
                "values": _encode(value.tolist()),
            }
        case StoredEstimator():
            fitted = {_FITTED_KEYS[name]: item for name, item in value.fitted.items()}
            return {"type": value.kind, "parameters": _encode(value.parameters), "fitted": _encode(fitted)}
    if (name := _get_type(value)) in _ESTIMATORS:
        return _encode(StoredEstimator.from_estimator(value))
    if name:
        return {"type": name, **_map_values(_encode, value.to_dict())}
    if isinstance(value, Distribution) and type(value).__name__ in mixtura.distributions.__all__:
        return {"type": "distribution", "name": type(value).__name__, "parameters": _encode(vars(value))}
    raise InputError(f"The model holds a {type(value).__name__}, which cannot be saved as JSON.")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decode, value))
    if not isinstance(value, dict):
        return value
    fields = _map_values(_decode, value)
    match name := fields.pop("type", None):
        case None:
            return fields
        case "float":
            return float(fields["value"])
        case "dict":
            return dict(fields["items"])
        case "array":
            dtype = np.dtype(str(fields["dtype"]))
            if dtype.kind not in _ARRAY_KINDS or dtype.itemsize > 8:
                raise ValueError(f"an array has the type {dtype}")
            return np.array(fields["values"], dtype=dtype).reshape(fields["shape"])
        case "distribution" if fields["name"] in mixtura.distributions.__all__:
            return getattr(mixtura.distributions, fields["name"])(**fields["parameters"])
    if name in _ESTIMATORS:
        fitted = {
            attribute: fields["fitted"][key]
            for attribute, key in _FITTED_KEYS.items()
            if key in fields["fitted"]
        }
        return StoredEstimator(name, fields["parameters"], fitted)
    if name in _VALUES:
        return pkgutil.resolve_name(CLASSES[name]).from_dict(fields)
    raise ValueError(f"mixtura {__version__} knows no {fields.get('name', name)!r} (a newer one may)")


def _map_values(function: Callable[[Any], Any], values: dict[str, Any]) -> dict[str, Any]:
    return {name: function(value) for name, value in values.items()}


def _format_json(value: Any, indent: str = "") -> str:
    """Indented JSON in which scalars that belong together, such as a row of a matrix, stay on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and any(isinstance(item, dict | list) for item in value.values()):
        items = [f"{json.dumps(key)}: {_format_json(item, inner)}" for key, item in value.items()]
        opening, closing = "{", "}"
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        items = [_format_json(item, inner) for item in value]
        opening, closing = "[", "]"
    else:
        return json.dumps(value, allow_nan=False)
    return f"{opening}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{closing}"
