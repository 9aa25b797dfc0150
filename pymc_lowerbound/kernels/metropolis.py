"""`pm.Metropolis`, jointly or one coordinate at a time."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, Index, Mask
from ..core.compiled import compile_routine, to_vector
from ..core.density import LogDensity, State
from ..core.evaluator import Evaluator, evaluate
from ..core.kernel import (
    AcceptReject,
    Kernel,
    LocalQuadratic,
    LogRatioModel,
    Proposal,
    Transition,
    compute_log_accept,
    compute_log_any,
)
from ..core.metric import Metric
from .maximal import couple_gaussians, couple_increments

_LONGEST_EXACT_SUM = 60


def _compute_tail_mass(noise: Array) -> Array:
    return scipy.special.erfc(np.abs(noise) / math.sqrt(2))


SHAPES: dict[str, Callable[[Array, Array], Array]] = {
    "Normal": lambda noise, s: noise * s,
    "Uniform": lambda noise, s: scipy.special.erf(noise / math.sqrt(2)) * s,
    "Cauchy": lambda noise, s: np.sign(noise) / np.tan(np.pi / 2 * _compute_tail_mass(noise)) * s,
    "Laplace": lambda noise, s: -np.sign(noise) * np.log(_compute_tail_mass(noise)) * s,
    "Poisson": lambda noise, s: scipy.stats.poisson.ppf(scipy.special.ndtr(noise), s) - s,
}
"""PyMC's proposals as functions of normal noise and their parameter `S`."""
_LOG_DENSITIES: dict[str, Callable[[Array], Array]] = {
    "Normal": lambda z: -0.5 * z**2,
    "Uniform": lambda z: np.where(np.abs(z) <= 1, 0.0, -np.inf),
    "Cauchy": lambda z: -np.log1p(z**2),
    "Laplace": lambda z: -np.abs(z),
}
"""Of the symmetric proposals, at an `S` of 1 and up to a constant."""


@dataclass(frozen=True, eq=False)
class Increments:
    """The distribution of a proposed change."""

    shape: str
    spread: Array
    """PyMC's `S`, or for a matrix its Cholesky factor."""
    scaling: Array
    discrete: Mask

    def _compute_change(self, noise: Array) -> Array:
        raw = self.spread @ noise if self.spread.ndim == 2 else SHAPES[self.shape](noise, self.spread)
        return raw * self.scaling

    def _round_discrete(self, values: Array) -> Array:
        return np.where(self.discrete, np.round(values), values)

    def __call__(self, noise: Array) -> Array:
        return self._round_discrete(self._compute_change(noise))

    @cached_property
    def metric(self) -> Metric:
        return Metric((self.spread.T * self.scaling).T)

    def couple_proposals(
        self, first: Array, second: Array, is_joint: bool, rng: Generator
    ) -> tuple[Array, Array]:
        """Couple maximally: the whole of a Normal proposal if `is_joint`, and otherwise each coordinate."""
        if self.spread.ndim == 2 or (is_joint and self.shape == "Normal"):
            pair = couple_gaussians([first, second], self.metric, 1.0, rng)
        else:
            change = self._compute_change(rng.standard_normal(len(first)))
            log_density, scales = _LOG_DENSITIES[self.shape], self.metric.root
            pair = couple_increments(first, second, change, lambda values: log_density(values / scales), rng)
        return self._round_discrete(pair[0]), self._round_discrete(pair[1])


@dataclass(frozen=True, eq=False)
class MetropolisKernel(Kernel):
    increments: Increments

    name = "Metropolis"
    setting = "scaling"

    @property
    def noise_size(self) -> int:
        return len(self.increments.discrete)

    @property
    def scale(self) -> float:
        return float(np.mean(self.increments.scaling))

    @property
    def geometry(self) -> Metric:
        return self.increments.metric

    @property
    def proposal_scale(self) -> Array:
        return self.geometry.scales

    @property
    def has_bounded_steps(self) -> bool:
        return self.increments.shape != "Cauchy"

    @property
    def coupling(self) -> str | None:
        return "exact" if self.increments.shape in _LOG_DENSITIES else None

    def propose_pair(self, first: State, second: State, rng: Generator) -> tuple[Array, Array]:
        return self.increments.couple_proposals(first.x, second.x, not self.is_elementwise, rng)

    def match_spread(self, spread: Metric) -> Self:
        return self.rescale(spread.scales / self.proposal_scale)

    def rescale(self, factor: float | Array) -> Self:
        return replace(self, increments=replace(self.increments, scaling=self.increments.scaling * factor))


