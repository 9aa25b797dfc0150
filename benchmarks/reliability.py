"""`check`, `sample` and `diagnose` over many kinds of model: python benchmarks/reliability.py [names]

Every alarm is printed beside a reference run that is longer and has target_accept=0.99.
"""

import sys
import time

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from posteriors import QUIET, silence

import pymc_lowerbound as plb

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(60, 3)), np.linspace(0, 6, 25)
Y = X @ [1, -0.5, 0] + RNG.normal(size=60)
WAVE, GROUP = np.sin(T) + RNG.normal(0, 0.3, 25), np.repeat(np.arange(6), 10)
COUNTS, SERIES = (
    RNG.poisson(np.exp(1 + 0.4 * X[:, 0])),
    np.cumsum(RNG.normal(size=60)) * 0.3 + RNG.normal(size=60),
)
ORDERED = pm.distributions.transforms.ordered


def linear():
    return X @ pm.Normal("beta", 0, 2, shape=3)


def sd(name="sd"):
    return pm.HalfNormal(name, 2)


def kernel():
    return sd("height") ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("length", 5, 8))


def scanned():
    phi = pm.Uniform("phi", -1, 1)
    levels, _ = pytensor.scan(
        lambda y, last, phi: phi * last + (1 - phi) * y,
        [pt.as_tensor(SERIES[:-1])],
        [pt.zeros((), "float64")],
        [phi],
    )
    pm.Normal("y", levels, sd(), observed=SERIES[1:])


def nested():
    with pm.Model("inner"):
        mean = linear()
    pm.Normal("y", mean, sd(), observed=Y)


def with_coords(labels):
    pm.modelcontext(None).add_coord("group", labels)
    pm.Normal("y", pm.Normal("level", 0, 3, dims="group")[GROUP], sd(), observed=Y)


def lkj():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    pm.MvNormal("y", np.zeros(2), chol=chol, observed=X[:, :2])


def dependent_bounds():
    top = pm.Gamma("top", 8, 2)
    pm.Normal("y", pm.Uniform("below", 0, top), 1, observed=[1.0, 1.6, 0.7])


def gapped(values):
    return np.ma.masked_array(values, np.arange(len(values)) % 15 == 3)


