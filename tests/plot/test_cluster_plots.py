import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import mixtura as mx
from mixtura import plot
from mixtura.plot.points import MAX_POINTS

MIXTURE = mx.Mixture([0.7, 0.3], [[0, 0], [4, 2e6]], [[[1, 5e5], [5e5, 1e12]], [[2, -1e6], [-1e6, 3e12]]])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def table():
    return mx.datasets.iris().iloc[:, :4]


@pytest.fixture(scope="module")
def fit(table):
    return mx.GaussianMixture(range(1, 5), ["VEV", "EEE"], random_state=0).fit(table)


def get_lines_with_marker(ax, marker):
    return [line for line in ax.lines if line.get_marker() == marker]


def test_ellipse_covers_90_percent_in_any_units(ax):
    plot.scatter(MIXTURE, ax=ax)
    for k, outline in enumerate(get_lines_with_marker(ax, "None")):
        assert MIXTURE.squared_distances(outline.get_xydata())[k] == pytest.approx(stats.chi2.ppf(0.9, 2))
        assert outline.get_color() == plot.color(k)


def test_cluster_keeps_its_rows_and_its_colour(ax, fit, table):
    plot.scatter(fit, table, ["petal.length", 0], ax=ax)
    points = get_lines_with_marker(ax, "s")[0]
    assert points.get_xydata().tolist() == table.iloc[fit.labels_ == 1, [2, 0]].to_numpy().tolist()
    assert (points.get_color(), ax.get_xlabel()) == (plot.color(1), "Petal.Length")


def test_scatter_subsample_keeps_small_cluster(ax):
    X = np.random.default_rng(0).normal(size=(500_000, 2))
    labels = np.arange(500_000) % 1000 == 0
    plot.scatter(labels, X, ax=ax)
    assert len(get_lines_with_marker(ax, "o")[0].get_xdata()) <= MAX_POINTS
    assert len(get_lines_with_marker(ax, "s")[0].get_xdata()) >= 10


def test_outlier_does_not_expand_axis_limits(ax):
    X = np.vstack([MIXTURE.sample(100, 0)[0], [1e9, 0]])
    assert plot.density(MIXTURE, X, 0, ax=ax).get_xlim()[1] < 20


def test_density_matches_marginal(ax):
    x, y = plot.density(MIXTURE, columns=0, ax=ax).lines[0].get_data()
    assert y == pytest.approx(0.7 * stats.norm.pdf(x) + 0.3 * stats.norm.pdf(x, 4, 2**0.5))


def test_outer_contour_holds_95_percent(ax):
    level = plot.density(MIXTURE, columns=[0, 1], ax=ax).collections[0].levels[0]
    assert (MIXTURE.score_samples(MIXTURE.sample(20_000, 1)[0]) > np.log(level)).mean() == pytest.approx(
        0.95, abs=0.01
    )


def test_projection_finds_discriminant_direction(ax):
    labels = np.repeat([0, 1], 200)
    X = np.random.default_rng(0).normal(size=(400, 20)) * 1000
    X[:, 7] = X[:, 7] / 1000 + 8 * labels
    plot.projection(labels, X, ax=ax)
    assert (
        get_lines_with_marker(ax, "o")[0].get_xdata().max()
        < get_lines_with_marker(ax, "s")[0].get_xdata().min()
    )


def test_profiles_are_standard_scores(ax, table, species):
    expected = ((table - table.mean()) / table.std(ddof=0)).groupby(species).mean()
    plot.profiles(species, table, ax=ax)
    assert get_lines_with_marker(ax, "^")[0].get_xdata() == pytest.approx(
        expected.loc["virginica"].to_numpy()
    )


def test_item_profiles_show_the_second_of_two_answers(ax):
    classes = mx.LatentClass(2, random_state=0).fit(mx.datasets.values())
    plot.item_profiles(classes, ax=ax)
    assert get_lines_with_marker(ax, "s")[0].get_xdata() == pytest.approx(
        [table[1, 1] for table in classes.probabilities_]
    )
    with pytest.raises(mx.InputError, match="only items"):
        plot.profiles(classes)


def test_item_bars_show_every_answer_in_every_cluster(ax):
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(rng.choice(["Agree", "Disagree", "Neutral"], (400, 45))).add_prefix("q")
    labels = np.arange(400) % 8
    plot.item_profiles(labels, answers, ax=ax)
    scale = [text.get_text() for text in ax.get_legend().get_texts()]
    assert scale == ["Disagree", "Neutral", "Agree"]
    assert [label.get_text() for label in ax.get_yticklabels()] == list(answers)
    widths = np.reshape([np.ptp(path.vertices[:, 0]) for path in ax.collections[0].get_paths()], (45, 8, 3))
    expected = [pd.crosstab(labels, answers[name], normalize="index")[scale] for name in answers]
    np.testing.assert_allclose(widths / widths.sum(2, keepdims=True), expected)


def test_outlines_stop_at_bounds(ax):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"visits": rng.poisson(0.5, 200), "score": rng.normal(1, 2, 200).clip(0, 3)})
    distributions = [
        mx.distributions.Poisson(["visits"]),
        mx.distributions.Censored(["score"], lower=0, upper=3),
    ]
    plot.scatter(mx.FiniteMixture(distributions, n_components=1).fit(X), X, ax=ax)
    outline = ax.lines[-1].get_xydata()
    assert (*outline.min(0), outline[:, 1].max()) == (0, 0, 3)


def test_selection_circles_selected_model(ax, fit):
    assert plot.selection(fit, ax=ax).lines[-1].get_xydata().tolist() == [[fit.n_components_, fit.bic_]]


def test_heat_map_reads_from_row_to_column(ax):
    assert plot.overlap(MIXTURE, ax=ax).images[0].get_array()[1, 0] == MIXTURE.overlap().matrix[1, 0]


def test_stability_has_a_bar_for_each_cluster(ax, fit, table):
    actual = mx.assess(fit, table, random_state=0)
    assert [bar.get_height() for bar in plot.stability(actual, ax=ax).patches] == actual.stability.tolist()


@pytest.mark.parametrize("make", [mx.KMeans, mx.Hierarchical, mx.DiscriminantAnalysis, mx.MixedMixture])
def test_plots_escape_names_for_every_estimator(make, table, species):
    X = table.set_axis(["$\\bad{ $", "b", "c", "d"], axis=1)
    fit = (make("linear") if make is mx.DiscriminantAnalysis else make(3)).fit(X, species)
    figure = Figure()
    for draw, ax in zip(
        (plot.projection, plot.density, plot.parallel_distribution), figure.subplots(3), strict=True
    ):
        assert len(draw(fit, X, ax=ax).get_legend().get_texts()) == 3
    assert plot.profiles(fit, X, ax=figure.add_subplot()).get_yticklabels()[0].get_text() == r"\$\bad{ \$"
    figure.draw_without_rendering()


def test_plot_error_names_missing_input(fit, table):
    centers = mx.KMeans(2).fit(table)
    for draw, message in [
        (lambda: plot.scatter(centers), "pass them as X"),
        (lambda: plot.uncertainty(centers, table), "needs probabilities"),
        (lambda: plot.selection(centers), "no selection"),
        (lambda: plot.scatter(fit, table, [0, 9]), "no column 9"),
        (lambda: plot.scatter(pd.Series([0, 1]), table), "each of the 150 rows"),
    ]:
        with pytest.raises(mx.InputError, match=message):
            draw()
