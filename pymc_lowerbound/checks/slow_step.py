"""A step that moves too little at typical points. Trial retunings identify the cause."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_chains_in_bulk, get_funnels
from ..analysis.movements import get_movements
from ..analysis.samplers import has_kernels
from ..bounds.efficiency import compute_ess_ceiling
from ..core.arrays import Array, Index, rank_indices
from ..core.density import LogDensity
from ..core.finding import FAILING_ESS, MIN_ESS, WARNING_MASS, Fault, Level
from ..core.formatting import format_coordinates, get_variable_names
from ..core.model import Names
from ..core.outcome import Outcome, build_outcome
from ..core.run import Run
from ..core.sampler import Block
from ..estimators.acceptance import estimate_block_acceptance
from ..estimators.movement import Movement, get_time_limit, simulate_movement
from ..estimators.warmup import SHORTEST_ADAPTATION, adapt_metric, adapt_step_size
from ..laplace.curvature import estimate_top_curvature
from ..laplace.typical import PosteriorDraws
from .funnel import Funnel
from .ridge import (
    MIN_RIDGE_RATIO,
    RidgeDirection,
    find_correlated_counts,
    find_pinned_scale,
    find_ridge_direction,
)
from .slow_mixing import recommend_draws

_STABILITY_LIMIT = 2.0
"""Of step size × frequency, for the leapfrog on a Gaussian."""
_USUAL_SLACK, _MAX_SLACK = 2.0, 4.0
"""The factor by which the jump bound understates the autocorrelation time: usually, and on a thin ridge."""
_USUAL_DRAWS, _MAX_LENGTHENING = 4000, 20
_MAX_EXPLAINED = 8
"""A compound step can have a block for each variable, and they fail for the same few causes."""

Cause = Literal["unstable", "wide", "narrow", "ridge", "inherent", "pinned", "tied"]
MISTUNED = ("unstable", "wide", "narrow")
_CODES = {
    "unstable": "unstable_step",
    "wide": "step_too_wide",
    "ridge": "ridge",
    "narrow": "step_too_narrow",
    "inherent": "step_too_narrow",
    "pinned": "trap",
    "tied": "ridge",
}


@dataclass(frozen=True, eq=False)
class StepMeasurement:
    cause: Cause
    kernel: str
    setting: str
    scale: float
    coordinates: Index
    """The slowest first."""
    time: float
    log_accept: float
    diverging: float
    stiffness: float = math.nan
    """Step size × √(largest curvature)."""
    narrowness: float = math.nan
    """The slowest coordinate's posterior sd over its conditional one."""
    better_scale: float = math.nan
    better_time: float = math.nan
    adapted_time: float = math.nan
    """With the posterior's covariance as well."""
    discrete: bool = False
    funnel: Funnel | None = None
    has_fixed_metric: bool = False
    first_metric_update: int | None = None
    """The value of `tune` from which the metric adapts, if warm-up was shorter."""
    direction: RidgeDirection | None = None


@dataclass(frozen=True)
class SlowStep(Fault):
    step: StepMeasurement
    elements: str
    measured_ess: float = math.nan


