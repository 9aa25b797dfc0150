"""The trapped mass against its definition, on hierarchical normal models: python benchmarks/trapped_mass.py

The truth is E (1 − A)^N for the run's own kernels, over exact posterior draws: τ by quadrature,
and the rest from their Gaussian conditionals. A comes from plain averages over a leapfrog of its own.
"""

import importlib.util
import itertools

import numpy as np
import pymc as pm
from posteriors import RUN, silence
from scipy import special, stats

import pymc_lowerbound as plb

JITTER = 0.1 * bool(importlib.util.find_spec("nutpie"))
"""Of the step size, under the default sampler."""
LOG_TAUS = np.linspace(-24, 4, 5601)
PRIORS = {
    "half-Cauchy": (pm.HalfCauchy, (2,), stats.halfcauchy(scale=2)),
    "log-normal": (pm.LogNormal, (-2, 3), stats.lognorm(3, scale=np.exp(-2))),
}
MODELS = [
    ("half-Cauchy", 8, 1.0),
    ("half-Cauchy", 20, 1.5),
    ("half-Cauchy", 100, 1.3),
    ("log-normal", 20, 2.4),
    ("log-normal", 50, 1.7),
]
"""The prior on τ, the number of groups, and the variance of the data. The noise alone would give 1."""


def marginal(y, prior):
    variance, n = 1 + np.exp(2 * LOG_TAUS), len(y)
    fit = -0.5 * ((n - 1) * np.log(variance) + np.log(variance + 25 * n) + y @ y / variance)
    return special.softmax(fit + prior.logpdf(np.exp(LOG_TAUS)) + LOG_TAUS)


def density(x, y, prior):
    """The log density and its gradient, for rows of (μ, log τ, θ)."""
    mu, log_tau, theta = x[:, :1], x[:, 1], x[:, 2:]
    z = (theta - mu) * np.exp(-log_tau)[:, None]

    def log_prior(t):
        return prior.logpdf(np.exp(t)) + t

    logp = (
        log_prior(log_tau)
        - len(y) * log_tau
        - 0.5 * (mu[:, 0] ** 2 / 25 + (z**2 + (y - theta) ** 2).sum(axis=1))
    )
    prior_slope, slope = (
        z * np.exp(-log_tau)[:, None],
        (log_prior(log_tau + 1e-5) - log_prior(log_tau - 1e-5)) / 2e-5,
    )
    return logp, np.column_stack(
        [
            prior_slope.sum(axis=1) - mu[:, 0] / 25,
            slope - len(y) + (z**2).sum(axis=1),
            y - theta - prior_slope,
        ]
    )


def estimate_stay_probability(x, scale, y, prior, draws, rng):
    """Unbiased, from one trajectory for each draw. Where NUTS is sticky, it leaves by its first steps or
    not at all.
    """
    point, momentum = np.tile(x, (draws, 1)), rng.standard_normal((draws, len(x)))
    scale = scale * (1 + JITTER * rng.uniform(-1, 1, (draws, 1)))
    logp, grad = density(point, y, prior)
    start, best, alive = logp - 0.5 * (momentum**2).sum(axis=1), np.zeros(draws), np.ones(draws, bool)
    for _ in range(3):
        momentum = momentum + 0.5 * scale * grad
        point = point + scale * momentum
        logp, grad = density(point, y, prior)
        momentum = momentum + 0.5 * scale * grad
        gain = logp - 0.5 * (momentum**2).sum(axis=1) - start
        alive &= gain > -1000
        best = np.maximum(best, np.where(alive, np.exp(np.minimum(gain, 0)), 0))
        if best.sum() > 20 or not alive.any():
            break
    return np.prod(1 - best)


def compute_true_mass(y, prior, scales, draws, rng):
    """Strata of the quantile of τ, finer towards small τ."""
    edges, cumulative, total = np.r_[0, np.geomspace(1e-4, 0.95, 120)], np.cumsum(marginal(y, prior)), 0.0
    for number, (low, high) in enumerate(itertools.pairwise(edges)):
        log_tau = np.interp(rng.uniform(low, high), cumulative, LOG_TAUS)
        tau2 = np.exp(2 * log_tau)
        mu = rng.normal(0, (len(y) / (1 + tau2) + 1 / 25) ** -0.5)
        theta = rng.normal((mu + tau2 * y) / (1 + tau2), np.sqrt(tau2 / (1 + tau2)))
        total += (high - low) * estimate_stay_probability(
            np.r_[mu, log_tau, theta], scales[number % len(scales)], y, prior, draws, rng
        )
    return total


def main(seeds=20):
    silence()
    rng = np.random.default_rng(0)
    for name, groups, variance in MODELS:
        distribution, parameters, prior = PRIORS[name]
        y, rows = stats.zscore(rng.normal(size=groups)) * np.sqrt(variance), []
        with pm.Model():
            theta = pm.Normal("theta", pm.Normal("mu", 0, 5), distribution("tau", *parameters), shape=groups)
            pm.Normal("y", theta, 1, observed=y)
            for seed in range(seeds):
                report = plb.Report.from_idata(plb.sample(**RUN | {"random_seed": seed}, cores=1))
                with np.errstate(all="ignore"):
                    truth = compute_true_mass(
                        y, prior, report.kernels["kernel_reach"].values, RUN["draws"], rng
                    )
                rows.append((truth, report.trapped_mass or np.nan, *(report.trapped_mass_interval or (0, 0))))
        truth, found, low, high = np.transpose(rows)
        print(
            f"{name:12} {groups:3} groups: truth {truth.min():.3f} to {truth.max():.3f}; of {seeds} seeds "
            f"{np.isnan(found).sum()} have no figure, "
            f"{(np.abs(np.log(found / truth)) < np.log(1.5)).sum()} are within a "
            f"factor of 1.5, and {((low <= truth) & (truth <= high)).sum()} are covered; "
            f"median ratio {np.nanmedian(found / truth):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
