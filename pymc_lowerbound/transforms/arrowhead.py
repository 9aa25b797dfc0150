"""The curvature as many small blocks and one core, which can be factored in linear time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ..core.arrays import NO_INDEX, Array, Index
from ..core.outcome import Skipped
from .basis import Basis, fit_common_basis, fit_orthogonal_basis
from .curvature import Quadratic

_MAX_BLOCK_SIZE = 4
_SMALL_MODEL = 64
"""Up to this size, a dense core runs as fast as blocks of three or four, and compiles far faster."""
_SMALL_VARIABLE, _MIN_ROTATED_SIZE = 5, 25
_PREFERRED_CORE_SIZE, _MAX_CORE_SIZE = 150, 600
"""The core is factored for each gradient. Beyond the first size, links between blocks are ignored instead."""
_NEGLIGIBLE_CORRELATION = 1e-3


@dataclass(frozen=True, eq=False)
class Part:
    """One variable's indices among the latent coordinates."""

    indices: Index
    is_scaled: bool
    is_uniform: bool


@dataclass(frozen=True, eq=False)
class Arrowhead:
    blocks: Index
    """Indices with shape (block, position). Short blocks are padded with the number of latent coordinates."""
    core: Index
    bases: list[tuple[Index, Basis]]
    quadratic: Quadratic
    """Expressed in `bases`."""


def _label_components(links: Any, indices: Index) -> Index:
    return scipy.sparse.csgraph.connected_components(links[indices][:, indices], directed=False)[1]


def _find_links(matrices: list[Any], tied: Any) -> Any:
    combined: Any = sum(abs(matrix) for matrix in matrices)
    unit = scipy.sparse.diags_array(1 / np.sqrt(combined.diagonal() + 1e-300))
    return ((unit @ combined @ unit) > _NEGLIGIBLE_CORRELATION) + (tied != 0)


def _fit_basis(part: Part, quadratic: Quadratic, floor: Array) -> Basis | None:
    submatrices = [matrix[part.indices][:, part.indices] for matrix in quadratic.matrices]
    if part.is_scaled:
        return fit_orthogonal_basis(sum(submatrices)) if part.is_uniform else None
    combined = sum(submatrices) + scipy.sparse.diags_array(floor[part.indices])
    # Terms get unequal weights, so that no two of their eigenvalues meet.
    return fit_common_basis(sum(1.618**k * matrix for k, matrix in enumerate(submatrices)), combined)


def _rotate_quadratic(quadratic: Quadratic, indices: Index, basis: Basis) -> Quadratic:
    size = len(quadratic.coupling)
    others = np.setdiff1d(np.arange(size), indices)
    order = np.argsort(np.r_[indices, others])
    for factor in basis.get_factors():
        combined = scipy.sparse.block_diag([factor, scipy.sparse.eye_array(len(others))], "csr")
        combined = combined[order][:, order]
        quadratic = replace(
            quadratic,
            matrices=[scipy.sparse.csr_array(combined.T @ term @ combined) for term in quadratic.matrices],
            slopes=[combined.T @ slope for slope in quadratic.slopes],
            coupling=combined.T @ quadratic.coupling,
        )
    return quadratic


