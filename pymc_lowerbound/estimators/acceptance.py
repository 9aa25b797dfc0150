"""A(θ) for a block, and for a whole sampler."""

import math
from dataclasses import replace

import numpy as np
import scipy
from numpy.random import Generator

from ..bounds.confidence import compute_chernoff_bound
from ..bounds.lower import compute_log_stay
from ..core.arrays import Array
from ..core.density import LogDensity, State, is_regular
from ..core.estimate import Estimate
from ..core.kernel import Kernel, LocalQuadratic, compute_log_any
from ..core.metric import Metric
from ..core.sampler import Block, Sampler
from ..laplace.curvature import MAX_DENSE, Hessian
from ..laplace.optimizer import maximize_log_density
from ..laplace.optimum import measure_local_precision
from .importance import RISK, NoiseIntegral, integrate
from .proposals import CellProposal, build_quadratic_proposal

_ROUGH_DEPTH, _ROUGH_MAX_EVALUATIONS = 5, 250


def diagonalize_curvature(hessian: Hessian, metric: Metric, dense_limit: int) -> tuple[Array, Array | None]:
    """Return the eigenvalues and eigenvectors of `hessian` in the white coordinates of `metric`."""
    if (hessian.is_diagonal and metric.is_diagonal) or metric.size > dense_limit:
        return hessian.diagonal * metric.scales**2, None
    root = metric.root
    matrix = (
        hessian.matrix() * np.outer(root, root) if metric.is_diagonal else root.T @ hessian.matrix() @ root
    )
    return np.linalg.eigh(np.nan_to_num(matrix))


def _build_seed_proposal(integral: NoiseIntegral, dense_limit: int) -> CellProposal | None:
    """Return a proposal from the curvature at the point or, for long jumps, at the mode."""
    kernel, target, metric = integral.kernel, integral.target, integral.kernel.geometry
    if metric is None or target.discrete.any():
        return None
    state = integral.state if kernel.uses_gradient else target.state(integral.state.x)
    if not is_regular(state):
        return None
    scale = np.minimum(metric.scales, 0.1 * (0.1 + np.abs(state.x)))
    precision = measure_local_precision(target, state, dense_limit, scale)
    centre = state
    if not kernel.uses_gradient and state.grad @ precision.solve(state.grad) > 0.1:
        jump = metric.scales if kernel.proposal_scale is None else kernel.proposal_scale
        if (jump > 3 * precision.scale).any():
            centre = maximize_log_density(target, state, 60 * target.gradient_cost, precision)
            precision = measure_local_precision(
                target, centre, dense_limit, precision.scale, precision.pattern
            )
    curvature, basis = diagonalize_curvature(precision.hessian, metric, dense_limit)
    integral.basis = basis
    gap, slope = metric.whiten(state.x - centre.x), metric.transform_gradient(centre.grad)
    if basis is not None:
        gap, slope = gap @ basis, slope @ basis
    offset = centre.logp - state.logp + slope @ gap - 0.5 * curvature @ gap**2
    local = LocalQuadratic(float(offset), slope - curvature * gap, curvature, basis)
    return build_quadratic_proposal(
        lambda jitters: kernel.build_log_ratio_model(state, local, jitters),
        kernel.get_jitter_edges(),
        target.size,
    )


