"""The structures of a factor model, and the fields of its kernels."""

from typing import NamedTuple

import numpy as np

from mixtura.engine.layout import Field, FieldView, Kernels, Part, Statistic
from mixtura.kernels.distributions import factor_steps, factors
from mixtura.runtime.arrays import Floats
from mixtura.tables.formats import format_quantity

_LABEL_STEPS = 5  # each is a step of the power method toward a cluster's own factors


class FactorStructure(NamedTuple):
    """The number of factors, and which parameters all components share.

    is_isotropic: whether all columns have one uniqueness, as in probabilistic PCA.
    """

    n_factors: int
    shared_loadings: bool
    shared_uniquenesses: bool
    is_isotropic: bool = False

    @property
    def name(self) -> str:
        """Such as "F2-VE": two factors, Varying loadings and Equal uniquenesses. If isotropic, "S2-VE"."""
        prefix = "S" if self.is_isotropic else "F"
        return f"{prefix}{self.n_factors}-{'VE'[self.shared_loadings]}{'VE'[self.shared_uniquenesses]}"

    @property
    def description(self) -> str:
        loadings, uniquenesses = ("equal" if shared else "varying" for shared in self[1:3])
        if self.is_isotropic:
            return f"{loadings} subspaces of dimension {self.n_factors}, {uniquenesses} noise variances"
        return (
            f"{format_quantity(self.n_factors, 'factor')}, {loadings} loadings, {uniquenesses} uniquenesses"
        )

    def count_parameters(self, n_components: int, p: int) -> int:
        """Those of the means and covariances. A rotation of the factors changes nothing, so it is not counted."""
        q = self.n_factors
        loadings = (p * q - q * (q - 1) // 2) * (1 if self.shared_loadings else n_components)
        uniquenesses = (1 if self.is_isotropic else p) * (1 if self.shared_uniquenesses else n_components)
        n_covariances = 1 if self.shared_loadings and self.shared_uniquenesses else n_components
        return n_components * p + min(loadings + uniquenesses, n_covariances * p * (p + 1) // 2)

    @property
    def min_count(self) -> float:
        """With fewer rows, a component's own factors span them all."""
        if not self.shared_loadings:
            return self.n_factors + 2.5
        return 0.5 if self.shared_uniquenesses else 2.5


def make_factor_part(
    structure: FactorStructure,
    means: Floats,
    loadings: Floats,
    uniquenesses: Floats,
    scales: Floats,
    floors: Floats,
    has_missing: bool,
) -> Part:
    """Columns with a factor structure, starting from `means` (K×p) and what broadcasts to K×p×q and K×p.

    `scales` and `floors` are as in `make_gaussian_part`.
    """
    n_components, p = means.shape
    q = structure.n_factors
    side = q + 1
    fields: list[Field | Statistic] = [
        Field(means.shape, means, 1 / scales),
        Field((n_components, q, p), loadings.mT, 1 / scales),
        Field(means.shape, np.log(uniquenesses), 0.25),
        Field((p,), floors.min() if structure.is_isotropic else floors),
        Field((3,), structure[1:]),
        Field(means.shape),
        Field((n_components, q, q)),
        Field((n_components, q, p)),
        Field((n_components,)),
        Statistic(means.shape),
        Statistic((n_components, p, side)),
        Statistic((n_components, p + 1 if has_missing else 1, side * side)),
    ]
    log_density = factors.log_density_with_missing if has_missing else factors.log_density
    return Part(
        Kernels(log_density, factors.accumulate, factor_steps.maximize, factor_steps.prepare),
        fields,
        structure.count_parameters(n_components, p),
        n_columns=p,
        n_scratch=n_components * side * side + max(2 * p, 4) if has_missing else n_components * side + 2,
        min_count=structure.min_count,
        label_steps=_LABEL_STEPS if q else 1,
        flop_count=p * (8 + (2 * side * side if has_missing else 3 * q)),
    )


def read_factors(view: FieldView) -> tuple[Floats, Floats, Floats]:
    """The means (K×p), loadings (K×p×q) and uniquenesses (K×p)."""
    return view[factors.MEANS], view[factors.LOADINGS].mT, np.exp(view[factors.LOG_UNIQUENESSES])
