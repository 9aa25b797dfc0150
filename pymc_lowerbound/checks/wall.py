"""Discontinuities: an edge of the support, a jump in the density, or a non-finite gradient."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.movements import get_movements
from ..core.arrays import Array, Index, copy_with
from ..core.density import LogDensity, State, is_regular
from ..core.finding import WARNING_MASS, Fault, Level, grade_mass
from ..core.formatting import format_coordinates, format_value, get_variable_names
from ..core.model import Names
from ..core.outcome import NO_GRADIENT, NotApplicable, Outcome, Skipped, build_outcome
from ..core.sampler import Block
from ..estimators.movement import get_time_limit
from ..kernels.hamiltonian import LeapfrogKernel, compute_energy, integrate_leapfrog
from ..laplace.typical import FAR, PosteriorDraws

_HALVINGS = 16
_MIN_JUMP = 0.5
_MAX_REPLAY_STEPS, _FAR_POINTS = 64, 80
_MAX_JUMP_REJECTIONS = 0.25
"""Past this fraction of rejections, no step size reaches the usual target_accept."""
_BARRIER = 1000.0
"""A density that vanishes as a power at its edge loses less log density than this; an overflow, far more."""
_MAX_LOGP_DROP = 30.0
"""A trajectory that has lost more log density than this had diverged before it met anything."""

Cause = Literal["curvature", "edge", "nan_gradient", "jump"]


@dataclass(frozen=True, eq=False)
class _Crossing:
    cause: Cause
    inner: State
    outer: State


@dataclass(frozen=True, eq=False)
class Wall:
    cause: Cause
    coordinates: Index
    x: Array | None
    fraction: float
    """The fraction of the transitions that it affects."""
    height: float = math.inf


@dataclass(frozen=True)
class Discontinuity(Fault):
    wall: Wall
    elements: str
    location: str


def _compute_residual(a: State, b: State) -> float:
    """Return the change in log density from `a` to `b` that their gradients don't account for."""
    return abs(b.logp - a.logp - 0.5 * float((a.grad + b.grad) @ (b.x - a.x)))


def _bisect_segment(target: LogDensity, inner: State, outer: State) -> _Crossing:
    """Bisect from `inner` to `outer` until the residual vanishes, as for curvature, or persists."""
    start = inner.logp - 0.5 * target.size
    min_jump = max(_MIN_JUMP, 1e3 * target.epsilon * abs(inner.logp))
    for _ in range(_HALVINGS):
        if inner.logp < start - (_MAX_LOGP_DROP if is_regular(outer) else _BARRIER) or (
            is_regular(outer) and not _compute_residual(inner, outer) > min_jump
        ):
            return _Crossing("curvature", inner, outer)
        middle = target.state((inner.x + outer.x) / 2)
        if not is_regular(middle) or (
            is_regular(outer) and _compute_residual(inner, middle) > _compute_residual(middle, outer)
        ):
            outer = middle
        else:
            inner = middle
    if is_regular(outer):
        slope = np.abs((inner.grad + outer.grad) * (outer.x - inner.x)).sum()
        is_jump = _compute_residual(inner, outer) > max(min_jump, slope)
        return _Crossing("jump" if is_jump else "curvature", inner, outer)
    return _Crossing("edge" if outer.logp == -math.inf else "nan_gradient", inner, outer)


def _replay_trajectory(
    kernel: LeapfrogKernel, target: LogDensity, state: State, rng: Generator
) -> _Crossing | None:
    """Simulate a trajectory from `state` until it turns or diverges. Return the crossing if it diverges."""
    first = total = rng.standard_normal(kernel.noise_size)
    phase = (state, first)
    start, size = compute_energy(phase), float(kernel.get_step_size(rng.random()))
    for _ in range(_MAX_REPLAY_STEPS):
        before, phase = phase, integrate_leapfrog(target, kernel.metric, phase, size)
        if not compute_energy(phase) - start < kernel.max_energy_error:
            return _bisect_segment(target, before[0], phase[0])
        total = total + phase[1]
        if total.dot(phase[1]) <= 0 or total.dot(first) <= 0:
            break
    return None


