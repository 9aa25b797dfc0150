"""The overlap ε of the transitions from every point of a small set, and Rosenthal's bound from it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.random import Generator

from ..bounds.upper import compute_rosenthal_bound
from ..core.arrays import Array
from ..core.density import LogDensity, State
from ..core.kernel import AcceptReject, compute_log_accept
from ..core.sampler import Sampler
from .drift_rays import Curve, RayPoint

_MAX_LEVEL = 15
"""The last level of a ray that a small set may include. The overlap beyond it is negligible."""
_BATCH_COUNT, _BATCH_SIZE = 10, 50
"""All the draws estimate an overlap of 0.5 to about 5%. One batch at a time is in memory."""
HORIZONS = np.unique(np.geomspace(1, 1e9, 73).round())


def _bin_transitions(kernel: AcceptReject, target: LogDensity, states: list[State], rng: Generator) -> Array:
    """Return each state's scalar transition as masses in common bins, by quadrature over the noise."""
    coarse, fine = np.linspace(-6, 6, 49), np.linspace(-6, 6, 20_001)
    probabilities = scipy.special.softmax(-0.5 * fine**2)
    has_jitter = kernel.get_jitter_edges() is not None or kernel.fixed_widths is not None
    jitters = [0.1, 0.3, 0.5, 0.7, 0.9] if has_jitter else [0.5]
    flows = []
    for state in states:
        flow = []
        for jitter in jitters:
            proposals = [kernel.propose(target, state, np.array([z]), jitter, rng) for z in coarse]
            ends = np.clip(np.nan_to_num([p.state.x[0] for p in proposals], nan=1e9), -1e9, 1e9)
            ratios = np.clip([compute_log_accept(p.log_ratio) for p in proposals], -100, 0)
            shape = scipy.interpolate.pchip_interpolate(coarse, np.array([ends, ratios]).T, fine)
            flow.append((shape[:, 0], probabilities * np.exp(shape[:, 1]) / len(jitters)))
        flows.append([np.concatenate(part) for part in zip(*flow, strict=True)])
    # The overlap lies within the range of the transition from the mode.
    ends, masses = flows[0]
    low, high = np.quantile(ends, [1e-7, 1 - 1e-7], weights=masses, method="inverted_cdf")
    edges = np.linspace(low, high, 201)
    return np.array([np.histogram(ends, edges, weights=masses)[0] for ends, masses in flows])


def _weigh_transitions(
    kernel: AcceptReject, target: LogDensity, states: list[State], rng: Generator
) -> Array:
    """Return each state's transition density at proposals from the mode, over the proposal density."""
    noises = rng.standard_normal((_BATCH_SIZE, kernel.noise_size))
    ends = [kernel.propose(target, states[0], noise, rng.random(), rng).state for noise in noises]
    forward, backward = kernel.compute_log_proposals(states, ends), kernel.compute_log_proposals(ends, states)
    assert forward is not None and backward is not None
    gains = np.array([end.logp for end in ends]) - np.array([start.logp for start in states])[:, None]
    return np.nan_to_num(np.exp(np.minimum(forward, gains + backward.T) - forward[0]))


def compute_overlaps(
    sampler: Sampler, target: LogDensity, ray_points: list[RayPoint], rng: Generator
) -> Array | None:
    """Return ε for the `ray_points` up to each level, or None if the transition density is unavailable."""
    block = sampler[0]
    kernel = block.kernel
    if len(sampler) > 1 or not isinstance(kernel, AcceptReject) or kernel.has_history:
        return None
    is_scalar = target.size == 1 and kernel.noise_size == 1
    spacing = 1 if is_scalar else 2
    near = [
        point
        for point in ray_points
        if point.level <= _MAX_LEVEL and (point.level or not point.ray) and not point.level % spacing
    ]
    part = target.restrict(block.index, near[0].state.x)
    states = [
        State(point.state.x[block.index], point.state.logp, point.state.grad[block.index]) for point in near
    ]
    if is_scalar:
        masses = _bin_transitions(kernel, part, states, rng)
    elif kernel.compute_log_proposals(states[:1], states[:1]) is None:
        return None
    else:
        masses = np.hstack([_weigh_transitions(kernel, part, states, rng) for _ in range(_BATCH_COUNT)])
        masses /= masses.shape[1]
    levels = np.array([ray_point.level for ray_point in near])
    last_levels = [level + level % spacing for level in range(levels.max() + 1)]
    shared = [masses[levels <= level].min(axis=0).sum() for level in last_levels]
    return np.minimum(shared, 1.0)


@dataclass(frozen=True, eq=False)
class Certificate:
    """PU ≤ λU + b, with the small sets {U ≤ D} and their overlaps."""

    curve: Curve
    rate: float
    offset: float
    levels: Array
    overlaps: Array

    def compute_bound(self, steps: Array) -> Array:
        return compute_rosenthal_bound(steps, self.rate, self.offset, self.levels, self.overlaps, 0.0)

    @property
    def min_level(self) -> float:
        return 2 * self.offset / (1 - self.rate)

    @cached_property
    def best_set(self) -> tuple[float, float, float]:
        """The D and ε that bring the bound under 0.01 soonest, and when; NaN if none does."""
        best = (math.nan, math.nan, math.inf)
        for level, overlap in zip(self.levels, self.overlaps, strict=True):
            if level > self.min_level and overlap > 1e-9:
                bounds = compute_rosenthal_bound(HORIZONS, self.rate, self.offset, [level], [overlap], 0.0)
                below = bounds < 0.01
                if below.any() and HORIZONS[np.argmax(below)] < best[2]:
                    best = (float(level), float(overlap), float(HORIZONS[np.argmax(below)]))
        return best


def build_certificate(
    curve: Curve, limit: float, ray_points: list[RayPoint], shared: Array | None
) -> Certificate:
    """Return the best certificate among a few λ between `limit` and 1, each with its minimal b."""
    point_levels = np.array([ray_point.level for ray_point in ray_points])
    shared = np.zeros(0) if shared is None else shared
    levels = np.array(
        [curve.value[point_levels == level].min(initial=math.inf) for level in range(len(shared))]
    )
    rates = 1 - (1 - limit) * np.array([1, 0.98, 0.9, 0.7, 0.5, 0.3, 0.1, 0.03])
    certificates = [Certificate(curve, rate, curve.fit_offset(rate), levels, shared) for rate in rates]
    return min(certificates, key=lambda certificate: (certificate.best_set[2], certificate.min_level))
