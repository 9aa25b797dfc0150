"""Tries the strategies in order of cost, each starting from the best configuration so far."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from ..checks.causes import EFFECTS, get_rank
from ..core.arrays import suppress_warnings
from ..core.finding import Finding
from ..core.formatting import wrap_text
from ..core.outcome import NotApplicable, describe_failure
from ..interop.interrupts import watch_for_interrupt
from ..report.diagnosed_run import DiagnosedRun
from ..report.messages.repair_hints import build_cause_note, is_repairable, remove_repair_hint
from .conditional_moves import propose_conditional_moves
from .cost import estimate_rerun_seconds, estimate_sweep_seconds
from .joint_moves import propose_joint_moves
from .new_coordinates import propose_refitted_standardization, propose_standardization
from .plan import RepairState, SamplerConfig
from .rebuilt_step import propose_corrected_step
from .reference_sweeps import propose_reference_sweeps
from .settings import (
    propose_default_settings,
    propose_longer_run,
    propose_slice_sampling,
    propose_smaller_steps,
)
from .starts import propose_bulk_starts
from .trial import Trial


class Strategy(NamedTuple):
    name: str
    propose: Callable[[RepairState], SamplerConfig]
    kinds: Collection[str]
    """The finding kinds for which it is tried."""
    only_reruns: bool = False
    """If so, the reference sampler goes first where it is expected to be much faster."""


_STEP = ("wrong_target", "unstable_step", "step_too_wide", "step_too_narrow")
_STARTS = ("separated", "stuck_start", "far_start")
_SHAPE = ("trap", "tied", "pinned", "ridge", "confounded", "plateau", "heavy_tail")
_SYMPTOMS = ("bias", "divergences", "slow_mixing")
_SLOW = (*_STEP, *_STARTS, *_SHAPE, *_SYMPTOMS)
_JOINT = Strategy("joint moves", propose_joint_moves, ("frozen", "missed_mode"))
_SWEEPS = Strategy(
    "the reference sampler", propose_reference_sweeps, (*_SHAPE, *_STARTS, *_SYMPTOMS, "missed_mode")
)
_LONGER = Strategy(
    "a longer run",
    propose_longer_run,
    ("tied", "pinned", "ridge", "confounded", "step_too_narrow", "slow_mixing"),
    True,
)
STRATEGIES = (
    Strategy("the step built correctly", propose_corrected_step, ("wrong_target",)),
    Strategy("slice sampling", propose_slice_sampling, ("jump",)),
    _JOINT,
    Strategy(
        "carrying moves",
        propose_conditional_moves,
        ("frozen", "missed_mode", "ridge", "step_too_narrow", "slow_mixing", *_STARTS),
    ),
    _SWEEPS._replace(kinds=("missed_mode", "separated")),
    Strategy("other starts", propose_bulk_starts, ("missed_mode", *_STARTS), True),
    Strategy("default settings", propose_default_settings, (*_STEP, *_STARTS, "slow_mixing")),
    Strategy("smaller steps", partial(propose_smaller_steps, 0.95), ("divergences",), True),
    _SWEEPS,
    Strategy("standardising", propose_standardization, (*_SLOW, "missed_mode")),
    Strategy("standardising, fitted to the last trial", propose_refitted_standardization, _SLOW),
    _JOINT,
    Strategy("smaller steps", partial(propose_smaller_steps, 0.95), (*_SHAPE, "bias", "divergences")),
    Strategy("still smaller steps", partial(propose_smaller_steps, 0.99), ("trap", "bias", "divergences")),
    _LONGER,
)
_MIN_EFFICIENCY = 0.05
"""A run with this ESS for each draw, and no other fault, is lengthened before anything else is tried."""
_MIN_SPEEDUP = 2.0
"""Short of it a rerun is preferred, since the reference is independent of that."""
_LOCAL = ("wall", "labels")
"""Faults of the model that don't prevent the repair of other variables."""


def _get_unrepairable_kinds(diagnosed: DiagnosedRun) -> set[str]:
    return {alarm.kind for alarm in diagnosed.alarms if not is_repairable(alarm)}


