"""The stored group, `az.summary` and the views."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import arviz as az
import pymc as pm
import pytest
import xarray as xr
from models import SMALL, gaussian, get_codes

import pymc_lowerbound as plb
from pymc_lowerbound.interop.groups import get_group

NAME = "x<b>x$&"


@pytest.fixture(scope="module")
def failed():
    with pm.Model():
        bad, good = pm.Normal(NAME, shape=6), pm.Normal("good")
        return plb.sample(step=[plb.RandomWalk([bad], h=1e3, adapt=False), pm.Slice([good])], **SMALL)


def replace_attrs(idata, **attrs):
    copy = idata.copy()
    copy["lowerbound"] = xr.DataTree(get_group(idata, "lowerbound").assign_attrs(attrs))
    return copy


def capture_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        result = call()
    return result, [str(w.message) for w in caught if w.category is plb.LowerBoundWarning]


def test_summary_warns_on_every_call_and_returns_the_same_table(failed):
    tables, texts = capture_warnings(lambda: [az.summary(failed) for _ in range(2)])
    assert len(texts) == 2
    assert "FAIL step_too_wide" in texts[0]
    plb.unpatch_arviz()
    try:
        original, texts = capture_warnings(lambda: az.summary(failed))
    finally:
        plb.patch_arviz()
    assert not texts
    assert tables[0].equals(original)
    assert capture_warnings(lambda: pm.stats.summary(failed))[1]


def test_summary_is_silent_on_other_data(failed):
    assert not capture_warnings(lambda: az.summary(get_group(failed, "posterior")))[1]


def test_summary_marks_implicated_rows(failed):
    table, texts = capture_warnings(lambda: plb.summary(failed))
    assert len(texts) == 1
    assert table["lowerbound"].to_dict() == {f"{NAME}[{k}]": "fail step_too_wide" for k in range(6)} | {
        "good": ""
    }
    assert "good" in str(capture_warnings(lambda: plb.summary(failed, fmt="xarray", round_to="none"))[0])


def test_blocks_of_compound_step_have_only_acceptance(failed):
    bounds = plb.Report.from_idata(failed).bounds
    assert bounds["block"].values.tolist() == ["all", f"RandomWalk: {NAME}", "Slice: good"]
    assert bounds["log_accept"].isel(block=1).sel(point="mode").values == pytest.approx(-3 * 6.909, abs=0.4)
    assert bounds["log_gap"].isel(block=[1, 2]).isnull().all()


def test_names_are_escaped(failed):
    html = plb.Report.from_idata(failed)._repr_html_()
    assert NAME not in html
    assert "&lt;b&gt;x$&amp;" in html
    plb.plot_acceptance(failed).figure.canvas.draw()


def test_a_sliced_trace_says_so(failed):
    assert "whole run" in capture_warnings(lambda: az.summary(failed.isel(draw=slice(100))))[1][0]
    assert "whole run" in str(plb.Report.from_idata(failed.sel(chain=[0])))


def test_netcdf_round_trip_in_a_new_process(failed, tmp_path):
    failed.to_netcdf(tmp_path / "run.nc")
    reloaded = az.from_netcdf(tmp_path / "run.nc")
    assert get_group(reloaded, "lowerbound").identical(get_group(failed, "lowerbound"))
    assert get_group(reloaded, "lowerbound").attrs["report"] == str(plb.Report.from_idata(failed))
    script = "import sys, arviz as az, pymc_lowerbound; az.summary(az.from_netcdf(sys.argv[1]))"
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "run.nc"], capture_output=True, text=True, check=True
    )
    assert "LowerBoundWarning: FAIL step_too_wide" in result.stderr


def test_zarr_round_trip(failed, tmp_path):
    failed.to_zarr(tmp_path / "run.zarr")
    assert str(plb.Report.from_idata(az.from_zarr(tmp_path / "run.zarr"))) == str(
        plb.Report.from_idata(failed)
    )


@pytest.mark.parametrize("stack", ["pymc5", "pymc6"])
def test_files_of_format_version_1(stack):
    directory = Path(__file__).parents[1] / "data"
    idata = az.from_netcdf(directory / f"format1_sample_{stack}.nc")
    report = plb.Report.from_idata(idata)
    assert (get_codes(report), report.findings[0].variables) == (["trap"], ("tau",))
    assert report.trapped_mass == json.loads(report.to_xarray().attrs["run"])["trapped_mass"] > 0.02
    assert report.tv(1).sel(point="start").notnull().all()
    assert plb.plot_acceptance(idata).get_xlabel() == "tau"
    assert get_codes(plb.Report.from_idata(az.from_netcdf(directory / f"format1_monitor_{stack}.nc"))) == [
        "step_too_wide"
    ]


@pytest.mark.parametrize("stack", ["pymc5", "pymc6"])
def test_files_of_format_version_2(stack):
    idata = az.from_netcdf(Path(__file__).parents[1] / "data" / f"format2_sample_{stack}.nc")
    report = plb.Report.from_idata(idata)
    assert (get_codes(report), report.findings[0].variables) == (["trap"], ("tau",))
    assert report.comparison["value"].notnull().all() and report.tv(1).sel(point="start").notnull().all()
    assert plb.plot_acceptance(idata).get_xlabel() == "tau"


def test_unknown_fields_and_codes_are_ignored(failed):
    findings = json.loads(get_group(failed, "lowerbound").attrs["findings"])
    later = replace_attrs(
        failed, findings=json.dumps([findings[0] | {"code": "new_code", "extra": 1}]), extra="x"
    )
    assert get_codes(plb.Report.from_idata(later)) == ["new_code", "slow_mixing"]


@pytest.mark.parametrize(
    ("attrs", "message"), [({"format_version": 3}, "Upgrade"), ({"findings": "[{"}, "damaged")]
)
def test_unreadable_results_still_give_the_table(failed, attrs, message):
    with pytest.raises(ValueError, match=message):
        plb.Report.from_idata(replace_attrs(failed, **attrs))
    table, texts = capture_warnings(lambda: az.summary(replace_attrs(failed, **attrs)))
    assert len(table) == 7
    assert message in texts[0]


def test_a_trace_without_results():
    with gaussian(2), pytest.raises(ValueError, match="diagnose"):
        plb.Report.from_idata(pm.sample(step=pm.Metropolis(), **SMALL))
