"""The structured and shortened computations agree with NumPy's and SciPy's plain ones."""

from dataclasses import replace

import numpy as np
import pytest
import targets
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pymc_lowerbound.core.run import Chain
from pymc_lowerbound.laplace import student
from pymc_lowerbound.laplace.curvature import Hessian, Pattern, find_pattern, measure_hessian
from pymc_lowerbound.laplace.precision import factor_hessian
from pymc_lowerbound.laplace.typical import compute_median_and_spread

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 12), st.floats(0, 1), st.sampled_from([0, 1, 3]))
def test_precision_is_root_of_inverse_hessian(seed, size, banded_fraction, bandwidth):
    rng = np.random.default_rng(seed)
    banded, dense = map(np.sort, np.split(rng.permutation(size), [round(banded_fraction * size)]))
    columns = rng.uniform(-1, 1, (size, len(dense)))
    columns[dense] += columns[dense].T
    band = rng.uniform(-1, 1, (1 + bandwidth * bool(len(banded)), len(banded)))
    pattern = Pattern(banded, dense, len(band) - 1)
    hessian = Hessian(pattern, pattern.allocate_blocks())
    hessian.band[:], hessian.columns[:] = band, columns
    hessian = hessian.with_diagonal(rng.uniform(25, 50, size))
    precision, covariance, x = (
        factor_hessian(hessian, np.ones(size)),
        np.linalg.inv(hessian.matrix()),
        rng.random(size),
    )
    root = precision.spread(np.eye(precision.size)).T
    np.testing.assert_allclose(root @ root.T, covariance, atol=1e-12)
    np.testing.assert_allclose(precision.transform_gradient(x), x @ root, atol=1e-12)
    np.testing.assert_allclose(precision.whiten(precision.spread(x)), x, atol=1e-12)
    np.testing.assert_allclose(precision.covariance(dense), covariance[np.ix_(dense, dense)], atol=1e-12)
    assert precision.log_det == pytest.approx(-np.linalg.slogdet(covariance)[1])


@given(seeds, st.integers(4, 50), st.sampled_from([0, 1e6]))
def test_moments_and_quartiles_of_draws(seed, count, offset):
    draws = offset + np.random.default_rng(seed).normal(size=(count, 3)) * [1, 1e-3, 0]
    half, (mean, sd, jumps) = draws[count // 2 :], Chain(draws[0], draws=draws).later_moments
    np.testing.assert_allclose([mean, sd], [half.mean(axis=0), half.std(axis=0)], rtol=1e-6)
    np.testing.assert_allclose(jumps, (np.diff(half, axis=0) ** 2).sum(axis=0), rtol=1e-6)
    expected = [np.median(draws, axis=0), stats.iqr(draws, axis=0) / 1.35]
    np.testing.assert_allclose(compute_median_and_spread(draws), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("df", [1.0, 4.0, np.inf])
def test_student_draws_and_density(df):
    draws = student.draw_antithetic_pairs(2000, 3, df, np.random.default_rng(0))
    expected = stats.multivariate_t(np.zeros(3), df=df).logpdf(draws)
    np.testing.assert_allclose(student.compute_log_density(draws, df), expected)
    assert stats.kstest(draws[:2000, 0], stats.t(df).cdf).pvalue > 1e-4


def test_paired_series_have_banded_hessian():
    steps = 2.1 * np.eye(40) - np.eye(40, k=1) - np.eye(40, k=-1)
    matrix = np.kron(np.eye(2), steps) + np.kron([[1, 0.9], [0.9, 1]], np.eye(40))
    target = replace(targets.make_gaussian(matrix), variable=np.repeat([0, 1], 40))
    state, scale = target.state(np.ones(80)), np.ones(80)
    pattern = find_pattern(target, state, scale, 8)
    assert pattern.exact and pattern.cost < 8
    np.testing.assert_allclose(measure_hessian(target, state, scale, pattern).matrix(), matrix, atol=1e-9)
