"""Pack a result into a trace's group. Its only dimensions are chain and draw, so it follows any selection
or concatenation of the trace, and records which run each draw came from."""

import base64
import json
import zlib
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr

from ..checks.causes import SYMPTOM_CODES
from ..core.finding import Finding
from ..core.outcome import Outcome, Status
from ..core.run import Run
from ..interop.draws import restore_sample_dims
from ..interop.groups import get_group
from . import checksums
from .assembly import build_unknown_report
from .result import Result
from .stored import (
    FORMAT_VERSION,
    GROUP,
    decode_finding,
    decode_outcome,
    decode_result,
    encode_finding,
    encode_json,
    encode_result,
    raise_format_errors,
    require_version,
)

_SOURCE, _VERDICT = "lowerbound_source", "lowerbound_verdict"
_JOINED = "this trace holds draws that the stored report doesn't cover; plb.diagnose(idata) judges them all"
_REPLACED = "the stored report is of other draws, as after a second fit; plb.diagnose(idata) judges these"
_RECOMPUTED_CODES = ("invalid_draws", *SYMPTOM_CODES)
"""These findings are recomputed from the draws of a joined trace."""
_SOURCE_FACTS = (
    "trapped_mass",
    "trapped_mass_interval",
    "trapped_draws",
    "profiles",
    "fingerprint",
    "coupling",
)


def _encode_arrays(report: xr.Dataset) -> str:
    variables = {}
    for name, array in report.data_vars.items():
        data = base64.b64encode(array.values.tobytes()).decode()
        variables[name] = {"dims": array.dims, "shape": array.shape, "dtype": array.dtype.str, "data": data}
    coords = {name: array.values for name, array in report.coords.items()}
    return encode_json({"variables": variables, "coords": coords})


def _decode_arrays(text: str) -> xr.Dataset:
    stored = json.loads(text)
    variables = {}
    for name, entry in stored["variables"].items():
        values = np.frombuffer(base64.b64decode(entry["data"]), entry["dtype"])
        variables[name] = (entry["dims"], values.reshape(entry["shape"]))
    return xr.Dataset(variables, stored["coords"])


def pack_report(result: Result, posterior: Any) -> xr.Dataset:
    report = encode_result(result)
    arrays = _encode_arrays(report)
    posterior = restore_sample_dims(posterior)
    source = zlib.crc32((arrays + report.attrs["run"] + report.attrs["symptoms"]).encode())
    # Joining two traces keeps the attributes of the first only, so each chain carries its alarms too.
    alarms = [encode_finding(alarm) for alarm in result.alarms if alarm.code not in _RECOMPUTED_CODES]
    skipped = {name: str(outcome) for name, outcome in result.skipped_outcomes.items()}
    shared = {"source": source, "alarms": alarms, "skipped": skipped}
    labels = posterior["chain"].values
    verdicts = [encode_json(shared | {"place": index, "label": label}) for index, label in enumerate(labels)]
    group = xr.Dataset(
        {_SOURCE: (("chain", "draw"), np.full((len(labels), posterior.sizes["draw"]), source))},
        {"chain": labels, "draw": posterior["draw"].values, _VERDICT: ("chain", np.array(verdicts, object))},
        report.attrs | {"format_version": FORMAT_VERSION, "source": source, "arrays": arrays},
    )
    return checksums.add_checksums(group, posterior)


def _applies_to_chains(finding: Finding, verdicts: list[dict[str, Any]]) -> bool:
    """Return True if `finding` names no chains, or names one in `verdicts`."""
    chains = finding.details.get("chains")
    return any(not chains or verdict["label"] in chains for verdict in verdicts)


