"""A report as plain text, and as HTML for notebooks."""

import html
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.finding import NOTEWORTHY_MASS
from ..core.formatting import (
    format_count,
    format_from_log,
    format_percent,
    format_steps,
    format_table,
    wrap_text,
)
from ..core.outcome import Status
from .comparison import REFERENCE
from .markup import render_box, render_finding, render_page
from .result import Result

_HEADLINES = {
    "fail": "FAIL",
    "warn": "WARN",
    "unknown": "UNKNOWN: some probes couldn't run",
    "clear": "CLEAR: no obstacle found. Lower bounds can't show that a sampler is fast",
}
_CAPTION = "A is the chance of leaving a point, shown for the worst chain:"
_COLUMNS = ("point", "A (estimate)", "A ≤ (99% bound)", "steps to mix ≥ (estimate)")
_POINTS = dict.fromkeys(("step_too_wide", "unstable_step", "frozen"), ("mode", "start", "stickiest")) | {
    "stuck_start": ("start",),
    "trap": ("stickiest",),
}
"""By the kind of finding. A small A elsewhere, as at a mode far from the mass, harms no run."""
_POINT_NAMES = {"stickiest": "draw with the lowest A"}
_ORIGINS = {"recorded": "recorded during the run", "rebuilt": "estimated from the trace"}
_MAX_SHOWN_ACCEPT = 0.25
"""A larger A bounds the steps to mix by under five."""


