"""Brown and Jones's experiment: the random walk's rate on flat-prior logistic regression, as n grows.

At n = 400 the rules that shrink h level off at 0.890, 0.425 and 0.058, on average over data sets.
A mean over 50 of them has a standard error of 0.006, 0.009 and 0.002.

python examples/logistic_regression.py [DATA_SETS]
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import optimize, special

import pymc_lowerbound as plb

SIZE, ROWS = 10, (100, 200, 300, 400)
DATA_SETS = int(sys.argv[1]) if sys.argv[1:] else 50
RULES = {"0.1": lambda n: 0.1, "5/n": lambda n: 5 / n, "1/n": lambda n: 1 / n, "0.1/n": lambda n: 0.1 / n}


def fit(design, y):
    """The maximum-likelihood intercept and slopes; None if the classes are separated."""
    signed = np.column_stack([np.ones(len(y)), design]) * (2 * y - 1)[:, None]
    if optimize.linprog(np.zeros(SIZE + 1), -signed, -np.ones(len(y)), bounds=(None, None)).success:
        return None

    def loss(beta):
        return np.logaddexp(0, -signed @ beta).sum(), -special.expit(-signed @ beta) @ signed

    return optimize.minimize(loss, np.zeros(SIZE + 1), jac=True, tol=1e-8).x


def experiment(rng):
    rates, separated = np.full((len(RULES), len(ROWS), DATA_SETS), np.nan), 0
    with pm.Model():
        logit = pm.Data("intercept", 1.0) + pm.Data("x", np.zeros((1, SIZE))) @ pm.Flat("beta", shape=SIZE)
        pm.Bernoulli("y", logit_p=logit, observed=pm.Data("outcome", np.zeros(1, int)))
        steps = {(rule, n): plb.RandomWalk(h=h(n), adapt=False) for rule, h in RULES.items() for n in ROWS}
        plb.acceptance(steps["0.1", 100], {})
        start = time.perf_counter()
        for column, number in np.ndindex(len(ROWS), DATA_SETS):
            design = rng.uniform(-2, 2, (ROWS[column], SIZE))
            y = rng.binomial(1, special.expit(1 + design @ rng.normal(size=SIZE)))
            if (mode := fit(design, y)) is None:
                separated += 1
                continue
            pm.set_data({"x": design, "outcome": y, "intercept": mode[0]})
            for row, rule in enumerate(RULES):
                found = plb.acceptance(steps[rule, ROWS[column]], {"beta": mode[1:]}, random_seed=number)
                assert found.reliable
                rates[row, column, number] = 1 - found.value
    print(f"{np.isfinite(rates).sum()} estimates at 1% error took {time.perf_counter() - start:.1f} s.")
    print(f"{separated} of {len(ROWS) * DATA_SETS} data sets are separated, and have no mode.")
    return rates


if __name__ == "__main__":
    _, ax = plt.subplots(layout="constrained")
    for rule, rates in zip(RULES, experiment(np.random.default_rng(0)), strict=True):
        means, sds = np.nanmean(rates, axis=1), np.nanstd(rates, axis=1)
        errors = sds / np.sqrt(np.isfinite(rates).sum(axis=1))
        print(f"h = {rule:5}: mean 1 − A(θ*) = {means.round(4)} ± {errors.round(4)}")
        ax.errorbar(ROWS, means, sds, marker="o", label=f"h = {rule}")
    ax.set(xlabel="observations, n", ylabel="rate ρ ≥ 1 − A(θ*): mean ± sd over data sets", xticks=ROWS)
    ax.legend()
    ax.figure.savefig("logistic_regression.png", dpi=130)
