"""Detection of Ctrl-C, which PyMC and nutpie catch and answer with a partial trace or another error."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class InterruptFlag:
    is_set: bool = False

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function`, changed to set this flag when it raises KeyboardInterrupt."""

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except KeyboardInterrupt:
                self.is_set = True
                raise

        return call


@contextmanager
def watch_for_interrupt() -> Iterator[InterruptFlag]:
    """Yield a flag that SIGINT sets. The signal has its usual effect too."""
    flag = InterruptFlag()
    handler = signal.getsignal(signal.SIGINT)
    # Only the main thread receives signals.
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield flag
        return
    signal.signal(signal.SIGINT, flag.wrap(handler))
    try:
        yield flag
    finally:
        signal.signal(signal.SIGINT, handler)
