import itertools

import numpy as np
import pytest
from samples import BLOB_LABELS, BLOBS, R
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.multivariate.factor import Factor

import mixtura as mx
from mixtura.metrics import adjusted_rand, relabel

SHARINGS = list(itertools.product(["shared", "varying"], repeat=2))


def simulate(n, p, k, q, loadings="varying", uniquenesses="varying", missing=0.0, spread=1.5):
    rng = np.random.default_rng(0)
    means = spread * rng.normal(size=(k, p))
    slopes = rng.normal(size=(k if loadings == "varying" else 1, p, q)) * np.ones((k, 1, 1))
    noise = rng.uniform(0.3, 1.5, (k if uniquenesses == "varying" else 1, p)) * np.ones((k, 1))
    y = rng.integers(k, size=n)
    X = means[y] + np.einsum("npq,nq->np", slopes[y], rng.normal(size=(n, q)))
    X += rng.normal(size=(n, p)) * np.sqrt(noise[y])
    X[rng.random(X.shape) < missing] = np.nan
    return X, y, (means, slopes, noise)


def log_likelihood(X, weights, means, loadings, uniquenesses):
    """With the covariances written out, for one pattern of missing values at a time."""
    covariances = loadings @ loadings.mT + uniquenesses[:, None] * np.eye(X.shape[1])
    total, present = 0.0, ~np.isnan(X)
    for seen in np.unique(present[present.any(1)], axis=0):
        rows = X[(present == seen).all(1)][:, seen]
        parts = zip(means[:, seen], covariances[:, seen][:, :, seen], strict=True)
        joint = np.column_stack([multivariate_normal(*part).logpdf(rows) for part in parts])
        total += logsumexp(joint + np.log(weights), axis=1).sum()
    return total


@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
@parametrize_with_checks([mx.FactorMixture()])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("q", [1, 2, 3])
def test_one_component_is_maximum_likelihood_factor_analysis(q):
    X = simulate(400, 9, 1, q)[0]
    fit, peer = mx.FactorMixture(1, q).fit(X), Factor(X, q, method="ml").fit(tol=1e-12, maxiter=1000)
    loadings = fit.loadings_[0] / X.std(0)[:, None]
    np.testing.assert_allclose(fit.uniquenesses_[0] / X.var(0), peer.uniqueness, atol=2e-4)
    np.testing.assert_allclose(loadings @ loadings.T, peer.loadings @ peer.loadings.T, atol=2e-4)
    information = fit.loadings_[0].T / fit.uniquenesses_[0] @ fit.loadings_[0]
    np.testing.assert_allclose(information, np.diag(np.sort(information.diagonal())[::-1]), atol=1e-9)
    assert fit.n_parameters_ == 18 + 9 * q - q * (q - 1) // 2


def test_one_component_has_the_uniquenesses_of_factanal():
    X = simulate(400, 6, 1, 2)[0]
    np.testing.assert_allclose(
        mx.FactorMixture(1, 2).fit(X).uniquenesses_[0] / X.var(0),
        [0.226, 0.16383, 0.40548, 0.12463, 0.3235, 0.78116],
        atol=1e-4,
    )


def test_a_heywood_case_converges_and_is_named(iris):
    with pytest.warns(mx.errors.DataWarning, match="Heywood case.*column 2"):
        fit = mx.FactorMixture(1, 1).fit(iris)
    assert fit.converged_
    # In the limit the factor is that column, and the others are regressed on it.
    np.testing.assert_allclose(fit.uniquenesses_[0] / iris.var(0), 1 - np.corrcoef(iris.T)[2] ** 2, atol=1e-3)


