"""A PyMC model as a `LogDensity`. Compiled functions are cached for as long as they are provably valid."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn

from ..core.arrays import Array, Index
from ..core.density import LogDensity
from ..core.function import DensityFunction
from ..core.model import Elements
from . import graphs
from .guard import Guard
from .laplace_priors import find_laplace_priors
from .layout import Layout, VariableSlice, format_element_label
from .libraries import get_library, get_pymc_model
from .native import NativeFunction, has_native_entry
from .priors import count_categories
from .signature import ModelSignature, compute_signature


class _ThreadCaches(threading.local):
    """A compiled function stores its arguments in itself, so each thread compiles its own."""

    def __init__(self) -> None:
        self.by_model: WeakKeyDictionary[Any, tuple[ModelSignature, dict[Any, Any]]] = WeakKeyDictionary()


_CACHES = _ThreadCaches()


def link_coords(derived: Any, original: Any) -> None:
    """Make `derived` follow the coords that a later `pm.set_data` gives `original`."""
    derived._coords, derived._dim_lengths = original._coords, original._dim_lengths


def copy_model(model: Any) -> Any:
    """Return a shallow copy of `model`. It has the same variables, so steps made for one serve the other."""
    copied = pm.Model(model=None, check_bounds=model.check_bounds)
    for name, container in vars(copied).items():
        if isinstance(container, list):
            container.extend(getattr(model, name))
        elif isinstance(container, dict):
            container.update(getattr(model, name))
    link_coords(copied, model)
    return copied


def resolve_model(model: Any = None) -> Any:
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError("No model is in context. Call this inside `with model:`, or pass `model=`.")
    model = get_pymc_model(model)
    if not model.free_RVs:
        raise ValueError("The model has no free variables, so there is nothing to sample.")
    return model


def _get_cache(model: Any, signature: ModelSignature) -> dict[Any, Any]:
    """Return the cache that is valid for `signature`. Compiled functions follow `pm.set_data` unaided."""
    previous, cache = _CACHES.by_model.get(model, (None, {}))
    if previous is None or not previous.compiles_identically(signature):
        cache = {}
        _CACHES.by_model[model] = signature, cache
    return cache


@dataclass(eq=False)
class FlatFunction:
    """A compiled function of the flat vector, with the types that the probes use."""

    function: Any
    is_nutpie: bool = False
    """nutpie passes the shared data as read-only arrays, which have other types to numba."""

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.function.maker.inputs[0].variable.dtype)
        # Steps that were created in one thread share this function, and may then run in several.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.is_nutpie)

    def outputs(self, x: Array) -> Any:
        with self._lock:
            return self.function(np.ascontiguousarray(x, self.dtype))

    def value(self, x: Array) -> Any:
        return self.outputs(x)[0]

    def with_gradient(self, x: Array) -> tuple[Any, Array]:
        value, *grad = self.outputs(x)
        return value, np.array(grad[0], dtype=float) if grad else np.zeros(len(x))


class FlatModel:
    """A model seen on the flat, unconstrained vector."""

    def __init__(
        self, model: Any = None, compile_kwargs: Mapping[str, Any] | None = None, library: str = ""
    ) -> None:
        """`library` is the package that built a plain PyMC `model`. Advice is in its terms."""
        self.model, self.library = resolve_model(model), library or get_library(model)
        self.options = dict(compile_kwargs or {})
        self.signature = compute_signature(self.model)
        self._cache = _get_cache(self.model, self.signature)
        initial = self.get_cached(
            "initial", lambda: make_initial_point_fn(model=self.model, return_transformed=True)
        )
        self.initial_point = initial(0)
        self.layout = Layout.from_model(self.model, self.initial_point)
        # Two modes that print alike may rewrite a graph differently, so the mode itself is in the key.
        others = sorted(item for item in self.options.items() if item[0] != "mode")
        self.key = (tuple(slot.shape for slot in self.layout.slots), self.options.get("mode"), repr(others))

    def get_cached[T](self, key: Any, make: Callable[[], T]) -> T:
        """Return `make()`, cached for the model under `key`. The result must not refer to the model."""
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def reuse_function(self, function: Any, *, is_current: bool, is_nutpie: bool = False) -> None:
        """Use a sampler's `function` for the density and its gradient, in place of compiling one.

        Unless `is_current`, it may be of an earlier state of the model, and later calls don't get it.
        """
        function.trust_input = True
        has_frozen_data = self.model.data_vars and not function.get_shared()
        if has_frozen_data or not (is_current or self.has_density):
            self._cache = dict(self._cache)
        names = frozenset(slot.value_name for slot in self.layout.slots)
        self.get_cached(("density", True, self.key), lambda: (FlatFunction(function, is_nutpie), names))

    @property
    def has_density(self) -> bool:
        return ("density", True, self.key) in self._cache

    def _density(self, gradient: bool) -> tuple[FlatFunction, frozenset[str]]:
        def make() -> tuple[FlatFunction, frozenset[str]]:
            function, names = graphs.compile_densities(
                self.model, [self.model.logp()], self.initial_point, gradient, self.options
            )
            return FlatFunction(function), names

        return self.get_cached(("density", gradient, self.key), make)

    def _count_categories(self) -> Index:
        return np.array([count_categories(rv) for rv in self.model.free_RVs])[self.layout.owner]

    def _build_guard(self) -> Guard | None:
        model, point = self.model, self.initial_point
        discrete = [model[slot.name] for slot in self.layout.slots if slot.is_discrete]
        if not discrete or not self.get_cached("indexes", lambda: graphs.may_index(model, discrete)):
            return None

        def make() -> FlatFunction:
            options = {"mode": graphs.INTERPRETED}
            function, _ = graphs.compile_densities(model, [model.logp(discrete)], point, False, options)
            return FlatFunction(function)

        index = np.flatnonzero(self.layout.discrete)
        log_prior = self.get_cached(("discrete prior", self.key), make).value
        return Guard(log_prior, index, self.layout.flatten(point), self._count_categories()[index])

    def target(self, *, gradient: bool = True) -> LogDensity:
        """A target with a fresh count of evaluations."""
        function, differentiable = self._density(gradient)
        # The density alone is quicker, but not worth a compile of its own.
        plain, _ = self._cache.get(("density", False, self.key), (function, None))
        slots = self.layout.slots
        held = self.layout.get_mask(slot.name for slot in slots if slot.held)
        size = self.layout.size
        # A user's Op runs in Python anyway, where its exceptions and the deadline can be handled.
        if has_native_entry(function.function) and not self.signature.has_user_ops:
            plain = plain if has_native_entry(plain.function) else function
            callee: DensityFunction = NativeFunction(
                size, function.function, plain.function, function.is_nutpie
            )
        else:
            callee = DensityFunction(size, function.with_gradient, plain.value)
        target = LogDensity(
            callee,
            discrete=self.layout.discrete | held,
            differentiable=self.layout.get_mask(
                slot.name for slot in slots if slot.value_name in differentiable
            ),
            variable=self.layout.owner,
            epsilon=float(np.finfo("float32" if any(s.dtype == "float32" for s in slots) else float).eps),
            held=held if held.any() else None,
            classes=self._count_categories(),
            nominal_seconds=self.signature.estimate_seconds(size),
            laplace_priors=self.get_cached(
                ("laplace priors", self.key), lambda: find_laplace_priors(self.model, self.layout)
            ),
        )
        return target.mask_points(guard.allows) if (guard := self._build_guard()) else target

    def compile_prior_and_likelihood(self) -> Callable[[Array], Any]:
        """Compile the log prior (with Jacobian and potentials) and log likelihood, each with its gradient."""

        def make() -> FlatFunction:
            model = self.model
            terms = [model.logp([*model.free_RVs, *model.potentials]), model.logp(model.observed_RVs)]
            function, _ = graphs.compile_densities(model, terms, self.initial_point, True, self.options)
            return FlatFunction(function)

        return self.get_cached(("parts", self.key), make).outputs

    def unconstrain(self, batches: Mapping[str, Array]) -> Array:
        """Convert a batch of each free variable to rows of flat points."""
        values = [batches[slot.name] for slot in self.layout.slots]
        if transformed := [k for k, slot in enumerate(self.layout.slots) if slot.name != slot.value_name]:
            forward = self.get_cached("forward", lambda: graphs.compile_forward(self.model))
            for k, value in zip(transformed, graphs.call_batched(forward, values), strict=True):
                values[k] = value
        return np.concatenate([np.reshape(v, (len(v), -1)) for v in values], axis=1, dtype=float)

    def constrain(self, points: Array) -> dict[str, Array]:
        backward = self.get_cached("backward", lambda: graphs.compile_backward(self.model))
        values = graphs.call_batched(backward, list(self.layout.unflatten(points).values()))
        return {slot.name: value for slot, value in zip(self.layout.slots, values, strict=True)}

    def get_value_vars(self, slots: Iterable[VariableSlice]) -> list[Any]:
        by_name = {value.name: value for value in self.model.value_vars}
        return [by_name[slot.value_name] for slot in slots]

    def variable(self, coordinate: int) -> str:
        return self.layout.variable(coordinate)

    def label(self, coordinate: int) -> str:
        return self.layout.label(coordinate)

    def get_constrained_values(self, points: Array, coordinate: int) -> Array | None:
        """Return the element at `coordinate` on its constrained scale, or None if it maps to no element."""
        slot = self.layout.slots[self.layout.owner[coordinate]]
        if not slot.elementwise:
            return None
        return self.constrain(points)[slot.name].reshape(len(points), -1)[:, coordinate - slot.start]

    def _unpack_cholesky(self, name: str, batch: Array) -> dict[str, Array]:
        """Return the deterministics, such as sds, of the packed Cholesky factor `name`; otherwise `batch`."""
        model = self.model
        derived = [var for var in model.deterministics if graphs.find_parents(model, [var]) == [name]]
        if not derived or "holesky" not in type(model.rvs_to_transforms[model[name]]).__name__:
            return {name: batch}
        unpack = self.get_cached(("unpack", name), lambda: graphs.compile_batched(derived, [model[name]]))
        return dict(zip((var.name for var in derived), graphs.call_batched(unpack, [batch]), strict=True))

    def format_labels(self, name: str, shape: tuple[int, ...]) -> list[str]:
        coords = [self.model.coords.get(dim) for dim in self.model.named_vars_to_dims.get(name) or ()]
        return [format_element_label(name, index, coords) for index in np.ndindex(shape)]

    def elements(self, points: Array, variables: Collection[str] | None = None) -> Elements:
        labels, owners, columns = [], [], []
        for owner, batch in self.constrain(points).items():
            for name, values in (
                self._unpack_cholesky(owner, batch).items() if variables is None or owner in variables else ()
            ):
                labels += self.format_labels(name, values.shape[1:])
                owners += [owner] * values[0].size
                columns.append(values.reshape(len(points), -1))
        return Elements(labels, owners, np.hstack(columns, dtype=float))
