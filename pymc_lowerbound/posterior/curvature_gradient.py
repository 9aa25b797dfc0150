"""The direction in which the curvature grows, which may be a combination of coordinates."""

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array, Index, Mask
from ..core.density import LogDensity, State, is_regular
from ..core.metric import Metric
from ..laplace.conditional import fit_conditional_laplace, get_free_coordinates
from ..laplace.curvature import estimate_top_curvature
from ..laplace.profile import Axis
from ..laplace.typical import PosteriorDraws

_SHIFT = 0.2
_MAX_DIRECTIONS, _REFINEMENT_COUNT = 8, 5
_NEGLIGIBLE_CONTRIBUTION = 0.005
"""A coordinate with a smaller fraction of the largest contribution is dropped from an axis."""


def measure_curvature_gradient(target: LogDensity, state: State, direction: Array) -> Array:
    """Return the gradient of the curvature along `direction`, for two evaluations."""
    ahead, behind = (target.state(state.x + sign * _SHIFT * direction) for sign in (1, -1))
    if not (is_regular(ahead) and is_regular(behind)):
        return np.zeros(target.size)
    return (2 * state.grad - ahead.grad - behind.grad) / _SHIFT**2


def average_pairs(values: Array) -> Array:
    """Return the median, over consecutive pairs of rows in `values`, of each pair's mean."""
    return np.median((values[::2] + values[1::2]) / 2, axis=0)


def find_oblique_slope(
    parts: list[tuple[LogDensity, State]], sd: Array, conditional: Array, governing: Mask, rng: Generator
) -> Array | None:
    """Return the direction in which the top curvature grows, if it is consistent and not a coordinate."""
    rows = []
    for (part, state), seed in zip(parts, rng.integers(2**62, size=len(parts) // 2).repeat(2), strict=True):
        curvature, direction = estimate_top_curvature(
            part, state, Metric(sd), conditional, np.random.default_rng(seed)
        )
        row = (
            measure_curvature_gradient(part, state, direction / np.sqrt(curvature + 1e-300)) * sd * governing
        )
        rows.append(row / (np.linalg.norm(row) + 1e-300))
    mean = average_pairs(np.array(rows))
    mean[np.abs(mean) < 0.1 * np.abs(mean).max()] = 0
    if np.linalg.norm(mean) < 0.8 or np.abs(mean).max() > 0.9 * np.linalg.norm(mean):
        return None
    return mean / sd


def _measure_central_slope(
    axis: Axis, target: LogDensity, typical: PosteriorDraws, held: Index, rng: Generator
) -> tuple[Array, int] | None:
    """Return the mean curvature gradient at the conditional fit, and the number of fitted coordinates."""
    free, pattern = get_free_coordinates(typical, np.r_[held, axis.coordinate])
    straightened, start = axis.transform_density(target), axis.straighten(typical.middle)
    fit = fit_conditional_laplace(straightened, start, free, typical.conditional[free], pattern)
    if not (fit and fit.precision and is_regular(state := target.state(axis.restore(fit.x)))):
        return None
    noise = np.linalg.qr(rng.standard_normal((len(free), min(len(free), _MAX_DIRECTIONS))))[0]
    directions = np.zeros((noise.shape[1], target.size))
    directions[:, free] = fit.precision.spread(noise.T)
    slopes = [measure_curvature_gradient(target, state, direction) for direction in axis.restore(directions)]
    return np.mean(slopes, axis=0), len(free)


def refine_axis(
    rough: Axis, target: LogDensity, typical: PosteriorDraws, hyperparameter_indices: Index, rng: Generator
) -> Axis:
    """Correct the weights of `rough`, or return it unchanged if the corrections don't converge.

    At a funnel's wide end, a small error in the axis leaves the other coordinates far from Gaussian. The
    slope overstates that error by 2 / (their number).
    """
    is_related = np.isin(target.variable, target.variable[rough.indices])
    held = hyperparameter_indices[~is_related[hyperparameter_indices]]
    axis, sd, sizes = rough, typical.spread, []
    for _ in range(_REFINEMENT_COUNT):
        if not (found := _measure_central_slope(axis, target, typical, held, rng)):
            return rough
        slope, free_count = found
        correction = (is_related * slope / slope[axis.coordinate] - axis.weights) / (1 + 2 / free_count)
        sizes.append(np.linalg.norm(correction * sd))
        axis = Axis(axis.coordinate, axis.weights + correction)
    contributions = np.abs(axis.weights) * sd
    is_kept = contributions > _NEGLIGIBLE_CONTRIBUTION * contributions.max()
    return Axis(axis.coordinate, axis.weights * is_kept) if sizes[-1] < sizes[0] / 4 else rough
