"""`Repair.sample` honours each argument of `pm.sample`, or refuses it before any draw."""

import inspect
from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from models import EFFECTS, ERRORS, QUIET, assert_frequency, compute_small_tau_mass
from pymc.backends import NDArray
from pymc.sampling import mcmc

import pymc_lowerbound as plb

RUN = {"draws": 30, "tune": 30, "chains": 2, "cores": 1, "random_seed": 1, "nuts_sampler": "pymc", **QUIET}
START = {"mu": 3.0, "tau": 2.0, "theta": np.linspace(0, 7, 8)}


def build_schools(discrete=False):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), dims="school")
        pm.Deterministic("best", theta.max())
        pm.Normal("y", theta, ERRORS, observed=pm.Data("effects", EFFECTS, dims="school"), dims="school")
        if discrete:
            pm.Bernoulli("indicator", 0.5)
    return model


@cache
def build_repair(discrete=False):
    model = build_schools(discrete)
    fix = plb.repair(model=model, nuts_sampler="pymc", chains=2, cores=1, random_seed=1, progressbar=False)
    assert "tau_repaired" in fix.model.named_vars, fix
    return model, fix


def test_new_coordinates_work_under_numpyro():
    fix = build_repair()[1]
    idata = fix.sample(nuts_sampler="numpyro", var_names=["tau"], chains=2, random_seed=1, progressbar=False)
    assert "mu + tau * pm.Normal" in repr(fix) and plb.Report.from_idata(idata).status == "clear"
    assert_frequency(idata["posterior"]["tau"] < 1, compute_small_tau_mass(EFFECTS))


def describe_structure(idata):
    return {
        name: {key: dict(array.sizes) for key, array in group.data_vars.items()}
        for name, group in idata.children.items()
        if name != "lowerbound"
    }


NEUTRAL = {
    "cores": 2,
    "random_seed": np.random.SeedSequence(2),
    "progressbar": "combined",
    "progressbar_theme": None,
    "quiet": True,
    "initvals": [START, None],
    "init": "jitter+adapt_full",
    "jitter_max_retries": 1,
    "n_init": 10,
    "compute_convergence_checks": True,
    "nuts_sampler_kwargs": {"target_accept": 0.9},
    "callback": lambda trace, draw: None,
    "mp_ctx": "forkserver",
    "blas_cores": 2,
    "backend": "numba",
}
"""These don't affect the result's structure, so one case has them all."""
HONOURED = {
    "neutral": NEUTRAL,
    "sizes": {"draws": 7, "tune": 11, "chains": 3, "discard_tuned_samples": False, "keep_warning_stat": True},
    "no draws": {"draws": 0, "discard_tuned_samples": False},
    "var_names": {"var_names": ["best", "tau"]},
    "groups": {"idata_kwargs": {"log_prior": True, "log_likelihood": ["y"], "include_transformed": True}},
    "default sampler": {
        "nuts_sampler": None,
        "discard_tuned_samples": False,
        "idata_kwargs": {"include_transformed": True, "log_likelihood": True},
    },
    "numpyro": {"nuts_sampler": "numpyro"},
}
REFUSED = {
    "model": lambda model: {"model": pm.do(model, {"mu": 100.0})},
    "step": lambda model: {"step": pm.Slice([model["tau"]], model=model)},
    "trace": lambda model: {"trace": NDArray(model=model)},
    "return_inferencedata": lambda model: {"return_inferencedata": False},
    "compile_kwargs": lambda model: {"compile_kwargs": {"jitter_rvs": {model["tau"]}}},
    "initvals": lambda model: {"initvals": {"tau": -1.0}},
}


def test_argument_cases_are_complete():
    assert set(inspect.signature(mcmc.sample).parameters) == {"kwargs", *REFUSED}.union(*HONOURED.values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", HONOURED)
def test_result_has_the_structure_and_log_density_of_a_plain_run(name):
    model, fix = build_repair()
    arguments = RUN | HONOURED[name]
    actual = fix.sample(max_evals=1, **arguments)
    assert describe_structure(actual) == describe_structure(pm.sample(model=model, **arguments))
    prefix = "" if "posterior" in actual.children else "warmup_"
    draws, stats = (actual[prefix + group].to_dataset() for group in ("posterior", "sample_stats"))
    if "var_names" not in arguments:
        last = draws.isel(chain=-1, draw=-1)
        point = {
            "mu": last["mu"].values,
            "tau_log__": np.log(last["tau"].values),
            "theta": last["theta"].values,
        }
        expected = model.compile_logp(mode="FAST_COMPILE")(point)
        assert stats["lp" if "lp" in stats else "logp"].values[-1, -1] == pytest.approx(expected)


@pytest.mark.parametrize("name", REFUSED)
def test_argument_is_refused_before_any_draw(name):
    model, fix = build_repair()
    with pytest.raises(ValueError, match=name):
        fix.sample(callback=pytest.fail, **RUN | REFUSED[name](model))


def test_chains_start_at_initvals_of_reparameterised_variables():
    _, fix = build_repair()
    step = plb.RandomWalk(h=1e-18, adapt=False, model=fix.model)
    idata = fix.sample(max_evals=1, **RUN | {"step": step, "tune": 0, "initvals": START})
    for name, expected in START.items():
        np.testing.assert_allclose(idata["posterior"][name].values[:, 0], [expected] * 2, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_log_likelihood_beside_a_discrete_variable():
    idata = build_repair(discrete=True)[1].sample(idata_kwargs={"log_likelihood": True}, max_evals=1, **RUN)
    expected = -0.5 * ((idata["posterior"]["theta"] - EFFECTS) / ERRORS) ** 2 - np.log(
        ERRORS * np.sqrt(2 * np.pi)
    )
    np.testing.assert_allclose(idata["log_likelihood"]["y"], expected)


def test_repair_follows_new_coords():
    model, fix = cloudpickle.loads(cloudpickle.dumps(build_repair()))
    pm.set_data({"effects": EFFECTS[::-1]}, model=model, coords={"school": list("HGFEDCBA")})
    for idata in (fix.sample(max_evals=1, **RUN), pm.sample(model=fix.model, **fix.options | RUN)):
        assert "".join(idata["posterior"]["school"].values) == "HGFEDCBA"


def replace_transform(model):
    model.rvs_to_transforms[model["tau"]] = pm.distributions.transforms.log_exp_m1
    model.rvs_to_values[model["tau"]].name = "tau_log_exp_m1__"


@pytest.mark.parametrize(
    "change_model",
    [
        lambda model: pm.Normal("study", model["mu"], 0.1, observed=-10.0),
        lambda model: pm.Potential("penalty", -(model["mu"] ** 2)),
        lambda model: pm.Deterministic("double", 2 * model["mu"]),
        lambda model: pm.Normal("extra"),
        replace_transform,
    ],
)
def test_changed_model_needs_a_new_repair(change_model):
    model, fix = cloudpickle.loads(cloudpickle.dumps(build_repair()))
    with model:
        change_model(model)
    with pytest.raises(ValueError, match="repair again"):
        fix.sample(callback=pytest.fail, **RUN)


def test_nuts_option_replaces_the_reference_step():
    model, _ = build_repair()
    fix = plb.repair(model=model, chains=2, cores=1, random_seed=1, progressbar=False)
    assert "step" in fix.options
    idata = fix.sample(target_accept=0.9, random_seed=2, progressbar=False)
    assert "tree_depth" in idata["sample_stats"] or "depth" in idata["sample_stats"]
    assert_frequency(idata["posterior"]["tau"] < 1, compute_small_tau_mass(EFFECTS))
