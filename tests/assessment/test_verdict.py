"""The verdict on tables that no Gaussian mixture or latent class model describes well."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

import mixtura as mx
from mixtura.assessment.trait import fit_trait
from mixtura.metrics.heaping import spread_heaps

ONE_GROUP = "No evidence of more than one group."


def assess_fit(estimator, X):
    return mx.assess(estimator.fit(X), X, random_state=0)


def make_split_prone_table():
    """A population that one Gaussian fits badly, far from one that is Gaussian, and labels that halve the latter."""
    X = np.random.default_rng(0).standard_normal((400, 2))
    X[:200, 0] += 3.5 * (np.arange(200) % 2)
    X[200:, 1] += 30
    return X, np.r_[np.zeros(200, int), 1 + (X[200:, 0] > 0)]


@pytest.mark.parametrize("method", ["mixture", "k-means"])
def test_errors_do_not_cross_between_clusters_without_overlap(method):
    X, labels = make_split_prone_table()
    if method == "mixture":
        estimator = mx.GaussianMixture(3, "VII", init=labels)
    else:
        estimator = mx.KMeans(3, init=[X[labels == k].mean(0) for k in range(3)])
    result = assess_fit(estimator, X)
    assert result.n_groups == 2
    assert result.group_misclassification < 0.005
    verdict = " ".join(result.verdict())
    assert "clusters 0 and" not in verdict.partition("Do not rely")[0]
    assert ("of cluster 0 that may form a separate cluster" in verdict) == (method == "k-means")


def test_well_classified_clusters_are_groups_or_said_to_touch():
    openings = set()
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.vstack([rng.normal(size=(150, 4)), *(rng.normal(mean, 3.5, (30, 4)) for mean in (5, -5))])
        openings.add(assess_fit(mx.GaussianMixture(3, "VVI", random_state=0), X).verdict()[0])
    assert ONE_GROUP not in openings
    assert "The 210 rows fall into 3 clusters that touch." in openings


@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize("population", ["lognormal", "standard_cauchy", "exponential", "uniform"])
def test_slices_of_one_population_do_not_touch(population, n_columns):
    X = getattr(np.random.default_rng(1), population)(size=(300, n_columns))
    assert assess_fit(mx.GaussianMixture(2, random_state=0), X).verdict()[0] == ONE_GROUP


def make_answers(trait, rng):
    values = 0.8 * trait[:, None] + 0.6 * rng.standard_normal((len(trait), 7))
    return np.digitize(values, [-1.2, -0.4, 0.4, 1.2])


def test_classes_that_slice_one_trait_are_one_group_under_any_coding():
    rng = np.random.default_rng(0)
    answers = make_answers(rng.standard_normal(400), rng)
    for table in (answers, np.array(list("caebd"))[answers]):
        verdict = assess_fit(mx.LatentClass(3, random_state=0), table).verdict()
        assert verdict[0] == ONE_GROUP
        assert "slices of one continuous trait" in verdict[1]


@pytest.mark.parametrize(("centers", "deviation"), [([-1, 1], 0), ([-1.3, 0, 1.3], 0), ([-1, 1], 0.3)])
def test_ordered_latent_classes_stay_groups(centers, deviation):
    rng = np.random.default_rng(0)
    answers = make_answers(rng.normal(rng.choice(centers, 400), deviation), rng)
    assert assess_fit(mx.LatentClass(len(centers), random_state=0), answers).n_groups == len(centers)


@pytest.mark.parametrize(("name", "n_classes"), [("carcinoma", 3), ("values", 2)])
def test_published_latent_classes_stay_groups(name, n_classes):
    table = getattr(mx.datasets, name)()
    assert assess_fit(mx.LatentClass(n_classes, random_state=0), table).n_groups == n_classes


def test_trait_likelihood_matches_direct_maximization():
    rng = np.random.default_rng(0)
    codes = make_answers(rng.standard_normal(150), rng)[:, :4].clip(1, 3) - 1
    indicators = np.eye(3)[codes].reshape(150, 12)
    indicators[::10, :3] = 0
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def compute_loss(parameters):
        intercepts, slopes = parameters.reshape(2, 4, 3, 1)
        log_probabilities = log_softmax(intercepts + slopes * nodes, axis=1).reshape(12, -1)
        return -logsumexp(indicators @ log_probabilities, axis=1, b=weights / weights.sum()).sum()

    slopes = np.tile([-1.0, 0, 1], 4)
    expected = -minimize(compute_loss, np.r_[np.zeros(12), slopes]).fun
    assert fit_trait(indicators, np.full(4, 3), slopes)[0] == pytest.approx(expected, abs=0.3)


def test_heaped_scale_means_are_one_group():
    rng = np.random.default_rng(0)
    scores = (2.5 + 0.4 * rng.standard_normal((500, 1)) + 0.6 * rng.standard_normal((500, 3))).clip(1, 4)
    X = np.where(rng.random(scores.shape) < [0.2, 0.5, 0.2], scores.round(), (4 * scores).round() / 4)
    labels = np.digitize(X[:, 1], [1.4, 1.9, 2.2, 2.9, 3.2, 3.7])
    assert assess_fit(mx.GaussianMixture(7, "EEE", init=labels), X).verdict()[0] == ONE_GROUP


@pytest.mark.parametrize("deviation", [0.4, 0.8, 1.5])
def test_modes_of_rounded_clusters_are_no_heaps(deviation):
    rng = np.random.default_rng(0)
    column = rng.normal(rng.choice([0, 6, 12], 900), deviation).round()
    assert spread_heaps(column, rng).tolist() == column.tolist()


def test_verdict_names_the_rows_of_a_tiny_cluster():
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 3)), columns=list("abc"))
    table.iloc[[6, 40, 41, 299]] += 10
    verdict = mx.cluster(table, method="gaussian", model="EII", k=2).verdict
    assert verdict[0] == ONE_GROUP
    assert "Cluster 2 is only rows 7, 41, 42, 300." in " ".join(verdict)
    assert "No clear gap" not in " ".join(verdict)


@pytest.mark.parametrize(("correlation", "is_misfit"), [(0.7, True), (0, False)])
def test_verdict_says_that_a_diagonal_model_fits_correlated_columns_badly(correlation, is_misfit):
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal(np.zeros(5), correlation + (1 - correlation) * np.eye(5), 300)
    result = assess_fit(mx.GaussianMixture(3, "EEI", random_state=0), X)
    assert result.misassigned.max() > 0.25
    assert ("Model EEI fits these rows badly" in " ".join(result.verdict())) == is_misfit
