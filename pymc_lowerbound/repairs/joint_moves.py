"""Moves that change several discrete elements at once, learnt from the density."""

import numpy as np
from numpy.random import Generator

from ..analysis.geometry import get_typical_draws
from ..core.arrays import Array, Index, copy_with, make_unit_vector
from ..core.density import LogDensity
from ..core.formatting import format_list
from ..core.outcome import NotApplicable, Skipped
from ..interop.layout import get_indices
from ..kernels.discrete import JointMovesKernel
from ..laplace.lattice import generate_group_changes, generate_small_changes
from ..steps.joint import JointMoves
from .plan import RepairState, SamplerConfig
from .settings import replace_steps

_MAX_ELEMENTS = 300
"""Each draw costs a few evaluations per element."""
_MAX_LOGP_DROP, _MIN_GAIN = 10.0, 2.0
"""Limits on a kept change's log density: relative to the start, and to changing one element only."""
_CHANGES_PER_ELEMENT, _MAX_LENGTH = 8, 1024


def _find_joint_changes(target: LogDensity, x: Array, k: int, index: Index, rng: Generator) -> list[Array]:
    logp = target.logp(x)
    unit = make_unit_vector(target.size, k)
    small_changes = generate_small_changes(target, x, k, rng)
    for candidates in (small_changes, generate_group_changes(target, x, k, index)):
        found = []
        for change in candidates:
            single, joint = target.logp(x + change * unit), target.logp(x + change)
            is_gain = joint > max(logp - _MAX_LOGP_DROP, single + _MIN_GAIN)
            if is_gain and np.isin(np.flatnonzero(change), index).all():
                found.append((joint, change))
        if found:
            return [change for _, change in sorted(found, key=lambda pair: -pair[0])[:_CHANGES_PER_ELEMENT]]
    return []


def _measure_line_length(target: LogDensity, x: Array, change: Array) -> int:
    """Return the approximate multiple of `change` over which the line through `x` has mass."""
    min_logp = target.logp(x) - _MIN_GAIN
    length = 1
    while (
        length < _MAX_LENGTH
        and max(target.logp(x + sign * 2 * length * change) for sign in (1, -1)) > min_logp
    ):
        length *= 2
    return length


def propose_joint_moves(repair_state: RepairState) -> SamplerConfig:
    evidence = repair_state.latest
    flat, target, x = evidence.flat, evidence.context.target, get_typical_draws(evidence.context).points[-1]
    names = {name for finding in evidence.diagnosed.alarms for name in finding.variables}
    slots = [slot for slot in flat.layout.slots if slot.name in names and slot.is_discrete]
    if not slots:
        raise NotApplicable
    if len(index := get_indices(slots)) > _MAX_ELEMENTS:
        raise Skipped(f"{len(index):,} elements are frozen, and joint moves serve up to {_MAX_ELEMENTS}")
    joint = {
        tuple(change[index] * np.sign(change[np.flatnonzero(change)[0]]) + 0.0)
        for k in index
        for change in _find_joint_changes(target, x, k, index, evidence.rng)
    }
    if not joint:
        raise Skipped("no joint change of the discrete elements alone keeps the density")
    # Under a fixed total no element can ever move alone.
    neighbours = (copy_with(x, k, x[k] + shift) for k in index for shift in (1, -1))
    can_move_singly = any(target.logp(neighbour) > -np.inf for neighbour in neighbours)
    rows = np.array([*sorted(joint), *np.eye(len(index))[: can_move_singly * len(index)]])
    part = target.restrict(index, x)
    changes = [
        (np.flatnonzero(row), row[row != 0], _measure_line_length(part, x[index], row)) for row in rows
    ]
    step = JointMoves(flat.get_value_vars(slots), kernel=JointMovesKernel(changes), model=flat.model)
    moved = format_list(slot.name for slot in slots)
    description = f"{moved}: moved by {len(joint):,} changes of several elements at once."
    return replace_steps(repair_state.plan, description, [step])
