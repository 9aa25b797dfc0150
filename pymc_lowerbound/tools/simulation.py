"""Simulates a sampler's warm-up and transitions."""

from itertools import islice

from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.sampler import Sampler, get_coordinates
from ..estimators.transitions import generate_chains
from ..estimators.warmup import predict_warmup
from ..laplace.typical import PosteriorDraws

TYPICAL_EVALUATIONS = 2000
"""Enough to find the scales that warm-up would, at a fraction of its cost."""
_TUNE, _CHAINS = 1000, 4
_LEVELS = 20
"""The log densities of this many points span nine tenths of the typical set."""


def simulate_warmup(sampler: Sampler, target: LogDensity, typical: PosteriorDraws, rng: Generator) -> Sampler:
    return tuple(predict_warmup(block, target, typical, _TUNE, rng) for block in sampler)


def reaches_typical_set(
    target: LogDensity,
    start: Array,
    typical: PosteriorDraws,
    max_evaluations: float,
    rng: Generator,
    sampler: Sampler,
) -> bool:
    """Whether every chain from `start` moves to a typical log density within the length of a warm-up."""
    stop = target.counter.count + max_evaluations
    index = get_coordinates(sampler)
    levels = target.compute_logps(typical.pick(_LEVELS, rng))
    # Coordinates that `sampler` doesn't cover start at typical values, since other steps move them.
    for x in typical.pick(_CHAINS, rng):
        x[index] = start[index]
        for (state,), _ in islice(generate_chains(sampler, target, [x], rng), _TUNE):
            if (state.x != x).any() and levels.min() <= state.logp <= levels.max():
                break
            if target.counter.count > stop:
                return False
        else:
            return False
    return True
