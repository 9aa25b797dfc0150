"""A(θ) for a step, at one point."""

from dataclasses import replace
from typing import Any

from numpy.random import Generator

from ..core.arrays import Array, suppress_warnings
from ..core.budget import require_budget
from ..core.density import LogDensity
from ..core.estimate import Estimate, require_rtol
from ..core.sampler import Sampler, is_markov
from ..core.seeds import consume_seed, derive_generator
from ..estimators.acceptance import estimate_sampler_acceptance
from ..interop.model import FlatModel
from ..interop.setup import bind_step
from ..report.progress import show_progress
from ..steps.model_points import find_model_typical_points, resolve_point
from .simulation import TYPICAL_EVALUATIONS, simulate_warmup

_MAX_EVALUATIONS = 1_000_000
_WARMUP_RTOL = 0.05
"""The tuning is itself a prediction, so more digits of A would mean nothing."""


def _estimate_after_warmup(
    flat: FlatModel, target: LogDensity, sampler: Sampler, x: Array, max_evaluations: float, rng: Generator
) -> Estimate | None:
    try:
        typical = find_model_typical_points(flat, target, max_evaluations, rng)
    except ValueError:
        # The search begins at the initial point, which may be invalid though `x` is not.
        return None
    tuned = simulate_warmup(sampler, target, typical, rng)
    return estimate_sampler_acceptance(tuned, target, x, rng, _WARMUP_RTOL, max_evaluations)[0]


def acceptance(
    step: Any,
    at: Any = "mode",
    *,
    model: Any = None,
    rtol: float = 0.01,
    random_seed: Any = None,
    max_evals: int | None = None,
    progressbar: bool = True,
) -> Estimate:
    """The probability A that one transition of `step`, as it is now, leaves a point.

    For a step that has yet to tune, the result's `after_warmup` has A as warm-up would leave it.

    Parameters
    ----------
    step : step method or list of them
        Any of PyMC's, or of this package.
    at : "mode", "map" or dict
        The mode on the sampler's own space; `pm.find_MAP`'s point, which omits the Jacobian;
        or a point such as `initvals` takes.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    rtol : float
        The relative standard error at which to stop.
    max_evals : int, optional
        About the most evaluations, a million by default. If 5,000 of them, or 1/200 of a larger limit, bring
        no acceptance, only the bound is given.
    random_seed : int or Generator, optional
        The same seed and budget give the same result.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.

    Returns
    -------
    Estimate
        A, its standard error and a 99% upper limit.

    Examples
    --------
    At the mode of a standard normal in two dimensions, the random walk has A = 1 / (1 + h).

    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     round(plb.acceptance(plb.RandomWalk(h=99, adapt=False), random_seed=1).value, 3)
    0.01
    """
    require_rtol(rtol)
    require_budget(max_evals)
    budget = max_evals or _MAX_EVALUATIONS
    with suppress_warnings():
        flat, target, setup = bind_step(step, model)
        sampler = setup.sampler
        with show_progress(target.counter, "Estimating A", progressbar):
            x = resolve_point(flat, target, at)
            rng = derive_generator(consume_seed(random_seed))
            estimate, _ = estimate_sampler_acceptance(sampler, target, x, rng, rtol, budget)
            if setup.has_yet_to_tune:
                tuned = _estimate_after_warmup(
                    flat, target, sampler, x, min(budget, TYPICAL_EVALUATIONS), rng
                )
                estimate = replace(estimate, after_warmup=tuned)
    notes = ["The step has yet to tune, and warm-up will change A."] * setup.has_yet_to_tune
    if not is_markov(sampler, target.size):
        notes.append("A is conditional on the other variables, the other chains or the step's history.")
    return replace(estimate, note=" ".join(notes))
