"""`DiscriminantModel`: a `FittedMixture` whose clusters are known classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.distributions.column_basis import ColumnBasis
from mixtura.distributions.covariance_models import COVARIANCE_MODELS
from mixtura.distributions.gaussian import FittedGaussian
from mixtura.errors import InputError
from mixtura.kernels.distributions.classes import linear_rule
from mixtura.kernels.simd import STRIP
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Schema

_DESCRIPTIONS = {"linear": "one covariance for all", "quadratic": "a covariance for each"}


@dataclass(frozen=True, eq=False, repr=False)
class DiscriminantModel(FittedMixture):
    """Gaussian components whose weights include the priors. Cluster k is the class `classes[k]`.

    model_name: the covariance model, or that of each class.
    """

    classes: NDArray[Any]
    model_name: str

    @classmethod
    def from_gaussian(
        cls,
        parameters: GaussianParameters,
        columns: Integers,
        schema: Schema,
        component_to_class: Integers,
        classes: NDArray[Any],
        model_name: str,
    ) -> Self:
        """`parameters` describe the `columns` of `schema`."""
        n_columns = len(schema.columns)
        basis = ColumnBasis.from_subset(columns, n_columns)
        gaussian = FittedGaussian(COVARIANCE_MODELS["VVV"], parameters.means, parameters.covariances, basis)
        return cls(
            parameters.weights,
            (gaussian,),
            (np.arange(n_columns),),
            schema,
            component_to_class,
            classes,
            model_name,
        )

    @property
    def name(self) -> str:
        return self.model_name

    @property
    def description(self) -> str:
        model = COVARIANCE_MODELS.get(self.name)
        return model.description if model else _DESCRIPTIONS.get(self.name, "")

    def format_title(self) -> str:
        title = f"discriminant analysis, model {self.name}"
        return f"{title} ({self.description})" if self.description else title

    @cached_property
    def gaussian(self) -> tuple[GaussianParameters, Integers]:
        """All components, and the columns that they describe."""
        gaussian = self.to_gaussian()
        assert gaussian
        return gaussian

    @property
    def class_means(self) -> Floats:
        return self.membership.T * self.weights @ self.gaussian[0].means / self.cluster_weights[:, None]

    def predict_classes(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        return self.classes[self.predict(X)]

    def transform(self, X: Any) -> Floats:
        """Canonical coordinates: Fisher's discriminants, each with variance 1 within the classes."""
        return self.as_rows(X).gather(self._compute_coordinates)

    @cached_property
    def canonical_axes(self) -> tuple[Floats, Floats]:
        """The coefficients of the coordinates, and each coordinate's share of the variance between classes."""
        components, means = self.gaussian[0], self.class_means
        offsets = components.means - means[self.component_to_cluster]
        within = np.tensordot(self.weights, components.covariances, 1) + (offsets.T * self.weights) @ offsets
        whitening = _compute_whitening(within)
        whitened = (means - self._center) @ whitening.T
        _, deviations, axes = np.linalg.svd(
            whitened * np.sqrt(self.cluster_weights)[:, None], full_matrices=False
        )
        variances, axes = deviations[: len(means) - 1] ** 2, axes[: len(means) - 1]
        signs = np.where(axes @ (whitened[-1] - whitened[0]) < 0, -1, 1)
        return (axes * signs[:, None] @ whitening).T, variances / (variances.sum() or 1)

    @cached_property
    def _center(self) -> Floats:
        return self.weights @ self.gaussian[0].means

    @cached_property
    def _linear_rule(self) -> tuple[Floats, Floats] | None:
        """Slopes and intercepts, if all classes share a covariance: a row then costs Kp, not Kp²."""
        components = self.gaussian[0]
        if self.n_components > self.n_clusters or (components.covariances != components.covariances[0]).any():
            return None
        whitening = _compute_whitening(components.covariances[0])
        whitened = (components.means - self._center) @ whitening.T
        return whitened @ whitening, np.log(self.weights) - (whitened**2).sum(1) / 2

    def _center_values(self, values: Floats) -> Floats:
        columns = self.gaussian[1]
        return (values if len(columns) == self.n_columns else values[:, columns]) - self._center

    def compute_labels(self, block: Block) -> Floats | Integers:
        if self._linear_rule:
            columns = self.gaussian[1]
            strip = np.empty((len(columns), STRIP))
            labels = np.empty(len(block.values) + STRIP)
            if linear_rule(block.values, columns, self._center, *self._linear_rule, strip, labels):
                return labels[:-STRIP]
        return super().compute_labels(block)

    def compute_probabilities(self, block: Block) -> Floats:
        if not self._linear_rule or not np.isfinite(block.values).all():
            return super().compute_probabilities(block)
        slopes, intercepts = self._linear_rule
        scores = slopes @ self._center_values(block.values).T + intercepts[:, None]
        odds = np.exp(scores - scores.max(0))
        return (odds / odds.sum(0)).T

    def _compute_coordinates(self, block: Block) -> Floats:
        values = block.values if np.isfinite(block.values).all() else self.impute_block(block)
        return self._center_values(values) @ self.canonical_axes[0]

    def to_dict(self) -> dict[str, Any]:
        return {"model": self.model_name, "classes": self.classes, **super().to_dict()}

    @classmethod
    def from_dict(cls, entry: dict[str, Any], **fields: Any) -> Self:
        model = super().from_dict(entry, classes=entry["classes"], model_name=entry["model"], **fields)
        if len(model.classes) != model.n_clusters or not model.to_gaussian():
            raise InputError("A classifier needs Gaussian components, and at least one for each class.")
        return model


def _compute_whitening(covariance: Floats) -> Floats:
    return GaussianParameters.unchecked(
        np.ones(1), np.zeros((1, len(covariance))), covariance[None]
    ).whitening[0]
