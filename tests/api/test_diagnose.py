"""`diagnose` on traces from plain `pm.sample`."""

import arviz as az
import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from models import QUIET, SMALL, gaussian, get_codes, regression, schools, skewed

import pymc_lowerbound as plb
from pymc_lowerbound.interop.groups import get_group

RUN = SMALL | {"draws": 1000, "tune": 1000}


@pytest.fixture(scope="module")
def fitted():
    with regression() as model:
        return model, pm.sample(**RUN)


def diagnose(idata, **options):
    return plb.diagnose(idata, random_seed=0, extend_inferencedata=False, **options)


def test_reloaded_file(fitted, tmp_path):
    model, idata = fitted
    idata.to_netcdf(tmp_path / "run.nc")
    reloaded = az.from_netcdf(tmp_path / "run.nc")
    report = plb.diagnose(reloaded, model=model)
    assert (report.status, report.kernels.attrs["origin"]) == ("clear", "rebuilt")
    assert str(plb.Report.from_idata(reloaded)) == str(report)
    assert get_group(reloaded, "posterior").equals(get_group(idata, "posterior"))


@pytest.mark.parametrize("make", [pm.NUTS, pm.HamiltonianMC, pm.Metropolis, pm.Slice, pm.DEMetropolisZ])
def test_stock_steps_are_recognised_from_the_trace(make):
    with gaussian(2):
        idata = pm.sample(step=make(), **RUN)
        report = diagnose(idata)
    assert report.checks["kernel"] == "ran"
    found = report.bounds.sel(point="mode", block="all")
    if make is pm.Metropolis:
        # Each coordinate of a standard normal's mode is left with probability (1 + scaling²)^(-1/2).
        scaling = idata.sample_stats["scaling"].values[:, 0]
        exact = 1 - (1 - (1 + scaling**2) ** -0.5) ** 2
        assert (abs(np.exp(found["log_accept"]) / exact - 1) < 4 * found["rel_error"] + 0.01).all()
    if make in (pm.NUTS, pm.HamiltonianMC):
        sizes = idata.sample_stats["step_size_bar"].values[:, 0]
        np.testing.assert_allclose(report.kernels["kernel_scale"].sel(block="all"), sizes)
    assert report.status == "clear", report


@pytest.mark.parametrize("library", ["numpyro", "blackjax"])
def test_jax_samplers(library):
    options = RUN | {"nuts_sampler": library, "chains": 2}
    with schools():
        report = diagnose(pm.sample(**options))
    assert (get_codes(report), report.findings[0].variables) == (["trap"], ("tau",))
    with gaussian(2):
        assert plb.Report.from_idata(plb.sample(**options)).status == "clear"


def test_bambi_glmm_with_an_uncentred_covariate():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"group": np.repeat(list("abcdefghij"), 12), "age": rng.normal(50, 8, 120)})
    data["y"] = rng.normal(0.1 * data["age"] + rng.normal(0, 1, 10).repeat(12))
    model = bambi.Model("y ~ age + (1|group)", data)
    idata = model.fit(
        draws=2000, tune=500, chains=2, cores=1, random_seed=1, target_accept=0.9, progressbar=False
    )
    before = get_group(idata, "posterior").copy(deep=True)
    report = plb.diagnose(idata, model=model, random_seed=0)
    assert report.status == "clear", report
    assert get_group(idata, "posterior").equals(before)


def test_model_written_with_named_dimensions():
    import pymc.dims as pmd

    with pm.Model(coords={"site": list("abc")}):
        mean, data = pmd.Normal("mean", 0, 2, dims="site"), pmd.Data("data", np.arange(3.0), dims="site")
        pmd.Normal("y", mean, 1 + 0.1 * pmd.HalfNormal("extra"), observed=data, dims="site")
        assert diagnose(pm.sample(**SMALL)).status == "clear"


