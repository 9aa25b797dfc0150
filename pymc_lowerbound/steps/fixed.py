"""A step with given settings, which doesn't tune."""

from typing import Any

import pymc as pm

from ..core.sampler import Block
from ..interop.model import FlatModel
from ..kernels.hamiltonian import HamiltonianKernel, LeapfrogKernel


def build_fixed_step(substep: Any, block: Block, flat: FlatModel) -> Any:
    """Build a step like `substep` with the settings of `block`, and without tuning."""
    kernel: Any = block.kernel
    options = {"vars": substep.vars, "model": flat.model, "compile_kwargs": flat.options}
    if kernel.setting == "h":
        return type(substep)(h=kernel.h, cov=kernel.metric.covariance, adapt=False, **options)
    if not isinstance(kernel, LeapfrogKernel):
        # PyMC turns `tune` back on when chains run in turn, so the interval is what keeps the scaling fixed.
        step = type(substep)(
            scaling=kernel.increments.scaling, tune=False, tune_interval=2**62, blocked=True, **options
        )
        step.proposal_dist = substep.proposal_dist
        return step
    options |= {"scaling": kernel.metric.covariance, "is_cov": True}
    options |= {"adapt_step_size": False, "Emax": substep.Emax}
    options |= {"step_scale": kernel.step_size * len(block.index) ** 0.25, "step_rand": substep._step_rand}
    options |= {"logp_dlogp_func": substep._logp_dlogp_func}
    if isinstance(kernel, HamiltonianKernel):
        return pm.HamiltonianMC(path_length=kernel.path_length, max_steps=kernel.max_steps, **options)
    return pm.NUTS(max_treedepth=substep.max_treedepth, **options)
