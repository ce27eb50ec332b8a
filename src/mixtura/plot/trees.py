"""The dendrogram, the heat map of distances, and the scaling map."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from mixtura.classical import condensed
from mixtura.classical.distances import compute_distances, read_objects
from mixtura.classical.scaling import Scaling
from mixtura.classical.spaces import Metric, Space
from mixtura.classical.trees import TreeLayout, compute_layout, cut, require_same_objects
from mixtura.errors import InputError
from mixtura.plot import style
from mixtura.runtime.arrays import Floats, Integers, as_count, as_matrix

_MAX_LABELLED_OBJECTS = 150
_MAX_IN_LEGEND = 12
_MAX_CELLS = 600
_MAX_NAME_LENGTH = 30


def dendrogram(
    tree: ArrayLike,
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    labels: Iterable[object] | None = None,
    cluster_names: Sequence[object] | None = None,
    max_branches: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """Draw a tree, coloured by its cut.

    Parameters
    ----------
    tree : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns it.
    n_clusters : int, optional
        Cut into this many clusters.
    height : float, optional
        Cut at this height instead.
    labels : iterable, optional
        The names of the leaves, which are drawn if they fit.
    cluster_names : sequence, optional
        The names in the legend.
    max_branches : int
        A larger tree is collapsed to this many branches, each a wedge as wide as its leaves.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    layout = compute_layout(tree)
    n = layout.n_leaves
    children = layout.children
    names = _validate_names(labels, n)
    is_cut = n_clusters is not None or height is not None
    clusters = cut(tree, n_clusters, height=height) if is_cut else np.zeros(n, np.int64)
    leaf_clusters = clusters[layout.leaves]
    ax = style.get_axes(ax, (float(np.clip(0.09 * n, 6.4, 13)) if n <= _MAX_LABELLED_OBJECTS else 9, 4.4))

    first = max(0, n - as_count(max_branches, "max_branches", 2))
    x, y = layout.starts + (layout.sizes - 1) / 2, np.concatenate([np.zeros(n), layout.heights])
    for step in range(first, n - 1):
        x[n + step] = x[children[step]].mean()

    def get_colors(nodes: Integers) -> list[str]:
        left, right = (
            leaf_clusters[layout.starts[nodes]],
            leaf_clusters[layout.starts[nodes] + layout.sizes[nodes] - 1],
        )
        return [style.color(a) if a == b else style.MUTED_COLOR for a, b in zip(left, right, strict=True)]

    branches = children[first:].ravel()
    parents = np.repeat(np.arange(n + first, 2 * n - 1), 2)
    elbows = np.array([[x[branches], y[branches]], [x[branches], y[parents]], [x[parents], y[parents]]])
    ax.add_collection(
        LineCollection(list(elbows.transpose(2, 0, 1)), colors=get_colors(branches), linewidths=1)
    )
    collapsed = branches[(branches >= n) & (branches < n + first)]
    wedges = [
        [(layout.starts[i], 0), (x[i], y[i]), (layout.starts[i] + layout.sizes[i] - 1, 0)] for i in collapsed
    ]
    ax.add_collection(PolyCollection(wedges, color=get_colors(collapsed), linewidths=0.5, alpha=0.6))

    margin = max(0.7, 0.01 * n)
    ax.set(xlim=(-margin, n - 1 + margin), ylim=(0, 1.04 * (y.max() or 1)), ylabel="Height")
    _label_leaves(ax, "x", layout, names, collapsed=first > 0)
    if is_cut:
        level = _find_cut_height(layout, int(clusters.max()) + 1) if height is None else height
        if level is not None:
            ax.axhline(level, color=style.MUTED_COLOR, linewidth=0.8, linestyle=(0, (4, 3)))
        sizes = np.bincount(clusters)
        titles = (
            range(len(sizes))
            if cluster_names is None
            else _validate_names(cluster_names, len(sizes), "cluster_names")
        )
        _add_cluster_legend(
            ax, [f"{title} ({size:,})" for title, size in zip(titles, sizes, strict=True)], with_shapes=False
        )
    return ax


def _find_cut_height(layout: TreeLayout, n_clusters: int) -> float | None:
    """A height that gives the cut. Ties and inversions can leave none."""
    kept, undone = np.split(layout.heights, [layout.n_leaves - n_clusters])
    below = kept.max(initial=0)
    return (below + undone.min()) / 2 if len(undone) and below < undone.min() else None


