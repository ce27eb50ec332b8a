"""Special functions for the kernels. The asymptotic series are those of Abramowitz and Stegun (1964)."""

import math

from mixtura.kernels.simd import Lanes, absolute, evaluate_polynomial, fma, log, maximum, where
from mixtura.runtime.jit import device, inline

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

# Γ(x + 1) = x Γ(x) moves an argument up by _SHIFT, where the series are accurate to 1e-13.
_SHIFT = 8
_BERNOULLI = {12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}
_LGAMMA_SERIES = tuple(number / (n * (n - 1)) for n, number in _BERNOULLI.items())
_DIGAMMA_SERIES = tuple(number / n for n, number in _BERNOULLI.items())
_TRIGAMMA_SERIES = tuple(_BERNOULLI.values())


@inline
def log1p(x: Lanes) -> Lanes:
    """ln(1 + x) for x above -1, with full relative accuracy near 0 (Goldberg 1991, theorem 4)."""
    rounded = maximum(1.0 + x, 1e-300)  # `maximum` also keeps the compiler from simplifying (1 + x) - 1
    return where(absolute(x) < 1e-15, x, log(rounded) * (x / (rounded - 1.0)))


@inline
def _compute_stirling_remainder(x: Lanes) -> Lanes:
    inverse = 1.0 / x
    return inverse * evaluate_polynomial(inverse * inverse, _LGAMMA_SERIES)


@inline
def _multiply_shifted(x: Lanes) -> Lanes:
    product = x
    for i in range(1, _SHIFT):
        product = product * (x + i)
    return product


@inline
def lgamma(x: Lanes) -> Lanes:
    """ln Γ(x) for x from 1e-30 to 1e30."""
    shifted = x + _SHIFT
    stirling = fma(shifted - 0.5, log(shifted), HALF_LOG_TWO_PI - shifted)
    return stirling + _compute_stirling_remainder(shifted) - log(_multiply_shifted(x))


@inline
def log_rising_factorial(x: Lanes, n: Lanes) -> Lanes:
    """ln Γ(x + n) - ln Γ(x) for x > 0 and n ≥ 0, without cancellation where x is far above n."""
    shifted = x + _SHIFT
    stirling = fma(shifted + n - 0.5, log1p(n / shifted), n * (log(shifted) - 1.0))
    remainder = _compute_stirling_remainder(shifted + n) - _compute_stirling_remainder(shifted)
    return stirling + remainder - log(_multiply_shifted(x + n) / _multiply_shifted(x))


@inline
def _compute_polygamma_terms(x: Lanes) -> tuple[Lanes, Lanes]:
    """ψ(x) - ln(x + _SHIFT), and ψ'(x)."""
    inverse = 1.0 / (x + _SHIFT)
    square = inverse * inverse
    first = -0.5 * inverse - square * evaluate_polynomial(square, _DIGAMMA_SERIES)
    second = inverse + square * fma(inverse, evaluate_polynomial(square, _TRIGAMMA_SERIES), 0.5)
    for i in range(_SHIFT):
        inverse = 1.0 / (x + i)
        first -= inverse
        second = fma(inverse, inverse, second)
    return first, second


@inline
def differentiate_log_rising_factorial(x: Lanes, n: Lanes) -> tuple[Lanes, Lanes]:
    """The first two derivatives of `log_rising_factorial` in x: ψ(x + n) - ψ(x) and ψ'(x + n) - ψ'(x)."""
    first, second = _compute_polygamma_terms(x + n)
    first_at_x, second_at_x = _compute_polygamma_terms(x)
    return log1p(n / (x + _SHIFT)) + (first - first_at_x), second - second_at_x


@device
def log_normal_cdf(z: float) -> float:
    """ln Φ(z) of one number."""
    if z > 0:
        return math.log1p(-0.5 * math.erfc(z / math.sqrt(2)))
    if z > -35:
        return math.log(0.5 * math.erfc(-z / math.sqrt(2)))
    w = 1 / (z * z)  # `erfc` would underflow
    return (
        -0.5 * z * z - math.log(-z) - HALF_LOG_TWO_PI + math.log1p(w * (-1 + w * (3 + w * (-15 + w * 105))))
    )


@device
def log_add_exp(a: float, b: float) -> float:
    """ln(eᵃ + eᵇ) of two numbers, of which one may be minus infinity."""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
