"""`Overlap`: the pairwise misclassification probabilities of a mixture of any family, and their summaries."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from mixtura.runtime.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Overlap:
    """How often the components of a mixture are mistaken for each other (Maitra and Melnykov 2010).

    `matrix[i, j]` is the probability that a point of component i has a higher weighted density under j than under
    i, with ties split. The diagonal is 1. With one component, every summary is 0.
    `standard_error[i, j]` is the Monte Carlo error of that entry. It is None where the overlap is exact.
    """

    matrix: Floats
    standard_error: Floats | None = None

    def __post_init__(self) -> None:
        matrix = np.array(self.matrix, dtype=np.float64)
        np.fill_diagonal(matrix, 1)
        matrix.flags.writeable = False
        object.__setattr__(self, "matrix", matrix)
        if self.standard_error is not None:
            errors = np.array(self.standard_error, dtype=np.float64)
            np.fill_diagonal(errors, 0)
            errors.flags.writeable = False
            object.__setattr__(self, "standard_error", errors)

    @property
    def pairwise(self) -> Floats:
        """The overlap of each pair, which is the sum of both directions: symmetric, with a zero diagonal."""
        pairwise = self.matrix + self.matrix.T
        np.fill_diagonal(pairwise, 0)
        return pairwise

    @property
    def average(self) -> float:
        """The mean overlap of the K(K - 1)/2 pairs."""
        return compute_average_overlap(self.pairwise)

    @property
    def maximum(self) -> float:
        """The overlap of `pair`."""
        return compute_maximum_overlap(self.pairwise)

    @property
    def generalized(self) -> float:
        """(λ - 1)/(K - 1), with λ the largest eigenvalue of the pairs' overlaps with a unit diagonal."""
        return compute_generalized_overlap(self.pairwise)

    @property
    def pair(self) -> tuple[int, int] | None:
        """The two components that overlap most; None if there is only one."""
        first, second = np.triu_indices(len(self.matrix), 1)
        if not first.size:
            return None
        index = self.pairwise[first, second].argmax()
        return int(first[index]), int(second[index])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.matrix, self.standard_error)

    def _format_summary(self) -> str:
        summary = (
            f"average={self.average:.4g}, maximum={self.maximum:.4g}, pair={self.pair}, "
            f"generalized={self.generalized:.4g}"
        )
        if self.standard_error is None:
            return summary
        return f"{summary}, standard_error≤{self.standard_error.max():.2g}"

    def __repr__(self) -> str:
        matrix = np.array2string(self.matrix, formatter={"float_kind": "{:9.3g}".format}, max_line_width=120)
        return f"Overlap({self._format_summary()})\n{matrix}"

    def _repr_html_(self) -> str:
        table = pd.DataFrame(self.matrix).rename_axis(index="from", columns="to")
        html = table.to_html(float_format="{:.3g}".format, max_rows=20, max_cols=20)
        return f"<p><b>Overlap</b>: {self._format_summary()}</p>{html}"


# Each summary takes a zero diagonal, since adding and removing a 1 would round a tiny overlap away.


def compute_average_overlap(pairwise: Floats) -> float:
    return float(pairwise.sum()) / max(1, pairwise.size - len(pairwise))


def compute_maximum_overlap(pairwise: Floats) -> float:
    return float(pairwise.max())


def compute_generalized_overlap(pairwise: Floats) -> float:
    return float(np.linalg.eigvalsh(pairwise)[-1]) / max(1, len(pairwise) - 1)
