"""Choosing among the four regression models by leave-one-out error."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from mixtura.errors import InputError
from mixtura.study.regression import MODELS, Regression, regress


@dataclass(frozen=True, eq=False)
class ModelChoice:
    """The models that could be fitted, best first, and why any other could not."""

    models: Mapping[str, Regression]
    skipped: Mapping[str, str]

    @property
    def best(self) -> Regression:
        return next(iter(self.models.values()))

    @property
    def table(self) -> pd.DataFrame:
        measures = ("leave_one_out_error", "residual_standard_error", "r_squared", "shapiro_p_value")
        return pd.DataFrame(
            {"model": name, "terms": len(fit.terms)}
            | {measure: getattr(fit, measure) for measure in measures}
            for name, fit in self.models.items()
        )

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(index=False), *self.skipped.values(), self.best.equation])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def compare_models(table: pd.DataFrame, response: str, predictors: str | Sequence[str]) -> ModelChoice:
    """Fit and prune the four models of `regress`, and rank them by leave-one-out error.

    Parameters
    ----------
    table : DataFrame
        A row for each grid cell.
    response : str
        The column to model.
    predictors : str or sequence of str
        The columns to model it on.

    Returns
    -------
    ModelChoice
    """
    fits = []
    skipped = {}
    for model in MODELS:
        try:
            fits.append(regress(table, response, predictors, model).pruned())
        except InputError as error:
            skipped[model] = str(error)
    if not fits:
        raise InputError(skipped["linear"])
    # Pruning can leave two models the same; rounding then ranks the simpler one first.
    fits.sort(key=lambda fit: float(f"{fit.leave_one_out_error:.9g}"))
    return ModelChoice({fit.model: fit for fit in fits}, skipped)
