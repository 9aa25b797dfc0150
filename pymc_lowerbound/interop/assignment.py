"""The steps that PyMC would choose for a model, made without compiling them."""

import inspect
import logging
from types import SimpleNamespace
from typing import Any

import pymc as pm
import pytensor
from pymc.sampling.mcmc import assign_step_methods
from pytensor.gradient import DisconnectedInputError

from .graphs import INTERPRETED
from .model import FlatModel
from .steps import get_substeps
from .structure import find_improper_variables


def assign_steps(flat: FlatModel, step: Any) -> dict[Any, list[Any]]:
    """Return PyMC's choice of step class for the variables that `step` doesn't cover."""
    substeps = get_substeps(step) if step is not None else []
    covered = frozenset(value.name for substep in substeps for value in substep.vars)
    try:
        return flat.get_cached(("assigned", covered), lambda: assign_step_methods(flat.model, substeps)[1])
    except DisconnectedInputError:
        raise ValueError(
            f"`pm.sample` can't choose a step, since the log density doesn't depend on one of "
            f"{find_improper_variables(flat.model)}. Remove that variable, or give it a proper prior."
        ) from None


def build_uncompiled_step(flat: FlatModel, step_type: Any, values: list[Any], options: dict[str, Any]) -> Any:
    """Build a step whose settings can be read, without compiling its density."""
    common_options = {"vars": values, "model": flat.model, "initial_point": flat.initial_point}
    if step_type is not pm.NUTS:
        return step_type(**common_options, compile_kwargs={"mode": INTERPRETED}, **options)
    valid_names = {
        name for base in step_type.__mro__[:2] for name in inspect.signature(base.__init__).parameters
    }
    if unknown := sorted(set(options) - valid_names):
        logging.getLogger("pymc").warning("`pm.sample` would ignore %s. Check their spelling.", unknown)
    density = SimpleNamespace(
        _extra_vars_shared={}, _raveled_inputs=True, _pytensor_function=None, dtype=pytensor.config.floatX
    )
    return step_type(**common_options, logp_dlogp_func=density, **options)


def complete_steps(flat: FlatModel, step: Any, options: dict[str, Any]) -> list[Any]:
    """Return the substeps of `step`, then those that PyMC would add. `options` is keyed by step name."""
    assigned = assign_steps(flat, step)
    if unused := set(options) - {step_type.name for step_type in assigned}:
        raise ValueError(
            f"No step would take the arguments {sorted(unused)}. Check their spelling, "
            "and give options such as `target_accept` to the step itself when you pass `step`."
        )
    with flat.model:
        added = [
            build_uncompiled_step(flat, step_type, values, options.get(step_type.name, {}))
            for step_type, values in assigned.items()
        ]
    return get_substeps([step or [], added])
