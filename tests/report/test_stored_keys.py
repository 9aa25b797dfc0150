"""The keys in docs/format.md don't depend on Python names."""

import json

from runs import make_finished_context, make_funnel_target, make_nuts

from pymc_lowerbound import Report
from pymc_lowerbound.checks.order import run_checks
from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.report.assembly import add_symptoms, assemble_report
from pymc_lowerbound.report.statistics import build_blank_row


def test_report_keys_are_pinned():
    context = make_finished_context(make_funnel_target(), make_nuts(make_funnel_target()))
    with suppress_warnings():
        report = Report(add_symptoms(assemble_report(run_checks(context), context.run, {}), context.symptoms))
    attrs = report.to_xarray().attrs
    findings, facts, symptoms = (json.loads(attrs[name]) for name in ("findings", "run", "symptoms"))
    assert " ".join(attrs) == "format_version findings checks run symptoms report"
    assert " ".join(findings[0]) == "code level variables message advice evidence details affected"
    assert " ".join(symptoms) == "elements chain divergences bfmi at_depth_limit"
    assert " ".join(symptoms["elements"][0]) == "variable label place r_hat ess_bulk ess_tail hard moves"
    assert " ".join(facts["profiles"][0]) == "variable label edge side partner"
    assert " ".join(facts["blocks"][0]) == "name metric jitter max_energy_error max_depth"
    reloaded = Report(report.to_xarray())
    assert (reloaded.result.facts, repr(reloaded.findings)) == (report.result.facts, repr(report.findings))


def test_monitor_step_keys_are_pinned():
    keys = [
        key.removeprefix("step_")
        for key in build_blank_row(make_nuts(make_funnel_target()), [], 7)
        if key.startswith("step_")
    ]
    assert (
        " ".join(keys)
        == "cause setting scale time log_accept diverging stiffness narrowness better_scale better_time"
    )
