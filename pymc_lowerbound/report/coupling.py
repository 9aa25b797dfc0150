"""Upper bounds from coupled chains, beside the lower bound from A."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..bounds import lower, upper
from ..core.arrays import Array
from ..core.formatting import format_list, format_steps, wrap_text
from ..estimators.coupling import MIN_PAIRS, LaggedPairs
from .axes import add_legend, get_axes
from .markup import render_box, render_page

_METRICS = {"tv": "total variation", "wasserstein": "Wasserstein distance, in posterior sds"}
_USUAL_DISTANCES = {"tv": lower.MIXING_DISTANCE, "wasserstein": 0.1}


class StartAcceptance(NamedTuple):
    """The inputs of the lower bounds at a fixed start."""

    log_accept: float
    log_atom: float
    log_constant: float
    """Of the Wasserstein bound, in posterior sds; NaN if there is none."""
    size: int

    def bound_distance(self, steps: Any, metric: str) -> Any:
        if metric == "tv":
            return lower.bound_total_variation(self.log_accept, steps, self.log_atom)
        return lower.bound_wasserstein(self.log_accept, steps, self.log_constant, self.size)

    def bound_log_steps(self, distance: float, metric: str) -> float:
        if metric == "tv":
            return lower.bound_log_steps(self.log_accept, distance, self.log_atom)
        log_steps = lower.bound_log_steps(self.log_accept, distance / math.exp(self.log_constant))
        return log_steps - math.log1p(1 / self.size)


@dataclass(frozen=True, eq=False, repr=False)
class Coupling:
    """How soon coupled chains meet, and the upper bounds that follow. `couple_chains` returns one.

    Every figure is an estimate, and covers only the region that the chains can reach.

    Attributes
    ----------
    meeting_times : array
        For each pair, the coupled transitions after the lag until it met; `inf` where it didn't.
    lag : int
        The transitions by which the first chain of a pair leads. Without one there is no bound.
    is_exact : bool
        Whether the chains meet exactly. Under HMC and NUTS they count as met within 1e-6 posterior sds.
    cut_off_count : int
        The pairs that the budget stopped before it was clear whether they would meet.
    """

    meeting_times: Array
    lag: int
    is_exact: bool
    cut_off_count: int = 0
    evaluations: int = 0
    _distances: Sequence[Array] = ()
    _obstacle: str = ""
    _start: StartAcceptance | None = None

    @classmethod
    def from_pairs(
        cls,
        lagged: LaggedPairs,
        is_exact: bool,
        alarm_codes: Sequence[str] = (),
        start: StartAcceptance | None = None,
    ) -> Coupling:
        pairs, obstacle = lagged.pairs, lagged.obstacle
        if alarm_codes:
            subject = "the alarms {} void" if len(alarm_codes) > 1 else "the alarm {} voids"
            obstacle = (
                f"{subject.format(format_list(alarm_codes))} it, since every pair may miss the same region"
            )
        counts = sum(pair.was_cut_off for pair in pairs), sum(pair.evaluation_count for pair in pairs)
        times, distances = np.array([p.meeting_time for p in pairs], float), [p.distances for p in pairs]
        return cls(times, lagged.lag, is_exact, *counts, distances, obstacle, start)

    @property
    def coalesced_fraction(self) -> float:
        """The fraction of the pairs that met."""
        return float(np.isfinite(self.meeting_times).mean())

    @property
    def _missing_bound_reason(self) -> str:
        if self._obstacle:
            return self._obstacle
        if self.cut_off_count:
            return f"{self.cut_off_count} were cut off, and a larger max_evals would let them finish"
        if self.coalesced_fraction < 1:
            return "it needs every pair to meet"
        return f"it needs at least {MIN_PAIRS} pairs" * (len(self.meeting_times) < MIN_PAIRS)

    @cached_property
    def upper_bounds(self) -> xr.Dataset:
        """`wasserstein`, and `tv` if `is_exact`, over `step`, with standard errors such as `tv_error`.

        They are NaN unless every pair met, there were at least 20, and no alarm voids them.
        """
        times, arrays = self.meeting_times, {}
        step_count = 2 * int(times[np.isfinite(times)].max(initial=0)) + 1
        for metric in list(_METRICS)[not self.is_exact :]:
            total, squares = np.full((2, step_count), np.nan if self._missing_bound_reason else 0.0)
            for distances in () if self._missing_bound_reason else self._distances:
                terms = (
                    upper.bound_tv_by_coupling(len(distances), self.lag, step_count)
                    if metric == "tv"
                    else upper.bound_wasserstein_by_coupling(distances, self.lag, step_count)
                )
                total, squares = total + terms, squares + terms**2
            mean = total / len(times)
            error = np.sqrt(np.maximum(squares / len(times) - mean**2, 0) / max(1, len(times) - 1))
            arrays[metric] = "step", np.minimum(mean, 1) if metric == "tv" else mean
            arrays[f"{metric}_error"] = "step", error
        return xr.Dataset(arrays, {"step": np.arange(step_count)})

    def _resolve_metric(self, metric: str | None) -> str:
        if metric not in (None, *_METRICS):
            raise ValueError(f'`metric` must be "tv" or "wasserstein", and is {metric!r}.')
        if metric == "tv" and not self.is_exact:
            raise ValueError('Under HMC and NUTS the chains never meet exactly, so use metric="wasserstein".')
        return metric or ("tv" if self.is_exact else "wasserstein")

    def compute_burn_in(self, distance: float, metric: str | None = None) -> int | None:
        """The steps after which the upper bound stays within `distance`, or None if there is no bound.

        `metric` is "tv" or "wasserstein"; by default total variation where the chains meet exactly.
        """
        metric = self._resolve_metric(metric)
        if isinstance(distance, str) or not 0 < distance < (1 if metric == "tv" else math.inf):
            raise ValueError(
                f"`distance` must be positive{', and under 1' * (metric == 'tv')}, and is {distance!r}."
            )
        if self._missing_bound_reason:
            return None
        return int(np.flatnonzero(self.upper_bounds[metric].values > distance).max(initial=-1)) + 1

    def _has_lower_bound(self, metric: str) -> bool:
        return self._start is not None and (metric == "tv" or not math.isnan(self._start.log_constant))

    def plot_bounds(
        self, ax: Any = None, *, metric: str | None = None, label: str = "", color: str = "C0"
    ) -> Any:
        """Draw the upper bound within two standard errors and, for a fixed start, the lower bound.

        `label` and `color` tell several results apart on the same `ax`. It returns the axes.
        """
        metric, prefix = self._resolve_metric(metric), f"{label}: " * bool(label)
        if self._missing_bound_reason:
            raise ValueError(f"There is no upper bound to plot: {self._missing_bound_reason}.")
        ax, bounds = get_axes(ax), self.upper_bounds.sel(step=slice(self.meeting_times.max()))
        steps, mean, error = (bounds[name].values for name in ("step", metric, f"{metric}_error"))
        ax.plot(steps, mean, color=color, label=f"{prefix}upper bound")
        band = np.clip([mean - 2 * error, mean + 2 * error], 0, 1 if metric == "tv" else None)
        ax.fill_between(steps, *band, color=color, alpha=0.2, lw=0)
        if self._start and self._has_lower_bound(metric):
            floor = self._start.bound_distance(steps, metric)
            ax.plot(steps, floor, "--", color=color, label=f"{prefix}lower bound")
        ax.set(xlabel="steps", ylabel=f"{_METRICS[metric]} (estimates)")
        add_legend(ax, ncols=3)
        return ax

    def format_bounds(self, origin: str = "") -> str:
        """Both bounds in one sentence. `origin` describes the starts."""
        metric = self._resolve_metric(None)
        distance = _USUAL_DISTANCES[metric]
        unit = "in total variation" if metric == "tv" else "posterior sd in Wasserstein distance"
        within = f"to come within {distance} {unit}"
        burn_in = self.compute_burn_in(distance)
        reason = f"There is no upper bound: {self._missing_bound_reason}."
        if not (self._start and self._has_lower_bound(metric)):
            origin = origin or ("this start" if self._start else "typical points")
            return reason if burn_in is None else f"From {origin}, about {burn_in:,} steps suffice {within}."
        log_steps = max(self._start.bound_log_steps(distance, metric), 0.0)
        needed = format_steps(log_steps)
        subject = "1 step is" if needed == "1" else f"{needed} steps are"
        text = f"From this start, at least {subject} needed {within}"
        if burn_in is None:
            return f"{text}. {reason}"
        # Within Monte Carlo error, two tight bounds can cross.
        return f"{text}, and about {format_steps(max(log_steps, math.log(max(burn_in, 1))))} suffice."

    def _format_paragraphs(self) -> list[str]:
        met, count = self.meeting_times[np.isfinite(self.meeting_times)], len(self.meeting_times)
        pairs = f"{len(met)} of {count} coupled pairs {'met' if self.is_exact else 'coalesced'}"
        if len(met):
            pairs += f", after {np.median(met):,.0f} transitions in the median and {met.max():,.0f} at most"
        pairs += f", with a lag of {self.lag:,}." if self.lag else "."
        scope = "The figures are estimates, and cover only the region that the chains can reach."
        if len(met) < count:
            scope = "Pairs that don't meet prove nothing by themselves."
        return [self.format_bounds(), f"{pairs} {scope}"]

    def __repr__(self) -> str:
        return wrap_text("\n\n".join(self._format_paragraphs()), "")

    def _repr_html_(self) -> str:
        headline, *remarks = self._format_paragraphs()
        return render_page([render_box("", f"<b>{escape(headline)}</b>")], remarks)
