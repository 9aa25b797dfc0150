"""How far a block moves at typical points, as a floor on the autocorrelation time."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.random import Generator

from ..bounds.efficiency import bound_time_by_jumps, bound_time_by_stays
from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.finding import MIN_ESS
from ..core.run import Chain
from ..core.sampler import Block
from ..laplace.typical import PosteriorDraws
from .transitions import simulate_transitions

_OVERRUN_FACTOR, _MIN_JUMPS = 6, 5
_BATCH_SIZE, _USUAL_COUNT = 12, 400
_SHORTEST_FAULTY_TIME = 20
"""A short run has a small ESS under any sampler, which is no fault of the step."""


@dataclass(frozen=True, eq=False)
class Movement:
    block: Block
    times: Array
    """For each of the block's coordinates, a floor on the autocorrelation time."""
    typical: PosteriorDraws
    """What the jumps were compared with."""
    accept: float
    diverging: float
    cost: float = math.nan
    """Evaluations for each transition."""
    by_stays: bool = False
    """Whether long stays, and not short moves, make it slow."""


def get_time_limit(total_draws: int) -> float:
    return max(_SHORTEST_FAULTY_TIME, total_draws / MIN_ESS)


def _get_variance(block: Block, target: LogDensity, typical: PosteriorDraws) -> Array:
    """Return the variances of `block`, with 0 for a nearly constant discrete coordinate."""
    values = typical.points[:, block.index]
    is_constant = target.discrete[block.index] & ((values != typical.centre[block.index]).mean(axis=0) < 0.02)
    return np.where(is_constant, 0.0, typical.scale[block.index] ** 2)


def _bound_times(variance: Array, jumps: Array) -> Array:
    return np.where(variance > 0, bound_time_by_jumps(variance, jumps), 0.0)


def observe_movement(
    block: Block, chains: list[Chain], target: LogDensity, typical: PosteriorDraws
) -> Movement:
    index, variance = block.index, _get_variance(block, target, typical)
    jumps = np.mean([chain.later_moments[2][index] / (len(chain.later_half) - 1) for chain in chains], axis=0)
    moved = [chain.left(index) for chain in chains]
    by_jumps, by_stays = _bound_times(variance, jumps), np.zeros(len(index))
    for chain, left in zip(chains, moved, strict=True):
        # From any draw, the number of further stays has mean (1 − A) / A.
        indices, exits = np.arange(len(chain.draws)), np.r_[np.flatnonzero(left), len(left)]
        stays = exits[np.searchsorted(exits, indices)] - indices
        if stays.max() > _SHORTEST_FAULTY_TIME:
            squares = (chain.draws[:, index] - typical.centre[index]) ** 2
            chain_times = bound_time_by_stays(squares, stays[:, None], len(indices))
            by_stays += np.nan_to_num(chain_times) / len(chains)
    by_stays[variance == 0] = 0
    flags = [chain.diverging.mean() for chain in chains if chain.diverging is not None]
    diverging = float(np.mean(flags)) if flags and block.kernel.can_diverge else 0.0
    accept = float(np.concatenate(moved).mean())
    times, is_by_stays = np.maximum(by_jumps, by_stays), bool(by_stays.max() > 2 * by_jumps.max())
    return Movement(block, times, typical, accept, diverging, by_stays=is_by_stays)


def simulate_movement(
    block: Block,
    target: LogDensity,
    typical: PosteriorDraws,
    limit: float,
    max_evaluations: float,
    rng: Generator,
) -> Movement:
    """Simulate single transitions from typical points, until the times are clearly on one side of `limit`."""
    variance, start = _get_variance(block, target, typical), target.counter.count
    total, squares = np.zeros((2, len(block.index)))
    moves = diverged = 0.0
    is_thin = typical.thin[block.index]
    count, budget = 0, max_evaluations
    while True:
        points = typical.pick(_BATCH_SIZE * (1 if count < 4 * _BATCH_SIZE else 4), rng)
        batch = simulate_transitions(
            block, target, points, rng, start + budget - target.counter.count, 3 - count
        )
        jumps = np.nan_to_num(batch.weights[:, None] * batch.jumps**2)
        total, squares = total + jumps.sum(axis=0), squares + (jumps**2).sum(axis=0)
        count += len(jumps)
        moves, diverged = moves + batch.move_probabilities.sum(), diverged + batch.diverged.sum()
        # Only the largest of many bounds is reported, so each uses an upper limit of its jumps.
        upper_jumps = (total + 2 * np.sqrt(squares) + 3 * target.discrete[block.index]) / count
        evaluation_count = target.counter.count - start
        # On a ridge, a few long jumps may make up the whole mean, which then shows neither fast nor slow.
        has_few_jumps = (_MIN_JUMPS * squares > total**2) & ~target.discrete[block.index]
        may_be_slow = (_bound_times(variance, total / count) >= limit / 2) | (has_few_jumps & is_thin)
        if count < _USUAL_COUNT:
            # Long trajectories use `max_evaluations` in too few transitions to confirm slow mixing.
            needs_overrun = bool((may_be_slow & (has_few_jumps | (count < 30))).any())
            is_decided = count >= _BATCH_SIZE and not may_be_slow.any()
        else:
            # The jumps are right-skewed, so a sum that is too small also understates its own error.
            sums = total + np.outer([4, -2], np.sqrt(squares))
            shortest, longest = _bound_times(variance, sums / count).max(axis=1)
            needs_overrun, is_decided = True, not (shortest < limit < longest and count < 10 * _USUAL_COUNT)
        budget = max_evaluations * _OVERRUN_FACTOR**needs_overrun
        if is_decided or evaluation_count > budget:
            break
    if count < 30:
        # So few squares say little about their own spread, so they are taken as χ².
        mean_jumps = np.maximum(upper_jumps, total / scipy.special.chdtri(count, 1 - 0.05 / len(total)))
    else:
        mean_jumps = (upper_jumps + total / count) / 2
    times = _bound_times(variance, mean_jumps)
    return Movement(block, times, typical, moves / count, diverged / count, evaluation_count / count)
