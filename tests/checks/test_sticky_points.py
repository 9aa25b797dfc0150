"""A at the mode and at the starts."""

from runs import make_normal, make_planned_context, make_random_walk, run_check

from pymc_lowerbound.checks import sticky_points


def test_the_walk_at_the_mode_of_a_gaussian():
    target = make_normal(1, 1, 1, 1)
    (points,) = run_check(
        sticky_points, make_planned_context(target, make_random_walk(target, 3.0))
    ).measurements
    found = points.by_chain[0, "mode"].whole
    assert abs(found.value / (1 + 3.0) ** -2 - 1) < 4 * found.rel_error < 1
