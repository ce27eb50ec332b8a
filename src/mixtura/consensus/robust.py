"""Clusters with heavy tails, or among noise, for which a Gaussian mixture needs extra components."""

from collections.abc import Sequence

import numpy as np

from mixtura.consensus.problem import ConsensusProblem
from mixtura.consensus.scores import SAME_PARTITION
from mixtura.distributions.base import Distribution
from mixtura.distributions.gaussian import Gaussian
from mixtura.distributions.student import StudentT
from mixtura.errors import InputError
from mixtura.metrics.indices import adjusted_rand
from mixtura.mixture.fitting import MixtureFit, fit_mixture
from mixtura.mixture.noise import NOISE_LABEL
from mixtura.runtime.arrays import Integers

_MODELS = ("EEI", "VVI", "EEE", "VEE", "VVV")
_INITIAL_NOISE_SHARE = 0.03
_MIN_RAND_INDEX = SAME_PARTITION**2  # a t distribution moves the boundaries in the tails


def fit_robust_model(
    problem: ConsensusProblem, distributions: Sequence[Distribution], labels: Integers
) -> MixtureFit:
    """EM from `labels`, with a noise component if any of them is noise."""
    has_noise = bool((labels == NOISE_LABEL).any())
    return fit_mixture(
        problem.rows,
        problem.schema,
        distributions,
        init=labels,
        noise=has_noise,
        row_weight=problem.row_weight,
        tol=1e-7,
    )


def fit_robust_models(
    problem: ConsensusProblem, start: MixtureFit
) -> list[tuple[MixtureFit, Sequence[Distribution]]]:
    """EM from the labels of `start`, for t and for Gaussians with noise: those fits that keep the labels."""
    rows = problem.rows
    models = _MODELS if rows.n_columns > 1 else ("E", "V")
    log_densities = start.model.score_samples(rows)
    is_noise = log_densities < np.quantile(log_densities, _INITIAL_NOISE_SHARE)
    results: list[tuple[MixtureFit, Sequence[Distribution]]] = []
    for distribution, noise in ((StudentT(model=models), False), (Gaussian(model=models), True)):
        labels = np.where(is_noise & noise, NOISE_LABEL, start.labels)
        try:
            fit = fit_robust_model(problem, [distribution], labels)
        except InputError:  # a component collapsed
            continue
        is_clustered = fit.labels != NOISE_LABEL
        if adjusted_rand(fit.labels[is_clustered], start.labels[is_clustered]) >= _MIN_RAND_INDEX:
            results.append((fit, [distribution]))
    return results
