"""A change of coordinates, from the sampler's flat vector y to the model's own x."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt

from ..core.arrays import Array, Mask
from ..interop.graphs import call_batched, compile_batched
from .vector import Vector

_MAX_BATCH_ENTRIES = 200_000
"""An interpreted graph holds intermediate arrays many times as large as its batch."""


class Stage(Protocol):
    def forward(self, y: Vector) -> tuple[Vector, Any]:
        """Return the image of `y`, and the log Jacobian determinant up to a constant."""

    def inverse(self, points: Array) -> Array: ...


class BatchedFunction:
    """A function of one symbolic vector, interpreted on rows of points."""

    def __init__(self, function: Callable[[Vector], Sequence[Any]], size: int) -> None:
        vector = pt.tensor(dtype="float64", shape=(size,))
        results = function(Vector.from_pieces([(vector, (size,))]))
        outputs = [result[:] if isinstance(result, Vector) else result for result in results]
        # An output that ignores the vector would come without a row for each point.
        outputs = [output + pt.zeros_like(vector[0]) for output in outputs]
        self.function = compile_batched(outputs, [vector])
        self.batch = max(1, _MAX_BATCH_ENTRIES // size)

    def __call__(self, points: Array) -> list[Array]:
        batches = (points[start : start + self.batch] for start in range(0, len(points), self.batch))
        results = [call_batched(self.function, [batch]) for batch in batches]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]


@dataclass(eq=False)
class Bijector:
    stages: list[Stage]
    """From y to x."""
    moved: Mask
    """The other coordinates pass unchanged, and nothing depends on them."""

    def forward(self, y: Vector) -> tuple[Vector, Any]:
        total = pt.zeros((), "float64")
        for stage in self.stages:
            y, log_det = stage.forward(y)
            total += log_det
        return y, total

    @cached_property
    def with_jacobian(self) -> BatchedFunction:
        return BatchedFunction(self.forward, len(self.moved))

    def __call__(self, points: Array) -> Array:
        return self.with_jacobian(points)[0]

    def inverse(self, points: Array) -> Array:
        for stage in reversed(self.stages):
            points = stage.inverse(points)
        return points


def soft_clip(value: Any, limit: float) -> Any:
    """Clip `value` smoothly to ±`limit`. It is nearly unchanged within a tenth of `limit`."""
    return limit * pt.tanh(value / limit)
