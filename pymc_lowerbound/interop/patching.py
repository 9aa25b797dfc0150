"""The replacement of `pm.sample`, through which a library's `fit` reaches this package."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self
from weakref import WeakKeyDictionary

import pymc as pm

type Handler = Callable[[dict[str, Any]], Any]
"""Takes the arguments of a call of `pm.sample`, and returns its result."""

_LOCK = threading.RLock()
_ACTIVE: list[Patch] = []
_WRAPPERS: WeakKeyDictionary[Any, Patch] = WeakKeyDictionary()
_INNER_SAMPLER: ContextVar[Any] = ContextVar("inner_sampler", default=None)
"""Set while this package is sampling, so that its own calls aren't handled again."""


def call_unpatched(arguments: dict[str, Any]) -> Any:
    """Call `pm.sample` without any patch. Another library's wrapper of it runs once."""
    with _INNER_SAMPLER.set(sampler := _INNER_SAMPLER.get() or pm.sample):
        return sampler(**arguments)


def _find_patch() -> Patch | None:
    """Return this thread's latest patch, or else the latest one that applies to all threads."""
    with _LOCK:
        local = [patch for patch in _ACTIVE if patch.thread is threading.current_thread()]
        return next(reversed(local or [patch for patch in _ACTIVE if patch.is_global]), None)


class Patch:
    """Sends calls of `pm.sample` to `handler`, from its creation until `remove` or the end of its block."""

    def __init__(self, handler: Handler, *, is_global: bool) -> None:
        self.handler, self.is_global, self.thread = handler, is_global, threading.current_thread()
        with _LOCK:
            self.inner = inner = pm.sample

            @functools.wraps(inner)
            def sample(*args: Any, **kwargs: Any) -> Any:
                # `pm.sample` takes only `draws` by position, and reports any other use itself.
                is_malformed = len(args) + ("draws" in kwargs) > 1
                if is_malformed or _INNER_SAMPLER.get() or not (patch := _find_patch()):
                    return inner(*args, **kwargs)
                with _INNER_SAMPLER.set(inner):
                    return patch.handler(dict(zip(["draws"], args, strict=False)) | kwargs)

            _WRAPPERS[sample], pm.sample = self, sample
            _ACTIVE.append(self)

    def remove(self) -> None:
        """Restore `pm.sample`. Beneath another library's later wrapper, ours stays and does nothing."""
        with _LOCK:
            _ACTIVE[:] = [patch for patch in _ACTIVE if patch is not self]
            while (owner := _WRAPPERS.get(pm.sample)) and owner not in _ACTIVE:
                pm.sample = owner.inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<patch of pm.sample, {'active' if self in _ACTIVE else 'removed'}>"


def remove_global_patches() -> None:
    with _LOCK:
        for patch in [patch for patch in _ACTIVE if patch.is_global]:
            patch.remove()
