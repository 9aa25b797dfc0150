"""A region that holds mass, and that the tuned kernel can neither leave nor enter."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_chains_in_bulk, get_funnels, get_profiles, get_typical_draws
from ..analysis.movements import get_movements
from ..analysis.reference import get_reference, get_trap_candidates, needs_reference
from ..analysis.samplers import get_samplers, get_samplers_in_bulk
from ..bounds.efficiency import compute_ess_ceiling
from ..bounds.lower import compute_stay_probability
from ..core.arrays import copy_with, drop_duplicate_rows, rank_indices
from ..core.finding import FAILING_ESS, NOTEWORTHY_MASS, WARNING_MASS, Fault, Level
from ..core.formatting import format_coordinates, format_percent, get_variable_names
from ..core.outcome import NO_GRADIENT, NotApplicable, Outcome, Skipped, Status
from ..estimators.movement import get_time_limit
from ..laplace.profile import NO_PROFILE, MarginalProfile
from ..posterior.tail_screening import can_stick, estimate_min_log_acceptance
from ..posterior.trapped import measure_stickiness
from .funnel import Funnel, classify_funnel
from .trapped_tail import find_trapped_tails


@dataclass(frozen=True)
class TrappedMass:
    mass: float
    interval: tuple[float, float] | None
    """None if no reference sample estimated `mass`, which is then a heuristic."""
    draws_inside: float | None


@dataclass(frozen=True)
class MaxLogDensity:
    """The highest log density in a profile's fit."""

    logp: float


@dataclass(frozen=True)
class DivergentFunnel(Fault):
    label: str
    side: int
    diverging_fraction: float
    funnel: Funnel


@dataclass(frozen=True)
class LongStays(Fault):
    kernel: str
    elements: str
    measured_ess: float


def _find_divergent_funnel(context: DiagnosticContext) -> list[Fault]:
    """Attribute divergences that cluster in a funnel to it, however little mass is trapped there."""
    typical, funnels = get_typical_draws(context), get_funnels(context)
    # A chain that never reached the bulk diverges for other reasons.
    arrived = replace(context.run, chains=[context.run.chains[k] for k in get_chains_in_bulk(context)])
    origins = arrived.divergence_origins if arrived.chains else np.zeros(0)
    fraction, indices = context.diverging_fraction, funnels.hyperparameter_indices
    if fraction < WARNING_MASS or not len(indices) or len(origins) < fraction * context.run.total_draws / 2:
        return []
    middle = np.median(drop_duplicate_rows(origins), axis=0)
    k = int(indices[np.argmax(typical.distance(middle)[indices])])
    side = int(np.sign(middle[k] - typical.centre[k]))
    name = context.names.variable(k)
    x = copy_with(typical.middle, k, middle[k] + side * typical.spread[k])
    funnel = classify_funnel(context, name, x, side)
    if typical.distance(middle)[k] < 0.5 or not funnel.latent_variables:
        return []
    label = context.names.label(k)
    fault = DivergentFunnel("trap", "warn", (name,), "estimate", label, side, fraction, funnel)
    return [replace(fault, affected=funnel.latent_variables)]


def _find_long_stays(context: DiagnosticContext) -> list[Fault]:
    """Find traps from the run's long stays, even where their mass couldn't be estimated."""
    limit = get_time_limit(context.run.total_draws)
    faults: list[Fault] = []
    for movement in get_movements(context):
        if movement.by_stays and movement.times.max() > limit:
            slow = rank_indices(movement.block.index, movement.times, limit)
            ess = float(compute_ess_ceiling(movement.times.max(), context.run.total_draws))
            level: Level = "fail" if ess < FAILING_ESS else "warn"
            variables = get_variable_names(context.names, slow)
            elements = format_coordinates(context.names, slow)
            fields = movement.block.kernel.name, elements, context.get_measured_ess(variables)
            details = {"ess_ceiling": ess}
            faults.append(LongStays("trap", level, variables, "estimate", *fields, details=details))
    return faults