@pytest.mark.filterwarnings("ignore:A uniqueness")
def test_a_factor_too_many_does_not_make_the_fit_crawl():
    tables = [
        R(seed).randn(600, 2) @ R(seed + 50).randn(2, 8) + R(seed + 99).randn(600, 8) for seed in range(12)
    ]
    fits = [mx.FactorMixture(1, 3).fit(X) for X in tables]
    assert all(fit.converged_ for fit in fits)
    assert np.median([fit.n_iter_ for fit in fits]) < 800


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("loadings", "uniquenesses"), SHARINGS)
def test_the_fit_is_a_maximum_of_the_likelihood(loadings, uniquenesses, missing):
    X = simulate(500, 7, 2, 3, loadings, uniquenesses, missing)[0]
    options = {"loadings": loadings, "uniquenesses": uniquenesses, "tol": 1e-12, "random_state": 0}
    fit = mx.FactorMixture(2, 2 + (loadings == "shared"), **options).fit(X)
    actual = (fit.means_, fit.loadings_, fit.uniquenesses_)
    assert fit.log_likelihood_ == pytest.approx(log_likelihood(X, fit.weights_, *actual), abs=1e-6)
    assert fit.score_samples(X).sum() == pytest.approx(fit.log_likelihood_, abs=1e-6)
    steps = [
        1e-4 * R(0).randn(*each.shape[sharing == "shared" :])
        for each, sharing in zip(actual, ("varying", loadings, uniquenesses), strict=True)
    ]
    steps[2] = steps[2] * fit.uniquenesses_
    for sign in (1, -1):
        moved = (each + sign * step for each, step in zip(actual, steps, strict=True))
        assert log_likelihood(X, fit.weights_, *moved) < fit.log_likelihood_


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("loadings", "uniquenesses"), SHARINGS)
def test_recovers_known_parameters(loadings, uniquenesses, missing):
    X, y, (means, slopes, noise) = simulate(4000, 10, 2, 2, loadings, uniquenesses, missing)
    fit = mx.FactorMixture(2, 2, random_state=0).fit(X)
    order = [np.bincount(fit.labels_[y == k]).argmax() for k in range(2)]
    assert fit.model_ == "F2-" + "".join("VE"[each == "shared"] for each in (loadings, uniquenesses))
    scales = np.sqrt((slopes**2).sum(2) + noise)
    common = fit.loadings_[order] @ fit.loadings_[order].mT - slopes @ slopes.mT
    np.testing.assert_allclose((fit.means_[order] - means) / scales, 0, atol=0.1)
    np.testing.assert_allclose(common / scales[:, None] / scales[:, :, None], 0, atol=0.12)
    np.testing.assert_allclose((fit.uniquenesses_[order] - noise) / scales**2, 0, atol=0.12)


@pytest.mark.parametrize(("n", "p", "k", "q"), [(500, 12, 3, 2), (400, 20, 2, 5), (300, 8, 1, 1)])
def test_chooses_components_and_factors(n, p, k, q):
    X, y, _ = simulate(n, p, k, q)
    fit = mx.FactorMixture(random_state=0).fit(X)
    assert (fit.n_components_, fit.n_factors_) == (k, q)
    assert np.mean(relabel(y, fit.labels_) == y) > 0.98
    assert fit.bic_ == pytest.approx(fit.selection_.bic.min())
    assert not fit.selection_.duplicated(["model", "n_components"]).any()


def test_more_columns_than_rows():
    X, y, _ = simulate(150, 300, 3, 2, "shared", "shared", spread=0.4)
    fit = mx.FactorMixture(range(1, 5), [1, 2, 3], random_state=0).fit(X)
    assert (fit.model_, adjusted_rand(y, fit.labels_)) == ("F2-EE", 1)


def test_two_columns_have_no_factor():
    fit = mx.FactorMixture(random_state=0).fit(BLOBS)
    assert (fit.n_factors_, adjusted_rand(BLOB_LABELS, fit.labels_)) == (0, 1)


def test_weights_are_repeated_rows():
    X, counts = simulate(200, 6, 2, 1, missing=0.1)[0], R(0).randint(4, size=200)
    weighted = mx.FactorMixture(2, 1, random_state=0).fit(X, sample_weight=counts)
    repeated = mx.FactorMixture(2, 1, random_state=0).fit(X.repeat(counts, 0))
    assert weighted.bic_ == pytest.approx(repeated.bic_)
    np.testing.assert_allclose(weighted.loadings_, repeated.loadings_, atol=1e-4)


