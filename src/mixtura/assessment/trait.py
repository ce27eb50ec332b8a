"""Whether latent classes are slices of one continuous trait, which has no groups.

The classes compete with Bock's (1972) nominal response model, P(category c | θ) ∝ exp(a_c + b_c θ) with θ ~ N(0, 1).
It does not use the order of the categories, so their coding does not matter.
"""

import numpy as np

from mixtura.assessment.groups import compute_min_gap_evidence
from mixtura.metrics.gaps import compute_gap_evidence
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows

_NODES = np.linspace(-4, 4, 33)
_LOG_PRIOR = -(_NODES**2) / 2 - np.log(np.exp(-(_NODES**2) / 2).sum())
_MAX_ITERATIONS = 100
_TOLERANCE = 0.01  # of the log-likelihood
_MAX_STEP = 0.5
_MAX_CELLS = 2_000_000  # of the rows × categories indicator matrix
_MIN_ROWS = 500


def is_one_trait(model: FittedMixture, codes: Floats, n_parameters: float, rng: np.random.Generator) -> bool:
    """Whether one trait explains the encoded rows `codes` clearly better than `model`, and has no gap along it.

    `model` has only items, and `n_parameters`. Half a model's parameter count is its expected overfit, so with that
    subtracted the log-likelihoods compare the families, whatever their sizes. The trait must lead by ln n. BIC
    would prefer it merely for being smaller, since few binary items cannot tell the two apart.
    """
    tables = list(model.category_probabilities.values())
    category_counts = np.array([table.shape[1] for table in tables])
    max_rows = max(_MIN_ROWS, _MAX_CELLS // category_counts.sum())
    if len(codes) > max_rows:
        codes = codes[rng.choice(len(codes), max_rows, replace=False)]
    indicators = np.hstack(
        [codes[:, [j]] == np.arange(table.shape[1]) for j, table in model.category_probabilities.items()]
    ).astype(float)
    log_likelihood, scores = fit_trait(
        indicators, category_counts[category_counts > 0], _guess_slopes(tables)
    )
    n_trait_parameters = 2 * (category_counts - 1).clip(0).sum()
    gain = log_likelihood - model.score_samples(ArrayRows(codes)).sum()
    if gain + (n_parameters - n_trait_parameters) / 2 < np.log(len(codes)):
        return False
    return not _has_gap(scores, model.predict(ArrayRows(codes)), rng)


def _guess_slopes(tables: list[Floats]) -> Floats:
    """The direction in which the classes' category probabilities differ most, with entries up to 1."""
    profiles = np.hstack(tables)
    direction = np.linalg.svd(profiles - profiles.mean(0), full_matrices=False)[2][0]
    return direction / np.abs(direction).max()


def fit_trait(indicators: Floats, category_counts: Integers, slopes: Floats) -> tuple[float, Floats]:
    """The log-likelihood of the nominal response model, and each row's sufficient statistic for θ, Σ b_c.

    `indicators` is rows × the categories of all items, and 0 throughout a missing item. This is EM over quadrature
    nodes, from `slopes`. The M-step is one Newton step for each category, with the normalizers held fixed.
    """
    starts = category_counts.cumsum() - category_counts
    design = np.c_[np.ones(len(_NODES)), _NODES]
    coefficients = np.c_[np.log(indicators.sum(0) + 0.5), slopes]

    def sum_within_items(values: Floats) -> Floats:
        return np.add.reduceat(values, starts).repeat(category_counts, axis=0)

    previous = -np.inf
    for _ in range(_MAX_ITERATIONS):
        logits = coefficients @ design.T
        log_probabilities = logits - np.logaddexp.reduceat(logits, starts).repeat(category_counts, axis=0)
        joint = indicators @ log_probabilities + _LOG_PRIOR
        peaks = joint.max(1, keepdims=True)
        densities = np.exp(joint - peaks)
        totals = densities.sum(1, keepdims=True)
        log_likelihood = float((peaks + np.log(totals)).sum())
        if abs(log_likelihood - previous) < _TOLERANCE:
            break
        previous = log_likelihood
        observed = indicators.T @ (densities / totals)
        expected = sum_within_items(observed) * np.exp(log_probabilities)
        information = (design.T * expected[:, None]) @ design + 1e-6 * np.eye(2)
        steps = np.linalg.solve(information, ((observed - expected) @ design)[..., None])[..., 0]
        coefficients += steps / (np.abs(steps).max(1, keepdims=True) / _MAX_STEP).clip(1)
    # A missing item adds nothing, which is its mean slope once the slopes are centered within each item.
    counts = indicators.sum(0)
    means = sum_within_items(counts * coefficients[:, 1]) / sum_within_items(counts).clip(1)
    return log_likelihood, indicators @ (coefficients[:, 1] - means)


def _has_gap(scores: Floats, labels: Integers, rng: np.random.Generator) -> bool:
    """Whether the rows thin out at some boundary between the classes, in their order along the trait."""
    classes, labels = np.unique(labels, return_inverse=True)
    centers = (np.bincount(labels, scores) / np.bincount(labels))[labels]
    # Sums of few items cluster on a lattice. Half of their deviation within the classes smooths that away.
    values = (scores + rng.normal(0, (scores - centers).std() / 2, len(scores)))[:, None]
    min_evidence = compute_min_gap_evidence(len(classes))
    return any(
        compute_gap_evidence(values, centers > bound) > min_evidence for bound in np.unique(centers)[:-1]
    )
