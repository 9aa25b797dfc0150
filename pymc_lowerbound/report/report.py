"""The verdict on a run."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.finding import Finding
from ..core.formatting import wrap_text
from ..interop.draws import read_draws
from ..interop.groups import get_group
from ..symptoms.measure import measure_symptoms
from .assembly import add_symptoms
from .comparison import build_table, explain_missing_comparison, get_variables, has_comparison, select_rows
from .coupling import Coupling
from .curves import Bounds
from .packing import read_stored_report
from .result import Result
from .statistics import has_statistics, read_statistics
from .stored import BOUND_FIELDS, decode_result, encode_result
from .text import View

_KERNEL_FIELDS = ("kernel_scale", "kernel_reach", "kernel_correlation", "start")
_LOG_LEVELS = {"note": logging.INFO, "warn": logging.WARNING, "fail": logging.ERROR}


def log_finding(finding: Finding) -> None:
    logging.getLogger("pymc").log(_LOG_LEVELS.get(finding.level, logging.INFO), "%s", wrap_text(str(finding)))


class LowerBoundError(RuntimeError):
    """A report has status `fail`. It is in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "\n".join(wrap_text(str(finding)) for finding in self.report.result.alarms)


class LowerBoundWarning(UserWarning):
    """A finding, repeated by `az.summary`."""


