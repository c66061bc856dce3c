"""Reading videos through PyAV, turned as their rotation flag says, which is how players and calibration tools do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nerfstudio_onthego.core.errors import InputError

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = {".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg", ".3gp", ".wmv"}


@dataclass(frozen=True, kw_only=True)
class Format:
    size: tuple[int, int]
    """Width and height, after turning."""
    frames: int
    frame_rate: float | None
    pixel_aspect: float = 1.0
    """A pixel's width over its height, after turning."""


def probe_video(path: Path) -> Format:
    """Frames are counted, because containers often state no number or a wrong one. Only the first is decoded."""
    with open_video(path) as container:
        stream = container.streams.video[0]
        frames = sum(bool(packet.size) and not packet.is_discard for packet in container.demux(stream))
        rate, aspect = stream.average_rate or stream.guessed_rate, float(stream.sample_aspect_ratio or 1)
    first = next(raw_frames(path), None)
    if first is None:
        raise InputError(f"{path} holds no frames. Replace or remove it.")
    size = first.width, first.height
    if _turns(first) % 2:
        size, aspect = size[::-1], 1 / aspect
    return Format(size=size, frames=frames, frame_rate=float(rate) if rate else None, pixel_aspect=aspect)


def stated_frames(path: Path) -> int:
    """From the header alone. It is 0 where the container does not say."""
    with open_video(path) as container:
        return container.streams.video[0].frames


def decode_video(path: Path) -> Iterator[np.ndarray]:
    """Every frame as [height, width, 3] bytes."""
    return map(frame_pixels, raw_frames(path))


def raw_frames(path: Path) -> Iterator["VideoFrame"]:
    """For callers that want only some frames: converting one costs about as much as decoding it."""
    with open_video(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        yield from container.decode(video=0)


def frame_pixels(frame: "VideoFrame", size: tuple[int, int] | None = None, *, grey: bool = False) -> np.ndarray:
    """RGB or grey bytes, turned, and resampled to `size` (width, height) if that is given."""
    turns = _turns(frame)
    width, height = (None, None) if size is None else size[::-1] if turns % 2 else size
    pixels = frame.to_ndarray(width=width, height=height, format="gray" if grey else "rgb24", interpolation="AREA")
    return np.ascontiguousarray(np.rot90(pixels, turns))


def _turns(frame: "VideoFrame") -> int:
    return round(frame.rotation / 90)


@contextmanager
def open_video(path: Path) -> Iterator["InputContainer"]:
    import av

    try:
        # Absolute, so that FFmpeg takes no name with a colon for a protocol.
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video stream. Replace or remove it.")
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{path} cannot be read as a video ({error.strerror}). Replace or remove it.") from error
