"""Models for the benchmarks. Real data come from posteriordb's `posterior_database` directory."""

import json
import logging
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pymc as pm

QUIET = {"progressbar": False, "compute_convergence_checks": False}
RUN = {"draws": 1000, "tune": 1000, "chains": 4, "random_seed": 1, **QUIET}


def silence():
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def load(directory, name):
    with zipfile.ZipFile(Path(directory) / "data" / "data" / f"{name}.json.zip") as archive:
        return {
            key: np.asarray(value) for key, value in json.loads(archive.read(archive.namelist()[0])).items()
        }


def wells_data(directory):
    data = load(directory, "wells_data")
    design = np.column_stack(
        [np.ones(3020), data["dist"] / 100, data["arsenic"], data["educ"] / 4, data["assoc"]]
    )
    return design, data["switched"]


def wells(directory, rows=slice(None)):
    design, switched = wells_data(directory)
    pm.Bernoulli("switched", logit_p=design[rows] @ pm.Flat("beta", shape=5), observed=switched[rows])


def tiny(directory):
    pm.Normal(
        "y",
        pm.Normal("mean", 0, 5),
        pm.HalfNormal("sd", 2),
        observed=np.random.default_rng(0).normal(size=20),
    )


def schools(directory):
    data = load(directory, "eight_schools")
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", theta, data["sigma"], observed=data["y"])


def diamonds(directory):
    data = load(directory, "diamonds")
    design = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    mean = pm.StudentT("intercept", 3, mu=8, sigma=10) + design @ pm.Normal("b", shape=24)
    pm.Normal("y", mean, pm.HalfStudentT("sigma", 3, 10), observed=data["Y"])


def election88(directory):
    data = load(directory, "election88")
    fixed = [
        np.ones(data["N"]),
        data["black"],
        data["female"],
        data["v_prev_full"],
        data["female"] * data["black"],
    ]
    logit = np.column_stack(fixed) @ pm.Normal("beta", 0, 5, shape=5)
    for name in ("age", "edu", "age_edu", "state", "region_full"):
        effect = pm.HalfNormal(f"sd_{name}", 1) * pm.Normal(f"z_{name}", shape=int(data[f"n_{name}"]))
        logit += effect[data[name] - 1]
    pm.Bernoulli("y", logit_p=logit, observed=data["y"])


def irt_2pl(directory):
    answers = load(directory, "irt_2pl")["y"]
    ability = pm.Normal("ability", shape=100)
    slope = pm.math.exp(pm.HalfNormal("sd_slope", 1) * pm.Normal("z_slope", shape=20))
    difficulty = pm.Normal("difficulty", pm.Normal("mean", 0, 5), pm.HalfCauchy("sd", 2), shape=20)
    pm.Bernoulli("y", logit_p=slope[:, None] * (ability - difficulty[:, None]), observed=answers)


def radon_all(directory):
    data = load(directory, "radon_all")
    county = pm.Normal("county", pm.Normal("mean", 0, 10), pm.HalfNormal("sd", 1), shape=int(data["J"]))
    level = county[data["county_idx"] - 1] + pm.Normal("floor", 0, 10) * data["floor_measure"]
    pm.Normal("y", level, pm.HalfNormal("noise", 1), observed=data["log_radon"])


def regression(rows):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, 4))
    y = rng.normal(design @ [1, -1, 0.5, 0], 1)
    pm.Normal("y", design @ pm.Normal("beta", 0, 5, shape=4), pm.HalfNormal("noise", 2), observed=y)


def hierarchy(groups):
    effect = pm.Normal("effect", pm.Normal("mean", 0, 5), pm.HalfNormal("sd", 2), shape=groups)
    pm.Normal("y", effect, 0.5, observed=np.random.default_rng(0).normal(0, 1.2, groups))


def survival(directory):
    times = np.random.default_rng(5).weibull(1.4, 60) * 3
    lifetime = pm.Weibull.dist(pm.LogNormal("shape", 0, 0.5), pm.LogNormal("scale", 1, 1))
    pm.Censored("time", lifetime, lower=None, upper=4, observed=np.minimum(times, 4))


def panel(directory):
    """Counts in 500 groups, with 10 rows for each."""
    rng, group = np.random.default_rng(6), np.arange(5000) // 10
    design = rng.normal(size=(5000, 3))
    counts = rng.poisson(np.exp(1 + rng.normal(0, 0.5, 500)[group] + design @ [0.2, -0.1, 0]))
    level = pm.Normal("level", pm.Normal("mean", 0, 2), pm.HalfNormal("sd", 1), shape=500)
    pm.Poisson("y", pm.math.exp(level[group] + design @ pm.Normal("beta", shape=3)), observed=counts)


MODELS = {
    build.__name__: build
    for build in (survival, panel, tiny, schools, wells, diamonds, election88, irt_2pl, radon_all)
} | {
    "rows_100k": lambda directory: regression(100_000),
    "rows_1m": lambda directory: regression(1_000_000),
    "groups_1k": lambda directory: hierarchy(1000),
    "groups_10k": lambda directory: hierarchy(10_000),
}
