"""`CovariateEffects`: an estimated logit of membership, as odds ratios, tests and probability curves."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.inference.wald import CRITICAL_VALUE, compute_p_values, run_wald_test
from mixtura.mixture.covariates import CovariateDesign, compute_softmax
from mixtura.runtime.arrays import Floats
from mixtura.schema.categories import format_category
from mixtura.schema.names import format_list

_MAX_DIVERGENT_SHARE = 1e-3  # of the length of a contrast that has a finite estimate
_MIN_SEPARATING_SHARE = 0.3  # of the largest contribution to the divergence
_N_GRID_POINTS = 101


class ProbabilityCurves(NamedTuple):
    """The probability of each cluster (K × points) at the `points` of one covariate, with 95% bounds or NaN."""

    points: Floats | list[str]
    probabilities: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class CovariateEffects:
    """The K×q `coefficients` of the orthonormal columns `design.expand(values) @ transform`; the first row is 0.

    covariance: of the other rows, flattened.
    divergent: orthonormal directions of those, as columns, in which the covariates separate the clusters.
    ranges: 2 × covariates, over which curves are drawn.
    """

    design: CovariateDesign
    transform: Floats
    coefficients: Floats
    covariance: Floats
    divergent: Floats
    ranges: Floats

    def tabulate_coefficients(self, reference: int) -> pd.DataFrame:
        """The log odds of each other cluster against `reference`, per unit of each term. NaN where it diverges."""
        n_clusters, n_terms = self.coefficients.shape
        others = np.delete(np.arange(n_clusters), reference)
        identity = np.eye(n_clusters)
        # Each contrast has a length near 1, so that no unit of a covariate overflows in its variance.
        scales = np.abs(self.transform).max(1)
        contrasts = np.kron((identity[others] - identity[reference])[:, 1:], self.transform / scales[:, None])
        estimates, covariance = self._estimate_contrasts(contrasts)
        scales = np.tile(scales, len(others))
        errors = _get_standard_errors(estimates, covariance) * scales
        estimates = estimates * scales
        with np.errstate(over="ignore"):
            ratios = np.exp(
                [estimates, estimates - CRITICAL_VALUE * errors, estimates + CRITICAL_VALUE * errors]
            )
        return pd.DataFrame(
            {
                "cluster": others.repeat(n_terms),
                "term": [name for _, name in self.design.terms] * len(others),
                "estimate": estimates,
                "standard_error": errors,
                "p_value": compute_p_values(estimates, errors),
                "odds_ratio": ratios[0],
                "odds_ratio_lower": ratios[1],
                "odds_ratio_upper": ratios[2],
            }
        )

    def tabulate_tests(self) -> pd.DataFrame:
        """For each covariate, the Wald test that it has no effect on any cluster."""
        rows = []
        for index, name in enumerate(self.design.schema.names):
            basis = np.linalg.qr(self.transform[self.design.term_to_covariate == index].T)[0].T
            contrasts = np.kron(np.eye(len(self.coefficients) - 1), basis)
            rows.append((name, *run_wald_test(*self._estimate_contrasts(contrasts))))
        return pd.DataFrame(rows, columns=["covariate", "statistic", "df", "p_value"])

    def find_separating_covariates(self) -> list[str]:
        """The covariates that contribute most to the divergent part of the linear predictors."""
        if not self.divergent.size:
            return []
        divergence = self.divergent @ (self.coefficients[1:].ravel() @ self.divergent)
        slopes = self.transform @ divergence.reshape(-1, len(self.transform)).T
        centered = np.linalg.inv(self.transform)[1:]  # each term in the orthonormal columns, without its mean
        masks = self.design.term_to_covariate == np.arange(len(self.design.levels))[:, None]
        sizes = np.array([np.linalg.norm(centered[:, mask] @ slopes[mask]) for mask in masks])
        names = np.array(self.design.schema.names)
        return names[sizes >= _MIN_SEPARATING_SHARE * sizes.max()].tolist()

    def compute_curves(self, covariate: str) -> ProbabilityCurves:
        """With the other terms at their means. The bounds are Wald intervals of each probability's logit."""
        schema = self.design.schema
        if covariate not in schema.names:
            raise InputError(f"covariate must be one of {format_list(schema.names)}, not {covariate!r}.")
        index = schema.names.index(covariate)
        points: Floats | list[str]
        if (levels := self.design.levels[index]) is None:
            points = values = np.linspace(self.ranges[0, index], self.ranges[1, index], _N_GRID_POINTS)
        else:
            values = np.sort(levels).astype(float)
            points = [format_category(schema.columns[index].categories[code]) for code in np.sort(levels)]
        terms = self.design.expand(np.tile(values[:, None], len(schema.names)))
        means = np.linalg.inv(self.transform)[0]
        matrix = np.where(self.design.term_to_covariate == index, terms, means) @ self.transform
        probabilities = compute_softmax(self.coefficients @ matrix.T)
        bounds = np.empty((2, *probabilities.shape))
        for k, indicator in enumerate(np.eye(len(probabilities))):
            others = probabilities * (1 - indicator[:, None])
            rest = others.sum(0).clip(1e-300)
            gradients = ((indicator[:, None] - others / rest)[1:].T[:, :, None] * matrix[:, None]).reshape(
                len(matrix), -1
            )
            estimates, covariance = self._estimate_contrasts(gradients)
            margins = CRITICAL_VALUE * _get_standard_errors(estimates, covariance)
            logits = np.log(probabilities[k].clip(1e-300) / rest)
            bounds[:, k] = (1 + np.tanh([(logits - margins) / 2, (logits + margins) / 2])) / 2
        return ProbabilityCurves(points, probabilities, *bounds)

    def _estimate_contrasts(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """The value of each row of `contrasts`, or NaN if it diverges, and their covariance."""
        lengths = np.linalg.norm(contrasts, axis=1)
        is_finite = np.linalg.norm(contrasts @ self.divergent, axis=1) <= _MAX_DIVERGENT_SHARE * lengths
        estimates = np.where(is_finite, contrasts @ self.coefficients[1:].ravel(), np.nan)
        return estimates, contrasts @ self.covariance @ contrasts.T

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"design": self.design.to_dict()}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        arrays = {key: value for key, value in entry.items() if key != "design"}
        return cls(CovariateDesign.from_dict(entry["design"]), **arrays)


def _get_standard_errors(estimates: Floats, covariance: Floats) -> Floats:
    return np.where(np.isnan(estimates), np.nan, np.sqrt(covariance.diagonal().clip(0)))
