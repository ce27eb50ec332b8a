"""The usual mixtures, as presets of `FiniteMixture` that use every column."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from mixtura.distributions.categorical import Categorical
from mixtura.distributions.factor import Factor
from mixtura.distributions.gaussian import Gaussian
from mixtura.distributions.goodness import Goodness, LatentClasses
from mixtura.errors import InputError
from mixtura.estimators.finite_mixture import FiniteMixture
from mixtura.estimators.mixture_attributes import delegate
from mixtura.estimators.mixture_inputs import Prepared
from mixtura.mixture.fitting import make_mixed_distributions
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers, as_list
from mixtura.runtime.blocks import Block
from mixtura.runtime.seeds import Seed
from mixtura.runtime.threads import limit_threads
from mixtura.schema.inference import infer_schema
from mixtura.search.settings import MAX_ITER, TOLERANCE

type Counts = int | Sequence[int] | str


class _Preset(FiniteMixture):
    _selects_columns = False  # as in scikit-learn, new rows have exactly the fitted columns

    @property
    def _distribution(self) -> Any:
        """The first fitted distribution."""
        return self.density_.distributions[0]


class _GaussianPreset(_Preset):
    """A mixture whose density is Gaussian within each component."""

    @property
    def mixture_(self) -> Mixture:
        return Mixture.from_parameters(self._distribution.to_gaussian(self.weights_)[0])

    @property
    def columns_(self) -> Integers:
        return self._distribution.basis.columns


class GaussianMixture(_GaussianPreset):
    """A Gaussian mixture that chooses its covariance model and its number of components.

    Parameters
    ----------
    model : str or sequence of str
        Any of mclust's 14 names ("E" or "V" for one column), fitted by maximum likelihood; "plain" for all
        of those; "shrunken" for covariances shrunk toward a common one; "auto" for everything.
    n_components, init, criterion, max_iter, tol, weight_type, random_state, n_jobs : as for `FiniteMixture`

    Attributes
    ----------
    mixture_ : the fit as a `Mixture` of the columns `columns_`, which are all but redundant ones

    The others are those of `FiniteMixture`.
    """

    model: str | Sequence[str]

    def __init__(
        self,
        n_components: Counts = "auto",
        model: str | Sequence[str] = "auto",
        *,
        init: str | ArrayLike = "search",
        criterion: str = "bic",
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _prepare_fit(self, X: Any, sample_weight: ArrayLike | None) -> Prepared:
        return self._encode_for(X, [Gaussian(model=self.model)], sample_weight)


class FactorMixture(_GaussianPreset):
    """A Gaussian mixture in which a few factors account for the correlations within each component.

    Component k has the covariance ΛₖΛₖᵀ + Ψₖ, with loadings Λ (p×q) and a diagonal Ψ of uniquenesses. Parameters
    and time per row grow with p, not p², so it suits wide tables.

    Parameters
    ----------
    n_factors, loadings, uniquenesses : as for `distributions.Factor`
    n_components, init, criterion, max_iter, tol, weight_type, random_state, n_jobs : as for `FiniteMixture`

    Attributes
    ----------
    loadings_, uniquenesses_ : K×p×q and K×p, in the columns' units
    n_factors_ : q
    model_ : such as "F2-EV": two factors, Equal loadings and Varying uniquenesses

    The others are those of `GaussianMixture`.
    """

    n_factors: Counts
    loadings: str
    uniquenesses: str
    n_factors_ = delegate("_distribution.option.n_factors")

    def __init__(
        self,
        n_components: Counts = "auto",
        n_factors: Counts = "auto",
        *,
        loadings: str = "auto",
        uniquenesses: str = "auto",
        init: str | ArrayLike = "search",
        criterion: str = "bic",
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _prepare_fit(self, X: Any, sample_weight: ArrayLike | None) -> Prepared:
        return self._encode_for(
            X, [Factor(None, self.n_factors, self.loadings, self.uniquenesses)], sample_weight
        )

    @property
    def loadings_(self) -> Floats:
        return self._distribution.expand_loadings()[0]

    @property
    def uniquenesses_(self) -> Floats:
        return self._distribution.expand_loadings()[1]

    def factor_scores(self, X: Any) -> Floats:
        """The expected factors of each row within its most probable component, n×q."""
        with limit_threads(self.n_jobs):
            rows = self._encode(X)
            return rows.gather(partial(_compute_factor_scores, self.density_))


def _compute_factor_scores(model: Any, block: Block) -> Floats:
    (factor,) = model.distributions
    labels = model.get_evaluator(block).compute_probabilities(block).argmax(1)
    scores = np.empty((len(labels), factor.option.n_factors))
    for k in np.unique(labels):
        scores[labels == k] = factor.compute_scores(block.values[labels == k], k)
    return scores


class LatentClass(_Preset):
    """Classes within which categorical items are independent. It chooses their number.

    Items may hold numbers, text or categories. NaN, None and NA are missing. A column that differs in every
    row, as measurements and identifiers do, is no item, and is left out with a note.

    Its parameters and attributes are those of `FiniteMixture`.
    """

    def __init__(
        self,
        n_components: Counts = "auto",
        *,
        unseen: str = "error",
        init: str | ArrayLike = "search",
        criterion: str = "bic",
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _prepare_fit(self, X: Any, sample_weight: ArrayLike | None) -> Prepared:
        return self._encode_for(X, [Categorical()], sample_weight)

    def _get_classes(self) -> LatentClasses:
        return LatentClasses(self.weights_, self.probabilities_, self.density_.schema.columns)

    def goodness_of_fit(self, X: Any, sample_weight: ArrayLike | None = None) -> Goodness:
        """G² and χ² of the complete rows of `X`, their degrees of freedom, and the p-value of G²."""
        rows, _ = self._encode_weighted(X, sample_weight, self.weight_type)
        return self._get_classes().compute_goodness(rows, self.density_.score_samples)

    def bivariate_residuals(self, X: Any, sample_weight: ArrayLike | None = None) -> pd.DataFrame:
        """Items × items. A pair with a value well above 4 is related in a way that the classes do not explain."""
        rows, _ = self._encode_weighted(X, sample_weight, self.weight_type)
        return pd.DataFrame(self._get_classes().compute_bivariate_residuals(rows), self.items_, self.items_)


class MixedMixture(_Preset):
    """A mixture of Gaussian measurements and categorical items.

    Within a component the measurements follow a covariance `model`, and each item is independent of all else.

    Parameters
    ----------
    model : as for `GaussianMixture`
    items : "auto", or a sequence of column names or indices
        "auto" takes text, categories, and numbers with two values or with up to 7 whole values.

    The other parameters, and the attributes, are those of `FiniteMixture`.
    """

    model: str | Sequence[str]
    items: Any

    def __init__(
        self,
        n_components: Counts = "auto",
        model: str | Sequence[str] = "auto",
        *,
        items: Sequence[int | str] | str = "auto",
        unseen: str = "error",
        init: str | ArrayLike = "search",
        criterion: str = "bic",
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
        weight_type: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self._set_parameters(locals())

    def _prepare_fit(self, X: Any, sample_weight: ArrayLike | None) -> Prepared:
        table = self._validate(X, reset=True, has_items=True)
        schema, values = infer_schema(table, self._resolve_items(), sample_weight)
        return values, schema, make_mixed_distributions(schema, self.model)

    def _resolve_items(self) -> Any:
        if isinstance(self.items, str) and self.items == "auto":
            return self.items
        names = self._get_column_names()
        indices = {index: index for index in range(len(names))} | {
            name: index for index, name in enumerate(names)
        }
        requested = as_list(self.items)
        for item in requested:
            if isinstance(item, bool | np.bool_) or item not in indices:
                raise InputError(f"items must be 'auto', or names or indices of columns of X, not {item!r}.")
        return sorted({indices[item] for item in requested})
