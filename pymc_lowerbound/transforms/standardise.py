"""Standardizes each latent coordinate by its conditional mean and sd, given the scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from ..core.arrays import Array, Index, Mask
from ..core.density import LogDensity
from .arrowhead import Arrowhead, Part, build_arrowhead, compute_positive_terms, get_entries
from .bijector import BatchedFunction, soft_clip
from .curvature import fit_quadratic
from .effects import Effects
from .elimination import Elimination, sum_products, to_column
from .priors import ScaledVariable
from .vector import Vector

_MIN_PRECISION_RATIO = 1e-3
"""For a latent coordinate without a scaled prior, the minimum conditional over marginal precision."""
_MAX_LOG_WEIGHT = 200.0
_ZERO_INDEX, _UNIT_INDEX = 0, 1
"""Indices into the pool of the roots' entries."""


def _build_root_indices(effects: Effects, latent_indices: Index) -> Any:
    """Return the matrix from white coordinates to effects, as indices into [0, 1, *entries of the roots]."""
    plain = np.setdiff1d(latent_indices, [k for variable in effects.scaled for k in variable.slot.index])
    rows, columns, indices, start = [plain], [plain], [np.full(len(plain), _UNIT_INDEX)], _UNIT_INDEX + 1
    for variable in effects.scaled:
        coordinates = variable.slot.shaped_index
        shape = _get_root_shape(variable)
        numbers = start + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        if variable.axis is None:
            triple = coordinates, coordinates, numbers
        else:
            coordinates = np.moveaxis(coordinates, variable.axis, -1)
            triple = coordinates[..., :, None], coordinates[..., None, :], numbers
        for collected, part in zip((rows, columns, indices), np.broadcast_arrays(*triple), strict=True):
            collected.append(part.ravel())
        start += numbers.size
    at = tuple(np.searchsorted(latent_indices, np.concatenate(axis)) for axis in (rows, columns))
    return scipy.sparse.csr_array((np.concatenate(indices), at), shape=(len(latent_indices),) * 2)


def _get_root_shape(variable: ScaledVariable) -> tuple[int, ...]:
    if variable.axis is not None:
        return (variable.slot.shape[variable.axis],) * 2
    return () if variable.is_uniform else variable.slot.shape


def _sum_weighted(weights: list[Any], arrays: list[Array]) -> Any:
    return sum_products(zip(weights, (pt.as_tensor(a) if a.any() else None for a in arrays), strict=True))