def estimate_kernel_acceptance(
    kernel: Kernel, target: LogDensity, state: State, rng: Generator, rtol: float, max_evaluations: float
) -> Estimate:
    start = target.counter.count
    if (exact := kernel.compute_exact_log_leave(target, state)) is not None:
        return Estimate.exactly(min(exact, 0.0), target.counter.count - start)
    if parts := kernel.parts():
        estimate = _estimate_sweep_acceptance(kernel, parts, target, state, rng, rtol, max_evaluations)
    else:
        integral = NoiseIntegral(kernel, target, state, rng)
        dense_limit = int(min(MAX_DENSE, max_evaluations / 3 / target.gradient_cost))
        seed_cost = (min(target.size, dense_limit // 4) + 10) * target.gradient_cost
        estimate = integrate(
            integral, rtol, max_evaluations, lambda: _build_seed_proposal(integral, dense_limit), seed_cost
        )
    return replace(estimate, evaluations=target.counter.count - start)


def _estimate_sweep_acceptance(
    kernel: Kernel,
    parts: list[Kernel],
    target: LogDensity,
    state: State,
    rng: Generator,
    rtol: float,
    max_evaluations: float,
) -> Estimate:
    """Integrate each coordinate separately, until the probability of staying is negligible."""
    estimates: list[Estimate] = []
    start = target.counter.count
    for k, part in enumerate(parts):
        index = np.array([k])
        line, here = target.restrict(index, state.x), State(state.x[index], state.logp)
        part_evaluations = (max_evaluations - target.counter.count + start) / min(len(parts) - k, 20)
        estimates.append(estimate_kernel_acceptance(part, line, here, rng, rtol, part_evaluations))
        stay = math.exp(sum(compute_log_stay(estimate.log_value) for estimate in estimates))
        if k + 1 < len(parts) and (stay < rtol / 20 or target.counter.count - start > max_evaluations):
            joined = combine_estimates(estimates, rtol)
            error = joined.rel_error + stay / max(1 - stay, 1e-300)
            return replace(joined, rel_error=error, reliable=error <= rtol, upper=1.0, evidence="estimate")
    joined = combine_estimates(estimates, rtol)
    if joined.evidence == "exact":
        return joined
    # Whole sweeps give one limit, where the coordinates' limits would pile up their floors.
    count = max(8, (target.counter.count - start) // (3 * len(parts)))
    mean = float(np.exp(NoiseIntegral(kernel, target, state, rng).draw_plain(count).log_leave).mean())
    upper = max(compute_chernoff_bound(mean, count, RISK), joined.value)
    return replace(joined, upper=upper, floor=compute_chernoff_bound(0, count, RISK))


def combine_estimates(estimates: list[Estimate], rtol: float) -> Estimate:
    """Return the probability that at least one of several independent parts leaves."""
    if len(estimates) == 1:
        return estimates[0]
    logs = np.array([estimate.log_value for estimate in estimates])
    errors = np.array([estimate.rel_error for estimate in estimates])
    evaluations = sum(estimate.evaluations for estimate in estimates)
    total = compute_log_any(logs)
    sampled = [estimate for estimate in estimates if estimate.evidence != "exact"]
    if not sampled or any(e.evidence == "exact" and e.log_value == 0 for e in estimates):
        return Estimate.exactly(total, evaluations)
    stays = np.maximum(compute_log_stay(logs), -50)
    influence = np.nan_to_num(np.exp(logs - total + stays.sum() - stays))
    error = math.sqrt(((influence * np.minimum(errors, 1)) ** 2).sum()) if total > -math.inf else math.inf
    unreliable_weight = sum(weight for weight, e in zip(influence, estimates, strict=True) if not e.reliable)
    # A Chernoff limit is concave in −log(risk), so this widening splits the risk among the parts.
    widening = math.log(RISK / len(sampled)) / math.log(RISK)
    limits = [min(1.0, e.value + (e.upper - e.value) * widening) for e in estimates]
    upper = 1 - math.prod(1 - limit for limit in limits)
    floor = widening * sum(estimate.floor for estimate in estimates)
    return Estimate(total, error, bool(error <= rtol and unreliable_weight < 0.5), upper, floor, evaluations)


def estimate_block_acceptance(
    block: Block, target: LogDensity, x: Array, rng: Generator, rtol: float, max_evaluations: float
) -> Estimate:
    kernel, part, state = block.at(target, x)
    if state.logp == -math.inf or (kernel.uses_gradient and not is_regular(state)):
        return Estimate.exactly(-math.inf, 1)
    return estimate_kernel_acceptance(kernel, part, state, rng, rtol, max_evaluations)


def estimate_sampler_acceptance(
    sampler: Sampler, target: LogDensity, x: Array, rng: Generator, rtol: float, max_evaluations: float
) -> tuple[Estimate, list[Estimate]]:
    """Return A for the whole `sampler`, and for each of its blocks."""
    blocks = [
        estimate_block_acceptance(block, target, x, rng, rtol, max_evaluations / len(sampler))
        for block in sampler
    ]
    return combine_estimates(blocks, rtol), blocks


def estimate_rough_log_acceptance(
    block: Block, target: LogDensity, x: Array, rng: Generator, threshold: float
) -> float:
    """Estimate log A just well enough to tell on which side of `threshold` it lies."""
    kernel, part, state = block.at(target, x)
    if state.logp == -math.inf:
        return -math.inf
    # At a sticky point a tree may grow to full depth, and its late doublings add little to A.
    kernel = kernel.limit_depth(_ROUGH_DEPTH)
    logs, max_count = np.zeros(0), 24 if kernel.uses_gradient else 64
    # Most points are settled by the first term, so the batches grow.
    for count in (1, 3, 8, 12, 40):
        noises, jitters = rng.standard_normal((count, kernel.noise_size)), rng.random(count)
        logs = np.concatenate([logs, kernel.compute_log_leaves(part, state, noises, jitters, rng)])
        largest = logs.max()
        is_far_below = kernel.uses_gradient and len(logs) >= 4 and largest < -400
        if len(logs) == max_count or is_far_below or largest > math.log(20 * threshold * len(logs)):
            break
    observed = float(np.logaddexp.reduce(logs)) - math.log(len(logs))
    if len(logs) < max_count or observed > math.log(threshold):
        return observed
    # Extrapolation overstates A, so it can only show that the integral needn't be done.
    upper_estimate = max(observed, _extrapolate_log_acceptance(logs)) if kernel.uses_gradient else 0.0
    if upper_estimate < math.log(threshold / 5):
        return upper_estimate
    return max(
        observed, estimate_kernel_acceptance(kernel, part, state, rng, 0.5, _ROUGH_MAX_EVALUATIONS).log_value
    )


def _extrapolate_log_acceptance(log_ratios: Array) -> float:
    """Estimate log A from large energy errors, whose square roots are close to normal."""
    roots = np.sqrt(np.minimum(-log_ratios, 1e3))
    grid = np.linspace(0, 8, 81)
    log_cdf = scipy.special.log_ndtr((grid - roots.mean()) / (roots.std(ddof=1) + 1e-9))
    return float(np.logaddexp.reduce(log_cdf[1:] + np.log(-np.diff(np.exp(-(grid**2))))))
