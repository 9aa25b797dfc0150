"""The result of a diagnosis in memory. `Report` is a view of it, and `stored` serialises it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict, Unpack

import numpy as np
import xarray as xr

from ..core.finding import Finding
from ..core.outcome import Outcome, Status, get_status


class RunFacts(TypedDict, total=False):
    """Settings and scalar results. The keys are stored, and described in docs/format.md."""

    chains: int
    draws: int
    stored_draws: int
    tune: int
    size: int
    planned: bool
    variables: dict[str, Any]
    steps: Any
    kernel: str
    blocks: list[dict[str, Any]]
    reusable: bool
    why_unknown: str
    markov: bool
    no_mode: str
    fingerprint: float | None
    max_evals: int
    evaluations: int
    draws_needed: float
    seconds_needed: float
    trapped_mass: float | None
    trapped_mass_interval: Any
    trapped_draws: float | None
    profiles: list[dict[str, Any]]
    coupling: dict[str, Any] | None
    changes: list[str]
    mended: list[str]
    has_first_chain: bool
    joined: bool
    sliced: bool


def convert_to_builtin(value: Any) -> Any:
    """Return `value` as it would be after a reload: built-in types, with None for non-finite floats."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, eq=False)
class Result:
    findings: list[Finding]
    outcomes: dict[str, Outcome]
    arrays: xr.Dataset
    facts: RunFacts
    symptoms: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return get_status(self.findings, self.outcomes.values())

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_alarm]

    @property
    def skipped_outcomes(self) -> dict[str, Outcome]:
        return {name: outcome for name, outcome in self.outcomes.items() if outcome.status is Status.SKIPPED}

    def add_facts(self, **facts: Unpack[RunFacts]) -> Result:
        return replace(self, facts=self.facts | convert_to_builtin(facts))
