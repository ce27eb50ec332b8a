"""The fitted attributes and the summary of a mixture estimator, from its model and the record of its search."""

import warnings
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from mixtura.assessment.standard_errors import DeferredStandardErrors
from mixtura.estimators import base
from mixtura.inference.effects import CovariateEffects
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.summary import FitSummary
from mixtura.runtime.arrays import Floats
from mixtura.tables.formats import format_quantity


def delegate(path: str) -> Any:
    """A read-only attribute with the value at the dotted `path`."""
    return property(attrgetter(path))


class MixtureAttributes:
    """`FiniteMixture` documents them."""

    density_: FittedMixture
    summary_: FitSummary
    _standard_errors = DeferredStandardErrors()  # of a model file of version 1
    covariate_effects_: CovariateEffects
    _outcome_tables: list[Any]
    reference = 0

    noise_weight_ = delegate("density_.noise_weight")
    means_ = delegate("density_.cluster_means")
    covariances_ = delegate("density_.cluster_moments.covariances")
    model_ = delegate("summary_.best.model")
    n_components_ = delegate("summary_.best.n_components")
    n_parameters_ = delegate("summary_.best.n_parameters")
    log_likelihood_ = delegate("summary_.best.log_likelihood")
    bic_ = delegate("summary_.best.bic")
    icl_ = delegate("summary_.best.icl")
    n_iter_ = delegate("summary_.n_iter")
    converged_ = delegate("summary_.converged")
    n_starts_ = delegate("summary_.n_starts")
    n_best_starts_ = delegate("summary_.n_best_starts")
    searched_rows_ = delegate("summary_.searched_rows")
    outliers_ = delegate("summary_.outliers")

    def __dir__(self) -> list[str]:
        """Without `parameters_`: scikit-learn's `dir` and HTML repr read every attribute, and it can take seconds."""
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return [name for name in object.__dir__(self) if name != "parameters_" and hasattr(self, name)]

    @property
    def weights_(self) -> Floats:
        return self.density_.cluster_weights[: self.density_.n_clusters]

    @property
    def notes_(self) -> tuple[str, ...]:
        return self.summary_.notes + self.summary_.format_outlier_notes()

    @property
    def selection_(self) -> pd.DataFrame:
        return self.summary_.make_table()

    @property
    def parameters_(self) -> pd.DataFrame:
        table = self.density_.make_parameter_table()
        table["standard_error"], table.attrs["note"] = self._standard_errors.result
        return table

    @property
    def covariates_(self) -> pd.DataFrame:
        return self.covariate_effects_.tabulate_coefficients(self.reference)

    @property
    def covariate_tests_(self) -> pd.DataFrame:
        return self.covariate_effects_.tabulate_tests()

    @property
    def outcomes_(self) -> pd.DataFrame:
        return pd.DataFrame(self._outcome_tables[0])

    @property
    def outcome_tests_(self) -> pd.DataFrame:
        return pd.DataFrame(self._outcome_tables[1]).astype({"cluster": "Int64", "other_cluster": "Int64"})

    @property
    def measurements_(self) -> tuple[str | int, ...]:
        return self._name_columns(self.density_.measurement_columns.tolist())

    @property
    def items_(self) -> tuple[str | int, ...]:
        return self._name_columns(list(self.density_.category_probabilities))

    @property
    def levels_(self) -> tuple[tuple[Any, ...], ...]:
        return tuple(
            self.density_.schema.columns[index].categories for index in self.density_.category_probabilities
        )

    @property
    def probabilities_(self) -> tuple[Floats, ...]:
        return tuple(map(self.density_.average_by_cluster, self.density_.category_probabilities.values()))

    @property
    def response_table_(self) -> pd.DataFrame:
        items = zip(self.items_, self.levels_, self.probabilities_, strict=True)
        rows = {
            (item, category): table[:, code]
            for item, levels, table in items
            for code, category in enumerate(levels)
        }
        index = pd.MultiIndex.from_tuples(list(rows), names=["item", "answer"])
        values = np.reshape(list(rows.values()), (-1, self.density_.n_clusters))
        return pd.DataFrame(values, index).rename_axis(columns="class")

    def _list_sections(self, parameters: bool) -> Iterator[str]:
        model = self.density_
        title = model.format_title()
        size = format_quantity(self.n_components_, "component")
        if model.has_composite_clusters:
            size += f" in {model.n_clusters} clusters"
        yield f"{title[0].upper()}{title[1:]}, with {size}"
        yield base.format_figures(
            {
                "log-likelihood": self.log_likelihood_,
                "parameters": self.n_parameters_,
                "BIC": self.bic_,
                "ICL": self.icl_,
            }
        )
        yield from base.list_best_candidates(self.selection_, self.summary_.criterion)
        yield base.format_cluster_table({"size": self.summary_.sizes, "weight": self.weights_})
        if self.density_.noise:
            yield f"Weight of the noise: {self.noise_weight_:.3g}"
        if self.measurements_:
            yield base.format_means(self.means_, pd.Index(self.measurements_))
        if self.items_:
            yield f"Probabilities of the answers:\n{base.format_frame(self.response_table_.round(3))}"
        if model.is_conditional or (parameters and self.measurements_):
            yield base.format_parameters(model.make_parameter_table())
        if "covariate_effects_" in vars(self):
            yield f"Covariates, against component {self.reference}:\n{base.format_frame(self.covariates_)}"
        if "_outcome_tables" in vars(self):
            yield f"Outcomes:\n{base.format_frame(self.outcomes_)}"
        yield from (f"Note: {note}" for note in self.notes_)

    def _name_columns(self, indices: list[int]) -> tuple[str | int, ...]:
        names = self.density_.schema.names
        return tuple(names[index] if names else index for index in indices)
