"""The verdict on a run that already exists."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..checks import stuck_start
from ..checks.order import Diagnosis
from ..checks.stuck_start import find_unmoved_chains
from ..core.arrays import suppress_warnings
from ..core.budget import require_budget
from ..core.model import VariableNames
from ..core.outcome import Skipped, Status
from ..core.run import Run
from ..core.seeds import consume_seed, derive_generator
from ..interop.assignment import complete_steps
from ..interop.bambi import read_sampled_posterior
from ..interop.draws import get_posterior, read_draws
from ..interop.matching import match_trace, require_fingerprint
from ..interop.model import FlatModel
from ..interop.reuse import compile_as_sampler
from ..interop.setup import read_setup, require_matching_step
from ..interop.trace import flatten_draws, read_observed_run, read_run
from ..report.assembly import add_symptoms, assemble_report
from ..report.comparison import has_comparison
from ..report.diagnosed_run import DiagnosedRun
from ..report.kernels import restore_recorded_kernels
from ..report.packing import pack_report, read_stored_report
from ..report.report import Report
from ..report.result import Result
from ..report.stored import GROUP, FormatError
from ..symptoms.measure import Symptoms, measure_symptoms
from .check import load_model
from .pipeline import build_unknown_result, diagnose_run


def _diagnose_without_model(idata: Any, symptoms: Symptoms) -> Report:
    values = symptoms.draws.values
    # Each variable's sum is enough to tell a stay from a move.
    sums = np.stack([array.sum(axis=2, dtype=float) for array in values.values()], axis=2)
    run = read_observed_run(idata, list(sums))
    names = VariableNames(list(values))
    missing = Diagnosis.build_skipped("it needs the model; pass `model`, or call this inside `with model:`")
    continuous = np.flatnonzero([array.dtype.kind == "f" for array in values.values()])
    faults = stuck_start.build_faults(find_unmoved_chains(run, continuous), run, names)
    starts = replace(missing.outcomes["starts"], faults=faults)
    diagnosis = Diagnosis(missing.outcomes | {"starts": starts}, [names.names])
    outline = Run.outline(run.labels, run.draws)
    result = assemble_report(diagnosis, outline, {"stored_draws": symptoms.draws.length})
    return Report(add_symptoms(result, symptoms))


def _read_matching_run(flat: FlatModel, idata: Any, posterior: Any, step: Any, stored: Result | None) -> Run:
    require_matching_step(flat, step)
    setup = None if step is None else read_setup(flat, complete_steps(flat, step, {}))
    run = read_run(flat, idata, posterior, setup)
    layout, facts = flat.layout, stored.facts if stored else {}
    is_same_layout = list(facts.get("variables", ())) == [slot.name for slot in layout.slots]
    stored = stored if is_same_layout and facts.get("size", layout.size) == layout.size else None
    run = restore_recorded_kernels(run, stored) if stored else run
    swapped = match_trace(flat, flat.target(), idata, run)
    if stored:
        _require_stored_density(flat, stored)
    return replace(run, biases=swapped or run.biases)


def _require_stored_density(flat: FlatModel, stored: Result) -> None:
    """Raise an error unless the log density at the first chain's start equals the stored fingerprint."""
    fingerprint = stored.facts.get("fingerprint")
    if fingerprint is not None and stored.facts.get("has_first_chain") and "start" in stored.arrays:
        require_fingerprint(flat.target(), stored.arrays["start"].values, fingerprint)


def _would_lose_alarms(old: Result, new: Result) -> bool:
    """Return True if `new` lacks an alarm of `old`, and skipped checks or rebuilt a recorded kernel."""
    partial = any(outcome.status is Status.SKIPPED for outcome in new.outcomes.values())
    is_rebuilt = old.facts.get("kernel") == "recorded" and new.facts.get("kernel") != "recorded"
    lost = {alarm.code for alarm in old.alarms} - {alarm.code for alarm in new.alarms}
    return bool(lost) and (partial or is_rebuilt)


def read_valid_report(idata: Any) -> Result | None:
    with suppress(FormatError):
        return read_stored_report(idata)
    return None


