"""Run the PyMC models of posteriordb to the usual gate: python benchmarks/posteriordb.py DB [DB ...]

Each DB is a `posterior_database` directory. Plain nutpie runs first, and a posterior on which that takes over
two minutes is left out. Where it passes the usual gate, `plb.sample(repair=True)` runs once. Where it fails,
that and every peer run with each seed. Times are CPU times on one core, and include compiling from an empty
PyTensor cache. A run passes if it meets the gate, and its means are within 4 standard errors of the reference
draws, where there are any. Results are appended to `--output`, so a later call continues an interrupted one.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import shutil
import signal
import tempfile
import zipfile
from functools import partial
from pathlib import Path

CACHE_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={CACHE_DIRECTORY.name}"

import arviz as az  # noqa: E402
import numpy as np  # noqa: E402
import nutpie  # noqa: E402
import pandas as pd  # noqa: E402
import scipy  # noqa: E402
from posteriors import RUN, load, silence  # noqa: E402

import pymc_lowerbound as plb  # noqa: E402
from pymc_lowerbound.interop.model import FlatModel  # noqa: E402

NUTPIE_OPTIONS = {
    "nutpie": {},
    "low rank": {"adaptation": "low_rank"},
    "small steps": {"target_accept": 0.99},
}
SYMMETRIC_MODELS = ("low_dim_gauss_mix_collapse", "normal_mixture", "normal_mixture_k", "ldaK2", "ldaK5")
"""Their components can exchange labels, so R-hat says nothing of the sampler. They are left out."""


PLAIN_SECONDS = 120


def measure_cpu_seconds():
    return sum(os.times()[:4])


def timed(function, *args, **kwargs):
    start = measure_cpu_seconds()
    result = function(*args, **kwargs)
    return measure_cpu_seconds() - start, result


def list_posteriors(directories):
    """A model that several directories hold is taken from the first."""
    names = set()
    for directory in directories:
        for path in sorted(directory.glob("posteriors/*.json")):
            posterior = json.loads(path.read_text()) | {"directory": directory}
            if (
                directory / "models/pymc" / f"{posterior['model_name']}.py"
            ).exists() and path.name not in names:
                names.add(path.name)
                yield posterior


def build_model(posterior):
    directory = posterior["directory"]
    module = runpy.run_path(str(directory / "models/pymc" / f"{posterior['model_name']}.py"))
    data = {
        key: value if value.ndim else value.item()
        for key, value in load(directory, posterior["data_name"]).items()
    }
    return (module.get("make_model") or module["model"])(data)


def find_largest_error(posterior, draws):
    """Return the largest difference from the reference's means in standard errors, or 0 without one."""
    path = (
        posterior["directory"]
        / f"reference_posteriors/draws/draws/{posterior['reference_posterior_name']}.json.zip"
    )
    if not path.exists():
        return 0.0
    with zipfile.ZipFile(path) as archive:
        chains = json.loads(archive.read(archive.namelist()[0]))
    errors = [0.0]
    for label in chains[0]:
        name, _, indices = label.rstrip("]").partition("[")
        index = [int(k) - 1 for k in indices.split(",") if k]
        if name in draws and draws[name].ndim == 2 + len(index):
            actual, expected = draws[name][:, :, *index], np.array([chain[label] for chain in chains])
            errors.append(abs(actual.mean() - expected.mean()) / np.hypot(az.mcse(actual), az.mcse(expected)))
    return float(np.nanmax(errors))


def grade_draws(posterior, model, draws, divergence_count):
    columns = [
        c
        for rv in model.free_RVs
        for c in np.moveaxis(draws[rv.name].reshape(*draws[rv.name].shape[:2], -1), 2, 0)
    ]
    columns = [column * 1.0 for column in columns if np.ptp(column * 1.0)] or [np.zeros((4, 10))]
    r_hat = max(float(az.rhat(column)) for column in columns)
    ess = min(
        min(float(az.ess(c, method="bulk")), float(az.ess(c, method="tail", prob=0.05))) for c in columns
    )
    passes_gate = bool(
        r_hat <= (1.01 if len(columns) <= 100 else 1.02) and ess >= 400 and not divergence_count
    )
    figures = {"r_hat": r_hat, "ess": ess, "divergences": int(divergence_count)}
    return figures | {"gate": passes_gate, "error": find_largest_error(posterior, draws)}


