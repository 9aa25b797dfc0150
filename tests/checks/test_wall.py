"""Edges and jumps of the density."""

from dataclasses import replace

import numpy as np
import pytest
from runs import collect_alarms, make_finished_context, make_funnel_target, make_nuts, make_planned_context
from targets import make_target

from pymc_lowerbound.checks import wall


@pytest.mark.parametrize("make", [make_planned_context, make_finished_context])
@pytest.mark.parametrize(("edge", "expected"), [(-0.5, [("wall", "b")]), (-8, [])])
def test_an_undeclared_bound(make, edge, expected):
    target = make_target(2, lambda x: -0.5 * x @ x if x[1] > edge else -np.inf, np.negative, [0, 1])
    assert collect_alarms(wall, make(target, make_nuts(target))) == expected


def test_divergences_from_curvature_are_no_wall():
    context = make_finished_context(make_funnel_target(), make_nuts(make_funnel_target(), 1.5))
    assert context.symptoms.diverging_fraction > 0.01
    assert collect_alarms(wall, context) == []


@pytest.mark.parametrize("jump", [np.inf, 5000])
@pytest.mark.parametrize("seed", range(3))
def test_wall_in_tail_is_predicted(jump, seed):
    """It affects at least 1.4% of the transitions, the unbounded posterior's mass beyond it."""
    target = make_target(
        5, lambda x: -0.5 * x @ x - (jump if x[1] < -2.2 else 0), np.negative, [0, 1, 2, 2, 2]
    )
    assert collect_alarms(wall, replace(make_planned_context(target, make_nuts(target)), seed=seed)) == [
        ("wall", "b")
    ]
