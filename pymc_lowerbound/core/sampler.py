"""A sampler: kernels that take turns, each on its own coordinates."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .arrays import Array, Index
from .density import LogDensity, State
from .kernel import Kernel

type MetricRule = Literal["fixed", "variance", "covariance", "gradient", "low rank"]


@dataclass(frozen=True)
class Tuning:
    """What warm-up does to a kernel."""

    accept: float | None = None
    """The acceptance statistic that the scale is steered to."""
    metric: MetricRule = "fixed"
    interval: int | None = None
    rule: Callable[[Any, Any], Any] | None = None
    """For Metropolis steps, the new scaling from the old one and the acceptance rate, at each `interval`."""
    first_update: int = 0
    """A shorter warm-up than this leaves the metric as it was."""
    regulariser: float = 0.0
    """Over the length of warm-up, what is added to each variance."""


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    index: Index
    kernel: Kernel
    tuning: Tuning | None = None

    @property
    def adapts_metric(self) -> bool:
        return self.tuning is not None and self.tuning.metric != "fixed"

    def at(self, target: LogDensity, x: Array) -> tuple[Kernel, LogDensity, State]:
        """The kernel, with the target and the state that it sees at `x`."""
        kernel = self.kernel.condition_on(x)
        part = target.restrict(self.index, x)
        return kernel, part, part.state(x[self.index], kernel.uses_gradient)

    def rescale(self, factor: float) -> Block:
        return replace(self, kernel=self.kernel.rescale(factor))


@dataclass(frozen=True, eq=False)
class Bias:
    """A reason why a step samples some other distribution than the posterior."""

    cause: Literal["swapped", "correlated", "asymmetric", "proportional"]
    coordinates: Index


type Sampler = tuple[Block, ...]


def get_coordinates(blocks: Iterable[Block]) -> Index:
    return np.concatenate([block.index for block in blocks])


def is_markov(sampler: Sampler, size: int) -> bool:
    """Whether θ is the whole state, which the bounds on distance and rate assume."""
    covered = np.unique(get_coordinates(sampler))
    return len(covered) == size and not any(block.kernel.has_history for block in sampler)
