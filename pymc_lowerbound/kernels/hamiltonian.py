"""The leapfrog integrator, and HMC with a fixed path length."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.compiled import add_scaled, compile_helper, compile_routine, copy_rows, dot
from ..core.density import LogDensity, State
from ..core.evaluator import Evaluator, evaluate
from ..core.factor import Factor, Root, spread_into, transform_gradient_into
from ..core.kernel import AcceptReject, Kernel, LocalQuadratic, LogRatioModel, Proposal
from ..core.metric import Metric

_ENERGY_TOLERANCE = 2.0
"""A step that varies the energy by more is halved. A lower value would halve steps that are merely long."""

type Phase = tuple[State, Array]
"""A point with its momentum. That is whitened, so the kinetic energy is half its square."""


@compile_helper
def advance_leapfrog(evaluator: Evaluator, factor: Factor, phase: Array, step_size: float) -> float:
    """Make one step in place, and return the log density. The rows of `phase` are those of `pack_phase`."""
    x, gradient, momentum, force = phase[0], phase[1], phase[2], phase[3]
    add_scaled(momentum, momentum, 0.5 * step_size, force)
    spread_into(force, factor, momentum)
    add_scaled(x, x, step_size, force)
    logp = evaluate(evaluator, x, gradient)
    transform_gradient_into(force, factor, gradient)
    add_scaled(momentum, momentum, 0.5 * step_size, force)
    return logp


@compile_helper
def _integrate_within_tolerance(
    evaluator: Evaluator, factor: Factor, phase: Array, logp: float, duration: float, step_count: int
) -> float:
    """Cover `duration` in `step_count` steps. Return the log density, or −inf if the energy strays."""
    lowest = highest = 0.5 * dot(phase[2], phase[2]) - logp
    for _ in range(step_count):
        logp = advance_leapfrog(evaluator, factor, phase, duration / step_count)
        energy = 0.5 * dot(phase[2], phase[2]) - logp
        if not (energy - lowest < _ENERGY_TOLERANCE and highest - energy < _ENERGY_TOLERANCE):
            return -np.inf
        lowest, highest = min(lowest, energy), max(highest, energy)
    return logp


@compile_helper
def advance_adaptively(
    evaluator: Evaluator,
    factor: Factor,
    phase: Array,
    logp: float,
    duration: float,
    max_halvings: int,
    scratch: Array,
) -> tuple[float, bool]:
    """Halve the leapfrog step until `duration` is covered within the tolerance, as in WALNUTS.

    Return the log density, which is −inf if no step is short enough, and whether the reverse move would
    choose the same step. The method is that of Bou-Rabee, Carpenter, Kleppe and Liu, arXiv 2506.18746.
    """
    copy_rows(scratch, phase)
    for halvings in range(max_halvings + 1):
        end_logp = _integrate_within_tolerance(evaluator, factor, phase, logp, duration, 1 << halvings)
        if end_logp > -np.inf:
            for fewer in range(halvings):
                copy_rows(scratch, phase)
                if (
                    _integrate_within_tolerance(evaluator, factor, scratch, end_logp, -duration, 1 << fewer)
                    > -np.inf
                ):
                    return end_logp, False
            return end_logp, True
        copy_rows(phase[: len(scratch)], scratch)
    return -np.inf, True


@compile_routine
def _integrate(
    evaluator: Evaluator, factor: Factor, phase: Array, step_size: float, step_count: int
) -> float:
    transform_gradient_into(phase[3], factor, phase[1])
    logp = -np.inf
    for _ in range(step_count):
        logp = advance_leapfrog(evaluator, factor, phase, step_size)
        # A path may cross a region of zero density and return, but never recovers from NaN.
        if not dot(phase[2], phase[2]) < np.inf:
            break
    return logp


def pack_phase(state: State, momentum: Array, row_count: int = 4) -> Array:
    """Return rows for the point, its gradient, the momentum, and the whitened gradient, which isn't set."""
    phase = np.empty((row_count, len(momentum)))
    phase[0], phase[1], phase[2] = state.x, state.grad, momentum
    return phase


