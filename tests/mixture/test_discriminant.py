import numpy as np
import pandas as pd
import pytest
from samples import BLOB_LABELS, BLOBS, R
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixtura as mx
from mixtura.distributions.covariance_models import MODELS

DA = mx.DiscriminantAnalysis
KINDS = [
    {"model": "linear"},
    {"model": "quadratic"},
    {"model": "auto"},
    {"model": "VVV", "n_components": [1, 2]},
]


def errors(fit, X, y):
    return np.flatnonzero(fit.predict(X) != y).tolist()


def log_joint(fit, X):
    """Each row's weighted log-density under each component, from the cells that it has."""
    mixture, joint = fit.mixture_, []
    for row, seen in zip(X, ~np.isnan(X), strict=True):
        parts = zip(mixture.means[:, seen], mixture.covariances[:, seen][:, :, seen], strict=True)
        joint.append([multivariate_normal(*part).logpdf(row[seen]) for part in parts])
    return np.log(mixture.weights) + joint


def rings(n, seed):
    """Each class is two blobs, at opposite corners of a square."""
    rng = np.random.default_rng(seed)
    corners = rng.integers(2, size=(n, 2))
    return 4 * corners + rng.normal(size=(n, 2)), corners.sum(1) % 2


@pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")
@parametrize_with_checks([DA()])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


def test_linear_rule_on_iris_is_that_of_mass(iris, species):
    fit = DA("linear").fit(iris, species)
    assert errors(fit, iris, species) == [70, 83, 133]
    np.testing.assert_allclose(fit.predict_proba(iris)[70], [0, 0.2532282, 0.7467718], atol=1e-7)
    first, second = (
        [0.8293776, 1.5344731, 2.2012117, 2.8104603],
        [0.02410215, 2.1645212, 0.9319212, 2.8391879],
    )
    np.testing.assert_allclose(abs(fit.scalings_.T), [first, second], atol=1e-7)
    np.testing.assert_allclose(fit.explained_variance_ratio_, [0.9912, 0.0088], atol=5e-5)
    within = pd.DataFrame(fit.transform(iris)).groupby(species).cov().groupby(level=1).mean()
    np.testing.assert_allclose(within, np.eye(2), atol=1e-12)
    assert fit.cross_validate(iris, species, n_folds=150).confusion.tolist() == [
        [50, 0, 0],
        [0, 48, 2],
        [0, 1, 49],
    ]


def test_quadratic_rule_has_unbiased_covariances(iris, species):
    fit = DA("quadratic").fit(iris, species)
    np.testing.assert_allclose(fit.mixture_.covariances, [np.cov(rows.T) for rows in np.split(iris, 3)])
    np.testing.assert_allclose(fit.predict_proba(iris), softmax(log_joint(fit, iris), axis=1), atol=1e-12)
    assert fit.cross_validate(iris, species, n_folds=150).error == pytest.approx(4 / 150)


@pytest.mark.parametrize("model", MODELS)
def test_likelihood_is_that_of_the_rows_themselves(iris, model):
    fit = DA(model).fit(iris[:130], BLOB_LABELS[:130])
    true_class_log_joint = log_joint(fit, iris[:130])[np.arange(130), BLOB_LABELS[:130]]
    assert fit.log_likelihood_ == pytest.approx(true_class_log_joint.sum(), abs=1e-8)


def test_bic_chooses_among_the_models(iris, species):
    fit = DA("plain").fit(iris, species)
    assert (fit.model_, fit.n_parameters_) == ("VEV", 38)
    table = fit.selection_.set_index("model")
    assert DA("linear").fit(iris, species).bic_ == pytest.approx(table.bic["EEE"])
    assert DA("quadratic").fit(iris, species).bic_ == pytest.approx(table.bic["VVV"])


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_a_mixture_per_class_learns_what_one_gaussian_cannot(model):
    (X, y), (new, truth) = rings(600, 0), rings(5000, 1)
    fit = DA(model, "auto", random_state=0).fit(X, y)
    flip = norm.cdf(-2)
    assert fit.n_components_.tolist() == [2, 2]
    assert 1 - fit.score(new, truth) == pytest.approx(2 * flip * (1 - flip), abs=0.01)
    assert fit.expected_error() == pytest.approx(2 * flip * (1 - flip), abs=0.015)
    assert fit.priors_ @ fit.overlap().matrix[[0, 1], [1, 0]] == pytest.approx(
        fit.expected_error(), abs=0.002
    )
    assert DA(model, {0: 1, 1: 3}, random_state=0).fit(X, y).n_components_.tolist() == [1, 3]


@pytest.mark.parametrize("priors", [[1, 1, 8], {"virginica": 0.8, "setosa": 0.1, "versicolor": 0.1}])
def test_priors_follow_bayes_rule(iris, species, priors):
    odds = DA("linear").fit(iris, species).predict_proba(iris) * [1, 1, 8]
    result = DA("linear", priors=priors).fit(iris, species).predict_proba(iris)
    np.testing.assert_allclose(result, odds / odds.sum(1, keepdims=True), atol=1e-12)