def read_trace(idata):
    stats = idata["sample_stats"]
    draws = {name: array.values for name, array in idata["posterior"].items()}
    return draws, stats["diverging"].sum() if "diverging" in stats else 0


def run_ours(posterior, seed):
    model = build_model(posterior)
    seconds, idata = timed(plb.sample, repair=True, model=model, **RUN | {"random_seed": seed, "cores": 1})
    report = plb.Report.from_idata(idata)
    figures = {"seconds": seconds, "status": report.status, "changed": bool(report.changes)}
    return figures | grade_draws(posterior, model, *read_trace(idata))


def double_draws(posterior, model, sample, seconds, extra_seconds):
    """Double the draws until a run passes, or the next would end over `extra_seconds` after the first.

    A longer run with the same seed repeats any divergence, so that ends it too. A peer that fails is charged
    all of `extra_seconds`, which is less than its time to the gate.
    """
    draw_count, first = 1000, None
    while True:
        duration, result = timed(sample, draw_count)
        seconds, figures = seconds + duration, grade_draws(posterior, model, *result)
        first = first or {"first_gate": figures["gate"], "first_seconds": seconds}
        limit = first["first_seconds"] + extra_seconds
        if figures["gate"] or figures["divergences"] or seconds + 2 * duration > limit:
            return figures | first | {"seconds": seconds if figures["gate"] else limit, "draws": draw_count}
        draw_count *= 2


def compile_nutpie(model):
    compiled = nutpie.compile_pymc_model(model)

    def sample(name, seed, draw_count):
        options = {"tune": 1000, "chains": 4, "cores": 1, "seed": seed, "progress_bar": False}
        return read_trace(nutpie.sample(compiled, draws=draw_count, **options | NUTPIE_OPTIONS[name]))

    return sample


def compile_owalnuts(model):
    import owalnuts

    target, size, *_ = owalnuts.from_pymc(model, gil_free=True)

    def sample(name, seed, draw_count):
        result = owalnuts.sample(target, size, draws=draw_count, seed=seed)
        values = FlatModel(model).constrain(np.concatenate(result.samples))
        draws = {name: array.reshape(4, draw_count, *array.shape[1:]) for name, array in values.items()}
        return draws, np.sum(result.divergent)

    return sample


def append_row(path, row):
    print(row, flush=True)
    with path.open("a") as file:
        file.write(json.dumps(row) + "\n")


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_in_process(function, cpu_seconds):
    """Call `function` in a fork, which ends after `cpu_seconds` of its own."""

    def run_with_limit():
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        function()

    process = multiprocessing.get_context("fork").Process(target=run_with_limit)
    process.start()
    process.join()


def clear_compile_cache():
    shutil.rmtree(cache := Path(CACHE_DIRECTORY.name, "numba"), ignore_errors=True)
    cache.mkdir()