@dataclass
class Search:
    repair_state: RepairState
    run: Callable[[SamplerConfig], Trial]
    requested: Trial
    """The run that was diagnosed or predicted."""
    keeps_library: bool = False
    """If True, the reference sampler comes last, so that the repair works under any NUTS library."""
    best: Trial | None = None
    """The trial that passed, or else one in which only faults of the model remain."""
    fallback: Trial | None = None
    """The best trial that is valid, and misses the usual gate."""
    latest: Trial | None = None
    """The trial of `repair_state.plan`."""
    history: list[str] = field(default_factory=list)
    interrupted: bool = False
    attempts: set[tuple[str, SamplerConfig | None]] = field(default_factory=set)

    @property
    def _original(self) -> DiagnosedRun:
        return self.repair_state.original.diagnosed

    def _get_fault_kinds(self) -> set[str]:
        """Return the fault kinds to target. A failed trial without alarms may keep the original faults."""
        latest = self.repair_state.latest.diagnosed
        kinds = {alarm.kind for alarm in latest.alarms if is_repairable(alarm)}
        if self.latest and (self.best or not (kinds or self.latest.is_valid) or self.latest.disagrees):
            kinds |= self._original.kinds
        return kinds or {
            "divergences" if latest.symptoms and latest.symptoms.diverging_fraction else "slow_mixing"
        }

    def _is_only_short(self) -> bool:
        state = self.repair_state
        symptoms = state.latest.diagnosed.symptoms
        total = state.plan.draws * len(symptoms.draws.chains) if symptoms else 0
        is_efficient = total > 0 and state.min_ess >= _MIN_EFFICIENCY * total
        # The reference sampler's thinning came from an estimate of its speed, which may have been too high.
        is_slow = self._get_fault_kinds() == {"slow_mixing"} or state.plan.uses_reference_sweeps
        return is_efficient and is_slow and "draws" not in state.plan.changes

    def _log(self, text: str) -> None:
        if not self.repair_state.asked.options.get("quiet"):
            logging.getLogger("pymc").info("%s", wrap_text(text))

    def _is_deferred(self, strategy: Strategy) -> bool:
        return self.keeps_library and strategy.propose is propose_reference_sweeps

    def _are_sweeps_faster(self, plan: SamplerConfig) -> bool:
        state = self.repair_state
        if (
            self.keeps_library
            or state.plan.changes
            or not (reference := state.original.context.drawn_reference)
        ):
            return False
        return _MIN_SPEEDUP * estimate_sweep_seconds(state, reference) < estimate_rerun_seconds(state, plan)

    def _run_trial(self, strategy: Strategy) -> Trial | None:
        # A second trial from the same state would only be another seed. The sweeps ignore the state.
        key = strategy.name, None if strategy.propose is propose_reference_sweeps else self.repair_state.plan
        if key in self.attempts:
            return None
        self.attempts.add(key)
        try:
            with suppress_warnings():
                plan = strategy.propose(self.repair_state)
            if strategy.only_reruns and self._are_sweeps_faster(plan):
                self._try_strategy(_SWEEPS)
                if self.best:
                    return None
            self._log(f"Trying {strategy.name}.")
            trial = self.run(plan)
            with suppress_warnings():
                self.history.append(f"{strategy.name.capitalize()}: {trial}")
            self._log(self.history[-1])
            return trial
        except NotApplicable:
            return None
        except Exception as error:
            line = f"{strategy.name.capitalize()} couldn't be used: {describe_failure(error)}."
            if line not in self.history:
                self.history.append(line)
                self._log(line)
            return None

    def _is_progress(self, trial: Trial, targeted: set[str]) -> bool:
        kinds = trial.diagnosed.kinds
        if not targeted & (kinds | {"slow_mixing"}) and not trial.disagrees:
            return True
        # A frozen variable has no ESS, so it doesn't lower the minimum.
        return trial.ess > self.repair_state.min_ess and "frozen" not in kinds - self._get_fault_kinds()

    def _get_ess_to_beat(self) -> float:
        if self.fallback:
            return self.fallback.ess
        return 0.0 if self._original.alarms else self.requested.ess

    def _try_strategy(self, strategy: Strategy) -> None:
        if not (targeted := self._get_fault_kinds() & set(strategy.kinds)) or not (
            trial := self._run_trial(strategy)
        ):
            return
        unrepairable = _get_unrepairable_kinds(trial.diagnosed)
        # The strategy may have caused a fault that only its trial shows, and that slows it.
        is_worse = bool(unrepairable - self._original.kinds) and trial.ess < self.repair_state.min_ess
        if trial.is_valid and (trial.passed or (unrepairable and not is_worse)):
            self.best = trial
        elif trial.is_valid and not unrepairable and trial.ess > self._get_ess_to_beat():
            self.fallback = trial
        if trial.diagnosed.context and not is_worse and self._is_progress(trial, targeted):
            self.latest = trial
            self.repair_state = replace(
                self.repair_state, plan=trial.plan, latest=trial.evidence, min_ess=trial.ess
            )

    def _should_stop(self) -> bool:
        """Continue past an unrepairable fault that only a trial showed, which its strategy may cause."""
        if self.best and _get_unrepairable_kinds(self.best.diagnosed) <= _get_unrepairable_kinds(
            self._original
        ):
            return True
        if reason := self.repair_state.original.limits.get_stop_reason():
            self.history.append(f"Nothing more was tried, since {reason}.")
        return bool(reason)

    def try_strategies(self) -> None:
        """Try the strategies until one passes or a limit is reached. Ctrl-C keeps the results so far."""
        misses_gate = self._original.symptoms and self._original.context and not self.requested.passes_gate
        if not (self._original.alarms or misses_gate):
            return
        unrepairable = _get_unrepairable_kinds(self._original)
        # A code from a later version says nothing about whether the other faults can be repaired.
        others = self._original.kinds - unrepairable - set(_SYMPTOMS if "labels" in unrepairable else ())
        if (unrepairable & set(EFFECTS)) - set(_LOCAL) or (unrepairable and not others):
            return
        seconds = self.repair_state.original.limits.timeout_seconds
        self._log(f"Searching for a repair, with a timeout of {seconds:.0f} s. Ctrl-C keeps the best so far.")
        try:
            with watch_for_interrupt() as interrupt:
                for strategy in sorted(STRATEGIES, key=self._is_deferred):
                    for candidate in (_LONGER, strategy):
                        if self._should_stop():
                            return
                        if candidate is strategy or self._is_only_short():
                            self._try_strategy(candidate)
                        # Compiled code can turn KeyboardInterrupt into another error.
                        if interrupt.is_set:
                            raise KeyboardInterrupt
        except KeyboardInterrupt:
            self.interrupted = True
            self.history.append("Nothing more was tried, since the search was interrupted.")
        finally:
            self.best = self.best or self.fallback

    def get_changes(self) -> list[str]:
        """Describe the best trial, and say so if it misses the usual gate."""
        if self.best is None:
            return []
        ending = self.history[-1] if self.history[-1].startswith("Nothing more") else "No remedy did better."
        return self.best.changes + [ending] * (not self.best.passes_gate)

    def get_notes(self) -> list[Finding]:
        """Return what the data leave undetermined, which no repair changes."""
        return [
            build_cause_note(alarm)
            for alarm in self._original.alarms
            if self.best and "cause" in alarm.details
        ]

    def get_repaired_variables(self) -> list[str]:
        """Return the variables of the original alarms, if a trial was accepted."""
        alarms = self._original.alarms if self.best else []
        return list(dict.fromkeys(name for alarm in alarms for name in alarm.variables))

    def get_unresolved(self) -> list[Finding]:
        """Return the remaining alarms, and the original faults of the model, which a trial may miss."""
        remaining = self.best.diagnosed.alarms if self.best else self._original.alarms
        kinds = {alarm.kind for alarm in remaining}
        unrepairable = [f for f in self._original.alarms if not is_repairable(f) and f.kind not in kinds]
        return sorted(map(remove_repair_hint, [*remaining, *unrepairable]), key=get_rank)
