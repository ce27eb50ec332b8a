"""`ConsensusProblem`: a table to cluster, the sample on which partitions are compared, and fits to all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixtura.consensus.candidates import EARLY_STOPPING
from mixtura.consensus.pool import CandidatePool
from mixtura.consensus.scores import Scores
from mixtura.consensus.structure import Evidence, weigh_evidence
from mixtura.consensus.views import MAX_DIMENSION, find_detached_rows, find_gross_outliers
from mixtura.distributions.base import Distribution
from mixtura.distributions.covariance_models import UNIT_FREE_MODELS
from mixtura.distributions.gaussian import Gaussian
from mixtura.distributions.skewed import Skewed
from mixtura.mixture.fitting import MixtureFit, fit_mixture
from mixtura.mixture.partition import fit_partition
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Rows
from mixtura.runtime.seeds import make_rng
from mixtura.schema.design import find_complete_rows
from mixtura.schema.schema import Kind, Schema
from mixtura.schema.weighting import Weighting

MAX_SAMPLE_ROWS = 1500  # on which partitions are compared
MAX_SELECTION_ROWS = 10_000  # for the search by BIC and the density tests
MIN_COMPLETE_SHARE = 0.5  # of the rows, for the complete ones to stand for all
MAX_RARE_CLUSTERS = 2  # that a search allows for beyond those of a sample


class ComparedRows(NamedTuple):
    """The rows on which partitions are compared, and the indices of the detached `outliers` that are not among them."""

    indices: Integers
    values: Floats
    has_missing_values: bool
    outliers: Integers


@dataclass(frozen=True, eq=False)
class ConsensusProblem:
    """Encoded `rows`, which `distributions` model, and the permitted numbers of clusters (`counts`), if not all.

    With `is_preliminary`, the search by BIC is brief, since it is repeated if its result is selected.
    `compared_columns` are the indices of the measurements that the candidates see, if not all.
    """

    rows: Rows
    schema: Schema
    distributions: Sequence[Distribution]
    weighting: Weighting | None
    counts: Sequence[int] | None = None
    seed: int = 0
    is_preliminary: bool = False
    compared_columns: Sequence[int] | None = None

    @cached_property
    def rng(self) -> np.random.Generator:
        return make_rng(self.seed)

    @cached_property
    def columns(self) -> list[int]:
        """The indices of the measurements."""
        return self.schema.get_indices(Kind.MEASUREMENT)

    @property
    def row_weight(self) -> float:
        return self.weighting.row_weight if self.weighting else 1.0

    @property
    def is_wide(self) -> bool:
        return len(self.columns) > MAX_DIMENSION

    @property
    def is_gaussian(self) -> bool:
        return all(isinstance(distribution, Gaussian) for distribution in self.distributions)

    @property
    def is_continuous(self) -> bool:
        """False with items, counts or bounds, which the views misrepresent."""
        return all(isinstance(distribution, Gaussian | Skewed) for distribution in self.distributions)

    @cached_property
    def sample(self) -> ComparedRows:
        """A few gross outliers are set aside, since they would set the scale of their columns."""
        indices = self.draw_row_indices(MAX_SAMPLE_ROWS)
        values = self.rows.take(indices).values
        measurements = values[:, self.columns]
        is_kept = ~find_gross_outliers(measurements)
        if self.compared_columns:  # a wide table has no model to impute with, and means would fill the gaps
            is_complete = find_complete_rows(values[:, self.compared_columns])
            is_kept &= is_complete | (is_complete.mean() < MIN_COMPLETE_SHARE)
        has_missing_values = bool(np.isnan(measurements[is_kept]).any())
        outliers = np.unique(indices[~is_kept & find_detached_rows(measurements)])
        return ComparedRows(indices[is_kept], values[is_kept], has_missing_values, outliers)

    @cached_property
    def pool(self) -> CandidatePool:
        values = self.sample.values
        # Column means in place of missing values would form clusters of their own, and fill the gaps between others.
        if self.sample.has_missing_values and self.reference:
            values = ArrayRows(values).gather(self.reference.model.impute_block)
        return CandidatePool(values, self.compared_columns or self.columns, self.counts, self.seed)

    @cached_property
    def reference(self) -> MixtureFit | None:
        """The full search by BIC. On a wide table it is slow, and describes the noise in the many minor axes."""
        if self.is_wide:
            return None
        if not self.is_preliminary:
            return self.search_likelihood(self.counts)
        counts = self.counts
        if (
            not counts
            and self.is_continuous
            and not self.sample.has_missing_values
            and self.pool.linear_search
        ):
            counts = range(1, self.pool.linear_search.model.n_components + MAX_RARE_CLUSTERS + 1)
        return self.search_likelihood(counts, brief=True, **EARLY_STOPPING)

    @cached_property
    def scores(self) -> Scores:
        with progress.stage("Comparing partitions"):
            return self.pool.score_candidates(self.reference, self.is_gaussian)

    @cached_property
    def best_index(self) -> int:
        return self.scores.rank(self.counts)[0]

    @cached_property
    def evidence(self) -> Evidence:
        """For the best candidate."""
        return weigh_evidence(self.pool.measurements, self.scores, self.best_index, self.rng)

    @property
    def item_columns(self) -> list[int]:
        return self.schema.get_indices(Kind.ITEM)

    def draw_row_indices(self, max_rows: int) -> Integers:
        """Ascending indices of at most `max_rows` observations, one from each interval of equal weight.

        A frequency repeats its row. Any other weight only decides whether its row is drawn: a copy is no evidence.
        """
        weights = self.rows.weights
        total = self.rows.n_rows if weights is None else weights.sum()
        count = min(max_rows, round(total))
        offsets = (np.arange(count) + (0.5 if count < max_rows else self.rng.random(count))) * total / count
        if weights is None:
            return offsets.astype(np.int64)
        indices = weights.cumsum().searchsorted(offsets)
        return np.unique(indices) if self.weighting and self.weighting.is_sampling else indices

    def search_likelihood(self, counts: Sequence[int] | None, **options: Any) -> MixtureFit:
        return fit_mixture(
            self.rows,
            self.schema,
            [
                replace(d, model=UNIT_FREE_MODELS) if isinstance(d, Gaussian | Skewed) else d
                for d in self.distributions
            ],
            n_components=counts or "auto",
            row_weight=self.row_weight,
            random_state=self.seed,
            **options,
        )

    def fit_labels(self, indices: Integers, labels: Integers) -> MixtureFit:
        """The model that predicts the `labels` of the rows at `indices`, which may repeat."""
        distinct, positions = np.unique(indices, return_index=True)
        codes = np.unique(labels[positions], return_inverse=True)[1]
        return fit_partition(
            self.rows, self.schema, self.distributions, distinct, codes, row_weight=self.row_weight
        )
