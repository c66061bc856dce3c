"""Keeping the viewer from abandoning a render inside a compiled kernel."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For quick renders. The viewer interrupts one by raising from a trace function.

    numba runs Python to return an array. An exception there becomes a SystemError, which ends the viewer's thread.
    """
    trace = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(trace)
