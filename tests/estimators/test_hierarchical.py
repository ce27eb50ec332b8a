import numpy as np
import pandas as pd
import pytest
from samples import BLOB_LABELS, BLOBS
from scipy.spatial.distance import pdist, squareform
from sklearn.utils.estimator_checks import check_estimator

import mixtura as mx


@pytest.mark.parametrize("linkage", ["ward", "average", "divisive"])
def test_scikit_learns_rules(linkage):
    check_estimator(mx.Hierarchical(linkage=linkage), on_skip=None)


@pytest.mark.parametrize(
    "options", [{"n_clusters": 3}, {}, {"height": 20}, {"n_clusters": None, "height": 20}]
)
def test_the_ways_to_cut(options):
    fit = mx.Hierarchical(**options).fit(BLOBS)
    assert fit.n_clusters_ == 3
    np.testing.assert_array_equal(fit.labels_, BLOB_LABELS)
    np.testing.assert_array_equal(fit.tree_, mx.linkage(BLOBS))


def test_a_square_matrix_is_read_only_as_distances():
    square = squareform(pdist(BLOBS))
    np.testing.assert_array_equal(mx.Hierarchical(3, metric="precomputed").fit_predict(square), BLOB_LABELS)
    with pytest.raises(mx.InputError, match="precomputed"):
        mx.Hierarchical(3).fit(square)


def test_mixed_columns_with_missing_values():
    table = pd.DataFrame({"size": [1, 2, np.nan, 9, 8], "kind": ["a", "a", "a", "b", None]})
    fit = mx.Hierarchical(2, "average", "gower").fit(table.assign(sold=[True, True, True, False, False]))
    assert fit.labels_.tolist() == [0, 0, 0, 1, 1]
    assert fit.feature_names_in_.tolist() == ["size", "kind", "sold"]


@pytest.mark.parametrize(
    "options", [{"n_clusters": 2, "height": 1}, {"n_clusters": "many"}, {"n_clusters": 151}]
)
def test_bad_cuts_are_named(options):
    with pytest.raises(mx.InputError, match="n_clusters"):
        mx.Hierarchical(**options).fit(BLOBS)
