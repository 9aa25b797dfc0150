"""Typical points: from the chains that mix and agree, or else from a pilot run."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, Index, copy_with, thin_rows
from ..core.density import LogDensity
from ..core.model import GraphFacts
from ..core.outcome import Skipped
from ..core.run import Chain, Run
from ..laplace.optimum import find_optimum
from ..laplace.typical import PosteriorDraws, measure_mean_precision
from .explore import are_independent, explore_posterior, get_typical_logp_range
from .funnels import STEEP_RATE, find_funnels
from .joint_tuning import NoStart
from .reference import run_short_reference

_MAX_POINTS, _MAX_RESTARTS = 1000, 4
_MIN_JUMP_ESS = 15
"""An unconfined random walk reaches this less than once in 10,000 runs."""
_SCALE_RANGE = 12.0
"""On the log scale. Further from a scale's initial value, rounding error dominates."""


def _compute_pooled_sd(chains: list[Chain]) -> Array:
    means, sds, _ = np.swapaxes([chain.later_moments for chain in chains], 0, 1)
    return np.sqrt(means.var(axis=0) + (sds**2).mean(axis=0))


def are_mobile(chains: list[Chain], index: Index) -> bool:
    """Return True if `chains` cross their joint range several times in each coordinate of `index`."""
    jumps = sum(chain.later_moments[2] for chain in chains)
    min_jumps = 4 * _MIN_JUMP_ESS * len(chains) ** 0.5 * _compute_pooled_sd(chains) ** 2
    return bool(((jumps > min_jumps) & (jumps > 0))[index].all())


def mixes_elsewhere(chain: Chain, target: LogDensity, typical: PosteriorDraws) -> bool:
    """Return True if `chain` moves freely outside the bulk, and so has found another mode."""
    return typical.get_fraction_outside(chain.draws) > 0.6 and are_mobile([chain], target.continuous)


def select_typical_draws(
    target: LogDensity, run: Run, max_dense: int, rng: Generator
) -> PosteriorDraws | None:
    """Return the draws of the largest group of mobile chains that agree, if there is one."""
    index = target.continuous
    # A count with a wide range should cross it too. Other discrete coordinates may be constant.
    ranging = np.flatnonzero(
        ~target.discrete | (np.max([c.later_moments[1] for c in run.chains], axis=0) > 10)
    )
    mobile = [are_mobile([chain], ranging) for chain in run.chains]
    # In a short run, chains may be mobile together although none is alone.
    if not any(mobile) and are_mobile(run.chains, ranging):
        mobile = [bool(chain.later_moments[2][ranging].all()) for chain in run.chains]
    halves = {k: chain.later_half for k, chain in enumerate(run.chains) if mobile[k]}
    if not halves:
        return None
    moments = {k: [part[index] for part in run.chains[k].later_moments[:2]] for k in halves}
    groups = [
        [j for j, (mean, sd) in moments.items() if (np.abs(mean - centre) < 3 * np.maximum(sd, scale)).all()]
        for centre, scale in moments.values()
    ]
    group = max(groups, key=lambda candidate: (len(candidate), target.logp(halves[candidate[0]][-1])))
    points = thin_rows(np.concatenate([thin_rows(halves[k], _MAX_POINTS) for k in group]), _MAX_POINTS)
    typical = PosteriorDraws(
        points, _compute_pooled_sd([run.chains[k] for k in group]), None, index, "draws", tuple(group)
    )
    if len(index):
        typical.precision = measure_mean_precision(
            target, typical.pick(8, rng), typical.spread[index], max_dense
        )
    return typical


def _compute_median_logp(target: LogDensity, pilot: PosteriorDraws) -> float:
    return float(np.median([target.logp(x) for x in thin_rows(pilot.points, 10, 10)]))


def _estimate_log_mass(target: LogDensity, pilot: PosteriorDraws) -> float:
    """Return the median log density plus the entropy, with the discrete coordinates as independent."""
    tallies = (np.unique(column, return_counts=True)[1] for column in pilot.points[:, target.countable].T)
    volume = -pilot.precision.log_det / 2 if pilot.precision else 0.0
    return _compute_median_logp(target, pilot) + volume + sum(map(scipy.stats.entropy, tallies))


def _restart_until_in_bulk(
    target: LogDensity, pilot: PosteriorDraws, max_evaluations: float, max_dense: int, rng: Generator
) -> PosteriorDraws:
    """Restart `pilot` from higher optima, since discrete and continuous variables can lock each other."""
    if not (len(target.countable) and len(target.continuous)):
        return pilot
    for _ in range(_MAX_RESTARTS):
        optimum = find_optimum(
            target, pilot.find_best_point(target, 5, rng), max_evaluations / 3, max_dense, pilot.precision
        )
        if optimum.ending == "unbounded":
            return pilot
        if optimum.logp < _compute_median_logp(target, pilot) + get_typical_logp_range(target):
            return pilot
        other = explore_posterior(target, [optimum.x], max_evaluations, max_dense, rng)
        gain = _estimate_log_mass(target, other) - _estimate_log_mass(target, pilot)
        pilot = other if gain > 0 else pilot
        if not gain > get_typical_logp_range(target) + len(target.countable):
            return pilot
    raise Skipped(
        "the search for typical points was still finding higher densities; give `initvals` near the posterior"
    )


def find_typical_points(
    target: LogDensity,
    run: Run,
    graph: GraphFacts,
    starts: list[Array],
    max_evaluations: float,
    max_dense: int,
    rng: Generator,
) -> PosteriorDraws:
    if len(scales := np.flatnonzero(graph.declared_scales)):
        bounds = np.outer([-1, 1], copy_with(np.full(target.size, np.inf), scales, _SCALE_RANGE))
        target = replace(target, bounds=graph.origin + bounds)
    pilot = explore_posterior(target, starts, max_evaluations, max_dense, rng)
    pilot = _restart_until_in_bulk(target, pilot, max_evaluations, max_dense, rng)
    if pilot.source != "pilot" or not len(target.continuous):
        return pilot
    funnels = find_funnels(target, run, pilot, graph, None, rng)
    is_mixed = are_independent(pilot.points[:, funnels.hyperparameter_indices])
    if not funnels.are_steep or (is_mixed and max(funnels.rates.values(), default=0) < 2 * STEEP_RATE):
        return pilot
    with suppress(NoStart):
        return run_short_reference(target, pilot, funnels, 2 * max_evaluations, max_dense, rng)
    return pilot
