"""A trace's draws in the user's variables, from which the symptoms are computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from .arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Draws:
    values: Mapping[str, NDArray[Any]]
    """For each variable, over (chain, draw, element)."""
    label: Callable[[str, int], str]
    """An element's row in `az.summary`."""
    chains: Sequence[Any]
    """The chains' labels."""
    free: Mapping[str, bool] = field(default_factory=dict)
    """The variables that are known to be free, each with whether all of its elements are."""
    thinning: float = 1.0
    """Transitions for each draw that was kept."""
    diverging: Mask | None = None
    energy: Array | None = None
    at_depth_limit: Mask | None = None

    @property
    def length(self) -> int:
        return min((values.shape[1] for values in self.values.values()), default=0)
