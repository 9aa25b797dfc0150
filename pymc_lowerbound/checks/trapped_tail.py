"""Attribute trapped mass to the tails of variables."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_funnels, get_profiles, get_typical_draws
from ..analysis.reference import get_reference
from ..analysis.samplers import get_samplers_in_bulk
from ..bounds.lower import bound_log_spectral_gap
from ..core.arrays import Array
from ..core.finding import NOTEWORTHY_MASS, Fault, grade_mass
from ..core.formatting import format_coordinates, get_variable_names
from ..core.kernel import Kernel
from ..core.model import Elements
from ..core.outcome import Skipped
from ..estimators.warmup import adapt_step_size
from ..posterior.comparison import summarize_columns
from ..posterior.trapped import Stickiness, Tail
from .funnel import Funnel, classify_funnel
from .profile import Profile, build_pair, build_profile

_MIN_FRACTION = 0.15
"""Of the trapped mass. A variable with less may only be correlated with the implicated one."""
_HIGHER_TARGET_ACCEPTS = (0.95, 0.99)


@dataclass(frozen=True)
class Trap(Fault):
    label: str
    side: int
    kernel: Kernel
    funnel: Funnel
    unreliable_reason: str
    """If the reference is unreliable, the remaining fields aren't measured."""
    edge: float = math.nan
    tail_mass: float = math.nan
    observed_fraction: float | None = None
    """The fraction of the draws beyond `edge`; None if there are no draws."""


def _evaluate_candidates(context: DiagnosticContext, points: Array) -> Elements:
    """Evaluate at `points` the quantities that may locate a trap: the scales, and an oblique axis."""
    funnels, names = get_funnels(context), context.names
    profiled = [profile.axis.coordinate for profile in get_profiles(context) if profile]
    variables = get_variable_names(names, [*funnels.hyperparameter_indices, *profiled])
    found = names.elements(points, variables or None)
    if not (axis := funnels.oblique):
        return found
    label = f"a combination of {format_coordinates(names, axis.indices)}"
    owners = [*found.variables, names.variable(axis.coordinate)]
    return Elements([*found.labels, label], owners, np.c_[found.values, axis.position(points)])


def _find_kernel(context: DiagnosticContext, funnel: Funnel) -> Kernel:
    """Return the kernel that updates the funnel's latent variables, or else its scale."""
    blocks = get_samplers_in_bulk(context)[0]
    variables = set(funnel.latent_variables or [funnel.scale])
    owners = (block for block in blocks if variables & set(get_variable_names(context.names, block.index)))
    return next(owners, blocks[0]).kernel


def _estimate_remaining_mass(
    context: DiagnosticContext, sticky: Stickiness, rng: Generator
) -> dict[str, float]:
    """Return the mass that stays trapped at each higher `target_accept`."""
    sampler, remaining = get_samplers_in_bulk(context)[0], {}
    target_accepts = {
        block: block.tuning.accept
        for block in sampler
        if block.kernel.can_diverge and block.tuning and block.tuning.accept
    }
    # An exhausted budget omits the advice, and keeps the fault.
    with suppress(Skipped):
        current = min(target_accepts.values(), default=1)
        for target_accept in (value for value in _HIGHER_TARGET_ACCEPTS if value > current):
            retuned = [
                adapt_step_size(block, context.target, get_typical_draws(context), target_accept, rng)
                if block in target_accepts
                else block
                for block in sampler
            ]
            mass = sticky.estimate_remaining_mass(tuple(retuned), context.target, rng)
            remaining[f"target_accept={target_accept}"] = mass
    return remaining


