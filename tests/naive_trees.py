"""Trees straight from their definitions: slow, and obviously right."""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import squareform


def as_sets(tree):
    """Each merge as the set of its two clusters."""
    nodes = [frozenset([leaf]) for leaf in range(len(tree) + 1)]
    merges = []
    for left, right in tree[:, :2].astype(int):
        merges.append({nodes[left], nodes[right]})
        nodes.append(nodes[left] | nodes[right])
    return merges


def gap(square, method, a, b):
    """The distance between two clusters, each a dictionary of objects and the halves of halves that they count."""
    between = square[np.ix_(list(a), list(b))]
    if method in ("single", "complete"):
        return between.min() if method == "single" else between.max()
    halved = method in ("weighted", "median")
    u, v = (np.array(list(side.values())) if halved else np.full(len(side), 1 / len(side)) for side in (a, b))
    if method in ("average", "weighted"):
        return u @ between @ v
    power = 1 if method == "ward.D" else 2
    within = sum(w @ square[np.ix_(list(side), list(side))] ** power @ w for w, side in ((u, a), (v, b)))
    apart = max(0, u @ between**power @ v - within / 2)
    weight = 2 * len(a) * len(b) / (len(a) + len(b)) if method.startswith("ward") else 1
    return (weight * apart) ** (1 / power)


def replay(tree, condensed, method, *, first_of_ties=False):
    """Check that each merge joins a nearest pair, at its distance."""
    square = squareform(condensed)
    clusters = {leaf: {leaf: 1.0} for leaf in range(len(square))}
    for node, (left, right, height, size) in enumerate(tree, len(square)):
        ordered = sorted(clusters, key=lambda name: min(clusters[name]))
        gaps = {
            pair: gap(square, method, clusters[pair[0]], clusters[pair[1]])
            for pair in combinations(ordered, 2)
        }
        least = min(gaps.values())
        nearest = [set(pair) for pair, value in gaps.items() if value <= least + 1e-7]
        assert {left, right} in (nearest[:1] if first_of_ties else nearest)
        assert abs(height - least) < 1e-7
        clusters[node] = {
            leaf: share / 2 for leaf, share in (clusters.pop(left) | clusters.pop(right)).items()
        }
        assert size == len(clusters[node])


def divide(condensed):
    """The splits of DIANA and their diameters, first split first."""
    square = squareform(condensed)
    clusters, splits = [list(range(len(square)))], []
    while clusters:
        rest = max(clusters, key=lambda members: square[np.ix_(members, members)].max())
        clusters.remove(rest)
        diameter, splinter = square[np.ix_(rest, rest)].max(), []
        while len(rest) > 1:
            gains = [
                square[i, rest].sum() / (len(rest) - 1) - square[i, splinter].sum() / max(1, len(splinter))
                for i in rest
            ]
            if splinter and max(gains) <= 0:
                break
            splinter.append(rest.pop(np.argmax(gains)))
        splits.append(({frozenset(rest), frozenset(splinter)}, diameter))
        clusters += [part for part in (rest, splinter) if len(part) > 1]
    return splits
