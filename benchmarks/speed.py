"""Time every public function: python benchmarks/speed.py POSTERIORDB

Each model runs in a new process. With --cold its PyTensor cache starts empty.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from unittest import mock

import arviz as az
import numpy as np
import pymc as pm
from posteriors import MODELS, QUIET, RUN, silence, timed

import pymc_lowerbound as plb
from pymc_lowerbound.interop import graphs
from pymc_lowerbound.interop.model import FlatModel

SHORT = {"diamonds": 300, "election88": 300, "rows_1m": 200, "groups_10k": 500}
"""Fewer draws and tuning steps, for models on which a default run takes minutes."""
SEEDED = {"random_seed": 1, "progressbar": False}


class Stopwatch:
    """Wraps a function, and accumulates its call count and time."""

    def __init__(self, owner, name):
        function, self.seconds, self.calls = getattr(owner, name), 0.0, 0

        def counted(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            self.seconds += time.perf_counter() - start
            self.calls += 1
            return result

        self.patch = mock.patch.object(owner, name, counted)

    def __enter__(self):
        self.patch.start()
        return self

    def __exit__(self, *error):
        self.patch.stop()


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name, call):
    """The first call may compile. The second is warm."""
    first, _ = timed(call)
    warm, result = timed(call)
    count = getattr(result, "evaluations", 0)
    print(
        f"  {name:14} first {first:6.2f} s  warm {warm:6.3f} s  "
        + (f"{count:6,} evaluations, {1e6 * warm / count:4.0f} µs each  " if count else "")
        + f"peak {peak():5.0f} MB  {getattr(result, 'status', '')}"
    )
    return warm


def sampling(options, plain):
    """A plain run, beforehand, also shows what recording the kernels costs inside `pm.sample`."""
    if plain:
        pm.sample(**options | {"draws": 10, "tune": 10, "chains": 1})
        plain = timed(pm.sample, **options)[0]
        print(f"  pm.sample      {plain:6.2f} s  peak {peak():5.0f} MB")
    with Stopwatch(pm, "sample") as sampler, Stopwatch(graphs, "compile_densities") as compiles:
        whole, idata = timed(plb.sample, **options)
    report = plb.Report.from_idata(idata)
    print(
        f"  plb.sample     {sampler.seconds:6.2f} s + {whole - sampler.seconds:.2f} s = "
        f"{whole / sampler.seconds:.3f}×{f', and {whole / plain:.2f}× the plain run' if plain else ''}  "
        f"{compiles.calls} more compiles  {report.evaluations:,} evaluations  peak {peak():5.0f} MB  "
        f"{report.status} {[finding.code for finding in report.findings]}"
    )
    return sampler.seconds, idata


def profile(name, args):
    draws = args.draws or SHORT.get(name, 1000)
    options = RUN | {"cores": args.cores, "draws": draws, "tune": min(draws, 1000)}
    print(f"{name}: PyMC {pm.__version__}, 4 × ({options['tune']} + {draws}) draws, cores={args.cores}")
    with pm.Model():
        MODELS[name](args.directory)
        pilot, idata = sampling(options, args.plain)
        table, ours = timed(plb.summary, idata)[0], timed(plb.Report.from_idata, idata)[0]
        print(f"  summary        {table:.2f} s, of which ours is {ours:.4f} s")
        print(f"  plot           {timed(plb.plot_acceptance, idata)[0]:.2f} s")
        flat = FlatModel()
        points = np.tile(flat.layout.flatten(flat.initial_point), (100, 1))
        seconds = min(timed(flat.target().evaluate_rows, points)[0] for _ in range(3))
        print(f"  gradient       {1e6 * seconds / len(points):.1f} µs")
        measure("diagnose", lambda: plb.diagnose(idata, **SEEDED))
        check = measure("check", lambda: plb.check(**options))
        print(f"  the pilot run takes {(pilot + table) / check:.0f}× as long as check")
        measure("repair", lambda: plb.repair(idata, **options))
        if args.no_tools:
            return
        step, point = plb.MALA(), {key: value.values[0, -1] for key, value in idata.posterior.items()}
        with Stopwatch(plb.Monitor, "_run_checkpoint") as probes:
            pm.sample(draws, step=plb.Monitor(step), tune=options["tune"], chains=1, random_seed=1, **QUIET)
        print(f"  Monitor(MALA)  {probes.seconds:.3f} s of probes for each chain")
        step.reset_tuning()
        measure("acceptance", lambda: plb.acceptance(step, point, rtol=0.05, max_evals=1000, **SEEDED))
        fewer = {"max_evals": 1000} if name == "rows_1m" else {}
        measure("scan", lambda: plb.scan(step, **fewer, **SEEDED))
        measure("couple_chains", lambda: plb.couple_chains(idata=idata, **SEEDED))
        measure("drift", lambda: plb.drift(step, **fewer, **SEEDED))
        measure("concentration", lambda: plb.concentration(step, **SEEDED))


def draw_times(step):
    """Each draw after tuning, with PyMC's recording of it."""
    stamps = []
    options = {"tune": 300, "chains": 1, "random_seed": 1, **QUIET}
    pm.sample(1000, step=step, callback=lambda **_: stamps.append(time.perf_counter()), **options)
    return np.diff(stamps[300:])


def monitor_and_steps(directory):
    with pm.Model():
        MODELS["wells"](directory)
        for make in (pm.Metropolis, pm.NUTS):
            # The draws are the same each time, so each one's least time is free of the machine's noise.
            turns = [(draw_times(make()), draw_times(plb.Monitor(make()))) for _ in range(5)]
            bare, monitored = np.min(turns, axis=0).mean(axis=1)
            print(
                f"Monitor({make.__name__}) on wells: {1e6 * (monitored - bare):+.0f} µs, "
                f"or {monitored / bare - 1:+.1%}, for each draw"
            )
        rates = {}
        for make in (pm.Metropolis, plb.RandomWalk, plb.MALA):
            pm.sample(10, tune=10, chains=1, step=(step := make()), progressbar=False)
            seconds, idata = timed(pm.sample, step=step, cores=1, **RUN)
            rates[make] = float(az.ess(idata)["beta"].min()) / seconds
            print(
                f"{make.__name__} on wells: {seconds:.1f} s, {rates[make]:.1f} ESS/s, "
                f"{rates[make] / rates[pm.Metropolis]:.0f}× pm.Metropolis"
            )
        plb.check(step := pm.Metropolis())
        print(f"check(pm.Metropolis()) on wells: {timed(plb.check, step)[0]:.2f} s")


def import_time():
    """Twice, since the first import may write the bytecode that an installer would have."""
    script = (
        "import sys, time, pymc, arviz; sys.dont_write_bytecode = False; start = time.perf_counter(); "
        "import pymc_lowerbound; print(f'import: {time.perf_counter() - start:.3f} s')"
    )
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--models", nargs="+", default=[*MODELS, "steps"], choices=[*MODELS, "steps"])
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--draws", type=int, help="for each chain")
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--no-tools", action="store_true", help="only sample, diagnose and check")
    parser.add_argument("--plain", action="store_true", help="time a plain pm.sample too")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    silence()
    if args.worker == "steps":
        monitor_and_steps(args.directory)
        import_time()
    elif args.worker:
        profile(args.worker, args)
    else:
        for name in args.models:
            with tempfile.TemporaryDirectory() as cache:
                flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}"} if args.cold else {}
                command = [sys.executable, "-u", *sys.argv, "--worker", name]
                subprocess.run(command, env=os.environ | flags, check=True)


if __name__ == "__main__":
    main()
