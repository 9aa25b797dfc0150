"""The choice of hyperparameters: coordinates given which the others are nearly Gaussian."""

import math

import numpy as np
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Index, Mask, copy_with
from ..core.density import LogDensity
from ..core.model import GraphFacts
from ..laplace.conditional import fit_free_coordinates, get_free_coordinates
from ..laplace.typical import PosteriorDraws
from .joint_tuning import MAX_GRADIENT_FREE

_ACCEPTABLE_FIT_ERROR = 0.3
"""In log density. With errors of this size, most joint proposals are accepted."""
_FEW_ELEMENTS = 10
_MAX_TRIED = 4
_MAX_FIT_DISTANCE = 4.0
"""In posterior sds."""


def _get_variable_sizes(target: LogDensity) -> Index:
    """Return, for each coordinate, the number of coordinates in its variable."""
    return np.bincount(target.variable)[target.variable]


def guess_hyperparameters(target: LogDensity, graph: GraphFacts, scales: Index, steep: Index) -> Index:
    """Choose from the graph, and then from `scales` and `steep`, which the curvature shows.

    An extra hyperparameter costs a little speed, and a missing one leaves a funnel.
    """
    sizes = _get_variable_sizes(target)
    is_related = np.isin(target.variable, target.variable[np.r_[scales, steep]]) & (
        graph.scales_others | graph.transformed
    )
    is_short = sizes <= _FEW_ELEMENTS
    chosen = graph.declared_scales | (is_related & (is_short | graph.scales_others))
    chosen[scales] = True
    chosen[steep[is_short[steep] & ~graph.centred[steep]]] |= not chosen.any()
    # A noise scale changes the fit wherever the data matter, even if not at typical points.
    scalars = graph.logarithmic & (sizes == 1)
    chosen |= scalars & (chosen.any() and (chosen | scalars).sum() <= MAX_GRADIENT_FREE)
    return np.flatnonzero(chosen & ~target.discrete & ~graph.periodic)


def _drop_long_vectors(target: LogDensity, typical: PosteriorDraws, declared: Mask, selected: Index) -> Index:
    """Drop long vectors of slopes or loadings from `selected`, since many hyperparameters mix slowly.

    Elements that the fit would move far from the bulk are kept. If those are many, nothing is dropped.
    """
    is_long = _get_variable_sizes(target) > _FEW_ELEMENTS
    kept = selected[(declared | ~is_long)[selected]]
    while len(selected) > MAX_GRADIENT_FREE >= len(kept):
        fit, others = (
            fit_free_coordinates(target, typical, kept, typical.middle),
            np.setdiff1d(selected, kept),
        )
        if not (fit and fit.precision) or fit.noisy or fit.precision.repaired:
            break
        if (distances := typical.distance(fit.x)[others]).max() < _MAX_FIT_DISTANCE:
            return kept
        kept = np.union1d(kept, others[distances.argmax()])
    return selected


def _measure_fit_error(
    target: LogDensity, typical: PosteriorDraws, held: Index, points: Array, rng: Generator
) -> float:
    """Return the fit's mean error in log density, at `points` and at draws with their `held` values."""
    free, errors = get_free_coordinates(typical, held)[0], []
    for x in points if len(held) else ():
        fit = fit_free_coordinates(
            target, typical, held, np.array([x, copy_with(x, free, typical.middle[free])])
        )
        if not (fit and fit.is_valid):
            return math.inf
        noises = np.array([(x - fit.x)[free], rng.standard_normal(len(free))])
        noises[0] = fit.precision.whiten(noises[0]) if fit.precision else 0
        errors += list(
            target.compute_logps(fit.compute_points(free, noises)) - fit.logp + np.vecdot(noises, noises) / 2
        )
    return float(np.mean(np.abs(errors))) if errors else math.inf


def refine_hyperparameters(
    target: LogDensity,
    typical: PosteriorDraws,
    graph: GraphFacts,
    selected: Index,
    steep: Index,
    rng: Generator,
) -> Index:
    """Add or drop short variables by the fit's error. On a curved ridge only that shows which to hold."""
    declared = graph.scales_others | graph.transformed
    selected = _drop_long_vectors(target, typical, declared, selected)
    is_excluded = declared | target.discrete | graph.centred
    candidates = [g for g in target.groups() if len(g) <= _FEW_ELEMENTS and not is_excluded[g[0]]]
    if not np.isin(np.r_[steep, selected], np.concatenate([NO_INDEX, *candidates])).any():
        return selected
    points, seed = typical.pick(4, rng), rng.integers(2**62)

    def measure_error(chosen: Index) -> float:
        return _measure_fit_error(target, typical, chosen, points, np.random.default_rng(seed))

    best = measure_error(selected)
    candidates = sorted(candidates, key=lambda group: not np.isin(group, steep).any())[:_MAX_TRIED]
    for group in candidates:
        more = np.union1d(selected, group)
        if best > _ACCEPTABLE_FIT_ERROR and (trial := measure_error(more)) < best / 2:
            selected, best = more, trial
    for group in (group for group in candidates if np.isin(group, selected).any()):
        fewer = np.setdiff1d(selected, group)
        if (trial := measure_error(fewer)) < max(_ACCEPTABLE_FIT_ERROR, 1.2 * best):
            selected, best = fewer, trial
    return selected
