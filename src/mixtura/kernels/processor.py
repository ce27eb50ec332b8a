"""The vector widths and register blocks for the processor that Numba compiles for."""

from typing import NamedTuple

from numba.core.registry import cpu_target


class RegisterBlock(NamedTuple):
    """`size` × `size` sums that stay in registers, each a vector of `width` values."""

    size: int
    width: int


class Blocking(NamedTuple):
    """The width of a strip, and the two register blocks of `products.add_lower_triangle`."""

    strip_width: int
    small_block: RegisterBlock
    large_block: RegisterBlock


# The sums must fill at least 8 registers to hide the latency of an addition, and leave room for the operands.
# AVX-512's registers hold 256 float64 values in all, those of AVX2 and NEON 64, and those of SSE2 32.
BLOCKINGS = {
    "avx512f": Blocking(32, RegisterBlock(2, 32), RegisterBlock(2, 32)),
    "avx": Blocking(16, RegisterBlock(2, 8), RegisterBlock(3, 4)),
    "neon": Blocking(16, RegisterBlock(2, 8), RegisterBlock(3, 4)),
    "sse2": Blocking(8, RegisterBlock(2, 4), RegisterBlock(3, 2)),
}


def select_blocking(triple: str, features: str) -> Blocking:
    """The blocking for an LLVM target `triple` and its `features`, such as "+avx,-avx512f"."""
    if triple.startswith(("aarch64", "arm64")):  # LLVM lists no features for some of these
        return BLOCKINGS["neon"]
    enabled = features.split(",")
    return next((BLOCKINGS[name] for name in BLOCKINGS if f"+{name}" in enabled), BLOCKINGS["sse2"])


# These respect NUMBA_CPU_FEATURES, and are part of each kernel's cache key.
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
BLOCKING = select_blocking(_TRIPLE, _FEATURES)
