"""A posterior that contracts, beside one whose prior lacks the truth: python examples/contraction.py"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import special

import pymc_lowerbound as plb

TRUTH, UPPER_BOUNDS = 1.5, (3.0, 1.0)

if __name__ == "__main__":
    y, grid = np.random.default_rng(0).normal(TRUTH, 1, 1000), np.linspace(0, 3, 1500)
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for ax, upper in zip(panels, UPPER_BOUNDS, strict=True):
        with pm.Model():
            pm.Normal("y", pm.Uniform("mean", 0, upper), 1, observed=y)
            result = plb.concentration(plb.RandomWalk(h=0.01, adapt=False), random_seed=0)
        print(f"Prior Uniform(0, {upper:g}):\n{result}\n")
        for n in (10, 100, 1000):
            density = special.softmax(np.where(grid < upper, -n * (grid - y[:n].mean()) ** 2 / 2, -np.inf))
            ax.plot(grid, density / density.max(), label=f"n = {n}")
        ax.axvline(TRUTH, color="gray", ls=":", label="truth")
        verdict = "covers the fit" if result.conditions["prior"].holds else "excludes the fit"
        ax.set(
            title=f"Uniform(0, {upper:g}) {verdict}", xlabel="mean", ylabel="posterior density, over its peak"
        )
    panels[1].legend()
    figure.savefig("contraction.png", dpi=130)
