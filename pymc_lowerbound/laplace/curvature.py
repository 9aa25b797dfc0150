"""The Hessian of a log density, its sparsity pattern and its largest eigenvalue."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, Index
from ..core.compiled import to_vector
from ..core.density import LogDensity, State
from ..core.factor import Root
from . import hessian as routines
from .hessian import SCRATCH_ROWS, SIGN_PATTERN_COUNT, Sparsity

MAX_DENSE = 2000
"""The most coordinates for a dense matrix."""
CHEAP_HESSIAN = 12
"""In gradients. A reference sample takes some thousands of Hessians."""
_ALWAYS_DENSE = 8
_BANDWIDTHS = (0, 1, 3)
MAX_REFINEMENTS = 3


@dataclass(frozen=True, eq=False)
class Pattern:
    banded: Index
    dense: Index
    bandwidth: int = 0
    exact: bool = True
    """False if the banded coordinates interact after all, and only their diagonal is estimated."""

    @property
    def size(self) -> int:
        return len(self.banded) + len(self.dense)

    @property
    def cost(self) -> int:
        return len(self.dense) + (2 * self.bandwidth + 1 if self.exact else SIGN_PATTERN_COUNT)

    @property
    def is_cheap(self) -> bool:
        return self.cost <= CHEAP_HESSIAN

    @cached_property
    def sparsity(self) -> Sparsity:
        shape = (0 if self.exact else SIGN_PATTERN_COUNT, len(self.banded))
        signs = to_vector(np.random.default_rng(0).choice([-1, 1], shape)) if shape[0] else np.zeros(shape)
        return np.concatenate([self.banded, self.dense, [len(self.banded)]], dtype=np.intp), signs

    def allocate_blocks(self) -> Array:
        return np.zeros((self.bandwidth + 1 + len(self.dense), self.size))

    def restrict(self, index: Index) -> Pattern:
        """Return the pattern among the sorted coordinates in `index`."""
        banded = np.searchsorted(index, self.banded[np.isin(self.banded, index)])
        return Pattern(banded, np.flatnonzero(~np.isin(index, self.banded)), self.bandwidth, self.exact)


@dataclass(frozen=True, eq=False)
class Hessian:
    """Minus the second derivatives of the log density."""

    pattern: Pattern
    blocks: Array
    """As `Sparsity` describes."""

    @property
    def band(self) -> Array:
        """A view of the banded coordinates' block, in LAPACK's lower banded form."""
        return self.blocks[: self.pattern.bandwidth + 1, : len(self.pattern.banded)]

    @property
    def columns(self) -> Array:
        """A view of the dense coordinates' whole columns."""
        return self.blocks[self.pattern.bandwidth + 1 :].T

    @property
    def diagonal(self) -> Array:
        diagonal = np.empty(self.pattern.size)
        diagonal[self.pattern.banded] = self.band[0]
        diagonal[self.pattern.dense] = np.diagonal(self.columns[self.pattern.dense])
        return diagonal

    @property
    def is_diagonal(self) -> bool:
        on_diagonal = np.count_nonzero(self.diagonal[self.pattern.dense])
        return not self.band[1:].any() and np.count_nonzero(self.columns) == on_diagonal

    def with_diagonal(self, diagonal: Array) -> Hessian:
        changed, dense = Hessian(self.pattern, self.blocks.copy()), self.pattern.dense
        changed.band[0] = diagonal[self.pattern.banded]
        changed.columns[dense, np.arange(len(dense))] = diagonal[dense]
        return changed

    def matrix(self) -> Array:
        banded, dense = self.pattern.banded, self.pattern.dense
        matrix = np.zeros((self.pattern.size,) * 2)
        for offset, row in enumerate(self.band[: len(banded)]):
            below, beside = banded[offset:], banded[: len(banded) - offset]
            matrix[below, beside] = matrix[beside, below] = row[: len(below)]
        matrix[:, dense] = self.columns
        matrix[dense] = self.columns.T
        return matrix


def stack_state(state: State) -> Array:
    return np.array([state.x, state.grad], float)


def multiply_hessian(target: LogDensity, state: State, shift: Array) -> Array:
    """Return H `shift`, for a small `shift`."""
    product = np.empty(target.size)
    target.run(routines.multiply_shift, stack_state(state), to_vector(shift), product, np.empty(target.size))
    return product