def test_cross_validation_agrees_with_the_overlap_where_the_model_holds():
    truth = mx.simulate(3, 4, average_overlap=0.1, random_state=0)
    X, y = truth.sample(6000, random_state=0)
    fit = DA("quadratic", random_state=0).fit(X, y)
    np.testing.assert_allclose(fit.means_, truth.means, atol=0.02)
    validation = fit.cross_validate(X, y)
    assert validation.error == pytest.approx(np.mean(validation.predicted != y))
    assert abs(validation.error - fit.expected_error()) < 3 * validation.standard_error


def test_cross_validation_is_not_fooled_by_overfitting():
    X, y = R(0).randn(60, 40), np.arange(60) % 2
    fit = DA("linear", random_state=0).fit(X, y)
    assert fit.score(X, y) > 0.85
    assert fit.cross_validate(X, y).error > 0.35


@pytest.mark.parametrize("blank", [np.nan, -1])
def test_unlabelled_rows_join_the_fit(iris, blank):
    known = np.arange(150) % 10 == 0
    y = np.where(known, BLOB_LABELS, blank)
    fit = DA("VVV", semi_supervised=True).fit(iris, y)
    joint = log_joint(fit, iris)
    memberships = np.where(known[:, None], np.eye(3)[BLOB_LABELS], softmax(joint, axis=1))
    np.testing.assert_allclose(fit.means_, memberships.T @ iris / memberships.sum(0)[:, None], atol=1e-4)
    assert len(errors(fit, iris, BLOB_LABELS)) < len(
        errors(DA("quadratic").fit(iris[known], BLOB_LABELS[known]), iris, BLOB_LABELS)
    )


def test_unlabelled_rows_are_otherwise_left_out(iris, species):
    y = [None if i % 3 == 0 else np.nan if i == 1 else name for i, name in enumerate(species)]
    known = pd.notna(y)
    np.testing.assert_allclose(DA().fit(iris, y).bic_, DA().fit(iris[known], species[known]).bic_)


@pytest.mark.parametrize("options", KINDS)
def test_rows_with_missing_values(options):
    truth = mx.simulate(3, 5, average_overlap=0.03, homogeneous=True, random_state=1)
    X, y = truth.sample(3000, random_state=0)
    X[(R(0).rand(*X.shape) < 0.25) & (np.arange(5) > 0)] = np.nan
    fit, scales = DA(**options, random_state=0).fit(X, y), np.sqrt(truth.covariances[0].diagonal())
    np.testing.assert_allclose((fit.means_ - truth.means) / scales, 0, atol=0.12)
    np.testing.assert_allclose(
        (fit.mixture_.covariances - truth.covariances) / np.outer(scales, scales), 0, atol=0.17
    )
    np.testing.assert_allclose(fit.predict_proba(X[:40]), softmax(log_joint(fit, X[:40]), axis=1), atol=1e-9)
    assert np.isfinite(fit.transform(X)).all()


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("change", [lambda X: X * 1e-8, lambda X: X * 1e8, lambda X: X + 1e9])
def test_units_and_offsets_play_no_part(options, change):
    fit = DA(**options, random_state=0).fit(change(BLOBS), BLOB_LABELS)
    between = np.linspace([0, 0], [8, 1], 50)
    assert fit.score(change(BLOBS), BLOB_LABELS) == 1
    expected = DA(**options, random_state=0).fit(BLOBS, BLOB_LABELS).predict_proba(between)
    np.testing.assert_allclose(fit.predict_proba(change(between)), expected, atol=1e-5)


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("mix", [0, 1])
def test_a_column_that_gives_the_classes_away_decides_and_is_named(options, mix):
    t, noise = np.repeat([0, 1], 20), R(0).randn(40)
    X = np.c_[noise, t + mix * noise]
    with pytest.warns(mx.errors.DataWarning, match=r"olumn 1 .* constant"):
        assert DA(**options).fit(X, t).score(X, t) == 1


@pytest.mark.parametrize("extra", [BLOBS.sum(1), np.full(150, 0.1)])
@pytest.mark.parametrize("has_missing", [False, True])
def test_a_redundant_column_is_named_and_left_out(extra, has_missing):
    X = np.c_[BLOBS, extra]
    X[::7, 0] = np.nan if has_missing else X[::7, 0]
    with pytest.warns(mx.errors.DataWarning, match="Column 2"):
        fit = DA("linear").fit(X, BLOB_LABELS)
    np.testing.assert_allclose(
        fit.predict_proba(X), DA("linear").fit(X[:, :2], BLOB_LABELS).predict_proba(X[:, :2])
    )


