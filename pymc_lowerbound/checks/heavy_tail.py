"""Tails too heavy for geometric ergodicity."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_funnels, get_typical_draws
from ..core.arrays import Array, Index, copy_with, rank_indices
from ..core.density import LogDensity, is_regular
from ..core.finding import NOTEWORTHY_MASS, WARNING_MASS, Fault, grade_mass
from ..core.formatting import format_coordinates, get_variable_names
from ..core.outcome import NO_GRADIENT, NotApplicable, Outcome, Skipped, build_outcome
from ..laplace.profile import NO_PROFILE, Axis, trace_marginal_profile
from ..laplace.typical import PosteriorDraws

_MIN_SAFE_POWER = 4.0
"""A density that falls this fast has under 0.01% of its mass beyond the range of a usual run."""


@dataclass(frozen=True)
class HeavyTail(Fault):
    elements: str
    power: float


def _measure_power(
    target: LogDensity, typical: PosteriorDraws, centre: Array, group: Index, sds: float
) -> Array:
    shift = copy_with(np.zeros(target.size), group, sds * typical.spread[group])
    state = target.state(centre + shift)
    return np.abs(state.grad * shift)[group] if is_regular(state) else np.full(len(group), np.inf)


def _measure_tail_powers(target: LogDensity, typical: PosteriorDraws) -> Array:
    """Return minus the slope of log density against log distance, for each coordinate's heavier tail."""
    powers = np.full(target.size, np.inf)
    # A point without density counts as a light tail, which holds only if the centre has density.
    centre = next((x for x in (typical.middle, *typical.points[-3:]) if is_regular(target.state(x))), None)
    if centre is None:
        raise Skipped(NO_GRADIENT)
    for group in target.groups():
        for sign in (-1, 1) if not target.discrete[group[0]] else ():
            power = _measure_power(target, typical, centre, group, 100 * sign)
            # A flat region, as near another mode, is a tail only if it continues further out.
            if power.min() < _MIN_SAFE_POWER:
                further = _measure_power(target, typical, centre, group, 3000 * sign)
                power = np.where(np.isfinite(further), np.maximum(power, further), power)
            powers[group] = np.minimum(powers[group], power)
    return powers


def _estimate_unreachable_mass(context: DiagnosticContext, coordinate: int) -> float:
    """Return the mass beyond √N interquartile ranges, the range of a driftless chain in N draws."""
    axis = Axis.along(coordinate, context.target.size)
    profile = trace_marginal_profile(
        context.target, get_typical_draws(context), axis, get_funnels(context).held
    )
    if profile is None:
        raise Skipped(NO_PROFILE)
    low, median, high = profile.get_quantiles([0.25, 0.5, 0.75])
    return float(
        profile.masses[np.abs(profile.grid - median) > math.sqrt(context.run.draws) * (high - low)].sum()
    )


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, names = context.target, context.names
    if not len(target.continuous):
        raise NotApplicable("no variable is continuous")
    powers = _measure_tail_powers(target, get_typical_draws(context))
    powers[context.graph.periodic] = np.inf
    failed, faults = context.failed_labels, []
    for group in target.groups():
        if not (power := powers[group].min()) < _MIN_SAFE_POWER:
            continue
        indices = rank_indices(group, -powers[group], -1.2 * power)
        mass = _estimate_unreachable_mass(context, indices[0])
        has_symptom = any(names.label(k) in failed for k in indices)
        if has_symptom or mass >= NOTEWORTHY_MASS:
            level = grade_mass(max(mass, has_symptom * WARNING_MASS))
            variables, elements = get_variable_names(names, indices), format_coordinates(names, indices)
            fault = HeavyTail("heavy_tail", level, variables, "heuristic", elements, round(power, 2))
            faults.append(replace(fault, details={"mass": mass}))
    return build_outcome(sorted(faults, key=lambda fault: -fault.details["mass"]))
