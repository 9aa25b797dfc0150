"""The outcome of a check."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from .finding import Fault, Finding

INTERRUPTED = "the diagnosis was interrupted"
NO_GRADIENT = "the gradient isn't finite at typical points"


class Status(StrEnum):
    """The values are stored."""

    RAN = "ran"
    NOT_APPLICABLE = "not applicable"
    NOT_REQUESTED = "not requested"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    faults: Sequence[Fault] = ()
    """A skipped check may have some too."""
    measurements: Sequence[object] = ()
    """Values that the report stores or plots, selected by type."""

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}" if self.reason else str(self.status)


def build_outcome(faults: Sequence[Fault] = (), *measurements: object) -> Outcome:
    return Outcome(Status.RAN, "", faults, measurements)


class NotApplicable(Exception):
    """The check doesn't apply to this run."""


class Skipped(Exception):
    """The check applies, and can't finish."""


def describe_failure(error: BaseException) -> str:
    """Return the reason to report for `error`, and log its traceback at debug level."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, Skipped):
        return str(error)
    logging.getLogger("pymc_lowerbound").debug("A check failed.", exc_info=error)
    return f"it failed with {error!r}"


@contextmanager
def log_failures() -> Iterator[None]:
    """Suppress any exception in the block, and log it at debug level."""
    try:
        yield
    except Exception as error:
        describe_failure(error)


def get_status(findings: Iterable[Fault | Finding], outcomes: Iterable[Outcome]) -> str:
    """Return the first that applies of `fail`, `warn`, `unknown` and `clear`."""
    levels = {finding.level for finding in findings}
    otherwise = "unknown" if any(outcome.status is Status.SKIPPED for outcome in outcomes) else "clear"
    return next((level for level in ("fail", "warn") if level in levels), otherwise)
