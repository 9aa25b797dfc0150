"""Steps for discrete variables: PyMC's for binary and categorical ones, and our joint moves."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, Index, copy_with
from ..core.density import LogDensity, State
from ..core.kernel import AcceptReject, Kernel, Proposal, Transition, compute_log_accept
from .maximal import couple_labels
from .metropolis import CoordinateKernel

_MAX_BITS_SUMMED = 8


@dataclass(frozen=True, eq=False)
class BinaryMetropolisKernel(AcceptReject):
    flip_probability: float

    name = "BinaryMetropolis"
    coupling = "exact"
    setting = "scaling"

    @property
    def scale(self) -> float:
        return -math.log2(1 - self.flip_probability)

    def _propose_values(self, state: State, rng: Generator) -> Array:
        return np.where(rng.random(len(state.x)) < self.flip_probability, 1 - state.x, state.x)

    def propose(
        self, target: LogDensity, state: State, noise: Array, jitter: float, rng: Generator
    ) -> Proposal:
        return self.evaluate_proposal(target, state, self._propose_values(state, rng))

    def propose_pair(self, first: State, second: State, rng: Generator) -> tuple[Array, Array]:
        flip = self.flip_probability
        return couple_labels(first.x, second.x, self._propose_values(first, rng), 1 - flip, flip, rng)

    def compute_exact_log_leave(self, target: LogDensity, state: State) -> float | None:
        if target.size > _MAX_BITS_SUMMED:
            return None
        flips = np.array(list(itertools.product([False, True], repeat=target.size))[1:])
        log_probabilities = np.log(np.where(flips, self.flip_probability, 1 - self.flip_probability))
        logps = target.compute_logps(np.where(flips, 1 - state.x, state.x))
        log_accepts = [compute_log_accept(logp - state.logp) for logp in logps]
        return float(np.logaddexp.reduce(log_probabilities.sum(axis=1) + log_accepts))

    def rescale(self, factor: float) -> Kernel:
        return replace(self, flip_probability=min(0.5, 1 - (1 - self.flip_probability) ** factor))


@dataclass(frozen=True, eq=False)
class GibbsMetropolisKernel(CoordinateKernel):
    """For each coordinate in turn, with probability `attempt`, proposes another category uniformly."""

    categories: Index
    attempt: float = 1.0

    name = "CategoricalGibbsMetropolis"
    coupling = "exact"

    def propose_values(self, state: State, noise: Array, rng: Generator) -> Array:
        other = (state.x + rng.integers(1, self.categories)) % self.categories
        return np.where(rng.random(len(other)) < self.attempt, other, state.x)

    def propose_pair(self, first: State, second: State, rng: Generator) -> tuple[Array, Array]:
        proposed, other = self.propose_values(first, np.zeros(0), rng), self.attempt / (self.categories - 1)
        return couple_labels(first.x, second.x, proposed, 1 - self.attempt, other, rng)

    def parts(self) -> list[Kernel] | None:
        return [replace(self, categories=count) for count in self.categories[:, None]]

    def compute_exact_log_leave(self, target: LogDensity, state: State) -> float | None:
        if len(self.categories) > 1:
            return None
        others = [k for k in range(self.categories[0]) if k != state.x[0]]
        logs = [compute_log_accept(target.logp(np.array([float(k)])) - state.logp) for k in others]
        return float(np.logaddexp.reduce(logs)) + math.log(self.attempt / len(others))


class BinaryGibbsKernel(GibbsMetropolisKernel):
    name = "BinaryGibbsMetropolis"


type Move = Callable[[Array], tuple[Array, float]]
"""Maps a point to a proposal, and to the log Hastings correction with any Jacobian."""


class SweepKernel(Kernel):
    """Several Metropolis-Hastings moves in turn."""

    @abstractmethod
    def build_moves(self, rng: Generator) -> list[Move]: ...

    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        end, accepted, moves = state, 0, self.build_moves(rng)
        for move in moves:
            x, log_factor = move(end.x)
            if math.log(rng.random()) < (logp := target.logp(x)) - end.logp + log_factor:
                end, accepted = State(x, logp), accepted + 1
        end = state if (end.x == state.x).all() else end
        return Transition(end, end.x, 1.0, accepted / len(moves))


@dataclass(frozen=True, eq=False)
class JointMovesKernel(SweepKernel):
    """For each of `changes` in turn, proposes a random integer multiple, symmetric about 0."""

    changes: list[tuple[Index, Array, int]]
    """The coordinates, what is added to them, and the largest multiple."""

    name = "JointMoves"

    def build_moves(self, rng: Generator) -> list[Move]:
        def add(index: Index, shift: Array, x: Array) -> tuple[Array, float]:
            return copy_with(x, index, x[index] + shift), 0.0

        return [
            partial(add, index, shift * math.copysign(math.ceil(abs(uniform) * max_multiple), uniform))
            for (index, shift, max_multiple), uniform in zip(
                self.changes, rng.uniform(-1, 1, len(self.changes)), strict=True
            )
        ]
