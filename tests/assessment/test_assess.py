import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import mixtura as mx
from mixtura.assessment.methods import assess_mixture
from mixtura.cli.output import print_json
from mixtura.metrics import misclassification
from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime.threads import limit_threads

R = np.random.RandomState
THIRDS = np.repeat([0, 1, 2], 50)
BLOBS = R(0).randn(150, 2) + np.array([[0, 0], [8, 0], [0, 8.0]])[THIRDS]


def assessed(estimator, X, sample_weight=None, **options):
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    return mx.assess(estimator.fit(X, **weights), X, random_state=0, **weights, **options)


def mixture(n_components, model="VVV"):
    return mx.GaussianMixture(n_components, model, random_state=0)


def two_normals(n, distance, p=1, seed=0):
    truth = np.arange(n) % 2
    return R(seed).randn(n, p) + distance * truth[:, None] * np.eye(p)[0], truth


def assert_honest(assessment, truth, labels, tolerance):
    actual = misclassification(truth, labels)
    assert assessment.misclassification == pytest.approx(actual, abs=tolerance)
    assert assessment.interval[0] <= assessment.misclassification <= assessment.interval[1]


CLUSTERERS = {
    "mixture": lambda: mixture(3),
    "factor": lambda: mx.FactorMixture(3, n_factors=1, random_state=0),
    "k-means": lambda: mx.KMeans(3, random_state=0),
    "ward": lambda: mx.Hierarchical(3),
    "gower": lambda: mx.Hierarchical(3, "average", "gower"),
}


@pytest.mark.filterwarnings("ignore:A uniqueness")
@pytest.mark.parametrize("name", CLUSTERERS)
def test_separate_blobs_are_trusted(name):
    assessment = assessed(CLUSTERERS[name](), np.c_[BLOBS, R(1).randn(150) + 8 * THIRDS])
    assert assessment.misclassification < 0.002
    assert assessment.n_groups == 3
    assert assessment.stability.min() > 0.97
    assert assessment.verdict()[0] == "The 150 rows fall into 3 groups."


def test_many_rows_give_the_bayes_error():
    X, _ = two_normals(4000, 3.0)
    assert assessed(mixture(2, "V"), X).misclassification == pytest.approx(norm.cdf(-1.5), abs=0.01)


def test_the_estimate_allows_for_the_optimism_of_the_fit():
    X, truth = mx.simulate(6, 6, average_overlap=0.15, random_state=0).sample(400, 0)
    fit = mixture(6)
    assert_honest(assessed(fit, X), truth, fit.labels_, 0.12)
    assert 1 - fit.predict_proba(X).max(1).mean() < misclassification(truth, fit.labels_) - 0.3


def test_assess_detects_misassigned_rows_of_kmeans_on_iris(iris, species):
    fit = mx.KMeans(3, random_state=0)
    assessment = assessed(fit, iris)
    assert_honest(assessment, species, fit.labels_, 0.04)
    assert assessment.neighbours[[0, 2]].tolist() == [2, 0]
    assert assessment.groups[1] not in assessment.groups[[0, 2]]
    assert assessment.group_misclassification < 0.001
    assert assessment.confusion.sum(1) * 150 == pytest.approx(assessment.sizes)
    assert 1 - assessment.confusion.trace() == pytest.approx(assessment.misclassification)


@pytest.mark.parametrize("estimator", [mixture(4, "EII"), mx.KMeans(4, random_state=0), mx.Hierarchical(4)])
def test_slices_of_one_population_are_neither_groups_nor_stable(estimator):
    assessment = assessed(estimator, R(0).randn(200, 3))
    assert assessment.verdict()[0] == "No evidence of more than one group."
    assert assessment.stability.min() < 0.75
    assert any(sentence.startswith("Do not rely on") for sentence in assessment.verdict())


def test_one_cluster_has_no_errors():
    assessment = assessed(mixture(1), BLOBS[:50])
    assert (assessment.misclassification, assessment.interval, assessment.neighbours.tolist()) == (
        0,
        (0, 0),
        [-1],
    )
    assert assessment.verdict() == ["No evidence of more than one group."]


