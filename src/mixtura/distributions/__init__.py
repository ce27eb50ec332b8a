"""The distributions that a `FiniteMixture` multiplies within each component.

A distribution is registered by its import below and its name in `__all__`. Model files refer to it by that name.
"""

lazy from mixtura.distributions.categorical import Categorical
lazy from mixtura.distributions.censored import Censored
lazy from mixtura.distributions.counts import NegativeBinomial, Poisson
lazy from mixtura.distributions.factor import Factor
lazy from mixtura.distributions.gaussian import Gaussian
lazy from mixtura.distributions.growth import Growth
lazy from mixtura.distributions.ordinal import Ordinal
lazy from mixtura.distributions.regression import Regression
lazy from mixtura.distributions.skewed import Skewed
lazy from mixtura.distributions.student import StudentT
lazy from mixtura.distributions.subspace import Subspace

__all__ = [
    "Categorical",
    "Censored",
    "Factor",
    "Gaussian",
    "Growth",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Regression",
    "Skewed",
    "StudentT",
    "Subspace",
]
