"""Faults, the findings that describe them, and their levels."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .explanation import Explanation

Level = Literal["note", "warn", "fail"]
Evidence = Literal["exact", "bound", "estimate", "heuristic"]

LEVELS: tuple[Level, ...] = ("note", "warn", "fail")

NOTEWORTHY_MASS, WARNING_MASS, FAILING_MASS = 0.001, 0.005, 0.02
"""A missing 0.5% shifts a 5% quantile by more than its usual Monte Carlo error, and 2% by far more."""
MIN_ESS, FAILING_ESS = 100, 10
"""Under `MIN_ESS` a mean's error is over 0.1 sd. Under `FAILING_ESS` that error can't be estimated."""


@dataclass(frozen=True)
class Fault:
    """A `Finding` without its text. Each subclass adds the values that its message needs."""

    code: str
    level: Level
    variables: tuple[str, ...]
    evidence: Evidence
    details: dict[str, Any] = field(default_factory=dict, compare=False, kw_only=True)
    affected: tuple[str, ...] = field(default=(), compare=False, kw_only=True)
    explanation: Explanation | None = field(default=None, compare=False, kw_only=True)

    @property
    def kind(self) -> str:
        return self.details.get("kind", self.code)

    @property
    def is_alarm(self) -> bool:
        return self.level != "note"


@dataclass(frozen=True)
class Finding:
    """One obstacle, with its cause and its fix.

    Attributes
    ----------
    code : str
        The kind of fault, such as `trap`.
    level : {"note", "warn", "fail"}
        The last two are alarms.
    variables : tuple of str
        The free variables that cause the fault.
    message, advice : str
        What it means for the answer, and what to do.
    evidence : {"exact", "bound", "estimate", "heuristic"}
        How far to trust it.
    details : dict
        The message's figures, by name. A trap that was weighed has `mass`, `expected_entries`, `log_gap`,
        `remedies` and `shifts`. Each shift is a mean and a 90% interval, for the reachable part and for the
        whole posterior.
    affected : tuple of str
        Other variables in which the fault shows.
    """

    code: str
    level: Level
    variables: tuple[str, ...]
    message: str
    advice: str
    evidence: Evidence
    details: dict[str, Any] = field(default_factory=dict, compare=False)
    affected: tuple[str, ...] = field(default=(), compare=False)

    @property
    def kind(self) -> str:
        """The code, unless that covers faults with different causes."""
        return self.details.get("kind", self.code)

    @property
    def is_alarm(self) -> bool:
        return self.level in ("warn", "fail")

    def __str__(self) -> str:
        body = f"{self.message}\n{self.advice}".replace("\n", "\n  ")
        return f"{self.level.upper()} {self.code} ({self.evidence}): {body}"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))


def grade_mass(mass: float) -> Level:
    return "fail" if mass >= FAILING_MASS else "warn" if mass >= WARNING_MASS else "note"
