"""`patch_pymc`, with functions that call `pm.sample` as libraries do."""

import functools
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import models
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from models import EFFECTS, assert_frequency, compute_small_tau_mass, gaussian, schools

import pymc_lowerbound as plb
from pymc_lowerbound.api import patch
from pymc_lowerbound.interop.patching import Patch

ORIGINAL = pm.sample
SMALL = models.SMALL | {"nuts_sampler": "pymc"}
"""An unpatched call of nutpie would spend seconds on linking."""


@pytest.fixture(autouse=True)
def restore_pm_sample():
    yield
    plb.unpatch_pymc()
    pm.sample = ORIGINAL


def fit(**options):
    with gaussian(3):
        return pm.sample(**SMALL | options)


@functools.cache
def get_plain_fit(seed=1):
    return ORIGINAL(model=gaussian(3), **SMALL | {"random_seed": seed})


def wrap_pm_sample(calls):
    inner = pm.sample

    @functools.wraps(inner)
    def sample(*args, **kwargs):
        calls.append(kwargs)
        idata = inner(*args, **kwargs)
        idata.attrs["run_id"] = len(calls)
        return idata

    pm.sample = sample
    return sample


@pytest.mark.parametrize("repair", [False, True])
def test_patched_call_has_a_report_and_the_same_draws(repair):
    options = {name: value for name, value in models.SMALL.items() if name != "draws"}
    plain = pm.sample(1500, model=gaussian(3), **options)
    with plb.patch_pymc(repair=repair):
        assert inspect.signature(pm.sample) == inspect.signature(ORIGINAL)
        idata = pm.sample(1500, model=gaussian(3), **options)
    assert pm.sample is ORIGINAL and plb.Report.from_idata(idata).status == "clear"
    np.testing.assert_array_equal(idata["posterior"]["x"], plain["posterior"]["x"])


def test_repair_keeps_the_callers_choice_of_variables():
    with plb.patch_pymc(repair=True), schools():
        idata = pm.sample(**SMALL | {"draws": 1000, "tune": 1000, "var_names": ["tau"]})
    assert set(idata["posterior"].data_vars) == {"tau"} and plb.Report.from_idata(idata).changes
    assert_frequency(idata["posterior"]["tau"] < 1, compute_small_tau_mass(EFFECTS))


def test_pymc_exception_propagates_and_restores_pm_sample():
    with pytest.raises(TypeError, match="positional"), plb.patch_pymc(), gaussian(3):
        pm.sample(10, 10)
    assert pm.sample is ORIGINAL


@given(st.permutations(range(4)))
def test_patches_end_in_any_order(order):
    patches = [Patch(lambda arguments, index=index: index, is_global=True) for index in range(4)]
    for position, index in enumerate(order):
        assert pm.sample() == max(order[position:])
        patches[index].remove()
    assert pm.sample is ORIGINAL


def test_unpatch_ends_every_patch():
    plb.patch_pymc()
    with plb.patch_pymc(repair=True):
        plb.unpatch_pymc()
        assert pm.sample is ORIGINAL
    assert pm.sample is ORIGINAL


def test_thread_follows_its_local_patch_or_else_a_global_one():
    barrier = threading.Barrier(2)

    def call_in_patch(label):
        with Patch(lambda arguments: label, is_global=False):
            barrier.wait()
            result = pm.sample()
            barrier.wait()
        return result, pm.sample()

    with Patch(lambda arguments: "outer", is_global=True), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call_in_patch, "ab")) == [("a", "outer"), ("b", "outer")]
    assert pm.sample is ORIGINAL


def test_earlier_wrapper_runs_once_and_is_restored():
    wrapper = wrap_pm_sample(calls := [])
    with plb.patch_pymc(repair=True):
        idata = fit(draws=1500)
    assert len(calls) == idata.attrs["run_id"] == 1 and "lowerbound" in idata.children
    assert pm.sample is wrapper


def test_later_wrapper_runs_once_and_outlives_the_patch():
    with plb.patch_pymc():
        wrapper = wrap_pm_sample(calls := [])
        assert "lowerbound" in fit().children and len(calls) == 1
    assert pm.sample is wrapper and "lowerbound" not in fit().children


def test_internal_calls_are_not_patched_again():
    with plb.patch_pymc(repair=True):
        idata = plb.sample(model=gaussian(3), **SMALL | {"draws": 20})
        assert plb.check(model=gaussian(3), random_seed=1).status == "clear"
    assert idata["posterior"].sizes["draw"] == 20


def test_model_that_cannot_be_read_is_still_sampled(monkeypatch, swallowed_errors):
    monkeypatch.setattr(patch, "load_model", lambda *arguments: 1 / 0)
    with plb.patch_pymc(repair=True):
        idata = fit()
    np.testing.assert_array_equal(idata["posterior"]["x"], get_plain_fit()["posterior"]["x"])
    assert plb.Report.from_idata(idata).status == "unknown"
    assert isinstance(swallowed_errors.pop(), ZeroDivisionError)


def test_multitrace_is_diagnosed_without_a_repair(pymc_log):
    with plb.patch_pymc(repair=True):
        assert len(fit(return_inferencedata=False)) == SMALL["draws"]
    assert "not repaired" in pymc_log.text


def test_use_as_a_decorator_is_refused():
    with pytest.raises(TypeError, match="True or False"):
        plb.patch_pymc(fit)


@functools.cache
def get_diagnosed_fit():
    return plb.sample(model=gaussian(3), **SMALL)


def replace_posterior(posterior):
    idata = get_diagnosed_fit().copy()
    idata["posterior"] = xr.DataTree(posterior)
    return idata


def test_report_is_void_after_a_second_fit(tmp_path):
    idata = get_diagnosed_fit().copy()
    idata.update(get_plain_fit(2))
    idata.to_netcdf(tmp_path / "refit.nc")
    with pytest.warns(plb.LowerBoundWarning, match="of other draws"):
        az.summary(loaded := az.from_netcdf(tmp_path / "refit.nc").load())
    assert plb.diagnose(loaded, model=gaussian(3)).status == plb.Report.from_idata(loaded).status == "clear"


@pytest.mark.parametrize(
    ("modify", "expected"),
    [
        (lambda posterior: posterior.astype("float32"), "clear"),
        (lambda posterior: posterior.isel(draw=slice(20, None)), "clear"),
        (lambda posterior: posterior.isel(x_dim_0=[2, 0, 1]), "clear"),
        (lambda posterior: posterior.isel(x_dim_0=[2]), "clear"),
        (lambda posterior: posterior.assign(y=2 * posterior["x"]), "clear"),
        (lambda posterior: posterior.assign_coords(draw=posterior["draw"] + 1000), "clear"),
        (lambda posterior: posterior.assign(x=posterior["x"] + 1), "unknown"),
        (lambda posterior: get_plain_fit(2)["posterior"].to_dataset().isel(draw=slice(250)), "unknown"),
        (lambda posterior: fit(draws=400)["posterior"].to_dataset(), "unknown"),
    ],
)
def test_report_holds_only_for_the_diagnosed_draws(modify, expected):
    idata = replace_posterior(modify(get_diagnosed_fit()["posterior"].to_dataset()))
    assert plb.Report.from_idata(idata).status == expected


def test_failed_prediction_does_not_stop_the_run(monkeypatch):
    monkeypatch.setattr("pymc_lowerbound.api.sample.predict_run", lambda *arguments: 1 / 0)
    with plb.patch_pymc(repair=True):
        assert plb.Report.from_idata(fit(draws=1500)).status == "clear"
