"""The one EM loop, accelerated by squared extrapolation (SQUAREM; Varadhan and Roland 2008).

It is a state machine: `update_parameters` takes the statistics of one pass and gives the parameters for the next. So
the same code serves rows in memory, where `iterate` makes the passes, and rows on disk or on a cluster.
"""

import math

import numpy as np

from mixtura.kernels.engine.expectation import COUNTS, LOG_LIKELIHOOD, compute_statistics
from mixtura.kernels.engine.parts import (
    FIRST_FIELD,
    MAXIMIZE,
    PREPARE,
    by_address,
    call_maximize,
    call_prepare,
)
from mixtura.runtime.arrays import (
    Cube,
    IntMatrix,
    IntVector,
    Matrix,
    OutCube,
    OutMatrix,
    OutVector,
    Vector,
)
from mixtura.runtime.jit import borrowing, device, kernel

# A run keeps four parameter vectors. ACCEPTED is its result so far, and has the value OBJECTIVE.
NEXT, ACCEPTED, PREVIOUS, FALLBACK = range(4)
N_SLOTS = 4

# A run's state.
STATUS, PHASE, OBJECTIVE, ITERATIONS, LABEL_STEPS = range(5)
FIRST_OBJECTIVE, CYCLE_OBJECTIVE, STEP_LIMIT, SLOWNESS, BACKTRACKS = range(5, 10)
N_STATE = 10

RUNNING, CONVERGED, TOO_FEW_ROWS, NO_SPREAD = range(4)

# The phases of a cycle: two plain steps, an extrapolation, and a plain step that restores the constraints.
FIRST_STEP, SECOND_STEP, EXTRAPOLATED, STABILIZED = range(4)

# The stopping criteria. A RELATIVE_TOLERANCE gives emEM's short run, which ends when a step gains less than that
# fraction of the gain so far. With a RELATIVE_TOLERANCE, or a TOLERANCE of 0, there is no extrapolation.
TOLERANCE, RELATIVE_TOLERANCE, MIN_COUNT, REQUIRED_LABEL_STEPS = range(4)

# An extrapolation excites the fast-converging directions, which shorten the next one. So after this many
# iterations the cycles are lengthened, to let those directions decay.
_SLOW_RUN_ITERATIONS = 100
_SLOW_CYCLE_LENGTH = 12

_MAX_BACKTRACKS = 4
_ROUNDING = 1e-13  # a smaller relative decrease of the objective is no reason to backtrack

PRIOR = 0  # theta[PRIOR] is what the parts add to the log-likelihood


@device
@borrowing
def _copy_slot(slots: OutMatrix, source: int, target: int) -> None:
    for j in range(slots.shape[1]):
        slots[target, j] = slots[source, j]


@kernel
@borrowing
def prepare(parts: IntMatrix, fields: IntMatrix, theta: OutVector) -> float:
    """Make `theta` ready for a pass. Returns what its prior adds to the log-likelihood, or NaN if invalid."""
    prior = 0.0
    for part in parts:
        prior += call_prepare(part[PREPARE], (fields[part[FIRST_FIELD] :], theta))
    theta[PRIOR] = prior
    return prior


@device
@borrowing
def _run_m_step(
    parts: IntMatrix, fields: IntMatrix, theta: OutVector, statistics: Vector, min_count: float
) -> int:
    counts = statistics[COUNTS : COUNTS + fields[0, 1]]
    for count in counts:
        if not count >= min_count:
            return TOO_FEW_ROWS
    for part in parts:
        call_maximize(part[MAXIMIZE], (fields[part[FIRST_FIELD] :], theta, counts, statistics))
    return RUNNING if math.isfinite(prepare(parts, fields, theta)) else NO_SPREAD


@device
@borrowing
def _extrapolate_parameters(
    parts: IntMatrix, fields: IntMatrix, metric: Vector, slots: OutMatrix, state: OutVector
) -> int:
    """Go from θ₀, θ₁, θ₂ to θ₀ + 2αr + α²v, where r = θ₁ - θ₀, v = θ₂ - 2θ₁ + θ₀ and α = |r| / |v|."""
    _copy_slot(slots, NEXT, FALLBACK)
    r_squared = v_squared = 0.0
    for j in range(len(metric)):
        if metric[j] > 0:
            r = slots[ACCEPTED, j] - slots[PREVIOUS, j]
            r_squared += (metric[j] * r) ** 2
            v_squared += (metric[j] * (slots[FALLBACK, j] - slots[ACCEPTED, j] - r)) ** 2
    step = math.sqrt(r_squared / v_squared) if v_squared > 0 else 1.0
    if step >= state[STEP_LIMIT]:
        step = state[STEP_LIMIT]
        state[STEP_LIMIT] *= 3
    state[SLOWNESS] = max(state[SLOWNESS], step)
    while step > 1.2:
        for j in range(len(metric)):
            if metric[j] > 0:
                r = slots[ACCEPTED, j] - slots[PREVIOUS, j]
                v = slots[FALLBACK, j] - slots[ACCEPTED, j] - r
                slots[NEXT, j] = slots[PREVIOUS, j] + step * (2 * r + step * v)
        if math.isfinite(prepare(parts, fields, slots[NEXT])):
            return EXTRAPOLATED
        step /= 2
    _copy_slot(slots, FALLBACK, NEXT)
    return FIRST_STEP


