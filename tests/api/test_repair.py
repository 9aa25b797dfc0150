"""Repairs from end to end. Each answer is held against a closed form or quadrature."""

import itertools
from functools import cache

import arviz as az
import bambi
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy
from models import (
    EFFECTS,
    ERRORS,
    QUIET,
    assert_frequency,
    black_box,
    compute_small_tau_mass,
    gaussian,
    get_codes,
    needs_nutpie,
    product_ridge,
    spike_and_slab,
)

import pymc_lowerbound as plb
from pymc_lowerbound.api import trials
from pymc_lowerbound.interop.groups import get_group

RUN = {"chains": 4, "cores": 1, "random_seed": 1, **QUIET}


def repaired(**options):
    idata = plb.sample(repair=True, **RUN | options)
    report = plb.Report.from_idata(idata)
    assert report.status == "clear" and report.changes, report
    return get_group(idata, "posterior"), report


@cache
def schools_and_repair():
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Deterministic("best", theta.max())
        pm.Normal("y", theta, ERRORS, observed=pm.Data("effects", EFFECTS, dims="school"), dims="school")
        before = dict(model.named_vars)
        fix = plb.repair(plb.sample(**RUN), **RUN)
    assert model.named_vars == before
    return model, fix


def test_funnel_repair_supports_downstream_calls(tmp_path):
    model, fix = schools_and_repair()
    assert not fix.unresolved and "Stein's identity" in fix.changes[-1]
    assert (
        "Metropolis moves of tau" in fix.format_methods() and "couldn't reach in tau" in fix.format_methods()
    )
    assert "REPAIRED" in fix._repr_html_()
    idata = cloudpickle.loads(cloudpickle.dumps(fix)).sample(
        random_seed=2, progressbar=False, chains=2, cores=2
    )
    posterior = get_group(idata, "posterior")
    assert set(posterior) == {"mu", "tau", "theta", "best"} and set(posterior.dims) == {
        "chain",
        "draw",
        "school",
    }
    assert np.allclose(posterior["best"], posterior["theta"].max("school"))
    assert_frequency(posterior["tau"] < 1, compute_small_tau_mass(EFFECTS))

    idata.to_netcdf(tmp_path / "run.nc")
    with model:
        loaded = az.from_netcdf(tmp_path / "run.nc")
        report = plb.diagnose(loaded)
        assert report.status == "clear" and report.changes == fix.changes
        assert plb.plot_acceptance(loaded).get_xlabel() == "tau"
        pm.compute_log_likelihood(idata, progressbar=False)
        assert az.loo(idata).n_data_points == 8
        assert "y" in get_group(
            pm.sample_posterior_predictive(idata, progressbar=False), "posterior_predictive"
        )

        pm.set_data({"effects": 2 * EFFECTS})
        try:
            with pytest.raises(ValueError, match="data"):
                plb.diagnose(loaded)
            plain = pm.sample(model=fix.model, **fix.options, random_seed=3, progressbar=False)
            assert_frequency(get_group(plain, "posterior")["tau"] < 1, compute_small_tau_mass(2 * EFFECTS))
            pm.set_data({"effects": EFFECTS[:4]}, coords={"school": list("ABCD")})
            with pytest.raises(ValueError, match="repair again"):
                fix.sample()
        finally:
            pm.set_data({"effects": EFFECTS}, coords={"school": list("ABCDEFGH")})


def test_reference_step_honours_initvals():
    _, fix = schools_and_repair()
    options = {"draws": 10, "tune": 0, "chains": 1, "random_seed": 1, **QUIET}
    assert abs(fix.sample(initvals={"mu": 1e4}, **options)["posterior"]["mu"][0, 0]) > 100
    assert abs(fix.sample(**options)["posterior"]["mu"][0, 0]) < 30


@needs_nutpie
def test_named_dimensions():
    import pymc.dims as pmd

    with pm.Model(coords={"school": list("ABCDEFGH")}):
        theta = pmd.Normal("theta", pmd.Normal("mu", 0, 5), pmd.HalfCauchy("tau", 5), dims="school")
        errors, effects = (pmd.as_xtensor(array, dims=("school",)) for array in (ERRORS, EFFECTS))
        pmd.Normal("y", theta, errors, observed=effects, dims="school")
        fix = plb.repair(nuts_sampler="nutpie", **RUN)
    posterior = fix.sample(random_seed=2, progressbar=False)["posterior"]
    assert "Standardised" in fix.changes[0]
    assert posterior["theta"].dims[-1] == "school"
    assert_frequency(posterior["tau"] < 1, compute_small_tau_mass(EFFECTS))


