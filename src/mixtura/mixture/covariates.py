"""Covariates of membership: their design matrix, and the multinomial logit that a fitted mixture holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.runtime.threads import limit_blas_threads
from mixtura.schema.design import (
    INTERCEPT,
    absorb_centers,
    compute_triangular_factor,
    find_complete_rows,
    format_level,
)
from mixtura.schema.names import format_list
from mixtura.schema.schema import Kind, Schema

MAX_TERMS = 60

_MIN_RESIDUAL_SHARE = 1e-10  # of a term's variance, given the earlier terms


@dataclass(frozen=True, eq=False)
class CovariateDesign:
    """The terms of the covariates in `schema`: an intercept, each number, and an indicator for each category.

    levels: for each categorical covariate the codes that the fit saw, with the baseline first; None for a number.
    """

    schema: Schema
    levels: tuple[Integers | None, ...]

    @cached_property
    def terms(self) -> list[tuple[int, str]]:
        """The index of each term's covariate, which is -1 for the intercept, and the term's name."""
        terms = [(-1, INTERCEPT)]
        for index, (name, codes) in enumerate(zip(self.schema.names, self.levels, strict=True)):
            if codes is None:
                terms.append((index, name))
            else:
                terms += [(index, self.format_level(index, code)) for code in codes[1:]]
        return terms

    @cached_property
    def term_to_covariate(self) -> Integers:
        return np.array([index for index, _ in self.terms])

    def format_level(self, index: int, code: int) -> str:
        column = self.schema.columns[index]
        return format_level(str(column.name), column.categories[code])

    def expand(self, values: Floats) -> Floats:
        """The n × terms matrix of encoded covariates. A missing value or a code outside `levels` gives NaN."""
        columns = [np.ones((len(values), 1))]
        for column, codes in zip(values.T[:, :, None], self.levels, strict=True):
            if codes is not None:
                column = np.where(np.isin(column, codes), column == codes[1:], np.nan)
            columns.append(column)
        return np.hstack(columns)

    def to_dict(self) -> dict[str, Any]:
        return {"schema": self.schema.to_dict(), "levels": self.levels}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        return cls(Schema.from_dict(entry["schema"]), tuple(entry["levels"]))


@dataclass(frozen=True, eq=False)
class Covariates:
    """The encoded covariates `values` of each row, with a design matrix that depends on no unit or coding.

    matrix: `design.expand(values) @ transform` if the row `is_complete`, and otherwise 0. Its columns are
        orthonormal under the weighted mean. The coefficients of the terms are `transform @` those of `matrix`.
    """

    design: CovariateDesign
    values: Floats
    is_complete: np.ndarray
    matrix: Floats
    transform: Floats

    @classmethod
    def from_values(cls, schema: Schema, values: Floats, row_weights: Floats | None) -> Self:
        """A category's baseline is the most frequent one, so that its name or code cannot matter."""
        is_complete = find_complete_rows(values)
        weights = np.where(is_complete, 1.0 if row_weights is None else row_weights, 0.0)
        is_used = weights > 0
        if not is_used.any():
            raise InputError(f"No row has a value in every covariate: {format_list(schema.names)}.")
        used, shares = values[is_used], weights[is_used] / weights.sum()
        for name in np.array(schema.names)[np.ptp(used, axis=0) == 0].tolist():
            raise InputError(f"The covariate {name!r} is constant in the rows that have all covariates.")
        levels = [
            _order_levels(column.astype(np.int64), shares) if description.kind is Kind.ITEM else None
            for column, description in zip(used.T, schema.columns, strict=True)
        ]
        design = CovariateDesign(schema, tuple(levels))
        if len(design.terms) > min(MAX_TERMS, len(used) - 1):
            raise InputError(
                f"The covariates have {len(design.terms):,} terms, with one for each category. The limit is "
                f"{MAX_TERMS}, and below the {len(used):,} complete rows. Merge categories, or use fewer covariates."
            )
        matrix = design.expand(values)
        is_complete = ~np.isnan(matrix.sum(1))  # a category may occur only in rows without weight
        matrix[~is_complete] = 0.0
        matrix, transform = _orthonormalize(design, matrix, weights / weights.sum())
        matrix[~is_complete] = 0.0
        return cls(design, values, is_complete, matrix, transform)

    @property
    def n_missing(self) -> int:
        """The number of rows that lack a covariate."""
        return int(np.count_nonzero(~self.is_complete))

    def prepend_matrix(self, block: Block) -> Block:
        """`block` after its rows of `matrix`, as `LogitMembership` reads them."""
        matrix = self.matrix[block.start : block.start + len(block.values)]
        return block._replace(values=np.ascontiguousarray(np.hstack([matrix, block.values])))


