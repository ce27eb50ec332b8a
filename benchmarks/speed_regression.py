"""Regression mixtures against flexmix, and growth mixtures against lcmm: our whole `fit`, and their 10 starts."""

from functools import partial

import numpy as np
import pandas as pd
from harness import Timing, measure_warm_time, run_r
from scipy.special import expit

import mixtura as mx
from mixtura.distributions import Growth, Regression

TARGET = 20

FLEXMIX_SCRIPT = """
frame <- setNames(data.frame(X), c("y", "failures", "x1", "x2", "x3"))
set.seed(1)
work <- function() fit <<- stepFlexmix(
  {formula}, frame, k = {k}, nrep = 10, model = FLXMRglm(family = "{family}"), verbose = FALSE
)
seconds <- measure_best_time(work, 0.5)
c(seconds, fit@logLik)
"""
# lcmm draws its starts around the fit with one class, and continues the best after `maxiter` iterations.
LCMM_SCRIPT = """
frame <- setNames(data.frame(X), c("y", "time", "id"))
set.seed(1)
work <- function() {{
  one <<- hlme(y ~ time, random = ~{random}, subject = "id", data = frame)
  fit <<- gridsearch(
    hlme(y ~ time, mixture = ~time, random = ~{random}, subject = "id", ng = {k}, data = frame),
    rep = 10, maxiter = 15, minit = one
  )
}}
seconds <- measure_best_time(work, 0.5)
c(seconds, fit$loglik)
"""


def generate_regressions(family, n, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    coefficients = np.array([[1.5, 0.6, -0.3, 0.2], [0.5, -0.5, 0.4, 0.2], [2.2, -0.1, 0.1, -0.5]])
    predictors = np.vecdot(np.c_[np.ones(n), X], coefficients[rng.integers(k, size=n)])
    responses = {
        "gaussian": rng.normal(predictors, 0.3),
        "poisson": rng.poisson(np.exp(predictors)),
        "binomial": rng.binomial(20, expit(2 * predictors - 2)),
    }
    y = responses[family]
    return pd.DataFrame(np.c_[y, 20 - y, X], columns=["y", "failures", "x1", "x2", "x3"])


def generate_trajectories(n_subjects, k):
    """Two to eight visits of each subject, at irregular times."""
    rng = np.random.default_rng(0)
    subjects = np.arange(n_subjects).repeat(rng.integers(2, 9, n_subjects))
    times = rng.uniform(0, 5, len(subjects))
    lines = np.array([[20, -0.5], [28, 0.5], [12, -1.5]])[rng.integers(k, size=n_subjects)]
    lines += rng.normal(0, [1.5, 0.4], lines.shape)
    y = rng.normal(lines[subjects, 0] + lines[subjects, 1] * times, 1.0)
    return pd.DataFrame({"y": y, "time": times, "id": subjects + 1})


def compare_with_peer(description, distribution, k, frame, package, script):
    fit = mx.FiniteMixture([distribution], k, random_state=0)
    seconds = measure_warm_time(partial(fit.fit, frame), 0.5)
    peer = run_r(package, script, X=frame)
    gap = f"; peer's optimum {peer[1] - fit.log_likelihood_:+.2f}" if peer else ""
    return Timing(f"{description}, K={k}{gap}", seconds, {f"{package}, 10 starts": peer and peer[0]}, TARGET)


def time_regression_mixtures():
    for family, n, k in [
        ("gaussian", 200, 2),
        ("gaussian", 2000, 3),
        ("gaussian", 50_000, 2),
        ("poisson", 200, 2),
        ("poisson", 10_000, 2),
        ("binomial", 1000, 3),
    ]:
        formula = f"{'cbind(y, failures)' if family == 'binomial' else 'y'} ~ x1 + x2 + x3"
        script = FLEXMIX_SCRIPT.format(formula=formula, family=family, k=k)
        frame = generate_regressions(family, n, k)
        description = f"Regression mixture, {family}, n={n:,}"
        yield compare_with_peer(description, Regression(formula, family), k, frame, "flexmix", script)


def time_growth_mixtures():
    for n_subjects, random, k in [(100, None, 2), (100, "time", 2), (300, "time", 3), (1000, "time", 2)]:
        script = LCMM_SCRIPT.format(random=random or "-1", k=k)
        description = (
            f"Growth mixture, {n_subjects:,} subjects, {'random slopes' if random else 'no random effects'}"
        )
        frame = generate_trajectories(n_subjects, k)
        yield compare_with_peer(description, Growth("y ~ time", "id", random), k, frame, "lcmm", script)


if __name__ == "__main__":
    print(Timing.HEADER)
    for timings in (time_regression_mixtures(), time_growth_mixtures()):
        for timing in timings:
            print(timing, flush=True)
