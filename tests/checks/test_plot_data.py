"""Plot data shows the implicated variable, and the one that it is tied to."""

from dataclasses import replace

import numpy as np
from runs import (
    make_finished_context,
    make_funnel_target,
    make_normal,
    make_nuts,
    make_planned_context,
    make_random_walk,
)
from targets import make_target

import pymc_lowerbound as plb
from pymc_lowerbound.analysis.reference import get_reference
from pymc_lowerbound.checks.order import run_checks
from pymc_lowerbound.checks.profile import Profile
from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.report.assembly import assemble_report


def build_first_profile(context):
    with suppress_warnings():
        return run_checks(context).get_measurements(Profile)[0]


def test_funnel_pairs_latent_with_scale():
    profile = build_first_profile(
        make_finished_context(make_funnel_target(), make_nuts(make_funnel_target()))
    )
    assert profile.variable == "a" and profile.pair.label.startswith("b")
    draws, posterior = profile.pair.scatter_points
    # Given a, each b has the sd exp(a / 2).
    assert abs(np.std(posterior[:, 1] / np.exp(posterior[:, 0] / 2)) - 1) < 4 / np.sqrt(2 * 100)
    assert posterior[:, 0].min() < np.nanmin(draws[:, 0])


def test_ridge_pairs_its_two_variables():
    precision = np.linalg.inv([[1, 0, 0.9999], [0, 1e-4, 0], [0.9999, 0, 1]])
    target = make_target(3, lambda x: -0.5 * x @ precision @ x, lambda x: -precision @ x, range(3))
    profile = build_first_profile(make_planned_context(target, make_random_walk(target, 2e-4), start=0.0))
    assert {profile.variable, profile.pair.label[0]} == {"a", "c"}
    draws, posterior = profile.pair.scatter_points
    assert np.isnan(draws).all() and np.corrcoef(posterior[~np.isnan(posterior[:, 0])].T)[0, 1] > 0.999


def test_a_mistuned_step_needs_no_pair():
    assert (
        build_first_profile(
            make_planned_context(make_normal(1, 1), make_random_walk(make_normal(1, 1), 1e-6))
        ).pair
        is None
    )


def test_unreliable_reference_plots_only_acceptance():
    context = make_planned_context(make_funnel_target(), make_nuts(make_funnel_target()))
    with suppress_warnings():
        context.results["reference"] = replace(get_reference(context), unreliable_reason="it is too short")
        report = plb.Report(assemble_report(run_checks(context), context.run, {}))
    legend = [text.get_text() for text in plb.plot_acceptance(report).get_legend().get_texts()]
    assert "A at probed points (rough)" in legend and "posterior (estimate)" not in legend
