"""How a mixture was chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.search.grid import Candidate, Status


def format_outlier_notes(
    rows: Sequence[int], get_row_number: Callable[[int], int] | None = None
) -> tuple[str, ...]:
    """A note on each of `rows`, which names it by `get_row_number` or else by its index."""
    names = [f"{row} (counted from 0)" if get_row_number is None else get_row_number(row) for row in rows]
    return tuple(
        f"Row {name} lies far beyond all others, so it is labelled but left out of the fit. Check it for errors."
        for name in names
    )


@dataclass(frozen=True, eq=False)
class Alternatives:
    """Other plausible `partitions` of the rows at `indices`, which stand for doubt about the model.

    partitions: m × len(indices), with labels from 0 to K - 1 in any order.
    groups: the group of each of the model's clusters.
    is_clustered: whether a test has rejected one population, as it can for clusters that touch.
    """

    indices: Integers
    partitions: Integers
    groups: Integers
    is_clustered: bool = True

    def __post_init__(self) -> None:
        if self.partitions.shape[1:] != self.indices.shape or not self.partitions.size:
            raise InputError(
                f"partitions must have the shape (m, {len(self.indices)}) with m >= 1, not {self.partitions.shape}."
            )


@dataclass(frozen=True, eq=False)
class FitSummary:
    """The record of a search.

    best, candidates: the winner's row of the selection table, and all rows.
    sizes: the weight of the rows that are assigned to each cluster.
    n_starts, n_best_starts: the independent searches of the winning candidate, and how many reached its optimum.
    searched_rows: the size of the sample that the search ran on, or None for all rows.
    outliers: rows that lie too far out to be fitted. They are labelled, but do not count in the likelihood.
    consensus_options: for a model that the default method estimated given a partition, the options that repeat it.
    """

    best: Candidate
    candidates: tuple[Candidate, ...]
    criterion: str
    sizes: Floats
    n_iter: int
    n_starts: int
    n_best_starts: int
    searched_rows: int | None
    outliers: Integers
    notes: tuple[str, ...]
    consensus_options: dict[str, Any] | None = None

    @property
    def converged(self) -> bool:
        return self.best.converged

    def format_rule(self) -> str:
        """How `best` was selected, as a noun phrase."""
        rule = f"the lowest {self.criterion.upper()}"
        if any(candidate.status == Status.SMALL_CLUSTER for candidate in self.candidates):
            return f"{rule} among the fits without a very small cluster"
        return rule

    def format_outlier_notes(self, get_row_number: Callable[[int], int] | None = None) -> tuple[str, ...]:
        return format_outlier_notes(self.outliers.tolist(), get_row_number)

    def make_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.candidates)

    def to_dict(self) -> dict[str, Any]:
        return {
            "criterion": self.criterion,
            "best": self.best._asdict(),
            "candidates": [candidate._asdict() for candidate in self.candidates],
            "sizes": self.sizes,
            "n_iterations": self.n_iter,
            "n_starts": self.n_starts,
            "n_best_starts": self.n_best_starts,
            "searched_rows": self.searched_rows,
            "outliers": self.outliers,
            "notes": self.notes,
            **({"consensus_options": self.consensus_options} if self.consensus_options else {}),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        keys = (
            "criterion",
            "sizes",
            "n_iterations",
            "n_starts",
            "n_best_starts",
            "searched_rows",
            "outliers",
            "notes",
        )
        candidates = tuple(Candidate(**row) for row in entry["candidates"])
        summary = cls(Candidate(**entry["best"]), candidates, *(entry[key] for key in keys))
        return replace(summary, consensus_options=entry.get("consensus_options"))
