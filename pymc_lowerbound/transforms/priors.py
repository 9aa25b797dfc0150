"""Finds the variables whose width is explicit in the graph, as a prior's scale or as a multiplier."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ..interop.graphs import (
    INTERPRETED,
    align_parameter,
    find_parents,
    lower_named_dims,
    substitute_values,
    to_tensor,
)
from ..interop.layout import VariableSlice
from ..interop.model import FlatModel
from ..interop.priors import get_family, get_location_and_scale, get_parameters

_MIN_WIDTH = 1e-100
_FEW_SCALES = 20


def _approximate_log_gamma_sd(shape: Any) -> Any:
    """Return sqrt(trigamma(`shape`)) to within 20%, at a far lower cost."""
    return pt.sqrt(shape + 0.7) / shape


_WIDTHS = {"normal": 1.0, "t": 1.2, "laplace": 1.3, "cauchy": 1.4, "logistic": 1.7}
"""For each location-scale family, the sd of a similar Gaussian, in units of the scale."""
_TRANSFORMED_FAMILIES: dict[tuple[str, str | None], Callable[..., tuple[Any, Any]]] = {
    ("lognormal", "log"): lambda location, scale: (location, 1.0 * scale),
    ("gamma", "log"): lambda shape, scale: (pt.log(shape * scale), _approximate_log_gamma_sd(shape)),
    ("invgamma", "log"): lambda shape, scale: (pt.log(scale / shape), _approximate_log_gamma_sd(shape)),
    ("beta", "logodds"): lambda a, b: (
        pt.log(a / b),
        pt.sqrt(_approximate_log_gamma_sd(a) ** 2 + _approximate_log_gamma_sd(b) ** 2),
    ),
}
"""By family and transform, the mean and sd of a similar Gaussian on the unconstrained space."""
_MULTIVARIATE = ("multivariate_normal", "multivariate_studentt", "MvNormal", "MvStudentT")


@dataclass(frozen=True, eq=False)
class ScaledVariable:
    """A variable whose *effect* on the rest of the model is `root` times a vector with unit prior variances.

    The expressions are in the model's value variables.
    """

    slot: VariableSlice
    scales: tuple[str, ...]
    """The free variables that `root` depends on."""
    root: Any
    """Factors that broadcast to the variable, or with an `axis` one matrix that acts along it."""
    axis: int | None = None
    location: Any = None
    """Set for a centred variable, which is `location` plus its effect."""
    width: Any = None
    """Set for a non-centred variable, which is this constant times the unit-variance vector."""

    @property
    def is_uniform(self) -> bool:
        return self.axis is None and all(self.root.type.broadcastable)

    def apply_matrix(self, root: Any, vector: Any) -> Any:
        if self.axis is None:
            return root * vector
        return pt.moveaxis(pt.moveaxis(vector, self.axis, -1) @ root.T, -1, self.axis)

    def solve_matrix(self, root: Any, effect: Any) -> Any:
        if self.axis is None:
            return effect / pt.switch(pt.abs(root) < _MIN_WIDTH, _MIN_WIDTH, root)
        return self.apply_matrix(pt.linalg.inv(root), effect)

    def get_log_det(self, root: Any) -> Any:
        """Valid for a centred variable, whose `root` is triangular."""
        return len(self.slot.index) * pt.log(root if self.axis is None else pt.diagonal(root)).mean()


def _squeeze_to_matrix(variable: Any) -> Any | None:
    """Return `variable` without its batch axes, or None unless they are all broadcastable."""
    if not isinstance(variable, pt.TensorVariable) or variable.ndim < 2:
        return None
    return variable.squeeze(range(variable.ndim - 2)) if all(variable.type.broadcastable[:-2]) else None


def _approximate_prior(rv: Any, slot: VariableSlice) -> tuple[Any, Any, int | None] | None:
    """Return the location, root and axis of a Gaussian that approximates the prior of `rv`, or None."""
    name = get_family(rv)
    if name in _WIDTHS and slot.transform is None:
        location, scale = (align_parameter(parameter, rv) for parameter in get_location_and_scale(rv))
        return location, _WIDTHS[name] * scale, None
    if family := _TRANSFORMED_FAMILIES.get((name, slot.transform)):
        return (*family(*(align_parameter(parameter, rv) for parameter in get_parameters(rv))), None)
    if name in _MULTIVARIATE and slot.transform is None:
        mean, covariance = get_parameters(rv)[-2:]
        if (matrix := _squeeze_to_matrix(covariance)) is not None:
            return mean, pt.linalg.cholesky(matrix, on_error="nan"), len(slot.shape) - 1
    if name == "dirichlet" and slot.transform == "simplex":
        return _approximate_dirichlet(get_parameters(rv)[0], slot)
    return None


def _approximate_dirichlet(weights: Any, slot: VariableSlice) -> tuple[Any, Any, int] | None:
    """The simplex coordinates are centred logs of independent Gamma variables, without the last."""
    if not isinstance(weights, pt.TensorVariable) or not all(weights.type.broadcastable[:-1]):
        return None
    weights = pt.cast(weights.ravel(), "float64")
    count = slot.shape[-1] + 1
    centring = (np.eye(count) - 1 / count)[:-1]
    spread = centring * _approximate_log_gamma_sd(weights)
    # One tiny weight would leave the others' variances to rounding.
    covariance = spread @ spread.T + 1e-12 * (spread**2).sum() * np.eye(count - 1)
    root = pt.linalg.cholesky(covariance, on_error="nan")
    return pt.dot(centring, pt.log(weights)), root, len(slot.shape) - 1


def _get_op_name(variable: Any) -> str:
    op = variable.owner and variable.owner.op
    return type(getattr(op, "scalar_op", None) or getattr(op, "core_op", op)).__name__


def _get_axis_order(variable: Any, rv: Any) -> list[Any] | None:
    """Map each axis of `variable` to an axis of `rv` or "x". Return None unless it is a view of `rv`."""
    if variable is rv:
        return list(range(rv.ndim))
    if (
        _get_op_name(variable) != "DimShuffle"
        or (inner := _get_axis_order(variable.owner.inputs[0], rv)) is None
    ):
        return None
    return [axis if axis == "x" else inner[axis] for axis in variable.owner.op.new_order]


class _Products:
    """The model's products of two factors, of which one depends only on scales."""

    def __init__(self, model: Any, scale_like: Collection[str]) -> None:
        outputs = [parameter for rv in model.basic_RVs for parameter in rv.owner.inputs] + model.potentials
        self.model, self.found = model, []
        for product in ancestors(outputs):
            if _get_op_name(product) in ("Mul", "Dot") and len(pair := product.owner.inputs) == 2:
                for operand, factor in (pair, pair[::-1]):
                    if (names := find_parents(model, [factor])) and set(names) <= set(scale_like):
                        self.found.append((product, operand, factor, find_parents(model, [operand])))

    def _align_factor(self, rv: Any, operand: Any, factor: Any, is_whole: bool) -> Any | None:
        """Align `factor` to the axes of `rv`, or return None. Unless `is_whole`, it must be a scalar."""
        if all(to_tensor(factor).type.broadcastable):
            return pt.cast(to_tensor(factor).squeeze(), "float64")
        fits = is_whole and set(getattr(factor.type, "dims", ())) <= set(getattr(rv.type, "dims", ()))
        axes = zip(operand.type.broadcastable, factor.type.broadcastable, strict=False)
        spreads = any(a and not b for a, b in axes)
        return align_parameter(factor, rv) if fits and not spreads else None

    def find_multiplier(self, rv: Any) -> tuple[Any, int | None] | None:
        for product, operand, factor, names in self.found:
            if names != [rv.name] or rv.name in find_parents(self.model, [factor]):
                continue
            if _get_op_name(product) == "Dot":
                order = _get_axis_order(operand, rv)
                if order and (matrix := _squeeze_to_matrix(factor)) is not None:
                    on_left = product.owner.inputs[0] is operand
                    if (axis := order[-1 if on_left or operand.ndim == 1 else -2]) != "x":
                        return matrix.T if on_left else matrix, axis
            elif (root := self._align_factor(rv, operand, factor, operand is rv)) is not None:
                return self._include_outer_factors(rv, product, root, operand is rv), None
        return None

    def _include_outer_factors(self, rv: Any, product: Any, root: Any, is_whole: bool) -> Any:
        for outer, operand, factor, _ in self.found:
            is_outer = operand is product and _get_op_name(outer) == "Mul"
            if is_outer and (outer_root := self._align_factor(rv, operand, factor, is_whole)) is not None:
                return self._include_outer_factors(rv, outer, root * outer_root, is_whole)
        return root


