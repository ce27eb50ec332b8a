"""The number of clusters for k-means."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from mixtura.classical.kmeans_lloyd import LloydRun, ScaledRows, TooFewRowsError, assign_block
from mixtura.classical.kmeans_metrics import fit_standardization, validate_metric
from mixtura.classical.kmeans_search import WeightedSample, take_subsample
from mixtura.errors import InputError
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, as_count
from mixtura.runtime.blocks import Block, Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import as_rows
from mixtura.runtime.threads import parallel_map

RULE = "the widest silhouette among the peaks of the gap statistic, which compares the data with uniform data"
_BINARY_RULE = "the first peak of the gap statistic, which compares the data with independent binary columns"

_SAMPLE_ROWS = 2000
_N_REFERENCES = 12
_INITIAL_MAX_CLUSTERS = 15
_FINAL_MAX_CLUSTERS = 60
_MIN_ROWS_PER_CLUSTER = 15  # above the initial maximum; with fewer, tied values look like clusters
_MIN_REPEATS = 5  # the mean count at which distinct rows can be clusters by themselves
_MAX_ITER = 300
_SEED = 0


@dataclass(frozen=True, eq=False)
class ClusterChoice:
    """The chosen number of clusters, the rule in words, and the number of rows that it was applied to.

    `table` has one value for each K in each of its columns: `n_clusters`, `inertia`, `explained` (the fraction
    of the sum of squares between clusters), `gap`, `gap_error`, `silhouette` and `peak`.
    """

    n_clusters: int
    rule: str
    searched_rows: int
    table: dict[str, np.ndarray]

    def _repr_html_(self) -> str:
        return f"<p>K = {self.n_clusters}, by {self.rule}.</p>{pd.DataFrame(self.table).to_html(index=False)}"


def choose_n_clusters(
    X: ArrayLike | Rows,
    candidates: Iterable[int] | None = None,
    *,
    metric: str = "euclidean",
    random_state: Seed = None,
) -> ClusterChoice:
    """Choose K for k-means; 1 if the rows show no clusters.

    Gap(K) is the mean log inertia of uniform samples in the data's box along its principal axes, less the log
    inertia of the data (Tibshirani, Walther and Hastie 2001). A peak is a K after which the gap rises by at
    most one standard error, and at which it exceeds the last peak (at first the smallest K) by three. The gap
    keeps rising in clusters of unequal density, so among several peaks the widest silhouette is selected.
    If all columns are binary, the references have independent columns, and the first peak is selected.

    Parameters
    ----------
    X : array-like or Rows of shape (n_samples, n_features)
        The rows: an array, a Parquet path, a Dask collection or any `Rows`.
    candidates : iterable of int, optional
        The values of K. By default 1 to 15, extended to 30 and 60 while the gap is highest near the end.
    metric : "euclidean", "standardized" or "mahalanobis"
        As in `fit_kmeans`. For "mahalanobis", K is chosen on standardized columns.
    random_state : int, Generator or None
        The seed of the subsample of a large table. The other draws are fixed, so a small table has one
        result.

    Returns
    -------
    ClusterChoice
        The selected K, and the statistics of each candidate.
    """
    rows = as_rows(X)
    rng = make_rng(_SEED)
    if validate_metric(metric) != "euclidean":
        rows = ScaledRows(rows, fit_standardization(rows))
    if candidates is None:
        pending = list(range(1, _INITIAL_MAX_CLUSTERS + 1))
    elif not (pending := sorted({as_count(candidate, "A number of clusters") for candidate in candidates})):
        raise InputError("candidates must hold at least one number of clusters.")
    size = max(_SAMPLE_ROWS, 20 * pending[-1])
    subsample = take_subsample(rows, pending[-1], make_rng(random_state), size)
    sample = subsample.deduplicate()
    n_rows = _count_effective_rows(subsample.weights, size)
    max_clusters = min(len(sample.values), max(n_rows // 3 if candidates is None else n_rows - 1, 1))
    if candidates is None and n_rows < _MIN_REPEATS * len(sample.values):
        # With a cluster for each distinct row the gap is infinite, although a few duplicates are no evidence.
        max_clusters = min(max_clusters, max(len(sample.values) // 3, 1))
    if is_binary := _is_binary(sample.values):
        references = _draw_binary_references(sample, n_rows, rng)
        # Near one cluster for each pattern the inertias vanish, and their ratio says nothing.
        pattern_count = min(len(reference.values) for reference in references)
        max_clusters = min(max_clusters, max(pattern_count // 2, 1))
    else:
        references = _draw_references(sample, n_rows, rng)
    if pending[0] > max_clusters:
        raise TooFewRowsError(
            f"X has too few distinct rows to evaluate {pending[0]} clusters. Use candidates of at most {max_clusters}."
        )
    samples = [sample, *references]

    counts: list[int] = []
    inertias = []
    widths = []
    while pending := [count for count in pending if count <= max_clusters]:
        with progress.stage("Choosing the number of clusters", len(pending)) as advance:
            for count in pending:
                # One search serves the data and the references, or the gap would measure the search.
                runs = parallel_map(partial(_search_centers, count, int(rng.integers(2**63))), samples)
                counts.append(count)
                inertias.append([run.inertia for run in runs])
                widths.append(_compute_silhouette(sample, runs[0].centers) if count > 1 else np.nan)
                advance(1)
        gaps, errors = _compute_gaps(np.array(inertias), sample.weights.sum() / n_rows)
        if candidates is not None or gaps.argmax() < 2 / 3 * len(counts):
            break
        last = min(
            2 * counts[-1], _FINAL_MAX_CLUSTERS, min(len(sample.values), n_rows - 1) // _MIN_ROWS_PER_CLUSTER
        )
        pending = list(range(counts[-1] + 1, last + 1))

    within = np.array(inertias)[:, 0]
    total = _search_centers(1, 0, sample).inertia
    peaks = _find_peaks(gaps, errors)
    table = {
        "n_clusters": np.array(counts),
        "inertia": within,
        "explained": np.maximum(1 - within / total, 0) if total else np.zeros(len(counts)),
        "gap": gaps,
        "gap_error": errors,
        "silhouette": np.array(widths),
        "peak": np.isin(np.arange(len(counts)), peaks),
    }
    # On binary columns the silhouette rises until each pattern is a cluster.
    best_index = min(peaks, default=0) if is_binary else max(peaks, key=widths.__getitem__, default=0)
    return ClusterChoice(
        counts[best_index], _BINARY_RULE if is_binary else RULE, len(subsample.values), table
    )


def _count_effective_rows(weights: Floats, limit: int) -> int:
    """The number of unweighted rows that would be as noisy: the sum of counts, else Kish's effective size."""
    if (weights % 1 == 0).all():
        return int(min(weights.sum(), limit))
    proportions = weights / weights.sum()
    return max(round(1 / float(proportions @ proportions)), 1)


