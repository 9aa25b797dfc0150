"""Chains that don't get from their start to the bulk, in a finished run or a planned one."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_scale_indices, get_typical_draws
from ..analysis.samplers import get_predicted_sampler
from ..bounds.lower import compute_stay_probability
from ..core.arrays import NO_INDEX, Array, Index, rank_indices
from ..core.density import LogDensity, is_regular
from ..core.finding import Evidence, Fault, Level
from ..core.formatting import format_coordinates, format_value, get_variable_names
from ..core.model import Names
from ..core.outcome import Outcome, Skipped, Status, build_outcome
from ..core.run import Run
from ..core.sampler import Block, Sampler
from ..estimators.acceptance import estimate_block_acceptance, estimate_rough_log_acceptance
from ..laplace.conditional import fit_free_coordinates
from ..laplace.curvature import multiply_hessian
from ..laplace.typical import FAR, PosteriorDraws
from ..posterior.locate import mixes_elsewhere

_RANDOM_STARTS = 100
LOST_FRACTION = 0.1
"""Of a chain's draws. A shorter transient moves no estimate much."""
_WIDEST_SCALE_RATIO = 3e4
"""Warm-up doesn't leave a region that is this much narrower than the bulk."""
_STEEP, _GROWTH = 1.5, 5.0
"""Tuning makes a move change the log density by `_STEEP`, and then lengthens it by under `_GROWTH`."""

Reason = Literal["rejects", "far", "roundoff", "high_curvature"]


@dataclass(frozen=True, eq=False)
class StartMeasurement:
    reason: Reason
    chains: tuple[int, ...]
    """Empty for random starts."""
    coordinates: Index
    x: Array | None
    distance: float
    """In posterior standard deviations."""
    lost: float
    """The fraction of a stuck chain's draws that are lost; in a planned run, the probability of one."""
    log_accept: float = math.nan
    stayed: int = 0
    """The draws that a real chain spent at its first."""


@dataclass(frozen=True)
class StuckStart(Fault):
    start: StartMeasurement
    elements: str
    location: str


def _find_displaced_coordinates(typical: PosteriorDraws, x: Array, default: Index) -> tuple[Index, float]:
    distance = typical.distance(x)
    farthest = float(distance.max())
    if not farthest >= FAR:
        return default, farthest
    return rank_indices(np.arange(len(x)), distance, max(FAR, 0.2 * farthest)), farthest


def is_long_stay(stayed: float, draws: int) -> bool:
    return stayed >= max(20, LOST_FRACTION * draws)


def find_unmoved_chains(run: Run, index: Index) -> list[StartMeasurement]:
    """Find the chains with a long stay at their first draw, using only the trace."""
    return [
        StartMeasurement(
            "rejects", (chain_index,), index, None, 0.0, stayed / len(chain.draws), stayed=stayed
        )
        for chain_index, chain in enumerate(run.chains)
        if len(index) and is_long_stay(stayed := chain.first_stay(), len(chain.draws))
    ]


