"""Reading users' JSON, and writing so that no reader ever sees half a result."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nerfstudio_onthego.core.errors import InputError


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check the path and its permissions.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Repair it or export it again.") from error


@contextmanager
def atomic_path(path: Path, *, staging: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path of the same name; the file or new folder made there becomes `path` on success.

    `staging` is a folder on the same file system that holds the scratch path, by default `path`'s parent.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=staging or path.parent))
        try:
            yield scratch / path.name
            (scratch / path.name).replace(path)
        finally:
            shutil.rmtree(scratch)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror or error}). Free some space or choose another output folder."
        ) from error
