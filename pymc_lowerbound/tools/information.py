"""Separate curvatures of the prior and the likelihood, and the prior mass near the likelihood's maximum."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, Index
from ..core.density import LogDensity
from ..laplace import student
from ..laplace.curvature import measure_hessian
from ..laplace.optimizer import maximize_log_density
from ..laplace.optimum import Optimum
from ..laplace.precision import Precision

RADII = np.logspace(-4, 0, 5)
_DRAWS = 200
"""For each radius, which gives its mass to about a tenth."""


@dataclass(frozen=True, eq=False)
class Split:
    target: LogDensity
    parts: Callable[[Array], tuple[float, Array, float, Array]]
    """The log prior and its gradient, then the log likelihood and its gradient."""
    observations: int

    def build_density(self, prior: float, likelihood: float) -> LogDensity:
        def compute_with_gradient(x: Array) -> tuple[float, Array]:
            log_prior, prior_grad, log_likelihood, likelihood_grad = self.parts(x)
            if not prior:
                # Outside the prior's support, 0 × −inf would spoil the likelihood.
                log_prior, prior_grad = 0.0, np.zeros(len(x))
            return (
                prior * log_prior + likelihood * log_likelihood,
                prior * prior_grad + likelihood * likelihood_grad,
            )

        return self.target.replace_function(compute_with_gradient)


@dataclass(frozen=True, eq=False)
class Information:
    """Curvatures at the posterior's mode, and the likelihood's own best fit."""

    posterior: Array
    likelihood: Array
    scale: Array
    """The posterior sds."""
    fit: Array
    gain: float
    """How much higher the log likelihood is at its fit than at the posterior's mode."""


def measure_information(split: Split, optimum: Optimum, precision: Precision) -> Information:
    likelihood = split.build_density(0, 1)
    state = likelihood.state(optimum.x)
    hessian = measure_hessian(likelihood, state, precision.scale, precision.pattern)
    root = precision.whiten(np.eye(precision.size)).T
    fit = maximize_log_density(likelihood, state, 200 * likelihood.gradient_cost, precision)
    gain = fit.logp - state.logp
    return Information(root.T @ root, hessian.matrix(), precision.marginal_scale, fit.x, gain)


def compute_data_fractions(information: Information, index: Index) -> tuple[Array, Array]:
    """Return the likelihood's fractions of the curvature over `index`, and their principal directions."""
    block = np.ix_(index, index)
    return scipy.linalg.eigh(information.likelihood[block], information.posterior[block])


def estimate_prior_masses(split: Split, information: Information, rng: Generator) -> tuple[Array, Array]:
    """Return log prior(K_ε) for each of `RADII`, and its error.

    The divergence from the fit is taken as the loss of log likelihood for each observation,
    which is exact for an exponential family.
    """
    fit, size, n = information.fit, len(information.fit), split.observations
    # The prior's curvature and the likelihood's are both diagonal along these directions.
    fractions, directions = compute_data_fractions(information, np.arange(size))
    data, prior = np.maximum(fractions, 0), np.maximum(1 - fractions, 0) + 1e-9
    top = split.parts(fit)[2]
    log_volume = np.linalg.slogdet(directions)[1]
    logs, errors = [], []
    for radius in RADII:
        scales = (data * (size + 1) / (2 * n * radius) + prior) ** -0.5
        noise = student.draw_antithetic_pairs(_DRAWS // 2, size, 4 + size, rng)
        values = [split.parts(x) for x in fit + (noise * scales) @ directions.T]
        split.target.counter.count += _DRAWS
        weights = np.array(
            [p if top - likelihood < n * radius else -np.inf for p, _, likelihood, _ in values]
        )
        log_proposal = student.compute_log_density(noise, 4 + size)
        weights = np.nan_to_num(weights, nan=-np.inf, neginf=-np.inf) - log_proposal
        weights = np.logaddexp(*np.split(weights, 2)) - math.log(2) + log_volume + np.log(scales).sum()
        logs.append(min(0.0, scipy.special.logsumexp(weights) - math.log(len(weights))))
        errors.append(math.sqrt(max((scipy.special.softmax(weights) ** 2).sum() - 1 / len(weights), 0)))
    return np.array(logs), np.array(errors)


def compute_log_covering(fractions: Array, observations: int) -> float:
    """Return the log count of balls, of divergence 0.01 per observation, that cover the prior's bulk."""
    ratios = np.clip(fractions, 0, 1 - 1e-12)
    return float(0.5 * np.log1p(ratios / (1 - ratios) / observations / 0.02).sum())
