"""A weighted sample of the posterior that is independent of the user's sampler."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, Mask
from ..core.budget import FULL_BUDGET
from ..core.density import LogDensity
from ..core.draws import Draws
from ..core.finding import MIN_ESS, NOTEWORTHY_MASS
from ..laplace.profile import Axis, MarginalProfile
from ..laplace.typical import PosteriorDraws, measure_mean_precision
from ..laplace.weights import MAX_PARETO_K, estimate_pareto_k
from ..symptoms.measure import measure_symptoms
from .explore import MIN_POINTS, PILOT_GAIN
from .funnels import Funnels
from .joint_tuning import JointTuning
from .jumps import JumpingChains
from .sweeps import Chains

_CHAIN_COUNT, _WARMUP_GAIN = 4, 0.3
_WARMUP_SWEEPS = (8, 12, 20)
"""After each of these stages, the hyperparameters' proposals are refitted."""
_MIN_SWEEPS, _MAX_SWEEPS, _MAX_FLOATS = 100, 700, 2e6
"""For each chain."""
_TARGET_ESS = 200
"""With the tails oversampled, this gives a trapped mass to a relative error of about 0.2."""
_PRECISE_ESS, _PRECISE_SECONDS = 800, 0.3
"""Up to this ESS, at which a shift of 0.2 sd is significant, sampling continues for this nominal time."""
_LONG_WARMUP_SWEEPS, _LONG_WARMUP_GAIN, _MAX_LONG_SWEEPS = (20, 30, 50, 60), 0.4, 3000
_JUMPING_WARMUP_SWEEPS = 20
_MAX_DENSE = 300
_FAILED_FITS = "at some likely values of the scales, the other variables couldn't be fitted"


@dataclass(eq=False, kw_only=True)
class Reference(PosteriorDraws):
    sampler: Chains | JumpingChains
    """The tuned chains. With an `oblique` axis, they use its straightened coordinates."""
    oblique: Axis | None
    sweep_cost: float
    """The mean number of evaluations for each point."""
    needs_only_length: bool
    """Whether nothing but a low ESS speaks against it."""

    @property
    def weighs_modes(self) -> bool:
        return isinstance(self.sampler, JumpingChains) and not self.unreliable_reason


class ReferenceBudget(NamedTuple):
    """In evaluations."""

    for_sweeps: float
    for_long_trajectories: float
    """These follow only if the first sweeps fail."""

    @property
    def max_dense(self) -> int:
        return int(min(_MAX_DENSE, self.for_sweeps / 800))


class _Sweeps(NamedTuple):
    points: Array
    """Over (chain, sweep, coordinate)."""
    log_weights: Array
    ess: float
    is_too_short: bool
    cost: float
    """The mean number of evaluations for each point."""
    defect: str = ""
    """Why more sweeps wouldn't make them reliable."""

    @property
    def unreliable_reason(self) -> str:
        too_short = f"the reference sample has an ESS of only {self.ess:.0f}, or its chains disagree"
        return self.defect or too_short * self.is_too_short


def _start_chains(
    target: LogDensity,
    typical: PosteriorDraws,
    funnels: Funnels,
    profiles: list[MarginalProfile],
    max_dense: int,
    rng: Generator,
) -> Chains:
    """Where `funnels` has an oblique axis, the chains use its straightened coordinates."""
    if axis := funnels.oblique:
        target, typical = (
            axis.transform_density(target),
            replace(typical, points=axis.straighten(typical.points)),
        )
        profiles = [p for p in profiles if p.axis is axis or p.axis.coordinate not in axis.indices]
    starts = typical.pick(_CHAIN_COUNT, rng)
    if not len(funnels.hyperparameter_indices):
        return Chains(target, starts, typical.precision, rng)
    joint = JointTuning.from_draws(target, typical, funnels.hyperparameter_indices, profiles, max_dense)
    chains = Chains(
        target, np.array([joint.choose_start(target, x, rng) for x in starts]), typical.precision, rng, joint
    )
    if profiles:
        chains.oversample_tails()
    return chains


