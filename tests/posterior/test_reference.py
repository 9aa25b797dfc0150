"""The reference sample against exact answers."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import scipy
from models import get_codes
from runs import make_funnel_target, make_nuts, make_planned_context, make_reference
from targets import make_target

import pymc_lowerbound as plb
from pymc_lowerbound.analysis.geometry import get_funnels, get_typical_draws
from pymc_lowerbound.analysis.reference import get_reference
from pymc_lowerbound.api.check import predict_run
from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.core.budget import EvaluationCounter
from pymc_lowerbound.core.model import VariableNames
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.posterior.comparison import compare_with_reference, estimate_mean, summarize_columns
from pymc_lowerbound.posterior.reference import ReferenceBudget, draw_reference

FUNNEL = make_planned_context(make_funnel_target(), make_nuts(make_funnel_target()))


def reference_of(target, **graph):
    with suppress_warnings():
        return get_reference(make_planned_context(target, make_nuts(target), **graph))


def assert_fraction(reference, hits, exact):
    fraction, error = estimate_mean(hits.astype(float), reference.weights)
    assert not reference.unreliable_reason
    assert abs(fraction - exact) < 4 * error < exact


@pytest.mark.parametrize("size", [3, 60])
def test_reference_matches_funnel_marginal(size):
    reference = reference_of(make_funnel_target(3.0, size))
    scale, first = reference.points[:, :2].T
    assert_fraction(reference, scale < -4.5, scipy.stats.norm.cdf(-1.5))
    assert_fraction(reference, first * np.exp(-scale / 2) > 1, scipy.stats.norm.sf(1))


def test_many_scales():
    def grad(x):
        return np.r_[-x[:8] / 4 - 0.5 + np.exp(-x[:8]) * x[8:] ** 2 / 2, -np.exp(-x[:8]) * x[8:]]

    target = make_target(
        16,
        lambda x: -0.5 * (x[:8] ** 2 / 4 + x[:8] + np.exp(-x[:8]) * x[8:] ** 2).sum(),
        grad,
        np.repeat([0, 1], 8),
    )
    declared = np.arange(16) < 8
    reference = reference_of(target, scales_others=declared, transformed=declared)
    assert_fraction(reference, (reference.points[:, :8] < -2).mean(axis=1), scipy.stats.norm.cdf(-1))


@pytest.mark.parametrize("family", ["Laplace", "StudentT"])
def test_latents_with_laplace_or_student_priors(family):
    """With no data, the scale keeps its prior."""
    with pm.Model():
        scale = pm.LogNormal("scale", 0, 1.5)
        pm.Laplace("x", 1, scale, shape=10) if family == "Laplace" else pm.StudentT(
            "x", 3, mu=1, sigma=scale, shape=10
        )
        reports = [plb.check(random_seed=seed) for seed in range(3 if family == "StudentT" else 1)]
    # Heavy tails can make a reference unreliable, and then the finding must show no figure.
    assert any(report.comparison is not None for report in reports)
    levels, prior = np.array([0.05, 0.5, 0.95]), scipy.stats.norm(0, 1.5)
    max_errors = np.sqrt(levels * (1 - levels) / 50) / prior.pdf(prior.ppf(levels))
    for report in reports:
        assert (get_codes(report), report.findings[0].variables) == (["trap"], ("scale",))
        if report.comparison is None:
            assert (report.trapped_mass, report.findings[0].evidence) == (None, "heuristic")
            continue
        found = report.comparison.sel(source="reference", element="scale", statistic=["5%", "50%", "95%"])
        # On the scale itself, four errors of the low quantile would include 0.
        log_errors = found["error"] / found["value"]
        assert (abs(np.log(found["value"]) - prior.ppf(levels)) < 4 * log_errors).all()
        assert (log_errors < max_errors).all(), "the errors are those of an ESS under 50"


def test_truncated_reference_is_unreliable():
    context = FUNNEL
    with suppress_warnings():
        reference = draw_reference(
            context.target,
            get_typical_draws(context),
            get_funnels(context),
            [],
            ReferenceBudget(400, 0),
            context.create_rng("test"),
        )
    assert "ESS of only" in reference.unreliable_reason


def test_curved_ridge_gets_long_trajectories_where_those_are_cheap():
    """Only the product a b is identified, and the mean of a follows by quadrature."""
    with pm.Model():
        pm.Binomial("y", 20_000, pm.Uniform("a") * pm.Uniform("b"), observed=3000)
        flat = FlatModel()
    contexts = [predict_run(flat, {"random_seed": 1}, max_evals).context for max_evals in (100_000, None)]
    for context in contexts:
        # A check that drew no reference may have used most of its budget.
        context.target.counter.count = 0
    short, long = map(get_reference, contexts)
    assert short.unreliable_reason and not long.unreliable_reason
    mean, error = estimate_mean(scipy.special.expit(long.points[:, 0]), long.weights)
    grid = np.linspace(0, 1, 2002)[1:-1]
    density = scipy.stats.binom.pmf(3000, 20_000, np.outer(grid, grid)).sum(axis=1)
    assert abs(mean - grid @ density / density.sum()) < 4 * error < 0.1


def test_reference_is_the_same_in_threads():
    with pm.Model():
        pm.Normal("x", 0, pm.LogNormal("scale"), shape=3)
        native = FlatModel().target()
    declared, samples = np.arange(4) == 0, []
    for thread_count in (1, 3):
        target = replace(native, thread_count=thread_count, counter=EvaluationCounter(200_000))
        samples.append(reference_of(target, scales_others=declared, transformed=declared))
    np.testing.assert_array_equal(samples[0].points, samples[1].points)
    assert_fraction(samples[1], samples[1].points[:, 0] < -1, scipy.stats.norm.cdf(-1))


def test_summary_errors_have_nominal_coverage():
    rng, exact = np.random.default_rng(0), np.r_[0, scipy.stats.norm.ppf([0.05, 0.5, 0.95])]
    values = scipy.signal.lfilter([0.6], [1, -0.8], rng.normal(size=(4000, 300)), axis=0)
    found, errors = summarize_columns(values, np.ones(4000))
    covered = (np.abs(found - exact[:, None]) < 1.73 * errors).mean(axis=1)
    assert (np.abs(covered - 0.9) < 4 * np.sqrt(0.09 / 300)).all()


def test_cholesky_row_keeps_its_prior():
    """The row (a, exp b) has a log length of N(0, 1.5²) and a uniform angle. The rest have the sd exp b."""

    def logp(x):
        log_length = np.log(np.hypot(x[0], np.exp(x[1])))
        return (
            -0.5 * (log_length / 1.5) ** 2
            - 2 * log_length
            - 4 * x[1]
            - 0.5 * np.exp(-2 * x[1]) * x[2:] @ x[2:]
        )

    def grad(x):
        square = x[0] ** 2 + np.exp(2 * x[1])
        slope, latents = -(np.log(square) / 2 / 1.5**2 + 2) / square, np.exp(-2 * x[1]) * x[2:]
        return np.r_[slope * x[0], slope * np.exp(2 * x[1]) - 4 + latents @ x[2:], -latents]

    target, declared = make_target(7, logp, grad, [0, 0] + [1] * 5), np.arange(7) < 2
    reference = reference_of(target, scales_others=declared, transformed=declared)
    lengths = np.hypot(reference.points[:, 0], np.exp(reference.points[:, 1]))
    assert_fraction(reference, lengths < np.exp(-1.5), scipy.stats.norm.cdf(-1))
    assert_fraction(reference, reference.points[:, 0] > lengths / 2, 1 / 3)


def test_indicator_is_biased_only_if_its_probability_differs():
    rng, chances = np.random.default_rng(0), np.tile([0.002, 0.02, 0.05, 0.5, 0.95], 20)
    names = VariableNames([f"z{k}" for k in range(len(chances))])
    points = (rng.random((200, len(chances))) < chances).repeat(4, axis=0) * 1.0
    reference = make_reference(points, ess=200)
    draws = (rng.random((4000, len(chances))) < np.where(np.arange(len(chances)) == 3, 0.8, chances)) * 1.0
    assert compare_with_reference(reference, draws, names.elements).get_biased_labels() == ["z3"]
