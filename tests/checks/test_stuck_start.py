"""Chains that don't leave their start."""

import re

import numpy as np
import pytest
from runs import (
    collect_alarms,
    collect_findings,
    make_count_target,
    make_finished_context,
    make_normal,
    make_nuts,
    make_planned_context,
    make_sampler,
    run_check,
)
from targets import make_product, make_unit_metric

from pymc_lowerbound.checks import sticky_points, stuck_start
from pymc_lowerbound.kernels.gaussian import LangevinKernel


def build_mala_context(start, make):
    target = make_product("normal", 1000)
    return make(target, make_sampler(target, LangevinKernel(make_unit_metric(1000), 0.4)), start)


def test_the_mode_is_a_sticky_start_and_a_typical_point_is_not():
    assert collect_alarms(stuck_start, build_mala_context(0.0, make_planned_context)) == [
        ("stuck_start", "a")
    ]
    assert (
        collect_alarms(stuck_start, build_mala_context(np.resize([1, -1], 1000), make_planned_context)) == []
    )


def test_a_stay_that_was_seen_gives_a_bound_that_holds():
    context = build_mala_context([0.0, 0.0], make_finished_context)
    (finding,) = collect_findings(stuck_start, context)
    limit = float(re.search(r"at most (\S+) for each draw", finding.message)[1])
    assert finding.evidence == "bound"
    assert (1 + 0.4**2 / 4) ** -500 < limit < 0.02


def test_steps_that_are_lost_in_rounding_do_not_leave():
    target = make_normal(1, 1)
    context = make_finished_context(target, make_nuts(target, 1e-200), starts=(1e9, -1e9), draws=30)
    assert "rounding error" in collect_findings(stuck_start, context)[0].message
    (points,) = run_check(sticky_points, context).measurements
    assert points.by_chain[0, "start"].whole.value == 0


@pytest.mark.parametrize(("start", "expected"), [(1e6, [("stuck_start", "a")]), (1100, [])])
def test_a_count_that_starts_far_up_a_slope(start, expected):
    target, sampler = make_count_target(lambda x: -0.5 * np.hypot(x[0] - 1000, 20), 1)
    assert collect_alarms(stuck_start, make_planned_context(target, sampler, start=start)) == expected