def test_repair_preserves_imputed_and_discrete_variables():
    with pm.Model():
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=9)
        pm.Normal("y", theta, np.r_[ERRORS, 10], observed=np.ma.masked_invalid(np.r_[EFFECTS, np.nan]))
        pm.Bernoulli("coin", 0.3)
        posterior, _ = repaired(nuts_sampler="pymc", chains=2)
    assert {"y", "y_unobserved", "coin"} <= set(posterior) and np.allclose(posterior["y"][..., :8], EFFECTS)
    assert_frequency(posterior["tau"] < 1, compute_small_tau_mass(EFFECTS))
    assert_frequency(posterior["coin"], 0.3)


def test_bambi_model():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"group": np.repeat(list("abcdefghij"), 4), "age": rng.normal(50, 8, 40)})
    data["y"] = rng.normal(0.1 * data["age"])
    model = bambi.Model("y ~ age + (1|group)", data, noncentered=False)
    idata = plb.repair(model=model, **RUN).sample(random_seed=2, progressbar=False)
    report, posterior = plb.Report.from_idata(idata), get_group(idata, "posterior")
    assert report.status == "clear" and report.changes
    slope, intercept = np.polyfit(data["age"], data["y"], 1)
    assert abs(posterior["age"].mean() - slope) < posterior["age"].std() / 2
    assert abs(posterior["Intercept"].mean() - intercept) < posterior["Intercept"].std() / 2
    model.predict(idata)


def test_healthy_model_gets_the_draws_of_pm_sample():
    with gaussian(3):
        plain, ours = pm.sample(**RUN), plb.sample(repair=True, **RUN)
        fix = plb.repair(ours, progressbar=False)
    assert np.array_equal(get_group(plain, "posterior")["x"], get_group(ours, "posterior")["x"])
    assert (fix.changes, fix.unresolved, fix.options) == ([], [], {}) and fix.model is not gaussian(3)
    with pytest.raises(ValueError, match="changed nothing"):
        fix.format_methods()


def test_run_without_an_alarm_goes_on_to_the_usual_gate(pymc_log):
    with gaussian(3):
        assert not get_codes(plb.Report.from_idata(plb.sample(60, **RUN)))
        posterior, report = repaired(draws=60)
    assert "longer" in report.changes[0] and "A longer run: A trial of" in pymc_log.text
    assert az.ess(posterior, method="tail")["x"].min() >= 400 and az.rhat(posterior)["x"].max() <= 1.01


def test_curved_ridge_is_cured_and_its_cause_stays_as_a_note():
    posterior, report = repaired(model=product_ridge())
    grid = np.linspace(-50, 50, 4001)
    rates = np.outer(*[scipy.special.expit(grid)] * 2)
    logs = scipy.stats.binom.logpmf(550, 2500, rates) - (grid**2 + grid[:, None] ** 2) / 200
    assert_frequency(posterior["first"] > 8, scipy.special.softmax(logs)[grid > 8].sum())
    assert any(f.level == "note" and "only the product" in f.message for f in report.findings)


def test_spike_gets_its_weight():
    posterior, report = repaired(model=spike_and_slab())
    likelihoods = scipy.stats.norm.pdf(1, scale=[1, np.sqrt(2)])
    assert "jumps between 2 modes" in report.changes[0]
    assert_frequency(abs(posterior["x"]) < 5e-4, likelihoods[0] / likelihoods.sum())


def test_step_with_the_wrong_target_is_rebuilt():
    with gaussian(2):
        posterior, report = repaired(step=pm.Metropolis(S=np.array([[1, 0.99], [0.99, 1]])))
    assert "RandomWalk" in report.changes[0]
    assert_frequency((posterior["x"] > 0).all(posterior["x"].dims[-1]), 0.25)


def test_mistuned_step_is_replaced_with_valid_options():
    with gaussian(2):
        fix = plb.repair(step=plb.RandomWalk(h=1e-8, adapt=False), progressbar=False, random_seed=0, cores=1)
    assert "`step`" in fix.changes[0]
    draws = get_group(pm.sample(model=fix.model, **fix.options, random_seed=0, **QUIET), "posterior")["x"]
    assert_frequency(draws[..., 0] > 1, scipy.stats.norm.sf(1))


def test_mode_weights_are_recovered():
    with pm.Model():
        pm.Normal("y", pm.Normal("root", 0.5, 2) ** 2, 0.2, observed=9.0)
        posterior, _ = repaired()
    grid = np.linspace(-4, 4, 8000)
    weights = scipy.special.softmax(-((grid - 0.5) ** 2) / 8 - (grid**2 - 9) ** 2 / 0.08)
    assert_frequency(posterior["root"] > 0, weights[grid > 0].sum())


def test_chains_that_start_in_a_poor_mode_are_moved():
    with pm.Model():
        readings = np.r_[np.linspace(99, 101, 30), np.linspace(-1, 1, 24)]
        pm.StudentT("y", nu=3, mu=pm.Normal("location", 0, 100), sigma=0.5, observed=readings)
        posterior, _ = repaired()
    assert abs(posterior["location"].mean() - 100) < 0.1


