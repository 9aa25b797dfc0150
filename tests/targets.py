"""Targets in plain NumPy, and the exact values of A on them."""

import numpy as np
from scipy import integrate, special

from pymc_lowerbound.core.density import LogDensity
from pymc_lowerbound.core.function import DensityFunction
from pymc_lowerbound.core.metric import Metric
from pymc_lowerbound.core.sampler import Block
from pymc_lowerbound.estimators.acceptance import estimate_block_acceptance

# Log density and its derivative. Each has its mode at 0.
COORDINATES = {
    "normal": (lambda x: -0.5 * x**2, lambda x: -x),
    "logistic": (lambda x: -x - 2 * np.logaddexp(0, -x), lambda x: -np.tanh(x / 2)),
    "t5": (lambda x: -3 * np.log1p(x**2 / 5), lambda x: -6 * x / (5 + x**2)),
    "cauchy": (lambda x: -np.log1p(x**2), lambda x: -2 * x / (1 + x**2)),
    "log_gamma": (lambda x: 2 * x - 2 * np.exp(x), lambda x: 2 - 2 * np.exp(x)),
}


def make_target(size, logp, grad, variable=None):
    variable = np.zeros(size, int) if variable is None else np.asarray(variable)
    function = DensityFunction(size, lambda x: (logp(x), grad(x)), logp)
    return LogDensity(function, np.zeros(size, bool), np.ones(size, bool), variable)


def make_product(name, size):
    logp, grad = COORDINATES[name]
    return make_target(size, lambda x: logp(x).sum(), grad)


def make_gaussian(precision):
    return make_target(len(precision), lambda x: -0.5 * x @ precision @ x, lambda x: -precision @ x)


def make_unit_metric(size):
    return Metric(np.ones(size))


def estimate_acceptance(kernel, target, x=None, rtol=0.0025, seed=0):
    x = np.zeros(target.size) if x is None else np.asarray(x, dtype=float)
    block = Block("block", np.arange(target.size), kernel)
    with np.errstate(all="ignore"):
        return estimate_block_acceptance(block, target, x, np.random.default_rng(seed), rtol, 3e6)


def integrate_walk_acceptance(name, h, x=0.0):
    """A for the random walk on one coordinate."""
    logp = COORDINATES[name][0]
    stretched = np.linspace(-1, 1, 400_001) * np.arcsinh(12 * np.sqrt(h) + abs(x))
    y = np.sinh(stretched)
    with np.errstate(over="ignore"):
        density = np.exp(np.minimum(0, logp(y) - logp(x)) - (y - x) ** 2 / (2 * h)) / np.sqrt(2 * np.pi * h)
    return integrate.simpson(density * np.cosh(stretched), x=stretched)


def compute_hmc_log_acceptance(size, step, count):
    angle = np.arccos(1 - step**2 / 2)
    return -size / 2 * np.log1p(step**4 * (np.sin(count * angle) / np.sin(angle)) ** 2 / 4)


def compute_jittered_log_acceptance(size, step, path):
    steps = step * (0.85 + 0.3 * (np.arange(400_000) + 0.5) / 400_000)
    logs = compute_hmc_log_acceptance(size, steps, np.maximum(1, np.floor(path / steps)))
    return special.logsumexp(logs) - np.log(len(steps))