@dataclass(frozen=True, eq=False)
class MembershipLogit:
    """P(cluster k | x) ∝ exp(`coefficients[k]` · terms of x), among the rows that are not noise."""

    design: CovariateDesign
    coefficients: Floats

    def compute_priors(self, values: Floats) -> Floats:
        """n×K probabilities for encoded covariates, NaN in a row that lacks one."""
        return compute_softmax(self.coefficients @ self.design.expand(values).T).T

    def update_posteriors(self, posteriors: Floats, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Bayes' rule from `posteriors` under the constant `weights` to those given the covariates `values`.

        Also returns each row's gain in log-density. A row that lacks a covariate keeps its posteriors.
        """
        # The floor keeps a posterior defined where the covariates and the other columns contradict each other.
        ratios = np.nan_to_num(self.compute_priors(values).clip(1e-100) / weights, nan=1.0)
        joint = posteriors.copy()
        joint[:, : len(weights)] *= ratios
        totals = joint.sum(1)
        return joint / totals[:, None], np.log(totals)

    def to_dict(self) -> dict[str, Any]:
        return {"design": self.design.to_dict(), "coefficients": self.coefficients}

    @classmethod
    def from_dict(cls, entry: dict[str, Any], n_clusters: int) -> Self:
        logit = cls(CovariateDesign.from_dict(entry["design"]), entry["coefficients"])
        if logit.coefficients.shape != (n_clusters, len(logit.design.terms)):
            raise InputError("The coefficients of the covariates do not match their terms and the clusters.")
        return logit


def compute_softmax(predictors: Floats) -> Floats:
    """K×n probabilities in proportion to exp(`predictors`). NumPy reduces a short first axis fastest."""
    relative = np.exp(predictors - predictors.max(0))
    relative /= relative.sum(0)
    return relative


def _order_levels(codes: Integers, weights: Floats) -> Integers:
    """The distinct `codes`: the most frequent, or of those the first to occur, and then the others in order."""
    totals = np.bincount(codes, weights)
    baseline = codes[(totals[codes] > totals.max() * (1 - 1e-9)).argmax()]
    return np.array([baseline, *(code for code in np.flatnonzero(totals) if code != baseline)])


@limit_blas_threads()
def _orthonormalize(design: CovariateDesign, matrix: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """`matrix @ transform` with an identity second moment under `shares`, and that triangular `transform`."""
    means = shares @ matrix
    means[0] = 0.0
    centered = matrix - means
    scales = np.abs(centered).max(0)  # the squares of the given values could overflow
    centered /= scales
    factor = compute_triangular_factor(centered * np.sqrt(shares)[:, None])
    for term in np.flatnonzero(factor.diagonal() ** 2 < _MIN_RESIDUAL_SHARE * (factor**2).sum(0)).tolist():
        raise InputError(
            f"The covariate term {design.terms[term][1]!r} is a linear function of the terms before it, so their "
            "effects cannot be told apart. Leave out one of the covariates."
        )
    inverse = np.linalg.inv(factor)
    transform = absorb_centers(inverse / scales[:, None], means)
    return (inverse.T @ centered.T).T, transform  # column-major, so that each term is contiguous
