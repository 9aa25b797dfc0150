"""Numerical checks that a bijector must pass before it is used."""

import itertools

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.outcome import Skipped
from .bijector import Bijector

_TAIL_SDS = 8.0
_MAX_LOGP_DROP = 200.0
"""Per coordinate. No chain goes lower, and floating point may fail there."""
_MAX_EXACT, _PROBES = 200, 64
_STEP, _DISPLACEMENT = 1e-3, 0.01
_POINT_COUNT, _MIN_MATCH_COUNT = 12, 4


def _require_round_trips(
    bijector: Bijector, target: LogDensity, points: Array, prior: list[Array], rng: Generator
) -> None:
    sd = points.std(axis=0) * bijector.moved
    tails = points[rng.integers(len(points), size=20)] + _TAIL_SDS * sd * rng.uniform(-1, 1, (20, len(sd)))
    far = np.vstack([points[:10], tails, *prior])
    round_trip = bijector(bijector.inverse(far))
    tolerance = 1e-3 * sd + 1e-6 * np.abs(far).max(axis=1, keepdims=True)
    lost = far[~(np.abs(round_trip - far) <= tolerance).all(axis=1)]
    if any(target.logp(x) > target.logp(points[0]) - _MAX_LOGP_DROP * len(x) for x in lost):
        raise Skipped("a point of the prior or of the tails didn't come back from the new coordinates")


def _check_jacobian(bijector: Bijector, y: Array, rng: Generator) -> bool | None:
    """Return whether the reported log Jacobian changes around `y` as finite differences do.

    Return None if rounding makes the result depend on the step, as it does under high curvature.
    """
    moved = np.flatnonzero(bijector.moved)
    exact = len(moved) <= _MAX_EXACT
    probes = np.zeros((len(moved) if exact else _PROBES, len(y)))
    probes[:, moved] = np.eye(len(moved)) if exact else rng.choice([-1, 1], (_PROBES, len(moved)))
    shift = _DISPLACEMENT * rng.choice([-1, 1], len(y)) * bijector.moved
    centres, stated = bijector.with_jacobian(np.array([y, y + shift, y - shift]))

    def measure_stretches(end: Array, step: float) -> Array:
        """Return each probe's stretch at `end` relative to `y`. They sum to the trace."""
        images = (bijector(end + step * probes) - bijector(end - step * probes)) / 2
        preimages = bijector.inverse(centres[0] + images) - bijector.inverse(centres[0] - images)
        return (preimages * probes).sum(axis=1) / (2 * step) / (1 if exact else _PROBES)

    terms = measure_stretches(y + shift, _STEP) - measure_stretches(y - shift, _STEP)
    error = 0.0 if exact else terms.std() * np.sqrt(_PROBES)
    tolerance = 6 * error + 0.02 * _DISPLACEMENT + 0.02 * np.abs(terms).sum()
    if (gap := abs(terms.sum() - (stated[1] - stated[2]))) < tolerance:
        return True
    coarse_terms = measure_stretches(y + shift, 3 * _STEP) - measure_stretches(y - shift, 3 * _STEP)
    return False if np.abs(coarse_terms - terms).sum() < gap / 100 else None


def verify_bijector(
    bijector: Bijector, target: LogDensity, points: Array, prior: list[Array], rng: Generator
) -> None:
    """Raise `Skipped` unless `bijector` is onto and reports its true Jacobian near the draws `points`."""
    _require_round_trips(bijector, target, points, prior, rng)
    test_points = bijector.inverse(points[rng.integers(len(points), size=_POINT_COUNT)])
    verdicts = (_check_jacobian(bijector, y, rng) for y in test_points)
    decided = (verdict for verdict in verdicts if verdict is not None)
    if sum(itertools.islice(decided, _MIN_MATCH_COUNT)) < _MIN_MATCH_COUNT:
        raise Skipped("the Jacobian of the new coordinates doesn't match finite differences")
