"""Measures the moves of several settings of one sampler, on shared evaluations."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ..bounds.efficiency import bound_time_by_jumps
from ..core.arrays import Array
from ..core.budget import EvaluationCounter
from ..core.density import LogDensity, State
from ..core.parallel import Task, run_tasks
from ..core.sampler import Sampler, get_coordinates
from ..estimators.acceptance import estimate_sampler_acceptance
from ..kernels.gaussian import RandomWalkKernel
from ..laplace.typical import PosteriorDraws

_BATCHES = 8
"""Fixed, so that the result doesn't depend on the executor. Their scatter gives the error."""
_MAX_POINTS = 80
"""Per batch. All batches together estimate a mean squared jump to about 10%."""
_MAX_CACHED_FLOATS = 5e6
"""Coordinates of cached points. With their keys and gradients, they take about 120 MB."""
_MIN_TIME = 0.3
"""Anticorrelated draws help the mean only up to a point."""
_MOMENT_WEIGHTS = np.array([1, 1 / 3])[:, None, None]
"""Means matter most. Variances count enough to rule out a path that only mirrors the point."""
_MIN_GAIN = 1.2
"""A ceiling isn't the ESS itself, so a smaller gain says nothing about a real run."""


@dataclass(eq=False)
class Totals:
    """Sums over typical points, with a row for each sampler."""

    visits: Array
    accept: Array
    cost: Array
    jumps: Array
    """Over (moment, sampler, coordinate): squared jumps of the offset and its square, in variances."""

    @classmethod
    def sum_batches(cls, batches: list[Totals]) -> Totals:
        return cls(*(np.sum([vars(batch)[name] for batch in batches], axis=0) for name in vars(batches[0])))

    @property
    def times(self) -> Array:
        """A floor on the autocorrelation time of the slowest mean or variance."""
        times = bound_time_by_jumps(1, self.jumps / self.visits[:, None]) * _MOMENT_WEIGHTS
        return np.maximum(times.max(axis=(0, 2)), _MIN_TIME)

    @property
    def efficiency(self) -> Array:
        """The ceiling on ESS per evaluation."""
        return self.visits / np.maximum(self.cost, 1) / self.times


def _compute_squared_jumps(moves: Array, offset: Array) -> Array:
    """Return the squared change of each coordinate, and of its square, for `moves` from `offset`."""
    jumps = np.array([moves, moves * (moves + 2 * offset)])
    jumps *= jumps
    return jumps if np.isfinite(jumps.sum()) else np.nan_to_num(jumps, posinf=0)


def _pool_proposals(
    samplers: list[Sampler], target: LogDensity, x: Array, offset: Array, totals: Totals, rng: Generator
) -> None:
    """Draw one proposal for each h, and add it to the `totals` of every h by importance weighting."""
    block = samplers[0][0]
    h = np.array([[sampler[0].kernel.scale] for sampler in samplers])
    first, part, state = block.at(target, x)
    assert isinstance(first, RandomWalkKernel)
    slope = first.drift(state) / first.h
    shifts = h * slope + np.sqrt(h) * rng.standard_normal((len(h), part.size))
    moves = first.metric.spread(shifts)
    ends = [part.state(end, first.uses_gradient) for end in state.x + moves]
    lengths = np.vecdot(shifts, shifts)

    def compute_log_proposals(slopes: Array) -> Array:
        """Return the log density of each shift under each h, when the proposal's mean is h × `slopes`."""
        squares = lengths - 2 * h * np.vecdot(shifts, slopes) + h**2 * np.vecdot(slopes, slopes)
        return -squares / (2 * h) - part.size / 2 * np.log(h)

    end_slopes = np.array([first.drift(end) for end in ends]) / first.h
    forward, backward = compute_log_proposals(slope), compute_log_proposals(-end_slopes)
    log_ratio = np.array([end.logp for end in ends]) - state.logp + backward - forward
    weights = np.exp(forward - np.logaddexp.reduce(forward) + np.minimum(np.fmax(log_ratio, -np.inf), 0))
    totals.jumps += weights @ _compute_squared_jumps(moves, offset[block.index])
    totals.accept += weights.sum(axis=1)
    totals.visits += 1
    totals.cost += 1


