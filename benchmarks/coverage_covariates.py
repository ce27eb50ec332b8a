"""Coverage of the 95% intervals of covariate and outcome effects, which should be 92% to 98%.

`python benchmarks/coverage_covariates.py [--replicates N] [--design NAME]`. Each sample has three classes, a normal
and a binary covariate, and a skewed and a binary outcome. The indicators are scaled to a relative entropy of 0.6 or
0.8. "items" are six binary items, "weighted" adds sampling weights that depend on an item and an outcome, "profiles"
are four Gaussian measurements, and "default" gives those to `mx.cluster` with only `k`.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import optimize, special

import mixtura as mx
from mixtura.distributions import Categorical, Gaussian

N_ROWS = 1000
COEFFICIENTS = np.array([[0, 0, 0], [-0.2, 0.8, -0.5], [-0.6, -0.5, 0.7]])  # classes × (intercept, x, group)
OUTCOME_MEANS = np.array([[0.0, 0.5, 1.0], [0.2, 0.5, 0.7]])  # outcomes × classes
ITEM_SIGNS = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, -1, -1, -1], [-1, -1, -1, -1, -1, -1]])
PROFILE_SIGNS = np.array([[1, 1, 0, 0], [-1, 0, 1, 0], [0, -1, -1, 1]])
APPROACHES = {
    "items": ["one-step", "two-step", "ml", "bch"],
    "weighted": ["one-step", "two-step", "ml", "bch"],
    "profiles": ["one-step", "two-step", "ml", "bch"],
    "default": ["two-step"],
}


def draw_sample(design, separation, n, rng):
    """The indicators, the other columns, the true classes, and each row's log-likelihood in each class."""
    x, group = rng.normal(size=n), rng.random(n) < 0.4
    classes = (np.column_stack([np.ones(n), x, group]) @ COEFFICIENTS.T + rng.gumbel(size=(n, 3))).argmax(1)
    score = OUTCOME_MEANS[0, classes] + (1 + classes / 2) * (rng.exponential(size=n) - 1)
    others = pd.DataFrame({"x": x, "group": 1.0 * group, "score": score})
    others["event"] = 1.0 * (rng.random(n) < OUTCOME_MEANS[1, classes])
    if design in ("items", "weighted"):
        values = 1.0 * (rng.random((n, 6)) < special.expit(separation * ITEM_SIGNS[classes]))
        log_likelihoods = special.log_expit(separation * ITEM_SIGNS * (2 * values[:, None] - 1)).sum(2)
    else:
        values = separation * PROFILE_SIGNS[classes] + rng.normal(size=(n, 4))
        log_likelihoods = -((values[:, None] - separation * PROFILE_SIGNS) ** 2).sum(2) / 2
    return pd.DataFrame(values).add_prefix("y"), others, classes, log_likelihoods


def find_separation(design, entropy):
    def compute_excess(separation):
        _, _, classes, log_likelihoods = draw_sample(design, separation, 50_000, np.random.default_rng(0))
        posteriors = special.softmax(log_likelihoods + np.log(np.bincount(classes)), 1)
        return 1 - special.entr(posteriors).sum(1).mean() / np.log(3) - entropy

    return optimize.brentq(compute_excess, 0.2, 4, xtol=1e-3)


def fit_sample(design, approach, indicators, others, weights):
    """The labels from 0, and the tables of the covariates and outcomes."""
    frame = pd.concat([indicators, others], axis=1)
    options = {"covariates": ["x", "group"], "outcomes": ["score", "event"], "approach": approach}
    if design == "default":
        result = mx.cluster(frame, k=3, assess=False, **options)
        return result.labels, result.result.covariate_effects, result.tables["outcomes"]
    distribution = Gaussian(model="EEI") if design == "profiles" else Categorical()
    fit = mx.FiniteMixture([distribution], 3, random_state=0, n_jobs=1, **options)
    with warnings.catch_warnings(action="ignore"):
        fit.fit(frame, sample_weight=weights)
    return fit.labels_, fit.covariate_effects_, fit.outcomes_


def compute_errors(design, separation, rng):
    """For each approach, the errors of the four slopes and of the six outcome means, and their standard errors."""
    indicators, others, classes, _ = draw_sample(
        design, separation, N_ROWS * (1 + (design == "weighted")), rng
    )
    weights = None
    if design == "weighted":
        rates = 0.25 + 0.25 * (indicators["y0"] + others["event"]).to_numpy()
        is_drawn = rng.random(len(rates)) < rates
        indicators, others, classes, weights = (
            part[is_drawn] for part in (indicators, others, classes, 1 / rates)
        )
    for approach in APPROACHES[design]:
        labels, effects, outcomes = fit_sample(design, approach, indicators, others, weights)
        matched = optimize.linear_sum_assignment(pd.crosstab(labels, classes), maximize=True)[1]
        slopes = effects.tabulate_coefficients(matched.argmin()).query("term != 'Intercept'")
        expected = COEFFICIENTS[matched[matched > 0], 1:].ravel()
        yield f"slopes, {approach}", slopes["estimate"] - expected, slopes["standard_error"]
        if approach.endswith("step"):
            errors = outcomes["estimate"] - OUTCOME_MEANS[:, matched].ravel()
            yield f"outcomes, {approach}", errors, outcomes["standard_error"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--design", choices=APPROACHES, action="append")
    arguments = parser.parse_args()
    print(
        "| Design | Entropy | Effects | Coverage | Root mean square z | Without an estimate |\n"
        + "| --- " * 6
        + "|"
    )
    for design in arguments.design or APPROACHES:
        for entropy in (0.6, 0.8):
            separation = find_separation(design, entropy)
            scores = defaultdict(list)
            for rng in np.random.default_rng(1).spawn(arguments.replicates):
                for name, errors, standard_errors in compute_errors(design, separation, rng):
                    scores[name].extend(errors / standard_errors)
            for name, z in scores.items():
                figures = [f"{np.mean(np.abs(z) < 1.96):.1%}", f"{np.sqrt(np.nanmean(np.square(z))):.2f}"]
                figures.append(f"{np.isnan(z).mean():.1%}")
                print(f"| {design} | {entropy} | {name} | {' | '.join(figures)} |", flush=True)
