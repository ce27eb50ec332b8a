"""The special functions agree with SciPy."""

import numba
import numpy as np
import pytest
from scipy import special as reference

from mixtura.kernels import special
from mixtura.kernels.simd import WIDTH, load, store


@numba.njit(fastmath={"reassoc", "contract"})
def evaluate_functions(x, n):
    results = np.empty((5, len(x)))
    for i in range(0, len(x), WIDTH):
        first, second = special.differentiate_log_rising_factorial(load(x, i), load(n, i))
        store(results, (0, i), special.log1p(load(x, i)))
        store(results, (1, i), special.lgamma(load(x, i)))
        store(results, (2, i), special.log_rising_factorial(load(x, i), load(n, i)))
        store(results, (3, i), first)
        store(results, (4, i), second)
    return results


@numba.njit
def evaluate_log_normal_cdf(z):
    return special.log_normal_cdf(z)


def test_log1p_and_lgamma_match_scipy():
    x = np.geomspace(1e-25, 1e25, 800)
    results = evaluate_functions(x, x)
    np.testing.assert_allclose(results[0], np.log1p(x), rtol=2e-15)
    np.testing.assert_allclose(results[1], reference.gammaln(x), rtol=1e-14, atol=1e-13)
    x = -np.geomspace(1e-25, 0.999, 80)
    np.testing.assert_allclose(evaluate_functions(x, x)[0], np.log1p(x), rtol=2e-15)


@pytest.mark.parametrize("n", [0, 1, 7, 300])
def test_rising_factorial_matches_its_product_form(n):
    x = np.geomspace(1e-4, 1e14, 160)
    factors = x + np.arange(n)[:, None]
    results = evaluate_functions(x, np.full(len(x), float(n)))
    np.testing.assert_allclose(results[2], np.log(factors).sum(0), rtol=1e-13, atol=1e-13)
    np.testing.assert_allclose(results[3], (1 / factors).sum(0), rtol=1e-11, atol=1e-11 * (n == 0))
    np.testing.assert_allclose(results[4] * x, -(factors**-2).sum(0) * x, rtol=1e-10, atol=1e-11)


def test_log_normal_cdf_matches_scipy():
    z = np.r_[-np.geomspace(30, 1e6, 50), np.linspace(-40, 30, 141)]
    np.testing.assert_allclose(list(map(evaluate_log_normal_cdf, z)), reference.log_ndtr(z), rtol=1e-12)
