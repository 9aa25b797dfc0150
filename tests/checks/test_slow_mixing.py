"""Poor R-hat or ESS without a cause."""

import arviz as az
import numpy as np
import scipy
from runs import make_draws

from pymc_lowerbound.checks import slow_mixing
from pymc_lowerbound.report.messages import build_finding
from pymc_lowerbound.symptoms.measure import measure_symptoms


def simulate_autoregression(correlation, shape, rng):
    noise = rng.normal(size=shape) * np.sqrt(1 - correlation**2)
    noise[:, 0] = rng.normal(size=noise[:, 0].shape)
    return scipy.signal.lfilter([1], [1, -correlation], noise, axis=1)


def diagnose_draws(values, **statistics):
    fault = slow_mixing.find_slow_mixing(measure_symptoms(make_draws(values, **statistics)), set())
    return fault and build_finding(fault, None)


def test_the_recommended_draws_give_an_ess_of_400():
    rng, sizes = np.random.default_rng(0), []
    for correlation in np.linspace(0.96, 0.985, 40):
        finding = diagnose_draws({"x": simulate_autoregression(correlation, (4, 1000), rng)})
        if draws := finding.details.get("recommended_draws"):
            sizes.append(az.ess(simulate_autoregression(correlation, (4, draws), rng), method="bulk"))
    assert len(sizes) > 30
    assert np.mean(np.array(sizes) >= 400) >= 0.9
    assert np.median(sizes) < 1200


def test_separated_chains_get_no_recommended_draws():
    finding = diagnose_draws({"x": np.random.default_rng(0).normal(size=(4, 500)) + np.c_[[0, 0, 0, 9]]})
    assert (finding.level, finding.details["recommended_draws"]) == ("fail", None)


def test_all_variables_of_slow_combination_are_named():
    rng = np.random.default_rng(0)
    slow, (first, second, other) = (
        simulate_autoregression(0.995, (4, 1000), rng),
        rng.normal(size=(3, 4, 1000)),
    )
    finding = diagnose_draws({"other": other, "a": slow + first, "b": slow - second})
    assert set(finding.variables) == {"a", "b"}


def test_a_slow_energy_names_the_variable_that_it_follows():
    rng = np.random.default_rng(0)
    slow, scale = (
        simulate_autoregression(0.995, (4, 1000), rng),
        simulate_autoregression(0.93, (4, 1000), rng),
    )
    finding = diagnose_draws({"a": slow, "scale": scale}, energy=scale)
    assert "follows scale" in finding.message


def test_a_soft_symptom_is_a_note_and_none_is_nothing():
    rng = np.random.default_rng(0)
    assert diagnose_draws({"x": simulate_autoregression(0.88, (4, 1000), rng)}).level == "note"
    assert diagnose_draws({"x": rng.normal(size=(4, 1000))}) is None
