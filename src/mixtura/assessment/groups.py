"""Groups, as against components: components that no valley in the density separates are one group.

A skewed or heavy-tailed population takes several Gaussians to describe. So two groups stay apart only if the
fitted density has a valley between them and the rows confirm it (after Hennig 2010).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np

from mixtura.assessment.refits import Refitter, compute_log_likelihood
from mixtura.assessment.subsample import Subsample
from mixtura.metrics.counts import contingency
from mixtura.metrics.gaps import compute_gap_evidence
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers, number_by_size

_NEIGHBOURS = 6
_RIDGE_ODDS = np.exp(np.sinh(np.linspace(-3.2, 3.2, 41)))  # fine in the middle, and wide for unequal spreads
_MIN_VALLEY_DEPTH = -np.log(0.8)  # a shallower one is an artifact of the approximation
_DEEP_VALLEY_DEPTH = -np.log(0.2)  # the cut-off that Hennig proposes
_DEVIANCE = 6.0  # that confirms one gap; above the usual 3.84, since its windows are the best of many
_REDRAW_MARGIN, _N_REDRAWS = 0.5, 16  # in standard errors; breaking ties moves the evidence by about 0.15


def find_groups(
    mixture: Mixture,
    values: Floats,
    item_codes: Floats,
    labels: Integers,
    sizes: Floats,
    component_to_cluster: Integers | None = None,
    redraw_values: Callable[[], Floats] | None = None,
) -> Integers:
    """The group of each cluster, numbered largest first. `values` are rows without ties from rounding.

    `labels` are components, and `sizes` those of the clusters. By default, each component is a cluster.
    `redraw_values` gives `values` with the ties broken anew, so that one random draw does not decide a close case.
    Groups are merged across their highest saddle point first, whose depth is measured from the groups' modes.
    So a thin component between two groups joins one of them and does not bridge them.
    Groups also stay apart if they differ in their `item_codes`, the coded items of the same rows.
    """
    peak_log_densities = mixture.score_samples(mixture.means)
    clusters = np.arange(mixture.n_components) if component_to_cluster is None else component_to_cluster
    groups = clusters.copy()
    saddle_points = sorted(_find_saddle_points(mixture), reverse=True)
    min_evidence = compute_min_gap_evidence(len(groups))

    @cache
    def has_gap(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        rows = np.isin(labels, first + second)
        sides = np.isin(labels[rows], second)
        evidence = compute_gap_evidence(values[rows], sides)
        if redraw_values and abs(evidence - min_evidence) < _REDRAW_MARGIN:
            evidence = fmean(compute_gap_evidence(redraw_values()[rows], sides) for _ in range(_N_REDRAWS))
        return evidence > min_evidence

    @cache
    def differ_in_items(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        rows = np.isin(labels, first + second)
        return has_differing_item(item_codes[rows], np.isin(labels[rows], second))

    def select_ridge_components(i: int, j: int) -> list[tuple[int, ...]]:
        """Each of i and j, with the components of its group that lie between the two. Omitting those opens a gap."""
        on_ridge = np.union1d(mixture.predict(compute_ridgeline(mixture, i, j)), [i, j])
        return [tuple(on_ridge[groups[on_ridge] == groups[k]].tolist()) for k in (i, j)]

    def are_separate(height: float, i: int, j: int) -> bool:
        first, second = (tuple(np.flatnonzero(groups == groups[k]).tolist()) for k in (i, j))
        depth = min(peak_log_densities[list(first)].max(), peak_log_densities[list(second)].max()) - height
        return (
            (depth > _MIN_VALLEY_DEPTH and has_gap(first, second))
            # No one direction separates groups that curl around each other, but one does at their saddle point.
            or (depth > _DEEP_VALLEY_DEPTH and has_gap(*select_ridge_components(i, j)))
            or (item_codes.size > 0 and differ_in_items(first, second))
        )

    def find_mergeable_pair() -> tuple[int, int] | None:
        visited = set()
        for height, i, j in saddle_points:
            if groups[i] == groups[j] or (pair := frozenset(groups[[i, j]].tolist())) in visited:
                continue
            visited.add(pair)
            if not are_separate(height, i, j):
                return i, j
        return None

    while pair := find_mergeable_pair():
        groups[groups == groups[pair[1]]] = groups[pair[0]]
    first_components = np.unique(clusters, return_index=True)[1]
    groups = np.unique(groups[first_components], return_inverse=True)[1].astype(np.int64)
    number_by_size(groups, int(groups.max()) + 1, sizes)
    return groups


def has_distinct_modes(mixture: Mixture, component_to_cluster: Integers) -> bool:
    """Whether the density of `mixture` has a valley between every two neighbouring clusters."""
    peak_log_densities = np.full(component_to_cluster.max() + 1, -np.inf)
    np.maximum.at(peak_log_densities, component_to_cluster, mixture.score_samples(mixture.means))
    return all(
        peak_log_densities[component_to_cluster[[i, j]]].min() - height > _MIN_VALLEY_DEPTH
        for height, i, j in _find_saddle_points(mixture)
        if component_to_cluster[i] != component_to_cluster[j]
    )


def _find_saddle_points(mixture: Mixture) -> Iterator[tuple[float, int, int]]:
    """The lowest log-density on the ridgeline between each component and its nearest neighbours."""
    distances = mixture.squared_distances(mixture.means)
    nearest = np.argsort(np.sqrt(distances * distances.T), kind="stable")[:, : _NEIGHBOURS + 1].tolist()
    pairs = {(min(i, j), max(i, j)) for i, row in enumerate(nearest) for j in row if i != j}
    for i, j in pairs:
        yield mixture.score_samples(compute_ridgeline(mixture, i, j)).min(), i, j


def compute_ridgeline(mixture: Mixture, i: int, j: int) -> Floats:
    """Points (Σᵢ⁻¹ + tΣⱼ⁻¹)⁻¹(Σᵢ⁻¹μᵢ + tΣⱼ⁻¹μⱼ): a curve through all the pair's modes (Ray and Lindsay 2005)."""
    whitening = mixture.whitening[i]
    variances, axes = np.linalg.eigh(whitening @ mixture.covariances[j] @ whitening.T)
    end = axes.T @ whitening @ (mixture.means[j] - mixture.means[i])
    odds = _RIDGE_ODDS[:, None] * np.sqrt(variances.mean())
    return mixture.means[i] + end * odds / (odds + variances) @ (mixture.cholesky[i] @ axes).T