def test_counts_with_a_fixed_total_move_jointly():
    with pm.Model():
        counts = pm.Poisson("counts", [2.0, 5, 5], initval=[4, 4, 4])
        pm.Potential("total", pt.switch(pt.eq(counts.sum(), 12), 0.0, -np.inf))
        posterior, _ = repaired()
    assert_frequency(posterior["counts"][..., 0] < 2, scipy.stats.binom.cdf(1, 12, 2 / 12))


def test_ridge_without_gradients():
    with black_box(lambda x: -0.5 * ((x[0] - x[1]) / 0.01) ** 2):
        posterior, _ = repaired(step=pm.Metropolis())
    assert_frequency(posterior["x"][..., 0] > 3, scipy.stats.norm.sf(3, scale=5 / np.sqrt(2)))


def test_model_fault_stays_unresolved():
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Flat("slope") * np.array([-1.0, 1]), observed=[0, 1])
        fix = plb.repair(progressbar=False, random_seed=0)
    assert [finding.code for finding in fix.unresolved] == ["improper"] and not fix.changes and not fix.tried
    assert "NOT REPAIRED" in repr(fix)
    assert "improper" in get_codes(plb.Report.from_idata(fix.sample(100, tune=100, chains=1, **QUIET)))


def test_ctrl_c_keeps_the_last_finished_run(monkeypatch):
    run, calls = trials.run_sampler, itertools.count()

    def interrupted(flat, arguments, max_evals, earlier):
        if next(calls):
            raise KeyboardInterrupt
        return run(flat, arguments | {"step": plb.RandomWalk(h=1e-8, adapt=False)}, max_evals)

    monkeypatch.setattr(trials, "run_sampler", interrupted)
    with gaussian(2):
        idata = plb.sample(repair=True, step=plb.RandomWalk(h=1e-8, adapt=False), **RUN)
    report = plb.Report.from_idata(idata)
    assert report.status == "fail" and "interrupted" in report.changes[0]
    assert get_group(idata, "posterior").sizes["draw"] == 1000


def test_bad_arguments():
    with gaussian(2):
        with pytest.raises(TypeError, match=r"repair.draws=500"):
            plb.repair(500)
        with pytest.raises(ValueError, match="target_accept"):
            plb.repair(pm.sample(20, tune=20, chains=1, **QUIET), target_accept=2)
        with pytest.raises(ValueError, match="return_inferencedata"):
            plb.sample(repair=True, return_inferencedata=False)


def test_sign_symmetry_needs_no_repair():
    rng = np.random.default_rng(0)
    y = rng.normal(np.outer([1, -2, 1.5], rng.normal(size=25)), 0.3)
    with pm.Model():
        pm.Normal("y", pm.Normal("loadings", shape=(3, 1)) * pm.Normal("scores", shape=25), 0.3, observed=y)
        fix = plb.repair(progressbar=False, random_seed=0, chains=4)
    assert not fix.changes and "opposite signs" in fix.unresolved[0].message


def test_repair_accepts_trace_with_swapped_variables():
    with pm.Model():
        a, b = pm.Normal("a", 5, 1), pm.Normal("b", -5, 1)
        options = RUN | {"step": pm.NUTS([b, a]), "chains": 2, "draws": 500, "tune": 300}
        fix = plb.repair(plb.sample(**options), **options)
    assert_frequency(
        get_group(fix.sample(random_seed=2, progressbar=False), "posterior")["a"] > 6, scipy.stats.norm.sf(1)
    )


def test_population_size_moves_jointly_with_detection_rate():
    seen, sizes = np.array([16, 18, 22, 25, 27]), np.arange(27, 501)[:, None]
    with pm.Model():
        pm.Binomial("y", pm.DiscreteUniform("size", 1, 500), pm.Beta("rate", 1, 1), observed=seen)
        posterior, report = repaired(chains=2)
    logs = np.log(scipy.special.comb(sizes, seen)).sum(axis=1)
    weights = scipy.special.softmax(
        logs + scipy.special.betaln(1 + seen.sum(), 1 + (sizes - seen).sum(axis=1))
    )
    assert "size carries rate" in report.changes[0]
    assert_frequency(posterior["size"] < 100, weights[sizes[:, 0] < 100].sum())


def test_discontinuity_selects_slice_sampling():
    with pm.Model():
        pm.Potential("step", 4 * pt.floor(pm.Uniform("x", 0, 3)))
        posterior, report = repaired(chains=2)
    assert "pm.Slice" in report.changes[0]
    assert_frequency(posterior["x"] < 2, scipy.special.softmax([0, 4, 8])[:2].sum())
