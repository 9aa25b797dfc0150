"""A fixed basis for a series or a field, in which its curvature is nearly diagonal at every scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from ..core.arrays import Array

MAX_ROTATED = 600
_MIN_SEGMENT_LENGTH = 32


def _multiply(matrix: Any, vector: Any) -> Any:
    """Return `matrix @ vector`. Sparse rows are padded to equal lengths, which all backends support."""
    if not scipy.sparse.issparse(matrix):
        return pt.dot(matrix, vector)
    counts = np.diff(matrix.indptr)
    filled = np.arange(counts.max()) < counts[:, None]
    values, columns = np.zeros(filled.shape), np.zeros(filled.shape, int)
    values[filled], columns[filled] = matrix.data, matrix.indices
    return (values * vector[columns.ravel()].reshape(filled.shape)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Basis:
    """The last coordinates are multiplied by `coarse`, and then all by the sparse `fine`."""

    coarse: Array
    fine: Any = None
    fine_inverse: Any = None

    @property
    def _fine_count(self) -> int:
        return 0 if self.fine is None else self.fine.shape[0] - len(self.coarse)

    def get_factors(self) -> list[Any]:
        coarse = scipy.sparse.block_diag([scipy.sparse.eye_array(self._fine_count), self.coarse], "csr")
        return [coarse] if self.fine is None else [self.fine, coarse]

    def apply_matrix(self, vector: Any) -> Any:
        coarse = _multiply(self.coarse, vector[self._fine_count :])
        if self.fine is None:
            return coarse
        return _multiply(self.fine, pt.concatenate([vector[: self._fine_count], coarse]))

    def solve_matrix(self, vector: Any) -> Any:
        vector = vector if self.fine is None else _multiply(self.fine_inverse, vector)
        coarse = _multiply(np.linalg.inv(self.coarse), vector[self._fine_count :])
        return pt.concatenate([vector[: self._fine_count], coarse])


def _diagonalize_jointly(varying: Array, total: Array) -> Array:
    values, vectors = np.linalg.eigh(total)
    root = vectors / np.sqrt(np.maximum(np.abs(values), 1e-12 * np.abs(values).max()))
    return root @ np.linalg.eigh(root.T @ varying @ root)[1]


def fit_orthogonal_basis(matrix: Any) -> Basis | None:
    """Return the eigenbasis of `matrix`, which preserves an isotropic prior, or None if it is too large."""
    return Basis(np.linalg.eigh(matrix.toarray())[1]) if matrix.shape[0] <= MAX_ROTATED else None


def fit_common_basis(varying: Any, total: Any) -> Basis | None:
    """Diagonalize `varying` and `total` jointly. A long series has a basis per segment, and one for cuts."""
    size, entries = total.shape[0], total.tocoo()
    if size <= MAX_ROTATED:
        return Basis(_diagonalize_jointly(varying.toarray(), total.toarray()))
    bandwidth = int(np.abs(entries.row - entries.col).max())
    length = max(_MIN_SEGMENT_LENGTH, -(-size * bandwidth // MAX_ROTATED))
    if 4 * bandwidth > length:
        return None
    is_cut = np.arange(size) % length < bandwidth
    cuts, inner = np.flatnonzero(is_cut), np.flatnonzero(~is_cut)
    segments = np.split(inner, np.flatnonzero(np.diff(inner) > 1) + 1)
    blocks = [_diagonalize_jointly(varying[s][:, s].toarray(), total[s][:, s].toarray()) for s in segments]
    basis = scipy.sparse.block_diag([scipy.sparse.coo_array(block) for block in blocks], "csr")
    inverse = scipy.sparse.block_diag([scipy.sparse.coo_array(np.linalg.inv(b)) for b in blocks], "csr")
    # Each cut shifts the adjacent segments to their conditional means.
    regression = -basis @ (basis.T @ total[inner][:, cuts])
    identity = scipy.sparse.eye_array(len(cuts))
    order = np.argsort(np.r_[inner, cuts])
    fine = scipy.sparse.block_array([[basis, regression], [None, identity]], format="csr")[order]
    fine_inverse = scipy.sparse.block_array(
        [[inverse, -inverse @ regression], [None, identity]], format="csr"
    )[:, order]
    spread = fine[:, len(inner) :]
    coarse = _diagonalize_jointly(*((spread.T @ operand @ spread).toarray() for operand in (varying, total)))
    return Basis(coarse, fine, fine_inverse)
