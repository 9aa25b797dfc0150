"""A step that we know only by running it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, Index, copy_with
from ..core.density import LogDensity, State
from ..core.kernel import Kernel, Transition


@dataclass(frozen=True, eq=False)
class OpaqueKernel(Kernel):
    run: Callable[[Array, Generator], Array]
    """Maps the whole flat point to the next one."""
    index: Index
    held_point: Array = field(default_factory=lambda: np.zeros(0))

    name = "custom step"
    has_history = True

    def condition_on(self, x: Array) -> OpaqueKernel:
        """The step conditions on the other variables itself, so it must be told their values."""
        return replace(self, held_point=x)

    def _advance(self, target: LogDensity, state: State, rng: Generator) -> Array:
        target.counter.increment()
        return self.run(copy_with(self.held_point, self.index, state.x), rng)[self.index]

    def compute_log_leave(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> float:
        return -math.inf if np.array_equal(self._advance(target, state, rng), state.x) else 0.0

    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        end = target.state(self._advance(target, state, rng), False)
        return Transition(end, end.x, 1.0, float(not np.array_equal(end.x, state.x)))
