"""Steps that sample another distribution."""

import numpy as np
from runs import collect_alarms, make_normal, make_nuts, make_planned_context

from pymc_lowerbound.checks import wrong_target
from pymc_lowerbound.core.sampler import Bias


def test_a_bias_fails_and_names_its_variables():
    target = make_normal(1, 1, 1)
    context = make_planned_context(target, make_nuts(target), biases=[Bias("swapped", np.array([0, 2]))])
    assert collect_alarms(wrong_target, context) == [("wrong_target", "ac")]
    assert collect_alarms(wrong_target, make_planned_context(target, make_nuts(target))) == []
