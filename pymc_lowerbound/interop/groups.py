"""Access to the groups of a trace, which is a DataTree."""

from typing import Any

import pymc as pm
import xarray as xr


def get_group(idata: Any, name: str) -> Any:
    """Return the group `name` as a Dataset, or None if `idata` is no DataTree or lacks it."""
    return idata[name].to_dataset() if isinstance(idata, xr.DataTree) and name in idata.children else None


def drop_variables(idata: Any, name: str, variables: list[str]) -> None:
    """Remove `variables` from the group `name`, with the dimensions that only they used."""
    if (group := get_group(idata, name)) is not None and (present := [v for v in variables if v in group]):
        kept = group.drop_vars(present)
        freed = {dim for v in present for dim in group[v].dims} - {"chain", "draw"}
        freed -= {dim for variable in kept.data_vars.values() for dim in variable.dims}
        idata[name] = xr.DataTree(kept.drop_dims(freed, errors="ignore"))


def convert_to_datatree(result: Any, model: Any) -> xr.DataTree:
    """Convert what `pm.sample` returned, which may be a MultiTrace or a ZarrTrace."""
    if isinstance(result, xr.DataTree):
        return result
    if hasattr(result, "to_inferencedata"):
        return result.to_inferencedata()
    return pm.to_inference_data(result, model=model)
