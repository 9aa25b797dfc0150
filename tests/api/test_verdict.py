"""A hard symptom gives an alarm from every entry point that has draws."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from models import EFFECTS, ERRORS, SMALL, gaussian, get_codes, schools

import pymc_lowerbound as plb

SHORT = SMALL | {"draws": 150, "chains": 4}


@pytest.fixture(scope="module")
def two_normals():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"), 1)
    return model


def test_short_run_warns_everywhere_and_its_advice_works(two_normals):
    with two_normals:
        idata = plb.sample(step=pm.Metropolis(), **SHORT)
        monitored = pm.sample(step=plb.Monitor(pm.Metropolis()), **SHORT)
        reports = [plb.Report.from_idata(idata), plb.Report.from_idata(monitored), plb.diagnose(idata)]
        reports.append(plb.diagnose(idata, max_evals=1))
        draws = reports[0].findings[0].details["recommended_draws"]
        longer = pm.sample(step=pm.Metropolis(), **SHORT | {"draws": draws})
    for report in (*reports, plb.diagnose(idata)):
        assert get_codes(report) == ["slow_mixing"]
        assert report.symptoms["ess_bulk"].min() < 100
    assert min(az.ess(longer)[name] for name in "ab") > 400


def test_sliced_trace_is_diagnosed_from_its_draws():
    idata = plb.sample(model=gaussian(2), **SMALL)
    assert plb.Report.from_idata(idata).status == "clear"
    with pytest.warns(plb.LowerBoundWarning, match="slow_mixing"):
        az.summary(idata.isel(draw=slice(15)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_draw_fails(value):
    with gaussian(2):
        idata = plb.sample(**SMALL)
        idata["posterior"]["x"].values[0, 150, 1] = value
        for report in (plb.Report.from_idata(idata), plb.diagnose(idata)):
            assert report.status == "fail" and get_codes(report)[0] == "invalid_draws"
            assert "x[1]" in report.findings[0].message
    assert plb.Report.from_idata(idata.sel(chain=[1])).findings[:1] != report.findings[:1]


def test_trap_search_that_probes_nothing_is_not_clear():
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
        pm.Poisson(
            "counts", pm.math.exp(pm.Normal("log_rate", 0, 10, shape=120)), observed=np.zeros(120, int)
        )
        assert plb.check(target_accept=0.99, random_seed=1).status != "clear"


def test_trapped_mass_has_an_interval_only_if_estimated():
    unweighed, weighed = (plb.check(model=model, random_seed=0) for model in (gaussian(2), schools()))
    assert (unweighed.trapped_mass, unweighed.trapped_mass_interval) == (0, None)
    assert weighed.trapped_mass_interval[0] > 0.02
