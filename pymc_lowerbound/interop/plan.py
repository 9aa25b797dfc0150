"""Predicts a run by calling `pm.sample`, which validates its arguments, and stopping before it compiles."""

import importlib
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pymc as pm
import pytensor
from numpy.random import Generator
from pymc.sampling import mcmc
from pytensor.compile.mode import get_mode

from ..core.formatting import format_list
from ..core.outcome import log_failures
from ..core.run import Chain, Run
from ..core.sampler import MetricRule, Tuning
from .assignment import assign_steps, build_uncompiled_step, complete_steps
from .dispatch import ENTRY_POINTS, Hook, bind_arguments, get_jax_options, intercept_samplers
from .external import LIBRARIES, NUTPIE_TUNE, get_option_syntax, read_external_setup
from .interception import intercept_function
from .model import FlatModel
from .points import get_chain_starts
from .reuse import compile_as_pymc, compile_nutpie
from .setup import Setup, read_setup, require_matching_step
from .steps import get_metropolis_tuning, read_kernels

_METRIC_OF_INIT: dict[str, MetricRule] = {
    "auto": "variance",
    "adapt_diag": "variance",
    "jitter+adapt_diag": "variance",
    "jitter+adapt_diag_grad": "gradient",
    "adapt_full": "covariance",
    "jitter+adapt_full": "covariance",
}
_FITTED_INITS = ("advi", "advi+adapt_diag", "advi_map", "map", "jitter+map")
"""Their starts and metric come from an optimiser, which must be run because its result is unpredictable."""


def get_compile_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the `compile_kwargs` that `pm.sample` derives from `arguments`, without nutpie's options."""
    options = dict(arguments.get("compile_kwargs") or {})
    if backend := arguments.get("backend"):
        options["mode"] = get_mode("cvm" if backend == "c" else backend)
    valid_names = inspect.signature(pytensor.function).parameters
    return {name: value for name, value in options.items() if name in valid_names}


@dataclass
class _Plan(BaseException):
    """Raised to stop `pm.sample`. It bypasses `except Exception` handlers."""

    setup: Setup
    library: str = "pymc"
    initvals: Any = None
    jitter: bool = False
    tune: int = 1000
    compile_density: Callable[[], Any] | None = None
    """Compiles the density as the sampler would, for reuse. Called after the arguments are validated."""


class _Uncompiled:
    """A placeholder for nutpie's model. It raises `plan` on first access, after nutpie's validation."""

    def __init__(self, plan: _Plan | None = None, density: Any = None, **options: Any) -> None:
        self.plan, self.density, self.options = plan, density, options

    def __getattr__(self, name: str) -> Any:
        raise self.plan or AttributeError(name)


def _plan_pymc_nuts(flat: FlatModel, call: Any, **given: Any) -> None:
    arguments = bind_arguments(call, **given)
    init, options = str(arguments["init"]).lower(), arguments["kwargs"]
    if init in _FITTED_INITS:
        with flat.model:
            starts, step = call(**given)
        raise _Plan(read_setup(flat, step), initvals=starts)
    if init not in _METRIC_OF_INIT:
        choices = ", ".join([*_METRIC_OF_INIT, *_FITTED_INITS])
        raise ValueError(f"`init` is {init!r}; choose one of {choices}.")
    with flat.model:
        step = build_uncompiled_step(flat, pm.NUTS, flat.model.value_vars, options)
        (block,) = read_kernels(step, flat.layout)
    tuning = replace(block.tuning or Tuning(), metric=_METRIC_OF_INIT[init])
    tuning = replace(tuning, first_update=0) if tuning.metric == "covariance" else tuning
    setup = Setup(flat.layout, [], (replace(block, tuning=tuning),))
    jitter = init == "auto" or "jitter" in init
    raise _Plan(setup, "pymc", arguments["initvals"], jitter, compile_density=partial(compile_as_pymc, flat))


def _plan_nutpie(flat: FlatModel, call: Any, model: _Uncompiled, **options: Any) -> None:
    setup = read_external_setup(flat.layout, "nutpie", options, False)
    starts = model.options
    jittered = starts.get("jitter_rvs")
    is_partly_jittered = jittered and len(jittered) < len(flat.layout.slots)
    if starts.get("default_initialization_strategy") == "prior" or is_partly_jittered:
        reason = "nutpie's `compile_kwargs` change the starts in a way that isn't modelled"
        setup = Setup(flat.layout, [], (), reason)
    low_rank = any(block.tuning and block.tuning.metric == "low rank" for block in setup.sampler)
    jitter = jittered is None or bool(jittered)
    tune = 800 if low_rank else NUTPIE_TUNE
    plan = _Plan(setup, "nutpie", starts.get("initial_points"), jitter, tune, model.density)
    try:
        call(_Uncompiled(plan), **options)
    except AttributeError as error:
        raise ValueError(f"nutpie refuses an option: {error}") from None


