"""Converts a Bambi fit back to the variables that its PyMC model sampled."""

from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from .draws import get_posterior
from .graphs import call_batched, compile_batched, find_parents
from .libraries import get_library, get_pymc_model


def read_sampled_posterior(model: Any, idata: Any) -> Any:
    """Return the posterior group. For a Bambi `model`, undo the postprocessing of `fit`."""
    posterior = get_posterior(idata)
    if get_library(model) == "hssm":
        model = model.model
    if get_library(model) != "bambi":
        return posterior
    posterior = posterior.copy()
    backend = get_pymc_model(model)
    # `pm.sample` on the backend model doesn't postprocess its trace as `fit` does.
    if "modeling_interface" in posterior.attrs or "inference_library" not in posterior.attrs:
        _restore_intercepts(model, backend, posterior)
    _restore_offsets(backend, posterior)
    return posterior


def _get_label(term: Any) -> str:
    return term.alias or term.name


def _get_draws(backend: Any, posterior: Any, name: str) -> Any:
    """Return the draws of `name`, with axes in the order of the PyMC model, which `fit` changes."""
    if name not in posterior:
        raise ValueError(
            f"The trace has no draws of {name!r}. Pass the Bambi model that made it, with the same aliases."
        )
    dims = tuple(backend.named_vars_to_dims.get(name) or ())
    draws = posterior[name]
    shape = tuple(len(backend.coords[dim]) for dim in dims)
    if dims and dict(draws.sizes) != dict(zip(draws.dims[:2] + dims, draws.shape[:2] + shape, strict=True)):
        raise ValueError(
            f"{name!r} has dimensions {dict(draws.sizes)} in the trace, and {dims} of shape {shape} in the "
            "model. Pass the Bambi model that made this trace."
        )
    return draws.transpose("chain", "draw", *dims, ...)


def _restore_intercepts(model: Any, backend: Any, posterior: Any) -> None:
    """Bambi 0.22 samples the intercept of centred predictors, and `fit` subtracts `mean(X) @ slopes`."""
    for parameter in model.conditional_parameters.values():
        is_centred = getattr(parameter, "center_predictors", model.center_predictors)
        if not (is_centred and parameter.intercept_term and parameter.common_terms):
            continue
        name = _get_label(parameter.intercept_term)
        terms = parameter.common_terms.values()
        # Later versions shift the intercept within the graph, so their traces need no correction.
        if {backend[_get_label(term)] for term in terms} & set(ancestors([backend[name]])):
            continue
        intercept = _get_draws(backend, posterior, name)
        draws = [_get_draws(backend, posterior, _get_label(term)) for term in terms]
        slopes = [array.transpose(*intercept.dims, ...).values for array in draws]
        slopes = [slope.reshape(*intercept.shape, -1) for slope in slopes]
        means = np.column_stack([term.data for term in terms]).mean(axis=0)
        posterior[name] = intercept + np.concatenate(slopes, axis=-1) @ means


def _restore_offsets(backend: Any, posterior: Any) -> None:
    """Bambi 0.22 drops each `<term>_offset`. The term is a Deterministic that is proportional to it."""
    for offset in backend.free_RVs:
        name = offset.name.removesuffix("_offset")
        if offset.name in posterior or name not in posterior or name not in backend.named_vars:
            continue
        if offset.name not in (input_names := find_parents(backend, [backend[name]])):
            continue
        term = _get_draws(backend, posterior, name)
        inputs = [
            np.ones(term.shape) if other == offset.name else _get_draws(backend, posterior, other).values
            for other in input_names
        ]
        function = compile_batched([backend[name]], [backend[other] for other in input_names])
        (scale,) = call_batched(function, [values.reshape(-1, *values.shape[2:]) for values in inputs])
        posterior[offset.name] = term / scale.reshape(term.shape)
