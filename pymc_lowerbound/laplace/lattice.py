"""Changes of discrete coordinates that may lead to other values with mass."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, Index, copy_with, make_unit_vector
from ..core.density import LogDensity

_LARGEST_GROUP, _MAX_PARTNERS = 30, 60


def generate_small_changes(target: LogDensity, x: Array, k: int, rng: Generator) -> Iterator[Array]:
    """Yield changes of element `k`, alone and then with one other element."""
    unit = make_unit_vector(target.size, k)
    for step_length in (1, -1, 2, -2, 3, -3, 5, -5, 10, -10):
        yield step_length * unit
    others = np.setdiff1d(target.countable, k)
    nearest = others[np.argsort(np.abs(others - k), kind="stable")[:3]]
    for j in dict.fromkeys([*nearest, *rng.permutation(others)[:3]]):
        partner = make_unit_vector(target.size, j)
        yield from (unit - partner, partner - unit, unit + partner, -unit - partner)
        if abs(x[j] - x[k]) > 1:
            yield (x[j] - x[k]) * (unit - partner)


def generate_group_changes(target: LogDensity, x: Array, k: int, constant: Index) -> Iterator[Array]:
    """Yield changes of `k` with a growing group from `constant`, by greedy ascent."""
    others = constant[np.argsort(np.abs(constant - k), kind="stable")[1:_MAX_PARTNERS]]

    def compute_gains(base: Array, step_length: int) -> Array:
        logps = [target.logp(copy_with(base, j, x[j] + step_length)) for j in others]
        return np.array(logps) - target.logp(base)

    for step_length in (1, -1):
        change = step_length * make_unit_vector(target.size, k)
        if target.logp(x + change) == -math.inf:
            continue
        before = compute_gains(x, step_length)
        for _ in range(_LARGEST_GROUP):
            now = compute_gains(x + change, step_length)
            is_attracted = (now - before > 1) & (change[others] == 0)
            if not is_attracted.any():
                break
            change = copy_with(change, others[np.argmax(np.where(is_attracted, now, -np.inf))], step_length)
            yield change
