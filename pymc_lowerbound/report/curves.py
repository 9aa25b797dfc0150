"""The bounds as a Dataset that can draw its curves."""

from typing import Any

import numpy as np
import xarray as xr

from ..bounds import lower


def _convert_steps(t: Any) -> Any:
    steps = t
    if np.ndim(t) and not isinstance(t, xr.DataArray):
        steps = xr.DataArray(np.asarray(t), {"t": np.asarray(t)})
    if np.any(np.asarray(steps) < 0):
        raise ValueError("`t` counts steps, and can't be negative.")
    return steps


class Bounds(xr.Dataset):
    """Logs of A and of the bounds that follow from it, over (chain, point, block).

    Each method gives a lower bound over (chain, point). It is an estimate, since it uses the estimate
    of A. With `strict=True` it uses the 99% upper limit on A, and is a bound free of assumptions.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     bounds = plb.check(plb.RandomWalk(h=999, adapt=False), random_seed=1).bounds
    >>> round(float(bounds.tv(100).sel(point="mode").max()), 1)
    0.9
    """

    __slots__ = ()

    def _select_whole_step(self, strict: bool) -> tuple[Any, Any]:
        whole = xr.Dataset(self.data_vars, self.coords)
        whole = whole.sel(block="all", drop=True) if "block" in whole.dims else whole
        log_accept = xr.apply_ufunc(lower.select_log_accept, whole["log_accept"], whole["log_upper"])
        log_accept = whole["log_upper"] if strict else log_accept
        return log_accept.where(whole["log_atom"].notnull()), whole

    def tv(self, t: Any, *, strict: bool = False) -> xr.DataArray:
        """The total variation distance from the posterior after `t` steps."""
        log_accept, whole = self._select_whole_step(strict)
        return lower.bound_total_variation(log_accept, _convert_steps(t), whole["log_atom"]).rename("tv")

    def wasserstein(self, t: Any, *, strict: bool = False) -> xr.DataArray:
        """The Wasserstein-1 distance after `t` steps, on the sampler's space. Its constant is an estimate."""
        log_accept, whole = self._select_whole_step(strict)
        constant = whole["log_wasserstein_constant"]
        distance = lower.bound_wasserstein(log_accept, _convert_steps(t), constant, self.attrs["size"])
        return distance.rename("wasserstein")

    def steps_needed(self, distance: float, *, strict: bool = False) -> xr.DataArray:
        """The steps needed to come within `distance` in total variation."""
        if not 0 < distance < 1:
            raise ValueError(f"`distance` must lie between 0 and 1, and is {distance}.")
        log_accept, whole = self._select_whole_step(strict)
        with np.errstate(over="ignore", invalid="ignore"):
            logs = xr.apply_ufunc(
                lower.bound_log_steps, log_accept, distance, whole["log_atom"], vectorize=True
            )
            return np.exp(logs).rename("steps_needed")

    def rate(self, *, strict: bool = False) -> xr.DataArray:
        """The geometric rate ρ in total variation; NaN where points have mass of their own."""
        log_accept, whole = self._select_whole_step(strict)
        rate = lower.compute_stay_probability(log_accept, 1)
        return rate.where(whole["log_atom"] == -np.inf).rename("rate")

    def wasserstein_rate(self, *, strict: bool = False) -> xr.DataArray:
        """The geometric rate in Wasserstein distance; NaN unless the density is bounded."""
        log_accept, whole = self._select_whole_step(strict)
        rate = lower.bound_wasserstein_rate(log_accept, self.attrs["size"])
        return rate.where(whole["log_wasserstein_constant"].notnull()).rename("wasserstein_rate")
