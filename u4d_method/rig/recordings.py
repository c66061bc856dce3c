"""Where rigs keep their recordings, and the pictures in them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import IMAGE_SUFFIXES, exif_orientation, open_image, read_rgb, turned_size
from nerfstudio_onthego.core.names import entries, folded, list_files, locate
from nerfstudio_onthego.core.video import VIDEO_SUFFIXES, frame_pixels, probe_video, raw_frames
from u4d_method.rig.records import Feed, Source

Size = tuple[int, int]
Recordings = dict[str, Path]
"""By camera: a video, or a folder of images."""

_VIDEO_FOLDERS = ("videos", "hdVideos", "videos-raw", ".")
_IMAGE_FOLDERS = ("images", "hdImgs", ".")
_NOT_CAMERAS = ("images", "videos", "masks", "keypoints", "calibration")


@dataclass(frozen=True, kw_only=True)
class Format:
    upright_size: Size
    stored_size: Size
    frames: int
    frame_rate: float | None = None


def find_recordings(root: Path) -> list[Recordings]:
    """Each set of files that could be the rig's recordings, videos first."""
    found = [
        {path.stem: path for path in reversed(list_files(locate(root, place), VIDEO_SUFFIXES))}
        for place in _VIDEO_FOLDERS
    ]
    for place in _IMAGE_FOLDERS:
        others = _NOT_CAMERAS if place == "." else ()
        folders = (path for path in entries(locate(root, place)) if not folded(path.name).startswith(others))
        found.append({folder.name: inside for folder in folders if (inside := _recording_in(folder))})
    return [recordings for recordings in found if recordings]


def probe(source: Source) -> Format:
    if isinstance(source, Path):
        video, first = probe_video(source), next(raw_frames(source))
        stored = first.width, first.height
        return Format(upright_size=video.size, stored_size=stored, frames=video.frames, frame_rate=video.frame_rate)
    with open_image(source[0]) as image:
        upright = turned_size(image.size, exif_orientation(image))
        return Format(upright_size=upright, stored_size=image.size, frames=len(source))


def decode(feed: Feed, size: Size) -> Iterator[np.ndarray]:
    """RGB frames as the calibration has them, resampled to `size`."""
    lens = feed.cameras[0].lens

    def check(path: Path, found: Size) -> None:
        if found != (lens.width, lens.height):
            raise InputError(
                f"{path} is {found[0]}×{found[1]}, but {feed.name} began at {lens.width}×{lens.height}. "
                "Give each camera pictures of one size."
            )

    if isinstance(feed.source, Path):
        for frame in raw_frames(feed.source):
            pixels = frame_pixels(frame) if feed.upright else frame.to_ndarray(format="rgb24")
            check(feed.source, (pixels.shape[1], pixels.shape[0]))
            yield cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return
    for path in feed.source:
        with open_image(path) as image:
            orientation = exif_orientation(image) if feed.upright else 1
            check(path, turned_size(image.size, orientation))
        yield read_rgb(path, size, orientation=orientation)


def _recording_in(folder: Path) -> Path | None:
    """What a camera's own folder holds: images, a folder `images` of them, or one video."""
    if not os.access(folder, os.R_OK) or not folder.is_dir():
        return None
    if _holds_images(folder):
        return folder
    if (inner := locate(folder, "images")).is_dir() and _holds_images(inner):
        return inner
    videos = list_files(folder, VIDEO_SUFFIXES)
    return videos[0] if len(videos) == 1 else None


def _holds_images(folder: Path) -> bool:
    return any(path.suffix.lower() in IMAGE_SUFFIXES and path.is_file() for path in folder.glob("[!.]*"))
