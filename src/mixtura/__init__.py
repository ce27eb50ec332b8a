"""Cluster analysis that says how many points it got wrong."""

from mixtura.version import __version__
lazy import mixtura.datasets as datasets
lazy import mixtura.distributions as distributions
lazy import mixtura.metrics as metrics
lazy import mixtura.plot as plot
lazy import mixtura.study as study
lazy from mixtura.api.analysis import Analysis
lazy from mixtura.api.clustering import cluster
lazy from mixtura.api.estimator import AutoClusterer
lazy from mixtura.api.power import estimate_power
lazy from mixtura.classical.distances import check_metric, distances
lazy from mixtura.classical.linkage import linkage
lazy from mixtura.classical.scaling import mds
lazy from mixtura.classical.trees import cophenetic_correlation, cut
lazy from mixtura.errors import InputError
lazy from mixtura.estimators.base import assess
lazy from mixtura.estimators.discriminant import DiscriminantAnalysis
lazy from mixtura.estimators.finite_mixture import FiniteMixture
lazy from mixtura.estimators.hierarchical import Hierarchical
lazy from mixtura.estimators.kmeans import KMeans
lazy from mixtura.estimators.presets import FactorMixture, GaussianMixture, LatentClass, MixedMixture
lazy from mixtura.io.models import load, save
lazy from mixtura.io.table import read_table
lazy from mixtura.mixture.gaussian_mixture import Mixture
lazy from mixtura.mixture.simulation import simulate
lazy from mixtura.runtime.parquet import open_parquet
lazy from mixtura.study.study import Study

__all__ = [
    "Analysis",
    "AutoClusterer",
    "DiscriminantAnalysis",
    "FactorMixture",
    "FiniteMixture",
    "GaussianMixture",
    "Hierarchical",
    "InputError",
    "KMeans",
    "LatentClass",
    "MixedMixture",
    "Mixture",
    "Study",
    "__version__",
    "assess",
    "check_metric",
    "cluster",
    "cophenetic_correlation",
    "cut",
    "datasets",
    "distances",
    "distributions",
    "estimate_power",
    "linkage",
    "load",
    "mds",
    "metrics",
    "open_parquet",
    "plot",
    "read_table",
    "save",
    "simulate",
    "study",
]
