"""The fields and the columns of the kernels of a growth mixture."""

import math
from dataclasses import replace

import numpy as np

from mixtura.distributions.subject_model import SubjectModel
from mixtura.engine.layout import Field, Kernels, Part, Statistic
from mixtura.engine.tiles import ColumnSelection
from mixtura.kernels.distributions import growth
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block
from mixtura.schema.design import find_complete_rows

_KERNELS = Kernels(growth.log_density, growth.accumulate, growth.maximize, growth.prepare)


def make_growth_part(model: SubjectModel, coefficients: Floats, loadings: Floats, deviation: float) -> Part:
    """The parameters are in the units of the response."""
    n_components, p = coefficients.shape
    q, scale = model.n_random, model.fixed.pooled_deviation
    fields: list[Field | Statistic] = [
        Field(coefficients.shape, (coefficients - model.fixed.pooled_coefficients) / scale, 1.0),
        Field((q, q), loadings / scale, 1.0, is_guarded=True),
        Field((1,), 2 * math.log(deviation / scale), 0.25, is_guarded=q > 0),
        *map(Field, [(n_components, p, p), (p, p), (2, p), (q * q, q * q), (q * q, q * q), (q * q,), (q, q)]),
        *map(Statistic, [(n_components, p + 1, p + 1), (q, q), (q * q, q * q), (q * q,), (1,)]),
    ]
    return Part(
        _KERNELS,
        fields,
        coefficients.size + math.comb(q + 1, 2) + 1,
        n_columns=model.n_statistics,
        n_scratch=model.n_statistics + 2 * q * q + q,
        min_count=1.5,
        label_steps=3 if q else 1,
        flop_count=(4 + 2 * q) * model.n_statistics,
        m_step_flop_count=4 * (p**3 + q**6),
    )


def _zero_empty_rows(block: Block) -> Floats:
    if not np.isnan(block.values).any():
        return block.values
    return np.where(find_complete_rows(block.values)[:, None], block.values, 0.0)


def make_growth_selection(model: SubjectModel) -> ColumnSelection:
    return replace(ColumnSelection.from_width(model.n_statistics), derive=_zero_empty_rows)
