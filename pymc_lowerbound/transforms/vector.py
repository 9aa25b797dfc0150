"""A symbolic vector that is never joined, since each join, slice and scatter costs time to compile."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..core.arrays import Index


def _take_entries(piece: Any, offsets: Index) -> Any:
    """Index `piece` by the cheapest operation that applies. A slice's gradient needs no scatter."""
    flat, shape = offsets.ravel(), piece.type.shape
    if len(flat) == np.prod(shape) and (flat == np.arange(len(flat))).all():
        return piece if shape == offsets.shape else piece.reshape(offsets.shape)
    if not offsets.ndim:
        return piece[tuple(map(int, np.unravel_index(offsets, shape)))]
    spacing = int(flat[1] - flat[0]) if len(flat) > 1 else 1
    if len(flat) and spacing > 0 and (np.diff(flat) == spacing).all():
        return piece.ravel()[int(flat[0]) : int(flat[-1]) + 1 : spacing].reshape(offsets.shape)
    return piece.ravel()[flat].reshape(offsets.shape)


@dataclass(frozen=True, eq=False)
class Vector:
    pieces: tuple[Any, ...]
    owners: Index
    """For each entry, its piece."""
    offsets: Index
    """For each entry, its flat index in that piece."""

    @classmethod
    def from_pieces(cls, pieces: Iterable[tuple[Any, tuple[int, ...]]]) -> Vector:
        tensors = tuple(
            pt.specify_shape(piece, shape) if shape else pt.as_tensor(piece) for piece, shape in pieces
        )
        sizes = [int(np.prod(piece.type.shape)) for piece in tensors]
        owners = np.repeat(np.arange(len(tensors)), sizes)
        return cls(tensors, owners, np.concatenate([*map(np.arange, sizes)]))

    def __getitem__(self, index: Any) -> Any:
        owners, offsets = np.asarray(self.owners[index]), np.asarray(self.offsets[index])
        used, rank = np.unique(owners, return_inverse=True)
        if not len(used):
            return pt.zeros(offsets.shape, "float64")
        if len(used) == 1:
            return _take_entries(self.pieces[used[0]], offsets)
        sizes = np.array([np.prod(self.pieces[k].type.shape, dtype=int) for k in used])
        joined = pt.specify_shape(pt.concatenate([self.pieces[k].ravel() for k in used]), (sizes.sum(),))
        return _take_entries(joined, offsets + (np.cumsum(sizes) - sizes)[rank.reshape(offsets.shape)])

    def replace_at(self, index: Index, values: Any) -> Vector:
        owners, offsets = self.owners.copy(), self.offsets.copy()
        owners[index.ravel()], offsets[index.ravel()] = len(self.pieces), np.arange(index.size)
        return Vector((*self.pieces, *Vector.from_pieces([(values, index.shape)]).pieces), owners, offsets)
