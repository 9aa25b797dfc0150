"""What a warning says of the answer, and `Report.compare_draws`."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from models import QUIET, gaussian, spike_and_slab
from scipy import stats

import pymc_lowerbound as plb
from pymc_lowerbound.report.comparison import build_table

RUN = {"chains": 4, "cores": 1, "random_seed": 1, **QUIET}
SPIKE_MASS = 1 / (1 + stats.norm.pdf(1, scale=np.sqrt(2)) / stats.norm.pdf(1))


@cache
def sample_spike():
    return plb.sample(model=spike_and_slab(), **RUN)


def test_spike_inside_the_bulk_is_weighed():
    finding = plb.Report.from_idata(sample_spike()).findings[0]
    assert (finding.code, finding.level, finding.variables) == ("missed_mode", "fail", ("x",))
    assert max(finding.details["masses"]) == pytest.approx(SPIKE_MASS, abs=4 * np.sqrt(0.25 / 200))
    assert "a spike" in finding.message and "unrelated is unaffected" in finding.message


def test_table_has_deterministics_and_survives_a_reload(tmp_path):
    sample_spike().to_netcdf(tmp_path / "run.nc")
    report = plb.Report.from_idata(az.from_netcdf(tmp_path / "run.nc"))
    table = report.compare_draws()
    pd.testing.assert_frame_equal(table, plb.Report.from_idata(sample_spike()).compare_draws())
    assert table["verdict"].to_dict() == {"x": "biased", "unrelated": "agrees", "double": "biased"}
    error = float(report.comparison["error"].sel(source="reference", statistic="mean", element="double"))
    assert table.loc["double", "reference_mean"] == pytest.approx(1 - SPIKE_MASS, abs=4 * error)
    assert table.loc["x", "draws_mean"] == pytest.approx(float(sample_spike()["posterior"]["x"].mean()))
    # The sd of `unrelated` is 1, so its errors in sds are the stored ones.
    errors = report.comparison["error"].sel(statistic="mean", element="unrelated")
    assert table.loc["unrelated", "shift_error"] == pytest.approx(float(np.hypot(*errors)), rel=0.2)
    assert list(report.compare_draws("double").index) == ["double"]
    with pytest.raises(ValueError, match=r"has \['doubel'\].*'double'"):
        report.compare_draws(["x", "doubel"])


def test_missing_reference_says_how_to_get_one():
    idata = plb.sample(model=gaussian(2), **RUN)
    with pytest.raises(ValueError, match=r"nothing called for.*compare=True"):
        plb.Report.from_idata(idata).compare_draws()
    table = plb.diagnose(idata, model=gaussian(2), compare=True, random_seed=1).compare_draws("x")
    assert list(table.index) == ["x[0]", "x[1]"] and set(table["verdict"]) == {"agrees"}
    with pytest.raises(ValueError, match="before a run"):
        plb.check(model=gaussian(2)).compare_draws()


@pytest.mark.parametrize(
    ("max_evals", "expected"), [(None, "Compared with"), (30_000, "Nothing was compared")]
)
def test_run_that_misses_the_gate_is_compared_or_says_why_not(max_evals, expected):
    report = plb.Report.from_idata(plb.sample(70, model=gaussian(2), max_evals=max_evals, **RUN))
    (note,) = report.findings
    assert report.status == "clear" and expected in note.message
    longer = pm.sample(note.details["recommended_draws"], model=gaussian(2), **RUN)
    assert az.ess(longer, method="tail")["x"].min() >= 400


def test_initvals_of_a_missed_mode_cure_it():
    with pm.Model():
        readings = np.r_[np.linspace(99, 101, 30), np.linspace(-1, 1, 24)]
        pm.StudentT("y", nu=3, mu=pm.Normal("location", 0, 100), sigma=0.5, observed=readings)
        options = RUN | {"nuts_sampler": "pymc", "chains": 2, "draws": 300, "tune": 300}
        finding = plb.Report.from_idata(plb.sample(**options)).findings[0]
        assert "should be 100" in finding.message and 'init="adapt_diag"' in finding.advice
        idata = pm.sample(initvals=finding.details["initvals"], init="adapt_diag", **options)
    assert abs(idata["posterior"]["location"].mean() - 100) < 0.1


@pytest.mark.parametrize(
    ("upper_quantiles", "expected"),
    [((1.6, 1.7), "agrees"), ((1.6, 2.6), "too noisy"), ((1.0, 2.0), "agrees")],
)
def test_equal_means_agree_only_with_similar_quantiles(upper_quantiles, expected):
    """The posterior sd is 1, and no shift is significant. Quantiles of a count may differ by one."""
    values = np.array([[0.05, -1.6, 0.1, upper_quantiles[0]], [0, -1.6, 0.1, upper_quantiles[1]]])[..., None]
    errors = np.broadcast_to(np.array([0.05, 0.1, 0.05, 0.5])[:, None], values.shape)
    dims = ("source", "statistic", "element")
    arrays = {
        "comparison_value": (dims, values),
        "comparison_error": (dims, errors),
        "comparison_shift": (dims[1:], values[0] - values[1]),
        "comparison_biased": (dims[1:], np.zeros((4, 1), bool)),
    }
    assert build_table(xr.Dataset(arrays, {"element": ["x"]})).loc["x", "verdict"] == expected
