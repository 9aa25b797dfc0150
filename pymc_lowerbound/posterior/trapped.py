"""The trapped mass, E (1 − A)^N over the reference, and the tails of the user's variables that hold it."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..bounds.lower import compute_stay_probability
from ..core.arrays import Array, Index, Mask
from ..core.density import LogDensity
from ..core.parallel import run_tasks
from ..core.sampler import Sampler
from ..laplace.typical import PosteriorDraws
from .comparison import estimate_mean
from .tail_screening import estimate_min_log_acceptance

_MAX_PROBES, _TASK_COUNT = 800, 4
_MAX_TAILS = 12
_ACCEPTANCE_ERROR = 1.2
"""The factor on the interval for A itself, which is only roughly estimated at each point."""


class Tail(NamedTuple):
    column: int
    side: int
    """−1 for low values, and 1 for high."""
    mass: float
    inside: Mask


@dataclass(frozen=True, eq=False)
class Stickiness:
    """Points of the reference, each with a rough A."""

    points: Array
    weights: Array
    log_accept: Array
    draws: int

    @cached_property
    def stay(self) -> Array:
        return compute_stay_probability(self.log_accept, self.draws)

    @property
    def mass(self) -> float:
        return float(self.weights @ self.stay)

    @property
    def interval(self) -> tuple[float, float]:
        """At 90%, with the error taken on the log scale."""
        error = float(estimate_mean(self.stay, self.weights)[1])
        factor = _ACCEPTANCE_ERROR * math.exp(1.73 * error / self.mass) if self.mass > 1e-12 else 1.0
        return self.mass / factor, min(1.0, self.mass * factor + float(self.weights.min()))

    def find_tails(self, values: Array) -> list[Tail]:
        """Return, greedily, the tails of columns of `values` that best separate the sticky points."""
        weights, found = self.weights.copy(), list[Tail]()
        orders = np.argsort(values, axis=0)
        orders = np.array([orders, orders[::-1]])
        while len(found) < _MAX_TAILS and (left := weights @ self.stay) > 0.1 * self.mass:
            # A tail counts if it is clearly stickier than the rest.
            level = 0.2 + 0.8 * left / weights.sum()
            gains = np.cumsum((weights * (self.stay - level))[orders], axis=1)
            high, end, column = np.unravel_index(gains.argmax(), gains.shape)
            if gains.max() < 0.03 * self.mass:
                break
            inside = np.isin(np.arange(len(weights)), orders[high, : end + 1, column]) & (weights > 0)
            found.append(
                Tail(int(column), 2 * int(high) - 1, float(weights[inside] @ self.stay[inside]), inside)
            )
            weights[inside] = 0
        # Sticky points just short of a tail's edge belong to it too.
        explained = sum(tail.mass for tail in found)
        return [tail._replace(mass=tail.mass * self.mass / explained) for tail in found]

    def estimate_remaining_mass(self, sampler: Sampler, target: LogDensity, rng: Generator) -> float:
        """Return the trapped mass under another `sampler`, from the points that are trapped now."""
        trapped_weights = self.weights * self.stay
        chosen = np.searchsorted(
            np.cumsum(trapped_weights)[:-1] / trapped_weights.sum(), (np.arange(24) + 0.5) / 24
        )
        logs = np.array(
            [estimate_min_log_acceptance(sampler, target, x, self.draws, rng) for x in self.points[chosen]]
        )
        return self.mass * min(
            1.0, float(compute_stay_probability(logs, self.draws).sum() / self.stay[chosen].sum())
        )


def measure_stickiness(
    reference: PosteriorDraws, samplers: list[Sampler], target: LogDensity, draws: int, rng: Generator
) -> Stickiness:
    """Estimate A at points of `reference`, with the kernels of `samplers` in turn."""
    thinning = -(-len(reference.points) // _MAX_PROBES)
    points, weights = reference.points[::thinning], reference.weights[::thinning]
    logs = np.full(len(points), np.nan)
    max_evaluations = min(target.counter.limit / 5, target.counter.remaining / 2)

    def probe_points(indices: Index, task_rng: Generator, target: LogDensity) -> None:
        for count, k in enumerate(indices):
            logs[k] = estimate_min_log_acceptance(
                samplers[count % len(samplers)], target, points[k], draws, task_rng
            )
            if target.counter.count > max_evaluations / _TASK_COUNT:
                break

    batches = zip(
        np.array_split(rng.permutation(len(points)), _TASK_COUNT), rng.spawn(_TASK_COUNT), strict=True
    )
    run_tasks([partial(probe_points, *batch) for batch in batches], target)
    probed = ~np.isnan(logs)
    return Stickiness(points[probed], weights[probed] / weights[probed].sum(), logs[probed], draws)
