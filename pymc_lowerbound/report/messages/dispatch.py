"""The generic function on which each topic's module registers its messages."""

from functools import singledispatch

from ...core.finding import Fault
from ...core.run import Run

type Text = tuple[str, str]


@singledispatch
def describe_fault(fault: Fault, run: Run) -> Text:
    """Return the message and the advice for `fault`."""
    raise TypeError(f"No message is registered for {type(fault).__name__}.")
