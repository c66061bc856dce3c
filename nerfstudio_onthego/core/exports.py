"""Putting an export into a folder that may hold an earlier one, and the user's own files."""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path, read_json

MANIFEST = ".export.json"
"""Lists the files that an export put into its folder."""
FORMAT_VERSION = 1


def refuse_input(folder: Path, data: Path, *, run: Path) -> None:
    """Keep an export out of the input `data`. Whoever keeps runs inside it may keep exports there too."""
    target, source = folder.resolve(), data.resolve()
    if target == source or (target.is_relative_to(source) and not run.resolve().is_relative_to(source)):
        raise InputError(f"{folder} is part of the input {data}, which is never changed. Choose another --output-dir.")


@contextmanager
def replacing(folder: Path, names: Collection[str], *, unlisted: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder. On success its files take the place of the last export's in `folder`; all others stay.

    `names` are the files and top folders that this export may make. If somebody else's file has one, nothing is done.
    `unlisted` are the files known to be from an export that left no manifest. Both are relative POSIX paths.
    """
    manifest, tops = folder / MANIFEST, _tops(names)
    listed = _read_manifest(manifest) if os.path.lexists(manifest) else set(unlisted)
    if others := sorted(top for top in _tops(listed) - tops if os.path.lexists(folder / top)):
        raise InputError(f"{folder} holds {others[0]} from another kind of export. Choose another --output-dir.")
    _refuse_obstacles(folder, names, listed)

    with atomic_path(manifest) as last_manifest:
        new, old = last_manifest.with_name("new"), last_manifest.with_name("old")
        new.mkdir()
        old.mkdir()
        yield new
        made, stale = _files(new, (path.name for path in new.iterdir())), _files(folder, tops) & listed
        _refuse_obstacles(folder, made, stale)  # The user may have saved something meanwhile.
        _write_manifest(last_manifest, made)
        with atomic_path(manifest) as scratch:  # If the process is killed among the moves, the next export still runs.
            _write_manifest(scratch, stale | made)
        with ExitStack() as undo:
            for name in _folders(made):
                if not (folder / name).is_dir():
                    (folder / name).mkdir()
                    undo.callback((folder / name).rmdir)
            moves = [(folder / name, old / str(index)) for index, name in enumerate(stale)]
            for source, target in moves + [(new / name, folder / name) for name in made]:
                undo.callback(source.rename(target).rename, source)
            undo.pop_all()
    for name in reversed(_folders(stale)):
        with suppress(OSError):  # Only empty ones go.
            (folder / name).rmdir()


def _refuse_obstacles(folder: Path, names: Collection[str], ours: Collection[str]) -> None:
    """A link to a folder is an obstacle too: it may lead into the input."""
    for name in [*_folders(names), *sorted(names)]:
        path = folder / name
        if name not in ours and os.path.lexists(path) and (path.is_symlink() or not path.is_dir()):
            raise InputError(f"{folder} holds {name}, which is not from an export. Move it, or change --output-dir.")


def _tops(names: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in names}


def _folders(names: Iterable[str]) -> list[str]:
    """All that lead to `names`, outer ones first."""
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return sorted({*parents, *_folders(parents)}) if parents else []


def _files(folder: Path, names: Iterable[str]) -> set[str]:
    """At or below `names`, without following links."""
    found = set()
    for name in names:
        if (path := folder / name).is_symlink() or path.is_file():
            found.add(name)
        elif path.is_dir():
            found |= _files(folder, (f"{name}/{child.name}" for child in path.iterdir()))
    return found


def _read_manifest(path: Path) -> set[str]:
    match read_json(path):
        case {"format_version": version, "files": [*files]} if version == FORMAT_VERSION:
            return set(map(str, files))
    raise InputError(f"{path} is from another program or a later release. Choose another --output-dir.")


def _write_manifest(path: Path, files: Collection[str]) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, "files": sorted(files)}))
