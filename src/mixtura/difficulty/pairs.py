"""Each pair of Gaussian components in the basis that diagonalises both, from which its overlap follows."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
lazy from scipy.linalg import lapack, solve_triangular

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.kernels.overlap import WORK_ROWS, compute_misassignment
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.threads import parallel_map

LOG_UNDERFLOW = -745.0
_CELLS_PER_TASK = 2**17  # of the covariances that one thread diagonalises at a time
_AXES_PER_TASK = 2**13
# An eigenvalue's error is relative to the largest, so a wider spread of ratios needs the slower method.
_MAX_CONDITION_NUMBER = 1e3


@dataclass(frozen=True)
class Pairs:
    """One row for each pair i < j, and one column for each axis of the pair's own basis.

    The basis does not change when a covariance is multiplied by a factor, so a search over factors
    diagonalises only once.
    """

    weights: Floats
    indices: Integers
    ratios: Floats  # the variance of i over that of j
    gaps: Floats  # 1 - ratios, stored separately to keep its precision when it is tiny
    distances: Floats  # between the means, squared, over the variance of j
    offsets: Floats  # the log of j's weighted density at its mean over that of i

    @classmethod
    def from_mixture(cls, mixture: GaussianParameters) -> Pairs:
        indices = _get_pair_indices(mixture.n_components)
        variances = mixture.covariances.diagonal(axis1=1, axis2=2)
        if np.count_nonzero(mixture.covariances) == variances.size or not len(indices):
            first, second = variances[indices.T]
            start, end = mixture.means[indices.T]
            axes = [first / second, (second - first) / second, (start - end) ** 2 / second]
        else:
            tasks = _make_slices(len(indices), _CELLS_PER_TASK // mixture.n_features**2)
            parts = parallel_map(lambda rows: _diagonalise(mixture, *indices[rows].T), tasks)
            axes = [np.concatenate(array) for array in zip(*parts, strict=True)]
        return cls._from_axes(mixture.weights, indices, *axes)

    @classmethod
    def _from_axes(
        cls, weights: Floats, indices: Integers, ratios: Floats, gaps: Floats, distances: Floats
    ) -> Pairs:
        log_ratios = np.log1p(-gaps, out=np.log(ratios), where=gaps < 0.5)
        first, second = weights[indices.T]
        offsets = np.log(second / first) + log_ratios.sum(1) / 2
        return cls(weights, indices, ratios, gaps, distances, offsets)

    def scale_covariances(self, factors: Floats) -> Pairs:
        """The pairs after each covariance is multiplied by its own factor."""
        first, second = factors[self.indices.T, None]
        ratios = self.ratios * (first / second)
        return self._from_axes(self.weights, self.indices, ratios, 1 - ratios, self.distances / second)

    def compute_misassignment(self, precision: float = 1.0, log_floor: float = LOG_UNDERFLOW) -> Floats:
        """The overlap matrix with a zero diagonal, after every covariance is divided by `precision`.

        A probability below exp(log_floor) may be given as 0, which saves its integral.
        """
        matrix = np.zeros((len(self.weights), len(self.weights)))
        n_pairs, n_axes = self.ratios.shape
        arrays = (self.indices, self.offsets, self.ratios, self.gaps, self.distances)

        def fill_matrix(*rows: Floats | Integers) -> None:
            compute_misassignment.compiled(*rows, precision, log_floor, np.empty((WORK_ROWS, n_axes)), matrix)

        if self.ratios.size <= _AXES_PER_TASK:
            fill_matrix(*arrays)
        else:
            tasks = _make_slices(n_pairs, _AXES_PER_TASK // n_axes)
            parallel_map(lambda rows: fill_matrix(*(array[rows] for array in arrays)), tasks)
        return matrix


@lru_cache(maxsize=8)
def _get_pair_indices(n_components: int) -> Integers:
    return np.column_stack(np.triu_indices(n_components, 1))


def _make_slices(total: int, length: int) -> list[slice]:
    length = max(1, length)
    return [slice(start, start + length) for start in range(0, total, length)]


def _diagonalise(
    mixture: GaussianParameters, first: Integers, second: Integers
) -> tuple[Floats, Floats, Floats]:
    """The ratios, gaps and distances of the pairs (first, second)."""
    whitening = mixture.whitening[second]
    # Subtracting first keeps the digits of nearly equal covariances, and gives equal ones a gap of exactly 0.
    difference = mixture.covariances[second] - mixture.covariances[first]
    gaps, bases = np.linalg.eigh(whitening @ difference @ whitening.mT)
    ratios = 1 - gaps
    shifts = whitening @ (mixture.means[first] - mixture.means[second])[:, :, None]
    distances = (bases.mT @ shifts)[:, :, 0] ** 2
    for pair in np.flatnonzero(ratios[:, -1] * _MAX_CONDITION_NUMBER < np.maximum(ratios[:, 0], 1)):
        ratios[pair], distances[pair] = _diagonalise_graded(mixture, first[pair], second[pair])
        gaps[pair] = 1 - ratios[pair]
    return ratios, gaps, distances


def _diagonalise_graded(mixture: GaussianParameters, first: int, second: int) -> tuple[Floats, Floats]:
    """The ratios and distances of one pair, each to its own precision however far they spread.

    With the columns in the order of their ratios of variances, the rows of L(second)⁻¹·L(first) grow steadily,
    and Jacobi's method finds even the smallest singular value of such a matrix (Drmač and Veselić 2008).
    """
    order = np.argsort(mixture.covariances[first].diagonal() / mixture.covariances[second].diagonal())
    first_factor, second_factor = np.linalg.cholesky(
        mixture.covariances[[first, second]][:, order][:, :, order]
    )
    shift = (mixture.means[first] - mixture.means[second])[order]
    whitened = solve_triangular(second_factor, np.column_stack([first_factor, shift]), lower=True)
    # These codes request pivoting on rows and columns, both sets of vectors, and no truncation.
    values, _, basis, scaling, _, _ = lapack.dgejsv(
        whitened[:, :-1].T, joba=2, jobu=0, jobv=0, jobr=0, jobt=0, jobp=0
    )
    return (values * (scaling[0] / scaling[1])) ** 2, (whitened[:, -1] @ basis) ** 2
