"""Run the trials of a repair, and build the report on a repaired run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.arrays import suppress_warnings
from ..core.finding import Finding
from ..core.seeds import derive_generator
from ..interop.model import FlatModel
from ..repairs.limits import SearchLimits
from ..repairs.plan import DEFAULT_DRAWS, Evidence, RepairState, SamplerConfig
from ..repairs.search import Search
from ..repairs.trial import Trial
from ..report.diagnosed_run import DiagnosedRun
from ..report.messages.repair_hints import remove_repair_hint
from ..report.report import Report
from ..transforms.view import TransformedModel
from .running import SampledRun, gives_plain_trace, run_sampler

_FIXED_ARGUMENTS = ("model", "random_seed", "progressbar")
"""No remedy changes these, and `Repair.options` leaves them to the user."""


def require_plain_trace(arguments: dict[str, Any]) -> None:
    if not gives_plain_trace(arguments):
        raise ValueError(
            "A repair returns a new DataTree. Leave out `trace` and `return_inferencedata=False`."
        )


def build_repaired_report(
    diagnosed: DiagnosedRun,
    changes: list[str],
    model_findings: list[Finding],
    repaired_variables: Sequence[str] = (),
) -> Report:
    """Return the report in the user's coordinates, with `changes` and `model_findings`."""
    flat = diagnosed.flat
    result = diagnosed.report.result.add_facts(changes=changes, mended=list(repaired_variables))
    if isinstance(flat, TransformedModel) and "start" in result.arrays:
        with suppress_warnings():
            start = result.arrays["start"].copy(data=flat.bijector(result.arrays["start"].values))
            result = result.add_facts(fingerprint=flat.original.target().logp(start.values[0]))
        result = replace(result, arrays=result.arrays.assign(start=start))
    findings = [finding for finding in model_findings if finding.kind not in diagnosed.kinds]
    findings += map(remove_repair_hint, result.findings)
    return Report(replace(result, findings=sorted(findings, key=lambda finding: not finding.is_alarm)))


class TrialRunner:
    """Runs plans for one call. With `is_final` each is a whole run, which the user may get."""

    def __init__(
        self,
        flat: FlatModel,
        arguments: dict[str, Any],
        max_evals: int | None,
        timeout: float | None,
        is_final: bool,
    ) -> None:
        self.timeout = timeout
        self.flat, self.max_evals, self.is_final = flat, max_evals, is_final
        self.fixed = {name: value for name, value in arguments.items() if name in _FIXED_ARGUMENTS}
        options = {name: value for name, value in arguments.items() if name not in _FIXED_ARGUMENTS}
        self.asked = SamplerConfig(options)
        self.last: SampledRun | None = None
        """The last run that finished, or else one that was interrupted."""

    def _run(self, original: Evidence, plan: SamplerConfig) -> Trial:
        draws = plan.draws if self.is_final or "draws" in plan.changes else min(plan.draws, DEFAULT_DRAWS)
        arguments = {"compute_convergence_checks": False} | plan.options | self.fixed | {"draws": draws}
        # The reference can't vouch for its own sampler, so that trial doesn't inherit it.
        earlier = None if plan.uses_reference_sweeps else original.diagnosed
        sampled = run_sampler(plan.transformed or self.flat, arguments, self.max_evals, earlier)
        if sampled.was_interrupted:
            self.last = self.last or sampled
            raise KeyboardInterrupt
        self.last, diagnosed = sampled, sampled.diagnosed
        count = diagnosed.context.run.evaluations if diagnosed.context else 0
        original.limits.record_trial(count + (diagnosed.report.evaluations or 0), sampled.seconds)
        evidence = Evidence(diagnosed, original.rng, original.limits)
        return Trial(plan, evidence, original, self.is_final, sampled)

    def create_search(self, diagnosed: DiagnosedRun, plan_is_assumed: bool = False) -> Search:
        seconds = diagnosed.context.run.seconds if diagnosed.context else 0
        limits = SearchLimits(self.max_evals, self.timeout, seconds)
        evidence = Evidence(diagnosed, derive_generator(self.fixed.get("random_seed")), limits)
        original = Trial(self.asked, evidence, evidence, is_final=True)
        repair_state = RepairState(self.asked, evidence, self.asked, evidence, original.ess, plan_is_assumed)
        return Search(repair_state, partial(self._run, evidence), original)