class JointMetropolisKernel(MetropolisKernel, AcceptReject):
    def propose(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> Proposal:
        return self.evaluate_proposal(target, state, state.x + self.increments(noise))

    def compute_exact_log_leave(self, target: LogDensity, state: State) -> float | None:
        if self.noise_size > 1 or not self.increments.discrete[0] or self.increments.shape != "Normal":
            return None
        sd = float(self.geometry.scales[0])
        if 9 * sd > _LONGEST_EXACT_SUM:
            return None
        jumps = np.arange(1, math.ceil(9 * sd) + 2)
        near, far = scipy.special.log_ndtr([(0.5 - jumps) / sd, (-0.5 - jumps) / sd])
        log_probabilities = near + np.log1p(-np.exp(far - near))
        terms = [
            log_probability + compute_log_accept(target.logp(state.x + sign * jump) - state.logp)
            for jump, log_probability in zip(jumps, log_probabilities, strict=True)
            for sign in (-1, 1)
        ]
        return float(np.logaddexp.reduce(terms))

    def build_log_ratio_model(self, state: State, local: LocalQuadratic, jitters: Array) -> LogRatioModel:
        return LogRatioModel(np.array([local.offset]), local.slope[None], local.curvature[None])


@compile_routine
def _test_coordinates(
    evaluator: Evaluator,
    x: Array,
    logp: float,
    proposed: Array,
    order: Index,
    thresholds: Array,
    log_accepts: Array,
) -> float:
    """Test `proposed[k]` for each k in `order`, and keep it in `x` if the log ratio exceeds its threshold.

    Fill `log_accepts`, and return the final log density. With no `thresholds`, keep none, and stop at the
    first certain acceptance.
    """
    for position in range(len(order)):
        k = order[position]
        previous, x[k] = x[k], proposed[k]
        new_logp = evaluate(evaluator, x, x[:0])
        log_accepts[position] = min(new_logp - logp, 0.0) if new_logp - logp < np.inf else -np.inf
        if len(thresholds) and log_accepts[position] > thresholds[position]:
            logp = new_logp
        else:
            x[k] = previous
            if not len(thresholds) and log_accepts[position] == 0:
                break
    return logp


class CoordinateKernel(Kernel):
    """Proposes a value for every coordinate, and then tests each in random order."""

    @abstractmethod
    def propose_values(self, state: State, noise: Array, rng: Generator) -> Array: ...

    def compute_log_leave(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> float:
        proposed = to_vector(self.propose_values(state, noise, rng))
        order, log_accepts = np.flatnonzero(proposed != state.x), np.full(len(proposed), -math.inf)
        arguments = proposed, order, np.zeros(0), log_accepts
        target.run(_test_coordinates, to_vector(state.x), float(state.logp), *arguments)
        return compute_log_any(log_accepts)

    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        proposed = self.propose_values(state, rng.standard_normal(self.noise_size), rng)
        return self.test_proposal(target, state, proposed, rng)

    def test_proposal(self, target: LogDensity, state: State, proposed: Array, rng: Generator) -> Transition:
        x, order = to_vector(state.x), rng.permutation(len(proposed))
        is_changed = (proposed != x)[order]
        order, thresholds = order[is_changed], -rng.standard_exponential(len(proposed))[is_changed]
        arguments = to_vector(proposed), order, thresholds, (log_accepts := np.empty(len(order)))
        logp = target.run(_test_coordinates, x, float(state.logp), *arguments)
        accepted = len(proposed) - len(order) + np.exp(log_accepts).sum()
        return Transition(State(x, logp), x, 1.0, float(accepted) / len(proposed))


class CoordinateMetropolisKernel(MetropolisKernel, CoordinateKernel):
    is_elementwise = True
    usual_acceptance = 0.44

    def propose_values(self, state: State, noise: Array, rng: Generator) -> Array:
        return state.x + self.increments(noise)

    def parts(self) -> list[Kernel] | None:
        whole = self.increments
        if whole.spread.ndim == 2:
            return None
        columns = zip(whole.spread[:, None], whole.scaling[:, None], whole.discrete[:, None], strict=True)
        return [JointMetropolisKernel(Increments(whole.shape, *column)) for column in columns]
