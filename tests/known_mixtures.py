"""Mixtures with given parameters."""

import numpy as np

from mixtura.distributions.categorical import FittedCategorical
from mixtura.mixture.fitted import FittedMixture
from mixtura.schema.schema import Schema


def make_mixture(weights, *distributions):
    """The product of fitted `distributions` of consecutive columns. An item's categories are its codes."""
    categories, columns = [], []
    for distribution in distributions:
        n_columns = distribution.shape[1]
        columns.append(len(categories) + np.arange(n_columns))
        tables = distribution.get_category_probabilities()
        categories += [range(table.shape[1]) for table in tables] if tables else [None] * n_columns
    schema = Schema.from_categories(categories)
    return FittedMixture(np.array(weights), distributions, tuple(columns), schema, np.arange(len(weights)))


def make_categorical(tables):
    return FittedCategorical(tuple(map(np.array, tables)))