def distance_heatmap(
    tree: ArrayLike,
    X: Any,
    metric: Metric = "euclidean",
    *,
    n_clusters: int | None = None,
    labels: Iterable[object] | None = None,
    p: float | None = None,
    variables: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distances in leaf order, so that clusters are dark squares.

    Of more than 600 objects, 600 evenly spaced in that order are shown.

    Parameters
    ----------
    tree : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns it.
    X, metric, p, variables
        As in `linkage`.
    n_clusters : int, optional
        Outline the clusters of this cut.
    labels : iterable, optional
        The names of the objects.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    layout = compute_layout(tree)
    objects = read_objects(X, metric, p=p, variables=variables)
    n = require_same_objects(layout, objects)
    names = _validate_names(labels, n)
    shown = layout.leaves[np.linspace(0, n - 1, min(n, _MAX_CELLS)).round().astype(int)]
    distances = (
        compute_distances(objects, shown)
        if isinstance(objects, Space)
        else condensed.select_distances(objects, shown)
    )
    side = float(np.clip(0.09 * n, 5, 13)) if n <= _MAX_LABELLED_OBJECTS and labels is not None else 5
    ax = style.get_axes(ax, (side + 1.2, side))
    image = ax.imshow(condensed.as_square(distances), cmap="Blues_r", extent=(-0.5, n - 0.5, n - 0.5, -0.5))
    ax.figure.colorbar(image, ax=ax, label="Distance", shrink=0.8).outline.set_visible(False)
    if n_clusters is not None:
        _, starts, sizes = np.unique(
            cut(tree, n_clusters)[layout.leaves], return_index=True, return_counts=True
        )
        for start, size in zip(starts, sizes, strict=True):
            ax.add_patch(
                Rectangle(
                    (start - 0.5, start - 0.5),
                    size,
                    size,
                    fill=False,
                    edgecolor=style.color(1),
                    linewidth=1.5,
                )
            )
    for axis in "xy":
        _label_leaves(ax, axis, layout, names)
    return ax


def scaling_map(
    coordinates: Scaling | ArrayLike,
    clusters: ArrayLike | None = None,
    *,
    labels: Iterable[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the first two dimensions of a scaling, at equal scales.

    Parameters
    ----------
    coordinates : Scaling or array-like of shape (n, n_components)
        The result of `scale` or `mds`.
    clusters : array-like of shape (n,), optional
        The cluster of each object, which sets its colour and marker.
    labels : iterable, optional
        The names of the objects, which are drawn for up to 150.
    ax : Axes, optional
        The axes to draw on. By default a new pyplot figure is created.

    Returns
    -------
    Axes
    """
    points = as_matrix(
        coordinates.coordinates if isinstance(coordinates, Scaling) else coordinates, "coordinates"
    )
    n = len(points)
    x, y = points[:, 0], points[:, 1] if points.shape[1] > 1 else np.zeros(n)
    groups = np.zeros(n, int) if clusters is None else np.asarray(clusters)
    if groups.shape != (n,):
        raise InputError(f"clusters must have one value for each of {n} objects, not shape {groups.shape}.")
    titles, codes = np.unique(groups if groups.dtype != object else groups.astype(str), return_inverse=True)
    names = _validate_names(labels, n)
    ax = style.get_axes(ax, (6.4, 4.8))
    for code in range(len(titles)):
        ax.scatter(
            x[codes == code],
            y[codes == code],
            s=float(np.clip(6000 / n, 3, 28)),
            color=style.color(code),
            marker=style.get_marker(code),
            linewidths=0,
            alpha=0.8,
            rasterized=n > 2000,
        )
    for i in range(n if labels is not None and n <= _MAX_LABELLED_OBJECTS else 0):
        ax.annotate(
            _truncate_name(names[i]),
            (x[i], y[i]),
            (3, 3),
            textcoords="offset points",
            fontsize=8,
            color=style.TEXT_COLOR,
        )
    ax.set_aspect("equal", adjustable="datalim")
    ax.set(
        xlabel=_format_dimension_label(coordinates, 0),
        ylabel=_format_dimension_label(coordinates, 1) if points.shape[1] > 1 else "",
    )
    if clusters is not None:
        _add_cluster_legend(ax, list(titles), with_shapes=True)
    return ax


def _format_dimension_label(scaling: Any, axis: int) -> str:
    values: Floats | None = scaling.eigenvalues if getattr(scaling, "goodness_of_fit", None) else None
    suffix = (
        f" ({max(values[axis], 0) / np.abs(values).sum():.1%})" if values is not None and values.any() else ""
    )
    return f"Dimension {axis + 1}{suffix}"


def _validate_names(labels: Iterable[object] | None, n: int, parameter: str = "labels") -> Sequence[object]:
    names: Sequence[object] = range(n) if labels is None else list(labels)
    if len(names) != n:
        raise InputError(f"{parameter} must have {n} names, not {len(names)}.")
    return names


def _truncate_name(name: object) -> str:
    text = " ".join(str(name).split())
    return style.escape_text(text if len(text) <= _MAX_NAME_LENGTH else text[: _MAX_NAME_LENGTH - 1] + "…")


def _label_leaves(
    ax: Axes, axis: str, layout: TreeLayout, names: Sequence[object], *, collapsed: bool = False
) -> None:
    """Name each leaf along an axis if the font can be legible, and otherwise show their count."""
    n = layout.n_leaves
    box = ax.get_window_extent()
    size = min(9, 0.95 * (box.width if axis == "x" else box.height) * 72 / ax.figure.dpi / n)
    ticks = ax.xaxis if axis == "x" else ax.yaxis
    if size < 4 or collapsed:
        ticks.set_ticks([])
        ticks.set_label_text(f"{n:,} objects in tree order")
        return
    texts = [_truncate_name(names[leaf]) for leaf in layout.leaves]
    rotated = axis == "x" and n * max(map(len, texts)) > 60
    ticks.set_ticks(range(n), texts, fontsize=size, rotation=90 if rotated else 0)
    ticks.set_tick_params(length=0)


def _add_cluster_legend(ax: Axes, titles: list[Any], *, with_shapes: bool) -> None:
    shown = titles[:_MAX_IN_LEGEND]
    handles = [
        Line2D(
            [], [], color=style.color(k), marker=style.get_marker(k) if with_shapes else "s", linestyle="none"
        )
        for k in range(len(shown))
    ]
    title = "Cluster" if len(shown) == len(titles) else f"First {len(shown)} of {len(titles):,}"
    style.add_legend(ax, handles, shown, title, loc="upper left", bbox_to_anchor=(1, 1))
