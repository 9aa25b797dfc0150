"""The user's tuned kernels: recorded, rebuilt from a trace, or predicted."""

import math
from contextlib import suppress

import numpy as np
from numpy.random import Generator

from ..core.outcome import Skipped
from ..core.sampler import Sampler
from ..estimators.rebuild import rebuild_samplers
from ..estimators.warmup import predict_warmup
from ..posterior.tail_screening import estimate_min_log_acceptance
from .context import DiagnosticContext, cache_result
from .geometry import get_chains_in_bulk, get_typical_draws

_MAX_RETUNINGS, _MAX_HOLDING_TIME = 2, 50
"""A window of warm-up seldom visits a point that takes this many draws to leave."""


@cache_result("predicted")
def get_predicted_sampler(context: DiagnosticContext, rng: Generator) -> Sampler:
    """Return the sampler as warm-up would leave it, tuned on the part of the posterior that it visits."""
    target, typical, tune = context.target, get_typical_draws(context), context.run.tune
    for _ in range(_MAX_RETUNINGS):
        sampler = tuple(predict_warmup(block, target, typical, tune, rng) for block in context.untuned)
        if not len(typical.hyperparameter_indices) or not any(block.tuning for block in sampler):
            break
        logs = [
            estimate_min_log_acceptance(sampler, target, x, _MAX_HOLDING_TIME, rng) for x in typical.points
        ]
        is_visited = np.array(logs) > -math.log(_MAX_HOLDING_TIME)
        if not 0.5 < is_visited.mean() < 0.97:
            break
        typical = typical.replace_points(typical.points[is_visited])
    return sampler


@cache_result("samplers")
def get_samplers(context: DiagnosticContext, rng: Generator) -> list[Sampler | None]:
    """Return each chain's tuned kernels, or None where they can't be determined."""
    run, untuned = context.run, context.untuned
    if run.is_planned:
        return [get_predicted_sampler(context)] * len(run.chains)
    if all(chain.sampler for chain in run.chains):
        return [chain.sampler for chain in run.chains]
    if run.thinned and run.origin == "rebuilt" and any(block.tuning for block in untuned):
        raise Skipped("a thinned trace can't confirm a rebuilt kernel; diagnose the whole trace")
    if not any(samplers := rebuild_samplers(run, context.target, get_typical_draws(context), rng)):
        raise Skipped("the rebuilt kernel doesn't behave as the chains did; pass `step`, or use plb.sample")
    return samplers


def has_kernels(context: DiagnosticContext) -> bool:
    with suppress(Skipped):
        return bool(get_samplers(context))
    return False


def get_samplers_in_bulk(context: DiagnosticContext) -> list[Sampler]:
    """Return the samplers that were tuned in the bulk, or else the predicted one."""
    typical = get_typical_draws(context)
    indices = typical.chains or get_chains_in_bulk(context)
    # A predicted sampler can't clear a failed run, and may still show a wall or a ridge.
    if context.has_hard_symptom and not has_kernels(context):
        return [get_predicted_sampler(context)]
    if samplers := [sampler for index in indices if (sampler := get_samplers(context)[index])]:
        return samplers
    if typical.chains:
        raise Skipped("no kernel could be rebuilt for the chains that reached the bulk; use plb.sample")
    return [get_predicted_sampler(context)]
