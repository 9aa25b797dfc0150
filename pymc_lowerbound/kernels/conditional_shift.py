"""Joint proposals of one discrete coordinate and the continuous ones that follow it.

Each follower keeps its distance from its mean, in sds. Both depend on the discrete value alone, so the move
is reversible for any table. A poor table only lowers the acceptance.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, Index, copy_with
from .discrete import Move, SweepKernel

_FLATTENING = 0.7
"""The power on the table's masses, so that its proposals also cover what it understates."""


@dataclass(frozen=True, eq=False)
class ConditionalTable:
    """At two or more rising values of one coordinate: its log mass, and a row for the followers."""

    coordinate: int
    followers: Index
    values: Array
    log_masses: Array
    means: Array
    log_sds: Array

    @cached_property
    def _cells(self) -> tuple[Array, Array]:
        """The integer edges of each value's cell, and the cells' probabilities."""
        edges = np.r_[self.values[0], (self.values[:-1] + self.values[1:]) // 2 + 1, self.values[-1] + 1]
        probabilities = (
            np.exp(_FLATTENING * (self.log_masses - self.log_masses.max())) * np.diff(edges) + 1e-9
        )
        return edges, probabilities / probabilities.sum()

    @cached_property
    def width(self) -> float:
        probabilities = self._cells[1]
        return math.sqrt(probabilities @ (self.values - probabilities @ self.values) ** 2)

    def draw(self, rng: Generator) -> float:
        edges, probabilities = self._cells
        cell = np.searchsorted(np.cumsum(probabilities)[:-1], rng.random())
        return float(rng.integers(edges[cell], edges[cell + 1]))

    def compute_log_probability(self, value: float) -> float:
        edges, probabilities = self._cells
        cell = int(np.searchsorted(edges, value, "right")) - 1
        if not 0 <= cell < len(probabilities):
            return -math.inf
        return math.log(probabilities[cell] / (edges[cell + 1] - edges[cell]))

    def _interpolate(self, value: float) -> tuple[Array, Array]:
        """Return the means and log sds at `value`. Beyond the table, the means are extrapolated linearly."""
        k = int(np.searchsorted(self.values[1:-1], value))
        fraction = (value - self.values[k]) / (self.values[k + 1] - self.values[k])
        return (
            self.means[k] + fraction * (self.means[k + 1] - self.means[k]),
            self.log_sds[k] + min(max(fraction, 0), 1) * (self.log_sds[k + 1] - self.log_sds[k]),
        )

    def shift_point(self, x: Array, value: float) -> tuple[Array, float]:
        """Return `x` moved to `value`, and the log Jacobian."""
        (mean, log_sd), (new_mean, new_log_sd) = map(self._interpolate, (x[self.coordinate], value))
        x = copy_with(x, self.coordinate, value)
        x[self.followers] = new_mean + np.exp(new_log_sd - log_sd) * (x[self.followers] - mean)
        return x, float((new_log_sd - log_sd).sum())


@dataclass(frozen=True, eq=False)
class ConditionalShiftKernel(SweepKernel):
    """For each table, proposes a value from it, and then one near the present value."""

    shift_tables: list[ConditionalTable]

    name = "CarryingMoves"

    def build_moves(self, rng: Generator) -> list[Move]:
        def propose_independently(table: ConditionalTable, x: Array) -> tuple[Array, float]:
            moved, log_jacobian = table.shift_point(x, value := table.draw(rng))
            backward, forward = map(table.compute_log_probability, (x[table.coordinate], value))
            return moved, log_jacobian + backward - forward

        def propose_nearby(table: ConditionalTable, x: Array) -> tuple[Array, float]:
            step = table.width * rng.standard_normal()
            return table.shift_point(x, x[table.coordinate] + math.copysign(math.floor(abs(step)) + 1, step))

        return [
            partial(move, table)
            for table in self.shift_tables
            for move in (propose_independently, propose_nearby)
        ]
