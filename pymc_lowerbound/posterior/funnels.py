"""Axes along which the curvature changes, and so along which a tuned kernel may fail."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Index, copy_with, rank_indices
from ..core.density import LogDensity, State, is_regular
from ..core.model import GraphFacts
from ..core.run import Run
from ..core.sampler import Sampler
from ..laplace.conditional import fit_free_coordinates, get_free_coordinates
from ..laplace.curvature import get_conditional_scale, measure_refined_hessian, multiply_hessian
from ..laplace.optimum import Optimum
from ..laplace.profile import Axis
from ..laplace.typical import PosteriorDraws
from .curvature_gradient import average_pairs, find_oblique_slope, measure_curvature_gradient, refine_axis
from .hyperparameters import guess_hyperparameters, refine_hyperparameters

_PAIRS = 3
_MAX_RATED, _MAX_CONFIRMED = 16, 4
_THIN_RIDGE = 100
STEEP_RATE = 0.25
"""From this rate, one metric suits too short a range for a pilot chain."""
_MIN_RATE = 0.04
"""Below this change of log curvature for each posterior sd, no mass lies where the curvature differs much."""


@dataclass(frozen=True, eq=False)
class Funnels:
    axes: list[Axis]
    """In decreasing order of evidence."""
    scales: Index
    """Coordinates that set the width of others, so much that the mode lies away from their mass."""
    rates: dict[int, float]
    """By coordinate, the change of log curvature for each posterior sd."""
    hyperparameter_indices: Index
    """The coordinates given which the others are nearly Gaussian."""
    oblique: Axis | None = None
    """A linear combination that acts as a scale. Its coordinate is a hyperparameter."""
    is_measured: bool = True
    """False if the gradient wasn't finite at any typical point."""

    @property
    def held(self) -> Index:
        """The coordinates that a profile holds, since a fit would follow them to a singularity."""
        return np.union1d(self.scales, self.hyperparameter_indices)

    @property
    def are_steep(self) -> bool:
        return bool(
            len(self.hyperparameter_indices)
            and (len(self.scales) or max(self.rates.values(), default=0) > STEEP_RATE)
        )

    def restore_points(self, points: Array) -> Array:
        """Map `points` back from the straightened coordinates of `oblique`."""
        return self.oblique.restore(points) if self.oblique else points


def _measure_curvature_rate(
    target: LogDensity, state: State, coordinate: int, sd: float, direction: Array
) -> float:
    """Return the relative change in the curvature along `direction`, over one `sd` of `coordinate`."""
    sides = [target.state(copy_with(state.x, coordinate, state.x[coordinate] + s * sd / 2)) for s in (1, -1)]
    if not all(map(is_regular, sides)):
        return 0.0
    first, second = (multiply_hessian(target, side, 1e-3 * direction) * direction for side in sides)
    change = np.abs(first - second)
    return float(change @ change / (change @ (np.abs(first) + np.abs(second)) / 2 + 1e-300))


def _find_outlying_coordinates(run: Run, typical: PosteriorDraws, optimum: Optimum | None) -> list[int]:
    """Return the coordinates that are extreme where chains diverged or stuck, and at `optimum`."""
    origin = typical.find_outlying_coordinate(run.divergence_origins)
    stays = [(*chain.find_longest_stay(), chain) for chain in run.chains]
    points = [(origin[1], 0.0)] if origin else []
    points += [(chain.draws[first], 1.5) for first, length, chain in stays if length >= 20]
    if optimum is not None and optimum.ending in ("unbounded", "unfinished"):
        points.append((optimum.x, 3.0))
    return [
        int(np.argmax(typical.distance(x)))
        for x, min_distance in points
        if typical.distance(x).max() > min_distance
    ]


def _build_antithetic_states(
    target: LogDensity, typical: PosteriorDraws, rng: Generator
) -> list[tuple[LogDensity, State]]:
    """Return pairs around `typical.middle`, whose mean cancels the terms that are linear in the offset."""
    index, parts = typical.continuous, []
    for x in typical.pick(_PAIRS, rng):
        part, shift = target.restrict(index, x), (x - typical.middle)[index] / 3
        pair = [part.state(typical.middle[index] + sign * shift) for sign in (1, -1)]
        pair = pair if all(map(is_regular, pair)) else [part.state(x[index])] * 2
        parts += [(part, state) for state in pair if is_regular(state)]
    return parts


