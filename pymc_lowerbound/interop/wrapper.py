"""A step that wraps another and adds statistics, without changing its draws."""

import copy
from typing import Any

from numpy.random import Generator
from pymc.step_methods.compound import BlockedStep


def _forward_attribute(name: str) -> property:
    return property(lambda self: getattr(self.inner, name), lambda self, v: setattr(self.inner, name, v))


class StepWrapper(BlockedStep):
    # The inherited versions of these two take the first argument for variables.
    def __new__(cls, *args: Any, **kwargs: Any) -> StepWrapper:
        return object.__new__(cls)

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {}

    def __copy__(self) -> StepWrapper:
        """Population sampling copies each step, once for each chain."""
        wrapper = object.__new__(type(self))
        wrapper.__dict__.update(self.__dict__, inner=copy.copy(self.inner))
        return wrapper

    def __init__(self, inner: Any, stats: dict[str, tuple[Any, Any]]) -> None:
        self.inner = inner
        self.vars = inner.vars
        self.name = getattr(inner, "name", type(inner).__name__)
        first, *others = inner.stats_dtypes
        self.stats_dtypes = [first | {name: dtype for name, (dtype, _) in stats.items()}, *others]
        self.stats_dtypes_shapes = inner.stats_dtypes_shapes | stats
        substeps = getattr(inner, "methods", [inner])
        defaults: list[Any] = [getattr(substep, "default_tune_steps", None) for substep in substeps]
        self.default_tune_steps = None if None in defaults else max(defaults)
        self.begin_chain()

    tune = _forward_attribute("tune")
    iter_count = _forward_attribute("iter_count")
    sampling_state = _forward_attribute("sampling_state")

    def begin_chain(self) -> None:
        """Reset the per-chain state, since sequential chains share one step object."""
        self.sampling = False

    def setup_chain(self, rng: Generator, tune: int, draws: int) -> None:
        self.inner.setup_chain(rng, tune, draws)
        self.begin_chain()

    def stop_tuning(self) -> None:
        self.inner.stop_tuning()
        self.sampling = True

    def reset_tuning(self) -> None:
        if hasattr(self.inner, "reset_tuning"):
            self.inner.reset_tuning()

    def _progressbar_config(self, n_chains: int = 1) -> Any:
        return self.inner._progressbar_config(n_chains)

    def _make_progressbar_update_functions(self) -> Any:
        return self.inner._make_progressbar_update_functions()
