"""`Subspace`, with its dimension searched, against scikit-learn's full covariances from 10 starts.

`python benchmarks/speed_subspace.py [CSV ...]` takes tables with a column `truth`, such as usps358.csv. Without any,
and under `run.py`, it uses scikit-learn's digits 3, 5 and 8.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time, measure_warm_time
from sklearn.datasets import load_digits
from sklearn.mixture import GaussianMixture

import mixtura as mx


def compare_fits(name, X, truth):
    n_classes = len(set(truth))
    estimator = mx.FiniteMixture([mx.distributions.Subspace()], n_classes, random_state=0)
    peer = GaussianMixture(n_classes, n_init=10, random_state=0)
    peers = {"scikit-learn (full covariances)": measure_best_time(lambda: peer.fit(X), 3)}
    seconds = measure_warm_time(lambda: estimator.fit(X), 3)
    ari = mx.metrics.adjusted_rand(truth, estimator.labels_)
    peer_ari = mx.metrics.adjusted_rand(truth, peer.predict(X))
    description = f"subspaces of {name}, {len(X):,} × {X.shape[1]}, K={n_classes}"
    return Timing(f"{description}: ARI {ari:.2f} against {peer_ari:.2f}", seconds, peers)


def time_digits():
    X, truth = load_digits(return_X_y=True)
    is_selected = np.isin(truth, [3, 5, 8])
    X = X[is_selected]
    yield compare_fits("digits", X[:, X.std(0) > 0], truth[is_selected])


def compare_file(path):
    table = pd.read_csv(path)
    truth = table.pop("truth")
    return compare_fits(path.stem, table.to_numpy(float), truth)


if __name__ == "__main__":
    print(Timing.HEADER)
    for timing in map(compare_file, map(Path, sys.argv[1:])) if sys.argv[1:] else time_digits():
        print(timing, flush=True)
