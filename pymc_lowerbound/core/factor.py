"""A square root L of a covariance, in the forms that compiled code applies."""

from typing import Protocol

from .arrays import Array, Index
from .compiled import add_scaled, compile_helper, dot, fill, multiply_into

type Factor = tuple[Array, Index]
"""A matrix and an order. With an empty order, the matrix is L, or one row with L's diagonal.

Otherwise L is R⁻ᵀ, for a lower triangular R that is banded in its first rows. The order has the coordinate of
each row of R, and then the number of banded rows. The matrix has the band in LAPACK's lower form, then the
dense rows, and then a row of scratch space.
"""


class Root(Protocol):
    """Any L with L Lᵀ equal to a covariance. Each method takes a vector, or rows of them."""

    @property
    def factor(self) -> Factor: ...

    def spread(self, noise: Array) -> Array:
        """Return L `noise`, which maps white noise to a displacement."""

    def transform_gradient(self, gradient: Array) -> Array:
        """Return Lᵀ `gradient`, which is the gradient with respect to the noise."""

    def whiten(self, displacement: Array) -> Array:
        """Return L⁻¹ `displacement`."""


@compile_helper
def get_band_shape(factor: Factor) -> tuple[int, int]:
    """Return the number of banded rows of R, and the number of diagonals in its band."""
    matrix, order = factor
    band_size = order[len(order) - 1]
    return band_size, len(matrix) - 1 - (matrix.shape[1] - band_size)


@compile_helper
def solve_band(matrix: Array, band_size: int, band_count: int, values: Array) -> None:
    """Replace the leading `values` with B⁻¹ `values`, for the band B in the first rows of `matrix`."""
    for k in range(band_size):
        for offset in range(1, min(band_count, k + 1)):
            values[k] -= matrix[offset, k - offset] * values[k - offset]
        values[k] /= matrix[0, k]


@compile_helper
def spread_into(out: Array, factor: Factor, noise: Array) -> None:
    """Set `out` to L `noise`."""
    (matrix, order), size = factor, len(out)
    if len(order):
        band_size, band_count = get_band_shape(factor)
        work = matrix[len(matrix) - 1]
        for k in range(size):
            work[k] = noise[order[k]]
        for k in range(size - 1, band_size - 1, -1):
            row = matrix[band_count + k - band_size]
            work[k] /= row[k]
            add_scaled(work[:k], work, -work[k], row)
        for k in range(band_size - 1, -1, -1):
            for offset in range(1, min(band_count, band_size - k)):
                work[k] -= matrix[offset, k] * work[k + offset]
            work[k] /= matrix[0, k]
        for k in range(size):
            out[order[k]] = work[k]
    elif len(matrix) == 1:
        multiply_into(out, matrix[0], noise)
    else:
        for k in range(size):
            out[k] = dot(matrix[k], noise)


@compile_helper
def transform_gradient_into(out: Array, factor: Factor, gradient: Array) -> None:
    """Set `out` to Lᵀ `gradient`."""
    (matrix, order), size = factor, len(out)
    if len(order):
        band_size, band_count = get_band_shape(factor)
        work = matrix[len(matrix) - 1]
        for k in range(size):
            work[k] = gradient[order[k]]
        solve_band(matrix, band_size, band_count, work)
        for k in range(band_size, size):
            row = matrix[band_count + k - band_size]
            work[k] = (work[k] - dot(work[:k], row)) / row[k]
        for k in range(size):
            out[order[k]] = work[k]
    elif len(matrix) == 1:
        multiply_into(out, matrix[0], gradient)
    else:
        fill(out, 0.0)
        for k in range(size):
            add_scaled(out, out, gradient[k], matrix[k])


@compile_helper
def solve_into(out: Array, factor: Factor, gradient: Array, scratch: Array) -> None:
    """Set `out` to L Lᵀ `gradient`."""
    transform_gradient_into(scratch, factor, gradient)
    spread_into(out, factor, scratch)
