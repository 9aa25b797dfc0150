"""Fits a bijector to a model and approximate posterior draws."""

import numpy as np

from ..core.arrays import Array, Index, Mask
from ..core.density import LogDensity
from ..core.formatting import get_variable_names
from ..core.outcome import Skipped
from ..interop.model import FlatModel
from .bijector import Bijector, Stage
from .cholesky import CholeskyRows
from .effects import Effects
from .priors import find_scaled_variables
from .standardise import Standardizer
from .warp import fit_warp

_MAX_FITTED_SCALES = 12
"""Each costs two Hessians, and a few hundred evaluations for its warp."""


def _find_movable(flat: FlatModel, target: LogDensity) -> Mask:
    """Mask the continuous coordinates, except angles and imputed values, which share a node with the data."""
    excluded = flat.layout.get_mask(
        slot.name
        for slot in flat.layout.slots
        if slot.transform == "circular"
        or set(flat.model[slot.name].owner.outputs) & set(flat.model.observed_RVs)
    )
    if not (movable := ~target.discrete & ~excluded).any():
        raise Skipped("no variable is continuous")
    return movable


def _add_warp(stages: list[Stage], target: LogDensity, points: Array, scales: Index, moved: Mask) -> Bijector:
    inner = Bijector(stages, moved)
    if not len(scales):
        return inner

    def compute_log_density(rows: Array) -> Array:
        images, log_dets = inner.with_jacobian(rows)
        return np.nan_to_num(target.compute_logps(images) + log_dets, nan=-np.inf, neginf=-np.inf)

    rows = inner.inverse(points)
    warp = fit_warp(compute_log_density, rows[np.isfinite(rows).all(axis=1)], scales)
    return Bijector([warp, *stages], moved)


def fit_standardizer(
    flat: FlatModel, target: LogDensity, points: Array, hyperparameter_indices: Index
) -> tuple[Bijector, Index]:
    """Return a bijector that standardizes the latent coordinates given the scales, and those scales."""
    layout = flat.layout
    moved = _find_movable(flat, target)
    movable = set(get_variable_names(flat, np.flatnonzero(moved)))
    hyperparameter_names = get_variable_names(flat, hyperparameter_indices)
    scaled = [] if target.by_differences else find_scaled_variables(flat, movable, hyperparameter_names)
    is_scale = layout.get_mask(name for variable in scaled for name in variable.scales)
    is_scale[hyperparameter_indices] = True
    # A noise scale weighs the data against the priors, and so matters wherever another scale does.
    constrained_scalars = [s.name for s in layout.slots if s.transform and len(s.index) == 1]
    is_scale |= is_scale.any() & layout.get_mask(constrained_scalars)
    is_scale &= moved & ~layout.get_mask(variable.slot.name for variable in scaled)
    scales = np.flatnonzero(is_scale)
    latent_indices = np.flatnonzero(moved & ~is_scale)
    effects = Effects(flat.model, layout, scaled)
    # The global scales come before a vector of local ones.
    sizes = np.bincount(target.variable)[target.variable[scales]]
    leading = np.sort(scales[np.argsort(sizes, kind="stable")[:_MAX_FITTED_SCALES]])
    stages: list[Stage] = []
    if len(latent_indices):
        stages.append(Standardizer.fit_to_points(effects, target, points, latent_indices, leading))
    packed = [
        s.index for s in layout.slots if s.transform == "cholesky-cov-packed" and is_scale[s.span].all()
    ]
    stages = [*(CholeskyRows.from_index(index) for index in packed if len(index) > 1), *stages]
    return _add_warp(stages, target, points, leading, moved), scales
