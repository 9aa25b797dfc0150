"""Proposals for a kernel's noise, which put it where the kernel accepts.

Noise is written in the eigenbasis of the local curvature, where good proposals are products.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array
from ..core.kernel import LogRatioModel
from ..laplace import student

_JITTER_CELLS, _MAX_FLOATS = 96, 200_000


class ImportanceProposal(Protocol):
    def draw_pairs(self, count: int, rng: Generator) -> tuple[Array, Array]:
        """Noise and jitter for 2 `count` draws. The second half mirrors the first."""

    def log_density(self, noise: Array, jitter: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class CellProposal:
    """For each cell of the jitter, a Gaussian or Student t with independent scales."""

    edges: Array
    probabilities: Array
    means: Array
    scales: Array
    df: float = math.inf
    rotation: Array | None = None
    """A Cholesky factor of the correlations, if there are any."""

    def draw_pairs(self, count: int, rng: Generator) -> tuple[Array, Array]:
        cell = np.tile(np.searchsorted(np.cumsum(self.probabilities)[:-1], rng.random(count)), 2)
        jitter = self.edges[cell] + np.tile(rng.random(count), 2) * np.diff(self.edges)[cell]
        white = student.draw_antithetic_pairs(count, self.means.shape[1], self.df, rng)
        if self.rotation is not None:
            white = white @ self.rotation.T
        return self.means[cell] + self.scales[cell] * white, jitter

    def log_density(self, noise: Array, jitter: Array) -> Array:
        cell = np.searchsorted(self.edges[1:-1], jitter, side="right")
        white = (noise - self.means[cell]) / self.scales[cell]
        log_volume = np.log(self.scales).sum(axis=1) + np.log(np.diff(self.edges) / self.probabilities)
        if self.rotation is not None:
            white = scipy.linalg.solve_triangular(self.rotation, white.T, lower=True, check_finite=False).T
            log_volume = log_volume + np.log(np.diagonal(self.rotation)).sum()
        return student.compute_log_density(white, self.df) - log_volume[cell]


def build_gaussian_proposal(mean: Array, scale: Array, rotation: Array | None = None) -> CellProposal:
    return CellProposal(np.array([0.0, 1.0]), np.ones(1), mean[None], scale[None], rotation=rotation)


def _solve_saddle_point(model: LogRatioModel) -> tuple[Array, Array, Array]:
    """Tilt by exp(β log ratio), with the β in (0, 1] that gives the least Chernoff bound on A."""
    constant, linear, quadratic = (np.clip(np.nan_to_num(part), -1e100, 1e100) for part in model)

    def compute_slope(beta: Array) -> Array:
        precision = 1 + beta * quadratic
        mean = beta * linear / precision
        return constant + (linear * mean - 0.5 * quadratic * (mean**2 + 1 / precision)).sum(axis=1)

    beta = 1 / np.maximum(1, -quadratic.min(axis=1, keepdims=True) / 0.95)
    if (rising := compute_slope(beta) > 0).any():
        low, high = np.full_like(beta, -250.0), np.log(beta)
        for _ in range(22):
            middle = (low + high) / 2
            over = compute_slope(np.exp(middle))[:, None] > 0
            low, high = np.where(over, low, middle), np.where(over, middle, high)
        beta = np.where(rising[:, None], np.exp(low), beta)
    precision = 1 + beta * quadratic
    mean = beta * linear / precision
    log_bound = beta[:, 0] * constant + 0.5 * (beta * linear * mean - np.log(precision)).sum(axis=1)
    return mean, precision**-0.5, log_bound


def build_quadratic_proposal(
    model_at: Callable[[Array], LogRatioModel | None], edges: Array | None, size: int
) -> CellProposal | None:
    """Return the proposal that suits a quadratic target, with the jitter's cells refined where A lies."""
    if edges is None:
        model = model_at(np.array([0.5]))
        return model and CellProposal(np.array([0.0, 1.0]), np.ones(1), *_solve_saddle_point(model)[:2])
    cells = int(np.clip(_MAX_FLOATS / size, 8, _JITTER_CELLS))
    edges = np.union1d(edges, np.linspace(0, 1, cells))
    for refinements_left in (2, 1, 0):
        model = model_at((edges[1:] + edges[:-1]) / 2)
        if model is None:
            return None
        means, scales, log_bound = _solve_saddle_point(model)
        # A rarely drawn cell without mass would bias a short run by its probability, so that is tiny.
        widths = np.diff(edges)
        probabilities = 0.9999 * scipy.special.softmax(log_bound + np.log(widths)) + 1e-4 * widths
        if not refinements_left or probabilities.max() < 4 / cells:
            break
        # Neighbours are split too, since a cell's middle can understate a steep edge.
        blurred = np.convolve(probabilities, [0.2, 0.6, 0.2], "same")
        quantiles = np.linspace(0, blurred.sum(), cells)[1:-1]
        edges = np.unique(np.r_[edges, np.interp(quantiles, np.r_[0, np.cumsum(blurred)], edges)].round(12))
    return CellProposal(edges, probabilities, means, scales)


