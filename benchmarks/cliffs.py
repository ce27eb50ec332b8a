"""The CPU time of `cluster` with its defaults, as one property of a base table grows.

python benchmarks/cliffs.py [SWEEP ...]

`exponent` is the local slope of log time on log size. A sweep ends at its first timeout.
"""

import math
import signal
import sys
import time
import warnings

import numpy as np
import pandas as pd

import mixtura as mx

TIMEOUT = 40  # seconds of CPU
BASE_TABLE = {"n": 1000, "p": 6, "k": 4}
METHODS = ("gaussian", "t", "skewed", "subspace", "factor", "kmeans", "ward")
KINDS = ("items", "ordinal", "counts", "censored", "mixed", "lognormal")
# Each sweep's varied argument of `measure_cluster`, its values, and the fixed arguments.
SWEEPS = {
    "n": ("n", [1000, 10_000, 100_000, 1_000_000], {}),
    "p": ("p", [15, 60, 240, 2000], {}),
    "k": ("k", [10, 30, 90], {"n": 3000}),
    "missing": ("missing_rate", [0.05, 0.2, 0.5], {"p": 12}),
    "missing-p": ("p", [30, 100, 300], {"missing_rate": 0.1}),
}
for name, fixed in [(m, {"method": m}) for m in METHODS] + [(kind, {"kind": kind}) for kind in KINDS]:
    SWEEPS[f"{name}-n"] = ("n", [1000, 30_000, 300_000], fixed)
    SWEEPS[f"{name}-p"] = ("p", [15, 60, 140, 400], fixed)
    SWEEPS[f"{name}-k"] = ("k", [20], fixed)
    SWEEPS[f"{name}-missing"] = ("p", [6, 40], fixed | {"missing_rate": 0.2})
for name in ("regression", "growth"):
    SWEEPS[f"{name}-n"] = ("n", [1000, 30_000, 300_000], {"kind": name})
    SWEEPS[f"{name}-p"] = ("p", [25], {"kind": name})
    SWEEPS[f"{name}-k"] = ("k", [12], {"kind": name})


def generate_formula_table(n, p, k, n_visits):
    """`k` regressions on `p` predictors, and their options. Each subject has `n_visits` rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    options = {"formula": "y ~ " + " + ".join(table)}
    subjects = np.arange(n) // n_visits
    coefficients = rng.normal(0, 2, (k, p))[rng.integers(k, size=n)[subjects]]
    table["y"] = (table.to_numpy() * coefficients).sum(1) + rng.normal(size=n)[subjects]
    if n_visits == 1:
        return table, options
    table["y"] += rng.normal(size=n)
    return table.assign(subject=subjects), options | {"subject": "subject", "random": "1"}


def generate_table(n, p, k, kind, missing_rate):
    """`k` clusters in `p` columns of one `kind`, and the options that name that kind."""
    if n_visits := {"regression": 1, "growth": 5}.get(kind):
        return generate_formula_table(n, p, k, n_visits)
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (k, p))[rng.integers(k, size=n)] + rng.normal(size=(n, p))
    answers = np.digitize(scores, [-2, -0.7, 0.7, 2]) + 1.0
    values = {
        "items": answers,
        "ordinal": answers,
        "counts": rng.poisson(np.exp(1 + scores / 3)),
        "censored": scores.clip(np.quantile(scores, 0.2, axis=0)),
        "mixed": np.where(np.arange(p) % 2, answers, scores),
        "lognormal": np.exp(scores / 2),
    }.get(kind, scores)
    table = pd.DataFrame(np.where(rng.random((n, p)) < missing_rate, np.nan, values)).add_prefix("x")
    return table, {kind: list(table)} if kind in ("ordinal", "counts", "censored") else {}


def raise_timeout(signal_number, frame):
    raise TimeoutError


def measure_cluster(n, p, k, kind="gaussian", missing_rate=0.0, method="auto"):
    """The seconds of CPU, and the outcome as text."""
    table, options = generate_table(n, p, k, kind, missing_rate)
    start_time = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT)
    try:
        outcome = f"{mx.cluster(table, method=method, **options).n_clusters} of {k} clusters"
    except TimeoutError:
        outcome = "timeout"
    except mx.InputError as error:
        outcome = f"refused: {error}"
    signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - start_time, outcome


def run_sweep(name):
    argument, values, fixed = SWEEPS[name]
    measure_cluster(**BASE_TABLE | fixed | {"n": 100, "p": 4})  # loads the compiled code
    previous = None
    for value in values:
        seconds, outcome = measure_cluster(**BASE_TABLE | fixed | {argument: value})
        exponent = math.log(seconds / previous[0], value / previous[1]) if previous else math.nan
        print(f"{name:<18}{value:>10,}{seconds:>7.1f} s  exponent {exponent:4.1f}  {outcome}", flush=True)
        if outcome == "timeout":
            return
        previous = seconds, value


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, raise_timeout)
    for name in sys.argv[1:] or SWEEPS:
        run_sweep(name)
