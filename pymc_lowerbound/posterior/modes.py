"""Other modes, from maximizations that start across the prior and at many distances from the bulk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Index, copy_with, drop_duplicate_rows, rank_indices
from ..core.density import LogDensity, State, is_regular
from ..core.model import GraphFacts, Names
from ..core.outcome import Skipped
from ..core.run import Run
from ..laplace.conditional import get_free_coordinates
from ..laplace.optimizer import iterate_lbfgs
from ..laplace.optimum import Optimum, estimate_log_mass, find_optimum, measure_local_precision
from ..laplace.precision import Precision
from ..laplace.typical import PosteriorDraws, compute_median_and_spread
from .explore import WARMUP_GAIN
from .sweeps import Chains

_PRIOR_STARTS, _SCREENED = 12, 150
_ASCENT_GRADIENTS, _WEIGHING_DRAWS = 150, 200
_MAX_MODES, _MAX_RESTARTED = 8, 12
_ESCAPE_DRAWS = 150
"""A fraction of any usual warm-up."""
_MAX_LOG_SCALE_SHIFT = 5.0
"""Further out on a log scale the density falls doubly exponentially, and L-BFGS doesn't return."""
IMPASSABLE = 8.0
"""In log density, the barrier that a chain crosses about once in a few thousand draws."""
MIN_CROSSINGS = 10
MAX_WIDTH_RATIO = 10.0
"""Steps that suit one mode pass over another that is this much narrower, even without a barrier."""
_MAX_WEIGHED, _MIN_MASS, _MIN_CONDITIONAL_MASS = 4, 1e-4, 1e-13


def _select_likeliest_kernel(squares: Array, log_volumes: Array, size: int) -> Index:
    """Return each point's likeliest mode, from squared distances over (point, mode) in `size` dimensions.

    Student t kernels keep a wide mode from taking a narrow one's points.
    """
    return ((size + 4) / 2 * np.log1p(squares / 4) + log_volumes).argmin(axis=1)


@dataclass(frozen=True, eq=False)
class Modes:
    points: Array
    masses: Array
    fractions: Array
    """Of the draws, or of the starts of a planned run."""
    misallocated_mass: float
    """The mass that the run gets wrong, or can't weigh."""
    worst: int
    coordinates: Index
    """Those that set the worst mode apart."""
    barrier: float
    widths: Array
    """Each mode's standard deviations."""
    copies: Array | None = None
    """Two rows, if some mode is a copy of another with values exchanged."""
    family: Index | None = None
    """For each mode, the one under which it is counted. None for the modes of a discrete coordinate."""
    is_conditional: bool = False
    """Whether `masses` hold only for one value of the scales, so that even a tiny one may matter."""

    @classmethod
    def from_masses(
        cls, points: Array, masses: Array, fractions: Array, scale: list[Array], barrier: float, **fields: Any
    ) -> Modes:
        """`scale` has each mode's standard deviations, and `fields` the optional attributes."""
        misallocated = float(max(np.abs(masses - fractions).sum() / 2, 1 - masses.max()))
        main = int(np.argmax(fractions))
        worst = int(np.argmax(np.where(np.arange(len(points)) == main, -1, np.maximum(masses, fractions))))
        apart = np.abs(points[worst] - points[main]) / scale[main]
        coordinates = rank_indices(np.arange(len(apart)), apart, 0.3 * apart.max())
        widths = np.nan_to_num(scale, posinf=0)
        return cls(points, masses, fractions, misallocated, worst, coordinates, barrier, widths, **fields)

    @property
    def weighable(self) -> Index:
        """The modes between which a reference should jump, by decreasing mass."""
        order = np.argsort(-self.masses)[:_MAX_WEIGHED]
        min_mass = _MIN_CONDITIONAL_MASS if self.is_conditional else _MIN_MASS
        return NO_INDEX if self.family is None else order[self.masses[order] > min_mass]

    def assign_points(self, points: Array) -> Index:
        """Return the index of the most likely mode for each row of `points`."""
        widths = np.maximum(self.widths, 1e-9)
        separations = np.ptp(self.points, axis=0) / widths.max(axis=0) + np.ptp(np.log(widths), axis=0)
        index = rank_indices(np.arange(len(separations)), separations, 0.3 * separations.max())[:20]
        squares = (((points[:, None, index] - self.points[:, index]) / widths[:, index]) ** 2).sum(axis=2)
        return _select_likeliest_kernel(squares, np.log(widths[:, index]).sum(axis=1), len(index))

    def merge(self, source: int, destination: int) -> Modes:
        """Return the modes with `source` counted under `destination`."""
        assert self.family is not None
        family = np.where(self.family == source, destination, self.family)
        masses, fractions = (
            np.bincount(family, values, len(family)) for values in (self.masses, self.fractions)
        )
        fields = {"copies": self.copies, "family": family, "is_conditional": self.is_conditional}
        scale = list(self.widths + 1e-300)
        return Modes.from_masses(self.points, masses, fractions, scale, self.barrier, **fields)

    def reweigh(self, reference: PosteriorDraws) -> Modes:
        """Return the modes with the masses, centres and widths in a `reference` that jumped between them."""
        assert self.family is not None
        sample = reference.resample(len(reference.points))
        labels, points, widths = self.assign_points(sample), self.points.copy(), self.widths.copy()
        for k in np.flatnonzero(np.bincount(labels) >= MIN_CROSSINGS):
            points[k], widths[k] = compute_median_and_spread(sample[labels == k])
        masses = np.bincount(self.family[labels], minlength=len(points)) / len(labels)
        # A mode that the sample never visits keeps its estimate.
        is_visited = masses > 0
        masses = np.where(is_visited, masses * self.masses[is_visited].sum(), self.masses)
        masses, scale = masses / masses.sum(), list(widths + 1e-300)
        return Modes.from_masses(
            points, masses, self.fractions, scale, self.barrier, copies=self.copies, family=self.family
        )

    def sample(self, rng: Generator, count: int = 1000) -> Array:
        """Draw from a mixture of uncorrelated Gaussians at the modes."""
        chosen = rng.choice(len(self.masses), count, p=self.masses / self.masses.sum())
        return self.points[chosen] + self.widths[chosen] * rng.standard_normal((count, self.points.shape[1]))


