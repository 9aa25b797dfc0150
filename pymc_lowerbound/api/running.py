"""One call of `pm.sample`, recorded and then diagnosed."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from ..core.arrays import suppress_warnings
from ..core.outcome import INTERRUPTED, Skipped, describe_failure
from ..core.run import Run
from ..core.seeds import derive_generator
from ..interop.dispatch import call_sampler
from ..interop.draws import get_posterior, read_draws
from ..interop.groups import convert_to_datatree, drop_variables, get_group
from ..interop.interrupts import watch_for_interrupt
from ..interop.model import FlatModel
from ..interop.recording import Recording
from ..interop.trace import read_run
from ..posterior.reference import Reference
from ..report.assembly import build_unknown_report
from ..report.diagnosed_run import DiagnosedRun
from ..report.packing import pack_report
from ..report.report import Report
from ..report.stored import GROUP
from ..symptoms.measure import measure_symptoms
from .pipeline import build_unknown_result, diagnose_run


def build_undiagnosed_run(result: Any, reason: str) -> DiagnosedRun:
    sizes = getattr(get_group(result, "posterior"), "sizes", {})
    outline = Run.outline(range(sizes.get("chain", 1)), sizes.get("draw", 0))
    return DiagnosedRun(Report(build_unknown_report(reason, outline)))


def _diagnose_recording(
    recording: Recording,
    result: Any,
    arguments: dict[str, Any],
    max_evals: int | None,
    seconds: float,
    reference: Reference | None,
) -> DiagnosedRun:
    """Diagnose `result`. After any exception, return an `unknown` report with the symptoms, if measured."""
    flat, symptoms = recording.flat, None
    try:
        with suppress_warnings():
            recording.extract_records(result)
            idata = convert_to_datatree(result, flat.model)
            if (posterior := get_group(idata, "posterior")) is None or not posterior.sizes.get("draw"):
                raise Skipped("the run has no draws after warm-up")
            posterior = get_posterior(idata)
            symptoms = measure_symptoms(read_draws(idata, flat.layout.free, posterior))
            run = recording.add_kernels(read_run(flat, idata, posterior, recording.setup))
        rng = derive_generator(arguments.get("random_seed"))
        run = replace(run, seconds=seconds)
        return diagnose_run(
            flat, run, symptoms, max_evals, rng, arguments, keep_going=True, reference=reference
        )
    except BaseException as error:
        if symptoms:
            return build_unknown_result(describe_failure(error), symptoms)
        return build_undiagnosed_run(result, describe_failure(error))


def gives_plain_trace(arguments: dict[str, Any]) -> bool:
    return arguments.get("trace") is None and bool(arguments.get("return_inferencedata", True))


@dataclass(frozen=True, eq=False)
class SampledRun:
    result: Any
    diagnosed: DiagnosedRun
    extra_variables: list[str]
    """Variables that were kept only for the diagnosis."""
    seconds: float
    """The sampler's wall time."""
    was_interrupted: bool

    def attach_report(self, quiet: bool, report: Report | None = None) -> Any:
        """Return the trace with `report`, or else this run's, attached. Errors are logged and not raised."""
        report = report or self.diagnosed.report
        try:
            for name in ("posterior", "warmup_posterior"):
                drop_variables(self.result, name, self.extra_variables)
            if (posterior := get_group(self.result, "posterior")) is not None:
                self.result[GROUP] = xr.DataTree(pack_report(report.result, posterior))
            if not quiet:
                report.log()
        except BaseException:
            logging.getLogger("pymc").exception("The diagnosis couldn't be attached to the draws.")
        return self.result


def attach_unknown_report(result: Any, reason: str, arguments: dict[str, Any]) -> Any:
    sampled = SampledRun(result, build_undiagnosed_run(result, reason), [], 0.0, False)
    return sampled.attach_report(bool(arguments.get("quiet")))


def run_sampler(
    flat: FlatModel, given: dict[str, Any], max_evals: int | None, earlier: DiagnosedRun | None = None
) -> SampledRun:
    """Sample with the arguments `given`, and diagnose. Raise KeyboardInterrupt if Ctrl-C left no draws.

    The diagnosis reuses the reference of an `earlier` one, if that is of `flat` too.
    """
    arguments, extra_variables = dict(given), []
    if given.get("var_names") is not None and gives_plain_trace(given):
        extra_variables = [slot.name for slot in flat.layout.slots if slot.name not in given["var_names"]]
        arguments["var_names"] = [*given["var_names"], *extra_variables]
    recording = Recording(flat, wrap=gives_plain_trace(given))
    started = time.perf_counter()
    with recording.intercept_samplers(), watch_for_interrupt() as interrupt:
        if callable(given.get("callback")):
            arguments["callback"] = interrupt.wrap(given["callback"])
        try:
            result = call_sampler(flat, arguments)
        except Exception as error:
            if interrupt.is_set:
                raise KeyboardInterrupt from error
            raise
    seconds = time.perf_counter() - started
    if recording.library == "nutpie":
        # nutpie keeps untransformed variables whatever `var_names` says.
        extra_variables = [s.name for s in flat.layout.slots if s.name in extra_variables and s.transform]
    reference = (
        earlier.context.drawn_reference if earlier and earlier.context and earlier.flat is flat else None
    )
    diagnosed = _diagnose_recording(recording, result, given, max_evals, seconds, reference)
    checks = diagnosed.report.checks.values()
    was_interrupted = interrupt.is_set or any(INTERRUPTED in text for text in checks)
    return SampledRun(result, diagnosed, extra_variables, seconds, was_interrupted)