def _is_atypical(target: LogDensity, typical: PosteriorDraws, x: Array) -> bool:
    """Confirm by the density that `x` is atypical, since a short pilot chain can understate a scale."""
    if typical.source != "pilot" or typical.distance(x).max() > 5 * FAR:
        return True
    usual = np.median([target.logp(point) for point in typical.points[:: 1 + len(typical.points) // 5]])
    return bool(abs(target.logp(x) - usual) > 10 + 2 * target.size**0.5)


def _is_rounding_noise(target: LogDensity, logp: float) -> bool:
    return abs(logp) * target.epsilon > 1


def _find_stuck_chains(run: Run, target: LogDensity, typical: PosteriorDraws) -> list[StartMeasurement]:
    unmoved = {start.chains[0]: start for start in find_unmoved_chains(run, target.continuous)}
    starts: list[StartMeasurement] = []
    for chain_index, chain in enumerate(run.chains):
        outside = typical.get_fraction_outside(chain.draws)
        x = chain.draws[0]
        coordinates, distance = _find_displaced_coordinates(typical, x, target.continuous)
        start = StartMeasurement("far", (chain_index,), coordinates, x, distance, outside)
        elsewhere = mixes_elsewhere(chain, target, typical)
        if chain_index in unmoved:
            lost = max(outside, unmoved[chain_index].lost)
            reason: Reason = "roundoff" if _is_rounding_noise(target, target.logp(x)) else "rejects"
            starts.append(replace(start, reason=reason, lost=lost, stayed=unmoved[chain_index].stayed))
        elif (
            outside > LOST_FRACTION and distance > FAR and not elsewhere and _is_atypical(target, typical, x)
        ):
            starts.append(start)
    return starts


def _predict_adaptation_failure(
    block: Block, target: LogDensity, typical: PosteriorDraws, x: Array, typical_logp: float
) -> Reason | None:
    """Return the reason why warm-up can't free a gradient sampler from `x`, or None if it can."""
    _, part, state = block.at(target, x)
    if not is_regular(state) or _is_rounding_noise(target, state.logp):
        return "roundoff"
    if state.logp < typical_logp or typical.distance(x).max() < FAR:
        return None
    scale = typical.scale[block.index]
    shift = np.maximum(1e-9 * scale, 100 * target.epsilon * np.abs(state.x)) * (-1.0) ** np.arange(len(scale))
    curvature = np.abs(multiply_hessian(part, state, shift) / shift) * scale**2
    return "high_curvature" if curvature.max() > _WIDEST_SCALE_RATIO**2 else None


def _bound_draws_to_cover(gap: Array, proposal_scale: Array) -> Array:
    """A random walk gains at most the positive part of each proposal, 1/√(2π) of `proposal_scale`."""
    return gap / proposal_scale * math.sqrt(2 * math.pi)


def _predict_stuck_start(
    run: Run,
    sampler: Sampler,
    target: LogDensity,
    typical: PosteriorDraws,
    x: Array,
    typical_logp: float,
    rng: Generator,
) -> tuple[float, Reason, Index, float]:
    """Return the probability that a chain from `x` is stuck halfway, the reason, the indices and log A."""
    budget = run.tune + run.draws / 2
    for block in sampler:
        kernel, index = block.kernel, block.index
        if target.discrete[index].any() or kernel.has_history:
            continue
        if block.tuning is not None and run.tune:
            if kernel.uses_gradient and (
                reason := _predict_adaptation_failure(block, target, typical, x, typical_logp)
            ):
                return 1.0, reason, index, math.nan
            continue
        if estimate_rough_log_acceptance(block, target, x, rng, 10 / budget) < math.log(10 / budget):
            log_accept = estimate_block_acceptance(block, target, x, rng, 0.1, 800).log_value
            if (probability := float(compute_stay_probability(log_accept, budget))) > 0.01:
                return probability, "rejects", index, log_accept
        if not kernel.uses_gradient and kernel.proposal_scale is not None:
            gap = np.maximum(typical.distance(x)[index] - FAR, 0) * typical.scale[index]
            if _bound_draws_to_cover(gap, kernel.proposal_scale).max() > budget:
                return 1.0, "far", index, math.nan
    return 0.0, "rejects", NO_INDEX, math.nan


def _find_risky_starts(
    run: Run, sampler: Sampler, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> list[StartMeasurement]:
    chains = len(run.chains)
    typical_logp = min(target.logp(x) for x in typical.pick(4, rng))
    repeats = max(1, (_RANDOM_STARTS if run.tune else 12) // chains) if run.jitter else 1
    predictions: dict[bytes, tuple[float, Reason, Index, float]] = {}
    probabilities, worst = np.zeros(chains), None
    for chain_index in range(chains):
        for _ in range(repeats):
            x = run.start(chain_index, target, rng)
            if (key := x.tobytes()) not in predictions:
                predictions[key] = _predict_stuck_start(run, sampler, target, typical, x, typical_logp, rng)
            prediction = predictions[key]
            probabilities[chain_index] += prediction[0] / repeats
            if prediction[0] > (worst[0][0] if worst else 0):
                worst = prediction, x
    if worst is None:
        return []
    (_, reason, index, log_accept), x = worst
    coordinates, distance = _find_displaced_coordinates(typical, x, index)
    stuck = () if run.jitter else tuple(np.flatnonzero(probabilities).tolist())
    probability = float(1 - np.prod(1 - probabilities))
    return [StartMeasurement(reason, stuck, coordinates, x, distance, probability, log_accept)]


def _find_distant_counts(context: DiagnosticContext) -> list[StartMeasurement]:
    """Find counts that start too far away. On a slope Metropolis accepts half its moves, so tuning fails."""
    run, target, typical = context.run, context.target, get_typical_draws(context)
    x = run.chains[0].start
    gaps = np.maximum(np.abs(x - typical.centre) - FAR * typical.scale, 0) * target.discrete
    if not gaps.any() or not (fit := fit_free_coordinates(target, typical, get_scale_indices(context), x)):
        return []
    slope = max(np.median([target.logp(point) for point in typical.points[-5:]]) - fit.logp, 1) / gaps.sum()
    for block in context.untuned:
        if block.kernel.proposal_scale is not None and not block.kernel.has_history:
            proposal_scale = _GROWTH * np.maximum(block.kernel.proposal_scale, _STEEP / slope)
            late = _bound_draws_to_cover(gaps[block.index], proposal_scale) > run.tune + run.draws / 2
            if late.any():
                index = rank_indices(block.index[late], gaps[block.index][late], 0)
                distance = FAR + gaps[index[0]] / max(typical.scale[index[0]], 1)
                return [StartMeasurement("far", tuple(range(len(run.chains))), index, x, distance, 1.0)]
    return []


def build_faults(starts: list[StartMeasurement], run: Run, names: Names) -> list[Fault]:
    if not starts:
        return []
    worst = max(starts, key=lambda start: (start.lost, start.distance))
    chain_indices = sorted({chain_index for start in starts for chain_index in start.chains})
    chains = [run.labels[chain_index] for chain_index in chain_indices] if run.labels else chain_indices
    level: Level = "fail" if worst.lost >= 0.5 else "warn" if worst.lost >= 0.05 else "note"
    evidence: Evidence = "heuristic" if worst.reason in ("roundoff", "high_curvature") else "estimate"
    evidence = "bound" if worst.reason == "rejects" and worst.stayed else evidence
    details: dict[str, Any] = {"chance" if run.is_planned else "share": worst.lost, "chains": chains}
    details |= {"kind": "far_start"} if worst.reason == "far" else {}
    variables = get_variable_names(names, worst.coordinates)
    elements = format_coordinates(names, worst.coordinates)
    location = format_value(names, worst.x, worst.coordinates[0]) if worst.distance >= FAR else ""
    return [StuckStart("stuck_start", level, variables, evidence, worst, elements, location, details=details)]


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    run, target = context.run, context.target
    if run.is_planned:
        sampler, typical = get_predicted_sampler(context), get_typical_draws(context)
        starts = _find_risky_starts(run, sampler, target, typical, rng) or _find_distant_counts(context)
    else:
        try:
            starts = _find_stuck_chains(run, target, get_typical_draws(context))
        except Skipped as reason:
            starts = find_unmoved_chains(run, target.continuous)
            return Outcome(Status.SKIPPED, str(reason), build_faults(starts, run, context.names))
    return build_outcome(build_faults(starts, run, context.names), *starts)
