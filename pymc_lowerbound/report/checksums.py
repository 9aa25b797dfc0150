"""Checksums of the draws, which show that a stored report is of another posterior group.

A library's second fit may replace that group and keep ours. It may also shift or drop some variables, so
several are summed apart, and one match suffices.
"""

import json
import math
from typing import Any

import numpy as np
import xarray as xr

ATTRIBUTE, _PREFIX = "checksum_sizes", "lowerbound_checksum_"
_VARIABLE_COUNT, _RTOL = 5, 1e-5
"""The tolerance allows for draws that were saved in single precision."""


def _count_elements(draws: xr.DataArray) -> int:
    return math.prod(size for dim, size in draws.sizes.items() if dim not in ("chain", "draw"))


def _compute_checksum(draws: xr.DataArray) -> Any:
    """Return each draw's Euclidean norm, which no order of the elements changes."""
    with np.errstate(all="ignore"):
        return np.linalg.norm(draws.values.reshape(*draws.shape[:2], -1).astype(float), axis=2)


def add_checksums(group: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    """Add the checksums of the smallest variables that vary. Both arguments lead with chain and draw."""
    checksums, sizes = {}, dict[str, int]()
    for draws in sorted(posterior.data_vars.values(), key=lambda draws: draws.size):
        if len(sizes) < _VARIABLE_COUNT and draws.dtype.kind in "iuf" and draws.size and "draw" in draws.dims:
            checksum = _compute_checksum(draws)
            if (np.abs(checksum - checksum[0, 0]) > _RTOL * checksum[0, 0]).any():
                checksums[f"{_PREFIX}{len(sizes)}"] = ("chain", "draw"), checksum
                sizes[str(draws.name)] = _count_elements(draws)
    return group.assign(checksums).assign_attrs({ATTRIBUTE: json.dumps(sizes)})


def describes_other_draws(group: xr.Dataset, posterior: xr.Dataset) -> bool:
    """Return True if some checksum can be compared with `posterior`, and none matches."""
    matches = []
    for index, (name, size) in enumerate(json.loads(group.attrs.get(ATTRIBUTE, "{}")).items()):
        stored, draws = group.get(f"{_PREFIX}{index}"), posterior.get(name)
        if stored is None or draws is None or _count_elements(draws) != size or stored.isnull().all():
            continue
        if stored.shape != draws.shape[:2]:
            stored, draws = xr.align(
                *(array.drop_duplicates(["chain", "draw"]) for array in (stored, draws)), join="inner"
            )
        has_checksum = stored.notnull().values
        is_close = draws.size and np.isclose(stored.values, _compute_checksum(draws), rtol=_RTOL, atol=0)
        matches.append(bool(has_checksum.any() and np.mean(is_close, where=has_checksum) > 0.5))
    return bool(matches) and not any(matches)
