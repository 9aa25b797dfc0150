"""A log density on flat arrays, which counts its evaluations and survives invalid points."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .arrays import NO_INDEX, Array, Index, Mask, copy_with
from .budget import OUT_OF_BUDGET, BudgetExceeded, EvaluationCounter
from .compiled import to_vector
from .evaluator import (
    EVALUATOR,
    EXHAUSTED,
    OUT_OF_MEMORY,
    STATUS,
    VALID,
    Evaluator,
    evaluate,
    evaluate_rows,
    get_address,
    is_regular_point,
)
from .function import DensityFunction

_EMPTY, _NO_BOUNDS = np.zeros(0), np.zeros((2, 0))


class State(NamedTuple):
    x: Array
    logp: float
    grad: Array = _EMPTY
    """Empty where it wasn't requested."""


class LaplacePriors(NamedTuple):
    coordinates: Index
    parents: Index
    parameters: Callable[[Array], tuple[Array, Array]]
    """Returns their locations and scales at a point."""


class Restriction(NamedTuple):
    """The fields of `Evaluator` that hold some coordinates fixed."""

    held_point: Array = np.zeros(0)
    free_indices: Index = NO_INDEX


@dataclass(frozen=True, eq=False)
class LogDensity:
    """An unnormalised log density. Discrete coordinates hold whole numbers, as floats."""

    function: DensityFunction
    discrete: Mask
    differentiable: Mask
    """Where the function's gradient is valid. Other continuous coordinates use finite differences."""
    variable: Index
    """For each coordinate, the index of its variable."""
    epsilon: float = float(np.finfo(float).eps)
    held: Mask | None = None
    """Coordinates, marked as discrete too, that no probe may move."""
    classes: Index | None = None
    """For each coordinate that is a label, the number of its values; 0 for the others."""
    laplace_priors: LaplacePriors | None = None
    counter: EvaluationCounter = field(default_factory=EvaluationCounter)
    restriction: Restriction = field(default_factory=Restriction)
    bounds: Array = field(default_factory=lambda: _NO_BOUNDS)
    """As in `Evaluator`, over all the function's coordinates."""
    shear: Array = field(default_factory=lambda: _EMPTY)
    """Likewise. Its entry at `shear_index` is 0."""
    shear_index: int = 0
    nominal_seconds: float = 1e-3
    """The cost of an evaluation as the model's size suggests it, so that no budget depends on a clock."""
    thread_count: int = 1
    """For `run_tasks`."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out `_evaluator`, whose addresses are valid only in this process."""
        return type(self), tuple(getattr(self, entry.name) for entry in fields(self))

    @property
    def size(self) -> int:
        return len(self.discrete)

    @cached_property
    def continuous(self) -> Index:
        return np.flatnonzero(~self.discrete)

    @cached_property
    def countable(self) -> Index:
        return np.flatnonzero(self.discrete if self.held is None else self.discrete & ~self.held)

    @cached_property
    def by_differences(self) -> list[int]:
        return (~(self.discrete | self.differentiable)).nonzero()[0].tolist()

    @property
    def gradient_cost(self) -> int:
        return 1 + 2 * len(self.by_differences)

    def groups(self) -> list[Index]:
        """Return the coordinates of each variable."""
        return [np.flatnonzero(self.variable == index) for index in np.unique(self.variable)]

    @cached_property
    def _evaluator(self) -> Evaluator:
        arrays = self.counter.state, self._needs_differences, self.bounds, self.shear, *self.restriction
        return np.array(
            (*self.function.fields, self.epsilon, self.shear_index, *map(get_address, arrays)), EVALUATOR
        )[()]

    @cached_property
    def _needs_differences(self) -> Mask:
        """Over all the function's coordinates; empty if none does."""
        if not self.by_differences:
            return np.zeros(0, bool)
        indices = self._restrict_fields(np.array(self.by_differences)).free_indices
        return np.isin(np.arange(len(self.function.point)), indices)

    def _validate(self, points: Array) -> Array:
        """Return `points` as routines take them. Those don't test any index."""
        if (points := to_vector(points)).shape[-1] != self.size:
            raise ValueError(
                f"A point has {points.shape[-1]} coordinates, and the density was compiled for {self.size}. "
                "After a variable's shape changes, create the step again."
            )
        return points

    def _embed(self, x: Array) -> Array:
        (held_point, free_indices), x = self.restriction, self._validate(x)
        return copy_with(held_point, free_indices, x) if len(held_point) else x

    def _get_argument(self, x: Array) -> Array:
        x = self._embed(x)
        x[self.shear_index] -= self.shear @ x if len(self.shear) else 0
        return x

    def _restrict_fields(self, indices: Index, x: Array | None = None) -> Restriction:
        held_point, free_indices = self.restriction
        indices = free_indices[indices] if len(held_point) else np.ascontiguousarray(indices, np.intp)
        return Restriction(held_point if x is None else self._embed(x), indices)

    def build_evaluator(self, restriction: Restriction) -> Evaluator:
        """Return an evaluator that reads the arrays of `restriction`, which the caller must keep alive."""
        evaluator = self._evaluator.copy()
        evaluator["held_point"], evaluator["free_indices"] = map(get_address, restriction)
        self.function.prepare(self.counter)
        return evaluator

    def run(self, routine: Any, *arguments: Any, within: tuple[Index, Array] | None = None) -> Any:
        """Call a compiled `routine` with this density's evaluator, and then raise what it couldn't.

        `within` has the arguments of `restrict`, and spares its cost.
        """
        evaluator, state = self._evaluator, self.counter.state
        if within is None:
            self.function.prepare(self.counter)
        else:
            evaluator = self.build_evaluator(restriction := self._restrict_fields(*within))  # noqa: F841
        self.counter.poll()
        if not routine.overloads:
            # Compiling mustn't count towards the deadline.
            start_time = time.monotonic()
            routine.compile(tuple(map(routine.typeof_pyval, (evaluator, *arguments))))
            self.counter.deadline += time.monotonic() - start_time
        try:
            result = routine(evaluator, *arguments)
        finally:
            status, state[STATUS] = state.item(STATUS), VALID
        if status == VALID:
            return result
        if status == EXHAUSTED:
            raise BudgetExceeded(OUT_OF_BUDGET)
        error, self.counter.error = self.counter.error, None
        raise error or (MemoryError if status == OUT_OF_MEMORY else KeyboardInterrupt)

    def logp(self, x: Array) -> float:
        """Return the log density; −inf wherever the model raises or exits, or returns NaN or +inf."""
        return self.run(evaluate, self._validate(x), _EMPTY)

    def state(self, x: Array, gradient: bool = True) -> State:
        grad = np.empty(len(x)) if gradient else _EMPTY
        return State(x, self.run(evaluate, self._validate(x), grad), grad)

    def evaluate_rows(self, points: Array, gradient: bool = True) -> State:
        """Return a `State` whose fields have an entry for each row of `points`."""
        points, logps = self._validate(points), np.empty(len(points))
        gradients = np.empty((len(points), self.size * gradient))
        self.run(evaluate_rows, points, gradients, logps)
        return State(points, logps, gradients)  # type: ignore[arg-type]

    def compute_logps(self, points: Array) -> Array:
        return np.asarray(self.evaluate_rows(points, False).logp)

    def density(self, x: Array) -> Any:
        """Call the function itself, which isn't counted and may raise."""
        return self.function.compute(self._get_argument(x))

    def density_and_gradient(self, x: Array) -> tuple[Any, Array]:
        value, grad = self.function.compute_with_gradient(self._get_argument(x))
        grad = grad - grad[self.shear_index] * self.shear if len(self.shear) else grad
        return value, grad[self.restriction.free_indices] if len(self.restriction.held_point) else grad

    def replace_function(
        self,
        compute_with_gradient: Callable[[Array], Any],
        compute: Callable[[Array], Any] | None = None,
        **changes: Any,
    ) -> LogDensity:
        """Return a density on the same coordinates, and with the same counter, for a Python function."""
        held_point, free_indices = self.restriction
        bounds = self.bounds[:, free_indices] if len(held_point) and self.bounds.size else self.bounds
        function = DensityFunction(self.size, compute_with_gradient, compute)
        changes |= {"function": function, "restriction": Restriction(), "bounds": to_vector(bounds)}
        return replace(self, shear=_EMPTY, shear_index=0, **changes)

    def mask_points(self, is_allowed: Callable[[Array], bool]) -> LogDensity:
        """Return the same density, but zero and not evaluated where `is_allowed` returns False."""
        return self.replace_function(
            lambda x: (
                self.density_and_gradient(x) if is_allowed(x) else (-math.inf, np.full(self.size, np.nan))
            ),
            lambda x: self.density(x) if is_allowed(x) else -math.inf,
        )

    def smooth_laplace_priors(self, x: Array, varying: Index = NO_INDEX) -> LogDensity:
        """Replace each Laplace prior, which has no curvature, with a Normal of its scale at `x`.

        The scale follows the `varying` coordinates, but the gradient in those is invalid.
        """
        if (priors := self.laplace_priors) is None:
            return self
        indices, varying = priors.coordinates, np.intersect1d(varying, priors.parents)
        get_parameters = lru_cache(1)(
            lambda values: priors.parameters(copy_with(x, varying, np.array(values)))
        )

        def compute_with_gradient(y: Array) -> tuple[float, Array]:
            location, scale = get_parameters(tuple(y[varying]))
            value, grad = self.density_and_gradient(y)
            z = (y[indices] - location) / scale
            grad[indices] += (np.sign(z) - z) / scale
            return value + (np.abs(z) - z**2 / 2).sum(), grad

        return self.replace_function(compute_with_gradient, laplace_priors=None)

    def restrict(self, indices: Index, x: Array) -> LogDensity:
        """Return the density of the coordinates in `indices`, with the others held as in `x`."""
        if len(indices) == self.size and (indices[1:] > indices[:-1]).all():
            return self
        return LogDensity(
            self.function,
            self.discrete[indices],
            self.differentiable[indices],
            self.variable[indices],
            self.epsilon,
            None if self.held is None else self.held[indices],
            None if self.classes is None else self.classes[indices],
            counter=self.counter,
            restriction=self._restrict_fields(indices, x),
            bounds=self.bounds,
            shear=self.shear,
            shear_index=self.shear_index,
        )


def is_regular(state: State) -> bool:
    """Return True if the density is positive at `state`, with a finite gradient."""
    return is_regular_point(state.logp, state.grad)
