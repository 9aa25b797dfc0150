"""Conditional shift moves leave the posterior invariant for any table."""

from dataclasses import replace

import numpy as np
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st
from targets import make_target

from pymc_lowerbound.kernels.conditional_shift import ConditionalShiftKernel, ConditionalTable

VALUES = np.arange(12)
CHANCES = scipy.stats.binom.pmf(VALUES, 11, 0.4)
SDS = np.exp(-0.4 * VALUES)


def logp(x):
    k = int(x[0])
    return np.log(CHANCES[k] / SDS[k]) - 0.5 * ((x[1] - k) / SDS[k]) ** 2 if k in VALUES else -np.inf


@settings(max_examples=6)
@given(st.sets(st.integers(0, 11), min_size=2), st.floats(0, 0.3), st.integers(0, 1000))
def test_conditional_shift_preserves_posterior(tabled, error, seed):
    rng, count, values = np.random.default_rng(seed), 1500, np.array(sorted(tabled))
    target = replace(make_target(2, logp, np.zeros_like), discrete=np.array([True, False]))
    means, log_sds = (
        column[:, None] + error * rng.normal(size=(len(values), 1))
        for column in (values, np.log(SDS[values]))
    )
    kernel = ConditionalShiftKernel(
        [ConditionalTable(0, np.array([1]), values * 1.0, rng.normal(size=len(values)), means, log_sds)]
    )
    ks = rng.choice(VALUES, count, p=CHANCES)
    starts = np.c_[ks, rng.normal(ks, SDS[ks])]
    ends = np.array([kernel.step(target, target.state(x, False), rng).state.x for x in starts])
    shifts = ends[:, 0] - ks
    # Each start is its own control, so the error is that of the moves alone.
    assert shifts.any() and abs(shifts.mean()) < 4 * shifts.std() / np.sqrt(count)
    assert scipy.stats.kstest((ends[:, 1] - ends[:, 0]) / SDS[ends[:, 0].astype(int)], "norm").pvalue > 1e-4
