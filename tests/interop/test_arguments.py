"""`sample` and `check` accept what `pm.sample` accepts, and refuse what it refuses."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from models import SMALL, gaussian, get_codes, needs_nutpie, schools

import pymc_lowerbound as plb
from pymc_lowerbound.interop import dispatch, plan


@pytest.mark.parametrize(
    "options",
    [
        {"target_accept": 0.9, "nuts": {"target_accept": 0.8}},
        {"nuts_sampler": "numpyro", "nuts": {"dense_mas": True}},
        {"trace": []},
        {"random_seed": -1},
        {"init": "nope", "nuts_sampler": "pymc"},
    ],
)
def test_sample_and_check_reject_invalid_arguments(options):
    for call in (pm.sample, plb.check):
        with gaussian(2), pytest.raises((ValueError, TypeError)):
            call(**SMALL | options)


@pytest.mark.parametrize("library", [None, "numpyro"])
def test_invalid_target_accept_is_rejected(library):
    with gaussian(2), pytest.raises(ValueError, match="target_accept"):
        plb.check(target_accept=1.5, **{"nuts_sampler": library} if library else {})


def test_external_sampler_ignores_init_and_advice_uses_its_options():
    with pm.Model():
        pm.Normal("b", pm.Normal("a"), 1e-4)
        report = plb.check(nuts_sampler="numpyro", init="jitter+adapt_full", random_seed=0)
    assert get_codes(report) == ["ridge"]
    assert '"dense_mass": True' in report.findings[0].advice


@needs_nutpie
def test_frozen_model_accepts_nutpie_options():
    from pymc.model.transform.optimization import freeze_model

    frozen = freeze_model(schools())
    assert get_codes(plb.check(model=frozen, random_seed=0)) == ["trap"]
    assert get_codes(plb.Report.from_idata(plb.sample(model=frozen, **SMALL))) == ["trap"]
    with gaussian(2) as model:
        options = SMALL | {"compile_kwargs": {"jitter_rvs": set(model.free_RVs)}}
        assert plb.check(**options).status == plb.Report.from_idata(plb.sample(**options)).status == "clear"
        for name, value in (
            ("transform_adapt", True),
            ("exact_normal_trajectory", True),
            ("sampler", "mclmc"),
        ):
            assert name in plb.check(nuts={name: value}).checks["kernel"]
        idata = plb.sample(nuts={"exact_normal_trajectory": True}, **SMALL)
        for report in (plb.Report.from_idata(idata), plb.diagnose(idata)):
            assert "exact_normal_trajectory" in report.checks["kernel"]
            assert report.status == "unknown" or report.symptoms["hard"].any()
        with pytest.raises(ValueError, match="max_depht"):
            plb.check(nuts={"max_depht": 3})


def test_missing_private_function_disables_only_recording(monkeypatch):
    monkeypatch.setattr(dispatch, "ENTRY_POINTS", ("renamed", *dispatch.ENTRY_POINTS[1:]))
    monkeypatch.setattr(plan, "ENTRY_POINTS", dispatch.ENTRY_POINTS)
    with gaussian(2):
        report = plb.Report.from_idata(plb.sample(nuts_sampler="pymc", **SMALL))
        assert (report.status, report.kernels.attrs["origin"]) == ("clear", "rebuilt")
        assert plb.check(callback=pytest.fail).status == "unknown"


def test_monitor_in_a_zarr_trace(tmp_path):
    from pymc.backends.zarr import ZarrTrace

    with gaussian(20):
        step = plb.Monitor(plb.RandomWalk(h=50, adapt=False))
        idata = pm.sample(
            step=step, trace=ZarrTrace(str(tmp_path / "run.zarr"), draws_per_chunk=600), **SMALL
        )
    assert get_codes(plb.Report.from_idata(idata)) == ["step_too_wide"]


def test_smc_trace_is_detected_and_its_draws_are_checked():
    with pm.Model():
        pm.Normal("y", pm.Normal("x"), observed=[0.3])
        report = plb.diagnose(pm.sample_smc(400, chains=2, cores=1, random_seed=1, progressbar=False))
    assert report.status == "unknown"
    assert "sample_smc" in report.checks["kernel"]
    assert report.symptoms["r_hat"].max() < 1.05


def test_every_entry_point_takes_a_bambi_model():
    import bambi

    data = pd.DataFrame(
        {"group": np.repeat(list("abcdefgh"), 3), "y": np.random.default_rng(0).normal(size=24)}
    )
    model = bambi.Model("y ~ (1|group)", data, noncentered=False)
    idata = plb.sample(model=model, **SMALL)
    for report in (plb.check(model=model, random_seed=0), plb.Report.from_idata(idata)):
        assert "noncentered=True" in report.findings[0].advice, report
    model.predict(idata)
    step = plb.RandomWalk(model=model, adapt=False)
    assert 0 < plb.acceptance(step, {}, model=model, rtol=0.2).value < 1


def test_option_ignored_by_pymc_is_logged(pymc_log):
    with gaussian(2):
        assert plb.check(nuts_sampler="pymc", target_acept=0.9).status == "clear"
    assert "target_acept" in pymc_log.text
