"""Reading users' text and JSON, and writing so that no reader ever sees half a result."""

import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from nerfstudio_onthego.core.errors import InputError, unwritable

_SCRATCH = ".partial-"
_OWN_SCRATCH = f"{_SCRATCH}{socket.gethostname()}."
_LOCK, _CONTENT = "lock", "new"
_MOMENT, _DAY = 5, 24 * 3600
_NO_ROOM = 1 << 16
"""Free bytes below which a disk counts as full."""


def read_text(path: Path) -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not Unicode text ({error}). Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Repair it or export it again.") from error


@contextmanager
def atomic_path(path: Path, *, staging: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path of the same name; the file or new folder made there becomes `path` on success.

    `staging` is a folder on the same file system that holds the scratch path, by default `path`'s parent.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(staging or path.parent) as scratch:
            try:
                yield scratch / path.name
            except (OSError, RuntimeError, ValueError) as error:  # numpy, torch and COLMAP do not say why they failed.
                if shutil.disk_usage(scratch).free < _NO_ROOM:
                    raise unwritable(path, "No space left on device") from error
                raise
            (scratch / path.name).replace(path)
    except OSError as error:
        raise unwritable(path, error.strerror or error) from error


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder for the length of the block. If the process is killed, a later one removes it."""
    _sweep_once(parent)
    scratch = Path(tempfile.mkdtemp(prefix=_OWN_SCRATCH, dir=parent))
    try:
        with FileLock(scratch / _LOCK):
            (scratch / _CONTENT).mkdir()
            yield scratch / _CONTENT
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def sweep(folder: Path, *, depth: int = 0) -> None:
    """Remove the scratch of dead processes from `folder`, and from the folders up to `depth` levels inside it."""
    with suppress(OSError), os.scandir(folder) as found:
        for entry in found:
            if entry.is_dir(follow_symlinks=False):
                if entry.name.startswith(_SCRATCH):
                    _remove_if_abandoned(Path(entry))
                elif depth:
                    sweep(Path(entry), depth=depth - 1)


_sweep_once = cache(sweep)


def _remove_if_abandoned(scratch: Path) -> None:
    """A lock dies with its process. It says nothing before it is taken, and may not reach across machines."""
    with suppress(OSError):
        age, is_own = time.time() - scratch.stat().st_mtime, scratch.name.startswith(_OWN_SCRATCH)
        if age > (_MOMENT if is_own else _DAY) or (is_own and (scratch / _CONTENT).exists()):
            with FileLock(scratch / _LOCK, timeout=0):
                pass
            shutil.rmtree(scratch)
