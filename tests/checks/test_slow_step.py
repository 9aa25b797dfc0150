"""Steps that move too little."""

import numpy as np
import pytest
from runs import (
    collect_alarms,
    collect_findings,
    make_finished_context,
    make_normal,
    make_nuts,
    make_planned_context,
    make_random_walk,
)
from targets import make_target

from pymc_lowerbound.checks import slow_step


@pytest.mark.parametrize("make", [make_planned_context, make_finished_context])
@pytest.mark.parametrize(("h", "code"), [(1e4, "step_too_wide"), (1e-4, "step_too_narrow"), (2, None)])
def test_mistuned_random_walk_is_classified(make, h, code):
    target = make_normal(1, 1)
    assert [code for code, _ in collect_alarms(slow_step, make(target, make_random_walk(target, h)))] == [
        code
    ] * bool(code)


def test_advised_scale_is_near_optimal():
    target = make_normal(*[1] * 10)
    (finding,) = collect_findings(slow_step, make_planned_context(target, make_random_walk(target, 1e-5)))
    assert finding.details["better_scale"] == pytest.approx(2.38**2 / 10, rel=0.5)


@pytest.mark.parametrize(("step_size", "expected"), [(0.22, [("unstable_step", "b")]), (0.12, [])])
def test_leapfrog_is_stable_up_to_twice_the_min_sd(step_size, expected):
    target = make_normal(1, 0.1)
    assert collect_alarms(slow_step, make_planned_context(target, make_nuts(target, step_size))) == expected


def test_ridge_excludes_uncorrelated_variable():
    precision = np.linalg.inv([[1, 0, 0.99999], [0, 0.1, 0], [0.99999, 0, 1]])
    target = make_target(3, lambda x: -0.5 * x @ precision @ x, lambda x: -precision @ x, range(3))
    ((code, implicated),) = collect_alarms(
        slow_step, make_planned_context(target, make_random_walk(target, 4e-5), start=0.0)
    )
    assert (code, sorted(implicated)) == ("ridge", ["a", "c"])
