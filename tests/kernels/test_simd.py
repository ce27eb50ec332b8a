import numpy as np

from mixtura.kernels.simd import (
    STRIP,
    WIDTH,
    exp,
    lane_max,
    lane_min,
    lane_sum,
    load,
    load_strip,
    log,
    sqrt,
    store,
    where,
)
from mixtura.runtime.arrays import Matrix, OutVector, Vector
from mixtura.runtime.jit import kernel


@kernel
def compute_exp(x: Vector, out: OutVector):
    for i in range(0, len(x), WIDTH):
        store(out, i, exp(load(x, i)))


@kernel
def compute_log(x: Vector, out: OutVector):
    for i in range(0, len(x), STRIP):
        store(out, i, log(load_strip(x, i)))


@kernel
def compute_reductions(x: Matrix):
    a, b = load(x, (0, 0)), load(x, (1, 0))
    mixed = where(a < b, sqrt(a) / 2, 1.0 - a * b)
    mixed += b
    return lane_sum(mixed), lane_min(mixed), lane_max(mixed)


def test_exp_has_full_precision():
    x = np.linspace(-299, 709, 80_000)
    out = np.empty(80_000)
    compute_exp(x, out)
    np.testing.assert_allclose(out, np.exp(x), rtol=6e-16)


def test_exp_flushes_tiny_results_and_keeps_nan():
    out = np.empty(8)
    compute_exp(np.array([-np.inf, -1e300, -301, 0, np.nan, 0, 0, 0]), out)
    np.testing.assert_array_equal(out[:5], [0, 0, 0, 1, np.nan])


def test_arithmetic_agrees_with_numpy():
    a, b = x = np.random.default_rng(0).random((2, WIDTH))
    mixed = np.where(a < b, np.sqrt(a) / 2, 1 - a * b) + b
    np.testing.assert_allclose(compute_reductions(x), [mixed.sum(), mixed.min(), mixed.max()])


def test_log_has_full_precision():
    x = np.r_[np.geomspace(1e-300, 1e300, 3200), np.linspace(0.5, 2, 3200)]
    out = np.empty(6400)
    compute_log(x, out)
    np.testing.assert_allclose(out, np.log(x), rtol=1e-15)
