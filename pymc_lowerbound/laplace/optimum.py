"""The mode on the sampler's own space, or the reason that there is none."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, copy_with, make_unit_vector
from ..core.density import LogDensity, State, is_regular
from . import student
from .curvature import Pattern, find_pattern, measure_refined_hessian
from .optimizer import maximize_along, maximize_discrete, maximize_log_density
from .precision import Precision, factor_hessian

Ending = Literal["mode", "unbounded", "plateau", "edge", "unfinished"]

NO_MODE: dict[str, str] = {
    "unbounded": "the joint density grows without bound, as it does in a centred hierarchy",
    "plateau": "the density levels off or keeps rising towards infinity",
    "edge": "the density is highest at an edge of its support, or where its gradient isn't finite",
    "unfinished": "the optimizer was still improving when its evaluations ran out",
}


@dataclass(frozen=True, eq=False)
class Optimum:
    """The end of a maximization."""

    x: Array
    logp: float
    ending: Ending
    precision: Precision | None
    """Over the continuous coordinates."""

    @property
    def is_mode(self) -> bool:
        return self.ending == "mode"


def measure_local_precision(
    target: LogDensity,
    state: State,
    max_dense: int,
    scale: Array | None = None,
    pattern: Pattern | None = None,
) -> Precision:
    if scale is None:
        scale = 0.1 * (0.1 + np.abs(state.x))
    if pattern is None:
        # A symmetric point, such as all zeros, hides interactions that exist everywhere else.
        nearby = state
        if target.size > 8:
            nearby = target.state(state.x + 0.3 * scale * np.random.default_rng(0).normal(size=target.size))
        pattern = find_pattern(target, nearby if is_regular(nearby) else state, scale, max_dense)
    return factor_hessian(measure_refined_hessian(target, state, scale, pattern), scale)


def _refine_optimum(
    target: LogDensity, state: State, precision: Precision, max_evaluations: float
) -> Optimum:
    """Finish with Newton's method, and classify the ending."""
    stop_count, origin = target.counter.count + max_evaluations, state
    first_scale = precision.scale
    is_improving = True
    while is_improving:
        direction = precision.solve(state.grad)
        if state.grad @ direction < 1e-9 + 10 * target.epsilon * abs(state.logp):
            break
        end = maximize_along(target, state, direction)
        end = maximize_log_density(target, end, 10 + precision.pattern.cost, precision)
        is_improving, state = end.logp - state.logp > 1e-3, end
        if is_improving:
            precision = measure_local_precision(target, state, 0, precision.scale, precision.pattern)
        resolution = target.epsilon**0.5 * np.abs(state.x)
        is_singular = (precision.scale < np.maximum(1e-6 * first_scale, resolution)).any()
        if is_improving and (is_singular or target.counter.count >= stop_count):
            shrinking = is_singular or (precision.scale < 0.01 * first_scale).any()
            return Optimum(state.x, state.logp, "unbounded" if shrinking else "unfinished", precision)
    return Optimum(
        state.x, state.logp, _classify_ending(target, state, precision, state.x - origin.x), precision
    )


def _classify_ending(target: LogDensity, state: State, precision: Precision, displacement: Array) -> Ending:
    if (precision.scale < 100 * target.epsilon**0.75 * np.abs(state.x)).any():
        return "unbounded"
    newton = precision.solve(state.grad)
    decrement = float(state.grad @ newton)
    if decrement > 0.01:
        if not is_regular(target.state(state.x + 0.05 * newton / math.sqrt(decrement))):
            return "edge"
        # At a cusp no direction improves, though the gradient is nonzero. In a funnel the optimizer stalls.
        if (precision.marginal_scale > 1e4 * precision.scale).any() or precision.repaired:
            return "unbounded" if (precision.scale < 1e-4 * precision.scale.max()).any() else "mode"
    widest = make_unit_vector(target.size, np.argmax(precision.marginal_scale / precision.scale))
    for direction in (newton, displacement, state.x, precision.solve(widest)):
        length = np.linalg.norm(precision.whiten(direction))
        if length > 0 and target.logp(state.x + 3 * direction / length) > state.logp - 1e-4:
            return "plateau"
    return "mode"


def find_optimum(
    target: LogDensity,
    x: Array,
    max_evaluations: float,
    max_dense: int,
    preconditioner: Precision | None = None,
) -> Optimum:
    """Maximize `target` from `x`, over discrete and continuous coordinates in turn.

    `preconditioner` is a precision from nearby, whose scales and sparsity pattern are reused.
    """
    index, stop_count = target.continuous, target.counter.count + max_evaluations
    optimum = Optimum(x, target.logp(x), "mode", None)
    for iteration in range(10):
        if target.discrete.any():
            stepped = maximize_discrete(target, optimum.x, optimum.logp)
            if iteration and stepped.logp <= optimum.logp:
                break
            optimum = replace(optimum, x=stepped.x, logp=stepped.logp)
        if len(index):
            part = target.restrict(index, optimum.x)
            found = _find_continuous_optimum(
                part, optimum.x[index], stop_count - target.counter.count, max_dense, preconditioner
            )
            optimum, preconditioner = replace(found, x=copy_with(optimum.x, index, found.x)), found.precision
        if not (target.discrete.any() and optimum.is_mode):
            break
        if target.counter.count >= stop_count:
            return replace(optimum, ending="unfinished")
    return optimum


def _find_continuous_optimum(
    target: LogDensity, x: Array, max_evaluations: float, max_dense: int, preconditioner: Precision | None
) -> Optimum:
    state = target.state(x)
    if not is_regular(state):
        return Optimum(x, state.logp, "edge", None)
    state = maximize_log_density(
        target, state, min(max_evaluations / 2, 150 * target.gradient_cost), preconditioner
    )
    scale, pattern = (preconditioner.scale, preconditioner.pattern) if preconditioner else (None, None)
    precision = measure_local_precision(target, state, max_dense, scale, pattern)
    return _refine_optimum(target, state, precision, max_evaluations / 2)


def sample_laplace(
    target: LogDensity, optimum: Optimum, count: int, rng: Generator, df: float = math.inf
) -> tuple[Array, Array]:
    """Return antithetic draws around `optimum`, and log weights whose exponentials average to its mass."""
    assert optimum.precision is not None
    noise = student.draw_antithetic_pairs(count // 2, optimum.precision.size, df, rng)
    log_q = student.compute_log_density(noise, df)
    points = optimum.precision.compute_points(optimum.x, target.continuous, noise)
    return points, target.compute_logps(points) - log_q - optimum.precision.log_det / 2


def estimate_log_mass(target: LogDensity, optimum: Optimum, count: int, rng: Generator) -> float:
    """Return the log mass around `optimum`: Laplace's value, corrected by importance sampling."""
    assert optimum.precision is not None
    size = optimum.precision.size
    weights = sample_laplace(target, optimum, count, rng, df=4.0 + size**2)[1]
    if not np.isfinite(weights).any():
        return optimum.logp + (size * math.log(2 * math.pi) - optimum.precision.log_det) / 2
    return float(np.logaddexp.reduce(weights)) - math.log(len(weights))
