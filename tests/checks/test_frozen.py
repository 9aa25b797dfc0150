"""Discrete values that can't move."""

import numpy as np
import pytest
from runs import collect_alarms, make_count_target, make_finished_context, make_planned_context

from pymc_lowerbound.checks import frozen


@pytest.mark.parametrize(("penalty", "expected"), [(1e3, [("frozen", "a")]), (0.1, [])])
def test_counts_with_a_fixed_total(penalty, expected):
    target, sampler = make_count_target(lambda x: -x @ x / 20 - penalty * x.sum() ** 2, 3)
    assert collect_alarms(frozen, make_finished_context(target, sampler, starts=(0, 0))) == expected
    assert collect_alarms(frozen, make_planned_context(target, sampler, start=0)) == expected


def test_check_ignores_value_with_all_the_mass():
    assert (
        collect_alarms(
            frozen, make_finished_context(*make_count_target(lambda x: -30 * x @ x, 3), starts=(0, 0))
        )
        == []
    )


@pytest.mark.parametrize(("cost", "expected"), [(0.1, [("frozen", "a")]), (3, [])])
def test_labels_that_can_only_flip_together(cost, expected):
    def logp(x):
        ones = x.reshape(2, 5).sum(axis=1)
        return -6 * ones @ (5 - ones) - cost * x.sum() if np.isin(x, [0, 1]).all() else -np.inf

    assert (
        collect_alarms(frozen, make_finished_context(*make_count_target(logp, 10), starts=(0, 0))) == expected
    )
