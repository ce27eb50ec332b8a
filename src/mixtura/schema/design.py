"""`Design`: the design matrix of a formula, in a basis that depends on no unit or offset of a predictor."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block, Rows
from mixtura.schema.categories import Category, format_category
from mixtura.schema.formula import Expression, Formula, FormulaFactor, evaluate_expression
from mixtura.schema.schema import Column, Kind

INTERCEPT = "Intercept"
MAX_COEFFICIENTS = 100

_ONE: Expression = ("number", 1.0)
# A term is collinear if the earlier ones leave this share of its norm, or of its norm about its mean.
_ROUNDING_SHARE = 1e-14
_CENTERED_SHARE = 1e-9

type _Coding = list[tuple[str, Expression]]


@dataclass(frozen=True, eq=False)
class Design:
    """The columns `expressions`, of which (values - centers) @ transform is orthonormal on the fitted rows.

    The centers are 0 unless the first column is the intercept.
    """

    names: tuple[str, ...]
    expressions: tuple[Expression, ...]
    centers: Floats
    transform: Floats

    @classmethod
    def from_formula(cls, formula: Formula, columns: Sequence[Column], sample: Block) -> Self:
        """The terms of `formula` for its variables' `columns`, centered on `sample` but not yet orthonormal."""
        weights = np.where(find_complete_rows(sample.values), sample.weights, 0.0)
        if not weights.any():
            raise InputError(f"No row has a value in every column of the formula {formula.text!r}.")
        sample = sample._replace(weights=weights)
        names, expressions = zip(*_expand_terms(formula, columns, sample), strict=True)
        design = cls(names, expressions, np.zeros(len(names)), np.eye(len(names)))
        if formula.terms[0]:
            return design
        centers = np.average([_evaluate_sample(term, sample) for term in expressions], 1, weights)
        centers[0] = 0.0
        return replace(design, centers=centers)

    def build_matrix(self, block: Block, out: Floats | None = None) -> Floats:
        """Terms × rows in the basis, with zeros for a row that has a missing value."""
        terms = np.empty((len(self.names), len(block.values)))
        is_complete = find_complete_rows(block.values)
        for j, (name, expression) in enumerate(zip(self.names, self.expressions, strict=True)):
            np.subtract(evaluate_term(name, expression, block, is_complete), self.centers[j], out=terms[j])
        terms[:, np.flatnonzero(~is_complete)] = 0.0
        return np.matmul(self.transform.T, terms, out=out)

    def fit_least_squares(self, rows: Rows, responses: Floats) -> tuple[Self, Floats, float]:
        """The orthonormal design, and the coefficients in it and residual deviation of one line through all rows.

        A row whose response is NaN is left out. The QR factors of the blocks are stacked and factored
        again, so nothing is squared.
        """
        factors, totals = zip(*rows.map(partial(self._factor_block, responses)), strict=True)
        n_terms = len(self.names)
        padding = np.zeros((n_terms + 1, n_terms + 1))
        factor = compute_triangular_factor(np.vstack([*factors, padding])) / math.sqrt(sum(totals) or 1)
        norms = np.linalg.norm(factor[:, :-1], axis=0)
        limits = np.maximum(_CENTERED_SHARE * norms, _ROUNDING_SHARE * np.hypot(norms, self.centers))
        for j in np.flatnonzero(factor.diagonal()[:-1] <= limits).tolist():
            raise InputError(
                f"The term {self.names[j]!r} is constant, or collinear with the terms before it, in the complete "
                f"rows (total weight {sum(totals):,.6g}), so its coefficient is not identified. Remove it from the "
                "formula."
            )
        design = replace(self, transform=np.linalg.inv(factor[:-1, :-1]))
        return design, factor[:-1, -1].copy(), float(factor[-1, -1])

    def _factor_block(self, responses: Floats, block: Block) -> tuple[Floats, float]:
        responses = responses[block.start : block.start + len(block.values)]
        is_fitted = ~np.isnan(responses)
        weights = block.weights * is_fitted
        matrix = np.vstack([self.build_matrix(block), np.where(is_fitted, responses, 0.0)]) * np.sqrt(weights)
        return np.linalg.qr(matrix.T, mode="r"), float(weights.sum())

    @property
    def to_terms(self) -> Floats:
        """The matrix that maps coefficients in the basis to those of the named terms."""
        return absorb_centers(self.transform, self.centers)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        design = cls(**entry)
        n_terms = len(design.names)
        shapes = (len(design.expressions), *design.centers.shape, *design.transform.shape)
        if shapes != (n_terms,) * 4:
            raise InputError(f"The design has {n_terms} names, but arrays of the sizes {shapes}.")
        return design


def format_level(name: str, category: Category) -> str:
    """The name of the term that indicates `category` of the column `name`."""
    return f"{name}[{format_category(category)}]"


def compute_triangular_factor(matrix: Floats) -> Floats:
    """R of `matrix` = QR, with the signs that make it unique: no diagonal entry is negative."""
    factor = np.linalg.qr(matrix, mode="r")
    return factor * np.where(factor.diagonal() < 0, -1, 1)[:, None]