def _measure_stiffness(
    block: Block, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> tuple[float, Array]:
    """Return the median of step size × frequency, and each coordinate's weight in the fastest oscillation."""
    scale = typical.conditional[block.index]
    values, parts = [], np.zeros(len(block.index))
    for x in typical.pick(5, rng):
        kernel, part, state = block.at(target, x)
        assert kernel.geometry is not None
        curvature, direction = estimate_top_curvature(part, state, kernel.geometry, scale, rng)
        values.append(kernel.scale * math.sqrt(curvature))
        parts += (direction / scale) ** 2 / np.sum((direction / scale) ** 2)
    return float(np.median(values)), parts


def _compute_time_threshold(context: DiagnosticContext, movement: Movement) -> float:
    """Return the autocorrelation time above which `movement` is analysed. It is lower for a failed run."""
    limit = get_time_limit(context.run.total_draws)
    if not movement.block.kernel.can_diverge:
        return limit
    slowest = movement.block.index[np.argmax(movement.times)]
    thin = movement.typical.thin[slowest] and slowest in get_funnels(context).hyperparameter_indices
    if context.symptoms is None:
        return limit / (_MAX_SLACK if thin else _USUAL_SLACK)
    min_ess = MIN_ESS * (_MAX_SLACK if thin else _USUAL_SLACK)
    # A run that is shorter than usual is judged by its ESS for each draw.
    length = min(1.0, context.run.total_draws / _USUAL_DRAWS)
    failed = [
        e for e in context.symptoms.elements if (e.hard and length == 1) or e.ess_bulk < min_ess * length
    ]
    # A chain outside the bulk explains a poor R-hat or ESS by itself.
    if not failed or len(get_chains_in_bulk(context)) < len(context.run.chains):
        return limit
    # On a thin ridge, the bound need only account for the time that the draws show.
    observed_time = context.run.total_draws / max(failed[0].ess_bulk, 1) if thin else limit
    return (observed_time if limit / _MAX_SLACK < observed_time < limit else limit) / _MAX_SLACK


def _analyse_movement(
    context: DiagnosticContext, movement: Movement, max_evaluations: float, rng: Generator
) -> StepMeasurement | None:
    target, typical = context.target, movement.typical
    limit = _compute_time_threshold(context, movement)
    block, kernel = movement.block, movement.block.kernel
    time = float(movement.times.max())
    stiffness = math.nan
    slow = rank_indices(block.index, movement.times, limit)
    if kernel.can_diverge and (time > limit or movement.diverging > 0.2):
        stiffness, parts = _measure_stiffness(block, target, typical, rng)
        slow = rank_indices(block.index, parts, 0.2 * parts.max()) if stiffness >= _STABILITY_LIMIT else slow
    if not stiffness >= _STABILITY_LIMIT and (time <= limit or movement.by_stays):
        return None

    def retune(trial: Block) -> tuple[float, float]:
        trial = adapt_step_size(trial, target, typical, kernel.usual_acceptance, rng)
        times = simulate_movement(trial, target, typical, limit, max_evaluations, rng).times
        return trial.kernel.scale, float(times.max())

    better_scale, better_time = retune(block) if kernel.scale > 0 else (math.nan, math.nan)
    adapted_time = math.nan
    if better_time > limit and kernel.has_metric:
        adapted_time = retune(adapt_metric(block, "covariance", target, typical, rng))[1]
    # A ridge shortens every move, so the slowest coordinate of all may be one that doesn't lie on it.
    on_ridge = slow[typical.scale[slow] > MIN_RIDGE_RATIO * typical.conditional[slow]]
    first = next(iter(on_ridge), slow[0])
    narrowness = float(typical.scale[first] / typical.conditional[first])
    counts, count_ratio = find_correlated_counts(context, int(first))
    shape: Cause = "ridge" if narrowness > MIN_RIDGE_RATIO or len(counts) else "inherent"
    narrowness = max(narrowness, count_ratio)
    change = kernel.get_factor_to(better_scale) if better_time < time / 3 else 1.0
    cause = shape
    if stiffness >= _STABILITY_LIMIT:
        cause = "unstable"
    elif movement.accept < (0.1 if change < 0.5 else 0 if kernel.scale > 0 else 0.02):
        cause = "wide"
    elif change > 2:
        cause = "narrow"

    if cause in MISTUNED and block.tuning and block.tuning.accept and context.run.tune >= SHORTEST_ADAPTATION:
        # A predicted scale was set to suit these very points, so a verdict against it would be noise.
        if not get_chains_in_bulk(context):
            return None
        # Chains that move, yet fail at typical points, are confined to the region that warm-up visited.
        if cause != "narrow" and movement.accept > 0.5:
            cause = shape
    if movement.accept > 0.02:
        log_accept = math.log(movement.accept)
    else:
        estimate = estimate_block_acceptance(block, target, typical.points[-1], rng, 0.2, max_evaluations)
        log_accept = estimate.log_value
    figures = (time, log_accept, movement.diverging, stiffness, narrowness, better_scale, better_time)
    step = StepMeasurement(cause, kernel.name, kernel.setting, kernel.scale, slow, *figures)
    step = replace(step, adapted_time=adapted_time, discrete=bool(target.discrete[slow[0]]))
    can_be_pinned = cause not in MISTUNED and len(target.continuous)
    if can_be_pinned and (pinned := find_pinned_scale(context, typical, slow)):
        k, funnel = pinned
        narrowness = float(typical.scale[k] / typical.conditional[k])
        cause = "pinned" if funnel.is_funnel_in_scale else "tied"
        return replace(step, cause=cause, coordinates=np.array([k]), narrowness=narrowness, funnel=funnel)
    # Without the chains' own kernel, only the posterior's shape can be judged.
    if cause != "ridge" and not has_kernels(context) and get_chains_in_bulk(context):
        return None
    # Only a shape that was measured can explain a run that is slower than its bound.
    if cause not in ("unstable", "ridge") and time <= get_time_limit(context.run.total_draws):
        return None
    if cause == "ridge":
        slow = np.r_[on_ridge, slow[target.discrete[slow] | (slow == first) & ~np.isin(slow, on_ridge)]]
        indices, direction = find_ridge_direction(context, int(slow[0]))
        indices = np.r_[indices, counts]
        return replace(step, coordinates=np.r_[slow, np.setdiff1d(indices, slow)], direction=direction)
    if kernel.can_diverge and not block.adapts_metric:
        return replace(step, has_fixed_metric=True)
    if block.tuning and context.run.tune < block.tuning.first_update:
        return replace(step, first_metric_update=block.tuning.first_update)
    return step


def _build_fault(steps: list[StepMeasurement], run: Run, names: Names) -> SlowStep:
    """Return a single fault for `steps`, which have the same cause and are sorted worst first."""
    worst = steps[0]
    coordinates = np.concatenate([step.coordinates for step in steps])
    ess = float(compute_ess_ceiling(worst.time, run.total_draws))
    level: Level = "fail" if ess < FAILING_ESS or worst.cause == "unstable" else "warn"
    details: dict[str, Any] = {"ess_ceiling": ess, "scale": worst.scale, "better_scale": worst.better_scale}
    details |= {"kind": worst.cause} if worst.cause in ("pinned", "tied") else {}
    # A step without a setting can't be mistuned, so the discrete values themselves are frozen.
    is_frozen = worst.cause == "wide" and worst.discrete and not worst.scale > 0
    code = "frozen" if is_frozen else _CODES[worst.cause]
    variables, elements = get_variable_names(names, coordinates), format_coordinates(names, coordinates)
    affected = worst.funnel.latent_variables if worst.funnel else ()
    return SlowStep(code, level, variables, "estimate", worst, elements, details=details, affected=affected)


def build_faults(steps: list[StepMeasurement], run: Run, names: Names) -> list[SlowStep]:
    by_cause: dict[str, list[StepMeasurement]] = {}
    for step in sorted(steps, key=lambda step: (step.cause == "inherent", -step.time)):
        if step.cause not in ("wide", "narrow", "inherent") or step.time > get_time_limit(run.total_draws):
            # Each block sees one side of a ridge, which may look merely slow.
            on_ridge = step.cause == "inherent" and "ridge" in by_cause
            by_cause.setdefault("ridge" if on_ridge else step.cause, []).append(step)
    return [_build_fault(group, run, names) for group in by_cause.values()]


def _add_measurements(context: DiagnosticContext, fault: SlowStep) -> SlowStep:
    """Add the trace's own ESS, and the draws to take if the run is slow and has no other fault."""
    fault, symptoms = replace(fault, measured_ess=context.get_measured_ess(fault.variables)), context.symptoms
    is_only_slow = fault.step.cause not in MISTUNED and context.diverging_fraction < WARNING_MASS
    if not (symptoms and symptoms.elements and is_only_slow):
        return fault
    draws = recommend_draws(symptoms.draws, symptoms.elements[0], 0)[0]
    is_feasible = draws and context.run.draws < draws <= _MAX_LENGTHENING * context.run.draws
    return replace(fault, details=fault.details | {"recommended_draws": draws}) if is_feasible else fault


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    movements = get_movements(context)
    max_evaluations = 800 * context.budget_multiplier / max(1, len(movements))
    explained = (_analyse_movement(context, movement, max_evaluations, rng) for movement in movements)
    steps = list(itertools.islice(filter(None, explained), _MAX_EXPLAINED))
    faults = build_faults(steps, context.run, context.names)
    faults = [_add_measurements(context, fault) for fault in faults]
    return build_outcome(faults, *steps, *movements)
