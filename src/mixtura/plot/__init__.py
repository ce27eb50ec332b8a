"""Plots of fits, mixtures and trees. Each takes an optional Matplotlib axes, and a cluster keeps its colour."""

lazy import mixtura.plot.study as study
lazy from mixtura.plot.certainty import overlap, stability, uncertainty
lazy from mixtura.plot.criteria import selection
lazy from mixtura.plot.curves import regression, trajectories
lazy from mixtura.plot.distributions import density, parallel_distribution
lazy from mixtura.plot.effects import covariate
lazy from mixtura.plot.items import item_profiles
lazy from mixtura.plot.means import profiles
lazy from mixtura.plot.points import pairs, projection, scatter
lazy from mixtura.plot.style import color
lazy from mixtura.plot.trees import dendrogram, distance_heatmap, scaling_map

__all__ = [
    "color",
    "covariate",
    "dendrogram",
    "density",
    "distance_heatmap",
    "item_profiles",
    "overlap",
    "pairs",
    "parallel_distribution",
    "profiles",
    "projection",
    "regression",
    "scaling_map",
    "scatter",
    "selection",
    "stability",
    "study",
    "trajectories",
    "uncertainty",
]
