"""The default method on simulated tables that no Gaussian mixture generated, and on single populations."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_real import METHODS
from scipy.special import ndtr

import mixtura as mx
from mixtura.study import Method

SHAPES = ["skewed", "heavy tails", "curved", "bimodal", "rounded", "lognormal", "minor axis"]
POPULATIONS = ["normal", "uniform", "lognormal", "exponential", "t", "zero-inflated", "Likert trait"]


def draw_clusters(shape, rng):
    """Clusters with correlated columns, whose nearest neighbours are 3.2 to 5.5 standard deviations away."""
    k, p, n = (
        rng.choice([2, 2, 3, 3, 4, 5, 6]),
        rng.choice([3, 4, 6, 8, 12, 20, 40]),
        rng.choice([150, 300, 700]),
    )
    truth = rng.choice(k, n, p=rng.dirichlet([4] * k))
    loadings = rng.normal(size=(2, p)) * rng.choice([0.3, 0.6, 1.2])
    factors, errors = rng.normal(size=(n, 2)), rng.normal(size=(n, p))
    match shape:
        case "skewed":
            errors = (rng.gamma(3, size=(n, p)) - 3) / np.sqrt(3)
        case "heavy tails":
            errors /= np.sqrt(rng.chisquare(5, (n, 1)) / 3)
        case "curved":
            errors += 0.35 * (factors[:, :1] ** 2 - 1) * rng.normal(size=(k, p))[truth]
        case "bimodal":
            errors += rng.choice([-1.2, 1.2], (n, 1)) * rng.normal(size=(k, p))[truth] / np.sqrt(p)
        case "minor axis":
            loadings[0] = abs(loadings[0]) + 3
    means = rng.normal(size=(k, p))
    whitened = np.linalg.solve(np.linalg.cholesky(loadings.T @ loadings + np.eye(p)), means.T).T
    distances = np.sort(np.linalg.norm(whitened[:, None] - whitened, axis=2))[:, 1]
    means *= rng.uniform(3.2, 5.5) / np.median(distances)
    values = means[truth] + (factors @ loadings + errors) * rng.lognormal(0, 0.25, k)[truth, None]
    values = (values - values.mean(0)) / values.std(0)
    if shape == "rounded":
        values = (values * rng.uniform(1.5, 3, p) + rng.uniform(2, 6, p)).round().clip(0, 12)
    if shape == "lognormal":
        values = np.exp(values * rng.uniform(0.1, 0.8, p))
    return values, truth


def draw_population(kind, rng):
    n, p, correlation = rng.choice([60, 150, 400, 1000]), rng.choice([2, 3, 5, 10]), rng.choice([0, 0.5])
    if kind == "Likert trait":
        p, correlation = 8, 0.5
    normal = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(
        size=(n, 1)
    )
    values = {
        "normal": normal,
        "uniform": ndtr(normal),
        "lognormal": np.exp(normal),
        "exponential": -np.log(ndtr(normal)),
        "t": normal / np.sqrt(rng.chisquare(3, (n, 1))),
        "zero-inflated": np.exp(normal) * (rng.random((n, p)) > 0.4),
        "Likert trait": (normal + 3).round().clip(1, 5),
    }
    return pd.DataFrame(values[kind]).add_prefix("x")


def run_gaussian_search(X, random_state):
    return mx.cluster(X, method="gaussian", assess=False, random_state=random_state).labels


def print_cluster_accuracy(replicate_count, rng):
    with tempfile.TemporaryDirectory() as directory:
        for shape in SHAPES:
            for replicate in range(replicate_count):
                values, truth = draw_clusters(shape, rng)
                frame = pd.DataFrame(values).add_prefix("x").assign(truth=truth)
                frame.to_csv(Path(directory, f"{shape}-{replicate}.csv"), index=False)
        methods = METHODS | {"Gaussian by BIC": Method(run_gaussian_search, k_known=False)}
        runs = mx.Study(tables=directory, methods=methods, replicates=1).run().table
    runs["shape"] = runs["table"].astype(str).str.split("-").str[0]
    runs["ari"] = runs["ari"].fillna(0)
    print(runs.pivot_table("ari", "shape", "method", margins=True, margins_name="mean ARI").round(2))
    given = runs[runs["method"] == "K given"]
    error = (given["stated"] - given["misclassification"]).abs().mean()
    coverage = given["misclassification"].between(given["stated_low"], given["stated_high"]).mean()
    print(f"Stated misclassification, K given: MAE {error:.3f}, coverage {coverage:.0%}\n")


def print_population_counts(replicate_count, rng):
    results = [(kind, mx.cluster(draw_population(kind, rng))) for kind in POPULATIONS * replicate_count]
    rows = [(kind, result.n_groups == 1, result.n_clusters == 1) for kind, result in results]
    table = pd.DataFrame(rows, columns=["population", "one group", "one cluster"])
    print(table.pivot_table(index="population", margins=True).round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=6, help="tables of each shape")
    parser.add_argument("--populations", type=int, default=15, help="samples of each population")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.populations:
        print_population_counts(arguments.populations, np.random.default_rng(arguments.seed))
    if arguments.tables:
        print_cluster_accuracy(arguments.tables, np.random.default_rng(arguments.seed))
