"""Whether the posterior concentrates, and whether a step will still work on more data."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from ..bounds.lower import compute_log_concentration_bounds
from ..core.arrays import Array, suppress_warnings
from ..core.density import LogDensity
from ..core.estimate import Estimate, require_rtol
from ..core.formatting import format_count, format_from_log, format_list, wrap_text
from ..core.seeds import consume_seed, derive_generator
from ..interop import structure
from ..interop.model import FlatModel
from ..interop.setup import Setup, bind_step
from ..kernels.gaussian import RandomWalkKernel
from ..laplace.curvature import MAX_DENSE
from ..laplace.optimum import NO_MODE
from ..report.axes import add_legend, get_axes
from ..report.progress import show_progress
from ..steps.model_points import find_model_optimum
from . import schwartz
from .forecast import FAILING_ACCEPTANCE, TIMES, Forecast, tune_near_mode
from .information import Split, measure_information
from .schwartz import Condition

_TITLES = {
    "prior": "(i) The prior covers the fit",
    "identified": "(ii) The data identify it",
    "proper": "(iii) No mass escapes",
}


def _find_obstacle(flat: FlatModel, target: LogDensity, observations: int) -> str:
    """Return why the curvature at the mode can't be split into prior and likelihood, or an empty string."""
    if not observations:
        written = "A likelihood written as a Potential can't be told from the prior"
        return written if flat.model.potentials else "The model has no observed data"
    if target.discrete.any():
        return f"{flat.variable(int(np.argmax(target.discrete)))} is discrete, and has no curvature"
    if target.size > MAX_DENSE:
        return f"The curvature is a dense matrix, which is limited to {MAX_DENSE:,} parameters"
    optimum = find_model_optimum(flat, target)
    return "" if optimum.is_mode else f"There is no mode: {NO_MODE[optimum.ending]}"


def _require_times(times: Any) -> None:
    if isinstance(times, str) or not 0 < times < math.inf:
        raise ValueError(
            f"`times` multiplies the amount of data, and must be a positive number. It is {times!r}."
        )


