"""Wald intervals and tests."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc

from mixtura.runtime.arrays import Floats

LEVEL = 0.95
CRITICAL_VALUE = 1.959963984540054  # of the normal distribution at `LEVEL`

_MIN_RELATIVE_VARIANCE = 1e-12


class WaldTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


def run_wald_test(estimates: Floats, covariance: Floats) -> WaldTest:
    """Test that all `estimates` are 0. They must be on one scale. NaN if they or their `covariance` are."""
    if not (len(estimates) and np.isfinite(estimates).all() and np.isfinite(covariance).all()):
        return WaldTest(math.nan, len(estimates), math.nan)
    variances, directions = np.linalg.eigh(covariance)
    # Without a floor, a contrast that is exactly 0 and has no variance would give 0 / 0.
    floor = max(_MIN_RELATIVE_VARIANCE * variances[-1], _MIN_RELATIVE_VARIANCE**2)
    squares = (estimates @ directions) ** 2
    statistic = float((squares / variances.clip(floor)).sum())
    # Nor does it count as a degree of freedom, as for a category that neither of two clusters has.
    df = max(1, int(np.count_nonzero(np.maximum(squares, variances) > floor)))
    return WaldTest(statistic, df, float(chdtrc(df, statistic)))


def compute_p_values(estimates: Floats, standard_errors: Floats) -> Floats:
    """Two-sided, for each estimate against 0."""
    return chdtrc(1, (estimates / standard_errors) ** 2)
