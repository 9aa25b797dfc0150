"""Discrete coordinates that rarely change although other values have posterior mass."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_scale_indices, get_typical_draws
from ..analysis.samplers import get_predicted_sampler
from ..core.arrays import NO_INDEX, Array, Index, copy_with, make_unit_vector
from ..core.density import LogDensity, State
from ..core.finding import Fault
from ..core.formatting import get_variable_names
from ..core.outcome import NotApplicable, Outcome, build_outcome
from ..core.sampler import Block
from ..estimators.acceptance import estimate_kernel_acceptance
from ..estimators.transitions import simulate_transitions
from ..laplace.conditional import fit_free_coordinates
from ..laplace.lattice import generate_group_changes, generate_small_changes
from ..laplace.typical import PosteriorDraws

_MIN_MOVES = 10
_RARE_FRACTION = 0.05
_MIN_ODDS = 0.05
"""At these odds a step that could make the move would do so hundreds of times."""
_MAX_REFITS = 3
"""For each variable. Its elements are alike, and a refit costs about a hundred other trials."""
_MAX_GROUP_TRIALS = 8
_MAX_ELEMENTS = 6
"""Frozen elements of one variable, after which more would add nothing to the finding."""

type RequiredMove = Literal["single", "pair", "group", "refit"]


@dataclass(frozen=True)
class FrozenVariable(Fault):
    label: str
    is_immobile: bool
    log_odds: float
    required_move: RequiredMove
    kernel: str | None


class _FrozenElement(NamedTuple):
    coordinate: int
    moves: float
    """The observed or predicted number of changes in the run."""
    change: Array
    log_odds: float
    """The log odds of the changed point against the current one."""
    required_move: RequiredMove


def _compute_log_odds(target: LogDensity, x: Array, change: Array, k: int) -> float:
    """Return the log odds of `x + change` against the likelier of `x` and the change without element `k`."""
    rest = copy_with(change, k, 0)
    return target.logp(x + change) - max(target.logp(x), target.logp(x + rest) if rest.any() else -math.inf)


def _find_alternative(
    target: LogDensity, points: Array, k: int, changes: Iterable[Array]
) -> tuple[Array, float] | None:
    """Return the first of `changes` whose median odds over `points` exceed `_MIN_ODDS`, and its log odds."""
    logp = target.logp(points[0])
    for change in changes:
        if target.logp(points[0] + change) - logp > math.log(_MIN_ODDS):
            logs = [_compute_log_odds(target, x, change, k) for x in points if x[k] == points[0][k]]
            if (log_odds := float(np.quantile(logs, 0.5, method="lower"))) > math.log(_MIN_ODDS):
                return change, log_odds
    return None


def _find_refitted_alternative(
    target: LogDensity, typical: PosteriorDraws, held: Index, x: Array, k: int
) -> tuple[Array, float] | None:
    """Find an adjacent value of `k` that has mass once the continuous variables are refitted."""
    unit = make_unit_vector(target.size, k)
    current, *neighbours = (fit_free_coordinates(target, typical, held, x + s * unit) for s in (0, 1, -1))
    for sign, fit in zip((1, -1), neighbours, strict=True):
        if current and fit and fit.log_mass - current.log_mass > math.log(_MIN_ODDS):
            return sign * unit, fit.log_mass - current.log_mass
    return None


def _estimate_move_rate(block: Block, k: int, target: LogDensity, points: Array, rng: Generator) -> float:
    """Estimate the probability that a coordinate-wise `block` changes coordinate `k`."""
    kernel = (block.kernel.parts() or [block.kernel])[int(np.argmax(block.index == k))]
    index = np.array([k])
    rates = []
    for x in points:
        state = State(x[index], target.logp(x))
        rates.append(estimate_kernel_acceptance(kernel, target.restrict(index, x), state, rng, 0.5, 40).value)
        if rates[-1] > 0.1:
            break
    return float(np.mean(rates))


def _estimate_joint_move_rate(
    block: Block, target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> float:
    """Estimate the mean probability that a joint update by `block` changes a coordinate."""
    trials = simulate_transitions(block, target, typical.pick(400, rng), rng, 800)
    move_count = trials.weights @ (trials.jumps != 0).mean(axis=1) + 1 / len(block.index)
    return float(move_count) / len(trials.weights)


def _predict_move_counts(context: DiagnosticContext, points: Array, rng: Generator) -> Array:
    target, rates = context.target, np.zeros(context.target.size)
    for block in get_predicted_sampler(context):
        if not len(index := np.intersect1d(block.index, target.countable)):
            continue
        if block.kernel.parts() or (len(block.index) == 1 and not block.kernel.has_history):
            rates[index] = [_estimate_move_rate(block, k, target, points, rng) for k in index.tolist()]
        else:
            rates[index] = _estimate_joint_move_rate(block, target, get_typical_draws(context), rng)
    return rates * context.run.total_draws


def _find_frozen_elements(
    context: DiagnosticContext, immobile: Index, moves: Array, points: Array, rng: Generator
) -> Iterator[_FrozenElement]:
    target, typical, x = context.target, get_typical_draws(context), points[0]
    for attempt, k in enumerate(rng.permutation(immobile)):
        found = _find_alternative(target, points, k, generate_small_changes(target, x, k, rng))
        move: RequiredMove = "single" if found and np.count_nonzero(found[0]) == 1 else "pair"
        if not found and attempt < _MAX_GROUP_TRIALS:
            changes = generate_group_changes(target, x, k, immobile)
            found, move = _find_alternative(target, points, k, changes), "group"
        if not found and attempt < _MAX_REFITS and typical.precision:
            held = get_scale_indices(context)
            found, move = _find_refitted_alternative(target, typical, held, x, k), "refit"
        if found:
            yield _FrozenElement(k, moves[k], *found, move)


def _build_fault(context: DiagnosticContext, frozen: list[_FrozenElement], x: Array) -> FrozenVariable:
    first, names, typical = frozen[0], context.names, get_typical_draws(context)
    points = [x, *(x + element.change for element in frozen)]
    gradients = [context.target.state(point).grad for point in points]
    gradient_ranges = (np.ptp(gradients, axis=0) * typical.scale)[typical.continuous]
    affected = get_variable_names(names, typical.continuous[gradient_ranges > 1e-3])
    kernels = (block.kernel.name for block in context.run.untuned or () if first.coordinate in block.index)
    variables, label = (names.variable(first.coordinate),), names.label(first.coordinate)
    values = (label, first.moves < _MIN_MOVES, first.log_odds, first.required_move, next(kernels, None))
    details = {"moves": float(first.moves), "contaminated": list(affected)}
    return FrozenVariable(
        "frozen", "fail", variables, "estimate", *values, details=details, affected=affected
    )


def _select_failed_rare_indices(context: DiagnosticContext, moves: Array) -> Index:
    """Return the discrete coordinates that have a hard symptom and change in few draws."""
    failed = context.failed_labels
    index = context.target.countable if failed else NO_INDEX
    is_rare = moves < _RARE_FRACTION * context.run.total_draws
    return index[[is_rare[k] and context.names.label(k) in failed for k in index]]


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, run = context.target, context.run
    if not len(target.countable):
        raise NotApplicable("no variable is discrete")
    if run.is_planned:
        # The rate and the odds come from the same points, so that sampling noise affects both alike.
        points = get_typical_draws(context).pick(8, rng)
        moves = _predict_move_counts(context, points, rng)
    else:
        points = np.array([chain.draws[-1] for chain in run.chains * 3])
        moves = np.sum([chain.moved.sum(axis=0) for chain in run.chains], axis=0, dtype=float)
    immobile = target.countable[moves[target.countable] < min(_MIN_MOVES, run.total_draws / 100)]
    immobile = np.union1d(immobile, _select_failed_rare_indices(context, moves))
    faults = []
    for group in target.groups():
        elements = _find_frozen_elements(context, np.intersect1d(group, immobile), moves, points[:3], rng)
        if frozen := list(itertools.islice(elements, _MAX_ELEMENTS)):
            faults.append(_build_fault(context, frozen, points[0]))
    return build_outcome(faults)
