"""From a run to a report: the part that `sample`, `check` and `diagnose` share."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..checks.order import Diagnosis, run_checks
from ..core.arrays import Array, suppress_warnings
from ..core.budget import Budget
from ..core.density import LogDensity
from ..core.finding import MIN_ESS
from ..core.run import Run
from ..estimators.movement import Movement
from ..interop.facts import read_graph_facts
from ..interop.model import FlatModel
from ..interop.plan import count_chains_and_cores
from ..posterior.reference import Reference
from ..report.assembly import add_symptoms, assemble_report, build_unknown_report
from ..report.comparison import add_comparison
from ..report.diagnosed_run import DiagnosedRun
from ..report.messages.repair_hints import add_repair_hint
from ..report.progress import show_progress
from ..report.report import Report
from ..report.result import RunFacts
from ..symptoms.measure import Symptoms

_RANDOM_DENSITY = "the log density is random, as under pm.Simulator or pm.Minibatch"
_MIN_THREADED_SECONDS = 2e-5
"""With a cheaper density, threads would mostly wait for the interpreter's lock."""


def shows_progress(arguments: dict[str, Any]) -> bool:
    return bool(arguments.get("progressbar", True)) and not arguments.get("quiet")


def _time_density(target: LogDensity, x: Array) -> tuple[float, list[float]]:
    """Return the shortest time of a few evaluations at `x`, since the first may compile, and their values."""
    times: list[float] = []
    values = []
    while len(times) < 2 or (len(times) < 5 and min(times) < 0.02):
        start = time.perf_counter()
        values.append(float(target.density_and_gradient(x)[0]))
        times.append(time.perf_counter() - start)
    return min(times), values


def _estimate_requirements(diagnosis: Diagnosis, run: Run, call_seconds: float) -> RunFacts:
    """Estimate the minimum draws and seconds for a planned run, from its slowest coordinate."""
    if not (run.is_planned and (movements := diagnosis.get_measurements(Movement))):
        return {}
    draws = min(MIN_ESS * max(1, *(movement.times.max() for movement in movements)) / len(run.chains), 1e300)
    cost = sum(movement.cost for movement in movements)
    seconds = (draws + run.tune) * len(run.chains) * cost * call_seconds
    return {"draws_needed": float(np.ceil(draws)), "seconds_needed": seconds}


def build_unknown_result(reason: str, symptoms: Symptoms) -> DiagnosedRun:
    """Return a result in which every check is skipped for `reason`, with `symptoms`."""
    draws = symptoms.draws
    result = add_symptoms(build_unknown_report(reason, Run.outline(draws.chains, draws.length)), symptoms)
    return DiagnosedRun(Report(result), symptoms=symptoms)


def diagnose_run(
    flat: FlatModel,
    run: Run,
    symptoms: Symptoms | None,
    max_evals: int | None,
    rng: Generator,
    arguments: dict[str, Any],
    keep_going: bool = False,
    compare: bool = False,
    reference: Reference | None = None,
) -> DiagnosedRun:
    """`arguments` are those of `pm.sample`. With `keep_going`, Ctrl-C keeps the checks that ran."""
    with suppress_warnings():
        target = flat.target()
        call_seconds, values = _time_density(target, run.chains[0].start)
        thread_count = count_chains_and_cores(arguments)[1] if call_seconds > _MIN_THREADED_SECONDS else 1
        budget = Budget(
            run.evaluations,
            run.seconds,
            compare or bool(symptoms and symptoms.is_hard),
            max_evals,
            target.nominal_seconds,
        )
        target = replace(target, counter=budget.create_counter(call_seconds), thread_count=thread_count)
        context = None
        if np.allclose(values, values[0], equal_nan=True):
            graph = read_graph_facts(flat)
            seed = int(rng.integers(2**62))
            context = DiagnosticContext(
                target, run, graph, flat, symptoms, seed, budget.budget_multiplier, compare, reference
            )
            context = context.add_trust_region()
            with show_progress(target.counter, "Probing", shows_progress(arguments)):
                diagnosis = run_checks(context, keep_going=keep_going)
        else:
            diagnosis = Diagnosis.build_skipped(_RANDOM_DENSITY)
            values = [math.nan]
        facts: RunFacts = {
            "tune": run.tune,
            "kernel": run.origin,
            "size": target.size,
            "variables": {slot.name: slot.shape for slot in flat.layout.slots},
            "stored_draws": symptoms.draws.length if symptoms else run.draws,
            "fingerprint": values[0],
            "max_evals": budget.limit,
            "evaluations": target.counter.count,
        }
        result = assemble_report(diagnosis, run, facts | _estimate_requirements(diagnosis, run, call_seconds))
        result = add_comparison(add_symptoms(result, symptoms)) if symptoms else result
        if context:
            result = replace(result, findings=list(map(add_repair_hint, result.findings)))
        return DiagnosedRun(Report(result), flat, symptoms, context, diagnosis)
