"""Time and memory as a hierarchy grows: python benchmarks/sizes.py [healthy] [trapped]

Each call runs in a new process, so that its peak memory is its own. Compiling is left out.
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pymc as pm
from posteriors import RUN, hierarchy, silence

import pymc_lowerbound as plb

RUN = RUN | {"chains": 2, "cores": 1, "draws": 300, "tune": 300}


def without_spread(groups):
    effect = pm.Normal("effect", pm.Normal("mean", 0, 5), pm.HalfNormal("sd", 2), shape=groups)
    noise = np.random.default_rng(0).normal(size=groups)
    pm.Normal("y", effect, 1, observed=noise / noise.std())


MODELS = {"healthy": (hierarchy, (10_000, 100_000)), "trapped": (without_spread, (100, 1000, 10_000))}


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_case(name, size, call, path):
    silence()
    with pm.Model():
        MODELS[name][0](int(size))
        if call == "sample":
            with open(path, "wb") as file:
                pickle.dump(pm.sample(**RUN), file, protocol=5)
            return
        plb.check(**RUN, max_evals=1)
        with open(path, "rb") as file:
            idata = pickle.load(file) if call == "diagnose" else None
        before, start = peak(), time.process_time()
        report = plb.check(**RUN) if idata is None else plb.diagnose(idata, random_seed=1, progressbar=False)
    print(
        f"{name:8}{int(size):8,} {call:9}{time.process_time() - start:6.1f} s, "
        f"{peak() - before:5.0f} MB more, {report.evaluations:7,} evaluations, "
        f"{report.status} {[finding.code for finding in report.findings]}",
        flush=True,
    )


def main(names):
    for name in names or MODELS:
        for size in MODELS[name][1]:
            with tempfile.TemporaryDirectory() as directory:
                for call in ("sample", "check", "diagnose"):
                    path = os.path.join(directory, "run.pickle")
                    subprocess.run(
                        [sys.executable, __file__, "--worker", name, str(size), call, path], check=True
                    )


if __name__ == "__main__":
    run_case(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main(sys.argv[1:])
