"""Rows with their clusters, a chunk at a time: what `labels.csv` and `mixtura predict` hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixtura.analysis.auxiliary import read_auxiliary_values
from mixtura.classical.kmeans import KMeansModel
from mixtura.errors import InputError
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.names import deduplicate_names
from mixtura.schema.schema import Schema
from mixtura.schema.table import Table
from mixtura.tables.table import ClusterNumber

UNASSIGNED = -1
NOISE_NAME = "noise"

_CHUNK_ROWS = 2**15
_DIGITS = 6


@dataclass(frozen=True, eq=False)
class Assigner:
    """A fitted `model` (None for a tree), and the `names` of its clusters or classes.

    `groups` gives each cluster's group, if some were merged. If the model has noise, its rows are `UNASSIGNED` like
    those without a value, but they have probabilities, with a last column for the noise.
    """

    model: Any
    names: tuple[str, ...]
    groups: Integers | None = None
    are_classes: bool = False

    @property
    def noun(self) -> str:
        return "class" if self.are_classes else "cluster"

    @property
    def column(self) -> str:
        """The name of the column of labels."""
        return "predicted" if self.are_classes else "cluster"

    @property
    def has_names(self) -> bool:
        """Whether `names` are other than the clusters' numbers."""
        return self.names != make_cluster_names(len(self.names))

    @property
    def has_probabilities(self) -> bool:
        return self.model is not None and not isinstance(self.model, KMeansModel)

    @property
    def has_noise(self) -> bool:
        return isinstance(self.model, FittedMixture) and self.model.noise is not None

    @property
    def names_with_noise(self) -> tuple[str, ...]:
        """The names of the columns of probabilities, which are the categories of the column of labels."""
        return (*self.names, NOISE_NAME) if self.has_noise else self.names

    @property
    def covariate_schema(self) -> Schema | None:
        """Of a one-step fit."""
        logit = self.model.logit if isinstance(self.model, FittedMixture) else None
        return logit.design.schema if logit else None

    def read_covariates(self, table: Table) -> Floats:
        """The encoded covariates that the model needs of the rows of `table`. Most models need no columns."""
        if schema := self.covariate_schema:
            return read_auxiliary_values(table, schema)
        return np.empty((table.n_rows, 0))

    @property
    def subject_model(self) -> Any:
        """Of a growth mixture, whose tables cannot be streamed. Otherwise None."""
        return self.model.subject_model if isinstance(self.model, FittedMixture) else None

    def assign(self, data: pd.DataFrame, covariates: Floats | None = None) -> tuple[Integers, Floats | None]:
        """Each prepared row's label, and its probabilities if the model has any."""
        if self.has_probabilities:
            probabilities = self.model.compute_posteriors(data, covariates)
            # The probabilities of an empty row would be the prior weights.
            is_regression = all(distribution.is_conditional for distribution in self.model.distributions)
            is_empty = (data.isna().any(axis=1) if is_regression else data.isna().all(axis=1)).to_numpy()
            labels = probabilities.argmax(1)
            labels[is_empty | (labels == len(self.names))] = UNASSIGNED
            probabilities[is_empty] = np.nan
            return labels, probabilities
        labels = np.full(len(data), UNASSIGNED)
        complete = data.notna().all(axis=1).to_numpy()
        if complete.any():
            labels[complete] = self.model.predict(data[complete].to_numpy())
        return labels, None

    def iter_label_frames(
        self, keys: pd.DataFrame, data: pd.DataFrame, covariates: Floats, labels: Integers | None = None
    ) -> Iterator[pd.DataFrame]:
        """Chunks of `keys` with the model's labels and probabilities for `data`, or with `labels` if given."""
        for part in iter_row_slices(len(keys)):
            assigned = (
                self.assign(data.iloc[part], covariates[part]) if labels is None else (labels[part], None)
            )
            yield self._build_frame(keys.iloc[part], *assigned)

    def to_json(self, rows: pd.DataFrame) -> dict[str, Any]:
        """The `rows` of `iter_label_frames` as lists: clusters without names count from 1."""
        is_named = self.are_classes or self.has_names
        names: list[Any] = list(self.names if is_named else range(1, len(self.names) + 1))
        if self.has_noise:
            names.append(NOISE_NAME)
        result = {"labels": np.array([*names, None])[rows[self.column].cat.codes]}
        if self.groups is not None:
            result["groups"] = rows["group"].to_numpy(object, na_value=None)
        if self.has_probabilities:
            result["probabilities"] = rows.iloc[:, -1 - len(names) : -1].to_numpy()
            result["uncertainty"] = rows["uncertainty"].to_numpy()
        return result

    def _build_frame(
        self, keys: pd.DataFrame, labels: Integers, probabilities: Floats | None
    ) -> pd.DataFrame:
        codes = labels
        if self.has_noise and probabilities is not None:
            is_noise = (labels == UNASSIGNED) & ~np.isnan(probabilities[:, 0])
            codes = np.where(is_noise, len(self.names), labels)
        columns: dict[str, Any] = {self.column: pd.Categorical.from_codes(codes, self.names_with_noise)}
        if self.groups is not None:
            columns["group"] = pd.arrays.IntegerArray(self.groups[labels] + 1, labels == UNASSIGNED)
        if probabilities is not None:
            for name, column in zip(self.names_with_noise, probabilities.T, strict=True):
                columns[f"probability_{name}"] = column.round(_DIGITS)
            columns["uncertainty"] = (1 - probabilities.max(1)).round(_DIGITS).clip(0)
        # On a collision, the key is renamed.
        key_names = deduplicate_names([*columns, *keys.columns])[len(columns) :]
        return pd.concat([keys.set_axis(key_names, axis=1), pd.DataFrame(columns, keys.index)], axis=1)


