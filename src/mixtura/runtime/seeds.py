"""Random numbers."""

import numpy as np

from mixtura.runtime.arrays import as_count

Seed = int | np.random.Generator | np.random.RandomState | None


def make_rng(random_state: Seed) -> np.random.Generator:
    """The generator for `random_state`. It is not thread-safe: draw before `parallel_map`, or `spawn`."""
    if random_state is None:
        return np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(as_count(random_state, "random_state", minimum=0))
