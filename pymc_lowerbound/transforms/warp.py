"""A bijector that decorrelates the scales and makes each nearly standard normal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from ..core.arrays import Array, Index, copy_with
from .vector import Vector

_KNOTS = np.linspace(-3.5, 3.5, 15)
_SOFTNESS = 0.15
_MIN_EXPLAINED = 0.15
"""The minimum R² of a regression between scales. A weaker one only adds noise to their marginals."""
_TEMPERING = 0.8
"""This exponent gives the fit heavier tails and lower barriers than the marginal, which is conservative."""
_PROFILES, _GRID = 6, 61


@dataclass(frozen=True, eq=False)
class Warp:
    """x = centre + mixing · f(y), where each slope of f is a weighted mean of positive `slopes`."""

    scales: Index
    centre: Array
    mixing: Array
    slopes: Array
    """Over (scale, interval between knots)."""

    def _evaluate_spline(self, y: Any) -> tuple[Any, Any]:
        """Return f(`y`) and its slope, for an array or a symbolic `y`."""
        library = scipy.special if isinstance(y, np.ndarray) else pt
        steps = np.diff(self.slopes)
        past = (y[..., None] - _KNOTS[1:-1]) / _SOFTNESS
        value = self.slopes[:, 0] * y + _SOFTNESS * (steps * library.softplus(past)).sum(axis=-1)
        return value, self.slopes[:, 0] + (steps * library.expit(past)).sum(axis=-1)

    def forward(self, y: Vector) -> tuple[Vector, Any]:
        value, slope = self._evaluate_spline(y[self.scales])
        diagonal = not np.tril(self.mixing, -1).any()
        value = value * np.diagonal(self.mixing) if diagonal else (self.mixing * value).sum(axis=1)
        return y.replace_at(self.scales, self.centre + value), pt.log(slope).sum()

    def inverse(self, points: Array) -> Array:
        requested = np.linalg.solve(self.mixing, (points[:, self.scales] - self.centre).T).T
        grid = np.linspace(-8, 8, 400)
        table = self._evaluate_spline(grid[:, None] * np.ones(len(self.scales)))[0]
        pairs = zip(requested.T, table.T, strict=True)
        y = np.transpose([np.interp(column, values, grid) for column, values in pairs])
        for _ in range(4):
            value, slope = self._evaluate_spline(y)
            y += (requested - value) / slope
        points = points.copy()
        points[:, self.scales] = y
        return points


def _fit_mixing(values: Array) -> Array:
    """Return the lower-triangular matrix of each column's regression on the preceding columns."""
    mixing, residuals = np.zeros((values.shape[1],) * 2), values.copy()
    for k, column in enumerate(values.T):
        for j in range(k):
            if (slope := residuals[:, j] @ column / len(column)) ** 2 > _MIN_EXPLAINED * column.var():
                mixing[k, j], residuals[:, k] = slope, residuals[:, k] - slope * residuals[:, j]
        mixing[k, k] = max(residuals[:, k].std(), 1e-12)
        residuals[:, k] /= mixing[k, k]
    return mixing


def _estimate_quantiles(
    log_density: Callable[[Array], Array], rows: Array, direction: Array, column: Array
) -> Array | None:
    """Return the quantiles at `_KNOTS` of the mean conditional density along `direction` through `rows`."""
    grid = 2 * np.sinh(np.linspace(-2.5, 2.5, _GRID))
    chosen = np.argsort(column)[np.linspace(0, len(column) - 1, 2 * _PROFILES + 1)[1::2].astype(int)]
    lines = rows[chosen, None] + (grid - column[chosen, None])[..., None] * direction
    logs = log_density(lines.reshape(-1, rows.shape[1])).reshape(len(chosen), -1)
    logs = logs[np.isfinite(logs.max(axis=1))]
    if not len(logs):
        return None
    fine = np.linspace(grid[0], grid[-1], 2000)
    logs = scipy.interpolate.pchip_interpolate(grid, np.maximum(logs.T - logs.max(axis=1), -60), fine).T
    masses = scipy.special.softmax(logs, axis=1)
    # If other coordinates pin this one, a few conditionals say little of its marginal.
    if np.mean(masses @ fine**2 - (masses @ fine) ** 2) < 0.5:
        return None
    cumulative = np.cumsum(masses.mean(axis=0) ** _TEMPERING)
    return np.interp(scipy.special.ndtr(_KNOTS), cumulative / cumulative[-1], fine)


def fit_warp(log_density: Callable[[Array], Array], rows: Array, scales: Index) -> Warp:
    """Fit a warp of `scales` to `rows`, which are approximate draws from `log_density`."""
    centre = rows[:, scales].mean(axis=0)
    mixing = _fit_mixing(rows[:, scales] - centre)
    warp = Warp(scales, centre, mixing, np.ones((len(scales), len(_KNOTS) - 1)))
    white = warp.inverse(rows)[:, scales]
    medians = np.zeros(len(scales))
    for k in range(len(scales)):
        direction = copy_with(np.zeros(rows.shape[1]), scales, mixing[:, k])
        if (knots := _estimate_quantiles(log_density, rows, direction, white[:, k])) is not None:
            warp.slopes[k] = np.maximum(np.diff(knots) / np.diff(_KNOTS), 0.02)
            medians[k] = knots[len(knots) // 2]
    origin_image = warp._evaluate_spline(np.zeros(len(scales)))[0]
    return replace(warp, centre=centre + mixing @ (medians - origin_image))
