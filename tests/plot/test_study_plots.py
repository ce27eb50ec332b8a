import numpy as np
import pytest

from mixtura import InputError
from mixtura.plot import study as plots
from mixtura.plot import style
from mixtura.study import Study


@pytest.fixture(scope="module")
def results():
    grid = {"n_components": 2, "n_features": [2, 4], "max_overlap": [0.3, 0.01, 0.1, 0.2], "n_samples": 80}
    return Study(grid, ["kmeans", "true-parameters"], replicates=6).run(n_jobs=1)


@pytest.fixture
def ax():
    return style.create_panels()[1][0]


def test_medians_are_sorted_within_selected_cells(results, ax):
    plots.medians(results, ax=ax, n_features=4)
    expected = results.medians().query("n_features == 4").sort_values("max_overlap")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), expected[["max_overlap", "ari"]])
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--"]
    with pytest.raises(InputError, match="Give n_features a value"):
        plots.medians(results, ax=ax)


def test_fitted_curves_match_their_points(results, ax):
    fit = results.regress()
    _, _, curve, points = plots.fitted_curves(fit, ax=ax).lines
    rows = fit.predictors["n_features"] == 4
    np.testing.assert_array_equal(points.get_ydata(), fit.observed[rows])
    assert curve.get_ydata()[-1] == pytest.approx(fit.fitted[rows][0])


def test_residual_plots_show_every_cell(results, ax):
    fit = results.regress(model="logistic")
    points = plots.residuals(fit, "n_features", ax).lines[-1].get_xydata()
    np.testing.assert_allclose(points, np.c_[fit.predictors["n_features"], fit.observed - fit.fitted])
    assert sum(bar.get_height() for bar in plots.residual_histogram(fit, ax).patches) == 8
