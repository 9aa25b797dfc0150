"""The reference sampler as a step method."""

import copy
import math
from collections import deque
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from pymc.util import get_random_generator

from ..core.arrays import Array
from ..core.kernel import Kernel
from ..interop.model import FlatModel
from ..kernels.opaque import OpaqueKernel
from ..laplace.profile import Axis
from ..posterior.reference import Reference
from .base import KernelStep

_START_COUNT = 200
_BATCH_SWEEPS = 64
"""Each call of the engine makes about this many sweeps, which spreads its overhead."""


class ReferenceSweeps(KernelStep):
    """Moves every variable by `thinning` sweeps of the tuned sampler of `reference`. It doesn't adapt.

    Each chain starts at a random point of `reference`.
    """

    name = "reference_sweeps"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "accept": (np.float64, []),
        "diverging": (bool, []),
        "lp": (np.float64, []),
        "n_steps": (np.float64, []),
    }

    def __init__(
        self, vars: Any, *, reference: Reference, thinning: int, model: Any, compile_kwargs: Any = None
    ) -> None:
        flat = FlatModel(model, compile_kwargs)
        self.vars, self.layout, self.thinning = list(vars), flat.layout, thinning
        self.axis = reference.oblique or Axis.along(0, flat.layout.size)
        self.target, self.rng = self.axis.transform_density(flat.target()), get_random_generator(None)
        self.sampler = reference.sampler.restart(self.target, reference.points[0], self.rng)
        self.starts = reference.resample(_START_COUNT)
        self.reset_tuning()

    def drop_starts(self) -> ReferenceSweeps:
        """Return a copy whose chains start where PyMC puts them."""
        step = copy.copy(self)
        step.starts = self.starts[:0]
        return step

    def get_kernel_and_tuning(self) -> tuple[Kernel, None]:
        def advance(x: Array, rng: Generator) -> Array:
            return self._run_sweeps(x, 1, rng)[0][0]

        return OpaqueKernel(advance, np.arange(self.layout.size)), None

    def reset_tuning(self) -> None:
        self._queue: deque[tuple[Array, dict[str, Any]]] = deque()
        self._previous = b""

    def _run_sweeps(self, x: Array, draw_count: int, rng: Generator) -> deque[tuple[Array, dict[str, Any]]]:
        chain, counter = self.sampler.restart(self.target, self.axis.straighten(x), rng), self.target.counter
        start_count = counter.count
        points = chain.run(draw_count * self.thinning, math.inf)[0][0, self.thinning - 1 :: self.thinning]
        diverged = chain.diverged.reshape(draw_count, -1).any(axis=1)
        cost, logps = (counter.count - start_count) / draw_count, self.target.compute_logps(points)
        return deque(
            (point, {"diverging": bool(flag), "lp": logp, "n_steps": cost})
            for point, flag, logp in zip(self.axis.restore(points), diverged, logps, strict=True)
        )

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        x = (
            self.layout.flatten(point)
            if self._previous or not len(self.starts)
            else self.rng.choice(self.starts)
        )
        # The queue continues the chain from the last draw, and is void if something else moved that.
        if not (is_continued := x.tobytes() == self._previous) or not self._queue:
            with np.errstate(all="ignore"):
                self._queue = self._run_sweeps(
                    x, math.ceil(_BATCH_SWEEPS / self.thinning) if is_continued else 1, self.rng
                )
        moved, stats = self._queue.popleft()
        point = point | self.layout.unflatten(moved)
        self._previous = self.layout.flatten(point).tobytes()
        return point, [stats | {"accept": float((moved != x).any())}]
