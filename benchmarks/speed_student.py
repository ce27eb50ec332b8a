"""Student t mixtures against teigen, and one iteration of t or of noise against the Gaussian's.

The default takes under a minute. With MIXTURA_BENCHMARK_FULL=1 the comparison with teigen goes up to 200,000 rows.
"""

import os
from functools import partial

import numpy as np
from harness import Timing, measure_warm_time, run_r

import mixtura as mx
from mixtura.assessment.refits import Refitter
from mixtura.distributions import Gaussian, StudentT
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.kernels.engine import em

QUICK_SHAPES = [(200, 2, 2), (200, 8, 2), (2000, 5, 4), (20_000, 3, 3)]
FULL_SHAPES = [*QUICK_SHAPES, (20_000, 10, 5), (200_000, 5, 4)]
SAME_OPTIMUM_TOLERANCE = 0.02

# Without dfupdate = "numeric", teigen approximates the M-step of df. `eps` brings it within the tolerance above.
TEIGEN_SCRIPT = """
    fit_once <- function(init) teigen(X, K[1], "UUUU", init = init, scale = FALSE, dfupdate = "numeric",
        eps = c(0.001, 0.01), verbose = FALSE)
    init <- list(); init[[K[1]]] <- labels[, 1] + 1
    seconds <- measure_best_time(function() fit <<- fit_once(init), 0.3)
    list(seconds = seconds, log_likelihood = fit$logl)"""


def generate_sample(n, p, n_components, missing_share=0.0):
    """Clusters with 5 degrees of freedom, and their labels."""
    mixture = mx.simulate(n_components, p, average_overlap=0.01, random_state=n + p)
    X, labels = mixture.sample(n, 0)
    rng = np.random.default_rng(0)
    centers = mixture.means[labels]
    X = centers + (X - centers) * np.sqrt(5 / rng.chisquare(5, (n, 1)))
    return np.where(rng.random(X.shape) < missing_share, np.nan, X), labels


def time_against_teigen():
    """One start is the same k-means partition for both. Ten starts of teigen cost ten times that one."""
    for n, p, n_components in FULL_SHAPES if os.environ.get("MIXTURA_BENCHMARK_FULL") else QUICK_SHAPES:
        X = generate_sample(n, p, n_components)[0]
        labels = mx.KMeans(n_components, random_state=0).fit(X).labels_
        peer = run_r("teigen", TEIGEN_SCRIPT, X=X, labels=labels, K=[n_components])
        distributions = [StudentT(model="VVV", df="varying")]
        for work, init, n_starts, target in [("one start", labels, 1, 20), ("whole search", "search", 10, 1)]:
            estimator = mx.FiniteMixture(distributions, n_components, init=init, random_state=0)
            seconds = measure_warm_time(partial(estimator.fit, X), 0.3)
            description = f"t mixture, {work}, n={n:,}, p={p}, K={n_components}"
            if (
                peer
                and abs(gain := estimator.log_likelihood_ - peer["log_likelihood"]) > SAME_OPTIMUM_TOLERANCE
            ):
                description += f" (log-likelihood {gain:+.2f})"
            name = "teigen" if n_starts == 1 else f"{n_starts} starts of teigen"
            yield Timing(description, seconds, {name: peer and n_starts * peer["seconds"]}, target)


def measure_iteration(distribution, X, labels, noise=False):
    """The time of one plain iteration on one thread, without the setup of a fit."""
    fit = mx.FiniteMixture([distribution], init=labels, noise=noise, tol=0, max_iter=0).fit(X)
    refitter = Refitter(fit.density_.make_refit_models(X), fit.n_components_)
    tiles = refitter.make_tiles(X)
    criteria = StoppingCriteria(0.0)
    start = Runs.from_labels(refitter.layout, tiles.pad(labels[None]))
    start.advance(tiles, criteria, 1)

    def count_iterations():
        run = start.copy_run(0)
        run.advance(tiles, criteria, max(5, 100_000 // len(X)))
        return run.states[0, em.ITERATIONS] - 1

    return measure_warm_time(count_iterations, 0.15) / count_iterations()


def time_iterations():
    """The target of at most 1.5 times the Gaussian's time is a ratio of at least 0.67."""
    for n, p, n_components, model, missing_share in [
        (200, 2, 2, "VVV", 0),
        (2000, 1, 3, "V", 0),
        (2000, 5, 4, "VVV", 0),
        (2000, 5, 4, "VVI", 0),
        (2000, 5, 4, "VVV", 0.1),
        (2000, 5, 4, "VVI", 0.1),
        (20_000, 20, 5, "VVV", 0),
        (200_000, 2, 3, "VVV", 0),
    ]:
        sample = generate_sample(n, p, n_components, missing_share)
        peers = {"Gaussian": measure_iteration(Gaussian(model=model), *sample)}
        shape = f"{model}, n={n:,}, p={p}, K={n_components}, {missing_share:.0%} missing"
        seconds = measure_iteration(StudentT(model=model, df="varying"), *sample)
        yield Timing(f"One iteration of t, {shape}", seconds, peers, 0.67)
        seconds = measure_iteration(Gaussian(model=model), *sample, noise=True)
        yield Timing(f"One iteration with noise, {shape}", seconds, peers, 0.67)
