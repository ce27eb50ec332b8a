"""The Vuong-Lo-Mendell-Rubin test of a mixture against one with more components.

Vuong (1989, theorem 3.3) approximates twice the gain in log-likelihood by Σ λᵢ χ²₁, and Lo, Mendell and Rubin (2001)
apply that to mixtures. The weights λ are the eigenvalues of B·diag(V₁, -V₀). B is the sum of the outer products
of each row's scores under both models, and V is the covariance of a model's parameters.

Vuong's V is the inverse of the observed information, as in Latent GOLD. Here it is the sandwich, as in Mplus
(Vermunt 2024), which in simulation rejects a true null model less than half as often on items. Neither is exact. The
statistic does not have the small-sample adjustment of Lo, Mendell and Rubin.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
lazy from scipy.linalg import block_diag

from mixtura.difficulty.pairs import LOG_UNDERFLOW
from mixtura.inference.information import Information
from mixtura.kernels.overlap import WORK_ROWS, compute_misassignment
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import ArrayRows, Block, Rows


def compute_vuong_weights(
    null: Information, alternative: Information, rows: Rows, is_sampling: bool
) -> Floats:
    """The weights λ. Parameters on a boundary count as fixed. Raises InputError if either fit is no maximum."""
    products = rows.sum(partial(_sum_score_products, (alternative, null), is_sampling))
    size = len(alternative.matrix)
    inverse = block_diag(alternative.compute_covariance(), null.compute_covariance())
    covariance = inverse @ block_diag(products[:size, :size], -products[size:, size:]) @ inverse
    variances, directions = np.linalg.eigh(products)
    root = directions * np.sqrt(variances.clip(0))
    return np.linalg.eigvalsh(root.T @ covariance @ root)


def _sum_score_products(fits: Sequence[Information], is_sampling: bool, block: Block) -> Floats:
    """Σ w s sᵀ over the stacked scores s of `fits`. A sampling weight multiplies its row's score, so it is squared."""
    is_fitted = block.weights > 0
    if not is_fitted.any():
        return np.zeros((sum(len(fit.matrix) for fit in fits),) * 2)
    scores = np.hstack([fit.compute_scores(ArrayRows(block.values[is_fitted])) for fit in fits])
    return scores.T * block.weights[is_fitted] ** (2 if is_sampling else 1) @ scores


def compute_chi_square_tail(weights: Floats, threshold: float) -> float:
    """P(Σ weights[i] χ²₁ > threshold), for weights of either sign.

    The sum less `threshold` is the Q of `kernels.overlap`, with the gaps 2·weights and no distance between means.
    """
    gaps = 2 * weights[None]
    axes = (np.ones(gaps.shape), gaps, np.zeros(gaps.shape))
    tails = np.zeros((2, 2))
    work = np.empty((WORK_ROWS, len(weights)))
    compute_misassignment(
        np.array([[0, 1]]), np.array([-float(threshold)]), *axes, 1.0, LOG_UNDERFLOW, work, tails
    )
    return float(tails[0, 1])