def integrate_leapfrog(
    target: LogDensity, root: Root, phase: Phase, step_size: float, step_count: int = 1
) -> Phase:
    rows = pack_phase(*phase)
    logp = target.run(_integrate, root.factor, rows, float(step_size), step_count)
    return State(rows[0], logp, rows[1]), rows[2]


def compute_energy(phase: Phase) -> float:
    return 0.5 * float(phase[1].dot(phase[1])) - phase[0].logp


def build_leapfrog_model(local: LocalQuadratic, sizes: Array, counts: Array) -> LogRatioModel:
    """Minus the energy error of `counts` steps on a quadratic target.

    The error is size² (|g_end|² − |g_start|²) / 8, and the gradient g follows Chebyshev's recurrence.
    """
    size, count = sizes[:, None], counts[:, None]
    angle = 2 * np.arcsin(0.5 * size * np.sqrt(local.curvature + 1e-200 + 0j))
    slope_term = np.cos(count * angle).real * local.slope
    noise_term = (np.sin(count * angle) / np.sin(angle)).real * local.curvature * size
    constant = (size**2 / 8 * (local.slope**2 - slope_term**2)).sum(axis=1)
    return LogRatioModel(constant, size**2 / 4 * slope_term * noise_term, size**2 / 4 * noise_term**2)


@dataclass(frozen=True, eq=False)
class LeapfrogKernel(Kernel):
    """The settings that HMC and NUTS share."""

    metric: Metric
    step_size: float
    jitter: tuple[float, ...] = (1.0, 1.0)
    """Evenly spaced quantiles of the random factor on the step size."""
    max_energy_error: float = 1000.0

    uses_gradient = can_diverge = has_metric = True
    coupling = "approximate"
    setting = "step_size"
    usual_acceptance = 0.8

    @property
    def scale(self) -> float:
        return self.step_size

    @property
    def geometry(self) -> Metric:
        return self.metric

    @property
    def proposal_scale(self) -> Array:
        return self.step_size * self.metric.scales

    def get_step_size(self, jitter: Any) -> Any:
        """For one jitter, or an array of them."""
        if len(self.jitter) == 2:
            return self.step_size * (self.jitter[0] + jitter * (self.jitter[1] - self.jitter[0]))
        return self.step_size * np.interp(jitter, np.linspace(0, 1, len(self.jitter)), self.jitter)

    def get_jitter_edges(self) -> Array | None:
        return None if self.jitter[0] == self.jitter[-1] else np.array([0.0, 1.0])

    def replace_metric(self, metric: Metric) -> Self:
        return replace(self, metric=metric)

    def rescale(self, factor: float) -> Self:
        return replace(self, step_size=self.step_size * factor)


@dataclass(frozen=True, eq=False)
class HamiltonianKernel(LeapfrogKernel, AcceptReject):
    path_length: float = 2.0
    max_steps: int = 1024

    name = "HamiltonianMC"
    has_bounded_steps = True

    def shorten_trajectories(self) -> Self:
        return replace(self, max_steps=min(12, self.max_steps))

    def count_steps(self, size: float) -> int:
        return max(1, int(min(self.max_steps, self.path_length / size)))

    def propose(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> Proposal:
        size = float(self.get_step_size(jitter))
        end = integrate_leapfrog(target, self.metric, (state, noise), size, self.count_steps(size))
        error = compute_energy(end) - compute_energy((state, noise))
        diverged = not abs(error) <= self.max_energy_error
        return Proposal(end[0], -math.inf if diverged else -error, diverged)

    def get_jitter_edges(self) -> Array | None:
        if self.jitter[0] == self.jitter[-1]:
            return None
        min_count, max_count = (self.count_steps(self.get_step_size(jitter)) for jitter in (1.0, 0.0))
        counts = np.arange(min_count, max_count) + 1
        factors = self.path_length / counts / self.step_size
        return np.unique([0, 1, *np.interp(factors, self.jitter, np.linspace(0, 1, len(self.jitter)))])

    def build_log_ratio_model(self, state: State, local: LocalQuadratic, jitters: Array) -> LogRatioModel:
        sizes = self.get_step_size(jitters)
        return build_leapfrog_model(local, sizes, np.array([self.count_steps(size) for size in sizes]))
