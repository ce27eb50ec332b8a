"""The observed information of a fitted mixture (Louis 1982), and the covariance of its `MixtureParameters`."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mixtura.errors import InputError
from mixtura.inference.parameters import Gradients, MixtureParameters
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block, Rows

MAX_PARAMETERS = 2000  # each block of rows gives four m×m matrices

# A logarithm or logit with less complete-data information, which is about a count of rows, tends to infinity.
_MIN_INTERIOR_INFORMATION = 0.02
# Relative to the complete-data information, along a direction in which the likelihood is constant:
_NULL_SCORE_VARIANCE = 1e-9  # the scores vanish at any theta, but so they do if there are few distinct rows
_NULL_CURVATURE = 1e-2  # the curvature vanishes only as far as EM has converged


@dataclass(frozen=True, eq=False)
class Information:
    """Sums over the rows, with their weights w and scores s, for m parameters.

    matrix: m×m, minus the Hessian of the log-likelihood.
    score_products, squared_score_products: Σ w s sᵀ and Σ w² s sᵀ.
    complete_diagonal: the diagonal of the information that the rows would have with known components.
    gradient: Σ w s, which is 0 at a maximum of the likelihood.
    """

    parameters: MixtureParameters
    matrix: Floats
    score_products: Floats
    squared_score_products: Floats
    complete_diagonal: Floats
    gradient: Floats

    @classmethod
    def from_sums(cls, parameters: MixtureParameters, sums: Floats) -> Information:
        """From the result of `sum_information`."""
        return cls(parameters, *sums[:-2].reshape(3, parameters.size, parameters.size), *sums[-2:])

    @property
    def is_interior(self) -> np.ndarray:
        """For each entry of theta, False if it is on a boundary, as a probability of 0 is."""
        return self.complete_diagonal > _MIN_INTERIOR_INFORMATION

    def compute_scores(self, rows: Rows) -> Floats:
        """The derivative of each row's log-likelihood by theta, n×m, without its weight."""
        return rows.gather(partial(_compute_block_scores, self.parameters))

    def decompose_score_products(self) -> tuple[Floats, Floats]:
        """The variances of the scores relative to `complete_diagonal`, and their interior directions as columns."""
        variances, directions = np.linalg.eigh(self._standardize(self.score_products))
        return variances, self._expand(directions)

    def _standardize(self, matrix: Floats) -> Floats:
        """The interior rows and columns of the m×m `matrix`, in units of the complete-data information."""
        scales = np.sqrt(self.complete_diagonal[self.is_interior])
        return matrix[self.is_interior][:, self.is_interior] / np.outer(scales, scales)

    def _expand(self, directions: Floats) -> Floats:
        """Columns in the coordinates of `_standardize` as offsets of theta."""
        result = np.zeros((self.parameters.size, directions.shape[1]))
        result[self.is_interior] = directions / np.sqrt(self.complete_diagonal[self.is_interior])[:, None]
        return result

    @cached_property
    def _null_basis(self) -> Floats:
        """The orthonormal directions, in the coordinates of `_standardize`, along which the likelihood is constant."""
        products = self._standardize(self.score_products)
        if _is_definite(products - _NULL_SCORE_VARIANCE * np.eye(len(products))):
            return products[:, :0]  # a tenth of the cost of the eigenvectors
        variances, directions = np.linalg.eigh(products)
        candidates = directions[:, variances < _NULL_SCORE_VARIANCE]
        curvatures, rotation = np.linalg.eigh(candidates.T @ self._standardize(self.matrix) @ candidates)
        return candidates @ rotation[:, np.abs(curvatures) < _NULL_CURVATURE]

    @property
    def null_space(self) -> Floats:
        """m×d, the directions in which the model is not identified."""
        return self._expand(self._null_basis)

    @cached_property
    def _inverse(self) -> Floats | None:
        """Of `matrix`, in the interior and identified directions. None if it is not positive definite in those."""
        matrix, basis = self._standardize(self.matrix), self._null_basis
        # The null directions get the curvature 1 and no mixed derivatives, and their variance is then subtracted.
        matrix -= basis @ (basis.T @ matrix)
        matrix += (basis - matrix @ basis) @ basis.T
        if not _is_definite(matrix):
            return None
        return self._expand(self._expand(np.linalg.inv(matrix) - basis @ basis.T).T)

    @property
    def is_maximum(self) -> bool:
        return self._inverse is not None

    def compute_covariance(self, is_sampling: bool = False) -> Floats:
        """The inverse of `matrix`, or under sampling weights the sandwich, with boundaries and `null_space` fixed.

        Raises InputError if the estimate is no maximum.
        """
        if (inverse := self._inverse) is None:
            raise InputError(
                "The information is not positive definite, so the fit is no maximum of the likelihood."
            )
        return inverse @ self.squared_score_products @ inverse if is_sampling else inverse

    def compute_newton_decrement(self) -> float:
        """Twice the log-likelihood that one Newton step would gain."""
        return float(self.gradient @ self.compute_covariance() @ self.gradient)


