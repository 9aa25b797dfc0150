"""Objects of other libraries that hold a PyMC model, and whose `fit` calls `pm.sample`."""

import inspect
import traceback
from typing import Any

import pymc as pm
from pymc.sampling import mcmc

from .patching import Handler, Patch

_LIBRARIES = ("hssm", "bambi", "pymc_marketing")
"""Advice is in their terms. One that builds on another comes before it."""
_RENAMED = {"inference_method": "nuts_sampler", "sampler": "nuts_sampler"}
"""The names that Bambi's and HSSM's `fit` use for arguments of `pm.sample`."""
_SAMPLE_PARAMETERS = inspect.signature(mcmc.sample).parameters


def is_library_model(model: Any) -> bool:
    # Frozen models share only a base class with the others.
    return model is not None and not isinstance(model, pm.model.core.BaseModel)


def _select_library(module_names: list[str]) -> str:
    packages = {name.partition(".")[0] for name in module_names}
    return next((name for name in _LIBRARIES if name in packages), "")


def get_library(model: Any) -> str:
    """Return the package that `model` or a base class of it is from, if advice is known for that."""
    return _select_library([kind.__module__ for kind in type(model).__mro__])


def find_calling_library() -> str:
    """Return the package on this thread's call stack, if advice is known for that."""
    return _select_library([frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)])


def get_pymc_model(model: Any) -> Any:
    """Return the PyMC model of `model`, which may be one itself."""
    if not is_library_model(model):
        return model
    if get_library(model) == "bambi":
        # `set_priors` and `set_alias` leave a stale backend.
        if not model.built:
            model.build()
        return model.backend.model
    name = type(model).__name__
    # pymc-marketing samples a frozen copy, whose density its `fit` leaves in the compile cache.
    if hasattr(model, "model") and hasattr(model, "_get_sampling_model"):
        return model._get_sampling_model()
    if (inner := getattr(model, "model", None)) is not None and inner is not model:
        return get_pymc_model(inner)
    if hasattr(model, "build_model"):
        raise ValueError(f"This {name} has no PyMC model yet. Call its `build_model` or its `fit` first.")
    raise TypeError(
        f"`model` must be a pymc.Model, or hold one as a Bambi or pymc-marketing model does, and is a {name}."
    )


def _get_fit(model: Any) -> Any:
    if fit := getattr(model, "sample" if get_library(model) == "hssm" else "fit", None):
        return fit
    get_pymc_model(model)
    raise TypeError(f"{type(model).__name__} has no `fit`. Pass its PyMC model as `model`.")


def convert_fit_arguments(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Return `given` in the names of `pm.sample`, without those that only the `fit` of `model` takes."""
    if not is_library_model(model):
        return given
    fit_only_names = inspect.signature(_get_fit(model)).parameters.keys() - {"model", *_SAMPLE_PARAMETERS}
    return {_RENAMED.get(k, k): v for k, v in given.items() if k in _RENAMED or k not in fit_only_names}


def add_library_defaults(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that `pm.sample` would get from the library of `arguments["model"]`."""
    if not is_library_model(model := arguments.get("model")):
        return arguments
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(_get_fit(model)).parameters.items()
        if name in ("tune", *_RENAMED) and parameter.default is not None
    }
    defaults |= getattr(model, "sampler_config", None) or {}
    return convert_fit_arguments(model, defaults) | convert_fit_arguments(model, arguments)


def call_fit(arguments: dict[str, Any], handler: Handler) -> Any:
    """Call the `fit` of `arguments["model"]`, and send its call of `pm.sample` to `handler`."""
    fit = _get_fit(model := arguments["model"])
    signature = inspect.signature(fit)
    names = {new: old for old, new in _RENAMED.items() if old in signature.parameters}
    given = {names.get(name, name): value for name, value in arguments.items() if name != "model"}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise TypeError(
            f"This calls {type(model).__name__}.{fit.__name__}, which reports: {error}. "
            "Pass its data by keyword, as in `X=X, y=y`."
        ) from None
    with Patch(handler, is_global=False):
        return fit(**given)
