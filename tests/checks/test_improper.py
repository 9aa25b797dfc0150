"""Posteriors that are not integrable."""

import numpy as np
import pytest
import scipy
from runs import collect_alarms, make_nuts, make_planned_context
from targets import make_target

from pymc_lowerbound.checks import improper


@pytest.mark.parametrize(("prior_precision", "expected"), [(0, [("improper", "b")]), (0.01, [])])
def test_bounded_likelihood_needs_proper_prior(prior_precision, expected):
    target = make_target(
        2,
        lambda x: -0.5 * x[0] ** 2 - np.logaddexp(0, -x[1]) - 0.5 * prior_precision * x[1] ** 2,
        lambda x: np.array([-x[0], scipy.special.expit(-x[1]) - prior_precision * x[1]]),
        [0, 1],
    )
    assert (
        collect_alarms(
            improper, make_planned_context(target, make_nuts(target), may_be_improper=np.ones(2, bool))
        )
        == expected
    )