def _revalidate_repaired_run(flat: FlatModel, idata: Any, posterior: Any, stored: Result) -> DiagnosedRun:
    """Validate the trace and keep the stored result, since the user's model can't rebuild its sampler."""
    run = read_observed_run(idata, flatten_draws(flat, posterior))
    match_trace(flat, flat.target(), idata, run)
    _require_stored_density(flat, stored)
    return DiagnosedRun(Report.from_idata(idata))


def diagnose_trace(
    idata: Any,
    flat: FlatModel | None,
    arguments: dict[str, Any],
    max_evals: int | None,
    compare: bool = False,
) -> DiagnosedRun:
    """Diagnose `idata`, with the model, step and seed in `pm.sample`'s `arguments`."""
    model, step = arguments["model"], arguments.get("step")
    stored = read_valid_report(idata)
    with suppress_warnings():
        posterior = read_sampled_posterior(model, idata)
        symptoms = measure_symptoms(read_draws(idata, flat.layout.free if flat else {}, posterior))
        try:
            if flat is None:
                return DiagnosedRun(_diagnose_without_model(idata, symptoms))
            if step is None:
                compile_as_sampler(flat, idata)
            if step is None and stored is not None and stored.facts.get("changes"):
                if compare and not has_comparison(stored):
                    raise ValueError(
                        "`compare` doesn't apply to a repaired run, which its trial has checked. "
                        "`Report.changes` says how."
                    )
                return _revalidate_repaired_run(flat, idata, posterior, stored)
            run = _read_matching_run(flat, idata, posterior, step, stored)
            rng = derive_generator(arguments.get("random_seed"))
            return diagnose_run(flat, run, symptoms, max_evals, rng, arguments, compare=compare)
        except Skipped as reason:
            return build_unknown_result(str(reason), symptoms)


def diagnose(
    idata: Any,
    *,
    model: Any = None,
    step: Any = None,
    compare: bool = False,
    max_evals: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    cores: int | None = None,
    compile_kwargs: dict[str, Any] | None = None,
    extend_inferencedata: bool = True,
) -> Report:
    """Judge a finished run, of PyMC's steps, nutpie, numpyro, blackjax or SMC.

    It uses the kernels that `sample` recorded, or else rebuilds each from the trace. A thinned trace, or one
    with under 10 draws, gives `unknown` unless it shows a fault. A repaired run keeps its stored probes, and
    has its draws and data checked again.

    Parameters
    ----------
    idata : DataTree
        The result of `pm.sample`, or of a library's `fit`.
    model : pymc.Model or a library's model, optional
        By default the model in context. Without one, only what the trace shows is reported.
    step : step method or list of them, optional
        The kind of step and its fixed settings. Tuned values come from the trace. It is needed for
        `RandomWalk`, `MALA` and `Independence`, and for settings that a trace doesn't hold.
    compare : bool
        Whether to draw a reference sample for `Report.compare_draws` even if nothing calls for one.
    max_evals : int, optional
        The most evaluations of the density, as in `sample`.
    random_seed : int or Generator, optional
        The same seed and budget give the same result.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.
    cores : int, optional
        The most threads, which an expensive density uses. By default as in `pm.sample`.
    compile_kwargs : dict, optional
        As in `pm.sample`.
    extend_inferencedata : bool
        Whether to store the report in `idata`, as the group `lowerbound`. It replaces a stored one, unless it
        skipped probes or rebuilt a recorded kernel, and so lacks an alarm that the stored one has.

    Returns
    -------
    Report
        The verdict.

    Raises
    ------
    ValueError
        If the trace doesn't belong to the model, or the model's data have changed.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     idata = pm.sample(random_seed=1, progressbar=False)
    ...     plb.diagnose(idata, random_seed=1).status
    'clear'
    """
    require_budget(max_evals)
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    arguments = {"model": model, "step": step, "progressbar": progressbar, "compile_kwargs": compile_kwargs}
    arguments |= {"random_seed": consume_seed(random_seed), "cores": cores}
    stored = read_valid_report(idata)
    flat = None if model is None else load_model(arguments)
    report = diagnose_trace(idata, flat, arguments, max_evals, compare).report
    if extend_inferencedata and not (stored is not None and _would_lose_alarms(stored, report.result)):
        idata[GROUP] = xr.DataTree(pack_report(report.result, get_posterior(idata)))
    return report
