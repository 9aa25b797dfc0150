"""Typical points without the user's chains: from Laplace's approximation, or a pilot chain."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, copy_with
from ..core.density import LogDensity, State, is_regular
from ..laplace.curvature import Pattern, is_noise, measure_hessian
from ..laplace.optimizer import iterate_lbfgs, maximize_discrete
from ..laplace.optimum import Optimum, find_optimum, measure_local_precision, sample_laplace
from ..laplace.precision import Precision
from ..laplace.typical import PosteriorDraws, measure_mean_precision
from .sweeps import Chains

MIN_POINTS = 64
"""This many draws give each coordinate's sd to a relative error of about 0.1."""
WARMUP_GAIN, PILOT_GAIN = 0.6, 0.08
"""A pilot's points are a heuristic. Slow adaptation keeps it moving where the curvature changes."""
_CONTINUOUS_MOVE_COST = 10
"""In evaluations. A pilot spends about as many on its discrete coordinates as on the continuous ones."""
_LAPLACE_DRAWS = 128
_MAX_PILOT_POINTS = 160
_MIN_PILOT_EVALUATIONS = 1000
_MAX_NARROWING = 1e4


def _estimate_conditional_scale(target: LogDensity, state: State) -> Array:
    indices = np.arange(target.size)
    pattern = Pattern(indices[:0], indices) if target.size < 8 else Pattern(indices, indices[:0], 0, False)
    guess = 0.01 * (0.1 + np.abs(state.x))
    return 1 / np.sqrt(
        np.abs(measure_hessian(target, state, guess, pattern).diagonal) + state.grad**2 + 1e-24
    )


class OptimizerPath(NamedTuple):
    end: Array
    initial_point: Array
    """The first point of the path from which a chain soon reaches the bulk.

    The path may end in a funnel's narrow end, with a high density and no mass. A chain leaves that slowly,
    and enters from the wide side quickly.
    """
    log_mass: float
    """The maximum along the path: a heuristic, from the density and the Hessian's diagonal."""
    log_width: float = 0.0
    """The mean log scale at `initial_point`."""


def trace_optimizer(target: LogDensity, x: Array, max_evaluations: float) -> OptimizerPath:
    stop_count, index = target.counter.count + max_evaluations, target.continuous
    if 4 * len(target.countable) < max_evaluations:
        x = maximize_discrete(target, x, target.logp(x)).x
    if not len(index):
        return OptimizerPath(x, x, target.logp(x))
    part = target.restrict(index, x)
    path = [part.state(x[index])]
    for state in iterate_lbfgs(part, path[0]) if is_regular(path[0]) else ():
        path.append(state)
        if target.counter.count > stop_count:
            break
    iterations = {min(k, len(path) - 1) for k in (0, 1, 2, 4, 7, 12, 20, 35, 60, 100, 200, len(path))}
    path = [path[k] for k in sorted(iterations)]
    scales = [_estimate_conditional_scale(part, state) for state in path]
    widths = np.log(scales).sum(axis=1)
    widths[1:][[is_noise(part, *pair) for pair in zip(path[1:], scales[1:], strict=True)]] = -np.inf
    scores = np.nan_to_num([state.logp for state in path] + widths, nan=-1e308)
    first = int(np.argmax(scores >= scores.max() - get_typical_logp_range(target)))
    last = np.flatnonzero(np.r_[0, widths[1:]] > -np.inf)[-1]
    end, initial_point = (copy_with(x, index, path[k].x) for k in (last, first))
    return OptimizerPath(end, initial_point, float(scores.max()), float(widths[first]) / len(index))


def get_typical_logp_range(target: LogDensity) -> float:
    """Return the difference in log density that a chain covers in a few transitions."""
    return 2 * len(target.continuous) + 10


def _measure_precision(target: LogDensity, x: Array, max_dense: int) -> Precision:
    part = target.restrict(target.continuous, x)
    state = part.state(x[target.continuous])
    return measure_local_precision(part, state, max_dense, _estimate_conditional_scale(part, state))


def _draw_from_laplace(target: LogDensity, optimum: Optimum, rng: Generator) -> PosteriorDraws | None:
    if not optimum.is_mode or optimum.precision is None or optimum.precision.repaired:
        return None
    points, log_weights = sample_laplace(target, optimum, _LAPLACE_DRAWS, rng)
    weights = scipy.special.softmax(log_weights)
    if not 1 / (weights @ weights) > 0.75 * len(weights):
        return None
    kept = points[np.isfinite(log_weights)]
    return PosteriorDraws(
        kept, optimum.precision.marginal_scale, optimum.precision, target.continuous, "laplace"
    )


