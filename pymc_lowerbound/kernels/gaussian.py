"""The random walk and MALA: proposals N(μ(θ), h C)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity, State
from ..core.kernel import AcceptReject, LocalQuadratic, LogRatioModel, Proposal
from ..core.metric import Metric
from .hamiltonian import build_leapfrog_model
from .maximal import couple_gaussians


@dataclass(frozen=True, eq=False)
class RandomWalkKernel(AcceptReject):
    metric: Metric
    h: float

    name = "RandomWalk"
    has_metric = has_bounded_steps = True
    coupling = "exact"
    setting = "h"
    setting_power = 2.0

    @property
    def scale(self) -> float:
        return self.h

    @property
    def geometry(self) -> Metric:
        return self.metric

    @property
    def proposal_scale(self) -> Array:
        return math.sqrt(self.h) * self.metric.scales

    @staticmethod
    def get_optimal_h(size: float) -> float:
        """The optimal-scaling rule, for a whitened target."""
        return 2.38**2 / size

    def drift(self, state: State) -> Array:
        """The proposal's mean shift, in the metric's white coordinates."""
        return np.zeros(self.noise_size)

    def log_ratio(self, start: State, end: State, shift: Array) -> Any:
        """The Metropolis-Hastings ratio, where `shift` is the move in white coordinates."""
        return end.logp - start.logp

    def _get_shift(self, state: State, noise: Array) -> Array:
        shift = math.sqrt(self.h) * noise
        return shift + self.drift(state) if self.uses_gradient else shift

    def propose(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> Proposal:
        shift = self._get_shift(state, noise)
        end = target.state(state.x + self.metric.spread(shift), self.uses_gradient)
        return Proposal(end, float(self.log_ratio(state, end, shift)))

    def propose_pair(self, first: State, second: State, rng: Generator) -> tuple[Array, Array]:
        means = [state.x + self.metric.spread(self.drift(state)) for state in (first, second)]
        return couple_gaussians(means, self.metric, math.sqrt(self.h), rng)

    def evaluate_proposal(self, target: LogDensity, state: State, x: Array) -> Proposal:
        end = target.state(x, self.uses_gradient)
        return Proposal(end, float(self.log_ratio(state, end, self.metric.whiten(x - state.x))))

    def compute_log_proposals(self, starts: Sequence[State], ends: Sequence[State]) -> Array:
        means = [self.metric.whiten(start.x) + self.drift(start) for start in starts]
        whites = [self.metric.whiten(end.x) for end in ends]
        return scipy.spatial.distance.cdist(means, whites, "sqeuclidean") / (-2 * self.h)

    def compute_log_leaves(
        self, target: LogDensity, state: State, noises: Array, jitters: Array, rng: Generator
    ) -> Array:
        shifts = self._get_shift(state, noises)
        ends = target.evaluate_rows(state.x + self.metric.spread(shifts), self.uses_gradient)
        log_ratios = self.log_ratio(state, ends, shifts)
        is_move = (log_ratios < math.inf) & (ends.x != state.x).any(axis=1)
        return np.where(is_move, np.minimum(log_ratios, 0), -math.inf)

    def build_log_ratio_model(self, state: State, local: LocalQuadratic, jitters: Array) -> LogRatioModel:
        linear, quadratic = math.sqrt(self.h) * local.slope, self.h * local.curvature
        return LogRatioModel(np.array([local.offset]), linear[None], quadratic[None])

    def replace_metric(self, metric: Metric) -> Self:
        return replace(self, metric=metric)

    def rescale(self, factor: float) -> Self:
        return replace(self, h=self.h * factor**2)


class LangevinKernel(RandomWalkKernel):
    name = "MALA"
    usual_acceptance = 0.574
    uses_gradient = True

    @staticmethod
    def get_optimal_h(size: float) -> float:
        return 1.65**2 / size ** (1 / 3)

    def drift(self, state: State) -> Array:
        return self.h / 2 * self.metric.transform_gradient(state.grad)

    def log_ratio(self, start: State, end: State, shift: Array) -> Any:
        forward, backward = shift - self.drift(start), shift + self.drift(end)
        return (
            end.logp
            - start.logp
            + (np.vecdot(forward, forward) - np.vecdot(backward, backward)) / (2 * self.h)
        )

    def build_log_ratio_model(self, state: State, local: LocalQuadratic, jitters: Array) -> LogRatioModel:
        return build_leapfrog_model(local, np.array([math.sqrt(self.h)]), np.ones(1))
