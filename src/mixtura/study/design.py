"""The grid of a study, and the data of each replicate in each of its cells."""

import hashlib
import inspect
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mixtura.difficulty.checks import as_share
from mixtura.difficulty.shapes import as_skew
from mixtura.errors import InputError
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.mixture.simulation import simulate
from mixtura.runtime.arrays import Floats, Integers, as_count, as_list

type Grid = dict[str, tuple[Any, ...]]

# How a sample departs from its Gaussian mixture. The tails are 1/df, so that Gaussian ones are a finite level, 0,
# which regressions and plots can use.
DEPARTURES = {"inverse_df": 0.0, "skew": 0.0, "n_noise": 0, "n_outliers": 0, "missing_rate": 0.0}
_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(simulate).parameters.items()
    if name != "random_state"
} | {"n_samples": 1000, **DEPARTURES}
PARAMETERS = tuple(_DEFAULTS)


def validate_grid(grid: Mapping[str, Any]) -> Grid:
    """Each parameter with the tuple of its values, validated as far as possible without drawing a mixture."""
    if not isinstance(grid, Mapping):
        raise InputError(f"grid must give each parameter a value or a list of values, not {grid!r}.")
    if unknown := [name for name in grid if name not in PARAMETERS]:
        raise InputError(f"The grid has no parameter {unknown[0]!r}. Choose from {', '.join(PARAMETERS)}.")
    if missing := [name for name in ("n_components", "n_features") if name not in grid]:
        raise InputError(f"The grid needs {' and '.join(missing)}.")
    grid = {**grid, "n_samples": grid.get("n_samples", _DEFAULTS["n_samples"])}
    return {name: _validate_levels(name, values) for name, values in grid.items()}


def _validate_levels(name: str, values: Any) -> tuple[Any, ...]:
    levels = as_list(values)
    if name == "bounds" and all(isinstance(level, Real) for level in levels):
        levels = [levels]  # one pair, not two values
    validated = tuple(_validate_level(name, level) for level in levels)
    if not validated or len(set(validated)) < len(validated):
        raise InputError(f"{name} must have at least one value, and no duplicates, not {list(validated)}.")
    return validated


def _validate_level(name: str, value: Any) -> Any:
    if name.startswith("n_") or name == "max_draws":
        return as_count(value, name, minimum=0 if name in DEPARTURES else 1)
    if name == "inverse_df" and not (isinstance(value, Real) and 0 <= float(value) < 0.5):
        raise InputError(f"inverse_df must be at least 0 and below 0.5, not {value!r}. It is 1/df.")
    if name == "skew":
        as_skew(value)
    if name == "missing_rate":
        as_share(value, name, closed=True)
    if name == "bounds" and isinstance(value, list | tuple | np.ndarray):
        return tuple(_validate_level("each of the bounds", bound) for bound in value)
    if isinstance(_DEFAULTS.get(name), bool):
        if value not in (True, False):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        return bool(value)
    if value is None:
        return None
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a number, not {value!r}.")
    return float(f"{value:.14g}")  # 3 * 0.1 and 0.3 are one cell


@dataclass(frozen=True, eq=False)
class Replicate:
    """A mixture, a sample `X` of it with the true labels `y`, and the seed that every method is given.

    For a labelled table, `mixture` is None, and `X` is a DataFrame if it has a categorical column.
    """

    mixture: Mixture | None
    X: Floats | pd.DataFrame
    y: Integers
    random_state: int

    @property
    def n_clusters(self) -> int:
        """The true number of clusters."""
        return int(self.y.max()) + 1 if self.mixture is None else self.mixture.n_components

    def __repr__(self) -> str:
        source = "a labelled table" if self.mixture is None else repr(self.mixture)
        return f"Replicate({len(self.X)} rows of {source}, random_state={self.random_state})"


def create_generator(seed: int, cell_key: str, index: int) -> np.random.Generator:
    """The independent random stream of the replicate `index` of a cell."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(cell_key, 16), index)))


@dataclass(frozen=True, eq=False)
class Cell:
    """One value of each parameter of the grid."""

    parameters: Mapping[str, Any]

    @cached_property
    def key(self) -> str:
        """A hash of the non-default values, so it does not depend on the rest of the grid or on explicit defaults."""
        non_default = {name: value for name, value in self.parameters.items() if value != _DEFAULTS[name]}
        return hashlib.sha256(json.dumps(non_default, sort_keys=True).encode()).hexdigest()[:16]

    def draw_replicate(self, seed: int, index: int) -> Replicate:
        """The replicate `index`, from an independent random stream."""
        rng = create_generator(seed, self.key, index)
        parameters = dict(self.parameters)
        n_samples = parameters.pop("n_samples")
        departures: dict[str, Any] = {
            name: parameters.pop(name, default) for name, default in DEPARTURES.items()
        }
        if inverse_df := departures.pop("inverse_df"):
            departures["df"] = 1 / inverse_df
        random_state = int(rng.integers(2**31))
        mixture = simulate(**parameters, random_state=rng)
        X, y = mixture.sample(n_samples, random_state=rng, **departures)
        return Replicate(mixture, X, y, random_state)
