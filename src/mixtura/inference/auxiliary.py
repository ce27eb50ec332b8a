"""`relate_auxiliary_data`: the covariates and outcomes of a fitted mixture, for every entry point."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mixtura.inference.covariates import Approach, estimate_covariate_effects
from mixtura.inference.effects import CovariateEffects
from mixtura.inference.first_step import FirstStep, Scope
from mixtura.inference.outcomes import Outcome, check_outcomes, estimate_outcomes
from mixtura.mixture.covariates import Covariates
from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Rows
from mixtura.runtime.threads import limit_blas_threads
from mixtura.schema.names import format_list
from mixtura.schema.schema import Schema

type EncodedColumns = tuple[Schema, Floats]

_SCOPE_NOTES = {
    Scope.LAST_STEP: "The mixture has too many parameters to propagate their uncertainty, so the standard errors "
    "of covariates and outcomes treat them as known, and may be too small.",
    Scope.UNIDENTIFIED: "The mixture is not identified, and other solutions that fit as well give other estimates "
    "for the covariates or outcomes. So these have no standard errors. Use fewer clusters or more columns.",
}


@dataclass(frozen=True, eq=False)
class AuxiliaryData:
    """The columns that are related to the clusters without being clustered."""

    covariates: Covariates | None
    outcomes: EncodedColumns | None
    approach: Approach

    @classmethod
    def from_columns(
        cls,
        covariates: EncodedColumns | None,
        outcomes: EncodedColumns | None,
        approach: Any,
        weights: Floats | None,
    ) -> Self:
        """Check the columns, which is due before the mixture is fitted."""
        if outcomes:
            check_outcomes(*outcomes, weights)
        design = Covariates.from_values(*covariates, weights) if covariates else None
        return cls(design, outcomes, Approach.parse(approach))

    @property
    def joint_covariates(self) -> Covariates | None:
        """The covariates that are fitted together with the mixture."""
        return self.covariates if self.approach is Approach.ONE_STEP else None


@dataclass(frozen=True, eq=False)
class AuxiliaryResults:
    """`scopes` are those of all covariances. `theta_covariance` is that of a regular one-step fit's parameters."""

    effects: CovariateEffects | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    scopes: set[Scope] = field(default_factory=set)
    notes: tuple[str, ...] = ()
    theta_covariance: Floats | None = None


@limit_blas_threads()
def relate_auxiliary_data(
    fit: MixtureFit, rows: Rows, is_sampling: bool, data: AuxiliaryData
) -> AuxiliaryResults:
    """`rows` have the weights that `fit` saw."""
    if fit.model.n_clusters == 1:
        return AuxiliaryResults(
            notes=("There is one cluster, so nothing is estimated for covariates or outcomes.",)
        )
    first_step = FirstStep.from_fit(fit.model, rows, fit.summary.outliers, is_sampling)
    outcomes = estimate_outcomes(first_step, *data.outcomes) if data.outcomes else []
    results = AuxiliaryResults(outcomes=outcomes, scopes={outcome.scope for outcome in outcomes})
    if data.covariates:
        effects, scope, covariance = estimate_covariate_effects(first_step, data.covariates, data.approach)
        results = replace(
            results, effects=effects, scopes={*results.scopes, scope}, theta_covariance=covariance
        )
    return replace(results, notes=tuple(_list_notes(data, results)))


def _list_notes(data: AuxiliaryData, results: AuxiliaryResults) -> Iterator[str]:
    if data.covariates and (n_missing := data.covariates.n_missing):
        scope = (
            "the fit, but labelled" if data.joint_covariates else "the covariates' regression, but clustered"
        )
        yield f"Rows that lack a covariate ({n_missing:,}) are left out of {scope}."
    if results.effects and (separating := results.effects.find_separating_covariates()):
        yield (
            f"Perfect or quasi-complete separation by {format_list(separating)}: at some of its values a cluster "
            "never occurs, so the affected odds ratios are 0 or infinite, and get no estimate. Merge sparse "
            "categories, or leave the covariate out."
        )
    for outcome in results.outcomes:
        if outcome.n_missing:
            yield f"Rows that lack the outcome {outcome.name!r} ({outcome.n_missing:,}) are left out of its estimates."
        if np.isnan(outcome.estimates).any():
            yield f"The outcome {outcome.name!r} has no estimate in a cluster with fewer than two rows that have it."
    yield from (note for scope, note in _SCOPE_NOTES.items() if scope in results.scopes)
