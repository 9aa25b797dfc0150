"""A packed Cholesky factor by its rows' lengths and directions.

PyMC samples the entries themselves, and those beside the diagonal then have a funnel in their row's sd.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..core.arrays import Array, Index
from .vector import Vector


@dataclass(frozen=True, eq=False)
class CholeskyRows:
    """A diagonal index holds the log of its row's norm, and any other index asinh(entry / diagonal)."""

    diagonal: Index
    below: Index
    rows: Array
    """Over (row, entry below the diagonal), 1 where the entry is in the row. The first row has none."""

    @classmethod
    def from_index(cls, index: Index) -> CholeskyRows:
        size = int(np.sqrt(2 * len(index)))
        row, column = np.tril_indices(size)
        rows = np.equal.outer(range(1, size), row[row > column]) * 1.0
        return cls(index[row == column][1:], index[row > column], rows)

    def forward(self, y: Vector) -> tuple[Vector, Any]:
        ratios = pt.sinh(y[self.below])
        logs = y[self.diagonal] - pt.log1p((self.rows * ratios**2).sum(axis=1)) / 2
        entry_logs = (self.rows.T * logs).sum(axis=1)
        x = y.replace_at(self.diagonal, logs).replace_at(self.below, pt.exp(entry_logs) * ratios)
        return x, (entry_logs + pt.log1p(ratios**2) / 2).sum()

    def inverse(self, points: Array) -> Array:
        points = points.copy()
        ratios = points[:, self.below] / np.exp(points[:, self.diagonal] @ self.rows)
        points[:, self.below] = np.arcsinh(ratios)
        points[:, self.diagonal] += np.log1p(ratios**2 @ self.rows.T) / 2
        return points
