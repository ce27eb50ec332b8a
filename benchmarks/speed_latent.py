"""Latent classes against poLCA and StepMix, and Gaussian mixtures with missing cells against StepMix."""

import warnings
from functools import partial

import numpy as np
from harness import Timing, measure_best_time, measure_warm_time, run_r

import mixtura as mx
from mixtura.distributions.categorical import FittedCategorical

STARTS = 10  # one start of EM often ends in a local optimum, so the peers' users take the best of several

POLCA_SCRIPT = """
answers <- as.data.frame(X + 1); set.seed(0)
formula <- as.formula(paste0("cbind(", paste(names(answers), collapse = ","), ") ~ 1"))
work <- function() fit <<- poLCA(formula, answers, {k}, nrep = {starts}, verbose = FALSE, calc.se = FALSE)
seconds <- measure_best_time(work, 0.3)
c(seconds, fit$llik)
"""


def generate_responses(n, n_items, n_levels, n_classes):
    rng = np.random.default_rng(0)
    tables = tuple(rng.dirichlet([2] * n_levels, n_classes) for _ in range(n_items))
    return FittedCategorical(tables).sample(rng.dirichlet([8] * n_classes), n, rng)[0]


def measure_stepmix(X, k, measurement, **options):
    """The seconds and the log-likelihood of StepMix, or None without it."""
    try:
        from stepmix import StepMix
    except ImportError:
        return None
    peer = StepMix(k, measurement=measurement, random_state=0, progress_bar=0, **options)
    with warnings.catch_warnings(action="ignore"):
        return measure_best_time(partial(peer.fit, X), 0.3), peer.score(X) * len(X)


def compare_with_peers(n, n_items, n_levels, k, starts):
    X = generate_responses(n, n_items, n_levels, k)
    fit = mx.LatentClass(k, random_state=0)
    seconds = measure_warm_time(partial(fit.fit, X), 0.3)
    peers = {
        "poLCA": run_r("poLCA", POLCA_SCRIPT.format(k=k, starts=starts), X=X),
        "StepMix": measure_stepmix(X, k, "binary" if n_levels == 2 else "categorical", n_init=starts),
    }
    gaps = ", ".join(f"{name} {peer[1] - fit.log_likelihood_:+.2f}" for name, peer in peers.items() if peer)
    description = (
        f"Latent classes, {n:,} × {n_items} items of {n_levels}, K={k}; peers' starts {starts}, optima {gaps}"
    )
    return Timing(description, seconds, {name: peer and peer[0] for name, peer in peers.items()}, 10)


def time_small_tables():
    for size in [(200, 6, 2, 2), (1000, 10, 2, 3), (2000, 12, 4, 4)]:
        for starts in (STARTS, 1):
            yield compare_with_peers(*size, starts)


def time_large_table():
    yield compare_with_peers(10_000, 20, 3, 4, STARTS)


def time_largest_table():
    for starts in (1, STARTS):
        yield compare_with_peers(100_000, 30, 5, 4, starts)


def time_missing_values():
    for n, p in [(2000, 10), (2000, 30)]:
        X, _ = mx.simulate(3, p, average_overlap=0.01, random_state=0).sample(n, 0)
        X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
        fit = mx.GaussianMixture(3, "VVI", random_state=0)
        peer = measure_stepmix(X, 3, "gaussian_diag_nan", n_init=STARTS)
        description = f"A fifth of the cells missing, VVI, n={n:,}, p={p}, K=3"
        yield Timing(description, measure_warm_time(partial(fit.fit, X), 0.3), {"StepMix": peer and peer[0]})
