"""The table of a mixture's parameters and their standard errors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixtura.assessment.standard_errors import StandardErrors
from mixtura.inference.wald import CRITICAL_VALUE, compute_p_values
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats
from mixtura.schema.design import format_level
from mixtura.schema.schema import Column
from mixtura.tables.formats import P_VALUE, choose_estimate_spec, quote_text
from mixtura.tables.table import DisplayColumn, ResultTable

_COLUMNS = {
    "cluster": DisplayColumn("Cluster"),
    "column": DisplayColumn("Column"),
    "parameter": DisplayColumn("Parameter"),
    "estimate": DisplayColumn("Estimate"),
    "standard_error": DisplayColumn("SE"),
}
_WALD_COLUMNS = {
    "p_value": DisplayColumn("p", P_VALUE),
    "lower": DisplayColumn("95% interval", paired_with="upper", template="{} to {}"),
}


def tabulate_parameters(
    model: FittedMixture, errors: StandardErrors, names: Sequence[str], member_counts: Floats
) -> ResultTable:
    """`names` end with that of any noise. A cluster of one or two rows has only its weight, or it would show them."""
    data = model.make_parameter_table().assign(standard_error=errors.values)
    components = data.pop("component")
    data.insert(0, "cluster", pd.Series([names[component] for component in components], dtype=object))
    is_withheld = components.isin(np.flatnonzero(np.isin(member_counts, (1, 2)))) & data["column"].notna()
    data = data[~is_withheld].reset_index(drop=True)
    # A parameter has the same decimals in every cluster.
    scales = data.groupby(["column", "parameter"], dropna=False, sort=False)["standard_error"].transform(
        "median"
    )
    row_specs = list(map(choose_estimate_spec, scales))
    columns, caption = _COLUMNS, errors.note
    if model.is_conditional:
        distribution: Any = model.distributions[0]
        terms = distribution.model.design.names
        data = _add_wald_columns(data, terms)
        columns = _COLUMNS | _WALD_COLUMNS
        variables = (model.subject_model or model).schema.columns
        caption = " ".join([caption, *_describe_coefficients(variables, terms)])
    return ResultTable(
        "parameters", "Parameters and standard errors", data, columns, caption, row_specs=row_specs
    )


def _describe_coefficients(variables: Sequence[Column], terms: Sequence[str]) -> Iterator[str]:
    """The signs of the coefficients depend on the categories that these sentences name."""
    response, *predictors = variables
    yield "Each coefficient has a Wald test against 0 and a Wald interval."
    if response.categories:
        yield f"They are log odds of {quote_text(format_level(str(response.name), response.categories[1]))}."
    firsts = [
        format_level(str(column.name), column.categories[0]) for column in predictors if column.categories
    ]
    if baselines := [first for first in firsts if first not in terms]:
        yield f"Categories are compared with {', '.join(map(quote_text, baselines))}."


def _add_wald_columns(data: pd.DataFrame, terms: Sequence[str]) -> pd.DataFrame:
    """Only for the coefficients of `terms`: 0 is the bound of a weight or a variance, so the test does not apply."""
    is_coefficient = data["column"].notna() & data["parameter"].isin(terms)
    estimates = data["estimate"].to_numpy()
    errors = data["standard_error"].where(is_coefficient & (data["standard_error"] > 0)).to_numpy()
    return data.assign(
        p_value=compute_p_values(estimates, errors),
        lower=estimates - CRITICAL_VALUE * errors,
        upper=estimates + CRITICAL_VALUE * errors,
    )
