"""The search and the selection table, against recorded figures of mclust 6.1.3 and known truths."""

import numpy as np
import pytest
from samples import BLOB_LABELS, BLOBS
from sklearn.exceptions import ConvergenceWarning

import mixtura as mx
from mixtura.metrics import adjusted_rand
from mixtura.mixture.fitting import fit_gaussian


def fit(X, *args, random_state=0, **options):
    return mx.GaussianMixture(*args, random_state=random_state, **options).fit(X)


def test_iris_vev_matches_mclust(iris):
    result = fit(iris, 3, "VEV")
    assert result.log_likelihood_ == pytest.approx(-186.074, abs=2e-3)
    assert (result.n_parameters_, np.bincount(result.labels_).tolist()) == (38, [55, 50, 45])
    assert (result.bic_, result.icl_) == pytest.approx((562.55, 566.47), abs=0.05)
    assert result.mixture_.overlap().maximum == pytest.approx(0.0495, abs=3e-4)


def test_best_plain_model_on_iris_matches_mclust(iris):
    plain = fit(iris, model="plain")
    assert (plain.model_, plain.n_components_, len(plain.selection_)) == ("VEV", 2, 14 * 9)
    assert plain.bic_ == pytest.approx(561.73, abs=0.01)
    everything = fit(iris)
    assert everything.selection_.set_index(["model", "n_components"]).bic["VEV", 2] == pytest.approx(
        plain.bic_
    )
    assert everything.bic_ == everything.selection_.bic.min()


# The BIC and parameter count of mclust with three components on iris.
MCLUST = {
    "EII": (878.76, 15),
    "VII": (853.81, 17),
    "EEI": (813.05, 18),
    "VEI": (779.16, 20),
    "EVI": (797.83, 24),
    "VVI": (744.64, 26),
    "EEE": (632.96, 24),
    "VEE": (605.40, 26),
    "EVE": (666.55, 30),
    "VVE": (636.43, 32),
    "EEV": (644.78, 36),
    "VEV": (562.55, 38),
    "EVV": (656.04, 42),
    "VVV": (580.84, 44),
}


def test_no_model_has_higher_bic_than_mclust(iris):
    table = fit(iris, 3, "plain").selection_.set_index("model")
    assert table.n_parameters.to_dict() == {model: count for model, (_, count) in MCLUST.items()}
    assert [model for model, (bic, _) in MCLUST.items() if table.bic[model] > bic + 0.01] == []
    assert set(table.status) == {"ok"}


def test_old_faithful_selects_eee_with_three_components():
    result = fit(mx.datasets.faithful())
    assert (result.model_, result.n_components_) == ("EEE", 3)
    assert 2314.2 < result.bic_ < 2314.3163


def test_one_column_has_two_plain_models():
    waiting = mx.datasets.faithful()[["waiting"]]
    result = fit(waiting, model="plain")
    assert (set(result.selection_.model), result.model_, result.n_components_) == ({"E", "V"}, "E", 2)
    assert fit(waiting, 2, "VVV").model_ == "V"


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic", "sabic"])
def test_selected_candidate_minimizes_criterion(iris, criterion):
    result = fit(iris, range(1, 6), ["EEE", "VEV", "shrunken"], criterion=criterion)
    best = result.selection_.loc[result.selection_[criterion].idxmin()]
    assert (result.model_, result.n_components_, best.status) == (best.model, best.n_components, "ok")


def test_selection_columns_match_formulas(iris):
    result = fit(iris, 3, "VVV")
    row, probabilities = result.selection_.iloc[0], result.predict_proba(iris).clip(1e-300)
    assert row.aic == pytest.approx(-2 * row.log_likelihood + 2 * 44)
    assert row.sabic == pytest.approx(-2 * row.log_likelihood + 44 * np.log(152 / 24))
    assert row.entropy == pytest.approx(1 + (probabilities * np.log(probabilities)).sum() / (150 * np.log(3)))
    assert row.smallest == 45 / 150


def test_auto_extends_range_while_best_count_is_at_boundary():
    X, truth = mx.simulate(14, 3, max_overlap=1e-3, random_state=0).sample(1400, 0)
    result = fit(X)
    assert result.n_components_ == 14
    assert adjusted_rand(truth, result.labels_) > 0.99


@pytest.mark.parametrize("init", ["emEM", "RndEM", "kmeans", "hierarchical"])
def test_every_init_selects_true_partition(init):
    np.testing.assert_array_equal(fit(BLOBS, range(1, 6), ["EII", "VVV"], init=init).labels_, BLOB_LABELS)


