"""Thread-local, temporary replacement of a library's function."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_LOCK = threading.Lock()
_ORIGINALS: dict[str, Any] = {}
_REFERENCE_COUNTS: Counter[str] = Counter()
_HOOKS = threading.local()


@contextmanager
def intercept_function(module: Any, name: str, hook: Callable[..., Any]) -> Iterator[None]:
    """Send this thread's calls of `module.name` to `hook(original, ...)`, if there is such a function."""
    if not hasattr(module, name):
        yield
        return
    key = f"{module.__name__}.{name}"
    with _LOCK:
        if not _REFERENCE_COUNTS[key]:
            original = _ORIGINALS[key] = getattr(module, name)

            @functools.wraps(original)
            def dispatch(*args: Any, **kwargs: Any) -> Any:
                active = getattr(_HOOKS, key, None)
                return active(original, *args, **kwargs) if active else original(*args, **kwargs)

            setattr(module, name, dispatch)
        _REFERENCE_COUNTS[key] += 1
    outer = getattr(_HOOKS, key, None)
    setattr(_HOOKS, key, hook)
    try:
        yield
    finally:
        setattr(_HOOKS, key, outer)
        with _LOCK:
            _REFERENCE_COUNTS[key] -= 1
            if not _REFERENCE_COUNTS[key]:
                setattr(module, name, _ORIGINALS.pop(key))
