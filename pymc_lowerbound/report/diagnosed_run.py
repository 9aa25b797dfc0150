"""A report with the model, symptoms and measurements behind it, from which a repair starts."""

from dataclasses import dataclass

from ..analysis.context import DiagnosticContext
from ..checks.order import Diagnosis
from ..core.finding import Finding
from ..interop.model import FlatModel
from ..symptoms.measure import Symptoms
from .report import Report


@dataclass(frozen=True, eq=False)
class DiagnosedRun:
    report: Report
    flat: FlatModel | None = None
    symptoms: Symptoms | None = None
    context: DiagnosticContext | None = None
    """None if no check could run."""
    diagnosis: Diagnosis | None = None

    @property
    def alarms(self) -> list[Finding]:
        return self.report.result.alarms

    @property
    def kinds(self) -> set[str]:
        return {finding.kind for finding in self.alarms}
