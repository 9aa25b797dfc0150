"""Build a `Result` from the checks' outcomes, and add the symptoms of a trace to it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..bounds.lower import MIXING_DISTANCE, bound_log_spectral_gap, bound_log_steps, select_log_accept
from ..checks.causes import add_symptom_faults
from ..checks.coalescence import Coalescence
from ..checks.flags import FLAGS, compute_ergodicity_flags
from ..checks.order import Diagnosis, Kernels
from ..checks.profile import Profile
from ..checks.sticky_points import POINTS, StickyPoints
from ..checks.trap import MaxLogDensity, TrappedMass
from ..core.finding import NOTEWORTHY_MASS, Fault
from ..core.outcome import Outcome
from ..core.run import Run
from ..laplace.optimum import NO_MODE
from ..posterior.comparison import STATISTICS, Comparison
from ..posterior.modes import Modes
from ..symptoms.measure import Element, Symptoms
from .kernels import build_kernel_arrays, build_kernel_facts
from .messages import build_finding
from .result import Result, RunFacts, convert_to_builtin
from .stored import BOUND_DIMS, BOUND_FIELDS


def _get_wasserstein_constant(diagnosis: Diagnosis, points: StickyPoints) -> float:
    """Return log C₀, or NaN unless the mode is the global maximum and the only mode with mass."""
    higher = any(maximum.logp > points.peak + 0.1 for maximum in diagnosis.get_measurements(MaxLogDensity))
    rivals = any(modes.misallocated_mass > NOTEWORTHY_MASS for modes in diagnosis.get_measurements(Modes))
    return math.nan if higher or rivals else points.log_wasserstein_constant


def _build_bound_arrays(points: StickyPoints, chains: int, log_constant: float) -> dict[str, Any]:
    parts = points.blocks if len(points.blocks) > 1 else []
    table = {name: np.full((chains, len(POINTS), 1 + len(parts)), np.nan) for name in BOUND_FIELDS}
    for (chain, point), measured in points.by_chain.items():
        row = (chain, POINTS.index(point))
        for block, estimate in enumerate([measured.whole, *measured.blocks[: len(parts)]]):
            table["log_accept"][*row, block] = estimate.log_value
            table["rel_error"][*row, block] = estimate.rel_error
            table["reliable"][*row, block] = estimate.reliable
            log_upper = math.log(estimate.upper) if estimate.upper else estimate.log_value
            table["log_upper"][*row, block] = log_upper
        if points.markov:
            log_accept = float(select_log_accept(measured.whole.log_value, table["log_upper"][*row, 0]))
            table["log_atom"][*row, 0] = measured.log_atom
            table["log_gap"][*row, 0] = bound_log_spectral_gap(log_accept, measured.log_atom)
            table["log_steps"][*row, 0] = bound_log_steps(log_accept, MIXING_DISTANCE, measured.log_atom)
            table["log_wasserstein_constant"][*row, 0] = log_constant
    arrays: dict[str, Any] = {name: (BOUND_DIMS, values) for name, values in table.items()}
    arrays["block"] = ["all", *parts]
    if not math.isnan(points.log_exact_gap):
        arrays["log_exact_gap"] = ("chain", np.full(chains, points.log_exact_gap))
    return arrays


def _pad_rows(rows: list[Any]) -> Any:
    width = max(1, *map(len, rows))
    return np.array([np.pad(row * 1.0, (0, width - len(row)), constant_values=np.nan) for row in rows])


def _build_comparison_arrays(diagnosis: Diagnosis) -> dict[str, Any]:
    """Return no arrays unless the reference covers the draws, and every mode that holds mass."""
    comparison = next(iter(diagnosis.get_measurements(Comparison)), None)
    if not (comparison and comparison.covers_draws and comparison.covers_modes):
        return {}
    dims = ("source", "statistic", "element")
    return {
        "source": ["draws", "reference"],
        "statistic": list(STATISTICS),
        "element": comparison.labels,
        "comparison_value": (dims, comparison.values),
        "comparison_error": (dims, comparison.errors),
        "comparison_shift": (dims[1:], comparison.shifts),
        "comparison_biased": (dims[1:], comparison.biased),
        "comparison_missed_mass": (dims[2:], comparison.missed_mass.sum(axis=0)),
    }


def _build_profile_arrays(profiles: list[Profile]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    if not profiles:
        return {}, []
    metadata = [
        {"variable": profile.variable, "label": profile.label, "edge": profile.edge, "side": profile.side}
        | {"partner": profile.pair and profile.pair.label}
        for profile in profiles
    ]
    scatter_points = [profile.pair.scatter_points for profile in profiles if profile.pair]
    dims = ("pair", "cloud", "dot", "quantity")
    pairs = {"pair_dots": (dims, np.array(scatter_points))} if scatter_points else {}
    positions, values = [profile.positions for profile in profiles], [profile.values for profile in profiles]
    cells, probes = ("profile", "cell"), ("profile", "probe")
    return pairs | {
        "profile_position": (cells, np.array(positions)),
        "profile_value": (cells, np.array(values, dtype=float)),
        "profile_density": (cells, np.array([profile.density for profile in profiles])),
        "profile_draws": (cells, np.array([profile.draws for profile in profiles])),
        "probe_position": (probes, _pad_rows([profile.probes[:, 0] for profile in profiles])),
        "probe_log_accept": (probes, _pad_rows([profile.probes[:, 1] for profile in profiles])),
        "divergence_position": (("profile", "divergence"), _pad_rows([p.divergences for p in profiles])),
    }, metadata


def _encode_coalescence(coalescence: Coalescence) -> dict[str, Any]:
    pairs = coalescence.pairs
    return {
        "meeting_times": [pair.meeting_time for pair in pairs],
        "exact": coalescence.is_exact,
        "cut_off": sum(pair.was_cut_off for pair in pairs),
        "evaluations": sum(pair.evaluation_count for pair in pairs),
        "separated_variables": coalescence.separated_variables,
    }


def assemble_report(diagnosis: Diagnosis, run: Run, facts: RunFacts) -> Result:
    chains = len(run.chains)
    points = next(iter(diagnosis.get_measurements(StickyPoints)), StickyPoints({}, [], False))
    search = next(iter(diagnosis.get_measurements(TrappedMass)), None)
    profiles, metadata = _build_profile_arrays(diagnosis.get_measurements(Profile))
    arrays = _build_bound_arrays(points, chains, _get_wasserstein_constant(diagnosis, points))
    arrays |= profiles | _build_comparison_arrays(diagnosis)
    arrays |= {"chain": list(run.labels or range(chains)), "point": list(POINTS), "flag": list(FLAGS)}
    arrays["flags"] = (("chain", "flag"), compute_ergodicity_flags(diagnosis, run))
    if len(run.chains[0].start):
        kernels = diagnosis.get_measurements(Kernels)
        samplers = kernels[0].by_chain if kernels else []
        arrays |= build_kernel_arrays(run, samplers, len(arrays["block"]))
        facts = facts | build_kernel_facts(run, samplers)
    facts = facts | {
        "chains": chains,
        "draws": int(run.draws),
        "planned": run.is_planned,
        "steps": diagnosis.steps,
        "no_mode": NO_MODE.get(points.ending or "", "") + (points.runs_off and f", along {points.runs_off}"),
        "markov": points.markov,
        "trapped_mass": search.mass if search else None,
        "trapped_mass_interval": search and search.interval,
        "trapped_draws": search.draws_inside if search else None,
        "profiles": metadata,
        "coupling": next(map(_encode_coalescence, diagnosis.get_measurements(Coalescence)), None),
    }
    findings = [build_finding(fault, run) for fault in diagnosis.faults]
    outcomes = {name: Outcome(outcome.status, outcome.reason) for name, outcome in diagnosis.outcomes.items()}
    return Result(findings, outcomes, xr.Dataset(arrays), convert_to_builtin(facts))


def _encode_element(element: Element) -> dict[str, Any]:
    return {
        "variable": element.variable,
        "label": element.label,
        "place": element.index,
        "r_hat": element.r_hat,
        "ess_bulk": element.ess_bulk,
        "ess_tail": element.ess_tail,
        "hard": element.hard,
        "moves": element.moves,
    }


def add_symptoms(result: Result, symptoms: Symptoms) -> Result:
    """Return `result` with `symptoms`, and a finding for each symptom that no other finding explains."""
    draws = symptoms.draws
    causes = add_symptom_faults(result.findings, symptoms, result.facts.get("steps") or [list(draws.values)])
    run = Run.outline(draws.chains, draws.length)
    findings = [build_finding(cause, run) if isinstance(cause, Fault) else cause for cause in causes]
    figures = {
        "elements": list(map(_encode_element, symptoms.elements)),
        "chain": draws.chains,
        "divergences": symptoms.divergences,
        "bfmi": symptoms.bfmi,
        "at_depth_limit": symptoms.at_depth_limit,
    }
    return replace(result, findings=findings, symptoms=convert_to_builtin(figures))


def build_unknown_report(reason: str, run: Run) -> Result:
    return assemble_report(Diagnosis.build_skipped(reason), run, {})