MODELS = {
    "one_variable": lambda: pm.Beta("p", 3, 5),
    "one_discrete": lambda: pm.Poisson("k", 12),
    "only_discrete": lambda: pm.Normal(
        "y", pm.Categorical("k", [0.2, 0.5, 0.3]) + pm.Bernoulli("b", 0.4), 1, observed=1.3
    ),
    "binomial_size": lambda: pm.Binomial(
        "y", pm.Poisson("n", 40), pm.Beta("p", 20, 30), observed=[15, 18, 16]
    ),
    "robust": lambda: pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=linear(), sigma=sd(), observed=Y),
    "lasso": lambda: pm.Normal("y", X @ pm.Laplace("beta", 0, 1, shape=3), sd(), observed=Y),
    "quantile": lambda: pm.AsymmetricLaplace("y", q=0.7, mu=linear(), b=sd(), observed=Y),
    "negative_binomial": lambda: pm.NegativeBinomial(
        "y", pt.exp(1 + linear() / 4), pm.Gamma("alpha", 3, 0.5), observed=COUNTS
    ),
    "zero_inflated": lambda: pm.ZeroInflatedPoisson(
        "y", pm.Beta("psi", 2, 2), pm.Gamma("mu", 2, 1), observed=COUNTS * (Y > -1)
    ),
    "hurdle": lambda: pm.HurdleGamma(
        "y", pm.Beta("psi", 2, 2), pm.Gamma("a", 2, 1), pm.Gamma("b", 2, 1), observed=np.maximum(Y, 0)
    ),
    "beta_regression": lambda: pm.Beta(
        "y", mu=pm.math.sigmoid(linear() / 2), nu=pm.Gamma("nu", 3, 0.5), observed=1 / (1 + np.exp(-Y))
    ),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(linear() / 2), observed=Y > 0),
    "softmax": lambda: pm.Categorical(
        "y", logit_p=X @ pm.ZeroSumNormal("w", 1, shape=(3, 3)), observed=COUNTS % 3
    ),
    "ordinal": lambda: pm.OrderedLogistic(
        "y",
        linear(),
        pm.Normal("cuts", [-1, 1], 2, transform=ORDERED),
        observed=np.digitize(Y, [-1, 1]),
        compute_p=False,
    ),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(linear(), sd()), None, 1, observed=np.minimum(Y, 1)),
    "truncated": lambda: pm.Truncated(
        "y", pm.Normal.dist(pm.Normal("mean"), sd()), lower=-1, observed=Y[Y > -1]
    ),
    "weibull": lambda: pm.Weibull("y", pm.Gamma("shape", 2, 1), pm.LogNormal("scale"), observed=np.abs(Y)),
    "skew_normal": lambda: pm.SkewNormal(
        "y", mu=pm.Normal("mean"), sigma=sd(), alpha=pm.Normal("skew", 2, 1), observed=np.abs(Y)
    ),
    "circular": lambda: pm.VonMises(
        "y", pm.VonMises("angle", 0, 0.1), pm.Gamma("kappa", 2, 1), observed=np.angle(-np.exp(0.5j * Y))
    ),
    "zero_sum": lambda: pm.Normal(
        "y", pm.Normal("mean") + pm.ZeroSumNormal("level", 1, shape=6)[GROUP], sd(), observed=Y
    ),
    "dirichlet_multinomial": lambda: pm.DirichletMultinomial(
        "y", 20, pm.Gamma("a", 2, 0.5, shape=3), observed=RNG.multinomial(20, [0.5, 0.3, 0.2], 12)
    ),
    "stick_breaking": lambda: pm.Multinomial(
        "y", 50, pm.StickBreakingWeights("w", 2, 4), observed=[20, 12, 9, 5, 4]
    ),
    "lkj": lkj,
    "gp_marginal": lambda: pm.gp.Marginal(cov_func=kernel()).marginal_likelihood("y", T[:, None], WAVE, sd()),
    "gp_latent": lambda: pm.Bernoulli(
        "y", logit_p=pm.gp.Latent(cov_func=kernel()).prior("f", T[::2, None]), observed=WAVE[::2] > 0
    ),
    "gp_basis": lambda: pm.Normal(
        "y", pm.gp.HSGP([10], c=2, cov_func=kernel()).prior("f", T[:, None]), sd(), observed=WAVE
    ),
    "autoregressive": lambda: pm.AR(
        "y", pm.Normal("rho", 0, 0.5, shape=2), sd(), init_dist=pm.Normal.dist(0, 2, shape=2), observed=SERIES
    ),
    "scan": scanned,
    "random_walk": lambda: pm.Normal(
        "y",
        pm.GaussianRandomWalk("level", sigma=0.3, init_dist=pm.Normal.dist(), shape=60),
        sd(),
        observed=SERIES,
    ),
    "volatility": lambda: pm.Normal(
        "y", 0, pt.exp(0.1 * pt.cumsum(pm.Normal("z", shape=60)) + pm.Normal("base")), observed=Y
    ),
    "mixture": lambda: pm.NormalMixture(
        "y",
        pm.Dirichlet("w", [3, 3]),
        pm.Normal("means", [-1, 6], 2, transform=ORDERED),
        sd(),
        observed=Y + 7 * (GROUP > 3),
    ),
    "poisson_mixture": lambda: pm.Mixture(
        "y",
        pm.Dirichlet("w", [3, 3]),
        pm.Poisson.dist(pm.Gamma("rates", [3, 20], 1)),
        observed=COUNTS + 15 * (GROUP > 3),
    ),
    "imputed": lambda: pm.Normal("y", linear(), sd(), observed=gapped(Y)),
    "imputed_counts": lambda: pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=gapped(COUNTS)),
    "measurement_error": lambda: pm.Normal(
        "y", pm.Normal("slope") * pm.Normal("true", X[:, 0], 0.3), sd(), observed=Y
    ),
    "growth_curve": lambda: pm.Normal(
        "y",
        pm.LogNormal("top", 1, 0.5) * (1 - pt.exp(-pm.LogNormal("rate", 0, 0.5) * T)),
        sd(),
        observed=3 * (1 - np.exp(-T)) + WAVE / 4,
    ),
    "custom_logp": lambda: pm.CustomDist(
        "y",
        pm.CustomDist("mean", logp=lambda v: -(v**2) / 8),
        logp=lambda v, m: -((v - m) ** 2) / 4,
        observed=Y,
    ),
    "custom_dist": lambda: pm.CustomDist(
        "y",
        pm.Normal("mean"),
        sd(),
        dist=lambda m, s, size: pt.exp(pm.Normal.dist(m, s, size=size)),
        observed=np.exp(Y),
    ),
    "nested": nested,
    "dependent_bounds": dependent_bounds,
    "integer_coords": lambda: with_coords([10, 20, 30, 40, 50, 60]),
    "date_coords": lambda: with_coords(pd.date_range("2020-01-01", periods=6)),
    "float32": lambda: pm.Normal(
        "y", X.astype("f4") @ pm.Normal("beta", 0, 2, shape=3), sd(), observed=Y.astype("f4")
    ),
}


def diagnose_case(build):
    with pm.Model() as model:
        build()
        options = {"draws": 1000, "tune": 1000, "chains": 2, "cores": 1, "random_seed": 1, **QUIET}
        reports = {
            "check": plb.check(**options),
            "sample": plb.Report.from_idata(idata := plb.sample(**options)),
        }
        reports["diagnose"] = plb.diagnose(idata, random_seed=1, progressbar=False)
        for name, report in reports.items():
            for text in report.alarms():
                print(f"  {name}: {text}")
        if any(report.status in ("warn", "fail") for report in reports.values()):
            careful = {"target_accept": 0.99} if model.continuous_value_vars else {}
            for label, run in (
                ("this run", idata),
                ("reference", pm.sample(**options | careful | {"draws": 10_000})),
            ):
                implicated = next(
                    f.variables for report in reports.values() for f in report.findings if f.is_alarm
                )
                print(f"  {label}, {int(run.sample_stats.get('diverging', np.zeros(1)).sum())} divergences:")
                print(az.summary(run, var_names=list(implicated) or None).head(3).to_string())
    return [report.status for report in reports.values()]


def main(names):
    silence()
    clear = 0
    for name in names:
        start = time.perf_counter()
        with pytensor.config.change_flags(floatX="float32" if name == "float32" else "float64"):
            statuses = diagnose_case(MODELS[name])
        clear += set(statuses) == {"clear"}
        print(f"{name:22} {time.perf_counter() - start:5.1f} s  {' '.join(statuses)}", flush=True)
    print(f"{clear} of {len(names)} models are clear under all three")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))
