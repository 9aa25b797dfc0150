"""A PyMC step method that runs one of our kernels."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from rich.progress import TextColumn
from rich.table import Column

from ..core.arrays import Array
from ..core.density import State
from ..core.kernel import Kernel, Transition
from ..core.sampler import Tuning
from ..interop.layout import get_indices
from ..interop.model import FlatModel, resolve_model


class KernelStep(BlockedStep):
    kernel: Any
    moves_discrete = False
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"accept": (np.float64, []), "accepted": (np.float64, [])}

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls, *args, **kwargs | {"model": resolve_model(kwargs.get("model"))})

    def bind_model(self, vars: Any, model: Any, compile_kwargs: Any, rng: Any, gradient: bool) -> FlatModel:
        flat = FlatModel(model, compile_kwargs)
        kind = type(self).__name__
        model = flat.model
        for variable in vars if isinstance(vars, list | tuple) else [] if vars is None else [vars]:
            if variable not in model.free_RVs and variable not in model.value_vars:
                raise ValueError(f"`vars` holds {variable!r}, which isn't a free variable of this model.")
        self.vars = (
            model.continuous_value_vars if vars is None else get_value_vars_from_user_vars(vars, model)
        )
        self.layout, self.slots = flat.layout, flat.layout.get_slots(self.vars)
        if not self.slots:
            raise ValueError(f"{kind} needs a continuous variable, and the model has none.")
        self.index = get_indices(self.slots)
        if len(set(self.index)) < len(self.index):
            raise ValueError("`vars` lists a variable twice.")
        self.target = flat.target(gradient=gradient)
        for slot in self.slots:
            if slot.is_discrete and not self.moves_discrete:
                raise ValueError(
                    f"{kind} moves continuous variables, and {slot.name!r} is discrete. "
                    "Leave it out of `vars`."
                )
            if gradient and not self.target.differentiable[slot.span].all():
                raise ValueError(
                    f"{kind} needs the gradient for {slot.name!r}, and the model has none. Use RandomWalk."
                )
        self.rng = get_random_generator(rng)
        self.tune = True
        self._last: tuple[bytes, State] | None = None
        return flat

    def get_kernel_and_tuning(self) -> tuple[Kernel, Tuning | None]:
        return self.kernel, None

    def reset_tuning(self) -> None:
        # The data may have changed since the density was stored.
        self._last = None

    def setup_chain(self, rng: Generator, tune: int, draws: int) -> None:
        self.rng = get_random_generator(rng, copy=False)
        self.tune = True
        self.reset_tuning()

    def record_transition(self, transition: Transition) -> dict[str, Any]:
        """Adapt to `transition`, and return the statistics that are specific to this step class."""
        return {}

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, Any]]]:
        x = self.layout.flatten(point)
        part = self.target.restrict(self.index, x)
        with np.errstate(all="ignore"):
            if self._last is not None and self._last[0] == x.tobytes():
                state = self._last[1]
            else:
                state = part.state(x[self.index], self.kernel.uses_gradient)
            transition = self.kernel.step(part, state, self.rng)
            accepted = transition.state is not state
            stats = {"accept": transition.statistic, "accepted": accepted}
            stats |= self.record_transition(transition)
        if accepted:
            x[self.index] = transition.state.x
            point = point | {s.value_name: x[s.span].reshape(s.shape).astype(s.dtype) for s in self.slots}
        self._last = x.tobytes(), transition.state
        return point, [stats]

    @staticmethod
    def _progressbar_config(n_chains: int = 1) -> tuple[list[Any], dict[str, Any]]:
        column = TextColumn("{task.fields[accept_rate]:0.2f}", table_column=Column("Accept Rate", ratio=1))
        return [column], {"accept_rate": [0.0] * n_chains}

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[Any, ...]:
        return (lambda stats: {"accept_rate": stats["accept"]},)
