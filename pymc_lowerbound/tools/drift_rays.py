"""PU against U, along rays from the mode far into the tails."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, make_unit_vector
from ..core.density import LogDensity, State
from ..core.kernel import AcceptReject, compute_log_accept
from ..core.sampler import Block, Sampler
from ..estimators.transitions import generate_chains
from ..kernels.hamiltonian import HamiltonianKernel
from ..laplace.typical import PosteriorDraws

POWER = 0.5
"""The s of the second drift function, exp(sU) − 1."""
_MAX_RADIUS, _MAX_LEVEL = 1e6, 1e8
"""Where a ray ends: in posterior sds, and in log density under the mode's. Rounding takes over beyond."""
_TAIL_RADIUS, _TAIL_LEVEL = 100, 40
"""Past either, there is no mass left, and the ray is in the tail."""
_MIN_DEFICIT = 1e-7
"""A ratio closer to 1 than this may be rounding."""
_LAST_POINT_WEIGHT = 4
"""The factor on the evaluations for a ray's last point, whose ratio decides the verdict."""
_LOG_HUGE = 600
"""Its exponential can still be summed without overflow."""

UserFunction = Callable[[Array], Array]
"""The user's drift function, on rows of points."""


@dataclass(frozen=True, eq=False)
class RayPoint:
    """One point of a ray, and where transitions from it end. Each pair of rows is one independent term."""

    ray: int
    level: int
    radius: float
    state: State
    farthest: float
    """The largest change of any coordinate that was proposed."""
    user_values: Array | None
    """The user's drift function here, and then at each end; None without one."""
    logps: Array
    weights: Array
    """The probability of moving to each end."""
    diverging: float

    def estimate_mean(self, moved: Array, stayed: float) -> tuple[float, float]:
        """Estimate a function's mean after one transition, from its values at the ends and at the start."""
        terms = np.where(self.weights > 0, self.weights * (moved - stayed), 0).reshape(-1, 2).mean(axis=1)
        return stayed + float(terms.mean()), float(terms.std(ddof=1)) / math.sqrt(len(terms))


def choose_levels(size: int) -> Array:
    near = np.geomspace(0.05, _TAIL_LEVEL + 5 * size, 18)
    return np.r_[0, near, np.geomspace(near[-1], max(_MAX_LEVEL, 100 * near[-1]), 6)[1:]]


def choose_directions(typical: PosteriorDraws, rng: Generator) -> list[Array]:
    """Return ± the widest axis, the most skewed coordinate, and a random direction."""
    assert typical.precision is not None
    size = typical.precision.size
    white = (typical.points - typical.points.mean(axis=0)) / typical.points.std(axis=0)
    skew = np.nan_to_num(np.abs(np.einsum("ij,ij,ij->j", white, white, white)))
    coordinates = dict.fromkeys([np.argmax(typical.scale / typical.conditional), np.argmax(skew)])
    widest, *others = (make_unit_vector(size, k) for k in coordinates)
    random_direction = typical.precision.spread(rng.standard_normal(size))
    directions = [typical.precision.solve(widest), *others, random_direction]
    whitened = [d / np.abs(d / typical.scale).max() for d in directions[:size]]
    return [sign * direction for direction in whitened for sign in (1, -1)]


def _find_radii(target: LogDensity, peak: State, direction: Array, levels: Array) -> list[float]:
    """Return the radius at which the ray reaches each of `levels`, up to the first that it doesn't reach."""

    @cache
    def compute_log_drop(radius: float) -> float:
        return math.log(min(max(peak.logp - target.logp(peak.x + radius * direction), 1e-12), 1e100))

    def compute_excess(radius: float, level: float) -> float:
        return compute_log_drop(radius) - math.log(level)

    radii = [0.0]
    for level in levels[1:]:
        low, high = radii[-1], max(2 * radii[-1], 0.1)
        while high < _MAX_RADIUS and compute_excess(high, level) < 0:
            low, high = high, 3 * high
        if compute_excess(high, level) < 0:
            return [*radii, high]
        radius = low
        if compute_excess(low, level) < 0:
            radius = scipy.optimize.brentq(compute_excess, low, high, args=(level,), rtol=1e-4)
        # A level that the ray skips lies past an edge of the support.
        if not abs(compute_excess(radius, level)) < 0.5:
            break
        radii.append(radius)
    return radii


Move = tuple[Array, float, float, bool]
"""A transition's end, the log density there, its weight, and whether it diverged."""


def _generate_antithetic_moves(block: Block, target: LogDensity, x: Array, rng: Generator) -> Iterator[Move]:
    kernel, part, state = block.at(target, x)
    limit = math.inf
    order = np.argsort(block.index)
    assert isinstance(kernel, AcceptReject)
    if isinstance(kernel, HamiltonianKernel):
        # PyMC also rejects a large drop in energy. That is marked, but the theory's kernel accepts it.
        kernel, limit = replace(kernel, max_energy_error=math.inf), kernel.max_energy_error
    while True:
        noise, jitter = rng.standard_normal(kernel.noise_size), rng.random()
        for mirrored in (noise, -noise):
            end, log_ratio, _ = kernel.propose(part, state, mirrored, jitter, rng)
            diverged = limit < math.inf and not abs(log_ratio) <= limit
            yield end.x[order], end.logp, math.exp(compute_log_accept(log_ratio)), diverged


def _generate_moves(sampler: Sampler, target: LogDensity, x: Array, rng: Generator) -> Iterator[Move]:
    while True:
        (end,), diverged = next(generate_chains(sampler, target, [x], rng))
        yield end.x, end.logp, float((end.x != x).any()), diverged > 0


