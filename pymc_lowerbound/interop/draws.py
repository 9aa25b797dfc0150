"""A trace's draws and statistics, without its model."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..core.arrays import Array, Mask
from ..core.draws import Draws
from .groups import get_group

_STEP_PREFIX = re.compile(r"sampler_\d+__")
_DEPTH_LIMIT_STATISTICS = ("reached_max_treedepth", "maxdepth_reached")
DEFAULT_MAX_DEPTH = 10
MAX_DEPTH_ATTRIBUTE = "lowerbound_max_tree_depth"
"""The attribute of `sample_stats` in which `sample` stores a non-default depth limit of a JAX sampler."""


def get_posterior(idata: Any) -> Any:
    posterior = get_group(idata, "posterior")
    if posterior is None:
        raise TypeError(
            "`idata` must be the result of `pm.sample`, "
            f"with a posterior group; got a {type(idata).__name__}."
        )
    return restore_sample_dims(posterior)


def restore_sample_dims(group: Any) -> Any:
    """Return `group` with chain and draw as its first dimensions, recreating either if it was dropped."""
    stacked = [dim for dim in group.dims if "draw" in getattr(group.indexes.get(dim), "names", ())]
    group = group.unstack([dim for dim in stacked if dim != "draw"])
    if "draw" not in group.coords and "draw" not in group.dims:
        raise ValueError("The trace has no draws: they were averaged, or summed, away.")
    for dim in ("draw", "chain"):
        group = group if dim in group.dims else group.expand_dims(dim)
    return group.transpose("chain", "draw", ...)


def is_smc(idata: Any) -> bool:
    return "log_marginal_likelihood" in (get_group(idata, "sample_stats") or ())


def get_sample_stats(idata: Any) -> Any:
    """Return the per-draw statistics. Empty for SMC, whose statistics are per stage."""
    stats = get_group(idata, "sample_stats")
    if not stats or is_smc(idata):
        return xr.Dataset()
    # A ZarrTrace keeps each step's statistics apart, under a prefix.
    by_name: dict[str, list[str]] = {}
    for name in sorted(filter(_STEP_PREFIX.match, map(str, stats)), key=lambda name: int(name.split("_")[1])):
        by_name.setdefault(_STEP_PREFIX.sub("", name), []).append(name)
    joined = {
        name: stats[step_names[0]] if len(step_names) == 1 else stats[step_names].to_dataarray(f"{name}_step")
        for name, step_names in by_name.items()
    }
    prefixed = [name for step_names in by_name.values() for name in step_names]
    return restore_sample_dims(stats.drop_vars(prefixed).assign(joined))


def get_sampler_library(idata: Any) -> str:
    is_nutpie = "mean_tree_accept" in get_sample_stats(idata)
    return "nutpie" if is_nutpie else get_posterior(idata).attrs.get("inference_library", "pymc")


def get_statistic(stats: Any, name: str) -> Array:
    """Return the statistic `name` with shape (chain, draw, block)."""
    values = stats[name].values
    return values.reshape(*values.shape[:2], -1)


def get_diverging(stats: Any) -> Mask | None:
    """Return whether any block diverged, with shape (chain, draw), or None if that isn't recorded."""
    return get_statistic(stats, "diverging").any(axis=2) if "diverging" in stats else None


def _count_complete_draws(values: Iterable[NDArray[Any]]) -> int:
    """Return the number of draws before the NaN padding of an interrupted run."""
    gaps = [np.isnan(array[..., 0]) for array in values if array.dtype.kind == "f"]
    missing = np.all(gaps or [np.zeros((1, 1), bool)], axis=0)
    return int(np.argmax(missing.any(axis=0))) if missing[:, -1:].any() else sys.maxsize


def get_thinning(posterior: Any) -> float:
    """Return the median number of transitions between draws, which ignores the gap in concatenated runs."""
    gaps = np.abs(np.diff(posterior["draw"].values))
    return float(np.median(gaps)) if len(gaps) else 1.0


def _add_depth_limit_flag(stats: Any) -> Any:
    """Add `reached_max_treedepth` to the statistics of numpyro and blackjax, which store no such flag."""
    if any(name in stats for name in _DEPTH_LIMIT_STATISTICS) or not {"tree_depth", "n_steps"} <= set(stats):
        return stats
    max_steps = 2 ** int(stats.attrs.get(MAX_DEPTH_ATTRIBUTE, DEFAULT_MAX_DEPTH)) - 1
    if (stats["n_steps"] > max_steps).any():
        # The run had a higher limit, which the trace doesn't hold.
        return stats
    # A tree that turns or diverges within its last doubling has the maximum depth, but fewer steps.
    return stats.assign(reached_max_treedepth=stats["n_steps"] == max_steps)


def read_draws(idata: Any, free: Mapping[str, bool], posterior: Any = None) -> Draws:
    """Read the `free` variables, or the whole posterior if it holds none of them."""
    posterior = get_posterior(idata) if posterior is None else posterior
    stats = _add_depth_limit_flag(get_sample_stats(idata))
    sizes = (posterior.sizes["chain"], posterior.sizes["draw"])
    values = {
        str(name): posterior[name].values.reshape(*sizes, -1)
        for name in [name for name in free if name in posterior] or posterior.data_vars
        if posterior[name].dtype.kind in "biuf"
        and posterior[name].size
        and posterior[name].shape[:2] == sizes
    }
    length = _count_complete_draws(values.values())

    def format_label(name: str, index: int) -> str:
        variable = posterior[name]
        indices = zip(variable.dims[2:], np.unravel_index(index, variable.shape[2:]), strict=True)
        labels = [str(variable[dim].values[k]) for dim, k in indices]
        return f"{name}[{', '.join(labels)}]" if labels else name

    def read_statistic(*names: str) -> Any:
        for name in names:
            if name in stats and stats[name].shape[:2] == sizes:
                statistic = get_statistic(stats, name)[:, :length]
                return statistic[..., 0] if name == "energy" else (statistic > 0).any(axis=2)

    thinning = get_thinning(posterior)
    flags = read_statistic("diverging"), read_statistic("energy"), read_statistic(*_DEPTH_LIMIT_STATISTICS)
    truncated = {name: array[:, :length] for name, array in values.items()}
    return Draws(truncated, format_label, posterior["chain"].values.tolist(), free, thinning, *flags)
