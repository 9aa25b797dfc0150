"""Select root causes. Only an alarm hides another fault, and only in the same variables."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.finding import LEVELS, Fault, Finding, Level
from ..symptoms.correlation import MIN_RANK_CORRELATION, correlate_ranks
from ..symptoms.measure import Symptoms
from .divergences import find_divergences
from .invalid_draws import find_invalid_draws
from .slow_mixing import find_slow_mixing, grade_element

Steps = Sequence[Sequence[str]]
"""For each part of the sampler, the variables that it moves."""


class Effects(NamedTuple):
    in_its_variables: tuple[str, ...] = ()
    in_its_step: tuple[str, ...] = ()
    """A fault that stops or shrinks a step shows in every variable that the step moves."""


_SLOWER_FACTOR = 3
SYMPTOM_CODES = ("divergences", "slow_mixing")
"""The findings that say how a run misses the usual gate, and name no cause."""
_SLOW_KINDS = ("ridge", "step_too_narrow", "slow_mixing")
_UNIDENTIFIED = ("confounded", "plateau")
_STARTS = ("stuck_start", "far_start")
_WALL_EFFECTS = Effects(
    ("trap", *_UNIDENTIFIED), ("unstable_step", "step_too_wide", *_STARTS, "divergences", *_SLOW_KINDS)
)
EFFECTS = {
    "invalid_draws": Effects(),
    "wrong_target": Effects((), SYMPTOM_CODES),
    "wrong_gradient": Effects((), SYMPTOM_CODES),
    "improper": Effects((), SYMPTOM_CODES),
    "runaway": Effects(("wall", "jump", "trap", "heavy_tail", *_UNIDENTIFIED), ("divergences", *_SLOW_KINDS)),
    "labels": Effects(
        ("missed_mode", "frozen", "trap", "step_too_wide", *_UNIDENTIFIED, *_STARTS, *_SLOW_KINDS),
        ("separated", "slow_mixing"),
    ),
    "frozen": Effects(("separated", "step_too_wide", *_UNIDENTIFIED, *_SLOW_KINDS)),
    "missed_mode": Effects(
        ("heavy_tail", "trap", "tied", "divergences", *_UNIDENTIFIED, *_STARTS, *_SLOW_KINDS)
    ),
    "separated": Effects((), (*_UNIDENTIFIED, *_STARTS, *_SLOW_KINDS)),
    "wall": _WALL_EFFECTS,
    "jump": _WALL_EFFECTS,
    "unstable_step": Effects((), ("trap", *_UNIDENTIFIED, *_STARTS, *SYMPTOM_CODES)),
    "step_too_wide": Effects((), ("trap", *_UNIDENTIFIED, *_STARTS, "slow_mixing")),
    "tied": Effects(("trap", *_STARTS), ("divergences", *_SLOW_KINDS)),
    "trap": Effects((*_STARTS, "pinned"), ("divergences", *_SLOW_KINDS)),
    "pinned": Effects(_STARTS, ("divergences", *_SLOW_KINDS)),
    "heavy_tail": Effects(("plateau",), _SLOW_KINDS),
    "stuck_start": Effects((), (*_UNIDENTIFIED, *SYMPTOM_CODES)),
    "ridge": Effects(("far_start", "divergences"), ("slow_mixing",)),
    "step_too_narrow": Effects(("far_start",), (*_UNIDENTIFIED, "slow_mixing")),
    "confounded": Effects(("far_start",), SYMPTOM_CODES),
    "plateau": Effects(("far_start",), SYMPTOM_CODES),
    "far_start": Effects((), SYMPTOM_CODES),
    "divergences": Effects(),
    "slow_mixing": Effects(),
    "bias": Effects(),
}
"""By `Finding.kind`. Causes stand before their effects, and findings are shown in this order."""


def get_rank(finding: Fault | Finding) -> int:
    """Return the position of the finding's kind in `EFFECTS`. A kind from a later version comes last."""
    return list(EFFECTS).index(finding.kind) if finding.kind in EFFECTS else len(EFFECTS)


