"""Candidate partitions of the rows, from several algorithms in several views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh

from mixtura.assessment.refits import Refitter
from mixtura.classical.kmeans import fit_kmeans
from mixtura.classical.linkage import linkage
from mixtura.classical.trees import cut
from mixtura.consensus.views import find_neighbours
from mixtura.distributions.base import ColumnData
from mixtura.distributions.gaussian import Gaussian
from mixtura.errors import InputError
from mixtura.mixture.fitting import MixtureFit, fit_gaussian, prepare_models
from mixtura.mixture.models import MixtureModels
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Block
from mixtura.schema.schema import Schema
from mixtura.search.samples import take_subsample

# Labels settle long before the likelihood does.
EARLY_STOPPING: dict[str, Any] = {"tol": 1e-5, "max_iter": 100}

_SEARCHED_MODELS = ("EEI", "VVI", "EEE", "VEE", "VVV", "shrunken-EEI", "shrunken-EEE")
_N_KMEANS_STARTS = 10
_BACKGROUND_DEGREE = 0.1  # spread over all pairs, so that the graph is connected


class Source(StrEnum):
    """The algorithm that found a partition."""

    KMEANS = "k-means"
    WARD = "Ward"
    SPECTRAL = "spectral"
    KMEANS_EM = "EM from k-means"
    SPECTRAL_EM = "EM from spectral"
    MIXTURE = "mixture search"


@dataclass(frozen=True, eq=False)
class Partition:
    """`labels` from 0, of which each occurs."""

    source: Source
    view: str
    labels: Integers

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    def format_source(self) -> str:
        return f"{self.source}, {self.view}"


class ViewPartitioner:
    """Partitions the rows of one `view`, whose coordinates are `points`, and caches the results."""

    def __init__(self, points: Floats, view: str, seed: int) -> None:
        self.points = points
        self.view = view
        self.seed = seed
        self.partitions: dict[int, list[Partition]] = {}

    @cached_property
    def tree(self) -> Floats:
        return linkage(self.points, "ward")

    @cached_property
    def tied_models(self) -> list[MixtureModels]:
        """Gaussians with one covariance: plain, and shrunken."""
        rows, schema = ArrayRows(self.points), Schema.from_categories([None] * self.points.shape[1])
        names = ("EEE", "shrunken-EEE") if rows.n_columns > 1 else ("E", "shrunken-E")
        data = ColumnData(rows, take_subsample(rows), schema.columns)
        return [prepare_models(data, schema, [Gaussian(model=name)]) for name in names]

    def list_partitions(self, counts: Sequence[int]) -> list[Partition]:
        """For each of `counts`: k-means, Ward, spectral clustering, and EM with one covariance from two of those."""
        if missing := [count for count in counts if count not in self.partitions]:
            embedding = _embed_graph(find_neighbours(self.points), max(missing), self.seed)
            self.partitions |= {
                count: list(self._generate_partitions(embedding[:, :count])) for count in missing
            }
        return [partition for count in counts for partition in self.partitions[count]]

    def _generate_partitions(self, embedding: Floats) -> Iterator[Partition]:
        count = embedding.shape[1]
        kmeans, spectral = (
            fit_kmeans(values, count, n_init=_N_KMEANS_STARTS, random_state=self.seed).labels
            for values in (self.points, embedding / np.linalg.norm(embedding, axis=1, keepdims=True))
        )
        yield Partition(Source.KMEANS, self.view, kmeans)
        yield Partition(Source.WARD, self.view, cut(self.tree, count))
        yield Partition(Source.SPECTRAL, self.view, spectral)
        plain, shrunken = (Refitter(models, count) for models in self.tied_models)
        tiles = plain.make_tiles(self.points)
        for source, start, refitter in (
            (Source.KMEANS_EM, kmeans, plain),
            (Source.KMEANS_EM, kmeans, shrunken),
            (Source.SPECTRAL_EM, spectral, shrunken),
        ):
            if run := refitter.fit_labels(tiles, start, EARLY_STOPPING["max_iter"]):
                labels = refitter.compute_labels(tiles, run)
                if len(np.unique(labels)) == count:
                    yield Partition(source, self.view, labels)


def get_searched_models(points: Floats) -> Sequence[str]:
    return _SEARCHED_MODELS if points.shape[1] > 1 else ("E", "V")


def search_mixtures(points: Floats, seed: int, counts: Sequence[int] | None = None) -> MixtureFit | None:
    """A brief search by BIC among Gaussian mixtures with `counts` components, or any number. None if all collapse."""
    model = get_searched_models(points)
    try:
        return fit_gaussian(
            points,
            model=model,
            n_components=counts or "auto",
            brief=True,
            random_state=seed,
            **EARLY_STOPPING,
        )
    except InputError:
        return None


def iter_mixture_partitions(fit: MixtureFit, values: Floats, view: str) -> Iterator[Partition]:
    """The labels of `values` under the best mixture of each size that a search tried."""
    block = Block.from_values(values)
    for count, evaluator in sorted(fit.evaluators.items()):
        labels = evaluator.compute_labels(block).astype(np.int64)
        if len(np.unique(labels)) == count > 1:
            yield Partition(Source.MIXTURE, view, labels)


def _embed_graph(neighbours: Integers, dimension: int, seed: int) -> Floats:
    """The leading eigenvectors of the normalised neighbour graph (Ng, Jordan and Weiss 2001)."""
    n_rows, degree = neighbours.shape
    directed = csr_array(
        (np.ones(neighbours.size), neighbours.ravel(), np.arange(n_rows + 1) * degree), (n_rows,) * 2
    )
    graph = directed + directed.T
    scales = (graph.sum(1) + _BACKGROUND_DEGREE) ** -0.5

    def multiply(vector: Floats) -> Floats:
        scaled = scales * vector.ravel()
        return scales * (graph @ scaled + _BACKGROUND_DEGREE * scaled.mean())

    operator = LinearOperator(graph.shape, multiply, dtype=float)
    return eigsh(operator, dimension, which="LA", tol=1e-8, rng=seed)[1][:, ::-1]
