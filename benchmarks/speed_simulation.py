"""Overlap and simulation against MixSim.

`python benchmarks/speed_simulation.py FILE` instead compares with MixSim's recorded overlaps: a JSON list of
objects with weights, means, covariances, matrix, average, maximum and generalized.
"""

import json
import sys
from pathlib import Path

import numpy as np
from harness import Timing, measure_warm_time, run_r

import mixtura as mx


def _compare_simulation(label, repeats, options, r_options, k, p, target):
    """The mean time of a mixture, since the work differs from draw to draw."""
    seconds = (
        measure_warm_time(lambda: [mx.simulate(k, p, **options, random_state=s) for s in range(100)], 0.3)
        / 100
    )
    r_code = f"for (i in 1:{repeats}) MixSim({r_options}, K = {k}, p = {p})"
    peer = run_r("MixSim", f"set.seed(1); measure_best_time(function() {r_code}, 0) / {repeats}")
    return Timing(f"One mixture, K={k}, p={p}, {label}", seconds, {"MixSim": peer}, target)


def time_simulate():
    average = ("average overlap 0.05", {"average_overlap": 0.05}, "BarOmega = 0.05")
    spherical = (
        "spherical, maximum 0.1",
        {"max_overlap": 0.1, "spherical": True},
        "MaxOmega = 0.1, sph = TRUE",
    )
    both = ("average 0.05, maximum 0.15", {"average_overlap": 0.05, "max_overlap": 0.15}, "0.05, 0.15")
    for (label, *options), k, p, repeats in [
        (spherical, 2, 2, 100),
        (spherical, 2, 10, 200),
        (average, 5, 2, 10),
        (average, 10, 2, 4),
        (average, 5, 5, 40),
        (both, 4, 5, 40),
        (average, 10, 10, 20),
        (average, 5, 25, 20),
        (average, 30, 15, 3),
    ]:
        yield _compare_simulation(label, repeats, *options, k, p, target=20 if p == 2 else 2)


def time_overlap_and_sample():
    for k, p, n in [(5, 2, 1000), (10, 10, 100_000), (5, 100, 10_000)]:
        mixture = mx.simulate(k, p, average_overlap=0.001, random_state=0)
        parameters = (mixture.weights, mixture.means, mixture.covariances)
        overlap, sample = run_r(
            "MixSim",
            f"S <- array(t(S), c({p}, {p}, {k})); w <- c(w); c(measure_best_time(function() overlap(w, M, S), 0.3), "
            f"measure_best_time(function() simdataset({n}, w, M, S), 0.3))",
            w=mixture.weights,
            M=mixture.means,
            S=mixture.covariances.reshape(k, -1),
        ) or (None, None)
        seconds = measure_warm_time(lambda parameters=parameters: mx.Mixture(*parameters).overlap(), 0.3)
        yield Timing(f"Overlap, K={k}, p={p}", seconds, {"MixSim": overlap})
        seconds = measure_warm_time(lambda mixture=mixture, n=n: mixture.sample(n, 0), 0.3)
        yield Timing(f"A sample of {n:,} rows, K={k}, p={p}", seconds, {"MixSim": sample})


def compute_max_difference(record):
    overlap = mx.Mixture(record["weights"], record["means"], record["covariances"]).overlap()
    names = ("matrix", "average", "maximum", "generalized")
    return max(np.max(np.abs(np.subtract(getattr(overlap, name), record[name]))) for name in names)


if __name__ == "__main__":
    differences = list(map(compute_max_difference, json.loads(Path(sys.argv[1]).read_text())))
    print(f"The largest difference from MixSim in {len(differences)} mixtures is {max(differences):.2g}.")
    sys.exit(int(not max(differences) <= 2e-6))
