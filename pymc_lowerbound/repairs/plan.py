"""Sampler configurations, and the state from which a strategy proposes one."""

import inspect
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.reference import get_reference
from ..core.arrays import Array
from ..core.outcome import Skipped
from ..interop.model import FlatModel
from ..interop.steps import get_substeps
from ..posterior.comparison import Comparison, compare_with_reference
from ..posterior.modes import Modes
from ..posterior.reference import Reference, extend_reference
from ..report.diagnosed_run import DiagnosedRun
from ..steps.reference import ReferenceSweeps
from ..transforms.view import TransformedModel
from .limits import SearchLimits

DEFAULT_DRAWS = DEFAULT_TUNE = 1000
_REFERENCE_SECONDS = 20.0
"""The nominal time for which a reference is extended, if the diagnosis left it unreliable."""
_KERNEL_OPTIONS = ("step", "init", "initvals", "nuts_sampler_kwargs", "max_treedepth")


@dataclass(frozen=True, eq=False)
class SamplerConfig:
    options: dict[str, Any]
    """For `pm.sample`, without the model."""
    transformed: TransformedModel | None = None
    changes: dict[str, str] = field(default_factory=dict)
    """The description of each change, by topic."""

    def add_change(self, topic: str, description: str, **options: Any) -> SamplerConfig:
        return replace(self, options=self.options | options, changes=self.changes | {topic: description})

    def drop_options(self, *names: str) -> SamplerConfig:
        options = {name: value for name, value in self.options.items() if name not in names}
        return replace(self, options=options)

    def get_kernel_options(self) -> list[str]:
        """Return the names in `options` that set the step, its starts, or too short a warm-up."""
        names = {*_KERNEL_OPTIONS, *(kind.name for kind in pm.step_methods.STEP_METHODS)}
        names |= set(inspect.signature(pm.NUTS.__mro__[1].__init__).parameters) - {"model", "compile_kwargs"}
        kept = {"target_accept"} if self.options.get("target_accept", 0) >= 0.8 else set()
        names |= {"tune"} if (self.options.get("tune") or 0) < DEFAULT_TUNE else set()
        kept |= {"init"} if self.options.get("init") == "auto" else set()
        return [name for name, value in self.options.items() if name in names - kept and value is not None]

    @property
    def uses_reference_sweeps(self) -> bool:
        return any(isinstance(step, ReferenceSweeps) for step in get_substeps(self.options.get("step") or []))

    @property
    def draws(self) -> int:
        return self.options.get("draws", DEFAULT_DRAWS)


class Evidence:
    """A run's diagnosis, and its lazily drawn reference sample."""

    def __init__(self, diagnosed: DiagnosedRun, rng: Generator, limits: SearchLimits) -> None:
        self.diagnosed, self.rng, self.limits = diagnosed, rng, limits

    @cached_property
    def context(self) -> DiagnosticContext:
        if (context := self.diagnosed.context) is None:
            raise Skipped("the model couldn't be probed")
        self.limits.add_counter(context.target.counter)
        return context

    @property
    def flat(self) -> FlatModel:
        assert self.diagnosed.flat is not None
        return self.diagnosed.flat

    @cached_property
    def reference(self) -> Reference | None:
        try:
            reference, target = get_reference(self.context), self.context.target
            if not reference.unreliable_reason or self.limits.max_evals or "wall" in self.diagnosed.kinds:
                return reference
            target.counter.limit += (max_evaluations := _REFERENCE_SECONDS / target.nominal_seconds)
            return extend_reference(reference, max_evaluations)
        except Skipped:
            return None

    @property
    def trusted_reference(self) -> Reference | None:
        return self.reference if self.reference and not self.reference.unreliable_reason else None

    def can_mask_bias(self, plan: SamplerConfig) -> bool:
        """Return True if there is a `trap` finding, no trusted reference, and `plan` only retunes the step.

        The alarm can then disappear while the bias remains.
        """
        is_retuned = not (plan.transformed or plan.uses_reference_sweeps)
        return "trap" in self.diagnosed.kinds and is_retuned and not self.trusted_reference

    def compare_draws(self, draws: Array) -> Comparison | None:
        """Compare `draws`, in this run's coordinates, with a trusted reference that covers some of them."""
        diagnosis = self.diagnosed.diagnosis
        if diagnosis is None or not (reference := self.trusted_reference):
            return None
        return compare_with_reference(reference, draws, self.flat.elements, diagnosis.get_measurements(Modes))

    @cached_property
    def points(self) -> Array:
        points = self.reference.resample(400) if self.reference else get_typical_draws(self.context).points
        return self.rng.permutation(points)

    @cached_property
    def modes(self) -> Modes | None:
        """The modes that hold mass, if there is a `missed_mode` alarm."""
        diagnosis = self.diagnosed.diagnosis
        if not (diagnosis and "missed_mode" in self.diagnosed.kinds and diagnosis.get_measurements(Modes)):
            return None
        modes = diagnosis.get_measurements(Modes)[0]
        kept = np.flatnonzero(modes.masses > 1e-4)
        return replace(modes, points=modes.points[kept], masses=modes.masses[kept], widths=modes.widths[kept])


@dataclass(frozen=True, eq=False)
class RepairState:
    asked: SamplerConfig
    original: Evidence
    plan: SamplerConfig
    """The best so far."""
    latest: Evidence
    """The evidence from the run of `plan`, in its coordinates."""
    min_ess: float = 0.0
    """The minimum ESS of that run, scaled to `plan.draws`."""
    plan_is_assumed: bool = False
    """True if the failed run was passed as a trace, which other arguments may have produced."""
