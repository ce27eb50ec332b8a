"""Each cell's BIC against mclust's, and the ARI against the peers' where a file has a column `truth`.

python benchmarks/against_mclust.py [CSV_FILE ...]

Without files it takes R's built-in data sets, and fresh simulated samples.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import fit_scikit_learn
from harness import run_r

import mixtura as mx
from mixtura.metrics import adjusted_rand

R_DATASETS = {
    "diabetes": "diabetes[, -1]",
    "chevron": "chevron[, 2:3]",
    "USArrests": "USArrests",
    "Pima": "MASS::Pima.tr[, 2:7]",
    "cats": "MASS::cats[, 2:3]",
    "wdbc": "wdbc[, 3:8]",
}
MCLUST_SCRIPT = """fit <- Mclust(X, verbose = FALSE)
    list(models = colnames(fit$BIC), bic = -matrix(fit$BIC, 9), labels = fit$classification)"""


def load_tables():
    for path in map(Path, sys.argv[1:]):
        yield path.stem, pd.read_csv(path)
    if sys.argv[1:]:
        return
    for name, code in R_DATASETS.items():
        yield name, pd.DataFrame(run_r("mclust", f"unname(as.matrix({code}))"))
    for seed, (n, p, n_components) in enumerate([(150, 2, 4), (400, 7, 3), (900, 3, 6)]):
        mixture = mx.simulate(n_components, p, average_overlap=0.04, min_weight=0.05, random_state=70 + seed)
        yield f"simulated, n={n}, p={p}", pd.DataFrame(mixture.sample(n, seed)[0])


def compare_fits(table):
    X = table.drop(columns="truth", errors="ignore").to_numpy(float)
    peer = run_r("mclust", MCLUST_SCRIPT, X=X)
    fit = mx.GaussianMixture(random_state=0).fit(X)
    peer_bic = pd.DataFrame(np.array(peer["bic"], float), range(1, 10), peer["models"]).unstack().dropna()
    mixtura_bic = fit.selection_.set_index(["model", "n_components"])["bic"].reindex(peer_bic.index)
    row = {
        "cells": len(peer_bic),
        "within 0.5": (mixtura_bic <= peer_bic + 0.5).sum(),
        "mclust's best": peer_bic.min(),
        "our best of those": mixtura_bic.min(),
        "selected": f"{fit.model_}, {fit.n_components_}",
    }
    if "truth" in table:
        labels = {"ARI": fit.labels_, "mclust": peer["labels"], "scikit-learn": fit_scikit_learn(X)}
        row |= {name: adjusted_rand(table["truth"], predicted) for name, predicted in labels.items()}
    return row


if __name__ == "__main__":
    results = pd.DataFrame.from_dict(
        {name: compare_fits(table) for name, table in load_tables()}, orient="index"
    )
    print(results.round(3).to_string())
    print(f"Within 0.5 of mclust, or better: {results['within 0.5'].sum() / results['cells'].sum():.1%}")
