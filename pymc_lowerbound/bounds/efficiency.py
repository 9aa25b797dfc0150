"""Ceilings on the effective sample size, from floors on the autocorrelation time τ."""

from typing import Any

import numpy as np


def bound_time_by_jumps(variance: Any, mean_square_jump: Any) -> Any:
    r""":math:`\tau(f) \ge 4 \operatorname{Var} f / E (f(X_1) - f(X_0))^2 - 1`, for a reversible kernel."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(mean_square_jump > 0, 4 * variance / mean_square_jump - 1, np.inf)


def bound_time_by_stays(squared_deviation: Any, stays: Any, draws: int) -> Any:
    r""":math:`\tau(f) \ge E[\bar f^2 (1 - A) / A] / \operatorname{Var} f`, for any kernel.

    Rows are posterior points, and `stays` is :math:`(1 - A) / A` at each. It is capped at the
    number of draws, or a tail without mass would make the bound infinite.
    """
    with np.errstate(invalid="ignore"):
        return (squared_deviation * np.minimum(stays, draws)).mean(axis=0) / squared_deviation.mean(axis=0)


def compute_ess_ceiling(time: Any, draws: int) -> Any:
    return np.maximum(1.0, draws / np.maximum(time, 1e-3))
