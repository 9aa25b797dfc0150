"""A confidence limit that assumes only that the terms are independent and bounded."""

import math

import scipy


def compute_chernoff_bound(mean: float, count: int, risk: float) -> float:
    r"""The largest :math:`p` with :math:`n \, \mathrm{KL}(\bar x \| p) \le -\log` risk.

    The terms must lie in [0, 1].
    """
    level = -math.log(risk) / count
    if mean < 1e-12:
        return -math.expm1(-level) + 1e-10

    def compute_excess(p: float) -> float:
        return mean * math.log(mean / p) + (1 - mean) * (math.log1p(-mean) - math.log1p(-p)) - level

    top = 1 - 1e-15
    if mean >= top or compute_excess(top) <= 0:
        return 1.0
    return float(scipy.optimize.brentq(compute_excess, mean, top))
