"""An estimate of a probability that says how far to trust it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from .formatting import format_from_log


@dataclass(frozen=True)
class Estimate:
    """The probability A that one transition leaves a point."""

    log_value: float
    """The log of A, which may be far too small for a float."""
    rel_error: float
    """One standard error, relative to the value."""
    reliable: bool
    """Whether `rel_error` can be believed, and is as small as was asked."""
    upper: float
    """A 99% upper limit, free of assumptions about the target."""
    floor: float
    """The least `upper` that these evaluations could have given."""
    evaluations: int
    """Of the density."""
    evidence: Literal["exact", "estimate"] = "estimate"
    note: str = ""
    after_warmup: Estimate | None = None
    """A at the same point once warm-up is over, for a step that has yet to tune."""

    @classmethod
    def exactly(cls, log_value: float, evaluations: int = 0) -> Estimate:
        return cls(log_value, 0.0, True, math.exp(log_value), 0.0, evaluations, "exact")

    @property
    def value(self) -> float:
        """A itself. It is 0 if no proposal was accepted, and then only `upper` says anything."""
        return math.exp(self.log_value)

    def __float__(self) -> float:
        return self.value

    def _figure(self) -> str:
        value, bound = f"A = {format_from_log(self.log_value, 4)}", f"A ≤ {self.upper:.3g} (99% bound)"
        if self.evidence == "exact":
            return f"{value} (exact)"
        if not math.isfinite(self.rel_error):
            return bound + ", and no proposal was accepted" * (self.log_value == -math.inf)
        trust = "estimate" if self.reliable else "unreliable estimate"
        return f"{value} ({trust}, relative error {100 * self.rel_error:.2g}%); {bound}"

    def __repr__(self) -> str:
        text = f"{self._figure()}; {self.evaluations:,} evaluations. {self.note}".rstrip()
        return (
            f"{text}\nAfter warm-up, as predicted: {self.after_warmup._figure()}."
            if self.after_warmup
            else text
        )


def require_rtol(rtol: Any) -> None:
    if isinstance(rtol, str) or not 0 < rtol < 1:
        raise ValueError(f"`rtol` is a relative error, and must lie between 0 and 1. It is {rtol!r}.")
