"""The options that every mixture takes, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, as_count, is_sequence
from mixtura.runtime.seeds import Seed, make_rng

MAX_ITER = 5000
TOLERANCE = 1e-9
MAX_COMPONENTS = 500
# Distinct rows. Without this bound, a criterion would give each repeated row of a small table its own component.
MIN_AUTO_COMPONENT_ROWS = 3
INITS = ("search", "emEM", "RndEM", "kmeans", "hierarchical")
CRITERIA = ("bic", "icl", "aic", "sabic")


@dataclass(frozen=True)
class SearchSettings:
    """`counts` are the numbers of components, or None for "auto". `init` is a name or labels from 0.

    A `brief` search serves a caller that needs only the best candidate. It prunes the models with a high
    criterion, adds no components past the criterion's minimum, and does not replicate the best optimum.

    `row_weight` is the most weight that one observation has. It is the unit of a component's minimum size.
    With `noise`, the mixture has a uniform component beside those that `counts` counts.
    Without `has_named_models`, the caller did not ask to compare the models, so each is not refitted separately.
    """

    counts: tuple[int, ...] | None
    init: str | Integers
    criterion: str
    max_iter: int
    tol: float
    rng: np.random.Generator
    brief: bool = False
    row_weight: float = 1.0
    noise: bool = False
    has_named_models: bool = True

    @classmethod
    def checked(
        cls,
        n_rows: int,
        n_components: int | Sequence[int] | str = "auto",
        init: Any = "search",
        criterion: str = "bic",
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
        random_state: Seed = None,
        brief: bool = False,
        row_weight: float = 1.0,
        noise: bool = False,
    ) -> SearchSettings:
        counts = as_component_counts(n_components)
        if not isinstance(noise, bool | np.bool_):
            raise InputError(f"noise must be True or False, not {noise!r}.")
        if isinstance(init, str):
            spellings = {name.lower(): name for name in INITS}
            if init.lower().replace("-", "") not in spellings:
                raise InputError(
                    f"init must be one of {', '.join(INITS)}, or a label for each row, not {init!r}."
                )
            init = spellings[init.lower().replace("-", "")]
        else:
            init, counts = _as_labels(init, n_rows, counts, bool(noise))
        if not isinstance(criterion, str) or criterion.lower() not in CRITERIA:
            raise InputError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")
        if not (isinstance(tol, Real) and 0 <= float(tol) < np.inf):
            raise InputError(f"tol must be a number of at least 0, not {tol!r}.")
        max_iter = as_count(max_iter, "max_iter", minimum=0)
        return cls(
            counts,
            init,
            criterion.lower(),
            max_iter,
            float(tol),
            make_rng(random_state),
            brief,
            row_weight,
            bool(noise),
        )


def require_counts(total: float, weights: Floats) -> None:
    """Reject weights that are proportions, since criteria treat weights as counts. `weights` are all or a sample."""
    if total < 2 < np.count_nonzero(weights):
        raise InputError(
            f"The weights add up to {total:.3g}, which is too few observations. Give frequencies that count "
            "observations, or sampling weights that no single row dominates."
        )


def as_component_counts(n_components: Any) -> tuple[int, ...] | None:
    """The distinct values of `n_components`, sorted; None for "auto"."""
    if isinstance(n_components, str) and n_components == "auto":
        return None
    counts = set()
    # Not `as_list`: a range can exceed memory.
    for value in n_components if is_sequence(n_components) else [n_components]:
        count = as_count(value, "n_components")
        if count > MAX_COMPONENTS:
            raise InputError(f"n_components includes {count}, above the limit of {MAX_COMPONENTS}.")
        counts.add(count)
    if not counts:
        raise InputError(f"n_components must include at least one number, not {n_components!r}.")
    return tuple(sorted(counts))


def _as_labels(
    init: Any, n_rows: int, counts: tuple[int, ...] | None, noise: bool
) -> tuple[Integers, tuple[int, ...] | None]:
    if np.shape(init) != (n_rows,):
        raise InputError(f"init must have one label for each of {n_rows} rows, not shape {np.shape(init)}.")
    names = np.unique(init)
    labels = names.searchsorted(init)  # `return_inverse` would take several arrays of this length
    if noise and names[0] == -1:  # the engine's label for noise follows those of the components
        labels = (labels - 1) % len(names)
        names = names[1:]
    if counts not in (None, (len(names),)):
        raise InputError(
            f"init has {len(names)} distinct labels, so n_components must be {len(names)} or 'auto'."
        )
    return labels.astype(np.int64, copy=False), as_component_counts(len(names))
