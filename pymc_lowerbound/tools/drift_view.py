"""Text and plots for the verdict on geometric ergodicity."""

import math
from typing import Any

import numpy as np
import xarray as xr

from ..core.formatting import UNTRUSTED, format_count, format_from_log
from ..core.model import Names
from ..report.axes import add_legend, get_axes
from .drift_verdict import DriftMeasurements

_FLOOR = 1e-6


def _format_failure(result: DriftMeasurements, ray: int, names: Names) -> str:
    ray_points = result.ray_points
    rows = [k for k, ray_point in enumerate(ray_points) if ray_point.ray == ray]
    falling = [k for k in rows if any(1 - c.ratio[k] > max(2 * c.error[k], 1e-4) for c in result.curves)]
    last_falling = max(falling, default=rows[0])
    beyond = [ray_points[k] for k in rows if k > last_falling] or [ray_points[rows[-1]]]
    marks = "Divergences mark" if any(point.diverging > 0.5 for point in beyond) else "No divergence marks"
    return (
        f"Drift fails along {names.label(result.rays[ray])} from about {format_count(beyond[0].radius)} "
        f"posterior sds out, where the log density is {format_count(result.peak - beyond[0].state.logp)} "
        f"under the mode's. {marks} the place."
    )


def _format_verdict(result: DriftMeasurements, names: Names) -> list[str]:
    if best := result.certificate:
        return [
            f"Geometric drift holds along all {len(result.rays)} rays that were probed (estimate).",
            f"With U = {best.curve.name}: λ = {best.rate:.4g} and b = {best.offset:.3g} (estimates).",
        ]
    if result.obstruction:
        reason, ray = result.obstruction
        return [
            f"Not geometrically ergodic (estimate): {reason}. If that tail holds mass, {UNTRUSTED}",
            _format_failure(result, ray, names),
        ]
    return [
        "Undecided: no drift function was seen to hold along every ray, which proves nothing. "
        "Try `function`, or a larger `max_evals`."
    ]


def _format_upper_bound(result: DriftMeasurements) -> str:
    if result.certificate is None:
        return "Upper bound: none, without a drift condition."
    level, overlap, steps = result.certificate.best_set
    needs = f"The small set must reach U > {result.certificate.min_level:.3g}"
    if result.overlaps is None:
        return f"Upper bound: none. {needs}, and ε needs this kernel's transition density."
    if steps == math.inf:
        return f"Upper bound: vacuous. {needs}, where ε is too small to matter in 1e9 steps."
    return (
        f"Upper bound (estimate): on U ≤ {level:.3g}, ε = {overlap:.3g}, "
        f"so TV is under 0.01 by t = {format_count(steps)}."
    )


def _format_rejected_drops(result: DriftMeasurements) -> list[str]:
    cut = [
        result.peak - point.state.logp
        for point in result.ray_points
        if point.diverging > 0.5 and point.weights.mean() > 0.5
    ]
    if not (result.certificate and cut):
        return []
    return [
        f"PyMC itself rejects the drops in energy that begin {format_count(min(cut))} under the mode's log "
        "density, so don't start a chain there."
    ]


def format_drift(result: DriftMeasurements, names: Names) -> list[str]:
    accept = format_from_log(result.at_peak.log_value, 3)
    lower = f"Lower bound (estimate): from the mode, TV ≥ (1 − A)^t with A = {accept}."
    return [
        *_format_verdict(result, names),
        lower,
        _format_upper_bound(result),
        *result.notes,
        *_format_rejected_drops(result),
    ]


def draw_drift(data: xr.Dataset, ax: Any) -> Any:
    ax = get_axes(ax)
    data = data.isel(station=data["drop"].values > 0)
    for number, name in enumerate(data["function"].values):
        for ray, part in data.sel(function=name).groupby("ray"):
            label = None if ray else f"U = {name}"
            ax.plot(part["drop"], part["ratio"], ".-", color=f"C{number}", ms=3, lw=1, alpha=0.8, label=label)
    ax.axhline(1, color="gray", ls=":", label="no drift")
    if len(marked := data["drop"].values[data["diverging"].values > 0.5]):
        ax.plot(marked, np.full(len(marked), 1.4), "|", color="C3", ms=12, label="most transitions diverge")
    ax.set(xscale="log", xlabel="log density under the mode's, along each ray")
    ax.set(ylim=(-0.05, 1.5), ylabel="(1 + PU) / (1 + U)")
    add_legend(ax)
    return ax


def draw_tv_bounds(data: xr.Dataset, ax: Any) -> Any:
    ax, steps, lower, upper = get_axes(ax), data["t"].values, data["tv_lower"].values, data["tv_upper"].values
    vacuous = upper.min() > 0.01
    status = "vacuous" if vacuous else "estimate"
    ax.plot(steps, upper, color="C1", label=f"upper bound, Rosenthal ({status})")
    ax.plot(steps, lower, color="C0", label="lower bound, (1 − A)$^t$ (estimate)")
    ax.fill_between(steps, lower, upper, color="gray", alpha=0.12, lw=0)
    # The axis ends a little after the higher informative curve leaves the plot.
    last = steps[min(len(steps) - 1, ((lower if vacuous else upper) > _FLOOR).sum() + 4)]
    ax.set(xscale="log", xlim=(1, last), xlabel="steps from the mode")
    ax.set(yscale="log", ylim=(_FLOOR, 2), ylabel="total variation")
    add_legend(ax)
    return ax