def test_units_offsets_and_threads_change_nothing():
    X, _ = two_normals(200, 4.0, p=2)
    with limit_threads(1):
        plain = assessed(mixture(2), X)
    with limit_threads(2):
        assert assessed(mixture(2), X).confusion.tolist() == plain.confusion.tolist()
    moved = assessed(mixture(2), X * [1e-8, 1e8] + [1e-3, 0])
    assert moved.misclassification == pytest.approx(plain.misclassification, abs=0.002)
    assert moved.n_groups == plain.n_groups


def test_weights_are_copies():
    (X, _), counts = two_normals(100, 4.0, p=2), R(1).randint(0, 4, 100)
    weighted, repeated = assessed(mixture(2), X, counts), assessed(mixture(2), X.repeat(counts, axis=0))
    assert weighted.n_rows == counts.sum()
    assert weighted.assessed_rows is None
    assert weighted.misclassification == pytest.approx(repeated.misclassification, abs=0.002)


def test_missing_values_increase_misclassification():
    X, truth = two_normals(600, 5.0, p=3)
    X[R(1).rand(600, 3) < 0.2] = np.nan
    fit = mixture(2)
    assessment = assessed(fit, X)
    assert_honest(assessment, truth, fit.labels_, 0.03)
    assert assessment.misclassification > 0.08
    assert assessment.n_groups == 2


def test_latent_classes_in_text():
    truth = np.arange(600) % 2
    X = np.where(R(2).rand(600, 5) < np.where(truth, 0.75, 0.25)[:, None], "yes", "no")
    fit = mx.LatentClass(2, random_state=0)
    assessment = assessed(fit, X, test=True, intervals=True, n_bootstrap=39)
    assert_honest(assessment, truth, fit.labels_, 0.035)
    assert assessment.n_groups == 2
    assert assessment.test.p_value > 0.05
    assert assessment.intervals.means is None


def test_k_means_of_yes_and_no_is_judged_by_latent_classes():
    truth = np.arange(300) % 2
    X, fit = (R(2).rand(300, 6) < np.where(truth, 0.85, 0.15)[:, None]) * 5, mx.KMeans(2, random_state=0)
    assert_honest(assessed(fit, X), truth, fit.labels_, 0.02)


def test_a_cluster_of_one_outlier_is_no_group():
    assessment = assessed(mx.KMeans(4, random_state=0), np.r_[BLOBS, [[1e6, 1e6]]])
    assert assessment.n_groups == 3
    assert "Do not rely on cluster 3: fewer than 5 rows" in repr(assessment)


def test_items_part_groups_only_if_they_differ():
    rng, truth = R(0), np.arange(600) % 2
    skewed = pd.DataFrame({"income": rng.lognormal(size=600), "sex": rng.choice(["f", "m"], 600)})
    assert assessed(mx.MixedMixture(3, random_state=0), skewed).n_groups == 1
    items = np.where(rng.rand(600, 4) < np.where(truth, 0.9, 0.1)[:, None], "yes", "no")
    table = pd.DataFrame(items, columns=list("abcd")).assign(size=rng.randn(600))
    assert assessed(mx.MixedMixture(2, random_state=0), table).n_groups == 2


@pytest.mark.parametrize("estimator", [mixture(2, "EEI"), mx.KMeans(2, random_state=0)])
def test_more_columns_than_rows(estimator):
    noise = R(0).randn(60, 80)
    assert assessed(estimator, noise).n_groups == 1
    assessment = assessed(estimator, noise + 2 * (np.arange(60) % 2)[:, None])
    assert (assessment.n_groups, assessment.misclassification) == (2, 0)


@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
@pytest.mark.parametrize(
    "X", [np.r_[BLOBS, [[1e6, 1e6]]], np.c_[BLOBS, BLOBS.sum(1), np.ones(150)], BLOBS.round()]
)
def test_outliers_redundant_columns_and_rounding(X):
    assessment = assessed(mixture(3), X)
    assert assessment.n_groups == 3
    assert assessment.misclassification < 0.01


def test_a_large_table_is_sampled_and_keeps_its_small_group():
    X, _ = two_normals(60_000, 4.0, p=2)
    X[:30, 1] += 30
    assessment = assessed(mx.KMeans(3, init=[[0, 0], [4, 0], [2, 30]]), X)
    assert assessment.n_rows == 60_000
    assert f"a sample of {assessment.assessed_rows:,} of the 60,000 rows" in assessment.verdict()[-1]
    assert assessment.n_groups == 3
    assert assessment.misclassification == pytest.approx(norm.cdf(-2), abs=0.004)


