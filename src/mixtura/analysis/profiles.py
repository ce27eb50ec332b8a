"""Each cluster's means, standard deviations and item probabilities, in the units of the data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mixtura.distributions.base import Marginal
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.scales import order_answers
from mixtura.tables.formats import (
    BoundedSpec,
    choose_unit_spec,
)
from mixtura.tables.table import ResultTable


@dataclass(frozen=True, eq=False)
class Profiles:
    """The K clusters' `weights`; the `means` and `deviations` (K×p) of the measurements `columns`; and for each
    item the share of each answer (a row) in each cluster (a column). A model gives `covariances` too,
    and in `marginals` each measurement's `FittedDistribution.compute_marginal`, by name; likewise its `bounds`.

    Where a model's clusters consist of several components, `components` has the profiles of those, with the
    `marginals`, and `component_to_cluster` the cluster of each.
    """

    weights: Floats
    columns: tuple[str, ...]
    means: Floats
    deviations: Floats
    answers: dict[str, pd.DataFrame] = field(default_factory=dict)
    covariances: Floats | None = None
    marginals: dict[str, Callable[[Floats], Marginal | None]] = field(default_factory=dict)
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    components: Profiles | None = None
    component_to_cluster: Integers | None = None
    unmasked: Profiles | None = None  # the original of a result of `mask_small_clusters`

    @classmethod
    def from_model(cls, model: FittedMixture, columns: Iterable[str] | None = None) -> Profiles:
        """The profiles that a mixture implies. `columns` overrides the names of its columns."""
        default_names = model.schema.names or [f"column {j}" for j in range(model.n_columns)]
        names = list(default_names if columns is None else columns)
        answers = {
            names[j]: _sort_answers(pd.DataFrame(table.T, list(model.schema.columns[j].categories) or None))
            for j, table in model.category_probabilities.items()
        }
        measurements = tuple(names[j] for j in model.measurement_columns)
        means, covariances = model.moments
        deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
        marginals: dict[str, Callable[[Floats], Marginal | None]] = {}
        bounds = {}
        for distribution, indices, _ in model.list_distributions():
            for j, index in enumerate(indices.tolist()):
                marginals[names[index]] = partial(distribution.compute_marginal, j)
                bounds[names[index]] = distribution.get_bounds(j)
        components = cls(
            model.weights,
            measurements,
            means,
            deviations,
            answers,
            covariances if measurements else None,
            marginals,
            bounds,
        )
        return components._pool_components(model) if model.has_composite_clusters else components

    def _pool_components(self, model: FittedMixture) -> Profiles:
        """The profiles of the clusters of `model`, from these of its components."""
        means, covariances = model.cluster_moments
        answers = {
            item: pd.DataFrame(model.average_by_cluster(table.to_numpy().T).T, table.index)
            for item, table in self.answers.items()
        }
        return Profiles(
            model.without_noise.cluster_weights,
            self.columns,
            means,
            np.sqrt(covariances.diagonal(axis1=1, axis2=2)),
            answers,
            covariances if self.columns else None,
            components=self,
            component_to_cluster=model.component_to_cluster,
        )

    def get_components(self) -> tuple[Profiles, Integers]:
        """The profiles of the components, and the cluster of each. By default each cluster is one."""
        if self.components is None or self.component_to_cluster is None:
            return self, np.arange(len(self.weights))
        return self.components, self.component_to_cluster

    @classmethod
    def from_rows(
        cls, data: pd.DataFrame, labels: Integers, n_clusters: int, weights: Floats | None
    ) -> Profiles:
        """From the observed values of the rows whose label is not -1. Variances have the divisor n."""
        weights = np.where(labels >= 0, 1.0 if weights is None else weights, 0)
        labels = labels.clip(0)
        moments, answers = {}, {}
        with np.errstate(invalid="ignore"):  # a cluster may lack every value of a column
            for name, column in data.items():
                observed_weights = weights * column.notna().to_numpy()
                totals = np.bincount(labels, observed_weights, n_clusters)
                if isinstance(column.dtype, pd.CategoricalDtype):
                    levels, codes = column.cat.categories, column.cat.codes.to_numpy(np.int64).clip(0)
                    counts = np.bincount(
                        codes * n_clusters + labels, observed_weights, len(levels) * n_clusters
                    )
                    answers[name] = _sort_answers(
                        pd.DataFrame(counts.reshape(-1, n_clusters) / totals, levels)
                    )
                else:
                    values = np.nan_to_num(column.to_numpy(dtype=float))
                    means = np.bincount(labels, observed_weights * values, n_clusters) / totals
                    squares = np.bincount(
                        labels, observed_weights * (values - means[labels]) ** 2, n_clusters
                    )
                    moments[name] = means, np.sqrt(squares / totals)
        means, deviations = np.reshape(list(moments.values()), (-1, 2, n_clusters)).transpose(1, 2, 0)
        sizes = np.bincount(labels, weights, n_clusters)
        return cls(sizes / sizes.sum(), tuple(moments), means, deviations, answers)

    def mask_small_clusters(self, member_counts: Floats) -> Profiles:
        """A copy without what would give a row's values: the profile of one row, and the deviations of two."""
        is_single = member_counts == 1
        if not (is_small := (member_counts == 2) | is_single).any():
            return self
        return replace(
            self,
            means=np.where(is_single[:, None], np.nan, self.means),
            deviations=np.where(is_small[:, None], np.nan, self.deviations),
            answers={item: table * np.where(is_single, np.nan, 1) for item, table in self.answers.items()},
            components=self.components
            and self.components.mask_small_clusters(member_counts[self.component_to_cluster]),
            unmasked=self,
        )

    @property
    def center(self) -> Floats:
        """Each column's mean over all clusters."""
        return self._average(self.means)

    @property
    def spread(self) -> Floats:
        """Each column's standard deviation over all clusters."""
        if self.unmasked:
            return self.unmasked.spread
        return np.sqrt(self._average(self.deviations**2 + (self.means - self.center) ** 2))

    @property
    def scores(self) -> Floats:
        """The means, K×p, in standard deviations from the centre."""
        return (self.means - self.center) / np.where(self.spread > 0, self.spread, 1)

    def get_bounds(self, column: int) -> tuple[float, float]:
        """The lowest and the highest value that the measurement with this index can have."""
        return self.get_components()[0].bounds.get(self.columns[column], (-np.inf, np.inf))

    def select_discriminating_columns(self, n_columns: int) -> Integers:
        """The ascending indices of the `n_columns` columns with the largest between-cluster share of variance."""
        return np.sort(np.argsort(-self._average(self.scores**2).round(9), kind="stable")[:n_columns])

    def _average(self, values: Floats) -> Floats:
        return np.ma.filled(np.ma.average(np.ma.masked_invalid(values), 0, self.weights), np.nan)

    def build_tables(self, cluster_names: Sequence[str]) -> Iterator[ResultTable]:
        captions = [] if self.covariances is None else ["The values are the model's estimates."]
        if self.unmasked:
            captions.append("Figures that would give the values of a single row are withheld.")
        if self.columns:
            yield ResultTable.from_matrix_pair(
                "means",
                "Means (and standard deviations)",
                {"mean": self.means.T, "sd": self.deviations.T},
                self.columns,
                cluster_names,
                row_specs=[choose_unit_spec(spread) for spread in self.spread],
                caption=" ".join(captions),
                index_heading="Measurement",
            )
        if self.answers:
            probabilities = ResultTable.from_matrix(
                "item_probabilities",
                "The probability of each answer",
                np.concatenate(list(self.answers.values())),
                [f"{item}: {answer}" for item, table in self.answers.items() for answer in table.index],
                cluster_names,
                spec=BoundedSpec(".2f"),
                index_heading="Answer",
            )
            yield replace(
                probabilities, row_groups=[item for item, table in self.answers.items() for _ in table.index]
            )

    def to_json(self) -> dict[str, Any]:
        """Means are K×p, over `measurements`. Each answer has a probability in each cluster."""
        answers = {item: table.T.rename(columns=str).to_dict("list") for item, table in self.answers.items()}
        return {
            "weights": self.weights,
            "measurements": self.columns,
            "means": self.means,
            "standard_deviations": self.deviations,
            "item_probabilities": answers,
        }


def _sort_answers(table: pd.DataFrame) -> pd.DataFrame:
    """The answers of a known rating scale from low to high, if they are in alphabetical order."""
    answers = table.index.tolist()
    is_alphabetical = answers in (
        sorted(answers, key=str),
        sorted(answers, key=lambda answer: str(answer).casefold()),
    )
    if is_alphabetical and all(isinstance(answer, str) for answer in answers):
        return table.loc[order_answers(answers) or answers]
    return table
