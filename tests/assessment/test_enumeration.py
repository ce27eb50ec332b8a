import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixtura as mx
from mixtura.analysis.references import resolve_citations
from mixtura.assessment.vuong import compute_chi_square_tail


@pytest.fixture(scope="module")
def analysis():
    return mx.cluster(mx.datasets.carcinoma(), k="1-4", enumerate=True, assess=False)


@pytest.mark.parametrize("threshold", [0.1, 5.0, 300.0])
def test_tail_matches_closed_forms(threshold):
    assert compute_chi_square_tail(np.full(5, 2.0), threshold) == pytest.approx(
        stats.chi2.sf(threshold / 2, 5)
    )
    # 3 χ²₂ - χ²₂ is the difference of exponential variables with the means 6 and 2.
    expected = 6 / (6 + 2) * np.exp(-threshold / 6)
    assert compute_chi_square_tail(np.array([3.0, 3, -1, -1, 0]), threshold) == pytest.approx(
        expected, rel=1e-9, abs=0
    )


def test_vlmr_matches_naive_derivatives():
    rng = np.random.default_rng(0)
    x = rng.normal(2.4 * (rng.random(200) < 0.3))

    def compute_log_densities(theta):
        if len(theta) == 2:
            return stats.norm.logpdf(x, *theta)
        return np.log(stats.norm.pdf(x[:, None], theta[:2], theta[2]) @ [theta[3], 1 - theta[3]])

    def differentiate(function, theta):
        steps = 1e-4 * np.eye(len(theta))
        return np.array([function(theta + step) - function(theta - step) for step in steps]) / 2e-4

    estimator = mx.GaussianMixture(2, "E", random_state=0).fit(x[:, None])
    alternative = np.r_[
        estimator.means_.ravel(), estimator.covariances_[0, 0, 0] ** 0.5, estimator.weights_[0]
    ]
    scores, covariances = [], np.zeros((6, 6))
    for theta, span, sign in [(alternative, slice(4), 1), (np.r_[x.mean(), x.std()], slice(4, 6), -1)]:
        scores.append(differentiate(compute_log_densities, theta))
        hessian = differentiate(lambda theta: differentiate(compute_log_densities, theta).sum(1), theta)
        influences = np.linalg.solve(hessian, scores[-1])
        covariances[span, span] = sign * influences @ influences.T
    weights = np.linalg.eigvals(np.vstack(scores) @ np.vstack(scores).T @ covariances).real
    statistic = 2 * (estimator.log_likelihood_ - stats.norm.logpdf(x, x.mean(), x.std()).sum())
    expected = (rng.chisquare(1, (400_000, 6)) @ weights > statistic).mean()
    actual = estimator.enumerate_components(x[:, None], n_bootstrap=1)["vlmr_p"][1]
    assert expected > 0.002
    assert actual == pytest.approx(expected, abs=4 * np.sqrt(expected / 400_000))


def test_carcinoma_has_three_classes(analysis):
    table = analysis.tables["enumeration"]
    assert table["n_components"].tolist() == [1, 2, 3, 4]
    np.testing.assert_allclose(table["log_likelihood"], [-524.465, -317.257, -293.705, -289.286], atol=1e-3)
    assert table["blrt_p"][1:3].tolist() == [1 / 200] * 2
    assert table["vlmr_p"][1:3].max() < 0.01
    assert table.loc[3, ["blrt_p", "vlmr_p"]].min() > 0.05
    assert table["n_best_starts"].between(2, table["n_starts"]).all()
    first = analysis.to_dict()["enumeration"][0]
    assert first["blrt_p"] is first["vlmr_p"] is None


def test_estimator_gives_the_same_table_on_any_threads(analysis):
    estimator = mx.LatentClass(range(1, 5), random_state=0, n_jobs=3)
    table = estimator.enumerate_components(mx.datasets.carcinoma())
    pd.testing.assert_frame_equal(table, analysis.tables["enumeration"])
    assert "density_" not in vars(estimator)


def test_proportions_and_average_probabilities(analysis):
    expected = pd.DataFrame(analysis.probabilities).groupby(analysis.labels).mean()
    np.testing.assert_allclose(analysis.tables["average_probabilities"], expected, atol=1e-12)
    actual = analysis.model.compute_average_probabilities(mx.datasets.carcinoma().astype(str))
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    shares = [analysis.probabilities.mean(0), np.bincount(analysis.labels) / 118]
    np.testing.assert_allclose(analysis.tables["proportions"], shares, atol=1e-4)


def test_methods_cite_both_tests(analysis):
    paragraph, _ = resolve_citations(analysis.result.methods)
    assert "McLachlan, 1987" in paragraph
    assert "Lo et al., 2001; Vuong, 1989" in paragraph
    assert "subsample" not in paragraph


def test_bootstrap_stops_early_under_the_null():
    X = np.random.default_rng(0).normal(size=(100, 2))
    row = mx.GaussianMixture(2, "EEI", random_state=0).enumerate_components(X).iloc[1]
    assert row["n_bootstrap"] < 100
    assert row["blrt_p"] == 20 / (row["n_bootstrap"] + 1)


def test_frequencies_equal_repeated_rows():
    rows = mx.datasets.carcinoma()
    patterns = rows.value_counts().reset_index()
    estimator = mx.LatentClass(3, random_state=0)
    expected = estimator.enumerate_components(rows, n_bootstrap=1)
    actual = estimator.enumerate_components(patterns[rows.columns], patterns["count"], n_bootstrap=1)
    columns = ["bic", "vlmr_p", "bootstrap_rows"]
    np.testing.assert_allclose(actual[columns], expected[columns], rtol=1e-2)


def test_command_has_a_table_for_each_named_model(cli):
    text = cli("fit", "--enumerate", "--k", 2, "--model", "EEI,VVI", "--no-assess").out
    assert text.index("Enumeration of model VVI") < text.index("Enumeration of model EEI")
    assert "--enumerate does not apply" in cli("fit", "--enumerate", "--method", "kmeans").err


def test_shrunken_model_is_followed_by_a_plain_one(iris):
    estimator = mx.GaussianMixture(3, ["shrunken-EEI", "VEV", "EII"], random_state=0)
    table = estimator.enumerate_components(iris, n_bootstrap=1)
    assert table["model"].tolist() == ["shrunken-EEI"] * 3 + ["VEV"] * 3
    assert table["vlmr_p"].notna().tolist() == [False] * 4 + [True] * 2


def test_enumerate_replaces_the_consensus():
    document = mx.cluster(mx.datasets.faithful(), k=2, enumerate=True, assess=False).to_dict()
    assert document["criterion"] == "bic"
    assert document["enumeration"][1]["log_likelihood"] == pytest.approx(document["log_likelihood"], abs=0.01)
