import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mixtura.classical.kmeans_lloyd import assign_block
from mixtura.distributions.gaussian_layout import make_unconstrained_part
from mixtura.engine.membership import make_layout
from mixtura.engine.tiles import ColumnSelection
from mixtura.kernels.processor import BLOCKING, BLOCKINGS, select_blocking
from mixtura.runtime.blocks import Block

# LLVM lowers vectors of any width, so every blocking runs on every processor.
FORCING_SCRIPT = """
import sys
import numpy as np
from mixtura.kernels import processor
processor.BLOCKING = processor.BLOCKINGS[sys.argv[1]]
from mixtura.kernels.simd import STRIP
assert STRIP == processor.BLOCKING.strip_width
from test_processor import compute_kernel_results
np.save(sys.argv[2], compute_kernel_results())
"""


def compute_kernel_results():
    """The E-step's statistics and the nearest centres, for shapes that leave every remainder of a block."""
    rng = np.random.default_rng(0)
    results = []
    for p in range(1, 14):
        n_rows = 150 + 7 * p
        block = Block(rng.normal(size=(n_rows, p)), rng.random(n_rows), 0)
        means = rng.normal(size=(3, p))
        layout = make_layout(np.full(3, 1 / 3), make_unconstrained_part(means, np.eye(p) + 0.5))
        tiles = ColumnSelection.from_width(p).make_tiles(block)
        results.append(tiles.compute_statistics(layout, layout.prepare_parameters()))
        results.extend(assign_block(means, block)[:2])
    return np.concatenate(results)


@pytest.mark.parametrize(
    "name", {blocking: name for name, blocking in BLOCKINGS.items() if blocking != BLOCKING}.values()
)
def test_other_blockings_give_the_same_results(name, tmp_path, cache):
    cache_directory = cache.mkdir(f"kernels-{name}")  # the cache key does not cover a forced blocking
    result_path = tmp_path / "results.npy"
    subprocess.run(
        [sys.executable, "-c", FORCING_SCRIPT, name, result_path],
        cwd=Path(__file__).parent,
        env=os.environ | {"MIXTURA_CACHE_DIR": str(cache_directory)},
        check=True,
    )
    np.testing.assert_allclose(np.load(result_path), compute_kernel_results(), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("x86_64-unknown-linux-gnu", "+sse2,+avx,+avx2,+avx512f", "avx512f"),
        ("x86_64-pc-windows-msvc", "+avx,+avx2,-avx512f,+avx512fp16,+sse2", "avx"),
        ("x86_64-unknown-linux-gnu", "", "sse2"),
        ("arm64-apple-darwin24.0.0", "", "neon"),
        ("aarch64-unknown-linux-gnu", "+neon,+sve", "neon"),
    ],
)
def test_blocking_follows_target_features(triple, features, expected):
    assert select_blocking(triple, features) == BLOCKINGS[expected]


def test_numba_cpu_features_selects_blocking():
    script = "from mixtura.kernels.simd import STRIP; print(STRIP)"
    environment = os.environ | {"NUMBA_CPU_FEATURES": "+sse2,-avx"}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 8
