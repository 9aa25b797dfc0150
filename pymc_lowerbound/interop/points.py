"""Conversion of user-supplied points, chain starts and prior draws to flat vectors."""

import difflib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pymc.initial_point import make_initial_point_fn

from ..core.arrays import Array, copy_with
from ..core.density import LogDensity
from .model import FlatModel
from .structure import find_custom_variables, find_improper_variables, find_non_finite_terms

_MAX_CLASSES, _MAX_SIGNED = 30, 6


def _is_numeric(value: Any) -> bool:
    return not isinstance(value, str) and not hasattr(value, "owner")


def _validate_point(flat: FlatModel, point: Any, argument: str) -> dict[str, Any]:
    """Return `point` keyed by name, with checked shapes. Deterministics, as from `find_MAP`, are dropped."""
    if not isinstance(point, Mapping):
        raise TypeError(f"`{argument}` must map variables' names to values, and is a {type(point).__name__}.")
    slots = {name: slot for slot in flat.layout.slots for name in (slot.name, slot.value_name)}
    named = {}
    for key, value in point.items():
        name = getattr(key, "name", key)
        if name in slots and value is not None:
            slot = slots[name]
            if _is_numeric(value):
                shape = slot.shape
                if name == slot.name and not slot.elementwise:
                    shape = flat.constrain(flat.layout.flatten(flat.initial_point)[None])[name].shape[1:]
                value = _convert_to_array(value, shape, slot.dtype, f"`{argument}` for {name!r}")
            named[name] = value
        elif name not in flat.model.named_vars:
            close = difflib.get_close_matches(str(name), list(slots), 1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else f"Its free variables are {flat.model.free_RVs}."
            )
            raise ValueError(f"`{argument}` names {name!r}, which isn't in the model. {hint}")
    # The value on the sampler's space is the precise one.
    return {k: v for k, v in named.items() if k == slots[k].value_name or slots[k].value_name not in named}


def _convert_to_array(value: Any, shape: tuple[int, ...], dtype: str, description: str) -> Array:
    try:
        array = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"{description} must hold numbers, and is {value!r}.") from None
    if array.shape != shape and array.size != 1:
        raise ValueError(f"{description} has shape {array.shape}, and the variable has shape {shape}.")
    if np.dtype(dtype).kind != "f" and (array != np.round(array)).any():
        raise ValueError(f"{description} must hold whole numbers, since the variable is discrete.")
    return np.broadcast_to(array.reshape(shape if array.size > 1 else ()), shape).astype(dtype)


def flatten_point(flat: FlatModel, point: Any, argument: str, seed: int = 0) -> Array:
    """Flatten `point`, in the format of `initvals`. Omitted variables get PyMC's initial values."""
    named = _validate_point(flat, {} if point is None else point, argument)
    slots = flat.layout.slots
    if not named:
        return flat.layout.flatten(flat.initial_point)
    # A whole, numeric point needs no graph.
    if all(_is_numeric(named.get(slot.value_name, "")) for slot in slots):
        return flat.layout.flatten(named)
    if all(_is_numeric(named.get(slot.name, "")) for slot in slots):
        return flat.unconstrain({name: value[None] for name, value in named.items()})[0]
    with np.errstate(all="ignore"):
        initial = make_initial_point_fn(model=flat.model, overrides=named, return_transformed=True)
        return flat.layout.flatten(initial(seed))


def require_support(flat: FlatModel, target: LogDensity, x: Array, description: str) -> None:
    if not np.isfinite(x).all():
        name = flat.label(int(np.argmin(np.isfinite(x))))
        raise ValueError(
            f"At {description}, {name} is outside its support or on its edge. Give a value inside it."
        )
    if target.logp(x) == -np.inf:
        # This evaluation is interpreted, so an error of the model itself is raised as it is.
        names = ", ".join(find_non_finite_terms(flat, x)) or "the model"
        raise ValueError(
            f"At {description}, the log density of {names} isn't finite. "
            "Choose a point inside the support; `model.debug()` shows the values at fault."
        )


def get_chain_starts(flat: FlatModel, initvals: Any, chains: int, rng: Generator) -> list[Array]:
    if initvals is None or isinstance(initvals, Mapping):
        return [flatten_point(flat, initvals, "initvals", int(rng.integers(2**30)))] * chains
    if len(initvals) != chains:
        raise ValueError(f"`initvals` has {len(initvals)} points, and there are {chains} chains.")
    return [flatten_point(flat, point, "initvals", int(rng.integers(2**30))) for point in initvals]


def build_random_initvals(flat: FlatModel, points: Array) -> dict[str, Any]:
    """Return `initvals` that give each chain a random row of `points`, whatever the number of chains."""
    row = pm.DiscreteUniform.dist(0, len(points) - 1)
    batches = flat.layout.unflatten(points)
    return {name: pt.constant(batch, name=f"{name}_starts")[row] for name, batch in batches.items()}


def draw_prior_points(flat: FlatModel, count: int, rng: Generator) -> list[Array]:
    """Flat and hand-written priors keep their initial values. Empty if the prior can't be sampled."""
    model = flat.model
    improper = find_improper_variables(flat.model) + find_custom_variables(flat.model)
    strategies = {rv: "prior" for rv in model.free_RVs if rv.name not in improper}
    try:
        draw = flat.get_cached(
            "prior", lambda: make_initial_point_fn(model=model, overrides=strategies, return_transformed=True)
        )
        return [flat.layout.flatten(draw(int(seed))) for seed in rng.integers(2**30, size=count)]
    except MemoryError:
        raise
    except Exception:
        return []


def generate_relabellings(flat: FlatModel, x: Array) -> Iterator[Array]:
    """Yield `x` with the entries and labels along all axes of one length rotated, for each length.

    Then `x` with the signs of two variables changed, as a factor model's loadings and scores allow.
    """
    values = {name: batch[0] for name, batch in flat.constrain(x[None]).items()}
    lengths = {n for value in values.values() for n in (value.shape if value.dtype.kind == "f" else [2])}
    for length in sorted(n for n in lengths if 1 < n <= _MAX_CLASSES):
        order = np.roll(np.arange(length), 1)
        exchanged = {}
        for name, value in values.items():
            for axis in np.flatnonzero(np.equal(value.shape, length)):
                value = value.take(order, axis)
            is_label = value.dtype.kind in "iu" and 0 <= value.min() <= value.max() < length
            exchanged[name] = (np.argsort(order)[value] if is_label else value)[None]
        yield flat.unconstrain(exchanged)[0]
    slots = flat.layout.slots
    signed = [slot.index for slot in slots if not (slot.transform or slot.is_discrete or slot.held)]
    for pair in itertools.combinations(sorted(signed, key=len, reverse=True)[:_MAX_SIGNED], 2):
        yield copy_with(x, index := np.concatenate(pair), -x[index])
