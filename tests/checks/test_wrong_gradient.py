"""Gradients that aren't the density's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import collect_alarms, collect_findings, make_nuts, make_planned_context
from targets import COORDINATES, make_target

from pymc_lowerbound.checks import wrong_gradient


@pytest.mark.parametrize(("factor", "expected"), [(-1, "wrong sign"), (0, "is zero"), (2, "is 2 times")])
def test_the_variable_and_the_error_are_named(factor, expected):
    target = make_target(3, lambda x: -0.5 * x @ x, lambda x: -x * [1, factor, 1], range(3))
    (finding,) = collect_findings(
        wrong_gradient, make_planned_context(target, make_nuts(target), custom_gradients={"b": ["Solver"]})
    )
    assert finding.variables == ("b",)
    assert expected in finding.message
    assert "Solver" in finding.advice


@given(st.floats(-6, 6), st.floats(0.98, 1.02), st.sampled_from(list(COORDINATES)))
def test_accurate_gradient_passes_at_any_scale(log_scale, factor, name):
    (logp, grad), scale = COORDINATES[name], 10**log_scale
    target = make_target(2, lambda x: logp(x / scale).sum(), lambda x: factor * grad(x / scale) / scale)
    assert collect_alarms(wrong_gradient, make_planned_context(target, make_nuts(target))) == []