def absorb_centers(transform: Floats, centers: Floats) -> Floats:
    """The T for which terms @ T = (terms - `centers`) @ `transform`, if the first term is the intercept."""
    result = transform.copy()
    result[0] -= centers @ transform
    return result


def find_complete_rows(values: Floats) -> np.ndarray:
    # Column by column, since NumPy reduces a short last axis slowly.
    return ~reduce(np.logical_or, map(np.isnan, values.T))


def evaluate_term(name: str, expression: Expression, block: Block, is_complete: np.ndarray) -> Floats:
    """`expression` in the complete rows of `block`, where it must be finite, and 0 in the others.

    A constant may come back as a scalar.
    """
    with np.errstate(all="ignore"):
        result = evaluate_expression(expression, block.values)
    if not is_complete.all():
        result = np.where(is_complete, result, 0.0)
    if not (is_finite := np.isfinite(result)).all():
        row = int(is_finite.argmin())
        raise InputError(
            f"The formula's term {name!r} is {result.flat[row]} in row {block.start + row} (counted from 0). "
            "Correct the row, or change the term."
        )
    return result


def _evaluate_sample(expression: Expression, sample: Block) -> Floats:
    """With 0 for a result that is not finite, which `evaluate_term` then reports under the row's own index."""
    with np.errstate(all="ignore"):
        result = evaluate_expression(expression, sample.values) * (sample.weights > 0)
    return np.where(np.isfinite(result), result, 0.0)


def _expand_terms(
    formula: Formula, columns: Sequence[Column], sample: Block
) -> Iterator[tuple[str, Expression]]:
    """The name and the expression of each column of the design matrix."""
    spanned: set[frozenset[FormulaFactor]] = set()
    n_coefficients = 0
    for term in formula.terms:
        for codings in _code_term(term, columns, sample, spanned):
            n_coefficients += math.prod(map(len, codings))
            if n_coefficients > MAX_COEFFICIENTS:
                raise InputError(
                    f"With {':'.join(factor.name for factor in term)!r}, the formula {formula.text!r} exceeds the "
                    f"limit of {MAX_COEFFICIENTS} coefficients."
                )
            for parts in itertools.product(*codings):
                names, expressions = zip(*parts or [(INTERCEPT, _ONE)], strict=True)
                yield ":".join(names), reduce(lambda left, right: ("multiply", left, right), expressions)


def _code_term(
    term: Sequence[FormulaFactor],
    columns: Sequence[Column],
    sample: Block,
    spanned: set[frozenset[FormulaFactor]],
) -> Iterator[list[_Coding]]:
    """Products of codings that span what `term` adds to the `spanned` products, which it extends.

    The indicators of an item span the constant and the contrasts with its first category. So a term spans one
    product of contrasts for each subset of its items. If all are new, it is coded by the indicators themselves.
    """
    items = {
        factor: columns[factor.expression[1]]
        for factor in term
        if factor.expression[0] == "variable" and columns[factor.expression[1]].kind is Kind.ITEM
    }
    codings = {
        factor: _code_item(factor, items[factor]) if factor in items else _code_number(factor, sample)
        for factor in term
    }
    products = [
        frozenset(term).difference(omitted)
        for count in range(len(items), -1, -1)
        for omitted in itertools.combinations(items, count)
    ]
    if spanned.isdisjoint(products):
        yield list(codings.values())
    else:
        for product in (product for product in products if product not in spanned):
            yield [codings[factor][factor in items :] for factor in term if factor in product]
    spanned.update(products)


def _code_item(factor: FormulaFactor, column: Column) -> _Coding:
    if len(column.categories) < 2:
        raise InputError(
            f"The categorical predictor {column.label} has one category, or a different one in each row. Remove it "
            "from the formula."
        )
    return [
        (format_level(factor.name, category), ("equal", factor.expression, ("number", float(code))))
        for code, category in enumerate(column.categories)
    ]


def _code_number(factor: FormulaFactor, sample: Block) -> _Coding:
    """With a degree, the polynomials that are orthonormal on `sample`, as in R's poly(), in Horner's form."""
    if not factor.degree:
        return [(factor.name, factor.expression)]
    values = _evaluate_sample(factor.expression, sample)
    if len(np.unique(values[sample.weights > 0])) <= factor.degree:
        raise InputError(f"The term {factor.name!r} needs more than {factor.degree} distinct values.")
    center = float(np.average(values, weights=sample.weights))
    powers = np.vander(values - center, factor.degree + 1, increasing=True)
    triangle = compute_triangular_factor(powers * np.sqrt(sample.weights)[:, None])
    polynomials = np.linalg.inv(triangle).T.tolist()
    centered = ("subtract", factor.expression, ("number", center))
    coding = []
    for degree in range(1, factor.degree + 1):
        expression: Expression = ("number", polynomials[degree][degree])
        for coefficient in polynomials[degree][degree - 1 :: -1]:
            expression = ("add", ("multiply", expression, centered), ("number", coefficient))
        coding.append((f"{factor.name}[{degree}]", expression))
    return coding
