"""Whole commands, each as a new process, against the scripts that a user would write with scikit-learn."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time, measure_warm_time

import mixtura as mx
from mixtura.io.files import write_csv

_MIXTURA_SCRIPT = "from mixtura.cli.app import main; main()"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_PEER_SEARCH_SCRIPT = """
import pickle, sys, pandas as pd
from sklearn.mixture import GaussianMixture
X = pd.read_csv(sys.argv[1]).select_dtypes("number").to_numpy()
COUNTS = range(1, 10)
kinds = ("spherical", "diag", "tied", "full")
fits = [GaussianMixture(k, covariance_type=kind, random_state=0).fit(X) for kind in kinds for k in COUNTS]
best = min(fits, key=lambda fit: fit.bic(X))
print(best.means_, best.predict(X))
if sys.argv[2:]:
    pickle.dump(best, open(sys.argv[2], "wb"))
"""
_PEER_PREDICT_SCRIPT = """
import pickle, sys, pandas as pd
model, X = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2]).to_numpy()
probabilities = model.predict_proba(X)
table = pd.DataFrame(probabilities).assign(cluster=probabilities.argmax(1), uncertainty=1 - probabilities.max(1))
table.round(6).to_csv(sys.argv[3])
"""


def _run_script(script, *arguments, **variables):
    environment = (
        os.environ | variables | {"PYTHONDONTWRITEBYTECODE": ""}
    )  # an installed package has its bytecode
    subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], check=True, capture_output=True, env=environment
    )


def _time_script(*command, budget=3):
    return measure_warm_time(partial(_run_script, *command), budget)


def _write_sample(path, n_rows):
    X, _ = mx.simulate(4, 5, average_overlap=0.01, random_state=0).sample(n_rows, random_state=0)
    write_csv(path, pd.DataFrame(X).round(5).add_prefix("x"))
    return path


def time_fit_iris():
    peers = {
        "scikit-learn's 4 × 9": _time_script(_PEER_SEARCH_SCRIPT, mx.datasets.DATA_DIRECTORY / "iris.csv")
    }
    yield Timing(
        "mixtura fit, iris, with its assessment", _time_script(_MIXTURA_SCRIPT, "fit"), peers, target=1
    )
    with tempfile.TemporaryDirectory() as directory:
        yield Timing(
            "The same with --out; the peer draws nothing",
            _time_script(_MIXTURA_SCRIPT, "fit", "--out", directory),
            peers,
            1,
        )


def time_first_fit():
    with tempfile.TemporaryDirectory() as directory:
        run = partial(_run_script, _MIXTURA_SCRIPT, "fit", MIXTURA_CACHE_DIR=directory)
        seconds = measure_best_time(run, budget=0)
    yield Timing("The first mixtura fit, which compiles", seconds, {"the limit": 15}, target=1)


def time_fit_file():
    with tempfile.TemporaryDirectory() as directory:
        path = _write_sample(Path(directory, "data.csv"), 50_000)
        peers = {"scikit-learn's 4 × 9": _time_script(_PEER_SEARCH_SCRIPT, path, budget=1)}
        yield Timing(
            "mixtura fit, 50,000 × 5, with its assessment",
            _time_script(_MIXTURA_SCRIPT, "fit", path, budget=1),
            peers,
        )


def _draw_correlated_table(n_rows, n_columns, n_clusters, spread):
    """Skewed clusters whose columns share four factors, as those of real tables do."""
    rng = np.random.default_rng(0)
    centers = spread * rng.normal(size=(n_clusters, n_columns))
    factors = rng.gamma(4, 0.5, (n_rows, 4)) @ rng.normal(0, 0.6, (4, n_columns))
    values = centers[np.arange(n_rows) % n_clusters] + factors + rng.normal(size=(n_rows, n_columns))
    return pd.DataFrame(values).round(4).add_prefix("x")


def time_fit_shapes():
    """TABLES, separated as in PATH, adds CSV files of numbers, for which the peer tries K to 12."""
    designs = [
        (200, 5, 3, 3, 9, 1.5),
        (570, 30, 2, 1, 9, 1),
        (1500, 36, 6, 1, 9, 2),
        (1800, 61, 10, 1, 12, 2),
    ]
    jobs = [
        (_draw_correlated_table(*design[:4]), *design[4:]) for design in [*designs, (2100, 16, 35, 5, 40, 2)]
    ]
    jobs += [(pd.read_csv(path), 12, 2) for path in os.environ.get("TABLES", "").split(os.pathsep) if path]
    for table, max_count, target in jobs:
        with tempfile.TemporaryDirectory() as directory:
            write_csv(path := Path(directory, "data.csv"), table)
            script = _PEER_SEARCH_SCRIPT.replace("range(1, 10)", f"range(1, {max_count + 1})")
            seconds = _time_script(_MIXTURA_SCRIPT, "fit", path)
            # On tables of this size, more threads slow scikit-learn down.
            for threads, variables in {"all threads": {}, "one thread": _ONE_THREAD}.items():
                peer_seconds = measure_best_time(partial(_run_script, script, path, **variables), budget=4)
                peers = {f"scikit-learn's 4 × {max_count}, {threads}": peer_seconds}
                yield Timing(f"mixtura fit, {len(table):,} × {table.shape[1]}", seconds, peers, target)


def time_predict():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        small, large = (
            _write_sample(directory / "small.csv", 1000),
            _write_sample(directory / "large.csv", 1_000_000),
        )
        _run_script(_MIXTURA_SCRIPT, "fit", small, "--k", 4, "--no-assess", "--out", directory)
        _run_script(_PEER_SEARCH_SCRIPT.replace("range(1, 10)", "[4]"), small, directory / "peer.pickle")
        for path, size in ((small, "1,000"), (large, "1,000,000")):
            peers = {
                "scikit-learn": _time_script(
                    _PEER_PREDICT_SCRIPT, directory / "peer.pickle", path, directory / "peer.csv", budget=1
                )
            }
            seconds = _time_script(
                _MIXTURA_SCRIPT, "predict", directory, path, "--out", directory / "ours.csv", budget=1
            )
            yield Timing(f"mixtura predict, {size} × 5", seconds, peers)


_OTHER_PEER_SCRIPTS = {
    "classify": """
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
print(cross_val_score(QuadraticDiscriminantAnalysis(), table.drop(columns="truth"), table["truth"], cv=10))
""",
    "compare": """
from sklearn.metrics import adjusted_rand_score
print(adjusted_rand_score(table["truth"], table["sign"]), pd.crosstab(table["truth"], table["sign"]))
""",
}


def time_other_commands():
    for n_rows in (1000, 500_000):
        X, truth = mx.simulate(4, 5, average_overlap=0.01, random_state=0).sample(n_rows, random_state=0)
        table = pd.DataFrame(X).round(5).add_prefix("x").assign(truth=truth)
        jobs = {
            "classify": (table, ("--label", "truth", "--model", "quadratic")),
            "compare": (table[["truth"]].assign(sign=(X[:, 0] > X[:, 1]) + 0), ()),
        }
        for command, (rows, options) in jobs.items():
            with tempfile.TemporaryDirectory() as directory:
                write_csv(path := Path(directory, "rows.csv"), rows)
                script = (
                    "import sys, pandas as pd; table = pd.read_csv(sys.argv[1])"
                    + _OTHER_PEER_SCRIPTS[command]
                )
                seconds = _time_script(_MIXTURA_SCRIPT, command, path, *options, budget=1)
                peer_seconds = _time_script(script, path, budget=1)
            yield Timing(f"mixtura {command}, {n_rows:,} rows", seconds, {"scikit-learn": peer_seconds})
