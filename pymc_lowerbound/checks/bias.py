"""Draws that disagree with a trusted reference sample."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.reference import get_comparison, get_reference, needs_reference
from ..core.finding import Fault, Level, grade_mass
from ..core.outcome import NotApplicable, Outcome, build_outcome
from ..posterior.comparison import Comparison

_FAILING_SHIFT = 1.0
"""In posterior sds."""


@dataclass(frozen=True)
class Disagreement(Fault):
    comparison: Comparison
    column: int
    """The element with the largest shift or missed tail."""


def _build_fault(comparison: Comparison) -> Disagreement:
    indices = comparison.get_biased_indices()
    shift = float(np.where(comparison.biased, np.abs(comparison.shifts), 0)[:, indices[0]].max())
    missed_mass = float(comparison.missed_mass[:, indices[0]].max())
    level: Level = "fail" if shift >= _FAILING_SHIFT else "warn" if shift else grade_mass(missed_mass)
    variables = tuple(dict.fromkeys(comparison.variables[k] for k in indices if comparison.variables[k]))
    details = {"shift": shift, "missed_mass": missed_mass}
    return Disagreement("bias", level, variables, "estimate", comparison, indices[0], details=details)


def run_with_reference(context: DiagnosticContext, rng: Generator) -> Outcome:
    """Draw the reference, and compare the draws with it."""
    reference = get_reference(context)
    if (comparison := get_comparison(context)) is None:
        raise NotApplicable(
            reference.unreliable_reason or "the reference sample and the draws lie in different modes"
        )
    faults = [_build_fault(comparison)] if len(comparison.get_biased_indices()) else []
    return build_outcome(faults, reference, comparison)


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    if not needs_reference(context):
        raise NotApplicable("nothing called for a reference sample")
    return run_with_reference(context, rng)