def _draw_references(sample: WeightedSample, n_rows: int, rng: np.random.Generator) -> list[WeightedSample]:
    values = sample.values
    weights = sample.weights
    offsets = values - weights @ values / weights.sum()
    axes = np.linalg.svd(offsets * np.sqrt(weights)[:, None], full_matrices=False)[2]
    sides = np.ptp(offsets @ axes.T, axis=0)
    return [
        WeightedSample(rng.random((n_rows, len(sides))) * sides, np.ones(n_rows))
        for _ in range(_N_REFERENCES)
    ]


def _is_binary(values: Floats) -> bool:
    """Whether several columns vary, and each has only two values."""
    low = values.min(0)
    high = values.max(0)
    return bool(np.count_nonzero(high > low) > 1 and ((values == low) | (values == high)).all())


def _draw_binary_references(
    sample: WeightedSample, n_rows: int, rng: np.random.Generator
) -> list[WeightedSample]:
    """Independent columns with the data's proportions. Against uniform data, every pattern would be a cluster."""
    values = sample.values
    proportions = np.average(values > values.min(0), axis=0, weights=sample.weights)
    draws = (rng.random((n_rows, len(proportions))) < proportions for _ in range(_N_REFERENCES))
    return [WeightedSample(draw * np.ptp(values, axis=0), np.ones(n_rows)).deduplicate() for draw in draws]


def _search_centers(n_clusters: int, seed: int, sample: WeightedSample) -> LloydRun:
    return sample.search_centers(n_clusters, _MAX_ITER, make_rng(seed), n_starts=2)


def _compute_silhouette(sample: WeightedSample, centers: Floats) -> float:
    """The silhouette on root-mean-square distances, which follow from the clusters' centres and spreads."""
    labels, squared_distances, (sizes, inertias, *_) = assign_block(
        centers, Block(sample.values, sample.weights, 0)
    )
    squares = np.array([((sample.values - center) ** 2).sum(1) for center in centers]).T + inertias / sizes
    np.put_along_axis(squares, labels[:, None], np.inf, axis=1)
    within = np.sqrt(squared_distances + (inertias / sizes)[labels])
    between = np.sqrt(squares.min(1))
    return float(np.average((between - within) / np.maximum(within, between), weights=sample.weights))


def _compute_gaps(inertias: Floats, mean_weight: float) -> tuple[Floats, Floats]:
    with np.errstate(divide="ignore", invalid="ignore"):  # clusters of equal rows have an infinite gap
        logs = np.log(inertias)
        gaps = logs[:, 1:].mean(1) - logs[:, 0] + np.log(mean_weight)
        return gaps, logs[:, 1:].std(1, ddof=1) * np.sqrt(1 + 1 / _N_REFERENCES)


def _find_peaks(gaps: Floats, errors: Floats) -> list[int]:
    """The last K cannot show that the gap stops rising, so it counts only where there is no other peak."""
    peaks: list[int] = []
    level = 0
    for index in range(1, len(gaps)):
        stops = gaps[index + 1] - errors[index + 1] <= gaps[index] if index + 1 < len(gaps) else not peaks
        if stops and gaps[index] > gaps[level] + 3 * max(errors[index], errors[level]):
            peaks.append(level := index)
    return peaks