def _find_inputs(model: Any, expressions: list[Any]) -> tuple[str, ...]:
    """Return the free variables that `expressions` depend on, also through the bounds of a transform."""
    used = set(ancestors(expressions))
    return tuple(rv.name for rv in model.free_RVs if model.rvs_to_values[rv] in used)


def _read_scaled(flat: FlatModel, slot: VariableSlice, products: _Products) -> ScaledVariable | None:
    model, rv = flat.model, flat.model[slot.name]
    if slot.transform == "locscale":
        # Bambi after 0.22 samples (rv - location) / scale, so the scale multiplies the value variable.
        (root,) = model.replace_rvs_by_values([align_parameter(get_location_and_scale(rv)[1], rv)])
        return ScaledVariable(
            slot, _find_inputs(model, [root]), root, width=pt.constant(1.0, dtype="float64")
        )
    if (prior := _approximate_prior(rv, slot)) is None:
        return None
    location, width, axis = prior
    is_plain = not find_parents(model, [location, width]) and axis is None
    if is_plain and slot.transform is None and (found := products.find_multiplier(rv)):
        (root,) = model.replace_rvs_by_values(found[:1])
        along = found[1]
        square = along is None or _evaluate_initial(flat, root).shape == (slot.shape[along],) * 2
        if (
            square
            and (along is None or all(width.type.broadcastable))
            and not _evaluate_initial(flat, location).any()
        ):
            root = root * (width if along is None else width.squeeze())
            return ScaledVariable(slot, _find_inputs(model, [root]), root, along, width=width)
    # A Laplace prior has no curvature to measure, so its width is used instead.
    if is_plain and get_family(rv) != "laplace":
        return None
    # With a location of 0, PyTensor 2's rewrites never end if the root cancels against the prior's scale.
    width = width + _MIN_WIDTH if axis is None and not find_parents(model, [location]) else width
    root, centre = model.replace_rvs_by_values([width, location])
    return ScaledVariable(slot, _find_inputs(model, [root]), root, axis, centre)


