"""Find what the data leave undetermined, from posterior points and the model's own expressions."""

import numpy as np

from ..core.arrays import Array, copy_with
from ..core.density import LogDensity
from ..core.explanation import Cancellation, Combination, Plateau
from ..core.model import GraphFacts, Names
from ..symptoms.correlation import correlate_ranks

MIN_CANCELLATION = 4.0
"""Beside other terms, a diagonal metric then needs steps that are this much shorter."""
_MIN_CORRELATION = 0.5
_MIN_SKEWNESS, _MAX_PLATEAUS = 0.15, 3
_FLAT, _STEEP = 1.0, 10.0
"""Changes of the log likelihood."""


def _measure_spread(values: Array) -> Array:
    """Return each column's range between its 10% and 90% quantiles, or NaN."""
    return np.ptp(np.quantile(values, [0.1, 0.9], axis=0), axis=0)


def _measure_cancellation(
    combination: Combination, points: Array, target: LogDensity, names: Names
) -> Cancellation | None:
    def linearize(values: Array) -> Array:
        return np.log(np.abs(values)) if combination.kind == "product" else values

    whole, parts = linearize(combination.values), [linearize(term.values) for term in combination.terms]
    ratios = np.nan_to_num([_measure_spread(part) / _measure_spread(whole) for part in parts], posinf=0)
    second_widest = np.sort(ratios, axis=0)[-2]
    if not (ratio := second_widest[column := int(second_widest.argmax())]) >= MIN_CANCELLATION:
        return None
    by_term = correlate_ranks(np.column_stack([part[:, column] for part in parts]), points)
    groups = target.groups()
    terms, coordinates = [], dict[str, int]()
    for k in np.argsort(-ratios[:, column]):
        if ratios[k, column] < max(MIN_CANCELLATION / 2, ratio / 10):
            break
        term, correlations = combination.terms[k], by_term[k]
        best = [int(g[correlations[g].argmax()]) for g in groups if names.variable(g[0]) in term.variables]
        # A variable may enter a term, and hardly change it.
        min_correlation = _MIN_CORRELATION * correlations[best].max()
        involved = {
            names.variable(j): j
            for j in sorted(best, key=lambda j: -correlations[j])
            if correlations[j] >= min_correlation
        }
        terms.append(term._replace(variables=tuple(involved)))
        coordinates = coordinates | involved | coordinates
    # The terms of one variable may cancel by construction, as in a softmax or a difference of neighbours.
    if len(coordinates) < 2 or len({term.variables for term in terms}) < 2:
        return None
    return Cancellation(
        tuple(coordinates), np.array(list(coordinates.values())), combination.kind, terms, float(ratio)
    )


def find_cancellations(
    points: Array, target: LogDensity, graph: GraphFacts, names: Names
) -> list[Cancellation]:
    """Return the cancellations at `points`, strongest first, except those that a stronger one covers."""
    measured = (_measure_cancellation(each, points, target, names) for each in graph.combinations(points))
    found: list[Cancellation] = []
    for cancellation in sorted(filter(None, measured), key=lambda each: -each.ratio):
        if not any(set(cancellation.variables) <= set(stronger.variables) for stronger in found):
            found.append(cancellation)
    return found


def find_plateaus(points: Array, target: LogDensity, graph: GraphFacts, names: Names) -> list[Plateau]:
    """Test the likelihood on both sides of the most skewed coordinates, the others being as in `points`."""
    lowest, low, median, high, highest = np.quantile(points, [0, 0.05, 0.5, 0.95, 1], axis=0)
    skewness = np.nan_to_num((high + low - 2 * median) / (high - low)) * ~target.discrete
    # Towards 0, the likelihood of any scale is flat in its log.
    skewness[graph.transformed & (skewness < 0)] = 0
    found: dict[str, Plateau] = {}
    for k in np.argsort(-np.abs(skewness))[:_MAX_PLATEAUS]:
        if abs(skewness[k]) < _MIN_SKEWNESS or (name := names.variable(k)) in found:
            continue
        side, width = int(np.sign(skewness[k])), high[k] - low[k]
        steep_end, flat_end = (lowest[k] - width / 2, highest[k] + width / 2)[::side]
        outer = points[np.argsort(side * points[:, k])[len(points) // 2 :: len(points) // 10 + 1]]
        rows = [copy_with(x, k, value) for x in outer for value in (x[k], flat_end, steep_end)]
        here, flat, steep = graph.log_likelihoods(np.array(rows)).reshape(-1, 3).T
        if np.median(np.abs(flat - here)) < _FLAT and np.median(here - steep) > _STEEP:
            found[name] = Plateau((name,), np.array([k]), names.label(k), side)
    return list(found.values())
