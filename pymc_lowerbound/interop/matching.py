"""Checks that a trace came from this model and its current data."""

import itertools
from typing import Any

import numpy as np
from pymc.backends.arviz import find_constants, find_observations

from ..core.arrays import Array
from ..core.density import LogDensity
from ..core.run import Run
from ..core.sampler import Bias
from .draws import get_sample_stats
from .groups import get_group
from .layout import get_indices
from .model import FlatModel

_ADVICE = "Pass the model that made the trace, and undo any `pm.set_data` since then."
_MISMATCH = f"The model's log density at the draws isn't the one that the trace stores. {_ADVICE}"
_CHECKED_DRAWS = 5
_MAX_VARIABLES_PERMUTED = 5


def _matches_stored_logp(target: LogDensity, points: Array, stored: Array) -> bool:
    recomputed = np.array([target.logp(x) for x in points])
    tolerance = 0.01 + 30 * target.epsilon**0.75 * np.abs(stored)
    # Some versions of numpyro store the potential energy, which is minus the log density.
    return any(np.median(np.abs(recomputed - sign * stored) / tolerance) < 1 for sign in (1, -1))


def require_fingerprint(target: LogDensity, starts: Array, stored: float) -> None:
    if not any(
        _matches_stored_logp(target, x[None], np.array([stored])) for x in starts if np.isfinite(x).all()
    ):
        raise ValueError(_MISMATCH)


def _require_same_data(model: Any, idata: Any) -> None:
    for group, current in (("observed_data", find_observations), ("constant_data", find_constants)):
        stored = get_group(idata, group)
        for name, current_values in current(model).items() if stored else ():
            if name in stored and stored[name].dtype.kind in "biuf":
                stored_values, current_values = np.ravel(stored[name].values), np.ravel(current_values)
                if stored_values.shape != current_values.shape or not np.allclose(
                    stored_values, current_values, rtol=1e-6, atol=0, equal_nan=True
                ):
                    raise ValueError(f"The data {name!r} differ between the trace and the model. {_ADVICE}")


def _select_scored_points(run: Run, stats: Any) -> tuple[Array, Array] | None:
    """Return a few draws and the log densities that the sampler stored for them, or None."""
    name = next((name for name in ("lp", "logp") if name in stats and stats[name].ndim == 2), None)
    # Of a compound step, PyMC keeps the value only if the gradient step comes last.
    if name is None or not run.untuned or not run.untuned[-1].kernel.can_diverge:
        return None
    points, values = [], []
    for chain, stored in zip(run.chains, stats[name].values, strict=True):
        # HMC stores its proposal's value, even when it rejects it.
        moved = np.flatnonzero(chain.left(run.untuned[-1].index)) + 1
        if not (run.thinned and "accepted" in stats):
            chosen = moved[:: max(1, len(moved) // _CHECKED_DRAWS)]
            points += list(chain.draws[chosen])
            values += list(stored[chosen])
    rows = np.linspace(0, len(points) - 1, _CHECKED_DRAWS).astype(int)
    return (np.array(points)[rows], np.array(values)[rows]) if points else None


def match_trace(flat: FlatModel, target: LogDensity, idata: Any, run: Run) -> list[Bias]:
    """Raise ValueError if `idata` is from another model. Return a `Bias` if its variables are swapped."""
    _require_same_data(flat.model, idata)
    if any(np.isnan(chain.draws.sum()) for chain in run.chains):
        raise ValueError(f"The trace has draws outside the support of the model's variables. {_ADVICE}")
    scored = _select_scored_points(run, get_sample_stats(idata)) if target.held is None else None
    if run.biases or scored is None or _matches_stored_logp(target, *scored):
        return []
    slots = flat.layout.slots
    for order in itertools.permutations(slots) if len(slots) <= _MAX_VARIABLES_PERMUTED else ():
        index = get_indices(order)
        if _matches_stored_logp(target, scored[0][:, np.argsort(index)], scored[1]):
            return [Bias("swapped", np.flatnonzero(index != np.arange(len(index))))]
    raise ValueError(_MISMATCH)
