"""The interface of every kernel."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from .arrays import Array
from .density import LogDensity, State
from .metric import Metric


class Transition(NamedTuple):
    state: State
    proposal: Array
    """With `weight`, gives the expected jump with less noise than `state` does."""
    weight: float
    statistic: float
    """The acceptance statistic that the sampler tunes on."""
    diverged: bool = False


class LocalQuadratic(NamedTuple):
    """log π(θ + L V z) − log π(θ) ≈ offset + slope·z − ½ Σ curvature z², for the kernel's root L."""

    offset: float
    slope: Array
    curvature: Array
    basis: Array | None
    """The orthogonal V, or None for the identity."""


class LogRatioModel(NamedTuple):
    """The log acceptance ratio as constant + linear·z − ½ Σ quadratic z², a row for each jitter."""

    constant: Array
    linear: Array
    quadratic: Array


class Kernel(ABC):
    """One Markov transition, driven by standard normal `noise` and a uniform `jitter`.

    Making the noise explicit lets one importance sampler serve every kernel.
    """

    name: ClassVar[str]
    uses_gradient: ClassVar[bool] = False
    can_diverge: ClassVar[bool] = False
    """Whether it integrates Hamiltonian dynamics, whose energy error can diverge."""
    has_metric: ClassVar[bool] = False
    """Whether `replace_metric` has an effect."""
    always_moves: ClassVar[bool] = False
    is_elementwise: ClassVar[bool] = False
    """Whether each coordinate has its own test and its own scale."""
    has_history: ClassVar[bool] = False
    """Whether A depends on past draws or on other chains, so that θ isn't the whole state."""
    setting: ClassVar[str] = ""
    """The name of the argument that sets the size of a move."""
    setting_power: ClassVar[float] = 1.0
    """The setting grows as a move's length to this power."""

    @property
    def noise_size(self) -> int:
        return metric.size if (metric := self.geometry) else 0

    @property
    def scale(self) -> float:
        """The value of `setting`."""
        return math.nan

    @property
    def geometry(self) -> Metric | None:
        """The map from noise to displacement, up to `scale`."""
        return None

    @property
    def proposal_scale(self) -> Array | None:
        """The typical length of one proposal or leapfrog step, along each coordinate."""
        return None

    @property
    def fixed_widths(self) -> Array | None:
        """For a proposal that ignores the point, its width along each coordinate."""
        return None

    @property
    def coupling(self) -> str | None:
        """Either "exact" if two chains under `step_pair` can meet, or "approximate" if they only converge."""
        return None

    @property
    def has_bounded_steps(self) -> bool:
        """Whether a move's length has light tails wherever the gradient is bounded."""
        return False

    @property
    def usual_acceptance(self) -> float:
        """The acceptance statistic that optimal-scaling theory, or PyMC, aims at."""
        return 0.234 + 0.206 / max(1, self.noise_size)

    def compute_log_leave(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> float:
        """Return a term in [-inf, 0] whose exponential averages to A. By default, run `step`."""
        return -math.inf if np.array_equal(self.step(target, state, rng).state.x, state.x) else 0.0

    def compute_log_leaves(
        self, target: LogDensity, state: State, noises: Array, jitters: Array, rng: Generator
    ) -> Array:
        """Return `compute_log_leave` for each row of `noises`. Kernels override this with a faster form."""
        pairs = zip(noises, jitters.tolist(), strict=True)
        return np.array(
            [self.compute_log_leave(target, state, noise, jitter, rng) for noise, jitter in pairs]
        )

    @abstractmethod
    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        """Make one whole transition."""

    def propose_pair(self, first: State, second: State, rng: Generator) -> tuple[Array, Array] | None:
        """Return proposals that are equal as often as possible, or None to share all random numbers."""
        return None

    def test_proposal(self, target: LogDensity, state: State, proposed: Array, rng: Generator) -> Transition:
        """Finish a transition, given a result of `propose_pair`."""
        raise NotImplementedError

    def step_pair(
        self, targets: Sequence[LogDensity], states: Sequence[State], rng: Generator
    ) -> list[Transition]:
        """Make a transition from each of two `states`. Each alone has the distribution of `step`.

        A kernel with a `coupling` uses the same amount of random numbers at every state.
        """
        proposals, transitions = self.propose_pair(states[0], states[1], rng), []
        random_state = rng.bit_generator.state
        for k, (target, state) in enumerate(zip(targets, states, strict=True)):
            rng.bit_generator.state = random_state
            transitions.append(
                self.test_proposal(target, state, proposals[k], rng)
                if proposals
                else self.step(target, state, rng)
            )
        return transitions

    def compute_log_proposals(self, starts: Sequence[State], ends: Sequence[State]) -> Array | None:
        """Return the log proposal density over (start, end), up to a constant, or None if it is unknown."""
        return None

    def compute_exact_log_leave(self, target: LogDensity, state: State) -> float | None:
        """Return log A, where a short sum gives it."""
        return None

    def parts(self) -> list[Kernel] | None:
        """Return one kernel for each coordinate, where the probabilities of staying multiply."""
        return None

    def get_jitter_edges(self) -> Array | None:
        """Return the ends of the jitter's intervals of smoothness, or None if it has no effect."""
        return None

    def build_log_ratio_model(
        self, state: State, local: LocalQuadratic, jitters: Array
    ) -> LogRatioModel | None:
        """Return the log acceptance ratio on the quadratic target `local`."""
        return None

    def condition_on(self, x: Array) -> Kernel:
        """Return the kernel at the whole point `x`. Most see other variables only through the target."""
        return self

    def rescale(self, factor: float) -> Kernel:
        """Return the kernel with moves `factor` times as long."""
        return self

    def retune(self, factor: float) -> Kernel:
        """Return the kernel after PyMC's tuning rule has applied `factor`."""
        return self.rescale(factor)

    def replace_metric(self, metric: Metric) -> Kernel:
        return self

    def replace_noise_scale(self, scale: float) -> Kernel:
        """Set the scale of noise that is added to the main jump, as in differential evolution."""
        return self

    def match_spread(self, spread: Metric) -> Kernel:
        """Return the kernel whose proposal or leapfrog step has this `spread`, at its present setting."""
        if not self.has_metric:
            return self
        return self.replace_metric(Metric(spread.root / self.scale ** (1 / self.setting_power)))

    def adapt_to_draws(self, points: Array, conditional_sd: Array | None) -> Kernel:
        """Return the kernel with the state that it learns from `points`, and by tuning if given sds."""
        return self

    def limit_depth(self, depth: int) -> Kernel:
        """Return the kernel with trees of at most this `depth`."""
        return self

    def shorten_trajectories(self) -> Kernel:
        """Return a cheaper kernel with about the same acceptance statistic."""
        return self.limit_depth(3)

    def get_factor_to(self, scale: float) -> float:
        """Return the `factor` that brings the setting to `scale`."""
        return (scale / self.scale) ** (1 / self.setting_power)


class Proposal(NamedTuple):
    state: State
    log_ratio: float
    diverged: bool = False

    def accept_or_reject(self, start: State, rng: Generator) -> Transition:
        accept = math.exp(compute_log_accept(self.log_ratio))
        end = self.state if rng.random() < accept else start
        return Transition(end, self.state.x if accept else start.x, accept, accept, self.diverged)


class AcceptReject(Kernel):
    """A kernel that makes one proposal, and then one Metropolis-Hastings test."""

    @abstractmethod
    def propose(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> Proposal:
        """Return the proposal for this `noise` and `jitter`."""

    def compute_log_leave(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> float:
        proposal = self.propose(target, state, noise, jitter, rng)
        # A proposal of the point itself is accepted, yet is no move.
        if proposal.state.logp == state.logp and np.array_equal(proposal.state.x, state.x):
            return -math.inf
        return compute_log_accept(proposal.log_ratio)

    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        proposal = self.propose(target, state, rng.standard_normal(self.noise_size), rng.random(), rng)
        return proposal.accept_or_reject(state, rng)

    def evaluate_proposal(self, target: LogDensity, state: State, x: Array) -> Proposal:
        """Return the proposal of `x`. By default the proposal distribution is symmetric."""
        end = target.state(x, False)
        return Proposal(end, end.logp - state.logp)

    def test_proposal(self, target: LogDensity, state: State, proposed: Array, rng: Generator) -> Transition:
        return self.evaluate_proposal(target, state, proposed).accept_or_reject(state, rng)


def compute_log_accept(log_ratio: float) -> float:
    """log min(1, ratio). Like PyMC, this rejects a ratio of NaN or +inf."""
    return min(log_ratio, 0.0) if log_ratio < math.inf else -math.inf


def compute_log_any(log_probabilities: Array | list[float]) -> float:
    """log(1 − ∏(1 − pᵢ)), right also where every pᵢ underflows."""
    logs = np.asarray(log_probabilities, dtype=float)
    largest = logs.max()
    if largest >= 0:
        return 0.0
    if largest < -40:
        return float(np.logaddexp.reduce(logs))
    return math.log(-math.expm1(np.log1p(-np.minimum(np.exp(logs), 1 - 2**-53)).sum()))
