"""A repair as plain text, and as HTML for notebooks."""

from dataclasses import dataclass
from html import escape
from importlib.metadata import version

from ..core.finding import Finding
from ..core.formatting import format_list, wrap_text
from .markup import render_box, render_finding, render_page

_FAULT_NAMES = {
    "trap": "a region that the sampler couldn't reach",
    "pinned": "a funnel",
    "tied": "a curved ridge",
    "ridge": "a ridge",
    "confounded": "weak identification",
    "plateau": "a plateau of the likelihood",
    "missed_mode": "separate modes",
    "labels": "symmetric modes",
    "wall": "an undeclared bound",
    "divergences": "divergent transitions",
    "bias": "biased draws",
}
"""By `Finding.kind`."""


@dataclass(frozen=True)
class RepairView:
    changes: list[str]
    unresolved: list[Finding]
    tried: list[str]
    status: str
    """Of the run before the repair."""
    was_interrupted: bool

    @property
    def _headline(self) -> str:
        if self.changes:
            outcome = "PARTLY REPAIRED" if self.unresolved else "REPAIRED"
            return f"pymc_lowerbound: {outcome}. Its .sample() draws from the same posterior"
        if self.was_interrupted:
            return "pymc_lowerbound: NOT REPAIRED: the search was interrupted before any remedy passed"
        if self.unresolved or self.tried:
            why = "no remedy passed its trial" if self.tried else "only a change of the model can repair this"
            return f"pymc_lowerbound: NOT REPAIRED: {why}"
        return f"pymc_lowerbound: NOTHING CHANGED: the status is {self.status}, with no alarm to act on"

    @property
    def _failures(self) -> list[str]:
        return ["Each remedy in turn:", *self.tried] if len(self.tried) > bool(self.changes) else []

    def format_text(self) -> str:
        parts = [self._headline, *self.changes, *map(str, self.unresolved), "\n".join(self._failures)]
        return "\n\n".join(map(wrap_text, filter(None, parts)))

    def render_html(self) -> str:
        level = "clear" if self.changes else ""
        if self.unresolved or (self.tried and not self.changes):
            level = "warn"
        parts = [render_box(level, f"<b>{escape(self._headline)}</b>")]
        parts += [render_box("clear", escape(change)) for change in self.changes]
        return render_page([*parts, *map(render_finding, self.unresolved)], self._failures)


def format_methods(alarms: list[Finding], changes: list[str], unresolved: list[Finding]) -> str:
    """Return a paragraph on the original `alarms`, the `changes` and what is `unresolved`."""

    def describe_all(findings: list[Finding]) -> str:
        parts = [
            _FAULT_NAMES.get(f.kind, "poor mixing") + f" in {format_list(f.variables)}" * bool(f.variables)
            for f in findings
        ]
        return format_list(dict.fromkeys(parts))

    problem = f"showed {describe_all(alarms)}" if alarms else "missed the usual convergence criteria"
    sentences = [
        f"The posterior was sampled with PyMC {version('pymc')}.",
        f"Diagnostics of the initial sampler with pymc_lowerbound {version('pymc_lowerbound')} {problem}.",
        "The sampler was therefore changed as follows, with the prior, the likelihood and the "
        "posterior unchanged.",
        *changes,
        "The criteria were a rank-normalised R-hat of at most 1.01 (1.02 among more than 100 parameters), "
        "a bulk and tail effective sample size (ESS) of at least 400, and no divergent transition.",
    ]
    return " ".join(sentences + [f"The model still shows {describe_all(unresolved)}."] * bool(unresolved))
