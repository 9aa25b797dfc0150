"""pymc-marketing and pymc-extras. They pin an older PyMC, so these run in an environment of their own."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_lowerbound as plb

marketing = pytest.importorskip("pymc_marketing.mmm")
Prior = pytest.importorskip("pymc_extras.prior").Prior

RUN = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
PRICE_EFFECT = 0.3


@cache
def make_data():
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([pd.date_range("2024-01-01", periods=20, freq="W-MON"), list("abcde")])
    X = index.to_frame(index=False, name=["date", "geo"])
    X = X.assign(tv=rng.gamma(2, size=len(X)), price=rng.normal(size=len(X)))
    return X, (5 + X["tv"] / 2 + PRICE_EFFECT * X["price"] + rng.normal(0, 0.4, len(X))).rename("y")


def build_mmm():
    """Every geo has the same effect of price, so the centred prior of those effects is a funnel."""
    effect = Prior(
        "Normal", mu=Prior("Normal"), sigma=Prior("HalfNormal", sigma=0.1), dims=("geo", "control")
    )
    return marketing.MMM(
        date_column="date",
        channel_columns=["tv"],
        control_columns=["price"],
        target_column="y",
        dims=("geo",),
        adstock=marketing.NoAdstock(l_max=1),
        saturation=marketing.NoSaturation(priors={"beta": Prior("HalfNormal", dims="channel")}),
        model_config={"gamma_control": effect},
    )


def assert_price_effect(mmm):
    effects = mmm.idata["posterior"]["gamma_control"] * mmm.idata["constant_data"]["target_scale"]
    mean = effects.mean("geo")
    assert abs(mean.mean() - PRICE_EFFECT) < 4 * mean.std() < 0.3


def test_patched_fit_is_repaired_and_works_downstream(tmp_path):
    mmm, (X, y) = build_mmm(), make_data()
    with plb.patch_pymc(repair=True):
        mmm.fit(X, y, **RUN)
    mmm.save(str(tmp_path / "mmm.nc"))
    loaded = marketing.MMM.load(str(tmp_path / "mmm.nc"))
    report = plb.Report.from_idata(loaded.idata)
    assert report.status == "clear" and report.changes
    assert_price_effect(loaded)
    assert loaded.sample_posterior_predictive(X, progressbar=False)["y"].size == 2000 * len(X)
    pm.compute_log_likelihood(loaded.idata, model=loaded.model, progressbar=False)
    assert az.loo(loaded.idata).n_data_points == len(X)


def test_model_object_is_checked_diagnosed_and_repaired(tmp_path):
    mmm, (X, y) = build_mmm(), make_data()
    with pytest.raises(ValueError, match="build_model"):
        plb.check(model=mmm)
    mmm.build_model(X, y)
    assert 'Prior("Normal", ..., centered=False)' in plb.check(model=mmm, **RUN).findings[0].advice

    mmm.fit(X, y, **RUN)
    assert plb.diagnose(mmm.idata, model=mmm, random_seed=1).findings[0].variables == ("gamma_control_sigma",)
    with pytest.warns(plb.LowerBoundWarning, match="centered=False"):
        az.summary(mmm.idata, var_names=["gamma_control_sigma"])

    fix = plb.repair(mmm.idata, model=mmm, **RUN)
    with pytest.raises(TypeError, match="X=X, y=y"):
        fix.sample()
    fix.sample(X=X, y=y, random_seed=2, progressbar=False)
    mmm.save(str(tmp_path / "mmm.nc"))
    assert plb.Report.from_idata(marketing.MMM.load(str(tmp_path / "mmm.nc")).idata).changes == fix.changes
    assert_price_effect(mmm)

    # This fit replaces the posterior, and keeps the group `lowerbound`.
    mmm.fit(X, y, **RUN | {"draws": 50, "tune": 50})
    assert plb.Report.from_idata(mmm.idata).checks["kernel"].endswith("judges these")
