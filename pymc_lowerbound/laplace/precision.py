"""A Hessian factored, so that it can serve as a metric or as Laplace's approximation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np

from ..core.arrays import Array, Index
from ..core.compiled import add_scaled, compile_helper, compile_routine, dot, to_vector
from ..core.factor import Factor, get_band_shape, solve_band, spread_into, transform_gradient_into
from .curvature import Hessian, Pattern
from .hessian import Sparsity, compute_conditional_scale

_RIDGES = (0.0, 1e-8, 1e-4, 1e-2, 1.0)
"""Added in turn to the band's diagonal, relative to it, until it is positive definite."""
_SPREAD, _TRANSFORM_GRADIENT, _WHITEN = range(3)
_VARIANCE_SAMPLE_COUNT = 200
_OBJECT_MODE: Any = {"_nrt": True, "nogil": False}


@compile_helper
def _factor_band(factor: Factor, blocks: Array, scale: Array) -> bool:
    """Write the band's Cholesky factor, or else its diagonal's. Return True if the band had to be changed."""
    (lower, order), (size, band_count) = factor, get_band_shape(factor)
    for attempt in range(len(_RIDGES) + 1):
        is_positive, is_changed, is_diagonal = True, attempt > 0, attempt == len(_RIDGES)
        for k in range(size):
            for offset in range(min(band_count, size - k)):
                value = 0.0 if is_diagonal else blocks[offset, k]
                if offset == 0:
                    value = (1 + _RIDGES[attempt % len(_RIDGES)]) / scale[order[k]] ** 2
                for back in range(1, min(band_count - offset, k + 1)):
                    value -= lower[back, k - back] * lower[back + offset, k - back]
                lower[offset, k] = value / lower[0, k] if offset else np.sqrt(value)
            is_positive &= lower[0, k] > 0
            is_changed |= blocks[0, k] <= 0
        if is_positive:
            return is_changed
    return True


@compile_helper
def _factor_dense(rows: Array, matrix: Array) -> bool:
    """Write the Cholesky factor of `matrix` to the last columns of `rows`. Return False if there is none."""
    first = rows.shape[1] - len(matrix)
    for k in range(len(matrix)):
        for j in range(k + 1):
            value = matrix[k, j] - dot(rows[k][first : first + j], rows[j][first:])
            if j == k and not value > 0:
                return False
            rows[k, first + j] = value / rows[j, first + j] if j < k else np.sqrt(value)
    return True


def _flip_eigenvalues(matrix: Array) -> None:
    values, vectors = np.linalg.eigh(matrix)
    matrix[:] = (vectors * np.maximum(np.abs(values), 1e-10 * max(1, np.abs(values).max()))) @ vectors.T


@numba.njit(**_OBJECT_MODE)
def _make_positive_definite(matrix: Array) -> None:
    """This is rare, so it is left to NumPy."""
    with numba.objmode():
        _flip_eigenvalues(matrix)


@compile_routine
def factor_blocks(
    factor: Factor, scale: Array, blocks: Array, sparsity: Sparsity, schur: Array
) -> tuple[float, bool]:
    """Fill `factor`, and update the guess `scale`. Return `log_det` and `repaired` of `Precision`."""
    (lower, order), (band_size, band_count) = factor, get_band_shape(factor)
    compute_conditional_scale(scale, blocks, sparsity, scale)
    was_repaired = _factor_band(factor, blocks, scale)
    rows, dense, log_det = lower[band_count:], order[band_size:], 0.0
    for k in range(band_size):
        log_det += 2 * np.log(lower[0, k])
    for k in range(len(schur)):
        for j in range(band_size):
            rows[k, j] = blocks[band_count + k, order[j]]
        solve_band(lower, band_size, band_count, rows[k])
        for j in range(k + 1):
            value = blocks[band_count + k, dense[j]] - dot(rows[k][:band_size], rows[j])
            value *= scale[dense[k]] * scale[dense[j]]
            schur[k, j] = schur[j, k] = value if abs(value) < np.inf else 0.0
    for _ in range(2):
        if _factor_dense(rows, schur):
            break
        _make_positive_definite(schur)
        was_repaired = True
    for k in range(len(schur)):
        for j in range(band_size, band_size + k + 1):
            rows[k, j] /= scale[dense[k]]
        log_det += 2 * np.log(rows[k, band_size + k])
    return log_det, was_repaired


