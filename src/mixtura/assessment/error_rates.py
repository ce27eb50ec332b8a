"""From possible true partitions to the share of misassigned rows."""

from dataclasses import replace

import numpy as np

from mixtura.assessment.posterior import PosteriorDraws
from mixtura.assessment.result import Assessment
from mixtura.assessment.subsample import Subsample
from mixtura.assessment.verdict import MIN_CLUSTER_ROWS
from mixtura.difficulty.overlap import Overlap
from mixtura.mixture.noise import NOISE_LABEL
from mixtura.runtime.arrays import Floats, Integers

_QUANTILES, _QUANTILE_SCORE = (0.05, 0.95), 1.645
# Clusters that overlap less do not exchange most of a cluster's rows. Values from 0.001 to 0.1 calibrate alike.
_MIN_OVERLAP = 0.03


def compute_confusion(sample: Subsample, partitions: Integers, n_labels: int) -> Floats:
    """[i, j]: the share of all rows that have the label i and are in cluster j, averaged over `partitions`."""
    shares = sample.masses / sample.masses.sum()
    tables = (np.bincount(sample.labels * n_labels + drawn, shares, n_labels**2) for drawn in partitions)
    return sum(tables, np.zeros(n_labels**2)).reshape(n_labels, n_labels) / len(partitions)


def find_majority_labels(drawn: Integers, labels: Integers, n_labels: int) -> Integers:
    """For each of the `n_labels` clusters of `drawn`, the most frequent of `labels` among its rows."""
    cells = drawn.astype(np.int64) * n_labels + labels
    return np.bincount(cells, minlength=n_labels**2).reshape(n_labels, n_labels).argmax(1)


def rejoin_splits(draws: PosteriorDraws, labels: Integers, overlap: Overlap, n_labels: int) -> PosteriorDraws:
    """`draws`, in which a component that has moved away from its cluster takes the label of most of its rows.

    A chain may join two clusters and use the spare component to split a third. One-to-one matching then gives half
    of the third the label of a cluster that it hardly overlaps.
    """
    numbers = np.arange(n_labels)
    is_disjoint = np.pad(overlap.pairwise < _MIN_OVERLAP, (0, n_labels - len(overlap.matrix)))
    # A cluster of a few rows may be spurious, so its component is free to be half of another cluster.
    is_disjoint[np.bincount(labels, minlength=n_labels) < MIN_CLUSTER_ROWS] = False

    def relabel(drawn: Integers) -> Integers:
        majority = find_majority_labels(drawn, labels, n_labels)
        return np.where(is_disjoint[numbers, majority], majority, numbers).astype(drawn.dtype)[drawn]

    return replace(draws, partitions=np.array(list(map(relabel, draws.partitions))))


def summarize_draws(
    sample: Subsample,
    sizes: Floats,
    draws: PosteriorDraws,
    jaccard: Floats,
    overlap: Overlap,
    groups: Integers,
) -> Assessment:
    """`groups` and `jaccard` have an entry for each cluster. `sizes` may have a further one, for noise."""
    labels = sample.labels
    n_clusters, n_labels = len(groups), len(sizes)
    shares = sample.masses / sample.masses.sum()

    def estimate_error(mapping: Integers) -> tuple[float, tuple[float, float]]:
        """The share of rows whose label differs after `mapping`, and its interval."""
        is_wrong = [mapping[drawn] != mapping[labels] for drawn in draws.partitions]
        errors = np.array([shares[mask].sum() for mask in is_wrong])
        mean = float(errors.mean())
        offsets = (np.quantile(errors, _QUANTILES, method="inverted_cdf") - mean) * draws.inflation
        if not sample.is_whole:  # add the sampling variance of the subsample
            variance = (shares * (np.mean(is_wrong, axis=0) - mean)) ** 2 @ (1 - 1 / sample.masses)
            offsets = np.hypot(offsets, _QUANTILE_SCORE * np.sqrt(variance)) * [-1, 1]
        low, high = np.clip(mean + offsets, 0, 1).tolist()
        return mean, (min(low, mean), max(high, mean))

    notes = (
        ()
        if draws.has_converged
        else ("The simulation behind these figures did not converge, so read them as rough.",)
    )
    return Assessment(
        *estimate_error(np.arange(n_labels)),
        compute_confusion(sample, draws.partitions, n_labels),
        sizes[:n_clusters],
        jaccard,
        overlap,
        groups,
        *estimate_error(np.append(groups, NOISE_LABEL)),
        None if sample.is_whole else len(labels),
        notes,
        noise_size=float(sizes[-1]) if n_labels > n_clusters else None,
    )
