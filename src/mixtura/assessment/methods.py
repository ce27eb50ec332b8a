"""The assessment of a mixture, of k-means and of a tree."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy import narwhals as nw

from mixtura.assessment import stability
from mixtura.assessment.alternatives import assess_alternatives
from mixtura.assessment.bootstrap import N_BOOTSTRAP, compute_intervals, run_likelihood_ratio_test
from mixtura.assessment.error_rates import find_majority_labels, rejoin_splits, summarize_draws
from mixtura.assessment.gaussian_view import GaussianView
from mixtura.assessment.groups import has_distinct_modes, prefers_one_class
from mixtura.assessment.misfit import describe_misfit
from mixtura.assessment.posterior import draw_partitions, make_bootstrap_chains
from mixtura.assessment.refits import Refitter
from mixtura.assessment.result import Assessment
from mixtura.assessment.subsample import MAX_ROWS, Subsample, draw_subsample
from mixtura.assessment.trait import is_one_trait
from mixtura.assessment.verdict import MAX_MISASSIGNED
from mixtura.classical.kmeans import KMeansModel
from mixtura.errors import InputError
from mixtura.metrics.counts import Labels, encode
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.fitting import MixtureFit
from mixtura.mixture.summary import Alternatives
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers, as_count
from mixtura.runtime.blocks import ArrayRows, Block, Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import as_rows
from mixtura.schema.weighting import Weighting
from mixtura.search.settings import MAX_COMPONENTS
lazy from mixtura.classical.linkage import linkage
lazy from mixtura.classical.scaling import mds

_STAGE = "Assessing"
# Under these metrics, rows with similar values are near. The others are assessed on a classical scaling.
_NORMS = (
    "euclidean",
    "sqeuclidean",
    "seuclidean",
    "mahalanobis",
    "manhattan",
    "cityblock",
    "chebyshev",
    "maximum",
    "minkowski",
)
_MAX_SCALING_AXES = 10


def assess_mixture(
    fit: MixtureFit,
    X: Any,
    *,
    weighting: Weighting | None = None,
    alternatives: Alternatives | None = None,
    test: bool = False,
    intervals: bool = False,
    n_bootstrap: int = N_BOOTSTRAP,
    random_state: Seed = None,
) -> Assessment:
    """`assess` for the clusters of any mixture. `weighting` describes weights from `resolve_weights`.

    `alternatives` replace the posterior and the refits, which leave a model that is no optimum of the likelihood.
    """
    model = fit.model
    if (test or intervals) and model.has_composite_clusters:
        raise InputError(
            f"test and intervals need one component for each cluster, but these {model.n_clusters} clusters have "
            f"{model.n_components}. Name a method, such as gaussian."
        )
    # Noise is assessed as one more cluster, with the last label.
    n_labels = model.n_clusters + bool(model.noise)
    labels = fit.labels % n_labels if model.noise else fit.labels
    rng = make_rng(random_state)
    n_bootstrap = as_count(n_bootstrap, "n_bootstrap")
    with progress.stage(_STAGE):
        rows = model.as_rows(X)
        if alternatives is None:
            sample, sizes = _take_rows(rows, labels, n_labels, rng)
            result, refitter, sample = _assess_posterior(fit, sample, sizes, rng)
        else:
            sizes = _count_rows(rows, labels, n_labels)
            result = assess_alternatives(model, rows, labels, sizes, alternatives, rng)
            if not (test or intervals):
                return result.with_weighting(weighting)
            sample = draw_subsample(rows, labels, rng)
            refitter = Refitter(model.make_refit_models(sample.values), model.n_components)
    if test:
        # An extra component would fit the repetitions of a heavy row, which the simulated tables lack.
        tested = sample.drop_repetitions() if weighting and weighting.is_sampling else sample
        result = replace(result, test=run_likelihood_ratio_test(model, refitter, tested, n_bootstrap, rng))
    if intervals:
        result = replace(result, intervals=compute_intervals(model, refitter, sample, n_bootstrap, rng))
    return result.with_weighting(weighting)


def _assess_posterior(
    fit: MixtureFit, sample: Subsample, sizes: Floats, rng: np.random.Generator
) -> tuple[Assessment, Refitter, Subsample]:
    """The assessment, with the refitter and the rows that it used. Chains and refits work on components."""
    model = fit.model
    if model.is_conditional:  # `GaussianView` drops the outliers of other models
        sample = sample.filter_rows(~np.isin(sample.indices, fit.summary.outliers))
        model = model.condition_on(Block(sample.values, sample.masses, 0))
    n_clusters, n_components = model.n_clusters, model.n_components
    n_labels = n_components + bool(model.noise)
    label_to_cluster = model.membership.argmax(1)
    sample = replace(sample, labels=_compute_component_labels(model, sample))
    gibbs = None
    is_trait = has_modes = False
    if model.measurement_columns.size and not model.is_conditional:
        view = GaussianView.from_sample(sample, model.measurement_columns, list(model.category_probabilities))
        sample = view.sample
        mixture = view.restrict_moments(model.weights, model.moments)
        clustered = replace(view, sample=sample.filter_rows(sample.labels < n_components))
        groups = clustered.find_groups(mixture, sizes[:n_clusters], rng, model.component_to_cluster)
        has_modes = groups.max() == 0 and has_distinct_modes(mixture, model.component_to_cluster)
        if not model.noise and len(model.distributions) == 1 and model.distributions[0].has_gibbs_sampler:
            refitter = view.make_refitter(model.name, n_components)
            gibbs = view.make_gibbs_chains(mixture) if view.is_narrow else None
        else:
            refitter = Refitter(model.make_refit_models(sample.values), n_components)
    else:
        refitter = Refitter(model.make_refit_models(sample.values), n_components)
        n_parameters = fit.summary.best.n_parameters
        is_one_group = prefers_one_class(refitter, sample, n_parameters)
        if not (is_one_group or model.is_conditional) and n_clusters > 1:
            is_one_group = is_trait = is_one_trait(model, sample.values, n_parameters, rng)
        groups = np.zeros(n_clusters, np.int64) if is_one_group else np.arange(n_clusters)
    draws = draw_partitions(gibbs or make_bootstrap_chains([refitter], sample), sample.labels, n_labels, rng)
    starts = draws.partitions
    sample = replace(sample, labels=label_to_cluster[sample.labels])

    def merge_components(components: Integers) -> Integers:
        """A component can move while it is refitted or drawn, so its rows decide its cluster."""
        if n_clusters == n_components:
            return components
        return find_majority_labels(components, sample.labels, n_labels)[components]

    def recluster(counts: Floats, rng: np.random.Generator) -> Integers | None:
        components = stability.refit_mixture(refitter, sample.values, starts, counts, rng)
        return None if components is None else merge_components(components)

    jaccard = stability.compute_mean_jaccard(sample.labels, len(sizes), recluster, rng)
    draws = replace(draws, partitions=np.array(list(map(merge_components, starts))))
    overlap = model.overlap()
    draws = rejoin_splits(draws, sample.labels, overlap, len(sizes))
    result = summarize_draws(sample, sizes, draws, jaccard[:n_clusters], overlap, groups)
    result = replace(result, has_distinct_modes=bool(has_modes), is_one_trait=is_trait)
    if gibbs and (result.misassigned > MAX_MISASSIGNED).any():
        result = replace(result, misfit=describe_misfit(view, refitter))
    return result, refitter, sample


def _compute_component_labels(model: FittedMixture, sample: Subsample) -> Integers:
    """The most probable component of each row's cluster."""
    if not model.has_composite_clusters:
        return sample.labels
    block = Block.from_values(sample.values)
    probabilities = model.get_evaluator(block).compute_probabilities(block)
    return np.where(model.membership.T[sample.labels], probabilities, -1).argmax(1)


