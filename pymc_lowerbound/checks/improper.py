"""Posteriors that are not integrable."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_origin, get_scale_indices, get_typical_draws
from ..core.arrays import Array, Index, make_unit_vector, rank_indices
from ..core.density import LogDensity, is_regular
from ..core.finding import Fault
from ..core.formatting import format_coordinates, get_variable_names
from ..core.model import GraphFacts, Names
from ..core.outcome import NotApplicable, Outcome, Skipped, build_outcome
from ..laplace.conditional import ConditionalLaplace
from ..laplace.optimum import measure_local_precision
from ..laplace.precision import Precision
from ..laplace.profile import NO_PROFILE, Axis, MarginalProfile, trace_marginal_profile
from ..laplace.typical import PosteriorDraws
from ..posterior.explore import trace_optimizer

_MAX_LOG_DISTANCE = 60.0
"""On a log scale, rays end well before exp overflows in a square or a product."""
_MIN_ASPECT_RATIO = 10.0
"""A ridge with a smaller ratio of length to width isn't flat."""


@dataclass(frozen=True, eq=False)
class Escape:
    coordinates: Index
    side: int
    by_ray: bool
    """Whether the density itself doesn't fall. Otherwise it falls, and the region widens as fast."""


@dataclass(frozen=True)
class ImproperPosterior(Fault):
    escape: Escape
    elements: str
    first_label: str


@dataclass(frozen=True)
class CollapsingComponent(Fault):
    tie_count: int


def _is_nondecreasing_ray(
    target: LogDensity, x: Array, logp: float, direction: Array, graph: GraphFacts
) -> bool:
    if not direction.any():
        return False
    direction, lowest = direction / np.abs(direction / (1 + np.abs(x))).max(), logp - 1
    limit = min(1e9, _MAX_LOG_DISTANCE / (np.abs(direction[graph.transformed]).max(initial=0) + 1e-300))
    # From a point of tiny density, every other is higher, so the end of the ray must be level too.
    for length in np.geomspace(1, limit, 8):
        before, logp = logp, target.logp(x + length * direction)
        if not logp > lowest:
            return False
    return logp > before - 1


def _find_flat_ridge(target: LogDensity, x: Array, free: Index, precision: Precision) -> Array | None:
    """Return the direction of a flat ridge among the `free` coordinates, as under collinearity, or None.

    The Hessian's direction is imprecise, so each tenfold step is corrected by a conditional fit.
    """
    indices: Index = np.searchsorted(target.continuous, free)
    aspect_ratios = (precision.marginal_scale / precision.scale)[indices]
    if len(free) < 2 or aspect_ratios.max() < _MIN_ASPECT_RATIO:
        return None
    pivot = int(np.argmax(aspect_ratios))
    k, others, min_logp = free[pivot], np.delete(indices, pivot), target.logp(x) - 1
    scale, pattern = precision.scale[others], precision.pattern.restrict(others)
    profile = MarginalProfile(
        target, Axis.along(k, target.size), target.continuous[others], pattern, scale, x[None]
    )
    profile.fits[x[k]] = fit = ConditionalLaplace(x, min_logp + 1, None)
    for power in range(round(math.log10(min(1e8, 0.01 / target.epsilon)))):
        position = x[k] + precision.scale[indices[pivot]] * 10.0 ** (power + 1)
        if (found := profile.compute_fit(position)) is None or found.logp < min_logp:
            return None
        profile.fits[position] = fit = found
    # At a singularity the scale is so small that these steps go nowhere.
    return fit.x - x if abs(fit.x[k] - x[k]) > 10 * (1 + abs(x[k])) else None


def _build_escape(direction: Array) -> Escape:
    moving = rank_indices(np.arange(len(direction)), np.abs(direction), 1e-3 * np.abs(direction).max())
    return Escape(moving, int(np.sign(direction[moving[0]])), True)


def find_escaping_ray(target: LogDensity, graph: GraphFacts, start: Array, max_dense: int) -> Escape | None:
    """Find a direction along which the density never decreases, as under separation."""
    index = target.continuous
    x = trace_optimizer(target, start, 400 * target.gradient_cost).end
    part = target.restrict(index, x)
    if not is_regular(state := part.state(x[index])):
        return None
    possibly_improper = graph.mark_possibly_improper(target)
    precision = measure_local_precision(part, state, max_dense)
    scale = np.zeros(target.size)
    scale[index] = precision.marginal_scale
    widest = np.argsort(-scale * possibly_improper)[:3]
    directions = [make_unit_vector(target.size, k) * sign for k in widest for sign in (1, -1)]
    for direction in (*directions, x, x - start):
        direction = np.where(possibly_improper, direction, 0)
        if _is_nondecreasing_ray(target, x, state.logp, direction, graph):
            return _build_escape(direction)
    ridge = _find_flat_ridge(target, x, np.flatnonzero(possibly_improper & ~graph.transformed), precision)
    return None if ridge is None else _build_escape(ridge)


