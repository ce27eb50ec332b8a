"""The distribution of an outcome in each cluster, corrected for misclassification.

The BCH method with proportional assignment (Bakk and Vermunt 2016) weights the rows by P (PᵀWP)⁻¹, where P holds
their posteriors. That is least squares of the outcome on P, and assumes nothing about the outcome's distribution.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.inference.first_step import FirstStep, Scope
from mixtura.inference.logit import compute_row_products
from mixtura.inference.wald import CRITICAL_VALUE, run_wald_test
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.categories import format_category
from mixtura.schema.schema import Column, Kind, Schema

MAX_CATEGORIES = 30

_MIN_ROWS = 1.5  # the expected rows of a cluster: one row has no standard error, and would be disclosed
_MAX_LEVERAGE = 0.75


@dataclass(frozen=True, eq=False)
class Outcome:
    """The `estimates` of one outcome, clusters × categories: its mean, or the probability of each category.

    They are in units of `scale` from `origin`, and NaN in a cluster with too few rows. `covariance` is theirs,
    flattened.
    """

    name: str
    categories: list[str | None]
    estimates: Floats
    covariance: Floats
    origin: float
    scale: float
    n_missing: int
    scope: Scope

    @property
    def is_categorical(self) -> bool:
        return self.categories != [None]

    def list_estimates(self) -> Iterator[tuple[Any, ...]]:
        """The correction can leave [0, 1], so probabilities and their bounds are truncated."""
        estimates = self.origin + self.scale * self.estimates
        errors = self.scale * np.sqrt(self.covariance.diagonal().clip(0)).reshape(estimates.shape)
        errors[np.isnan(estimates)] = np.nan
        lower = estimates - CRITICAL_VALUE * errors
        upper = estimates + CRITICAL_VALUE * errors
        if self.is_categorical:
            estimates = estimates.clip(0) / estimates.clip(0).sum(1, keepdims=True)
            lower = np.minimum(lower.clip(0), estimates)
            upper = np.maximum(upper.clip(max=1), estimates)
        for j, k in np.ndindex(estimates.T.shape):
            yield self.name, k, self.categories[j], estimates[k, j], errors[k, j], lower[k, j], upper[k, j]

    def list_tests(self) -> Iterator[tuple[str, int | None, int | None, float, int, float]]:
        """The Wald test that all clusters with an estimate are equal, and then that of each pair."""
        n_clusters, n_categories = self.estimates.shape
        identity = np.eye(n_clusters)
        estimated = identity[~np.isnan(self.estimates[:, 0])]
        selector = np.eye(n_categories)[self.is_categorical :]  # probabilities sum to 1
        hypotheses: dict[tuple[int | None, int | None], Floats] = {
            (None, None): estimated[1:] - estimated[:1]
        }
        for first, second in combinations(estimated.argmax(1).tolist(), 2):
            hypotheses[first, second] = identity[[first]] - identity[[second]]
        for pair, differences in hypotheses.items():
            contrasts = np.kron(differences, selector)
            estimates = contrasts @ np.nan_to_num(self.estimates).ravel()
            yield self.name, *pair, *run_wald_test(estimates, contrasts @ self.covariance @ contrasts.T)


class OutcomeTables(NamedTuple):
    """Clusters count from 0. In `tests`, `cluster` and `other_cluster` are missing for the overall test."""

    estimates: pd.DataFrame
    tests: pd.DataFrame


def estimate_outcomes(first_step: FirstStep, schema: Schema, values: Floats) -> list[Outcome]:
    """`values` are the outcomes as `schema` encodes them. Each uses the rows that have it."""
    return [_estimate_outcome(first_step, *pair) for pair in zip(schema.columns, values.T, strict=True)]


def tabulate_outcomes(outcomes: list[Outcome]) -> OutcomeTables:
    estimates = pd.DataFrame(
        [row for outcome in outcomes for row in outcome.list_estimates()],
        columns=["outcome", "cluster", "category", "estimate", "standard_error", "lower", "upper"],
    )
    tests = pd.DataFrame(
        [row for outcome in outcomes for row in outcome.list_tests()],
        columns=["outcome", "cluster", "other_cluster", "statistic", "df", "p_value"],
    )
    return OutcomeTables(estimates, tests.astype({"cluster": "Int64", "other_cluster": "Int64"}))


def check_outcomes(schema: Schema, values: Floats, weights: Floats | None) -> None:
    """Refuse, before the fit, an outcome that is constant or has too many categories."""
    for column, cells in zip(schema.columns, values.T, strict=True):
        observed = cells[~np.isnan(cells) & (True if weights is None else weights > 0)]
        if not len(observed) or observed.min() == observed.max():
            raise InputError(f"The outcome {column.name!r} is {'constant' if len(observed) else 'empty'}.")
        if len(column.categories) > MAX_CATEGORIES:
            raise InputError(
                f"The outcome {column.name!r} has {len(column.categories):,} categories; the limit is {MAX_CATEGORIES}."
            )


def _estimate_outcome(first_step: FirstStep, column: Column, values: Floats) -> Outcome:
    is_used = ~np.isnan(values) & (first_step.weights > 0)
    weights = first_step.weights * is_used
    origin, scale = 0.0, 1.0
    categories: list[str | None] = [None]
    if column.kind is Kind.ITEM:
        codes = np.unique(values[is_used]).astype(np.int64)
        categories = [format_category(column.categories[code]) for code in codes]
        responses = (values == codes[:, None]).astype(float)
    else:
        origin = float(np.average(values[is_used], weights=weights[is_used]))
        scale = float(np.abs(values[is_used] - origin).max()) or 1.0
        responses = np.where(is_used, (values - origin) / scale, 0.0)[None]
    posteriors = first_step.posteriors  # the noise has a distribution of its own, which is not reported
    inverse = np.linalg.pinv((posteriors * weights) @ posteriors.T, rtol=1e-10, hermitian=True)
    estimates = inverse @ (posteriors * weights) @ responses.T
    # The HC2 factor (MacKinnon and White 1985), which gives Welch's standard errors where the clusters are certain.
    leverages = (posteriors * (inverse @ posteriors)).sum(0) * (weights if first_step.is_sampling else 1.0)
    factors = is_used / np.sqrt(1 - leverages.clip(max=_MAX_LEVERAGE))
    n_clusters = first_step.model.n_clusters

    def compute_influences(rows: Integers | slice, posteriors: Floats, shares: Floats) -> Floats:
        residuals = (responses[:, rows] - estimates.T @ posteriors) * factors[rows]
        return compute_row_products(inverse[:n_clusters] @ posteriors, residuals)

    covariance, scope, _ = first_step.estimate_covariance(compute_influences)
    row_counts = posteriors[:n_clusters] @ (is_used if first_step.is_sampling else weights)
    reported = np.where(row_counts[:, None] < _MIN_ROWS, np.nan, estimates[:n_clusters])
    n_missing = int(np.isnan(values).sum())
    return Outcome(str(column.name), categories, reported, covariance, origin, scale, n_missing, scope)
