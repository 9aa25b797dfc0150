"""Posterior shapes that slow a step at any tuning: a scale tied to its latents, and a linear ridge."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_funnels, get_typical_draws
from ..core.arrays import NO_INDEX, Index, copy_with, make_unit_vector, rank_indices
from ..laplace.typical import PosteriorDraws
from ..symptoms.correlation import MIN_RANK_CORRELATION, correlate_ranks
from .funnel import Funnel, classify_funnel

MIN_RIDGE_RATIO = 3.0
"""At this ratio of marginal to conditional sd, a random walk needs ten times the draws."""


class RidgeDirection(NamedTuple):
    label: str
    offsets: list[tuple[str, float]]
    """Each other element's label, and its change for a unit change in `label`."""
    is_transformed: bool


def find_pinned_scale(
    context: DiagnosticContext, posterior: PosteriorDraws, slow: Index
) -> tuple[int, Funnel] | None:
    """Find a hyperparameter in `slow` whose conditional sd is far below its marginal sd, and its funnel."""
    funnels = get_funnels(context)
    for k in slow[np.isin(slow, funnels.hyperparameter_indices)][:2]:
        name = context.names.variable(k)
        for side in (-1, 1) if posterior.scale[k] > MIN_RIDGE_RATIO * posterior.conditional[k] else ():
            x = copy_with(posterior.middle, k, posterior.middle[k] + 2 * side * posterior.scale[k])
            if (funnel := classify_funnel(context, name, x, side)).latent_variables:
                return int(k), funnel
    return None


def find_correlated_counts(context: DiagnosticContext, coordinate: int) -> tuple[Index, float]:
    """Return the discrete coordinates that follow `coordinate`, alone or by their variable's total.

    The Hessian doesn't show those. Also return the ratio of marginal to conditional sd that they imply.
    """
    target, points = context.target, get_typical_draws(context).points
    index = np.setdiff1d(target.countable, coordinate)
    others = [g for g in target.groups() if len(g) > 1 and np.isin(g, index).all()]
    totals = [points[:, group].sum(axis=1) for group in others]
    correlations = correlate_ranks(points[:, coordinate], np.column_stack([points[:, index], *totals]))
    found = compress([*index[:, None], *others], correlations > MIN_RANK_CORRELATION)
    ratio = (1 - min(correlations.max(initial=0), 1 - 1e-6) ** 2) ** -0.5
    return np.unique(np.concatenate([NO_INDEX, *found])), ratio


def find_ridge_direction(context: DiagnosticContext, coordinate: int) -> tuple[Index, RidgeDirection | None]:
    """Return the coordinates on the ridge through `coordinate`, and the ridge's direction."""
    typical, names = get_typical_draws(context), context.names
    if typical.precision is None or coordinate not in typical.continuous:
        return NO_INDEX, None
    index = typical.continuous
    direction = typical.precision.solve(make_unit_vector(len(index), int(np.searchsorted(index, coordinate))))
    direction /= direction[index == coordinate]
    scale = typical.precision.marginal_scale
    ridge_indices = rank_indices(index, np.abs(direction) / scale, 0.7 / scale[index == coordinate][0])
    # The mean of a few Hessians can show a dependence that the points don't have.
    correlations = correlate_ranks(typical.points[:, coordinate], typical.points[:, ridge_indices])
    ridge_indices = ridge_indices[(ridge_indices == coordinate) | (correlations > MIN_RANK_CORRELATION / 2)]
    offsets = [(names.label(k), direction[index == k][0]) for k in ridge_indices if k != coordinate]
    is_transformed = bool(context.graph.transformed[ridge_indices].any())
    return ridge_indices, RidgeDirection(names.label(coordinate), offsets, is_transformed)