def _evaluate_initial(flat: FlatModel, expression: Any) -> Any:
    (expression,) = lower_named_dims(substitute_values(flat.model, [expression], flat.initial_point))
    return expression.eval(mode=INTERPRETED)


def find_scaled_variables(
    flat: FlatModel, movable: Collection[str], hyperparameter_names: Collection[str]
) -> list[ScaledVariable]:
    """Return the scaled variables among `movable`, in the model's order. None is a scale of another."""
    model, slots = flat.model, {slot.name: slot for slot in flat.layout.slots}
    constrained = {name for name in movable if slots[name].transform not in (None, "locscale", "center")}
    products = _Products(model, constrained | set(hyperparameter_names))
    found = []
    candidates = (_read_scaled(flat, slot, products) for name, slot in slots.items() if name in movable)
    for variable in filter(None, candidates):
        expressions = [variable.root] if variable.location is None else [variable.root, variable.location]
        inputs = set(_find_inputs(model, expressions))
        # A long series of scales, as in stochastic volatility, gains more than the variable it scales.
        largest = max((len(slots[name].index) for name in variable.scales), default=0)
        if inputs <= set(movable) and largest <= max(len(variable.slot.index), _FEW_SCALES):
            found.append(variable)
    scales = {name for variable in found for name in variable.scales} | set(hyperparameter_names)
    return [variable for variable in found if variable.slot.name not in scales]
