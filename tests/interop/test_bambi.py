"""Every entry point sees the model that Bambi's `fit` samples, and maps its trace back exactly."""

import arviz as az
import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from models import SMALL

import pymc_lowerbound as plb
from pymc_lowerbound.interop.bambi import read_sampled_posterior
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.interop.structure import find_hierarchy
from pymc_lowerbound.interop.trace import flatten_draws

OPTIONS = SMALL | {"nuts_sampler": "pymc"}
FIT_OPTIONS = SMALL | {"inference_method": "pymc", "draws": 50, "tune": 100}
INTERPRETED = {"mode": "FAST_COMPILE"}


def make_data(row_count=96):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(5, 1, row_count), "group": np.resize(list("abcdefgh"), row_count)})
    data["level"], data["choice"] = (rng.choice(list(labels), row_count) for labels in ("uvw", "pqr"))
    data["y"] = rng.normal(1 + 2 * data["x"])
    return data


def build_aliased_model():
    model = bambi.Model(bambi.Formula("y ~ x + (x|group)", "sigma ~ x"), make_data())
    model.build()
    model.set_alias({"mu": {"Intercept": "a", "x": "b", "1|group": "effect", "sigma": "sd"}})
    return model


MODELS = {
    "noncentred": lambda: bambi.Model("y ~ x + level + (level|group)", make_data()),
    "centred": lambda: bambi.Model("y ~ x + (1|group)", make_data(), noncentered=False),
    "raw_predictors": lambda: bambi.Model("y ~ x", make_data(), center_predictors=False),
    "aliases": build_aliased_model,
    "categorical": lambda: bambi.Model("choice ~ x + level + (1|group)", make_data(), family="categorical"),
}


def assert_log_density_matches(model, trace):
    flat = FlatModel(model, INTERPRETED)
    points = flatten_draws(flat, read_sampled_posterior(model, trace))[0][:10]
    actual = [flat.target(gradient=False).logp(point) for point in points]
    np.testing.assert_allclose(actual, trace["sample_stats"]["lp"].values[0, :10], rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_fit_result_maps_to_sampled_points(name):
    model = MODELS[name]()
    # The mapping needs only a few distinct points, so nothing is compiled.
    options = {"draws": 10, "tune": 10, "nuts": {"max_treedepth": 2}, "compile_kwargs": INTERPRETED}
    assert_log_density_matches(model, model.fit(**FIT_OPTIONS | options))


def test_backend_trace_keeps_its_intercept():
    model = bambi.Model("y ~ x", make_data())
    assert_log_density_matches(model, pm.sample(model=FlatModel(model).model, **OPTIONS))


def test_repair_samples_priors_set_after_build():
    model = bambi.Model("y ~ x + (1|group)", make_data(24), noncentered=False)
    model.build()
    model.set_priors({"x": bambi.Prior("Normal", mu=-3, sigma=0.05)})
    trace = plb.sample(model=model, repair=True, **OPTIONS)
    assert float(trace["posterior"]["x"].mean()) == pytest.approx(-3, abs=0.2)


def test_flat_model_follows_set_alias():
    assert {"a", "b"} <= set(FlatModel(build_aliased_model()).layout.free)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda model: model.set_priors({"x": bambi.Prior("Normal", mu=-3, sigma=0.05)}), "log density"),
        (lambda model: model.set_alias({"x": "slope"}), "no draws of 'slope'"),
    ],
)
def test_diagnose_rejects_fit_from_before_modification(modify, message):
    model = bambi.Model("y ~ x", make_data())
    trace = model.fit(**FIT_OPTIONS)
    modify(model)
    with pytest.raises(ValueError, match=message):
        plb.diagnose(trace, model=model)


@pytest.mark.parametrize(("noncentered", "expected"), [(True, set()), (False, {"1|group"})])
def test_hierarchy_reports_only_centred_effects(noncentered, expected):
    model = bambi.Model("y ~ x + (1|group)", make_data(), noncentered=noncentered)
    rewrites, centred = find_hierarchy(FlatModel(model))
    assert centred == {child for children in rewrites.values() for child in children} == expected


def test_patched_fit_keeps_its_draws_and_gets_advice_in_bambi_terms():
    model = bambi.Model("y ~ x + (1|group)", make_data(24), noncentered=False)
    options = SMALL | {"inference_method": "pymc"}
    with plb.patch_pymc():
        trace = model.fit(**options)
    np.testing.assert_allclose(
        trace["posterior"]["Intercept"], model.fit(**options)["posterior"]["Intercept"]
    )
    model.predict(trace)
    with pytest.warns(plb.LowerBoundWarning, match="noncentered=True"):
        az.summary(trace, var_names=["x"])
