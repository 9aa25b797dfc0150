"""Conversion between a `Result` and the stored Dataset. Every stored key is a string literal."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import xarray as xr

from ..core.finding import Finding
from ..core.outcome import Outcome, Status
from .result import Result, convert_to_builtin
from .text import View

GROUP = "lowerbound"
FORMAT_VERSION = 2
_UNPACKED_VERSION = 1
"""A report on its own keeps this layout. Version 2 is that layout, packed for a trace."""
BOUND_DIMS = ("chain", "point", "block")
BOUND_FIELDS = (
    "log_accept",
    "rel_error",
    "reliable",
    "log_upper",
    "log_atom",
    "log_gap",
    "log_steps",
    "log_wasserstein_constant",
)


class FormatError(ValueError):
    """Stored results that can't be read."""


def require_version(version: Any) -> None:
    if version > FORMAT_VERSION:
        raise FormatError(
            f"These results have format version {int(version)}, and this pymc_lowerbound reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )


def encode_json(value: Any) -> str:
    """Return strict JSON, with null for non-finite floats."""
    return json.dumps(convert_to_builtin(value))


def encode_finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "level": finding.level,
        "variables": finding.variables,
        "message": finding.message,
        "advice": finding.advice,
        "evidence": finding.evidence,
        "details": finding.details,
        "affected": finding.affected,
    }


def decode_finding(entry: dict[str, Any], default_affected: Iterable[str]) -> Finding:
    code, level, variables = entry["code"], entry["level"], tuple(entry["variables"])
    details, affected = entry.get("details", {}), tuple(entry.get("affected", default_affected))
    return Finding(
        code, level, variables, entry["message"], entry["advice"], entry["evidence"], details, affected
    )


def decode_outcome(stored: str) -> Outcome:
    status, _, reason = stored.partition(": ")
    return Outcome(Status(status), reason)


@contextmanager
def raise_format_errors() -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise FormatError(
            f"The `{GROUP}` group is damaged ({error!r}). plb.diagnose(idata) makes it anew."
        ) from error


def encode_result(result: Result) -> xr.Dataset:
    return result.arrays.assign_attrs(
        {
            "format_version": _UNPACKED_VERSION,
            "findings": encode_json(list(map(encode_finding, result.findings))),
            "checks": encode_json({name: str(outcome) for name, outcome in result.outcomes.items()}),
            "run": encode_json(result.facts),
            "symptoms": encode_json(result.symptoms),
            "report": View(result).format_text(),
        }
    )


def decode_result(group: xr.Dataset) -> Result:
    """Read `group`, ignoring fields from later versions. Raise `FormatError` if it is unreadable."""
    with raise_format_errors():
        require_version(group.attrs["format_version"])
        entries, checks, facts = (json.loads(group.attrs[name]) for name in ("findings", "checks", "run"))
        group[[*BOUND_FIELDS, "flags"]]
        return Result(
            [decode_finding(entry, facts.get("variables", ())) for entry in entries],
            {name: decode_outcome(stored) for name, stored in checks.items()},
            group,
            facts | {"draws": int(facts["draws"]), "chains": int(facts["chains"])},
            json.loads(group.attrs.get("symptoms", "{}")),
        )