def measure_drift(
    sampler: Sampler,
    target: LogDensity,
    peak: State,
    directions: list[Array],
    user_function: UserFunction | None,
    max_evaluations: float,
    rng: Generator,
) -> list[RayPoint]:
    levels = choose_levels(target.size)
    ray_points = []
    evaluations_per_point = max_evaluations / (len(directions) * (len(levels) + _LAST_POINT_WEIGHT - 1))
    for ray, direction in enumerate(directions):
        radii = _find_radii(target, peak, direction, levels)
        for level, radius in enumerate(radii):
            x, start = peak.x + radius * direction, target.counter.count
            if len(sampler) == 1 and isinstance(sampler[0].kernel, AcceptReject):
                moves = _generate_antithetic_moves(sampler[0], target, x, rng)
            else:
                moves = _generate_moves(sampler, target, x, rng)
            rows: list[Move] = []
            stop_count = start + evaluations_per_point * (_LAST_POINT_WEIGHT if radius == radii[-1] else 1)
            while len(rows) < 4 or (len(rows) < 400 and target.counter.count < stop_count):
                rows += next(moves), next(moves)
            ends, logps, weights, diverged = map(np.array, zip(*rows, strict=True))
            visited = np.vstack([x, np.where(weights[:, None] > 0, ends, x)])
            values = user_function(visited) if user_function else None
            farthest = float(np.abs(ends - x).max())
            state = target.state(x)
            ray_points.append(
                RayPoint(ray, level, radius, state, farthest, values, logps, weights, float(diverged.mean()))
            )
            # Far out, a trajectory can grow to its full depth, and further ones would only repeat it.
            is_expensive = target.counter.count - start > max_evaluations / len(directions) / 3
            if is_expensive and level > len(levels) / 2:
                break
    return ray_points


@dataclass(frozen=True, eq=False)
class Curve:
    """A drift function at each ray point. U can overflow, so PU is held as a ratio to 1 + U."""

    name: str
    log_size: Array
    """log(1 + U)."""
    ratio: Array
    """(1 + PU) / (1 + U)."""
    error: Array

    @property
    def value(self) -> Array:
        return np.expm1(np.minimum(self.log_size, _LOG_HUGE))

    def fit_offset(self, rate: float) -> float:
        """Return the minimal b with PU ≤ λU + b. Points near the mode are pooled to reduce noise."""
        size = 1 + self.value
        excess = (self.ratio - rate) * size + rate - 1
        near = excess[size <= max(1.5, size.min())].mean()
        return max(float(near), float((excess - 3 * self.error * size).max()), 1e-12)


def build_curve(name: str, ray_points: list[RayPoint], log_sizes: list[tuple[float, Array]]) -> Curve:
    """`log_sizes` has log(1 + U) at each of `ray_points`, and at the ends of its transitions."""
    pairs = zip(ray_points, log_sizes, strict=True)
    ratio, error = np.array(
        [
            point.estimate_mean(np.exp(np.minimum(ends - here, _LOG_HUGE)), 1.0)
            for point, (here, ends) in pairs
        ]
    ).T
    return Curve(name, np.array([here for here, _ in log_sizes]), ratio, error)


def build_default_curves(ray_points: list[RayPoint], peak: float) -> list[Curve]:
    drops = [(max(peak - point.state.logp, 0), np.maximum(peak - point.logps, 0)) for point in ray_points]
    linear = [(math.log1p(here), np.log1p(ends)) for here, ends in drops]
    exponential = [(POWER * here, POWER * ends) for here, ends in drops]
    return [
        build_curve("log π(θ*) − log π", ray_points, linear),
        build_curve(f"(π(θ*) / π)^{POWER} − 1", ray_points, exponential),
    ]


def _find_tails(ray_points: list[RayPoint], peak: float) -> list[list[int]]:
    """Return the indices of the last three points of each ray that reaches the tail."""
    rays = [
        [k for k, point in enumerate(ray_points) if point.ray == ray]
        for ray in {point.ray for point in ray_points}
    ]
    ends = zip(rays, (ray_points[ray[-1]] for ray in rays), strict=True)
    return [ray[-3:] for ray, end in ends if end.radius > _TAIL_RADIUS or peak - end.state.logp > _TAIL_LEVEL]


def find_limiting_ratio(curve: Curve, ray_points: list[RayPoint], peak: float) -> float:
    """Return the largest limit of PU/U over the rays, or 1 if a deficit is insignificant or vanishing."""
    limits = [0.0]
    for first, *_, last in _find_tails(ray_points, peak):
        deficit, earlier = 1 - curve.ratio[last], 1 - curve.ratio[first] - 2 * curve.error[first]
        growing = curve.log_size[last] > curve.log_size[first] + 0.1
        steady = deficit > max(2.5 * curve.error[last], 0.3 * earlier, _MIN_DEFICIT)
        limits.append(1 - deficit if growing and steady else 1.0)
    return max(limits)


def find_obstruction(sampler: Sampler, ray_points: list[RayPoint], peak: float) -> tuple[str, int] | None:
    """Return a reason that no drift function can hold and the index of its ray, or None."""
    for first, *_, last in _find_tails(ray_points, peak):
        near, far = ray_points[first], ray_points[last]
        drop = peak - far.state.logp
        if far.weights.mean() < 1e-6:
            return "A falls to 0 in the tail", far.ray
        if np.abs(far.logps - far.state.logp).max() < 1e-9 * drop and far.farthest > far.radius:
            return "each trajectory is a multiple of half a period, and only mirrors the point", far.ray
        slopes = [np.linalg.norm(ray_point.state.grad) for ray_point in (near, far)]
        is_flattening = slopes[1] < 0.5 * slopes[0] and far.radius > _TAIL_RADIUS
        if is_flattening and all(block.kernel.has_bounded_steps for block in sampler):
            return "the tail is heavier than an exponential's, so the drift vanishes", far.ray
    return None
