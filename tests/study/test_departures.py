"""Grids of data that break the Gaussian model."""

import numpy as np
import pytest

from mixtura.errors import InputError
from mixtura.report.study import study_report
from mixtura.study import Method, Study
from mixtura.study.design import DEPARTURES

GRID = {"n_components": 2, "n_features": 2, "average_overlap": 0.01, "n_samples": 150}


def test_default_departures_give_the_same_replicate():
    expected = Study(GRID, "kmeans").replicate(3)
    np.testing.assert_array_equal(Study(GRID | DEPARTURES, "kmeans").replicate(3).X, expected.X)


def test_references_take_every_departure_and_outliers_are_not_scored():
    grid = GRID | {"inverse_df": 0.1, "skew": 1, "n_noise": 1, "n_outliers": 9, "missing_rate": 0.1}
    study = Study(grid, ["true-parameters", "EM-from-truth"], replicates=1)
    replicate = study.replicate(0)
    assert replicate.X.shape == (159, 3)
    assert np.isnan(replicate.X).any()
    table = study.run(n_jobs=1).table
    assert table["failure"].isna().all()
    is_wrong = replicate.mixture.predict(replicate.X[:, :2]) != replicate.y
    assert table["misclassification"][0] == pytest.approx(is_wrong[replicate.y >= 0].mean())
    assert list(table["n_clusters"]) == [2, 2]


def test_departures_are_regressed_and_reported():
    grid = GRID | {"inverse_df": [0, 0.2, 0.4], "missing_rate": [0, 0.2, 0.4]}
    results = Study(grid, ["emEM"], replicates=4, response="misclassification").run(n_jobs=1)
    assert results.regress(model="linear").uncentred["missing_rate"] > 0
    assert "inverse_df" in study_report(results)


def test_method_may_return_a_departure_that_the_grid_lacks():
    def count_noise(X, truth):
        return {"labels": truth, "n_noise": 7}

    assert Study(GRID, count_noise, replicates=1).run(n_jobs=1).table["n_noise"][0] == 7
    failures = Study(GRID | {"n_noise": 1}, count_noise, replicates=1).run(n_jobs=1).failures()
    assert "n_noise" in failures["failure"][0]


@pytest.mark.parametrize(
    ("name", "value"), [("inverse_df", 4), ("skew", None), ("n_noise", -1), ("missing_rate", 2)]
)
def test_invalid_level_is_rejected(name, value):
    with pytest.raises(InputError, match=name):
        Study(GRID | {name: [0, value]}, "kmeans")


@pytest.mark.parametrize(
    ("method", "departure"),
    [
        (Method("t", {"model": "VVV"}, k_known=False), {"inverse_df": 0.35}),
        (Method("skewed", {"model": "VVV"}), {"skew": 2}),
        (Method("subspace", {"dimension": 1}), {"n_features": 12, "n_samples": 60, "spherical": True}),
        (Method("gaussian-mixture", {"model": "VVV", "noise": True}, k_known=False), {"n_outliers": 30}),
    ],
)
def test_built_in_method_suits_its_departure(method, departure):
    grid = GRID | {"n_samples": 300, "average_overlap": 0.001} | departure
    results = Study(grid, method, replicates=3).run(n_jobs=1)
    assert not results.notes()
    assert results.table["n_clusters"].median() == 2
    assert results.table["ari"].median() > 0.9