def explore_posterior(
    target: LogDensity, starts: list[Array], max_evaluations: float, max_dense: int, rng: Generator
) -> PosteriorDraws:
    """Explore around the first of `starts`, unless that leads to no mode and another leads to more mass."""
    stop_count, index = target.counter.count + max_evaluations, target.continuous
    best, x, precision = None, starts[0], None
    for start in [x for x in starts if target.logp(x) > -math.inf] or starts:
        path = trace_optimizer(target, start, min(max_evaluations / 6, 300 * target.gradient_cost))
        if not len(index):
            x = path.end
            break
        precision = _measure_precision(target, path.end, max_dense)
        optimum = find_optimum(target, path.end, max_evaluations / 10, max_dense, precision)
        if not target.discrete.any() and (typical := _draw_from_laplace(target, optimum, rng)):
            return typical
        part = target.restrict(index, optimum.x)
        is_valid = optimum.precision and not optimum.precision.repaired
        if optimum.is_mode and is_valid and not is_noise(part, part.state(optimum.x[index]), precision.scale):
            x, precision = optimum.x, optimum.precision
            break
        margin = get_typical_logp_range(target) * (-1 if best and path.log_width > best.log_width + 1 else 1)
        if best is None or path.log_mass > best.log_mass + margin:
            best, x = path, path.initial_point
    else:
        precision = _measure_precision(target, x, max_dense)
    return run_pilot_chain(target, x, precision, stop_count - target.counter.count, max_dense, rng)


def are_independent(points: Array) -> bool:
    """Return True if each column's mean squared jump is near twice its variance, as for independent draws."""
    jumps = (np.diff(points, axis=0) ** 2).mean(axis=0)
    return len(points) >= MIN_POINTS and bool((jumps > 0.75 * points.var(axis=0)).all())


def run_pilot_chain(
    target: LogDensity,
    x: Array,
    precision: Precision | None,
    max_evaluations: float,
    max_dense: int,
    rng: Generator,
) -> PosteriorDraws:
    """Run a chain from `x` until its log density is stationary, and then collect points."""
    stop_count, index = target.counter.count + max_evaluations, target.continuous
    if precision:
        precision = measure_mean_precision(target, x[None], precision.scale, max_dense, precision.pattern)
    chain, mean_logp = Chains(target, x[None], precision, rng), -math.inf
    if precision:
        chain.states.discrete_interval = max(1, len(target.countable) // _CONTINUOUS_MOVE_COST)
    min_scale = precision.scale.min() / _MAX_NARROWING if precision else 0.0
    for stage in range(12):
        (points,), _ = chain.run(16, max_evaluations / 16, WARMUP_GAIN)
        if precision:
            scale = np.maximum(points[:, index].std(axis=0), precision.scale)
            refreshed = measure_mean_precision(target, points[::-2], scale, max_dense, precision.pattern)
            # Each new metric lets the chain go deeper into a funnel, until rounding error dominates.
            if refreshed.scale.min() > min_scale:
                precision = refreshed
            chain.set_precision(precision)
        before, mean_logp = mean_logp, np.mean([target.logp(point) for point in points[-3:]])
        is_stationary = stage >= 2 and abs(mean_logp - before) < 2 + 1.5 * target.size**0.5
        if is_stationary or stop_count - target.counter.count < 0.4 * max_evaluations:
            break
    chain.run(10, (stop_count - target.counter.count) / 12, WARMUP_GAIN)
    # Expensive Hessians may have used `max_evaluations`, and every check needs these points.
    stop_count = max(stop_count, target.counter.count + _MIN_PILOT_EVALUATIONS)
    (points,), _ = chain.run(MIN_POINTS, stop_count - target.counter.count, PILOT_GAIN)
    if len(points) == MIN_POINTS and not are_independent(points):
        (more,), _ = chain.run(_MAX_PILOT_POINTS - MIN_POINTS, stop_count - target.counter.count, PILOT_GAIN)
        points = np.concatenate([points, more])
    typical = PosteriorDraws(points, points.std(axis=0), precision, index, "pilot")
    if precision is None:
        return typical
    scale = typical.scale.copy()
    scale[index] = np.maximum(scale[index], 0.5 * np.minimum(precision.scale, 1e3 * scale[index] + 1e-12))
    return replace(typical, scale=scale)
