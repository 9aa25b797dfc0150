"""Detects step settings that don't leave the posterior invariant, by running the step."""

import copy
from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import DictToArrayBijection
from pymc.step_methods.arraystep import ArrayStepShared

from ..core.arrays import Index
from ..core.sampler import Bias
from .layout import Layout, get_indices

_TOY_DRAWS = 1500


def _find_swapped_indices(step: Any, layout: Layout) -> Index:
    """Return the coordinates that `astep` receives in a different order than its density expects."""
    seen: list[str] = []

    def record_order(raveled: Any) -> tuple[Any, list[Any]]:
        seen.extend(entry[0] for entry in raveled.point_map_info)
        return raveled, [{}]

    if type(step).step is not ArrayStepShared.step or len(step.vars) < len(layout.slots):
        return np.zeros(0, int)
    step_copy = copy.copy(step)
    step_copy.astep = record_order
    step_copy.step(layout.unflatten(np.zeros(layout.size)))
    expected = layout.get_slots(step.vars)
    moved = [slot.index for slot, name in zip(expected, seen, strict=False) if slot.value_name != name]
    return np.concatenate([np.zeros(0, int), *moved])


def _find_metropolis_bias(step: Any, index: Index) -> Bias | None:
    """Detect a proposal that violates the symmetry that `pm.Metropolis` assumes."""
    rng = np.random.default_rng(0)
    proposal = step.proposal_dist
    if isinstance(proposal, pm.step_methods.MultivariateNormalProposal):
        linked = np.count_nonzero(proposal.chol @ proposal.chol.T, axis=1) > 1
        return Bias("correlated", index[linked]) if step.elemwise_update and linked.any() else None
    if type(proposal) in (
        pm.step_methods.NormalProposal,
        pm.step_methods.UniformProposal,
        pm.step_methods.CauchyProposal,
        pm.step_methods.LaplaceProposal,
    ):
        return None
    signs = np.sign([np.ravel(proposal(rng=rng))[0] for _ in range(4 * _TOY_DRAWS)])
    return Bias("asymmetric", index) if abs(signs.sum()) > 5 * np.sqrt(np.abs(signs).sum()) else None


def _is_proportional_biased(step: Any) -> bool:
    """Return True if one update changes the distribution of exact draws from a three-state target."""
    if step.astep != step.astep_prop:
        return False
    step_copy = copy.copy(step)
    probabilities = np.array([0.6, 0.3, 0.1])
    step_copy.rng = rng = np.random.default_rng(0)
    counts = np.zeros(3)
    for value in rng.choice(3, _TOY_DRAWS, p=probabilities):
        q = DictToArrayBijection.map({"toy": np.array([value])})
        step_copy.metropolis_proportional(
            q, lambda q: np.log(probabilities[q.data[0]]), np.log(probabilities[value]), 0, 3
        )
        counts[q.data[0]] += 1
    return bool(((counts - _TOY_DRAWS * probabilities) ** 2 / (_TOY_DRAWS * probabilities)).sum() > 25)


def find_biases(substeps: list[Any], layout: Layout) -> list[Bias]:
    biases = []
    for substep in substeps:
        index = get_indices(layout.get_slots(substep.vars))
        if type(substep).__module__.startswith("pymc.") and len(
            swapped := _find_swapped_indices(substep, layout)
        ):
            biases.append(Bias("swapped", swapped))
        elif isinstance(substep, pm.Metropolis) and (bias := _find_metropolis_bias(substep, index)):
            biases.append(bias)
        elif isinstance(substep, pm.CategoricalGibbsMetropolis) and _is_proportional_biased(substep):
            biases.append(Bias("proportional", index))
    return biases
