"""Laplace's approximation of some coordinates, given the others."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array, Index, copy_with
from ..core.compiled import compile_routine, copy_into, dot, fill, to_vector
from ..core.density import LogDensity
from ..core.evaluator import Evaluator, evaluate, is_regular_point
from ..core.factor import Factor, solve_into, transform_gradient_into
from .curvature import MAX_REFINEMENTS, Hessian, Pattern
from .hessian import SCRATCH_ROWS, Sparsity, detect_rounding_noise, measure_blocks
from .optimizer import create_memory, run_lbfgs, search_line
from .precision import Precision, allocate_factor, factor_blocks
from .typical import PosteriorDraws

_MAX_NEWTON_STEPS, _LBFGS_GRADIENTS = 4, 10


@dataclass(frozen=True, eq=False)
class ConditionalLaplace:
    x: Array
    logp: float
    precision: Precision | None
    noisy: bool = False

    @property
    def log_volume(self) -> float:
        return -0.5 * self.precision.log_det if self.precision else 0.0

    @property
    def log_mass(self) -> float:
        return self.logp + self.log_volume

    @property
    def is_valid(self) -> bool:
        return math.isfinite(self.log_mass) and not self.noisy

    def compute_points(self, free: Index, noise: Array) -> Array:
        """Map rows of white `noise` to points, in which only the `free` coordinates differ from `x`."""
        if self.precision is None:
            return np.tile(self.x, (len(noise), 1))
        return self.precision.compute_points(self.x, free, noise)


@compile_routine
def run_newton(
    evaluator: Evaluator,
    starts: Array,
    state: Array,
    scale: Array,
    sparsity: Sparsity,
    blocks: Array,
    factorization: tuple[Factor, Array],
    memory: tuple[Array, Array],
    preconditioner: Factor,
    preconditioned_gradients: float,
    gradient_cost: float,
) -> tuple[float, float, bool, bool]:
    """Maximize from the best row of `starts`. Fill `state`, and the other arrays from the last Hessian.

    L-BFGS goes first for `preconditioned_gradients`, with the factor of a nearby fit as its `preconditioner`.
    Return the log density or −inf, the precision's `log_det` and `repaired`, and `noisy`.
    """
    (factor, schur), (rows, scalars) = factorization, memory
    newton, guess, scratch = rows[0], rows[1], rows[2 : 2 + SCRATCH_ROWS]
    log_det, was_repaired, best, logp = 0.0, False, 0, -np.inf
    for k in range(len(starts) * (len(starts) > 1)):
        value = evaluate(evaluator, starts[k], newton[:0])
        if value > logp:
            best, logp = k, value
    copy_into(state[0], starts[best])
    logp = evaluate(evaluator, state[0], state[1])
    if not is_regular_point(logp, state[1]):
        return -np.inf, log_det, False, False
    if preconditioned_gradients:
        fill(scalars, 0.0)
        logp = run_lbfgs(
            evaluator, preconditioner, state, logp, rows, scalars, preconditioned_gradients * gradient_cost
        )
    for _ in range(_MAX_NEWTON_STEPS):
        copy_into(guess, scale)
        measure_blocks(evaluator, state, guess, sparsity, blocks, scratch, MAX_REFINEMENTS + 0 * len(scale))
        log_det, was_repaired = factor_blocks(factor, scale, blocks, sparsity, schur)
        solve_into(newton, factor, state[1], guess)
        if dot(state[1], newton) < 0.01:
            break
        previous_logp, logp = logp, search_line(evaluator, state, logp, newton, scratch)
        transform_gradient_into(newton, factor, state[1])
        if dot(newton, newton) < 1e-3 * min(10.0, logp - previous_logp):
            break
        fill(scalars, 0.0)
        logp = run_lbfgs(evaluator, factor, state, logp, rows, scalars, _LBFGS_GRADIENTS * gradient_cost)
        if logp - previous_logp < 0.5:
            break
    return logp, log_det, was_repaired, detect_rounding_noise(evaluator, state, logp, scale, newton)


def get_gradient_cost(target: LogDensity, free: Index) -> float:
    return 1.0 + 2 * int((~target.differentiable[free]).sum()) if target.by_differences else 1.0


def fit_conditional_laplace(
    target: LogDensity, x: Array, free: Index, scale: Array, pattern: Pattern
) -> ConditionalLaplace | None:
    """Maximize `target` over the `free` coordinates by Newton's method. Return None if `x` isn't regular.

    `x` may have several rows that differ only in `free`, and the best is the start.
    """
    starts, x = (x, x[0]) if x.ndim == 2 else (x[None], x)
    if not len(free):
        return ConditionalLaplace(x, logp, None) if (logp := target.logp(x)) > -math.inf else None
    if target.laplace_priors:
        starts = (x := max(starts, key=target.logp))[None]
        target = target.smooth_laplace_priors(x)
    state, scale, blocks = np.empty((2, len(free))), to_vector(scale), pattern.allocate_blocks()
    factorization = allocate_factor(pattern)
    logp, log_det, was_repaired, is_noisy = target.run(
        run_newton,
        to_vector(starts[:, free]),
        state,
        scale,
        pattern.sparsity,
        blocks,
        factorization,
        create_memory(len(free)),
        factorization[0],
        0.0,
        get_gradient_cost(target, free),
        within=(free, x),
    )
    if logp == -math.inf:
        return None
    precision = Precision(Hessian(pattern, blocks), scale, factorization[0], log_det, was_repaired)
    return ConditionalLaplace(copy_with(x, free, state[0]), logp, precision, is_noisy)


def get_free_coordinates(typical: PosteriorDraws, fixed: Index) -> tuple[Index, Pattern]:
    """Return the continuous coordinates that aren't `fixed`, and the sparsity pattern among them."""
    kept = np.flatnonzero(~np.isin(typical.continuous, fixed))
    pattern = typical.precision.pattern.restrict(kept) if typical.precision else Pattern(kept, kept)
    return typical.continuous[kept], pattern


def fit_free_coordinates(
    target: LogDensity, typical: PosteriorDraws, held: Index, x: Array
) -> ConditionalLaplace | None:
    """Fit every continuous coordinate that isn't `held`, starting from `x`."""
    free, pattern = get_free_coordinates(typical, held)
    return fit_conditional_laplace(target, x, free, typical.conditional[free], pattern)
