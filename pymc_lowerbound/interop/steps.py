"""A PyMC step method as kernels. Supporting another step takes one entry in `_READERS`."""

import copy
import reprlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator
from pymc.step_methods.compound import BlockedStep, CompoundStep
from pymc.step_methods.hmc import quadpotential

from ..core.arrays import Array, Mask
from ..core.kernel import Kernel
from ..core.metric import Metric
from ..core.sampler import Block, MetricRule, Sampler, Tuning
from ..kernels.differential import DifferentialKernel, HistoryDifferentialKernel
from ..kernels.discrete import BinaryGibbsKernel, BinaryMetropolisKernel, GibbsMetropolisKernel
from ..kernels.hamiltonian import HamiltonianKernel
from ..kernels.metropolis import SHAPES, CoordinateMetropolisKernel, Increments, JointMetropolisKernel
from ..kernels.nuts import NutsKernel
from ..kernels.opaque import OpaqueKernel
from ..kernels.slice import SliceKernel
from .layout import Layout, VariableSlice, get_indices
from .wrapper import StepWrapper

Reading = tuple[Kernel, Tuning | None] | None


def get_substeps(step: Any) -> list[Any]:
    if isinstance(step, StepWrapper):
        return get_substeps(step.inner)
    if isinstance(step, CompoundStep):
        step = step.methods
    if isinstance(step, list | tuple):
        return [substep for part in step for substep in get_substeps(part)]
    if not isinstance(step, BlockedStep):
        raise TypeError(f"`step` must be a step method such as pm.Metropolis(), and is {reprlib.repr(step)}.")
    return [step]


def _read_metric(potential: Any, size: int) -> Metric:
    if isinstance(potential, quadpotential.QuadPotentialDiagAdapt | quadpotential.QuadPotentialDiag):
        return Metric.from_covariance(potential.velocity(np.ones(size, potential.dtype)))
    return Metric.from_covariance([potential.velocity(row) for row in np.eye(size, dtype=potential.dtype)])


def _read_jitter(randomise: Any, size: float) -> tuple[float, ...]:
    if randomise is None:
        return (1.0, 1.0)
    if randomise is pm.step_methods.hmc.hmc.unif:
        return (0.85, 1.15)
    rng = np.random.default_rng(0)
    factors = [randomise(size, rng=rng) / size for _ in range(4000)]
    return tuple(np.quantile(factors, np.linspace(0, 1, 33)))


def _read_leapfrog(step: Any, discrete: Mask) -> Reading:
    size = float(step.step_adapt.current(False))
    metric = _read_metric(step.potential, len(discrete))
    shared = (metric, size, _read_jitter(step._step_rand, size), float(step.Emax))
    rule: MetricRule = "fixed"
    if isinstance(step.potential, quadpotential.QuadPotentialFullAdapt):
        rule = "covariance"
    elif isinstance(step.potential, quadpotential.QuadPotentialDiagAdapt):
        rule = "gradient" if getattr(step.potential, "_use_grads", False) else "variance"
    # The diagonal is first updated once a whole window has passed.
    is_delayed = rule in ("variance", "gradient") and not step.potential._early_update
    target_accept = step.target_accept if step.adapt_step_size else None
    first_update = step.potential.adaptation_window + 2 if is_delayed else 0
    tuning = Tuning(target_accept, rule, first_update=first_update)
    if isinstance(step, pm.NUTS):
        return NutsKernel(*shared, step.max_treedepth), tuning
    return HamiltonianKernel(*shared, step.path_length, step.max_steps), tuning


def _read_increments(step: Any, discrete: Mask) -> Increments | None:
    proposal = step.proposal_dist
    ones = np.ones(len(discrete))
    if type(proposal) is pm.step_methods.MultivariateNormalProposal:
        return Increments("Normal", proposal.chol, step.scaling * ones, discrete)
    for shape in SHAPES:
        if type(proposal) is getattr(pm.step_methods, f"{shape}Proposal"):
            return Increments(shape, np.resize(proposal.s, len(ones)) * ones, step.scaling * ones, discrete)
    return None


def get_metropolis_tuning(step: Any) -> Tuning:
    return Tuning(interval=step.tune_interval, rule=pm.step_methods.metropolis.tune)


