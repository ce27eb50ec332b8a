"""`assess`, and its bootstrap test and intervals against mclust's."""

from functools import partial

from harness import Timing, measure_warm_time, run_r

import mixtura as mx

IRIS = mx.datasets.iris().iloc[:, :4].to_numpy()


def generate_sample(n, k, p, overlap):
    return mx.simulate(k, p, average_overlap=overlap, random_state=0).sample(n, 0)[0]


def generate_bootstrap_cases():
    yield "iris", IRIS, "VEV", 2, 999
    yield "Old Faithful", mx.datasets.faithful().to_numpy(), "EEE", 3, 999
    yield "n=2,000, p=5", generate_sample(2000, 3, 5, 0.01), "VVV", 3, 49


def time_bootstrap_test():
    """mclust tests 1 against 2, then 2 against 3 and so on, so the same tests are timed here, fits included."""

    def run_tests(X, model, max_components, bootstrap_count):
        for k in range(1, max_components + 1):
            mx.assess(
                mx.GaussianMixture(k, model, random_state=0).fit(X),
                X,
                test=True,
                n_bootstrap=bootstrap_count,
                random_state=0,
            )

    for name, X, model, k, bootstrap_count in generate_bootstrap_cases():
        call = f'mclustBootstrapLRT(X, "{model}", nboot = {bootstrap_count}, maxG = {k}, level = 0.99, verbose = FALSE)'
        peer = run_r("mclust", f"measure_best_time(function() {call})", X=X)
        seconds = measure_warm_time(partial(run_tests, X, model, k, bootstrap_count))
        yield Timing(
            f"Bootstrap tests up to K={k}, {name}, {model}, {bootstrap_count} samples",
            seconds,
            {"mclust": peer},
            10,
        )


def time_bootstrap_intervals():
    for name, X, model, k, bootstrap_count in generate_bootstrap_cases():
        call = f"MclustBootstrap(fit, nboot = {bootstrap_count}, verbose = FALSE)"
        peer = run_r(
            "mclust",
            f'fit <- Mclust(X, {k}, "{model}", verbose = FALSE); measure_best_time(function() {call})',
            X=X,
        )
        fit = mx.GaussianMixture(k, model, random_state=0).fit(X)
        seconds = measure_warm_time(
            partial(mx.assess, fit, X, intervals=True, n_bootstrap=bootstrap_count, random_state=0)
        )
        yield Timing(
            f"Bootstrap intervals, {name}, {model}, {bootstrap_count} samples", seconds, {"mclust": peer}
        )


def time_assess():
    """No peer does this job."""
    overlapping = generate_sample(1000, 10, 10, 0.05)
    large = generate_sample(1_000_000, 5, 10, 0.01)
    for name, fit, X in [
        ("iris", mx.GaussianMixture(3), IRIS),
        ("n=1,000, K=10, p=10", mx.GaussianMixture(10), overlapping),
        ("n=1,000, K=10, p=10", mx.KMeans(10), overlapping),
        ("n=1,000, K=10, p=10", mx.Hierarchical(10), overlapping),
        ("n=1,000,000, K=5, p=10", mx.GaussianMixture(5, "VVV"), large),
    ]:
        yield Timing(
            f"assess, {type(fit).__name__}, {name}",
            measure_warm_time(partial(mx.assess, fit.fit(X), X, random_state=0)),
            {},
        )
