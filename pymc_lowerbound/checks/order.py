"""Run the checks in order, isolating each from the failures of the others."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.reference import MIN_REFERENCE_EVALUATIONS, get_cached_reference
from ..analysis.samplers import get_samplers
from ..core.explanation import Cancellation
from ..core.finding import Fault
from ..core.formatting import format_list, get_variable_names
from ..core.outcome import (
    NotApplicable,
    Outcome,
    Skipped,
    Status,
    build_outcome,
    describe_failure,
    log_failures,
)
from ..core.sampler import Sampler
from ..estimators.movement import Movement
from ..laplace.typical import PosteriorDraws
from ..posterior.modes import Modes
from ..symptoms.measure import GOOD_EFFICIENCY
from . import (
    bias,
    coalescence,
    divergences,
    frozen,
    heavy_tail,
    improper,
    label_switching,
    missed_mode,
    runaway,
    slow_step,
    sticky_points,
    stuck_start,
    trap,
    wall,
    wrong_gradient,
    wrong_target,
)
from .causes import Steps, select_root_causes
from .coalescence import Coalescence
from .identification import explain_faults
from .plot_data import build_plot_data
from .profile import Profile
from .slow_step import StepMeasurement
from .stuck_start import StartMeasurement
from .wall import Wall

type Check = Callable[[DiagnosticContext, Generator], Outcome]


@dataclass(frozen=True)
class Kernels:
    by_chain: list[Sampler | None]


def _check_typical_points(context: DiagnosticContext, rng: Generator) -> Outcome:
    get_typical_draws(context)
    held = context.target.held is not None
    return Outcome(Status.RAN, "BART variables weren't examined, and were held at their draws" * held)


CHECKS: dict[str, Check] = {
    "invariance": wrong_target.run_check,
    "gradient": wrong_gradient.run_check,
    "improper": improper.run_check,
    "runaway": runaway.run_check,
    "typical points": _check_typical_points,
    "kernel": lambda context, rng: build_outcome([], Kernels(get_samplers(context))),
    "divergences": divergences.run_check,
    "movement": slow_step.run_check,
    "starts": stuck_start.run_check,
    "bounds": sticky_points.run_check,
    "frozen": frozen.run_check,
    "walls": wall.run_check,
    "traps": trap.run_check,
    "tails": heavy_tail.run_check,
    "modes": missed_mode.run_check,
    "labels": label_switching.run_check,
    "comparison": bias.run_check,
    "coupling": coalescence.run_check,
}
"""Cheap ones first, so that a small budget still covers those. The names are stored."""
_OPTIONAL = ("comparison", "coupling")
"""These only add evidence, so one that raises `Skipped` doesn't make the status `unknown`."""
_PREREQUISITES = ("invariance", "gradient", "improper", "runaway")
"""A failure in one of these invalidates the other checks' measurements."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    outcomes: dict[str, Outcome]
    steps: Steps

    @classmethod
    def build_skipped(cls, reason: str) -> Diagnosis:
        return cls(dict.fromkeys(CHECKS, Outcome(Status.SKIPPED, reason)), [])

    @cached_property
    def faults(self) -> list[Fault]:
        faults = [fault for outcome in self.outcomes.values() for fault in outcome.faults]
        return select_root_causes(faults, self.steps)

    @property
    def has_alarm(self) -> bool:
        return any(fault.is_alarm for fault in self.faults)

    def get_measurements[T](self, kind: type[T]) -> list[T]:
        items = (item for outcome in self.outcomes.values() for item in outcome.measurements)
        return [item for item in items if isinstance(item, kind)]

    def replace_outcome(self, name: str, **changes: Any) -> Diagnosis:
        """Return a copy in which the outcome of the check `name` has the fields in `changes`."""
        return replace(self, outcomes=self.outcomes | {name: replace(self.outcomes[name], **changes)})


def _run_isolated(check: Check, context: DiagnosticContext, name: str) -> Outcome:
    try:
        return check(context, context.create_rng(name))
    except NotApplicable as reason:
        return Outcome(Status.NOT_APPLICABLE, str(reason))
    except Exception as error:
        is_optional = name in _OPTIONAL and isinstance(error, Skipped)
        return Outcome(Status.NOT_APPLICABLE if is_optional else Status.SKIPPED, describe_failure(error))


def _mark_unexplained_divergences(diagnosis: Diagnosis) -> Diagnosis:
    """Make the status `unknown` if most transitions at typical points diverge, and no alarm says why."""
    fraction = max((movement.diverging for movement in diagnosis.get_measurements(Movement)), default=0)
    if fraction <= 0.5 or diagnosis.has_alarm:
        return diagnosis
    reason = f"{fraction:.0%} of transitions at typical points diverge, and no cause was found"
    return diagnosis.replace_outcome("divergences", status=Status.SKIPPED, reason=reason)


def _rerun_with_reference(context: DiagnosticContext, diagnosis: Diagnosis) -> Diagnosis:
    """Without an alarm, draw the reference if the run misses the usual gate or coupled chains stay apart.

    This is extra work, so a check that can't finish keeps its earlier outcome.
    """
    separated = [each for each in diagnosis.get_measurements(Coalescence) if each.separated_variables]
    misses_gate = context.symptoms and not context.symptoms.passes_gate()
    if not (separated or misses_gate) or diagnosis.has_alarm or "reference" in context.results:
        return diagnosis
    outcomes = dict(diagnosis.outcomes)
    if coalescence.get_extra_evaluations(context, separated) < MIN_REFERENCE_EVALUATIONS:
        outcomes["comparison"] = Outcome(Status.NOT_APPLICABLE, "a reference sample needs a larger max_evals")
        return replace(diagnosis, outcomes=outcomes)
    for name, check in (("traps", trap.run_with_reference), ("comparison", bias.run_with_reference)):
        if outcomes[name].status is Status.SKIPPED:
            continue
        outcome = _run_isolated(check, context, name)
        # A trusted reference leaves a check unfinished only if mass may be trapped.
        if (
            outcome.status is not Status.SKIPPED
            or any(f.is_alarm for f in outcome.faults)
            or trap.has_trapped_mass(outcome)
        ):
            outcomes[name] = outcome
    return replace(diagnosis, outcomes=outcomes)


def _judge_separation(context: DiagnosticContext, diagnosis: Diagnosis) -> Diagnosis:
    """If coupled chains stay apart and no alarm says why, simulate a planned run.

    The status becomes `unknown` only if the reference failed as well, and the run isn't seen to be efficient.
    """
    found = [each for each in diagnosis.get_measurements(Coalescence) if each.separated_variables]
    if not found or diagnosis.has_alarm:
        return diagnosis
    faults, ess = list[Fault](), math.nan
    if context.symptoms:
        ess = min((element.ess_bulk for element in context.symptoms.elements), default=math.nan)
    else:
        with log_failures():
            faults, ess = coalescence.predict_symptoms(context, found[0], context.create_rng("simulated run"))
    reference = get_cached_reference(context)
    # A short simulation may see only the easy part of the posterior, so alone it isn't enough.
    is_representative = context.symptoms or not found[0].are_distant
    is_efficient = is_representative and ess >= GOOD_EFFICIENCY * context.run.total_draws
    if reference and reference.unreliable_reason and not faults and not is_efficient:
        variables = format_list(found[0].separated_variables)
        reason = f"coupled chains stayed apart in {variables}, and {reference.unreliable_reason}"
        return diagnosis.replace_outcome("coupling", status=Status.SKIPPED, reason=reason)
    return diagnosis.replace_outcome("coupling", faults=faults)


def _explain_alarms(context: DiagnosticContext, diagnosis: Diagnosis) -> Diagnosis:
    """Add what the data leave undetermined. The alarms stand without it, so a failure changes nothing."""
    alarms = [fault for outcome in diagnosis.outcomes.values() for fault in outcome.faults if fault.is_alarm]
    if diagnosis.outcomes["movement"].status is not Status.RAN:
        return diagnosis
    with log_failures():
        explained, new = explain_faults(context, alarms, diagnosis.get_measurements(Coalescence))
        outcomes = {
            name: replace(outcome, faults=[explained.get(id(fault), fault) for fault in outcome.faults])
            for name, outcome in diagnosis.outcomes.items()
        }
        faults = [*outcomes["movement"].faults, *new]
        return replace(diagnosis, outcomes=outcomes).replace_outcome("movement", faults=faults)
    return diagnosis


def _add_plot_data(context: DiagnosticContext, diagnosis: Diagnosis) -> Diagnosis:
    """Add a `Profile` for each alarm that has none, and drop those of traps that another fault describes."""
    traps = [fault for fault in diagnosis.faults if fault.code == "trap" or fault.kind == "tied"]
    shown = {fault.variables[0] for fault in traps if not isinstance(fault.explanation, Cancellation)}
    items = diagnosis.outcomes["traps"].measurements
    kept = [item for item in items if not isinstance(item, Profile) or item.variable in shown]
    diagnosis = diagnosis.replace_outcome("traps", measurements=kept)
    implicated = {name for fault in diagnosis.faults if fault.is_alarm for name in fault.variables}
    implicated -= {profile.variable for profile in diagnosis.get_measurements(Profile)}
    has_missed_mode = any(fault.code == "missed_mode" for fault in diagnosis.faults)
    kinds: list[type[Any]] = [*[Modes] * has_missed_mode, Wall, StepMeasurement, StartMeasurement]
    measurements: list[Any] = [fault.explanation for fault in diagnosis.faults if fault.explanation]
    measurements += [item for kind in kinds for item in diagnosis.get_measurements(kind)[:1]]
    reference = next(iter(diagnosis.get_measurements(PosteriorDraws)), None)
    stored = list(diagnosis.outcomes["kernel"].measurements)
    for measurement in measurements:
        if (name := context.names.variable(measurement.coordinates[0])) in implicated:
            implicated.remove(name)
            with log_failures():
                stored.append(build_plot_data(context, measurement, reference, context.create_rng("picture")))
    return diagnosis.replace_outcome("kernel", measurements=stored)


def run_checks(
    context: DiagnosticContext, names: Iterable[str] | None = None, keep_going: bool = False
) -> Diagnosis:
    """Run the checks in `names`, or all. With `keep_going`, Ctrl-C returns the outcomes so far."""
    outcomes = dict.fromkeys(CHECKS, Outcome(Status.NOT_REQUESTED))
    requested = list(names or CHECKS)
    outcomes |= dict.fromkeys(requested, Outcome(Status.SKIPPED, describe_failure(KeyboardInterrupt())))
    steps = [get_variable_names(context.names, block.index) for block in context.run.untuned or ()]
    steps = steps or [get_variable_names(context.names, range(context.target.size))]
    with suppress(*[KeyboardInterrupt] * keep_going):
        for name in requested:
            faults = [fault for prerequisite in _PREREQUISITES for fault in outcomes[prerequisite].faults]
            is_blocked = any(fault.level == "fail" for fault in faults)
            blocked = Outcome(Status.NOT_APPLICABLE, "a fault of the model or the step must be fixed first")
            outcomes[name] = blocked if is_blocked else _run_isolated(CHECKS[name], context, name)
        if names is None:
            diagnosis = _judge_separation(context, _rerun_with_reference(context, Diagnosis(outcomes, steps)))
            return _add_plot_data(context, _mark_unexplained_divergences(_explain_alarms(context, diagnosis)))
    return Diagnosis(outcomes, steps)
