"""A chain's tuned kernel from its trace, accepted only if it behaves as the chain did."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.metric import Metric
from ..core.run import Chain, Run
from ..core.sampler import Block, MetricRule, Sampler
from ..laplace.typical import PosteriorDraws
from .transitions import simulate_transitions
from .warmup import adapt_metric, adapt_step_size, predict_warmup

_TRIALS, _MAX_EVALUATIONS = 40, 600
_RATE_SLACK, _DEPTH_SLACK, _DIVERGENCE_SLACK = 0.12, 0.55, 0.03
"""A mass matrix from the draws differs from the one that warm-up found, and shifts each figure a little."""
_METRIC_SLACK = 1.5
"""The factor by which such a matrix's overall size may be off."""
_STEP_SLACK = 20
"""No `target_accept` leaves a step this many times shorter than the usual one."""
_OTHER_METRICS: tuple[MetricRule, ...] = ("covariance", "variance")
"""A trace doesn't say which `init` made it."""


def _matches_observed(trials: Array, observed: float | None, slack: float, variance: float) -> bool:
    error = math.sqrt(max(float(np.var(trials)), variance, 1 / len(trials)) / len(trials))
    return observed is None or bool(abs(np.mean(trials) - observed) < slack + 3 * error)


def _behaves_like_chain(block: Block, chain: Chain, target: LogDensity, rng: Generator) -> bool:
    """Compare the rate of moves and, for HMC and NUTS, the acceptance, tree depth and divergences."""
    points = chain.draws[rng.integers(len(chain.draws), size=_TRIALS)]
    trials = simulate_transitions(block, target, points, rng, _MAX_EVALUATIONS, 4)
    depths = np.log2(np.maximum(1, trials.costs / target.restrict(block.index, points[0]).gradient_cost))
    rate = float(chain.left(block.index).mean())
    diverging = 0.0 if chain.diverging is None else float(chain.diverging.mean())
    return _matches_observed(trials.move_probabilities, rate, _RATE_SLACK, rate * (1 - rate) / 2) and (
        not block.kernel.can_diverge
        or (
            _matches_observed(trials.statistics, chain.accept, _RATE_SLACK, 0)
            and _matches_observed(depths, chain.depth, _DEPTH_SLACK, 0)
            # The trace doesn't store `max_treedepth`, so its longest trajectory serves as the limit.
            and bool((depths > math.log2(max(1, chain.max_step_count)) + 0.5).mean() < 0.3)
            and _matches_observed(trials.diverged, diverging, _DIVERGENCE_SLACK, diverging * (1 - diverging))
        )
    )


def _apply_stored_settings(block: Block, chain: Chain, block_index: int) -> Block:
    """Return `block` with the step size or scaling that the trace holds."""
    if block_index in chain.noise:
        block = replace(block, kernel=block.kernel.replace_noise_scale(chain.noise[block_index]))
    if block_index in chain.scales:
        block = block.rescale(block.kernel.get_factor_to(chain.scales[block_index]))
    return block


def _generate_candidates(
    block: Block, chain: Chain, block_index: int, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> Iterator[Block]:
    """Yield `block` at the trace's settings, and then with its metric scaled to the trace's acceptance."""
    block = _apply_stored_settings(block, chain, block_index)
    target_accept = chain.accept if block.kernel.uses_gradient else None
    # blackjax stores no step size.
    if block_index in chain.scales or target_accept is None or not (block.tuning and block.tuning.accept):
        yield block
    if block.tuning and (target_accept or block.tuning.accept):
        target_accept = float(np.clip(target_accept or chain.left(block.index).mean(), 0.02, 0.995))
        adapted: Any = adapt_step_size(block, target, typical, target_accept, rng).kernel
        factor = block.kernel.get_factor_to(adapted.scale)
        if block_index not in chain.scales:
            yield replace(block, kernel=adapted)
        elif block.adapts_metric and abs(math.log(factor)) < math.log(_METRIC_SLACK):
            metric = Metric(factor * adapted.metric.root)
            yield replace(block, kernel=adapted.rescale(1 / factor).replace_metric(metric))


def rebuild_samplers(
    run: Run, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> list[Sampler | None]:
    """Return each chain's sampler, or None where no candidate behaves like the chain."""
    assert run.untuned is not None
    untuned = run.untuned

    @cache
    def predict_block(block_index: int, rule: MetricRule | None) -> Block:
        block = untuned[block_index]
        if rule:
            return adapt_metric(block, rule, target, typical, rng)
        return predict_warmup(block, target, typical, run.tune, rng, scale=block.kernel.scale)

    @cache
    def find_usual_step(block_index: int, rule: MetricRule) -> float:
        block = predict_block(block_index, rule)
        return adapt_step_size(block, target, typical, block.kernel.usual_acceptance, rng).kernel.scale

    def rebuild_block(chain: Chain, block_index: int) -> Block | None:
        block = untuned[block_index]
        if chain.metric is not None:
            block = _apply_stored_settings(
                block if block.kernel.geometry else predict_block(block_index, None), chain, block_index
            )
            return replace(block, kernel=block.kernel.match_spread(chain.metric.get_marginal(block.index)))
        rules: list[MetricRule | None] = [None]
        if block.tuning and block.adapts_metric and block.kernel.can_diverge:
            rules += [rule for rule in _OTHER_METRICS if rule != block.tuning.metric]
        step_size = chain.scales.get(block_index, math.inf)
        for rule in rules:
            # Far too short a step accepts everything and fills its trees under any metric.
            if rule and step_size < find_usual_step(block_index, rule) / _STEP_SLACK:
                continue
            predicted = predict_block(block_index, rule)
            for candidate in _generate_candidates(predicted, chain, block_index, target, typical, rng):
                if run.thinned or _behaves_like_chain(candidate, chain, target, rng):
                    return candidate
        return None

    by_chain = (
        [rebuild_block(chain, block_index) for block_index in range(len(untuned))] for chain in run.chains
    )
    return [tuple(filter(None, blocks)) if all(blocks) else None for blocks in by_chain]
