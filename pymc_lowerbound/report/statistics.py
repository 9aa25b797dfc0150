"""`Monitor`'s `lb_*` statistics: one chain's measurements as numbers, and back."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..checks import slow_step, stuck_start, wrong_target
from ..checks.order import CHECKS, Diagnosis
from ..checks.slow_step import StepMeasurement
from ..checks.sticky_points import POINTS, PointAcceptance, StickyPoints
from ..checks.stuck_start import LOST_FRACTION, Reason, StartMeasurement, is_long_stay
from ..checks.wall import Replays, Wall, build_wall_fault
from ..core.arrays import Index
from ..core.budget import OUT_OF_BUDGET
from ..core.estimate import Estimate
from ..core.formatting import get_variable_names
from ..core.model import Names, VariableNames
from ..core.outcome import Outcome, Status, build_outcome
from ..core.run import Run
from ..core.sampler import Bias, Sampler, is_markov
from ..interop.draws import get_diverging, get_sample_stats
from ..interop.groups import get_group
from .assembly import assemble_report
from .result import Result, RunFacts
from .stored import require_version

type Row = dict[str, float]

# Indices in these tuples are stored, so new entries go at the end.
_BIASES: Any = ("swapped", "correlated", "asymmetric", "proportional")
_STEP_CAUSES: Any = ("unstable", "wide", "narrow", "ridge", "inherent", "pinned", "tied")
_WALLS: Any = ("edge", "nan_gradient", "jump")
_ENDINGS: Any = ("mode", "unbounded", "plateau", "edge", "unfinished")
_SETTINGS = ("h", "step_size", "scaling", "lamb", "")
_IMPLICATION_BITS = (Bias, StepMeasurement, StartMeasurement, Wall)

_ESTIMATE = ("log_accept", "rel_error", "upper", "log_atom")
_STEP = {
    "step_scale": "scale",
    "step_time": "time",
    "step_log_accept": "log_accept",
    "step_diverging": "diverging",
    "step_stiffness": "stiffness",
    "step_narrowness": "narrowness",
    "step_better_scale": "better_scale",
    "step_better_time": "better_time",
}
"""Stored key to attribute of `StepMeasurement`."""
_SCALAR_KEYS = "failed ending log_constant bias step_cause step_setting distance outside first_stay"
_WALL_KEYS = "wall wall_height wall_share wall_spoiled"
MONITORED = ("invariance", "kernel", "bounds", "movement", "starts", "walls")
FAILED, OUT_OF_EVALUATIONS = 1, 2


def build_blank_row(sampler: Sampler, variables: Iterable[str], size: int) -> Row:
    names = [*_SCALAR_KEYS.split(), *_WALL_KEYS.split(), *_STEP]
    parts = [*_ESTIMATE, *(f"block{k}__{block.name}" for k, block in enumerate(sampler))]
    names += [f"{point}_{part}" for point in POINTS for part in parts]
    names += [f"blame__{name}" for name in variables]
    constants = {"version": 1.0, "size": float(size), "markov": float(is_markov(sampler, size))}
    return dict.fromkeys(names, math.nan) | constants


def build_measured_row(diagnosis: Diagnosis, names: Names, variables: Iterable[str], draws: int) -> Row:
    """Return the statistics for the first measurement of each kind, from a chain's first `draws` draws."""
    row: dict[str, Any] = {}
    if diagnosis.outcomes["starts"].status is Status.RAN:
        row |= {"outside": 0, "distance": 0}
    for points in diagnosis.get_measurements(StickyPoints):
        row |= {"ending": _ENDINGS.index(points.ending), "log_constant": points.log_wasserstein_constant}
        for (_, point), acceptance in points.by_chain.items():
            # A negative error marks an estimate that isn't reliable.
            error = acceptance.whole.rel_error * (1 if acceptance.whole.reliable else -1)
            numbers = (acceptance.whole.log_value, error, acceptance.whole.upper, acceptance.log_atom)
            row |= {f"{point}_{part}": value for part, value in zip(_ESTIMATE, numbers, strict=True)}
            for k, name in enumerate(points.blocks):
                row[f"{point}_block{k}__{name}"] = acceptance.blocks[k].log_value
    for bias in diagnosis.get_measurements(Bias)[:1]:
        row["bias"] = _BIASES.index(bias.cause)
    for fault in diagnosis.get_measurements(StepMeasurement)[:1]:
        row |= {"step_cause": _STEP_CAUSES.index(fault.cause), "step_setting": _SETTINGS.index(fault.setting)}
        row |= {key: getattr(fault, name) for key, name in _STEP.items()}
    for start in diagnosis.get_measurements(StartMeasurement)[:1]:
        row |= {"distance": start.distance, "outside": start.lost * draws}
    for replays in diagnosis.get_measurements(Replays)[:1]:
        row["wall_share"] = 1 - replays.curvature
    for wall in diagnosis.get_measurements(Wall)[:1]:
        row |= {"wall": _WALLS.index(wall.cause), "wall_height": wall.height, "wall_spoiled": wall.fraction}
    row |= {f"blame__{name}": 0 for name in variables}
    for bit, kind in enumerate(_IMPLICATION_BITS):
        faults: list[Any] = diagnosis.get_measurements(kind)
        for name in get_variable_names(names, faults[0].coordinates) if faults else ():
            row[f"blame__{name}"] += 1 << bit
    return {name: float(value) for name, value in row.items()}


