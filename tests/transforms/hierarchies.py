"""Hierarchies of many kinds, and changes of coordinates for them that need no compiler."""

from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.interop.graphs import INTERPRETED
from pymc_lowerbound.interop.model import FlatModel
from pymc_lowerbound.transforms import warp
from pymc_lowerbound.transforms.fit import fit_standardizer


def _correlated(size, centred):
    chol = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.HalfNormal.dist(1, shape=3))[0]
    if centred:
        return pm.MvNormal("pairs", pm.Normal("means", shape=3), chol=chol, shape=(size, 3)).sum(axis=1)
    return (chol @ pm.Normal("z", shape=(3, size))).sum(axis=0)


def _potential(size, mu, tau):
    latent = pm.Flat("latent", shape=size)
    pm.Potential("prior", pm.logp(pm.Normal.dist(mu, tau), latent))
    return latent


LATENT_PRIORS = {
    "normal": lambda n, mu, tau: pm.Normal("latent", mu, tau, shape=n),
    "student": lambda n, mu, tau: pm.StudentT("latent", 2, mu=mu, sigma=tau, shape=n),
    "laplace": lambda n, mu, tau: pm.Laplace("latent", mu, tau, shape=n),
    "gamma": lambda n, mu, tau: pt.log(pm.Gamma("latent", 1 + 1 / tau, pt.exp(-mu), shape=n)),
    "beta": lambda n, mu, tau: mu + pm.Beta("latent", 1 + 1 / tau, 2, shape=n),
    "dirichlet": lambda n, mu, tau: (
        mu + pm.Dirichlet("latent", np.array([1.0, 2, 3]) / tau, shape=(n, 3))[:, 0]
    ),
    "non-centred": lambda n, mu, tau: mu + tau * pm.Normal("z", shape=n),
    "horseshoe": lambda n, mu, tau: mu + pm.Normal("z", shape=n) * tau * pm.HalfCauchy("local", 1, shape=n),
    "nested": lambda n, mu, tau: pm.Normal(
        "latent", pm.Normal("upper", mu, pm.HalfNormal("sd"), shape=2)[np.arange(n) % 2], tau
    ),
    "walk": lambda n, mu, tau: (
        mu + pm.GaussianRandomWalk("latent", 0, tau, init_dist=pm.Normal.dist(), shape=n)
    ),
    "bounded scale": lambda n, mu, tau: pm.Normal(
        "latent", 0, pm.Uniform("sd", tau, tau + 1 + mu**2), shape=n
    ),
    "zero sum": lambda n, mu, tau: mu + pm.ZeroSumNormal("latent", tau, shape=n),
    "potential": _potential,
    "correlated": lambda n, mu, tau: mu + tau + _correlated(n, True),
    "correlated, non-centred": lambda n, mu, tau: mu + tau + _correlated(n, False),
}
LIKELIHOODS = {
    "normal": lambda mean, y: pm.Normal("y", mean, pm.HalfNormal("noise"), observed=y),
    "cauchy": lambda mean, y: pm.Cauchy("y", mean, 0.3, observed=3 * y),
    "binary": lambda mean, y: pm.Bernoulli("y", logit_p=mean, observed=y > 0),
    "two signs": lambda mean, y: pm.Normal("y", mean**2, 0.5, observed=y**2),
}


def hierarchy(latent, likelihood, size, seed=0):
    with pm.Model() as model:
        mean = LATENT_PRIORS[latent](size, pm.Normal("mu"), pm.LogNormal("tau", -0.5, 1))
        LIKELIHOODS[likelihood](mean, np.random.default_rng(seed).normal(size=size))
    return model


def interpreted(model):
    return FlatModel(model, {"mode": INTERPRETED})


def rough_points(flat, seed=0):
    """A change must be exact whatever points it was fitted to."""
    return flat.layout.flatten(flat.initial_point) + 0.5 * np.random.default_rng(seed).normal(
        size=(60, flat.layout.size)
    )


def standardise(flat, points, scale=1):
    """With a coarse warp, since an interpreted density is slow."""
    with suppress_warnings(), mock.patch.multiple(warp, _PROFILES=1, _GRID=9):
        return fit_standardizer(flat, flat.target(), points, flat.layout.slots[scale].index)[0]


def log_density(flat, change, rows):
    images, log_dets = change.with_jacobian(np.atleast_2d(rows))
    return np.array([flat.target().logp(x) for x in images]) + log_dets


def measured_log_det(change, y, step=1e-5):
    shifts = step * np.eye(len(y))
    return np.linalg.slogdet((change(y + shifts) - change(y - shifts)) / (2 * step))[1]
