"""The E-step's share of one core's peak arithmetic rate: `python benchmarks/peak.py`."""

from functools import partial

import numpy as np
from harness import measure_warm_time

from mixtura.distributions.gaussian_layout import make_unconstrained_part
from mixtura.engine.membership import make_layout
from mixtura.engine.tiles import ColumnSelection
from mixtura.kernels.simd import STRIP, broadcast_strip, fma, lane_sum
from mixtura.runtime.blocks import Block
from mixtura.runtime.jit import kernel

STEPS, N_ROWS, N_COMPONENTS = 1_000_000, 4000, 8


@kernel
def multiply_and_add(steps: int, factor: float):
    """Nothing but fused multiply-adds on registers, in enough chains to keep every unit busy."""
    a, b, c = broadcast_strip(1.0), broadcast_strip(2.0), broadcast_strip(3.0)
    for _ in range(steps):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
    return lane_sum(a + b + c)


def count_useful_flops(p):
    """For a row and component: the density and the scatter, each a triangle and a vector; an exponential."""
    return 2 * (p * (p + 1) + 2 * p) + 2 * 16


if __name__ == "__main__":
    peak = 2 * 3 * STRIP * STEPS / measure_warm_time(partial(multiply_and_add, STEPS, 0.5))
    print(f"Peak: {peak / 1e9:.0f} GFLOP/s")
    for p in (2, 5, 10, 30, 100):
        rows = Block(np.random.default_rng(0).normal(size=(N_ROWS, p)), np.ones(N_ROWS), 0)
        tiles = ColumnSelection(np.arange(p), np.zeros(p)).make_tiles(rows)
        part = make_unconstrained_part(np.zeros((N_COMPONENTS, p)), np.eye(p))
        layout = make_layout(np.full(N_COMPONENTS, 1 / N_COMPONENTS), part)
        seconds = measure_warm_time(
            partial(tiles.compute_statistics, layout, layout.prepare_parameters()), 0.5
        )
        rate = count_useful_flops(p) * N_ROWS * N_COMPONENTS / seconds
        print(f"p={p}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of peak")
