"""The tail shape of importance weights."""

from arviz_stats.base import array_stats

from ..core.arrays import Array

MAX_PARETO_K = 0.7
"""From this shape, a mean of the weights is unreliable."""


def estimate_pareto_k(log_weights: Array) -> float:
    """Return the shape that ArviZ's Pareto smoothing fits to `log_weights`."""
    # It takes log likelihoods, whose negatives are the log weights of leave-one-out.
    return float(array_stats.psislw(-log_weights)[1])
