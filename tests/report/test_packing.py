"""What users do to a trace works as it does without us, and leaves a verdict that is true of the result."""

import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from models import SMALL, get_codes

import pymc_lowerbound as plb

RUN = SMALL | {"draws": 1000, "chains": 2}


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"block": ["one", "two"]}) as model:
        pm.Normal("x", dims="block")
    return model


@pytest.fixture(scope="module")
def runs(model):
    with model:
        return [
            plb.sample(step=plb.MALA(**options), **RUN | {"random_seed": seed})
            for seed, options in enumerate([{}, {}, {"h": 1e6, "adapt": False}])
        ]


def concatenate_traces(first, second, dim):
    shift = first["posterior"].sizes[dim]
    moved = second.map_over_datasets(lambda d: d.assign_coords({dim: d[dim] + shift}) if dim in d.dims else d)
    return xr.concat([first, moved], dim)


def stack_samples(idata):
    return idata.map_over_datasets(lambda d: d.stack(sample=("chain", "draw")) if "draw" in d.dims else d)


def save_and_reload(idata, directory):
    idata.to_netcdf(directory / "run.nc")
    return az.from_netcdf(directory / "run.nc")


OPERATIONS = {
    "copy": lambda idata: idata.copy(),
    "pickle": lambda idata: pickle.loads(pickle.dumps(idata)),
    "reorder": lambda idata: idata.sel(chain=[1, 0]),
    "one chain": lambda idata: idata.sel(chain=1),
    "burn": lambda idata: idata.sel(draw=slice(100, None)),
    "thin": lambda idata: idata.isel(draw=slice(None, None, 2)),
    "a dimension of the user's": lambda idata: idata.sel(block=["two"]),
    "stack": stack_samples,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_verdict_follows_the_trace(runs, name):
    good, _, stuck = map(OPERATIONS[name], runs)
    assert plb.Report.from_idata(good).status == "clear"
    assert get_codes(plb.Report.from_idata(stuck)) == ["step_too_wide"]
    assert plb.plot_acceptance(stuck).get_xlabel().startswith("x")


@pytest.mark.parametrize("dim", ["chain", "draw"])
def test_joined_runs_have_the_alarms_of_both(runs, dim, tmp_path):
    good, other, stuck = runs
    assert plb.Report.from_idata(concatenate_traces(good, other, dim)).status == "clear"
    both = save_and_reload(concatenate_traces(good, stuck, dim), tmp_path)
    assert get_codes(plb.Report.from_idata(both)) == ["step_too_wide"]
    size = good["posterior"].sizes[dim]
    first, second = (
        plb.Report.from_idata(both.isel({dim: part})) for part in (slice(size), slice(size, None))
    )
    assert (first.status, get_codes(second)) == ("clear", ["step_too_wide"])
    assert second.bounds["log_accept"].isnull().all()


def test_reordered_chains_keep_their_kernels(runs, model):
    whole, reordered = plb.Report.from_idata(runs[0]), runs[0].sel(chain=[1, 0])
    again = plb.diagnose(reordered, model=model, step=plb.MALA(model=model), random_seed=0)
    assert (again.status, again.kernels.attrs["origin"]) == ("clear", "recorded")
    xr.testing.assert_allclose(again.kernels["kernel_reach"], whole.kernels["kernel_reach"].sel(chain=[1, 0]))


def test_a_stuck_chain_is_named_by_its_label_and_its_alarm_leaves_with_it():
    with pm.Model():
        pm.Normal("x", shape=1000)
        step, starts = plb.MALA(h=0.4, adapt=False), [{"x": np.resize([1, -1], 1000)}, {"x": np.zeros(1000)}]
        idata = pm.sample(step=step, initvals=starts, **RUN | {"tune": 0}).sel(chain=[1, 0])
        assert "chain 1 spent" in plb.diagnose(idata, step=step, random_seed=0).findings[0].message
    assert "stuck_start" not in get_codes(plb.Report.from_idata(idata.sel(chain=[0])))


def test_tables_and_reductions(runs):
    assert "x" in runs[0].mean("draw")["posterior"]
    assert az.extract(runs[0], keep_dataset=True).sizes["sample"] == 2000
    assert "/posterior" in runs[0].to_dict()
