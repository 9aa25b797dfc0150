"""`pm.Slice`."""

from dataclasses import dataclass

from numpy.random import Generator

from ..core.arrays import Array, copy_with
from ..core.density import LogDensity, State
from ..core.kernel import Kernel, Transition


@dataclass(frozen=True, eq=False)
class SliceKernel(Kernel):
    """Steps out, then shrinks, one coordinate at a time. It always moves."""

    widths: Array

    name = "Slice"
    always_moves = True

    def adapt_to_draws(self, points: Array, conditional_sd: Array | None) -> Kernel:
        return self if conditional_sd is None else SliceKernel(2 * conditional_sd)

    def compute_log_leave(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> float:
        return 0.0

    def compute_exact_log_leave(self, target: LogDensity, state: State) -> float:
        return 0.0

    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        for k, width in enumerate(self.widths):
            level = state.logp - rng.standard_exponential()
            low = state.x[k] - rng.random() * width
            high = low + width
            leftward = int(rng.integers(100))
            for _ in range(leftward):
                if target.logp(copy_with(state.x, k, low)) < level:
                    break
                low -= width
            for _ in range(99 - leftward):
                if target.logp(copy_with(state.x, k, high)) < level:
                    break
                high += width
            while (end := target.state(copy_with(state.x, k, rng.uniform(low, high)), False)).logp < level:
                low, high = (low, end.x[k]) if end.x[k] > state.x[k] else (end.x[k], high)
            state = end
        return Transition(state, state.x, 1.0, 1.0)
