"""Initial partitions for EM, and the published methods that select among them."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from mixtura.engine.layout import ParameterLayout
from mixtura.engine.runs import Runs
from mixtura.kernels.engine import em
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.threads import parallel_map
from mixtura.search.convergence import select_best_start
from mixtura.search.grid import CandidateFit, CandidateGrid, Key
from mixtura.search.samples import SearchSample
lazy from mixtura.classical.kmeans import fit_kmeans
lazy from mixtura.classical.linkage import linkage
lazy from mixtura.classical.trees import cut

ROUGH = 1e-5  # the tolerance per row at which starts are compared

_SHORT_RUN_ITERATIONS = 200
_SHORT_RUN_RELATIVE_TOLERANCE = 0.01
_MAX_SHORT_RUNS = 24
_LONG_RUN_ITERATIONS = 1000
_N_RANDOM_STARTS = 50
_MAX_ATTEMPTS = 10
_MAX_TREE_ROWS = 5000
_MAX_NOISE_SHARE = 0.8


def iterate_kmeanspp_labels(
    points: Floats, weights: Floats, n_starts: int, rng: np.random.Generator
) -> Iterator[Integers]:
    """Greedy k-means++ seeding (Arthur and Vassilvitskii 2007) of `points` (p×n), with 1, 2, … centres.

    Yields the labels (n_starts × n) in one array, which each further centre overwrites.
    """
    start_indices = np.arange(n_starts)
    squared_norms = (points**2).sum(0)

    def compute_distances(rows: Integers) -> Floats:
        distances = -2 * points.T[rows] @ points
        distances += squared_norms[rows][:, :, None]
        distances += squared_norms
        return np.maximum(distances, 0, out=distances)

    min_distances = compute_distances(_draw_indices(weights[None].repeat(n_starts, 0), 1, rng))[:, 0]
    labels = np.zeros((n_starts, len(weights)), np.int64)
    for k in itertools.count(1):
        yield labels
        distances = compute_distances(_draw_indices(weights * min_distances, 3, rng))
        best = distances[start_indices, (np.minimum(distances, min_distances[:, None]) @ weights).argmin(1)]
        labels[best < min_distances] = k
        min_distances = np.minimum(min_distances, best)


def draw_kmeanspp_starts(
    points: Floats, weights: Floats, n_clusters: int, n_starts: int, rng: np.random.Generator
) -> Integers:
    partitions = iterate_kmeanspp_labels(points, weights, n_starts, rng)
    return next(itertools.islice(partitions, n_clusters - 1, None))


def draw_noise_starts(
    sample: SearchSample, n_clusters: int, n_starts: int, rng: np.random.Generator
) -> Integers:
    """Partitions in which the sparsest rows are noise, with the label `n_clusters`, and k-means++ divides the rest."""
    starts = []
    for is_noise in _draw_noise_masks(sample, n_starts, rng):
        weights = np.where(is_noise, 0.0, sample.weights)
        starts.append(
            np.where(is_noise, n_clusters, draw_kmeanspp_starts(sample.points, weights, n_clusters, 1, rng))
        )
    return np.vstack(starts)


def draw_random_starts(
    sample: SearchSample, n_clusters: int, n_starts: int, rng: np.random.Generator
) -> Floats:
    """Partitions around random rows, redrawn while a cluster has no more rows than there are columns."""
    min_weight = sample.values.shape[1] * sample.row_weight
    accepted: list[Integers] = []
    for _ in range(_MAX_ATTEMPTS):
        rows = rng.choice(
            len(sample.weights), (n_starts, n_clusters), p=sample.weights / sample.weights.sum()
        )
        partitions = _assign_to_nearest(sample.points, sample.points.T[rows])
        accepted += [
            labels
            for labels in partitions
            if np.bincount(labels, sample.weights, n_clusters).min() > min_weight
        ]
        if len(accepted) >= n_starts:
            break
    return sample.tiles.pad(np.array(accepted[:n_starts] or partitions))


def start_by_method(
    init: str, grid: CandidateGrid, keys: Sequence[Key], sample: SearchSample, rng: np.random.Generator
) -> None:
    """Add the candidates `keys`, which have the same number of components, and start them by the method `init`."""
    if compute_labels := {"kmeans": _compute_kmeans_labels, "hierarchical": _compute_ward_labels}.get(init):
        n_clusters = min(keys[0].n_components, len(sample.weights))
        grid.start_from_labels(keys, sample.tiles.pad(compute_labels(sample, n_clusters, rng)[None]))
    else:
        run_method = {"emEM": _run_em_em, "RndEM": _run_rnd_em}[init]
        fits = [fit for fit in map(grid.add_candidate, keys) if fit.layout]
        jobs = list(zip(fits, rng.spawn(len(fits)), strict=True))
        parallel_map(lambda job: run_method(grid, job[0], sample, job[1]), jobs)


def _draw_noise_masks(sample: SearchSample, n_starts: int, rng: np.random.Generator) -> np.ndarray:
    """For each start, the sparsest rows. Their shares are stratified, with more small ones than large ones."""
    shares = _MAX_NOISE_SHARE * ((np.arange(n_starts) + rng.random(n_starts)) / n_starts) ** 2
    return sample.density_quantiles < shares[:, None]


def _draw_random_runs(
    layout: ParameterLayout, sample: SearchSample, n_starts: int, rng: np.random.Generator
) -> Runs:
    labels = draw_random_starts(sample, layout.n_components, n_starts, rng)
    if layout.has_noise:
        masks = rng.permutation(_draw_noise_masks(sample, len(labels), rng))
        labels[:, : masks.shape[1]][masks] = layout.n_components
    return Runs.from_labels(layout, labels)


def _assign_to_nearest(points: Floats, centers: Floats) -> Integers:
    """The labels (n_starts × n) of `points` (p×n) under `centers` (n_starts × K × p)."""
    return ((centers**2).sum(2)[:, None, :] / 2 - points.T @ centers.mT).argmin(2)


def _draw_indices(masses: Floats, n_draws: int, rng: np.random.Generator) -> Integers:
    """For each row of `masses`, `n_draws` column indices with probabilities proportional to that row."""
    cumulative = masses.cumsum(1)
    targets = rng.random((len(masses), n_draws)) * cumulative[:, -1:]
    return np.array(
        [row[:-1].searchsorted(draws, "right") for row, draws in zip(cumulative, targets, strict=True)]
    )


def _continue_best_run(grid: CandidateGrid, fit: CandidateFit, sample: SearchSample, runs: Runs) -> None:
    runs.resume()
    criteria = grid.make_stopping_criteria(ROUGH)
    if run := select_best_start(runs, sample.tiles, criteria, _LONG_RUN_ITERATIONS, screening_iterations=0):
        fit.update_best_run(run)


def _run_em_em(
    grid: CandidateGrid, fit: CandidateFit, sample: SearchSample, rng: np.random.Generator
) -> None:
    """Short runs from random starts, 200 iterations in total; the best continues (Biernacki et al. 2003)."""
    assert fit.layout
    criteria = grid.make_stopping_criteria(ROUGH, _SHORT_RUN_RELATIVE_TOLERANCE)
    for _ in range(_MAX_ATTEMPTS):
        runs = _draw_random_runs(fit.layout, sample, _MAX_SHORT_RUNS, rng)
        indices = np.arange(len(runs.states))
        for start in indices[::2]:  # two at a time, for two threads
            runs.advance(sample.tiles, criteria, _SHORT_RUN_ITERATIONS, indices[start : start + 2])
            if runs.states[:, em.ITERATIONS].sum() >= _SHORT_RUN_ITERATIONS:
                break
        _continue_best_run(grid, fit, sample, runs)
        if fit.run:
            return


def _run_rnd_em(
    grid: CandidateGrid, fit: CandidateFit, sample: SearchSample, rng: np.random.Generator
) -> None:
    """Many random starts, ranked by their initial likelihood; the best continues (Maitra 2009)."""
    assert fit.layout
    runs = _draw_random_runs(fit.layout, sample, _N_RANDOM_STARTS, rng)
    runs.advance(sample.tiles, grid.make_stopping_criteria(ROUGH), 1)
    _continue_best_run(grid, fit, sample, runs)


def _compute_kmeans_labels(sample: SearchSample, n_clusters: int, rng: np.random.Generator) -> Integers:
    """The k-means partition of the standardised rows."""
    return fit_kmeans(sample.points.T, n_clusters, sample_weight=sample.weights, random_state=rng).labels


def _compute_ward_labels(sample: SearchSample, n_clusters: int, rng: np.random.Generator) -> Integers:
    """A cut of Ward's tree of at most `_MAX_TREE_ROWS` random standardised rows. Other rows get the label -1."""
    rows = np.sort(rng.permutation(len(sample.weights))[:_MAX_TREE_ROWS])
    labels = np.full(len(sample.weights), -1)
    labels[rows] = cut(linkage(sample.points.T[rows], method="ward"), n_clusters)
    return labels
