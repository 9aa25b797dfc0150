"""One law, for every sampler and option: the predicted, the recorded and the rebuilt kernel each stay at the
draws as often as the real sampler did, and take as many steps. Or else the report says `unknown`."""

import importlib.util
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from models import QUIET

import pymc_lowerbound as plb
from pymc_lowerbound.analysis.samplers import get_samplers
from pymc_lowerbound.api import pipeline
from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.core.budget import EvaluationCounter

RUN = {"draws": 500, "tune": 500, "chains": 2, "cores": 1, "random_seed": 1, **QUIET}


def build_external_options(library, **options):
    return {"nuts_sampler": library, "nuts": options}


def build_pymc_options(**options):
    return {"nuts_sampler": "pymc", **options}


# Each has its arguments, and the origins whose kernel may be unknown.
SAMPLERS = {
    "default": (build_pymc_options(), ""),
    "low target": (build_pymc_options(target_accept=0.6), ""),
    "dense": (build_pymc_options(init="jitter+adapt_full"), ""),
    "gradient metric": (build_pymc_options(init="jitter+adapt_diag_grad"), ""),
    "map": (build_pymc_options(init="map", max_treedepth=6), "rebuilt"),
    "advi": (build_pymc_options(init="advi", n_init=3000), "rebuilt"),
    "short warm-up": (build_pymc_options(tune=100), ""),
    "shallow": (build_pymc_options(nuts={"max_treedepth": 2}), "rebuilt"),
    "Metropolis": ({"step": pm.Metropolis}, ""),
    "HMC": ({"step": pm.HamiltonianMC}, ""),
    "MALA": ({"step": plb.MALA}, ""),
    "DEMetropolisZ": ({"step": pm.DEMetropolisZ, "tune": 3000}, ""),
    "tuned multiple": ({"step": lambda: pm.DEMetropolisZ(tune="lambda", lamb=30), "tune": 3000}, ""),
    "nutpie": (build_external_options("nutpie"), ""),
    "nutpie, low rank": (build_external_options("nutpie", low_rank_modified_mass_matrix=True), ""),
    "nutpie, fixed step": (build_external_options("nutpie", step_size_adapt_method="0.05"), ""),
    "nutpie, limits": (
        build_external_options("nutpie", step_size_jitter=0.5, maxdepth=2, max_energy_error=2.0),
        "rebuilt",
    ),
    "nutpie, least depth": (build_external_options("nutpie", mindepth=6), "predicted recorded rebuilt"),
    "numpyro": (build_external_options("numpyro"), ""),
    "numpyro, dense": (build_external_options("numpyro", dense_mass=True), ""),
    "numpyro, depths": (build_external_options("numpyro", max_tree_depth=(4, 2)), "rebuilt"),
    "blackjax, dense": (build_external_options("blackjax", is_mass_matrix_diagonal=False), ""),
}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a", 0, 3), 0.4, shape=2)
    return model


@pytest.fixture
def judged(monkeypatch):
    """The context of each diagnosis."""
    seen, run_checks = [], pipeline.run_checks
    monkeypatch.setattr(
        pipeline,
        "run_checks",
        lambda context, **options: seen.append(context) or run_checks(context, **options),
    )
    return seen


def measure_behaviour(sampler, target, points):
    """At these points, the fraction of transitions that stay, and the mean of log₂ of their evaluations."""
    rng, stays, costs = np.random.default_rng(0), [], []
    for x in points:
        moved, start = False, target.counter.count
        for kernel, part, state in (block.at(target, x) for block in sampler):
            moved |= (kernel.step(part, state, rng).state.x != state.x).any()
        stays.append(not moved)
        costs.append(np.log2(target.counter.count - start - 1))
    return np.mean(stays), np.mean(costs)


@pytest.mark.parametrize("name", SAMPLERS)
def test_kernel_matches_real_sampler_or_is_unknown(model, name, judged):
    options, may_be_unknown = SAMPLERS[name]
    if "nutpie" in name and not importlib.util.find_spec("nutpie"):
        pytest.skip("nutpie isn't installed")
    with model:
        step = options.get("step", lambda: None)
        reports = {"predicted": plb.check(**RUN | options | {"step": step()})}
        idata = plb.sample(**RUN | options | {"step": step()})
        reports["recorded"] = plb.Report.from_idata(idata)
        reports["reused"] = plb.diagnose(idata, step=step(), random_seed=1, extend_inferencedata=False)
        del idata["lowerbound"]
        reports["rebuilt"] = plb.diagnose(idata, step=step(), random_seed=1)
    chains = judged[1].run.chains
    stayed = np.mean([~chain.moved_at_all for chain in chains])
    for (origin, report), context in zip(reports.items(), judged, strict=True):
        if report.checks["kernel"] != "ran":
            assert origin.replace("reused", "recorded") in may_be_unknown, report
            assert report.status != "clear"
            continue
        assert "predicted" not in may_be_unknown
        target = replace(context.target, counter=EvaluationCounter())
        with suppress_warnings():
            pairs = zip(get_samplers(context), chains, strict=True)
            stays, depth = np.mean(
                [measure_behaviour(s, target, chain.draws[::3]) for s, chain in pairs if s], axis=0
            )
        # Beside Monte Carlo error, two warm-ups of one sampler differ by about this much.
        exact = report.kernels.attrs["origin"] == "recorded" and "DEM" not in name and "multiple" not in name
        error = np.sqrt(max(stayed * (1 - stayed), 0.01) * (1 / 333 + 1 / 1000))
        assert abs(stays - stayed) < 4 * error + (0 if exact else 0.12), origin
        if chains[0].depth is not None:
            # nutpie tests for a U-turn in its own way, and stops about half a doubling sooner.
            slack = 0.4 + 0.3 * ("nutpie" in name) + 0.5 * (not exact)
            assert abs(depth - np.mean([chain.depth for chain in chains])) < slack, origin
