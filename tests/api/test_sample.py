"""`sample` and `Monitor` leave the run as it was, and learn its kernels."""

import logging
import warnings

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from models import (
    QUIET,
    SMALL,
    gaussian,
    get_codes,
    get_compiled_density,
    mixed,
    needs_nutpie,
    regression,
    skewed,
)
from pymc.sampling import mcmc

import pymc_lowerbound as plb
from pymc_lowerbound.interop.groups import get_group
from pymc_lowerbound.interop.model import FlatModel

SAMPLERS = {
    "automatic": (skewed, dict),
    "pymc": (skewed, lambda: {"nuts_sampler": "pymc"}),
    "compound": (mixed, dict),
    "given": (skewed, lambda: {"step": [pm.Metropolis([skewed()["rate"]]), pm.Slice([skewed()["share"]])]}),
    "population": (lambda: gaussian(2), lambda: {"step": pm.DEMetropolis(), "chains": 5, "cores": 1}),
}


def assert_same_trace(plain, ours):
    assert set(ours.children) - set(plain.children) == {"lowerbound"}
    for name in plain.children:
        assert set(get_group(plain, name).variables) == set(get_group(ours, name).variables)
    assert get_group(plain, "posterior").equals(get_group(ours, "posterior"))


@pytest.mark.parametrize(
    ("name", "cores"), [*((name, 1) for name in SAMPLERS), ("automatic", 2), ("compound", 2)]
)
def test_sample_gives_the_same_draws(name, cores):
    model, options = SAMPLERS[name]
    with model():
        # The first run with an empty compile cache rounds differently.
        pm.sample(**SMALL | {"draws": 2, "tune": 2} | options())
        plain, ours = (sample(**SMALL | {"cores": cores} | options()) for sample in (pm.sample, plb.sample))
    assert_same_trace(plain, ours)
    assert plb.Report.from_idata(ours).kernels.attrs["origin"] == (
        "rebuilt" if name == "population" else "recorded"
    )


@pytest.mark.parametrize(
    ("make", "cores"),
    [
        (pm.NUTS, 2),
        (pm.Metropolis, 1),
        (pm.HamiltonianMC, 1),
        (pm.Slice, 1),
        (pm.DEMetropolisZ, 2),
        (plb.MALA, 1),
    ],
)
def test_monitor_gives_the_same_draws(make, cores):
    with skewed():
        pm.sample(step=make(), **SMALL | {"draws": 2, "tune": 2})
        plain, ours = (
            pm.sample(step=step, **SMALL | {"cores": cores}) for step in (make(), plb.Monitor(make()))
        )
    assert get_group(plain, "posterior").equals(get_group(ours, "posterior"))
    added = set(ours.sample_stats.data_vars) - set(plain.sample_stats.data_vars)
    assert all(name.startswith("lb_") and ours.sample_stats[name].dtype == float for name in added)
    report = plb.Report.from_idata(ours)
    assert report.bounds["log_accept"].notnull().all()
    assert report.checks["traps"] == "not requested"
    assert set(get_codes(report)) <= {"slow_mixing", "divergences", "step_too_narrow", "ridge"}
    assert (report.status == "clear") == (not report.symptoms["hard"].any())


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_spawned_workers(context):
    with gaussian(2):
        idata = plb.sample(step=plb.Monitor(plb.MALA()), **SMALL | {"cores": 2, "mp_ctx": context})
    assert plb.Report.from_idata(idata).kernels.attrs["origin"] == "recorded"
    assert (idata.sample_stats["lb_failed"] == 0).all()


def test_tuned_kernel_is_recorded_per_chain():
    with pm.Model():
        pm.Normal("x", 0, [0.01, 100])
        step = pm.NUTS()
        idata = plb.sample(step=step, **SMALL)
    kernels = plb.Report.from_idata(idata).kernels
    sizes = idata.sample_stats["step_size_bar"].values[:, 0]
    assert sizes[0] != sizes[1]
    np.testing.assert_allclose(kernels["kernel_scale"].sel(block="all"), sizes)
    np.testing.assert_allclose(kernels["kernel_reach"][-1], sizes[-1] * np.sqrt(step.potential._var))


@needs_nutpie
def test_nutpie_kernel_stays_as_often_as_the_chains_did():
    with gaussian(1000):
        idata = plb.sample(nuts_sampler="nutpie", target_accept=0.5, **SMALL)
    report = plb.Report.from_idata(idata)
    assert report.kernels.attrs["origin"] == "recorded"
    scale = report.kernels["kernel_reach"].mean("coordinate")
    np.testing.assert_allclose(scale, idata.sample_stats["step_size_bar"].values[:, 0], rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [{"var_names": ["a"]}, {"discard_tuned_samples": False}, {"idata_kwargs": {"include_transformed": True}}],
)
def test_output_options_are_kept(options):
    with regression():
        pm.sample(**SMALL | {"draws": 2, "tune": 2})
        plain, ours = (sample(**SMALL | options) for sample in (pm.sample, plb.sample))
    assert_same_trace(plain, ours)
    assert plb.Report.from_idata(ours).status == "clear"


