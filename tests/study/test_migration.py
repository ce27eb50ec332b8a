"""Output directories of format version 1, written by mixtura 0.1.0."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.cluster import KMeans

import mixtura as mx
from mixtura import InputError
from mixtura.errors import DataWarning
from mixtura.study import Method, Study

DIRECTORY = Path(__file__).parent
GRID = {"n_components": 2, "n_features": [2, 3], "max_overlap": 0.1, "n_samples": 40}
KMEANS = Method("kmeans", {"n_init": 2})

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.errors.DataWarning")


@pytest.fixture
def output_directory(tmp_path):
    return shutil.copytree(DIRECTORY / "format-1-python-3.14", tmp_path / "study")


@pytest.fixture
def make_study(tmp_path):
    """The study of `output_directory` with a fourth replicate, after an optional edit to the user's module."""

    def make(old="", new="", **overrides):
        source = (DIRECTORY / "user_methods.py").read_text()
        assert old in source
        path = tmp_path / "user_methods.py"
        path.write_text(source.replace(old, new))
        module = runpy.run_path(str(path))
        methods = {
            "kmeans": KMEANS,
            "true-parameters": "true-parameters",
            "estimator": KMeans(n_init=2),
            "function": module["slice_rows"],
            "class": module["MedianSplit"],
            "unseeded": module["guess_labels"],
        }
        return Study(GRID, methods | overrides, replicates=4)

    return make


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_built_in_method_resumes_with_version_warning(tmp_path):
    directory = shutil.copytree(DIRECTORY / "format-1", tmp_path / "study")
    stored = [json.loads(line) for line in (directory / "replicates.jsonl").read_text().split()]
    with pytest.warns(DataWarning, match="created by mixtura 0.1.0"):
        table = Study(GRID, [KMEANS], replicates=3).run(directory, n_jobs=1).table
    assert table["ari"].count() == 6
    reused = table[table["replicate"] < 2]
    assert list(reused["seconds"]) == [record["methods"]["kmeans"]["seconds"] for record in stored]


def test_user_methods_resume_after_python_upgrade(output_directory, make_study):
    journal = (output_directory / "replicates.jsonl").read_bytes()
    study = make_study()
    with pytest.warns(DataWarning, match="unseeded is nondeterministic"):
        resumed = study.run(output_directory, n_jobs=1)

    extended = (output_directory / "replicates.jsonl").read_bytes()
    assert extended.startswith(journal)
    assert extended.count(b"\n") == 8
    actual, expected = (
        results.table.query("method != 'unseeded'").drop(columns="seconds")
        for results in (resumed, study.run(n_jobs=1))
    )
    pd.testing.assert_frame_equal(actual, expected)
    header = json.loads((output_directory / "study.json").read_bytes())
    assert header["format_version"] == 2
    assert header["design"]["method function"] == study.methods["function"].fingerprint


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("COLUMN = 0", "COLUMN = 1", "function"),
        ("row.std()", "row.var()", "function"),
        ("// len(X)", "// undefined", "function"),
        ("np.median", "np.mean", "class"),
    ],
)
def test_changed_user_method_raises_without_modifying_directory(output_directory, make_study, old, new, name):
    snapshot = read_files(output_directory)
    with pytest.raises(InputError, match=f"method {name}, which does not reproduce"):
        make_study(old, new).run(output_directory, n_jobs=1)
    assert read_files(output_directory) == snapshot


def test_changed_built_in_parameter_raises(output_directory, make_study):
    with pytest.raises(InputError, match=r"differs in method kmeans\."):
        make_study(kmeans=Method("kmeans", {"n_init": 3})).run(output_directory, n_jobs=1)


def test_null_fingerprint_skips_one_check(output_directory, make_study):
    path = output_directory / "study.json"
    header = json.loads(path.read_bytes())
    header["design"]["method function"] = None
    path.write_text(json.dumps(header))
    make_study("COLUMN = 0", "COLUMN = 1").run(output_directory, n_jobs=1)
    with pytest.raises(InputError, match=r"differs in method function\."):
        make_study().run(output_directory, n_jobs=1)


@pytest.mark.parametrize(
    ("method", "recorded_hash"),
    [
        (Method(mx.GaussianMixture()), "898f2e84940ccd66"),
        (Method(mx.GaussianMixture(), k_known=False), "19c65640326936ad"),
        (Method(mx.KMeans()), "825a29b4438cfab3"),
        (Method(mx.Hierarchical()), "88d9b930f3151e66"),
    ],
)
def test_estimator_keeps_its_version_1_hash(method, recorded_hash):
    assert method.fingerprint == f"source:{recorded_hash}"


def test_later_parameter_changes_the_hash_when_set():
    assert Method(mx.KMeans(weight_type="frequency")).fingerprint != Method(mx.KMeans()).fingerprint


def test_equal_bytecode_resumes_though_results_differ(output_directory, make_study):
    """As for an unchanged function that calls a library whose results have changed."""
    study = make_study("COLUMN = 0", "COLUMN = 1")
    path = output_directory / "study.json"
    header = json.loads(path.read_bytes())
    header["design"]["method function"] = study.methods["function"].bytecode_fingerprint.partition(":")[2]
    path.write_text(json.dumps(header))
    assert study.run(output_directory, n_jobs=1).table["replicate"].max() == 3