@dataclass(frozen=True)
class View:
    result: Result

    @property
    def _relevant_points(self) -> set[str]:
        return {point for alarm in self.result.alarms for point in _POINTS.get(alarm.kind, ())}

    @cached_property
    def _rows(self) -> list[tuple[str, ...]]:
        """A table row for each point that is relevant to an alarm, for the chain with the lowest A there."""
        whole = self.result.arrays.sel(block="all").transpose("point", "chain", ...)
        columns = (
            whole[name].values for name in ("point", "log_accept", "reliable", "log_upper", "log_steps")
        )
        rows: list[tuple[str, ...]] = []
        for point, accepts, reliable, uppers, steps in zip(*columns, strict=True):
            if point in self._relevant_points and (accepts < math.log(_MAX_SHOWN_ACCEPT)).any():
                k = np.nanargmin(np.maximum(accepts, -1e300))
                accept = format_from_log(accepts[k]) + ("" if reliable[k] else " (rough)")
                name = _POINT_NAMES.get(point, str(point))
                rows.append((name, accept, format_from_log(uppers[k]), format_steps(steps[k])))
        return rows

    @property
    def _headline(self) -> str:
        status, facts = self.result.status, self.result.facts
        times = (facts.get("coupling") or {}).get("meeting_times", [None])
        if status != "clear" or not all(times) or facts.get("joined"):
            return f"pymc_lowerbound: {_HEADLINES[status]}"
        return (
            f"pymc_lowerbound: CLEAR: no obstacle found. {len(times)} pairs of coupled chains coalesced "
            f"within {max(times):,} step{'s' * (max(times) > 1)}, in the region that they can reach"
        )

    def _format_separation(self) -> list[str]:
        coupling = self.result.facts.get("coupling")
        if not (coupling and coupling["separated_variables"]) or self.result.status != "clear":
            return []
        times = coupling["meeting_times"]
        is_compared = self.result.outcomes["comparison"].status is Status.RAN
        failed_count = times.count(None) - coupling["cut_off"]
        return [
            f"{failed_count} of {len(times)} coupled pairs didn't coalesce, which alone is no fault. "
            + (f"{REFERENCE.capitalize()} showed none." if is_compared else "Nothing was compared.")
        ]

    def _format_remarks(self) -> list[str]:
        facts, alarms = self.result.facts, self.result.alarms
        lines = [f"Repair: {change}" for change in facts.get("changes", ())]
        if elements := [element for element in self.result.symptoms.get("elements", ()) if element["r_hat"]]:
            worst, slowest = max(elements, key=lambda element: element["r_hat"]), elements[0]
            lines.append(
                f"Highest R-hat: {worst['r_hat']:#.3g}, for {worst['label']}. "
                f"Least bulk ESS: {math.floor(slowest['ess_bulk']):,}, for {slowest['label']}."
            )
        lines += self._format_separation()
        if facts.get("no_mode") and "mode" in self._relevant_points:
            lines.append(f"There is no bound at a mode, since {facts['no_mode']}.")
        if not facts.get("markov") and self.result.arrays["log_accept"].notnull().any():
            lines.append("A is conditional on other variables, chains or history, so it bounds no distance.")
        if "log_exact_gap" in self.result.arrays:
            gap = float(self.result.arrays["log_exact_gap"][0])
            rate = "doesn't exist: π/q is unbounded"
            if gap > -math.inf:
                rate = f"is 1 − {format_from_log(gap)} from every start (estimate)"
            lines.append(f"The independence sampler's geometric rate {rate}.")
        if (mass := facts.get("trapped_mass")) is not None:
            label = "heuristic"
            if interval := facts.get("trapped_mass_interval"):
                low, high = interval
                label = "estimate"
                if high >= NOTEWORTHY_MASS:
                    label += f"; {format_percent(low)} to {format_percent(high)}"
            line = f"Trapped mass: {format_percent(mass)} ({label})" if mass else "Trapped mass: none found"
            if mass and (inside := facts.get("trapped_draws")):
                line += f"; {format_percent(inside)} of the draws are inside"
            lines.append(f"{line}.")
        for trap in [alarm.details for alarm in alarms if "expected_entries" in alarm.details][:1]:
            gap_text = format_from_log(trap["log_gap"] or -math.inf, 1)
            lines.append(
                f"The run is expected to enter the largest trap {trap['expected_entries']:.1g} times, "
                f"and the spectral gap is at most {gap_text} (estimates)."
            )
        # More draws help only if every alarm is a slow step.
        if (needed := facts.get("draws_needed")) and all("ess_ceiling" in alarm.details for alarm in alarms):
            seconds = facts.get("seconds_needed")
            wait = f", about {format_count(seconds)} s of density evaluations in all" if seconds else ""
            count = format_count(needed)
            lines.append(f"An ESS of 100 needs at least {count} draws for each chain (estimate){wait}.")
        if facts.get("joined"):
            lines.append(
                "This trace joins several runs. It has the alarms of all, and the figures of the first."
            )
        if facts.get("sliced"):
            shape = f"{facts['chains']} × {facts['draws']:,}"
            lines.append(f"This trace was sliced. The findings describe the whole run of {shape} draws.")
        return lines

    def _format_checks(self) -> list[str]:
        by_outcome: dict[tuple[Status, str], list[str]] = {}
        for name, outcome in self.result.outcomes.items():
            by_outcome.setdefault((outcome.status, outcome.reason), []).append(name)
        lines = [
            f"{status.capitalize()}: {', '.join(names)}{f' ({reason})' if reason else ''}."
            for shown in (Status.SKIPPED, Status.RAN, Status.NOT_REQUESTED)
            for (status, reason), names in by_outcome.items()
            if status is shown
        ]
        if self.result.facts.get("max_evals"):
            origin = _ORIGINS.get(self.result.facts["kernel"], "predicted")
            cost = "Used {evaluations:,} evaluations of the density, of at most {max_evals:,}."
            lines.append(f"The sampler's tuning was {origin}. {cost.format_map(self.result.facts)}")
        return lines

    def format_text(self) -> str:
        parts = [wrap_text(self._headline)]
        parts += [wrap_text(str(finding)) for finding in self.result.findings]
        if rows := self._rows:
            table = format_table([_COLUMNS, *rows])
            parts.append(f"{_CAPTION}\n{table}")
        parts.append(wrap_text("\n".join(self._format_remarks() + self._format_checks())))
        return "\n\n".join(parts)

    def render_html(self) -> str:
        def render_row(tag: str, cells: Iterable[str]) -> str:
            start = f'<{tag} style="text-align:left;padding:2px 10px">'
            return f"<tr>{''.join(f'{start}{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        parts = [render_box(self.result.status, f"<b>{html.escape(self._headline)}</b>")]
        parts += map(render_finding, self.result.findings)
        if rows := self._rows:
            body = render_row("th", _COLUMNS) + "".join(render_row("td", cells) for cells in rows)
            parts.append(
                f'{_CAPTION}<table style="color:inherit;font:inherit;margin:4px 0 8px">{body}</table>'
            )
        return render_page(parts, self._format_remarks() + self._format_checks())