def _plan_jax(flat: FlatModel, call: Any, **given: Any) -> None:
    arguments = bind_arguments(call, **given)
    library, options = arguments["nuts_sampler"], get_jax_options(arguments)
    setup = read_external_setup(flat.layout, library, options, False)
    module = importlib.import_module(library)
    sampler = module.infer.NUTS if library == "numpyro" else module.nuts.differentiable
    parameter_names = {"target_accept", "algorithm"} | {
        name
        for function in (sampler, getattr(module, "window_adaptation", sampler))
        for name in inspect.signature(function).parameters
    }
    if unknown := sorted(set(options) - parameter_names):
        raise ValueError(f"{library} doesn't take the options {unknown}. Check their spelling.")
    raise _Plan(setup, library, arguments["initvals"], arguments["jitter"])


def _run_until_dispatch(flat: FlatModel, given: dict[str, Any]) -> _Plan:
    if missing := [name for name in ENTRY_POINTS if not hasattr(mcmc, name)]:
        reason = (
            f"this version of PyMC has no {format_list(missing)}, so its choice of sampler can't be followed"
        )
        return _Plan(Setup(flat.layout, [], (), reason), initvals=given.get("initvals"))

    def plan_steps(call: Any, *args: Any, **kwargs: Any) -> None:
        options = bind_arguments(call, *args, **kwargs)["step_kwargs"]
        setup = read_setup(flat, complete_steps(flat, given.get("step"), options))
        raise _Plan(setup, initvals=given.get("initvals"))

    def assign_cached(call: Any, model: Any, step: Any, **kwargs: Any) -> Any:
        given_steps = list(step) if isinstance(step, list | tuple) else [step] * (step is not None)
        return given_steps, assign_steps(flat, step)

    def defer_compilation(call: Any, model: Any, **options: Any) -> _Uncompiled:
        return _Uncompiled(None, partial(compile_nutpie, flat, call, model, True, **options), **options)

    nutpie: dict[str, Hook] = {"compile_pymc_model": defer_compilation, "sample": partial(_plan_nutpie, flat)}
    seed = given.get("random_seed")
    overrides = {"quiet": True, "blas_cores": None, "random_seed": seed if isinstance(seed, int) else 0}
    try:
        with (
            intercept_samplers(partial(_plan_pymc_nuts, flat), plan_steps, nutpie, partial(_plan_jax, flat)),
            intercept_function(mcmc, "assign_step_methods", assign_cached),
            intercept_function(mcmc, "make_initial_point_fns_per_chain", lambda *_, **__: [lambda seed: None])
            if given.get("step")
            else nullcontext(),
        ):
            # Another library's wrapper of `pm.sample` would log a run that isn't made.
            mcmc.sample(**given | overrides | {"model": flat.model})
    except _Plan as plan:
        return plan
    raise ValueError("These arguments start no Markov chain, so there is nothing to check.")


def _get_count(given: dict[str, Any], name: str, default: int, minimum: int) -> int:
    value = default if given.get(name) is None else given[name]
    if not hasattr(value, "__index__") or value < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, and is {value!r}.")
    return int(value)


def count_chains_and_cores(given: dict[str, Any]) -> tuple[int, int]:
    """Return the numbers that `pm.sample` would use with the arguments `given`."""
    cores = _get_count(given, "cores", min(4, mcmc._cpu_count()), 1)
    return _get_count(given, "chains", max(2, cores), 1), cores


def plan_run(flat: FlatModel, given: dict[str, Any], rng: Generator) -> Run:
    draws = _get_count(given, "draws", 1000, 1)
    chains, cores = count_chains_and_cores(given)
    # These checks come first, since their messages say more than PyMC's.
    require_matching_step(flat, given.get("step"))
    starts = get_chain_starts(flat, given.get("initvals"), chains, rng)
    if (library := given.get("nuts_sampler")) not in (None, "pymc", *LIBRARIES):
        raise ValueError(f"`nuts_sampler` is {library!r}; choose one of {['pymc', *LIBRARIES]}.")
    if missing := [name for name in given.get("var_names") or () if name not in flat.model.named_vars]:
        raise ValueError(f"`var_names` has {missing}, which the model doesn't.")
    plan = _run_until_dispatch(flat, given)
    sampler, steps = plan.setup.sampler, plan.setup.substeps
    for block in sampler:
        if block.tuning and block.tuning.accept is not None and not 0 < block.tuning.accept < 1:
            raise ValueError(f"`target_accept` must lie between 0 and 1, and is {block.tuning.accept}.")
    # When chains run in turn, PyMC switches a lone step's tuning on, whatever it was given.
    if min(cores, chains) == 1 and len(steps) == 1 and isinstance(steps[0], pm.Metropolis):
        sampler = (replace(sampler[0], tuning=get_metropolis_tuning(steps[0])),)
    if plan.initvals is not given.get("initvals"):
        starts = get_chain_starts(flat, plan.initvals, chains, rng)
    if plan.compile_density and not flat.has_density:
        with log_failures():
            plan.compile_density()
    return Run(
        [Chain(start) for start in starts],
        draws,
        _get_count(given, "tune", plan.tune, 0),
        sampler or None,
        "predicted",
        plan.setup.why_unknown,
        plan.setup.biases,
        jitter=plan.jitter,
        option_syntax=get_option_syntax(plan.library),
    )
