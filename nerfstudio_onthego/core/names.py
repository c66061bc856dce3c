"""Finding users' files, whichever system named them."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}


def folded(name: str) -> str:
    """The same for all spellings that Windows or macOS take for one name."""
    return unicodedata.normalize("NFC", name).casefold()


def natural_order(path: Path | str) -> list[str]:
    """A sort key for a name that ignores letter case and puts 2 before 10."""
    name = path if isinstance(path, str) else path.name
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", folded(name))]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order and without hidden files. Nothing if there is no such folder."""
    try:
        found = [path for path in folder.iterdir() if path.name[0] != "." and path.name not in _SYSTEM_FOLDERS]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"{folder} cannot be read ({error.strerror}). Check its permissions.") from error
    return sorted(found, key=lambda path: (natural_order(path), path.name))


def list_files(folder: Path, suffixes: Collection[str]) -> tuple[Path, ...]:
    """`suffixes` are in lower case, with their dot."""
    return tuple(path for path in entries(folder) if path.suffix.lower() in suffixes and not path.is_dir())


class Locator:
    """Finds the paths that a file lists. It reads each folder at most once, so keep it for one reading only."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def __call__(self, folder: Path, written: str) -> Path:
        """With either slash and in any letter case. What does not exist comes back as written."""
        relative = Path(written.replace("\\", "/"))
        if (folder / relative).exists() and ".." not in relative.parts:
            return folder / relative
        for part in relative.parts:
            if part == "..":
                folder = folder.parent
            elif (folder / part).exists():
                folder /= part
            else:
                if folder not in self._listings:
                    self._listings[folder] = {folded(path.name): path for path in entries(folder)}
                folder = self._listings[folder].get(folded(part), folder / part)
        return folder


def locate(folder: Path, written: str) -> Path:
    """A single look-up with a `Locator`."""
    return Locator()(folder, written)
