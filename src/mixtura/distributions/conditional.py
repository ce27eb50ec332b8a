"""What `Regression` and `Growth` share: the distribution of a response given predictors, which it does not model."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mixtura.distributions.base import Distribution, FittedDistribution, Parameter
from mixtura.distributions.linear_model import LinearModel
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.design import find_complete_rows
from mixtura.schema.formula import Formula, parse_formula
from mixtura.schema.schema import Column


@dataclass(frozen=True)
class Conditional(Distribution):
    """`columns` are those of the formula's variables, in order of appearance. By default they are found by name."""

    columns: Sequence[str | int] | str | int | None = field(default=None, kw_only=True)
    formula: str = field()

    is_conditional = True

    def __post_init__(self) -> None:
        if self.columns is None:
            vars(self)["columns"] = self.parse().variables
        super().__post_init__()

    def parse(self) -> Formula:
        return parse_formula(self.formula)

    def select_items(self, is_numeric: Sequence[bool]) -> list[int]:
        declared = self.parse().categorical
        return [j for j, has_numbers in enumerate(is_numeric) if j in declared or not has_numbers]


@dataclass(frozen=True, eq=False)
class FittedConditional(FittedDistribution):
    """`coefficients` are K × terms, in the basis of the model's design.

    is_determined: K × terms, False for a term whose coefficient the rows of a component leave free or infinite.
    conditions: rows whose predictors `draw` resamples. They are the user's data, so a model file omits them.
    """

    model: LinearModel
    coefficients: Floats
    is_determined: np.ndarray
    conditions: Block | None = field(default=None, kw_only=True)

    is_conditional = True

    def __post_init__(self) -> None:
        if (
            not self.coefficients.shape
            == self.is_determined.shape
            == (self.shape[0], len(self.model.design.names))
        ):
            raise InputError(f"The coefficients, of shape {self.coefficients.shape}, do not match the terms.")

    @property
    def description(self) -> str:
        return self.model.formula

    @abstractmethod
    def redraw(self, values: Floats, labels: Integers, rng: np.random.Generator) -> Floats: ...

    def condition_on(self, block: Block) -> Self:
        return replace(self, conditions=block)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        if self.conditions is None:
            raise InputError(
                f"A saved {self.title} holds no values of its predictors, so it cannot draw rows. Use the fit "
                "itself, or give `sample` the predictors as X."
            )
        values = self.conditions.values
        weights = self.conditions.weights * find_complete_rows(values)
        # Shuffled counts cost a third of what `rng.choice` with probabilities does.
        indices = np.arange(len(values)).repeat(rng.multinomial(len(labels), weights / weights.sum()))
        return self.redraw(values[rng.permutation(indices)], labels, rng)

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        design = self.model.design
        estimates = np.where(self.is_determined, self.coefficients @ design.to_terms.T, np.nan)
        return (Parameter(0, name, column) for name, column in zip(design.names, estimates.T, strict=True))

    def format_undetermined_notes(self) -> list[str]:
        cause = "its rows do not vary in these terms"
        if self.model.family != "gaussian":
            cause = f"they separate its responses, so that the coefficients tend to infinity, or {cause}"
        return [
            f"Cluster {k + 1} (counted from 1) has no estimate of "
            f"{', '.join(map(repr, np.compress(~row, self.model.design.names).tolist()))}: {cause}."
            for k, row in enumerate(self.is_determined)
            if not row.all()
        ]


def find_determined_terms(model: LinearModel, inverses: Floats, total_information: float) -> np.ndarray:
    """K × terms: whether a coefficient's variance is within a factor 10⁶ of that which all rows would give.

    `inverses` are each component's (X'WX)⁻¹, and all rows have X'WX = `total_information` × I.
    """
    to_terms = model.design.to_terms
    variances = ((to_terms @ inverses) * to_terms).sum(2)
    return np.asarray(variances * total_information < 1e6 * (to_terms**2).sum(1))