def _find_crossing_coordinates(target: LogDensity, crossing: _Crossing, scale: Array) -> Index:
    """Return the coordinates that can each move the point across the discontinuity."""
    inner, outer = crossing.inner, crossing.outer
    offset = 30 * np.abs((outer.x - inner.x) / scale).max() * scale

    def crosses(index: Index) -> bool:
        for sign in (1, -1):
            x = inner.x.copy()
            x[index] += sign * np.copysign(offset, outer.x - inner.x)[index]
            moved = target.state(x)
            if not is_regular(moved) or _compute_residual(inner, moved) > _MIN_JUMP:
                return True
        return False

    found = []
    for group in filter(crosses, target.groups()):
        while len(group) > 1:
            first, second = np.array_split(group, 2)
            group = first if crosses(first) else second
        found.append(group[0])
    return np.array(found or [np.argmax(np.abs(outer.x - inner.x) / scale)])


def _build_wall(
    block: Block, target: LogDensity, scale: Array, found: list[tuple[Array, _Crossing]], fraction: float
) -> Wall:
    cause = Counter(crossing.cause for _, crossing in found).most_common(1)[0][0]
    matching = [(x, crossing) for x, crossing in found if crossing.cause == cause]
    implicated = [
        _find_crossing_coordinates(target.restrict(block.index, x), c, scale[block.index])
        for x, c in matching[:3]
    ]
    crossing = matching[0][1]
    x = copy_with(matching[0][0], block.index, crossing.inner.x)
    coordinates = block.index[list(dict.fromkeys(np.concatenate(implicated).tolist()))]
    return Wall(cause, coordinates, x, fraction, abs(crossing.inner.logp - crossing.outer.logp))


@dataclass(frozen=True)
class Replays:
    curvature: float
    """The fraction of the replayed divergences that curvature caused."""


def _find_crossings(
    block: Block, target: LogDensity, points: Array, max_evaluations: float, max_count: int, rng: Generator
) -> tuple[list[tuple[Array, _Crossing]], int]:
    """Return the divergent trajectories from `points`, and the number of trajectories simulated."""
    stop = target.counter.count + max_evaluations
    found, tried = [], 0
    for x in points:
        kernel, part, state = block.at(target, x)
        assert isinstance(kernel, LeapfrogKernel)
        tried += 1
        if is_regular(state) and (crossing := _replay_trajectory(kernel, part, state, rng)):
            found.append((x, crossing))
        if len(found) >= max_count or target.counter.count > stop:
            break
    return found, tried


