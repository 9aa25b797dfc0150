"""Modes that differ in the scales, which the search in `modes.py` holds fixed."""

import math

import numpy as np
import scipy
from numpy.random import Generator

from ..core.arrays import Array, Index, Mask
from ..core.density import LogDensity
from ..core.run import Run
from ..laplace.conditional import fit_free_coordinates
from ..laplace.typical import FAR, PosteriorDraws
from .jumps import find_reflected
from .modes import IMPASSABLE, MIN_CROSSINGS, Modes, count_visits

_MAX_REFLECTIONS = 3


def _list_candidates(target: LogDensity, run: Run, x: Array, is_held: Mask, is_signed: Mask) -> list[Array]:
    """Return the means of the chains, and `x` with the signs of held variables changed."""
    chains = [chain for chain in run.chains if len(chain.draws)]
    groups = [group for group in target.groups() if (is_held & is_signed)[group].any()]
    masks = [is_signed, *(np.isin(np.arange(len(x)), group) for group in groups[:_MAX_REFLECTIONS])]
    means = [np.where(target.discrete, chain.last_point, chain.later_moments[0]) for chain in chains]
    return [np.where(mask, -x, x) for mask in masks if groups] + means


def find_marginal_modes(
    target: LogDensity, run: Run, typical: PosteriorDraws, held: Index, is_signed: Mask, rng: Generator
) -> Modes | None:
    """Compare the Laplace marginal of the `held` coordinates in the bulk and at distant candidates."""
    is_held, base = np.isin(np.arange(target.size), held), typical.middle

    def fit(x: Array) -> tuple[Array, float]:
        found = fit_free_coordinates(target, typical, held, np.array([x, np.where(is_held, x, base)]))
        return (found.x, found.log_mass) if found and found.is_valid else (x, -math.inf)

    candidates = [
        x
        for x in _list_candidates(target, run, base, is_held, is_signed)
        if typical.distance(x)[held].max() > FAR / 2
    ]
    if not candidates or (main := fit(base))[1] == -math.inf:
        return None
    found, barriers, copies = [main], [0.0], None
    for x, log_mass in map(fit, candidates):
        if not log_mass > main[1] - 30:
            continue
        drops = [
            min(log_mass, other_mass) - min(fit(x + t * (other - x))[1] for t in np.linspace(0, 1, 7)[1:-1])
            for other, other_mass in found
        ]
        if not IMPASSABLE <= min(drops) < math.inf:
            continue
        mirrored = np.where(find_reflected(target, main[0], x, is_signed), -main[0], main[0])
        if (mirrored != main[0]).any() and abs(target.logp(mirrored) - target.logp(main[0])) < 1e-6:
            copies, log_mass = np.array([main[0], mirrored]), -math.inf
        found.append((x, log_mass))
        barriers.append(drops[0])
    if len(found) == 1:
        return None
    points, log_masses = map(np.array, zip(*found, strict=True))
    masses, widths = scipy.special.softmax(log_masses), [typical.spread] * len(points)
    family = np.where(log_masses > -math.inf, np.arange(len(points)), 0)
    assign = Modes.from_masses(points, masses, masses, widths, 0.0).assign_points
    sequences = run.sequences or [np.array([run.start(k, target, rng) for k in range(len(run.chains))])]
    fractions, crossings = count_visits([family[assign(rows)] for rows in sequences], len(points))
    is_linked = crossings.sum(axis=0) - crossings.diagonal() >= MIN_CROSSINGS
    if run.sequences and (is_linked | (masses == 0)).all():
        return None
    return Modes.from_masses(
        points, masses, fractions, widths, max(barriers), copies=copies, family=family, is_conditional=True
    )