class Comparison:
    """The runs on one posterior. A crash or a timeout is recorded as a failure."""

    def __init__(self, posterior, args):
        self.posterior, self.args = posterior, args

    def find_row(self, sampler, seed):
        key = {"posterior": self.posterior["name"], "sampler": sampler, "seed": seed}
        return next((row for row in read_rows(self.args.output) if key.items() <= row.items()), None)

    def record(self, sampler, seed, run, cpu_seconds):
        key = {"posterior": self.posterior["name"], "model": self.posterior["model_name"]}
        key |= {"sampler": sampler, "seed": seed}
        if not self.find_row(sampler, seed):
            run_in_process(lambda: append_row(self.args.output, key | run()), cpu_seconds)
        if not self.find_row(sampler, seed):
            append_row(self.args.output, key | {"gate": False, "seconds": cpu_seconds})

    def record_peer(self, name, seed, model, sample, compile_seconds):
        def sample_within_limit(draw_count):
            signal.setitimer(signal.ITIMER_PROF, limit if draw_count == 1000 else self.args.timeout)
            result = sample(name, seed, draw_count)
            signal.setitimer(signal.ITIMER_PROF, 0)
            return result

        limit = PLAIN_SECONDS if name == "nutpie" else PLAIN_SECONDS + self.args.extra_seconds
        arguments = self.posterior, model, sample_within_limit, compile_seconds, self.args.extra_seconds
        self.record(name, seed, partial(double_draws, *arguments), limit)

    def run_peers(self, compile_model, names, seeds):
        """Compile once, and charge each run with that time."""

        def compile_and_run():
            model = build_model(self.posterior)
            seconds, sample = timed(compile_model, model)
            for name, seed in pending:
                self.record_peer(name, seed, model, sample, seconds)

        if pending := [(name, seed) for seed in seeds for name in names if not self.find_row(name, seed)]:
            clear_compile_cache()
            run_in_process(compile_and_run, PLAIN_SECONDS)
        for name, seed in pending:
            self.record(name, seed, lambda: {"gate": False, "seconds": PLAIN_SECONDS}, PLAIN_SECONDS)

    def run(self):
        self.run_peers(compile_nutpie, ["nutpie"], [1])
        plain = self.find_row("nutpie", 1)
        if plain.get("first_seconds", np.inf) > PLAIN_SECONDS:
            return
        is_hard = not plain["first_gate"]
        seeds = range(1, 1 + (self.args.seeds if is_hard else 1))
        for seed in seeds:
            # Only the times on hard posteriors are compared, so the others may reuse nutpie's compile.
            if is_hard:
                clear_compile_cache()
            self.record("ours", seed, partial(run_ours, self.posterior, seed), self.args.timeout)
        if is_hard and not self.args.no_peers:
            self.run_peers(compile_nutpie, NUTPIE_OPTIONS, seeds)
            self.run_peers(compile_owalnuts, ["oWALNUTS"], seeds)


def print_tables(rows):
    table = pd.DataFrame(rows)
    table = table.assign(disagrees=lambda t: t["error"] > 4)
    converged = table[table["gate"]].groupby("posterior")["disagrees"].agg(["all", "size"])
    mistranslated = converged.index[converged["all"] & (converged["size"] > 1)]
    print("Left out, since every converged run disagrees with the reference draws:", list(mistranslated))
    table = table[~table["posterior"].isin(mistranslated)].assign(
        passes=lambda t: t["gate"] & ~t["disagrees"]
    )
    ours = table[table["sampler"] == "ours"]
    print(
        "Left out, since plain nutpie doesn't finish:", sorted({*table["posterior"]} - {*ours["posterior"]})
    )
    print(
        f"Ours passes {ours['passes'].sum()} of {len(ours)} runs on {ours['posterior'].nunique()} posteriors."
    )
    wrong = ours[(ours["status"] == "clear") & ours["disagrees"]]
    print("`clear` beside a disagreement:", list(wrong["posterior"]))
    failed = table.query("sampler == 'nutpie' and seed == 1 and first_gate == False")["posterior"]
    hard = table[table["posterior"].isin(set(failed) & set(ours["posterior"]))].groupby("sampler")
    print("Where plain nutpie fails the gate with the first seed:")
    print(hard.agg(runs=("passes", "size"), passes=("passes", "sum"), seconds=("seconds", scipy.stats.gmean)))
    pairs = hard.get_group("ours").merge(
        hard.get_group("nutpie"), on=["posterior", "seed"], suffixes=("", "_plain")
    )
    ratios = (pairs["seconds"] / pairs["first_seconds_plain"]).dropna()
    print(f"Ours takes {scipy.stats.gmean(ratios):.2f} times nutpie's first run, at most {ratios.max():.1f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("posteriordb.jsonl"))
    parser.add_argument("--only", nargs="+", help="names of posteriors")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--extra-seconds", type=float, default=120, help="for a peer's longer runs")
    parser.add_argument("--timeout", type=float, default=420, help="CPU seconds for one run")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    silence()
    for posterior in list_posteriors(args.directories):
        if posterior["model_name"] not in SYMMETRIC_MODELS and (
            not args.only or posterior["name"] in args.only
        ):
            Comparison(posterior, args).run()
    print_tables([row for row in read_rows(args.output) if not args.only or row["posterior"] in args.only])


if __name__ == "__main__":
    main()
