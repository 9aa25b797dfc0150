"""Pairs of coupled chains, and the number of transitions until they meet."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.parallel import run_tasks
from ..core.sampler import Sampler, is_markov
from ..laplace.typical import PosteriorDraws
from .transitions import generate_chains

TOLERANCE = 1e-6
"""In posterior sds, the distance in every coordinate at which chains that can't meet count as coalesced."""
_DISTANT_TRANSITIONS, _NEAR_DISTANCE = 50, 0.01
"""Most pairs that coalesce come this near, in sds for each coordinate, within this many transitions."""
_MIN_TRANSITIONS, _MIN_EVALUATIONS = 300, 1000
MIN_PAIRS, _MAX_PAIRS = 20, 200
_PILOT_BATCHES, _PILOT_FRACTION = (2, 6), 1 / 40
"""The pairs that choose the lag, and the fraction of `max_evaluations` for each."""
_USUAL_EVALUATIONS = 100_000
"""By default, there are as many pairs as take about this."""
_LAG_FACTOR, _TIMEOUT_FACTOR = 1.5, 10
"""Multiples of the pilot's longest meeting time."""


def get_coupling_obstacle(sampler: Sampler, size: int | None = None) -> str:
    """Return why `sampler` can't be coupled, or an empty string. It must cover `size` coordinates."""
    for block in sampler:
        if block.kernel.has_history:
            return f"the step ({block.name}) may depend on its history or on other chains"
        if block.kernel.coupling is None:
            return f"the step ({block.name}) has no coupling"
    return "" if size is None or is_markov(sampler, size) else "the step of some variables isn't modelled"


def meets_exactly(sampler: Sampler) -> bool:
    return all(block.kernel.coupling == "exact" for block in sampler)


def is_distant(distances: Sequence[float] | Array, size: int) -> bool:
    return bool(np.min(distances) > _NEAR_DISTANCE * math.sqrt(size))


class PairLimits(NamedTuple):
    """A pair has failed to coalesce once it passes both counts. It is cut off at `max_evaluations`."""

    transition_count: float = _MIN_TRANSITIONS
    evaluation_count: float = _MIN_EVALUATIONS
    max_evaluations: float = math.inf
    distant_evaluation_count: float = math.inf
    """After these and `_DISTANT_TRANSITIONS`, a pair has failed unless it came within `_NEAR_DISTANCE`."""

    def is_exceeded(self, distances: list[float], evaluation_count: int, size: int) -> bool:
        if len(distances) >= self.transition_count and evaluation_count >= self.evaluation_count:
            return True
        is_long = len(distances) >= _DISTANT_TRANSITIONS and evaluation_count >= self.distant_evaluation_count
        return is_long and is_distant(distances, size)


@dataclass(frozen=True, eq=False)
class Pair:
    distances: Array
    """Between the chains before each coupled transition, as the Euclidean norm in posterior sds."""
    has_met: bool
    was_cut_off: bool
    evaluation_count: int
    squared_gaps: Array
    """Each coordinate's mean part of the squared distance."""

    @property
    def meeting_time(self) -> float:
        return len(self.distances) if self.has_met else math.inf


@dataclass(frozen=True, eq=False)
class PairRunner:
    sampler: Sampler
    scale: Array
    """Each coordinate's unit of distance."""

    @classmethod
    def from_draws(cls, sampler: Sampler, typical: PosteriorDraws) -> PairRunner:
        return cls(sampler, np.where(typical.scale > 0, typical.scale, 1.0))

    def run_pair(
        self, starts: Array, lag: int, limits: PairLimits, rng: Generator, target: LogDensity
    ) -> Pair:
        """Run the first of two `starts` for `lag` transitions, and then both chains until they meet."""
        counter, (first, second), start_count = target.counter, starts, target.counter.count
        tolerance = 0.0 if meets_exactly(self.sampler) else max(TOLERANCE, 1000 * target.epsilon)
        for (state,), _ in islice(generate_chains(self.sampler, target, [first], rng), lag):
            first = state.x
            if counter.count - start_count >= limits.max_evaluations:
                return Pair(np.zeros(0), False, True, counter.count - start_count, 0 * first)
        distances, squares, total = [], ((first - second) / self.scale) ** 2, np.zeros(len(first))
        for states, _ in generate_chains(self.sampler, target, [first, second], rng):
            distances.append(math.sqrt(squares.sum()))
            total += squares
            squares = ((states[0].x - states[1].x) / self.scale) ** 2
            count, has_met = counter.count - start_count, bool(squares.max() <= tolerance**2)
            has_failed = limits.is_exceeded(distances, count, len(first))
            if has_met or has_failed or count >= limits.max_evaluations:
                break
        return Pair(np.array(distances), has_met, not (has_met or has_failed), count, total / len(distances))

    def run_pairs(
        self,
        target: LogDensity,
        starts: Array,
        lag: int,
        limits: PairLimits,
        rng: Generator,
        executor: Executor | None = None,
    ) -> list[Pair]:
        """`starts` is over (pair, chain, coordinate)."""
        generators = rng.spawn(len(starts))
        tasks = [
            partial(self.run_pair, rows, lag, limits, each)
            for rows, each in zip(starts, generators, strict=True)
        ]
        return run_tasks(tasks, target, executor)


