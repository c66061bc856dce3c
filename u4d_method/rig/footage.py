"""The recording as the stages see it: decoded once, at working size, one file an image."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import Image

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb
from u4d_method.rig.records import Feed, Rig
from u4d_method.rig.video import decode
from u4d_method.workers import run_jobs


@dataclass(frozen=True, kw_only=True, eq=False)
class Footage:
    folders: tuple[Path, ...]
    """One a view, named by its content."""
    cameras: tuple[tuple[Camera, ...], ...]
    """[view][frame], at working size."""
    frame_rate: float

    @property
    def views(self) -> range:
        return range(len(self.cameras))

    @property
    def frames(self) -> int:
        return len(self.cameras[0])

    @property
    def key(self) -> str:
        poses = np.array([[camera.to_world for camera in feed] for feed in self.cameras])
        lenses = [list(map(repr, dict.fromkeys(camera.lens for camera in feed))) for feed in self.cameras]
        return cache_key([folder.name for folder in self.folders], poses, lenses, self.frame_rate)

    def image(self, view: int, frame: int) -> np.ndarray:
        return read_rgb(image_path(self.folders[view], frame))

    def cameras_at(self, frame: int) -> list[Camera]:
        return [feed[frame] for feed in self.cameras]

    @cached_property
    def fixed(self) -> list[bool]:
        """Which views keep their pose and lens throughout."""
        return [
            len({camera.lens for camera in feed}) == 1 and np.allclose([c.to_world for c in feed], feed[0].to_world)
            for feed in self.cameras
        ]

    def scaled(self, factor: float) -> Self:
        """The same footage in a world whose lengths are multiplied by `factor`."""
        scale = np.ones((4, 4))
        scale[:3, 3] = factor
        return replace(self, cameras=tuple(tuple(Camera(c.lens, c.to_world * scale) for c in f) for f in self.cameras))


def image_path(folder: Path, frame: int) -> Path:
    return folder / f"{frame:06d}.jpg"


def decode_rig(rig: Rig, cache: Path, *, resolution: int, workers: int) -> Footage:
    """Pictures whose longer side exceeds `resolution` are scaled down to it."""
    cameras, jobs = [], []
    for feed in rig.feeds:
        lens = feed.cameras[0].lens
        scale = min(1, resolution / max(lens.width, lens.height))
        size = round(lens.width * scale), round(lens.height * scale)
        cameras.append(tuple(Camera(camera.lens.resized(*size), camera.to_world) for camera in feed.cameras))
        jobs.append(partial(_decode_feed, feed, size, cache))
    folders = run_jobs(jobs, "Decoding", workers=workers)
    return Footage(folders=tuple(folders), cameras=tuple(cameras), frame_rate=rig.frame_rate)


def _decode_feed(feed: Feed, size: tuple[int, int], cache: Path) -> Path:
    frames = len(feed.cameras)

    def write(folder: Path) -> None:
        folder.mkdir()
        for frame, image in enumerate(islice(decode(feed.source), frames)):
            small = Image.fromarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
            small.save(image_path(folder, frame), quality=98, subsampling=0)
        if not image_path(folder, frames - 1).exists():
            raise InputError(f"{feed.files[0]} is damaged: it ends before frame {frames}. Copy or encode it again.")

    return cached(cache / "frames" / cache_key(feed.files, size, frames), write)
