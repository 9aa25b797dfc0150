from concurrent.futures import ThreadPoolExecutor
from functools import cache

import arviz as az
import numpy as np
import pymc as pm
import pytest
from dask.distributed import Client
from models import QUIET, black_box, gaussian, skewed
from ridge import ridge

import pymc_lowerbound as plb


def test_scalar_random_walk_matches_closed_form():
    with gaussian(1):
        result = plb.scan(plb.RandomWalk(adapt=False), random_seed=0)
    data = result.to_xarray()
    h = data["h"].values
    np.testing.assert_allclose(data["log_accept_mode"], -0.5 * np.log1p(h), atol=0.4)
    np.testing.assert_allclose(data["accept_typical"], 2 / np.pi * np.arctan(2 / np.sqrt(h)), rtol=0.2)
    assert data.attrs["rule"] == pytest.approx(2.38**2, rel=1e-3)
    assert result.window[0] < 1 < result.best < 12 < result.window[1]
    assert "recommended" in str(result)
    assert result.plot().get_xlabel() == "RandomWalk: h"


@pytest.mark.parametrize("make", [plb.RandomWalk, plb.MALA, pm.HamiltonianMC, pm.NUTS, pm.Metropolis])
def test_recommendation_outperforms_excluded_settings(make):
    def ess(step):
        idata = pm.sample(1500, tune=200, step=step, chains=2, cores=1, random_seed=1, **QUIET)
        # ArviZ gives a chain that never moves a perfect ESS.
        return float(az.ess(idata)["rate"]) if idata.posterior["rate"].std() > 1e-9 else 0.0

    with skewed():
        result = plb.scan(make(), random_seed=0)
        assert ess(result.recommended) > max(100, 5 * ess(result.step_at(30 * result.window[1])))


def measure_efficiency(step, draws, tune):
    """The minimum ESS per evaluation of a whole run, and its relative error, from the spread over chains."""
    idata = pm.sample(draws, tune=tune, step=step, chains=4, cores=1, random_seed=1, **QUIET)
    x, stats = idata.posterior["x"].values, idata.sample_stats
    assert (x.std(axis=1) > 1e-9).all(), "a chain never moved"
    ess = np.array([[az.ess(column[None]) for column in chain.T] for chain in x])
    slowest = ess[:, ess.sum(axis=0).argmin()]
    cost = float(stats["n_steps"].mean()) if "n_steps" in stats else 1
    return slowest.mean() / cost, slowest.std(ddof=1) / 2 / slowest.mean()


def log_gain(ours, theirs, draws, tune=1000):
    estimate, error = measure_efficiency(ours, draws, tune)
    other, other_error = measure_efficiency(theirs, draws, tune)
    return np.log(estimate / other), np.hypot(error, other_error)


@cache
def uneven():
    """Scales that differ between variables and within one."""
    with pm.Model() as model:
        pm.Deterministic("x", pm.math.concatenate([pm.Normal("a", 0, [0.01, 1]), pm.Normal("b", 0, [50])]))
    return model


@pytest.mark.parametrize("make", [plb.RandomWalk, plb.MALA, pm.HamiltonianMC, pm.NUTS, pm.Metropolis])
@pytest.mark.parametrize("build", [uneven, ridge])
def test_recommendation_is_no_worse_than_the_step_after_warmup(build, make):
    with build():
        step = make()
        ours = plb.scan(step, random_seed=0).recommended
        if ours is not step:
            gain, error = log_gain(ours, step, 2000)
            assert gain > -4 * error


def test_fixed_metropolis_steps_keep_the_proportions_of_warmup():
    with uneven():
        result = plb.scan(pm.Metropolis(), random_seed=0)
        steps = result.step_at(result.best).methods
    widths = np.concatenate([step.scaling for step in steps]) / [0.01, 1, 50]
    # PyMC halves or doubles a scaling until it accepts 5% to 75%, which is at 0.83 to 25 sds.
    assert ((widths > 0.83) & (widths < 25)).all()


@pytest.mark.parametrize(
    ("make", "tune"),
    [
        (lambda: plb.RandomWalk(h=0.02, adapt=False), 0),
        (lambda: plb.MALA(h=8, adapt=False), 0),
        (lambda: pm.Metropolis(scaling=0.2, tune_interval=10**9), 0),
        (lambda: pm.HamiltonianMC(step_scale=0.1, adapt_step_size=False), 1000),
        (lambda: pm.NUTS(scaling=np.ones(3), step_scale=0.1, adapt_step_size=False), 0),
    ],
)
def test_inefficient_setting_is_replaced(make, tune):
    """Chains start at the mode, so only a step that adapts its metric needs warm-up."""
    with gaussian(3):
        gain, error = log_gain(plb.scan(make(), random_seed=0).recommended, make(), 1000, tune)
    assert gain > 2 * error


def test_efficient_setting_outside_grid_is_kept():
    with gaussian(1):
        result = plb.scan(plb.RandomWalk(h=5, adapt=False), grid=[0.1, 100], random_seed=0)
    assert result.recommended.h == result.best == 5


def test_step_that_needs_its_warmup_to_leave_the_start_is_kept():
    with ridge():
        step = plb.MALA()
        result = plb.scan(step, random_seed=0)
    assert result.recommended is step
    assert "initvals" in str(result)


def test_path_lengths_reuse_trajectories():
    with gaussian(20):
        step = pm.HamiltonianMC(scaling=np.ones(20), step_scale=0.1 * 20**0.25, adapt_step_size=False)
        result = plb.scan(step, setting="path_length", random_seed=0)
    assert 0.8 < result.best < 2.4
    assert result.recommended.path_length == result.best
    lengths = result.to_xarray()["path_length"].values / 0.1
    assert result.to_xarray().attrs["evaluations"] - result.coupling.evaluations < 160 * lengths.sum() / 2


def test_executors_give_the_serial_result():
    with black_box(lambda x: -0.5 * x @ x - 0.1 * x[0] ** 4):
        options = {"step": plb.RandomWalk(adapt=False), "max_evals": 3000, "random_seed": 0}
        plb.scan(**options)
        serial = plb.scan(**options).to_xarray()
        with ThreadPoolExecutor(2) as threads:
            assert plb.scan(executor=threads, **options).to_xarray().identical(serial)
        with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:
            assert plb.scan(executor=client.get_executor(), **options).to_xarray().identical(serial)


def test_bad_input():
    with gaussian(2):
        with pytest.raises(ValueError, match="`step` is Slice"):
            plb.scan(pm.Slice())
        with pytest.raises(ValueError, match="`setting` is 'path_length'"):
            plb.scan(plb.MALA(), setting="path_length")
        with pytest.raises(ValueError, match="`grid`"):
            plb.scan(plb.MALA(), grid=[0, 1])
