"""The independence sampler's exact Wasserstein rate: python examples/independence_rate.py

From where π/q is largest, the distance in the metric min(|x − y|, 1) is (1 − ε*)^t E min(|X − θ°|, 1).
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_lowerbound as plb

CHAINS, STEPS = 3000, np.arange(1, 16)

if __name__ == "__main__":
    _, ax = plt.subplots(layout="constrained")
    with pm.Model():
        pm.Normal("x")
        for width in (2, 4, 8):
            step = plb.Independence(proposal=stats.norm(0, width), rng=0)
            gap = np.exp(plb.check(step, random_seed=0).bounds["log_exact_gap"].values[0])
            print(f"Proposal sd {width}: ε* = {gap:.4f} (estimate), against {1 / width} exactly.")
            points, reached = [{"x": np.array(0.0)}] * CHAINS, []
            for _ in STEPS:
                points = [step.step(point)[0] for point in points]
                reached.append(np.mean([min(abs(point["x"]), 1) for point in points]))
            # min(|x|, 1) is the test function that attains the distance.
            whole = stats.norm.expect(lambda x: min(abs(x), 1))
            (line,) = ax.plot(STEPS, (1 - gap) ** STEPS * whole, label=f"proposal sd {width}: exact rate")
            ax.plot(STEPS, whole - np.array(reached), "o", color=line.get_color(), ms=4)
    ax.plot([], [], "o", color="gray", label=f"measured over {CHAINS:,} chains")
    ax.set(xlabel="steps, t", ylabel="Wasserstein distance", yscale="log", ylim=(0.01, 1))
    ax.legend()
    ax.figure.savefig("independence_rate.png", dpi=130)
