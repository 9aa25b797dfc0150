"""The estimate of A against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import stats
from targets import (
    COORDINATES,
    compute_hmc_log_acceptance,
    compute_jittered_log_acceptance,
    estimate_acceptance,
    integrate_walk_acceptance,
    make_gaussian,
    make_product,
    make_unit_metric,
)

from pymc_lowerbound.core.metric import Metric
from pymc_lowerbound.kernels.gaussian import LangevinKernel, RandomWalkKernel
from pymc_lowerbound.kernels.hamiltonian import HamiltonianKernel
from pymc_lowerbound.kernels.independence import IndependenceKernel
from pymc_lowerbound.kernels.metropolis import CoordinateMetropolisKernel, Increments

SIZES = [1, 10, 100, 1000]


def assert_close(found, log_truth):
    """Four times the asked error of 0.0025."""
    assert found.reliable
    assert abs(found.log_value - log_truth) < 0.01
    assert np.exp(log_truth) <= found.upper * (1 + 1e-9)
    assert found.upper <= 3 * max(np.exp(log_truth), found.floor)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("h", [0.01, 1, 2.98, 50])
def test_random_walk(size, h):
    assert_close(
        estimate_acceptance(RandomWalkKernel(make_unit_metric(size), h), make_product("normal", size)),
        -size / 2 * np.log1p(h),
    )


@pytest.mark.parametrize("size", [3, 1000])
def test_random_walk_on_a_correlated_gaussian(size):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(size, size)) / np.sqrt(size)
    precision, variances = factor @ factor.T + 0.1 * np.eye(size), rng.uniform(0.5, 2, size)
    found = estimate_acceptance(RandomWalkKernel(Metric(np.sqrt(variances)), 0.7), make_gaussian(precision))
    assert_close(found, -0.5 * np.linalg.slogdet(np.eye(size) + 0.7 * variances[:, None] * precision)[1])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("h", [0.3, 3.4])
def test_mala(size, h):
    assert_close(
        estimate_acceptance(LangevinKernel(make_unit_metric(size), h), make_product("normal", size)),
        -size / 2 * np.log1p(h**2 / 4),
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("step", "count"), [(0.5, 3), (1.7, 4)])
def test_hmc(size, step, count):
    kernel = HamiltonianKernel(make_unit_metric(size), step, path_length=step * (count + 0.5))
    assert_close(
        estimate_acceptance(kernel, make_product("normal", size)),
        compute_hmc_log_acceptance(size, step, count),
    )


@pytest.mark.parametrize("size", [1, 100, 1000])
def test_hmc_with_jitter(size):
    kernel = HamiltonianKernel(make_unit_metric(size), 1.2, (0.85, 1.15), path_length=5)
    assert_close(
        estimate_acceptance(kernel, make_product("normal", size)),
        compute_jittered_log_acceptance(size, 1.2, 5),
    )


@pytest.mark.parametrize("size", SIZES)
def test_independence(size):
    kernel = IndependenceKernel(np.zeros(size), Metric(np.full(size, 1.9)))
    assert_close(estimate_acceptance(kernel, make_product("normal", size)), -size * np.log(1.9))


@pytest.mark.parametrize("size", [1, 5, 100])
def test_elementwise_metropolis(size):
    h = np.geomspace(1e3, 1e9, size)
    kernel = CoordinateMetropolisKernel(Increments("Normal", np.sqrt(h), np.ones(size), np.zeros(size, bool)))
    assert_close(
        estimate_acceptance(kernel, make_product("normal", size)), np.log1p(-np.prod(1 - (1 + h) ** -0.5))
    )


@pytest.mark.parametrize("name", ["log_gamma", "t5", "cauchy"])
@pytest.mark.parametrize("x", [0.0, -3.0, 1.5])
def test_tiny_values_match_quadrature(name, x):
    truth = integrate_walk_acceptance(name, 1e15, x)
    assert truth < 1e-6
    assert_close(
        estimate_acceptance(RandomWalkKernel(make_unit_metric(1), 1e15), make_product(name, 1), [x]),
        np.log(truth),
    )


@pytest.mark.parametrize("name", ["logistic", "t5", "log_gamma"])
@pytest.mark.parametrize(("size", "h"), [(5, 400.0), (100, 4.0), (1000, 1.0)])
def test_products_that_are_not_gaussian(name, size, h):
    found = estimate_acceptance(RandomWalkKernel(make_unit_metric(size), h), make_product(name, size))
    assert_close(found, size * np.log(integrate_walk_acceptance(name, h)))


@pytest.mark.parametrize(("name", "size", "h"), [("normal", 3, 0.5), ("log_gamma", 4, 30.0), ("t5", 20, 3.0)])
def test_stated_error_covers_exact_value(name, size, h):
    log_truth = size * np.log(integrate_walk_acceptance(name, h))
    found = [
        estimate_acceptance(
            RandomWalkKernel(make_unit_metric(size), h), make_product(name, size), rtol=0.02, seed=s
        )
        for s in range(200)
    ]
    assert all(estimate.reliable for estimate in found)
    scores = np.array([abs(estimate.log_value - log_truth) / estimate.rel_error for estimate in found])
    for errors in (1, 2):
        assert (scores < errors).sum() >= stats.binom.ppf(1e-4, 200, 2 * stats.norm.cdf(errors) - 1)
    assert sum(estimate.upper < np.exp(log_truth) for estimate in found) <= stats.binom.isf(1e-4, 200, 0.01)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, "raise"])
def test_invalid_density_is_rejected(bad):
    from targets import make_target

    def logp(x):
        if x[0] > 0 and bad == "raise":
            raise FloatingPointError
        return bad if x[0] > 0 else COORDINATES["normal"][0](x[0])

    found = estimate_acceptance(
        RandomWalkKernel(make_unit_metric(1), 3.0), make_target(1, logp, lambda x: -x), [-1e-9], rtol=0.01
    )
    assert abs(found.value / 0.25 - 1) < 4 * found.rel_error
