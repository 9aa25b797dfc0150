"""The model in terms of effects, on which the likelihood doesn't depend on the priors' scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ..core.arrays import Array
from ..core.density import LogDensity
from ..interop.graphs import INTERPRETED, lower_named_dims, substitute_values
from ..interop.layout import Layout
from .bijector import BatchedFunction
from .priors import ScaledVariable
from .vector import Vector


@dataclass(eq=False)
class Effects:
    """A vector of effects equals x, except that each variable in `scaled` is replaced by its effect."""

    model: Any
    layout: Layout
    scaled: list[ScaledVariable]

    def _substitute(self, expressions: list[Any], x: Vector) -> list[Any]:
        used_names = {var.name for var in set(ancestors(expressions)).intersection(self.model.value_vars)}
        values = {s.value_name: x[s.shaped_index] for s in self.layout.slots if s.value_name in used_names}
        return substitute_values(self.model, expressions, values)

    def get_roots(self, x: Vector) -> list[Any]:
        """Return the root of each scaled variable. Only the scales in `x` are read."""
        return self._substitute([variable.root for variable in self.scaled], x) if self.scaled else []

    def from_white(self, white: Vector, roots: list[Any]) -> Vector:
        """Return x from `white`, in which the scaled variables have unit prior variances."""
        x = white
        for variable, root in zip(self.scaled, roots, strict=True):
            index = variable.slot.shaped_index
            if variable.location is None:
                x = x.replace_at(index, variable.width * white[index])
            else:
                (location,) = self._substitute([variable.location], x)
                x = x.replace_at(index, location + variable.apply_matrix(root, white[index]))
        return x

    def to_white(self, x: Vector, roots: list[Any]) -> Vector:
        white = x
        for variable, root in zip(self.scaled, roots, strict=True):
            index = variable.slot.shaped_index
            if variable.location is None:
                white = white.replace_at(index, x[index] / variable.width)
            else:
                (location,) = self._substitute([variable.location], x)
                white = white.replace_at(index, variable.solve_matrix(root, x[index] - location))
        return white

    @cached_property
    def from_points(self) -> BatchedFunction:
        def compute_effects(x: Vector) -> list[Vector]:
            x = self.to_white(x, roots := self.get_roots(x))
            for variable, root in zip(self.scaled, roots, strict=True):
                index = variable.slot.shaped_index
                x = x.replace_at(index, variable.apply_matrix(root, x[index]))
            return [x]

        return BatchedFunction(compute_effects, self.layout.size)

    def build_density(self, target: LogDensity) -> LogDensity:
        """The log density of a vector of effects, without the scaled variables' priors."""
        if not self.scaled:
            return target
        model, names = self.model, {variable.slot.name for variable in self.scaled}
        vector = pt.tensor(dtype="float64", shape=(self.layout.size,))
        white = Vector.from_pieces([(vector, (self.layout.size,))])
        for variable, root in zip(self.scaled, roots := self.get_roots(white), strict=True):
            index = variable.slot.shaped_index
            white = white.replace_at(index, variable.solve_matrix(root, white[index]))
        others = [factor for factor in model.basic_RVs + model.potentials if factor.name not in names]
        (logp,) = lower_named_dims(self._substitute([model.logp(others)], self.from_white(white, roots)))
        gradient = pytensor.grad(logp, vector, disconnected_inputs="ignore")
        function = pytensor.function([vector], [logp, gradient], mode=INTERPRETED, on_unused_input="ignore")

        def compute_with_gradient(effects: Array) -> tuple[float, Array]:
            value, grad = function(effects)
            return value, np.where(target.discrete, 0.0, grad)

        return target.replace_function(compute_with_gradient, laplace_priors=None)
