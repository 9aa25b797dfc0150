"""Sampling a model in new coordinates, with arguments and results in terms of the original model."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..core.arrays import Array, suppress_warnings
from ..interop.dispatch import call_sampler
from ..interop.groups import drop_variables, get_group
from ..interop.patching import call_unpatched
from ..interop.points import flatten_point
from ..interop.trace import flatten_draws
from .view import TransformedModel

_LOG_DENSITY_STATISTICS = ("lp", "logp")
_DERIVED_GROUPS = {"log_likelihood": pm.stats.compute_log_likelihood, "log_prior": pm.stats.compute_log_prior}
_START_OPTIONS = {"jitter_rvs", "initial_points", "default_initialization_strategy"}
"""nutpie's options that refer to the free variables, which new coordinates replace."""


def _convert_initvals(flat: TransformedModel, initvals: Any) -> Any:
    """Convert values of the original variables. Those that are left out start at the posterior's centre."""
    if not isinstance(initvals, Mapping):
        return initvals and [_convert_initvals(flat, point) for point in initvals]
    given = {getattr(key, "name", key): value for key, value in initvals.items()}
    if given.keys() & set(flat.helpers):
        return initvals
    centre = flat.constrain(flat.layout.flatten(flat.initial_point)[None])
    defaults = {name: batch[0] for name, batch in centre.items()}
    with suppress_warnings():
        point = flat.bijector.inverse(flatten_point(flat.original, defaults | given, "initvals")[None])[0]
    if not np.isfinite(point).all():
        raise ValueError("`initvals` has a value outside its variable's support. Give one inside it.")
    return flat.layout.unflatten(point)


def _read_points(flat: TransformedModel, posterior: xr.Dataset) -> Array:
    """Return the original model's flat points over (chain, draw), with NaN where a chain ended early."""
    points = np.full((posterior.sizes["chain"], posterior.sizes["draw"], flat.layout.size), np.nan)
    for rows, draws in zip(points, flatten_draws(flat.original, posterior), strict=True):
        if len(draws):
            rows[: len(draws)] = draws
    return points


def _restore_log_density(flat: TransformedModel, idata: xr.DataTree, prefix: str) -> None:
    """Replace the sampler's log density, which includes the log Jacobian, with the original model's."""
    group_name = f"{prefix}sample_stats"
    stats = get_group(idata, group_name)
    # If the evaluation fails, the statistic is absent and not wrong.
    drop_variables(idata, group_name, list(_LOG_DENSITY_STATISTICS))
    target = flat.original.target()
    points = _read_points(flat, get_group(idata, f"{prefix}posterior"))
    values = [[target.logp(x) if np.isfinite(x).all() else np.nan for x in rows] for rows in points]
    logp = xr.DataArray(values, dims=("chain", "draw"))
    names = [name for name in _LOG_DENSITY_STATISTICS if name in stats]
    restored = {name: stats[name].copy(data=logp.broadcast_like(stats[name]).values) for name in names}
    idata[group_name] = xr.DataTree(stats.assign(restored))


def _restore_transformed(flat: TransformedModel, idata: xr.DataTree, prefix: str) -> None:
    """Add the original model's transformed variables. nutpie stores them in a group of their own."""
    posterior = get_group(idata, f"{prefix}posterior")
    separate_name = f"{prefix}unconstrained_posterior"
    values = flat.original.layout.unflatten(_read_points(flat, posterior))
    names = [slot.value_name for slot in flat.original.layout.slots if slot.name != slot.value_name]
    arrays = {
        name: (("chain", "draw", *(f"{name}_dim_{k}" for k in range(values[name].ndim - 2))), values[name])
        for name in names
    }
    group_name = separate_name if "maxdepth_reached" in idata["sample_stats"] else f"{prefix}posterior"
    group = get_group(idata, group_name) or posterior[["chain", "draw"]]
    idata[group_name] = xr.DataTree(group.assign({k: v for k, v in arrays.items() if k not in group}))


@contextmanager
def _log_failure(description: str) -> Iterator[None]:
    """Log an exception instead of raising it, so that postprocessing can't lose the draws."""
    try:
        with suppress_warnings():
            yield
    except Exception:
        logging.getLogger("pymc").exception("The %s couldn't be added to the draws.", description)


@call_sampler.register
def _sample_transformed(flat: TransformedModel, arguments: dict[str, Any]) -> xr.DataTree:
    if refused := sorted(_START_OPTIONS & set(arguments.get("compile_kwargs") or ())):
        raise ValueError(
            f"`compile_kwargs` has {refused}, which new coordinates can't honour. Use `initvals`."
        )
    requested = arguments.get("var_names")
    idata_kwargs = dict(arguments.get("idata_kwargs") or {})
    derived = {name: idata_kwargs.pop(name, False) for name in _DERIVED_GROUPS}
    omitted = [s.name for s in flat.layout.slots if requested is not None and s.name not in requested]
    extra_names = flat.helpers + omitted
    overrides = {
        "model": flat.model,
        "var_names": None if requested is None else [*requested, *extra_names],
        "idata_kwargs": idata_kwargs,
        "initvals": _convert_initvals(flat, arguments.get("initvals")),
    }
    with warnings.catch_warnings():
        # The bijector's large constants cause this, and the user can do nothing about them.
        warnings.filterwarnings("ignore", ".*Cannot cache compiled function")
        idata = call_unpatched(arguments | overrides)
    for name, selection in derived.items():
        if selection:
            with _log_failure(f"group {name}"):
                names = None if selection is True else selection
                _DERIVED_GROUPS[name](idata, var_names=names, model=flat.original.model, progressbar=False)
    for prefix in ("", "warmup_"):
        if (posterior := get_group(idata, f"{prefix}posterior")) is not None and posterior.sizes.get("draw"):
            with _log_failure("original model's log density"):
                _restore_log_density(flat, idata, prefix)
            if idata_kwargs.get("include_transformed"):
                with _log_failure("transformed variables"):
                    _restore_transformed(flat, idata, prefix)
        drop_variables(idata, f"{prefix}posterior", extra_names)
    return idata
