"""Detection of changes to a model since its repair."""

import hashlib
import math
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..interop.model import FlatModel


def _get_data(flat: FlatModel) -> dict[str, Any]:
    return {v.name: v.get_value(borrow=True) for v in flat.model.data_vars if hasattr(v, "get_value")}


def _get_shapes(flat: FlatModel) -> dict[str, Any]:
    shapes = {name: np.shape(value) for name, value in _get_data(flat).items()}
    return shapes | {slot.name: slot.shape for slot in flat.layout.slots}


def _compute_data_digest(flat: FlatModel) -> list[bytes]:
    values = _get_data(flat).values()
    return [hashlib.sha1(np.ascontiguousarray(value), usedforsecurity=False).digest() for value in values]


def _describe_density(flat: FlatModel) -> tuple[Any, ...]:
    return flat.signature.digest, _compute_data_digest(flat), [slot.value_name for slot in flat.layout.slots]


class ModelSnapshot:
    """The state of the model for which a repair was found. Its steps and coordinates depend on that state."""

    def __init__(self, flat: FlatModel, point: Array) -> None:
        self.model, self.digest, self.shapes = flat.model, flat.signature.digest, _get_shapes(flat)
        self.transforms = list(flat.model.rvs_to_transforms.values())
        self.data_digest = _compute_data_digest(flat)
        self.point = point
        self.logp = flat.target().logp(point)

    def match_model(self, flat: FlatModel) -> FlatModel:
        """Return the repaired model. Raise ValueError if `flat` differs in more than its data and coords."""
        # A library's `fit` may build the same model again.
        if flat.model is not self.model:
            repaired = FlatModel(self.model, flat.options, flat.library)
            flat = repaired if _describe_density(repaired) == _describe_density(flat) else flat
        is_same = flat.model is self.model and flat.signature.digest == self.digest
        is_same = is_same and list(flat.model.rvs_to_transforms.values()) == self.transforms
        names = [name for name, shape in _get_shapes(flat).items() if shape != self.shapes.get(name)]
        if is_same and names:
            raise ValueError(f"The shapes of {names} have changed since the repair. Call plb.repair again.")
        # The graph doesn't show the state of a user's Op.
        if is_same and flat.signature.has_user_ops and _compute_data_digest(flat) == self.data_digest:
            is_same = math.isclose(flat.target().logp(self.point), self.logp, rel_tol=1e-6, abs_tol=1e-6)
        if not is_same:
            raise ValueError(
                "The model's variables or log density have changed since the repair. Call plb.repair again."
            )
        return flat
