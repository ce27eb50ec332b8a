"""The evidence for a gap in the density between two sets of rows."""

import numpy as np

from mixtura.runtime.arrays import Floats

_QUANTILES_PER_SIDE = 13
_SPANS = (1, 2, 4, 8)
_MIN_SIDE_ROWS = 3  # of an empty interval


def compute_gap_evidence(values: Floats, sides: np.ndarray) -> float:
    """By how many standard errors the rows are thinner between two `sides` than on both flanks of the gap."""
    if min(sides.sum(), (~sides).sum()) < 2:
        return 0.0
    scores = _compute_discriminant_scores(values, sides)
    return max(_score_windows(scores, sides), _score_empty_interval(values, scores, sides))


def _score_empty_interval(values: Floats, scores: Floats, sides: np.ndarray) -> float:
    """√(-2 ln P) for an empty interval between the `sides` on `scores` or a column of `values`. It suits few rows.

    If both sides were like one with m rows and the range r, uniform rows would leave an interval of length g empty
    with probability (1 + g / 2r)^(-2(m - 1)). P is the larger of the two sides' values, times n × p intervals.
    """
    projections = np.column_stack([scores, values])
    flanks = projections[sides], projections[~sides]
    if min(map(len, flanks)) < _MIN_SIDE_ROWS:
        return 0.0
    gaps = np.maximum(flanks[0].min(0) - flanks[1].max(0), flanks[1].min(0) - flanks[0].max(0)).clip(0)
    min_ranges = (1e-9 * gaps).clip(np.finfo(float).tiny)
    exponents = [
        2 * (len(flank) - 1) * np.log1p(gaps / (2 * np.ptp(flank, axis=0).clip(min_ranges)))
        for flank in flanks
    ]
    return float(np.sqrt(2 * max(0, np.minimum(*exponents).max() - np.log(values.size))))


def _score_windows(scores: Floats, sides: np.ndarray) -> float:
    """The signed root of the likelihood ratio for equal density, at the best window between quantiles of `scores`."""
    ordered, flanks = np.sort(scores), [np.sort(scores[sides == side]) for side in (False, True)]
    quantiles = [
        flank[np.linspace(0, len(flank) - 1, _QUANTILES_PER_SIDE).round().astype(int)] for flank in flanks
    ]
    ranks = np.unique(ordered.searchsorted(np.concatenate(quantiles)))
    starts, stops = np.hstack([(ranks[:-span], ranks[span:]) for span in _SPANS])
    counts, lengths = stops - starts, ordered[stops] - ordered[starts]
    between = (ordered[stops] > np.median(flanks[0])) & (ordered[starts] < np.median(flanks[1]))
    gap_counts, gap_lengths = counts[between, None], lengths[between, None]
    common = (counts + gap_counts) / (lengths + gap_lengths)
    dense, thin = counts / lengths / common, gap_counts / gap_lengths / common
    deviances = 2 * (counts * np.log(dense) + gap_counts * np.log(thin)) * (dense > thin)
    left, right = (
        (deviances * is_on_side).max(1, initial=0)
        for is_on_side in (stops <= starts[between, None], starts >= stops[between, None])
    )
    return float(np.sqrt(np.minimum(left, right).max(initial=0)))


def _compute_discriminant_scores(values: Floats, sides: np.ndarray) -> Floats:
    """The regression of the side on the columns, each row predicted without itself.

    Otherwise many columns would open a gap between any two sets of rows. The ridge matters only as p nears n.
    """
    n, p = values.shape
    centered = values - values.mean(0)
    target = sides - sides.mean()
    centered /= centered.std(0).clip(np.finfo(float).tiny)
    solved = centered @ np.linalg.inv(centered.T @ centered + p * p / n * np.eye(p))
    leverages = np.einsum("ij,ij->i", solved, centered) + 1 / n
    return (solved @ (target @ centered) - leverages * target) / (1 - leverages)
