"""Problems that the user can fix, and how commands report them."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

_DISK_TAKES_NO_MORE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


class InputError(Exception):
    """Its message is one line that names the file and the remedy."""


def unwritable(path: Path | str, reason: object) -> InputError:
    return InputError(f"{path} cannot be written ({reason}). Free some space or choose another output folder.")


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _DISK_TAKES_NO_MORE


@contextmanager
def report_full_disk(folder: Path | str) -> Iterator[None]:
    """For the writes that libraries make on their own, somewhere in `folder`."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise unwritable(error.filename or folder, error.strerror) from error


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """End the command with one line in place of a traceback, also on a full disk or Ctrl-C. Works as a decorator."""
    try:
        with report_full_disk("The output"):
            yield
    except InputError as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except KeyboardInterrupt:
        print("Interrupted. What was finished is kept.", file=sys.stderr)
        sys.exit(INTERRUPTED)
