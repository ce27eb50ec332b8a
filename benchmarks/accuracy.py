"""The accuracy of the default partition and of the peers', on fresh samples of mixtures with known labels.

python benchmarks/accuracy.py [REPLICATES [DESIGN ...]]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from harness import run_r
from sklearn.mixture import GaussianMixture as PeerMixture

import mixtura as mx
from mixtura.study import Method, Study

MAIN_GRID = {
    "n_samples": 1000,
    "n_components": 10,
    "n_features": [2, 5, 10],
    "average_overlap": [0.001, 0.01, 0.05, 0.15],
}
REDUCED_GRID = MAIN_GRID | {"n_components": 5, "n_features": [2, 5], "average_overlap": [0.01, 0.1]}
# Each design's grid, and whether the methods are given K.
DESIGNS = {
    "main": (MAIN_GRID, True),
    "unequal weights": (REDUCED_GRID | {"min_weight": 0.02}, True),
    "eccentric": (REDUCED_GRID | {"max_eccentricity": 0.995}, True),
    "K unknown": (REDUCED_GRID | {"n_samples": 500}, False),
}
CANDIDATE_COUNTS = range(1, 10)


def fit_mclust(X, n_clusters=None, models="NULL"):
    counts = n_clusters or "1:9"
    return run_r("mclust", f"Mclust(X, {counts}, {models}, verbose = FALSE)$classification", X=X)


def fit_emcluster(X, n_clusters, random_state):
    return run_r("EMCluster", f"set.seed({random_state % 2**31}); em.EM(X, nclass = {n_clusters})$class", X=X)


def fit_scikit_learn(X, n_clusters=None, random_state=0):
    """Full covariances with K given; otherwise the best BIC over its four structures."""
    warnings.simplefilter("ignore")
    covariance_types, counts = (
        (["full"], [n_clusters]) if n_clusters else (["spherical", "diag", "tied", "full"], CANDIDATE_COUNTS)
    )
    fits = [
        PeerMixture(k, covariance_type=covariance_type, random_state=random_state).fit(X)
        for covariance_type in covariance_types
        for k in counts
    ]
    return min(fits, key=lambda fit: fit.bic(X)).predict(X)


def fit_default(X, n_clusters="auto", random_state=0):
    return mx.GaussianMixture(n_clusters, random_state=random_state).fit_predict(X)


def fit_two_seeds(X, n_clusters="auto", random_state=0):
    labels, other = (fit_default(X, n_clusters, random_state + offset) for offset in (0, 1))
    return {"labels": labels, "between_seeds": mx.metrics.adjusted_rand(labels, other)}


def run_design(design, replicates):
    grid, k_known = DESIGNS[design]
    methods = {
        "mixtura": Method(fit_two_seeds, k_known=k_known),
        "mclust": Method(fit_mclust, k_known=k_known),
        "scikit-learn": Method(fit_scikit_learn, k_known=k_known),
        "true parameters": "true-parameters",
    }
    if k_known:
        methods |= {
            "mclust, VVV": Method(fit_mclust, {"models": '"VVV"'}),
            "EMCluster": Method(fit_emcluster),
        }
    return Study(grid, methods, replicates, seed=2027).run().table.assign(design=design)


def format_mean_aris(table, by):
    return table.pivot_table("ari", by, "method", sort=False).round(3).to_string()


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    table = pd.concat([run_design(design, replicates) for design in sys.argv[2:] or DESIGNS])
    main = table[table["design"] == "main"]
    print(format_mean_aris(table, "design"), format_mean_aris(main, "average_overlap"), sep="\n\n")
    print(
        "\nARI between two seeds:", main.groupby("average_overlap")["between_seeds"].mean().round(3).to_dict()
    )
    print(
        "Failures, left out of the means:", table[np.isnan(table["ari"])]["method"].value_counts().to_dict()
    )
