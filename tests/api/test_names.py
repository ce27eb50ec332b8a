import numpy as np
import pandas as pd
import pytest

import mixtura as mx

IRIS = mx.datasets.DATA_DIRECTORY / "iris.csv"
NAMES = ["Large", "Small", "Medium"]
KMEANS = ("fit", IRIS, "--method", "kmeans", "--no-assess")


@pytest.fixture(scope="module")
def numbered():
    """The known classes are named like the clusters."""
    iris = mx.datasets.iris()
    truth = pd.factorize(iris.pop("Species"))[0] + 1
    return mx.cluster(iris, k=3, method="t", model="VEV", truth=truth)


def test_rename_changes_names_and_no_numbers(numbered):
    named = numbered.rename(["c", "b", "a"]).rename(NAMES)
    assert (named.names, numbered.names) == (NAMES, ["1", "2", "3"])
    np.testing.assert_array_equal(named.labels, numbered.labels)
    assert named.tables["sizes"]["cluster"].tolist() == NAMES
    assert named.tables["means"].columns[:2].tolist() == ["mean_Large", "sd_Large"]
    for name in ("overlap", "agreement", "degrees_of_freedom"):
        assert named.tables[name].columns.tolist() == NAMES
        np.testing.assert_array_equal(named.tables[name], numbered.tables[name])
    assert named.tables["agreement"].index.tolist() == numbered.tables["agreement"].index.tolist()
    assert "clusters “Large” and “Medium”" in " ".join(named.verdict)
    assert [text.get_text() for text in named.plot("profiles").get_legend().get_texts()] == NAMES


def test_members_of_tree_are_named():
    result = mx.cluster(IRIS, variables=True, k=2, names="Size,Shape")
    assert result.tables["members"]["cluster"].tolist() == ["Size", "Size", "Size", "Shape"]


def test_names_reach_labels_file_and_predictions(cli, tmp_path):
    expected = {'=Big, "red"', "Small", "身長"}
    for _ in range(2):  # the second run replaces the first
        assert cli(*KMEANS, "--k", 3, "--names", '"=Big, ""red""", Small,身長', "--out", tmp_path).code == 0
        assert cli("predict", tmp_path, IRIS, "--out", tmp_path / "new.csv").code == 0
    assert set(cli("predict", tmp_path, IRIS, "--json").json["labels"]) == expected
    assert set(pd.read_csv(tmp_path / "labels.csv")["cluster"]) == {'\'=Big, "red"', "Small", "身長"}


@pytest.mark.parametrize(
    ("names", "message"),
    [("a,b", "2 names"), ("a,b,a", "more than once"), ("a,,b", "empty"), ("a,b,noise", "no cluster")],
)
def test_invalid_names_are_refused(cli, numbered, names, message):
    assert message in cli(*KMEANS, "--k", 3, "--names", names).err
    with pytest.raises(mx.InputError, match=message):
        numbered.rename(names.split(","))
