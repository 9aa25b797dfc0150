"""An unset or default nutpie option changes nothing, and an unknown kernel gives `unknown`."""

import json
import math

import numpy as np
import pymc as pm
import pytest
from models import SMALL, gaussian, needs_nutpie

import pymc_lowerbound as plb
from pymc_lowerbound.interop.external import read_external_setup, read_nutpie_options
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.interop.recording import _read_nutpie_scales

pytestmark = needs_nutpie

ATTRIBUTE = "inference_library_settings"
STEP_SIZE = "adapt_options.step_size_settings"
DEFAULTS_OF_0_17 = {
    "max_leapfrog_steps": None,
    "adapt_options.trajectory_kind": "Euclidean",
    "adapt_options.early_trajectory_kind": None,
    "adapt_options.gradient_clipping": None,
    "adapt_options.early_gradient_clipping": 1e6,
    "adapt_options.walnuts": None,
}


@pytest.fixture(scope="module")
def model():
    return gaussian(2)


@pytest.fixture(scope="module")
def trace(model):
    return pm.sample(model=model, nuts_sampler="nutpie", **SMALL)


def override_settings(trace, overrides):
    """Copy `trace` with the stored settings of nutpie 0.17 and `overrides`, keyed by dotted path."""
    trace = trace.copy(deep=True)
    stored = json.loads(trace["sample_stats"].attrs[ATTRIBUTE])
    stored["settings"].pop("trajectory_kind", None)
    for path, value in (DEFAULTS_OF_0_17 | overrides).items():
        *groups, key = path.split(".")
        settings = stored["settings"]
        for group in groups:
            settings = settings[group]
        settings[key] = value
    trace["sample_stats"].attrs[ATTRIBUTE] = json.dumps(stored)
    return trace


def read_stored_setup(model, trace):
    options = read_nutpie_options(trace["sample_stats"].attrs)
    return read_external_setup(FlatModel(model).layout, "nutpie", options, True)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"future_option": None, "adapt_options.future_option": None, f"{STEP_SIZE}.future_option": None},
        {"adapt_options.early_trajectory_kind": "ExactNormal", "adapt_options.early_gradient_clipping": 10.0},
        {"adapt_options.mass_matrix_options.store_future_statistic": True},
        {"max_energy_error": None},
    ],
)
def test_diagnose_ignores_stored_setting_without_effect(model, trace, overrides):
    report = plb.diagnose(override_settings(trace, overrides), model=model, random_seed=1)
    assert report.status == "clear", report


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("max_leapfrog_steps", 50),
        ("trajectory_kind", "ExactNormal"),
        ("adapt_options.trajectory_kind", "Microcanonical"),
        ("adapt_options.walnuts", {"max_step_halvings": 4}),
        ("adapt_options.gradient_clipping", 10.0),
        ("adapt_options.future_option", 0),
        ("adapt_options.future_group", {}),
        ("adapt_options.mass_matrix_future_option", "dense"),
        ("adapt_options.mass_matrix_options.future_option", True),
        (f"{STEP_SIZE}.future_option", 0.5),
        (f"{STEP_SIZE}.adapt_options.dual_average.future_option", 0.5),
        (f"{STEP_SIZE}.adapt_options.method", "PerDraw"),
        (f"{STEP_SIZE}.adapt_options.method", {"PerDraw": 0.5}),
    ],
)
def test_diagnose_is_unknown_for_unmodelled_stored_setting(model, trace, path, value):
    report = plb.diagnose(override_settings(trace, {path: value}), model=model, random_seed=1)
    assert report.status == "unknown", report
    assert path.rpartition(".")[2] in str(report.checks)


def test_stored_settings_configure_kernel(model, trace):
    overrides = {
        "maxdepth": 6,
        f"{STEP_SIZE}.jitter": None,
        f"{STEP_SIZE}.adapt_options.method": {"Fixed": 0.25},
        "adapt_options.mass_matrix_options.use_grad_based_estimate": False,
    }
    (block,) = read_stored_setup(model, override_settings(trace, overrides)).sampler
    assert (block.kernel.max_depth, block.kernel.step_size, block.kernel.jitter) == (6, 0.25, (1, 1))
    assert (block.tuning.accept, block.tuning.metric) == (None, "variance")


def test_low_rank_settings_are_modelled(model):
    trace = pm.sample(model=model, nuts_sampler="nutpie", nuts={"adaptation": "low_rank"}, **SMALL)
    assert read_stored_setup(model, trace).sampler[0].tuning.metric == "low rank"


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("options", "is_modelled"),
    [
        ({"walnuts": None, "gradient_clipping": None, "max_leapfrog_steps": None}, True),
        ({"walnuts": False, "microcanonical_trajectory": False, "early_gradient_clipping": 1e6}, True),
        ({"walnuts": True}, False),
        ({"walnuts": {}}, False),
        ({"gradient_clipping": 10.0}, False),
        ({"max_leapfrog_steps": 50}, False),
        ({"microcanonical_trajectory": True}, False),
        ({"check_turning": False}, False),
        ({"mass_matrix_future_option": "dense"}, False),
        ({"step_size_adapt_method": "per_draw"}, False),
    ],
)
def test_keyword_arguments_determine_kernel(model, options, is_modelled, finished):
    setup = read_external_setup(FlatModel(model).layout, "nutpie", options, finished)
    assert bool(setup.sampler) == is_modelled


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"step_size_adam_learning_rate": None, "max_step_size": math.pi}, "clear"),
        ({"mindepth": 1}, "unknown"),
    ],
)
def test_entry_points_agree_on_keyword_arguments(model, options, expected):
    arguments = SMALL | {"model": model, "nuts_sampler": "nutpie", "nuts": options, "draws": 1000}
    trace = plb.sample(**arguments)
    assert plb.Report.from_idata(trace).status == expected
    assert plb.check(**arguments).status == expected
    del trace["lowerbound"]
    assert plb.diagnose(trace, model=model, random_seed=1).status == expected


def test_stored_mass_matrix_holds_standard_deviations():
    with pm.Model():
        pm.Normal("x", sigma=[10, 0.1])
        options = {"nuts": {"store_mass_matrix": True}, "discard_tuned_samples": False}
        trace = pm.sample(nuts_sampler="nutpie", **options, **SMALL)
    np.testing.assert_allclose(_read_nutpie_scales(trace["warmup_sample_stats"]), [[10, 0.1]] * 2, rtol=0.2)