def find_escaped_point(target: LogDensity, graph: GraphFacts, points: Iterable[Array]) -> Escape | None:
    """Find one of `points` far out on a log scale, where the density stays level or rises along that axis."""
    candidates = graph.mark_possibly_improper(target) & graph.transformed
    for point in points:
        offsets = (point - graph.origin) * candidates
        for k in np.flatnonzero(np.abs(offsets) > _MAX_LOG_DISTANCE)[:3]:
            direction = np.sign(offsets[k]) * make_unit_vector(target.size, k)
            x = point - (abs(offsets[k]) - _MAX_LOG_DISTANCE) * direction
            logp = target.logp(x)
            if logp > -math.inf and _is_nondecreasing_ray(target, x, logp, direction, graph):
                return _build_escape(direction)
    return None


def _find_unbounded_side(profile: MarginalProfile, transformed: bool) -> int:
    """Return the side on which geometric shells of `profile` don't lose mass, or 0 for neither."""
    distance = np.abs(profile.positions - profile.origin)
    shells = profile.log_masses + np.log(np.maximum(distance, profile.spread))
    for side, end, inner in ((-1, 0, 1), (1, -1, -2)):
        is_truncated = np.ptp(profile.positions) > 8 and side in profile.truncated_sides
        is_log_far = is_truncated or abs(profile.positions[end]) > 40
        far = distance[end] > 1e4 * profile.spread or (transformed and is_log_far)
        is_flat = profile.log_masses[end] - profile.log_masses[inner] > -0.01 if transformed else True
        if far and is_flat and shells[end] > shells.max() - 0.5:
            return side
    return 0


def find_escaping_mass(
    target: LogDensity, typical: PosteriorDraws, graph: GraphFacts, scales: Index
) -> Escape | None:
    """Profile the widest coordinate of each variable whose prior may be improper."""
    possibly_improper = graph.mark_possibly_improper(target)
    relative_widths = typical.scale / typical.conditional.clip(1e-300)
    relative_widths += np.where(graph.transformed, 3 * typical.scale, 0)
    groups = [group for group in target.groups() if possibly_improper[group].any()]
    candidates = [group[np.argmax(relative_widths[group])] for group in groups]
    for k in sorted(candidates, key=lambda k: -relative_widths[k]):
        axis = Axis.along(k, target.size)
        profile = trace_marginal_profile(target, typical, axis, scales, growth=3.0)
        # Across jumps no fit is possible. Chains that mix have shown that nothing widens without bound.
        if profile is None and typical.source == "draws":
            profile = trace_marginal_profile(target, typical, axis, target.continuous, growth=3.0)
        if profile is None:
            raise Skipped(NO_PROFILE)
        # A scale that the user put on a log scale is recognised by values far below zero.
        logarithmic = graph.transformed[k] or (graph.scales_others[k] and profile.positions[0] < -5)
        if side := _find_unbounded_side(profile, bool(logarithmic)):
            end, inner = profile.valid_fits[::-side][:2]
            moved = np.abs(end.x - inner.x) / typical.scale.clip(1e-300) * possibly_improper
            return Escape(np.r_[k, np.setdiff1d(np.flatnonzero(moved > 0.1 * moved[k]), k)], side, False)
    return None


def build_escape_fault(escape: Escape, names: Names) -> ImproperPosterior:
    variables = get_variable_names(names, escape.coordinates)
    elements = format_coordinates(names, escape.coordinates)
    label = names.label(escape.coordinates[0])
    return ImproperPosterior("improper", "fail", variables, "heuristic", escape, elements, label)


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, graph = context.target, context.graph
    notes: list[Fault] = [
        CollapsingComponent("improper", "note", (name,), "heuristic", tie_count)
        for name, tie_count in graph.collapsing_scales.items()
    ]
    if not graph.mark_possibly_improper(target).any():
        if notes:
            return build_outcome(notes)
        raise NotApplicable("every prior is proper")
    # Rays come first, since without a posterior the search for typical points is wasted.
    escape = find_escaping_ray(target, graph, get_origin(context), context.max_dense)
    if not escape:
        sequences = context.run.sequences or [get_typical_draws(context).points]
        escape = find_escaped_point(target, graph, [points[-1] for points in sequences])
    if not escape:
        escape = find_escaping_mass(target, get_typical_draws(context), graph, get_scale_indices(context))
    return build_outcome([build_escape_fault(escape, context.names)] if escape else notes)