@dataclass(eq=False)
class Standardizer:
    effects: Effects
    latent_indices: Index
    scales: Index
    """Those whose effect on the gradient was measured."""
    anchor: Array
    """A vector of effects."""
    scaled: Mask
    """Indexed like `latent_indices`, as is `floor`."""
    floor: Array
    root_indices: Any
    arrowhead: Arrowhead

    @classmethod
    def fit_to_points(
        cls, effects: Effects, target: LogDensity, points: Array, latent_indices: Index, scales: Index
    ) -> Standardizer:
        """`points` are draws from the posterior, or near it."""
        (rows,) = effects.from_points(points)
        rows = rows[np.isfinite(rows).all(axis=1)]
        rows = np.clip(rows, *np.quantile(rows, [0.02, 0.98], axis=0))
        anchor, widths = np.where(target.discrete, points[0], rows.mean(axis=0)), rows.std(axis=0)
        widths = np.maximum(widths, 1e-8 * np.abs(anchor) + 1e-100)
        for variable in effects.scaled:
            # An effect that its prior holds near zero must still move enough for the data to notice.
            span = variable.slot.span
            widths[span] = np.maximum(widths[span], 0.01 * widths[span].max())
        quadratic = fit_quadratic(effects.build_density(target), rows, anchor, widths, latent_indices, scales)
        uniform = {variable.slot.name: variable.is_uniform for variable in effects.scaled}
        parts = [
            Part(np.isin(latent_indices, s.index).nonzero()[0], s.name in uniform, uniform.get(s.name, False))
            for s in effects.layout.slots
        ]
        scaled = effects.layout.get_mask(uniform)[latent_indices]
        floor = np.where(scaled, 1, _MIN_PRECISION_RATIO / widths[latent_indices] ** 2)
        indices = _build_root_indices(effects, latent_indices)
        arrowhead = build_arrowhead(quadratic, parts, indices, floor)
        for rotated, _ in arrowhead.bases:
            # In its own basis, the curvature of a variable without a root is near 1 at the anchor.
            floor[rotated] = np.where(scaled[rotated], 1, _MIN_PRECISION_RATIO**2)
        return cls(effects, latent_indices, scales, anchor, scaled, floor, indices, arrowhead)

    @cached_property
    def _terms(self) -> list[tuple[Any, ...]]:
        """Each term's matrices, and its gradient at zero effects with the other coordinates at the anchor."""
        blocks, core = self.arrowhead.blocks, self.arrowhead.core
        origin = np.where(self.scaled, self.anchor[self.latent_indices], 0)
        for indices, basis in self.arrowhead.bases:
            origin[indices] = origin[indices] @ basis.coarse if origin[indices].any() else 0
        origin = np.r_[origin, 0]
        terms = list[tuple[Any, ...]]()
        for (diagonal, links, inner), slope in zip(
            compute_positive_terms(self.arrowhead), self.arrowhead.quadratic.slopes, strict=True
        ):
            gradient = np.r_[slope, 0]
            gradient[blocks] += np.einsum("nab,nb->na", diagonal, origin[blocks]) + links @ origin[core]
            gradient[core] += np.einsum("nai,na->i", links, origin[blocks]) + inner @ origin[core]
            terms.append((diagonal, links, inner, gradient))
        return terms

    def _build_elimination(self, x: Vector, roots: list[Any]) -> Elimination:
        """Factor the precision of the white latent coordinates. Only the scales in `x` are read."""
        blocks, core, quadratic = self.arrowhead.blocks, self.arrowhead.core, self.arrowhead.quadratic
        diagonals, links, inners, gradients = zip(*self._terms, strict=True)
        shifts = [x[k] - self.anchor[k] for k in self.scales]
        floor = np.r_[self.floor, 1]
        span = range(blocks.shape[1])
        weights = [pt.as_tensor(1.0)] + [
            pt.exp(soft_clip(rate * shifts[k], _MAX_LOG_WEIGHT))
            for k, rate in zip(quadratic.followed, quadratic.rates, strict=True)
        ]
        shapes = list(map(_get_root_shape, self.effects.scaled))
        whole = [
            pt.broadcast_to(root, shape) if shape else root.squeeze()
            for root, shape in zip(roots, shapes, strict=True)
        ]
        pool = Vector.from_pieces([(np.array([0.0, 1.0]), (2,)), *zip(whole, shapes, strict=True)])

        def get_root(rows: Index, columns: Index) -> Any:
            indices = get_entries(self.root_indices, rows, columns)
            # Padded entries have no curvature, so their root may be whatever keeps the pattern.
            padded = np.broadcast_to(np.minimum(rows, columns) == len(self.latent_indices), indices.shape)
            indices = np.where(padded, indices.max(), indices)
            if np.ptp(indices):
                return pool[indices]
            if (index := indices.flat[0]) == _ZERO_INDEX:
                return None
            return pt.as_tensor(1.0) if index == _UNIT_INDEX else pool[index]

        def get_gradient(rows: Index) -> Any:
            couplings = np.vstack([quadratic.coupling, np.zeros(len(shifts))])[rows].T
            terms = [gradient[rows] for gradient in gradients]
            return _sum_weighted([*weights, *shifts], [*terms, *couplings])

        root = [[get_root(blocks[:, a], blocks[:, b]) for b in span] for a in span]
        block = [[_sum_weighted(weights, [term[:, a, b] for term in diagonals]) for b in span] for a in span]
        half = [[sum_products((block[a][k], root[k][b]) for k in span) for b in span] for a in span]
        inside = [[sum_products((root[k][a], half[k][b]) for k in span) for b in range(a + 1)] for a in span]
        for a in span:
            inside[a][a] = pt.as_tensor(floor[blocks[:, a]]) + (0 if inside[a][a] is None else inside[a][a])
        raw = [get_gradient(blocks[:, a]) for a in span]
        block_gradients = [sum_products((root[k][a], raw[k]) for k in span) for a in span]
        if not len(core):
            return Elimination(inside, [None] * len(span), None, block_gradients, None)

        is_diagonal = self.root_indices[core][:, core].nnz == len(core)
        core_root = get_root(core if is_diagonal else core[:, None], core)

        def apply_core_root(matrix: Any) -> Any:
            return None if matrix is None else matrix * core_root if is_diagonal else matrix @ core_root

        raw = [apply_core_root(_sum_weighted(weights, [term[:, a] for term in links])) for a in span]
        joins = [sum_products((to_column(root[k][a]), raw[k]) for k in span) for a in span]
        inner = apply_core_root(_sum_weighted(weights, list(inners)))
        inner = pt.as_tensor(np.diag(floor[core])) + (0 if inner is None else apply_core_root(inner.T))
        inner = pt.specify_shape(inner, (len(core),) * 2)
        return Elimination(inside, joins, inner, block_gradients, apply_core_root(get_gradient(core)))

    def _gather_blocks(self, vector: Vector) -> tuple[list[Any], Any]:
        """Split `vector` into blocks and core. Padding gets arbitrary values, which meet only zeros."""
        blocks, core = self.arrowhead.blocks, self.arrowhead.core
        index = self.latent_indices
        columns = [vector[index[np.where(rows < len(index), rows, rows.min())]] for rows in blocks.T]
        return columns, vector[index[core]] if len(core) else None

    def _scatter_blocks(self, vector: Vector, blocks: list[Any], core: Any) -> Vector:
        for rows, values in zip(
            [*self.arrowhead.blocks.T, self.arrowhead.core], [*blocks, core], strict=True
        ):
            if (real := rows < len(self.latent_indices)).any():
                unpadded = values if real.all() else values[np.flatnonzero(real)]
                vector = vector.replace_at(self.latent_indices[rows[real]], unpadded)
        return vector

    def _shift_by_anchor(self, vector: Vector, sign: int) -> Vector:
        """Add `sign` times the anchor to the latent coordinates that have no root."""
        for slot in self.effects.layout.slots:
            if (offset := self._offset[slot.shaped_index]).any():
                vector = vector.replace_at(slot.shaped_index, vector[slot.shaped_index] + sign * offset)
        return vector

    @cached_property
    def _offset(self) -> Array:
        offset = np.zeros(len(self.anchor))
        offset[self.latent_indices] = np.where(self.scaled, 0, self.anchor[self.latent_indices])
        return offset

    def forward(self, y: Vector) -> tuple[Vector, Any]:
        elimination = self._build_elimination(y, roots := self.effects.get_roots(y))
        white = self._scatter_blocks(y, *elimination.unwhiten(*self._gather_blocks(y)))
        for rotated, basis in self.arrowhead.bases:
            index = self.latent_indices[rotated]
            white = white.replace_at(index, basis.apply_matrix(white[index]))
        pairs = zip(self.effects.scaled, roots, strict=True)
        centred = [variable.get_log_det(root) for variable, root in pairs if variable.width is None]
        log_det = elimination.get_log_det(len(self.arrowhead.blocks)) + sum(centred)
        return self.effects.from_white(self._shift_by_anchor(white, 1), roots), log_det

    @cached_property
    def _inverse(self) -> BatchedFunction:
        def inverse(x: Vector) -> list[Vector]:
            white = self._shift_by_anchor(self.effects.to_white(x, roots := self.effects.get_roots(x)), -1)
            for rotated, basis in self.arrowhead.bases:
                index = self.latent_indices[rotated]
                white = white.replace_at(index, basis.solve_matrix(white[index]))
            noise = self._build_elimination(x, roots).whiten(*self._gather_blocks(white))
            return [self._scatter_blocks(x, *noise)]

        return BatchedFunction(inverse, len(self.anchor))

    def inverse(self, points: Array) -> Array:
        return self._inverse(points)[0]
