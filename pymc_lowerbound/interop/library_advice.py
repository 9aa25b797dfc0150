"""Other forms of a variable as a library's options, since its users can't edit the PyMC code."""

from typing import Any

from ..core.explanation import Rewrite
from .priors import get_family

_CONSTRUCTORS = {"bambi": "bambi.Model", "hssm": "hssm.HSSM"}
_PRIOR_ARGUMENTS = {
    "normal": '"Normal", ...',
    "t": '"StudentT", ...',
    "ZeroSumNormal": '"ZeroSumNormal", ...',
    "lognormal": '"Normal", ..., transform="exp"',
}
"""By family: those of a pymc-marketing prior that has a non-centred form, and the same distribution."""


def build_library_form(library: str, rv: Any, *, centred: bool) -> Rewrite:
    """Return the option that makes `rv` non-centred or, if it is a standardised offset, `centred`."""
    name, arguments = rv.name.removesuffix("_offset"), _PRIOR_ARGUMENTS.get(get_family(rv))
    if library in _CONSTRUCTORS and name.endswith("_weights_raw" if centred else "_weights"):
        return Rewrite(f"hsgp(..., centered={centred})")
    if centred and name == rv.name:
        return Rewrite("")
    if library in _CONSTRUCTORS:
        return Rewrite(f"{_CONSTRUCTORS[library]}(..., noncentered={not centred})")
    if arguments is None:
        return Rewrite("")
    return Rewrite(f"Prior({arguments}, centered={centred})", f"as the prior of {name.removesuffix('_raw')}")