def _estimate_trapped_draws(context: DiagnosticContext, rng: Generator) -> float | None:
    """Estimate the fraction of draws inside traps, from each chain's longest stay."""
    if not context.run.sequences:
        return None
    fraction, draws = 0.0, context.run.draws
    for chain, sampler in zip(context.run.chains, get_samplers(context), strict=True):
        first, length = chain.find_longest_stay()
        if sampler and length > 1:
            log_accept = estimate_min_log_acceptance(sampler, context.target, chain.draws[first], draws, rng)
            fraction += length * float(compute_stay_probability(log_accept, draws))
    return fraction / context.run.total_draws


def has_trapped_mass(outcome: Outcome) -> bool:
    """Return True if a trusted reference showed enough trapped mass for a warning."""
    found = [each for each in outcome.measurements if isinstance(each, TrappedMass)]
    return any(each.interval and each.mass >= WARNING_MASS for each in found)


def _get_searchable_profiles(context: DiagnosticContext) -> list[MarginalProfile | None]:
    """Return the marginal profiles. Raise `NotApplicable` or `Skipped` if no search for traps is possible."""
    if not any(map(can_stick, context.untuned)):
        raise NotApplicable("the step always moves, or its A depends on more than the point")
    profiles = get_profiles(context)
    if not get_funnels(context).is_measured:
        raise Skipped(NO_GRADIENT)
    if all(movement.accept < 1 / context.run.draws for movement in get_movements(context)):
        raise NotApplicable("the step fails at typical points too")
    return profiles


def _complete_outcome(
    context: DiagnosticContext, faults: list[Fault], measurements: list[object], skip_reason: str
) -> Outcome:
    """Add each fit's peak and, if `faults` has no alarm, the traps that the run itself shows."""
    if not any(fault.is_alarm for fault in faults):
        faults = _find_divergent_funnel(context) or _find_long_stays(context) or faults
    profiles = filter(None, get_profiles(context))
    peaks = [MaxLogDensity(fit.logp) for profile in profiles for fit in profile.valid_fits]
    return Outcome(Status.SKIPPED if skip_reason else Status.RAN, skip_reason, faults, peaks + measurements)


def run_with_reference(context: DiagnosticContext, rng: Generator) -> Outcome:
    """Draw the reference, and estimate the trapped mass from A at its points."""
    profiles, candidates = _get_searchable_profiles(context), get_trap_candidates(context)
    candidate_mass = sum(candidate.mass for candidate in candidates)
    reference, samplers = get_reference(context), get_samplers_in_bulk(context)
    sticky = measure_stickiness(reference, samplers, context.target, context.run.draws, rng)
    faults, measurements = list[Fault](), list[object]()
    for tail in find_trapped_tails(context, sticky) if sticky.mass >= NOTEWORTHY_MASS else ():
        faults.append(tail.build_fault(not faults, rng))
        measurements.append(tail.build_plot_data())
    if not (reason := reference.unreliable_reason):
        if sticky.mass >= WARNING_MASS and not faults:
            reason = "some mass is trapped, in no variable's tail"
        # A candidate is refuted only if the whole interval lies under the level of a warning.
        elif sticky.mass < WARNING_MASS <= min(sticky.interval[1], candidate_mass):
            reason = f"the trapped mass may be as high as {format_percent(sticky.interval[1])}"
        measurements.append(TrappedMass(sticky.mass, sticky.interval, _estimate_trapped_draws(context, rng)))
    elif max(sticky.mass, candidate_mass) < WARNING_MASS / 2:
        reason = "" if all(profiles) else NO_PROFILE
    elif unprobed := [candidate.coordinate for candidate in candidates if not candidate.is_probed]:
        elements = format_coordinates(context.names, unprobed)
        reason = f"no point in the tail of {elements} could be probed, and {reason}"
    return _complete_outcome(context, faults, measurements, reason)


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    profiles, candidates = _get_searchable_profiles(context), get_trap_candidates(context)
    if needs_reference(context):
        return run_with_reference(context, rng)
    if not all(profiles):
        return _complete_outcome(context, [], [], NO_PROFILE)
    mass = float(sum(candidate.mass for candidate in candidates))
    return _complete_outcome(context, [], [TrappedMass(mass, None, None)], "")