@compile_helper
def whiten_into(out: Array, factor: Factor, displacement: Array) -> None:
    """Set `out` to Rᵀ `displacement`."""
    (matrix, order), (band_size, band_count) = factor, get_band_shape(factor)
    work = matrix[len(matrix) - 1]
    for k in range(len(out)):
        work[k] = 0.0
        for offset in range(min(band_count, band_size - k)):
            work[k] += matrix[offset, k] * displacement[order[k + offset]]
    for k in range(band_size, len(out)):
        add_scaled(work, work, displacement[order[k]], matrix[band_count + k - band_size])
    for k in range(len(out)):
        out[order[k]] = work[k]


@compile_routine
def _apply_to_rows(out: Array, operation: int, factor: Factor, rows: Array) -> None:
    for k in range(len(rows)):
        if operation == _SPREAD:
            spread_into(out[k], factor, rows[k])
        elif operation == _TRANSFORM_GRADIENT:
            transform_gradient_into(out[k], factor, rows[k])
        else:
            whiten_into(out[k], factor, rows[k])


def allocate_factor(pattern: Pattern) -> tuple[Factor, Array]:
    """Return the `factor` and `schur` of `factor_blocks`."""
    matrix = np.zeros((pattern.bandwidth + len(pattern.dense) + 2, pattern.size))
    return (matrix, pattern.sparsity[0]), np.empty((len(pattern.dense),) * 2)


@dataclass(frozen=True, eq=False)
class Precision:
    """A positive definite substitute for a Hessian, factored as R Rᵀ. It is a `Root` of the covariance.

    The factor is Cholesky's, which varies smoothly with the matrix.
    """

    hessian: Hessian
    scale: Array
    """Each coordinate's standard deviation given the others."""
    factor: Factor
    log_det: float
    repaired: bool
    """Whether the Hessian wasn't positive definite."""

    @property
    def pattern(self) -> Pattern:
        return self.hessian.pattern

    @property
    def size(self) -> int:
        return len(self.scale)

    def _apply(self, operation: int, values: Array) -> Array:
        rows = to_vector(values).reshape(-1, self.size)
        _apply_to_rows(out := np.empty_like(rows), operation, self.factor, rows)
        return out.reshape(values.shape)

    def spread(self, noise: Array) -> Array:
        return self._apply(_SPREAD, noise)

    def transform_gradient(self, gradient: Array) -> Array:
        return self._apply(_TRANSFORM_GRADIENT, gradient)

    def whiten(self, displacement: Array) -> Array:
        return self._apply(_WHITEN, displacement)

    def solve(self, gradient: Array) -> Array:
        return self.spread(self.transform_gradient(gradient))

    def compute_points(self, centre: Array, free: Index, noise: Array) -> Array:
        """Map rows of white `noise` to points that differ from `centre` only in the `free` coordinates."""
        points = np.tile(centre, (len(noise), 1))
        points[:, free] += self.spread(noise)
        return points

    def get_unit_rows(self, indices: Index) -> Array:
        return np.equal.outer(indices, np.arange(self.size)).astype(float)

    @cached_property
    def marginal_scale(self) -> Array:
        """Exact unless the band has off-diagonals."""
        if self.pattern.bandwidth:
            noise = np.random.default_rng(0).standard_normal((_VARIANCE_SAMPLE_COUNT, self.size))
            return np.sqrt((self.spread(noise) ** 2).mean(axis=0))
        variances = (self.spread(self.get_unit_rows(self.pattern.dense)) ** 2).sum(axis=0)
        variances[self.pattern.banded] += self.factor[0][0, : len(self.pattern.banded)] ** -2.0
        return np.sqrt(variances)

    def covariance(self, indices: Index) -> Array:
        """Return the marginal covariance of the coordinates in `indices`."""
        rows = self.transform_gradient(self.get_unit_rows(indices))
        return rows @ rows.T


def factor_hessian(hessian: Hessian, previous_scale: Array) -> Precision:
    (factor, schur), scale = allocate_factor(hessian.pattern), to_vector(previous_scale)
    return Precision(
        hessian, scale, factor, *factor_blocks(factor, scale, hessian.blocks, hessian.pattern.sparsity, schur)
    )
