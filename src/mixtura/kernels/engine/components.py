"""The log-density of one part in each component, without the E-step's normalization."""

from mixtura.kernels.engine.parts import END_SCRATCH, FIRST_FIELD, LOG_DENSITY, TILE, call_log_density
from mixtura.kernels.memory import allocate_zeros
from mixtura.runtime.arrays import Cube, IntMatrix, IntVector, OutCube, Vector
from mixtura.runtime.jit import kernel


@kernel
def add_log_densities(part: IntVector, fields: IntMatrix, theta: Vector, tiles: Cube, joint: OutCube) -> None:
    """Add to `joint` (tiles × K × TILE) the log-densities of `part`, which reads all columns of `tiles`."""
    scratch = allocate_zeros((part[END_SCRATCH], TILE))
    for t in range(len(tiles)):
        arguments = (fields[part[FIRST_FIELD] :], theta, tiles[t][:-1], TILE, joint[t], scratch)
        call_log_density(part[LOG_DENSITY], arguments)
