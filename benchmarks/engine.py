"""The engine's first compile, and its NUTS beside nutpie's: python benchmarks/engine.py POSTERIORDB"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import nutpie
import pymc as pm
from posteriors import MODELS, RUN, silence, timed

import pymc_lowerbound as plb
from pymc_lowerbound.core.metric import Metric
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.kernels.nuts import NutsKernel

DRAW_COUNT = 3000


def measure_check(directory):
    """Print the CPU time of `check` on a failing model, which uses nearly every routine."""
    with pm.Model():
        MODELS["schools"](directory)
        start = time.process_time()
        plb.check(**RUN)
    print(time.process_time() - start)


def measure_first_compile(directory):
    """The first process fills PyTensor's cache. The second has an empty engine cache, and the third not."""
    command = [sys.executable, __file__, "--worker", directory]
    subprocess.check_output(command)
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        empty, filled = (
            float(subprocess.check_output(command, env=environment).split()[-1]) for _ in range(2)
        )
    print(f"First compile: {empty - filled:.1f} s. In a later process, `check` takes {filled:.1f} s.")


def compare_nuts(name, directory):
    """Both keep every draw. Ours has nutpie's step size, and a metric from nutpie's draws."""
    with pm.Model() as model:
        MODELS[name](directory)
    options = {"chains": 1, "tune": 300, "draws": DRAW_COUNT, "seed": 1, "progress_bar": False}
    compiled = nutpie.compile_pymc_model(model)
    trace = nutpie.sample(compiled, store_unconstrained=True, **options)
    short, long = (
        timed(nutpie.sample, compiled, **options | {"draws": count})[0] for count in (1, DRAW_COUNT)
    )
    stats = trace["sample_stats"]
    theirs, points = (long - short) / int(stats["n_steps"].sum()), stats["unconstrained_draw"].values[0]
    target = FlatModel(model).target()
    kernel = NutsKernel(Metric(points.std(axis=0)), float(stats["step_size"].mean()))
    state, rng = target.state(points[-1]), np.random.default_rng(1)
    kernel.run_chain(target, state, 10, rng)
    start_count = target.counter.count
    ours = timed(kernel.run_chain, target, state, DRAW_COUNT, rng)[0] / (target.counter.count - start_count)
    print(f"{name:10} nutpie {1e6 * theirs:6.2f} µs, ours {1e6 * ours:6.2f} µs: {ours / theirs:.2f}×")


if __name__ == "__main__":
    silence()
    if sys.argv[1] == "--worker":
        measure_check(sys.argv[2])
    else:
        for model_name in ("tiny", "schools", "wells", "groups_1k"):
            compare_nuts(model_name, sys.argv[1])
        measure_first_compile(sys.argv[1])
