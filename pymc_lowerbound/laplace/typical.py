"""Typical points of the posterior, with their scales and curvature."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import NO_INDEX, Array, Index, Mask, drop_duplicate_rows, thin_rows
from ..core.density import LogDensity, is_regular
from .curvature import Hessian, Pattern, find_pattern, measure_refined_hessian
from .precision import Precision, factor_hessian

FAR = 6.0
"""The radius of the bulk, in posterior standard deviations."""
_THIN_RATIO = 20.0


def compute_median_and_spread(rows: Array) -> tuple[Array, Array]:
    """Return the median of `rows`, and the sd of a normal with the same quartiles."""
    # One sort is several times quicker than the partitions of `np.quantile`.
    ordered, ranks = np.sort(rows, axis=0), (len(rows) - 1) * np.array([0.25, 0.5, 0.75])
    low, median, high = (
        ordered[math.floor(at)] + at % 1 * (ordered[math.ceil(at)] - ordered[math.floor(at)]) for at in ranks
    )
    return median, (high - low) / 1.35


@dataclass(eq=False)
class PosteriorDraws:
    """Approximate posterior draws, from the user's chains, Laplace's method, the pilot or the reference."""

    points: Array
    scale: Array
    """Each coordinate's posterior standard deviation."""
    precision: Precision | None
    """The mean curvature, over the continuous coordinates."""
    continuous: Index
    source: Literal["draws", "laplace", "pilot", "reference"]
    chains: tuple[int, ...] = ()
    """The chains whose draws these are."""
    hyperparameter_indices: Index = field(default_factory=lambda: NO_INDEX)
    """The hyperparameters that a short reference run sampled, also where chains may not enter."""
    log_weights: Array | None = None
    """None if the weights are equal."""
    ess: float = math.nan
    """Of a reference: the minimum over the coordinates, reduced for unequal weights."""
    unreliable_reason: str = "only a reference sample gives figures"
    """Empty if figures may be taken from the points."""

    @cached_property
    def weights(self) -> Array:
        return scipy.special.softmax(
            np.zeros(len(self.points)) if self.log_weights is None else self.log_weights
        )

    def resample(self, count: int) -> Array:
        """Return `count` equally weighted points, in their order."""
        return self.points[np.searchsorted(np.cumsum(self.weights)[:-1], (np.arange(count) + 0.5) / count)]

    @cached_property
    def _unweighted(self) -> Array:
        return self.points if self.log_weights is None else self.resample(len(self.points))

    @cached_property
    def central(self) -> Array:
        """The points whose scales are near their medians."""
        if not len(self.hyperparameter_indices):
            return self._unweighted
        order = np.argsort(self.distance(self._unweighted)[:, self.hyperparameter_indices].max(axis=1))
        return self._unweighted[order[: (len(order) + 1) // 2]]

    def replace_points(self, points: Array) -> PosteriorDraws:
        scale = np.maximum(points.std(axis=0), 0.5 * self.conditional)
        return replace(self, points=points, scale=scale, log_weights=None)

    @cached_property
    def _robust(self) -> tuple[Array, Array]:
        return compute_median_and_spread(self._unweighted)

    @cached_property
    def mean(self) -> Array:
        return self.weights @ self.points

    @property
    def centre(self) -> Array:
        return self._robust[0]

    @cached_property
    def spread(self) -> Array:
        """A robust counterpart of `scale`."""
        return np.where(self._robust[1] > 0, np.minimum(self._robust[1], self.scale), self.scale)

    @cached_property
    def conditional(self) -> Array:
        """Each coordinate's standard deviation given the others."""
        conditional = self.scale.copy()
        if self.precision:
            conditional[self.continuous] = np.minimum(self.precision.scale, self.scale[self.continuous])
        return conditional

    @property
    def thin(self) -> Mask:
        """Marks the coordinates whose marginal sd is many times their conditional one."""
        return self.scale > _THIN_RATIO * self.conditional

    def pick(self, count: int, rng: Generator) -> Array:
        return self._unweighted[np.resize(rng.permutation(len(self.points)), count)]

    def find_best_point(self, target: LogDensity, count: int, rng: Generator) -> Array:
        """Return the point of highest density among `middle` and `count` random ones."""
        return max([self.middle, *self.pick(count, rng)], key=target.logp)

    def distance(self, x: Array) -> Array:
        """Return each continuous coordinate's distance from `centre` in sds, and 0 for discrete ones."""
        distance = np.abs(x - self.centre)
        distance *= self._per_sd
        return distance

    @cached_property
    def _per_sd(self) -> Array:
        per_sd = np.zeros(len(self.scale))
        per_sd[self.continuous] = 1 / np.maximum(self.scale[self.continuous], 1e-300)
        return per_sd

    def find_outlying_coordinate(self, points: Array) -> tuple[int, Array] | None:
        """Return the coordinate in which `points` differ from typical ones, if any, and their median."""
        if len(rows := drop_duplicate_rows(points)) < 3:
            return None
        distance = self.distance(x := np.median(rows, axis=0))
        # Among many coordinates, some median stands out by chance.
        noise_level = 1.25 * math.sqrt(2 * math.log(4 * len(x)) / len(rows))
        return (int(distance.argmax()), x) if distance.max() > max(0.5, noise_level) else None

    def get_fraction_outside(self, draws: Array) -> float:
        outside = self.distance(thin_rows(draws, 200, 50)) > FAR
        return float(outside.mean(axis=0).max()) if outside.any() else 0.0

    @cached_property
    def middle(self) -> Array:
        """The mean of the nearer half of the points. Unlike the medians, it stays on a ridge."""
        points, distance = self._unweighted, self.distance(self._unweighted)
        order = np.argsort(np.einsum("ij,ij->i", distance, distance))
        middle = points[order[0]].copy()
        middle[self.continuous] = points[order[: (len(order) + 1) // 2]].mean(axis=0)[self.continuous]
        return middle


def measure_mean_precision(
    target: LogDensity, points: Array, scale: Array, max_dense: int, pattern: Pattern | None = None
) -> Precision:
    """Average the curvature over the first few `points`, as many as `max_dense` gradients allow."""
    index = target.continuous
    hessians: list[Hessian] = []
    squares = []
    for x in points:
        part = target.restrict(index, x)
        state = part.state(x[index])
        if not is_regular(state):
            continue
        squares.append(state.grad**2)
        pattern = pattern or find_pattern(part, state, 0.1 * scale, max_dense)
        if not hessians or (len(hessians) < 4 and (len(hessians) + 1) * pattern.cost <= 2 * max_dense):
            hessians.append(measure_refined_hessian(part, state, 0.1 * scale, pattern))
    if not hessians:
        everything = np.arange(len(index))
        flat = Hessian(Pattern(everything, everything[:0]), scale[None] ** -2.0)
        return factor_hessian(flat, scale)
    hessian = Hessian(hessians[0].pattern, np.mean([each.blocks for each in hessians], axis=0))
    # Near a boundary or a Laplace prior's peak, only the squared gradient shows the confinement.
    slopes, diagonal = np.median(squares, axis=0), hessian.diagonal
    return factor_hessian(hessian.with_diagonal(np.where(slopes > 10 * diagonal, slopes, diagonal)), scale)