def assess_kmeans(
    model: KMeansModel,
    labels: Integers,
    X: Any,
    *,
    weighting: Weighting | None = None,
    random_state: Seed = None,
) -> Assessment:
    """`assess` for the `labels` that `model` gives to `X`."""
    rng = make_rng(random_state)
    n_clusters = len(model.centers)
    with progress.stage(_STAGE):
        sample, sizes = _take_rows(as_rows(X), labels, n_clusters, rng)
        recluster = partial(stability.refit_kmeans, model, sample.values)
        jaccard = stability.compute_mean_jaccard(sample.labels, n_clusters, recluster, rng)
        return _assess_partition(sample, sizes, jaccard, rng).with_weighting(weighting)


def assess_tree(
    labels: Labels,
    X: Any,
    *,
    method: str = "ward",
    metric: Any = "euclidean",
    p: float | None = None,
    random_state: Seed = None,
) -> Assessment:
    """`assess` for the `labels` cut from `linkage(X, method, metric, p=p)`."""
    rng = make_rng(random_state)
    names, codes = encode(labels)
    n_clusters = len(names)
    table = X if nw.dependencies.is_pandas_dataframe(X) else np.asarray(X)

    def take_objects(indices: Integers) -> Any:
        rows = table.take(indices, axis=0)
        return rows.take(indices, axis=1) if metric == "precomputed" else rows

    def build_tree(indices: Integers) -> Floats:
        return linkage(take_objects(sample.indices[indices]), method, metric, p=p)

    with progress.stage(_STAGE):
        row_indices = ArrayRows(np.arange(len(table))[:, None])
        sample, sizes = _take_rows(row_indices, codes, n_clusters, rng, stability.MAX_TREE_ROWS)
        recluster = partial(stability.rebuild_tree, build_tree, n_clusters)
        jaccard = stability.compute_mean_jaccard(sample.labels, n_clusters, recluster, rng)
        if metric in _NORMS:
            return _assess_partition(draw_subsample(as_rows(X), codes, rng), sizes, jaccard, rng)
        n_axes = max(1, min(n_clusters + 1, _MAX_SCALING_AXES, len(sample.labels) // 5))
        scaled = replace(sample, values=mds(take_objects(sample.indices), n_axes, metric=metric, p=p))
        result = _assess_partition(scaled, sizes, jaccard, rng)
    note = f"Groups and misassigned rows were judged on a {n_axes}-dimensional map of the distances."
    return replace(result, notes=(*result.notes, note))


def _assess_partition(
    sample: Subsample, sizes: Floats, jaccard: Floats, rng: np.random.Generator
) -> Assessment:
    """Compare labels that have no model with the posterior of a mixture that starts from them."""
    view = GaussianView.from_sample(sample, np.arange(sample.values.shape[1]))
    mixture = view.fit_clusters(len(sizes))
    draws = draw_partitions(view.make_reference_chains(mixture), view.sample.labels, len(sizes), rng)
    groups = view.find_groups(mixture, sizes, rng)
    overlap = mixture.overlap()
    result = summarize_draws(view.sample, sizes, draws, jaccard, overlap, groups)
    # No likelihood has chosen these labels, so a cluster that the chains split counts as an error. The rows of both
    # parts are still in the right group.
    rejoined = rejoin_splits(draws, view.sample.labels, overlap, len(sizes))
    by_group = summarize_draws(view.sample, sizes, rejoined, jaccard, overlap, groups)
    return replace(
        result,
        group_misclassification=by_group.group_misclassification,
        group_interval=by_group.group_interval,
        has_distinct_modes=result.n_groups == 1 and has_distinct_modes(mixture, np.arange(len(sizes))),
    )


def _take_rows(
    rows: Rows, labels: Integers, n_clusters: int, rng: np.random.Generator, max_rows: int = MAX_ROWS
) -> tuple[Subsample, Floats]:
    """The rows to assess, and the size of each cluster."""
    sizes = _count_rows(rows, labels, n_clusters)
    return draw_subsample(rows, labels, rng, max_rows), sizes


def _count_rows(rows: Rows, labels: Integers, n_clusters: int) -> Floats:
    """The size of each cluster, if `labels` can be assessed on these `rows`."""
    if len(labels) != rows.n_rows:
        raise InputError(f"X has {rows.n_rows:,} rows, but {len(labels):,} were clustered. Give those rows.")
    if n_clusters > MAX_COMPONENTS:
        raise InputError(f"assess takes at most {MAX_COMPONENTS} clusters, not {n_clusters:,}.")
    sizes = np.bincount(labels, rows.weights, n_clusters).astype(float)
    if rows.weights is not None and sizes.sum() < min(2 * n_clusters, np.count_nonzero(rows.weights)):
        raise InputError(
            f"The weights add up to {sizes.sum():.3g}, too few observations to assess {n_clusters} clusters. "
            "If they are relative shares, give weight_type='sampling'."
        )
    return sizes
