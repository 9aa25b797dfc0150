"""L-BFGS and coordinate ascent, which treat walls and overflow as ordinary obstacles.

SciPy's line searches give up at a non-finite value, and here those are common.
Compiled routines hold a state as two rows, the point and its gradient, and return its log density.
"""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Array, Index, copy_with
from ..core.compiled import add_scaled, are_finite, compile_helper, compile_routine, copy_into, dot, to_vector
from ..core.density import LogDensity, State
from ..core.evaluator import Evaluator, evaluate, get_count
from ..core.factor import Factor, Root, solve_into, transform_gradient_into
from ..core.metric import Metric
from .curvature import stack_state

_MEMORY_LENGTH, _MAX_CLASSES = 12, 12
_MAX_BACKTRACKS, _MAX_EXTENSIONS = 25, 20
_NEGLIGIBLE_GAIN = 1e-6
_PAIR_COUNT, _SCALING, _STALL_COUNT, _CURVATURES = range(4)
_WEIGHTS = _CURVATURES + _MEMORY_LENGTH
"""Offsets in the scalars of the memory."""
_TRIAL, _START, _DIRECTION, _SCRATCH, _PAIRS = 0, 2, 4, 5, 7
"""Offsets in its rows. Each pair has a step, and its change of gradient."""


def create_memory(size: int) -> tuple[Array, Array]:
    """Return the rows and the scalars of a new L-BFGS run."""
    return np.empty((_PAIRS + 2 * _MEMORY_LENGTH, size)), np.zeros(_WEIGHTS + _MEMORY_LENGTH)


@compile_helper
def _copy_state(out: Array, source: Array) -> None:
    for row in range(2):
        copy_into(out[row], source[row])


@compile_routine
def search_line(evaluator: Evaluator, state: Array, logp: float, direction: Array, trial: Array) -> float:
    """Move `state` to a higher regular point along `direction`. Return `logp` itself if there is none."""
    slope, length = dot(state[1], direction), 1.0
    for _ in range(_MAX_BACKTRACKS if 0 < slope < np.inf else 0):
        add_scaled(trial[0], state[0], length, direction)
        trial_logp = evaluate(evaluator, trial[0], trial[1])
        gain = trial_logp - logp
        if gain > 1e-4 * length * slope and are_finite(trial[1]):
            _copy_state(state, trial)
            return trial_logp
        if length * slope < evaluator.epsilon * abs(logp):
            break
        parabola = 0.5 * length * slope / (length * slope - gain) if gain < length * slope else 0.5
        length *= min(0.5, max(0.1, parabola))
    return logp


@compile_helper
def _extend_step(evaluator: Evaluator, state: Array, logp: float, rows: Array) -> float:
    """Lengthen the last step while the slope persists, as on a plateau or down an exponential."""
    move, start, trial = rows[_SCRATCH], rows[_START:], rows[_TRIAL:]
    for _ in range(_MAX_EXTENSIONS):
        add_scaled(move, state[0], -1.0, start[0])
        slope, first_slope = dot(state[1], move), dot(start[1], move)
        if slope < 0.3 * first_slope:
            break
        add_scaled(trial[0], state[0], 3.0 if 0.85 * first_slope < slope < 1.15 * first_slope else 1.0, move)
        trial_logp = evaluate(evaluator, trial[0], trial[1])
        if not (trial_logp > logp and are_finite(trial[1])):
            break
        _copy_state(state, trial)
        logp = trial_logp
    return logp


@compile_helper
def _compute_direction(factor: Factor, gradient: Array, rows: Array, scalars: Array) -> None:
    """Apply L-BFGS's two-loop recursion. Without pairs, the step is at most 1 long in `factor`'s metric."""
    pair_count, direction, reduced = int(scalars[_PAIR_COUNT]), rows[_DIRECTION], rows[_SCRATCH]
    oldest = max(0, pair_count - _MEMORY_LENGTH)
    copy_into(reduced, gradient)
    for number in range(pair_count - 1, oldest - 1, -1):
        slot = number % _MEMORY_LENGTH
        scalars[_WEIGHTS + slot] = dot(rows[_PAIRS + 2 * slot], reduced) / scalars[_CURVATURES + slot]
        add_scaled(reduced, reduced, -scalars[_WEIGHTS + slot], rows[_PAIRS + 2 * slot + 1])
    # The gradient may be so large that its square overflows.
    largest = 1e-300
    for k in range(len(reduced)):
        largest = max(largest, abs(reduced[k]))
    for k in range(len(reduced)):
        reduced[k] /= largest
    solve_into(direction, factor, reduced, rows[_SCRATCH + 1])
    scaling = (
        scalars[_SCALING] * largest if pair_count else min(largest, abs(dot(reduced, direction)) ** -0.5)
    )
    for k in range(len(direction)):
        direction[k] *= scaling
    for number in range(oldest, pair_count):
        slot = number % _MEMORY_LENGTH
        overlap = dot(rows[_PAIRS + 2 * slot + 1], direction) / scalars[_CURVATURES + slot]
        add_scaled(direction, direction, scalars[_WEIGHTS + slot] - overlap, rows[_PAIRS + 2 * slot])


