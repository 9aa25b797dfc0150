"""Upper bounds on the distance to the posterior, from coupled chains of the user's sampler."""

import math
from concurrent.futures import Executor
from numbers import Integral
from typing import Any

import numpy as np
from numpy.random import Generator

from ..analysis.geometry import get_typical_draws
from ..analysis.samplers import get_samplers
from ..bounds.lower import select_log_accept
from ..checks.sticky_points import measure_point_acceptance
from ..core.arrays import Array, suppress_warnings
from ..core.budget import require_budget
from ..core.formatting import format_list
from ..core.outcome import Skipped
from ..core.parallel import require_executor
from ..core.sampler import Sampler
from ..core.seeds import consume_seed, derive_generator
from ..estimators.coupling import PairRunner, get_coupling_obstacle, meets_exactly, run_lagged_pairs
from ..interop.libraries import add_library_defaults
from ..interop.setup import read_setup
from ..report.coupling import Coupling, StartAcceptance
from ..report.diagnosed_run import DiagnosedRun
from ..report.progress import show_progress
from ..steps.model_points import resolve_point
from .check import load_model, predict_run
from .diagnose import diagnose_trace, read_valid_report

_ACCEPTANCE_EVALUATIONS, _ACCEPTANCE_RTOL = 10_000, 0.02
_RUN_LENGTH_CODES = ("step_too_wide", "step_too_narrow", "stuck_start", "slow_mixing")
"""These say only that a planned run is too short. From a fixed start, the pairs measure that anew."""


def _require_coupling(obstacle: str) -> None:
    if obstacle:
        raise ValueError(
            f"The chains can't be coupled: {obstacle}. `couple_chains` takes NUTS, HamiltonianMC, MALA, "
            "RandomWalk, Metropolis, Independence, the binary and categorical steps, and compounds of those."
        )


def _measure_start(
    diagnosed: DiagnosedRun, runner: PairRunner, start: Array, rng: Generator
) -> StartAcceptance:
    assert diagnosed.context is not None
    target = diagnosed.context.target
    found = measure_point_acceptance(
        runner.sampler, target, start, _ACCEPTANCE_EVALUATIONS, rng, _ACCEPTANCE_RTOL
    )
    log_accept = float(select_log_accept(found.whole.log_value, np.log(found.whole.upper)))
    # The report's constant is on the sampler's space, and distances here are in posterior sds.
    log_constant = float(
        diagnosed.report.bounds["log_wasserstein_constant"].max() - np.log(runner.scale).mean()
    )
    return StartAcceptance(log_accept, found.log_atom, log_constant, target.size)


def _get_first_sampler(diagnosed: DiagnosedRun) -> Sampler:
    if diagnosed.context is None:
        reason = diagnosed.report.result.outcomes["kernel"].reason
        raise Skipped(
            "a repaired run's sampler can't be rebuilt from its trace" if diagnosed.report.changes else reason
        )
    if not (sampler := get_samplers(diagnosed.context)[0]):
        raise Skipped("the first chain's kernel couldn't be rebuilt from the trace; use plb.sample")
    return sampler


def _list_voiding_codes(planned: DiagnosedRun) -> list[str]:
    """An alarm about the run's length may hide a fault that it explains, such as a trap."""
    outcomes = planned.diagnosis.outcomes.values() if planned.diagnosis else ()
    shown = [alarm.code for alarm in planned.alarms if alarm.code not in _RUN_LENGTH_CODES]
    hidden = [fault.code for outcome in outcomes for fault in outcome.faults if fault.is_alarm]
    return shown or [code for code in hidden if code not in _RUN_LENGTH_CODES]


