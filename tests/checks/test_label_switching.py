"""Copies of a mode with exchanged labels."""

from runs import (
    collect_findings,
    make_finished_context,
    make_gaussian_mixture,
    make_nuts,
    make_planned_context,
)

from pymc_lowerbound.checks import label_switching


def collect_levels(context):
    return [finding.level for finding in collect_findings(label_switching, context)]


def make_mixture(weight=0.5, gap=9):
    target = make_gaussian_mixture([weight, 1 - weight], [[gap, -gap], [-gap, gap]])
    return target, make_nuts(target)


EXCHANGE = {"relabellings": lambda x: [x[::-1]]}


def test_only_chains_that_label_differently_get_a_warning():
    assert collect_levels(make_finished_context(*make_mixture(), ([9, -9], [9, -9]), **EXCHANGE)) == ["note"]
    assert collect_levels(make_finished_context(*make_mixture(), ([9, -9], [-9, 9]), **EXCHANGE)) == ["warn"]


def test_level_of_planned_run_depends_on_start():
    assert collect_levels(make_planned_context(*make_mixture(), start=[9, -9], **EXCHANGE)) == ["note"]
    assert collect_levels(make_planned_context(*make_mixture(), start=0.5, **EXCHANGE)) == ["warn"]


def test_copies_must_be_exact_and_separated():
    assert (
        collect_levels(make_finished_context(*make_mixture(weight=0.6), ([9, -9], [-9, 9]), **EXCHANGE)) == []
    )
    assert collect_levels(make_finished_context(*make_mixture(gap=0.5), **EXCHANGE)) == []
