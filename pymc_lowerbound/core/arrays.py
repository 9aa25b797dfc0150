"""The array types, and small operations on flat points."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Index = NDArray[np.intp]
"""Indices into the flat vector."""
type Mask = NDArray[np.bool_]

NO_INDEX: Index = np.zeros(0, np.intp)


_MIN_POINTS, _MAX_FLOATS = 150, 500_000
"""A wide model keeps fewer points, since every pass over them costs more than its density does."""


def thin_rows(draws: Array, max_count: int, min_count: int = _MIN_POINTS) -> Array:
    count = int(np.clip(_MAX_FLOATS / draws.shape[1], min_count, max_count))
    return draws[:: -(-len(draws) // count)]


def make_unit_vector(size: int, coordinate: int | np.integer) -> Array:
    return copy_with(np.zeros(size), coordinate, 1)


def copy_with(x: Array, coordinate: int | np.integer | Index, value: float | Array) -> Array:
    changed = x.copy()
    changed[coordinate] = value
    return changed


def drop_duplicate_rows(points: Iterable[Array]) -> list[Array]:
    """Return each of `points` once. `np.unique` takes far longer over long rows."""
    return list({x.tobytes(): x for x in points}.values())


def rank_indices(index: Index, scores: Array, min_score: float) -> Index:
    """Return the entries of `index` with at least `min_score`, or else the best one, highest first."""
    order = np.argsort(-scores, kind="stable")
    return index[order[scores[order] >= min(min_score, scores.max())]]


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Probes visit points where overflow is expected, and no warning of it is the user's concern."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