def _remove_reverse_effects(gradient: Array, groups: list[Index], scale_like: Array) -> Array:
    """If τ sets the curvature in θ, then θ affects that in τ too. Keep only the first in `gradient`."""
    strengths = np.array([np.abs(gradient[:, group]).max(axis=1) for group in groups])
    order = np.lexsort([-strengths.max(axis=1), np.array([-scale_like[group].mean() for group in groups])])
    for strong, weak in itertools.combinations(order, 2):
        cause, effect = (
            (strong, weak) if strengths[strong, weak] > 0.05 * strengths[weak, strong] else (weak, strong)
        )
        gradient[cause, groups[effect]] = 0
    return gradient


def _shifts_mode(target: LogDensity, typical: PosteriorDraws, scales: Index, coordinate: int) -> bool:
    """Return True if freeing `coordinate` moves the maximum off the bulk, which a location doesn't."""
    fit = fit_free_coordinates(target, typical, scales[scales != coordinate], typical.middle)
    shift = abs(fit.x[coordinate] - typical.middle[coordinate]) if fit else math.inf
    return bool(
        shift > 0.5 * typical.spread[coordinate] or (fit and fit.precision and fit.precision.repaired)
    )


def _measure_group_gradients(
    parts: list[tuple[LogDensity, State]], groups: list[Index], conditional: Array, sd: Array, rng: Generator
) -> tuple[Array, Array]:
    """Return, over (group, coordinate), a random direction in the group and its curvature's gradient."""
    directions = np.zeros((len(groups), len(sd)))
    gradients = np.zeros((len(parts), *directions.shape))
    for (k, (part, state)), (row, group) in itertools.product(enumerate(parts), enumerate(groups)):
        # The two states of an antithetic pair share their directions.
        if not k % 2:
            directions[row, group] = rng.choice([-1, 1], len(group)) * conditional[group]
        gradients[k, row] = measure_curvature_gradient(part, state, directions[row]) * sd
    return directions, average_pairs(gradients)


