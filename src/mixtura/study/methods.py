"""`Method`: one interface to built-in methods, estimators and functions."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from mixtura.errors import InputError
from mixtura.study.builtin import BUILT_IN, REFERENCES
from mixtura.study.design import Replicate
from mixtura.study.fingerprint import compute_fingerprint

_COUNT_NAMES = ("n_clusters", "n_components", "k", "K")  # in this order: SpectralClustering has the first two
_SEED_NAMES = ("random_state", "seed")
_TRUTH_NAMES = ("truth", "mixture")


@dataclass(frozen=True, eq=False)
class Method:
    """A clustering method and its parameters.

    Parameters
    ----------
    use : str, estimator, class or callable
        The name of a built-in method, a scikit-learn clusterer or its class, a function, or the import path of
        one. A function receives the rows, and by keyword those of `n_clusters` (or `n_components`, `k`),
        `random_state` (or `seed`), `truth` and `mixture` that it accepts. It returns the labels, or a dict of
        "labels" and further numbers, which become columns of the results.
    parameters : mapping, optional
        Keyword arguments of the estimator or function.
    k_known : bool, default True
        Pass the true number of clusters, unless that parameter is already set.
    """

    use: Any
    parameters: Mapping[str, Any] = field(default_factory=dict)
    k_known: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping) or not isinstance(self.k_known, bool):
            raise InputError(f"The parameters of {self.name} must be a table, and k_known true or false.")
        self._input_names  # noqa: B018  (rejects an invalid method now, not in every replicate)

    @property
    def name(self) -> str:
        if isinstance(self.use, str):
            return self.use.replace(":", ".").rpartition(".")[2]
        target = getattr(self.use, "func", self.use)
        return getattr(target, "__name__", type(target).__name__)

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.use, str) and self.use in BUILT_IN

    @property
    def is_reference(self) -> bool:
        """Whether it is one of the two built-in methods that use the true labels or parameters."""
        return self.is_built_in and self.use in REFERENCES

    @property
    def is_given_k(self) -> bool:
        return self.is_reference or any(key.rpartition("__")[2] in _COUNT_NAMES for key in self._input_names)

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self._definition)

    @property
    def bytecode_fingerprint(self) -> str:
        return compute_fingerprint(self._definition, use_source=False)

    @property
    def _definition(self) -> list[Any]:
        return [self.use if self.is_built_in else self._target, self.parameters, self.k_known]

    @cached_property
    def _target(self) -> Any:
        """A function or an estimator, with the parameters set."""
        target = _import_target(BUILT_IN[self.use] if self.is_built_in else self.use)
        try:
            if isinstance(target, type):
                return target(**self.parameters)
            if hasattr(target, "set_params"):
                return copy.deepcopy(target).set_params(**self.parameters)
            if not _is_estimator(target) or self.parameters:
                inspect.signature(target).bind_partial(None, **self.parameters)
                return partial(target, **self.parameters)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} cannot be used as a method: {error}.") from error
        return target

    @cached_property
    def _input_names(self) -> list[str]:
        """The parameters of the target that are supplied for each replicate."""
        if _is_estimator(self._target):
            settings = self._target.get_params() if hasattr(self._target, "get_params") else {}
            seeds = [key for key in settings if key.endswith("random_state") and settings[key] is None]
            return seeds + (self._find_count_parameter(settings) if self.k_known else [])
        if not callable(self._target):
            raise InputError(f"{self.name} is neither a function nor an estimator with `fit`.")
        available = (*_SEED_NAMES, *_TRUTH_NAMES, *(_COUNT_NAMES if self.k_known else ()))
        fixed = getattr(self._target, "keywords", {})
        _, *parameters = inspect.signature(self._target).parameters.values()
        for parameter in parameters:
            required = parameter.default is parameter.empty and parameter.kind not in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            )
            if required and parameter.name not in available:
                raise InputError(
                    f"{self.name} needs {parameter.name}. Set it among the method's parameters; a study itself "
                    f"passes only the rows and {', '.join(available)}."
                )
        return [
            parameter.name
            for parameter in parameters
            if parameter.name in available and parameter.name not in fixed
        ]

    def _find_count_parameter(self, settings: Mapping[str, Any]) -> list[str]:
        """The estimator's parameter for the number of clusters, if it still has its default."""
        prefix = ""
        final_step = self._target
        while hasattr(final_step, "steps"):
            step_name, final_step = final_step.steps[-1]
            prefix += f"{step_name}__"
        declared = inspect.signature(type(final_step)).parameters
        for name in ("n_clusters", "n_components"):
            if name in declared and (key := prefix + name) in settings:
                is_unset = key not in self.parameters and np.array_equal(
                    settings[key], declared[name].default
                )
                return [key] if is_unset else []
        return []

    def __call__(self, replicate: Replicate) -> Any:
        """Run the method on a copy of the replicate's data, so that it cannot modify the next method's input."""
        available: dict[str, Any] = {"truth": replicate.y.copy(), "mixture": replicate.mixture}
        available |= dict.fromkeys(_COUNT_NAMES, replicate.n_clusters)
        available |= dict.fromkeys(_SEED_NAMES, replicate.random_state)
        inputs = {key: available[key.rpartition("__")[2]] for key in self._input_names}
        call: Callable[..., Any] = (
            partial(_fit_estimator, self._target) if _is_estimator(self._target) else self._target
        )
        with nullcontext() if self.is_built_in else _seed_global_generator(replicate.random_state):
            return call(replicate.X.copy(), **inputs)


def _import_target(use: Any) -> Any:
    if not isinstance(use, str):
        return use
    if "." not in use and ":" not in use:
        raise InputError(
            f"There is no method {use!r}. Choose from {', '.join(BUILT_IN)}, or give an import path such as "
            "sklearn.cluster.Birch."
        )
    try:
        return pkgutil.resolve_name(use)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot import the method {use}: {error}.") from error


def _is_estimator(target: Any) -> bool:
    return hasattr(target, "fit_predict") or hasattr(target, "fit")


def _fit_estimator(estimator: Any, X: Any, **settings: Any) -> Any:
    clone = copy.deepcopy(estimator)
    if settings:
        clone.set_params(**settings)
    if hasattr(clone, "fit_predict"):
        return clone.fit_predict(X)
    clone.fit(X)
    return clone


@contextmanager
def _seed_global_generator(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, which a method without a seed parameter draws from."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


def validate_methods(methods: Any) -> dict[str, Method]:
    """Methods by name, from a mapping, a list (named by `Method.name`) or a single method."""

    def wrap_method(method: Any) -> Method:
        return method if isinstance(method, Method) else Method(method)

    if methods is None:
        named = []
    elif isinstance(methods, Mapping):
        named = [(str(name), wrap_method(method)) for name, method in methods.items()]
    else:
        sequence = methods if isinstance(methods, list | tuple) else [methods]
        named = [(method.name, method) for method in map(wrap_method, sequence)]
    if not named:
        raise InputError(f"A study needs a method. The built-in methods are {', '.join(BUILT_IN)}.")
    if len(dict(named)) < len(named):
        raise InputError("Two methods have the same name. Pass methods as a dict with unique keys.")
    return dict(named)