def fit_proposal(noise: Array, log_weights: Array, around: CellProposal) -> CellProposal:
    """Match the weighted draws' moments, as far as their number supports.

    Degenerate weights are tempered, so that repeated fits move towards the mass step by step.
    """
    size = noise.shape[1]
    for power in 0.7 ** np.arange(60):
        weights = scipy.special.softmax(power * log_weights)
        if (count := 1 / (weights @ weights)) >= 0.04 * len(weights):
            break
    best = np.argmax(around.probabilities)
    centre, scale = around.means[best], around.scales[best]
    white = (noise - centre) / scale
    mean = weights @ white
    deviations = white - mean
    variance = weights @ deviations**2 + 1e-12
    if count > 8 * size:
        covariance = (deviations.T * weights) @ deviations + 1e-9 * np.diag(variance)
        rotation = np.linalg.cholesky(
            covariance / np.sqrt(np.outer(variance, variance)) + 1e-9 * np.eye(size)
        )
        return build_gaussian_proposal(centre + scale * mean, scale * np.sqrt(variance), rotation)
    # James-Stein shrinkage: across many axes, most of what these moments show is noise.
    mean *= max(0.0, 1 - variance.sum() / count / (mean @ mean + 1e-300))
    logs = np.log(variance)
    logs = logs.mean() + (logs - logs.mean()) * max(0.0, 1 - 2 / count / (logs.var() + 1e-300))
    return build_gaussian_proposal(centre + scale * mean, scale * np.exp(logs / 2))


class ProfileProposal:
    """A product of the integrand's own profiles along each axis, which follows skew and heavy tails.

    Each axis is stretched by sinh, so that one grid spans a narrow peak and far tails alike.
    """

    SPACING, DEPTH, CELLS = 0.3, 30.0, 1024

    def __init__(self, log_integrand: Callable[[Array], float], centre: Array, scale: Array) -> None:
        # Zero noise proposes the point itself, which counts as staying.
        self.centre, self.scale = centre + 1e-4 * scale, scale
        peak = max(log_integrand(self.centre), -1e300)
        sides = [
            [self._trace_axis(log_integrand, axis, sign, peak) for axis in range(len(centre))]
            for sign in (-1, 1)
        ]
        node_count = max(len(values) for side in sides for values in side)
        left, right = (np.array([v + [-math.inf] * (node_count - len(v)) for v in side]) for side in sides)
        values = np.column_stack([left[:, ::-1], np.full(len(centre), peak), right])
        nodes = self.SPACING * np.arange(-node_count, node_count + 1)
        values += np.log(np.cosh(nodes))
        drops = np.minimum(values.max(axis=1, keepdims=True) - values, 4 * self.DEPTH)
        self.edges = np.linspace(nodes[0], nodes[-1], self.CELLS + 1)
        # On a log scale the steep far side doesn't make the spline ring near the peak.
        spline = scipy.interpolate.CubicSpline(nodes, np.log(4 + drops), axis=1)
        self.log_probabilities = scipy.special.log_softmax(
            -np.exp(spline((self.edges[1:] + self.edges[:-1]) / 2)), axis=1
        )
        self.cumulative = np.column_stack(
            [np.zeros(len(centre)), np.exp(self.log_probabilities).cumsum(axis=1)]
        )

    def _trace_axis(
        self, log_integrand: Callable[[Array], float], axis: int, sign: int, top: float
    ) -> list[float]:
        values = []
        for node in self.SPACING * np.arange(1, 120):
            point = self.centre.copy()
            point[axis] += sign * self.scale[axis] * math.sinh(node)
            values.append(log_integrand(point))
            top = max(top, values[-1] + node)
            if values[-1] + node < top - self.DEPTH or abs(point[axis]) > 1e3:
                break
        return values

    def draw_pairs(self, count: int, rng: Generator) -> tuple[Array, Array]:
        uniform = rng.random((len(self.centre), count))
        stretched = [
            np.interp(np.r_[u, 1 - u], cumulative, self.edges)
            for u, cumulative in zip(uniform, self.cumulative, strict=True)
        ]
        return self.centre + self.scale * np.sinh(stretched).T, np.tile(rng.random(count), 2)

    def log_density(self, noise: Array, jitter: Array) -> Array:
        white = (noise - self.centre) / self.scale
        width = self.edges[1] - self.edges[0]
        position = (np.arcsinh(white) - self.edges[0]) / width
        cell = np.clip(position, 0, self.CELLS - 1).astype(int)
        logs = self.log_probabilities[np.arange(len(self.centre)), cell] - 0.5 * np.log1p(white**2)
        inside = ((position >= 0) & (position <= self.CELLS)).all(axis=1)
        return np.where(inside, logs.sum(axis=1) - np.log(width * self.scale).sum(), -np.inf)
