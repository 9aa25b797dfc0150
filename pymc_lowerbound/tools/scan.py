"""Which settings of a step could work, before any run."""

from concurrent.futures import Executor
from functools import cached_property, partial
from numbers import Real
from statistics import geometric_mean
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator
from pymc.step_methods.compound import CompoundStep

from ..bounds.efficiency import compute_ess_ceiling
from ..core.arrays import Array, suppress_warnings
from ..core.budget import require_budget
from ..core.density import LogDensity
from ..core.parallel import require_executor
from ..core.sampler import Sampler
from ..core.seeds import consume_seed, derive_generator
from ..estimators.coupling import (
    MIN_PAIRS,
    PairRunner,
    get_coupling_obstacle,
    meets_exactly,
    run_lagged_pairs,
)
from ..interop.model import FlatModel
from ..interop.setup import bind_step
from ..laplace.typical import PosteriorDraws
from ..report.coupling import Coupling
from ..report.progress import show_progress
from ..steps.fixed import build_fixed_step
from ..steps.model_points import find_model_optimum, find_model_typical_points, get_initial_point
from .scan_grid import apply_scaling_rule, apply_setting, build_default_grid, get_setting, resolve_setting
from .scan_moves import Totals, estimate_log_accepts, is_first_faster, measure_moves
from .scan_view import draw_scan, format_scan
from .simulation import reaches_typical_set, simulate_warmup

_DEFAULT_EVALUATIONS, _COUPLING_EVALUATIONS = 20_000, 200_000
_MIN_EFFICIENCY_RATIO = 1 / 20
"""Relative to the best efficiency. The ceilings are approximate, so only a wide gap rules a value out."""
_TIE_RATIO = 0.9
"""The smallest value this close to the best is preferred, since the ceiling can't see rare sticky points."""


class Scan:
    """A and the ESS ceiling over a grid of one setting. Every figure is an estimate.

    Attributes
    ----------
    window : tuple of float
        The least and greatest setting whose ceiling on ESS per evaluation is within 20 times of the best.
    best : float
        The setting of `recommended`; if that step tunes, the value that warm-up would give it.
    coupling : Coupling or None
        Coupled pairs of `recommended`, from the model's initial point or, if it tunes, from typical points.
        None if the step doesn't move every variable.
    """

    def __init__(
        self,
        data: xr.Dataset,
        step: Any,
        substeps: list[Any],
        sampler: Sampler,
        flat: FlatModel,
        coupling: Coupling | None,
    ) -> None:
        self.coupling = coupling
        self._data = data
        self._step = step
        self._substeps = substeps
        self._sampler = sampler
        self._flat = flat
        self.setting = data.attrs["setting"]
        self.best = data.attrs["best"]
        self.window = tuple(data.attrs["window"])

    def step_at(self, value: float) -> Any:
        """A step with this value of the setting, which doesn't tune, ready for `pm.sample`."""
        pairs = zip(self._substeps, apply_setting(self._sampler, self.setting, value), strict=True)
        with self._flat.model:
            steps = [build_fixed_step(substep, block, self._flat) for substep, block in pairs]
        return steps[0] if len(steps) == 1 else CompoundStep(steps)

    @cached_property
    def recommended(self) -> Any:
        """`step_at(best)`, or the scanned step itself if no fixed step would do better."""
        return self._step if self._data.attrs["recommended"] == "own" else self.step_at(self.best)

    def to_xarray(self) -> xr.Dataset:
        """Every figure, over the grid."""
        return self._data.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw A and the ESS ceiling against the setting, and return the axes."""
        return draw_scan(self.to_xarray(), ax)

    def __repr__(self) -> str:
        return format_scan(self.to_xarray(), self.coupling)


def _find_window(grid: Array, efficiency: Array) -> list[float]:
    """Return the contiguous range of efficient values around the best. Isolated ones are noise."""
    poor = efficiency < _MIN_EFFICIENCY_RATIO * efficiency.max()
    runs = np.cumsum(poor)
    kept = grid[(runs == runs[np.argmax(efficiency)]) & ~poor]
    return [float(kept[0]), float(kept[-1])]


def _has_laplace_covariance(sampler: Sampler, typical: PosteriorDraws) -> bool:
    """Return True if warm-up would estimate a covariance that Laplace's approximation already gives."""
    learns = any(block.tuning and block.tuning.metric == "covariance" for block in sampler)
    return learns and typical.source == "laplace"


def _couple_chains(
    sampler: Sampler,
    target: LogDensity,
    typical: PosteriorDraws,
    start: Array | None,
    max_evaluations: float,
    executor: Executor | None,
    rng: Generator,
) -> Coupling | None:
    if get_coupling_obstacle(sampler, target.size):
        return None
    runner = PairRunner.from_draws(sampler, typical)
    lagged = run_lagged_pairs(runner, target, typical, start, rng, MIN_PAIRS, None, max_evaluations, executor)
    return Coupling.from_pairs(lagged, meets_exactly(sampler))


