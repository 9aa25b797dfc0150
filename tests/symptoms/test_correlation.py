"""Rank correlation between quantities."""

import numpy as np
import scipy

from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.symptoms.correlation import correlate_ranks


def test_correlations_match_spearman_and_are_zero_for_a_constant():
    values = np.random.default_rng(0).normal(size=(50, 5)).cumsum(axis=1).round() * [1, -1, 1, -1, 1]
    expected = np.abs(scipy.stats.spearmanr(values).statistic[:2, 2:])
    with suppress_warnings():
        actual = correlate_ranks(values[:, :2], np.c_[values[:, 2:], np.ones(50)])
    np.testing.assert_allclose(actual, np.c_[expected, np.zeros(2)])