def has_differing_item(item_codes: Floats, sides: np.ndarray) -> bool:
    """Whether BIC prefers a distribution of some item for each of two `sides` to one for both."""
    for codes in item_codes.T:
        observed = ~np.isnan(codes)
        if observed.any() and min((table := contingency(sides[observed], codes[observed])).shape) > 1:
            # Naming one item among all costs as much as 2 ln(their number).
            penalty = table.degrees_of_freedom * np.log(table.total) + 2 * np.log(item_codes.shape[1])
            if table.deviance > penalty:
                return True
    return False


def prefers_one_class(refitter: Refitter, sample: Subsample, n_parameters: float) -> bool:
    """Whether BIC prefers one latent class to the refitter's K, which have `n_parameters`.

    Items and crossing regressions have no valleys, so only this keeps classes of noise from counting as groups.
    """
    tiles = refitter.make_tiles(sample.values)
    several = refitter.fit_labels(tiles, sample.labels)
    one = replace(refitter, n_components=1).fit_labels(tiles, np.zeros_like(sample.labels))
    if not (several and one):
        return False
    n_extra_parameters = n_parameters - one.layout.n_parameters
    return 2 * (
        compute_log_likelihood(tiles, several) - compute_log_likelihood(tiles, one)
    ) < n_extra_parameters * np.log(tiles.n_rows)


def compute_min_gap_evidence(n_components: int) -> float:
    """The evidence that confirms a gap. K components give K chances of a false one."""
    return float(np.sqrt(_DEVIANCE + 2 * np.log(n_components)))
