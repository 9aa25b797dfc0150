"""A quadratic in the latent coordinates, whose curvature is a sum of terms that each depend on one scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..core.arrays import Array, Index, copy_with
from ..core.density import LogDensity, is_regular
from ..core.outcome import Skipped
from ..laplace.curvature import (
    Hessian,
    find_pattern,
    get_conditional_scale,
    measure_hessian,
    measure_refined_hessian,
)

_MAX_DENSE = 600
_NEGLIGIBLE_CORRELATION = 1e-5
"""A smaller partial correlation is treated as finite-difference error."""
_MIN_CHANGE = 0.1
"""The minimum relative change of a diagonal entry per unit of a scale."""
_MIN_RIDGE_R_SQUARED = 0.9
_RATES = (1.0, 6.0)
"""The range of exponents. A log variance has 1 and a log sd has 2; far more is no power law."""


@dataclass(frozen=True, eq=False)
class Quadratic:
    """With u and g counted from the anchor, and weights w = (1, exp(rates·g[followed])), the gradient in u is

    Σ w[k] (slopes[k] − matrices[k] u) + coupling g.
    """

    matrices: list[Any]
    slopes: list[Array]
    coupling: Array
    followed: list[int]
    rates: list[float]


def _convert_to_sparse(hessian: Hessian) -> Any:
    banded, dense, size = hessian.pattern.banded, hessian.pattern.dense, hessian.pattern.size
    columns = hessian.columns.copy()
    columns[dense] /= 2
    rows, cols, values = [np.repeat(np.arange(size), len(dense))], [np.tile(dense, size)], [columns.ravel()]
    for offset, band in enumerate(hessian.band[: len(banded)]):
        rows.append(banded[offset:])
        cols.append(banded[: len(banded) - offset])
        values.append(band[: len(banded) - offset] / (1 if offset else 2))
    row, col, value = np.concatenate(rows), np.concatenate(cols), np.concatenate(values)
    sizes = np.sqrt(np.abs(hessian.diagonal))
    kept = np.abs(value) > _NEGLIGIBLE_CORRELATION * sizes[row] * sizes[col]
    half = scipy.sparse.csr_array((value[kept], (row[kept], col[kept])), shape=(size, size))
    return half + half.T


def _fit_power_law(below: Array, here: Array, above: Array, step: float) -> tuple[float, float] | None:
    """Fit an exponential term to three diagonals `step` apart. Return its rate, and 2 sinh(rate × step)."""
    size = np.abs(below) + np.abs(here) + np.abs(above) + 1e-300
    up, down = (above - here) / size, (here - below) / size
    if 3 * np.abs(up + down).max() < 2 * step * _MIN_CHANGE:
        return None
    fitted = abs(np.log(np.linalg.norm(up) / (np.linalg.norm(down) + 1e-300) + 1e-300)) / step
    rate = np.copysign(np.clip(fitted, *_RATES), (up + down) @ np.abs(up + down))
    # No term may outweigh the whole, so a larger one is made smaller and steeper.
    fractions = (above - below) / (2 * np.sinh(rate * step)) / (np.abs(here) + 1e-300)
    rate *= np.clip(np.quantile(fractions[np.abs(up + down) >= np.abs(up + down).max() / 10], 0.75), 1, 3)
    return float(rate), 2 * np.sinh(rate * step)


def _fit_ridge_slopes(rows: Array, latent_indices: Index, scales: Index) -> Array:
    """Return regression slopes with shape (scale, latent), and 0 where the pair forms no ridge."""
    scale_values = rows[:, scales] - rows[:, scales].mean(axis=0)
    latent_values = rows[:, latent_indices] - rows[:, latent_indices].mean(axis=0)
    products, squares = scale_values.T @ latent_values, (scale_values**2).sum(axis=0)[:, None] + 1e-300
    is_on_ridge = products**2 > _MIN_RIDGE_R_SQUARED * squares * (latent_values**2).sum(axis=0)
    return products / squares * is_on_ridge


def fit_quadratic(
    density: LogDensity, rows: Array, anchor: Array, widths: Array, latent_indices: Index, scales: Index
) -> Quadratic:
    """Fit to the curvature of `density` at `anchor`, and at a step to each side in each of the `scales`.

    `rows` are draws, and `widths` their sds.
    """

    def measure_shifted(k: int, step: float, drift: Array) -> tuple[Any, Array] | None:
        """Return the curvature at the shifted point, and the gradient that it implies at the anchor."""
        x = copy_with(anchor, k, anchor[k] + step)
        state = (part := density.restrict(latent_indices, x)).state(x[latent_indices] + step * drift)
        if not is_regular(state):
            return None
        matrix = _convert_to_sparse(measure_hessian(part, state, scale, pattern))
        return matrix, state.grad + matrix @ (step * drift)

    part = density.restrict(latent_indices, anchor)
    if not is_regular(state := part.state(anchor[latent_indices])):
        raise Skipped("the density has no finite gradient at the middle of the posterior")
    pattern = find_pattern(part, state, widths[latent_indices], _MAX_DENSE)
    hessian = measure_refined_hessian(part, state, widths[latent_indices], pattern)
    scale = np.minimum(get_conditional_scale(hessian, widths[latent_indices]), widths[latent_indices])
    curvature = _convert_to_sparse(measure_hessian(part, state, scale, pattern))
    slope = state.grad
    quadratic = Quadratic([curvature], [slope], np.zeros((len(latent_indices), len(scales))), [], [])
    drifts = _fit_ridge_slopes(rows, latent_indices, scales)
    for column, (k, drift) in enumerate(zip(scales, drifts, strict=True)):
        step = min(0.5, 2 * widths[k])
        below, above = measure_shifted(k, -step, drift), measure_shifted(k, step, drift)
        if not (below and above):
            continue
        change = above[1] - below[1]
        if law := _fit_power_law(below[0].diagonal(), curvature.diagonal(), above[0].diagonal(), step):
            rate, divisor = law
            quadratic.matrices.append((above[0] - below[0]) / divisor)
            quadratic.slopes.append((above[1] + below[1] - 2 * slope) / (2 * np.cosh(rate * step) - 2))
            quadratic.matrices[0] = quadratic.matrices[0] - quadratic.matrices[-1]
            quadratic.slopes[0] = quadratic.slopes[0] - quadratic.slopes[-1]
            quadratic.followed.append(column)
            quadratic.rates.append(rate)
            change = change - divisor * quadratic.slopes[-1]
        # The gradient's change over one sd of the scale, in sds of a latent coordinate.
        if np.abs(change * scale).max() * widths[k] / (2 * step) > 0.01:
            quadratic.coupling[:, column] = change / (2 * step)
    return quadratic
