"""The fields of the kernels for categorical items, whose tables have a row for each category of each item."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, product

import numpy as np

from mixtura.distributions.base import PriorSampler
from mixtura.distributions.priors import DirichletPrior
from mixtura.engine.layout import Field, FieldView, Kernels, Part, Statistic
from mixtura.errors import InputError
from mixtura.kernels.distributions import items
from mixtura.kernels.simd import WIDTH
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column

_MAX_BUNDLE_PATTERNS = 27  # a larger table takes longer to fill for a tile than it saves
_MIN_PRIOR_COUNT = 0.5  # of an item, in a class


def compute_offsets(n_categories: Sequence[int]) -> Integers:
    """The first row of each item in a table of all categories, and the table's length. Row 0 is for NaN."""
    return np.cumsum([1, *n_categories])


@lru_cache(maxsize=8)
def _make_bundles(n_categories: tuple[int, ...]) -> tuple[Integers, Integers]:
    """The fields BUNDLES and MEMBERS of `kernels.distributions.items`."""
    bundles: list[list[list[int]]] = []
    for first, end in pairwise(compute_offsets(n_categories).tolist()):
        categories = [0, *range(first, end)]
        is_full = not bundles or len(bundles[-1]) == items.BUNDLE_SIZE
        if is_full or math.prod(map(len, [*bundles[-1], categories])) > _MAX_BUNDLE_PATTERNS:
            bundles.append([])
        bundles[-1].append(categories)
    rows = []
    members: list[tuple[int, ...]] = []
    for index, bundle in enumerate(bundles):
        rows += [(index, math.prod(map(len, bundle[:j])), len(members)) for j in range(len(bundle))]
        members += product(*[[0]] * (items.BUNDLE_SIZE - len(bundle)), *bundle[::-1])
    return np.array(rows), np.array(members)


def make_categorical_part(n_categories: Sequence[int], probabilities: Floats, n_free: int) -> Part:
    """Items that start from `probabilities`, K × all categories, of which `n_free` are free in each class."""
    n_classes, n_rows = probabilities.shape
    roots = np.ones((1 + n_rows, -(-n_classes // WIDTH) * WIDTH))
    roots[1:, :n_classes] = np.sqrt(probabilities.T)
    bundles, members = _make_bundles(tuple(n_categories))
    n_bundles = int(bundles[-1, items.BUNDLE]) + 1
    fields: list[Field | Statistic] = [
        Field(roots.shape, roots, np.arange(roots.shape[1]) < n_classes),
        Field(roots.shape),
        Field((len(n_categories) + 1,), compute_offsets(n_categories)),
        # A start's groups lack some categories by chance, and EM cannot raise a probability from 0.
        Field((1,), 1.0),
        Field(bundles.shape, bundles),
        Field(members.shape, members),
        Statistic(roots.shape),
    ]
    return Part(
        Kernels(items.log_density, items.accumulate, items.maximize, items.prepare),
        fields,
        n_classes * n_free,
        n_columns=len(n_categories),
        n_scratch=items.scratch_rows(n_bundles, len(members)),
        flop_count=(4 * n_bundles + len(members) / 10) * roots.shape[1] / n_classes,
    )


def read_probabilities(view: FieldView, order: Integers) -> tuple[Floats, ...]:
    """For each item, the probabilities of its categories in the classes `order`."""
    probabilities = view[items.ROOTS].T[order] ** 2
    offsets = view[items.FIRSTS].astype(np.int64).tolist()
    return tuple(probabilities[:, first:end].copy() for first, end in pairwise(offsets))


def make_dirichlet_sampler(
    statistics: FieldView, n_categories: Sequence[int], n_classes: int
) -> PriorSampler:
    """Prior counts for each class and item, centered on the category frequencies of all rows.

    They make a weighted M-step a draw from the Dirichlet posterior, in which a probability that was estimated as
    0 does not stay 0. The data set their total: a fixed one would overstate how far weak classes differ.
    """
    counts = statistics[items.COUNTS][1:, :n_classes].sum(1) + 1
    totals = np.add.reduceat(counts, compute_offsets(n_categories)[:-1] - 1).repeat(n_categories)
    prior = DirichletPrior(counts / totals, len(n_categories), _MIN_PRIOR_COUNT)

    def add_counts(statistics: FieldView, parameters: FieldView, rng: np.random.Generator) -> None:
        statistics[items.COUNTS][1:, :n_classes] += prior.draw_counts(
            parameters[items.LOGS][1:, :n_classes], rng
        )

    return add_counts


def count_categories(offsets: Integers, columns: Sequence[Column], block: Block) -> tuple[Floats, Integers]:
    """The weight of each category, and a hash of each row. Every cell must be a code or NaN."""
    counts = np.zeros(offsets[-1])
    keys = np.empty(len(block.values), np.int64)
    invalid = items.count_categories(
        block.values, block.weights, np.arange(len(columns)), offsets, counts, keys
    )
    if invalid >= 0:
        row, j = divmod(invalid, len(columns))
        raise InputError(
            f"Column {columns[j].label} has {block.values[row, j]:g} in row {block.start + row} (counted from 0), "
            f"but its categories are coded 0 to {offsets[j + 1] - offsets[j] - 1}."
        )
    return counts, keys
