"""The acceptance test of a repair. The absence of an alarm isn't sufficient."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Array, Index, thin_rows
from ..core.finding import NOTEWORTHY_MASS
from ..core.formatting import format_list
from ..laplace.typical import FAR
from ..posterior.comparison import Comparison
from ..posterior.locate import are_mobile
from ..posterior.modes import Modes
from ..report.diagnosed_run import DiagnosedRun
from ..report.messages.repair_hints import is_repairable
from ..symptoms.measure import Element, Symptoms, measure_symptoms
from .consistency import find_identity_violations, find_unreached_tails
from .plan import Evidence, SamplerConfig

_MEASURED_ELEMENT_COUNT = 200
"""The screening is too coarse to find the minimum ESS among many similar elements."""
_MARGIN = 1.25
"""Divides an ESS that is extrapolated to another run, since each estimate has an error of about 10%."""


def _has_expected_weights(modes: Modes, draws: Array) -> bool:
    fractions = np.bincount(modes.assign_points(draws), minlength=len(modes.masses)) / len(draws)
    # The masses are estimates, so only a mode that is all but missed counts.
    return bool((fractions >= modes.masses / 3)[modes.masses > 0.01].all())


def _find_abandoned_regions(original: Evidence, draws: Array) -> list[str]:
    """Describe the regions that `draws` miss, where an original chain mixed at a comparable log density."""
    context = original.context
    if original.modes or not len(index := context.target.continuous):
        return []
    labelled = zip(context.run.labels or range(len(context.run.chains)), context.run.chains, strict=True)
    centre, radius = draws.mean(axis=0), FAR * draws.std(axis=0)
    mobile = {label: chain for label, chain in labelled if len(chain.draws) and are_mobile([chain], index)}
    offsets = {label: np.abs(chain.later_moments[0] - centre) for label, chain in mobile.items()}
    distant = [label for label, offset in offsets.items() if (offset > radius)[index].any()]
    if not distant:
        return []

    def compute_logps(points: Array) -> Array:
        return np.array([context.target.logp(x) for x in thin_rows(points, 20, 20)])

    chain_logps = {label: compute_logps(chain.later_half) for label, chain in mobile.items()}
    min_logp = max(logps.mean() - 3 * logps.std() for logps in [compute_logps(draws), *chain_logps.values()])
    return [f"the region of chain {label}" for label in distant if chain_logps[label].mean() > min_logp]


@dataclass(frozen=True, eq=False)
class Trial:
    plan: SamplerConfig
    evidence: Evidence
    """From the trial's run, in its coordinates."""
    original: Evidence
    is_final: bool
    result: Any = None

    @property
    def diagnosed(self) -> DiagnosedRun:
        return self.evidence.diagnosed

    @cached_property
    def _symptoms(self) -> Symptoms | None:
        symptoms = self.diagnosed.symptoms
        return symptoms and measure_symptoms(symptoms.draws, _MEASURED_ELEMENT_COUNT)

    @property
    def _elements(self) -> list[Element]:
        return [e for e in (self._symptoms.elements if self._symptoms else ()) if not e.is_resting]

    @property
    def measured_ess(self) -> float:
        """The least bulk or tail ESS."""
        return min((element.gate_ess for element in self._elements), default=0.0)

    @property
    def r_hat(self) -> float:
        r_hats = [element.r_hat for element in self._elements if not math.isnan(element.r_hat)]
        return max(r_hats, default=math.inf)

    @property
    def _extrapolation(self) -> tuple[float, float]:
        """How many times as long the whole run is, and the margin on its ESS."""
        if self.is_final or self._symptoms is None:
            return 1.0, 1.0
        return self.plan.draws / max(1, self._symptoms.draws.length), _MARGIN

    @property
    def ess(self) -> float:
        lengthening, margin = self._extrapolation
        return self.measured_ess * lengthening / margin

    @property
    def passes_gate(self) -> bool:
        """Whether the whole run passes the usual gate, or by a shorter trial can be expected to."""
        return bool(self._symptoms and self._elements and self._symptoms.passes_gate(*self._extrapolation))

    @cached_property
    def _draws(self) -> Array | None:
        """In the original model's coordinates; None if either run couldn't be probed."""
        context, changed = self.diagnosed.context, self.plan.transformed
        if context is None or self.original.diagnosed.context is None:
            return None
        return changed.bijector(context.run.thinned_draws) if changed else context.run.thinned_draws

    @cached_property
    def _comparison(self) -> Comparison | None:
        """The failed run's reference may lie in a mode without mass. The trial's own then replaces it."""
        if self._draws is None:
            return None
        comparison = self.original.compare_draws(self._draws)
        if comparison or not self.original.diagnosed.kinds & {"missed_mode", "frozen"}:
            return comparison
        return self.evidence.compare_draws(self.evidence.context.run.thinned_draws)

    @cached_property
    def _density_tests(self) -> dict[str, Index]:
        """The coordinates that fail each test. The reference can't vouch for its own sampler."""
        tests: dict[str, Index] = {}
        if not self.plan.uses_reference_sweeps or self._draws is None:
            return tests
        if not len((context := self.evidence.context).target.continuous):
            return tests
        if not any(finding.code == "wall" for finding in self.original.diagnosed.report.findings):
            tests["satisfy Stein's identity"] = find_identity_violations(context.target, self._draws)
        # A profile through several modes is too coarse.
        if not self.original.modes:
            tests["reach the tails that Laplace's method shows"] = find_unreached_tails(context, self._draws)
        return tests

    @cached_property
    def _errors(self) -> list[str]:
        """Labels of the quantities that the draws get wrong."""
        if self._draws is None:
            return []
        errors = _find_abandoned_regions(self.original, self._draws)
        modes = self.original.modes
        has_weights = modes and _has_expected_weights(modes, self._draws)
        if "missed_mode" in self.original.diagnosed.kinds and not has_weights:
            errors.append("the modes' weights")
        errors += [self.original.flat.label(k) for failed in self._density_tests.values() for k in failed]
        return errors or (self._comparison.get_biased_labels() if self._comparison else [])

    @property
    def is_valid(self) -> bool:
        """Whether no check shows a bias, and some check could have detected one."""
        if any(map(is_repairable, self.diagnosed.alarms)) or self._errors:
            return False
        if self._comparison and self._comparison.agrees and self._comparison.covers_draws:
            return True
        # A few divergences may be all that is left to see of a trap.
        symptoms, had_trap = self.diagnosed.symptoms, "trap" in self.original.diagnosed.kinds
        diverges = symptoms and symptoms.diverging_fraction > NOTEWORTHY_MASS and not self.diagnosed.alarms
        return not (
            self.original.can_mask_bias(self.plan)
            or (had_trap and diverges)
            or self.diagnosed.report.status == "unknown"
        )

    @property
    def passed(self) -> bool:
        return self.is_valid and self.passes_gate

    @property
    def disagrees(self) -> bool:
        return bool(self._errors)

    def _describe_comparison(self) -> str:
        if self._errors:
            return f"It is wrong about {format_list(self._errors)}."
        modes = "It visits every mode that holds mass. " * bool(self.original.modes)
        if self._density_tests:
            return f"{modes}Its draws {', and '.join(self._density_tests)}."
        if self._comparison is None:
            return f"{modes}No reference sample could be trusted, so only its own diagnosis vouches for it."
        if not self._comparison.agrees:
            return f"{modes}It is too noisy to compare with the reference, to 0.2 posterior sd."
        scope = "" if self._comparison.covers_draws else ", in the region that the reference covers"
        return f"{modes}It agrees with the reference{scope}."

    @property
    def changes(self) -> list[str]:
        """The description of each change. The trial's figures follow the last."""
        *others, last = self.plan.changes.values()
        return [*others, f"{last} {self}"]

    def __str__(self) -> str:
        symptoms, alarms = self.diagnosed.symptoms, self.diagnosed.alarms
        if symptoms is None:
            return "The trial couldn't be diagnosed."
        parts = [
            f"the alarm {format_list(dict.fromkeys(alarm.code for alarm in alarms))}"
            if alarms
            else "no alarm",
            f"a least bulk or tail ESS of {math.floor(self.measured_ess):,}",
            f"a highest R-hat of {self.r_hat:.3f}",
            *([] if symptoms.divergences is None else [f"{symptoms.divergences.sum():,} divergences"]),
        ]
        size = f"{len(symptoms.draws.chains)} × {symptoms.draws.length:,} draws"
        verdict = "" if self.passes_gate else " It misses the usual gate."
        return f"A trial of {size} had {format_list(parts)}.{verdict} {self._describe_comparison()}"
