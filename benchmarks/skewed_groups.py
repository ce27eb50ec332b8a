"""How often `assess` counts the groups correctly where a population takes several Gaussians to describe.

python benchmarks/skewed_groups.py [REPLICATES]
"""

import sys

import numpy as np
import pandas as pd

import mixtura as mx

N_ROWS = 500


def shift_alternate_rows(X, distance):
    return X + distance / np.sqrt(X.shape[1]) * (np.arange(len(X)) % 2)[:, None]


POPULATIONS = {
    "one lognormal": (1, lambda rng, shape: rng.lognormal(size=shape)),
    "one t, 3 df": (
        1,
        lambda rng, shape: rng.normal(size=shape) / np.sqrt(rng.chisquare(3, (shape[0], 1))),
    ),
    "one uniform": (1, lambda rng, shape: rng.random(shape)),
    "two exponential, 5 apart": (2, lambda rng, shape: shift_alternate_rows(rng.exponential(size=shape), 5)),
}


def run_trials(replicates):
    rng = np.random.default_rng(1)
    for name, (n_groups, draw) in POPULATIONS.items():
        for p in [1, 2, 5, 10] * replicates:
            X = draw(rng, (N_ROWS, p))
            fit = mx.GaussianMixture(random_state=rng).fit(X)
            assessment = mx.assess(fit, X, random_state=rng)
            yield {
                "population": name,
                "p": p,
                "components": fit.n_components_,
                "correct": assessment.n_groups == n_groups,
            }


if __name__ == "__main__":
    table = pd.DataFrame(run_trials(int(sys.argv[1]) if len(sys.argv) > 1 else 5))
    print(
        table.pivot_table(["components", "correct"], "population", "p", margins=True, sort=False)
        .round(2)
        .to_string()
    )
