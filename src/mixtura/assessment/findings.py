"""The figures of an assessment."""

from dataclasses import dataclass

import numpy as np

from mixtura.assessment.bootstrap import Intervals, LikelihoodRatioTest
from mixtura.difficulty.overlap import Overlap
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.weighting import Weighting


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """What `assess` finds about K clusters.

    misclassification, interval: the expected share of rows in the wrong cluster, and its 90% interval.
    confusion: K×K, the expected share of all rows that are given to cluster i and belong to cluster j.
        Noise adds a last row and column, and confusing it with a cluster counts as misclassification.
    sizes: the observations in each cluster; under sampling weights they add up to the effective sample size.
    stability: each cluster's mean Jaccard index under resampling; NaN if it could not be refitted.
    overlap: of the fitted mixture, or of a Gaussian for each cluster.
    groups: the group of each cluster, so that `groups[labels]` is the group of each row.
    group_misclassification, group_interval: as above, for rows in the wrong group.
    noise_size: as `sizes`, for the rows labelled as noise. None for a model without noise.
    assessed_rows: the size of the subsample, or None if all rows were used.
    weighting: how the rows were counted.
    n_alternatives: how many distinct partitions gave the errors, the stability and the overlap. None if those
        come from the posterior, resampling and the model.
    compared_rows, disagreement: with alternatives, the ascending indices of the rows that they cover, and the share
        of them that assign each of those rows to another cluster.
    model_misclassification: with alternatives, the part of `misclassification` that the model's probabilities give.
    has_distinct_modes: whether the fitted density has a valley between every two clusters, confirmed or not.
    is_clustered: whether a test has rejected one population, whatever the gaps.
    is_one_trait: whether the clusters are latent classes that slice one continuous trait.
    misfit: a sentence on the model, if a less constrained one fits the rows far better.
    """

    misclassification: float
    interval: tuple[float, float]
    confusion: Floats
    sizes: Floats
    stability: Floats
    overlap: Overlap
    groups: Integers
    group_misclassification: float
    group_interval: tuple[float, float]
    assessed_rows: int | None
    notes: tuple[str, ...] = ()
    noise_size: float | None = None
    test: LikelihoodRatioTest | None = None
    intervals: Intervals | None = None
    weighting: Weighting | None = None
    n_alternatives: int | None = None
    compared_rows: Integers | None = None
    disagreement: Floats | None = None
    model_misclassification: float | None = None
    has_distinct_modes: bool = False
    is_clustered: bool = False
    is_one_trait: bool = False
    misfit: str | None = None

    @property
    def n_rows(self) -> int:
        if self.weighting and self.weighting.is_sampling:
            return self.weighting.n_rows
        return round(self.sizes.sum() + (self.noise_size or 0))

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def neighbours(self) -> Integers:
        """The cluster that each overlaps most, or -1 if it overlaps none."""
        pairwise = self.overlap.pairwise
        return np.where(pairwise.any(1), pairwise.argmax(1), -1)

    @property
    def misassigned(self) -> Floats:
        """The expected share of each cluster's rows that belong to another."""
        given = self.confusion.sum(1)
        shares = (given - self.confusion.diagonal()) / np.where(given > 0, given, np.nan)
        return shares[: len(self.sizes)]