class Concentration:
    """Analogues of Schwartz's conditions, and A at the mode as the data grow.

    Attributes
    ----------
    conditions : dict
        For `prior`, `identified` and `proper`: `holds` (true, false or None), `message` and `variables`.
    lambda0 : float
        The least λ₀ with H ⪰ (n / λ₀) I.
    log_bounds : tuple of float
        Logs of both upper bounds on A at the mode, for a Gaussian proposal.
    failing_size : float
        The number of observations at which A at the mode falls under 0.001; inf if a million times
        the data doesn't do that.
    left_out : list of str
        Variables whose number grows with the data. The forecast holds them fixed.
    """

    def __init__(self, flat: FlatModel, target: LogDensity, setup: Setup, rng: Generator) -> None:
        self._kernel, self._tunes = setup.sampler[0].kernel, setup.has_yet_to_tune
        self._forecast: Forecast | None = None
        self.observations = n = structure.count_observations(flat)
        self.left_out = structure.find_growing_variables(flat)
        self.lambda0 = self.failing_size = math.nan
        self.log_bounds = (math.nan, math.nan)
        proper, self._figures = schwartz.check_confinement(flat, target, rng)
        self._obstacle = _find_obstacle(flat, target, n)
        prior = identified = Condition(None, f"{self._obstacle}.")
        if not self._obstacle:
            split = Split(target, flat.compile_prior_and_likelihood(), n)
            optimum = find_model_optimum(flat, target)
            assert optimum.precision is not None
            information = measure_information(split, optimum, optimum.precision)
            prior, masses = schwartz.check_prior_support(flat, split, information, optimum.x, rng)
            identified, fractions = schwartz.check_identification(flat, information, n)
            self._figures |= masses | fractions
            fixed = flat.layout.get_mask(self.left_out)
            seed = int(rng.integers(2**62))
            if self._tunes:
                # The forecast's seed gives its tuning too, so the bounds and A are those of one kernel.
                forecast_rng = np.random.default_rng(seed)
                tuned = tune_near_mode(
                    setup.sampler, target, optimum.x, target.continuous, optimum.precision, forecast_rng
                )
                self._kernel = tuned[0].kernel
            self._compute_bounds(np.linalg.eigvalsh(information.posterior))
            self._extrapolate(Forecast(split, setup.sampler, self._tunes, optimum, fixed, seed))
        self.conditions = {"prior": prior, "identified": identified, "proper": proper}

    def _compute_bounds(self, curvatures: Array) -> None:
        kernel, size = self._kernel, len(curvatures)
        self.lambda0 = self.observations / float(curvatures[0])
        self._figures["curvature"] = ("eigenvalue", curvatures)
        if isinstance(kernel, RandomWalkKernel) and kernel.noise_size == size:
            self.log_bounds = compute_log_concentration_bounds(
                kernel.h, kernel.metric.log_det, np.log(curvatures).sum(), curvatures[0], size
            )

    def _extrapolate(self, forecast: Forecast) -> None:
        if forecast.sampler:
            logs, failing = forecast.find_failure()
            self._forecast, self.failing_size = forecast, self.observations * failing
            self._figures |= {"times": TIMES[: len(logs)], "log_accept": ("times", logs)}

    def _require_forecast(self) -> Forecast:
        if self._forecast is None:
            reason = self._obstacle or "Every variable of the step grows with the data"
            raise ValueError(f"No forecast can be made. {reason}.")
        return self._forecast

    def forecast(self, times: float, *, rtol: float = 0.01) -> Estimate:
        """A at the mode with `times` as much data, from the likelihood raised to that power."""
        _require_times(times)
        require_rtol(rtol)
        with suppress_warnings():
            estimate = self._require_forecast().estimate_at(float(times), rtol)
        held = f"{format_list(self.left_out)} grows with the data, and is held fixed." * bool(self.left_out)
        return replace(estimate, note=estimate.note or held)

    def holding_scale(self, times: float) -> float:
        """The h or step size that keeps the current A with `times` as much data, under the current metric."""
        _require_times(times)
        return self._kernel.rescale(times**-0.5).scale

    def to_xarray(self) -> xr.Dataset:
        """The forecast, and the figures behind each condition."""
        facts = {name: getattr(self, name) for name in ("observations", "lambda0", "failing_size")}
        facts |= {"log_bounds": list(self.log_bounds), "report": repr(self)}
        return xr.Dataset(self._figures).assign_attrs(facts)

    def plot(self, ax: Any = None) -> Any:
        """The lower bound 1 − A on the rate against n, for this tuning and for shorter steps."""
        forecast = self._require_forecast()
        kernel = self._kernel
        times = np.logspace(0, 3, 10)
        ax = get_axes(ax)
        factors: dict[str, Any] = {kernel.name: 1.0}
        if self._tunes:
            factors = {f"{kernel.name}, tuned for each n": 1.0}
        elif kernel.setting:
            factors = {f"{kernel.setting} = {kernel.rescale(f).scale:.2g}": f for f in (1, 0.1**0.5, 0.1)}
            factors[f"{kernel.setting} shrinking with n"] = times**-0.5
        with suppress_warnings():
            for label, factor in factors.items():
                rates = [1 - forecast.estimate_at(t, 0.05, f).value for t, f in np.broadcast(times, factor)]
                ax.plot(self.observations * times, rates, "o-", ms=3, label=label)
        ax.set(xscale="log", ylim=(0, 1.03), xlabel="observations, n", ylabel="rate ρ ≥ 1 − A(θ*) (estimate)")
        add_legend(ax)
        return ax

    def _format_forecast(self) -> str:
        if self.failing_size <= self.observations:
            when = f"That is under {FAILING_ACCEPTANCE} already."
        elif self.failing_size < math.inf:
            when = f"It falls under {FAILING_ACCEPTANCE} at n ≈ {format_count(self.failing_size)}."
        else:
            when = "No size was found at which it fails."
        text = f"A(θ*) is {format_from_log(self._figures['log_accept'][1][0])} (estimate). {when}"
        if self._tunes:
            return f"{text} At each size, the step is taken as warm-up would leave it."
        if (kernel := self._kernel).scale > 0:
            text += f" Ten times the data needs {kernel.setting} = {self.holding_scale(10):.2g} to keep it."
        return text

    def __repr__(self) -> str:
        lines = [f"{_TITLES[name]} (heuristic): {condition}" for name, condition in self.conditions.items()]
        if math.isfinite(self.lambda0):
            lines.append(f"With n = {self.observations:,}, λ₀ = {self.lambda0:.3g} (estimate).")
        if math.isfinite(self.log_bounds[0]):
            first, second = (
                format_from_log(bound) + " (vacuous)" * int(bound >= 0) for bound in self.log_bounds
            )
            lines.append(
                f"If Laplace's approximation holds within a factor of 2, A(θ*) ≤ {first} from H, "
                f"and ≤ {second} from λ₀ alone."
            )
        if self._forecast:
            lines.append(self._format_forecast())
        if self.left_out:
            lines.append(
                f"The forecast leaves out {format_list(self.left_out)}, whose number grows with the data."
            )
        return wrap_text("\n".join(lines))


def concentration(
    step: Any, *, model: Any = None, random_seed: Any = None, progressbar: bool = True
) -> Concentration:
    """Measure how the posterior concentrates, and forecast A on more data.

    A step that has yet to tune is taken as warm-up would leave it, on each amount of data.

    Parameters
    ----------
    step : step method
        The step to judge.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    random_seed : int or Generator, optional
        The same seed and budget give the same result.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.

    Returns
    -------
    Concentration
        Analogues of Schwartz's conditions, and the forecast.

    Examples
    --------
    With four times the data, the precision is 1 + 4 × 2, and so A = 1 / √(1 + 9h).

    >>> with pm.Model():
    ...     y = pm.Normal("y", pm.Normal("mean"), observed=[0.3, -0.1])
    ...     result = plb.concentration(plb.RandomWalk(h=11, adapt=False), random_seed=1)
    >>> round(result.forecast(4).value, 2)
    0.1
    """
    with suppress_warnings():
        flat, target, setup = bind_step(step, model)
        with show_progress(target.counter, "Measuring concentration", progressbar):
            return Concentration(flat, target, setup, derive_generator(consume_seed(random_seed)))
