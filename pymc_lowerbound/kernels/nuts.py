"""NUTS with multinomial sampling, as PyMC builds its trees."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.compiled import (
    add_scaled,
    compile_helper,
    compile_loop,
    compile_routine,
    copy_into,
    dot,
    to_vector,
)
from ..core.density import LogDensity, State
from ..core.evaluator import Evaluator
from ..core.factor import Factor, transform_gradient_into
from ..core.kernel import LocalQuadratic, LogRatioModel, Transition
from .hamiltonian import (
    LeapfrogKernel,
    advance_adaptively,
    advance_leapfrog,
    build_leapfrog_model,
    pack_phase,
)

_ROULETTE_PROBABILITY = 0.25
"""Below this probability of staying, further doublings are built only at random."""
PHASE_ROWS, _DEEPEST_TREE = 18, 20
_LOGP, _LOG_LEAVE, _STATISTIC, _DIVERGED, _POINT = range(5)
_FIRST, _LAST, _SUM = range(3)
"""The rows that summarise a tree: the momentum at each end, and the sum over its leaves."""


@compile_helper
def _add_logs(first: float, second: float) -> float:
    larger = max(first, second)
    return larger + math.log1p(math.exp(-abs(first - second))) if larger > -np.inf else larger


@compile_loop
def _merge_trees(old: Array, new: Array) -> bool:
    """Extend the summary `old` by `new`. Return True if the whole, or a tree plus the next leaf, turns."""
    whole_first = whole_last = old_first = old_last = new_first = new_last = 0.0
    for k in range(old.shape[1]):
        total = old[_SUM, k] + new[_SUM, k]
        extended_old, extended_new = old[_SUM, k] + new[_FIRST, k], new[_SUM, k] + old[_LAST, k]
        whole_first += total * old[_FIRST, k]
        whole_last += total * new[_LAST, k]
        old_first += extended_old * old[_FIRST, k]
        old_last += extended_old * new[_FIRST, k]
        new_first += extended_new * old[_LAST, k]
        new_last += extended_new * new[_LAST, k]
        old[_SUM, k], old[_LAST, k] = total, new[_LAST, k]
    return min(whole_first, whole_last, old_first, old_last, new_first, new_last) <= 0


@compile_helper
def build_trajectory(
    evaluator: Evaluator,
    factor: Factor,
    phase: Array,
    logp: float,
    step_size: float,
    max_energy_error: float,
    max_halvings: int,
    needs_sample: bool,
    trees: Array,
    uniforms: Array,
) -> tuple[float, float, float, bool]:
    """Build one tree from `phase`, and write the selected point and gradient to its first rows.

    Return their log density, a term whose exponential averages to A, the mean acceptance statistic, and
    whether it diverged. Unless `needs_sample`, it stops once the term is known, and only that is valid.
    With `max_halvings` the steps adapt locally. One that isn't reversible ends the tree, with statistic 0.
    The further rows of `phase` are for both ends, the candidate of a doubling, and scratch space. `trees`
    is for the summary of the whole tree and a stack of complete subtrees, and its length limits the depth.
    `uniforms` has two for each depth. If `needs_sample`, one follows for each leaf of a doubling.
    All doublings can share those, since only one doubling's candidate is kept.
    """
    size = phase.shape[1]
    transform_gradient_into(phase[3], factor, phase[1])
    for row in range(8):
        copy_into(phase[4 + row], phase[row % 4])
    candidate, leaf_uniforms = phase[12:], uniforms[2 * (len(trees) - 2) :]
    for row in range(3):
        copy_into(trees[0, row], phase[2])
    start_energy = 0.5 * dot(phase[2], phase[2]) - logp
    log_weight, log_leave, stay, accept_sum, leaf_count, side = 0.0, -np.inf, 1.0, 0.0, 0, 0
    is_valid, diverged, is_reversible, end_logp, other_end_logp = True, False, True, logp, logp
    for depth in range(len(trees) - 2):
        # The first direction is fixed, since a reversed momentum is just as likely.
        if depth and uniforms[2 * depth] < 0.5:
            side, end_logp, other_end_logp = 1 - side, other_end_logp, end_logp
            for k in range(size):
                trees[0, _FIRST, k], trees[0, _LAST, k] = trees[0, _LAST, k], trees[0, _FIRST, k]
        end, new_log_weight, candidate_logp, top = phase[4 + 4 * side :], -np.inf, logp, 0
        for leaf in range(1 << depth):
            duration = step_size * (1 - 2 * side)
            if max_halvings:
                end_logp, is_reversible = advance_adaptively(
                    evaluator, factor, end, end_logp, duration, max_halvings, phase[14:]
                )
            else:
                end_logp = advance_leapfrog(evaluator, factor, end, duration)
            error = 0.5 * dot(end[2], end[2]) - end_logp - start_energy
            leaf_count += 1
            if not (error < max_energy_error and is_reversible):
                is_valid, diverged = False, is_reversible
                break
            accept_sum += math.exp(min(0.0, -error))
            new_log_weight = _add_logs(new_log_weight, -error)
            if leaf == 0 or (needs_sample and leaf_uniforms[leaf] < math.exp(-error - new_log_weight)):
                copy_into(candidate[0], end[0])
                copy_into(candidate[1], end[1])
                candidate_logp = end_logp
            top += 1
            for row in range(3):
                copy_into(trees[top, row], end[2])
            # Each trailing one in the leaf's index completes a subtree.
            bits = leaf
            while bits & 1 and is_valid:
                is_valid = not _merge_trees(trees[top - 1], trees[top])
                top, bits = top - 1, bits >> 1
            if not is_valid:
                break
        if not is_valid:
            break
        log_take = min(0.0, new_log_weight - log_weight)
        if needs_sample:
            if uniforms[2 * depth + 1] < math.exp(log_take):
                copy_into(phase[0], candidate[0])
                copy_into(phase[1], candidate[1])
                logp = candidate_logp
        else:
            if depth == 0:
                # Steps that are lost in rounding are accepted, yet go nowhere.
                add_scaled(candidate[0], candidate[0], -1.0, phase[0])
                if dot(candidate[0], candidate[0]) == 0 and candidate_logp == logp:
                    break
            log_leave = _add_logs(log_leave, math.log(stay) + log_take)
            stay *= -math.expm1(log_take)
            # Later doublings cost the most and matter the least. Playing roulette for them adds no bias.
            if stay < _ROULETTE_PROBABILITY:
                if _ROULETTE_PROBABILITY * uniforms[2 * depth + 1] >= stay:
                    log_leave = 0.0
                    break
                stay, log_leave = _ROULETTE_PROBABILITY, math.log1p(-_ROULETTE_PROBABILITY)
        log_weight = _add_logs(log_weight, new_log_weight)
        if _merge_trees(trees[0], trees[1]):
            break
    return logp, log_leave, is_reversible * accept_sum / leaf_count, diverged


@compile_routine
def _build_trajectories(
    evaluator: Evaluator,
    factor: Factor,
    phase: Array,
    logp: float,
    noises: Array,
    step_sizes: Array,
    max_energy_error: float,
    needs_sample: bool,
    trees: Array,
    uniforms: Array,
    results: Array,
) -> None:
    """Build a tree for each row of `noises`, each from the point that the last one selected.

    Write its results and then that point to a row of `results`.
    """
    for k in range(len(noises)):
        copy_into(phase[2], noises[k])
        logp, results[k, _LOG_LEAVE], results[k, _STATISTIC], results[k, _DIVERGED] = build_trajectory(
            evaluator,
            factor,
            phase,
            logp,
            step_sizes[k],
            max_energy_error,
            0 * k,
            needs_sample,
            trees,
            uniforms[k],
        )
        results[k, _LOGP] = logp
        copy_into(results[k][_POINT:], phase[0])


@dataclass(frozen=True, eq=False)
class NutsKernel(LeapfrogKernel):
    max_depth: int = 10

    name = "NUTS"

    def limit_depth(self, depth: int) -> NutsKernel:
        return replace(self, max_depth=min(self.max_depth, depth))

    def _run(
        self,
        target: LogDensity,
        state: State,
        noises: Array,
        jitters: Array,
        needs_sample: bool,
        rng: Generator,
    ) -> tuple[Array, State]:
        """Return the `results` of `_build_trajectories`, and the last state."""
        depth, (count, size) = min(self.max_depth, _DEEPEST_TREE), noises.shape
        phase = pack_phase(state, noises[0], PHASE_ROWS)
        uniforms = rng.random((count, 2 * depth + needs_sample * 2 ** (depth - 1)))
        trees, results = np.empty((depth + 2, 3, size)), np.empty((count, _POINT + needs_sample * size))
        inputs = self.metric.factor, phase, float(state.logp), noises, self.get_step_size(jitters)
        settings = float(self.max_energy_error), needs_sample
        target.run(_build_trajectories, *inputs, *settings, trees, uniforms, results)
        return results, State(phase[0].copy(), results.item(-1, _LOGP), phase[1].copy())

    def compute_log_leaves(
        self, target: LogDensity, state: State, noises: Array, jitters: Array, rng: Generator
    ) -> Array:
        return self._run(target, state, to_vector(noises), jitters, False, rng)[0][:, _LOG_LEAVE]

    def run_chain(
        self, target: LogDensity, state: State, count: int, rng: Generator
    ) -> tuple[Array, Transition]:
        """Make `count` transitions. Return their points, and the end with their mean statistic."""
        noises = rng.standard_normal((count, self.noise_size))
        results, end = self._run(target, state, noises, rng.random(count), True, rng)
        _, _, statistic, diverged = np.add.reduce(results[:, :_POINT]).tolist()
        return results[:, _POINT:], Transition(end, end.x, 1.0, statistic / count, diverged > 0)

    def step(self, target: LogDensity, state: State, rng: Generator) -> Transition:
        return self.run_chain(target, state, 1, rng)[1]

    def build_log_ratio_model(self, state: State, local: LocalQuadratic, jitters: Array) -> LogRatioModel:
        """Where NUTS is sticky, it mostly leaves by its first leapfrog step."""
        return build_leapfrog_model(local, self.get_step_size(jitters), np.ones(len(jitters)))
