import numpy as np
import pymc as pm
import pytest
from models import gaussian
from ridge import ridge
from scipy import stats

import pymc_lowerbound as plb

Y = np.random.default_rng(0).normal(1.5, 1, 50)


def measure_concentration(prior, h=0.01):
    with pm.Model():
        pm.Normal("y", prior(), 1, observed=Y)
        return plb.concentration(plb.RandomWalk(h=h, adapt=False), random_seed=0)


def test_closed_forms_for_a_normal_mean():
    result = measure_concentration(lambda: pm.Normal("mean", 0, 2), h=0.5)
    data, curvature = result.to_xarray(), 50 + 1 / 4
    radius = np.sqrt(2 * data["epsilon"].values)
    exact = np.log(stats.norm(0, 2).cdf(Y.mean() + radius) - stats.norm(0, 2).cdf(Y.mean() - radius))
    assert (np.abs(data["log_prior_mass"] - exact) < 4 * data["log_prior_mass_error"]).all()
    assert data["curvature"].item() == pytest.approx(curvature)
    assert result.lambda0 == pytest.approx(50 / curvature)
    assert np.exp(result.log_bounds) == pytest.approx([2 / np.sqrt(0.5 * curvature)] * 2)
    assert result.forecast(10).value == pytest.approx((1 + 0.5 * 500.25) ** -0.5, rel=0.04)
    assert result.failing_size == pytest.approx(2e6, rel=0.8)
    assert result.holding_scale(10) == pytest.approx(0.05)
    assert all(condition.holds for condition in result.conditions.values())
    assert result.plot().get_xlabel() == "observations, n"


@pytest.mark.parametrize("prior", [lambda: pm.Normal("mean", -3, 0.1), lambda: pm.Uniform("mean", -1, 0.5)])
def test_prior_excluding_true_value_fails(prior):
    condition = measure_concentration(prior).conditions["prior"]
    assert (condition.holds, condition.variables) == (False, ("mean",))


def test_direction_that_the_data_do_not_identify():
    condition = measure_concentration(
        lambda: pm.Normal("a") + pm.Normal("b") + pm.Normal("c") * np.linspace(-1, 1, 50)
    ).conditions["identified"]
    assert (condition.holds, condition.variables) == (False, ("a", "b"))


def test_improper_priors():
    result = measure_concentration(lambda: pm.Flat("mean"))
    assert "undefined" in result.conditions["prior"].message
    assert result.conditions["proper"].holds
    assert measure_concentration(lambda: pm.Flat("a") + pm.Flat("b")).conditions["proper"].holds is False


def test_variables_that_grow_with_the_data_are_left_out():
    result = measure_concentration(lambda: pm.Normal("mean") + pm.Normal("each", 0, 0.5, shape=50))
    assert result.left_out == ["each"]
    assert result.forecast(4).value == pytest.approx((1 + 0.01 * 201) ** -0.5, rel=0.04)
    assert "each" in result.forecast(4).note


@pytest.mark.parametrize("make", [plb.RandomWalk, plb.MALA, pm.HamiltonianMC, pm.NUTS, pm.Metropolis])
def test_step_that_tunes_is_tuned_for_each_size(make):
    with ridge():
        result = plb.concentration(make(), random_seed=0)
    assert result.failing_size == np.inf
    assert result.forecast(100, rtol=0.05).value > 0.01
    assert "warm-up" in str(result)


def test_bounds_are_those_of_the_tuned_step():
    with ridge():
        result = plb.concentration(plb.RandomWalk(h=1e4), random_seed=0)
    assert result.forecast(1).value < np.exp(result.log_bounds[0])
    assert len(result.plot().lines) == 1


def test_forecast_arguments_are_validated():
    with gaussian(2):
        result = plb.concentration(plb.RandomWalk())
    for times in (0, -4, np.nan):
        for method in (result.forecast, result.holding_scale):
            with pytest.raises(ValueError, match="`times`"):
                method(times)
    with pytest.raises(ValueError, match="`rtol`"):
        result.forecast(10, rtol=0)


def test_without_observed_data():
    with gaussian(2):
        result = plb.concentration(plb.RandomWalk())
    assert result.conditions["prior"].holds is None
    assert result.conditions["proper"].holds
    with pytest.raises(ValueError, match="no observed data"):
        result.forecast(10)
    with pm.Model():
        pm.Potential("fit", -(pm.Normal("x") ** 2))
        assert "Potential" in plb.concentration(plb.RandomWalk()).conditions["identified"].message