def is_noise(target: LogDensity, state: State, scale: Array) -> bool:
    """Return True if the density at `state` is high only by rounding error."""
    arguments = stack_state(state), state.logp, to_vector(scale), np.empty(target.size)
    return target.run(routines.detect_rounding_noise, *arguments)


def estimate_top_curvature(
    target: LogDensity, state: State, root: Root, scale: Array, rng: Generator
) -> tuple[float, Array]:
    """Return the largest eigenvalue of the curvature in `root`'s white coordinates, and its direction."""
    white, value = rng.standard_normal(target.size), 0.0
    for _ in range(min(8, 2 * target.size)):
        direction = root.spread(white / np.linalg.norm(white))
        length = target.epsilon**0.2 / np.abs(direction / scale).max()
        white = root.transform_gradient(multiply_hessian(target, state, length * direction)) / length
        if not (value := float(np.linalg.norm(white))) > 0:
            return 0.0, direction
    return value, direction


def _is_banded(target: LogDensity, state: State, scale: Array, banded: Index, bandwidth: int) -> bool:
    """Return True if the band predicts the response to an irregular shift of all `banded` coordinates."""
    part = target.restrict(banded, state.x)
    state, indices = State(state.x[banded], state.logp, state.grad[banded]), np.arange(len(banded))
    band = measure_hessian(part, state, scale[banded], Pattern(indices, indices[:0], bandwidth)).band
    steps = np.maximum(target.epsilon**0.2 * scale[banded], 4 * target.epsilon * np.abs(state.x))
    shift = (state.x + steps * np.random.default_rng(0).uniform(-1, 1, len(banded))) - state.x
    actual = multiply_hessian(part, state, shift)
    predicted = scipy.linalg.blas.dsbmv(bandwidth, 1.0, band, shift, lower=1)
    size = np.abs(band[0]) * steps + 1e-300
    return bool(np.sqrt(np.mean(((actual - predicted) / size) ** 2)) < max(0.004, target.epsilon**0.2))


def find_pattern(target: LogDensity, state: State, scale: Array, max_dense: int) -> Pattern:
    """Take variables into the band, largest first, for as long as it predicts their curvature."""
    everything = np.arange(target.size)
    groups = sorted(target.groups(), key=len, reverse=True)
    banded, bandwidth = everything[:0], 0
    for group in groups[:8]:
        if len(group) <= _ALWAYS_DENSE - 4 or target.size <= _ALWAYS_DENSE:
            break
        orders = [np.r_[banded, group]]
        # Vectors of one length, such as two series or a group's intercepts and slopes, may pair up by
        # element.
        if len(banded) and not len(banded) % len(group):
            orders.append(np.c_[banded.reshape(len(group), -1), group].ravel())
        for width, joined in itertools.product(_BANDWIDTHS, orders):
            worthwhile = width >= bandwidth and len(group) > 6 * width
            if worthwhile and _is_banded(target, state, scale, joined, width):
                banded, bandwidth = joined, width
                break
    exact = target.size - len(banded) <= max_dense
    for group in groups:
        if target.size - len(banded) > max_dense:
            banded, bandwidth = np.union1d(banded, group), 0
    return Pattern(banded, np.setdiff1d(everything, banded), bandwidth, exact)


def measure_hessian(
    target: LogDensity, state: State, scale: Array, pattern: Pattern, max_attempts: int = 1
) -> Hessian:
    """`scale` is a guess at each coordinate's conditional standard deviation."""
    blocks, scratch = pattern.allocate_blocks(), np.empty((SCRATCH_ROWS, target.size))
    arguments = stack_state(state), to_vector(scale), pattern.sparsity, blocks, scratch, max_attempts
    target.run(routines.measure_blocks, *arguments)
    return Hessian(pattern, blocks)


def measure_refined_hessian(target: LogDensity, state: State, scale: Array, pattern: Pattern) -> Hessian:
    """Measure again while the result shows that `scale` was far too large."""
    return measure_hessian(target, state, scale, pattern, MAX_REFINEMENTS)


def get_conditional_scale(hessian: Hessian, previous: Array) -> Array:
    """Return each coordinate's standard deviation given the others, kept finite where it is flat."""
    scale = np.empty(len(previous))
    routines.compute_conditional_scale(scale, hessian.blocks, hessian.pattern.sparsity, to_vector(previous))
    return scale
