"""Agreement between partitions, and the silhouette."""

lazy from mixtura.metrics.counts import Contingency, contingency
lazy from mixtura.metrics.indices import (
    Agreement,
    adjusted_rand,
    agreement,
    fowlkes_mallows,
    jaccard,
    mirkin,
    normalized_mutual_information,
    rand,
    variation_of_information,
)
lazy from mixtura.metrics.matching import best_matching, misclassification, relabel
lazy from mixtura.metrics.widths import silhouette, silhouette_widths

__all__ = [
    "Agreement",
    "Contingency",
    "adjusted_rand",
    "agreement",
    "best_matching",
    "contingency",
    "fowlkes_mallows",
    "jaccard",
    "mirkin",
    "misclassification",
    "normalized_mutual_information",
    "rand",
    "relabel",
    "silhouette",
    "silhouette_widths",
    "variation_of_information",
]