def _is_definite(matrix: Floats) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def compute_information(model: FittedMixture, rows: Rows, variances: Floats | None = None) -> Information:
    """In one pass over the encoded `rows`. Rows that the fit excluded must have the weight 0.

    `variances` replace the squared weights in the sandwich, for rows that stand for several.
    """
    parameters = MixtureParameters(model)
    if (m := parameters.size) > MAX_PARAMETERS:
        raise InputError(
            f"The model has {m:,} parameters; the limit of its information is {MAX_PARAMETERS:,}."
        )
    return Information.from_sums(parameters, rows.sum(partial(_sum_block, parameters, variances)))


def _compute_posteriors(parameters: MixtureParameters, block: Block) -> Floats:
    return parameters.model.get_evaluator(block).compute_probabilities(block)


def combine_scores(parameters: MixtureParameters, gradients: Gradients, posteriors: Floats) -> Floats:
    """Fisher's identity: the score is the posterior mean of the complete-data score."""
    scores = gradients.combine(posteriors)
    labels = parameters.free_labels
    scores[:, : len(labels)] = (posteriors - parameters.model.shares_with_noise)[:, labels]
    return scores


def _compute_block_scores(parameters: MixtureParameters, block: Block) -> Floats:
    posteriors = _compute_posteriors(parameters, block)
    return combine_scores(parameters, parameters.compute_gradients(block), posteriors)


def _sum_block(parameters: MixtureParameters, variances: Floats | None, block: Block) -> Floats:
    if not (is_fitted := block.weights > 0).any():
        return np.zeros((3 * parameters.size + 2, parameters.size))
    variances = block.weights**2 if variances is None else variances[block.start :][: len(is_fitted)]
    block = Block(block.values[is_fitted], block.weights[is_fitted], block.start)
    posteriors = _compute_posteriors(parameters, block)
    gradients = parameters.compute_gradients(block, posteriors * block.weights[:, None])
    scores = combine_scores(parameters, gradients, posteriors)
    return sum_information(parameters, block.weights, variances[is_fitted], posteriors, gradients, scores)


def sum_information(
    parameters: MixtureParameters,
    weights: Floats,
    variances: Floats,
    posteriors: Floats,
    gradients: Gradients,
    scores: Floats,
) -> Floats:
    """The fields of `Information`, stacked. Its matrix is Σ w (s sᵀ - E[g gᵀ + H]), given each row.

    g and H are the first and second derivatives of log(weightₖ fₖ).
    """
    m, labels = parameters.size, parameters.free_labels
    responsibilities = posteriors * weights[:, None]
    shares = parameters.model.shares_with_noise[labels]
    weight_gradients = np.eye(posteriors.shape[1])[:, labels] - shares
    span = slice(len(labels))
    squares, hessian = np.zeros((2, m, m))
    squares[span, span] = weight_gradients.T * responsibilities.sum(0) @ weight_gradients
    hessian[span, span] = weights.sum() * (np.outer(shares, shares) - np.diag(shares))
    for k, (indices, values) in enumerate(zip(gradients.indices, gradients.values, strict=True)):
        cells = np.ix_(indices, indices)
        squares[cells] += sum_outer_products(values, responsibilities[:, k])
        hessian[cells] += gradients.hessians[k]
        cross = np.outer(weight_gradients[k], values @ responsibilities[:, k])
        squares[span, indices] += cross
        squares[indices, span] += cross.T
    products = sum_outer_products(scores.T, weights)
    sandwich = products if np.array_equal(variances, weights) else sum_outer_products(scores.T, variances)
    diagonal = np.maximum(squares.diagonal(), -hessian.diagonal())
    return np.vstack([products - squares - hessian, products, sandwich, diagonal, weights @ scores])


def sum_outer_products(vectors: Floats, weights: Floats) -> Floats:
    """Σ w v vᵀ over the columns v. BLAS computes only half of the product of a matrix and its transpose."""
    scaled = vectors * np.sqrt(weights)
    return scaled @ scaled.T
