"""Keeps impossible discrete values away from compiled code.

A discrete variable is often an index, and numba doesn't check indices: a value out of range can
crash the process. So each value beyond those already seen is first checked against the interpreted prior.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import Array, Index


class Guard:
    def __init__(self, log_prior: Callable[[Array], Any], index: Index, x: Array, classes: Index) -> None:
        self.min_value, self.max_value = np.where(classes, 0, -np.inf), np.where(classes, classes - 1, np.inf)
        self.log_prior, self.index = log_prior, index
        self.low, self.high = x[index], x[index]

    def allows(self, x: Array) -> bool:
        values = x[self.index]
        if (values < self.low).any() or (values > self.high).any():
            if (values < self.min_value).any() or (values > self.max_value).any():
                return False
            try:
                if not self.log_prior(x) > -np.inf:
                    return False
            except IndexError:
                return False
            self.low, self.high = np.minimum(self.low, values), np.maximum(self.high, values)
        return True
