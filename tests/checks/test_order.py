"""The checks together."""

from dataclasses import replace

import numpy as np
import pytest
from runs import make_funnel_target, make_normal, make_nuts, make_planned_context

from pymc_lowerbound.analysis.movements import get_movements
from pymc_lowerbound.checks import order
from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.core.budget import EvaluationCounter
from pymc_lowerbound.core.outcome import Skipped, Status, get_status
from pymc_lowerbound.report.messages import build_finding


def collect_outcomes(context, names):
    with suppress_warnings():
        return order.run_checks(context, names).outcomes


def test_no_check_depends_on_those_before_it():
    target, names = make_funnel_target(), list(order.CHECKS)
    forward, backward = (
        collect_outcomes(make_planned_context(target, make_nuts(target, 0.3)), n)
        for n in (names, names[::-1])
    )
    assert forward["traps"].faults
    run = make_planned_context(target, make_nuts(target)).run
    for name in names:
        expected = [build_finding(fault, run) for fault in forward[name].faults]
        assert [build_finding(fault, run) for fault in backward[name].faults] == expected
        assert forward[name].status == backward[name].status


def test_exception_skips_only_its_check(monkeypatch, swallowed_errors):
    monkeypatch.setitem(order.CHECKS, "bounds", lambda context, rng: 1 / 0)
    found = collect_outcomes(
        make_planned_context(make_funnel_target(), make_nuts(make_funnel_target(), 0.3)), None
    )
    assert [name for name, outcome in found.items() if outcome.status is Status.SKIPPED] == ["bounds"]
    assert found["traps"].faults
    assert isinstance(swallowed_errors.pop(), ZeroDivisionError)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("traps", Status.SKIPPED), ("comparison", Status.NOT_APPLICABLE), ("coupling", Status.NOT_APPLICABLE)],
)
def test_unfinished_optional_check_is_not_applicable(name, expected, monkeypatch):
    def raise_skipped(context, rng):
        raise Skipped("injected")

    monkeypatch.setitem(order.CHECKS, name, raise_skipped)
    outcome = collect_outcomes(make_planned_context(target := make_normal(1), make_nuts(target)), [name])[
        name
    ]
    assert (outcome.status, outcome.reason) == (expected, "injected")


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9, 0.99])
def test_exhausted_budget_is_never_clear(fraction):
    """The coupled pairs are left out, since a budget that cuts them off changes no status."""

    def run_with_limit(limit):
        target = replace(make_funnel_target(0.3), counter=EvaluationCounter(limit))
        names = [name for name in order.CHECKS if name != "coupling"]
        found = collect_outcomes(make_planned_context(target, make_nuts(target, 0.3)), names).values()
        return get_status(
            [fault for outcome in found for fault in outcome.faults], found
        ), target.counter.count

    full_status, evaluation_count = run_with_limit(np.inf)
    assert (full_status, run_with_limit(fraction * evaluation_count)[0]) == ("clear", "unknown")


@pytest.mark.parametrize(("diverging", "expected"), [(0.0, "clear"), (0.8, "unknown")])
def test_unexplained_predicted_divergences_give_unknown(diverging, expected):
    context = make_planned_context(target := make_normal(1, 1), make_nuts(target))
    context.results["movements"] = [replace(get_movements(context)[0], diverging=diverging)]
    diagnosis = order.run_checks(context)
    assert get_status(diagnosis.faults, diagnosis.outcomes.values()) == expected
