"""The time to reach 1% error in A on `wells`, beside mhlb: python benchmarks/versus_mhlb.py POSTERIORDB

Both are given the mode, and compile time is left out.
"""

import sys

import mhlb
import numpy as np
import pymc as pm
import torch
from posteriors import silence, timed, wells, wells_data

import pymc_lowerbound as plb

CALLS = 30


def main(directory):
    silence()
    design, switched = (torch.tensor(array, dtype=torch.float64) for array in wells_data(directory))
    with pm.Model():
        wells(directory)
        mode = pm.find_MAP(progressbar=False, tol=1e-14)
        centre = torch.tensor(mode["beta"])

        def negative_log_density(shift):
            logit = design @ (centre + shift)
            return (torch.nn.functional.softplus(logit) - switched * logit).sum()

        for h in (1 / 3020, 0.01, 2.38**2 / 5):
            step = plb.RandomWalk(h=h, adapt=False)
            truth = plb.acceptance(step, mode, rtol=0.0005, random_seed=0).value
            runs = [timed(plb.acceptance, step, mode, random_seed=seed) for seed in range(CALLS)]
            ours, error = np.median([t for t, _ in runs]), np.std([found.value for _, found in runs]) / truth
            runs = [timed(mhlb.lb_rwm, negative_log_density, 5, h) for _ in range(CALLS)]
            values = np.array([1 - value for _, value in runs])
            theirs = np.median([t for t, _ in runs]) * (values.std(ddof=1) / truth / 0.01) ** 2
            print(
                (
                    f"h = {h:.3g}: A = {truth:.4g}. Ours: {1e3 * ours:.1f} ms, "
                    f"with an actual error of {error:.2%}. "
                ),
                end="",
            )
            usable = 0.5 < np.median(values) / truth < 2
            print(
                f"mhlb: {theirs:.2f} s, {theirs / ours:,.0f}× as long"
                if usable
                else f"mhlb's median is {np.median(values):.1g}"
            )


if __name__ == "__main__":
    main(sys.argv[1])
