"""Pre-run predictions against real runs.

python benchmarks/tuning.py POSTERIORDB scan|default|step-size|forecast
"""

import importlib.util
import sys

import arviz as az
import numpy as np
import pymc as pm
from posteriors import MODELS, QUIET, RUN, silence, timed, wells

import pymc_lowerbound as plb


def skewed(directory):
    pm.Gamma("rate", [2, 3, 5, 9], 1)
    pm.StudentT("shift", 7, shape=2)


def correlated(directory):
    pm.MvNormal("x", np.zeros(6), 0.7 ** np.abs(np.subtract.outer(range(6), range(6))))


POSTERIORS = {
    "wells": wells,
    "tiny": MODELS["tiny"],
    "skewed": skewed,
    "correlated": correlated,
    "gaussian_20": lambda directory: pm.Normal("x", 0, np.linspace(1, 2, 20)),
}


def ess_per_evaluation(step, start, draws):
    idata = pm.sample(draws, tune=0, chains=2, cores=1, step=step, initvals=start, random_seed=1, **QUIET)
    if not idata.sample_stats["accepted"].values.mean() > 0.003:
        return 0.0
    evaluations = idata.sample_stats["n_steps"].values.sum() if "n_steps" in idata.sample_stats else 2 * draws
    return min(float(ess.min()) for ess in az.ess(idata).data_vars.values()) / evaluations


def scan(directory):
    for name, build in POSTERIORS.items():
        with pm.Model():
            build(directory)
            warm = pm.sample(200, tune=300, chains=1, random_seed=1, **QUIET).posterior
            start = {key: values.values[0, -1] for key, values in warm.items()}
            size = sum(value.size for value in start.values())
            for make, draws in (
                (plb.RandomWalk, 2000 * max(5, size)),
                (plb.MALA, 5000),
                (pm.HamiltonianMC, 600),
            ):
                result = plb.scan(make(), random_seed=1, progressbar=False)
                grid = result.to_xarray()[result.setting].values
                real = np.array([ess_per_evaluation(result.step_at(value), start, draws) for value in grid])
                inside = (grid >= result.window[0]) & (grid <= result.window[1])
                ours = ess_per_evaluation(result.step_at(result.best), start, draws)
                print(
                    f"{name:12} {make.__name__:14} recommended gets {ours / real.max():4.0%} of the best; "
                    f"best in window: {inside[real.argmax()]}; under 1% yet in window: "
                    f"{(inside & (real < real.max() / 100)).sum()}",
                    flush=True,
                )


def warmed_up_efficiency(step, draws):
    """ESS per evaluation of a whole run, from the model's initial point."""
    idata = pm.sample(draws, tune=1000, chains=2, cores=1, step=step, random_seed=1, **QUIET)
    if any((values.std("draw") < 1e-12).any() for values in idata.posterior.data_vars.values()):
        return 0.0
    evaluations = idata.sample_stats["n_steps"].values.sum() if "n_steps" in idata.sample_stats else 2 * draws
    return min(float(ess.min()) for ess in az.ess(idata).data_vars.values()) / evaluations


def default(directory):
    """The recommendation against the step that was scanned."""
    kinds = {
        pm.Metropolis: 4000,
        plb.RandomWalk: 10_000,
        plb.MALA: 4000,
        pm.HamiltonianMC: 1000,
        pm.NUTS: 1000,
    }
    for name, build in POSTERIORS.items():
        with pm.Model():
            build(directory)
            for make, draws in kinds.items():
                step = make()
                ours = plb.scan(step, random_seed=1, progressbar=False).recommended
                ratio = (
                    1
                    if ours is step
                    else warmed_up_efficiency(ours, draws) / warmed_up_efficiency(step, draws)
                )
                print(
                    f"{name:12} {make.__name__:14} {ratio:.2f}",
                    "(the step itself)" * (ours is step),
                    flush=True,
                )


def step_size(directory):
    for name in ("tiny", "schools", "wells", "irt_2pl", "groups_1k", "skewed", "correlated"):
        with pm.Model():
            (MODELS | POSTERIORS)[name](directory)
            for library in ["pymc"] + ["nutpie"] * bool(importlib.util.find_spec("nutpie")):
                options = RUN | {"nuts_sampler": library, "cores": 1, "draws": 10}
                real = pm.sample(**options).sample_stats["step_size_bar"].values[:, 0]
                predicted = plb.check(**options).kernels["kernel_scale"].values[0, 0]
                print(
                    f"{name:12} {library:7} predicted / real step size: {predicted / np.median(real):.2f}",
                    flush=True,
                )


def forecast(directory):
    for h in (0.01, 1.0):
        with pm.Model():
            wells(directory)
            step = plb.RandomWalk(h=h, adapt=False)
            truth = plb.acceptance(step, random_seed=0).log_value
            for function in (plb.drift, plb.concentration):
                function(step)
                print(f"{function.__name__} on wells, h = {h}: {timed(function, step)[0]:.2f} s")
        errors = []
        for seed in range(5):
            with pm.Model():
                wells(directory, np.random.default_rng(seed).permutation(3020)[:302])
                errors.append(
                    plb.concentration(plb.RandomWalk(h=h, adapt=False), random_seed=0).forecast(10).log_value
                    / truth
                    - 1
                )
        print(
            f"h = {h}: log A = {truth:.2f}; errors of the forecasts from five random tenths: "
            f"{np.round(100 * np.array(errors), 1)}%"
        )


if __name__ == "__main__":
    silence()
    {"scan": scan, "default": default, "step-size": step_size, "forecast": forecast}[sys.argv[2]](sys.argv[1])
