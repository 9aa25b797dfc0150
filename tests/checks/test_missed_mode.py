"""Modes that the chains can't weigh."""

from dataclasses import replace

import numpy as np
import pytest
import scipy
from runs import (
    collect_alarms,
    collect_findings,
    make_finished_context,
    make_gaussian_mixture,
    make_nuts,
    make_planned_context,
)
from targets import make_target

from pymc_lowerbound.analysis.reference import get_modes
from pymc_lowerbound.checks import label_switching, missed_mode
from pymc_lowerbound.posterior.modes import Modes


def collect_levels(target, starts):
    context = make_finished_context(target, make_nuts(target), starts)
    return [
        finding.level
        for module in (missed_mode, label_switching)
        for finding in collect_findings(module, context)
    ]


def test_a_mode_that_no_chain_visited_has_its_mass():
    target = make_gaussian_mixture([0.7, 0.3], [[15, 0], [-15, 0]])
    (finding,) = collect_findings(
        missed_mode, make_finished_context(target, make_nuts(target), ([15, 0], [15, 0]))
    )
    assert (finding.level, finding.variables) == ("fail", ("a",))
    assert sorted(finding.details["masses"]) == pytest.approx([0.3, 0.7], abs=4 * (0.3 * 0.7 / 800) ** 0.5)


def test_exchanged_labels_warn_only_if_the_chains_differ():
    target = make_gaussian_mixture([0.5, 0.5], [[9, -9], [-9, 9]])
    assert collect_levels(target, ([9, -9], [9, -9])) == ["note"]
    assert collect_levels(target, ([9, -9], [-9, 9])) == ["warn"]


def test_modes_of_unequal_mass_are_no_exchange_of_labels():
    assert collect_levels(make_gaussian_mixture([0.6, 0.4], [[9, -9], [-9, 9]]), ([9, -9], [9, -9])) == [
        "fail"
    ]


@pytest.mark.parametrize(("depth", "expected"), [(5, []), (30, [("missed_mode", "a")])])
def test_local_maximum_counts_only_if_warm_up_would_stay(depth, expected):
    """A barrier separates the local maximum at a = 3 from the main mode at a = −3 at either depth."""

    def logp(x):
        along = -2.5 * (depth / 4) * np.hypot(x[0] + 3, 0.5) + depth * np.exp(-4 * (x[0] - 3) ** 2)
        return along - 0.5 * (x[1] - x[0] ** 2) ** 2

    target = make_target(2, logp, lambda x: scipy.optimize.approx_fprime(x, logp, 1e-7), range(2))
    context = make_planned_context(
        target, make_nuts(target), start=np.array([3.0, 9]), origin=np.array([-3.0, 9])
    )
    assert collect_alarms(missed_mode, replace(context, run=replace(context.run, tune=1000))) == expected
    assert collect_alarms(missed_mode, context) == [("missed_mode", "a")]


def test_candidate_mode_is_dropped_if_its_pilot_returns_to_the_bulk():
    target = make_gaussian_mixture([1.0], [[3.0, 0]])
    context = make_planned_context(target, make_nuts(target))
    points, masses = np.array([[3.0, 0], [-3, 0]]), np.array([0.99, 0.01])
    modes = Modes.from_masses(points, masses, np.full(2, 0.5), [np.ones(2)] * 2, 10)
    context.results["modes"] = [replace(modes, family=np.arange(2), is_conditional=True)]
    assert not collect_alarms(missed_mode, context) and "reference" not in context.results


@pytest.mark.parametrize("size", [4, 10])
def test_main_mode_is_found_where_each_element_has_its_own_modes(size):
    """Each element has a narrow main mode at −4, whose basin holds about a fifth of the prior."""

    def compute_terms(x):
        return np.array([-50 * (x + 4) ** 2 + 15, -2 * (x - 1) ** 2])

    def compute_gradient(x):
        return (scipy.special.softmax(compute_terms(x), axis=0) * [-100 * (x + 4), -4 * (x - 1)]).sum(axis=0)

    target = make_target(size, lambda x: np.logaddexp(*compute_terms(x)).sum(), compute_gradient, [0] * size)
    context = make_finished_context(target, make_nuts(target), [np.ones(size)] * 2)
    graph = replace(context.graph, prior_draws=lambda count, rng: list(rng.normal(0, 3.5, (count, size))))
    (modes,) = get_modes(replace(context, graph=graph))
    np.testing.assert_allclose(modes.points[modes.masses.argmax()], -4, atol=0.1)
