"""A few coupled pairs of the user's kernel, and the simulated run that follows if they stay apart."""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.reference import compute_spare_evaluations
from ..analysis.samplers import get_samplers_in_bulk, has_kernels
from ..core.arrays import Array, rank_indices
from ..core.finding import FAILING_MASS, Fault
from ..core.formatting import get_variable_names
from ..core.outcome import NotApplicable, Outcome, build_outcome
from ..estimators.coupling import (
    Pair,
    PairLimits,
    PairRunner,
    get_coupling_obstacle,
    is_distant,
    meets_exactly,
    pick_starts,
)
from ..estimators.movement import get_time_limit
from ..estimators.transitions import generate_chains
from ..symptoms.screen import screen_elements

_PAIR_COUNT, _CHEAP_BATCH = 2, 600
"""A second batch of pairs follows if the first took fewer evaluations than this."""
_PAIR_EVALUATIONS, _PAIR_SECONDS = 15_000, 0.3
"""A pair is cut off after these evaluations, or this nominal time if that is more."""
_CHAIN_COUNT, _MIN_DRAWS, _MAX_FLOATS = 4, 100, 4_000_000
_MIN_DIVERGING = 2.5 * FAILING_MASS
"""A predicted kernel may diverge in 1% or 2% of its transitions where the real one never does."""


@dataclass(frozen=True, eq=False)
class Coalescence:
    pairs: list[Pair]
    is_exact: bool
    separated_variables: tuple[str, ...]
    """Those in which some pairs stayed apart; empty if none did."""

    @property
    def are_distant(self) -> bool:
        """Whether no pair ever came near."""
        return all(is_distant(pair.distances, len(pair.squared_gaps)) for pair in self.pairs)


@dataclass(frozen=True)
class PredictedSymptom(Fault):
    transition_count: int
    """Of the simulated run."""
    label: str
    """The slowest element."""


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    if not has_kernels(context):
        raise NotApplicable("the chains' kernels are unknown")
    target, sampler, typical = context.target, get_samplers_in_bulk(context)[0], get_typical_draws(context)
    if obstacle := get_coupling_obstacle(sampler, target.size):
        raise NotApplicable(obstacle)
    runner, pairs = PairRunner.from_draws(sampler, typical), list[Pair]()
    budget = max(_PAIR_EVALUATIONS, _PAIR_SECONDS / target.nominal_seconds)
    limits = PairLimits(
        max_evaluations=min(budget, target.counter.remaining / 8),
        distant_evaluation_count=_PAIR_EVALUATIONS / 2,
    )
    while len(pairs) <= _PAIR_COUNT and sum(pair.evaluation_count for pair in pairs) < _CHEAP_BATCH:
        pairs += runner.run_pairs(target, pick_starts(typical, _PAIR_COUNT, rng), 0, limits, rng)
    variables: tuple[str, ...] = ()
    if squared_gaps := [pair.squared_gaps for pair in pairs if not (pair.has_met or pair.was_cut_off)]:
        gaps = np.mean(squared_gaps, axis=0)
        variables = get_variable_names(
            context.names, rank_indices(np.arange(len(gaps)), gaps, gaps.max() / 2)
        )
    return build_outcome([], Coalescence(pairs, meets_exactly(sampler), variables))


def get_extra_evaluations(context: DiagnosticContext, found: list[Coalescence]) -> float:
    """Return the spare budget of a run. The cost of a planned run is estimated from the pairs in `found`."""
    run, pairs = context.run, [pair for coalescence in found for pair in coalescence.pairs]
    transition_count = sum(2 * len(pair.distances) for pair in pairs)
    cost = sum(pair.evaluation_count for pair in pairs) / max(1, transition_count)
    run_evaluations = run.evaluations or cost * (run.total_draws + run.tune * len(run.chains))
    budget = compute_spare_evaluations(context.target, run_evaluations)
    return min(budget, context.target.counter.remaining / 2)


def _simulate_run(context: DiagnosticContext, max_evaluations: float, rng: Generator) -> tuple[Array, float]:
    """Return draws over (chain, draw, coordinate) from typical points, and the fraction that diverged."""
    target, sampler = context.target, get_samplers_in_bulk(context)[0]
    chains = [
        generate_chains(sampler, target, [x], rng) for x in get_typical_draws(context).pick(_CHAIN_COUNT, rng)
    ]
    draw_count = min(context.run.total_draws, _MAX_FLOATS // target.size) // _CHAIN_COUNT
    stop_count, rows, divergence_count = target.counter.count + max_evaluations, [], 0
    for transitions in islice(zip(*chains, strict=True), draw_count):
        rows.append([state.x for (state,), _ in transitions])
        divergence_count += sum(diverged for _, diverged in transitions)
        if target.counter.count > stop_count:
            break
    draws = np.reshape(rows, (-1, _CHAIN_COUNT, target.size)).swapaxes(0, 1)
    return draws, divergence_count / max(1, _CHAIN_COUNT * len(rows))


def predict_symptoms(
    context: DiagnosticContext, coalescence: Coalescence, rng: Generator
) -> tuple[list[Fault], float]:
    """Simulate part of the planned run. Return the hard symptoms of the whole, and its least ESS or NaN."""
    draws, diverging = _simulate_run(context, get_extra_evaluations(context, [coalescence]), rng)
    count, index, total_draws = draws[..., 0].size, context.target.continuous, context.run.total_draws
    if draws.shape[1] < _MIN_DRAWS or not len(index):
        return [], math.nan
    ess = np.nan_to_num(screen_elements(draws[..., index]).ess, nan=0.0) * total_draws / count
    min_ess, names = float(ess.min()), context.names
    if diverging >= _MIN_DIVERGING:
        code, variables, label = "divergences", coalescence.separated_variables, ""
        details = {"share": diverging}
    elif min_ess < total_draws / get_time_limit(total_draws):
        slow = rank_indices(index, -ess, -2 * min_ess)
        code, variables, label = "slow_mixing", get_variable_names(names, slow), names.label(slow[0])
        details = {"ess": min_ess}
    else:
        return [], min_ess
    return [PredictedSymptom(code, "warn", variables, "estimate", count, label, details=details)], min_ess
