"""Candidates for a trap: tails of a marginal profile in which the user's kernel sticks."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.finding import NOTEWORTHY_MASS, WARNING_MASS
from ..core.sampler import Block, Sampler
from ..estimators.acceptance import estimate_rough_log_acceptance
from ..laplace.profile import MarginalProfile

_TAIL_MASSES = (0.005, 0.02, 0.1, 0.3)
"""Probed in turn, once the outermost tail is found to be sticky."""
_MAX_EXPECTED_MOVES = 2
"""The fit is approximate, so a point counts if the kernel leaves it at most this often in a run."""


@dataclass(frozen=True, eq=False)
class TrapCandidate:
    coordinate: int
    mass: float
    """A heuristic, from Laplace's method with the other scales held."""
    is_probed: bool = True
    """False if no point of that tail could be evaluated, so that nothing shows whether the kernel sticks."""


def can_stick(block: Block) -> bool:
    """Slice always moves, and with a history A depends on more than the point."""
    return not (block.kernel.has_history or block.kernel.always_moves)


def estimate_min_log_acceptance(
    sampler: Sampler, target: LogDensity, x: Array, draws: int, rng: Generator
) -> float:
    """Return the least log A over the continuous blocks, since one that sticks holds its variables."""
    blocks = (block for block in sampler if can_stick(block) and not target.discrete[block.index].any())
    return min(
        (estimate_rough_log_acceptance(block, target, x, rng, 1 / draws) for block in blocks), default=0.0
    )


def _draw_from_fit(
    profile: MarginalProfile, position: float, target: LogDensity, rng: Generator
) -> list[Array]:
    """Return a few draws from the fit at `position`, without those of far too low a density."""
    fit = profile.compute_fit(position) or profile.get_nearest_fits(position)[0]
    points = fit.compute_points(profile.free, rng.standard_normal((3, len(profile.free))))
    return [x for x in profile.axis.restore(points) if target.logp(x) > fit.logp - 2 * len(x) - 20]


def _has_sticky_point(
    points: list[Array], samplers: list[Sampler], target: LogDensity, draws: int, rng: Generator
) -> bool:
    return any(
        estimate_min_log_acceptance(samplers[k], target, x, draws, rng)
        < math.log(_MAX_EXPECTED_MOVES / draws)
        for x, k in zip(points, itertools.cycle(rng.permutation(len(samplers))), strict=False)
    )


def screen_tails(
    profiles: list[MarginalProfile], samplers: list[Sampler], target: LogDensity, draws: int, rng: Generator
) -> list[TrapCandidate]:
    found = []
    for profile, side in itertools.product(profiles, (-1, 1)):
        # Each element of a vector of scales has a tail of its own, and they add up.
        coordinate = profile.axis.coordinate
        element_count = min(10, int(np.count_nonzero(target.variable == target.variable[coordinate])))
        candidate = None
        for mass in (NOTEWORTHY_MASS / element_count, *_TAIL_MASSES):
            position = float(profile.get_quantiles(mass, side))
            if points := _draw_from_fit(profile, position, target, rng):
                if not _has_sticky_point(points, samplers, target, draws, rng):
                    break
                candidate = TrapCandidate(coordinate, mass)
            # Probing the next mass inward bounds a trap here, and only the smallest such bound is harmless.
            elif mass >= WARNING_MASS:
                candidate = TrapCandidate(coordinate, mass, bool(candidate and candidate.is_probed))
        found += [candidate] if candidate else []
    return sorted(found, key=lambda candidate: -candidate.mass)
