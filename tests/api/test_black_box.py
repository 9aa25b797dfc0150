"""A likelihood that hangs or exits far out costs neither the run nor the verdict."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from models import SMALL, BlackBox, black_box, get_codes
from targets import make_product, make_target

import pymc_lowerbound as plb
from pymc_lowerbound.core import trust_region
from pymc_lowerbound.core.budget import EvaluationCounter
from pymc_lowerbound.core.outcome import Skipped


def test_probes_expand_gradually_and_pass_finite_values():
    seen = []
    with pm.Model():
        fit = BlackBox(lambda x: seen.append(x.copy()) or -50 * (np.log(x) ** 2).sum())
        pm.Potential("fit", fit(pm.HalfNormal("rates", 2, shape=2, initval=[1.0, 1.0])))
        assert plb.check(pm.Slice(), random_seed=0).status == "clear"
    # The prior's 98% quantile is under 5, and one more step is a factor of e.
    assert np.max(seen) < 5 * np.e**2


def test_second_mode_within_the_prior_is_still_found():
    with black_box(lambda x: np.logaddexp(-50 * x[0] ** 2, 1 - 50 * (x[0] - 7) ** 2), size=1):
        assert get_codes(plb.check(pm.Metropolis(), random_seed=0)) == ["missed_mode"]


def test_likelihood_that_exits():
    with black_box(lambda x: -50 * x @ x if abs(x).max() < 6 else sys.exit("out of range")):
        idata = plb.sample(step=pm.Metropolis(scaling=0.2), **SMALL | {"draws": 1000})
    assert plb.Report.from_idata(idata).status == "clear"


def test_slow_evaluations_where_mass_remains_give_unknown(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def logp(x):
        clock.now += 1e-3 if abs(x[0]) < 10 else 100
        return -np.log1p(x[0] ** 2)

    monkeypatch.setattr(trust_region, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    guard = trust_region.TrustRegion(
        make_target(1, logp, None), np.array([[-1.0], [1]]), np.zeros((0, 1)), np.zeros(1, bool)
    )
    with pytest.raises(Skipped, match="grows slow"):
        guard.allows(np.array([1e9]))
    assert clock.now < 101


def test_deadline_ends_the_probes():
    target = replace(make_product("normal", 1), counter=EvaluationCounter(deadline=0))
    with pytest.raises(Skipped, match="deadline"):
        target.logp(np.zeros(1))
