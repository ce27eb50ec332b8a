"""Latent class regression and three-step analysis against poLCA and StepMix, each with 10 starts.

mixtura's time includes the standard errors. poLCA's does not, and StepMix has none. poLCA has no third step, so for
a three-step analysis it is timed on the first step alone.
"""

import warnings

import numpy as np
import pandas as pd
from harness import Timing, measure_best_time, measure_warm_time, run_r

import mixtura as mx
from mixtura.distributions import Categorical

STARTS = 10
TARGET = 20

POLCA_SCRIPT = """
answers <- as.data.frame(X + 1); set.seed(0)
formula <- as.formula(paste0("cbind(", paste(names(answers), collapse = ","), ") ~ {terms}"))
answers$x1 <- Z[, 1]; answers$x2 <- Z[, 2]
work <- function() fit <<- poLCA(formula, answers, {k}, nrep = {starts}, verbose = FALSE, calc.se = FALSE)
seconds <- measure_best_time(work, 0.3)
c(seconds, fit$llik)
"""


def generate_questionnaire(n, n_items, n_levels, k):
    rng = np.random.default_rng(0)
    covariates = np.column_stack([rng.normal(size=n), rng.random(n) < 0.4])
    classes = (covariates @ rng.normal(0, 0.7, (2, k)) + rng.gumbel(size=(n, k))).argmax(1)
    thresholds = rng.dirichlet([1.5] * n_levels, (k, n_items)).cumsum(2)[classes, :, :-1]
    return (rng.random((n, n_items, 1)) > thresholds).sum(2).astype(float), covariates


def measure_stepmix(X, Z, k, approach):
    """The seconds and the log-likelihood of the first step or the only one, or None without StepMix."""
    try:
        from stepmix import StepMix
    except ImportError:
        return None
    steps = {"n_steps": 1} if approach == "one-step" else {"n_steps": 3, "correction": approach.upper()}
    peer = StepMix(
        k,
        measurement="binary" if X.max() == 1 else "categorical",
        structural="covariate",
        structural_params={"method": "newton-raphson", "lr": 1.0},
        n_init=STARTS,
        random_state=0,
        progress_bar=0,
        **steps,
    )
    with warnings.catch_warnings(action="ignore"):
        seconds = measure_best_time(lambda: peer.fit(X, Z), 0.3)
        return seconds, peer.score(X, Z if approach == "one-step" else None) * len(X)


def compare_with_peers(n, n_items, n_levels, k, approach):
    X, Z = generate_questionnaire(n, n_items, n_levels, k)
    frame = pd.DataFrame(X).add_prefix("item").assign(x1=Z[:, 0], x2=Z[:, 1])
    fit = mx.FiniteMixture([Categorical()], k, covariates=["x1", "x2"], approach=approach, random_state=0)
    seconds = measure_warm_time(lambda: fit.fit(frame).covariates_, 0.5)
    script = POLCA_SCRIPT.format(terms="x1 + x2" if approach == "one-step" else "1", k=k, starts=STARTS)
    peers = {"poLCA": run_r("poLCA", script, X=X, Z=Z), "StepMix": measure_stepmix(X, Z, k, approach)}
    gaps = ", ".join(f"{name} {peer[1] - fit.log_likelihood_:+.2f}" for name, peer in peers.items() if peer)
    work = "Latent class regression" if approach == "one-step" else f"Three-step ({approach.upper()})"
    description = f"{work}, {n:,} × {n_items} items of {n_levels}, K={k}; peers' optima {gaps}"
    return Timing(description, seconds, {name: peer and peer[0] for name, peer in peers.items()}, TARGET)


def time_small_tables():
    for size in [(300, 6, 2, 2), (1000, 10, 3, 3)]:
        for approach in ("one-step", "ml"):
            yield compare_with_peers(*size, approach)


def time_large_table():
    for approach in ("one-step", "ml"):
        yield compare_with_peers(20_000, 12, 4, 3, approach)