def find_funnels(
    target: LogDensity,
    run: Run,
    typical: PosteriorDraws,
    graph: GraphFacts,
    optimum: Optimum | None,
    rng: Generator,
) -> Funnels:
    index = typical.continuous
    sd, conditional = typical.spread[index], typical.conditional[index]
    parts = _build_antithetic_states(target, typical, rng)
    if not parts:
        return Funnels([], NO_INDEX, {}, NO_INDEX, is_measured=False)
    # A funnel's narrow end dominates the mean curvature, so the scales are measured here.
    assert typical.precision is not None
    here = measure_refined_hessian(*parts[0], conditional, typical.precision.pattern)
    conditional = np.minimum(get_conditional_scale(here, conditional), sd)
    groups = sorted(parts[0][0].groups(), key=len, reverse=True)
    groups = [*groups[:7], *([np.concatenate(groups[7:])] if groups[7:] else [])]
    directions, gradient = _measure_group_gradients(parts, groups, conditional, sd, rng)
    gradient = _remove_reverse_effects(gradient, groups, (2 * graph.scales_others + graph.transformed)[index])
    governing = np.abs(gradient).max(axis=0) > 0.05 * np.abs(gradient).max()
    for row, group in zip(gradient, groups, strict=True):
        row[group[np.abs(row[group]) < 0.3 * np.abs(row[group]).max()]] = 0
    # Half the gradient of the log determinant is how many sds the mode lies from the mass.
    offset = np.abs(gradient.sum(axis=0)) / 2
    is_related = graph.scales_others[index] & np.isin(
        target.variable[index], target.variable[index[offset > 0.4]]
    )
    # Under a heavy-tailed prior the latent coordinates change the curvature too, and holding them would hide
    # the funnel. So does a coordinate of a thin ridge, which never moves alone by its sd.
    on_ridge = (sd > _THIN_RIDGE * conditional) & ~(graph.scales_others | graph.transformed)[index]
    scales = index[((offset > 0.4) | is_related) & ~graph.centred[index] & ~on_ridge]
    if 1 < len(scales) <= _MAX_CONFIRMED:
        scales = scales[[_shifts_mode(target, typical, scales, k) for k in scales]]
    strength = np.abs(gradient).max(axis=0)
    rates: dict[int, float] = {}
    for k in np.argsort(-strength)[:_MAX_RATED]:
        if strength[k] > max(_MIN_RATE, 0.03 * strength.max()):
            direction = directions[np.argmax(np.abs(gradient[:, k]))]
            rates[k] = float(np.mean([_measure_curvature_rate(*at, k, sd[k], direction) for at in parts[:2]]))
    ranked = sorted(rates, key=lambda k: -rates[k] * min(1, strength[k]))
    by_rate = [int(index[k]) for k in ranked if rates[k] > _MIN_RATE]
    # A Laplace prior has no curvature to show its scale, so only the graph does.
    parents = target.laplace_priors.parents if target.laplace_priors else NO_INDEX
    parents = parents[~target.discrete[parents]]
    widest = parents[np.argsort(-typical.spread[parents])[:_MAX_CONFIRMED]].tolist()
    scales, outlying = np.union1d(scales, parents), _find_outlying_coordinates(run, typical, optimum)
    suspects = dict.fromkeys(outlying + by_rate + widest)
    axes = [Axis.along(k, target.size) for k in suspects if not graph.periodic[k]]
    # Leaving a straight ridge changes the curvature too, but Laplace's weights rule that out.
    if typical.source == "laplace":
        scales = scales[graph.scales_others[scales] | graph.logarithmic[scales]]
        rates = {k: rate for k, rate in rates.items() if rate < STEEP_RATE or graph.logarithmic[index[k]]}
    steep = np.array([k for k, rate in rates.items() if rate > STEEP_RATE / 2], int)
    # A skewed coordinate changes only its own curvature.
    for row, group in zip(gradient, groups, strict=True):
        row[group] = 0
    influential = steep[np.abs(gradient[:, steep]).max(axis=0) > 0.1 * strength[steep]]
    candidates = index[influential if len(influential) or len(scales) else steep]
    hyperparameter_indices, oblique = guess_hyperparameters(target, graph, scales, candidates), None
    can_be_oblique = by_rate and governing.sum() > 1
    if can_be_oblique and (slope := find_oblique_slope(parts, sd, conditional, governing, rng)) is not None:
        pivot, weights = int(np.argmax(np.abs(slope) * sd)), np.zeros(target.size)
        weights[index] = slope / slope[pivot]
        axis = Axis(int(index[pivot]), weights)
        # A combination of declared scales is covered by them.
        if not (graph.scales_others | graph.transformed)[axis.indices].any():
            oblique = refine_axis(axis, target, typical, hyperparameter_indices, rng)
            others = np.setdiff1d(hyperparameter_indices, oblique.indices)
            hyperparameter_indices = np.union1d(others, oblique.coordinate)
            axes.insert(1, oblique)
    if not oblique and typical.source != "laplace":
        better = refine_hyperparameters(target, typical, graph, hyperparameter_indices, index[steep], rng)
        dropped, hyperparameter_indices = np.setdiff1d(hyperparameter_indices, better), better
        profiled = [*(axis.coordinate for axis in axes), *np.setdiff1d(better, scales)[:_MAX_CONFIRMED]]
        axes = [Axis.along(k, target.size) for k in dict.fromkeys(profiled) if k not in dropped]
        scales = np.setdiff1d(scales, dropped)
    rates_by_coordinate = {int(index[k]): rate for k, rate in rates.items()}
    return Funnels(axes, scales, rates_by_coordinate, hyperparameter_indices, oblique)


def add_uncovered_tails(funnels: Funnels, sampler: Sampler, typical: PosteriorDraws) -> Funnels:
    """Add axes where an independence proposal is narrowest, since it sticks there at any curvature."""
    axes = list(funnels.axes)
    for block in sampler:
        if (widths := block.kernel.fixed_widths) is not None:
            widest = block.index[np.argsort(-typical.scale[block.index] / widths)[:4]]
            axes += [Axis.along(k, len(typical.scale)) for k in widest if k not in funnels.rates]
    return replace(funnels, axes=axes)


def find_narrowed_indices(target: LogDensity, typical: PosteriorDraws, funnels: Funnels, x: Array) -> Index:
    """Return the coordinates that are far narrower at `x` than in the bulk, the narrowest first."""
    there, here = (
        fit_free_coordinates(target, typical, funnels.hyperparameter_indices, at)
        for at in (x, typical.middle)
    )
    if not (there and here and there.precision and here.precision):
        return NO_INDEX
    shrinkage = np.log(here.precision.scale / there.precision.scale)
    free = get_free_coordinates(typical, funnels.hyperparameter_indices)[0]
    return (
        rank_indices(free, shrinkage, 0.5 * shrinkage.max()) if shrinkage.max() > STEEP_RATE / 2 else NO_INDEX
    )
