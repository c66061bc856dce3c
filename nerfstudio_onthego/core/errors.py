"""Problems that the user can fix, and how commands report them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Its message is one line that names the file and the remedy."""


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """End the command with one line and status 1 in place of a traceback. Also works as a decorator."""
    try:
        yield
    except InputError as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
