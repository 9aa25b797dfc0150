"""Graph analysis: improper priors, centred hierarchies, user-defined Ops and observations."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pymc.distributions.custom import CustomDistRV
from pymc.pytensorf import extract_obs_data
from pytensor.graph.traversal import ancestors

from ..core.arrays import Array
from ..core.explanation import Rewrite
from .graphs import INTERPRETED, find_parents, get_core_op, get_distribution_node
from .library_advice import build_library_form
from .model import FlatModel
from .priors import LOCATION_SCALE_FAMILIES, get_family, get_location_and_scale
from .rewrites import build_noncentred_form
from .source import get_operation

_POLYNOMIAL_AT_ZERO = (
    "halfnormal",
    "halfcauchy",
    "halfstudentt",
    "exponential",
    "gamma",
    "uniform",
    "half_flat",
)
_GRADIENT_OVERRIDES = ("OpFromGraph", "ZeroGrad", "DisconnectedGrad")


def _iterate_ops(outputs: Any) -> Iterator[Any]:
    return (variable.owner.op for variable in ancestors(outputs) if variable.owner)


def _is_flat(op: Any) -> bool:
    inner = _iterate_ops(getattr(op, "inner_outputs", ()))
    return getattr(op, "name", "") in ("flat", "half_flat") or any(map(_is_flat, inner))


def find_improper_variables(model: Any) -> list[str]:
    return [rv.name for rv in model.free_RVs if _is_flat(get_core_op(rv))]


def find_custom_variables(model: Any) -> list[str]:
    """Return the variables with a user-defined log density, which may be improper."""
    return [rv.name for rv in model.free_RVs if isinstance(get_core_op(rv), CustomDistRV)]


def _find_absorbed_parents(model: Any, rv: Any) -> list[str]:
    """Return the parents that the transform of `rv` standardizes by, as in Bambi after 0.22."""
    transform = model.rvs_to_transforms[rv]
    if transform is None or transform.name == "interval" or not find_parents(model, rv.owner.inputs):
        return []
    return find_parents(model, [transform.backward(model.rvs_to_values[rv], *rv.owner.inputs)])


def find_hierarchy(flat: FlatModel) -> tuple[dict[str, dict[str, Rewrite]], set[str]]:
    """Return {scale: {child: non-centred form}}, and the names of the centred variables."""
    model, centred = flat.model, set[str]()
    rewrites: dict[str, dict[str, Rewrite]] = {}
    for child, slot in zip(model.free_RVs, flat.layout.slots, strict=True):
        absorbed = set(_find_absorbed_parents(model, child))
        inputs = list(get_distribution_node(child).inputs)
        if get_family(child) in LOCATION_SCALE_FAMILIES:
            location, scale = get_location_and_scale(child)
            inputs = [scale]
            if set(find_parents(model, inputs)) - absorbed:
                centred |= {child.name, *find_parents(model, [location])}
        for parent in find_parents(model, inputs):
            if parent not in absorbed:
                rewrites.setdefault(parent, {})[child.name] = (
                    build_library_form(flat.library, child, centred=False)
                    if flat.library
                    else build_noncentred_form(model, child, slot.shape)
                )
    return rewrites, centred - set(rewrites)


def find_collapsing_scales(model: Any) -> dict[str, int]:
    """Return the variables that give a mixture's components their own sds, each with the most tied data.

    On n ties, a component's mass grows as its sd to the power 2 − n, which only some priors offset.
    """
    found: dict[str, int] = {}
    for rv in model.observed_RVs:
        if get_operation(rv) != "MixtureRV":
            continue
        components = [part for part in rv.owner.inputs[2:] if get_family(part) in LOCATION_SCALE_FAMILIES]
        locations, scales = ([get_location_and_scale(part)[k] for part in components] for k in (0, 1))
        names = find_parents(model, scales) if find_parents(model, locations) else []
        is_shared = len(names) == 1 and model[names[0]].ndim == 0
        if not names or is_shared:
            continue
        counts = np.unique(extract_obs_data(model.rvs_to_values[rv]), return_counts=True)[1]
        if (tie_count := int(counts.max(initial=0))) > 2:
            found |= {name: tie_count for name in names if get_family(model[name]) in _POLYNOMIAL_AT_ZERO}
    return found


def is_opaque(op: Any) -> bool:
    kind = type(op)
    foreign = not kind.__module__.startswith(("pytensor.", "pymc.", "abc"))
    wraps_function = kind.__name__ in ("FromFunctionOp", "DifferentialEquation")
    runs_users_code = wraps_function or isinstance(op, CustomDistRV)
    return foreign or runs_users_code or any(map(is_opaque, _iterate_ops(getattr(op, "inner_outputs", ()))))


def has_black_box(model: Any) -> bool:
    """Return True if the density may run a solver or user code, whose run time is unbounded."""
    return any(map(is_opaque, _iterate_ops(model.basic_RVs + model.potentials)))


def find_custom_gradients(model: Any) -> dict[str, list[str]]:
    op_names: dict[str, list[str]] = {}
    for variable in ancestors(model.basic_RVs + model.potentials):
        op = variable.owner.op if variable.owner else None
        is_custom = op and (is_opaque(op) or type(op).__name__ in _GRADIENT_OVERRIDES)
        if is_custom and variable not in model.basic_RVs:
            for name in find_parents(model, [variable]):
                op_names.setdefault(name, []).append(type(op).__name__)
    return op_names


def find_non_finite_terms(flat: FlatModel, x: Array) -> list[str]:
    model = flat.model
    factors = model.basic_RVs + model.potentials
    terms = model.compile_fn(
        model.logp(factors, sum=False), inputs=model.value_vars, on_unused_input="ignore", mode=INTERPRETED
    )
    with np.errstate(all="ignore"):
        values = terms(flat.layout.unflatten(x))
    return [f.name for f, value in zip(factors, values, strict=True) if not np.isfinite(value).all()]


def find_likelihood_parents(model: Any) -> list[str]:
    return find_parents(model, [value for rv in model.observed_RVs for value in rv.owner.inputs])


def _get_observed_shapes(flat: FlatModel) -> list[tuple[int, ...]]:
    """Return each observed variable's shape, without its support dimensions."""
    model, shapes = flat.model, []
    for rv in model.observed_RVs:
        shape = np.shape(extract_obs_data(model.rvs_to_values[rv]))
        op = get_distribution_node(rv).op
        if hasattr(op, "core_dims"):
            dims = zip(rv.type.dims, shape, strict=True)
            shapes.append(tuple(length for dim, length in dims if dim not in op.core_dims[1]))
        else:
            shapes.append(shape[: len(shape) - (getattr(op, "ndim_supp", 0) or 0)])
    return shapes


def count_observations(flat: FlatModel) -> int:
    return sum(map(math.prod, _get_observed_shapes(flat)))


def find_growing_variables(flat: FlatModel) -> list[str]:
    """Return the free variables that have an element for each observation."""
    lengths = {shape[0] for shape in _get_observed_shapes(flat) if shape and shape[0] > 1}
    return [slot.name for slot in flat.layout.slots if lengths & set(slot.shape)]
