"""Rank correlation between quantities."""

import numpy as np
import scipy

from ..core.arrays import Array

MIN_RANK_CORRELATION = 0.8
"""The rank correlation above which two quantities count as the same symptom."""


def correlate_ranks(first: Array, second: Array) -> Array:
    """Return |Spearman's ρ| over (column of `first`, column of `second`); 0 for a constant column.

    A vector as `first` gives a vector.
    `scipy.stats.spearmanr` would also correlate all pairs within `second`, which may be very wide.
    """
    left, right = (scipy.stats.zscore(scipy.stats.rankdata(values, axis=0)) for values in (first, second))
    return np.nan_to_num(np.abs(left.T @ right)) / len(first)
