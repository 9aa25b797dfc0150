"""Budgets, repeatability, and faults inside the diagnosis."""

import os
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from models import SMALL, black_box, gaussian, get_codes, get_compiled_density, regression, schools
from pytensor.compile import FunctionMaker
from pytensor.compile.mode import Mode

import pymc_lowerbound as plb
from pymc_lowerbound.api import pipeline
from pymc_lowerbound.checks import order
from pymc_lowerbound.core.budget import Budget
from pymc_lowerbound.core.outcome import build_outcome
from pymc_lowerbound.interop import graphs
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.report import progress
from pymc_lowerbound.steps import monitor


@pytest.fixture(scope="module")
def plain_run():
    with gaussian(2):
        step = plb.MALA()
        return step, pm.sample(step=step, **SMALL)


def raising(error):
    def fail(*args, **kwargs):
        raise error("injected")

    return fail


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError, SystemExit])
@pytest.mark.parametrize("part", [*order.CHECKS, "assemble"])
def test_sample_returns_draws_when_any_probe_fails(plain_run, part, error, monkeypatch, swallowed_errors):
    step, plain = plain_run
    checks = {
        name: raising(error) if name == part else lambda context, rng: build_outcome()
        for name in order.CHECKS
    }
    monkeypatch.setattr(order, "CHECKS", checks)
    if part == "assemble":
        monkeypatch.setattr(pipeline, "assemble_report", raising(error))
    idata = plb.sample(step=step, model=gaussian(2), **SMALL)
    np.testing.assert_array_equal(idata.posterior["x"], plain.posterior["x"])
    report = plb.Report.from_idata(idata)
    assert report.status == "unknown"
    assert ("interrupted" if error is KeyboardInterrupt else "injected") in report.alarms()[0]
    assert error is KeyboardInterrupt or isinstance(swallowed_errors.pop(), error)


@pytest.mark.parametrize("error", [RuntimeError, MemoryError])
def test_failure_inside_monitor_is_unknown(plain_run, error, monkeypatch, swallowed_errors):
    step, plain = plain_run
    monkeypatch.setattr(monitor, "run_checks", raising(error))
    with gaussian(2):
        idata = pm.sample(step=plb.Monitor(step), **SMALL)
    np.testing.assert_array_equal(idata.posterior["x"], plain.posterior["x"])
    assert plb.Report.from_idata(idata).status == "unknown"
    swallowed_errors.clear()


@pytest.mark.parametrize("max_evals", [1, 30, 400, 3000])
def test_max_evals_caps_the_work(max_evals):
    calls = []
    with black_box(lambda x: calls.append(1) or -0.5 * x @ x):
        report = plb.check(max_evals=max_evals, random_seed=0)
    # A few more find the start and time the density.
    assert report.evaluations <= max_evals
    assert len(calls) <= max_evals + 8
    if max_evals < 100:
        assert report.status == "unknown"
        assert "larger max_evals" in str(report)


def test_hard_symptom_raises_the_budget():
    assert Budget(50_000, 1, hard_symptom=False).budget_multiplier == 1
    assert Budget(50_000, 1, hard_symptom=True).budget_multiplier > 1
    assert Budget(50_000, 1, hard_symptom=True).limit == 200_000
    assert Budget(10**6, 1, hard_symptom=True).limit == 10**6
    assert Budget(50_000, 1, hard_symptom=True, nominal_seconds=5e-6).limit == 10**6
    assert Budget(10**6, 1, hard_symptom=True, max_evals=500).limit == 500


def test_same_seed_and_budget_give_the_same_report():
    with schools():
        idata = pm.sample(**SMALL)
        first = plb.diagnose(idata, random_seed=3)
        second = plb.diagnose(idata, random_seed=3, max_evals=first.max_evals)
    assert first.to_xarray().identical(second.to_xarray())


def test_warnings_as_errors_and_the_global_random_state():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    with schools(), warnings.catch_warnings():
        warnings.simplefilter("error")
        assert get_codes(plb.check(random_seed=0)) == ["trap"]
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.parametrize("shown", [True, False])
def test_progress_bar(shown, monkeypatch):
    started = []
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.setattr(progress.Progress, "start", lambda bar: started.append(bar))
    plb.check(model=gaussian(2), progressbar=shown)
    assert len(started) == shown


@pytest.fixture
def compiled(monkeypatch):
    """The linker of each density that the package compiles."""
    linkers, compile_densities = [], graphs.compile_densities

    def spy(*args):
        function, names = compile_densities(*args)
        linkers.append(type(function.maker.linker).__name__)
        return function, names

    monkeypatch.setattr(graphs, "compile_densities", spy)
    return linkers


