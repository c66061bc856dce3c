"""Recognising what a user passed as the capture."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nerfstudio_onthego.capture.colmap import read_colmap
from nerfstudio_onthego.capture.listing import REDUCTIONS
from nerfstudio_onthego.capture.records import MIN_PHOTOS, Capture
from nerfstudio_onthego.capture.transforms import read_transforms
from nerfstudio_onthego.core.colmap import find_model
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import IMAGE_SUFFIXES
from nerfstudio_onthego.core.names import entries, list_files, locate
from nerfstudio_onthego.core.video import VIDEO_SUFFIXES

_REMEDY = "Pass --data a video, a folder of photos, a COLMAP model's folder or a transforms.json."
_MAX_DEPTH = 3
_DEFAULT_OUTPUT = "outputs"


@dataclass(frozen=True)
class Unposed:
    """A video, or photos of one folder, that come without poses."""

    files: tuple[Path, ...]

    @property
    def is_video(self) -> bool:
        return self.files[0].suffix.lower() in VIDEO_SUFFIXES

    @property
    def path(self) -> Path:
        return self.files[0] if self.is_video else self.files[0].parent


def recognise(path: Path, *, upright: bool | None = None) -> Capture | Unposed:
    """Poses are used wherever there are some. `upright` says whether they heed EXIF, if that is known."""
    path = path.absolute()
    if not path.exists():
        raise InputError(f"{path} does not exist. {_REMEDY}")
    if path.is_dir():
        return _recognise_folder(path, upright)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return Unposed((path,))
    if path.suffix.lower() != ".json":
        raise InputError(f"{path} is neither a video nor a transforms file. {_REMEDY}")
    return _checked(path, read_transforms(path, upright=upright))


def read_capture(path: Path, *, upright: bool | None = None) -> Capture:
    """Read a capture that has poses."""
    capture = recognise(path, upright=upright)
    if isinstance(capture, Unposed):
        raise InputError(f"{path} has no camera poses. Restore its transforms.json or COLMAP model, or train anew.")
    return capture


def _recognise_folder(given: Path, upright: bool | None) -> Capture | Unposed:
    folder = given
    for _ in range(_MAX_DEPTH):  # Archives and memory cards wrap their content in folders that hold nothing else.
        if found := _posed(folder, upright) or _unposed(folder):
            return found
        inner = [path for path in entries(folder) if path.is_dir() and path.name != _DEFAULT_OUTPUT]
        if inner[1:]:
            raise InputError(
                f"{folder} holds no capture itself, but folders such as {inner[0].name} and {inner[1].name}. "
                "Pass --data one of them, or gather their photos in one folder."
            )
        if not inner:
            break
        folder = inner[0]
    raise InputError(f"{given} holds no poses, no video and fewer than {MIN_PHOTOS} photos. {_REMEDY}")


def _posed(folder: Path, upright: bool | None) -> Capture | None:
    if (listing := locate(folder, "transforms.json")).is_file():
        return _checked(listing, read_transforms(listing, upright=upright))
    if model := find_model(folder):
        return _checked(model, read_colmap(folder, model, upright=upright))
    listings = [path for path in list_files(folder, {".json"}) if path.name.lower().startswith("transforms")]
    if listings[1:]:
        raise InputError(f"{folder} holds {listings[0].name} and {listings[1].name}. Pass --data the one to train on.")
    return _checked(listings[0], read_transforms(listings[0], upright=upright)) if listings else None


def _unposed(folder: Path) -> Unposed | None:
    for name in *(f"images{size}" for size in REDUCTIONS), ".":
        if len(photos := list_files(locate(folder, name), IMAGE_SUFFIXES)) >= MIN_PHOTOS:
            return Unposed(photos)
    videos = list_files(folder, VIDEO_SUFFIXES)
    if videos[1:]:
        raise InputError(f"{folder} holds {videos[0].name} and {videos[1].name}. Pass --data the video to train on.")
    return Unposed(videos) if videos else None


def _checked(source: Path, capture: Capture) -> Capture:
    if len(capture.train) < MIN_PHOTOS:
        raise InputError(f"{source} leaves {len(capture.train)} photos to train on. Give it at least {MIN_PHOTOS}.")
    if not np.ptp([photo.camera.centre for photo in capture.train], axis=0).any():
        raise InputError(f"{source} puts every camera in one spot, which shows no depth. Take photos while moving.")
    return capture