def _assess_sweeps(points: Array, log_weights: Array, discrete: Mask, evaluation_count: int) -> _Sweeps:
    values = {
        "continuous": points[..., ~discrete] if discrete.any() else points,
        "discrete": points[..., discrete].astype(int),
    }
    values = {name: part for name, part in values.items() if part.size}
    draws = Draws(values, lambda name, k: f"{name}{k}", range(_CHAIN_COUNT), {"continuous": True})
    elements, weights = measure_symptoms(draws).elements, scipy.special.softmax(log_weights.ravel())
    relevant = [element for element in elements if element.hard or element.variable == "continuous"]
    min_ess = min((element.ess_bulk for element in relevant or elements), default=math.inf)
    ess = min_ess / (len(weights) * weights @ weights)
    is_too_short = any(element.hard for element in elements) or points.shape[1] < _MIN_SWEEPS // 2
    sweeps = _Sweeps(points, log_weights, ess, is_too_short, evaluation_count / log_weights.size)
    has_large_weights = not is_too_short and np.ptp(log_weights) > 1 and weights.max() > 0.01
    if has_large_weights and estimate_pareto_k(log_weights.ravel()) > MAX_PARETO_K:
        return sweeps._replace(defect="a few points carry the reference sample's weight")
    return sweeps


def _collect_sweeps(
    chains: Chains | JumpingChains,
    max_evaluations: float,
    start_count: int,
    max_sweeps: int,
    refit: Callable[[Array], None] | None = None,
) -> _Sweeps:
    """Run until the ESS suffices, or can't do so within `max_evaluations` after `start_count`.

    If the first sweeps mix slowly, `refit` tunes the proposals from their points.
    """
    target, counter = chains.target, chains.target.counter
    stop_count, warmup_end = start_count + max_evaluations, counter.count
    max_sweeps = int(np.clip(_MAX_FLOATS / target.size, _MIN_SWEEPS, max_sweeps))
    points, log_weights = chains.run(_MIN_SWEEPS, max_evaluations / 4)
    while True:
        sweeps = _assess_sweeps(points, log_weights, target.discrete, counter.count - warmup_end)
        ess, reason, done = sweeps.ess, sweeps.unreliable_reason, points.shape[1]
        affordable_ess = ess * _PRECISE_SECONDS / target.nominal_seconds / (counter.count - start_count)
        target_ess = np.clip(affordable_ess, _TARGET_ESS, _PRECISE_ESS)
        used_fraction = (counter.count - warmup_end) / max(1, stop_count - warmup_end)
        projected_ess = ess * min(max_sweeps / done, 1 / (used_fraction + 1e-9))
        # The ESS of chains that are still short is too low.
        is_hopeless = (done >= 2 * _MIN_SWEEPS or used_fraction > 0.4) and projected_ess < MIN_ESS / 3
        if (ess >= target_ess and not reason) or done >= max_sweeps or used_fraction >= 0.95 or is_hopeless:
            return sweeps
        if refit and done == _MIN_SWEEPS and ess < MIN_ESS:
            # Sweeps that tune a proposal are warm-up, and are discarded.
            refit(np.concatenate(points))
            refit, warmup_end = None, counter.count
            points, log_weights = chains.run(_MIN_SWEEPS, stop_count - counter.count)
            continue
        needed = min(max(done * (1.1 * target_ess / max(ess, 1) - 1), 25), 2 * done, max_sweeps - done)
        new_points, new_logs = chains.run(int(needed), stop_count - counter.count)
        points, log_weights = np.hstack([points, new_points]), np.hstack([log_weights, new_logs])


