"""Poisson mixtures against flexmix: one start of each from the same partition, and our whole search."""

from functools import partial

import numpy as np
from harness import Timing, measure_warm_time, run_r

import mixtura as mx
from mixtura.distributions import Poisson
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.runtime.blocks import Block

TARGET = 50
EM_TOLERANCE = 0.01  # in log-likelihood

# FLXMCmvpois is flexmix's fastest driver for counts without covariates.
FLEXMIX_SCRIPT = """
work <- function() fit <<- flexmix(
  X ~ 1, cluster = labels[, 1] + 1, model = FLXMCmvpois(), control = list(iter.max = 1000, minprior = 0)
)
seconds <- measure_best_time(work, 0.5)
c(seconds, fit@logLik)
"""


def generate_counts(n, p, k):
    rng = np.random.default_rng(0)
    means = np.array([rng.permutation(np.geomspace(1, 12, k)) for _ in range(p)]).T
    return rng.poisson(means[rng.integers(k, size=n)]).astype(float)


def measure_em_run(fit, X, labels):
    """The seconds and the log-likelihood of EM from `labels` on all rows, without the fixed costs of a `fit` call."""
    models = fit.density_.make_refit_models(X)
    layout = models.make_layout(fit.model_, fit.n_components_)
    tiles = models.column_selection.make_tiles(Block(X, np.ones(len(X)), 0))

    def run_em():
        run = Runs.from_labels(layout, tiles.pad(labels[None]))
        run.advance(tiles, StoppingCriteria(EM_TOLERANCE), 1000)
        return run.objectives[0]

    return measure_warm_time(run_em, 0.2), run_em()


def measure_fit(fit, X):
    return measure_warm_time(partial(fit.fit, X), 0.2), fit.log_likelihood_


def compare_with_flexmix(n, p, k):
    X = generate_counts(n, p, k)
    labels = np.random.default_rng(1).integers(k, size=n)  # flexmix's own kind of start
    peer = run_r("flexmix", FLEXMIX_SCRIPT, X=X, labels=labels)
    fit = mx.FiniteMixture([Poisson()], k, random_state=0)
    results = [
        ("fit with the whole search", measure_fit(fit, X), 1),
        ("fit with one start", measure_fit(mx.FiniteMixture([Poisson()], k, init=labels), X), TARGET),
        ("EM of one start alone", measure_em_run(fit, X, labels), TARGET),
    ]
    for name, (seconds, log_likelihood), target in results:
        gap = f"; peer's optimum {peer[1] - log_likelihood:+.2f}" if peer else ""
        description = f"Poisson mixture, n={n:,}, p={p}, K={k}, {name}{gap}"
        yield Timing(description, seconds, {"flexmix, one start": peer and peer[0]}, target)


def time_poisson_mixtures():
    for size in [(200, 1, 2), (200, 4, 3), (2000, 4, 3), (20_000, 4, 3), (200_000, 1, 2), (200_000, 4, 3)]:
        yield from compare_with_flexmix(*size)


if __name__ == "__main__":
    print(Timing.HEADER)
    for timing in time_poisson_mixtures():
        print(timing, flush=True)
