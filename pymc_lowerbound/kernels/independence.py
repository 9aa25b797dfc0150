"""The independence sampler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity, State
from ..core.kernel import AcceptReject, LocalQuadratic, LogRatioModel, Proposal
from ..core.metric import Metric


@dataclass(frozen=True, eq=False)
class IndependenceKernel(AcceptReject):
    """Proposes from a Student t, or from a Gaussian when `df` is infinite."""

    centre: Array
    metric: Metric
    df: float = math.inf

    name = "Independence"
    # Shared random numbers give both chains one proposal, which is a maximal coupling.
    coupling = "exact"

    @property
    def geometry(self) -> Metric:
        return self.metric

    @property
    def fixed_widths(self) -> Array:
        return self.metric.scales

    def log_proposal(self, x: Array) -> float:
        """log q, up to a constant."""
        white = self.metric.whiten(x - self.centre)
        if self.df == math.inf:
            return -0.5 * float(white @ white)
        return -0.5 * (self.df + len(x)) * math.log1p(white @ white / self.df)

    def compute_log_proposals(self, starts: Sequence[State], ends: Sequence[State]) -> Array:
        return np.tile([self.log_proposal(end.x) for end in ends], (len(starts), 1))

    def draw(self, noise: Array, jitter: float, rng: Generator) -> Array:
        if self.df < math.inf:
            noise = noise / np.sqrt(scipy.special.chdtri(self.df, jitter) / self.df)
        return self.centre + self.metric.spread(noise)

    def propose(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> Proposal:
        end = target.state(self.draw(noise, jitter, rng), False)
        return Proposal(end, end.logp - state.logp + self.log_proposal(state.x) - self.log_proposal(end.x))

    def build_log_ratio_model(
        self, state: State, local: LocalQuadratic, jitters: Array
    ) -> LogRatioModel | None:
        if self.df < math.inf:
            return None
        gap = self.metric.whiten(self.centre - state.x)
        gap = gap if local.basis is None else gap @ local.basis
        constant = local.offset + local.slope @ gap - 0.5 * (local.curvature + 1) @ gap**2
        linear = local.slope - local.curvature * gap
        return LogRatioModel(np.array([constant]), linear[None], local.curvature[None] - 1)


@dataclass(frozen=True, eq=False)
class CustomIndependenceKernel(IndependenceKernel):
    """Proposes from any object with SciPy's `rvs` and `logpdf`."""

    distribution: Any = None

    @property
    def noise_size(self) -> int:
        return 0

    def log_proposal(self, x: Array) -> float:
        return float(np.sum(self.distribution.logpdf(x)))

    def draw(self, noise: Array, jitter: float, rng: Generator) -> Array:
        return np.ravel(self.distribution.rvs(random_state=rng)).astype(float)

    def build_log_ratio_model(self, state: State, local: LocalQuadratic, jitters: Array) -> None:
        return None
