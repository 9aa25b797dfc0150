"""Copies of a mode that only exchange the labels of a mixture's components, or the signs of factors."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.reference import get_modes
from ..core.arrays import Array, Index, rank_indices
from ..core.finding import Fault, Level
from ..core.formatting import get_variable_names
from ..core.outcome import Outcome, Skipped, build_outcome
from ..posterior.modes import IMPASSABLE

_MIN_SEPARATION = 4.0
"""In within-chain sds. Copies that are nearer than this overlap, and chains pass between them."""
_SYMMETRY_TOLERANCE = 0.01
"""As a fraction of the distance between two copies."""


@dataclass(frozen=True)
class LabelSwitching(Fault):
    chains_differ: bool
    is_sign_flip: bool
    label: str
    """The element that separates the copies best."""


def _generate_copies(context: DiagnosticContext, x: Array) -> Iterator[Array]:
    """Yield pairs of rows: `x` with each relabelling that is a separate copy, and then copies among modes."""
    target, logp = context.target, context.target.logp(x)
    for copy in context.graph.relabellings(x):
        if abs(target.logp(copy) - logp) < 1e-6 + 100 * target.epsilon * abs(logp):
            half = np.where(target.discrete, np.where(np.arange(len(x)) % 2, x, copy), (x + copy) / 2)
            if target.logp(half) < logp - IMPASSABLE:
                yield np.array([x, copy])
    # Components that are separate variables have no axis to rotate.
    with suppress(Skipped):
        yield from (modes.copies for modes in get_modes(context) if modes.copies is not None)


def _do_chains_differ(context: DiagnosticContext, pair: Array, separated: Index, sd: Array) -> bool:
    """Return True if halves of the chains lie apart or, without draws, if their starts favour no one copy."""
    run, discrete = context.run, context.target.discrete
    if halves := [half[:, separated] for draws in run.sequences for half in np.array_split(draws, 2)]:
        gaps = np.ptp([half.mean(axis=0) for half in halves], axis=0)
        return bool((gaps > _MIN_SEPARATION / 2 * sd[separated]).any())
    # On the user's scale, a start without a labelling is equally far from both copies.
    points = np.where(discrete, pair[0], [*pair, *(chain.start for chain in run.chains)])
    first, second, *starts = context.names.elements(points).values
    sides = (starts - (first + second) / 2) @ (second - first)
    margin = _SYMMETRY_TOLERANCE * (second - first) @ (second - first)
    return len(starts) > 1 and bool(sides.min() <= margin and sides.max() >= -margin)


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, sequences = context.target, context.run.sequences or [get_typical_draws(context).points]
    # A chain that switched labels has a wide sd, so the narrowest says how far apart the copies are.
    sds = [chain.later_moments[1] for chain in context.run.chains if len(chain.draws)]
    sd = np.maximum(np.min(sds or [get_typical_draws(context).spread], axis=0), 0.1 * target.discrete)
    for pair in _generate_copies(context, sequences[0][-1]):
        x, copy = pair
        # Discrete labels are implicated only if nothing else is exchanged.
        changed = np.flatnonzero(~np.isclose(copy, x))
        index = changed if target.discrete[changed].all() else np.intersect1d(changed, target.continuous)
        gaps: Array = np.abs(copy - x)[index] / sd[index]
        if gaps.max() < _MIN_SEPARATION + math.sqrt(2 * math.log(len(index))):
            continue
        separated = rank_indices(index, gaps, _MIN_SEPARATION)
        variables, affected = (get_variable_names(context.names, indices) for indices in (separated, changed))
        is_sign_flip = np.allclose(copy[changed], -x[changed])
        # One variable's two signs are modes like any others, whose weights can be estimated.
        if is_sign_flip and len(variables) < len(affected):
            continue
        differ, label = _do_chains_differ(context, pair, separated, sd), context.names.label(separated[0])
        level: Level = "warn" if differ else "note"
        fault = LabelSwitching("missed_mode", level, variables, "estimate", differ, is_sign_flip, label)
        return build_outcome([replace(fault, details={"kind": "labels"}, affected=affected)])
    return build_outcome()
