"""Expected times to the usual gate. They are nominal, so that a seed gives one order of trials."""

from ..posterior.reference import Reference
from .plan import DEFAULT_TUNE, RepairState, SamplerConfig

TARGET_ESS = 1200
"""Of the reference sampler's run. With a lower one, some R-hat often exceeds 1.01 by chance."""
_PYTHON_STEP_SECONDS, _DRAW_SECONDS = 5e-5, 2e-4
"""What PyMC's own samplers add to each gradient, and to each draw."""
_PLANNED_TREE_SIZE, _SMALL_STEP_FACTOR = 15, 1.7
_PYMC_OPTIONS = ("step", "init")
"""With either, `pm.sample` doesn't use nutpie."""


def estimate_sweep_seconds(repair_state: RepairState, reference: Reference) -> float:
    context = repair_state.original.context
    draw_count = repair_state.asked.draws * len(context.run.chains)
    sweep_count = max(draw_count, TARGET_ESS * len(reference.points) / max(reference.ess, 1))
    return sweep_count * reference.sweep_cost * context.target.nominal_seconds + draw_count * _DRAW_SECONDS


def estimate_rerun_seconds(repair_state: RepairState, config: SamplerConfig) -> float:
    """Scale the cost of the latest run to `config`, which has the same coordinates."""
    run, target = repair_state.latest.context.run, repair_state.latest.context.target
    options = config.options
    tree_size = run.evaluations / (run.draws + run.tune) or _PLANNED_TREE_SIZE * len(run.chains)
    count = tree_size * (config.draws + (options.get("tune") or run.tune or DEFAULT_TUNE))
    count *= _SMALL_STEP_FACTOR if "target_accept" in config.changes else 1
    is_in_python = options.get("nuts_sampler") == "pymc" or any(
        options.get(name) not in (None, "auto") for name in _PYMC_OPTIONS
    )
    return count * (target.nominal_seconds + _PYTHON_STEP_SECONDS * is_in_python)
