"""How accurately `assess` estimates the share of misassigned rows, on fresh samples of mixtures with known labels.

python benchmarks/calibration.py [REPLICATES [DESIGN ...]]
"""

import sys

import numpy as np
import pandas as pd

import mixtura as mx
from mixtura.study import Study


def add_missing_values(X, rng):
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


def dichotomize_columns(X, rng):
    """Spherical components, dichotomized at the medians, are latent classes."""
    return np.median(X, axis=0) < X


def dichotomize_half(X, rng):
    half = X.shape[1] // 2
    return np.c_[X[:, :half], dichotomize_columns(X[:, half:], rng)]


MAIN_GRID = {
    "n_samples": 1000,
    "n_components": 10,
    "n_features": [2, 5, 10],
    "average_overlap": [0.001, 0.01, 0.05, 0.15],
}
REDUCED_GRID = MAIN_GRID | {"n_features": [2, 5], "average_overlap": [0.01, 0.1]}
LATENT_CLASS_GRID = REDUCED_GRID | {"n_components": 3, "n_features": [6, 12], "spherical": True}
DESIGNS = {
    "main": (MAIN_GRID, mx.GaussianMixture),
    "n=150, K=3": (REDUCED_GRID | {"n_samples": 150, "n_components": 3}, mx.GaussianMixture),
    "n=300, K=10": (REDUCED_GRID | {"n_samples": 300}, mx.GaussianMixture),
    "n=500, K=2": (REDUCED_GRID | {"n_samples": 500, "n_components": 2}, mx.GaussianMixture),
    "n=5000, K=5": (REDUCED_GRID | {"n_samples": 5000, "n_components": 5}, mx.GaussianMixture),
    "unequal weights, K=5": (REDUCED_GRID | {"n_components": 5, "min_weight": 0.02}, mx.GaussianMixture),
    "eccentric, K=5": (REDUCED_GRID | {"n_components": 5, "max_eccentricity": 0.995}, mx.GaussianMixture),
    "k-means, K=5": (REDUCED_GRID | {"n_components": 5}, mx.KMeans),
    "Ward, K=5": (REDUCED_GRID | {"n_components": 5}, lambda k, random_state: mx.Hierarchical(k)),
    "20% missing, K=5": (
        REDUCED_GRID | {"n_components": 5, "n_samples": 500},
        mx.GaussianMixture,
        add_missing_values,
    ),
    "latent classes, K=3": (LATENT_CLASS_GRID, mx.LatentClass, dichotomize_columns),
    "unequal latent classes, K=4": (
        LATENT_CLASS_GRID | {"n_components": 4, "min_weight": 0.03},
        mx.LatentClass,
        dichotomize_columns,
    ),
    "mixed columns, K=3": (LATENT_CLASS_GRID, mx.MixedMixture, dichotomize_half),
}


def make_assessed_method(clusterer, transform=lambda X, rng: X):
    def method(X, n_clusters, random_state):
        X = transform(X, np.random.default_rng(random_state))
        fit = clusterer(n_clusters, random_state=random_state).fit(X)
        assessment = mx.assess(fit, X, random_state=random_state)
        low, high = assessment.interval
        result = {"labels": fit.labels_, "expected": assessment.misclassification, "low": low, "high": high}
        if hasattr(fit, "predict_proba"):
            result["plug_in"] = 1 - fit.predict_proba(X).max(1).mean()
        return result

    return method


def run_design(design, replicates):
    grid, *method = DESIGNS[design]
    table = Study(grid, {"assess": make_assessed_method(*method)}, replicates, seed=1).run().table
    actual = table["misclassification"]
    return table.assign(
        design=design,
        actual=actual,
        absolute_error=(table["expected"] - actual).abs(),
        coverage=actual.between(table["low"] - 1e-9, table["high"] + 1e-9),
        width=table["high"] - table["low"],
        plug_in_absolute_error=(table.get("plug_in", float("nan")) - actual).abs(),
    )


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    table = pd.concat([run_design(design, replicates) for design in sys.argv[2:] or DESIGNS])
    measures = ["actual", "expected", "absolute_error", "coverage", "width", "plug_in_absolute_error"]
    main = table[table["design"] == "main"]
    for rows, by in ((table, "design"), (main, "average_overlap"), (main, "n_features")):
        if len(rows):
            print(rows.groupby(by, sort=False)[measures].mean().round(3).to_string(), end="\n\n")
