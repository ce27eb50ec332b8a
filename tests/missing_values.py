"""Tables with missing cells, and the slow, plain way to evaluate them."""

import numpy as np
from samples import R
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def with_missing_values(X, share=0.2, seed=0):
    return np.where(R(seed).rand(*X.shape) < share, np.nan, X)


def naive_e_step(X, weights, means, covariances):
    """Row by row, from the covariances: log joint densities, completed rows and their covariances."""
    (n, p), n_components = X.shape, len(weights)
    joint, spreads = np.tile(np.log(weights), (n, 1)), np.zeros((n, n_components, p, p))
    completed = np.repeat(X[:, None], n_components, axis=1)
    for i, row in enumerate(X):
        missing = np.isnan(row)
        seen = ~missing
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            marginal = covariance[seen][:, seen]
            cross = covariance[seen][:, missing]
            slopes = np.linalg.solve(marginal, cross).T
            completed[i, k, missing] = mean[missing] + slopes @ (row - mean)[seen]
            spreads[i, k][np.ix_(missing, missing)] = covariance[missing][:, missing] - slopes @ cross
            joint[i, k] += multivariate_normal.logpdf(row[seen], mean[seen], marginal) if seen.any() else 0
    densities = logsumexp(joint, axis=1)
    return densities, np.exp(joint - densities[:, None]), completed, spreads