def _tune_long_trajectories(chains: Chains, points: Array, max_evaluations: float) -> float:
    """Add NUTS with locally adaptive steps, which needs no Gaussian fit. `points` give its first metric.

    Return the evaluations that remain for it, or 0 if it isn't used.
    """
    target = chains.target
    max_evaluations = min(0.75 * target.counter.remaining, max_evaluations)
    has_gradient = len(target.continuous) and target.gradient_cost == 1
    if not (has_gradient and max_evaluations >= FULL_BUDGET / 2):
        return 0.0
    stop_count = target.counter.count + max_evaluations
    for sweep_count in _LONG_WARMUP_SWEEPS:
        chains.use_long_trajectories(points)
        points = chains.warm_up(sweep_count, 0.06 * max_evaluations, _LONG_WARMUP_GAIN)
        chains.end_warmup()
    return max(0.0, stop_count - target.counter.count)


def _retune_if_unreliable(chains: Chains, sweeps: _Sweeps, budget: ReferenceBudget) -> float:
    if not sweeps.unreliable_reason:
        return 0.0
    return _tune_long_trajectories(chains, np.concatenate(sweeps.points), budget.for_long_trajectories)


def _run_first_sweeps(chains: Chains, max_evaluations: float, start_count: int, max_sweeps: int) -> _Sweeps:
    """Tune `chains` and run them. Their start used the evaluations since `start_count`."""
    for stage, sweep_count in enumerate(_WARMUP_SWEEPS, 1):
        remaining = start_count + 0.08 * stage * max_evaluations - chains.target.counter.count
        chains.warm_up(sweep_count, remaining, _WARMUP_GAIN)
    chains.end_warmup()
    refit = chains.joint.adapt_metric if len(chains.joint.hyperparameters) else None
    sweeps = _collect_sweeps(chains, max_evaluations, start_count, max_sweeps, refit)
    if chains.has_failed_fits:
        return sweeps._replace(defect=_FAILED_FITS)
    return sweeps


def _run_long_trajectories(chains: Chains, max_evaluations: float) -> _Sweeps:
    sweeps = _collect_sweeps(chains, max_evaluations, chains.target.counter.count, _MAX_LONG_SWEEPS)
    # Without joint moves, nothing else enters a region in which trajectories diverge.
    has_joint_moves = chains.states.uses_joint_moves.all() and not chains.has_failed_fits
    if (
        not has_joint_moves
        and chains.states.divergence_count.sum() > NOTEWORTHY_MASS * sweeps.log_weights.size
    ):
        return sweeps._replace(defect="the reference sample's own trajectories diverge")
    return sweeps


def _build_reference(
    typical: PosteriorDraws, chains: Chains | JumpingChains, sweeps: _Sweeps, oblique: Axis | None
) -> Reference:
    points = oblique.restore(np.concatenate(sweeps.points)) if oblique else np.concatenate(sweeps.points)
    reference = Reference(
        points,
        typical.scale,
        typical.precision,
        typical.continuous,
        "reference",
        hyperparameter_indices=typical.hyperparameter_indices,
        log_weights=sweeps.log_weights.ravel(),
        ess=sweeps.ess,
        unreliable_reason=sweeps.unreliable_reason,
        sampler=chains,
        oblique=oblique,
        sweep_cost=sweeps.cost,
        needs_only_length=not sweeps.defect,
    )
    # Clipping keeps a small, distant mode from inflating the sds.
    equal = reference.resample(400)
    return replace(reference, scale=np.clip(equal, *np.quantile(equal, [0.03, 0.97], axis=0)).std(axis=0))


def draw_reference(
    target: LogDensity,
    typical: PosteriorDraws,
    funnels: Funnels,
    profiles: list[MarginalProfile],
    budget: ReferenceBudget,
    rng: Generator,
) -> Reference:
    """Sample the mode in which `typical` lies."""
    start_count = target.counter.count
    chains = _start_chains(target, typical, funnels, profiles, budget.max_dense, rng)
    sweeps = _run_first_sweeps(chains, budget.for_sweeps, start_count, _MAX_SWEEPS)
    if max_evaluations := _retune_if_unreliable(chains, sweeps, budget):
        sweeps = _run_long_trajectories(chains, max_evaluations)
    return _build_reference(typical, chains, sweeps, funnels.oblique)


