"""Explain symptoms, ridges and traps by what the data leave undetermined."""

from dataclasses import dataclass, replace

import numpy as np

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.movements import get_movements
from ..analysis.reference import get_cached_reference
from ..core.arrays import Array, thin_rows
from ..core.explanation import Cancellation, Explanation
from ..core.finding import LEVELS, Fault, Level
from ..core.formatting import get_variable_names
from ..estimators.movement import get_time_limit
from ..posterior.identification import find_cancellations, find_plateaus
from ..symptoms.measure import GOOD_EFFICIENCY, GOOD_ESS, Element
from .causes import SYMPTOM_CODES
from .coalescence import Coalescence
from .slow_mixing import grade_element
from .slow_step import SlowStep, StepMeasurement
from .trap import DivergentFunnel
from .trapped_tail import Trap

_POINT_COUNT = 300
_STRONG_CANCELLATION = 10.0
"""With terms that cancel this well, a slow run fails on one seed, and barely passes on the next."""
_SHAPES = ("trap", "ridge", "tied", "pinned")
_MIN_DIVERGING = 0.15
"""Of a few simulated transitions."""


@dataclass(frozen=True)
class Unidentified(Fault):
    worst: Element | None
    """The worst of its elements, if that misses the usual gate."""
    diverging_fraction: float


def _select_points(context: DiagnosticContext) -> Array:
    """Return points of the cached reference, if any. Unless that is reliable, add the typical draws."""
    parts = [get_typical_draws(context).points]
    if reference := get_cached_reference(context):
        parts = [reference.resample(_POINT_COUNT), *parts * bool(reference.unreliable_reason)]
    return np.concatenate([thin_rows(part, _POINT_COUNT, 60) for part in parts])


def _grade_variables(context: DiagnosticContext, faults: list[Fault]) -> dict[str, Level]:
    """Return the level of each variable's hard symptom, measured or predicted."""
    levels: dict[str, Level] = {}
    if context.symptoms is None:
        limit = get_time_limit(context.run.total_draws)
        has_shape = any(fault.kind in _SHAPES for fault in faults)
        for movement in get_movements(context):
            is_slow = (movement.times > limit / 2) & has_shape
            index = movement.block.index[is_slow | (movement.diverging > _MIN_DIVERGING)]
            levels |= dict.fromkeys(get_variable_names(context.names, index), "warn")
    continuous_variables = get_variable_names(context.names, context.target.continuous)
    for fault in (fault for fault in faults if fault.code in (*SYMPTOM_CODES, "bias")):
        is_local = fault.code != "divergences" or (context.symptoms and fault.variables)
        levels |= dict.fromkeys(fault.variables if is_local else continuous_variables, fault.level)
    for element in reversed(context.symptoms.elements if context.symptoms else ()):
        levels |= {element.variable: grade_element(element)} if element.hard else {}
    return levels


def _find_slow_variables(context: DiagnosticContext, pairs: list[Coalescence]) -> set[str]:
    """Return the variables that are somewhat slow or, before a run, keep coupled chains apart."""
    if context.symptoms is None:
        slow = [k for m in get_movements(context) for k in m.block.index[m.times > 1 / GOOD_EFFICIENCY]]
        return {*get_variable_names(context.names, slow)}.union(*(each.separated_variables for each in pairs))
    max_ess = min(GOOD_ESS, GOOD_EFFICIENCY * context.run.total_draws)
    return {element.variable for element in context.symptoms.elements if element.ess_bulk < max_ess}


def _lacks_cause(fault: Fault) -> bool:
    """Return True for a ridge or a trap without a funnel, whose cause the curvature alone doesn't show."""
    source = fault.step if isinstance(fault, SlowStep) else fault
    funnel = source.funnel if isinstance(source, StepMeasurement | Trap | DivergentFunnel) else None
    has_cause = funnel and funnel.latent_variables and (funnel.shape == "centred" or funnel.rewrite.code)
    return fault.kind in _SHAPES and not has_cause and not fault.explanation


def _build_fault(context: DiagnosticContext, explanation: Explanation, level: Level) -> Unidentified:
    symptoms = context.symptoms
    poor = [
        e for e in (symptoms.find_poor_elements() if symptoms else ()) if e.variable in explanation.variables
    ]
    code, kind = ("ridge", "confounded") if isinstance(explanation, Cancellation) else ("trap", "plateau")
    figures = next(iter(poor), None), context.diverging_fraction
    variables, details = explanation.variables, {"kind": kind}
    return Unidentified(
        code, level, variables, "estimate", *figures, details=details, explanation=explanation
    )


def explain_faults(
    context: DiagnosticContext, alarms: list[Fault], pairs: list[Coalescence]
) -> tuple[dict[int, Fault], list[Fault]]:
    """Return the `alarms` that gain an explanation, by `id`, and a fault for each other explanation."""
    levels, slow_variables = _grade_variables(context, alarms), _find_slow_variables(context, pairs)
    unexplained = list(filter(_lacks_cause, alarms))
    if not (levels or slow_variables or unexplained):
        return {}, []
    arguments = _select_points(context), context.target, context.graph, context.names
    explanations: list[Explanation] = [*find_cancellations(*arguments)]
    covered = {name for explanation in explanations for name in explanation.variables}
    explanations += [plateau for plateau in find_plateaus(*arguments) if plateau.variables[0] not in covered]
    explained, new = dict[int, Fault](), list[Fault]()
    for explanation in explanations:
        variables = set(explanation.variables)
        matching = [f for f in unexplained if id(f) not in explained and variables & set(f.variables)]
        for fault in matching:
            merged = tuple(dict.fromkeys([*fault.variables, *explanation.variables]))
            explained[id(fault)] = replace(fault, explanation=explanation, variables=merged)
        found = [levels[name] for name in variables if name in levels]
        is_strong = isinstance(explanation, Cancellation) and explanation.ratio >= _STRONG_CANCELLATION
        if is_strong and variables & slow_variables:
            found.append("warn")
        is_reported = any(
            variables <= {*fault.variables, *fault.affected} for fault in alarms if fault.kind in _SHAPES
        )
        if found and not (matching or is_reported):
            new.append(_build_fault(context, explanation, max(found, key=LEVELS.index)))
    return explained, new
