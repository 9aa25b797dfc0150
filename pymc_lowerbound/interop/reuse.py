"""One compiled density for `check`, the sampler, the diagnosis and the repair.

Each function is built by the sampler's own code, so that sharing it leaves the draws as they are.
"""

import importlib.util
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import pymc as pm
from pymc import pytensorf
from pytensor.gradient import NullTypeGradError

from .draws import get_sample_stats, get_sampler_library
from .interception import intercept_function
from .model import FlatModel


class _HasDensity(BaseException):
    """Stops nutpie before it compiles what only a run needs."""


def cache_pymc_density(flat: FlatModel) -> AbstractContextManager[None]:
    """Within this context, the function that `pm.init_nuts` requests is cached in `flat`."""

    def get_density(call: Any, model: Any, *args: Any, **options: Any) -> Any:
        if model is not flat.model or args or options.keys() - flat.options.keys() != {"ravel_inputs"}:
            return call(model, *args, **options)
        compiled = flat.get_cached(("PyMC's density", flat.key), lambda: call(model, **options))
        flat.reuse_function(compiled._pytensor_function, is_current=True)
        return compiled

    return intercept_function(pm.Model, "logp_dlogp_function", get_density)


def compile_as_pymc(flat: FlatModel) -> None:
    with cache_pymc_density(flat):
        flat.model.logp_dlogp_function(ravel_inputs=True, **flat.options)


class _NutpieCache:
    """nutpie's last compiled model, and the options, coords and dims that it was built with."""

    settings: Any = None
    compiled: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another process is empty, since machine code can't be pickled."""
        return type(self), ()

    def has_current_data(self) -> bool:
        """The model holds copies of the shared variables' values."""
        return all(
            np.array_equal(self.compiled.shared_data[key], variable.get_value(borrow=True))
            for variable, key in self.compiled.shared_var_keys.items()
        )


def compile_nutpie(flat: FlatModel, call: Any, model: Any, only_density: bool = False, **options: Any) -> Any:
    """Run `call`, which is `nutpie.compile_pymc_model`, with cached functions unless data are frozen."""

    def compile_function(compile_: Any, inputs: Any, outputs: Any, **settings: Any) -> Any:
        if [variable.name for variable in inputs] != ["_unconstrained_point"]:
            return compile_(inputs, outputs, **settings)
        is_density = "givens" not in settings
        stored = () if is_density else (repr(options.get("var_names")),)
        compiled = flat.get_cached(
            ("nutpie", flat.key, *stored), lambda: compile_(inputs, outputs, **settings)
        )
        if is_density and only_density:
            flat.reuse_function(compiled, is_current=True, is_nutpie=True)
            raise _HasDensity
        return compiled

    if model is not flat.model or options.get("backend") != "numba" or options.get("freeze_model"):
        return None if only_density else call(model, **options)
    # Linking the cached functions takes nutpie seconds, so the last whole result is kept too.
    last = flat.get_cached(("nutpie model", flat.key), _NutpieCache)
    settings = repr(options), dict(model.coords), dict(model.named_vars_to_dims)
    if not only_density and last.settings == settings and last.has_current_data():
        return last.compiled
    with intercept_function(pytensorf, "compile", compile_function), suppress(_HasDensity):
        compiled = call(model, **options)
        if options.keys() <= {"backend", "var_names"}:
            last.settings, last.compiled = settings, compiled
        return compiled


def compile_as_sampler(flat: FlatModel, idata: Any) -> None:
    """Build the density as the NUTS run in `idata` did, so that it is found in the compile cache."""
    library, stats = get_sampler_library(idata), get_sample_stats(idata)
    if flat.has_density or flat.layout.discrete.any() or flat.signature.has_user_ops:
        return
    # A trace of another model may name a sampler that can't run on this one, which later checks report.
    with suppress(NotImplementedError, NullTypeGradError):
        if library == "nutpie" and not flat.options and importlib.util.find_spec("nutpie"):
            compile_model = importlib.import_module("nutpie").compile_pymc_model
            compile_nutpie(flat, compile_model, flat.model, only_density=True, backend="numba")
        elif library == "pymc" and "tree_depth" in stats and "accepted" not in stats:
            compile_as_pymc(flat)
