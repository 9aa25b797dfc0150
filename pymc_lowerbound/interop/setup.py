"""A step's kernels, validated against its model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..core.density import LogDensity
from ..core.sampler import Bias, Sampler
from .invariance import find_biases
from .layout import Layout
from .model import FlatModel
from .steps import get_probed_substeps, get_substeps, read_kernels


@dataclass(frozen=True, eq=False)
class Setup:
    layout: Layout
    substeps: list[Any]
    """The steps that can be probed, one for each block of `sampler`."""
    sampler: Sampler
    why_unknown: str = ""
    """The reason that `sampler` is empty, if it is."""

    @cached_property
    def biases(self) -> list[Bias]:
        return find_biases(self.substeps, self.layout)

    @property
    def has_yet_to_tune(self) -> bool:
        pairs = zip(self.substeps, self.sampler, strict=True)
        return any(block.tuning is not None and getattr(substep, "tune", False) for substep, block in pairs)


def require_matching_step(flat: FlatModel, step: Any, model_name: str = "model") -> None:
    """Raise ValueError if `step` samples, or conditions on, a variable that the model doesn't have."""
    value_names = {slot.value_name for slot in flat.layout.slots}
    for substep in get_substeps(step or []):
        # PyMC's steps hold the other variables in `shared`, and ours in `layout`.
        inputs = [*getattr(substep, "shared", ())]
        inputs += [slot.value_name for slot in getattr(getattr(substep, "layout", None), "slots", ())]
        foreign = [value.name for value in substep.vars if value not in flat.model.values_to_rvs]
        if foreign := foreign or [name for name in inputs if name not in value_names]:
            raise ValueError(
                f"`step` uses {foreign[0]!r} of another model. Create the step inside `with {model_name}:`."
            )


def read_setup(flat: FlatModel, step: Any) -> Setup:
    """Read the kernels of `step`, and reuse its compiled density if that covers all variables."""
    require_matching_step(flat, step)
    substeps = get_probed_substeps(step, flat.layout)
    for substep in substeps:
        function = getattr(getattr(substep, "_logp_dlogp_func", None), "_pytensor_function", None)
        if function is not None and list(substep.vars) == flat.model.value_vars:
            flat.reuse_function(function, is_current=False)
    return Setup(flat.layout, substeps, read_kernels(substeps, flat.layout))


def bind_step(step: Any, model: Any, compile_kwargs: Any = None) -> tuple[FlatModel, LogDensity, Setup]:
    flat = FlatModel(model, compile_kwargs)
    if not (setup := read_setup(flat, step)).sampler:
        raise ValueError(
            "`step` holds no step that can be probed. BART's can't, so pass those of the other variables."
        )
    return flat, flat.target(), setup
