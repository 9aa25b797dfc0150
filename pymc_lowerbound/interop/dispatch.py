"""Interception of the functions through which `pm.sample` calls a sampler."""

import importlib.util
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import singledispatch
from typing import Any

from pymc.sampling import mcmc

from .interception import intercept_function
from .model import FlatModel
from .patching import call_unpatched

type Hook = Callable[..., Any]
ENTRY_POINTS = ("init_nuts", "instantiate_steppers", "_sample_external_nuts")


def bind_arguments(call: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(call).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def get_jax_options(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"target_accept": arguments.get("target_accept", 0.8)} | (arguments.get("nuts_kwargs") or {})


@contextmanager
def intercept_samplers(nuts: Hook, steps: Hook, nutpie: dict[str, Hook], jax: Hook) -> Iterator[None]:
    """`nutpie` has hooks by the name of its function. A library is imported only if it is chosen."""

    def intercept_external(call: Any, *args: Any, **kwargs: Any) -> Any:
        library = kwargs.get("sampler")
        with ExitStack() as hooks:
            if library in ("numpyro", "blackjax"):
                hooks.enter_context(
                    intercept_function(importlib.import_module("pymc.sampling.jax"), "sample_jax_nuts", jax)
                )
            elif library == "nutpie" and importlib.util.find_spec("nutpie"):
                for name, hook in nutpie.items():
                    hooks.enter_context(intercept_function(importlib.import_module("nutpie"), name, hook))
            return call(*args, **kwargs)

    with ExitStack() as hooks:
        for name, hook in zip(ENTRY_POINTS, (nuts, steps, intercept_external), strict=True):
            hooks.enter_context(intercept_function(mcmc, name, hook))
        yield


@singledispatch
def call_sampler(flat: FlatModel, arguments: dict[str, Any]) -> Any:
    return call_unpatched(arguments | {"model": flat.model})
