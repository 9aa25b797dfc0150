"""Other settings of the sampler, or another sampler."""

import math
from typing import Any

import pymc as pm

from ..core.formatting import format_list
from ..core.outcome import NotApplicable, Skipped
from ..symptoms.measure import GOOD_ESS
from .plan import DEFAULT_TUNE, RepairState, SamplerConfig

_MAX_LENGTHENING, _MAX_EVALUATIONS, _MAX_SECONDS = 20, 4e6, 60.0
"""A longer run may take what a default one does with trees of depth 9, or this nominal time."""
_MAX_MEAN_DEPTH = 7
"""Beyond it, smaller steps would reach the default tree depth limit of 10."""


def drop_kernel_options(config: SamplerConfig, *kept: str) -> tuple[SamplerConfig, str]:
    """Return `config` without its kernel options other than `kept`, and their formatted names."""
    dropped = [name for name in config.get_kernel_options() if name not in kept]
    return config.drop_options(*dropped), format_list([f"`{name}`" for name in dropped], 10)


def replace_steps(config: SamplerConfig, description: str, steps: list[Any]) -> SamplerConfig:
    """Return `config` with `steps`. PyMC assigns steps to the other variables."""
    config = drop_kernel_options(config, "initvals")[0].drop_options("nuts_sampler", "target_accept")
    return config.add_change("step", description, step=steps)


def propose_slice_sampling(repair_state: RepairState) -> SamplerConfig:
    flat, alarms = repair_state.latest.flat, repair_state.latest.diagnosed.alarms
    names = [name for alarm in alarms if alarm.kind == "jump" for name in alarm.variables]
    if not names:
        raise NotApplicable
    with flat.model:
        step = pm.Slice(flat.get_value_vars(slot for slot in flat.layout.slots if slot.name in names))
    description = f"pm.Slice moves {format_list(names)}, since it needs no gradient."
    return replace_steps(repair_state.plan, description, [step])


def propose_default_settings(repair_state: RepairState) -> SamplerConfig:
    # No default sampler makes the moves that an earlier strategy added.
    if "step" in repair_state.plan.changes and "wrong_target" not in repair_state.original.diagnosed.kinds:
        raise NotApplicable
    config, dropped = drop_kernel_options(repair_state.plan, "initvals")
    # A trace may come without the arguments that made it, and then a plain run is already another.
    if not dropped and (config.changes or not repair_state.plan_is_assumed):
        raise NotApplicable
    description = "PyMC chooses and tunes the sampler" + f", without your {dropped}" * bool(dropped)
    return config.add_change("step", f"{description}.")


def propose_smaller_steps(target_accept: float, repair_state: RepairState) -> SamplerConfig:
    context, config = repair_state.latest.context, repair_state.plan
    if repair_state.original.can_mask_bias(config):
        raise Skipped("without a reference sample, they could hide the trap and leave its bias")
    if not context.target.differentiable.any() or config.options.get("step") is not None:
        raise NotApplicable
    tunings = [block.tuning for block in context.run.untuned or () if block.tuning]
    if any((tuning.accept or 0) >= target_accept for tuning in tunings):
        raise NotApplicable
    if max(chain.depth or 0 for chain in context.run.chains) > _MAX_MEAN_DEPTH:
        raise Skipped("the trajectories are already long")
    tune = max(DEFAULT_TUNE, config.options.get("tune") or 0)
    options: dict[str, Any] = {"target_accept": target_accept, "tune": tune}
    for name in ("nuts", "nuts_sampler_kwargs"):
        if "target_accept" in (config.options.get(name) or ()):
            options[name] = {k: value for k, value in config.options[name].items() if k != "target_accept"}
    return config.add_change(
        "target_accept", f"NUTS takes smaller steps: target_accept={target_accept}.", **options
    )


def propose_longer_run(repair_state: RepairState) -> SamplerConfig:
    factor = 2 * GOOD_ESS / max(repair_state.min_ess, 1)
    if factor > _MAX_LENGTHENING:
        raise NotApplicable
    draws = 500 * math.ceil(max(2, factor) * repair_state.plan.draws / 500)
    # With a frozen variable, any other run is wrong rather than imprecise.
    max_evaluations = max(_MAX_EVALUATIONS, _MAX_SECONDS / repair_state.latest.context.target.nominal_seconds)
    max_evaluations = math.inf if "frozen" in repair_state.original.diagnosed.kinds else max_evaluations
    run, remaining_seconds = repair_state.latest.context.run, repair_state.original.limits.remaining_seconds
    if run.seconds * (draws + run.tune) / (run.draws + run.tune) > remaining_seconds:
        raise Skipped(f"it would exceed `timeout`; draws={draws} may give an ESS of {GOOD_ESS}")
    # After a near miss, a run of twice the length is the surest remedy at any cost.
    if factor > 2 and run.evaluations * draws / run.draws > max_evaluations:
        raise Skipped(f"it would be slow; draws={draws} may give an ESS of {GOOD_ESS}")
    return repair_state.plan.add_change("draws", f"The run is longer: draws={draws}.", draws=draws)
