"""The reference sampler, run to the usual gate. It needs no second compile of the density."""

import math
import time

from ..core.formatting import format_list, get_variable_names
from ..core.outcome import NotApplicable, Skipped
from ..interop.plan import count_chains_and_cores
from ..posterior.jumps import JumpingChains
from ..posterior.reference import Reference
from ..steps.reference import ReferenceSweeps
from .cost import TARGET_ESS
from .plan import Evidence, RepairState, SamplerConfig
from .settings import replace_steps

_MIN_TOTAL_DRAWS = 2000
_MIN_REFERENCE_ESS, _TUNE = 12, 50
"""Under that ESS the chains may not have moved, so it predicts no run time."""


def _describe_moves(evidence: Evidence, reference: Reference) -> str:
    sampler, moves = reference.sampler, ["NUTS with locally adaptive step sizes"]
    chains = sampler.mode_samplers[0] if isinstance(sampler, JumpingChains) else sampler
    if chains.states.uses_joint_moves.any():
        scales = format_list(get_variable_names(evidence.flat, chains.joint.hyperparameters))
        moves.append(f"Metropolis moves of {scales} that the other variables follow")
    if isinstance(sampler, JumpingChains):
        moves.append(f"Metropolis jumps between {len(sampler.mode_samplers)} modes")
    return format_list(
        moves + ["Metropolis moves of the discrete variables"] * bool(len(chains.target.countable))
    )


def _time_sweep(evidence: Evidence, reference: Reference, step: ReferenceSweeps) -> float:
    start_time, points = time.perf_counter(), step.axis.straighten(reference.pick(4, evidence.rng))
    for x in points:
        step.sampler.restart(step.target, x, evidence.rng).run(4, math.inf)
    return (time.perf_counter() - start_time) / 16


def propose_reference_sweeps(repair_state: RepairState) -> SamplerConfig:
    evidence, config = repair_state.original, repair_state.asked
    flat, kinds = evidence.flat, evidence.diagnosed.kinds | repair_state.latest.diagnosed.kinds
    # At a wall, steps would be halved in vain.
    if (
        kinds & {"frozen", "wall", "jump"}
        or evidence.context.target.held is not None
        or not (reference := evidence.reference)
    ):
        raise NotApplicable
    if reference.ess < _MIN_REFERENCE_ESS or not reference.needs_only_length:
        raise Skipped(reference.unreliable_reason)
    chain_count, core_count = count_chains_and_cores(config.options)
    draws = max(config.draws, 100 * math.ceil(_MIN_TOTAL_DRAWS / chain_count / 100))
    thinning = math.ceil(TARGET_ESS / reference.ess * len(reference.points) / (draws * chain_count))
    options = {"reference": reference, "model": flat.model, "compile_kwargs": flat.options}
    step = ReferenceSweeps(flat.model.value_vars, thinning=thinning, **options)
    sweep_count = thinning * (draws + _TUNE) * math.ceil(chain_count / core_count)
    evidence.limits.require_time(sweep_count * _time_sweep(evidence, reference, step))
    description = f"The sampler becomes {_describe_moves(evidence, reference)}."
    description += f" Each draw is {thinning:,} such sweeps." * (thinning > 1)
    config = replace_steps(config, description, [step]).drop_options("initvals")
    return config.add_change(
        "step", description, tune=_TUNE, **{"draws": draws} if draws > config.draws else {}
    )