def append_disagreement(frame: pd.DataFrame, shares: Floats) -> pd.DataFrame:
    """A frame of `iter_label_frames` with a last column `disagreement`. On a collision, the key is renamed."""
    name, *others = deduplicate_names(["disagreement", *frame.columns])
    return frame.set_axis(others, axis=1).assign(**{name: shares.round(_DIGITS)})


def make_cluster_names(n_clusters: int) -> tuple[str, ...]:
    return tuple(ClusterNumber(number) for number in range(1, n_clusters + 1))


def iter_row_slices(n_rows: int) -> Iterator[slice]:
    """Consecutive slices, which bound the memory of operations on all labels."""
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, n_rows, _CHUNK_ROWS))


def count_cluster_sizes(labels: Integers, n_clusters: int, weights: Floats | None = None) -> Floats:
    """The number of rows in each cluster, or their weight."""
    sizes = np.zeros(n_clusters + 1)
    for rows in iter_row_slices(len(labels)):
        sizes += np.bincount(
            labels[rows].astype(int) + 1, None if weights is None else weights[rows], n_clusters + 1
        )
    return sizes[1:]


def downcast_counts(counts: Floats) -> Any:
    """`counts` as integers, unless weights have made them fractional."""
    return counts.astype(int) if not (counts % 1).any() and counts.max() < 2**53 else counts


def get_row_keys(table: Table, schema: Schema) -> pd.DataFrame:
    """The identifier columns, unconverted, or else each row's number as a spreadsheet shows it."""
    identifiers = schema.select_identifiers(table)
    if len(identifiers.columns):
        return identifiers
    return pd.DataFrame({"row": np.arange(1, len(table.data) + 1) if table.rows is None else table.rows})


def format_incomplete_row_notes(table: Table, complete: np.ndarray) -> tuple[str, ...]:
    """The note of a method that cannot assign a row with a missing value."""
    if complete.all():
        return ()
    return (
        f"Rows without a cluster, for a missing value: {(~complete).sum():,}, the first of them row "
        f"{table.get_global_row_number(int(complete.argmin()))}. A mixture, which is the default "
        "method, uses each row that has any value.",
    )


def expand_labels(complete: np.ndarray, labels: Integers) -> Integers:
    """A label for every row, from those of the `complete` rows."""
    if complete.all():
        return labels
    expanded = np.full(len(complete), UNASSIGNED)
    expanded[complete] = labels
    return expanded


def require_complete_rows(complete: np.ndarray, method: str) -> None:
    if complete.sum() < 2:
        raise InputError(
            f"The method {method} needs at least 2 rows without a missing value, and there are {complete.sum()}."
        )
