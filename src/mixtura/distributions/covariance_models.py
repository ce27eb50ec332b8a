"""The covariance models Σₖ = λₖ Dₖ Aₖ Dₖᵀ (Celeux and Govaert 1995), and their names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mixtura.errors import InputError
from mixtura.runtime.arrays import as_list
from mixtura.search.grid import Status

_MAX_ROTATED_COLUMNS = 150  # beyond this, one M-step of the four rotating models takes seconds
MAX_INCOMPLETE_COLUMNS = 300  # with correlations, a row costs the cube of its number of missing values


@dataclass(frozen=True)
class CovarianceModel:
    """`letters` say whether volume, shape and orientation are the Identity, Equal or Varying across components.

    A model that `is_shrunken` has unconstrained covariances, shrunk toward a common one with these letters.
    """

    name: str
    letters: str
    is_shrunken: bool = False

    @property
    def is_diagonal(self) -> bool:
        return self.letters[2] == "I" and not self.is_shrunken

    @property
    def is_rotating(self) -> bool:
        """Whether the M-step searches for axes, at a cost of p³ for each component and round."""
        return self.letters[1:] in ("VE", "EV")

    @property
    def description(self) -> str:
        """Such as "ellipsoidal, equal shape"."""
        is_univariate = self in UNIVARIATE_MODELS
        if self.is_shrunken:
            target = {"EII": "spherical covariance", "EEI": "diagonal covariance", "EEE": "covariance"}
            return f"each shrunk toward a common {'variance' if is_univariate else target[self.letters]}"
        if is_univariate:
            return "equal variances" if self.letters[0] == "E" else "unequal variances"
        kind = "spherical" if self.letters[1] == "I" else "diagonal" if self.is_diagonal else "ellipsoidal"
        letter, constraint = ("E", "equal") if "E" in self.letters else ("V", "varying")
        pairs = zip(("volume", "shape", "orientation"), self.letters, strict=True)
        *others, last = (name for name, value in pairs if value == letter)
        return (
            f"{kind}, {constraint} {', '.join(others)} and {last}"
            if others
            else f"{kind}, {constraint} {last}"
        )

    def count_parameters(self, n_components: int, p: int) -> int:
        """The free parameters of the means and covariances. A shrunken model has its target and strength."""
        copies = {"I": 0, "E": 1, "V": n_components}
        volume, shape, orientation = (copies[letter] for letter in self.letters)
        return n_components * p + volume + shape * (p - 1) + orientation * p * (p - 1) // 2 + self.is_shrunken

    def get_min_count(self, p: int) -> float:
        """With fewer rows, a component's own parameters can give those rows an unbounded likelihood."""
        if self.letters in ("VVE", "EVV", "VVV"):  # common axes, too, can rotate into the span of a few rows
            return p + 2
        return 2.5 if "V" in self.letters else 0.5

    def get_skip_reason(self, n_components: int, p: int, n_rows: float, observed_share: float) -> str | None:
        """Why the model is not fitted to `n_rows` rows, of whose cells `observed_share` are not missing."""
        if observed_share < 1 and p > MAX_INCOMPLETE_COLUMNS and not self.is_diagonal:
            return f"over {MAX_INCOMPLETE_COLUMNS} columns with missing values"
        if self.is_shrunken and n_components == 1:
            return Status.NOTHING_TO_SHRINK
        if self.is_rotating and p > _MAX_ROTATED_COLUMNS:
            return Status.TOO_MANY_COLUMNS
        min_rows = max(n_components * self.get_min_count(p), self.count_parameters(n_components, p) / p)
        if self.letters in ("EVE", "EEV", "VEV") and n_components > 1:
            # Groups of about p rows are all nearly singular on some axes, and so is the volume or shape they share.
            min_rows = max(min_rows, n_components * (p + 4))
        if self.is_shrunken:
            # With fewer than √(p + 1) rows in each component, the marginal likelihood is unbounded as Ψ → 0.
            # Near that size it is still inflated, hence the factor.
            min_rows = max(min_rows, 2 * n_components * math.sqrt(p + 1))
        if not self.is_diagonal:
            min_rows = max(min_rows, n_components + p)
        return Status.TOO_FEW_ROWS if n_rows * observed_share < min_rows else None


MODELS = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
# Their fit does not depend on the unit of any column.
UNIT_FREE_MODELS = ("EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV", "shrunken-EEI", "shrunken-EEE")
MULTIVARIATE_MODELS = (
    *(CovarianceModel(letters, letters) for letters in MODELS),
    *(CovarianceModel(f"shrunken-{letters}", letters, True) for letters in ("EII", "EEI", "EEE")),
)
UNIVARIATE_MODELS = (
    CovarianceModel("E", "EII"),
    CovarianceModel("V", "VII"),
    CovarianceModel("shrunken-E", "EII", True),
)
COVARIANCE_MODELS = {model.name: model for model in MULTIVARIATE_MODELS + UNIVARIATE_MODELS}


def parse_models(model: str | Sequence[str], n_columns: int) -> tuple[CovarianceModel, ...]:
    """The models that `model` stands for. With one column, only the volume's letter of a name counts."""
    available = MULTIVARIATE_MODELS if n_columns > 1 else UNIVARIATE_MODELS
    meanings = {
        "auto": list(available),
        "plain": [option for option in available if not option.is_shrunken],
        "shrunken": [option for option in available if option.is_shrunken],
    }
    meanings |= {option.name.lower(): [option] for option in available}
    if n_columns == 1:
        meanings |= {
            option.name.lower(): [COVARIANCE_MODELS[option.name[:-2]]] for option in MULTIVARIATE_MODELS
        }
    requested = as_list(model)
    for name in requested or [model]:
        if not isinstance(name, str) or name.lower() not in meanings:
            raise InputError(
                f"model must be 'auto', 'plain', 'shrunken' or among {', '.join(m.name for m in available)} for "
                f"data of {n_columns} {'columns' if n_columns > 1 else 'column'}, not {name!r}."
            )
    return tuple(dict.fromkeys(option for name in requested for option in meanings[name.lower()]))
