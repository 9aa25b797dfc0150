"""The comparison of the user's draws with the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..core.arrays import Array, Index, Mask
from ..core.finding import NOTEWORTHY_MASS, WARNING_MASS
from ..core.model import Elements
from ..laplace.typical import PosteriorDraws
from ..symptoms.screen import screen_elements
from .modes import Modes

STATISTICS = ("mean", "5%", "50%", "95%")
_PROBABILITIES = (0.05, 0.5, 0.95)
_BATCHES, _FAMILY_ERROR_RATE = 20, 0.01
_MAX_FLOATS = 500_000
_SLOPE_WINDOW = 0.04
"""In probability. Over a narrower range, a clump of points would make a quantile look precise."""
_MIN_CRITICAL_VALUE, MIN_SHIFT = 4.0, 0.2
"""A bias needs this many standard errors, and this fraction of the posterior's sd."""


def estimate_mean(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's weighted mean and its batch-means error. The rows are in chain order."""
    mean = weights @ values / weights.sum()
    starts = np.linspace(0, len(values), min(_BATCHES, len(values)), endpoint=False).astype(int)
    residuals = np.add.reduceat(((values - mean).T * weights).T, starts) / weights.sum()
    return mean, np.sqrt((residuals**2).sum(axis=0) * len(starts) / (len(starts) - 1))


def summarize_columns(values: Array, weights: Array, ess: float | Array = np.inf) -> tuple[Array, Array]:
    """Over (statistic, column), the values and their Monte Carlo errors.

    So few batches can understate an error by half, so none is taken to be less than `ess` points would give.
    """
    ess = np.minimum(ess, len(values))
    order = np.argsort(values, axis=0)
    ordered = np.take_along_axis(values, order, 0)
    cumulative = np.cumsum(weights[order], axis=0) / weights.sum()

    def get_quantile(probability: Any) -> Array:
        return np.take_along_axis(ordered, (cumulative[:-1] < probability).sum(axis=0)[None], 0)[0]

    mean, error = estimate_mean(values, weights)
    rows = [(mean, np.maximum(error, np.sqrt(weights @ (values - mean) ** 2 / weights.sum() / ess)))]
    # A quantile of whole numbers jumps by one at the least change of its probability.
    rounding = 0.5 * (values == np.round(values)).all(axis=0)
    for probability in _PROBABILITIES:
        error = estimate_mean((values <= (value := get_quantile(probability))).astype(float), weights)[1]
        error = np.maximum(error, np.sqrt(probability * (1 - probability) / ess))
        # In a short run a narrow window holds too few points for a precise slope.
        window = np.maximum(
            error, np.clip(4 * error, _SLOPE_WINDOW, 0.8 * min(probability, 1 - probability) + 1e-9)
        )
        slope = (get_quantile(probability + window) - get_quantile(probability - window)) / (2 * window)
        rows.append((value, np.maximum(error * slope, rounding)))
    found, errors = np.swapaxes(rows, 0, 1)
    return found, errors


def mark_agreeing(shifts: Array, errors: Array) -> Mask:
    """Mark the `shifts` that are within `MIN_SHIFT`, with at most half that error."""
    return (np.abs(shifts) < MIN_SHIFT) & (errors <= MIN_SHIFT / 2)


@dataclass(frozen=True, eq=False)
class Comparison:
    labels: list[str]
    variables: list[str]
    """The free variable of each element."""
    values: Array
    """Over (draws or reference, statistic, element), as `errors` is. Before a run the draws' are NaN."""
    errors: Array
    sd: Array
    missed_mass: Array
    """Over (lower or upper tail, element), the mass beyond every draw where that is significant, or 0."""
    covers_draws: bool
    """False if draws in modes or states that the reference never visits were left out."""
    covers_modes: bool
    """False if the reference misses a mode that holds mass."""

    @property
    def shifts(self) -> Array:
        return (self.values[0] - self.values[1]) / self.sd

    @property
    def shift_errors(self) -> Array:
        return np.hypot(*self.errors) / self.sd

    @property
    def biased(self) -> Mask:
        critical = get_critical_value(self.shifts.size)
        return np.abs(self.shifts) > np.maximum(MIN_SHIFT, critical * self.shift_errors)

    @property
    def agrees(self) -> bool:
        """Whether nothing is biased, and every mean agrees."""
        means_agree = mark_agreeing(self.shifts[0], self.shift_errors[0]).all()
        return bool(means_agree) and not len(self.get_biased_indices())

    def get_biased_indices(self) -> Index:
        """Return the elements with a shifted statistic or a missed tail, the largest shift first."""
        scores = np.where(self.biased, np.abs(self.shifts), 0).max(axis=0) + self.missed_mass.sum(axis=0)
        return np.argsort(-scores)[: np.count_nonzero(scores)]

    def get_biased_labels(self) -> list[str]:
        return [self.labels[k] for k in self.get_biased_indices()]


def get_critical_value(test_count: int) -> float:
    """Return the number of standard errors that keeps the family-wise error of `test_count` tests small."""
    return max(
        _MIN_CRITICAL_VALUE, scipy.stats.t.isf(_FAMILY_ERROR_RATE / 2 / max(1, test_count), _BATCHES - 1)
    )


def _estimate_ess(values: Array) -> Array:
    """Return a rough ESS for each column. Few batches understate the error of chains that hardly mix."""
    segments = values[: len(values) // 4 * 4].reshape(4, -1, values.shape[1])
    return np.fmin(np.fmax(screen_elements(segments).ess, 1), len(values))


def _find_missed_mass(
    values: Array, reference: PosteriorDraws, draws: Array, ess: Array, critical: float
) -> Array:
    """Return the reference's mass beyond each extreme of `draws`, or 0 where chance can explain it."""
    rows = []
    for beyond in (values < draws.min(axis=0), values > draws.max(axis=0)):
        mass, error = estimate_mean(beyond.astype(float), reference.weights)
        lower_limit = mass - critical * np.maximum(error, np.sqrt(mass * (1 - mass) / reference.ess))
        # The draws miss a mass m by chance with probability exp(−m × ESS).
        rows.append(mass * ((lower_limit > WARNING_MASS) & (lower_limit * ess > critical**2 / 2)))
    return np.array(rows)


def _measure_coverage(
    reference: PosteriorDraws, draws: Array, searches: Sequence[Modes]
) -> tuple[Mask, float]:
    """Mark the draws in modes, and in states of constant coordinates, that `reference` visits.

    Also return the largest mass, over `searches`, of the modes that it doesn't visit.
    """
    constant = np.flatnonzero(np.ptp(reference.points, axis=0) == 0)
    covered, unvisited_mass = (draws[:, constant] == reference.points[0, constant]).all(axis=1), 0.0
    for modes in searches:
        labels, visited = modes.assign_points(draws), np.unique(modes.assign_points(reference.points))
        is_covered = np.isin(labels, visited)
        if modes.family is not None:
            # Draws in a mode without mass are wrong, and not merely beyond the reference.
            is_covered |= (modes.masses[labels] < NOTEWORTHY_MASS) & (modes.family[labels] == labels)
            visited = np.unique(modes.family[visited])
        covered &= is_covered
        unvisited_mass = max(unvisited_mass, 1 - float(modes.masses[visited].sum()))
    return covered, unvisited_mass


def compare_with_reference(
    reference: PosteriorDraws,
    draws: Array,
    evaluate: Callable[[Array], Elements],
    searches: Sequence[Modes] = (),
) -> Comparison | None:
    """Compare `draws` with `reference`, within the modes of `searches` that the reference visits.

    Return None if almost no draw lies there. Before a run, `draws` has no rows.
    """
    covered, unvisited_mass = _measure_coverage(reference, draws, searches)
    if len(draws) and covered.sum() < 2 * _BATCHES:
        return None
    labels, variables, values = evaluate(reference.points)
    seen = evaluate(draws[covered]).values if len(draws) else None
    mean = reference.weights @ values
    sd = np.sqrt(
        sum(weight * (row - mean) ** 2 for weight, row in zip(reference.weights, values, strict=True))
    )
    varies = np.flatnonzero((sd > 1e-12 * np.abs(mean)) & (seen is None or np.isfinite(seen).all(axis=0)))
    summaries = np.full((2, 2, len(STATISTICS), len(varies)), np.nan)
    missed_mass, critical = np.zeros((2, len(varies))), get_critical_value(2 * len(varies))
    # `summarize_columns` copies its input several times, so it gets a few columns at a time.
    for part in filter(len, np.array_split(np.arange(len(varies)), 1 + values.size // _MAX_FLOATS)):
        expected = values[:, varies[part]]
        summaries[:, 1][..., part] = summarize_columns(expected, reference.weights, reference.ess)
        if seen is not None:
            ess = _estimate_ess(actual := seen[:, varies[part]])
            summaries[:, 0][..., part] = summarize_columns(actual, np.ones(len(actual)), ess)
            missed_mass[:, part] = _find_missed_mass(expected, reference, actual, ess, critical)
    return Comparison(
        [labels[k] for k in varies],
        [variables[k] for k in varies],
        summaries[0],
        summaries[1],
        sd[varies],
        missed_mass,
        covers_draws=not len(draws) or bool(covered.mean() > 1 - WARNING_MASS),
        covers_modes=unvisited_mass < WARNING_MASS,
    )
