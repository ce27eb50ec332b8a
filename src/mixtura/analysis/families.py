"""The methods that fit a mixture: each one's distributions, and the estimator that is saved for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from mixtura.distributions.base import Distribution
from mixtura.distributions.categorical import Categorical
from mixtura.distributions.gaussian import Gaussian
from mixtura.mixture.fitting import make_mixed_distributions
from mixtura.schema.schema import Kind, Schema
from mixtura.schema.supports import SupportType
lazy from mixtura.distributions.censored import Censored
lazy from mixtura.distributions.counts import NegativeBinomial
lazy from mixtura.distributions.factor import Factor
lazy from mixtura.distributions.growth import Growth
lazy from mixtura.distributions.ordinal import Ordinal
lazy from mixtura.distributions.regression import Regression
lazy from mixtura.distributions.skewed import Skewed
lazy from mixtura.distributions.student import StudentT
lazy from mixtura.distributions.subspace import Subspace

GENERAL_ESTIMATOR = "FiniteMixture"


def make_distributions(
    schema: Schema, continuous: Callable[[Any], Distribution] = Gaussian
) -> list[Distribution]:
    """A distribution for each type of column in `schema`. `continuous` takes the indices of the other measurements."""
    groups: dict[Kind | SupportType, list[int]] = {}
    for index, column in enumerate(schema.columns):
        groups.setdefault(column.support.type if column.support else column.kind, []).append(index)

    def make_censored(indices: list[int]) -> Distribution:
        supports = [support for index in indices if (support := schema.columns[index].support)]
        return Censored(
            indices,
            tuple(support.lower for support in supports),
            tuple(support.upper for support in supports),
        )

    factories: dict[Kind | SupportType, Callable[[list[int]], Distribution]] = {
        Kind.MEASUREMENT: continuous,
        SupportType.CENSORED: make_censored,
        SupportType.COUNTS: lambda indices: NegativeBinomial(indices, zero_inflated="auto"),
        SupportType.ORDINAL: lambda indices: Ordinal(indices),
        Kind.ITEM: Categorical,
    }
    return [make(groups[key]) for key, make in factories.items() if key in groups]


class Family(NamedTuple):
    """`options` maps each option of the method to a parameter of `make_distributions`, and of a preset `estimator`."""

    estimator: str
    options: dict[str, str]
    make_distributions: Callable[[Schema, dict[str, Any]], Sequence[Distribution]]


def _make_general_family(make_continuous: Callable[..., Distribution], **options: str) -> Family:
    return Family(
        GENERAL_ESTIMATOR,
        options,
        lambda schema, values: make_distributions(schema, partial(make_continuous, **values)),
    )


# The lambdas defer the import of a distribution, and the loading of its kernels, until it is used.
FAMILIES = {
    "auto": _make_general_family(Gaussian, model="model"),
    "gaussian": Family("GaussianMixture", {"model": "model"}, lambda schema, options: [Gaussian(**options)]),
    "latent": Family("LatentClass", {}, lambda schema, options: [Categorical()]),
    "mixed": Family(
        "MixedMixture",
        {"model": "model"},
        lambda schema, options: make_mixed_distributions(schema, **options),
    ),
    "factor": Family("FactorMixture", {"factors": "n_factors"}, lambda schema, options: [Factor(**options)]),
    "t": _make_general_family(lambda columns, **options: StudentT(columns, **options), model="model"),
    "skewed": _make_general_family(lambda columns, **options: Skewed(columns, **options), model="model"),
    "subspace": _make_general_family(lambda columns: Subspace(columns)),
    "regression": Family(
        GENERAL_ESTIMATOR,
        {"formula": "formula", "family": "family"},
        lambda schema, options: [Regression(**options, columns=schema.names)],
    ),
    "growth": Family(
        GENERAL_ESTIMATOR,
        {"formula": "formula", "subject": "subject", "random": "random"},
        lambda schema, options: [Growth(**options, columns=(*schema.names, options["subject"]))],
    ),
}
