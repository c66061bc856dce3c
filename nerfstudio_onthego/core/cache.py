"""Results of slow stages, kept on disk under a key that covers their input and settings."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cache_key(*parts: object) -> str:
    """A name for JSON values and numpy arrays. A `Path` stands for the file's content."""

    def encode(part: object) -> object:
        if isinstance(part, Path):
            return file_digest(part)
        view = memoryview(part)  # type: ignore[arg-type]
        return [view.format, view.shape, hashlib.sha256(view.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(parts, default=encode, sort_keys=True).encode()).hexdigest()[:24]


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """Return `path`, first having `write` make the file or folder at a scratch path if it is not there yet."""
    if not path.exists():
        try:
            with atomic_path(path) as scratch:
                write(scratch)
        except InputError:
            if not path.exists():  # Otherwise a concurrent run finished the same folder first.
                raise
    return path
