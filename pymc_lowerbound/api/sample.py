"""`pm.sample`, with the diagnosis attached."""

import logging
from typing import Any

from ..core.budget import require_budget, require_timeout
from ..core.formatting import wrap_text
from ..interop.libraries import call_fit, get_library, is_library_model
from ..interop.model import FlatModel
from ..interop.setup import require_matching_step
from ..report.diagnosed_run import DiagnosedRun
from .check import load_model, predict_run
from .running import build_undiagnosed_run, run_sampler
from .trials import TrialRunner, build_repaired_report, require_plain_trace

_UNFINISHED = "It was interrupted. These are the draws of its last trial, which didn't pass."
_INTERRUPTED_RUN = "It was interrupted. These are the draws of the requested run, as far as it got."


def _predict_if_possible(trials: TrialRunner, arguments: dict[str, Any]) -> DiagnosedRun:
    """The prediction only saves a run. If it fails, `pm.sample` decides whether the arguments are valid."""
    try:
        return predict_run(trials.flat, arguments, trials.max_evals)
    except Exception as error:
        return build_undiagnosed_run(None, str(error))


def _sample_with_repair(trials: TrialRunner, arguments: dict[str, Any], precheck: bool) -> Any:
    """Return the first trial that passes, each being a full run, or else the requested run."""
    require_plain_trace(arguments)
    flat, max_evals, quiet = trials.flat, trials.max_evals, bool(arguments.get("quiet"))
    predicted_run = _predict_if_possible(trials, arguments)
    search = trials.create_search(predicted_run)
    # After a mere warning the run may yet pass, and must then keep its draws.
    if predicted_run.report.status == "fail":
        search.try_strategies()
    if search.interrupted and not search.best:
        if trials.last is None:
            raise KeyboardInterrupt
        unfinished = build_repaired_report(trials.last.diagnosed, [_UNFINISHED], predicted_run.alarms)
        return trials.last.attach_report(quiet, unfinished)
    if not search.best:
        if precheck:
            predicted_run.report.raise_if_failed()
        plain = run_sampler(flat, arguments, max_evals, predicted_run)
        # Strategies that failed for the predicted faults would fail for the same ones again.
        if (plain.diagnosed.kinds - predicted_run.kinds or not search.history) and not plain.was_interrupted:
            search = trials.create_search(plain.diagnosed)
            search.try_strategies()
    best = search.best
    lines = [f"No cure. {line}" for line in search.history[-1:]]
    if best:
        lines = [f"Repair: {line}" for line in search.get_changes()]
    if lines and not quiet:
        logging.getLogger("pymc").info("%s", wrap_text("\n".join(lines)))
    if best:
        variables = search.get_repaired_variables()
        repaired = build_repaired_report(
            best.diagnosed, search.get_changes(), search.get_unresolved() + search.get_notes(), variables
        )
        return best.result.attach_report(quiet, repaired)
    changes = [_INTERRUPTED_RUN] * plain.was_interrupted
    report = build_repaired_report(plain.diagnosed, changes, []) if search.history or changes else None
    return plain.attach_report(quiet, report)


def sample_model(
    flat: FlatModel,
    arguments: dict[str, Any],
    repair: bool,
    precheck: bool = False,
    max_evals: int | None = None,
    timeout: float | None = None,
) -> Any:
    """Do what `sample` does, with the `arguments` of `pm.sample`."""
    require_matching_step(flat, arguments.get("step"))
    if repair:
        runner = TrialRunner(flat, arguments, max_evals, timeout, is_final=True)
        return _sample_with_repair(runner, arguments, precheck)
    if precheck:
        predict_run(flat, arguments, max_evals).report.raise_if_failed()
    return run_sampler(flat, arguments, max_evals).attach_report(bool(arguments.get("quiet")))


def sample(
    draws: int | None = None,
    *,
    repair: bool = False,
    precheck: bool = False,
    max_evals: int | None = None,
    timeout: float | None = None,
    **kwargs: Any,
) -> Any:
    """Call `pm.sample`, and attach a diagnosis to its result. The draws are the same.

    Findings go to PyMC's logger, unless `quiet=True`, and `az.summary` repeats them. If the diagnosis fails
    or is interrupted, the draws come back with status `unknown`. Given a library's `model`, such as Bambi's
    or pymc-marketing's, this calls its `fit` with `kwargs`.

    Parameters
    ----------
    draws : int, optional
        For each chain. By default 1000, or what the library of `model` chooses.
    repair : bool
        Go on to the usual gate: R-hat ≤ 1.01, bulk and tail ESS ≥ 400, and no divergence. If `check` fails,
        or the run has an alarm or misses that gate, try the strategies of `repair`, and return the first run
        that works. If none does, return the best valid one, or else the requested run with its alarms. A run
        that passes keeps `pm.sample`'s own draws.
    precheck : bool
        Run `check` first, and raise `LowerBoundError` before any draw if it fails and isn't repaired.
    max_evals : int, optional
        The most evaluations of the density for the diagnosis. By default 200,000, or the sampler's own count
        if that is more, or up to 2.5 million for a small model. A healthy run needs a few thousand.
    timeout : float, optional
        Seconds for the search of `repair=True`, as in `repair`.
    **kwargs
        Any argument of `pm.sample`. The probes compile with its `backend` and `compile_kwargs`.

    Returns
    -------
    DataTree
        `pm.sample`'s result, with the group `lowerbound`, which `Report.from_idata` reads.

    Notes
    -----
    To record each chain's tuned kernel, this intercepts the functions through which `pm.sample` makes its
    samplers, for the calling thread and this call only. With `trace=` or `return_inferencedata=False` the
    kernel is rebuilt from the draws instead, and a `MultiTrace` gets only the log.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     idata = plb.sample(random_seed=1, progressbar=False)
    >>> plb.Report.from_idata(idata).status
    'clear'
    """
    require_budget(max_evals)
    require_timeout(timeout)
    arguments = kwargs if draws is None else kwargs | {"draws": draws}
    library = get_library(kwargs.get("model"))

    def run(given: dict[str, Any]) -> Any:
        return sample_model(load_model(given, library), given, repair, precheck, max_evals, timeout)

    return call_fit(arguments, run) if is_library_model(kwargs.get("model")) else run(arguments)
