"""Whether any drift function holds along every ray."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..core.arrays import Array
from ..core.density import LogDensity, State
from ..core.estimate import Estimate
from ..core.sampler import Sampler
from ..estimators.acceptance import estimate_sampler_acceptance
from ..laplace.optimum import NO_MODE, find_optimum
from ..laplace.typical import PosteriorDraws
from .drift_overlap import Certificate, build_certificate, compute_overlaps
from .drift_rays import (
    Curve,
    RayPoint,
    UserFunction,
    build_curve,
    build_default_curves,
    choose_directions,
    find_limiting_ratio,
    find_obstruction,
    measure_drift,
)


@dataclass(frozen=True, eq=False)
class DriftMeasurements:
    peak: float
    """The log density at the mode."""
    rays: list[int]
    """For each ray, the coordinate that changes most along it."""
    ray_points: list[RayPoint]
    curves: list[Curve]
    overlaps: Array | None
    certificate: Certificate | None
    obstruction: tuple[str, int] | None
    at_peak: Estimate
    notes: list[str]

    @property
    def geometric(self) -> bool | None:
        return True if self.certificate else False if self.obstruction else None


def _find_peak(target: LogDensity, typical: PosteriorDraws, rng: Generator) -> tuple[State, list[str]]:
    highest = target.state(typical.find_best_point(target, 8, rng), False)
    optimum = find_optimum(target, highest.x, 600, 100, typical.precision)
    if optimum.is_mode or optimum.logp <= highest.logp + 3:
        return State(optimum.x, optimum.logp), []
    return highest, [f"There is no mode: {NO_MODE[optimum.ending]}. A high typical point stands in for it."]


def _build_curves(ray_points: list[RayPoint], peak: float) -> tuple[list[Curve], list[str]]:
    rows = [ray_point.user_values for ray_point in ray_points if ray_point.user_values is not None]
    if not rows:
        return build_default_curves(ray_points, peak), []
    values = np.concatenate(rows)
    if len(invalid := values[~(np.isfinite(values) & (values >= 0))]):
        note = f"`function` gave {invalid[0]:.3g}, and must be finite and at least 0. The defaults were used."
        return build_default_curves(ray_points, peak), [note]
    logs = map(np.log1p, rows)
    return [build_curve("your function", ray_points, [(row[0], row[1:]) for row in logs])], []


def measure_ergodicity(
    sampler: Sampler,
    target: LogDensity,
    typical: PosteriorDraws,
    user_function: UserFunction | None,
    budget: int,
    rng: Generator,
) -> DriftMeasurements:
    peak, notes = _find_peak(target, typical, rng)
    directions = choose_directions(typical, rng)
    ray_points = measure_drift(sampler, target, peak, directions, user_function, budget, rng)
    curves, curve_notes = _build_curves(ray_points, peak.logp)
    holding = [(c, limit) for c in curves if (limit := find_limiting_ratio(c, ray_points, peak.logp)) < 1]
    shared = compute_overlaps(sampler, target, ray_points, rng) if holding else None
    best = build_certificate(*holding[0], ray_points, shared) if holding else None
    return DriftMeasurements(
        peak.logp,
        [int(abs(direction / typical.scale).argmax()) for direction in directions],
        ray_points,
        curves,
        shared,
        best,
        None if best else find_obstruction(sampler, ray_points, peak.logp),
        estimate_sampler_acceptance(sampler, target, peak.x, rng, 0.02, budget / 6)[0],
        notes + curve_notes,
    )
