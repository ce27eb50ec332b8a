"""Covariate models against poLCA and StepMix: `python benchmarks/reference_covariates.py DIRECTORY`.

DIRECTORY holds cheating.csv and election.csv, the tables of the R package poLCA. Log-likelihoods must agree to 0.02,
coefficients to 0.005 and standard errors to 5%. poLCA's own standard errors come from the scores, so those for
cheating are from the Hessian of a direct maximisation.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mixtura as mx


def compare(description, value, expected, tolerance):
    is_close = abs(value - expected) <= tolerance
    print(f"| {description} | {value:.4f} | {expected} | {'yes' if is_close else 'NO'} |")
    return is_close


def check_fit(description, table, covariate, k, approach, log_likelihood, estimates, errors=()):
    """`estimates` and `errors` are the covariate's, by descending estimate."""
    result = mx.cluster(table, k=k, method="latent", covariates=covariate, approach=approach, assess=False)
    rows = result.tables["covariates"].query("term == @covariate").sort_values("estimate", ascending=False)
    description = f"{description}, {approach}"
    if log_likelihood:
        yield compare(
            f"{description}: log-likelihood", result.to_dict()["log_likelihood"], log_likelihood, 0.02
        )
    for value, expected in zip(rows["estimate"], estimates, strict=True):
        yield compare(f"{description}: {covariate}", value, expected, 0.005)
    for value, expected in zip(rows["standard_error"], errors, strict=False):
        yield compare(f"{description}: standard error", value, expected, 0.05 * expected)


def check_references(directory):
    cheating = pd.read_csv(directory / "cheating.csv")
    yield from check_fit("cheating", cheating, "GPA", 2, "one-step", -429.6384, [-0.8425], [0.2686])
    cheating = cheating.dropna()
    yield from check_fit("cheating", cheating, "GPA", 2, "two-step", None, [-0.8099], [0.3023])
    yield from check_fit("cheating", cheating, "GPA", 2, "ml", None, [-0.7031])
    yield from check_fit("cheating", cheating, "GPA", 2, "bch", None, [-0.7144])
    election = pd.read_csv(directory / "election.csv")
    election = election[[*election.columns[:12], "PARTY"]]
    expected = (-16222.3234, [0.7933, -0.5744], [0.063, 0.062])
    yield from check_fit("election, complete rows", election.dropna(), "PARTY", 3, "one-step", *expected)
    yield from check_fit("election", election, "PARTY", 3, "one-step", -20609.2728, [0.7796, -0.6018])


if __name__ == "__main__":
    print("| Figure | mixtura | Reference | Agrees |\n| --- | --- | --- | --- |")
    sys.exit(not np.all(list(check_references(Path(sys.argv[1])))))
