"""`assess` for a model that was estimated given a partition, which the posterior sampler would leave.

A model stores no labels of rows, so its alternatives are recomputed from the rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mixtura.assessment.error_rates import find_majority_labels
from mixtura.assessment.methods import assess_mixture
from mixtura.assessment.result import Assessment
from mixtura.consensus.large_tables import fit_consensus
from mixtura.consensus.problem import ConsensusProblem
from mixtura.consensus.scores import SAME_PARTITION
from mixtura.distributions.base import Distribution
from mixtura.errors import InputError
from mixtura.metrics.indices import adjusted_rand
from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime.blocks import ArrayRows, Rows
from mixtura.schema.weighting import Weighting


def record_options(fit: MixtureFit, problem: ConsensusProblem, rank: int | None) -> MixtureFit:
    """`fit`, with what `assess_consensus` needs besides the rows."""
    options = {
        "distributions": tuple(problem.distributions),
        "counts": problem.counts,
        "seed": problem.seed,
        "rank": rank,
    }
    return replace(fit, summary=replace(fit.summary, consensus_options=options))


def assess_consensus(
    fit: MixtureFit,
    rows: Rows,
    *,
    weighting: Weighting,
    distributions: Sequence[Distribution],
    counts: Sequence[int] | None,
    seed: int,
    rank: int | None,
    **options: Any,
) -> Assessment:
    """Repeat the selection of `fit` from its recorded options. `options` are those of `assess_mixture`."""
    indices = None
    # The fit omitted the rows without a value.
    if isinstance(rows, ArrayRows) and (is_empty := np.isnan(rows.values).all(1)).any():
        indices = np.flatnonzero(~is_empty)
        rows = ArrayRows(rows.values[indices], None if rows.weights is None else rows.weights[indices])
        fit = replace(fit, labels=fit.labels[indices])
    problem = ConsensusProblem(rows, fit.model.schema, distributions, weighting, counts, seed)
    repeated = fit_consensus(problem, rank)
    if (
        repeated.alternatives is None
        or repeated.fit.model.n_clusters != fit.model.n_clusters
        or adjusted_rand(repeated.fit.labels, fit.labels) < SAME_PARTITION
    ):
        raise InputError(
            "The default method selects other clusters in X than those of this model. Give assess the rows and the "
            "sample_weight of the fit, in the same order."
        )
    order = find_majority_labels(fit.labels, repeated.fit.labels, fit.model.n_clusters)
    alternatives = replace(repeated.alternatives, groups=repeated.alternatives.groups[order])
    result = assess_mixture(fit, rows, weighting=weighting, alternatives=alternatives, **options)
    return result if indices is None else replace(result, compared_rows=indices[result.compared_rows])