def test_sample_leaves_generator_and_pymc_unchanged():
    before, ends = (mcmc.init_nuts, mcmc.instantiate_steppers), []
    with gaussian(2):
        for sample in (pm.sample, plb.sample):
            rng = np.random.default_rng(5)
            sample(**SMALL | {"random_seed": rng, "step": pm.Metropolis()})
            ends.append((rng.random(), rng.spawn(1)[0].random()))
    assert ends[0] == ends[1]
    assert before == (mcmc.init_nuts, mcmc.instantiate_steppers)


@pytest.mark.parametrize("monitored", [False, True])
def test_findings_are_logged_and_never_raised(monitored, pymc_log):
    with gaussian(20), warnings.catch_warnings():
        step = plb.RandomWalk(h=50, adapt=False)
        warnings.simplefilter("error", plb.LowerBoundWarning)
        warnings.simplefilter("error", RuntimeWarning)
        idata = pm.sample(step=plb.Monitor(step), **SMALL) if monitored else plb.sample(step=step, **SMALL)
    assert any("step_too_wide" in r.getMessage() and r.levelno >= logging.WARNING for r in pymc_log.records)
    with pytest.warns(plb.LowerBoundWarning, match="step_too_wide.*x"):
        az.summary(idata)


def test_precheck_raises_before_any_draw():
    with gaussian(20), pytest.raises(plb.LowerBoundError, match="step_too_wide") as raised:
        plb.sample(step=plb.RandomWalk(h=50, adapt=False), precheck=True, callback=pytest.fail)
    assert raised.value.report.status == "fail"


def test_monitor_alone_finds_stuck_starts_walls_and_unstable_steps():
    with gaussian(2000):
        stuck = pm.sample(step=plb.Monitor(plb.MALA(h=0.22, adapt=False)), **SMALL)
    with gaussian(16):
        step = pm.HamiltonianMC(scaling=np.ones(16), step_scale=5, path_length=20, adapt_step_size=False)
        unstable = pm.sample(step=plb.Monitor(step), **SMALL)
    with pm.Model():
        pm.Normal("free")
        pm.Potential("bound", pm.math.switch(pm.Normal("edge", initval=0.5) > 0, 0, -np.inf))
        walled = pm.sample(step=plb.Monitor(pm.NUTS()), **SMALL)
    reports = [plb.Report.from_idata(idata) for idata in (stuck, unstable, walled)]
    assert [get_codes(report)[0] for report in reports] == ["stuck_start", "unstable_step", "wall"]
    assert reports[0].bounds["log_accept"].sel(point="start").values == pytest.approx(
        -1000 * np.log1p(0.22**2 / 4), abs=0.4
    )
    assert reports[1].flags.sel(flag="unstable").values.tolist() == [1, 1]
    assert reports[2].findings[0].variables == ("edge",)


def test_monitors_on_parts_of_a_compound_step():
    with mixed() as model:
        steps = [
            plb.Monitor(pm.Metropolis([model["count"]])),
            plb.Monitor(plb.RandomWalk([model["shift"]], h=1e9, adapt=False)),
        ]
        report = plb.Report.from_idata(pm.sample(step=steps, **SMALL))
    assert report.findings[0].variables == ("shift",)
    assert report.tv(1).isnull().all()


def test_monitor_refuses_a_population_sampler():
    with gaussian(2), pytest.raises(ValueError, match="DEMetropolis"):
        plb.Monitor(pm.DEMetropolis())


def test_very_short_run_is_unknown():
    with gaussian(2):
        idata = plb.sample(3, tune=3, chains=1, step=pm.Metropolis(), **QUIET)
    with pytest.warns(plb.LowerBoundWarning, match="a chain has 3 draws"):
        az.summary(idata, kind="stats")


@pytest.mark.parametrize("sampler", [{}, {"nuts_sampler": "pymc"}], ids=["default", "pymc"])
def test_check_and_sample_reuse_density_across_new_data(sampler, monkeypatch):
    options, used = SMALL | sampler, []
    with regression():
        plb.check(**options)
        shared = get_compiled_density(FlatModel())
        monkeypatch.setattr(
            FlatModel, "reuse_function", lambda flat, function, *_, **__: used.append(function)
        )
        for shift in (0.0, 3.0):
            pm.set_data({"x": np.linspace(-2, 2, 60) + shift})
            ours, plain = (get_group(call(**options), "posterior") for call in (plb.sample, pm.sample))
            assert np.array_equal(ours["a"], plain["a"])
    assert len(used) >= 2 and all(function is shared for function in used)


@needs_nutpie
@pytest.mark.parametrize("first", [plb.check, plb.sample])
def test_probes_reuse_nutpie_code_for_any_memory_layout(first):
    design = np.arange(6.0).reshape(3, 2)
    with pm.Model():
        pm.Normal(
            "y", pm.Data("X", design) @ pm.Normal("b", shape=2), pm.Data("sd", 2.0), observed=np.zeros(3)
        )
        first(nuts_sampler="nutpie", **SMALL)
        plb.sample(nuts_sampler="nutpie", **SMALL)
        density = FlatModel().target().density_and_gradient
        assert len(get_compiled_density(FlatModel()).vm.jit_fn.signatures) == 1
        for data in (2 * design, np.asfortranarray(design - 1), design[::-1]):
            pm.set_data({"X": data})
            for call in (density, cloudpickle.loads(cloudpickle.dumps(density))):
                assert call(np.ones(2))[1] == pytest.approx(-1 - data.T @ data.sum(axis=1) / 4)
