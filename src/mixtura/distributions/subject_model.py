"""`SubjectModel`: from a table with a row for each visit to the sufficient statistics of each subject."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from mixtura.distributions.base import ColumnData
from mixtura.distributions.linear_model import LinearModel
from mixtura.errors import InputError
from mixtura.kernels.distributions import growth, regression
from mixtura.runtime.arrays import Floats, Integers, require_finite
from mixtura.runtime.blocks import ArrayRows, Block
from mixtura.schema.design import Design, find_complete_rows
from mixtura.schema.formula import Formula
from mixtura.schema.frames import ColumnArray
from mixtura.schema.schema import Schema
from mixtura.search.samples import take_subsample

MAX_RANDOM_EFFECTS = 6
MAX_FIXED_EFFECTS = 30  # a subject's row grows with the square


class Visits(NamedTuple):
    """The encoded `values` of each visit, and its subject: an index, in order of first appearance."""

    values: Floats
    subjects: Integers

    @classmethod
    def from_columns(cls, values: Any, identifiers: ColumnArray) -> Self:
        values = np.ascontiguousarray(values, dtype=float)
        require_finite(values, allow_missing=True)
        return cls(values, number_subjects(identifiers))

    @property
    def block(self) -> Block:
        return Block.from_values(self.values)


def number_subjects(identifiers: ColumnArray) -> Integers:
    subjects = pd.factorize(identifiers)[0]
    if subjects.min() < 0:
        raise InputError(f"Row {subjects.argmin()} (counted from 0) has no value in the subject column.")
    return subjects


@dataclass(frozen=True, eq=False)
class SubjectModel:
    """The `fixed` and any `random` effects of the visits' columns `schema`, which the column `subject` groups."""

    fixed: LinearModel
    random: Design | None
    schema: Schema
    subject: str

    @classmethod
    def from_visits(
        cls, fixed: Formula, random: Formula | None, schema: Schema, subject: str, visits: Visits
    ) -> Self:
        rows = ArrayRows(visits.values)
        data = ColumnData(rows, take_subsample(rows), schema.columns)
        model = LinearModel.from_data(fixed, "gaussian", data)[0]
        is_complete = find_complete_rows(visits.values)
        design = None
        if random:
            design = Design.from_formula(random, data.columns, data.sample)
            design = design.fit_least_squares(rows, np.where(is_complete, 0.0, np.nan))[0]
        result = cls(model, design, schema, subject)
        p, q = len(model.design.names), result.n_random
        if p > MAX_FIXED_EFFECTS or q > MAX_RANDOM_EFFECTS:
            raise InputError(
                f"The model has {p} fixed and {q} random effects; the limits are {MAX_FIXED_EFFECTS} and "
                f"{MAX_RANDOM_EFFECTS}."
            )
        if np.bincount(visits.subjects, is_complete).max() <= q:
            raise InputError(
                f"No subject in {subject!r} has more than {q} complete visits, so {q} random effects cannot be told "
                "from the residual variance. Use fewer random effects."
            )
        return result

    @property
    def n_random(self) -> int:
        return len(self.random.names) if self.random else 0

    @property
    def gram_size(self) -> int:
        """The number of columns of [Z X y]."""
        return self.n_random + len(self.fixed.design.names) + 1

    @property
    def n_statistics(self) -> int:
        return growth.GRAM + math.comb(self.gram_size + 1, 2)

    @property
    def statistics_schema(self) -> Schema:
        """Of `summarize`. The first column has the response's name, under which tables list the parameters."""
        response = self.schema.names[0]
        return Schema.from_names(
            [response, *(f"{response}: statistic {j}" for j in range(1, self.n_statistics))]
        )

    def build_random_matrix(self, block: Block) -> Floats:
        """Z', q × visits."""
        return self.random.build_matrix(block) if self.random else np.empty((0, len(block.values)))

    def summarize(self, visits: Visits) -> Floats:
        """A row for each subject, as `kernels.distributions.growth` reads it. NaN without any complete visit.

        y is the residual from the pooled fit in units of its deviation, so that the products do not cancel.
        """
        fixed, block = self.fixed, visits.block
        fixed.check_response(block, self.schema.columns)
        columns = fixed.build_response_columns(block)
        is_complete = columns[regression.TRIALS]
        terms = fixed.design.build_matrix(block)
        residuals = fixed.compute_working_response(columns) - fixed.pooled_coefficients @ terms
        matrix = np.vstack([self.build_random_matrix(block), terms, residuals / fixed.pooled_deviation])
        matrix *= is_complete
        constants = columns[regression.CONSTANT] - is_complete * math.log(fixed.pooled_deviation)
        sums = [np.bincount(visits.subjects, values) for values in (is_complete, constants)]
        pairs = zip(*np.tril_indices(len(matrix)), strict=True)
        sums += [np.bincount(visits.subjects, matrix[a] * matrix[b]) for a, b in pairs]
        rows = np.column_stack(sums)
        rows[rows[:, growth.VISITS] == 0] = np.nan
        return rows

    def unpack_gram(self, rows: Floats) -> Floats:
        """The Gram matrices of `summarize`'s rows, as m × m × subjects."""
        indices = np.zeros((self.gram_size, self.gram_size), np.int64)
        indices[np.tril_indices(self.gram_size)] = np.arange(growth.GRAM, self.n_statistics)
        return rows.T[np.maximum(indices, indices.T)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "fixed": self.fixed.to_dict(),
            "random": self.random and self.random.to_dict(),
            "schema": self.schema.to_dict(),
            "subject": self.subject,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        random = entry["random"] and Design.from_dict(entry["random"])
        model = cls(
            LinearModel.from_dict(entry["fixed"]), random, Schema.from_dict(entry["schema"]), entry["subject"]
        )
        model.build_random_matrix(Block.from_values(np.empty((0, len(model.schema.columns)))))
        return model
