"""Monte Carlo power: how often samples from a mixture give back its number of components and its labels."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from mixtura.assessment.refits import Refitter
from mixtura.difficulty.sampling import check_sample_size
from mixtura.distributions.base import Option
from mixtura.distributions.covariance_models import COVARIANCE_MODELS, CovarianceModel
from mixtura.engine.evaluator import Evaluator
from mixtura.errors import InputError
from mixtura.metrics.indices import agreement
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows
from mixtura.runtime.threads import parallel_map
from mixtura.search.grid import Status
from mixtura.search.samples import take_subsample
from mixtura.search.selection import select_model
from mixtura.search.settings import SearchSettings
from mixtura.search.starts import ROUGH
from mixtura.tables.formats import format_quantity
from mixtura.tables.table import DisplayColumn, ResultTable

TARGET_RECOVERY_RATE = 0.8

# From encoded rows and a generator to the number of clusters and the labels.
type Clusterer = Callable[[Floats, np.random.Generator], tuple[int, Integers]]

_SCORE_COLUMNS = {
    "k_recovery_rate": DisplayColumn("K recovered", ".1%"),
    "k_too_small_rate": DisplayColumn("Too few", ".1%"),
    "ari": DisplayColumn("Adjusted Rand", ".3f"),
    "misclassification": DisplayColumn("Misclassified", ".1%"),
}


def simulate_power(
    model: FittedMixture,
    sample_sizes: Sequence[int],
    n_replicates: int,
    cluster_sample: Clusterer,
    rule: str,
    rng: np.random.Generator,
) -> ResultTable:
    """For each sample size, the mean of each score over `n_replicates` samples, and its standard error.

    `rule` describes `cluster_sample`. A sample's seed depends on its size and its index, so a row does not depend
    on the other sizes.
    """
    check_sample_size(max(sample_sizes), model.n_columns)
    seed = int(rng.integers(2**63))
    records = []
    # The replicates use every core, so BLAS threads would only compete with them.
    with progress.stage("Simulating", sum(sample_sizes) * n_replicates) as advance, threadpool_limits(1):

        def run_replicate(n_rows: int, index: int) -> Floats:
            with progress.listening(None):
                scores = _score_sample(
                    model, n_rows, cluster_sample, np.random.default_rng([seed, n_rows, index])
                )
            advance(n_rows)
            return scores

        for n_rows in sample_sizes:
            scores = np.array(parallel_map(partial(run_replicate, n_rows), range(n_replicates)))
            errors = scores.std(0, ddof=1) / math.sqrt(n_replicates)
            records.append([n_rows, *scores.mean(0), *errors])
    columns = {key: column._replace(paired_with=f"{key}_error") for key, column in _SCORE_COLUMNS.items()}
    return ResultTable(
        "power",
        "Power",
        pd.DataFrame(records, columns=["n_samples", *columns, *(f"{key}_error" for key in columns)]),
        {"n_samples": DisplayColumn("Rows"), **columns},
        f"Means (and Monte Carlo errors) over {n_replicates:,} complete samples from a {model.format_title()}. "
        f"In each, {rule}.",
    )


def _score_sample(
    model: FittedMixture, n_rows: int, cluster_sample: Clusterer, rng: np.random.Generator
) -> Floats:
    """The scores in `_SCORE_COLUMNS` for a new sample."""
    values, components = model.sample_encoded(n_rows, rng)
    n_selected, labels = cluster_sample(values, rng)
    true_labels = np.append(model.component_to_cluster, model.n_clusters)[components]  # the last is the noise
    scores = agreement(true_labels, labels)
    is_recovered = n_selected == model.n_clusters
    return np.array(
        [is_recovered, n_selected < model.n_clusters, scores.adjusted_rand, scores.misclassification]
    )


def refit_sample(
    model: FittedMixture, criterion: str, values: Floats, rng: np.random.Generator
) -> tuple[int, Integers]:
    """The `Clusterer` in which `criterion` selects among 1 to K + 1 components of `model`."""
    n_rows = len(values)
    rows = ArrayRows(np.ascontiguousarray(values))
    refitter = Refitter(model.make_refit_models(values), model.n_components)
    searches = [(refitter.models, range(1, model.n_components + 2))]
    if refitter.models.get_skip_reason(refitter.name, 1, n_rows) == Status.NOTHING_TO_SHRINK:
        options = [_list_plain_options(distribution.option) for distribution in model.distributions]
        searches.append((replace(refitter.models, options=options), range(1, 2)))
    selections = []
    for models, counts in searches:
        settings = SearchSettings.checked(
            n_rows, counts, criterion=criterion, tol=ROUGH, random_state=rng, brief=True
        )
        try:
            selections.append(
                select_model(rows, take_subsample(rows), refitter.column_selection, n_rows, models, settings)
            )
        except InputError:  # every candidate has collapsed or has too few rows
            continue
    n_selected = 1
    labels = np.zeros(n_rows, np.int64)
    if selections:
        selection = min(selections, key=lambda selection: getattr(selection.best, settings.criterion))
        n_selected = selection.best.n_components
        evaluator = Evaluator(selection.layout, selection.theta, refitter.column_selection)
        labels = rows.gather(evaluator.compute_labels, np.int64)
    return n_selected, labels


def _list_plain_options(option: Option) -> list[Option]:
    """What stands for `option` with one component. A shrunken covariance lies between its target and a full one."""
    if isinstance(option, CovarianceModel) and option.is_shrunken:
        return [COVARIANCE_MODELS[option.letters], COVARIANCE_MODELS["EEE"]]
    return [option]


def describe_power(model: FittedMixture, table: pd.DataFrame) -> Iterator[str]:
    """Sentences on the smallest size from which on `table` has `TARGET_RECOVERY_RATE`. Its sizes ascend."""
    target = f"{format_quantity(model.n_clusters, 'cluster')} in {TARGET_RECOVERY_RATE:.0%} of samples"
    is_sufficient = (table["k_recovery_rate"] >= TARGET_RECOVERY_RATE)[::-1].cummin()[::-1]
    row = table[is_sufficient].iloc[0] if is_sufficient.any() else table.iloc[-1]
    size = format_quantity(row["n_samples"], "row")
    if is_sufficient.any():
        yield f"Of the sizes tried, {size} is the smallest that recovers {target}."
    else:
        yield f"Even {size}, the largest size tried, does not recover {target}."
    yield (
        f"At that size the rate is {row['k_recovery_rate']:.0%} (Monte Carlo error "
        f"{row['k_recovery_rate_error']:.0%}), and {row['misclassification']:.1%} of the rows are misclassified."
    )
    if model.n_clusters > 1:
        yield f"The true parameters misclassify {model.estimate_error():.1%}, which is the limit for large samples."