@dataclass(frozen=True, eq=False)
class TrappedTail:
    """The tail that holds most of one variable's trapped mass."""

    context: DiagnosticContext
    sticky: Stickiness
    tail: Tail
    variable: str
    label: str
    values: Array
    """At the probed points."""
    mass: float
    """In all the variable's tails."""

    def _evaluate(self, points: Array) -> Array:
        if not len(points):
            return np.zeros(0)
        return _evaluate_candidates(self.context, points).values[:, self.tail.column]

    @cached_property
    def _draws(self) -> Array:
        return self._evaluate(self.context.run.thinned_draws)

    @cached_property
    def _edge(self) -> float:
        side, weights = self.tail.side, self.sticky.weights
        quantile = np.quantile(side * self.values, 1 - self.tail.mass, weights=weights, method="inverted_cdf")
        return side * float(quantile)

    @cached_property
    def _funnel(self) -> Funnel:
        stay, inside = self.sticky.stay, self.tail.inside
        stuck = np.flatnonzero(inside & (stay >= stay[inside].mean() / 2))
        middle = stuck[np.argsort(self.values[stuck])[len(stuck) // 2]]
        return classify_funnel(self.context, self.variable, self.sticky.points[middle], self.tail.side)

    def _compute_details(self) -> dict[str, Any]:
        sticky = self.sticky
        weights = sticky.weights * sticky.stay / sticky.mass
        log_accept = float(scipy.special.logsumexp(sticky.log_accept, b=weights))
        parts = {"reachable": sticky.weights * (1 - sticky.stay) + 1e-300, "whole": sticky.weights}
        shift = {
            name: summarize_columns(self.values[:, None], w)[0][[0, 1, 3], 0].tolist()
            for name, w in parts.items()
        }
        return {
            "mass": self.mass,
            "expected_entries": self.context.run.total_draws * self.mass * math.exp(log_accept),
            "log_gap": bound_log_spectral_gap(log_accept, math.log(self.mass)),
            "shifts": {self.label: shift},
        }

    def build_fault(self, is_largest: bool, rng: Generator) -> Trap:
        """The largest trap's fault also covers the joint mass and the remedies."""
        context, side, funnel = self.context, self.tail.side, self._funnel
        level = grade_mass(self.sticky.mass if is_largest else self.mass)
        reason = get_reference(context).unreliable_reason
        values = (self.label, side, _find_kernel(context, funnel), funnel, reason)
        fault = Trap("trap", level, (self.variable,), "heuristic", *values, affected=funnel.latent_variables)
        if reason:
            return fault
        if len(self._draws):
            fault = replace(fault, observed_fraction=float((side * (self._draws - self._edge) >= 0).mean()))
        needs_advice = is_largest and fault.is_alarm
        remedies = _estimate_remaining_mass(context, self.sticky, rng) if needs_advice else {}
        details = self._compute_details() | {"remedies": remedies}
        return replace(fault, evidence="estimate", edge=self._edge, tail_mass=self.tail.mass, details=details)

    def build_plot_data(self) -> Profile:
        context, reference = self.context, get_reference(self.context)
        posterior = None if reference.unreliable_reason else (self.values, self.sticky.weights)
        marks = self._evaluate(context.run.divergence_origins)
        probes = np.c_[self.values, self.sticky.log_accept]
        edge, side = self._edge, self.tail.side
        profile = build_profile(self.variable, self.label, posterior, self._draws, marks, probes, edge, side)
        partner = self._funnel.narrowest
        if partner is None or (reference.unreliable_reason and not len(self._draws)):
            return profile
        points = None if reference.unreliable_reason else reference.resample(400)
        return replace(profile, pair=build_pair(context, self._evaluate, partner, points))


def find_trapped_tails(context: DiagnosticContext, sticky: Stickiness) -> list[TrappedTail]:
    """Return a tail for each implicated variable, by decreasing mass."""
    labels, owners, values = _evaluate_candidates(context, sticky.points)
    by_variable: dict[str, list[Tail]] = {}
    for tail in sticky.find_tails(values):
        by_variable.setdefault(owners[tail.column], []).append(tail)
    found = []
    for name, tails in by_variable.items():
        tail, mass = max(tails, key=lambda tail: tail.mass), sum(tail.mass for tail in tails)
        label = labels[tail.column]
        found.append(TrappedTail(context, sticky, tail, name, label, values[:, tail.column], mass))
    found.sort(key=lambda trap: -trap.mass)
    min_mass = max(NOTEWORTHY_MASS, _MIN_FRACTION * sticky.mass)
    return found[:1] + [trap for trap in found[1:] if trap.mass >= min_mass]