def _get_explained_variables(cause: Fault | Finding, effect: str, steps: Steps) -> set[str]:
    """Return the variables in which `cause` explains a fault of the kind `effect`."""
    effects = EFFECTS.get(cause.kind, Effects())
    variables = {*cause.variables, *cause.affected}
    explains_bias = effect == "bias" and cause.kind not in SYMPTOM_CODES
    if cause.is_alarm and (explains_bias or effect in effects.in_its_step):
        return variables.union(*(step for step in steps if variables.intersection(step)))
    return variables if cause.is_alarm and effect in effects.in_its_variables else set()


def _raise_level[T: Fault | Finding](cause: T, level: Level) -> T:
    """Raise `cause` to at least `level`, so that hiding a fault never lowers the status."""
    return replace(cause, level=max(cause.level, level, key=LEVELS.index))


def _merge_effect[T: Fault | Finding](kept: list[T], effect: T, steps: Steps) -> list[T]:
    if effect in kept:
        return kept
    for index, cause in enumerate(kept):
        explainable = _get_explained_variables(cause, effect.kind, steps)
        if explainable.intersection(effect.variables or explainable):
            return [*kept[:index], _raise_level(cause, effect.level), *kept[index + 1 :]]
    return [*kept, effect]


def select_root_causes[T: Fault | Finding](faults: Iterable[T], steps: Steps) -> list[T]:
    kept: list[T] = []
    for fault in sorted(faults, key=lambda fault: (get_rank(fault), not fault.is_alarm)):
        kept = _merge_effect(kept, fault, steps)
    return sorted(kept, key=lambda fault: not fault.is_alarm)


def _find_correlated_variables(variables: set[str], symptoms: Symptoms) -> set[str]:
    """Return the failed variables that are strongly rank-correlated with a failed one in `variables`."""
    failed = [element for element in symptoms.elements if element.hard and element.moves]
    is_source = np.array([element.variable in variables for element in failed])
    if is_source.all() or not is_source.any():
        return set()
    series = np.column_stack([symptoms.draws.values[e.variable][..., e.index].ravel() for e in failed])
    correlations = correlate_ranks(series, series[:, is_source]).max(axis=1)
    return {failed[k].variable for k in np.flatnonzero(correlations > MIN_RANK_CORRELATION)}


def _find_slower_variables(cause: Finding, symptoms: Symptoms) -> set[str]:
    """Return the variables that a trap, ridge or tail can't explain, being far slower than its own."""
    if cause.code not in ("trap", "ridge", "heavy_tail"):
        return set()
    min_ess = symptoms.get_min_ess((*cause.variables, *cause.affected))
    return {e.variable for e in symptoms.elements if e.ess_bulk < min_ess / _SLOWER_FACTOR}


def add_symptom_faults(findings: list[Finding], symptoms: Symptoms, steps: Steps) -> list[Fault | Finding]:
    """Return `findings`, and a fault for each symptom that they don't explain."""
    kept: list[Fault | Finding] = [invalid] if (invalid := find_invalid_draws(symptoms)) else []
    explained: set[str] = set()
    for cause in (finding for finding in findings if finding.code != "invalid_draws"):
        explainable = _get_explained_variables(cause, "slow_mixing", steps)
        if cause.code in ("ridge", "missed_mode"):
            explainable |= _find_correlated_variables(explainable, symptoms)
        explainable -= _find_slower_variables(cause, symptoms)
        explained |= explainable
        for element in symptoms.elements:
            cause = _raise_level(cause, grade_element(element)) if element.variable in explainable else cause
        kept.append(cause)
    for new in filter(None, [find_divergences(symptoms), find_slow_mixing(symptoms, explained)]):
        # The symptoms of a slice never lower the level of a finding on the whole run.
        if all(LEVELS.index(old.level) < LEVELS.index(new.level) for old in kept if old.code == new.code):
            kept = [old for old in kept if old.code != new.code]
            is_unexplained = new.code == "slow_mixing" and new.is_alarm
            kept = [*kept, new] if is_unexplained else _merge_effect(kept, new, steps)
    # Of two faults that only slow the run, the one to fix first is that with the lower ESS.
    slots = [k for k, cause in enumerate(kept) if cause.kind in ("pinned", "tied", "ridge", "confounded")]
    by_ess = sorted((kept[k] for k in slots), key=lambda cause: symptoms.get_min_ess(cause.variables))
    for k, slow in zip(slots, by_ess, strict=True):
        kept[k] = slow
    return sorted(kept, key=lambda finding: not finding.is_alarm)