class _ModeSearch:
    def __init__(
        self, target: LogDensity, preconditioner: Precision, periodic: Index, max_dense: int
    ) -> None:
        self.target, self.preconditioner = target, preconditioner
        self.periodic, self.max_dense = periodic, max_dense
        self.optima: list[Optimum] = []

    def compute_distance(self, x: Array, optimum: Optimum) -> Array:
        """Return the Mahalanobis distance from `optimum`, for a point or for rows of them."""
        assert optimum.precision is not None
        offset = x - optimum.x
        if len(self.periodic):
            offset[..., self.periodic] = (offset[..., self.periodic] + np.pi) % (2 * np.pi) - np.pi
        return np.sqrt((optimum.precision.whiten(offset) ** 2).sum(axis=-1))

    def assign_draws(self, draws: Array) -> Index:
        """Return the index of the most likely mode for each row of `draws`, by the modes' full Hessians."""
        distances = np.column_stack([self.compute_distance(draws, optimum) for optimum in self.optima])
        log_dets = np.array([optimum.precision.log_det for optimum in self.optima if optimum.precision])
        return _select_likeliest_kernel(distances**2, -log_dets / 2, draws.shape[1])

    def _find_nearby_mode(self, point: State | Optimum, within: float) -> int | None:
        """A point that is higher than a mode lies in another, however near: a spike inside the bulk."""
        for k, optimum in enumerate(self.optima):
            is_higher = optimum.is_mode and point.logp > optimum.logp + 1
            if not is_higher and self.compute_distance(point.x, optimum) < within:
                return k
        return None

    def find_mode(self, x: Array, max_evaluations: float, keep: bool = False) -> int | None:
        """Return the index of the mode that `x` leads to. Unless `keep`, a new one far too low is dropped."""
        target, stop = self.target, self.target.counter.count + max_evaluations
        if not is_regular(state := target.state(x)):
            return None
        for state in iterate_lbfgs(target, state, self.preconditioner):  # noqa: B020
            if (mode_index := self._find_nearby_mode(state, 1.5)) is not None:
                return mode_index
            if target.counter.count > stop:
                break
        # A lower mode can make up for its height by its width, but not without limit.
        highest = max((optimum.logp for optimum in self.optima), default=-math.inf)
        lowest = highest - (12 + min(3 * target.size, 60) if len(self.optima) < _MAX_MODES else 1)
        is_full = len(self.optima) >= 2 * _MAX_MODES and state.logp < highest + 1
        if is_full or (state.logp < lowest and not keep):
            return None
        return self._add(state, max_evaluations)

    def _add(self, state: State, max_evaluations: float) -> int | None:
        max_evaluations += 2 * self.preconditioner.pattern.cost
        optimum = find_optimum(self.target, state.x, max_evaluations, self.max_dense, self.preconditioner)
        if optimum.precision is None or (self.optima and (not optimum.is_mode or optimum.precision.repaired)):
            return None
        if (mode_index := self._find_nearby_mode(optimum, 1.0)) is not None:
            return mode_index
        self.optima.append(optimum)
        return len(self.optima) - 1

    def restart_elements(self, prior: Array, max_evaluations: float) -> None:
        """From the highest mode, restart each element of the variable that separates the modes most.

        Where each group or subject has modes of its own, no random start gets all of them right.
        """
        points = np.array([optimum.x for optimum in self.optima])
        separations = np.ptp(points, axis=0) / self.preconditioner.marginal_scale
        elements = next(group for group in self.target.groups() if separations.argmax() in group)
        for k in elements[:_MAX_RESTARTED] if len(elements) > 1 else ():
            for value in (prior[:, k].min(), prior[:, k].max()):
                highest = max(self.optima, key=lambda optimum: optimum.logp)
                self.find_mode(copy_with(highest.x, k, value), max_evaluations)

    def simulate_warmup(self, mode_index: int, max_evaluations: float, rng: Generator) -> int:
        """Return the mode in which a short chain from `mode_index` ends. Chains leave shallow maxima."""
        optimum = self.optima[mode_index]
        if optimum.logp > max(other.logp for other in self.optima) - 1:
            return mode_index
        chain = Chains(self.target, optimum.x[None], optimum.precision, rng)
        (points,), _ = chain.run(_ESCAPE_DRAWS, 10 * max_evaluations, WARMUP_GAIN)
        end = self.find_mode(points[-1], max_evaluations)
        return end if end is not None and self.optima[end].logp > optimum.logp else mode_index

    def measure_barrier(self, first: Optimum, second: Optimum) -> float:
        """Return how far the log density between two modes falls below the lower one."""
        logps = [self.target.logp(first.x + t * (second.x - first.x)) for t in np.linspace(0.1, 0.9, 9)]
        return min(first.logp, second.logp) - min(logps)