def pick_starts(typical: PosteriorDraws, pair_count: int, rng: Generator) -> Array:
    return typical.pick(2 * pair_count, rng).reshape(pair_count, 2, -1)


class LaggedPairs(NamedTuple):
    pairs: list[Pair]
    lag: int
    obstacle: str
    """Why even pairs that all met give no bound, or an empty string."""


def run_lagged_pairs(
    runner: PairRunner,
    target: LogDensity,
    typical: PosteriorDraws,
    start: Array | None,
    rng: Generator,
    pair_count: int | None = None,
    lag: int | None = None,
    max_evaluations: float = math.inf,
    executor: Executor | None = None,
) -> LaggedPairs:
    """Run pairs from `start`, or else from `typical` draws, after a pilot that chooses the other settings.

    The pilot's first chains start at typical draws, as they would after an infinite lag.
    """

    def run_pairs(count: int, lag: int, limits: PairLimits) -> list[Pair]:
        starts = pick_starts(typical, count, rng)
        if start is not None:
            starts[:, 0 if lag else 1 :] = start
        return runner.run_pairs(target, starts, lag, limits, rng, executor)

    def build_limits(transition_count: float, evaluation_count: float, budget: float) -> PairLimits:
        return PairLimits(transition_count, budget if budget < math.inf else evaluation_count, budget)

    pilot, start_count = list[Pair](), target.counter.count
    for count in _PILOT_BATCHES:
        if all(pair.has_met for pair in pilot):
            pilot += run_pairs(count, 0, build_limits(1000, 10_000, _PILOT_FRACTION * max_evaluations))
    remaining = max_evaluations - (target.counter.count - start_count)
    pilot_times = [pair.meeting_time for pair in pilot]
    longest = max(pilot_times)
    if longest == math.inf:
        # Under a short lag, chains that stick at their common start would seem to meet at once.
        count, is_cut_off = pair_count or MIN_PAIRS, any(pair.was_cut_off for pair in pilot)
        pairs = run_pairs(count, 0, build_limits(_MIN_TRANSITIONS, _MIN_EVALUATIONS, remaining / count))
        reason = "was cut off, and a larger max_evals would let it finish" if is_cut_off else "didn't meet"
        return LaggedPairs(pairs, 0, f"a pilot pair {reason}")
    lag = lag or math.ceil(_LAG_FACTOR * longest)
    cost = np.mean([pair.evaluation_count * (1 + lag / 2 / pair.meeting_time) for pair in pilot])
    count = pair_count or int(np.clip(min(_USUAL_EVALUATIONS, remaining / 8) / cost, MIN_PAIRS, _MAX_PAIRS))
    pairs = run_pairs(
        count, lag, build_limits(max(1000, _TIMEOUT_FACTOR * longest), 10_000, remaining / count)
    )
    # Under a short lag most pairs meet at once, and the mean depends on rare ones that the sample misses.
    min_lag = math.ceil(np.median(pilot_times))
    obstacle = f"lag={lag} is too short for a reliable mean; pass at least {min_lag}, or leave `lag` out"
    return LaggedPairs(pairs, lag, obstacle * (lag < min_lag))
