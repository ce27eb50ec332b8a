"""Count models of the articles of 915 biochemists (Long 1990), against flexmix 2.3-18, MASS and pscl.

Usage: python benchmarks/count_references.py biochemists.csv
"""

import sys

import pandas as pd

import mixtura as mx
from mixtura.distributions import NegativeBinomial, Poisson

TOLERANCE = 0.02
# The distribution, the number of components, and the peer's log-likelihood and parameter count.
REFERENCES = [
    (Poisson("art"), 2, -1624.7223, 3),
    (Poisson("art"), 3, -1604.7528, 5),
    (NegativeBinomial("art"), 1, -1609.9367, 2),
    (Poisson("art", zero_inflated=True), 1, -1679.3911, 2),
]


def compare_with_references(path):
    """Print a row for each reference, and return whether all agree."""
    frame = pd.read_csv(path)
    print("| Model | K | Log-likelihood | Peer | Parameters | Peer |\n| --- | --- | --- | --- | --- | --- |")
    agreements = []
    for distribution, k, log_likelihood, n_parameters in REFERENCES:
        fit = mx.FiniteMixture([distribution], k, random_state=0).fit(frame)
        cells = [fit.model_, k, f"{fit.log_likelihood_:.4f}", log_likelihood, fit.n_parameters_, n_parameters]
        print("|", " | ".join(map(str, cells)), "|")
        agreements.append(
            abs(fit.log_likelihood_ - log_likelihood) < TOLERANCE and fit.n_parameters_ == n_parameters
        )
    return all(agreements)


if __name__ == "__main__":
    sys.exit(0 if compare_with_references(sys.argv[1]) else 1)
