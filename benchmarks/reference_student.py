"""Student t and noise fits against the recorded optima of teigen 2.2.2 and mclust 6.0.0.

python benchmarks/reference_student.py AIS_CSV BANKRUPTCY_CSV OUTLIERS_CSV

Each file has its classes in a column `truth`. The exit status is 1 if a fit differs from its reference.
"""

import sys

import pandas as pd

import mixtura as mx
from mixtura.distributions import Gaussian, StudentT
from mixtura.metrics import adjusted_rand

TOLERANCE = 0.02

if __name__ == "__main__":
    ais, bankruptcy, outliers = map(pd.read_csv, sys.argv[1:])
    shared, varying = (StudentT(model="VVV", df=df) for df in ("shared", "varying"))
    cases = [
        ("ais, varying df", ais, varying, {}, -4631.8713, 157),
        ("ais, shared df", ais, shared, {}, -4634.4019, 156),
        ("bankruptcy", bankruptcy, shared, {}, -642.6458, 12),
        ("bankruptcy, from its classes", bankruptcy, shared, {"init": bankruptcy["truth"]}, -646.0054, 12),
        (
            "outliers, with noise",
            outliers,
            Gaussian(model="VVV"),
            {"n_components": 3, "noise": True},
            793.6477,
            46,
        ),
    ]
    print("| Fit | Log-likelihood | Peer | Parameters | Peer | ARI |\n| --- | --- | --- | --- | --- | --- |")
    matches = []
    for name, table, distribution, options, log_likelihood, n_parameters in cases:
        estimator = mx.FiniteMixture([distribution], random_state=0, **({"n_components": 2} | options))
        fit = estimator.fit(table.drop(columns="truth"))
        print(
            f"| {name} | {fit.log_likelihood_:.4f} | {log_likelihood} | {fit.n_parameters_} | {n_parameters} "
            f"| {adjusted_rand(table['truth'], fit.labels_):.3f} |"
        )
        matches.append(
            abs(fit.log_likelihood_ - log_likelihood) < TOLERANCE and fit.n_parameters_ == n_parameters
        )
    sys.exit(0 if all(matches) else 1)
