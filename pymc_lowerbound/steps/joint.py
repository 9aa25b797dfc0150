"""Joint moves of discrete variables, as a step method."""

from typing import Any

from ..kernels.discrete import SweepKernel
from .base import KernelStep


class JointMoves(KernelStep):
    """A sweep of Metropolis moves, by a kernel on the flat vector of `vars`."""

    name = "joint_moves"
    moves_discrete = True

    def __init__(self, vars: Any, *, kernel: SweepKernel, model: Any = None, rng: Any = None) -> None:
        self.bind_model(vars, model, None, rng, gradient=False)
        self.kernel = kernel