def _unpack_group(group: xr.Dataset) -> Result:
    source = int(group.attrs["source"])
    attrs = {
        name: value
        for name, value in group.attrs.items()
        if name not in ("arrays", "source", checksums.ATTRIBUTE)
    }
    report = _decode_arrays(group.attrs["arrays"]).assign_attrs(attrs)
    result = decode_result(report)
    texts = group[_VERDICT].broadcast_like(group[_SOURCE]).transpose("chain", "draw").values
    by_chain = [[json.loads(text) for text in dict.fromkeys(row) if isinstance(text, str)] for row in texts]
    present = set(np.unique(group[_SOURCE].values[~np.isnan(group[_SOURCE].values)]).tolist())
    verdicts = [verdict for row in by_chain for verdict in row if verdict["source"] in present]
    source_verdicts = [verdict for verdict in verdicts if verdict["source"] == source]
    # A chain's kernel and bounds hold only if all its draws come from this report's run.
    is_from_source = ((group[_SOURCE] == source) | group[_SOURCE].isnull()).all("draw").values
    indices = [next((entry["place"] for entry in row if entry["source"] == source), 0) for row in by_chain]
    report = report.isel(chain=indices).assign_coords(chain=group["chain"].values)
    for name, array in list(report.data_vars.items()):
        if "chain" in array.dims and not is_from_source.all():
            fill_value = -1 if name == "flags" else np.nan
            report[name] = array.where(xr.DataArray(is_from_source, dims="chain"), fill_value)
    findings = [finding for finding in result.findings if _applies_to_chains(finding, source_verdicts)]
    if present != {source}:
        findings = [finding for finding in findings if finding.code not in _RECOMPUTED_CODES]
    outcomes = dict(result.outcomes)
    facts: Any = dict(result.facts)
    if not source_verdicts:
        outcomes = dict.fromkeys(outcomes, Outcome(Status.RAN))
        facts = {name: fact for name, fact in facts.items() if name not in _SOURCE_FACTS}
    for verdict in (verdict for verdict in verdicts if verdict["source"] != source):
        keys = {(finding.code, finding.variables, finding.level) for finding in findings}
        for alarm in (decode_finding(entry, ()) for entry in verdict["alarms"]):
            is_new = (alarm.code, alarm.variables, alarm.level) not in keys
            if is_new and _applies_to_chains(alarm, [verdict]):
                findings.append(alarm)
        outcomes |= {name: decode_outcome(stored) for name, stored in verdict["skipped"].items()}
    if present - {verdict["source"] for verdict in verdicts}:
        outcomes["kernel"] = Outcome(Status.SKIPPED, _JOINED)
    facts["has_first_chain"] = 0 in compress(indices, is_from_source)
    facts |= {"joined": True} if present != {source} else {}
    findings.sort(key=lambda finding: not finding.is_alarm)
    return Result(findings, outcomes, report, facts, result.symptoms)


def _mark_as_joined(result: Result) -> Result:
    return replace(result, outcomes=result.outcomes | {"kernel": Outcome(Status.SKIPPED, _JOINED)})


def _unpack_version_2(group: xr.Dataset, posterior: Any) -> Result:
    group = restore_sample_dims(group)
    if posterior is None or "draw" not in posterior.coords:
        return _unpack_group(group)
    posterior = restore_sample_dims(posterior)
    if checksums.describes_other_draws(group, posterior):
        return build_unknown_report(
            _REPLACED, Run.outline(posterior["chain"].values.tolist(), posterior.sizes["draw"])
        )
    result = _unpack_group(group)
    # A longer fit with the same seed begins with the same draws.
    is_longer = any(posterior.sizes[dim] > group.sizes[dim] for dim in ("chain", "draw"))
    return _mark_as_joined(result) if is_longer else result


def _unpack_version_1(group: xr.Dataset, posterior: Any) -> Result:
    result = decode_result(group if "chain" in group.dims else group.expand_dims("chain"))
    chains, draws = result.facts["chains"], result.facts.get("stored_draws", result.facts["draws"])
    sizes = {} if posterior is None else posterior.sizes
    if sizes.get("chain", 1) > chains or sizes.get("draw", 1) > draws:
        result = _mark_as_joined(result)
    return result.add_facts(has_first_chain=result.arrays.sizes["chain"] == chains)


def read_stored_report(idata: Any) -> Result | None:
    """Return the stored result for the chains that `idata` now holds, or None if it has no group."""
    if (group := get_group(idata, GROUP)) is None:
        return None
    with raise_format_errors():
        require_version(version := group.attrs["format_version"])
        unpack = _unpack_version_2 if version > 1 else _unpack_version_1
        return unpack(group, get_group(idata, "posterior"))
