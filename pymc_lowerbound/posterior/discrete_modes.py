"""Modes along one discrete coordinate, such as a change point, with the continuous ones refitted."""

import itertools
import math

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Index, copy_with
from ..core.density import LogDensity
from ..core.model import GraphFacts
from ..core.outcome import Skipped
from ..core.run import Run
from ..core.sampler import Sampler
from ..laplace.profile import Axis
from ..laplace.typical import PosteriorDraws
from .discrete_profile import DiscreteProfile
from .modes import IMPASSABLE, MIN_CROSSINGS, Modes, count_visits

_MAX_ELEMENTS = 3
"""In a longer vector, such as cluster labels, the modes are many and lie along no one element."""
_PRIOR_DRAWS, _MAX_FOLLOWING = 24, 6


def _split_modes(values: Array, logs: Array) -> tuple[Index, Index, Array]:
    """Return the indices of the peaks and of the impassable barriers between them, and each peak's mass."""
    floored = np.maximum(logs, logs[np.isfinite(logs)].min() - 1e6)
    ends = np.full(1, floored.min() - 2 * IMPASSABLE)
    # The tilt breaks ties, since two peaks of one height would each count as the main one.
    tilted = np.r_[ends, floored + 1e-9 * np.arange(len(logs)), ends]
    peaks = scipy.signal.find_peaks(tilted, prominence=IMPASSABLE)[0] - 1
    barriers = np.array([low + np.argmin(logs[low:high]) for low, high in itertools.pairwise(peaks)], int)
    grid = np.unique(np.r_[values, np.linspace(values[0], values[-1], 5000).round()])
    cells = np.exp(np.interp(grid, values, floored) - logs.max()) * np.gradient(grid)
    return peaks, barriers, np.bincount(np.searchsorted(values[barriers], grid), cells) / cells.sum()


def _would_cross(target: LogDensity, sampler: Sampler, coordinate: int, x: Array, value: float) -> bool:
    """Return True if `sampler` proposes the jump from `x` to `value` and accepts it, not too rarely."""
    block = next((block for block in sampler if coordinate in block.index), None)
    if block is None:
        return False
    scales = block.kernel.proposal_scale
    proposal_scale = math.inf if scales is None else scales[block.index == coordinate][0]
    log_ratio = target.logp(copy_with(x, coordinate, value)) - target.logp(x)
    return bool(log_ratio - 0.5 * ((value - x[coordinate]) / proposal_scale) ** 2 > -IMPASSABLE)


def _weigh_modes(profile: DiscreteProfile, sequences: list[Array], sampler: Sampler) -> Modes | None:
    target, k, (values, logs) = profile.target, profile.axis.coordinate, profile.get_table()
    peaks, barriers, masses = _split_modes(values, logs)
    if (count := len(peaks)) < 2:
        return None
    points = np.array([fit.x for fit in map(profile.fits.get, values[peaks]) if fit])
    fractions, crossings = count_visits(
        [np.searchsorted(values[barriers], rows[:, k]) for rows in sequences], count
    )
    linked = crossings >= MIN_CROSSINGS
    # A small mode is seldom crossed to even by a step that would do so freely.
    for source, destination in itertools.permutations(range(count), 2):
        if not linked[source, destination] and logs[peaks[source]] <= logs[peaks[destination]]:
            linked[source, destination] = _would_cross(
                target, sampler, k, points[source], points[destination, k]
            )
    families, family = scipy.sparse.csgraph.connected_components(linked, directed=False)
    tops = [int(np.argmax(np.where(family == k, logs[peaks], -np.inf))) for k in range(families)]
    if families < 2:
        return None
    masses, fractions = np.bincount(family, masses), np.bincount(family, fractions)
    barrier = float(np.sort(logs[peaks[tops]])[-2] - logs[barriers].min())
    scale = np.where(np.arange(target.size) == k, 1, np.inf)
    return Modes.from_masses(points[tops], masses, fractions, [scale] * families, barrier)


def get_searchable_indices(target: LogDensity, run: Run) -> Index:
    """Return none if many counts might bypass any barrier, and no draws show whether they do."""
    short = [k for group in target.groups() if len(group) <= _MAX_ELEMENTS for k in group]
    is_ambiguous = not run.sequences and len(target.countable) > _MAX_FOLLOWING
    return np.intersect1d([] if is_ambiguous else short, target.countable).astype(int)


def find_discrete_modes(
    target: LogDensity,
    run: Run,
    typical: PosteriorDraws,
    graph: GraphFacts,
    held: Index,
    sampler: Sampler,
    rng: Generator,
) -> list[Modes]:
    found: list[Modes] = []
    base = typical.find_best_point(target, 3, rng)
    starts = [chain.last_point for chain in run.chains]
    candidates = np.array([base, *starts, *graph.prior_draws(_PRIOR_DRAWS, rng)])
    for k in get_searchable_indices(target, run):
        # Adjacent values have no barrier between them, and are left to the check for frozen variables.
        if np.ptp(candidates[:, k]) < 2:
            continue
        others = np.setdiff1d(target.countable, k)
        profile = DiscreteProfile.from_draws(target, typical, Axis.along(k, target.size), held, base[None])
        profile.following = others if len(others) < _MAX_FOLLOWING else NO_INDEX
        profile.explore_values(candidates[:, k])
        if not (fit_count := len(profile.positions)):
            raise Skipped("along a discrete variable, the other variables couldn't be fitted")
        sequences = run.sequences or [typical.points]
        if profile.has_converged and fit_count > 1 and (modes := _weigh_modes(profile, sequences, sampler)):
            found.append(modes)
    return found