def _read_metropolis(step: Any, discrete: Mask) -> Reading:
    increments = _read_increments(step, discrete)
    kind = CoordinateMetropolisKernel if step.elemwise_update else JointMetropolisKernel
    tuning = get_metropolis_tuning(step) if step.tune else None
    return (kind(increments), tuning) if increments else None


def _read_differential(step: Any, discrete: Mask) -> Reading:
    increments = _read_increments(step, np.zeros(len(discrete), bool))
    kind = HistoryDifferentialKernel if isinstance(step, pm.DEMetropolisZ) else DifferentialKernel
    pool = getattr(step, "_history", [])
    if getattr(step, "population", None):
        others = (step.population[chain] for chain in step.other_chains)
        pool = [np.concatenate([np.ravel(point[name]) for name in step.var_names]) for point in others]
    pool = np.reshape(pool, (-1, len(discrete)))
    tuned = getattr(step, "tune_target", step.tune)
    base_tuning = get_metropolis_tuning(step) if tuned in ("scaling", "lambda") else Tuning()
    if not increments:
        return None
    kernel = kind(increments, float(np.mean(step.lamb)), pool, tuned == "lambda")
    return kernel, replace(base_tuning, metric="covariance")


def _read_slice(step: Any, discrete: Mask) -> Reading:
    return SliceKernel(np.resize(step.w, len(discrete)).astype(float)), Tuning(metric="variance")


def _read_categorical(step: Any, discrete: Mask) -> Reading:
    if step.astep != step.astep_unif:
        return None
    return GibbsMetropolisKernel(np.array([int(count) for _, count in sorted(step.dimcats)])), None


_READERS: dict[type, Callable[[Any, Mask], Reading]] = {
    pm.NUTS: _read_leapfrog,
    pm.HamiltonianMC: _read_leapfrog,
    pm.Metropolis: _read_metropolis,
    pm.DEMetropolis: _read_differential,
    pm.DEMetropolisZ: _read_differential,
    pm.Slice: _read_slice,
    pm.BinaryMetropolis: lambda step, _: (BinaryMetropolisKernel(1 - 0.5**step.scaling), None),
    pm.BinaryGibbsMetropolis: lambda step, d: (BinaryGibbsKernel(np.full(len(d), 2), step.transit_p), None),
    pm.CategoricalGibbsMetropolis: _read_categorical,
}


def _read_substep(step: Any, discrete: Mask) -> Reading:
    if hasattr(step, "get_kernel_and_tuning"):
        return step.get_kernel_and_tuning()
    for kind, reader in _READERS.items():
        # A subclass that changes the transition is a different sampler.
        methods = ("step", "astep", "_hamiltonian_step")
        if isinstance(step, kind) and all(getattr(type(step), m, 0) is getattr(kind, m, 0) for m in methods):
            return reader(step, discrete)
    return None


def _build_transition(step: Any, layout: Layout) -> Callable[[Array, Generator], Array]:
    copies: list[Any] = []

    def run(x: Array, rng: Generator) -> Array:
        if not copies:
            copies.append(copy.deepcopy(step))
            copies[0].setup_chain(np.random.default_rng(rng.integers(2**30)), 0, 1)
            copies[0].stop_tuning()
        return layout.flatten(copies[0].step(layout.unflatten(x))[0])

    return run


def build_block(kind: str, slots: list[VariableSlice], kernel: Kernel, tuning: Tuning | None) -> Block:
    names = [slot.name for slot in slots]
    listed = ", ".join(names if len(names) < 5 else [*names[:3], f"and {len(names) - 3} more"])
    index = get_indices(slots)
    return Block(f"{kind}: {listed}", index, kernel, None if tuning == Tuning() else tuning)


def get_probed_substeps(step: Any, layout: Layout) -> list[Any]:
    return [s for s in get_substeps(step) if not any(slot.held for slot in layout.get_slots(s.vars))]


def read_kernels(step: Any, layout: Layout) -> Sampler:
    """Return the kernels of `step` at its current tuning."""
    blocks = []
    for substep in get_probed_substeps(step, layout):
        slots = layout.get_slots(substep.vars)
        index = get_indices(slots)
        reading = _read_substep(substep, layout.discrete[index])
        kernel, tuning = reading or (OpaqueKernel(_build_transition(substep, layout), index), None)
        blocks.append(build_block(type(substep).__name__, slots, kernel, tuning))
    return tuple(blocks)
