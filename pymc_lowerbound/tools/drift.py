"""Whether a step is geometrically ergodic, from drift and minorisation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..bounds.lower import bound_total_variation
from ..core.arrays import Array, suppress_warnings
from ..core.budget import require_budget
from ..core.formatting import wrap_text
from ..core.sampler import is_markov
from ..core.seeds import consume_seed, derive_generator
from ..interop.model import FlatModel
from ..interop.setup import bind_step
from ..report.progress import show_progress
from ..steps.model_points import find_model_typical_points
from .drift_overlap import HORIZONS
from .drift_verdict import DriftMeasurements, measure_ergodicity
from .drift_view import draw_drift, draw_tv_bounds, format_drift
from .simulation import TYPICAL_EVALUATIONS, simulate_warmup

_DEFAULT_EVALUATIONS = 6000


class Drift:
    """The drift condition PU ≤ λU + b, as far as probes along a few rays can tell.

    Attributes
    ----------
    geometric : bool or None
        True if a drift function holds along every ray, False if the tail rules out any, and else None.
    rate, offset : float
        λ and b; NaN if no drift function holds.
    level, epsilon : float
        The small set {U ≤ level}, and its minorisation constant; NaN where they can't be had.
    """

    def __init__(self, measurements: DriftMeasurements, lines: list[str]) -> None:
        self._measurements, self._lines, best = measurements, lines, measurements.certificate
        self.geometric = measurements.geometric
        self.rate, self.offset = (best.rate, best.offset) if best else (math.nan, math.nan)
        self.level, self.epsilon = best.best_set[:2] if best else (math.nan, math.nan)

    def upper_bound(self, t: Any) -> Any:
        """Rosenthal's bound on TV after `t` steps from the mode, an estimate; 1 where vacuous."""
        certificate = self._measurements.certificate
        return certificate.compute_bound(t) if certificate else np.ones(np.shape(t))

    def lower_bound(self, t: Any) -> Any:
        """(1 − A)ᵗ from the mode, an estimate."""
        return bound_total_variation(self._measurements.at_peak.log_value, np.asarray(t))

    def to_xarray(self) -> xr.Dataset:
        """The measurements along each ray, and both bounds."""
        measurements = self._measurements
        ray_points, best = measurements.ray_points, measurements.certificate
        data: dict[str, Any] = {
            "ray": ("station", [ray_point.ray for ray_point in ray_points]),
            "drop": ("station", [measurements.peak - ray_point.state.logp for ray_point in ray_points]),
            "accept": ("station", [ray_point.weights.mean() for ray_point in ray_points]),
            "diverging": ("station", [ray_point.diverging for ray_point in ray_points]),
            "tv_lower": ("t", self.lower_bound(HORIZONS)),
            "tv_upper": ("t", self.upper_bound(HORIZONS)),
        }
        for name in ("log_size", "ratio", "error"):
            data[name] = (("function", "station"), [getattr(curve, name) for curve in measurements.curves])
        if best and measurements.overlaps is not None:
            data |= {"overlap": ("small_set", measurements.overlaps), "small_set": best.levels}
        facts = {name: getattr(self, name) for name in ("rate", "offset", "level", "epsilon")}
        facts |= {"used": best.curve.name if best else "", "geometric": str(self.geometric)}
        return xr.Dataset(
            data, {"function": [curve.name for curve in measurements.curves], "t": HORIZONS}, facts
        )

    def plot(self, ax: Any = None, *, kind: str = "drift") -> Any:
        """`kind` is "drift" for PU against U, or "bounds" for the bounds on total variation."""
        if kind not in ("drift", "bounds"):
            raise ValueError(f'`kind` must be "drift" or "bounds", and is {kind!r}.')
        return (draw_drift if kind == "drift" else draw_tv_bounds)(self.to_xarray(), ax)

    def __repr__(self) -> str:
        return wrap_text("\n".join(self._lines))


def _evaluate_on_rows(function: Callable[..., Any], flat: FlatModel, points: Array) -> Array:
    batch = flat.constrain(points)
    return np.array([float(function({name: v[k] for name, v in batch.items()})) for k in range(len(points))])


def drift(
    step: Any,
    *,
    function: Callable[[dict[str, Any]], float] | None = None,
    model: Any = None,
    max_evals: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Drift:
    """Measure whether a step is geometrically ergodic, and bound its convergence from both sides.

    It compares a drift function U with its mean PU after one step, from the bulk far into the tails. A step
    that has yet to tune is taken as 1,000 steps of warm-up would leave it.

    Parameters
    ----------
    step : step method
        It must cover every variable, and they must be continuous.
    function : callable, optional
        A drift function of a dict of the free variables on their own scale, finite and at least 0. The
        defaults are U = log π(θ*) − log π and exp(U / 2) − 1.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    max_evals : int, optional
        About how many evaluations to spend on transitions, 6,000 by default.
    random_seed : int or Generator, optional
        The same seed and budget give the same result.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.

    Returns
    -------
    Drift
        The verdict, and the constants of the bounds.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     plb.drift(plb.MALA(h=0.5, adapt=False), random_seed=1).geometric
    True
    """
    require_budget(max_evals)
    budget = max_evals or _DEFAULT_EVALUATIONS
    rng = derive_generator(consume_seed(random_seed))
    with suppress_warnings():
        flat, target, setup = bind_step(step, model)
        sampler = setup.sampler
        if target.discrete.any():
            name = flat.variable(int(np.argmax(target.discrete)))
            raise ValueError(f"`drift` needs continuous variables, and {name!r} is discrete.")
        if not is_markov(sampler, target.size):
            raise ValueError(
                "`step` must cover every variable, and mustn't depend on its history or on other chains."
            )
        with show_progress(target.counter, "Measuring drift", progressbar):
            typical = find_model_typical_points(flat, target, TYPICAL_EVALUATIONS, rng)
            if setup.has_yet_to_tune:
                sampler = simulate_warmup(sampler, target, typical, rng)
            user_function = partial(_evaluate_on_rows, function, flat) if function else None
            measurements = measure_ergodicity(sampler, target, typical, user_function, budget, rng)
    return Drift(measurements, format_drift(measurements, flat))
