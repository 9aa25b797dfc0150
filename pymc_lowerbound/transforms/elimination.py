"""A Gaussian whose precision is a symbolic arrowhead, as a map from standard normal variables."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

_JITTER = 1e-11
"""Relative to the diagonal. It keeps each pivot positive where rounding would cancel it."""


def sum_products(terms: Any) -> Any:
    """Sum the products of the pairs in `terms`. None represents a structural zero."""
    products = [a * b for a, b in terms if a is not None and b is not None]
    return sum(products[1:], products[0]) if products else None


def _add(value: Any, other: Any, sign: int = 1) -> Any:
    if other is None:
        return value
    if value is None:
        return other if sign > 0 else -other
    return value + other if sign > 0 else value - other


def _subtract_products(value: Any, terms: Any) -> Any:
    return _add(value, sum_products(terms), -1)


def _divide(value: Any, divisor: Any) -> Any:
    """Propagate None, since a symbolic zero in a quotient makes PyTensor 2's rewrites loop forever."""
    return None if value is None else value / divisor


def to_column(vector: Any) -> Any:
    return vector if vector is None or not vector.ndim else vector[:, None]


class Elimination:
    """The density exp(gradient·z − z·Q z / 2), with Q Cholesky-factored from the blocks to the core.

    The blocks are lists by position in a block, of vectors over the blocks, so that every backend treats
    them as plain arithmetic. The factor is triangular with a positive diagonal, so the map is one-to-one.
    """

    def __init__(
        self, blocks: list[list[Any]], links: list[Any], core: Any, gradients: list[Any], core_grad: Any
    ) -> None:
        self.factor: list[list[Any]] = []
        self.links: list[Any] = []
        self.gradients: list[Any] = []
        schur = core
        for a, entries in enumerate(blocks):
            row: list[Any] = []
            for b, above in enumerate(self.factor):
                row.append(_divide(_subtract_products(entries[b], zip(row, above, strict=False)), above[b]))
            pivot = pt.sqrt(_subtract_products(entries[a] * (1 + _JITTER), zip(row, row, strict=True)))
            link = _subtract_products(links[a], zip(map(to_column, row), self.links, strict=True))
            self.links.append(_divide(link, to_column(pivot)))
            self.gradients.append(
                _divide(_subtract_products(gradients[a], zip(row, self.gradients, strict=True)), pivot)
            )
            self.factor.append([*row, pivot])
            if link is not None:
                schur = schur - _multiply_transposed(self.links[a], self.links[a])
            if link is not None and self.gradients[a] is not None:
                coupling = _multiply_transposed(self.links[a], self.gradients[a][:, None])[:, 0]
                core_grad = _add(core_grad, coupling, -1)
        self.size = core.type.shape[0] if core is not None else 0
        if self.size:
            schur = schur + core * (_JITTER * np.eye(self.size))
            self.core = pt.sqrt(schur) if self.size == 1 else pt.linalg.cholesky(schur, on_error="nan")
            self.core_grad = None if core_grad is None else self._solve(self.core, core_grad, True)

    def _solve(self, factor: Any, vector: Any, lower: bool) -> Any:
        if self.size == 1:
            return vector / factor[0]
        return pt.linalg.solve_triangular(factor, vector, lower=lower, b_ndim=1, check_finite=False)

    def get_log_det(self, count: int) -> Any:
        """Return the log Jacobian determinant of the map from the noise, for `count` blocks."""
        logs = [pt.log(row[-1]).sum() * (1 if row[-1].ndim else count) for row in self.factor]
        if self.size:
            logs.append(pt.log(self.core if self.size == 1 else pt.diagonal(self.core)).sum())
        return -sum(logs)

    def _compute_offsets(self, core: Any) -> list[Any]:
        return [
            gradient if link is None else _add(gradient, (link * core).sum(axis=1), -1)
            for gradient, link in zip(self.gradients, self.links, strict=True)
        ]

    def unwhiten(self, noise: list[Any], core_noise: Any) -> tuple[list[Any], Any]:
        core = self._solve(self.core.T, _add(core_noise, self.core_grad), False) if self.size else None
        values: list[Any] = [None] * len(noise)
        for a, offset in reversed(list(enumerate(self._compute_offsets(core)))):
            later = ((self.factor[b][a], values[b]) for b in range(a + 1, len(noise)))
            values[a] = _subtract_products(_add(noise[a], offset), later) / self.factor[a][a]
        return values, core

    def whiten(self, values: list[Any], core: Any) -> tuple[list[Any], Any]:
        noise = [
            _add(sum_products((self.factor[b][a], values[b]) for b in range(a, len(values))), offset, -1)
            for a, offset in enumerate(self._compute_offsets(core))
        ]
        return noise, _add(self.core.T @ core, self.core_grad, -1) if self.size else None


def _multiply_transposed(left: Any, right: Any) -> Any:
    """Return `left.T @ right`. For one column, a sum is cheaper than a BLAS call."""
    return (left * right).sum(axis=0)[None] if left.type.shape[1] == 1 else left.T @ right
