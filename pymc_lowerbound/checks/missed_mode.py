"""Modes whose weights the chains can't estimate."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..analysis.reference import get_modes, mark_signed
from ..core.arrays import Array, Index, rank_indices
from ..core.finding import NOTEWORTHY_MASS, WARNING_MASS, Fault, grade_mass
from ..core.formatting import format_coordinates, format_list, format_value, get_variable_names
from ..core.model import Names
from ..core.outcome import NotApplicable, Outcome, build_outcome
from ..posterior.discrete_modes import get_searchable_indices
from ..posterior.jumps import find_reflected
from ..posterior.locate import mixes_elsewhere
from ..posterior.modes import Modes

_MAX_SHOWN, _MAX_STORED = 4, 1000


@dataclass(frozen=True)
class MissedMode(Fault):
    modes: Modes
    location: str
    """The elements that set the worst mode apart, with their values."""
    main_location: str
    reflected: tuple[str, ...]
    """The variables whose signs differ between the modes, if they are several."""
    width_ratio: float
    """How many times narrower than the most visited mode the worst one is."""


@dataclass(frozen=True)
class SeparatedChains(Fault):
    location: str


def _format_location(names: Names, x: Array, coordinates: Index) -> str:
    values = list(filter(None, (format_value(names, x, k) for k in coordinates)))
    return format_list(values) if values else f"other values of {format_coordinates(names, coordinates)}"


def _build_fault(context: DiagnosticContext, modes: Modes) -> MissedMode:
    names, main, visited = context.names, int(modes.masses.argmax()), int(modes.fractions.argmax())
    # Chains may lie in several wrong modes, each with other elements at fault.
    others = np.flatnonzero((modes.fractions > 0) | (np.arange(len(modes.masses)) == modes.worst))
    widths = np.minimum(modes.widths[others], modes.widths[main])
    gaps = np.nan_to_num(np.abs(modes.points[others] - modes.points[main]) / widths).max(axis=0)
    separated = np.flatnonzero(gaps > 2)
    shown = rank_indices(np.arange(len(gaps)), gaps, 0.3 * gaps.max())[:_MAX_SHOWN]
    # Other variables only follow a discrete one.
    shown = modes.coordinates[:_MAX_SHOWN] if modes.family is None else shown
    variables = get_variable_names(names, [*modes.coordinates, *shown])
    locations = [_format_location(names, x, np.sort(shown)) for x in modes.points[[modes.worst, main]]]
    is_signed = mark_signed(context)
    is_reflected = find_reflected(context.target, modes.points[modes.worst], modes.points[visited], is_signed)
    reflected = get_variable_names(names, np.flatnonzero(is_reflected))
    width_ratio = float(np.nanmax(modes.widths[visited] / modes.widths[modes.worst], initial=1))
    figures = locations[0], locations[1], reflected * (len(reflected) > 1), width_ratio
    fault = MissedMode(
        "missed_mode", grade_mass(modes.misallocated_mass), variables, "estimate", modes, *figures
    )
    initvals = {name: batch[0] for name, batch in names.constrain(modes.points[[main]]).items()}
    details = {"masses": modes.masses.tolist(), "shares": modes.fractions.tolist()}
    details |= {"initvals": initvals} if context.target.size <= _MAX_STORED else {}
    return replace(fault, details=details, affected=get_variable_names(names, separated))


def _is_misallocated(modes: Modes, has_draws: bool) -> bool:
    """Test the misallocated mass, with a higher threshold if the mode has about its fraction of the draws."""
    visited = has_draws and 1 / 3 < modes.fractions[modes.worst] / (modes.masses[modes.worst] + 1e-300) < 3
    return modes.misallocated_mass >= (WARNING_MASS if visited else NOTEWORTHY_MASS)


def _find_separated_chains(context: DiagnosticContext) -> list[Fault]:
    """Find chains that mix far from the others, in a mode that no search found."""
    typical, run = get_typical_draws(context), context.run
    chains = run.chains if run.sequences else []
    indices = [k for k, chain in enumerate(chains) if mixes_elsewhere(chain, context.target, typical)]
    if not indices:
        return []
    distances = typical.distance(x := run.chains[indices[0]].later_moments[0])
    coordinates = rank_indices(np.arange(len(x)), distances, 0.3 * distances.max())
    details = {"kind": "separated", "chains": [run.labels[k] if run.labels else k for k in indices]}
    location = _format_location(context.names, x, np.sort(coordinates[:_MAX_SHOWN]))
    variables = get_variable_names(context.names, coordinates)
    return [SeparatedChains("missed_mode", "fail", variables, "estimate", location, details=details)]


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, run = context.target, context.run
    if not (len(target.continuous) or len(get_searchable_indices(target, run))):
        raise NotApplicable("no variable is continuous, or a discrete one with few elements")
    found = get_modes(context)
    misallocated = [modes for modes in found[:1] if _is_misallocated(modes, bool(run.sequences))]
    faults = [_build_fault(context, modes) for modes in misallocated]
    if not faults and all(modes.copies is None for modes in found):
        return build_outcome(_find_separated_chains(context), *found)
    return build_outcome(faults, *found)
