"""The reference sample, when it is drawn, and the modes within which draws are compared with it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Mask
from ..core.budget import FULL_BUDGET
from ..core.density import LogDensity
from ..core.finding import WARNING_MASS
from ..core.model import Elements
from ..core.outcome import Skipped, log_failures
from ..laplace.conditional import get_free_coordinates
from ..laplace.typical import PosteriorDraws
from ..posterior.comparison import Comparison, compare_with_reference
from ..posterior.discrete_modes import find_discrete_modes, get_searchable_indices
from ..posterior.funnels import Funnels
from ..posterior.joint_tuning import MAX_GRADIENT_FREE, NoStart
from ..posterior.marginal_modes import find_marginal_modes
from ..posterior.modes import Modes, find_modes
from ..posterior.reference import Reference, ReferenceBudget, draw_jumping_reference, draw_reference
from ..posterior.tail_screening import TrapCandidate, screen_tails
from .context import DiagnosticContext, cache_result
from .geometry import get_funnels, get_optimum, get_profiles, get_scale_indices, get_typical_draws, run_pilot
from .samplers import get_samplers_in_bulk

_REFERENCE_FRACTION = 0.5
"""Of the budget. The rest is for finding its start, and for probing its points."""
_RUN_FRACTION, _MIN_SECONDS = 0.25, 2.0
MIN_REFERENCE_EVALUATIONS = FULL_BUDGET // 4
"""About what one takes where its moves work."""


@cache_result("suspicions")
def get_trap_candidates(context: DiagnosticContext, rng: Generator) -> list[TrapCandidate]:
    profiles = [profile for profile in get_profiles(context) if profile]
    return screen_tails(profiles, get_samplers_in_bulk(context), context.target, context.run.draws, rng)


def mark_signed(context: DiagnosticContext) -> Mask:
    """Mark the continuous coordinates whose negation is that of the user's element."""
    return ~(context.graph.transformed | context.target.discrete)


@cache_result("regions")
def _get_regions(context: DiagnosticContext, rng: Generator) -> tuple[list[Modes], list[PosteriorDraws]]:
    """Return the searches, and a pilot in each mode to start the reference in, unless the bulk suffices.

    A mode that was found with the scales held is dropped if its pilot ends in another.
    """
    searches = _search_modes(context)
    # Each search begins at the typical draws, so their mode is its first.
    if not (candidates := [modes for modes in searches if modes.weighable.any()]):
        return searches, []
    modes = original = max(candidates, key=lambda modes: modes.misallocated_mass)
    regions = []
    for k in original.weighable:
        region = run_pilot(context, [modes.points[k]], rng)
        assert modes.family is not None
        if (
            k
            and modes.is_conditional
            and (end := modes.family[modes.assign_points(region.mean[None])[0]]) != k
        ):
            modes = modes.merge(k, end)
        else:
            regions.append(region)
    return [modes if each is original else each for each in searches], regions * bool(modes.weighable.any())


def _get_start_regions(context: DiagnosticContext) -> list[PosteriorDraws]:
    with suppress(Skipped):
        return _get_regions(context)[1]
    return []


def needs_reference(context: DiagnosticContext) -> bool:
    """Candidates with too little mass to change the status count only where a reference is cheap."""
    if context.has_hard_symptom or context.requires_reference or _get_start_regions(context):
        return True
    if not (context.run.untuned and len(context.target.continuous) and get_trap_candidates(context)):
        return False
    indices = get_funnels(context).hyperparameter_indices
    pattern = get_free_coordinates(get_typical_draws(context), indices)[1]
    is_cheap = len(indices) <= MAX_GRADIENT_FREE and pattern.is_cheap
    return is_cheap or sum(candidate.mass for candidate in get_trap_candidates(context)) >= WARNING_MASS / 2


def compute_spare_evaluations(target: LogDensity, run_evaluations: float, time_factor: float = 1) -> float:
    """Return the budget without a hard symptom: a fraction of `run_evaluations`, or a nominal time."""
    return max(_RUN_FRACTION * run_evaluations, time_factor * _MIN_SECONDS / target.nominal_seconds)


def _get_budget(context: DiagnosticContext) -> ReferenceBudget:
    """A run with a hard symptom may use its whole limit, and any other a part of its own cost."""
    limit = context.target.counter.limit
    for_sweeps = _REFERENCE_FRACTION * min(limit, FULL_BUDGET * context.budget_multiplier)
    if context.has_hard_symptom or context.requires_reference:
        return ReferenceBudget(for_sweeps, limit)
    time_factor = 2 if context.run.is_planned or needs_reference(context) else 1
    spare_count = compute_spare_evaluations(context.target, context.run.evaluations, time_factor)
    return ReferenceBudget(for_sweeps, spare_count)


