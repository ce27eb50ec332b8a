"""Regression and growth mixtures against flexmix 2.3-18, lcmm 2.2.2 and a direct maximisation, over 20 seeds.

Usage: python benchmarks/reference_regression.py DIRECTORY

The directory holds npreg.csv (from flexmix), biochemists.csv (Long 1990) and data_hlme.csv (from lcmm).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mixtura as mx
from mixtura.distributions import Growth, Regression

N_SEEDS = 20
LOG_LIKELIHOOD_TOLERANCE = 0.02
STANDARD_ERROR_TOLERANCE = 0.05  # relative

SLOPES = Growth("Y ~ Time", "ID", random="Time")
# The table, the distribution, K, the peer's log-likelihood and parameter count, and one component's coefficients
# with their standard errors.
REFERENCES = [
    (
        "npreg",
        Regression("yn ~ x + I(x**2)"),
        2,
        -642.5320,
        9,
        {"Intercept": (14.713, 1.32), "x": (9.848, 0.59), "I(x ** 2)": (-0.9685, 0.055)},
    ),
    (
        "npreg",
        Regression("yp ~ x", "poisson"),
        2,
        -440.6403,
        5,
        {"Intercept": (1.8643, 0.174), "x": (-0.1619, 0.039)},
    ),
    ("biochemists", Regression("art ~ fem + mar + kid5 + phd + ment", "poisson"), 2, -1561.0709, 13, {}),
    ("data_hlme", SLOPES, 1, -795.7469, 6, {}),
    ("data_hlme", SLOPES, 2, -784.2687, 9, {"Intercept": (30.971, 0.450), "Time": (-0.042, 0.141)}),
    ("data_hlme", SLOPES, 3, -781.7747, 12, {}),
    ("data_hlme", Growth("Y ~ Time", "ID"), 2, -990.4629, 6, {}),
]


def compute_error_ratios(fit, coefficients):
    """Our standard error over the peer's, for the component whose estimate is nearest to each of `coefficients`."""
    ratios = []
    for name, (estimate, error) in coefficients.items():
        rows = fit.parameters_[fit.parameters_["parameter"] == name]
        ratios.append(rows["standard_error"][(rows["estimate"] - estimate).abs().idxmin()] / error)
    return np.array(ratios)


def compare_with_references(directory):
    """Print a row for each reference, and return whether all agree."""
    print(
        "| Table | Model | K | Lowest log-likelihood | Peer | Parameters | Peer | Standard errors / peer's |"
    )
    print("| --- " * 8 + "|")
    agreements = []
    for name, distribution, k, log_likelihood, n_parameters, coefficients in REFERENCES:
        frame = pd.read_csv(directory / f"{name}.csv")
        fits = [mx.FiniteMixture([distribution], k, random_state=seed).fit(frame) for seed in range(N_SEEDS)]
        fit = min(fits, key=lambda fit: fit.log_likelihood_)
        ratios = compute_error_ratios(fit, coefficients)
        cells = [
            name,
            distribution.formula,
            k,
            f"{fit.log_likelihood_:.4f}",
            log_likelihood,
            fit.n_parameters_,
        ]
        print("|", " | ".join(map(str, [*cells, n_parameters, ratios.round(3)])), "|")
        agreements += [
            abs(fit.log_likelihood_ - log_likelihood) < LOG_LIKELIHOOD_TOLERANCE,
            fit.n_parameters_ == n_parameters,
            *(np.abs(ratios - 1) < STANDARD_ERROR_TOLERANCE),
        ]
    return all(agreements)


if __name__ == "__main__":
    sys.exit(0 if compare_with_references(Path(sys.argv[1])) else 1)