@pytest.mark.parametrize(
    ("mode", "linker"),
    [("NUMBA", "NumbaLinker"), ("JAX", "JAXLinker"), (Mode("cvm", "fast_run"), "VMLinker")],
)
def test_probes_compile_once_with_the_users_backend(mode, linker, monkeypatch):
    options, linkers, create = {"mode": mode}, [], FunctionMaker.create

    def spy(maker, *args, **kwargs):
        linkers.append(type(maker.linker).__name__)
        return create(maker, *args, **kwargs)

    monkeypatch.setattr(FunctionMaker, "create", spy)
    with pm.Model():
        pm.Normal("x", 0, pm.HalfNormal("scale"), shape=2)
        assert get_codes(plb.check(compile_kwargs=options, random_seed=0)) == ["trap"]
        first = len(linkers)
        plb.check(compile_kwargs=options, random_seed=1)
        function = get_compiled_density(FlatModel(None, options))
    assert type(function.maker.linker).__name__ == linker and len(linkers) == first
    # The others are interpreted. So is what VMLinker makes without C code.
    assert [name for name in linkers if name in ("NumbaLinker", "JAXLinker")] == [linker] * (
        linker != "VMLinker"
    )


@pytest.mark.parametrize(("make", "compiles"), [(lambda: None, 0), (pm.NUTS, 0), (pm.Metropolis, 1)])
def test_sample_reuses_the_samplers_density(make, compiles, compiled):
    with regression():
        plb.diagnose(plb.sample(step=make(), **SMALL))
    assert len(compiled) == compiles


def test_density_with_frozen_data_is_not_kept():
    pytest.importorskip("nutpie")
    with pm.Model():
        pm.Normal("x", pm.Data("centre", 0.0))
        plb.sample(nuts_sampler="nutpie", compile_kwargs={"freeze_model": True}, **SMALL)
        pm.set_data({"centre": 3.0})
        assert FlatModel().target().state(np.zeros(1)).grad == pytest.approx(3)


def test_large_models_bound_memory_and_report_omissions():
    size = 20_000
    with gaussian(size):
        step = plb.MALA()
        tracemalloc.start()
        assert plb.check(max_evals=4000, random_seed=0).status == "clear"
        plb.drift(step, max_evals=3000, random_seed=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with pytest.raises(ValueError, match="limited to 2,000 parameters"):
            plb.Independence()
    # One dense matrix would take 3.2 GB.
    assert peak < 500e6


def test_index_out_of_range_never_reaches_compiled_code():
    y = np.r_[np.linspace(-4, -2, 15), np.linspace(2, 4, 15)]
    with pm.Model():
        pm.Normal(
            "y", pm.Normal("means", [-3, 3], 1)[pm.Categorical("z", [0.5, 0.5], shape=30)], 1, observed=y
        )
        assert plb.check(compile_kwargs={"mode": "NUMBA"}, random_seed=0).status == "clear"
        assert FlatModel(compile_kwargs={"mode": "NUMBA"}).target().logp(np.full(32, 1e9)) == -np.inf


def test_random_density_is_unknown():
    rng = np.random.default_rng(0)
    with black_box(lambda x: rng.normal()):
        assert "random" in plb.check().checks["bounds"]


def test_step_of_a_bart_variable_is_never_run_by_a_probe():
    """The real one adds its trees to the model on every call."""
    calls = []

    class Counted(pm.Slice):
        def astep(self, q):
            calls.append(1)
            return super().astep(q)

    with pm.Model():
        mean = pm.CustomDist("mean", logp=lambda value: -(value**2) / 2, class_name="BART")
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=[0.3, -0.5, 1.1, 0.2])
        step = Counted([mean])
        assert "BART" in plb.check(step).checks["typical points"]
        report = plb.Report.from_idata(plb.sample(step=step, **SMALL))
    assert len(calls) == SMALL["chains"] * (SMALL["tune"] + SMALL["draws"])
    assert report.status == "clear"
    assert "BART variables weren't examined" in report.checks["typical points"]


def test_slow_diagnosis_prints_nothing_outside_a_terminal(monkeypatch, capfd):
    monkeypatch.setattr("pymc_lowerbound.report.progress._DELAY_SECONDS", 0)
    plb.check(model=gaussian(2), random_seed=0)
    assert capfd.readouterr().out == ""


def test_report_is_the_same_in_every_process():
    script = (
        "import models, pymc_lowerbound as plb; print(plb.check(model=models.schools(), "
        "random_seed=0).findings)"
    )
    plb.check(model=schools(), max_evals=1)  # The first use of an empty compile cache rounds differently.
    outputs = [
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(plb.__file__).parents[1])},
        )
        for seed in "12"
    ]
    assert b"trap" in outputs[0] and outputs[0] == outputs[1]
