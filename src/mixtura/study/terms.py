"""The terms of a polynomial. Each is a product of predictors: (), ("w",), ("w", "w") or ("w", "p")."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from math import prod

import numpy as np
import pandas as pd

from mixtura.runtime.arrays import Floats

type Term = tuple[str, ...]


def build_terms(predictors: pd.DataFrame, *, squares: bool, interactions: bool) -> list[Term]:
    """The intercept and each predictor; the squares of those with over two values; the products of pairs."""
    terms: list[Term] = [()]
    for name, values in predictors.items():
        terms += [(name,), (name, name)] if squares and values.nunique() > 2 else [(name,)]
    return terms + (list(combinations(predictors.columns, 2)) if interactions else [])


def format_term(term: Term) -> str:
    powers = (name + "²" * (power - 1) for name, power in Counter(term).items())
    return "·".join(powers) or "(Intercept)"


def build_design_matrix(
    terms: Sequence[Term], predictors: pd.DataFrame, centres: Mapping[str, float]
) -> Floats:
    """A column for each term, made of the predictors minus their centres.

    Pruning calls this for every refit, and a formula library takes 30 to 50 times as long.
    """
    centred = {name: predictors[name].to_numpy() - centre for name, centre in centres.items()}
    ones = np.ones(len(predictors))
    return np.column_stack([prod((centred[name] for name in term), start=ones) for term in terms])


def is_removable(term: Term, terms: Sequence[Term]) -> bool:
    """Whether the model stays hierarchical without `term`: it is not the intercept, nor a factor of another."""
    return bool(term) and not any(Counter(term) < Counter(other) for other in terms)


def expand_polynomial(coefficients: Mapping[Term, float], centres: Mapping[str, float]) -> dict[Term, float]:
    """The same polynomial in the predictors themselves: each Π (x - centre) multiplied out."""
    result: dict[Term, float] = defaultdict(float)
    for term, coefficient in coefficients.items():
        for mask in product((True, False), repeat=len(term)):
            variables = tuple(name for name, is_variable in zip(term, mask, strict=True) if is_variable)
            constants = (
                -centres[name] for name, is_variable in zip(term, mask, strict=True) if not is_variable
            )
            result[variables] += coefficient * prod(constants)
    return {term: result[term] for term in coefficients}
