"""`Mixture`: an immutable Gaussian mixture, whether fitted, simulated or typed in."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from mixtura.difficulty import sampling
from mixtura.difficulty.bayes_error import DRAWS, BayesError, estimate_bayes_error
from mixtura.difficulty.overlap import Overlap
from mixtura.difficulty.pairs import Pairs
from mixtura.difficulty.parameters import GaussianParameters
from mixtura.difficulty.rescaling import (
    THOROUGH_STARTS,
    UnreachableTargetError,
    as_targets,
    rescale_to_target,
)
from mixtura.distributions.column_basis import ColumnBasis
from mixtura.distributions.covariance_models import COVARIANCE_MODELS
from mixtura.distributions.gaussian import FittedGaussian
from mixtura.errors import InputError
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers, as_count
from mixtura.runtime.blocks import Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.schema.schema import Schema

_TABLE_FORMAT = {"float_format": "{:.4g}".format, "max_rows": 20, "max_cols": 10}


class Mixture(GaussianParameters):
    """The density Σₖ weights[k] N(means[k], covariances[k]), with shapes K, K×p and K×p×p.

    With one column, `means` and `covariances` may be K numbers each.
    """

    @classmethod
    def from_parameters(cls, parameters: GaussianParameters) -> Self:
        return cls.unchecked(parameters.weights, parameters.means, parameters.covariances)

    @cached_property
    def fitted(self) -> FittedMixture:
        """The same density in the form that every family shares."""
        return self._to_fitted("VVV")

    def to_simplest_model(self) -> FittedMixture:
        """`fitted`, under the simplest of EII, VII, EEI, VVI, EEE and VVV that the covariances satisfy."""
        variances = self.covariances.diagonal(axis1=1, axis2=2)
        letter = "E" if (self.covariances == self.covariances[0]).all() else "V"
        if self.n_features == 1:
            return self._to_fitted(letter)
        if np.count_nonzero(self.covariances) > variances.size:
            return self._to_fitted(letter * 3)
        is_spherical = (variances == variances[:, :1]).all()
        return self._to_fitted(f"{letter}II" if is_spherical else f"{letter}{letter}I")

    def _to_fitted(self, model: str) -> FittedMixture:
        columns = np.arange(self.n_features)
        basis = ColumnBasis.from_subset(columns, self.n_features)
        gaussian = FittedGaussian(COVARIANCE_MODELS[model], self.means, self.covariances, basis)
        schema = Schema.from_categories([None] * self.n_features)
        return FittedMixture(self.weights, (gaussian,), (columns,), schema, np.arange(self.n_components))

    def predict(self, X: ArrayLike | Rows) -> Integers:
        """The most probable component of each row."""
        return self.fitted.predict(X)

    def predict_proba(self, X: ArrayLike | Rows) -> Floats:
        """The probability of each component for each row, n×K."""
        return self.fitted.predict_proba(X)

    def score_samples(self, X: ArrayLike | Rows) -> Floats:
        """The log-density of each row."""
        return self.fitted.score_samples(X)

    def to_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "means": self.means, "covariances": self.covariances}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        return cls(**entry)

    def overlap(self) -> Overlap:
        """The exact chance that a point of each component is mistaken for each other, to a relative 1e-9."""
        return Overlap(Pairs.from_mixture(self).compute_misassignment())

    def bayes_error(self, n: int = DRAWS, random_state: Seed = 0) -> BayesError:
        """The share of points that even the true parameters misassign, by Monte Carlo from `n` points."""
        n = as_count(n, "n", minimum=100)
        return estimate_bayes_error(
            self, Pairs.from_mixture(self).compute_misassignment(), n, make_rng(random_state)
        )

    def rescale(
        self,
        *,
        average_overlap: float | None = None,
        max_overlap: float | None = None,
        generalized_overlap: float | None = None,
        bayes_error: float | None = None,
        random_state: Seed = 0,
    ) -> Mixture:
        """This mixture with its covariances multiplied so that it meets a target, as in `simulate`.

        Only the target `bayes_error` uses `random_state`.
        """
        targets = as_targets(
            self.n_components, average_overlap, max_overlap, generalized_overlap, bayes_error
        )
        try:
            return rescale_to_target(self, targets, make_rng(random_state), THOROUGH_STARTS)
        except UnreachableTargetError as error:
            name, low, high = error.args
            raise InputError(
                f"{name}={targets[name]:g} is out of reach: by rescaling this mixture, the reachable range "
                f"is {low:.4g} to {high:.4g}."
            ) from None

    def sample(
        self,
        n: int,
        random_state: Seed = None,
        *,
        n_noise: int = 0,
        n_outliers: int = 0,
        outlier_alpha: float = 0.001,
        bounds: ArrayLike | None = None,
        box_cox: ArrayLike | None = None,
        df: float | None = None,
        skew: float = 0.0,
        missing_rate: float = 0.0,
    ) -> tuple[Floats, Integers]:
        """`n` rows in random order, and the component of each. With n ≥ K, every component has a row.

        n_noise: further columns, uniform on `bounds`, or else on the range of the other values.
        n_outliers: further rows, labelled -1, that lie beyond every component's 1 - `outlier_alpha`
            ellipsoid. They are uniform on `bounds` in each column, or else on a box around the ellipsoids.
        box_cox: a power λ, or one for each column, that skews the result by x → (λx + 1)^(1/λ) - 1.
        df: the degrees of freedom, above 2, of t clusters with the components' means and covariances.
        skew: the skewness of log-normal clusters with those means and covariances, in each decorrelated column.
        missing_rate: the probability that a cell is NaN, independently of all else.
        """
        return sampling.sample(
            self,
            n,
            make_rng(random_state),
            n_noise=n_noise,
            n_outliers=n_outliers,
            outlier_alpha=outlier_alpha,
            bounds=bounds,
            box_cox=box_cox,
            df=df,
            skew=skew,
            missing_rate=missing_rate,
        )

    def _make_table(self) -> Any:
        table = pd.DataFrame(self.means).add_prefix("mean ")
        table.insert(0, "weight", self.weights)
        return table

    def _format_title(self) -> str:
        return f"Mixture(n_components={self.n_components}, n_features={self.n_features})"

    def __repr__(self) -> str:
        return f"{self._format_title()}\n{self._make_table().to_string(**_TABLE_FORMAT)}"

    def _repr_html_(self) -> str:
        return f"<p><b>{self._format_title()}</b></p>{self._make_table().to_html(**_TABLE_FORMAT)}"