def _get_suffixes(idata: Any) -> list[str]:
    names = map(str, get_group(idata, "sample_stats") or ())
    return [name.partition("lb_version")[2] for name in names if "lb_version" in name]


def has_statistics(idata: Any) -> bool:
    return bool(_get_suffixes(idata))


def _read_last_rows(stats: xr.Dataset, suffix: str) -> list[Row]:
    """Return each chain's final statistics for the monitor with this `suffix`."""
    names = [name for name in map(str, stats) if name.startswith("lb_") and name.endswith(suffix)]
    last = {name.removeprefix("lb_").removesuffix(suffix): stats[name].values[:, -1] for name in names}
    return [
        {name: float(values[chain]) for name, values in last.items()} for chain in range(stats.sizes["chain"])
    ]


def _get_block_names(row: Row) -> list[str]:
    parts = [
        name.removeprefix("start_block").split("__", 1) for name in row if name.startswith("start_block")
    ]
    return [name for _, name in sorted(parts, key=lambda part: int(part[0]))]


def _decode_sticky_points(rows: list[Row]) -> StickyPoints:
    def build_estimate(log_value: float, error: float = math.nan, upper: float = math.nan) -> Estimate:
        return Estimate(log_value, abs(error), error >= 0, upper, 0.0, 0)

    first, by_chain, blocks = rows[0], {}, _get_block_names(rows[0])
    for (chain, row), point in itertools.product(enumerate(rows), POINTS):
        *whole, log_atom = (row[f"{point}_{part}"] for part in _ESTIMATE)
        if not math.isnan(whole[0]):
            parts = [build_estimate(row[f"{point}_block{k}__{name}"]) for k, name in enumerate(blocks)]
            by_chain[chain, point] = PointAcceptance(build_estimate(*whole), parts, log_atom)
    ending = _ENDINGS[int(first["ending"])] if first["ending"] >= 0 else None
    return StickyPoints(by_chain, blocks, bool(first["markov"]), ending, math.nan, first["log_constant"])


