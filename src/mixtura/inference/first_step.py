"""The covariance of an estimate that is computed from the posteriors of a fitted mixture, its first step.

Such an estimate errs by Σᵢ wᵢ tᵢ + J (θ̂ - θ), where tᵢ is the influence of row i at fixed parameters θ of the
mixture, and J is the derivative of that sum by θ (Gong and Samaniego 1981). Rows lie along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mixtura.errors import InputError
from mixtura.inference.information import (
    MAX_PARAMETERS,
    Information,
    combine_scores,
    sum_information,
    sum_outer_products,
)
from mixtura.inference.parameters import Gradients, MixtureParameters
from mixtura.mixture.covariates import Covariates
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Rows

# The m×n influences of the rows at given indices, from their posteriors (labels × n) and the labels' shares.
type InfluenceFunction = Callable[[Integers | slice, Floats, Floats], Floats]

_STEP = 1e-6
# J and the information are means over rows, so a sample of this many for each parameter estimates them.
_ROWS_PER_PARAMETER, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_CELLS = 50, 5000, 20_000_000
_MAX_EVALUATIONS = 1500  # of a distribution, for the Hessian
_MAX_NEWTON_DECREMENT = 1.0  # twice the log-likelihood that one Newton step may gain at a maximum
_MIN_UNCERTAIN_SHARE = 1e-9  # with less, the posteriors are 0 or 1 at any plausible θ
_MIN_SCORE_VARIANCE = 0.1  # relative to the complete-data information, per parameter and row
_NULL_SCORE_VARIANCE = 1e-12
_MAX_NULL_SHARE = 1e-2  # of a standard error, for a unit step along an unidentified direction


class Scope(Enum):
    """What a covariance accounts for."""

    BOTH_STEPS = auto()
    LAST_STEP = auto()  # the mixture has too many parameters, or no unconstrained ones
    UNIDENTIFIED = auto()  # the estimate varies among mixtures that fit equally well


class Uncertainty(NamedTuple):
    """joint_covariance: of a one-step logit and then θ, if the inverse of their information is that."""

    covariance: Floats
    scope: Scope = Scope.BOTH_STEPS
    joint_covariance: Floats | None = None


class _Derivatives(NamedTuple):
    """Of the mixture's log-likelihood on the rows at `indices`, each of which stands for `factor` rows."""

    indices: Integers
    factor: float
    posteriors: Floats  # n × components, without covariates
    gradients: Gradients
    scores: Floats
    information: Information
    has_hessian: bool

    @property
    def is_at_maximum(self) -> bool:
        return (
            self.has_hessian
            and self.information.is_maximum
            and self.information.compute_newton_decrement() < _MAX_NEWTON_DECREMENT
        )


