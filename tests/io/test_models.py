import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mixtura import GaussianMixture, InputError, Mixture, load, save
from mixtura.io import models

VERSION_1 = Path(__file__).parent / "models" / "mixture-1.json"


def test_a_file_of_version_1_loads():
    mixture = load(VERSION_1)
    assert mixture.weights.tolist() == [0.25, 0.75]
    assert mixture.means.tolist() == [[0, 1], [2, 3]]
    assert mixture.covariances.tolist() == [[[1, 0], [0, 1]], [[2, 0.5], [0.5, 1]]]


def test_every_bit_comes_back(tmp_path):
    mixture = Mixture([0.5, 0.5], [[np.pi * 1e-9], [1e9 / 3]], [[[1 / 7]], [[1e-30]]])
    arrays = (np.array([np.nan, -np.inf]), np.empty((0, 3), dtype=int), np.array(["é", "long"]))
    scalars = (np.int64(2), None, {1: np.inf}, {"type": "float"}, {"key": 1})
    save(mixture, tmp_path / "model.json", scalars=scalars, arrays=arrays)
    parts = models.load_parts(tmp_path / "model.json")
    assert parts["scalars"] == scalars
    actual = (parts["model"].means, parts["model"].covariances, *parts["arrays"])
    for loaded, expected in zip(actual, (mixture.means, mixture.covariances, *arrays), strict=True):
        np.testing.assert_array_equal(loaded, expected, strict=True)


def test_an_estimator_is_saved_without_its_rows(tmp_path, iris):
    estimator = GaussianMixture([2, 3], "EEE", random_state=np.random.default_rng(0))
    with pytest.raises(InputError, match="not fitted"):
        save(estimator, tmp_path / "model.json")
    save(estimator.fit(iris), tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.random_state is None
    assert set(vars(estimator)) - set(vars(loaded)) == {"labels_"}
    pd.testing.assert_frame_equal(loaded.selection_, estimator.selection_)


@pytest.mark.parametrize("path", sorted(VERSION_1.parent.glob("*-2.json")), ids=lambda path: path.stem)
def test_version_2_file_equals_the_migrated_version_1_file(path, tmp_path):
    """A change of the keys that are written needs a new version and a migration."""
    for source in (path, path.with_name(path.name.replace("-2", "-1"))):
        parts = models.load_parts(source)
        save(parts.pop("model"), tmp_path / "model.json", **parts)
        assert (
            json.loads((tmp_path / "model.json").read_text())["parts"]
            == json.loads(path.read_text())["parts"]
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "newer mixtura"),
        ('"version": 1', '"version": "x"', "damaged"),
        ("mixtura-model", "other", "not a model file"),
        ("[2.0, 3.0]", "[2.0, 3.", "not JSON"),
        ("[2.0, 3.0]", "[2.0]", "damaged"),
        ("[2.0, 3.0]", "[2.0, null]", "damaged: means.*must be finite"),
        ('"means"', '"centres"', "damaged.*centres"),
        ('"Mixture"', '"Path"', "knows no 'Path'"),
        ('"model"', '"other"', "'model' is missing"),
        ("float64", "U999999999", "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_named(tmp_path, old, new, message):
    (tmp_path / "model.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model.json")


def test_only_listed_classes_are_saved(tmp_path):
    with pytest.raises(InputError, match="A list cannot be saved"):
        save([1], tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_loading_a_mixture_needs_no_scikit_learn():
    script = f"import sys, mixtura; mixtura.load({str(VERSION_1)!r}); sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
