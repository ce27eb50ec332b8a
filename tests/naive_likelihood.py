"""The maximum of a mixture's likelihood by a general optimizer."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp


def maximize_likelihood(compute_log_densities, initial, weights=1.0):
    """For two components. `compute_log_densities(x)` is 2 × rows × columns, with NaN for missing cells.

    Returns the maximal log-likelihood and the number of parameters.
    """

    def compute_loss(x):
        joint = np.nansum(compute_log_densities(x[1:]), axis=2) + log_expit([[x[0]], [-x[0]]])
        return -np.sum(weights * logsumexp(joint, axis=0))

    with np.errstate(all="ignore"):
        result = minimize(compute_loss, np.r_[0.0, np.ravel(initial)], method="L-BFGS-B", tol=1e-13)
    return -result.fun, len(result.x)