def extend_reference(reference: Reference, max_evaluations: float) -> Reference:
    """Retune an unreliable `reference` of one mode, and sample anew. Return any other unchanged."""
    chains, oblique = reference.sampler, reference.oblique
    points = oblique.straighten(reference.points) if oblique else reference.points
    if isinstance(chains, Chains) and (remaining := _tune_long_trajectories(chains, points, max_evaluations)):
        return _build_reference(reference, chains, _run_long_trajectories(chains, remaining), oblique)
    return reference


def draw_jumping_reference(
    target: LogDensity,
    regions: list[PosteriorDraws],
    funnels: Funnels,
    is_signed: Mask,
    budget: ReferenceBudget,
    rng: Generator,
) -> Reference:
    """Sample the modes of `regions` together. If that fails, sample the first alone."""
    counter, mode_samplers, reasons = target.counter, [], []
    funnels = replace(funnels, oblique=None)
    for region in regions:
        start_count = counter.count
        mode_samplers.append(_start_chains(target, region, funnels, [], budget.max_dense, rng))
        sweeps = _run_first_sweeps(
            mode_samplers[-1], budget.for_sweeps / len(regions), start_count, _MIN_SWEEPS
        )
        is_retuned = _retune_if_unreliable(mode_samplers[-1], sweeps, budget)
        reasons.append(_FAILED_FITS * (mode_samplers[-1].has_failed_fits and not is_retuned))
    chains = JumpingChains(mode_samplers, regions, is_signed, rng)
    max_evaluations, start_count = min(max(budget), 0.8 * counter.remaining), counter.count
    chains.run(_JUMPING_WARMUP_SWEEPS, 0.1 * max_evaluations)
    sweeps = _collect_sweeps(chains, max_evaluations, start_count, _MAX_SWEEPS)
    sweeps = sweeps._replace(defect=sweeps.defect or next(filter(None, reasons), ""))
    if sweeps.unreliable_reason and counter.remaining > 2 * budget.for_sweeps:
        return draw_reference(target, regions[0], funnels, [], budget, rng)
    return _build_reference(regions[0], chains, sweeps, funnels.oblique)


def run_short_reference(
    target: LogDensity,
    pilot: PosteriorDraws,
    funnels: Funnels,
    max_evaluations: float,
    max_dense: int,
    rng: Generator,
) -> PosteriorDraws:
    """Return typical points from a few sweeps, in place of a `pilot` that crossed `funnels` too slowly."""
    assert pilot.precision is not None
    counter, stop_count = target.counter, target.counter.count + max_evaluations
    chains = _start_chains(target, pilot, funnels, [], max_dense, rng)
    for remaining in (0.75, 0.5):
        chains.warm_up(
            _WARMUP_SWEEPS[0], stop_count - counter.count - remaining * max_evaluations, _WARMUP_GAIN
        )
    chains.end_warmup()
    points = np.concatenate(chains.run(_WARMUP_SWEEPS[-1], stop_count - counter.count)[0])
    points = rng.permutation(funnels.restore_points(points))
    typical = replace(pilot.replace_points(points), hyperparameter_indices=funnels.hyperparameter_indices)
    # The narrow end of a funnel would dominate the mean curvature, and the user's warm-up doesn't visit it.
    central, scale = rng.permutation(typical.central)[:8], typical.spread[pilot.continuous]
    typical.precision = measure_mean_precision(target, central, scale, max_dense, pilot.precision.pattern)
    if len(points) >= MIN_POINTS:
        return typical
    # Expensive fits leave few points. Global moves from each are cheap, and stay near its hyperparameters.
    chains = Chains(target, points, typical.precision, rng)
    chains.warm_up(1, max_evaluations / 16, 2.0)
    more = np.concatenate(chains.run(MIN_POINTS // len(points), max_evaluations / 4, PILOT_GAIN)[0])
    return typical.replace_points(rng.permutation(np.concatenate([points, more])))
