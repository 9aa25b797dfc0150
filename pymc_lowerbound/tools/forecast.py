"""A at the mode as the data grow, from the likelihood raised to a power."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, Index, Mask, copy_with
from ..core.density import LogDensity
from ..core.estimate import Estimate
from ..core.sampler import Sampler
from ..estimators.acceptance import estimate_sampler_acceptance
from ..laplace.curvature import MAX_DENSE
from ..laplace.optimum import NO_MODE, Optimum, find_optimum
from ..laplace.precision import Precision
from ..laplace.typical import PosteriorDraws
from .information import Split
from .simulation import simulate_warmup

FAILING_ACCEPTANCE = 1e-3
"""A chain then waits at the mode for as long as a default run lasts."""
TIMES = np.logspace(0, 6, 7)
_TYPICAL_POINTS = 100
"""As many as predicting a warm-up draws at once."""


def tune_near_mode(
    sampler: Sampler, target: LogDensity, x: Array, free: Index, precision: Precision, rng: Generator
) -> Sampler:
    """Predict the warm-up of `sampler`, from Laplace's approximation over the `free` coordinates at `x`."""
    points = precision.compute_points(x, free, rng.standard_normal((_TYPICAL_POINTS, len(free))))
    scale = copy_with(np.zeros(len(x)), free, precision.marginal_scale)
    return simulate_warmup(sampler, target, PosteriorDraws(points, scale, precision, free, "laplace"), rng)


def _drop_coordinates(sampler: Sampler, left_out: Mask) -> Sampler:
    blocks = []
    for block in sampler:
        kernel, kept = block.kernel, np.flatnonzero(~left_out[block.index])
        if len(kept) == len(block.index):
            blocks.append(block)
        elif len(kept) and kernel.has_metric and kernel.geometry:
            kernel = kernel.replace_metric(kernel.geometry.get_marginal(kept))
            blocks.append(replace(block, index=block.index[kept], kernel=kernel))
    return tuple(blocks)


class Forecast:
    """The `fixed` coordinates stay at the current mode. If `tunes`, warm-up is predicted for each size."""

    def __init__(
        self, split: Split, sampler: Sampler, tunes: bool, optimum: Optimum, fixed: Mask, seed: int
    ) -> None:
        self.split, self.sampler, self.tunes = split, _drop_coordinates(sampler, fixed), tunes
        self.optimum, self.seed = optimum, seed
        self.free = np.flatnonzero(~fixed)
        self.preconditioner = None if fixed.any() else optimum.precision
        self._optima: dict[float, Optimum] = {}

    def estimate_at(self, times: float, rtol: float, factor: float = 1.0) -> Estimate:
        """Estimate A with `times` as much data, and moves `factor` times as long."""
        target = self.split.build_density(1, times)
        free = self.free
        x = self.optimum.x.copy()
        if times not in self._optima:
            part = target.restrict(free, x)
            self._optima[times] = find_optimum(part, x[free], 1000, MAX_DENSE, self.preconditioner)
        if not (optimum := self._optima[times]).is_mode or optimum.precision is None:
            note = f"With that much data {NO_MODE[optimum.ending]}."
            return Estimate(math.nan, math.inf, False, 1.0, 1.0, 0, note=note)
        x[free] = optimum.x
        rng = np.random.default_rng(self.seed)
        sampler = tuple(block.rescale(factor) for block in self.sampler)
        if self.tunes:
            sampler = tune_near_mode(sampler, target, x, free, optimum.precision, rng)
        return estimate_sampler_acceptance(sampler, target, x, rng, rtol, 4 / rtol**2)[0]

    def find_failure(self) -> tuple[list[float], float]:
        """Return log A at each of `TIMES` until it fails, and the multiple of the data at which it does."""
        logs = []
        limit = math.log(FAILING_ACCEPTANCE)
        for times in TIMES:
            logs.append(self.estimate_at(times, 0.1).log_value)
            if not logs[-1] > limit:
                break
        if not logs[-1] <= limit:
            return logs, math.inf if logs[-1] > limit else math.nan
        low, high = TIMES[max(len(logs) - 2, 0)], TIMES[len(logs) - 1]
        for _ in range(4 if high > low else 0):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.estimate_at(middle, 0.1).log_value > limit else (low, middle)
        return logs, math.sqrt(low * high)
