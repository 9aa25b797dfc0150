"""The stored comparison of the draws with the reference, as a table and as a sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from ..checks.causes import SYMPTOM_CODES
from ..core.finding import Finding
from ..core.formatting import format_list
from ..core.outcome import Status
from ..posterior.comparison import MIN_SHIFT, STATISTICS, mark_agreeing
from .result import Result

REFERENCE = "an independent sample of the posterior"
_MAX_QUANTILE_SHIFT = 2 * MIN_SHIFT
"""Of an element that agrees. A tail quantile has about twice the error of a mean."""


def _get_shift_errors(arrays: xr.Dataset) -> np.ndarray:
    """The posterior sd isn't stored. It is the difference of the means over their shift."""
    values, errors, shifts = (arrays[f"comparison_{name}"].values for name in ("value", "error", "shift"))
    with np.errstate(all="ignore"):
        return np.hypot(*errors) * np.abs(shifts[0] / (values[0, 0] - values[1, 0]))


def has_comparison(result: Result) -> bool:
    return "comparison_value" in result.arrays and not result.facts.get("planned")


def build_table(arrays: xr.Dataset) -> pd.DataFrame:
    """Return a row for each element, with its largest significant or doubtful shift, or else the mean's."""
    values, shifts, biased = (arrays[f"comparison_{name}"].values for name in ("value", "shift", "biased"))
    errors, columns = _get_shift_errors(arrays), np.arange(shifts.shape[1])
    # A quantile of whole numbers jumps by one at the least change of its probability.
    is_rounding = (values == values.round()).all(axis=0) & (np.abs(values[0] - values[1]) <= 1)
    is_doubtful = (np.abs(shifts) > _MAX_QUANTILE_SHIFT) & ~is_rounding
    rows = np.where(np.where(biased.any(axis=0), biased, is_doubtful), np.abs(shifts), 0).argmax(axis=0)
    missed_mass = (
        arrays["comparison_missed_mass"].values if "comparison_missed_mass" in arrays else 0.0 * columns
    )
    verdicts = np.where(mark_agreeing(shifts[0], errors[0]) & ~is_doubtful.any(axis=0), "agrees", "too noisy")
    table = {
        f"{source}_{STATISTICS[row]}": values[k, row]
        for k, source in enumerate(("draws", "reference"))
        for row in (0, 1, 3)
    }
    table |= {
        "statistic": np.array(STATISTICS)[rows],
        "shift": shifts[rows, columns],
        "shift_error": errors[rows, columns],
        "missed_mass": missed_mass,
        "verdict": np.where(biased.any(axis=0) | (missed_mass > 0), "biased", verdicts),
    }
    return pd.DataFrame(table, pd.Index(arrays["element"].values, name="element"))


def select_rows(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the rows of the variables, or the single elements, in `names`."""
    names = list(names)
    return table[table.index.isin(names) | table.index.str.startswith(tuple(f"{name}[" for name in names))]


def get_variables(table: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(label.partition("[")[0] for label in table.index))


def _format_shift(arrays: xr.Dataset, label: str) -> str:
    """Describe the statistic of the element `label` whose shift has the most standard errors."""
    entry = arrays.isel(element=list(arrays["element"].values).index(label))
    scores = np.abs(np.subtract(*entry["comparison_value"].values)) / np.hypot(
        *entry["comparison_error"].values
    )
    statistic = STATISTICS[np.argmax(np.nan_to_num(scores) * (1 + 1e3 * entry["comparison_biased"].values))]
    actual, expected = entry["comparison_value"].sel(statistic=statistic).values
    error = float(entry["comparison_error"].sel(source="reference", statistic=statistic))
    name = "mean" if statistic == "mean" else f"{statistic} quantile"
    return f"the {name} of {label} is {actual:.3g} and should be {expected:.3g} ± {float(f'{error:.1g}'):g}"


def format_comparison(arrays: xr.Dataset, variables: Sequence[str], trapped: Sequence[str] = ()) -> str:
    """Say which quantities move, those of `variables` first, and which don't.

    Variables that are `trapped` lack a tail, so they aren't called unaffected.
    """
    table = build_table(arrays)
    biased, noisy = (table[table["verdict"] == verdict] for verdict in ("biased", "too noisy"))
    moving = get_variables(biased)
    uncertain = [name for name in get_variables(noisy) if name not in moving]
    unaffected = [name for name in get_variables(table) if name not in [*moving, *uncertain, *trapped]]

    def format_group(names: list[str], predicate: str) -> list[str]:
        return [f"{format_list(names)} {'is' if len(names) == 1 else 'are'} {predicate}"] if names else []

    largest = select_rows(table, unaffected)["shift"].abs().max()
    parts = format_group(
        unaffected, f"unaffected (means within {np.ceil(100 * largest) / 100:g} posterior sd)"
    )
    shift, error = select_rows(table, uncertain)[["shift", "shift_error"]].abs().max()
    parts += format_group(
        uncertain, f"too noisy to compare (up to {shift:.1g} ± {error:.1g} posterior sd off)"
    )
    if moving:
        implicated = select_rows(biased, variables)
        shown = implicated if len(implicated) else biased
        label = (shown["shift"].abs() + shown["missed_mass"]).idxmax()
        first = get_variables(table.loc[[label]])
        parts = [
            _format_shift(arrays, label),
            *format_group([n for n in moving if n not in first], "biased too"),
            *parts,
        ]
    return f"Compared with {REFERENCE}, {'; '.join(parts)}." * bool(parts)


def explain_missing_comparison(result: Result) -> str:
    outcome = result.outcomes.get("comparison")
    if result.facts.get("planned"):
        return "there are no draws before a run"
    if outcome is None or outcome.status is Status.RAN:
        return "the reference sample doesn't cover every mode"
    return outcome.reason or "no comparison was requested"


def add_comparison(result: Result) -> Result:
    """Say what the answer loses, after the first line of each alarm, or else of a note on the gate."""
    notes = [finding for finding in result.findings if finding.code in SYMPTOM_CODES][:1]
    if has_comparison(result):
        trapped = [name for alarm in result.alarms if alarm.code == "trap" for name in alarm.variables]
        texts = {
            id(f): format_comparison(result.arrays, f.variables, trapped) for f in result.alarms or notes
        }
    else:
        reason = explain_missing_comparison(result)
        texts = {
            id(f): f"Nothing was compared with {REFERENCE}: {reason}." for f in notes if not result.alarms
        }
    findings: list[Finding] = []
    for finding in result.findings:
        first, *others = finding.message.split("\n")
        text = texts.get(id(finding), "")
        text *= not any(text in earlier.message for earlier in findings)
        findings.append(replace(finding, message="\n".join([first, text, *others])) if text else finding)
    return replace(result, findings=findings)