@device
@borrowing
def _backtrack(
    parts: IntMatrix, fields: IntMatrix, guarded: IntVector, slots: OutMatrix, state: OutVector
) -> None:
    """Shorten the step of the `guarded` parameters, and the last time undo it.

    The M-step of the other parameters is exact, so without this step the likelihood cannot fall.
    """
    state[BACKTRACKS] += 1
    fraction = 0.3 if state[BACKTRACKS] < _MAX_BACKTRACKS else 0.0
    for j in guarded:
        slots[NEXT, j] = slots[ACCEPTED, j] + fraction * (slots[NEXT, j] - slots[ACCEPTED, j])
    if not math.isfinite(prepare(parts, fields, slots[NEXT])):
        state[STATUS] = NO_SPREAD


@device
@borrowing
def _has_converged(objective: float, criteria: Vector, state: Vector) -> bool:
    gain = abs(objective - state[OBJECTIVE])
    if criteria[RELATIVE_TOLERANCE] > 0:
        return gain <= criteria[RELATIVE_TOLERANCE] * (objective - state[FIRST_OBJECTIVE])
    # EM that closes the fraction 1/α of its distance in a step is about α gains from the optimum. An extrapolation
    # hides the slowest direction from the next estimate of α, so the largest so far counts.
    remaining = max(gain * state[SLOWNESS], abs(objective - state[CYCLE_OBJECTIVE]))
    return state[PHASE] == SECOND_STEP and remaining < criteria[TOLERANCE]


@kernel
@borrowing
def update_parameters(
    parts: IntMatrix,
    fields: IntMatrix,
    metric: Vector,
    guarded: IntVector,
    criteria: Vector,
    statistics: Vector,
    slots: OutMatrix,
    state: OutVector,
) -> None:
    """Take the `statistics` of a pass at `slots[NEXT]`, and put there the parameters for the next pass."""
    phase = state[PHASE]
    objective = statistics[LOG_LIKELIHOOD] + slots[NEXT, PRIOR]
    labelled = state[LABEL_STEPS] > 0
    rejected = phase == STABILIZED and not objective >= state[OBJECTIVE]
    if not labelled:
        state[ITERATIONS] += 1
    can_backtrack = len(guarded) > 0 and state[ITERATIONS] > 1 and state[BACKTRACKS] < _MAX_BACKTRACKS
    has_fallen = not objective >= state[OBJECTIVE] - _ROUNDING * abs(state[OBJECTIVE])
    if can_backtrack and has_fallen and phase <= SECOND_STEP:
        _backtrack(parts, fields, guarded, slots, state)
        return
    state[BACKTRACKS] = 0
    if not (labelled or rejected or phase == EXTRAPOLATED):
        if state[ITERATIONS] == 1:
            state[FIRST_OBJECTIVE] = objective
        elif _has_converged(objective, criteria, state):
            state[STATUS] = CONVERGED
        if phase == SECOND_STEP:
            _copy_slot(slots, ACCEPTED, PREVIOUS)
            state[CYCLE_OBJECTIVE] = objective
        _copy_slot(slots, NEXT, ACCEPTED)
        state[OBJECTIVE] = objective
    status = RUNNING if rejected else _run_m_step(parts, fields, slots[NEXT], statistics, criteria[MIN_COUNT])
    if labelled:
        # The first scatter is taken around the origin, where it can cancel: so one more step is allowed.
        retry = status == NO_SPREAD and state[LABEL_STEPS] == criteria[REQUIRED_LABEL_STEPS]
        state[LABEL_STEPS] -= 0.5 if retry else 1
        state[STATUS] = RUNNING if retry else status
    elif rejected or (phase == EXTRAPOLATED and status != RUNNING):
        _copy_slot(slots, FALLBACK, NEXT)
        state[STEP_LIMIT] = max(3.0, state[STEP_LIMIT] / 9)
        state[PHASE] = FIRST_STEP
    elif status != RUNNING:
        state[STATUS] = status
    elif phase == EXTRAPOLATED:
        state[PHASE] = STABILIZED
    elif phase != SECOND_STEP:
        is_slow = state[ITERATIONS] > _SLOW_RUN_ITERATIONS and criteria[RELATIVE_TOLERANCE] == 0
        state[PHASE] = FIRST_STEP if is_slow and state[ITERATIONS] % _SLOW_CYCLE_LENGTH else SECOND_STEP
    elif criteria[TOLERANCE] > 0 and criteria[RELATIVE_TOLERANCE] == 0:
        state[PHASE] = _extrapolate_parameters(parts, fields, metric, slots, state)


_call_compute_statistics = by_address(compute_statistics.function)
_call_update_parameters = by_address(update_parameters.function)


@kernel
def iterate(
    addresses: IntVector,
    parts: IntMatrix,
    fields: IntMatrix,
    metric: Vector,
    guarded: IntVector,
    criteria: Vector,
    tiles: Cube,
    n_rows: int,
    n_statistics: int,
    labels: Matrix,
    slots: OutCube,
    states: OutMatrix,
    runs: IntVector,
    max_iterations: int,
    remaining_iterations: int,
) -> bool:
    """Iterate each of `runs` until it stops or reaches `max_iterations`.

    Returns False if `remaining_iterations`, which all runs share, reaches 0 first. `addresses` holds those of
    `compute_statistics` and `update_parameters`.
    """
    statistics = np.empty(n_statistics)
    for run in runs:
        state = states[run]
        while state[STATUS] == RUNNING and state[ITERATIONS] < max_iterations:
            if remaining_iterations == 0:
                return False
            remaining_iterations -= 1
            run_labels = labels[run, : labels.shape[1] if state[LABEL_STEPS] > 0 else 0]
            _call_compute_statistics(
                addresses[0], (parts, fields, slots[run, NEXT], tiles, n_rows, run_labels, statistics)
            )
            _call_update_parameters(
                addresses[1], (parts, fields, metric, guarded, criteria, statistics, slots[run], state)
            )
    return True
