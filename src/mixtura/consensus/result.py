"""`Consensus`: the model of the selected partition, and how it was selected."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np

from mixtura.consensus.scores import Scores
from mixtura.distributions.base import Distribution
from mixtura.mixture.fitting import MixtureFit
from mixtura.mixture.summary import Alternatives
from mixtura.runtime.arrays import Integers


class Basis(StrEnum):
    """What decided the result."""

    LIKELIHOOD = (
        auto()
    )  # the search by BIC alone: its clusters are far apart, or the rows allow no comparison
    CONFIRMED = auto()  # the search by BIC, whose partition the score selects too
    SCORE = auto()
    ROBUST = (
        auto()
    )  # EM for t clusters or with noise from a good candidate, with a lower BIC than the search's
    DENSITY = auto()
    ONE_POPULATION = auto()


@dataclass(frozen=True, eq=False)
class Consensus:
    """`fit`, with these `distributions`.

    scores, selected: the candidates, where they were compared, and the index of the best.
    alternatives: the plausible partitions, unless `fit` is adequate and so has a posterior to trust.
    outliers: the indices of the sampled rows that lie far from all others. They are labelled all the same.
    sample_labels: the model's labels of the rows that `scores` partition.
    compared_columns: the indices of the measurements in which they were compared, if not all.
    """

    fit: MixtureFit
    distributions: Sequence[Distribution]
    basis: Basis
    scores: Scores | None = None
    selected: int = 0
    alternatives: Alternatives | None = None
    outliers: tuple[int, ...] = ()
    sample_labels: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    compared_columns: Sequence[int] | None = None
