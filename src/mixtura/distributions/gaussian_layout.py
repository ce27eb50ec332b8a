"""The fields of the Gaussian kernels: for complete rows, for rows with missing values, and with shrinkage."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixtura.distributions.covariance_models import COVARIANCE_MODELS, CovarianceModel
from mixtura.engine.layout import PASSIVE_METRIC, Field, FieldView, Kernels, Part, Statistic
from mixtura.engine.membership import make_layout
from mixtura.engine.tiles import ColumnSelection
from mixtura.kernels.distributions import covariance, gaussian, missing, missing_blocks, shrinkage
from mixtura.kernels.engine.parts import TILE
from mixtura.kernels.simd import WIDTH
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block

_LETTER_CODES = {"I": gaussian.IDENTITY, "E": gaussian.EQUAL, "V": gaussian.VARYING}
# A start first imputes from all rows, and each further M-step relies more on the start's own groups.
_INCOMPLETE_LABEL_STEPS = 3


def make_gaussian_part(
    model: CovarianceModel,
    means: Floats,
    covariances: Floats,
    scales: Floats,
    floors: Floats,
    observed_share: float | None = None,
) -> Part:
    """Gaussian columns under `model`, starting from `means` (K×p) and `covariances`.

    `covariances` broadcasts to K×p×p, or to K×1×p for a diagonal model. `scales` are the columns' standard
    deviations; a component with a variance below one of the `floors` has collapsed. With an `observed_share`
    of the cells, the kernels take missing values.
    """
    n_components, p = means.shape
    letters = "VVV" if model.is_shrunken else model.letters
    shape = (n_components, 1 if model.is_diagonal else p, p)
    n_bases = {"VE": 1, "EV": n_components}.get(letters[1:], 0)
    metric = 0.5 / (scales**2 if model.is_diagonal else scales * scales[:, None])
    fields: list[Field | Statistic] = [
        Field(means.shape, means, 1 / scales),
        Field(shape, covariances, metric),
        Field(shape),
        Field(means.shape),
        Field((n_components,)),
        Field((p,), floors.min() if letters[1] == "I" else floors),
        Field((3,), [_LETTER_CODES[letter] for letter in letters]),
        Statistic(means.shape),
        Statistic(shape),
    ]
    m_step_flop_count = 0 if model.is_diagonal else p**3 * (100 if n_bases else 5)
    if model.is_shrunken:
        m_step = (shrinkage.maximize_covariances, shrinkage.prepare_covariances)
        m_step_flop_count *= 5
        fields += [
            Field((p, p), None, metric),
            Field((3,), [_LETTER_CODES[letter] for letter in model.letters]),
            Field((1,), np.log(10 * p), 0.01),
            Field((n_components,), None, PASSIVE_METRIC),
        ]
    else:
        m_step = (covariance.maximize, gaussian.prepare)
        fields += [
            Field((n_components,), 1.0),
            # Decreasing spectra make the first sweep of a common basis approach the axes of the pooled scatter.
            Field((n_components, 1, p), np.arange(p, 0, -1) if n_bases else None),
            Field((n_bases, p, p), np.eye(p) if n_bases else None),
        ]
    part = Part(
        Kernels(gaussian.log_density, gaussian.accumulate, *m_step),
        fields,
        model.count_parameters(n_components, p),
        n_columns=p,
        n_scratch=0 if model.is_diagonal else p,
        min_count=model.get_min_count(p),
        flop_count=p * (5 if model.is_diagonal else 5 + p),
        m_step_flop_count=m_step_flop_count,
        has_prior=model.is_shrunken,
    )
    return part if observed_share is None else _allow_missing(part, model, observed_share)


def _allow_missing(part: Part, model: CovarianceModel, observed_share: float) -> Part:
    """`part` with the kernels of `kernels.distributions.missing`."""
    n_components, n_rows, p = part.fields[gaussian.COVARIANCES].shape
    n_scratch, flop_count = part.n_scratch, part.flop_count
    if n_rows == 1:
        e_step = (missing.log_density_diagonal, missing.accumulate_diagonal)
        precisions = Field((1, n_components, p))
    else:
        e_step = (missing.log_density, missing.accumulate)
        precisions = Field((p + math.ceil(WIDTH / p), p + 1, n_components))
        n_scratch += missing_blocks.scratch_rows(n_components, p)
        n_missing = p * (1 - observed_share)  # in a row; the constants below are measured
        flop_count += 150 + n_missing * (200 + 8 * p + 4 * n_missing**2)
    padding = [Field((0,))] * (missing.PRECISIONS - len(part.fields))
    prepare = missing.prepare_shrunken if model.is_shrunken else missing.prepare
    return replace(
        part,
        kernels=Kernels(*e_step, part.kernels.maximize, prepare),
        fields=[*part.fields, *padding, precisions],
        n_scratch=n_scratch,
        min_count=part.min_count / observed_share,
        label_steps=_INCOMPLETE_LABEL_STEPS,
        flop_count=flop_count,
    )


def make_unconstrained_part(
    means: Floats, covariances: Floats, observed_share: float | None = None, *, is_diagonal: bool = False
) -> Part:
    """A VVV or VVI part with unit scales and no variance floors. `covariances` are K×p×p."""
    ones = np.ones(means.shape[1])
    model = COVARIANCE_MODELS["VVI" if is_diagonal else "VVV"]
    if is_diagonal:
        covariances = covariances.diagonal(axis1=1, axis2=2)[:, None]
    return make_gaussian_part(model, means, covariances, ones, 0 * ones, observed_share)


def get_gaussian_fields(view: FieldView) -> tuple[Floats, Floats]:
    """Views of the means (K×p) and covariances (K×p×p, or K×1×p for a diagonal model)."""
    return view[gaussian.MEANS], view[gaussian.COVARIANCES]


def read_gaussian(view: FieldView) -> tuple[Floats, Floats]:
    """Copies of the means (K×p) and covariances (K×p×p)."""
    means, covariances = get_gaussian_fields(view)
    is_diagonal = covariances.shape[1] == 1
    return means.copy(), covariances * np.eye(means.shape[1]) if is_diagonal else covariances.copy()


@dataclass(frozen=True)
class Imputer:
    """Replaces missing values by their conditional means under some Gaussian components."""

    view: FieldView
    column_selection: ColumnSelection

    @classmethod
    def from_moments(cls, means: Floats, covariances: Floats, column_selection: ColumnSelection) -> Self:
        """`means` are measured from the origin of `column_selection`."""
        layout = make_layout(np.ones(len(means)), make_unconstrained_part(means, covariances, 1.0))
        return cls(layout.get_view(layout.prepare_parameters(), 0), column_selection)

    def impute(self, block: Block, probabilities: Floats) -> Floats:
        """The selected columns of `block`, less their origin. `probabilities` are the components', n×K."""
        view, selection = self.view, self.column_selection
        if len(selection.columns) == 1:  # a row has no other value to condition on
            values = block.values[:, selection.columns] - selection.origin
            return np.where(np.isnan(values), probabilities @ view[gaussian.MEANS], values)
        tiles = selection.make_tiles(block)
        scratch = np.empty((view.part.n_scratch, TILE))
        missing.impute(view.fields, view.vector, tiles.pad(probabilities.T), scratch, tiles.array)
        return tiles.array[:, :-1].mT.reshape(tiles.n_padded, -1)[: tiles.n_rows]