def test_a_tree_of_given_distances():
    distances = np.linalg.norm(BLOBS[:, None] - BLOBS, axis=2)
    assessment = assessed(mx.Hierarchical(3, "average", "precomputed"), distances)
    assert assessment.n_groups == 3
    assert "map of the distances" in assessment.verdict()[-1]


@pytest.mark.filterwarnings("ignore:A uniqueness")
@pytest.mark.parametrize("name", ["mixture", "factor", "k-means", "ward"])
def test_a_loaded_model_gives_the_same(name, iris, tmp_path):
    fit = CLUSTERERS[name]().fit(iris)
    mx.save(fit, tmp_path / "model.json")
    loaded = mx.assess(mx.load(tmp_path / "model.json"), iris, random_state=0)
    assert repr(loaded) == repr(mx.assess(fit, iris, random_state=0))


def test_the_numbers_can_start_at_one(iris, capsys):
    assessment = assessed(mx.KMeans(3, random_state=0), iris)
    assert "between clusters 0 and 2" in repr(assessment)
    assert "between clusters 1 and 3" in " ".join(assessment.verdict(first=1))
    assert assessment.table(first=1)["neighbour"].tolist() == (assessment.neighbours + 1).tolist()
    assert "<table" in assessment._repr_html_()
    print_json(assessment.to_dict(first=1))
    assert [cluster["cluster"] for cluster in json.loads(capsys.readouterr().out)["clusters"]] == [1, 2, 3]


def test_bad_input_is_named():
    table = pd.DataFrame(BLOBS, columns=["a", "b"])
    means, tree = mx.KMeans(3).fit(table), mx.Hierarchical(3).fit(BLOBS)
    for fit, X, options, message in [
        (mx.GaussianMixture(), BLOBS, {}, "not fitted"),
        (means, table[["b", "a"]], {}, "in their order: a, b"),
        (means, BLOBS[:, :1], {}, "1 features"),
        (means, table, {"test": True}, "need a likelihood"),
        (means, table, {"sample_weight": [1, 2]}, "sample_weight"),
        (
            means,
            table,
            {"sample_weight": np.full(150, 1 / 150), "weight_type": "frequency"},
            "weight_type='sampling'",
        ),
        (tree, BLOBS[:100], {}, "100 rows, but 150"),
        (mixture(3).fit(BLOBS), BLOBS, {"n_bootstrap": 0}, "n_bootstrap"),
    ]:
        with pytest.raises(mx.InputError, match=message):
            mx.assess(fit, X, **options)


@pytest.mark.parametrize(("chance", "n_groups"), [(0.5, 1), (0.8, 2)])
def test_classes_cut_from_noise_are_one_group(chance, n_groups):
    answers = R(3).rand(400, 6) < np.repeat([chance, 1 - chance], 200)[:, None]
    fit = mx.LatentClass(2, random_state=0).fit(answers)
    assert mx.assess(fit, answers, random_state=0).n_groups == n_groups


@pytest.mark.parametrize(
    ("n_wrong", "words"), [(1.47, "About 1 row ("), (1.6, "About 2 rows ("), (1234, "1,200")]
)
def test_the_verb_agrees_with_the_count(n_wrong, words):
    assessment = mx.assess(mx.KMeans(3, random_state=0).fit(BLOBS), BLOBS, random_state=0)
    sentence = replace(assessment, sizes=np.full(3, 1000.0), misclassification=n_wrong / 3000).verdict()[1]
    assert words in sentence
    assert (") is likely" in sentence) == (n_wrong < 1.5)


def test_a_class_that_wins_no_row_is_assessed():
    mixture = mx.simulate(3, 6, average_overlap=0.1, spherical=True, random_state=506)
    values, _ = mixture.sample(1000, random_state=6)
    answers = np.median(values, axis=0) < values
    fit = mx.LatentClass(3, random_state=0).fit(answers)
    clipped_fit = MixtureFit(fit.density_, fit.labels_.clip(max=1), fit.summary_)
    assessment = assess_mixture(clipped_fit, answers, random_state=0)
    assert assessment.sizes[2] == 0
    assert assessment.confusion[:, 2].sum() > 0.02
