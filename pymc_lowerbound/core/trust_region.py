"""A trust region, which keeps probes from values at which a black-box likelihood may hang or crash."""

import math
import time

import numpy as np

from .arrays import Array, Mask
from .density import LogDensity
from .outcome import Skipped

_NEGLIGIBLE = 100.0
"""In log density, beside the one unit for each coordinate by which typical points differ."""
_LOG_SCALE_STEP = 1.0
_SLOW_FACTOR, _SLOW_SECONDS = 50, 0.25
"""An evaluation is slow if it takes this many times the usual, and longer than a busy machine's pauses."""
GROWS_SLOW = "the likelihood grows slow at values that may hold mass"


class TrustRegion:
    """A box of values that were safe. It grows in steps, where the posterior or prior has mass."""

    def __init__(self, target: LogDensity, visited: Array, plausible: Array, transformed: Mask) -> None:
        """`visited` has rows that chains reach, and `plausible` rows from the prior."""
        self.target, self.max_step = target, np.where(transformed, _LOG_SCALE_STEP, np.inf)
        self.low, self.high = visited.min(axis=0), visited.max(axis=0)
        self.start, self.min_step = visited[-1], np.where(target.discrete, np.inf, 0.01)
        self.prior = np.quantile(plausible if len(plausible) else visited, [0.02, 0.98], axis=0)
        self.max_logp, self.usual_seconds = -math.inf, math.inf

    def _time_evaluation(self, x: Array) -> tuple[float, bool]:
        start = time.perf_counter()
        logp = self.target.logp(x)
        seconds = time.perf_counter() - start
        self.max_logp, self.usual_seconds = max(self.max_logp, logp), min(self.usual_seconds, seconds)
        return logp, seconds > max(_SLOW_SECONDS, _SLOW_FACTOR * self.usual_seconds)

    def allows(self, x: Array) -> bool:
        while True:
            step = np.maximum(np.minimum(self.high - self.low, self.max_step), self.min_step)
            waypoint = np.clip(x, self.low - step, self.high + step)
            if (waypoint == x).all():
                return True
            if self.usual_seconds == math.inf:
                self._time_evaluation(self.start)
            logp, slow = self._time_evaluation(waypoint)
            has_mass = logp > self.max_logp - _NEGLIGIBLE - len(x)
            if slow and has_mass:
                raise Skipped(GROWS_SLOW)
            grown = waypoint if has_mass else np.clip(waypoint, *self.prior)
            low, high = np.minimum(self.low, grown), np.maximum(self.high, grown)
            if slow or ((low == self.low) & (high == self.high)).all():
                return False
            self.low, self.high = low, high