@cache_result("reference")
def get_reference(context: DiagnosticContext, rng: Generator) -> Reference:
    """This is expensive, so checks test `needs_reference` first."""
    target, funnels, profiles = context.target, Funnels([], NO_INDEX, {}, NO_INDEX), []
    if len(target.continuous):
        funnels, profiles = get_funnels(context), [profile for profile in get_profiles(context) if profile]
    regions, budget = _get_start_regions(context), _get_budget(context)
    if len(regions) > 1:
        return draw_jumping_reference(target, regions, funnels, mark_signed(context), budget, rng)
    if regions:
        return draw_reference(target, regions[0], funnels, [], budget, rng)
    # One that jumps was fitted to other modes than this diagnosis found.
    if (earlier := context.earlier_reference) and not earlier.weighs_modes:
        return earlier
    # Without a funnel, the profiled tails are still oversampled.
    if profiles and not len(funnels.hyperparameter_indices):
        indices = np.unique([profile.axis.coordinate for profile in profiles[:2]])
        funnels = replace(funnels, hyperparameter_indices=indices)
    return draw_reference(target, get_typical_draws(context), funnels, profiles, budget, rng)


def get_cached_reference(context: DiagnosticContext) -> PosteriorDraws | None:
    """Return the reference if one has been drawn. This never draws it."""
    reference = context.results.get("reference")
    return reference if isinstance(reference, PosteriorDraws) else None


@cache_result("posterior")
def get_corrected_draws(context: DiagnosticContext, rng: Generator) -> PosteriorDraws:
    """Return the typical draws with a reliable reference's sds, which chains understate in a funnel."""
    typical = get_typical_draws(context)
    with suppress(NoStart):
        if not (reference := get_reference(context)).unreliable_reason:
            # The user's own draws show a least spread, and a pilot's don't.
            return replace(typical, scale=np.maximum(reference.scale, typical.scale * bool(typical.chains)))
    return typical


@cache_result("modes")
def _search_modes(context: DiagnosticContext, rng: Generator) -> list[Modes]:
    """Return the result of each search that found several modes, with masses from Laplace's method."""
    target, run, scales = context.target, context.run, get_scale_indices(context)
    optimum, typical = get_optimum(context), get_typical_draws(context)
    # Scales are held only where every maximization would end in a funnel, and something else is free.
    is_harmless = optimum.is_mode and typical.distance(optimum.x)[scales].max(initial=0) < 1.5
    held = NO_INDEX if is_harmless or len(scales) == len(target.continuous) else scales
    searches = [find_modes(target, run, typical, context.graph, context.names, held, context.max_dense, rng)]
    if len(held):
        searches.append(find_marginal_modes(target, run, typical, held, mark_signed(context), rng))
    if len(get_searchable_indices(target, run)):
        sampler = get_samplers_in_bulk(context)[0]
        searches += find_discrete_modes(target, run, typical, context.graph, held, sampler, rng)
    return list(filter(None, searches))


@cache_result("weighed modes")
def get_modes(context: DiagnosticContext, rng: Generator) -> list[Modes]:
    """Return each search's modes, weighed by the reference if it could, by decreasing misallocated mass."""
    searches = _search_modes(context)
    with suppress(Skipped):
        searches, regions = _get_regions(context)
        if len(regions) > 1 and (reference := get_reference(context)).weighs_modes:
            searches = [modes.reweigh(reference) if modes.weighable.any() else modes for modes in searches]
    return sorted(searches, key=lambda modes: -modes.misallocated_mass)


def _evaluate_elements(context: DiagnosticContext, points: Array) -> Elements:
    """Return the free variables' elements, and those of the deterministics unless their graph fails."""
    free = context.names.elements(points)
    with log_failures():
        labels, variables, values = context.graph.deterministics(points)
        is_new = ~np.isin(labels, free.labels)
        labels, variables = (list(compress(column, is_new)) for column in (labels, variables))
        return Elements(
            free.labels + labels, free.variables + variables, np.hstack([free.values, values[:, is_new]])
        )
    return free


@cache_result("comparison")
def get_comparison(context: DiagnosticContext, rng: Generator) -> Comparison | None:
    """Return None unless the reference is reliable, and lies where the draws do."""
    reference, searches = get_reference(context), []
    with suppress(Skipped):
        searches = get_modes(context)
    if reference.unreliable_reason:
        return None
    draws, evaluate = context.run.thinned_draws, partial(_evaluate_elements, context)
    return compare_with_reference(
        reference, draws, evaluate if len(draws) else context.names.elements, searches
    )