def test_units_offsets_and_threads_play_no_part():
    X, units = simulate(300, 6, 2, 1)[0], 10.0 ** np.array([-8, 8, 0, 3, -3, 1])
    plain = mx.FactorMixture(2, 1, random_state=0, n_jobs=1).fit(X)
    moved = mx.FactorMixture(2, 1, random_state=0, n_jobs=2).fit((X + 1e6) * units)
    assert moved.log_likelihood_ == pytest.approx(plain.log_likelihood_ - 300 * np.log(units).sum(), abs=1e-4)
    np.testing.assert_allclose(moved.loadings_ / units[:, None], plain.loadings_, atol=1e-4)


def test_a_redundant_column_is_left_out_and_still_described():
    X = simulate(300, 6, 2, 1)[0]
    with pytest.warns(mx.errors.DataWarning, match="Column 6"):
        fit = mx.FactorMixture(2, 1, random_state=0).fit(np.c_[X, X[:, 0] - X[:, 1]])
    np.testing.assert_allclose(fit.loadings_[:, 6], fit.loadings_[:, 0] - fit.loadings_[:, 1])
    rows = fit.sample(10)[0]
    np.testing.assert_allclose(rows[:, 6], rows[:, 0] - rows[:, 1])


def test_samples_scores_and_imputations_follow_the_fit():
    fit = mx.FactorMixture(2, 2, random_state=0).fit(simulate(500, 8, 2, 2, spread=10)[0])
    rows, labels = fit.sample(40_000)
    np.testing.assert_allclose(np.cov(rows[labels == 1].T), fit.covariances_[1], atol=0.15)
    row, seen = rows[labels == 1][:1], np.arange(8) > 1
    for used in (seen | True, seen):
        pull = np.linalg.solve(fit.covariances_[1][used][:, used], (row[0] - fit.means_[1])[used])
        np.testing.assert_allclose(
            fit.factor_scores(np.where(used, row, np.nan))[0], pull @ fit.loadings_[1, used]
        )
    expected = fit.means_[1] + fit.covariances_[1][:, seen] @ pull
    np.testing.assert_allclose(fit.impute(np.where(seen, row, np.nan))[0], expected)
    np.testing.assert_allclose(fit.predict_proba(np.full((1, 8), np.nan))[0], fit.weights_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_factors": 4}, "limit for 4 usable columns"),
        ({"n_factors": -1}, "n_factors"),
        ({"n_factors": []}, "n_factors"),
        ({"loadings": "equal"}, "'shared', 'varying' or 'auto'"),
    ],
)
def test_bad_options_are_named(iris, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.FactorMixture(**options).fit(iris)


def test_a_saved_fit_predicts_the_same_and_can_be_assessed(tmp_path):
    X, y, _ = simulate(400, 8, 2, 1, missing=0.1, spread=0.7)
    fit = mx.FactorMixture(2, 1, random_state=0).fit(X)
    mx.save(fit, tmp_path / "model.json")
    loaded = mx.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.predict_proba(X))
    wrong = mx.metrics.misclassification(y, fit.labels_)
    assert mx.assess(loaded, X, random_state=0).misclassification == pytest.approx(wrong, abs=0.04)


@pytest.mark.parametrize("offset", [0, 5e3, 1e12])
def test_one_component_from_moments_equals_the_fit_to_all_rows(offset):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 7)) + rng.normal(size=(3000, 7))
    X = (X + offset) * np.logspace(-3, 3, 7)
    weights = rng.uniform(0.5, 2, len(X))
    fit = mx.FactorMixture(1, 2).fit(X, sample_weight=weights)
    expected = mx.FactorMixture(1, 2, init=np.zeros(len(X))).fit(X, sample_weight=weights)
    assert fit.log_likelihood_ == pytest.approx(expected.log_likelihood_, abs=1e-5)
    assert fit.uniquenesses_ == pytest.approx(expected.uniquenesses_, rel=1e-4)
