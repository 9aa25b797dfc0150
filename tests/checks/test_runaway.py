"""Scales that run off."""

import numpy as np
import pytest
import scipy
from runs import collect_alarms, collect_findings, make_finished_context, make_nuts
from targets import make_target

from pymc_lowerbound.checks import runaway


def build_log_scale_context(logp, slope):
    target = make_target(
        2, lambda x: logp(x[1]) - x[0] ** 2 / 2, lambda x: np.array([-x[0], slope(x[1])]), [0, 1]
    )
    return make_finished_context(
        target, make_nuts(target, 0.9), draws=200, logarithmic=np.array([False, True])
    )


def test_mass_beyond_floating_point_range_is_estimated():
    context = build_log_scale_context(lambda t: -0.05 * t - np.exp(-t), lambda t: np.exp(-t) - 0.05)
    (finding,) = collect_findings(runaway, context)
    assert (finding.code, finding.variables) == ("heavy_tail", ("b",))
    assert finding.details["mass"] == pytest.approx(scipy.stats.gamma(0.05).cdf(np.exp(-25)), rel=0.15)


def test_mass_that_keeps_growing_is_improper_and_a_tiny_scale_is_not():
    assert collect_alarms(runaway, build_log_scale_context(lambda t: -t, lambda t: -1)) == [("improper", "b")]
    assert (
        collect_alarms(runaway, build_log_scale_context(lambda t: -((t + 15) ** 2) / 2, lambda t: -t - 15))
        == []
    )
