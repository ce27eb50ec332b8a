"""`LinearModel`: what all components of a regression share, which is its formula applied to given data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
lazy from scipy import special

from mixtura.distributions.base import ColumnData, require_support
from mixtura.distributions.column_statistics import find_far_values
from mixtura.distributions.counts import check_counts
from mixtura.errors import InputError
from mixtura.kernels.distributions.regression import CONSTANT, FIRST_TERM, OFFSET, RESPONSE, TRIALS
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.design import Design, evaluate_term, find_complete_rows
from mixtura.schema.formula import Expression, Formula
from mixtura.schema.schema import Column, Kind

FAMILIES = ("gaussian", "binomial", "poisson")  # in the order of the kernels' codes

_RESPONSE_FAMILIES = {"log": "gaussian", "cbind": "binomial"}
_MIN_RELATIVE_DEVIATION = 1e-13  # of the response's magnitude; anything less is rounding


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The `formula` of a response, which is the first of `n_variables` columns. With cbind it is the first two.

    pooled_coefficients, pooled_deviation: the least-squares fit to all rows, on the scale of the link.
    """

    formula: str
    family: str
    response_function: str
    n_variables: int
    offset: Expression
    design: Design
    pooled_coefficients: Floats
    pooled_deviation: float

    @classmethod
    def from_data(cls, formula: Formula, family: str, data: ColumnData) -> tuple[Self, Integers]:
        """Check the columns of `data`, which are the formula's variables, and fit all rows but the outliers.

        Those are returned too: rows whose Gaussian response lies far beyond all others.
        """
        _check_kinds(formula, family, data.columns)
        design = Design.from_formula(formula, data.columns, data.sample)
        shared = (formula.text, family, formula.response_function, len(data.columns), formula.offset)
        model = cls(*shared, design, np.empty(0), 1.0)
        rows = data.rows
        responses = rows.gather(partial(model._compute_checked_response, data.columns))
        outliers = np.empty(0, np.int64)
        if family == "gaussian":
            outliers = find_far_values(responses, rows.weights, len(design.names) + 1)
            responses[outliers] = np.nan
        design, coefficients, deviation = design.fit_least_squares(rows, responses)
        if not deviation > _MIN_RELATIVE_DEVIATION * np.linalg.norm(coefficients):
            if family == "gaussian":
                raise InputError(
                    f"The response {data.labels[0]} is constant, or an exact function of the terms of "
                    f"{formula.text!r}, so there is no residual variance to model."
                )
            deviation = 1.0
        return replace(
            model, design=design, pooled_coefficients=coefficients, pooled_deviation=deviation
        ), outliers

    def _compute_checked_response(self, columns: Sequence[Column], block: Block) -> Floats:
        """The working response, with NaN for an incomplete row."""
        self.check_response(block, columns)
        response_columns = self.build_response_columns(block)
        return np.where(response_columns[TRIALS] > 0, self.compute_working_response(response_columns), np.nan)

    def check_response(self, block: Block, columns: Sequence[Column]) -> None:
        """Refuse a response that lies outside the support."""
        values = block.values[:, : 1 + (self.response_function == "cbind")]
        columns = columns[: values.shape[1]]
        if self.response_function == "log":
            is_invalid, support = values <= 0, "the formula takes its logarithm"
        elif self.family == "gaussian":
            return
        elif self.family == "binomial" and not self.response_function:
            is_invalid = (values != 0) & (values != 1) & ~np.isnan(values)
            support = "a binomial response is 0 or 1, or else cbind(successes, failures)"
        else:
            check_counts(block._replace(values=values), columns)
            return
        require_support(block, columns, is_invalid, lambda _: support)

    def build_response_columns(self, block: Block, n_terms: int = 0) -> Floats:
        """The kernels' columns before the terms, and room for `n_terms`, as rows. An incomplete row has zeros."""
        is_complete = find_complete_rows(block.values)
        columns = np.empty((FIRST_TERM + n_terms, len(is_complete)))
        columns[CONSTANT] = 0.0
        columns[RESPONSE] = response = np.where(is_complete, block.values[:, 0], 0.0)
        columns[TRIALS] = is_complete
        columns[OFFSET] = evaluate_term("offset", self.offset, block, is_complete)
        if self.response_function == "log":
            np.log(response, out=columns[RESPONSE], where=is_complete)
            columns[CONSTANT] = -columns[RESPONSE]  # the Jacobian
        elif self.response_function == "cbind":
            failures = np.where(is_complete, block.values[:, 1], 0.0)
            columns[TRIALS] = response + failures
            columns[CONSTANT] = -np.log1p(columns[TRIALS]) - special.betaln(response + 1, failures + 1)
        elif self.family == "poisson":
            columns[CONSTANT] = -special.gammaln(response + 1)
        return columns

    def build_columns(self, block: Block) -> Floats:
        """All of the kernels' columns, n × (FIRST_TERM + terms)."""
        columns = self.build_response_columns(block, len(self.design.names))
        self.design.build_matrix(block, out=columns[FIRST_TERM:])
        return columns.T

    def compute_working_response(self, columns: Floats) -> Floats:
        """The response on the scale of the link, less the offset. Half a count keeps it finite."""
        response = columns[RESPONSE]
        if self.family == "poisson":
            response = np.log(response + 0.5)
        elif self.family == "binomial":
            response = np.log((response + 0.5) / (columns[TRIALS] - response + 0.5))
        return response - columns[OFFSET]

    def compute_predictors(self, coefficients: Floats, block: Block) -> Floats:
        """η for each row of `coefficients` and of `block`, K×n; NaN where a predictor is missing."""
        values = block.values.copy()
        values[:, 0] = 0.0
        is_complete = find_complete_rows(values)
        block = block._replace(values=values)
        offsets = evaluate_term("offset", self.offset, block, is_complete)
        return np.where(is_complete, coefficients @ self.design.build_matrix(block) + offsets, np.nan)

    def invert_link(self, predictors: Floats) -> Floats:
        """The mean of one trial, or the median of a response that the formula takes the logarithm of."""
        if self.family == "binomial":
            return special.expit(predictors)
        if self.family == "poisson" or self.response_function == "log":
            return np.exp(predictors.clip(max=700))
        return predictors

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"design": self.design.to_dict()}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        model = replace(cls(**entry), design=Design.from_dict(entry["design"]))
        if model.family not in FAMILIES or model.pooled_coefficients.shape != model.design.centers.shape:
            raise InputError(
                f"The family {model.family!r} is unknown, or the coefficients do not match the terms."
            )
        # An expression that is not of the permitted operations and columns fails here.
        model.build_columns(Block.from_values(np.empty((0, model.n_variables))))
        return model


def _check_kinds(formula: Formula, family: str, columns: Sequence[Column]) -> None:
    if (required := _RESPONSE_FAMILIES.get(formula.response_function, family)) != family:
        raise InputError(
            f"A response in {formula.response_function}() needs the family {required}, not {family}."
        )
    if len(columns) != len(formula.variables):
        raise InputError(
            f"The formula {formula.text!r} has {len(formula.variables)} variables, but {len(columns)} columns."
        )
    numeric = formula.numeric | ({0, 1} if formula.response_function == "cbind" else {0})
    if family == "binomial" and not formula.response_function and len(columns[0].categories) == 2:
        numeric -= {0}
    for column in (columns[index] for index in sorted(numeric) if columns[index].kind is Kind.ITEM):
        raise InputError(
            f"Column {column.label} is categorical, but the formula {formula.text!r} with the family {family} needs "
            "numbers there."
        )