def couple_chains(
    step: Any = None,
    *,
    idata: Any = None,
    model: Any = None,
    at: Any = None,
    pair_count: int | None = None,
    lag: int | None = None,
    max_evals: int | None = None,
    random_seed: Any = None,
    executor: Executor | None = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> Coupling:
    """Estimate how many steps suffice to come near the posterior, from coupled pairs of the tuned sampler.

    It first diagnoses `idata`, or checks the planned run. An alarm voids the bound, since every pair can miss
    the same region. From a fixed start before a run, one that only says that the run is too short doesn't.

    Parameters
    ----------
    step : step method or list of them, optional
        By default the trace's, or PyMC's choice. One that has yet to tune is taken as warm-up would leave it.
    idata : DataTree, optional
        A finished run, whose first chain's kernel is used.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    at : "mode", "map" or dict, optional
        A fixed start, as in `acceptance`, for which there is a lower bound too. By default the chains start
        at posterior draws from the trace or from a pilot run.
    pair_count : int, optional
        By default from 20 to 200, as many as take about 100,000 evaluations. A bound needs 20.
    lag : int, optional
        The steps by which the first chain of a pair leads. By default 1.5 times the longest meeting time of
        eight pilot pairs. One under their median gives no bound.
    max_evals : int, optional
        About the most evaluations of the density for all pairs together. By default a pair stops after
        10,000 evaluations, 1,000 transitions or ten times the pilot's longest time, whichever is last.
        If a pilot pair doesn't meet, the others stop after 1,000 evaluations or 300 transitions.
    random_seed : int or Generator, optional
        The same seed and budget give the same result.
    executor : concurrent.futures.Executor, optional
        Runs the pairs, with the same result. For dask, pass `client.get_executor()`.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.
    **kwargs
        Without `idata`, any argument of `pm.sample`, as in `check`, such as `target_accept` or `initvals`.

    Returns
    -------
    Coupling
        The meeting times and the bounds.

    Raises
    ------
    ValueError
        If a step has a history, as `pm.DEMetropolisZ` does, or no coupling, as `pm.Slice`.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     coupling = plb.couple_chains(plb.RandomWalk(h=24, adapt=False), at="mode", random_seed=1)
    >>> coupling.coalesced_fraction, 25 < coupling.compute_burn_in(0.25) < 60
    (1.0, True)
    """
    require_budget(max_evals)
    require_executor(executor)
    for name, value in (("pair_count", pair_count), ("lag", lag)):
        if value is not None and not (isinstance(value, Integral) and int(value) > 0):
            raise ValueError(f"`{name}` must be a positive whole number, and is {value!r}.")
    if hasattr(step, "children"):
        raise TypeError(
            "The first argument of `couple_chains` is the step. Write couple_chains(idata=idata)."
        )
    if kwargs and idata is not None:
        raise TypeError(f"`idata` has its own settings, so leave out {format_list(list(kwargs))}.")
    arguments = kwargs | {
        "model": model,
        "random_seed": consume_seed(random_seed),
        "progressbar": progressbar,
    }
    arguments |= {} if step is None else {"step": step}
    flat = load_model(arguments := add_library_defaults(arguments))
    with suppress_warnings():
        _require_coupling(get_coupling_obstacle(read_setup(flat, step or []).sampler))
        start = None if at is None else resolve_point(flat, flat.target(), at)
    if idata is None:
        diagnosed = predict_run(flat, {"chains": 4} | arguments, None)
        codes = [alarm.code for alarm in diagnosed.alarms] if at is None else _list_voiding_codes(diagnosed)
    else:
        diagnosed, stored = diagnose_trace(idata, flat, arguments, None), read_valid_report(idata)
        codes = [alarm.code for alarm in diagnosed.alarms + (stored.alarms if stored else [])]
    with suppress_warnings():
        try:
            sampler, context = _get_first_sampler(diagnosed), diagnosed.context
            assert context is not None
            target, typical = context.target, get_typical_draws(context)
        except Skipped as reason:
            raise ValueError(f"The chains can't be coupled: {reason}.") from None
        _require_coupling(get_coupling_obstacle(sampler, target.size))
        counter, runner = target.counter, PairRunner.from_draws(sampler, typical)
        counter.limit, counter.deadline, rng = math.inf, math.inf, derive_generator(arguments["random_seed"])
        with show_progress(counter, "Coupling", progressbar):
            lagged = run_lagged_pairs(
                runner, target, typical, start, rng, pair_count, lag, max_evals or math.inf, executor
            )
            acceptance = None if start is None else _measure_start(diagnosed, runner, start, rng)
    return Coupling.from_pairs(lagged, meets_exactly(sampler), list(dict.fromkeys(codes)), acceptance)
