"""The random walk's bound as d and n grow together: python examples/growing_dimension.py

Each of d means has n = d² observations. A fixed h fails at once, h ∝ 1/n fails as d grows,
and h ∝ 1/(d n) holds.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_lowerbound as plb

SIZES = np.array([2, 5, 10, 20, 40, 80])
RULES = {"0.01": lambda d, n: 0.01, "1/n": lambda d, n: 1 / n, "5/(d n)": lambda d, n: 5 / (d * n)}

if __name__ == "__main__":
    _, ax = plt.subplots(layout="constrained")
    logs = {rule: [] for rule in RULES}
    with pm.Model():
        averages, count = pm.Data("averages", np.zeros(2)), pm.Data("count", 4.0)
        pm.Normal("y", pm.Flat("mean", shape=averages.shape), count**-0.5, observed=averages)
        for size in SIZES:
            pm.set_data({"averages": np.ones(size), "count": float(size**2)})
            for rule, h in RULES.items():
                logs[rule].append(plb.acceptance(plb.RandomWalk(h=h(size, size**2), adapt=False)).log_value)
    for number, (rule, h) in enumerate(RULES.items()):
        bound = np.minimum(np.log(2) - SIZES / 2 * np.log(SIZES**2 * h(SIZES, SIZES**2)), 0)
        print(f"h = {rule}: log10 A(θ*) =", (np.array(logs[rule]) / np.log(10)).round(2))
        ax.plot(SIZES, np.array(logs[rule]) / np.log(10), "o-", color=f"C{number}", label=f"h = {rule}")
        ax.plot(SIZES, bound / np.log(10), ":", color=f"C{number}")
    ax.plot([], [], ":", color="gray", label="the bound 2 (λ₀ / n h)$^{d/2}$")
    ax.set(xlabel="dimension d, with n = d²", ylabel="log₁₀ A(θ*) (estimate)")
    ax.legend()
    ax.figure.savefig("growing_dimension.png", dpi=130)