@dataclass(frozen=True, eq=False)
class FirstStep:
    """A `model`, and the encoded `rows` and `weights` that it was fitted to.

    posteriors: labels × n, without covariates. The labels are the clusters, followed by any noise.
    covariates: those of `model.logit`, if the estimate is that logit, and so was fitted jointly with θ.
    """

    model: FittedMixture
    rows: Rows
    weights: Floats
    is_sampling: bool
    posteriors: Floats
    covariates: Covariates | None = None

    @classmethod
    def from_fit(cls, model: FittedMixture, rows: Rows, outliers: Integers, is_sampling: bool) -> Self:
        weights = rows.exclude(outliers).weights
        assert weights is not None
        return cls(model, rows, weights, is_sampling, np.ascontiguousarray(model.predict_proba(rows).T))

    def estimate_covariance(
        self,
        compute_influences: InfluenceFunction,
        information: Floats | None = None,
        inverse: Floats | None = None,
    ) -> Uncertainty:
        """The sandwich of both steps, or for a maximum of a likelihood `inverse` + J Cov(θ̂) Jᵀ (Bakk and Kuha 2018).

        `information` is that likelihood's at fixed θ, and `inverse` its inverse. Sampling weights imply the sandwich.
        """
        if is_sandwich := inverse is None or self.is_sampling:
            influences = compute_influences(slice(None), self.posteriors, self.model.cluster_weights)
            fixed = sum_outer_products(influences, self.variances)
        else:
            fixed = inverse
        uncertain_share = np.average(1 - self.posteriors.max(0), weights=self.weights)
        if uncertain_share < _MIN_UNCERTAIN_SHARE:
            return Uncertainty(fixed)
        if (derivatives := self._derivatives) is None:
            return Uncertainty(fixed, Scope.LAST_STEP)
        influences, jacobian = self._differentiate(compute_influences, derivatives)
        is_joint = False
        if self.covariates and information is not None:
            is_joint = bool(derivatives.information.is_interior.all()) and not self.model.noise
            derivatives = self._profile_logit(derivatives, information @ influences, information, jacobian)
        theta_covariance, null_space = _invert_information(derivatives)
        tolerances = _MAX_NULL_SHARE * np.sqrt(np.abs(fixed.diagonal())) + _STEP
        if (np.abs(jacobian @ null_space) > tolerances[:, None]).any():
            return Uncertainty(np.full_like(fixed, np.nan), Scope.UNIDENTIFIED)
        size = len(fixed)
        if is_joint := is_joint and derivatives.is_at_maximum and not null_space.size:
            # θ̂ is itself such an estimate, with tᵢ = 0 and J = I.
            m = len(theta_covariance)
            jacobian = np.vstack([jacobian, np.eye(m)])
            fixed = np.pad(fixed, (0, m))
            influences = np.vstack([influences, np.zeros(derivatives.scores.shape)])
        if is_sandwich:
            weights = derivatives.factor * self.variances[derivatives.indices]
            totals = influences + jacobian @ theta_covariance @ derivatives.scores
            covariance = fixed + sum_outer_products(totals, weights) - sum_outer_products(influences, weights)
        else:
            covariance = fixed + jacobian @ theta_covariance @ jacobian.T
        return Uncertainty(covariance[:size, :size], joint_covariance=covariance if is_joint else None)

    @property
    def variances(self) -> Floats:
        """The weight of a row's squared influence: a frequency counts independent rows."""
        return self.weights**2 if self.is_sampling else self.weights

    def _profile_logit(
        self, derivatives: _Derivatives, logit_scores: Floats, information: Floats, jacobian: Floats
    ) -> _Derivatives:
        """The derivatives by θ of the one-step likelihood, maximized over the logit."""
        scores = derivatives.scores + jacobian.T @ logit_scores
        given = derivatives.information
        # The logit's intercepts replace the weights, whose coordinates are fixed like those at a boundary.
        diagonal = given.complete_diagonal.copy()
        diagonal[np.flatnonzero(given.parameters.free_labels < self.model.n_components)] = 0.0
        profiled = replace(
            given,
            matrix=given.matrix - jacobian.T @ information @ jacobian,
            score_products=sum_outer_products(scores, derivatives.factor * self.weights[derivatives.indices]),
            complete_diagonal=diagonal,
        )
        return derivatives._replace(scores=scores, information=profiled)

    @cached_property
    def _derivatives(self) -> _Derivatives | None:
        model = self.model
        try:
            parameters = MixtureParameters(model)
        except InputError:  # a distribution has no unconstrained parameters
            return None
        if parameters.size > MAX_PARAMETERS:
            return None
        indices = np.flatnonzero(self.weights)
        size = max(_MIN_SAMPLE_SIZE, _ROWS_PER_PARAMETER * parameters.size)
        size = min(size, _MAX_SAMPLE_CELLS // parameters.size)
        factor = max(1.0, len(indices) / size)
        if factor > 1:
            indices = np.sort(np.random.default_rng(0).choice(indices, size, replace=False))
        block = self.rows.take(indices)
        weights = factor * self.weights[indices]
        marginal = posteriors = model.get_evaluator(block).compute_probabilities(block)
        if self.covariates and model.logit:
            posteriors = model.logit.update_posteriors(
                marginal, model.weights, self.covariates.values[indices]
            )[0]
        has_hessian = (
            factor == 1 and not parameters.irregularity and parameters.count_evaluations() <= _MAX_EVALUATIONS
        )
        gradients = parameters.compute_gradients(
            block, posteriors * weights[:, None] if has_hessian else None
        )
        scores = combine_scores(parameters, gradients, posteriors)
        information = Information.from_sums(
            parameters, sum_information(parameters, weights, weights, posteriors, gradients, scores)
        )
        return _Derivatives(indices, factor, marginal, gradients, scores.T, information, has_hessian)

    def _differentiate(
        self, compute_influences: InfluenceFunction, derivatives: _Derivatives
    ) -> tuple[Floats, Floats]:
        """The influences of the sampled rows, and J.

        A row's influence depends on θ through its own posteriors and the shares. So one finite difference for each
        label gives the derivative by that label's log joint density in all rows, and the chain rule does the rest.
        """
        model, indices, gradients = self.model, derivatives.indices, derivatives.gradients
        weights = derivatives.factor * self.weights[indices]
        posteriors, shares = self.posteriors[:, indices], model.cluster_weights
        influences = compute_influences(indices, posteriors, shares)
        jacobian = np.zeros((len(influences), gradients.size))
        by_weight = np.zeros((len(influences), len(model.membership)))
        for label, scale in enumerate(1 + _STEP * np.eye(len(shares))):
            moved = posteriors * scale[:, None] / (scale @ posteriors)
            by_density = (compute_influences(indices, moved, shares) - influences) * (weights / _STEP)
            moved = shares * scale / (scale @ shares)
            by_share = (compute_influences(indices, posteriors, moved) - influences) @ (weights / _STEP)
            for k in np.flatnonzero(model.membership[:, label]).tolist():
                terms = by_density * (derivatives.posteriors[:, k] / posteriors[label].clip(1e-300))
                by_weight[:, k] = terms.sum(1) + by_share * model.shares_with_noise[k] / shares[label]
                if k < model.n_components:
                    jacobian[:, gradients.indices[k]] += terms @ gradients.values[k].T
        free_labels = derivatives.information.parameters.free_labels
        jacobian[:, : len(free_labels)] = by_weight[:, free_labels]
        return influences, jacobian


def _invert_information(derivatives: _Derivatives) -> tuple[Floats, Floats]:
    """The covariance of θ̂ under frequency weights, and the directions in which θ is not identified.

    The Hessian serves only at a maximum of the likelihood, which a shrunken model or one that was estimated given a
    partition is not. The products of the scores serve there, with a floor for directions that few rows resolve.
    """
    information = derivatives.information
    if derivatives.is_at_maximum:
        return information.compute_covariance(), information.null_space
    variances, directions = information.decompose_score_products()
    rows_per_parameter = len(derivatives.indices) / max(1, len(variances))
    root = directions / np.sqrt(variances.clip(_MIN_SCORE_VARIANCE / rows_per_parameter))
    # With few rows the scores vanish in some directions whether or not the model is identified.
    is_null = (variances < _NULL_SCORE_VARIANCE) & (rows_per_parameter >= _ROWS_PER_PARAMETER)
    return root @ root.T, directions[:, is_null]
