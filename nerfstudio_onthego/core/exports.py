"""Putting an export into a folder that may hold an earlier one, and the user's own files."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path, read_json

MANIFEST = ".export.json"
"""Lists what an export put into its folder."""
FORMAT_VERSION = 1


def refuse_input(folder: Path, data: Path, *, run: Path) -> None:
    """Keep an export out of the input `data`. Whoever keeps runs inside it may keep exports there too."""
    target, source = folder.resolve(), data.resolve()
    if target == source or (target.is_relative_to(source) and not run.resolve().is_relative_to(source)):
        raise InputError(f"{folder} is part of the input {data}, which is never changed. Choose another --output-dir.")


@contextmanager
def replacing(folder: Path, names: Collection[str], *, unlisted: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder. On success its content takes the place of the last export's in `folder`.

    `names` are all that an export of this kind can make. If one is taken, and not by an export, nothing is done.
    `unlisted` are those known to be from an export that left no manifest.
    """
    manifest = folder / MANIFEST
    listed = read_json(manifest)["entries"] if manifest.is_file() else unlisted
    taken = [name for name in names if os.path.lexists(folder / name)]
    if foreign := [name for name in taken if name not in listed]:
        raise InputError(f"{folder} holds {foreign[0]}, which is not from an export. Choose another --output-dir.")
    if others := [name for name in listed if name not in names and os.path.lexists(folder / name)]:
        raise InputError(f"{folder} holds {others[0]} from another kind of export. Choose another --output-dir.")

    with atomic_path(manifest) as last_manifest:
        new, old = last_manifest.with_name("new"), last_manifest.with_name("old")
        new.mkdir()
        old.mkdir()
        yield new
        made = [path.name for path in new.iterdir()]
        _write_manifest(last_manifest, made)
        with atomic_path(manifest) as scratch:  # If the process is killed among the moves, the next export still runs.
            _write_manifest(scratch, {*taken, *made})
        moves = [(folder / name, old / name) for name in taken] + [(new / name, folder / name) for name in made]
        with ExitStack() as undo:
            for source, target in moves:
                undo.callback(source.rename(target).rename, source)
            undo.pop_all()


def _write_manifest(path: Path, entries: Collection[str]) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, "entries": sorted(entries)}))
