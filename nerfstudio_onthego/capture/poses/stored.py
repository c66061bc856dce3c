"""Recovered poses on disk: a folder with a `transforms.json`, `points.ply` and, for a video, the chosen frames.

The cache saves solving again. A run keeps a copy of its own, because another solve would give another world frame.
"""

import json
import os
import shutil
from functools import partial
from pathlib import Path

from nerfstudio_onthego.capture.layouts import Unposed
from nerfstudio_onthego.capture.poses.frames import check_length, extract_frames
from nerfstudio_onthego.capture.records import MIN_PHOTOS, Capture
from nerfstudio_onthego.capture.transforms import camera_fields, read_transforms
from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json, scratch_folder
from nerfstudio_onthego.core.names import folded
from nerfstudio_onthego.core.video import stated_frames

MAX_PHOTOS = 3000
FORMAT_VERSION = 1
_SOLVER_VERSION = 1
_LISTING, _POINTS, _FRAMES, _PREFIX = "transforms.json", "points.ply", "frames", "poses-"
_NAMED = 5


def recover_cached(source: Unposed, data: Path, cache_dir: Path, *, video_frames: int = 0) -> Path:
    """The folder of poses for `source`, which was found in `data`. 0 frames suits their number to the video."""
    if len(source.files) > MAX_PHOTOS:
        raise InputError(
            f"{source.path} holds {len(source.files)} photos, past the limit of {MAX_PHOTOS} without poses. Keep fewer."
        )
    if video_frames and not MIN_PHOTOS <= video_frames <= MAX_PHOTOS:
        raise InputError(f"A video-frames of {video_frames} is out of range. Use {MIN_PHOTOS} to {MAX_PHOTOS}.")
    if source.is_video:
        check_length(source.path, stated_frames(source.path))
    identity = _identity(source, data)
    key = cache_key(_SOLVER_VERSION, identity, video_frames if source.is_video else 0)
    folder = cached(cache_dir / "poses" / key, partial(_write, source, data, identity, video_frames))
    header = read_json(folder / _LISTING)
    placed, left_out = len(header["frames"]), header["left_out"]
    kind = "frames chosen from" if source.is_video else "photos in"
    named = f" Left out: {', '.join(left_out[:_NAMED])}{' and more' if left_out[_NAMED:] else ''}." if left_out else ""
    say(f"Placed {placed} of {placed + len(left_out)} {kind} {source.path}.{named}")
    return folder


def keep_in_run(folder: Path, run: Path) -> Path:
    """The copy is named by its content, so a run that takes over another's folder leaves that one's poses alone."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:  # Another disk, or a file system without links.
            shutil.copyfile(old, new)

    return cached(run / f"{_PREFIX}{cache_key(_listing(folder))}", partial(shutil.copytree, folder, copy_function=link))


def kept_by(run: Path) -> Path | None:
    """The poses that a run's `config.yml` names."""
    config = run / "config.yml"
    text = config.read_bytes() if config.is_file() else b""
    return next((folder for folder in run.glob(f"{_PREFIX}*") if folder.name.encode() in text), None)


def check_unchanged(folder: Path, source: Unposed, data: Path) -> None:
    if read_json(_listing(folder))["source"] != _identity(source, data):
        raise InputError(f"{source.path} is not what {folder.parent} was trained on. Restore it, or start a new run.")


def read_recovered(folder: Path, data: Path) -> Capture:
    """A video's frames are in the folder. Photos are where the user keeps them, in `data`."""
    listing = _listing(folder)
    if read_json(listing).get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{folder} was stored by a newer release. Upgrade nerfstudio-onthego.")
    photos = folder if (folder / _FRAMES).is_dir() else data
    capture = read_transforms(listing, photos, upright=True)
    if capture.missing:
        raise InputError(
            f"{photos} lacks {capture.missing} of the pictures that the run was trained on. Put them back."
        )
    return capture


def _listing(folder: Path) -> Path:
    if not (folder / _LISTING).is_file():
        raise InputError(f"{folder}, which held the run's camera poses, is gone. Restore it, or start a new run.")
    return folder / _LISTING


def _identity(source: Unposed, data: Path) -> str:
    names = [] if source.is_video else [folded(path.relative_to(data).as_posix()) for path in source.files]
    try:
        return cache_key(names, source.files)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}). Replace or remove it.") from error


def _write(source: Unposed, data: Path, identity: str, video_frames: int, folder: Path) -> None:
    from trimesh import PointCloud

    from nerfstudio_onthego.capture.poses.recovery import recover

    folder.mkdir()
    files = extract_frames(source.path, folder / _FRAMES, video_frames) if source.is_video else source.files
    with scratch_folder(folder.parent) as scratch:
        solution = recover(source.path, files, scratch)
    root = folder if source.is_video else data
    header = {
        "format_version": FORMAT_VERSION,
        "source": identity,
        "left_out": [path.name for index, path in enumerate(files) if index not in solution.cameras],
        "ply_file_path": _POINTS,
        "frames": [
            {"file_path": files[index].relative_to(root).as_posix(), **camera_fields(camera)}
            for index, camera in solution.cameras.items()
        ],
    }
    (folder / _LISTING).write_text(json.dumps(header, indent=1))
    PointCloud(solution.points).export(folder / _POINTS)