def test_every_seed_finds_global_optimum_of_lattice():
    truth = np.repeat(np.arange(25), 20)
    X = np.random.default_rng(0).normal(size=(500, 2)) + 8 * np.c_[truth // 5, truth % 5]
    for seed in range(3):
        from_truth = fit(X, model="VVV", init=truth).log_likelihood_
        assert fit(X, 25, "VVV", random_state=seed).log_likelihood_ > from_truth - 1e-3
        result = fit(X, 25, random_state=seed)
        assert adjusted_rand(truth, result.labels_) == 1
        assert 2 <= result.n_best_starts_ <= result.n_starts_


def test_sampling_retains_rare_cluster():
    rng = np.random.default_rng(0)
    truth = np.r_[rng.integers(2, size=99_900), np.full(100, 2)]
    X = rng.normal(size=(100_000, 3)) + np.array([[0, 0, 0], [6, 0, 0], [-4, 4, 5]])[truth]
    result = fit(X, range(1, 6), "VVV")
    assert result.n_components_ == 3
    assert (result.labels_[-100:] == 2).mean() > 0.95
    assert result.searched_rows_ < 30_000
    assert result.log_likelihood_ == pytest.approx(result.score_samples(X).sum())


def test_only_trailing_candidates_of_screened_table_stop_early():
    X, _ = mx.simulate(3, 3, average_overlap=0.01, random_state=0).sample(4000, 0)
    result = fit(X, range(1, 5), "plain")
    table = result.selection_
    stopped = table[table.status == "stopped early"]
    assert stopped.bic.min() > result.bic_ + 0.15 * len(X)
    assert not set(stopped.index) & set(table.groupby("n_components").bic.idxmin())
    assert result.bic_ == pytest.approx(fit(X, 3, result.model_).bic_, abs=1e-3)


def test_shrinkage_improves_ari_on_small_samples():
    gains = []
    for seed in range(4):
        X, truth = mx.simulate(6, 8, average_overlap=0.03, random_state=seed).sample(400, seed)
        gains.append(adjusted_rand(truth, fit(X, 6).labels_) - adjusted_rand(truth, fit(X, 6, "VVV").labels_))
    assert np.mean(gains) > 0.05


def test_shrunken_model_converges_where_its_strength_is_near_the_lower_bound():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(8), 22)
    noise = rng.normal(size=(len(labels), 15)) * rng.lognormal(0, 0.8, (8, 15))[labels]
    X = rng.normal(0, 10, (8, 15))[labels] + noise
    assert fit(X, model="shrunken-EEE", init=labels, max_iter=100).converged_


def test_expensive_trailing_models_stop_early_and_keep_the_selection():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(3), 150)
    X = rng.normal(0, 2, (3, 55))[labels] + rng.normal(size=(len(labels), 55))
    result = fit(X, range(1, 4), ["EII", "VII", "VVE"])
    assert (result.model_, adjusted_rand(labels, result.labels_)) == ("EII", 1)
    assert result.selection_.set_index(["model", "n_components"]).status["VVE", 3] == "stopped early"


def test_reaching_max_iter_warns(iris):
    with pytest.warns(ConvergenceWarning):
        result = fit(iris, model="VVV", init=np.arange(150) % 3, max_iter=5)
    assert (result.converged_, result.selection_.status[0]) == (False, "stopped early")


def test_brief_search_selects_same_candidate_and_stops_past_minimum():
    full, brief = (fit_gaussian(BLOBS, brief=brief, random_state=0).summary for brief in (False, True))
    assert brief.best[:2] == full.best[:2]
    assert brief.best.bic == pytest.approx(full.best.bic)
    assert max(row.n_components for row in brief.candidates) == full.best.n_components + 2


@pytest.mark.parametrize(
    ("shape", "transform"),
    [((5, 5), np.eye(2)), ((3, 6), np.diag([1, 100])), ((4, 4), [[1, 0.7], [-0.3, 1]])],
)
def test_auto_passes_local_minimum_of_bic_on_lattice(shape, transform):
    centers = np.indices(shape).reshape(2, -1).T
    truth = np.repeat(np.arange(len(centers)), 20)
    X = (np.random.default_rng(1).normal(size=(len(truth), 2)) + 8 * centers[truth]) @ transform
    result = fit(X)
    assert result.n_components_ == len(centers)
    assert adjusted_rand(truth, result.labels_) > 0.99


@pytest.mark.parametrize("init", ["search", "emEM"])
def test_ok_rows_equal_separate_fits(iris, init):
    table = fit(iris, range(4, 7), ["EEI", "VVI", "EEE"], init=init).selection_.query("status == 'ok'")
    assert len(table) >= 4
    for row in table.itertuples():
        assert fit(iris, row.n_components, row.model, init=init).bic_ == pytest.approx(row.bic, abs=1e-6)


def test_default_search_marks_only_verified_rows_as_ok(iris):
    result = fit(iris)
    table = result.selection_
    assert table.query("status == 'ok' and n_components > 1").bic.tolist() == [result.bic_]
    assert fit(iris, result.n_components_, result.model_).bic_ == pytest.approx(result.bic_, abs=1e-3)
    assert {type(status) for status in table.status} == {str}


def test_candidate_is_built_by_splits_if_independent_starts_collapse():
    # k-means++ gives distant rows their own clusters, on which VVV collapses.
    distant = 75 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [1, 1], [-1, -1], [1, -1], [-1, 1]])
    result = fit(np.r_[BLOBS, distant], 4, "VVV")
    assert adjusted_rand(np.r_[BLOB_LABELS, np.full(8, 3)], result.labels_) == 1


def test_unidentified_latent_class_candidates_are_marked():
    table = mx.LatentClass(range(1, 5), random_state=0).fit(mx.datasets.values()).selection_
    assert table.status.tolist() == ["ok", "ok", "not identified", "not identified"]


@pytest.mark.parametrize(("max_count", "expected"), [(2, True), (4, False)])
def test_verdict_reports_minimum_at_largest_count(max_count, expected):
    analysis = mx.cluster(BLOBS, k=range(1, max_count + 1), model="EII")
    assert (f"BIC still falls at K={max_count}" in str(analysis)) == expected


@pytest.mark.parametrize(("counts", "expected"), [(None, False), (range(1, 3), True)])
def test_verdict_omits_boundary_warning_at_automatic_limit(counts, expected):
    X = np.random.default_rng(0).normal(size=(8, 2)) + np.repeat([0, 50], 4)[:, None]
    analysis = mx.cluster(X, k=counts, method="gaussian")
    assert analysis.n_clusters == 2
    assert ("BIC still falls" in str(analysis)) == expected


def test_huge_range_of_components_is_rejected_without_expansion():
    with pytest.raises(mx.InputError, match="limit of 500"):
        fit(BLOBS, range(1, 10**15))
