"""Exact and leapfrog drift on a Gaussian, and the onset of divergences: python examples/leapfrog_drift.py"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_lowerbound as plb

LEAPFROGS = 8


def hmc(size):
    options = {"adapt_step_size": False, "step_rand": None, "path_length": size * (LEAPFROGS + 0.5)}
    return pm.HamiltonianMC(scaling=np.ones(1), step_scale=size, **options)


if __name__ == "__main__":
    figure, panels = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
    with pm.Model():
        pm.Normal("x")
        stable, unstable = (plb.drift(hmc(size), max_evals=50_000, random_seed=0) for size in (0.15, 2.05))
    exact = np.cos(0.15 * LEAPFROGS) ** 2
    print(f"Step size 0.15. The exact flow has λ = {exact:.4f} and b = {(1 - exact) / 2:.3f}.\n{stable}")
    print(f"\nStep size 2.05.\n{unstable}")
    stable.plot(panels[0]).axhline(exact, color="black", lw=0.8)
    panels[0].text(0.3, 0.5, "step size 0.15\nblack: the exact flow's λ", transform=panels[0].transAxes)
    stable.plot(panels[1], kind="bounds")
    unstable.plot(panels[2]).text(0.03, 0.05, "step size 2.05", transform=panels[2].transAxes)
    figure.savefig("leapfrog_drift.png", dpi=110)