@compile_routine
def run_lbfgs(
    evaluator: Evaluator,
    factor: Factor,
    state: Array,
    logp: float,
    rows: Array,
    scalars: Array,
    max_evaluations: float,
) -> float:
    """Iterate until the gains end or `max_evaluations` is used; at least once. `factor` preconditions it."""
    stop, start = get_count(evaluator) + max_evaluations, rows[_START:]
    while scalars[_STALL_COUNT] < 2:
        _compute_direction(factor, state[1], rows, scalars)
        _copy_state(start, state)
        new_logp = search_line(evaluator, state, logp, rows[_DIRECTION], rows[_TRIAL:])
        if not new_logp > logp:
            scalars[_STALL_COUNT] = scalars[_STALL_COUNT] if scalars[_PAIR_COUNT] else 2
            scalars[_PAIR_COUNT] = 0
            continue
        new_logp = _extend_step(evaluator, state, new_logp, rows)
        add_scaled(start[0], state[0], -1.0, start[0])
        add_scaled(start[1], start[1], -1.0, state[1])
        transform_gradient_into(rows[_SCRATCH], factor, start[1])
        curvature, norm = dot(start[0], start[1]), dot(rows[_SCRATCH], rows[_SCRATCH])
        if curvature > 0 and 0 < norm < np.inf:
            slot = int(scalars[_PAIR_COUNT]) % _MEMORY_LENGTH
            _copy_state(rows[_PAIRS + 2 * slot :], start)
            scalars[_PAIR_COUNT] += 1
            scalars[_CURVATURES + slot], scalars[_SCALING] = curvature, curvature / norm
        scalars[_STALL_COUNT] = scalars[_STALL_COUNT] + 1 if new_logp - logp < _NEGLIGIBLE_GAIN else 0
        logp = new_logp
        if get_count(evaluator) >= stop:
            break
    return logp


def maximize_along(target: LogDensity, state: State, direction: Array) -> State:
    """Return a higher regular point along `direction`, or else the same one."""
    rows = stack_state(state)
    logp = target.run(search_line, rows, state.logp, to_vector(direction), np.empty_like(rows))
    return State(rows[0], logp, rows[1])


def iterate_lbfgs(
    target: LogDensity, state: State, preconditioner: Root | None = None, evaluations_each: float = 0
) -> Iterator[State]:
    """Yield the state after each iteration, or after each `evaluations_each`, until the gains end."""
    factor = (preconditioner or Metric(np.ones(target.size))).factor
    memory = create_memory(target.size)
    while True:
        rows = stack_state(state)
        logp = target.run(run_lbfgs, factor, rows, state.logp, *memory, float(evaluations_each))
        if not logp > state.logp:
            return
        yield (state := State(rows[0], logp, rows[1]))


def maximize_log_density(
    target: LogDensity, state: State, max_evaluations: float, preconditioner: Root | None = None
) -> State:
    """Return where L-BFGS gets within about `max_evaluations`."""
    return next(iterate_lbfgs(target, state, preconditioner, max_evaluations), state)


def maximize_discrete(target: LogDensity, x: Array, logp: float, index: Index | None = None) -> State:
    """Make one pass of coordinate ascent over `index`, by default every discrete coordinate."""
    for k in target.countable if index is None else index:
        # Labels have no order, so a poor label between two others is no obstacle.
        if target.classes is not None and 2 < target.classes[k] <= _MAX_CLASSES:
            trials = (copy_with(x, k, label) for label in range(target.classes[k]) if label != x[k])
            x, logp, _ = max(
                [State(x, logp), *(target.state(trial, False) for trial in trials)],
                key=lambda state: state.logp,
            )
            continue
        for sign in (1, -1):
            step_length = 1
            while step_length:
                trial = copy_with(x, k, x[k] + sign * step_length)
                if (value := target.logp(trial)) > logp:
                    x, logp, step_length = trial, value, 2 * step_length
                else:
                    step_length //= 4
    return State(x, logp)
