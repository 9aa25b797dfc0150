"""A log-scale variable whose mass extends to where the density loses floating-point precision."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_origin, get_typical_draws
from ..core.arrays import Array, copy_with, make_unit_vector
from ..core.finding import WARNING_MASS, Fault, grade_mass
from ..core.formatting import get_variable_names
from ..core.outcome import NotApplicable, Outcome, Status
from ..laplace.curvature import Pattern
from ..laplace.optimum import measure_local_precision
from ..laplace.profile import Axis, MarginalProfile

_MIN_DISTANCE, _MAX_DISTANCE = 8.0, 25.0
"""A variable `_MIN_DISTANCE` from the initial point is profiled up to `_MAX_DISTANCE`."""
_STEP_LENGTH = 2.0
_MAX_PROFILES, _MAX_ELEMENTS = 3, 1000
_TINY_LOG, _UNDERFLOW_LOG = 20.0, 708.0


@dataclass(frozen=True)
class Runaway(Fault):
    label: str
    side: int
    decades: float
    """The distance that was profiled, in powers of ten."""


@dataclass(frozen=True)
class Underflow(Fault):
    label: str
    decades: float
    """The scale of its tail, in powers of ten."""


def _trace_profile(context: DiagnosticContext, coordinate: int, side: int) -> MarginalProfile:
    """Fit at equal steps from the initial point, until mass or precision is lost."""
    target, x = context.target, get_origin(context)
    free = np.setdiff1d(target.continuous, [coordinate, *np.flatnonzero(context.graph.declared_scales)])
    part, pattern, scale = target.restrict(free, x), Pattern(free, free), np.zeros(0)
    if len(free):
        precision = measure_local_precision(part, part.state(x[free]), context.max_dense)
        pattern, scale = precision.pattern, precision.scale
    profile = MarginalProfile(
        target, Axis.along(coordinate, target.size), free, pattern, scale, x[None], _MAX_DISTANCE
    )
    for distance in np.arange(0, _MAX_DISTANCE, _STEP_LENGTH):
        log_mass = profile.add_fit(x[coordinate] + side * distance)
        if not log_mass > profile.log_masses.max(initial=-math.inf) - 30:
            break
    return profile


def _build_fault(context: DiagnosticContext, profile: MarginalProfile, side: int) -> Fault | None:
    coordinate, logs = profile.axis.coordinate, profile.log_masses[::side]
    if len(logs) * _STEP_LENGTH < 2 * _MIN_DISTANCE:
        return None
    # The last few may already be corrupted by rounding.
    slope = profile.measure_end_slope(side, 5)
    variables = (context.names.variable(coordinate),)
    values = (context.names.label(coordinate), side, np.ptp(profile.positions) / math.log(10))
    # Under a proper prior, only a likelihood that grows can keep the mass up. A poor fit's volume can't.
    logps = [fit.logp for fit in profile.valid_fits[::side]]
    can_grow = context.graph.may_be_improper[coordinate] or logps[-1] > logps[len(logps) // 2] - 1
    if can_grow and slope > -1e-4 / _STEP_LENGTH and np.diff(logs[-3:]).min() > -1:
        return Runaway("improper", "fail", variables, "heuristic", *values)
    beyond = profile.extrapolate_tail(side, slope, math.inf) if slope < 0 else 0.0
    if (mass := float(beyond / (beyond + np.trapezoid(profile.densities, profile.grid)))) < WARNING_MASS:
        return None
    details = {"mass": mass, "kind": "runaway"}
    return Runaway("heavy_tail", grade_mass(mass), variables, "heuristic", *values, details=details)


def _measure_log_slope(context: DiagnosticContext, x: Array, name: str, column: int) -> float:
    """Return how fast the log density falls with the log of one element of `name`, the others being held."""
    index = next(group for group in context.target.groups() if context.names.variable(group[0]) == name)
    rows = np.array([x, *(copy_with(x, k, x[k] + 1e-5) for k in index)])
    logs = np.log(np.abs(context.names.elements(rows, [name]).values) + 1e-320)
    direction = np.linalg.lstsq((logs[1:] - logs[0]).T / 1e-5, make_unit_vector(logs.shape[1], column))[0]
    return float(context.target.state(x).grad[index] @ direction)


def _find_underflows(context: DiagnosticContext, points: Array) -> list[Fault]:
    """Extrapolate the tails of tiny elements where no axis follows one, as in a simplex."""
    graph, points = context.graph, points[np.isfinite(points).all(axis=1)]
    is_far = (
        (np.abs(points - graph.origin) > _TINY_LOG / 2).any(axis=0) & graph.transformed & ~graph.logarithmic
    )
    faults: list[Fault] = []
    for name in get_variable_names(context.names, np.flatnonzero(is_far)):
        labels, _, values = context.names.elements(points, [name])
        depths = np.where(values > 0, -np.log(values), 0)
        fractions = (depths > _TINY_LOG).mean(axis=0)
        if not fractions.any() or len(labels) > _MAX_ELEMENTS:
            continue
        k = int(fractions.argmax())
        slope = _measure_log_slope(context, points[np.abs(depths[:, k] - 2 * _TINY_LOG).argmin()], name, k)
        mass = float(1 - np.prod(1 - fractions * math.exp((_TINY_LOG - _UNDERFLOW_LOG) * max(slope, 0))))
        if slope > 0 and mass >= WARNING_MASS:
            details, figures = {"mass": mass, "kind": "runaway"}, (labels[k], 1 / slope / math.log(10))
            faults.append(
                Underflow("heavy_tail", grade_mass(mass), (name,), "heuristic", *figures, details=details)
            )
    return faults


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, graph, run = context.target, context.graph, context.run
    index = np.flatnonzero(graph.logarithmic & ~target.discrete)
    if not ((graph.transformed | graph.logarithmic) & ~target.discrete).any():
        raise NotApplicable("no variable is on a log or similar scale")
    points = run.thinned_draws if run.sequences else get_typical_draws(context).points
    offsets = points[:, index] - graph.origin[index]
    distances = np.array([-offsets.min(axis=0), offsets.max(axis=0)])
    faults = {fault.variables[0]: fault for fault in _find_underflows(context, points)}
    reason = ""
    sides, columns = np.unravel_index(np.argsort(-distances, axis=None)[:_MAX_PROFILES], distances.shape)
    for high, column in zip(sides, columns, strict=True):
        k, side = int(index[column]), 2 * int(high) - 1
        if distances[high, column] > _MIN_DISTANCE and context.names.variable(k) not in faults:
            if not (profile := _trace_profile(context, k, side)).valid_fits:
                reason = f"along {context.names.label(k)}, the other variables couldn't be fitted"
            elif fault := _build_fault(context, profile, side):
                faults[context.names.variable(k)] = fault
    return Outcome(Status.SKIPPED if reason else Status.RAN, reason, list(faults.values()))
