"""The kernel that warm-up would arrive at, and the best that rescaling could do."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Index, make_unit_vector
from ..core.density import LogDensity
from ..core.metric import Metric
from ..core.sampler import Block, MetricRule, Tuning
from ..laplace.curvature import MAX_DENSE
from ..laplace.typical import PosteriorDraws
from .transitions import simulate_transitions

_BATCH_SIZE = 16
SHORTEST_ADAPTATION = 20
_EIGENVALUE_CUTOFF = 2.0
"""nutpie's low-rank metric leaves out directions that are within this factor of its diagonal one."""


def estimate_mean_statistic(block: Block, target: LogDensity, points: Array, rng: Generator) -> float:
    """Return the mean acceptance statistic of single transitions from `points`."""
    block = replace(block, kernel=block.kernel.shorten_trajectories())
    return float(simulate_transitions(block, target, points, rng).statistics.mean())


def adapt_step_size(
    block: Block, target: LogDensity, typical: PosteriorDraws, target_accept: float, rng: Generator
) -> Block:
    """Rescale `block` until its statistic meets `target_accept`, assuming that it falls as 2Φ(−c lengthᵖ)."""
    kernel, size = block.kernel, len(block.index)
    power = 3.0 if kernel.uses_gradient else 1.2
    if kernel.proposal_scale is not None:
        stiffness = np.linalg.norm(
            kernel.proposal_scale / np.maximum(typical.conditional[block.index], 1e-300), 4
        )
        kernel = kernel.rescale(1 / stiffness if 0 < stiffness < math.inf else 1.0)
    count = _BATCH_SIZE if kernel.uses_gradient else 2 * _BATCH_SIZE
    if kernel.is_elementwise:
        count = max(2, 3 * _BATCH_SIZE // size)
    # Adaptation ends on the mean log step along a funnel, which suits its central points.
    settled, typical = 0, replace(typical, points=typical.central)
    for _ in range(10):
        statistic = estimate_mean_statistic(
            replace(block, kernel=kernel), target, typical.pick(count, rng), rng
        )
        target_quantile = scipy.special.ndtri(target_accept / 2)
        ratio = target_quantile / scipy.special.ndtri(np.clip(statistic, 1e-9, 1 - 1e-6) / 2)
        change = float(np.clip(math.log(ratio) / power, -2, 2))
        settled += abs(change) < 0.35
        kernel = kernel.rescale(math.exp(change / max(1, settled)))
        if settled == 3:
            break
    return replace(block, kernel=kernel)


def fit_metric(
    rule: MetricRule, index: Index, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> Metric:
    scale = typical.scale[index]
    if rule == "low rank":
        return _fit_low_rank_metric(index, target, typical, rng)
    if rule == "gradient" and typical.source == "laplace":
        # Under a Gaussian, the variance of the gradient is the curvature.
        return Metric(np.sqrt(scale * typical.conditional[index]))
    if rule == "gradient":
        count = 100
        grads = target.evaluate_rows(typical.pick(count, rng)).grad.take(index, axis=1)
        if typical.source == "pilot":
            # The steepest points lie in funnels, which chains avoid.
            grads = grads[np.argsort(np.linalg.norm(grads * scale, axis=1))[: int(0.85 * count)]]
        slopes = np.sqrt(np.nanmean(np.where(np.isfinite(grads), grads, np.nan) ** 2, axis=0))
        return Metric(np.where(slopes > 0, np.sqrt(scale / slopes), scale))
    if rule != "covariance" or len(index) > MAX_DENSE or typical.precision is None:
        return Metric(scale)
    if typical.source == "draws" and len(typical.points) > 10 * len(index):
        covariance = np.atleast_2d(np.cov(typical.points[:, index].T))
    else:
        covariance = typical.precision.covariance(np.searchsorted(typical.continuous, index))
        stretch = scale / np.sqrt(np.diagonal(covariance))
        covariance *= np.outer(stretch, stretch)
    return Metric.from_covariance(covariance + 1e-10 * np.diag(scale**2))


def _fit_low_rank_metric(index: Index, target: LogDensity, typical: PosteriorDraws, rng: Generator) -> Metric:
    """Return the geometric mean of covariance and inverse curvature, where it differs from the diagonal."""
    diagonal, dense = (fit_metric(rule, index, target, typical, rng) for rule in ("gradient", "covariance"))
    if dense.is_diagonal or typical.precision is None:
        return diagonal
    values, vectors = np.linalg.eigh(
        dense.whiten(dense.whiten(typical.precision.covariance(np.searchsorted(typical.continuous, index))).T)
    )
    vectors, roots, _ = np.linalg.svd(
        dense.root @ (vectors * np.abs(values) ** 0.25) / diagonal.root[:, None]
    )
    roots[np.abs(np.log(roots**2)) < math.log(_EIGENVALUE_CUTOFF)] = 1
    return Metric.from_covariance((root := diagonal.root[:, None] * vectors * roots) @ root.T)


def _estimate_conditional_scale(block: Block, target: LogDensity, typical: PosteriorDraws) -> Array:
    scale, x = typical.conditional[block.index], typical.points[-1]
    positions = np.flatnonzero(target.discrete[block.index])
    logp = target.logp(x) if len(positions) else 0.0
    for position in positions:
        unit = make_unit_vector(target.size, block.index[position])
        changes = np.array([target.logp(x + unit), target.logp(x - unit)]) - logp
        curvature = -2 * changes[np.isfinite(changes)].mean() if np.isfinite(changes).any() else math.inf
        scale[position] = (
            curvature**-0.5
            if np.isfinite(changes).all() and curvature > 0
            else max(scale[position], 1 / (1 + abs(curvature)))
        )
    return scale


def _tune_metropolis(
    block: Block, tuning: Tuning, target: LogDensity, typical: PosteriorDraws, tune: int, rng: Generator
) -> Block:
    assert tuning.rule and tuning.interval
    kernel: Any = block.kernel
    conditional = (
        _estimate_conditional_scale(block, target, typical) if kernel.is_elementwise else np.zeros(0)
    )
    for _ in range(min((tune - 1) // tuning.interval, 40)):
        if kernel.is_elementwise:
            rate = 2 / np.pi * np.arctan(2 * conditional / kernel.proposal_scale)
            rounds_to_zero = scipy.special.erf(0.5 / math.sqrt(2) / kernel.proposal_scale)
            rate = np.maximum(rate, np.where(kernel.increments.discrete, rounds_to_zero, 0))
        else:
            rate = estimate_mean_statistic(
                replace(block, kernel=kernel), target, typical.pick(2 * _BATCH_SIZE, rng), rng
            )
        # A simulated rate may lie within the rule's tolerance by chance, so it doesn't end tuning.
        if np.all((factor := tuning.rule(1.0, rate)) == 1) and kernel.is_elementwise:
            break
        kernel = kernel.retune(factor)
    return replace(block, kernel=kernel)


def adapt_metric(
    block: Block, rule: MetricRule, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> Block:
    metric = fit_metric(rule, block.index, target, typical, rng)
    return replace(block, kernel=block.kernel.replace_metric(metric))


def predict_warmup(
    block: Block,
    target: LogDensity,
    typical: PosteriorDraws,
    tune: int,
    rng: Generator,
    scale: float | None = None,
) -> Block:
    """Return `block` after `tune` steps of warm-up in the bulk. `scale` is its tuned setting, if known."""
    tuning = block.tuning if tune else None
    conditional_sd = typical.conditional[block.index] if tuning else None
    # Only a kernel with a history keeps draws, so the others are spared the copy.
    points = typical.points[:, block.index if block.kernel.has_history else NO_INDEX]
    block = replace(block, kernel=(kernel := block.kernel.adapt_to_draws(points, conditional_sd)))
    if tuning:
        if tuning.rule:
            block = _tune_metropolis(block, tuning, target, typical, tune, rng)
        elif kernel.has_metric:
            if block.adapts_metric and tune >= tuning.first_update:
                metric = fit_metric(tuning.metric, block.index, target, typical, rng)
                metric = metric.add_variance(tuning.regulariser / tune) if tuning.regulariser else metric
                block = replace(block, kernel=kernel.replace_metric(metric))
            if scale is None and tuning.accept and tune >= SHORTEST_ADAPTATION:
                block = adapt_step_size(block, target, typical, tuning.accept, rng)
    if scale is None or not block.kernel.scale > 0:
        return block
    return block.rescale(block.kernel.get_factor_to(scale))
