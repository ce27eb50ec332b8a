import numpy as np
import pytest
from matplotlib.colors import to_hex
from samples import BLOB_LABELS, BLOBS
from scipy.cluster.hierarchy import leaves_list
from scipy.spatial.distance import pdist, squareform

import mixtura as mx
from mixtura.classical.scaling import scale
from mixtura.plot import style
from mixtura.plot.trees import dendrogram, distance_heatmap, scaling_map


@pytest.fixture
def ax():
    return style.create_panels()[1][0]


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def test_dendrogram_labels_and_colours_leaves(ax):
    tree = mx.linkage(BLOBS[::10])
    names = [f"$x_{i}$" for i in range(15)]
    dendrogram(tree, 3, labels=names, cluster_names="ABC", ax=ax)
    order = leaves_list(tree)
    assert get_texts(ax.get_xticklabels()) == [style.escape_text(names[leaf]) for leaf in order]
    lines = ax.collections[0]
    stems = {
        line[0, 0]: to_hex(hue)
        for line, hue in zip(lines.get_segments(), lines.get_colors(), strict=True)
        if line[0, 1] == 0
    }
    assert stems == {position: style.color(BLOB_LABELS[::10][leaf]) for position, leaf in enumerate(order)}
    assert get_texts(ax.get_legend().get_texts()) == ["A (5)", "B (5)", "C (5)"]
    assert tree[-3, 2] < ax.lines[0].get_ydata()[0] < tree[-2, 2]


def test_dendrogram_omits_cut_line_without_valid_height(ax):
    assert not dendrogram(mx.linkage(np.arange(6.0)[:, None], "single"), 3, ax=ax).lines


@pytest.mark.parametrize("X", [np.arange(10_000.0) ** 2, np.r_[np.zeros(1500), 1.0]])
def test_dendrogram_collapses_large_tree(ax, X):
    dendrogram(mx.linkage(X[:, None], "single"), 2, ax=ax).figure.draw_without_rendering()
    assert len(ax.collections[0].get_segments()) == 2 * 199
    assert ax.get_xlabel() == f"{len(X):,} objects in tree order"


def test_heat_map_is_in_tree_order(ax):
    tree = mx.linkage(BLOBS)
    order = leaves_list(tree)
    distance_heatmap(tree, BLOBS, n_clusters=3, ax=ax)
    distance_heatmap(tree, pdist(BLOBS), ax=ax)
    for image in ax.images:
        np.testing.assert_allclose(image.get_array(), squareform(pdist(BLOBS[order])))
    assert sorted(box.get_x() for box in ax.patches) == [-0.5, 49.5, 99.5]


def test_large_heat_map_computes_only_shown_distances(ax):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    assert distance_heatmap(mx.linkage(X), X, ax=ax).images[0].get_array().shape == (600, 600)


def test_scaling_map_has_equal_scales_and_one_collection_per_cluster(ax, iris, species):
    scaling = scale(iris, metric="euclidean")
    scaling_map(scaling, species, ax=ax)
    assert (ax.get_aspect(), ax.get_xlabel()) == (1, "Dimension 1 (92.5%)")
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), scaling.coordinates[50:100])
    assert get_texts(ax.get_legend().get_texts()) == ["setosa", "versicolor", "virginica"]


def test_plots_reject_wrong_label_count(ax):
    with pytest.raises(mx.InputError, match="150 names, not 2"):
        dendrogram(mx.linkage(BLOBS), labels="ab", ax=ax)
    with pytest.raises(mx.InputError, match="150 objects"):
        scaling_map(BLOBS, [0, 1], ax=ax)