def scan(
    step: Any,
    *,
    executor: Executor | None = None,
    setting: str | None = None,
    grid: Any = None,
    draws: int = 4000,
    model: Any = None,
    max_evals: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Scan:
    """Measure A and the ESS ceiling over a grid of one setting, and recommend a value.

    A step that has yet to tune is taken as 1,000 steps of warm-up would leave it. Its own value is kept
    unless another is clearly faster.

    Parameters
    ----------
    step : RandomWalk, MALA, pm.Metropolis, pm.HamiltonianMC or pm.NUTS
        The step to tune.
    executor : concurrent.futures.Executor, optional
        Runs the grid's evaluations, with the same result. For dask, pass `client.get_executor()`.
    setting : "h", "scaling", "step_size" or "path_length", optional
        By default the one that sets the size of the step.
    grid : array, optional
        By default a wide range around the optimal-scaling rule.
    draws : int
        The draws of all chains together, for the ESS ceiling.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    max_evals : int, optional
        About how many evaluations to use, 20,000 by default. The coupled pairs take up to half as many again,
        or by default up to 200,000.
    random_seed : int or Generator, optional
        The same seed and budget give the same result.
    progressbar : bool
        Whether to show a bar once the work has taken two seconds.

    Returns
    -------
    Scan
        The window of settings that could work, and a step to use.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     low, high = plb.scan(plb.RandomWalk(h=1e4, adapt=False), random_seed=1).window
    >>> bool(low < 2.38**2 / 2 < high < 1e4)
    True
    """
    require_budget(max_evals)
    if not (isinstance(draws, Real) and float(draws) >= 1):
        raise ValueError(f"`draws` must be a positive number, and is {draws!r}.")
    if grid is not None:
        grid = np.unique(np.asarray(grid, dtype=float))
        if not len(grid) or not (np.isfinite(grid) & (grid > 0)).all():
            raise ValueError(f"`grid` must hold positive numbers, and is {grid}.")
    require_executor(executor)
    budget = max_evals or _DEFAULT_EVALUATIONS
    rng = derive_generator(consume_seed(random_seed))
    with suppress_warnings():
        flat, target, setup = bind_step(step, model)
        setting = resolve_setting(setup.sampler, setting)
        with show_progress(target.counter, "Scanning", progressbar):
            typical = find_model_typical_points(flat, target, budget / 5, rng)
            optimum = find_model_optimum(flat, target, budget / 10)
            start = get_initial_point(flat, target)
            tuned = setup.sampler
            if setup.has_yet_to_tune:
                tuned = simulate_warmup(tuned, target, typical, rng)
            rule = geometric_mean(apply_scaling_rule(block, setting, typical) for block in tuned)
            grid = build_default_grid(tuned, setting, rule) if grid is None else grid
            samplers = [apply_setting(tuned, setting, value) for value in grid]
            totals = Totals.sum_batches(measure_moves(samplers, target, typical, budget / 2, executor, rng))
            at_mode = [np.nan] * len(grid)
            if optimum.is_mode:
                at_mode = estimate_log_accepts(samplers, target, optimum.x, budget / 5, executor, rng)

            row = np.argmax(totals.efficiency >= _TIE_RATIO * totals.efficiency.max())
            # The maximum of noisy estimates is biased upward, so it is compared on new transitions.
            paired = measure_moves([samplers[row], tuned], target, typical, budget / 4, executor, rng)
            faster = is_first_faster(paired)
            converges = partial(reaches_typical_set, target, start, typical, budget / 5, rng)
            fails_to_converge = not converges(samplers[row] if faster else tuned)
            if any(block.tuning for block in tuned):
                keep = fails_to_converge or not (faster or _has_laplace_covariance(tuned, typical))
            else:
                keep = fails_to_converge and faster and converges(tuned)
            recommended = tuned if keep or not faster else samplers[row]
            # A tuned step may stick at a start from before warm-up, which no chain of it would have.
            is_started = not (fails_to_converge or (keep and setup.has_yet_to_tune))
            pair_budget = max_evals / 2 if max_evals else _COUPLING_EVALUATIONS
            coupling = _couple_chains(
                recommended, target, typical, start if is_started else None, pair_budget, executor, rng
            )
    columns = {
        "log_accept_mode": at_mode,
        "accept_typical": np.minimum(totals.accept / totals.visits, 1),
        "ess_ceiling": compute_ess_ceiling(totals.times, draws),
        "ess_per_evaluation": totals.efficiency,
    }
    current = get_setting(tuned, setting)
    fastest = float(grid[row]) if faster else current
    attrs = {
        "kernel": tuned[0].kernel.name,
        "setting": setting,
        "rule": rule,
        "draws": draws,
        "covariance": "adapted" if tuned[0].tuning and setup.has_yet_to_tune else "given",
        "evaluations": target.counter.count,
        "window": _find_window(grid, totals.efficiency),
        "current": current,
        "fastest": fastest,
        "stranded": int(fails_to_converge),
        "best": current if keep else fastest,
        "recommended": "own" if keep else "fixed",
        "start": "initial point" if is_started else "typical points",
    }
    data = xr.Dataset({name: (setting, column) for name, column in columns.items()}, {setting: grid}, attrs)
    return Scan(data, step, setup.substeps, tuned, flat, coupling)
