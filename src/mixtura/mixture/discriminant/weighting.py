"""The weights of a discriminant analysis."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.runtime.arrays import Integers
from mixtura.runtime.sources import as_rows
from mixtura.schema.weighting import Weighting, resolve_weights

_MAX_CLASS_FACTOR = 2.0


def resolve_class_weights(
    X: ArrayLike, codes: Integers, sample_weight: ArrayLike | None, parameters: dict[str, Any]
) -> tuple[dict[str, Any], Weighting]:
    """The arguments of `fit_discriminant` and `cross_validate` for the `parameters` of `DiscriminantAnalysis`.

    An oversampled class has many rows but little weight. Its density rests on its own rows, so then each class is
    scaled to its own effective sample size, and the weighted shares become the priors. Unlabelled rows, whose
    code is -1, can join the fit only at the population's shares.
    """
    options = dict(parameters)
    rows, weighting = resolve_weights(as_rows(X, sample_weight), options.pop("weight_type"), classes=codes)
    weights = rows.weights
    if weights is not None and weighting.is_sampling and not options["semi_supervised"]:
        totals, squares = (np.bincount(codes + 1, weights**power)[1:] for power in (1, 2))
        factors = totals / np.where(squares > 0, squares, 1)
        if factors.max(initial=0) > _MAX_CLASS_FACTOR:
            weights = weights * np.r_[factors, 0][codes]
            weighting = replace(
                weighting, effective_size=float(weights.sum()), row_weight=float(weights.max())
            )
            if options["priors"] is None:
                options["priors"] = totals[totals > 0]
    return options | {"sample_weight": weights, "row_weight": weighting.row_weight}, weighting