def _measure_distant_residuals(
    block: Block, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> list[float]:
    """Return the residuals at typical points moved twice as far out; inf where there is no gradient.

    One in 20 of these points crosses a wall that affects 0.5% of the transitions.
    """
    _, part, middle = block.at(target, typical.middle)
    far = [part.state(2 * x[block.index] - middle.x) for x in typical.pick(_FAR_POINTS, rng)]
    return [
        _compute_residual(middle, state) if is_regular(middle) and is_regular(state) else math.inf
        for state in far
    ]


def _replay_divergences(
    context: DiagnosticContext, block: Block, rng: Generator
) -> tuple[Wall | None, Replays | None]:
    """Replay trajectories from the origins of the run's divergences, or else from typical points."""
    target, typical, run = context.target, get_typical_draws(context), context.run
    max_evaluations = 600 * context.budget_multiplier
    rate = None
    if run.chains[0].diverging is None:
        beyond = _measure_distant_residuals(block, target, typical, rng)
        if max(beyond) < _BARRIER / 2:
            return None, None
        crossings, tried = _find_crossings(block, target, typical.pick(100, rng), max_evaluations, 10, rng)
        # A fraction near 0.5% takes thousands of trajectories to estimate, so run them only near a wall.
        is_near_wall = any(crossing.cause != "curvature" for _, crossing in crossings) or math.inf in beyond
        if len(crossings) < 10 and is_near_wall:
            points = typical.pick(5000, rng)
            crossings, tried = _find_crossings(block, target, points, 50 * max_evaluations, 25, rng)
    else:
        # Far from the bulk, overflow looks like a wall.
        points = run.divergence_origins[typical.distance(run.divergence_origins).max(axis=1) < 2 * FAR]
        rate = len(points) / sum(len(chain.draws) for chain in run.chains)
        points = points[rng.integers(len(points) or 1, size=min(60, 8 * len(points)))]
        # A rebuilt kernel may be too short to reach the wall that the real one met.
        for factor in (1, 4, 16) if rate > WARNING_MASS else (1,):
            rescaled = block.rescale(factor)
            crossings, tried = _find_crossings(rescaled, target, points, max_evaluations, 10, rng)
            if crossings:
                break
    if not crossings:
        return None, None

    def is_nearby_wall(x: Array, crossing: _Crossing) -> bool:
        """Exclude crossings far from the bulk, where a divergent trajectory underflows."""
        point = copy_with(x, block.index, crossing.inner.x)
        return crossing.cause != "curvature" and bool(typical.distance(point).max() < 2 * FAR)

    walls = [(x, crossing) for x, crossing in crossings if is_nearby_wall(x, crossing)]
    replays = Replays(1 - len(walls) / len(crossings))
    if not walls or (len(walls) == 1 and len(crossings) > 3):
        return None, replays
    fraction = len(walls) / tried if rate is None else rate * len(walls) / len(crossings)
    return _build_wall(block, target, typical.conditional, walls, fraction), replays


def _find_jumps(block: Block, target: LogDensity, typical: PosteriorDraws, rng: Generator) -> Wall | None:
    """Find jumps near typical points. Small ones cause no divergence, but prevent step-size adaptation."""
    jumps, rejection_rates = [], []
    # The draws may all lie between two jumps, so each chord is as long as a trajectory.
    for x, head, tail in zip(*(typical.pick(24, rng) for _ in range(3)), strict=True):
        _, part, state = block.at(target, x)
        end = part.state((x + head - tail)[block.index])
        end = end if is_regular(end) else part.state(head[block.index])
        if is_regular(state) and is_regular(end):
            crossing = _bisect_segment(part, state, end)
            height = abs(crossing.inner.logp - crossing.outer.logp) if crossing.cause == "jump" else 0.0
            rejection_rates.append(-math.expm1(-height))
            jumps += [(x, crossing)] if height else []
        if len(rejection_rates) >= 12 and not jumps:
            break
    if not rejection_rates:
        raise Skipped(NO_GRADIENT)
    fraction = float(np.mean(rejection_rates))
    return _build_wall(block, target, typical.conditional, jumps, fraction) if jumps else None


def build_wall_fault(wall: Wall, has_symptom: bool, names: Names) -> Discontinuity:
    """`has_symptom` is True if the run diverged or mixed slowly."""
    level: Level = grade_mass(wall.fraction)
    if wall.cause == "jump" and wall.height < 1000 and not has_symptom:
        level = "warn" if wall.fraction >= _MAX_JUMP_REJECTIONS else "note"
    details = {"share": wall.fraction} | ({"kind": "jump"} if wall.cause == "jump" else {})
    variables = get_variable_names(names, wall.coordinates)
    elements = format_coordinates(names, wall.coordinates)
    location = format_value(names, wall.x, wall.coordinates[0])
    return Discontinuity("wall", level, variables, "estimate", wall, elements, location, details=details)


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    if not any(block.kernel.uses_gradient for block in context.untuned):
        raise NotApplicable("no step follows the gradient")
    limit = get_time_limit(context.run.total_draws)
    faults = []
    measurements: list[Wall | Replays | None] = []
    for movement in get_movements(context):
        if not (block := movement.block).kernel.uses_gradient:
            continue
        wall, replays = None, None
        if block.kernel.can_diverge:
            wall, replays = _replay_divergences(context, block, rng)
        if wall is None or wall.fraction < WARNING_MASS:
            wall = _find_jumps(block, context.target, get_typical_draws(context), rng) or wall
        has_symptom = bool(movement.times.max() > limit or context.has_hard_symptom)
        faults += [build_wall_fault(wall, has_symptom, context.names)] if wall else []
        measurements += wall, replays
    return build_outcome(faults, *filter(None, measurements))
