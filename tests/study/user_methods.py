"""The user's methods of the study directory `format-1-python-3.14`. An edit to them invalidates that directory."""

import numpy as np

COLUMN = 0


def rank_rows(X):
    return X[:, COLUMN].argsort().argsort()


def slice_rows(X, n_clusters):
    return {"labels": rank_rows(X) * n_clusters // len(X), "spread": np.mean([row.std() for row in X])}


def guess_labels(X):
    return np.random.default_rng().integers(2, size=len(X))


class MedianSplit:
    column: int = 1

    def fit_predict(self, X):
        return X[:, self.column] > np.median(X[:, self.column])
