"""A trial is accepted on its draws, and not on the absence of alarms."""

from types import SimpleNamespace

import numpy as np
import pytest
from runs import make_finished_context, make_gaussian_mixture, make_normal, make_nuts, make_reference

from pymc_lowerbound.core.draws import Draws
from pymc_lowerbound.core.finding import Finding
from pymc_lowerbound.core.model import VariableNames
from pymc_lowerbound.posterior.modes import Modes
from pymc_lowerbound.repairs import search
from pymc_lowerbound.repairs.limits import SearchLimits
from pymc_lowerbound.repairs.plan import Evidence, RepairState, SamplerConfig
from pymc_lowerbound.repairs.search import Search, Strategy
from pymc_lowerbound.repairs.trial import Trial
from pymc_lowerbound.symptoms.measure import measure_symptoms

RNG = np.random.default_rng(0)
EXACT = RNG.normal(size=(4, 1000, 1))
REFERENCE = make_reference(RNG.normal(size=(2000, 1)))


MODES = Modes.from_masses(
    np.array([[0.0], [50]]), np.array([0.7, 0.3]), np.array([1.0, 0]), [np.ones(1)] * 2, 9
)
IN_SECOND_MODE = 50 * (RNG.random(EXACT.shape) < 0.3)


def trial(values, status="clear", alarms=(), reference=REFERENCE, modes=None, after=(), before=None):
    symptoms = measure_symptoms(Draws({"x": values}, lambda name, k: name, range(4), {"x": True}))
    run = SimpleNamespace(thinned_draws=values.reshape(-1, 1), chains=[], labels=())
    context = SimpleNamespace(run=run, target=make_normal(1))
    diagnosed = SimpleNamespace(
        symptoms=symptoms,
        context=context,
        alarms=list(alarms),
        kinds={*after, *["missed_mode"] * bool(modes)},
        report=SimpleNamespace(status=status),
        flat=VariableNames(["x"]),
        diagnosis=SimpleNamespace(get_measurements=lambda kind: [modes] * bool(modes)),
    )
    evidence = Evidence(diagnosed, RNG, SearchLimits())
    evidence.modes, evidence.reference = modes, reference
    evidence.context = context if before is None else before
    return Trial(SamplerConfig({}), evidence, evidence, is_final=True)


def test_exact_draws_pass():
    assert trial(EXACT).passed and "agrees" in str(trial(EXACT))


@pytest.mark.parametrize(
    "failing",
    [
        trial(np.maximum(EXACT, -1 + 0.01 * EXACT)),
        trial(EXACT[:, :50].repeat(20, axis=1)),
        trial(EXACT, "warn", [Finding("trap", "warn", ("x",), "", "", "estimate")]),
        trial(EXACT, "unknown", reference=None),
        trial(EXACT, reference=None, after=["trap"]),
    ],
    ids=[
        "a tail is missing",
        "too few effective draws",
        "an alarm",
        "nothing could check it",
        "a trap went quiet",
    ],
)
def test_biased_draws_fail(failing):
    assert not failing.passed


def test_every_mode_must_be_visited():
    assert not trial(EXACT, modes=MODES).passed
    assert trial(EXACT + IN_SECOND_MODE, modes=MODES).passed


@pytest.mark.parametrize(
    "failing",
    [
        trial(np.maximum(EXACT, -1 + 0.01 * EXACT) + IN_SECOND_MODE, modes=MODES),
        trial(EXACT + IN_SECOND_MODE, "unknown", modes=MODES),
        trial(EXACT + IN_SECOND_MODE, modes=MODES, reference=None, after=["trap"]),
    ],
    ids=["biased within a mode", "unknown", "trap without a reference"],
)
def test_correct_mode_weights_are_not_sufficient(failing):
    assert not failing.passed and "weights" not in str(failing)


def test_noisy_trial_does_not_report_agreement():
    text = str(trial(EXACT[:, :4].repeat(250, axis=1)))
    assert "too noisy" in text and "agrees" not in text


def test_trial_must_visit_region_of_mixed_chain():
    for weight, passed in ((0.5, False), (1e-12, True)):
        target = make_gaussian_mixture([1 - weight, weight], [[0.0], [50]])
        assert (
            trial(EXACT, before=make_finished_context(target, make_nuts(target), ([0.0], [50.0]))).passed
            is passed
        )


@pytest.mark.parametrize(("original_ess", "is_kept"), [(10, True), (300, False)])
def test_trial_with_a_new_fault_of_the_model_is_kept_only_if_faster(original_ess, is_kept):
    wall = Finding("wall", "fail", ("x",), "", "", "estimate")
    original, diagnosed = trial(EXACT).evidence, SimpleNamespace(alarms=[wall], kinds={"wall"}, context=True)
    slow = SimpleNamespace(diagnosed=diagnosed, ess=50, is_valid=True, passed=False, disagrees=False)
    slow.plan, slow.evidence = SamplerConfig({}), original
    config = SamplerConfig({"quiet": True})
    state = RepairState(config, original, config, original, original_ess)
    search = Search(state, lambda plan: slow, SimpleNamespace(ess=original_ess))
    search._try_strategy(Strategy("any", lambda state: config, ("slow_mixing",)))
    assert (search.best is slow) == (search.latest is slow) == is_kept


def test_timeout_keeps_the_best_valid_trial_and_no_plan_runs_twice(monkeypatch):
    original, plans = trial(EXACT[:, :50].repeat(20, axis=1)), []
    slow, config = trial(EXACT[:, :70].repeat(14, axis=1)), SamplerConfig({"quiet": True})
    monkeypatch.setattr(search, "STRATEGIES", [Strategy("any", lambda state: config, ("slow_mixing",))] * 4)
    monkeypatch.setattr(Search, "_is_only_short", lambda self: False)
    monkeypatch.setattr(Search, "_is_progress", lambda *arguments: False)
    reasons = iter([""] * 6 + ["the timeout was reached"])
    monkeypatch.setattr(original.evidence.limits, "get_stop_reason", reasons.__next__)
    state = RepairState(config, original.evidence, config, original.evidence, original.ess)
    attempt = Search(state, lambda plan: plans.append(plan) or slow, original)
    attempt.try_strategies()
    assert not slow.passed and attempt.best is slow and len(plans) == 1 and "timeout" in attempt.history[-1]