@pytest.mark.parametrize("options", KINDS)
def test_a_far_row_is_named_and_left_out_unless_it_is_its_class(options):
    X = np.r_[BLOBS, [[1e6, 1e6]]]
    with pytest.warns(mx.errors.DataWarning, match="Row 150"):
        fit = DA(**options, random_state=0).fit(X, [*BLOB_LABELS, 0])
    assert fit.bic_ == pytest.approx(DA(**options, random_state=0).fit(BLOBS, BLOB_LABELS).bic_)
    assert DA("linear").fit(X, [*BLOB_LABELS, 3]).predict(X[-1:]) == 3


def test_more_columns_than_rows():
    y = np.arange(230) % 2
    X = R(0).randn(230, 120) + y[:, None] * 0.7
    assert DA().fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.97
    with pytest.raises(mx.InputError, match="needs 122 rows in the pooled classes, not 30"):
        DA("linear").fit(X[:30], y[:30])


def test_a_tiny_class_rules_out_only_the_models_that_need_more(iris, species):
    with pytest.warns(mx.errors.DataWarning, match="virginica"):
        fit = DA(n_components=[1, 2], random_state=0).fit(iris[:101], species[:101])
    assert errors(fit, iris[:100], species[:100]) == []
    for model in ("quadratic", "VVV"):
        with pytest.raises(mx.InputError, match="needs 5 rows in class 'virginica', not 3"):
            DA(model).fit(iris[:103], species[:103])


@pytest.mark.parametrize("options", KINDS)
def test_weights_are_repeated_rows(iris, species, options):
    counts = R(0).randint(4, size=150)
    weighted = DA(**options, random_state=0).fit(iris, species, sample_weight=counts)
    repeated = DA(**options, random_state=0).fit(iris.repeat(counts, 0), species.repeat(counts))
    assert weighted.bic_ == pytest.approx(repeated.bic_)
    np.testing.assert_allclose(weighted.predict_proba(iris), repeated.predict_proba(iris), atol=1e-5)


def test_threads_and_layout_change_nothing():
    X, y = mx.simulate(3, 6, average_overlap=0.05, random_state=0).sample(200_000, random_state=0)
    one, two = DA(n_jobs=1).fit(X, y), DA(n_jobs=2).fit(np.asfortranarray(X), y)
    np.testing.assert_array_equal(one.mixture_.covariances, two.mixture_.covariances)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"model": "cubic"}, BLOB_LABELS, "'linear', 'quadratic', 'auto'"),
        ({"priors": [0.5, 0.5]}, BLOB_LABELS, "each of the 3 classes"),
        ({"priors": {0: 1, 1: 1, 5: 1}}, BLOB_LABELS, r"classes \[0, 1, 2\]"),
        ({"n_components": 0}, BLOB_LABELS, "n_components"),
        ({"n_components": 60}, BLOB_LABELS, "In class 0"),
        ({}, np.zeros(150), "one class"),
        ({}, BLOBS[:, 0], "continuous"),
        ({}, BLOB_LABELS[:9], "each of 150 rows"),
    ],
)
def test_bad_input_is_named(options, y, message):
    with pytest.raises(mx.InputError, match=message):
        DA(**options).fit(BLOBS, y)


def test_a_saved_classifier_predicts_the_same(iris, species, tmp_path):
    fit = DA("linear", 2, random_state=0).fit(iris, species)
    mx.save(fit, tmp_path / "model.json")
    np.testing.assert_array_equal(
        mx.load(tmp_path / "model.json").predict_proba(iris), fit.predict_proba(iris)
    )


def test_shrunken_covariances_are_those_of_a_mixture_with_certain_memberships():
    X, y = mx.simulate(3, 3, average_overlap=0.01, random_state=0).sample(120, 0)
    X = X + 100 * np.eye(3)[y]
    known = mx.DiscriminantAnalysis("shrunken-EII").fit(X, y)
    result = mx.GaussianMixture(model="shrunken-EII", init=y).fit(X)
    components = result.predict([X[y == k].mean(0) for k in range(3)])
    np.testing.assert_allclose(
        known.mixture_.covariances, result.covariances_[components], rtol=1e-3, atol=1e-7
    )
    # They differ only in the weights: two parameters here, and their strength there.
    assert known.bic_ == pytest.approx(result.bic_, abs=2 * np.log(120))


@pytest.mark.parametrize(
    ("classes", "no_label"),
    [(["a", "b", "c"], None), (["a", "b", "c"], np.nan), ([0, 1, 2], pd.NA), ([0, 1, 2], -1)],
)
def test_score_skips_rows_without_a_label(classes, no_label):
    labels = np.array(classes, dtype=object)[BLOB_LABELS]
    fit = DA("linear", semi_supervised=True).fit(BLOBS, labels)
    labels[:20] = classes[1] if labels[0] != classes[1] else classes[0]  # misclassified rows
    weights = np.arange(len(labels)) % 5
    is_correct = (fit.predict(BLOBS) == labels)[10:]
    labels[:10] = no_label
    assert 0.5 < is_correct.mean() < 1
    assert fit.score(BLOBS, labels.tolist()) == pytest.approx(is_correct.mean())
    assert fit.score(BLOBS, labels, weights) == pytest.approx(np.average(is_correct, weights=weights[10:]))