class Report:
    """What the probes found. `check` and `diagnose` return one, and `from_idata` reads a stored one.

    Attributes
    ----------
    findings : list of Finding
        Root cause first.
    checks : dict
        For each probe, a string that starts with `ran`, `not applicable`, `not requested` or `skipped`.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     report = plb.check(random_seed=1)
    >>> report.status, report.checks["traps"]
    ('clear', 'ran')
    """

    def __init__(self, group: Result | xr.Dataset) -> None:
        self.result = group if isinstance(group, Result) else decode_result(group)
        self._arrays, self._facts = self.result.arrays, self.result.facts
        self.findings = self.result.findings
        self.checks = {name: str(outcome) for name, outcome in self.result.outcomes.items()}

    @classmethod
    def from_idata(cls, idata: Any) -> Report:
        """The stored report, joined by the symptoms of the draws at hand."""
        result = read_stored_report(idata)
        if result is None and not has_statistics(idata):
            raise ValueError("This trace holds no results of pymc_lowerbound. plb.diagnose(idata) adds them.")
        result = result or read_statistics(idata)
        if get_group(idata, "posterior") is None:
            return cls(result)
        facts = result.facts
        draws = read_draws(idata, dict.fromkeys(facts.get("variables", ()), False))
        stored_shape = (facts["chains"], facts.get("stored_draws", facts["draws"]))
        is_sliced = (len(draws.chains), draws.length) != stored_shape and not facts.get("joined")
        return cls(add_symptoms(result, measure_symptoms(draws)).add_facts(sliced=is_sliced))

    @property
    def status(self) -> str:
        """The first that applies of `fail`, `warn`, `unknown` and `clear`."""
        return self.result.status

    @property
    def symptoms(self) -> xr.Dataset:
        """What the draws show; empty before a run.

        It has ArviZ's `r_hat`, `ess_bulk` and `ess_tail` for the worst elements, with `hard`, and each
        chain's `divergences`, `bfmi` and `at_depth_limit`.
        """
        stored = dict(self.result.symptoms)
        elements = stored.pop("elements", [])
        data: dict[str, Any] = {
            name: ("chain", values) for name, values in stored.items() if values is not None
        }
        dtypes = {"r_hat": float, "ess_bulk": float, "ess_tail": float, "hard": bool, "variable": str}
        for name, dtype in dtypes.items():
            data[name] = ("element", np.array([element[name] for element in elements], dtype=dtype))
        labels = [element["label"] for element in elements]
        return xr.Dataset(data, {"element": labels}) if stored else xr.Dataset()

    @property
    def comparison(self) -> xr.Dataset | None:
        """Means and quantiles in the draws and in the reference sample; None without a trusted one.

        `value` and its Monte Carlo `error` are over (source, statistic, element). `shift` is the
        difference in posterior sds, and `biased` marks one that is beyond the errors and matters.
        `source` is `draws` or `reference`. `compare_draws` gives the same as a table.
        """
        stored = [name for name in map(str, self._arrays) if name.startswith("comparison_")]
        names = {name: name.removeprefix("comparison_") for name in stored}
        return xr.Dataset(self._arrays[list(names)].rename(names).data_vars) if names else None

    def compare_draws(self, var_names: str | Iterable[str] | None = None) -> pd.DataFrame:
        """Compare the draws with the reference, an independent sample of the posterior.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables or single elements. By default the free variables and the deterministics. Left out
            are those that need a loop or your own Op, and the largest beyond 2,000 elements in all.

        Returns
        -------
        pandas.DataFrame
            For each element, the mean and the 90% interval in the draws and in the reference. `shift` is the
            difference in `statistic`, in posterior sds, and `shift_error` its Monte Carlo error. The mass
            `missed_mass` lies beyond every draw. It is NaN where chance can explain the gap, as it can a
            large one in a run with a low ESS. `verdict` is `biased`, `agrees` (to 0.2 sd) or `too noisy`.

        Raises
        ------
        ValueError
            If there is no trusted reference.

        Examples
        --------
        >>> with pm.Model():
        ...     x = pm.Normal("x", shape=2)
        ...     idata = pm.sample(random_seed=1, progressbar=False)
        ...     report = plb.diagnose(idata, compare=True, random_seed=1)
        >>> list(report.compare_draws()["verdict"])
        ['agrees', 'agrees']
        """
        if not has_comparison(self.result):
            raise ValueError(
                f"Nothing was compared: {explain_missing_comparison(self.result)}. "
                "plb.diagnose(idata, compare=True) draws a reference sample, and a larger max_evals "
                "a longer one."
            )
        table = build_table(self._arrays).replace({"missed_mass": {0.0: np.nan}})
        if var_names is None:
            return table
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if missing := [name for name in names if select_rows(table, [name]).empty]:
            raise ValueError(f"`var_names` has {missing}, and the comparison covers {get_variables(table)}.")
        return select_rows(table, names)

    @property
    def coupling(self) -> Coupling | None:
        """The meeting times of a few coupled pairs from typical points; None if none could run.

        They are too few for a bound, which `couple_chains` gives.
        """
        if not (stored := self._facts.get("coupling")):
            return None
        times = np.array([time or np.inf for time in stored["meeting_times"]], float)
        obstacle = "it needs many lagged pairs, which couple_chains runs"
        return Coupling(times, 0, stored["exact"], stored["cut_off"], stored["evaluations"], (), obstacle)

    @property
    def bounds(self) -> Bounds:
        """A and the bounds, over (chain, point, block)."""
        names = [name for name in (*BOUND_FIELDS, "log_exact_gap") if name in self._arrays]
        return Bounds(self._arrays[names].data_vars, attrs={"size": self._facts.get("size", 1)})

    def tv(self, t: Any, *, strict: bool = False) -> xr.DataArray:
        """The least total variation distance after `t` steps. See `Bounds.tv`."""
        return self.bounds.tv(t, strict=strict)

    def wasserstein(self, t: Any, *, strict: bool = False) -> xr.DataArray:
        """The least Wasserstein distance after `t` steps. See `Bounds.wasserstein`."""
        return self.bounds.wasserstein(t, strict=strict)

    @property
    def flags(self) -> xr.DataArray:
        """The ergodicity flags over (chain, flag): 1, 0, or −1 for not tested."""
        return self._arrays["flags"]

    @property
    def kernels(self) -> xr.Dataset:
        """Each chain's tuned scale, its steps' length along each coordinate, and its start.

        `attrs["origin"]` is `recorded`, `rebuilt` or `predicted`.
        """
        names = [name for name in _KERNEL_FIELDS if name in self._arrays]
        origin = self._facts.get("kernel", "unknown")
        return xr.Dataset(self._arrays[names].data_vars, attrs={"origin": origin})

    @property
    def trapped_mass(self) -> float | None:
        """The probability that a chain started from the posterior never moves; None if not searched.

        It is an estimate if `trapped_mass_interval` is given, and otherwise a heuristic.
        """
        return self._facts.get("trapped_mass")

    @property
    def trapped_mass_interval(self) -> tuple[float, float] | None:
        """A 90% interval for `trapped_mass`; None if no reference sample estimated it."""
        interval: Any = self._facts.get("trapped_mass_interval")
        return (interval[0], interval[1]) if interval else None

    @property
    def trapped_draws(self) -> float | None:
        """The fraction of the draws that lie inside traps; None if no reference sample weighed them."""
        return self._facts.get("trapped_draws")

    @property
    def draws_needed(self) -> float | None:
        """From `check`: an estimated floor on the draws for each chain that give an ESS of 100."""
        return self._facts.get("draws_needed")

    @property
    def seconds_needed(self) -> float | None:
        """From `check`: roughly how long the density's evaluations for those draws take."""
        return self._facts.get("seconds_needed")

    @property
    def max_evals(self) -> int | None:
        """The budget. Passing it again, with the same seed, gives the same report."""
        return self._facts.get("max_evals")

    @property
    def evaluations(self) -> int | None:
        """How many evaluations of the density the diagnosis used."""
        return self._facts.get("evaluations")

    @property
    def changes(self) -> list[str]:
        """What a repair changed to make this run; empty for any other."""
        return self._facts.get("changes", [])

    def to_xarray(self) -> xr.Dataset:
        """The whole report, in the layout of the stored format."""
        return encode_result(self.result)

    def raise_if_failed(self) -> None:
        """Raise `LowerBoundError` if the status is `fail`."""
        if self.status == "fail":
            raise LowerBoundError(self)

    def alarms(self) -> list[str]:
        """The text of each warning and failure, or else of the reason that the status is unknown."""
        texts = [wrap_text(str(finding)) for finding in self.result.alarms]
        if self.status == "unknown":
            skipped = self.result.skipped_outcomes
            is_total = len(skipped) == len(self.result.outcomes)
            probes = "every probe was" if is_total else f"the probes for {', '.join(skipped)} were"
            reasons = "; ".join(dict.fromkeys(outcome.reason for outcome in skipped.values()))
            texts.append(wrap_text(f"UNKNOWN: {probes} skipped: {reasons}."))
        suffix = "\n  This trace was sliced, and a cause describes the whole run."
        return [text + suffix for text in texts] if self._facts.get("sliced") else texts

    def log(self) -> None:
        """Send the findings, notes too, to PyMC's logger."""
        for finding in self.findings:
            log_finding(finding)
        if self.status == "unknown":
            logging.getLogger("pymc").warning("%s", self.alarms()[-1])

    def __repr__(self) -> str:
        return View(self.result).format_text()

    def _repr_html_(self) -> str:
        return View(self.result).render_html()
