"""`az.summary`, with the findings."""

import functools
import sys
import warnings
from typing import Any

import arviz as az
import pandas as pd
import xarray as xr

from ..interop.groups import get_group
from .report import LowerBoundWarning, Report
from .statistics import has_statistics
from .stored import GROUP

_MODULES = ("arviz", "arviz_stats", "arviz_stats.summary", "pymc.stats")
"""ArviZ has no hook, so each module that binds the function must be given the wrapper."""
_ORIGINAL = getattr(az.summary, "__lowerbound_original__", az.summary)


def _warn_of_alarms(data: Any) -> Report | None:
    if get_group(data, GROUP) is None and not has_statistics(data):
        return None
    report = None
    try:
        report = Report.from_idata(data)
        texts = report.alarms()
    except Exception as error:
        texts = [f"UNKNOWN: {error}"]
    caller = sys._getframe(2)
    for text in texts:
        # `warnings.warn` would remember the caller's line, and stay silent when a cell is run again.
        location = (caller.f_code.co_filename, caller.f_lineno, caller.f_globals.get("__name__", "<string>"))
        warnings.warn_explicit(text, LowerBoundWarning, *location, registry=None)
    return report


@functools.wraps(_ORIGINAL)
def _summarize_and_warn(data: Any, *args: Any, **kwargs: Any) -> Any:
    table = _ORIGINAL(data, *args, **kwargs)
    _warn_of_alarms(data)
    return table


_summarize_and_warn.__lowerbound_original__ = _ORIGINAL  # type: ignore[attr-defined]


def _rebind(function: Any) -> None:
    for name in _MODULES:
        bound = vars(sys.modules[name]).get("summary") if name in sys.modules else None
        if bound is _ORIGINAL or getattr(bound, "__lowerbound_original__", None) is _ORIGINAL:
            setattr(sys.modules[name], "summary", function)  # noqa: B010


def patch_arviz() -> None:
    """Make `az.summary` warn of stored findings. Importing the package does this.

    The table is the same, and each alarm, or the status `unknown`, gives a `LowerBoundWarning`. A name bound
    by `from arviz import summary` beforehand keeps the original.
    """
    _rebind(_summarize_and_warn)


def unpatch_arviz() -> None:
    """Restore ArviZ's own `summary`.

    Examples
    --------
    >>> plb.unpatch_arviz()
    >>> plb.patch_arviz()
    """
    _rebind(_ORIGINAL)


def summary(data: Any, *args: Any, **kwargs: Any) -> Any:
    """`az.summary`, with the warnings and a column `lowerbound` that marks the implicated rows.

    Parameters
    ----------
    data : DataTree
        A single group, such as `idata.posterior`, holds no findings.
    *args, **kwargs
        Those of `az.summary`.

    Returns
    -------
    pandas.DataFrame
        Or whatever else `az.summary` returns for these arguments.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     idata = plb.sample(random_seed=1, progressbar=False)
    >>> "lowerbound" in plb.summary(idata).columns
    True
    """
    table, report = _ORIGINAL(data, *args, **kwargs), _warn_of_alarms(data)
    if report is None:
        return table
    alarms = report.result.alarms

    def format_marks(row: str) -> str:
        implicated = [
            alarm
            for alarm in alarms
            if any(row == name or row.startswith(f"{name}[") for name in alarm.variables)
        ]
        default = "unknown" if report.status == "unknown" else ""
        return ", ".join(f"{alarm.level} {alarm.code}" for alarm in implicated) or default

    if isinstance(table, xr.Dataset):
        return table.assign(
            {name: v.assign_attrs({GROUP: format_marks(str(name))}) for name, v in table.data_vars.items()}
        )
    if kwargs.get("fmt") == "long":
        marks = {column: format_marks(str(column)) for column in table.columns}
        return pd.concat([table, pd.DataFrame(marks, index=[GROUP])])
    table[GROUP] = [format_marks(str(row)) for row in table.index]
    return table