def _decode_measurements(row: Row, chain_index: int, run: Run, names: list[str]) -> Iterator[object]:
    def get_indices(kind: type) -> Index:
        bit = _IMPLICATION_BITS.index(kind)
        flags = [int(np.nan_to_num(row[f"blame__{name}"])) >> bit & 1 for name in names]
        return np.flatnonzero(flags) if any(flags) else np.arange(len(names))

    if row["bias"] >= 0:
        yield Bias(_BIASES[int(row["bias"])], get_indices(Bias))
    if row["step_cause"] >= 0:
        variable = names[get_indices(StepMeasurement)[0]]
        kernel = next((name for name in _get_block_names(row) if variable in name), "The step")
        numbers: dict[str, Any] = {name: row.get(key, math.nan) for key, name in _STEP.items()}
        cause, setting = _STEP_CAUSES[int(row["step_cause"])], _SETTINGS[int(row["step_setting"])]
        indices = get_indices(StepMeasurement)
        yield StepMeasurement(cause, kernel.split(":")[0], setting, coordinates=indices, **numbers)
    stayed = int(row["first_stay"]) if is_long_stay(row["first_stay"], run.draws) else 0
    if stayed or row["outside"] > LOST_FRACTION * run.draws:
        lost = min(1.0, np.fmax(stayed, row["outside"]) / run.draws)
        reason: Reason = "rejects" if stayed else "far"
        indices = get_indices(StartMeasurement)
        yield StartMeasurement(reason, (chain_index,), indices, None, row["distance"], lost, stayed=stayed)
    if row["wall_share"] >= 0:
        yield Replays(1 - row["wall_share"])
    if row["wall"] >= 0:
        diverging = run.chains[chain_index].diverging
        fraction = row.get("wall_spoiled", 0.0 if diverging is None else row["wall_share"] * diverging.mean())
        yield Wall(_WALLS[int(row["wall"])], get_indices(Wall), None, fraction, row["wall_height"])


def read_statistics(idata: Any) -> Result:
    """Build a result from the stored statistics, by the same rules as for new measurements."""
    stats = get_sample_stats(idata)
    monitors = [_read_last_rows(stats, suffix) for suffix in _get_suffixes(idata)]
    first = monitors[0][0]
    require_version(first["version"])
    variables = [name.removeprefix("blame__") for name in first if name.startswith("blame__")]
    names = VariableNames(sorted(variables))
    # The statistics count from the start of the run, also when the trace is a later slice of it.
    run = Run.outline(stats["chain"].values.tolist(), int(stats["draw"].values[-1]) + 1, get_diverging(stats))
    chain_rows = [(k, row) for rows in monitors for k, row in enumerate(rows)]
    measurements = [item for k, row in chain_rows for item in _decode_measurements(row, k, run, names.names)]
    select = Diagnosis({"": build_outcome([], *measurements)}, []).get_measurements
    walls = sorted(select(Wall), key=lambda wall: -wall.fraction)[:1]
    outcomes = {
        "invariance": wrong_target.build_bias_outcome(select(Bias)[:1], names),
        "kernel": build_outcome(),
        "bounds": build_outcome([], _decode_sticky_points(monitors[0])),
        "movement": build_outcome(slow_step.build_faults(select(StepMeasurement), run, names)),
        "starts": build_outcome(stuck_start.build_faults(select(StartMeasurement), run, names)),
        "walls": build_outcome(
            [build_wall_fault(wall, True, names) for wall in walls], *walls, *select(Replays)
        ),
    }
    if all(math.isnan(row["outside"]) for rows in monitors for row in rows):
        for name in ("movement", "starts", "walls"):
            reason = "no chain showed trouble"
            outcomes[name] = replace(outcomes[name], status=Status.NOT_APPLICABLE, reason=reason)
    if (failures := {row["failed"] for rows in monitors for row in rows}) != {0}:
        reason = "a probe failed, or no draw followed tuning"
        reason = OUT_OF_BUDGET if OUT_OF_EVALUATIONS in failures else reason
        for name, outcome in outcomes.items():
            outcomes[name] = replace(outcome, status=Status.SKIPPED, reason=reason)
    diagnosis = Diagnosis(dict.fromkeys(CHECKS, Outcome(Status.NOT_REQUESTED)) | outcomes, [names.names])
    facts: RunFacts = {"size": int(first["size"]), "kernel": "recorded"}
    return assemble_report(diagnosis, run, facts | {"variables": dict.fromkeys(names.names)})
