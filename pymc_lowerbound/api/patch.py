"""The diagnosis and the repair, inside any library that calls `pm.sample`."""

import logging
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from ..core.budget import require_timeout
from ..core.outcome import describe_failure
from ..interop.libraries import find_calling_library
from ..interop.patching import Patch, call_unpatched, remove_global_patches
from .check import load_model
from .running import attach_unknown_report, gives_plain_trace
from .sample import sample_model


def _handle_call(repair: bool, timeout: float | None, arguments: dict[str, Any]) -> Any:
    """The caller didn't choose this package, so whatever `pm.sample` accepts must run."""
    try:
        flat = load_model(arguments, find_calling_library())
    except Exception as error:
        return attach_unknown_report(call_unpatched(arguments), describe_failure(error), arguments)
    if repair and not gives_plain_trace(arguments):
        message = (
            "This run is diagnosed and not repaired, since it has `trace` or `return_inferencedata=False`."
        )
        logging.getLogger("pymc").warning(message)
    return sample_model(flat, arguments, repair and gives_plain_trace(arguments), timeout=timeout)


def patch_pymc(repair: bool = False, *, timeout: float | None = None) -> AbstractContextManager[Any]:
    """Send every call of `pm.sample`, in any library and thread, through `sample`.

    It takes effect at once, and lasts until `unpatch_pymc` or, if used in a `with` statement, until the end
    of the block. Of several patches a thread follows its own latest one, or else the latest of all.

    Parameters
    ----------
    repair : bool
        As in `sample`. Without it, the draws are those of the unpatched call.
    timeout : float, optional
        Seconds for each search for a repair, as in `repair`.

    Notes
    -----
    A name bound by `from pymc import sample` beforehand keeps the original. Another library's wrapper of
    `pm.sample` stays in place. If it was there first, it also sees each trial of a repair.

    Examples
    --------
    >>> with plb.patch_pymc(), pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     idata = pm.sample(random_seed=1, progressbar=False)
    >>> plb.Report.from_idata(idata).status
    'clear'
    """
    if not isinstance(repair, bool):
        raise TypeError(f"`repair` must be True or False, and is {repair!r}. Write `with plb.patch_pymc():`.")
    require_timeout(timeout)
    return Patch(partial(_handle_call, repair, timeout), is_global=True)


def unpatch_pymc() -> None:
    """Undo every `patch_pymc` that is in effect.

    Examples
    --------
    >>> patch = plb.patch_pymc()
    >>> plb.unpatch_pymc()
    """
    remove_global_patches()
