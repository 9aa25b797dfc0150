"""Rebuilds the user's step so that it leaves the posterior invariant."""

from typing import Any

from ..core.outcome import NotApplicable
from ..interop.invariance import find_biases
from ..interop.model import FlatModel
from ..interop.steps import get_substeps
from ..steps.gaussian import RandomWalk
from .plan import RepairState, SamplerConfig

_DESCRIPTIONS = {
    "swapped": "{} lists its variables in the model's order",
    "correlated": "{} becomes plb.RandomWalk(cov=S), which accepts a correlated proposal whole",
    "asymmetric": "{} has its default, symmetric proposal",
    "proportional": '{} has proposal="uniform"',
}
_DROPPED_OPTIONS = ("proposal_dist", "proposal", "S", "scaling", "is_cov", "potential")
"""The first two are the faults themselves, and the others follow the order of the variables."""


def _rebuild_step(step: Any, cause: str, flat: FlatModel) -> Any:
    values = [value for value in flat.model.value_vars if value in step.vars]
    if cause == "correlated":
        root = step.proposal_dist.chol
        return RandomWalk(step.vars, cov=root @ root.T, model=flat.model)
    options = {
        name: value for name, value in step.__getnewargs_ex__()[1].items() if name not in _DROPPED_OPTIONS
    }
    with flat.model:
        return type(step)(values, **options)


def propose_corrected_step(repair_state: RepairState) -> SamplerConfig:
    flat, steps, descriptions = repair_state.latest.flat, [], []
    for step in get_substeps(repair_state.plan.options.get("step") or []):
        for bias in find_biases([step], flat.layout):
            descriptions.append(_DESCRIPTIONS[bias.cause].format(type(step).__name__))
            step = _rebuild_step(step, bias.cause, flat)
        steps.append(step)
    if not descriptions:
        raise NotApplicable
    return repair_state.plan.add_change("step", f"{'; '.join(dict.fromkeys(descriptions))}.", step=steps)