def _cache_evaluations(target: LogDensity) -> LogDensity:
    """Return `target` memoized, since longer trajectories from one point retrace shorter ones."""
    states: dict[bytes, State] = {}

    def compute_with_gradient(x: Array) -> tuple[float, Array]:
        if (key := x.tobytes()) not in states:
            if len(states) * len(x) > _MAX_CACHED_FLOATS:
                states.clear()
            states[key] = target.state(x)
        return states[key][1:]

    valid = np.ones(target.size, bool)
    return target.replace_function(
        compute_with_gradient, target.logp, differentiable=valid, counter=EvaluationCounter()
    )


def _step_with_common_seed(
    samplers: dict[int, Sampler], target: LogDensity, x: Array, offset: Array, totals: Totals, rng: Generator
) -> None:
    seed = rng.integers(2**62)
    shared = _cache_evaluations(target)
    for row, sampler in samplers.items():
        common_rng = np.random.default_rng(seed)
        stay = 1.0
        before = shared.counter.count
        jumps = []
        for block in sampler:
            kernel, part, state = block.at(shared, x)
            transition = kernel.step(part, state, common_rng)
            jumps.append(
                transition.weight * _compute_squared_jumps(transition.proposal - state.x, offset[block.index])
            )
            stay *= 1 - transition.weight * (transition.proposal != state.x).any()
        totals.jumps[:, row] += np.concatenate(jumps, axis=1)
        totals.visits[row] += 1
        totals.accept[row] += 1 - stay
        totals.cost[row] += shared.counter.count - before - len(sampler)


def _measure_batch(
    samplers: list[Sampler],
    points: Array,
    centre: Array,
    scale: Array,
    max_cost: float,
    seed: int,
    target: LogDensity,
) -> Totals:
    """Run transitions from each of `points` until every sampler has used `max_cost` evaluations."""
    rng = np.random.default_rng(seed)
    rows = len(samplers)
    index = get_coordinates(samplers[0])
    totals = Totals(np.zeros(rows), np.zeros(rows), np.zeros(rows), np.zeros((2, rows, len(index))))
    for x in points:
        if not (active := {k: sampler for k, sampler in enumerate(samplers) if totals.cost[k] <= max_cost}):
            break
        if len(samplers[0]) == 1 and isinstance(samplers[0][0].kernel, RandomWalkKernel):
            _pool_proposals(samplers, target, x, x - centre, totals, rng)
        else:
            _step_with_common_seed(active, target, x, x - centre, totals, rng)
    # A coordinate that always has one value needn't move.
    variances = np.array([scale**2, 2 * scale**4])[:, None, index]
    totals.jumps = np.where(variances > 0, totals.jumps / variances, np.inf)
    return totals


def measure_moves(
    samplers: list[Sampler],
    target: LogDensity,
    typical: PosteriorDraws,
    max_evaluations: float,
    executor: Executor | None,
    rng: Generator,
) -> list[Totals]:
    max_cost = max_evaluations / len(samplers) / _BATCHES
    points = typical.pick(_BATCHES * min(math.ceil(max_cost), _MAX_POINTS), rng)
    tasks: list[Task[Any]] = []
    for batch in np.split(points, _BATCHES):
        seed = int(rng.integers(2**62))
        tasks.append(partial(_measure_batch, samplers, batch, typical.centre, typical.scale, max_cost, seed))
    return run_tasks(tasks, target, executor)


def is_first_faster(batches: list[Totals]) -> bool:
    """Whether the first of two samplers is the more efficient, by two jackknife errors and a margin."""
    without = [batches[:k] + batches[k + 1 :] for k in range(len(batches))]
    first, second = np.array([Totals.sum_batches(subset).efficiency for subset in without]).T
    # Unlike a ratio, the fraction stays finite if a sampler never moves.
    fractions = first / (first + _MIN_GAIN * second)
    return bool(fractions.mean() - 2 * fractions.std() * math.sqrt(len(batches) - 1) > 0.5)


def estimate_log_accepts(
    samplers: list[Sampler],
    target: LogDensity,
    x: Array,
    max_evaluations: float,
    executor: Executor | None,
    rng: Generator,
) -> list[float]:
    """Estimate log A at `x` for each of `samplers`, to a relative error of 10%."""
    max_cost = max_evaluations / len(samplers)
    tasks: list[Task[Any]] = [
        partial(estimate_sampler_acceptance, sampler, x=x, rng=task_rng, rtol=0.1, max_evaluations=max_cost)
        for sampler, task_rng in zip(samplers, rng.spawn(len(samplers)), strict=True)
    ]
    return [estimate.log_value for estimate, _ in run_tasks(tasks, target, executor)]
