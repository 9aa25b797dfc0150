"""Schwartz's three conditions, measured on a model. Each gives its verdict, and the figures behind it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from ..checks.improper import build_escape_fault, find_escaping_mass, find_escaping_ray
from ..core.arrays import NO_INDEX, Array, copy_with
from ..core.density import LogDensity
from ..core.formatting import (
    format_coordinates,
    format_count,
    format_from_log,
    format_list,
    format_percent,
    get_variable_names,
)
from ..core.outcome import Skipped
from ..interop import structure
from ..interop.facts import read_graph_facts
from ..interop.model import FlatModel
from ..report.messages.density import describe_improper_posterior
from ..steps.model_points import find_model_typical_points, get_initial_point
from .information import (
    RADII,
    Information,
    Split,
    compute_data_fractions,
    compute_log_covering,
    estimate_prior_masses,
)

_EXCLUDED_SDS = 3.0
"""A fit further outside the support than this isn't there by chance."""
_UNIDENTIFIED_FRACTION = 0.02
"""Data with less of the curvature narrow the prior by under 1%."""
_MIN_EDGE_DISTANCE, _MAX_EDGES = 4, 10
"""A fit this far from the mode, on a log or logit scale, approaches an edge. Only a few are examined."""


@dataclass(frozen=True)
class Condition:
    holds: bool | None
    """None if it can't be measured."""
    message: str
    variables: tuple[str, ...] = ()

    def __str__(self) -> str:
        verdict = {True: "no obstacle found", False: "FAILS", None: "not measured"}[self.holds]
        return f"{verdict}. {self.message}"


Measured = tuple[Condition, dict[str, Any]]


def check_confinement(flat: FlatModel, target: LogDensity, rng: Generator) -> Measured:
    graph = read_graph_facts(flat)
    if not graph.mark_possibly_improper(target).any():
        radii = np.sort([np.linalg.norm(x - graph.origin) for x in graph.prior_draws(100, rng)])
        figures = {"ball_radius": radii, "prior_outside": ("ball_radius", np.linspace(0.99, 0, len(radii)))}
        return Condition(True, "Every prior is proper."), figures
    try:
        escape = find_escaping_ray(target, graph, get_initial_point(flat, target), 100)
        if not escape:
            typical = find_model_typical_points(flat, target, 1500, rng)
            escape = find_escaping_mass(target, typical, graph, NO_INDEX)
    except Skipped as reason:
        return Condition(None, f"The walks couldn't finish: {reason}."), {}
    if escape is None:
        return Condition(True, "The mass thins out along each direction that was walked."), {}
    fault = build_escape_fault(escape, flat)
    message, advice = describe_improper_posterior(fault)
    return Condition(False, f"{message[0].upper()}{message[1:]} {advice}", fault.variables), {}


def _find_excluded(flat: FlatModel, split: Split, fit: Array, mode: Array) -> dict[int, float]:
    """Map each coordinate whose fit is outside the prior's support to the likelihood's slope at the edge."""
    slopes = {}
    is_near_edge = read_graph_facts(flat).transformed & (np.abs(fit - mode) > _MIN_EDGE_DISTANCE)
    for k in np.flatnonzero(is_near_edge)[:_MAX_EDGES]:
        # Three points inside give a parabola, and the last is at the edge to rounding.
        shifts = np.sign(fit[k] - mode[k]) * np.array([-2, -1, 0, 40])
        points = np.array([copy_with(mode, k, mode[k] + shift) for shift in shifts])
        if (values := flat.get_constrained_values(points, k)) is None or not abs(values[3]) < 1e10:
            continue
        curvature, slope, _ = np.polyfit(values[:3] - values[3], [split.parts(x)[2] for x in points[:3]], 2)
        if slope * np.sign(values[3] - values[0]) > _EXCLUDED_SDS * math.sqrt(max(-2 * curvature, 0)):
            slopes[int(k)] = float(slope)
    return slopes


def check_prior_support(
    flat: FlatModel, split: Split, information: Information, mode: Array, rng: Generator
) -> Measured:
    figures: dict[str, Any] = {}
    if improper := structure.find_improper_variables(flat.model):
        mass = f"prior(K_ε) is undefined, since the prior of {format_list(improper)} is improper."
    elif flat.model.potentials:
        mass = "prior(K_ε) is unknown, since a Potential leaves the prior without its constant."
    else:
        logs, errors = estimate_prior_masses(split, information, rng)
        figures = {
            "epsilon": RADII,
            "log_prior_mass": ("epsilon", logs),
            "log_prior_mass_error": ("epsilon", errors),
            "outweighed_at": ("epsilon", -logs / RADII),
        }
        mass = (
            f"For ε = {RADII[2]:g}, prior(K_ε) is {format_from_log(logs[2])}, "
            f"which nε outweighs from n = {format_count(-logs[2] / RADII[2])}."
        )
    if slopes := _find_excluded(flat, split, information.fit, mode):
        message = (
            f"The prior excludes what the data say about {format_coordinates(flat, slopes)}: the fit "
            "lies on the edge of its support, where the log likelihood still has a slope of "
            f"{next(iter(slopes.values())):.3g}. Widen the prior."
        )
        return Condition(False, message, get_variable_names(flat, slopes)), figures
    # A prior that suits the data costs each parameter about half a unit of log likelihood, or less.
    if information.gain > len(mode) / 2 + 3 * math.sqrt(len(mode)) + 3:
        distance = np.abs(information.fit - mode) * np.sqrt(np.abs(np.diagonal(information.likelihood)))
        implicated = np.flatnonzero(distance >= 0.5 * distance.max())
        message = (
            f"The prior all but excludes what the data say about {format_coordinates(flat, implicated)}, "
            f"and costs the fit {format_count(information.gain)} in log likelihood. {mass} "
            "Widen the prior, or check the units."
        )
        return Condition(False, message, get_variable_names(flat, implicated)), figures
    return Condition(True, mass), figures


def check_identification(flat: FlatModel, information: Information, n: int) -> Measured:
    index = np.flatnonzero(flat.layout.get_mask(structure.find_likelihood_parents(flat.model)))
    if not len(index):
        return Condition(False, "The likelihood depends on no free variable."), {}
    fractions, directions = compute_data_fractions(information, index)
    values = np.linalg.eigvalsh(information.likelihood[np.ix_(index, index)]) / n
    figures = {"information": ("direction", values), "data_share": ("direction", fractions)}
    if (weak := fractions < _UNIDENTIFIED_FRACTION).any():
        loadings = (directions[:, weak] / information.scale[index, None]) ** 2
        weights = (loadings / loadings.sum(axis=0)).sum(axis=1)
        implicated = get_variable_names(flat, index[weights >= 0.1 * weights.max()])
        message = (
            f"The data don't identify {weak.sum()} direction{'s' * int(weak.sum() > 1)} in "
            f"{format_list(implicated)}, where the prior alone sets the scale. More data won't narrow it."
        )
        return Condition(False, message, implicated), figures
    is_improper = structure.find_improper_variables(flat.model)
    covering = math.nan if is_improper else compute_log_covering(fractions, n)
    if covering > n or 2 * len(index) > n:
        message = f"There are too many parameters for the data: {len(index):,} against {n:,} observations."
        return Condition(False, message, get_variable_names(flat, index)), figures
    min_fraction = format_percent(min(fractions.min(), 1))
    message = f"The data give at least {min_fraction} of the curvature in every direction."
    if math.isfinite(covering):
        message += f" About e^{covering:.0f} balls cover the prior's bulk, against n = {n:,}."
    return Condition(True, message), figures
