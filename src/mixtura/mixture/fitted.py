"""`FittedMixture`: a fitted mixture of any family, as it is described, compared and saved."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy import pandas as pd

import mixtura.distributions
from mixtura.difficulty.bayes_error import DRAWS, BayesError, estimate_bayes_error
from mixtura.difficulty.overlap import Overlap
from mixtura.difficulty.pairs import Pairs
from mixtura.difficulty.parameters import GaussianParameters
from mixtura.distributions.base import ColumnData
from mixtura.distributions.details import Details, ReportContext
from mixtura.errors import InputError
from mixtura.mixture import overlap
from mixtura.mixture.covariates import MembershipLogit
from mixtura.mixture.density import MixtureDensity
from mixtura.mixture.models import MixtureModels, format_options
from mixtura.mixture.noise import NOISE_LABEL, UniformNoise
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Block, Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.schema.schema import Schema
from mixtura.tables.table import ResultTable


@dataclass(frozen=True, eq=False, repr=False)
class FittedMixture(MixtureDensity):
    """A `MixtureDensity` with its name, its overlap, its tables and its entry in a model file.

    logit: the membership model, if it was fitted with covariates. `weights` are then its average, and the methods
        of the density describe a row whose covariates are unknown.
    """

    logit: MembershipLogit | None = field(default=None, kw_only=True)

    def compute_posteriors(self, X: Any, covariates: Floats | None) -> Floats:
        """`predict_proba`, given also the encoded `covariates` of `logit`."""
        posteriors = self.predict_proba(X)
        if self.logit is None or covariates is None:
            return posteriors
        return self.logit.update_posteriors(posteriors, self.weights, covariates)[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, n_components={self.n_components}, n_columns={self.n_columns})"

    @property
    def name(self) -> str:
        """The model's name in a selection table."""
        return format_options([distribution.option for distribution in self.distributions])

    @property
    def description(self) -> str:
        """The meaning of `name` in words, if it needs any."""
        return "; ".join(filter(None, (distribution.description for distribution in self.distributions)))

    @property
    def title(self) -> str:
        """Such as "Gaussian mixture"."""
        if len({distribution.title for distribution in self.distributions}) == 1:
            return self.distributions[0].title
        has_both = self.measurement_columns.size and self.category_probabilities
        return "mixture of measurements and items" if has_both else "finite mixture"

    @property
    def references(self) -> list[str]:
        """The keys of the works that define the model."""
        keys = [key for distribution in self.distributions for key in distribution.references]
        return list(dict.fromkeys(["mixed", *keys] if len(self.distributions) > 1 else keys))

    def format_title(self) -> str:
        """`title`, with the model's name and its meaning where the distributions have a choice of models."""
        title = f"{self.title} with uniform noise" if self.noise else self.title
        if self.is_conditional:
            return f"{title} ({self.description})"
        return f"{title}, model {self.name} ({self.description})" if self.description else title

    # Overlap

    def to_gaussian(self) -> tuple[GaussianParameters, Integers] | None:
        """The same density as a Gaussian mixture, and the columns that it covers. None for any other density."""
        if (
            self.noise
            or len(self.distributions) > 1
            or not (gaussian := self.distributions[0].to_gaussian(self.weights))
        ):
            return None
        return gaussian[0], self.columns[0][gaussian[1]]

    def overlap(self, random_state: Seed = 0) -> Overlap:
        """The overlap of the clusters: exact for Gaussians and for few discrete patterns, else by Monte Carlo."""
        return self._default_overlap if random_state == 0 else self._compute_overlap(random_state)

    @cached_property
    def _default_overlap(self) -> Overlap:
        return self._compute_overlap(0)

    def _compute_overlap(self, random_state: Seed) -> Overlap:
        if self.noise:  # it changes no comparison of two clusters
            return self.without_noise.overlap(random_state)
        if self.has_composite_clusters:
            return overlap.estimate_cluster_overlap(
                self._draw_cluster_probabilities(random_state), self.n_clusters
            )
        if gaussian := self.to_gaussian():
            return Overlap(Pairs.from_mixture(gaussian[0]).compute_misassignment())
        if (sizes := self._get_support_sizes()) and math.prod(sizes) <= overlap.MAX_ENUMERATED_ROWS:
            return overlap.enumerate_overlap(self.evaluator, self.weights, sizes)
        return overlap.estimate_overlap(
            self.evaluator, self.weights, self.draw, self.n_columns, make_rng(random_state)
        )

    def estimate_gaussian_error(self, random_state: Seed = 0) -> BayesError | None:
        """The Bayes error with its standard error, if each cluster is one Gaussian."""
        if self.has_composite_clusters or not (gaussian := self.to_gaussian()):
            return None
        misassignment = Pairs.from_mixture(gaussian[0]).compute_misassignment()
        return estimate_bayes_error(gaussian[0], misassignment, DRAWS, make_rng(random_state))

    def estimate_error(self, random_state: Seed = 0) -> float:
        """The share of rows that would be misassigned if the model were true: its Bayes error."""
        if error := self.estimate_gaussian_error(random_state):
            return error.estimate
        weights, draws = self.cluster_weights, self._draw_cluster_probabilities(random_state)
        return float(
            sum(weights[k] * share * (1 - probabilities.max(1)).sum() for k, share, probabilities in draws)
        )

    def _draw_cluster_probabilities(self, random_state: Seed) -> Iterator[tuple[int, float, Floats]]:
        rng = make_rng(random_state)
        return overlap.draw_cluster_probabilities(
            self.evaluator, self.shares_with_noise, self.membership, self.draw, rng
        )

    def _get_support_sizes(self) -> list[int] | None:
        sizes = np.ones(self.n_columns, np.int64)
        for distribution, indices, _ in self.list_distributions():
            if (support_sizes := distribution.get_support_sizes()) is None:
                return None
            sizes[indices] = support_sizes
        return sizes.tolist()

    # Reports

    def _list_parameters(self) -> Iterator[tuple[Any, str, Floats]]:
        yield None, "weight", self.component_shares
        for distribution, indices, columns in self.list_distributions():
            for j, name, estimates in distribution.list_parameters(columns):
                yield columns[j].name or int(indices[j]), name, estimates

    def flatten_parameters(self) -> Floats:
        """The estimates of `make_parameter_table`."""
        estimates = np.transpose([estimates for _, _, estimates in self._list_parameters()]).ravel()
        return np.append(estimates, self.noise_weight) if self.noise else estimates

    def make_parameter_table(self) -> pd.DataFrame:
        """A row for each parameter of each component: `component`, `column`, `parameter` and `estimate`.

        If a cluster has several components, a first column gives the `cluster` of each.
        """
        columns, names, estimates = zip(*self._list_parameters(), strict=True)
        table = pd.DataFrame(
            {
                "component": np.arange(self.n_components).repeat(len(names)),
                "column": pd.Series(columns * self.n_components, dtype=object),
                "parameter": names * self.n_components,
                "estimate": np.transpose(estimates).ravel(),
            }
        )
        if self.noise:
            table.loc[len(table)] = [NOISE_LABEL, None, "weight", self.noise_weight]
        if self.has_composite_clusters:
            table.insert(0, "cluster", self._cluster_labels[table["component"]])
        return table

    def describe_fit(self, names: Sequence[str], rows: Rows) -> Details:
        """What the distributions add to a report on `rows`, in which the clusters have these `names`."""
        exclusive_rows = rows if len(self.distributions) == 1 and not self.has_composite_clusters else None
        component_names = [names[cluster] for cluster in self.component_to_cluster.tolist()]
        parts = [
            distribution.describe_fit(
                ReportContext(columns, component_names, self.weights, exclusive_rows, self.score_samples)
            )
            for distribution, _, columns in self.list_distributions()
        ]
        sentences = list(dict.fromkeys(sentence for part in parts for sentence in part.sentences))
        if self.has_composite_clusters:
            return self._describe_composition(names, sentences)
        return Details(
            [table for part in parts for table in part.tables],
            {key: value for part in parts for key, value in part.json_fields.items()},
            sentences,
        )

    def _describe_composition(self, names: Sequence[str], sentences: Sequence[str]) -> Details:
        """In place of the components' parameters, which describe arbitrary pieces of the clusters."""
        counts = np.bincount(self.component_to_cluster)
        table = ResultTable.from_matrix(
            "components",
            "Components in each cluster",
            counts[None],
            ["Components"],
            names,
            spec=".0f",
            caption="Several components together follow the shape of one cluster. They are not subgroups.",
        )
        sentence = (
            f"The {self.n_clusters} clusters consist of {self.n_components} components, and a cluster's "
            "probability is the sum of those of its components."
        )
        json_fields = {"components_per_cluster": counts}
        return Details([table], json_fields, [*sentences, sentence])

    def make_refit_models(self, values: Floats) -> MixtureModels:
        """The model of this fit, ready to be fitted again to the encoded rows `values`."""
        data = ColumnData(ArrayRows(values), Block.from_values(values), self.schema.columns)
        models = [
            d.make_refit_models(self.weights, data.select(indices))
            for d, indices, _ in self.list_distributions()
        ]
        return MixtureModels(models, self.columns, [[d.option] for d in self.distributions], noise=self.noise)

    # Model files

    def to_dict(self) -> dict[str, Any]:
        names = {
            getattr(mixtura.distributions, name).fitted_class: name for name in mixtura.distributions.__all__
        }
        return {
            "weights": self.weights,
            "component_to_cluster": self.component_to_cluster,
            "distributions": [
                {"distribution": names[type(distribution)], "columns": indices, **distribution.to_dict()}
                for distribution, indices, _ in self.list_distributions()
            ],
            "schema": self.schema.to_dict(),
            **({"noise": self.noise.to_dict()} if self.noise else {}),
            **({"logit": self.logit.to_dict()} if self.logit else {}),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], **fields: Any) -> Self:
        """The inverse of `to_dict`. The kernels do not check bounds, so every shape is checked here."""
        distributions = []
        for item in entry["distributions"]:
            if (name := item["distribution"]) not in mixtura.distributions.__all__:
                raise InputError(f"There is no distribution {name!r}; a newer mixtura may have it.")
            distributions.append(getattr(mixtura.distributions, name).fitted_class.from_dict(item))
        weights, clusters = entry["weights"], entry["component_to_cluster"]
        columns = tuple(item["columns"] for item in entry["distributions"])
        schema = Schema.from_dict(entry["schema"])
        indices = np.concatenate(columns)
        if not (
            [d.shape for d in distributions] == [(len(weights), len(indices)) for indices in columns]
            and weights.shape == clusters.shape
            and np.array_equal(np.unique(clusters), np.arange(clusters.max() + 1))
            and np.isin(indices, np.arange(len(schema.columns))).all()
        ):
            raise InputError("The weights, distributions and columns of the mixture do not match.")
        noise = UniformNoise.from_dict(entry["noise"], len(schema.columns)) if "noise" in entry else None
        if "logit" in entry:
            fields["logit"] = MembershipLogit.from_dict(entry["logit"], len(weights))
        return cls(weights, tuple(distributions), columns, schema, clusters, noise=noise, **fields)
