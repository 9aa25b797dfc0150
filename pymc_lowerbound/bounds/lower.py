r"""Lower bounds on convergence from the probability :math:`A` of leaving a point.

They are from Brown and Jones, "Lower bounds on the rate of convergence for accept-reject-based
Markov chains". Each assumes a fixed kernel whose whole state is that point, and stays valid with
any upper limit in place of :math:`A` or of the atom :math:`\Pi(\{\theta\})`. Inputs are logs, since
:math:`1 - A` rounds to 1 just where the bounds matter.
"""

import math
from typing import Any

import numpy as np

MIXING_DISTANCE = 0.25
"""The total variation at which a chain counts as mixed, by convention."""


def select_log_accept(log_estimate: Any, log_upper: Any) -> Any:
    """Return `log_estimate`, or `log_upper` where no proposal was accepted and the estimate is 0."""
    return np.where(log_estimate == -math.inf, log_upper, log_estimate)


def compute_log_stay(log_accept: Any) -> Any:
    r""":math:`\log(1 - A)`."""
    with np.errstate(divide="ignore"):
        return np.log1p(-np.exp(np.minimum(log_accept, 0.0)))


def compute_stay_probability(log_accept: Any, steps: Any) -> Any:
    r""":math:`(1 - A)^t`."""
    return np.exp(steps * np.maximum(compute_log_stay(log_accept), -1e3))


def bound_total_variation(log_accept: Any, steps: Any, log_atom: Any = -math.inf) -> Any:
    r""":math:`\|P^t(\theta, \cdot) - \Pi\| \ge (1 - A)^t - \Pi(\{\theta\})`."""
    return np.maximum(compute_stay_probability(log_accept, steps) - np.exp(log_atom), 0.0)


def bound_log_steps(log_accept: float, distance: float, log_atom: float = -math.inf) -> float:
    r""":math:`t \ge \log(\delta + \Pi(\{\theta\})) / \log(1 - A)`, to get within :math:`\delta`."""
    threshold = distance + math.exp(log_atom)
    if threshold >= 1 or log_accept >= 0:
        return -math.inf
    log_rate = log_accept if log_accept < -30 else math.log(-compute_log_stay(log_accept))
    return math.log(-math.log(threshold)) - log_rate


def bound_log_spectral_gap(log_accept: float, log_mass: float = -math.inf) -> float:
    r"""gap :math:`\le a / (1 - m)`, for a point or set of mass :math:`m` with mean :math:`A = a`."""
    return float(log_accept - compute_log_stay(log_mass))


def compute_log_wasserstein_constant(log_peak_density: float, size: int) -> float:
    r""":math:`C_0 = \frac{d}{d+1} (s V_d)^{-1/d}`, where the normalised density is at most :math:`s`."""
    log_ball = size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
    return math.log(size / (size + 1)) - (log_peak_density + log_ball) / size


def bound_wasserstein(log_accept: Any, steps: Any, log_constant: Any, size: int) -> Any:
    r""":math:`W_1(P^t(\theta, \cdot), \Pi) \ge C_0 (1 - A)^{t (1 + 1/d)}`."""
    return np.exp(log_constant) * compute_stay_probability(log_accept, steps * (1 + 1 / size))


def bound_wasserstein_rate(log_accept: Any, size: int) -> Any:
    r""":math:`\rho \ge (1 - A)^{(d+1)/d}`, for a bounded density."""
    return compute_stay_probability(log_accept, 1 + 1 / size)


def compute_log_concentration_bounds(
    h: float, log_det_cov: float, log_det_hessian: float, min_curvature: float, size: int
) -> tuple[float, float]:
    r"""Upper bounds on :math:`\log A(\theta^*)` for a proposal :math:`N(\mu(\theta), hC)`.

    If Laplace's approximation holds within a factor of 2, and :math:`H \succeq (n / \lambda_0) I`,

    .. math:: A \le 2 \det(hCH)^{-1/2} \le 2 (\lambda_0 / (nh))^{d/2} \det(C)^{-1/2}.
    """
    shared = math.log(2) - 0.5 * (size * math.log(h) + log_det_cov)
    return shared - 0.5 * log_det_hessian, shared - 0.5 * size * math.log(min_curvature)
