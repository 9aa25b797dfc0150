"""What `plb.sample` adds to `pm.sample`, with warm caches: python benchmarks/cost.py CORES|slow"""

import sys
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from cases import CASES
from posteriors import QUIET, RUN, silence, timed
from pytensor.graph import Apply, Op

import pymc_lowerbound as plb


class SlowLikelihood(Op):
    def make_node(self, x):
        return Apply(self, [pt.as_tensor_variable(x)], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        time.sleep(0.5)
        outputs[0][0] = np.asarray(-0.5 * inputs[0] ** 2)


def compare(name, options, repeats=3):
    """Whether the cost is within 1.2 times, or 1 s more, by the best of a few turns."""
    plb.sample(**options | {"draws": 20, "tune": 20, "chains": 1, "max_evals": 1})
    turns = [(timed(pm.sample, **options)[0], *timed(plb.sample, **options)) for _ in range(repeats)]
    plain, ours, idata = min(turn[0] for turn in turns), min(turn[1] for turn in turns), turns[0][2]
    report = plb.Report.from_idata(idata)
    print(
        f"{name:32} {plain:6.1f} s, {ours - plain:+5.1f} s, {ours / plain:.2f}×; "
        f"{report.evaluations:,} of {report.max_evals:,} evaluations; {report.status}",
        flush=True,
    )
    return ours <= max(1.2 * plain, plain + 1)


def main(choice):
    silence()
    if choice == "slow":
        with pm.Model():
            pm.Potential("fit", SlowLikelihood()(pm.Normal("x", 0, 5)))
            compare(
                "0.5 s likelihood", {"draws": 40, "tune": 20, "chains": 2, "cores": 1, **QUIET}, repeats=1
            )
        return
    within = 0
    for case in CASES:
        with pm.Model():
            within += compare(case.name, RUN | {"cores": int(choice)} | (case.build() or {}))
    print(f"{within} of {len(CASES)} are within 1.2 times, or 1 s more")


if __name__ == "__main__":
    main(sys.argv[1])
