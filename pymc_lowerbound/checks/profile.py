"""Plot data: the posterior, the draws and A along one quantity."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..analysis.context import DiagnosticContext
from ..core.arrays import Array
from ..core.model import Names

CELLS = 120
_MAX_MARKS, _MAX_SCATTER_POINTS = 200, 400


class Pair(NamedTuple):
    """A profile's quantity against the one that it is tied to."""

    label: str
    scatter_points: Array
    """Over (draws or posterior, point, quantity), padded with NaN."""


@dataclass(frozen=True, eq=False)
class Profile:
    variable: str
    label: str
    positions: Array
    """Evenly spaced, on the scale that is drawn."""
    values: Array
    density: Array
    draws: Array
    """The density of the draws."""
    probes: Array
    """Rows of position and log A."""
    divergences: Array
    edge: float
    side: int
    pair: Pair | None = None


def spans_decades(values: Array) -> bool:
    """Return True if a log scale suits `values`."""
    return bool(0 < 30 * values.min() < values.max())


def _select_bandwidth(values: Array, weights: Array) -> float:
    """Use the densest quarter of the mass, so that narrow and distant modes aren't blurred."""
    quantiles = np.quantile(values, np.linspace(0, 1, 21), weights=weights, method="inverted_cdf")
    return 1.6 * float((quantiles[5:] - quantiles[:-5]).min()) * float(weights @ weights) ** 0.2


def build_profile(
    variable: str,
    label: str,
    posterior: tuple[Array, Array] | None,
    draws: Array,
    divergences: Array,
    probes: Array,
    edge: float = math.nan,
    side: int = 0,
) -> Profile:
    """`posterior` holds values and their weights, or is None without a reliable reference."""
    values, weights = posterior or (probes[:, 0], np.full(len(probes), 1 / len(probes)))
    ends = np.quantile(values, [0.002, 0.998], weights=weights, method="inverted_cdf")
    ends = np.r_[ends, np.quantile(draws, [0.001, 0.999]) if len(draws) else []]
    logarithmic = spans_decades(ends)
    transform: Any = np.log if logarithmic else np.asarray
    margin = 0.06 * np.ptp(transform(ends)) or 1.0
    edges = np.linspace(transform(ends).min() - margin, transform(ends).max() + margin, CELLS + 1)
    width, positions = edges[1] - edges[0], (edges[1:] + edges[:-1]) / 2
    counts = np.histogram(transform(values), edges, weights=weights)[0]
    sigma = max(0.5, _select_bandwidth(transform(values), weights) / width)
    density = scipy.ndimage.gaussian_filter1d(counts, sigma, mode="constant") / width
    density *= 1 if posterior else math.nan
    histogram = np.histogram(transform(draws), edges[::2])[0].repeat(2) / (2 * width * len(draws) or math.nan)
    probes = np.c_[transform(probes[:, 0]), probes[:, 1]]
    marks, probes = (rows[:: 1 + len(rows) // _MAX_MARKS] for rows in (transform(divergences), probes))
    values = np.exp(positions) if logarithmic else positions
    edge = float(transform(edge))
    return Profile(variable, label, positions, values, density, histogram, probes, marks, edge, side)


def constrain_coordinate(names: Names, coordinate: int, points: Array) -> tuple[str, Array]:
    """Return the label of `coordinate` and its values at `points`, constrained where that is possible."""
    constrained_values = names.get_constrained_values(points, coordinate)
    if constrained_values is None:
        return f"{names.label(coordinate)}, on the sampler's scale", points[:, coordinate]
    return names.label(coordinate), np.asarray(constrained_values, dtype=float)


def build_pair(
    context: DiagnosticContext, first: Callable[[Array], Array], second: int, posterior: Array | None
) -> Pair:
    """`first` maps points to the profile's quantity. `posterior` holds equally weighted points."""
    draws = context.run.thinned_draws
    label, scatter_points = "", np.full((2, _MAX_SCATTER_POINTS, 2), np.nan)
    for cloud, points in zip(scatter_points, (draws, posterior), strict=True):
        if points is not None and len(points):
            count = min(len(points), _MAX_SCATTER_POINTS)
            points = points[np.linspace(0, len(points) - 1, count).astype(int)]
            label, values = constrain_coordinate(context.names, second, points)
            cloud[: len(points)] = np.c_[first(points), values]
    return Pair(label, scatter_points)
