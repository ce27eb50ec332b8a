"""`estimate_covariate_effects`: the logit of cluster membership on covariates, by each of four approaches."""

from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np

from mixtura.errors import InputError
from mixtura.inference.effects import CovariateEffects
from mixtura.inference.first_step import FirstStep, Scope, Uncertainty
from mixtura.inference.logit import LatentLogit, LogitState, compute_row_products, expand_coefficients
from mixtura.inference.three_step import Classification
from mixtura.mixture.covariates import Covariates
from mixtura.runtime.arrays import Floats, Integers

_MAX_COEFFICIENTS = 600
_PLOTTED_QUANTILES = (0.01, 0.99)  # an extreme would disclose one row's value


class Approach(StrEnum):
    """How the logit is estimated."""

    ONE_STEP = "one-step"
    TWO_STEP = "two-step"
    ML = "ml"
    BCH = "bch"

    @classmethod
    def parse(cls, name: Any) -> Approach:
        if not isinstance(name, str) or name not in cls:
            raise InputError(f"approach must be one of {', '.join(cls)}, not {name!r}.")
        return cls(name)


def estimate_covariate_effects(
    first_step: FirstStep, covariates: Covariates, approach: Approach
) -> tuple[CovariateEffects, Scope, Floats | None]:
    """For the one-step approach, `first_step.model` must have been fitted with `covariates`.

    The last result is then the covariance of its `MixtureParameters`, if the joint information gives it.
    """
    model = first_step.model
    n_clusters, n_terms = model.n_clusters, len(covariates.transform)
    if (size := (n_clusters - 1) * n_terms) > _MAX_COEFFICIENTS:
        raise InputError(
            f"{n_clusters} clusters and {n_terms} terms have {size:,} coefficients; the limit is {_MAX_COEFFICIENTS}."
        )
    weights = first_step.weights * covariates.is_complete
    posteriors, shares = _distribute_noise(first_step.posteriors, model.cluster_weights, n_clusters)
    logit = LatentLogit(np.ascontiguousarray(covariates.matrix.T), weights, posteriors / shares[:, None])
    initial = np.outer(np.log(shares), np.eye(n_terms)[0])
    if approach is Approach.ONE_STEP and model.logit:
        first_step = replace(first_step, weights=weights, covariates=covariates)
        initial = np.linalg.solve(covariates.transform, model.logit.coefficients.T).T
    state = logit.maximize((initial[1:] - initial[0]).ravel())
    # Separation is a property of the data, so it is tested before assignments discard any evidence.
    separated = logit.find_separated_clusters(state)
    classification = None
    if approach in (Approach.ML, Approach.BCH):
        is_assigned = first_step.posteriors.argmax(0) < n_clusters if model.noise else True
        classification = Classification.from_posteriors(posteriors, weights * is_assigned)
        targets = classification.compute_targets() if approach is Approach.BCH else None
        logit = LatentLogit(logit.matrix, weights * is_assigned, classification.get_likelihoods(), targets)
        state = logit.maximize(state.coefficients)
    information = logit.compute_information(state)
    divergent = logit.find_divergent_directions(information, separated)
    # Adding the projector makes the matrix regular, and leaves its inverse in the other directions.
    free = np.eye(size) - divergent @ divergent.T
    inverse = free @ np.linalg.inv(free @ information @ free + weights.sum() * divergent @ divergent.T) @ free
    if classification:
        uncertainty = _estimate_three_step_covariance(first_step, logit, state, inverse, classification)
    else:
        uncertainty = _estimate_likelihood_covariance(first_step, logit, state, information, inverse)
    used = covariates.values[weights > 0]
    effects = CovariateEffects(
        covariates.design,
        covariates.transform,
        expand_coefficients(state.coefficients, n_terms),
        uncertainty.covariance,
        divergent,
        np.quantile(used, _PLOTTED_QUANTILES, axis=0, method="nearest"),
    )
    if uncertainty.joint_covariance is None or divergent.size:
        return effects, uncertainty.scope, None
    theta_covariance = _replace_logit_by_weights(first_step, logit, state, uncertainty.joint_covariance)
    return effects, uncertainty.scope, theta_covariance


def _replace_logit_by_weights(
    first_step: FirstStep, logit: LatentLogit, state: LogitState, joint_covariance: Floats
) -> Floats:
    """The covariance of θ. A weight is the mean of the rows' priors, so it varies with the logit and with the rows."""
    n_free, size = len(state.priors) - 1, len(state.coefficients)
    total = logit.weights.sum()
    ratios = state.priors * (total / (state.priors @ logit.weights))[:, None]
    largest = first_step.model.weights.argmax()
    # Each row's influence on the log odds, and their derivatives by the coefficients of each cluster's predictor.
    contrasts = np.delete(np.eye(n_free + 1), largest, 0) - np.eye(n_free + 1)[largest]
    influences = contrasts @ ratios / total
    weighted = (logit.matrix * logit.weights).T
    slopes = contrasts[:, :, None] * (ratios @ weighted / total)
    slopes -= compute_row_products(influences, state.priors).reshape(n_free, n_free + 1, -1) @ weighted
    jacobian = np.eye(len(joint_covariance))[size:]
    jacobian[:n_free, :size] = slopes[:, 1:].reshape(n_free, size)
    covariance = jacobian @ joint_covariance @ jacobian.T
    covariance[:n_free, :n_free] += influences * first_step.variances @ influences.T
    return covariance


def _distribute_noise(posteriors: Floats, shares: Floats, n_clusters: int) -> tuple[Floats, Floats]:
    """The posteriors and shares of the clusters alone. A noise row carries no information on its cluster."""
    if len(shares) == n_clusters:
        return posteriors, shares
    shares = shares[:n_clusters] / shares[:n_clusters].sum()
    return posteriors[:n_clusters] + shares[:, None] * posteriors[n_clusters], shares


def _estimate_likelihood_covariance(
    first_step: FirstStep, logit: LatentLogit, state: LogitState, information: Floats, inverse: Floats
) -> Uncertainty:
    def compute_influences(rows: Integers | slice, posteriors: Floats, shares: Floats) -> Floats:
        priors = state.priors[:, rows]
        posteriors, shares = _distribute_noise(posteriors, shares, len(priors))
        responses = priors * posteriors / shares[:, None]
        responses /= responses.sum(0).clip(1e-300)
        return inverse @ compute_row_products((responses - priors)[1:], logit.matrix[:, rows])

    return first_step.estimate_covariance(compute_influences, information, inverse)


def _estimate_three_step_covariance(
    first_step: FirstStep,
    logit: LatentLogit,
    state: LogitState,
    inverse: Floats,
    classification: Classification,
) -> Uncertainty:
    """θ acts through D alone, since the correction is valid for any fixed rule of assignment (Bakk et al. 2014)."""
    effects = classification.compute_error_effects(logit, state)
    n_clusters = len(effects)
    effects = inverse @ effects.reshape(n_clusters**2, -1).T
    residuals = (state.responses - state.priors)[1:]

    def compute_influences(rows: Integers | slice, posteriors: Floats, shares: Floats) -> Floats:
        posteriors = _distribute_noise(posteriors, shares, n_clusters)[0]
        assignments = classification.labels[rows] == np.arange(n_clusters)[:, None]
        scores = compute_row_products(residuals[:, rows], logit.matrix[:, rows])
        influences = inverse @ scores + effects @ compute_row_products(posteriors, assignments)
        return influences * (logit.weights[rows] > 0)

    return first_step.estimate_covariance(compute_influences)
