"""Tree depth saturation under numpyro and blackjax, which store no flag for it."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from models import SMALL, gaussian

import pymc_lowerbound as plb
from pymc_lowerbound.interop.draws import read_draws


def get_saturation_counts(report):
    return report.symptoms["at_depth_limit"].values.tolist()


@pytest.mark.parametrize(
    ("step_counts", "flags", "expected"),
    [
        ([1023, 511, 700, 1023], {}, [True, False, False, True]),
        ([7, 7, 7, 7], {}, [False] * 4),
        ([1023, 2047, 1023, 511], {}, None),
        ([1023, 1023, 7, 7], {"reached_max_treedepth": [False, True, False, False]}, [0, 1, 0, 0]),
    ],
)
def test_read_draws_infers_saturation_from_step_counts(step_counts, flags, expected):
    stats = {"n_steps": step_counts, "tree_depth": np.log2(step_counts).astype(int) + 1, **flags}
    groups = {"posterior": {"x": np.arange(4.0)}, "sample_stats": stats}
    trace = xr.DataTree.from_dict(
        {
            group: xr.Dataset({name: (("chain", "draw"), [values]) for name, values in variables.items()})
            for group, variables in groups.items()
        }
    )
    actual = read_draws(trace, {}).at_depth_limit
    assert actual is None if expected is None else actual.tolist() == [expected]


@pytest.mark.parametrize(
    ("library", "options"),
    [("numpyro", {"max_tree_depth": (5, 2)}), ("blackjax", {"max_num_doublings": 2})],
)
def test_sample_and_diagnose_count_trees_at_custom_limit(library, options, tmp_path):
    with gaussian(30):
        trace = plb.sample(nuts_sampler=library, nuts=options, **SMALL)
        expected = (trace["sample_stats"]["n_steps"] == 3).sum("draw").values.tolist()
        assert min(expected) > 200
        assert get_saturation_counts(plb.Report.from_idata(trace)) == expected
        trace.to_netcdf(tmp_path / "trace.nc")
        report = plb.diagnose(xr.load_datatree(tmp_path / "trace.nc"), random_seed=1)
    assert get_saturation_counts(report) == expected


@pytest.mark.parametrize("library", ["numpyro", "blackjax"])
def test_diagnose_counts_trees_at_default_limit(library):
    with pm.Model():
        pm.Normal("y", pm.Normal("x"), 1e-4)
        trace = pm.sample(nuts_sampler=library, **SMALL)
    assert min(get_saturation_counts(plb.diagnose(trace))) > 30