def build_arrowhead(quadratic: Quadratic, parts: list[Part], tied: Any, floor: Array) -> Arrowhead:
    """Split into blocks and a core. `tied` marks pairs scaled by one matrix; `floor` bounds precisions."""
    size = len(floor)
    links = _find_links(quadratic.matrices, tied)
    chosen, bases, remaining = NO_INDEX, [], []
    joined, rotated, largest = NO_INDEX, quadratic, _MAX_BLOCK_SIZE if size > _SMALL_MODEL else 2
    for part in sorted(parts, key=lambda part: -len(part.indices)):
        indices, extended = part.indices, np.r_[joined, part.indices]
        is_independent = not links[indices][:, np.setdiff1d(chosen, joined)].nnz
        if len(indices) < _SMALL_VARIABLE:
            continue
        if is_independent and np.bincount(_label_components(links, extended)).max() <= largest:
            chosen, joined = np.r_[chosen, indices], extended
        elif len(indices) < _MIN_ROTATED_SIZE or links[indices][:, chosen].nnz:
            remaining.append(part)
        elif basis := _fit_basis(part, quadratic, floor):
            bases.append((indices, basis))
            chosen, rotated = np.r_[chosen, indices], _rotate_quadratic(rotated, indices, basis)
        else:
            remaining.append(part)
    for part in remaining:
        has_small_blocks = np.bincount(_label_components(tied, part.indices)).max() <= _MAX_BLOCK_SIZE
        if size - len(chosen) > _PREFERRED_CORE_SIZE and has_small_blocks:
            chosen = np.r_[chosen, part.indices]
    if size - len(chosen) > _MAX_CORE_SIZE:
        raise Skipped(f"{size - len(chosen):,} parameters all interact, and at most {_MAX_CORE_SIZE} may")
    isolated = np.setdiff1d(chosen, joined)
    labels = NO_INDEX
    if len(chosen):
        labels = np.r_[_label_components(links, joined), len(joined) + _label_components(tied, isolated)]
    blocks = _pad_blocks(np.r_[joined, isolated], labels, size)
    return Arrowhead(blocks, np.setdiff1d(range(size), chosen), bases, rotated)


def _pad_blocks(indices: Index, labels: Index, padding: int) -> Index:
    order = np.lexsort([indices, labels])
    _, firsts, rows, counts = np.unique(
        labels[order], return_index=True, return_inverse=True, return_counts=True
    )
    blocks = np.full((len(counts), counts.max(initial=0)), padding)
    blocks[rows, np.arange(len(order)) - firsts[rows]] = indices[order]
    return blocks


def get_entries(matrix: Any, rows: Index, columns: Index) -> Any:
    """Return `matrix[rows, columns]`, broadcast. The index just past the end gives zeros."""
    rows, columns = np.broadcast_arrays(rows, columns)
    padded = scipy.sparse.block_diag([matrix, np.zeros((1, 1), matrix.dtype)], "csr")
    return np.asarray(padded[rows.ravel(), columns.ravel()]).reshape(rows.shape) if rows.size else 0 * rows


def _make_positive(matrices: Array, unit: Array) -> tuple[Array, Array]:
    """Return `matrices` with absolute eigenvalues on the scale of `unit`, and their pseudo-inverses."""
    outer = unit[..., :, None] * unit[..., None, :]
    values, vectors = np.linalg.eigh(matrices / outer)
    values = np.abs(values)
    inverses = np.where(values > 1e-7, 1 / np.maximum(values, 1e-7), 0)
    transposed = np.swapaxes(vectors, -1, -2)
    positive = (vectors * values[..., None, :]) @ transposed
    return positive * outer, (vectors * inverses[..., None, :]) @ transposed / outer


def compute_positive_terms(arrowhead: Arrowhead) -> list[tuple[Array, Array, Array]]:
    """Return each term's blocks, block-core links and core, made jointly positive semi-definite.

    So every sum of them with positive weights is, whatever the density's real curvature does.
    """
    blocks, core, matrices = arrowhead.blocks, arrowhead.core, arrowhead.quadratic.matrices
    unit = np.sqrt(np.r_[sum(abs(matrix.diagonal()) for matrix in matrices), 1])
    unit = np.where(unit > 0, unit, 1)
    terms = []
    for matrix in matrices:
        block_entries = get_entries(matrix, blocks[:, :, None], blocks[:, None, :])
        diagonal, inverse = _make_positive(block_entries, unit[blocks])
        regression = inverse @ get_entries(matrix, blocks[:, :, None], core)
        explained = np.einsum("nai,naj->ij", diagonal @ regression, regression, optimize=True)
        remainder = _make_positive(get_entries(matrix, core[:, None], core) - explained, unit[core])[0]
        terms.append((diagonal, diagonal @ regression, explained + remainder))
    return terms