def _select_prior_starts(target: LogDensity, graph: GraphFacts, free: Index, rng: Generator) -> list[Array]:
    """In few dimensions, the best of many points can land in a basin too small for a dozen to find."""
    count = _SCREENED // len(free)
    draws = [x[free] for x in graph.prior_draws(count + _PRIOR_STARTS, rng)]
    screened = draws[_PRIOR_STARTS:]
    if draws and count > _PRIOR_STARTS:
        # Random draws leave gaps, above all in the prior's tails, and an even spread doesn't.
        centre, spread = compute_median_and_spread(np.array(draws))
        even = scipy.stats.qmc.Halton(len(free), scramble=False).random(count)
        screened += list(centre + 7 * spread * (even - 0.5))
    return sorted(screened, key=target.logp, reverse=True)[:6] + draws[:_PRIOR_STARTS]


def _build_starts(
    main: Array, scale: Array, max_shift: Array, groups: list[Index], prior: list[Array], rng: Generator
) -> list[Array]:
    """Return prior draws, reflections of the `main` mode, and pairs at increasing distances from it."""
    mirrored = [np.where(np.isin(np.arange(len(main)), g), -main, main) for g in groups[:4] if groups[1:]]
    widths = np.array([4, 12, 40, 150, 1000, 1e4])[:, None]
    shifts = np.clip(widths * scale * rng.standard_normal((len(widths), len(main))), -max_shift, max_shift)
    return [*prior, -main, *mirrored, *(main + shifts), *(main - shifts)]


def _find_exchanged_indices(
    first: Optimum, second: Optimum, constrain: Callable[[Array], Array], rng: Generator
) -> Index:
    """Return the coordinates in which two modes differ, if they have one shape and permuted values."""
    assert first.precision and second.precision
    if abs(first.logp - second.logp) > 0.02 or abs(first.precision.log_det - second.precision.log_det) > 0.1:
        return NO_INDEX
    nearby = first.x + first.precision.spread(rng.standard_normal((20, len(first.x))))
    first_values, second_values, *around = constrain(np.vstack([first.x, second.x, nearby]))
    sd = np.std(around, axis=0)
    changed = np.flatnonzero(np.abs(first_values - second_values) > 0.5 * sd)
    # Not every value is traded, since a weight w becomes 1 − w.
    is_match = np.abs(first_values[changed, None] - second_values[changed]) < 0.2 * sd[changed, None]
    traded = is_match.any(axis=1).sum() >= max(2, len(changed) / 2)
    return np.flatnonzero(np.abs(first.x - second.x) > first.precision.marginal_scale) if traded else NO_INDEX