def test_swapped_variables_are_found_without_the_step():
    with pm.Model():
        a, b = pm.Normal("a", 3), pm.HalfNormal("b", shape=2)
        assert get_codes(diagnose(pm.sample(step=pm.NUTS([b, a]), **SMALL))) == ["wrong_target"]


def test_step_that_mismatches_trace_is_ignored():
    with gaussian(2):
        idata = pm.sample(step=plb.RandomWalk(h=0.5, adapt=False), **RUN)
        assert diagnose(idata).status == "unknown"
        wrong = diagnose(idata, step=plb.RandomWalk(h=0.5, cov=[1e3, 1e3], adapt=False))
    assert wrong.status == "unknown"
    assert "doesn't behave as" in wrong.checks["kernel"]


def test_foreign_traces_and_changed_data_are_refused(fitted):
    model, idata = fitted
    with pytest.raises(ValueError, match="no draws of 'rate'"):
        diagnose(idata, model=skewed())
    with pm.Model() as other:
        pm.Normal("a"), pm.Normal("b"), pm.HalfNormal("sigma")
    with pytest.raises(ValueError, match="log density at the draws"):
        diagnose(idata, model=other)
    original = model["x"].get_value()
    pm.set_data({"x": original + 1}, model=model)
    with pytest.raises(ValueError, match="data 'x' differ"):
        diagnose(idata, model=model)
    pm.set_data({"x": original}, model=model)
    with pytest.raises(TypeError, match="`idata` must be"):
        diagnose({"a": 1})


def test_changed_prior_is_refused_even_without_a_stored_density():
    with gaussian(2):
        idata = plb.sample(step=pm.Metropolis(), **SMALL)
    with pm.Model(), pytest.raises(ValueError, match="log density at the draws"):
        pm.Normal("x", 1, shape=2)
        diagnose(idata)


@pytest.mark.parametrize(
    ("selection", "status"),
    [
        ({"draw": slice(None, None, 5)}, "unknown"),
        ({"draw": slice(400, None)}, "clear"),
        ({"chain": [1]}, "clear"),
        ({"chain": 1}, "clear"),
        ({"draw": slice(0, 3)}, "unknown"),
        ({"draw": slice(0, 20)}, "warn"),
    ],
)
def test_parts_of_a_trace(fitted, selection, status):
    model, idata = fitted
    assert diagnose(idata.isel(**selection), model=model).status == status


def test_interrupted_run():
    def interrupt(trace, draw):
        if draw.chain == 1 and draw.draw_idx == 1500:
            raise KeyboardInterrupt

    with gaussian(2):
        idata = plb.sample(callback=interrupt, **RUN)
    assert plb.Report.from_idata(idata).status == "clear"


def test_diagnose_without_model_uses_only_trace(fitted):
    report = diagnose(fitted[1])
    assert report.status == "unknown"
    assert "needs the model" in report.checks["traps"]
    assert "lowerbound" not in fitted[1].children
    with gaussian(20):
        stuck = pm.sample(100, tune=0, step=plb.RandomWalk(h=50, adapt=False), chains=2, cores=1, **QUIET)
    assert get_codes(diagnose(stuck)) == ["stuck_start"]


def test_partial_diagnosis_keeps_the_stored_alarms():
    idata = plb.sample(model=schools(), **SMALL)
    stored = plb.Report.from_idata(idata)
    assert "trap" in get_codes(stored)
    for partial in (plb.diagnose(idata), plb.diagnose(idata, model=schools(), max_evals=50)):
        assert "trap" not in get_codes(partial)
        assert plb.Report.from_idata(idata).findings == stored.findings
    again = plb.diagnose(idata, model=schools(), random_seed=2)
    assert again.kernels.attrs["origin"] == "recorded"
    assert plb.Report.from_idata(idata).trapped_mass == again.trapped_mass != stored.trapped_mass


def test_trace_without_statistics():
    with pm.Model():
        pm.Bernoulli("z", 0.4, shape=5)
        assert plb.diagnose(pm.sample(**SMALL)).status == "clear"
