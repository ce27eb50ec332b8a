"""Whether the distribution of the items determines a latent class model's parameters."""

import math
from collections.abc import Sequence

import numpy as np

_MAX_JACOBIAN_SIZE = 2_000_000


def is_identified(n_categories: Sequence[int], n_classes: int) -> bool:
    """Whether almost every model of this size is locally identified.

    Counting parameters is not enough: four binary items have the patterns for three classes, but do not identify them
    (Goodman 1974). Kruskal's condition settles most cases (Allman, Matias and Rhodes 2009), and the rank of the
    Jacobian at a random point the others.
    """
    # The classes span at most K dimensions of an item, so further categories add nothing.
    sizes = sorted((min(count, n_classes) for count in n_categories if count > 1), reverse=True)
    if n_classes == 1 or len(sizes) < 3:
        return n_classes == 1
    groups = [1, 1, 1]
    for count in sizes:
        groups = sorted([min(n_classes, groups[0] * count), *groups[1:]])
    if sum(groups) >= 2 * n_classes + 2:
        return True
    n_patterns, n_parameters = math.prod(sizes), n_classes * (1 + sum(sizes) - len(sizes))
    if n_parameters > n_patterns or n_patterns * n_parameters > _MAX_JACOBIAN_SIZE:
        return n_parameters <= n_patterns
    rng, patterns = np.random.default_rng(0), np.indices(sizes).reshape(len(sizes), -1)
    factors = [
        rng.uniform(0.1, 1, (n_classes, count))[:, codes]
        for count, codes in zip(sizes, patterns, strict=True)
    ]
    # The derivative by the logarithm of a weight is its class's term; by that of a probability, a part of it.
    parts = [np.ones(n_patterns)] + [
        codes == code for count, codes in zip(sizes, patterns, strict=True) for code in range(1, count)
    ]
    jacobian = (np.prod(factors, axis=0)[:, None] * np.array(parts)).reshape(n_parameters, n_patterns)
    return bool(np.linalg.matrix_rank(jacobian / np.linalg.norm(jacobian, axis=0)) == n_parameters)
