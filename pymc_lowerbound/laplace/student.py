"""The standard multivariate Student t, which is the normal when `df` is infinite.

SciPy's factors a d × d identity on every call, which costs more than the density evaluations.
"""

import math

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array


def draw_antithetic_pairs(pairs: int, size: int, df: float, rng: Generator) -> Array:
    """Return 2 × `pairs` rows, of which the second half is the negative of the first."""
    white = rng.standard_normal((pairs, size))
    if df < math.inf:
        white /= np.sqrt(rng.chisquare(df, (pairs, 1)) / df)
    return np.concatenate([white, -white])


def compute_log_density(rows: Array, df: float = math.inf) -> Array:
    size, squares = rows.shape[1], np.einsum("ij,ij->i", rows, rows)
    if df == math.inf:
        return -0.5 * (squares + size * math.log(2 * math.pi))
    constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
    return constant - (df + size) / 2 * np.log1p(squares / df)