def find_modes(
    target: LogDensity,
    run: Run,
    typical: PosteriorDraws,
    graph: GraphFacts,
    names: Names,
    held: Index,
    max_dense: int,
    rng: Generator,
) -> Modes | None:
    free, pattern = get_free_coordinates(typical, held)
    if not len(free):
        return None
    base = typical.find_best_point(target, 3, rng)
    part, max_evaluations = target.restrict(free, base), _ASCENT_GRADIENTS * target.gradient_cost
    preconditioner = measure_local_precision(
        part, part.state(base[free]), max_dense, typical.conditional[free], pattern
    )
    search = _ModeSearch(part, preconditioner, np.flatnonzero(graph.periodic[free]), max_dense)
    if search.find_mode(base[free], max_evaluations) is None:
        raise Skipped("the gradient isn't finite at typical points, so no search for modes could start")

    entries = [
        compute_median_and_spread(chain.later_half[:: 1 + len(chain.draws) // 100])[0]
        if len(chain.draws)
        else run.start(index, target, rng)
        for index, chain in enumerate(run.chains)
    ]
    entered = [search.find_mode(x[free], max_evaluations, keep=True) for x in drop_duplicate_rows(entries)]
    scale = typical.scale[free]
    max_shift = np.where(graph.transformed[free], np.maximum(_MAX_LOG_SCALE_SHIFT, 4 * scale), np.inf)
    prior = _select_prior_starts(part, graph, free, rng)
    for x in _build_starts(search.optima[0].x, scale, max_shift, part.groups(), prior, rng):
        search.find_mode(x, max_evaluations)
    if len(search.optima) == 1:
        return None
    if prior:
        search.restart_elements(np.array(prior), max_evaluations)

    def embed(rows: Array) -> Array:
        points = np.tile(base, (len(rows), 1))
        points[:, free] = rows
        return points

    sequences = [draws[:, free] for draws in run.sequences or [typical.points]]
    led_to = None if run.sequences else [k for k in entered if k is not None]
    if led_to and run.tune:
        final_modes = {k: search.simulate_warmup(k, max_evaluations, rng) for k in dict.fromkeys(led_to)}
        led_to = [final_modes[k] for k in led_to]
    modes = _weigh_modes(search, sequences, led_to, lambda rows: names.elements(embed(rows)).values, rng)
    return replace(
        modes,
        points=embed(modes.points),
        widths=embed(modes.widths) - embed(0 * modes.widths),
        coordinates=free[modes.coordinates],
        copies=None if modes.copies is None else embed(modes.copies),
        is_conditional=bool(len(held)),
    )


def count_visits(labels: list[Index], count: int) -> tuple[Array, Array]:
    """Return the fraction of `labels` in each of `count` modes, and the crossings between each pair."""
    crossings = np.zeros((count, count))
    for row in labels:
        np.add.at(crossings, (row[:-1], row[1:]), 1)
    fractions = np.bincount(np.concatenate(labels), minlength=count) / sum(map(len, labels))
    return fractions, crossings + crossings.T


def _weigh_modes(
    search: _ModeSearch,
    sequences: list[Array],
    entered: list[int] | None,
    constrain: Callable[[Array], Array],
    rng: Generator,
) -> Modes:
    """`entered` lists the modes that a planned run's starts lead to."""
    optima, count = search.optima, len(search.optima)
    log_masses = np.array(
        [estimate_log_mass(search.target, optimum, _WEIGHING_DRAWS, rng) for optimum in optima]
    )
    labels = [search.assign_draws(sequence) for sequence in sequences]
    barriers = [0.0] + [search.measure_barrier(optima[0], optimum) for optimum in optima[1:]]
    # Each mode is counted under the first that it copies, or that chains pass to and from freely.
    family, copies = np.arange(count), None
    for k in range(1, count):
        for j in range(k):
            if len(swapped := _find_exchanged_indices(optima[j], optima[k], constrain, rng)):
                family[k], log_masses[k] = family[j], -np.inf
                copies = np.array([optima[j].x, copy_with(optima[j].x, swapped, optima[k].x[swapped])])
                break
    fractions, crossings = count_visits([family[row] for row in labels], count)
    masses = scipy.special.softmax(log_masses)
    scales = [optimum.precision.marginal_scale for optimum in optima if optimum.precision]
    for k in np.flatnonzero(family == np.arange(count))[1:]:
        crossing_counts = crossings[k, :k]
        mixes = crossing_counts.sum() >= MIN_CROSSINGS and fractions[k] > masses[k] / 4
        is_similar = np.abs(np.log(scales[k] / scales[0])).max() < math.log(MAX_WIDTH_RATIO)
        if mixes or (is_similar and barriers[k] < (IMPASSABLE if entered is not None else 1.0)):
            family[family == k] = family[np.argmax(crossing_counts)]
    masses, fractions = np.bincount(family, masses, count), np.bincount(family, fractions, count)
    if entered:
        fractions = np.bincount(family[entered], minlength=count) / len(entered)
    points = np.array([optimum.x for optimum in optima])
    return Modes.from_masses(points, masses, fractions, scales, max(barriers), copies=copies, family=family)
