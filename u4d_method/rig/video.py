"""Videos, through PyAV, and image sequences."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import open_image, read_rgb

VIDEO_SUFFIXES = {".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mts", ".mpg"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}

Source = Path | tuple[Path, ...]


@dataclass(frozen=True, kw_only=True)
class Format:
    size: tuple[int, int]
    frames: int
    frame_rate: float | None


def natural_order(path: Path) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def list_files(folder: Path, suffixes: set[str]) -> tuple[Path, ...]:
    found = (path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)
    return tuple(sorted(found, key=natural_order))


def probe(source: Source) -> Format:
    if not isinstance(source, Path):
        sizes = []
        for path in source:
            with open_image(path) as image:
                sizes.append(image.size)
            if sizes[-1] != sizes[0]:
                raise InputError(f"{path} differs in size from {source[0].name}. Give each camera images of one size.")
        return Format(size=sizes[0], frames=len(source), frame_rate=None)
    with _open_video(source) as container:
        stream = container.streams.video[0]
        frames = sum(bool(packet.size) and not packet.is_discard for packet in container.demux(stream))
        rate = stream.average_rate or stream.guessed_rate
    first = next(decode(source), None)
    if first is None:
        raise InputError(f"{source} holds no frames. Replace or remove it.")
    return Format(size=(first.shape[1], first.shape[0]), frames=frames, frame_rate=float(rate) if rate else None)


def decode(source: Source) -> Iterator[np.ndarray]:
    """RGB frames. A video is turned as its rotation flag says, which is how calibration tools see it."""
    if not isinstance(source, Path):
        yield from map(read_rgb, source)
        return
    with _open_video(source) as container:
        for frame in container.decode(video=0):
            yield np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


@contextmanager
def _open_video(path: Path) -> Iterator["av.container.InputContainer"]:
    try:
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video stream. Replace or remove it.")
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path} cannot be read as a video ({error.strerror}). Replace or remove it.") from error
